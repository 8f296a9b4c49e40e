"""Running a strategy whose `on_bar` is compiled."""

import re
from collections.abc import Callable
from functools import cache
from typing import Any

import numba
import numpy as np
from numba import types
from numba.core.errors import NumbaError

from fincli.backtest import series
from fincli.backtest.compiled_context import SeriesMissing, context_at
from fincli.backtest.context import Fill
from fincli.backtest.core.state import NONE, SERIES, sim_at
from fincli.backtest.records import KINDS
from fincli.backtest.simulation import Simulation, hash_names
from fincli.backtest.strategy import Strategy, defines
from fincli.data.forecast import Forecast
from fincli.errors import FincliError

# Declared as a function pointer, the stepper is called from its disk cache and not compiled again.
_STEPPER = types.FunctionType(types.boolean(types.int64, types.int64))


class CompiledRun:
    """Drives one strategy over fresh simulations until it has every table that it asks for."""

    def __init__(self, strategy: Strategy, forecast: Forecast | None) -> None:
        self._strategy, self._forecast = strategy, forecast
        self._initial = _fields(strategy)
        cls = type(strategy)
        on_fill = cls.on_fill if defines(strategy, "on_fill") else None
        self._loop = _compile(cls.on_bar, on_fill, self._initial.dtype)
        self._tables: list[np.ndarray] = []
        self._index = np.zeros(series.MOST_TABLES + 1, SERIES.dtype)

    def complete(self, simulation: Simulation, chunk: int) -> bool:
        """Run to the end. Returns False if the run must start again, with one more table."""
        fields, seen = self._initial.copy(), 0
        simulation.attach(series=self._index, names=hash_names(simulation.market.assets))
        simulation.sim["n_series"] = len(self._tables)
        try:
            while not simulation.finished:
                simulation.make_room()
                last = simulation.chunk_end(chunk)
                seen = self._loop(simulation.advance, simulation.address, last, fields, seen)
        except SeriesMissing:
            series.check_count(len(self._tables) + 1)
            entry = self._index[len(self._tables)]
            name, window = series.NAMES[entry["name"]], int(entry["window"])
            table = series.table(simulation.market, self._forecast, name, window)
            self._tables.append(np.ascontiguousarray(table))
            entry["values"] = self._tables[-1].ctypes.data
            return False
        for name in fields.dtype.names or ():
            value = fields[name][0]
            setattr(self._strategy, name, value if value.ndim else value.item())
        return True


def _fields(strategy: Strategy) -> np.ndarray:
    """The strategy's numbers and arrays of numbers as one record, which is its compiled `self`."""
    floats = {name for name, field in strategy.__dataclass_fields__.items() if _is_float(field)}
    found = {name: getattr(strategy, name) for name in dir(strategy) if not name.startswith("__")}
    values = {
        name: np.asarray(value, float if name in floats else None)
        for name, value in found.items()
        if isinstance(value, int | float | np.number | np.ndarray)
    }
    layout = [(name, value.dtype, value.shape) for name, value in values.items()]
    return np.array([tuple(values.values())], np.dtype(layout, align=True))


def _is_float(field: Any) -> bool:
    return field.type in (float, "float")


@cache
def _compile(on_bar: Any, on_fill: Any, fields: np.dtype) -> Callable[..., int]:
    # Checked bounds turn an index past the end of history into an error, never a stray number.
    decide = numba.njit(on_bar, boundscheck=True)
    notify = numba.njit(on_fill or _ignore, boundscheck=True)
    listens = on_fill is not None

    def loop(advance: Any, address: int, last: int, state: Any, seen: int) -> int:
        sim, ctx = sim_at(address), context_at(address)
        strategy = state[0]
        while advance(address, last):
            while listens and seen < sim.n_fills:
                seen += 1
                notify(strategy, ctx, _fill(sim.fills[seen - 1]))
            decide(strategy, ctx)
        return seen

    state = numba.from_dtype(fields)[::1]
    try:
        signature = (_STEPPER, types.int64, types.int64, state, types.int64)
        return numba.njit(signature, nogil=True)(loop)
    except NumbaError as error:
        raise FincliError(_explain(on_bar, str(error))) from error


def _ignore(strategy: Any, ctx: Any, fill: Fill) -> None: ...


@numba.njit
def _fill(record: Any) -> Fill:
    number = max(record.order, NONE)
    return Fill(record.asset, record.quantity, record.price, record.fee, KINDS[record.kind], number)


def _explain(on_bar: Any, report: str) -> str:
    """The cause and the user's line, out of Numba's long report."""
    code, report = on_bar.__code__, re.sub(r"\x1b\[[\d;]*m", "", report)
    name = re.escape(code.co_filename.replace("\\", "/").rpartition("/")[2])
    lines = re.findall(rf'{name}(?:", line | \()(\d+)', report)
    causes = re.findall(r"(?:TypingError|KeyError): (?!Failed in)(.+)", report)
    cause = (causes or re.findall(r"^(?!Failed in).+", report, re.MULTILINE))[0]
    return (
        f"{on_bar.__qualname__} ({code.co_filename}, line "
        f"{lines[0] if lines else code.co_firstlineno}) cannot be compiled: {cause.strip()}\n"
        "Compiled code may use numbers, NumPy arrays and the numeric fields of self. "
        "Remove @fincli.compiled to run it as plain Python."
    )
