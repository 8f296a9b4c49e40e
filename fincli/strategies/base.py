"""What the built-in strategies share: the terms of their run, notes and checks of settings."""

import math
from collections.abc import Sequence
from numbers import Integral, Real

from fincli.backtest.broker import Broker
from fincli.backtest.strategy import Strategy
from fincli.data.market import Market
from fincli.errors import FincliError, unknown


class WholeHistory(Strategy):
    """A `weights` strategy that knows its broker and its first traded row."""

    _broker = Broker()
    _start = 0
    _notes = tuple[str, ...]()

    def prepare(self, market: Market, broker: Broker, rows: slice) -> None:
        self._broker, self._start, self._notes = broker, rows.start or 0, ()

    @property
    def notes(self) -> tuple[str, ...]:
        return self._notes

    def _note(self, *sentences: str) -> None:
        self._notes = tuple(dict.fromkeys((*self._notes, *sentences)))

    def _require(self, field: str, holds: bool, words: str) -> None:
        if not holds:
            value = getattr(self, field)
            raise FincliError(f"{field} of {self.name} is {value!r}; it must be {words}.")

    def _require_bars(self, *fields: str, least: int = 1) -> None:
        for field in fields:
            value = getattr(self, field)
            whole = isinstance(value, Integral) and int(value) >= least
            self._require(field, whole, f"a whole number of bars, {least} or more")

    def _require_number(self, field: str, low: float = 0, high: float = math.inf) -> None:
        value = getattr(self, field)
        holds = isinstance(value, Real) and math.isfinite(value) and low <= float(value) <= high
        limits = f"{low} or more" if high == math.inf else f"from {low} to {high}"
        self._require(field, holds, f"a number, {limits}")

    def _require_choice(self, field: str, choices: Sequence[str]) -> None:
        if getattr(self, field) not in choices:
            raise unknown(field, getattr(self, field), choices)
