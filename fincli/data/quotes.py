"""One asset's bars as they were supplied, and the checks that they pass on the way in."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from fincli.data.calendars import DAY, labels, nanoseconds, to_wall
from fincli.data.clocks import bar_size
from fincli.data.columns import PRICES, plain
from fincli.errors import FincliError

# Vendors round, and take the auctions' prices from another feed than the range. An open or close
# this far outside the high and low widens them: in silence, or with a note. Further is an error.
ROUNDING, AUCTION = 0.001, 0.01


class Bars(NamedTuple):
    """float64 arrays of one shape. Volume is NaN when unknown."""

    open: np.ndarray
    high: np.ndarray
    low: np.ndarray
    close: np.ndarray
    volume: np.ndarray


@dataclass(frozen=True, eq=False)
class Quotes:
    """`bars` are [T], beside `times`. `where(i)` names row i for an error."""

    times: pd.DatetimeIndex
    stamps: np.ndarray
    bars: Bars
    where: Callable[[int], str]
    size: int = DAY
    notes: tuple[str, ...] = ()

    def take(self, rows: np.ndarray | slice) -> "Quotes":
        def where(row: int) -> str:
            return self.where(int(np.arange(len(self.stamps))[rows][row]))

        bars = Bars(*(field[rows] for field in self.bars))
        return replace(
            self, times=self.times[rows], stamps=self.stamps[rows], bars=bars, where=where
        )

    def noted(self, notes: Sequence[str]) -> "Quotes":
        return replace(self, notes=(*self.notes, *notes))

    def traded(self) -> "Quotes":
        """Without the rows that have no price."""
        absent = np.isnan(self.bars.close)
        return self.take(np.flatnonzero(~absent)) if absent.any() else self

    def describe(self, row: int) -> str:
        return f"{self.where(row)} ({show(self.times[row])})"


def show(time: pd.Timestamp) -> str:
    """A label as users write it: a date alone when it has no time."""
    return str(time.date() if time.tz is None and time == time.normalize() else time)


def from_frame(asset: str, frame: pd.DataFrame | pd.Series) -> Quotes:
    """A user's frame: a DatetimeIndex, `close`, and any of the other four fields."""
    if isinstance(frame, pd.Series):
        frame = frame.to_frame("close")
    if isinstance(frame, pd.DataFrame) and frame.index.inferred_type == "date":
        frame = frame.set_axis(pd.DatetimeIndex(frame.index))
    if not isinstance(getattr(frame, "index", None), pd.DatetimeIndex):
        raise FincliError(
            f"The frame of {asset} needs a DatetimeIndex: use frame.set_index with its dates."
        )
    if frame.columns.nlevels == 2 and asset in frame.columns.get_level_values(1):  # yfinance's
        frame = frame.xs(asset, axis=1, level=1)
    names = {plain(name): name for name in reversed(frame.columns)}
    if adjusted := next((word for word in PRICES["adj_close"] if word in names), None):
        names["adj_close"] = names[adjusted]
    if "close" not in names:
        raise FincliError(f"The frame of {asset} has {list(frame.columns)}; it needs `close`.")
    if frame.index.hasnans:
        raise FincliError(f"The frame of {asset} has a row without a time: drop it.")
    fields = {}
    for field in {*Bars._fields, "adj_close"} & set(names):
        try:
            fields[field] = frame[names[field]].to_numpy(np.float64).reshape(len(frame))
        except (TypeError, ValueError):
            raise FincliError(f"`{field}` of {asset} must be one column of numbers.") from None
    return from_fields(frame.index, fields, lambda row: f"{asset}, row {row}")


def from_fields(
    times: pd.DatetimeIndex, fields: dict[str, np.ndarray], where: Callable[[int], str]
) -> Quotes:
    """Missing prices are the close. An adjusted close scales all four."""
    close = fields["close"]
    opens = fields.get("open", close)
    high = fields["high"] if "high" in fields else np.fmax(opens, close)
    low = fields["low"] if "low" in fields else np.fmin(opens, close)
    volume = fields["volume"] if "volume" in fields else np.full(len(close), np.nan)
    quotes = Quotes(times, nanoseconds(times), Bars(opens, high, low, close, volume), where)
    adjusted = fields.get("adj_close", close)
    if adjusted is close:
        return quotes
    bad = ~np.isnan(close) & ~((adjusted > 0) & (close > 0) & np.isfinite(adjusted))
    if bad.any():
        row = int(bad.argmax())
        raise FincliError(
            f"{quotes.describe(row)}: the close is {close[row]:g} and the adjusted close "
            f"{adjusted[row]:g}. Both must be positive: correct or remove the row."
        )
    quotes = _possible(quotes)  # first, so that an error shows the prices as written
    opens, high, low, close, volume = quotes.bars
    scale = adjusted / close
    return replace(
        quotes, bars=Bars(opens * scale, high * scale, low * scale, close * scale, volume)
    )


def impossible(bars: Bars) -> np.ndarray:
    """The rows whose prices no rounding can reconcile."""
    return (_outside(bars) > AUCTION) | (bars.low > bars.high * (1 + ROUNDING))


def _outside(bars: Bars) -> np.ndarray:
    """How far the open or close lies outside the range, as a share of price."""
    top, bottom = np.fmax(bars.open, bars.close), np.fmin(bars.open, bars.close)
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.fmax(top / bars.high, bars.low / bottom) - 1


