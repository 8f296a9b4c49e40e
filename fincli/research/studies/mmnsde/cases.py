"""The benchmark's data sets, simulated and real, as paths to train on and paths to hold out."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fincli.errors import FincliError
from fincli.research.studies.mmnsde.processes import AHEAD, PROCESSES, SEEN, Rng

TRAINING, HELD_OUT = 8000, 2000

REAL = ("AAL", "ADBE", "ADM", "BTC-USD-1m")
"""The real series, by the names of their files."""

MIN_BARS, MAX_BARS = 1500, 50_000
"""A real series needs the first number of bars, and only its latest second number are read."""


@dataclass(frozen=True)
class Paths:
    """`history` [n, SEEN + 1, d], and the `future` [n, AHEAD, d] less the last observed value."""

    history: np.ndarray
    future: np.ndarray

    def __len__(self) -> int:
        return len(self.history)

    def __getitem__(self, chosen: slice | np.ndarray) -> "Paths":
        return Paths(self.history[chosen], self.future[chosen])


@dataclass(frozen=True)
class Case:
    """`again` draws a second true sample of the held-out future, for the sampling floor.

    A `real` series has no level that later data return to, so models read it scale-free.
    """

    name: str
    training: Paths
    validation: Paths
    held_out: Paths
    again: Callable[[Rng], np.ndarray]
    real: bool = False


def simulated(name: str, seed: int) -> Case:
    """An eighth of the training paths are set aside to choose the epoch."""
    rng = np.random.default_rng([seed, *name.encode()])
    fitted, tested = (PROCESSES[name].sample(count, rng) for count in (TRAINING, HELD_OUT))

    def again(rng: Rng) -> np.ndarray:
        return tested.future(rng) - tested.history[:, -1:]

    paths = Paths(fitted.history, fitted.future(rng) - fitted.history[:, -1:])
    cut = TRAINING * 7 // 8
    return Case(name, paths[:cut], paths[cut:], Paths(tested.history, again(rng)), again)


def real(name: str, prices: np.ndarray) -> Case:
    """Every window of the log price, split 70/10/20 in time. No future crosses a split.

    Its process is unknown, so the second sample resamples the held-out windows, in runs as long
    as those that overlap.
    """
    logs = np.log(prices)
    first, second = len(logs) * 7 // 10, len(logs) * 8 // 10

    def windows(start: int, stop: int) -> Paths:
        values = np.lib.stride_tricks.sliding_window_view(logs[start:stop], SEEN + 1 + AHEAD)
        history, future = np.split(values[..., None], [SEEN + 1], axis=1)
        paths = Paths(history, future - history[:, -1:])
        return paths[np.ptp(history, axis=(1, 2)) > 0]

    parts = windows(0, first), windows(first - SEEN, second), windows(second - SEEN, len(logs))
    if not all(map(len, parts)) or not parts[2].future[:, -1].std():
        raise FincliError(f"The price of {name} stands still for too long. Supply another series.")
    count = len(parts[2])

    def again(rng: Rng) -> np.ndarray:
        starts = rng.integers(count, size=(count // AHEAD + 1, 1))
        return parts[2].future[(starts + np.arange(AHEAD)).ravel()[:count] % count]

    return Case(name, *parts, again, real=True)


def find(name: str, folder: Path) -> Path | None:
    """The file of a real series, in `folder` or in a folder directly under it."""
    files = [*sorted(folder.glob(f"{name}.*")), *sorted(folder.glob(f"*/{name}.*"))]
    return files[0] if files else None


def closes(name: str, file: Path) -> np.ndarray:
    """The latest adjusted closes of a real series."""
    from fincli.data.loading import load

    prices = load(name, file).adjusted().close.iloc[:, 0].dropna().to_numpy()
    if len(prices) < MIN_BARS:
        raise FincliError(
            f"{file} has {len(prices):,} bars, and the benchmark needs {MIN_BARS:,}. "
            "Supply a longer history."
        )
    return prices[-MAX_BARS:]
