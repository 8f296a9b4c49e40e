"""Chronological training, validation and test periods."""

from typing import Any, NamedTuple

from fincli.data.market import Market
from fincli.errors import FincliError

MIN_VALIDATION = 20


class Split(NamedTuple):
    """Consecutive slices of a market's rows."""

    train: slice
    validation: slice
    test: slice


def split(market: Market, start: Any = None, end: Any = None) -> Split:
    """70/10/20 of the rows up to `end`. With a `start`, the test begins there and the history
    before it is divided 7:1.

    News or audio that begins so late that training would get under a tenth of the history's items
    could never be learned. Training then runs on until it has three quarters of them.
    """
    window = market.window(start, end)
    first_test = window.stop * 8 // 10 if start is None else window.start
    first_validation = _validation_start(market, first_test)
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


def _validation_start(market: Market, first_test: int) -> int:
    starts = [first_test * 7 // 8]
    for modality in ("news", "audio"):
        if first_test and market.count(modality):
            rows = market.locate(market.known(modality, first_test - 1)["bar"])
            if (rows < starts[0]).sum() < len(rows) / 10:
                starts.append(int(rows[len(rows) * 3 // 4]) + 2)  # the bar and its outcome
    return max(starts[0], *(row for row in starts if row <= first_test - MIN_VALIDATION), 0)
