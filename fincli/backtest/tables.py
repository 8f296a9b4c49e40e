"""Users' own tables, laid on a market's bars and assets."""

from typing import Any

import numpy as np
import pandas as pd

from fincli.data.market import Market
from fincli.errors import FincliError, some, unknown


def align(table: Any, market: Market, what: str) -> tuple[np.ndarray, list[str]]:
    """`table` as a [T, N] array, NaN where it is silent, and notes on whatever was not used.

    A DataFrame or Series is matched by label and an array by position. Values are float64, or
    bool if they came so. A table that already matches the market is not copied. `what` is a
    plural noun for messages.
    """
    values = _numbers(table, what)
    labelled = isinstance(table, pd.DataFrame | pd.Series)
    columns = _columns(table, values, market, what)
    rows = _rows(table.index if labelled else pd.RangeIndex(len(values)), market, what)
    notes = list(table.attrs.get("notes", ())) if labelled else []  # from reading a file
    if rows is not None:
        used = ~np.isnan(values).all(axis=1)
        notes += _check_rows(table.index[used], rows[used], market, what)
        values = _scatter(values[used & (rows >= 0)], rows[used & (rows >= 0)], len(market))
    if columns is not None:
        values = _scatter(values.T, columns, len(market.assets)).T
        if absent := [market.assets[i] for i in np.setdiff1d(range(len(market.assets)), columns)]:
            notes.append(f"The {what} have no column for {some(absent)}.")
    return values, notes


def _numbers(table: Any, what: str) -> np.ndarray:
    try:
        values = np.asarray(table)
        if values.dtype.kind in "mMc":
            raise TypeError(f"they have type {values.dtype}")
        if values.dtype == object:
            values = np.where(pd.isna(values), np.nan, values)
        if values.dtype != bool:
            values = values.astype(np.float64, copy=False)
    except (TypeError, ValueError) as error:
        raise FincliError(
            f"The {what} are not all numbers: {error}. Put the dates in the index, and give each "
            "asset a column of numbers."
        ) from None
    if values.ndim not in (1, 2):
        raise FincliError(
            f"The {what} are a {type(table).__name__} of shape {values.shape}; give a DataFrame, "
            "a Series or an array of bars x assets."
        )
    return values[:, None] if values.ndim == 1 else values


def _columns(table: Any, values: np.ndarray, market: Market, what: str) -> np.ndarray | None:
    """The market's column for each of the table's, or None if they are already in place."""
    names: list[Any] | None = None
    if isinstance(table, pd.DataFrame):
        # vectorbt puts an indicator's parameters in the levels above the asset.
        names = table.columns.get_level_values(-1).tolist()
    elif isinstance(table, pd.Series) and len(market.assets) > 1 and table.name is not None:
        names = [table.name]
    if names is None or names == list(range(len(names))):
        if values.shape[1] != len(market.assets):
            raise FincliError(
                f"The {what} have {values.shape[1]} unnamed column(s) and the market has "
                f"{len(market.assets)} asset(s). Name the columns after {some(market.assets)}."
            )
        return None
    if tuple(names) == market.assets:
        return None
    given = pd.Index([str(name) for name in names])
    columns = pd.Index(market.assets).get_indexer(given)
    if (columns < 0).any():
        raise unknown(f"asset in the {what}", given[columns.argmin()], market.assets)
    if given.has_duplicates:
        raise FincliError(f"The {what} have two columns for {given[given.duplicated()][0]}.")
    return columns


def _rows(index: pd.Index, market: Market, what: str) -> np.ndarray | None:
    """The market's row for each label, -1 where it has none; None if they are already in place."""
    if isinstance(index, pd.RangeIndex):
        if not index.equals(pd.RangeIndex(len(market))):
            raise FincliError(
                f"The {what} have {len(index):,} undated rows and the market has {len(market):,} "
                "bars. Give one row a bar, in order, or index the rows by time."
            )
        return None
    if isinstance(index, pd.DatetimeIndex) and index.equals(market.times):
        return None
    if index.inferred_type not in ("datetime64", "datetime", "date", "string", "empty"):
        raise FincliError(
            f"The {what} are indexed by {index[0]!r}; index them by time, a column per asset."
        )
    try:
        return market.locate(pd.to_datetime(index, format="ISO8601"))
    except FincliError:
        raise
    except ValueError as error:
        raise FincliError(
            f"The index of the {what} is not ISO dates: {str(error).splitlines()[0]} "
            "Convert it with pandas.to_datetime."
        ) from None


def _check_rows(labels: pd.Index, rows: np.ndarray, market: Market, what: str) -> list[str]:
    """Refuse rows that fall between bars or on one bar twice, and note those beyond the market."""
    times, found = market.times, rows >= 0
    span = f"the market's bars, {times[0]} to {times[-1]}".replace(" 00:00:00", "")
    if len(rows) and not found.any():
        raise FincliError(
            f"No row of the {what} is one of {span}; the first is {labels[0]}. Label each row "
            "with the bar at whose close it was decided, as in market.times."
        )
    twice = pd.Index(rows).duplicated() & found
    if twice.any():
        raise FincliError(f"The {what} have two rows for {labels[twice][0]}; keep one.")
    lost = pd.to_datetime(labels[~found], format="ISO8601")
    comparable = lost.tz_localize(None).tz_localize(times.tz, True, "shift_forward")
    if lost.tz is not None and times.tz is not None:
        comparable = lost
    between = ~((comparable < times[0]) | (comparable > times[-1]))
    if between.any():
        raise FincliError(
            f"The {what} have {between.sum():,} row(s) on no bar of the market, the first at "
            f"{labels[~found][between][0]}. Label each row with the bar at whose close it was "
            "decided, for example with `.reindex(market.times, method='ffill')`."
        )
    if len(lost):
        return [f"{len(lost):,} row(s) of the {what} lie outside {span}, and were not used."]
    return []


def _scatter(values: np.ndarray, places: np.ndarray, length: int) -> np.ndarray:
    out = np.full((length, values.shape[1]), np.nan)
    out[places] = values
    return out
