"""A weights file: a date column and a column for each asset, decided at that bar's close."""

import numpy as np
import pandas as pd

from fincli.data import files, numbers
from fincli.data.calendars import DAY, as_dates, check_zone, labels
from fincli.data.columns import WEIGHTS, finder
from fincli.data.files import Source
from fincli.data.market import Market
from fincli.data.sheet import Reading, Sheet, distinct
from fincli.data.times import Times, first_column, timed_rows
from fincli.errors import FincliError, unknown


def read_weights(
    path: Source, market: Market, *, date_format: str | None = None, timezone: str | None = None
) -> pd.DataFrame:
    """Weights on `market.times` x `market.assets`, NaN where the file gives none.

    A row between bars is decided at the next one. `attrs["notes"]` says how many were.
    """
    sheet = files.read(path, WEIGHTS, Reading(), "The frame of weights")
    time = first_column(sheet)
    sheet, times = timed_rows(sheet, time, date_format)
    if not len(sheet):
        raise FincliError(f"{sheet.source} has a header and no weights. Add a row for each date.")
    at, columns, values = _cells(sheet, time, market)
    rows, exact, moments = _rows(market, times, check_zone(timezone))
    if rows.min() == len(market):
        raise FincliError(
            f"Every row of {sheet.source} is dated after the last bar of {market}. "
            "Check the dates, or load later prices."
        )
    order = np.lexsort((moments[at], rows[at], columns))
    at, columns, values = at[order], columns[order], values[order]
    clash = (np.diff(columns) == 0) & (np.diff(moments[at]) == 0) & (np.diff(values) != 0)
    if clash.any():
        first = int(clash.argmax())
        raise FincliError(
            f"{sheet.where(at[first])} and {sheet.where(at[first + 1])} give "
            f"{market.assets[columns[first]]} two weights for one time. Keep one."
        )
    latest = np.append((np.diff(columns) != 0) | (np.diff(rows[at]) != 0), True)
    keep = latest & (rows[at] < len(market))
    weights = np.full(market.bars.close.shape, np.nan)
    weights[rows[at][keep], columns[keep]] = values[keep]
    frame = pd.DataFrame(weights, market.times, list(market.assets), copy=False)
    frame.attrs["notes"] = _notes(sheet, rows, exact, len(market))
    return frame


def _cells(sheet: Sheet, time: int, market: Market) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The sheet's row, the market's column and the value of every weight given."""
    find = finder(market.assets)

    def place_of(name: str) -> int:
        if (place := find(name)) is None:
            raise unknown(f"asset in {sheet.source}:", name.strip(), market.assets)
        return place

    if "weight" in sheet.roles and ("asset" in sheet.roles or len(market.assets) == 1):
        which, owners = [sheet.roles["weight"]], np.zeros((1, len(sheet)), np.int64)
        if "asset" in sheet.roles:
            codes, names = distinct(sheet.columns[sheet.roles["asset"]])
            owners = np.array([[place_of(name) for name in names]])[:, codes]
    else:
        # A column of numbers that names no asset is a position that would silently go untraded.
        which = [
            column
            for column, name in enumerate(sheet.names)
            if column not in (time, sheet.roles.get("clock")) and name.strip()
            if find(name) is not None or numbers.holds_numbers(sheet, column)
        ]
        owners = np.array([place_of(sheet.names[column]) for column in which])[:, None]
    values = np.array(numbers.read(sheet, which)).reshape(len(which), len(sheet))
    if np.isinf(values).any():
        column, row = np.argwhere(np.isinf(values))[0]
        raise sheet.bad_cell(int(row), which[column], "A weight is a finite share of equity.")
    given = ~np.isnan(values)
    if not given.any():
        raise sheet.lacks("weights", f"a column named {market.assets[0]}")
    return np.nonzero(given)[1], np.broadcast_to(owners, values.shape)[given], values[given]


def _rows(
    market: Market, times: Times, zone: str | None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each time's first row that is not earlier, whether it is that row's own, and its order."""
    timeline = market.timeline
    wall = as_dates(times.wall, times.in_zone(None)) if timeline.dated else times.wall
    dates = (wall % DAY == 0) & (timeline.dated or ~times.zoned)
    days, sessions = wall // DAY, timeline.days[: len(market)]
    after = np.searchsorted(sessions, days, "right")
    on_session = sessions[after - 1] == days
    closing = np.where(on_session, after - 1, after)  # a date means the close of its day
    if dates.all():
        return closing, on_session, times.wall
    if timeline.dated:
        moments = times.in_zone(zone or timeline.zone)
        own = timeline.known_at
        own = np.where(np.isin(own, moments), own, timeline.clocks[0].cutoffs)
    else:
        naive = zone is None and times.instants is None
        index = labels(times.wall) if naive else labels(times.in_zone(zone or timeline.zone), "UTC")
        own, moments = timeline.stamps, timeline.as_stamps(index)
    rows = np.searchsorted(own[: len(market)], moments)
    exact = own[rows.clip(max=len(market) - 1)] == moments
    dates &= timeline.dated | ~exact  # in a market that trades at midnight, it is a bar's time
    return np.where(dates, closing, rows), np.where(dates, on_session, exact), moments


def _notes(sheet: Sheet, rows: np.ndarray, exact: np.ndarray, bars: int) -> tuple[str, ...]:
    groups = {
        "fall on no bar, so each was decided at the next": ~exact & (rows < bars),
        "come after the last bar, and were not traded": rows == bars,
    }
    return tuple(
        f"{int(members.sum()):,} of the weights' rows {fate} (the first: "
        f"{sheet.where(int(members.argmax()))})."
        for fate, members in groups.items()
        if members.any()
    )
