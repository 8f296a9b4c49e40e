"""Splits, dividends and delistings: placing them on bars, and folding them into prices."""

from collections.abc import Sequence
from functools import cache

import numpy as np
import pandas as pd

from fincli.data.calendars import DAY, nanoseconds
from fincli.data.columns import finder
from fincli.data.quotes import Bars
from fincli.data.timeline import Timeline, frozen
from fincli.errors import FincliError, unknown

KINDS = ("split", "dividend", "delisting")  # also their order within a bar


def table(rows: Sequence[tuple[int, int, str, float]]) -> pd.DataFrame:
    types = {"bar": np.int64, "asset": np.int64, "kind": str, "value": np.float64}
    return pd.DataFrame(rows, columns=list(types)).astype(types)


@cache
def none() -> pd.DataFrame:
    return table([])


def place(
    given: pd.DataFrame, timeline: Timeline, assets: Sequence[str], close: np.ndarray
) -> pd.DataFrame:
    """A user's (date, asset, kind, value) as (bar, asset, kind, value).

    A split or dividend waits for the asset's next bar, where its price changes. Actions outside
    the asset's bars, and those of other assets, can touch no position and are left out.
    """
    actions, placed = checked(given), []
    actions["asset"] = actions["asset"].map(cache(finder(assets)))
    for asset, own in actions.drop_duplicates().groupby("asset", sort=False):
        column = int(asset)
        place = timeline.clock_of[column]
        traded = ~np.isnan(close[timeline.rows[place], column])
        rows, days = timeline.rows[place][traded], timeline.clocks[place].last_days[traded]
        merged: dict[tuple[int, str], float] = {}
        for day, kind, value in zip(own["day"], own["kind"], own["value"], strict=True):
            if kind == "delisting":
                merged.setdefault((_delisting_row(day, rows, days, timeline), kind), value)
            elif days[0] < day <= days[-1]:
                _merge(merged, int(rows[np.searchsorted(days, day)]), kind, value)
        placed += [(row, column, kind, value) for (row, kind), value in merged.items()]
    placed = [action for action in placed if 0 <= action[0] < len(close)]
    return table(sorted(placed, key=lambda action: (action[0], KINDS.index(action[2]), action[1])))


def overlaid(given: pd.DataFrame, earlier: pd.DataFrame | None) -> pd.DataFrame:
    """One asset's `given` actions, and its `earlier` ones of the other kinds."""
    if earlier is None:
        return given
    return pd.concat([given, earlier[~earlier["kind"].isin(given["kind"])]])


def trading_days(dates: pd.DatetimeIndex | pd.Series) -> np.ndarray:
    """Each time's own date, in days since 1970."""
    return nanoseconds(pd.DatetimeIndex(dates).tz_localize(None)) // DAY


def split_factor(actions: pd.DataFrame, shape: tuple[int, ...]) -> np.ndarray | None:
    splits = actions[actions["kind"] == "split"]
    return _running_product(splits, splits["value"].to_numpy(), shape) if len(splits) else None


def fold(actions: pd.DataFrame, bars: Bars) -> tuple[Bars, pd.DataFrame]:
    """Bars of one first unit with its dividends reinvested at the close, and the delistings."""
    ends = actions["kind"] == "delisting"
    paid, delistings = actions[~ends], actions[ends].reset_index(drop=True)
    yields = paid["value"] / bars.close[paid["bar"], paid["asset"]]
    steps = np.where(paid["kind"] == "split", paid["value"], 1 + yields)
    units = _running_product(paid, steps, bars.close.shape)
    delistings["value"] *= units[delistings["bar"], delistings["asset"]]
    opens, high, low, close = (price * units for price in bars[:4])
    return Bars(opens, high, low, close, bars.volume / units), delistings


def _running_product(at: pd.DataFrame, steps: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    product = np.ones(shape)
    np.multiply.at(product, (at["bar"].to_numpy(), at["asset"].to_numpy()), steps)
    return frozen(np.cumprod(product, axis=0, out=product))


def _merge(merged: dict[tuple[int, str], float], row: int, kind: str, value: float) -> None:
    """Add an action to those that reach the same bar, in date order."""
    if kind == "dividend":
        merged[row, kind] = merged.get((row, kind), 0.0) + value
        return
    merged[row, kind] = merged.get((row, kind), 1.0) * value
    if (row, "dividend") in merged:  # it was declared on the units before this split
        merged[row, "dividend"] /= value


def _delisting_row(day: int, rows: np.ndarray, days: np.ndarray, timeline: Timeline) -> int:
    """The asset's last bar of that day, else the market's first row from that day on."""
    last = int(np.searchsorted(days, day, "right")) - 1
    if last < 0:
        return -1
    if days[last] == day:
        return int(rows[last])
    return max(int(np.searchsorted(timeline.days, day)), int(rows[last]))


def checked(given: pd.DataFrame) -> pd.DataFrame:
    """Valid, distinct actions in order, with `day` in place of `date`."""
    missing = [name for name in ("date", "asset", "kind", "value") if name not in given]
    if missing:
        raise FincliError(f"The actions lack {missing}: they need date, asset, kind and value.")
    try:
        dates = pd.DatetimeIndex(pd.to_datetime(given["date"], format="ISO8601"))
        value = given["value"].to_numpy(np.float64)
    except (TypeError, ValueError):
        raise FincliError("Actions need dates such as 2020-08-31, and numbers as values.") from None
    kind = given["kind"].astype(str).str.strip().str.lower().to_numpy()
    for name in set(kind) - set(KINDS):
        raise unknown("kind of action", name, KINDS)
    possible = np.isfinite(value) & np.where(kind == "split", value > 0, value >= 0)
    bad = ~(possible | ((kind == "delisting") & np.isnan(value))) | dates.isna()
    if bad.any():
        row = int(bad.argmax())
        raise FincliError(
            f"The {kind[row]} of {given['asset'].iloc[row]} on {given['date'].iloc[row]} is "
            f"{value[row]:g}. It needs a date and a positive value: new units per old for a "
            "split, cash per unit otherwise."
        )
    actions = pd.DataFrame(
        {
            "day": trading_days(dates),
            "asset": given["asset"].to_numpy(),
            "kind": kind,
            "value": value,
            "order": [KINDS.index(name) for name in kind],
        }
    ).drop_duplicates()
    clash = actions.duplicated(["day", "asset", "kind"]) & (actions["kind"] != "dividend")
    if clash.any():
        day, asset, name = actions[clash].iloc[0][["day", "asset", "kind"]]
        raise FincliError(
            f"{asset} has two values for its {name} on {np.datetime64(int(day), 'D')}. Keep one."
        )
    return actions.sort_values(["day", "order"])