def concatenate(parts: Sequence[Quotes]) -> Quotes:
    starts = np.cumsum([0, *(len(part.stamps) for part in parts)])

    def where(row: int) -> str:
        at = int(np.searchsorted(starts, row, "right")) - 1
        return parts[at].where(int(row - starts[at]))

    stamps = np.concatenate([part.stamps for part in parts])
    bars = Bars(*map(np.concatenate, zip(*(part.bars for part in parts), strict=True)))
    return Quotes(labels(stamps, parts[0].times.tz), stamps, bars, where, notes=parts[0].notes)


def clean(quotes: Quotes, zone: Callable[[], object]) -> Quotes:
    """Ascending, distinct and possible bars, labelled by naive dates if daily or longer.

    `zone()` is where the asset trades. It helps to date daily bars that are stamped with a time.
    """
    if not (quotes.stamps[1:] > quotes.stamps[:-1]).all():
        quotes = _distinct(quotes.take(np.argsort(quotes.stamps, kind="stable")))
    quotes = replace(quotes, size=bar_size(quotes.stamps))
    if quotes.size >= DAY and (quotes.times.tz is not None or (quotes.stamps % DAY).any()):
        quotes = _distinct(_dated(quotes, zone))
    return _possible(quotes)


def _possible(quotes: Quotes) -> Quotes:
    opens, high, low, close, volume = quotes.bars
    ordered = (low <= opens) & (low <= close) & (opens <= high) & (close <= high)
    finite = high.max(initial=0) < np.inf and not ((volume < 0) | (volume == np.inf)).any()
    if ordered.all() and low.min(initial=1) > 0 and finite:
        return quotes
    return _repaired(quotes)


def _dated(quotes: Quotes, zone: Callable[[], object]) -> Quotes:
    """An export may show a bar on the reader's clock, where it can be another day."""
    stamps, written = quotes.stamps, quotes.times.tz
    zones = [written]
    if written is not None and (to_wall(stamps, written) % DAY).any():
        # Asia's and Europe's days begin on UTC's previous one.
        zones = [zone(), "UTC", "Etc/GMT-12"] if str(written) == "UTC" else [written, zone(), "UTC"]
        zones = zones if (stamps % DAY).any() else ["UTC", *zones]
    readings = [to_wall(stamps, each) // DAY for each in zones]
    on_weekdays = (days for days in readings if np.is_busday(days.view("M8[D]")).mean() > 0.99)
    dates = next(on_weekdays, readings[0]) * DAY
    return replace(quotes, times=labels(dates).as_unit(quotes.times.unit), stamps=dates)


def _distinct(quotes: Quotes) -> Quotes:
    """Without the rows that repeat the one before."""
    repeats = np.flatnonzero(quotes.stamps[1:] == quotes.stamps[:-1]) + 1
    if not len(repeats):
        return quotes
    for name, field in zip(Bars._fields, quotes.bars, strict=True):
        same = np.isclose(field[repeats], field[repeats - 1], rtol=1e-6, atol=0, equal_nan=True)
        if not same.all():
            row = int(repeats[same.argmin()])
            raise FincliError(
                f"{quotes.describe(row)} repeats the time of {quotes.where(row - 1)} with another "
                f"{name}: {field[row]:g} against {field[row - 1]:g}. Keep one of the rows, or add "
                "a ticker column if they are different assets."
            )
    return quotes.take(np.delete(np.arange(len(quotes.stamps)), repeats))


def _repaired(quotes: Quotes) -> Quotes:
    """Blank rows without a close, fill other gaps from it, and refuse what cannot be a bar."""
    absent = np.isnan(quotes.bars.close)
    if absent.all():
        raise FincliError(f"{quotes.where(0)} and the rows after it have no closing price.")
    opens, high, low, close, volume = (np.where(absent, np.nan, field) for field in quotes.bars)
    fields = {"close": close, "open": opens, "high": high, "low": low, "volume": volume}
    for name, field in fields.items():
        bad = (field < 0 if name == "volume" else field <= 0) | np.isinf(field)
        if bad.any():
            row = int(bad.argmax())
            raise FincliError(
                f"{quotes.describe(row)}: the {name} is {field[row]:g}, and must be a positive "
                "number. Correct the row, or leave the value empty if it is unknown."
            )
    opens = np.where(np.isnan(opens), close, opens)
    top, bottom = np.maximum(opens, close), np.minimum(opens, close)

    def describe(row: int) -> str:
        return (
            f"{quotes.describe(row)} is an impossible bar: open {opens[row]:g}, high "
            f"{high[row]:g}, low {low[row]:g}, close {close[row]:g}."
        )

    if (refused := impossible(quotes.bars) & ~absent).any():
        raise FincliError(
            f"{describe(int(refused.argmax()))} The high and low must span the open and close: "
            "correct or remove the row."
        )
    notes = []
    if len(widened := np.flatnonzero((_outside(quotes.bars) > ROUNDING) & ~absent)):
        others = f", as in {len(widened) - 1} more rows" if len(widened) > 1 else ""
        notes.append(f"{describe(int(widened[0]))} Its range was widened to fit{others}.")
    unopened = np.isnan(quotes.bars.open)
    for rows, fate in (
        (np.flatnonzero(absent & ~unopened), "no close, so it counts as no bar"),
        (np.flatnonzero(~absent & unopened), "no open, so it opens at its close"),
    ):
        if len(rows):
            others = f"; so do {len(rows) - 1} more rows" if len(rows) > 1 else ""
            notes.append(f"{quotes.describe(int(rows[0]))} has {fate}{others}.")
    bars = Bars(opens, np.fmax(high, top), np.fmin(low, bottom), close, volume)
    return replace(quotes, bars=bars).noted(notes)
