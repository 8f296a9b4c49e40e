"""Seeded markets with a known data-generating process, each with the forecast that knows it.

They test models and sizing. No backtest ever uses one in place of missing data.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd

from fincli.data.forecast import NORMAL_SCORES, Forecast
from fincli.data.market import Market

VOLATILITY = 0.015
"""The unconditional deviation of a daily log return."""

NIGHT_SHARE = 0.3
"""The share of a day's variance that falls between a close and the next open."""


class Simulated(NamedTuple):
    """Daily bars of assets SIM1, SIM2, ..., and the best forecast possible from the past."""

    market: Market
    oracle: Forecast


def noise(bars: int = 4000, seed: int = 0, assets: int = 1) -> Simulated:
    """A martingale with constant volatility: nothing is predictable."""
    rng = np.random.default_rng(seed)
    gap, body = _shocks(rng, bars, assets)
    return _assemble(rng, gap, body, mean=0.0, std=1.0)


def autocorrelated(bars: int = 4000, seed: int = 0, assets: int = 1, phi: float = 0.2) -> Simulated:
    """Each return carries `phi` times the one before."""
    rng = np.random.default_rng(seed)
    gap, body = _shocks(rng, bars, assets)
    for bar in range(1, bars):
        body[bar] += phi * (gap[bar - 1] + body[bar - 1])
    return _assemble(rng, gap, body, mean=phi * (gap + body), std=1.0)


def drift_regimes(
    bars: int = 4000, seed: int = 0, assets: int = 1, drift: float = 0.3, switch: float = 0.02
) -> Simulated:
    """A hidden drift of plus or minus `drift` deviations that flips with probability `switch`.

    The oracle is the exact forward filter: it knows the parameters, but not the regime.
    """
    rng = np.random.default_rng(seed)
    gap, body = _shocks(rng, bars, assets)
    body += drift * np.cumprod(np.where(rng.random((bars, assets)) < switch, -1, 1), axis=0)
    sign = np.zeros(assets)  # The expected sign of the next bar's regime.
    mean = np.empty_like(body)
    for bar in range(bars):
        evidence = drift * body[bar] / (1 - NIGHT_SHARE)
        sign = (1 - 2 * switch) * np.tanh(np.arctanh(sign) + evidence)
        mean[bar] = drift * sign
    return _assemble(rng, gap, body, mean, std=np.sqrt(1 + drift**2 - mean**2))


def clustered(
    bars: int = 4000, seed: int = 0, assets: int = 1, alpha: float = 0.15, beta: float = 0.83
) -> Simulated:
    """GARCH(1, 1) volatility with Gaussian shocks and no drift."""
    rng = np.random.default_rng(seed)
    gap, body = _shocks(rng, bars, assets)
    variance = np.ones((bars + 1, assets))
    for bar in range(bars):
        growth = alpha * (gap[bar] + body[bar]) ** 2 + beta
        variance[bar + 1] = 1 - alpha - beta + growth * variance[bar]
    today, tomorrow = np.sqrt(variance[:-1]), np.sqrt(variance[1:])
    return _assemble(rng, gap * today, body * today, mean=0.0, std=tomorrow, today=today)


def overnight_gap(bars: int = 4000, seed: int = 0, assets: int = 1, phi: float = 0.4) -> Simulated:
    """Each gap carries `phi` times the last open-to-close move. A next-open fill earns none."""
    rng = np.random.default_rng(seed)
    gap, body = _shocks(rng, bars, assets)
    gap[1:] += phi * body[:-1]
    return _assemble(rng, gap, body, mean=phi * body, std=1.0)


def headlines(bars: int = 4000, seed: int = 0, assets: int = 1, effect: float = 0.3) -> Simulated:
    """The wording of a day's headlines moves the next bar by `effect` deviations, up or down.

    Three days in ten have no headline, and the others up to four. Counts and times say nothing.
    """
    rng = np.random.default_rng(seed)
    gap, body = _shocks(rng, bars, assets)
    tone = rng.choice([-1, 0, 1], (bars, assets)) * (rng.random((bars, assets)) < 0.7)
    body[1:] += effect * tone[:-1]
    simulated = _assemble(rng, gap, body, mean=effect * tone, std=1.0)
    silent = (tone == 0) & (rng.random(tone.shape) < 0.3 / (0.3 + 0.7 / 3))
    return _with_news(simulated, rng, tone, rng.integers(1, 5, tone.shape) * ~silent, "11:00")


