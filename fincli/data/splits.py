"""Chronological training, validation and test periods."""

from typing import Any, NamedTuple

from fincli.data.market import Market
from fincli.errors import FincliError


class Split(NamedTuple):
    """Consecutive slices of a market's rows."""

    train: slice
    validation: slice
    test: slice


def split(market: Market, start: Any = None, end: Any = None) -> Split:
    """70/10/20 of the rows up to `end`. With a `start`, the test begins there and the history
    before it is divided 7:1.
    """
    window = market.window(start, end)
    first_test = window.stop * 8 // 10 if start is None else window.start
    first_validation = first_test * 7 // 8
    if first_validation < 1:
        raise FincliError(
            f"Only {first_test} bars come before the test period, too few to train and validate "
            "on. Supply more history, or choose a later --start."
        )
    return Split(
        slice(0, first_validation),
        slice(first_validation, first_test),
        slice(first_test, window.stop),
    )
