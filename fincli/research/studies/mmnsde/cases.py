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


@dataclass(frozen=True)
class Case:
    """`again` draws a second true sample of the held-out future, for the sampling floor.

    A `real` series has no level that later data return to, so models read it scale-free.
    """

    name: str
    training: Paths
    held_out: Paths
    again: Callable[[Rng], np.ndarray]
    real: bool = False


def simulated(name: str, seed: int) -> Case:
    rng = np.random.default_rng([seed, *name.encode()])
    fitted, tested = (PROCESSES[name].sample(count, rng) for count in (TRAINING, HELD_OUT))

    def again(rng: Rng) -> np.ndarray:
        return tested.future(rng) - tested.history[:, -1:]

    paths = Paths(fitted.history, fitted.future(rng) - fitted.history[:, -1:])
    return Case(name, paths, Paths(tested.history, again(rng)), again)


def real(name: str, prices: np.ndarray) -> Case:
    """Every window of the log price, split 80/20 in time. No future crosses the split.

    Its process is unknown, so the second sample resamples the held-out windows, in runs as long
    as those that overlap.
    """
    logs = np.log(prices)
    cut = len(logs) * 8 // 10

    def windows(start: int, stop: int) -> Paths:
        values = np.lib.stride_tricks.sliding_window_view(logs[start:stop], SEEN + 1 + AHEAD)
        history, future = np.split(values[..., None], [SEEN + 1], axis=1)
        moving = np.ptp(history, axis=(1, 2)) > 0
        return Paths(history[moving], (future - history[:, -1:])[moving])

    training, held_out = windows(0, cut), windows(cut - SEEN - 1, len(logs))
    if not (len(training) and len(held_out) and held_out.future[:, -1].std()):
        raise FincliError(f"The price of {name} stands still for too long. Supply another series.")
    count = len(held_out)

    def again(rng: Rng) -> np.ndarray:
        starts = rng.integers(count, size=(count // AHEAD + 1, 1))
        return held_out.future[(starts + np.arange(AHEAD)).ravel()[:count] % count]

    return Case(name, training, held_out, again, real=True)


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