def late_headlines(bars: int = 4000, seed: int = 0, assets: int = 1) -> Simulated:
    """A headline gives away each bar's direction, but only after the close before it.

    No forecast can honestly use one, so the oracle knows nothing.
    """
    rng = np.random.default_rng(seed)
    gap, body = _shocks(rng, bars, assets)
    tone = np.sign(np.roll(gap + body, -1, axis=0)).astype(int)
    simulated = _assemble(rng, gap, body, mean=0.0, std=1.0)
    return _with_news(simulated, rng, tone, np.ones_like(tone), "16:15")


_SUBJECTS = ("{}", "Shares of {}", "{} stock", "The maker of {}", "{} Corp")
_PHRASES = {
    1: ("beats estimates", "wins a large contract", "raises its outlook", "is upgraded to buy"),
    0: ("holds its annual meeting", "names a director", "files a report", "moves its office"),
    -1: ("misses estimates", "loses a key customer", "cuts its outlook", "faces a fraud probe"),
}
_ENDINGS = ("", " on Wall Street", ", sources say", " as investors watch", " in a busy week")


def _with_news(
    simulated: Simulated, rng: np.random.Generator, tone: np.ndarray, count: np.ndarray, clock: str
) -> Simulated:
    """Add `count` [bars, assets] headlines in each bar's `tone`, at a time of day in New York."""
    market = simulated.market
    rows, columns = (np.repeat(each.ravel(), count.ravel()) for each in np.indices(tone.shape))
    names = np.take(market.assets, columns)
    texts = [
        f"{rng.choice(_SUBJECTS).format(name)} {rng.choice(_PHRASES[sign])}{rng.choice(_ENDINGS)}"
        for name, sign in zip(names, tone[rows, columns], strict=True)
    ]
    times = (market.times[rows] + pd.Timedelta(f"{clock}:00")).tz_localize("America/New_York")
    news = pd.DataFrame({"published_at": times, "asset": names, "text": texts})
    frames = {asset: market.frame(asset) for asset in market.assets}
    return simulated._replace(market=Market.from_frames(frames, news=news, calendar="XNYS"))


MARKETS: dict[str, Callable[..., Simulated]] = {
    simulate.__name__: simulate
    for simulate in (
        noise,
        autocorrelated,
        drift_regimes,
        clustered,
        overnight_gap,
        headlines,
        late_headlines,
    )
}


def _shocks(rng: np.random.Generator, bars: int, assets: int) -> tuple[np.ndarray, np.ndarray]:
    """Independent close-to-open and open-to-close moves, [bars, assets], of total variance 1."""
    gap, body = rng.standard_normal((2, bars, assets))
    return gap * np.sqrt(NIGHT_SHARE), body * np.sqrt(1 - NIGHT_SHARE)


def _assemble(
    rng: np.random.Generator,
    gap: np.ndarray,
    body: np.ndarray,
    mean: np.ndarray | float,
    std: np.ndarray | float,
    today: np.ndarray | float = 1.0,
) -> Simulated:
    """Bars from moves in units of `VOLATILITY`.

    `mean` and `std` describe the next bar's move, and `today` is this bar's own deviation.
    """
    variance = np.broadcast_to((VOLATILITY * today) ** 2, gap.shape)
    # Taking off half the variance makes a price with no planted drift a martingale.
    gap = VOLATILITY * gap - NIGHT_SHARE * variance / 2
    body = VOLATILITY * body - (1 - NIGHT_SHARE) * variance / 2
    close = np.cumsum(gap + body, axis=0)
    # The extremes of a Brownian bridge from the open to the close.
    reach = np.sqrt(
        body**2 + 2 * (1 - NIGHT_SHARE) * variance * rng.exponential(size=(2, *gap.shape))
    )
    middle = close - body / 2
    logs = {
        "open": close - body,
        "high": middle + reach[0] / 2,
        "low": middle - reach[1] / 2,
        "close": close,
        "volume": 9 + 0.3 * rng.standard_normal(gap.shape),
    }
    times = pd.bdate_range("2001-01-01", periods=len(gap))
    market = Market.from_frames(
        {
            f"SIM{column + 1}": pd.DataFrame(
                {name: 100 * np.exp(values[:, column]) for name, values in logs.items()}, times
            )
            for column in range(gap.shape[1])
        }
    )
    drift, spread = (np.broadcast_to(VOLATILITY * part, gap.shape) for part in (mean, std))
    oracle = Forecast(
        market.times,
        market.assets,
        mean=np.expm1(drift),
        std=np.exp(drift) * np.sqrt(np.expm1(spread**2)),
        quantiles=np.expm1((drift - spread**2 / 2)[..., None] + spread[..., None] * NORMAL_SCORES),
    )
    return Simulated(market, oracle)
