"""Turning an exception in a user's strategy into one message with the bar and the line."""

import inspect
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from fincli.backtest.simulation import Simulation
from fincli.backtest.strategy import Strategy, class_of
from fincli.data.market import Market
from fincli.errors import FincliError

_PACKAGE = Path(__file__).parents[1]


def describe(market: Market, bar: int) -> str:
    return f"bar {bar} ({str(market.times[bar]).removesuffix(' 00:00:00')})"


@contextmanager
def blame(
    strategy: Strategy | type[Strategy], simulation: Simulation | None = None
) -> Iterator[None]:
    """Re-raise any exception as a FincliError that keeps the original as its cause."""
    try:
        yield
    except (Exception, SystemExit) as error:
        where = [strategy.name]
        if simulation is not None:
            where.append(describe(simulation.market, int(simulation.sim["bar"])))
        frames = traceback.extract_tb(error.__traceback__)
        own = [frame for frame in frames if frame.filename in _user_files(class_of(strategy))]
        if isinstance(error, FincliError) and not own and simulation is None:
            raise
        where += [f"{frame.filename}, line {frame.lineno}" for frame in own[-1:]]
        cause = str(error) if isinstance(error, FincliError) else f"{type(error).__name__}: {error}"
        source = "".join(f"\n    {frame.line}" for frame in own[-1:] if frame.line)
        raise FincliError(f"{', '.join(where)}: {cause}{source}") from error


def _user_files(cls: type[Strategy]) -> set[str]:
    methods = inspect.getmembers(cls, inspect.isfunction)
    files = {method.__code__.co_filename for _, method in methods}
    # "<string>" is the constructor that dataclasses write.
    return {file for file in files - {"<string>"} if not Path(file).is_relative_to(_PACKAGE)}
