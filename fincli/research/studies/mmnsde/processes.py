"""The paper's simulated processes (Tables 4 and 5, and appendix "Datasets").

The tables give no time step or starting value. The step is 1, and each start is stated here.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

SEEN, AHEAD = 100, 50

Rng = np.random.Generator


class Sample(NamedTuple):
    """`history` [n, SEEN + 1, d], and a function that draws what follows it, [n, AHEAD, d].

    Values are logs where the observed process is a geometric Brownian motion.
    """

    history: np.ndarray
    future: Callable[[Rng], np.ndarray]


class Process(Protocol):
    def sample(self, count: int, rng: Rng) -> Sample: ...


class Gbm(NamedTuple):
    """dx = mu x dt + sigma x dW, stepped exactly. The tables give mu a year of 365 steps."""

    yearly: float
    sigma: float

    def __call__(self, x: np.ndarray, shocks: np.ndarray) -> np.ndarray:
        return x * np.exp(self.yearly / 365 - self.sigma**2 / 2 + self.sigma * shocks)


class Ou(NamedTuple):
    """dx = theta (mu - x) dt + sigma dW, by Euler's step."""

    theta: float
    mu: float
    sigma: float

    def __call__(self, x: np.ndarray, shocks: np.ndarray) -> np.ndarray:
        return x + self.theta * (self.mu - x) + self.sigma * shocks


class Cir(NamedTuple):
    """dx = kappa (theta - x) dt + sigma sqrt(x) dW, by Euler's step, with no noise under 0."""

    kappa: float
    theta: float
    sigma: float

    def __call__(self, x: np.ndarray, shocks: np.ndarray) -> np.ndarray:
        return x + self.kappa * (self.theta - x) + self.sigma * np.sqrt(x.clip(0)) * shocks


Regime = Gbm | Ou | Cir
"""Called with the present values and standard normal shocks, each gives the next values."""


@dataclass(frozen=True)
class Switching:
    """`before` while observed; then `first` with probability `share`, or else `second`."""

    start: float
    before: Regime
    first: Regime
    second: Regime
    share: float

    def sample(self, count: int, rng: Rng) -> Sample:
        start = np.full((count, 1), float(self.start))
        history = np.concatenate([start[:, None], _run(self.before, start, SEEN, rng)], axis=1)
        shown = np.log if isinstance(self.before, Gbm) else np.asarray

        def future(rng: Rng) -> np.ndarray:
            chosen = rng.random(count) < self.share
            values = np.empty((count, AHEAD, 1))
            for regime, own in ((self.first, chosen), (self.second, ~chosen)):
                values[own] = _run(regime, history[own, -1], AHEAD, rng)
            return shown(values)

        return Sample(shown(history), future)


class Continuous:
    """A geometric Brownian motion whose parameters change at every step.

    The paper gives no values. Here a hidden phase starts anywhere and walks with deviation 0.1 a
    step; mu is 4 / 365 times its sine, and sigma 0.007 plus 0.003 times its cosine.
    """

    def sample(self, count: int, rng: Rng) -> Sample:
        def moves(phase: np.ndarray, steps: int, rng: Rng) -> tuple[np.ndarray, np.ndarray]:
            turns, shocks = rng.standard_normal((2, count, steps, 1))
            phases = phase + 0.1 * turns.cumsum(1)
            sigma = 0.007 + 0.003 * np.cos(phases)
            return 4 / 365 * np.sin(phases) - sigma**2 / 2 + sigma * shocks, phases[:, -1:]

        seen, phase = moves(rng.uniform(0, 2 * np.pi, (count, 1, 1)), SEEN, rng)
        return _from_moves(seen, lambda rng: moves(phase, AHEAD, rng)[0])


