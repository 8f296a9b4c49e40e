"""Tell a split from a crash, and decide which corporate actions a price series still needs."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from fincli.data.actions import trading_days
from fincli.data.calendars import HOUR
from fincli.data.price_files import Prices
from fincli.data.quotes import Quotes, show
from fincli.errors import FincliError

_RATIOS = np.array([2, 3, 4, 5, 6, 7, 8, 10, 12, 15, 20, 25, 30, 35, 40, 50, 60, 75, 80, 100.0])
_LARGE = np.log(1.45)
_SURGE = 3  # news that moves a price this far multiplies the volume; a split only rescales it


@dataclass(frozen=True)
class Jump:
    """An overnight move. `ratio` is new units per old if it looks like a split."""

    row: int
    before: float
    after: float
    ratio: float | None

    def describe(self, quotes: Quotes) -> str:
        move = f"moves from {self.before:g} to {self.after:g} on {show(quotes.times[self.row])}"
        if self.ratio is None:
            return move
        terms = f"{self.ratio:g}-for-1" if self.ratio > 1 else f"1-for-{1 / self.ratio:g}"
        return f"{move}, as in a {terms.replace('1.5-for-1', '3-for-2')} split"


def find(quotes: Quotes, actions: pd.DataFrame | None) -> list[Jump]:
    """The large overnight moves that `actions` do not explain. `quotes` has a close in each row."""
    opens, high, low, close, volume = quotes.bars
    falls = close[:-1] / opens[1:]
    if actions is not None:
        for row, ratio in _splits(quotes, actions):
            falls[row - 1] /= ratio
    jumps = []
    for row in np.flatnonzero((falls > np.exp(_LARGE)) | (falls < np.exp(-_LARGE))) + 1:
        if quotes.stamps[row] - quotes.stamps[row - 1] < 4 * HOUR:
            continue
        usual = np.median(volume[max(row - 20, 0) : row])
        surge = volume[row] / usual if usual > 0 and quotes.size > 4 * HOUR else np.nan
        ratio = _split_ratio(falls[row - 1], surge, has_open=high[row] > low[row])
        jumps.append(Jump(int(row), close[row - 1], opens[row], ratio))
    return jumps


def needed_actions(
    asset: str, prices: Prices, given: pd.DataFrame | None, vouched: bool
) -> tuple[pd.DataFrame | None, list[str]]:
    """The actions that are not in the prices already, and notes on those that are."""
    quotes, own = prices.quotes, prices.own_actions
    adjusted = vouched or prices.adjusted
    if own is not None and not adjusted:
        # Vendors list actions beside adjusted prices too. Only a split that shows proves not.
        adjusted = not any(_shows(quotes, row, ratio) for row, ratio in _splits(quotes, own))
    if own is not None:
        own = own.assign(asset=asset)
        given = own if given is None else pd.concat([given, own[~own["kind"].isin(given["kind"])]])
    if given is None or not len(given):
        return None, []
    ends = given["kind"] == "delisting"
    if adjusted and not ends.all():
        note = (
            f"The prices of {asset} are taken as adjusted, so its splits and dividends were not "
            "applied again."
        )
        return given[ends], [note]
    for row, ratio in _splits(quotes, given):
        if abs(np.log(ratio)) > np.log(1.2) and not _shows(quotes, row, ratio):
            jump = Jump(row, quotes.bars.close[row - 1], quotes.bars.open[row], None)
            raise FincliError(
                f"{asset} has a split of {ratio:g} new units per old, but its price "
                f"{jump.describe(quotes)} ({quotes.where(row)}). Correct the split's date or "
                "ratio, or pass --adjusted if the prices already include it."
            )
    return given, []


def refuse_splits(asset: str, quotes: Quotes, actions: pd.DataFrame | None) -> list[str]:
    """Raise at a jump that looks like a split. Returns a note on any halving that passed."""
    jumps = find(quotes, actions)
    suspects = [jump for jump in jumps if jump.ratio]
    if suspects:
        others = ", ".join(show(quotes.times[jump.row]) for jump in suspects[1:6])
        raise FincliError(
            f"{asset} {suspects[0].describe(quotes)} ({quotes.where(suspects[0].row)}), and no "
            f"action explains it{f'; likewise on {others}' if others else ''}. Supply the splits "
            "with --actions FILE, or pass --adjusted to vouch that the move is real."
        )
    return [
        f"{asset} {jump.describe(quotes)}, which was taken as a real move and not a split."
        for jump in jumps
        if not 0.55 < jump.after / jump.before < 1.8
    ][:3]


def _splits(quotes: Quotes, actions: pd.DataFrame) -> list[tuple[int, float]]:
    """The first row after each split that falls inside the quotes, and its ratio."""
    splits = actions[actions["kind"] == "split"].drop_duplicates(["date", "value"])
    if not len(splits):
        return []
    rows = np.searchsorted(trading_days(quotes.times), trading_days(splits["date"]))
    pairs = zip(rows.tolist(), splits["value"], strict=True)
    return [(row, ratio) for row, ratio in pairs if 0 < row < len(quotes.stamps)]


def _shows(quotes: Quotes, row: int, ratio: float) -> bool:
    """Whether the price moved more as the split would have it than not at all."""
    fall = np.log(quotes.bars.close[row - 1] / quotes.bars.open[row])
    return bool(abs(fall - np.log(ratio)) < abs(fall))


def _split_ratio(fall: float, surge: float, has_open: bool) -> float | None:
    size = max(fall, 1 / fall)
    if size < 1.75:  # gaps of a third are common, so a 3-for-2 needs quiet volume as well
        return 1.5 if abs(np.log(fall / 1.5)) < 0.015 and surge < 2.5 else None
    nearest = float(_RATIOS[np.abs(np.log(_RATIOS / size)).argmin()])
    # Without an open, the day's own move is mixed into the jump.
    slack = 0.035 if nearest == 2 else 0.06 if has_open else 0.13
    if size > 8:  # few prices ever move this far in a night, and reverse splits take any ratio
        nearest = nearest if abs(np.log(size / nearest)) < slack else round(size)
    elif abs(np.log(size / nearest)) > slack:
        return None
    ratio = nearest if fall > 1 else 1 / nearest
    return None if surge > _SURGE * max(ratio, 1) else ratio
