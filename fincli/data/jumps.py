"""Tell a split from a crash, and decide which corporate actions a price series still needs."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from fincli.data.actions import overlaid, trading_days
from fincli.data.calendars import DAY, HOUR
from fincli.data.price_files import Prices
from fincli.data.quotes import Bars, Quotes, show
from fincli.errors import FincliError

_RATIOS = np.array([2, 3, 4, 5, 6, 7, 8, 10, 12, 15, 20, 25, 30, 35, 40, 50, 60, 75, 80, 100.0])
_LARGE = 1.45
_CLEAR = np.log(1.2)  # a smaller split is lost in the day's own move
_CARRIED = 0.001
_NIGHT = 4 * HOUR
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
    _, high, low, close, volume = quotes.bars
    rows = np.flatnonzero(np.diff(quotes.stamps) >= _NIGHT) + 1
    before = close[rows - 1]
    after, carried = _first_prices(quotes, rows, before)
    falls = before / after
    for row, ratio in [] if actions is None else _splits(quotes, actions):
        falls[rows == row] = 1 if ratio == 1 else falls[rows == row] / ratio
    jumps = []
    for at in np.flatnonzero((falls > _LARGE) | (falls < 1 / _LARGE)):
        row = int(rows[at])
        usual = np.median(volume[max(row - 20, 0) : row])
        surge = volume[row] / usual if usual > 0 and quotes.size >= DAY else np.nan
        has_open = quotes.size < DAY or (high[row] > low[row] and not carried[at])
        jumps.append(Jump(row, before[at], after[at], _split_ratio(falls[at], surge, has_open)))
    return jumps


def reconcile(
    asset: str, prices: Prices, given: pd.DataFrame | None, vouched: bool
) -> tuple[Prices, pd.DataFrame | None]:
    """The prices, with `adjusted` settled, and the actions that are not in them already."""
    quotes, own = prices.quotes, prices.own_actions
    if own is not None:
        given = (own if given is None else overlaid(given, own)).assign(asset=asset)
    splits = [] if given is None else _splits(quotes, given)
    shown = {split: _shows(quotes, *split) for split in splits if abs(np.log(split[1])) > _CLEAR}
    # Vendors list actions beside adjusted prices too. A split that shows disproves any such claim.
    adjusted = (vouched or prices.adjusted or own is not None) and not any(shown.values())
    if given is not None and adjusted and not (ends := given["kind"] == "delisting").all():
        note = (
            f"The prices of {asset} are taken as adjusted, so its splits and dividends were not "
            "applied again."
        )
        return Prices(quotes.noted([note]), True), given[ends]
    for (row, ratio), shows in shown.items():
        if not shows:
            jump = Jump(row, quotes.bars.close[row - 1], quotes.bars.close[row], None)
            raise FincliError(
                f"{asset} has a split of {ratio:g} new units per old, but its price "
                f"{jump.describe(quotes)} ({quotes.where(row)}). Correct the split's date or "
                "ratio, or pass --adjusted if the prices already include it."
            )
        quotes = _on_new_units(quotes, row, ratio)
    if given is not None:
        _check_dividends(asset, quotes, given, [row for row, _ in splits])
    return Prices(quotes, adjusted), given


def refuse_splits(asset: str, quotes: Quotes, actions: pd.DataFrame | None) -> list[str]:
    """Raise at a jump that looks like a split. Returns a note on any halving that passed."""
    jumps = find(quotes, actions)
    suspects = [jump for jump in jumps if jump.ratio]
    if suspects:
        others = ", ".join(show(quotes.times[jump.row]) for jump in suspects[1:6])
        raise FincliError(
            f"{asset} {suspects[0].describe(quotes)} ({quotes.where(suspects[0].row)}), and no "
            f"action explains it{f'; likewise on {others}' if others else ''}. Supply the splits "
            "with --actions FILE, or pass --adjusted to vouch that the prices are "
            "adjusted and the move is real."
        )
    return [
        f"{asset} {jump.describe(quotes)}, which was taken as a real move and not a split."
        for jump in jumps
        if not 0.55 < jump.after / jump.before < 1.8
    ][:3]


def _first_prices(
    quotes: Quotes, rows: np.ndarray | slice, before: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each bar's open; or its close, where the open may be the price `before` carried over."""
    opens = quotes.bars.open[rows]
    carried = (quotes.size < DAY) | (np.abs(opens / before - 1) < _CARRIED)
    return np.where(carried, quotes.bars.close[rows], opens), carried


def _check_dividends(asset: str, quotes: Quotes, actions: pd.DataFrame, splits: list[int]) -> None:
    """Refuse dividends that are far larger than the price's falls on their ex-dates."""
    paid = actions[actions["kind"] == "dividend"].drop_duplicates(["date", "value"])
    rows = np.searchsorted(trading_days(quotes.times), trading_days(paid["date"]))
    inside = (rows > 0) & (rows < len(quotes.stamps)) & ~np.isin(rows, splits)
    if not inside.any():
        return
    rows, close = rows[inside], quotes.bars.close
    yields = paid["value"].to_numpy()[inside] / close[rows - 1]
    falls = 1 - _first_prices(quotes, slice(1, None), close[:-1])[0] / close[:-1]
    fall = falls[rows - 1].sum()
    noise = max(1.5 * np.median(np.abs(falls)), 0.005) * np.sqrt(len(rows))
    if yields.sum() - fall > max(yields.sum() / 2, 4 * noise, 0.1):
        raise FincliError(
            f"The dividends of {asset} add up to {yields.sum():.0%} of its price, which fell by "
            f"{max(fall, 0):.0%} on their ex-dates; the largest is {yields.max():.1%}, at "
            f"{quotes.describe(int(rows[yields.argmax()]))}. Give them in the units of the prices, "
            "adjusted for the same splits, or pass --adjusted if the prices already include them."
        )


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
    fall = np.log(quotes.bars.close[row - 1] / quotes.bars.close[row])
    return bool(abs(fall - np.log(ratio)) < abs(fall))


def _on_new_units(quotes: Quotes, row: int, ratio: float) -> Quotes:
    """Rescale an open carried over from before the split: an order would fill at it."""
    opens, high, low, close, volume = quotes.bars
    if abs(opens[row] / close[row - 1] - 1) >= _CARRIED:
        return quotes
    prices = np.array([opens[row], high[row], low[row], close[row]])
    old = np.abs(np.log(prices / close[row - 1])) < np.abs(np.log(prices / close[row]))
    prices = np.where(old, prices / ratio, prices)
    opens, high, low = opens.copy(), high.copy(), low.copy()
    opens[row], high[row], low[row] = prices[0], prices.max(), prices.min()
    note = f"{quotes.describe(row)} opens at the price from before the split, and was rescaled."
    return replace(quotes, bars=Bars(opens, high, low, close, volume)).noted([note])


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