class TwoAssets:
    """Two correlated prices, each of whose steps of 1 / 252 is switched with probability 0.3."""

    def sample(self, count: int, rng: Rng) -> Sample:
        def moves(steps: int, rng: Rng) -> np.ndarray:
            switched = rng.random((count, steps, 1)) < 0.3
            mu = np.where(switched, [0.05, 0.1], [0.1, 0.05])
            sigma = np.where(switched, [0.25, 0.15], [0.2, 0.3])
            rho = np.where(switched, -0.2, 0.5)
            own, other = rng.standard_normal((2, count, steps, 1))
            shocks = np.concatenate([own, rho * own + np.sqrt(1 - rho**2) * other], axis=2)
            return (mu - sigma**2 / 2) / 252 + sigma * shocks / np.sqrt(252)

        return _from_moves(moves(SEEN, rng), lambda rng: moves(AHEAD, rng))


def _run(regime: Regime, start: np.ndarray, steps: int, rng: Rng) -> np.ndarray:
    values = [start]
    for shocks in rng.standard_normal((steps, *start.shape)):
        values.append(regime(values[-1], shocks))
    return np.stack(values[1:], axis=1)


def _from_moves(seen: np.ndarray, ahead: Callable[[Rng], np.ndarray]) -> Sample:
    """Log prices that start at 100."""
    history = np.log(100) + np.pad(seen, ((0, 0), (1, 0), (0, 0))).cumsum(1)
    return Sample(history, lambda rng: history[:, -1:] + ahead(rng).cumsum(1))


def _or(start: float, before: Regime, other: Regime, stays: float) -> Switching:
    return Switching(start, before, before, other, stays)


# A mean-reverting process starts at its mean, but for OU-OU-GBM, which falls towards -300 and
# starts where it stays positive. A GBM starts where the regimes after it stay positive.
SWITCHING: dict[str, Switching] = {
    "GBM1": _or(100, Gbm(-4, 0.01), Gbm(3, 0.01), 0.8),
    "GBM2": _or(100, Gbm(-4, 0.004), Gbm(-1, 0.006), 0.2),
    "GBM3": _or(100, Gbm(-1, 0.004), Gbm(4, 0.006), 0.2),
    "OU1": _or(50, Ou(0.01, 50, 0.1), Ou(0.02, 35, 0.2), 0.5),
    "OU2": _or(30, Ou(0.05, 30, 0.1), Ou(0.02, 45, 0.3), 0.5),
    "OU3": _or(35, Ou(0.02, 35, 0.1), Ou(0.05, 25, 0.3), 0.5),
    "CIR1": _or(50, Cir(0.02, 50, 0.04), Cir(0.05, 40, 0.03), 0.5),
    "CIR2": _or(30, Cir(0.02, 30, 0.04), Cir(0.05, 40, 0.05), 0.5),
    "CIR3": _or(30, Cir(0.02, 30, 0.05), Cir(0.05, 20, 0.04), 0.5),
    "GBM-GBM-OU": _or(300, Gbm(-8, 0.04), Ou(0.02, 30, 0.8), 0.7),
    "GBM-GBM-CIR": _or(300, Gbm(-8, 0.04), Cir(0.003, 100, 0.2), 0.35),
    "GBM-OU-CIR": Switching(100, Gbm(-2, 0.04), Ou(0.02, 100, 2), Cir(0.003, 100, 0.2), 0.35),
    "OU-OU-GBM": _or(150, Ou(0.002, -300, 0.08), Gbm(-0.4, 0.049), 0.7),
    "OU-OU-CIR": _or(30, Ou(0.02, 30, 0.8), Cir(0.1, 0.5, 0.2), 0.7),
    "OU-GBM-CIR": Switching(0, Ou(0.3, 0, 0.05), Gbm(-7.3, 0.05), Cir(0.3, 0.1, 0.05), 0.4),
    "CIR-OU-GBM": Switching(100, Cir(0.003, 100, 0.2), Ou(0.02, 100, 2), Gbm(-2, 0.04), 0.4),
    "CIR-CIR-OU": _or(50, Cir(0.003, 50, 0.2), Ou(0.02, 100, 2), 0.5),
    "CIR-CIR-GBM": _or(70, Cir(0.01, 70, 0.05), Gbm(-4, 0.04), 0.6),
}
"""Tables 4 and 5. A name of three parts is the observed family, then the two that may follow."""

PROCESSES: dict[str, Process] = {**SWITCHING, "continuous": Continuous(), "two-assets": TwoAssets()}
