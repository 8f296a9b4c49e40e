"""Small runs on made-up prices, shared by the tests of reports and of the store."""

import numpy as np
import pandas as pd

from fincli.backtest.broker import Broker
from fincli.backtest.engine import replay
from fincli.backtest.strategy import Strategy
from fincli.data.forecast import NORMAL_SCORES, Forecast
from fincli.data.market import Market
from fincli.data.splits import split
from fincli.reports.run import Run

FREE = {"cash": 10_000, "fee": 0, "slippage": 0, "margin_rate": 0, "borrow_rate": 0}


class Fixed(Strategy):
    name = "fixed"
    table: np.ndarray

    def weights(self, market):
        return np.reshape(self.table, market.close.shape)


class Hold(Strategy):
    name = "buy-and-hold"

    def prepare(self, market, broker, rows):
        self.first = rows.start

    def weights(self, market):
        weights = np.full(market.close.shape, np.nan)
        weights[self.first] = 1 / len(market.assets)
        return weights


def market_of(closes, times=None, assets=("A-USD",), **options):
    closes = np.asarray(closes, dtype=float).reshape(-1, len(assets))
    times = pd.date_range("2021-03-01", periods=len(closes)) if times is None else times
    frames = {
        asset: pd.DataFrame({"close": closes[:, column]}, times).dropna()
        for column, asset in enumerate(assets)
    }
    return Market.from_frames(frames, **options)


def walk(bars, assets=1, step=0.02):
    return 100 * np.exp(np.random.default_rng(0).normal(0, step, (bars, assets)).cumsum(axis=0))


def trade(market, weights, rows=None, forecast=None, **terms):
    """Trade at the deciding close, for free unless `terms` say otherwise."""
    broker = Broker(**FREE | {"fill": "close"} | terms)
    return replay(Fixed(table=np.array(weights, dtype=float)), market, broker, rows, forecast)


def beside_hold(result, **options):
    return Run.of(result, replay(Hold(), result.market, result.broker, result.rows), **options)


def restless(market, **options):
    """Flat for ten bars, then in and out at random, with every cost."""
    shape, rng = market.close.shape, np.random.default_rng(1)
    weights = rng.choice([np.nan, -1.5, 0, 2.5], shape, p=[0.85, 0.05, 0.05, 0.05]) / shape[1]
    weights[:10] = np.nan
    costs = {"fee": 0.001, "slippage": 0.001, "margin_rate": 0.05, "borrow_rate": 0.02}
    return trade(market, weights, cash_rate=0.01, **costs, **options)


def daily_run(assets=("A-USD", "B-USD"), bars=700):
    return beside_hold(restless(market_of(walk(bars, len(assets)), assets=assets)))


def intraday_run(days=5):
    sessions = pd.bdate_range("2024-03-06", periods=days)
    times = [day + pd.timedelta_range("09:30:00", periods=78, freq="5min") for day in sessions]
    index = times[0].append(times[1:]).tz_localize("America/New_York")
    return beside_hold(restless(market_of(walk(len(index), step=0.004), index, ("A",))))


def mixed_run():
    days = {
        "A": pd.bdate_range("2024-03-04", "2024-03-28"),
        "B-USD": pd.date_range("2024-03-04", "2024-03-31"),
    }
    frames = {name: pd.DataFrame(walk(len(t)), t, ["close"]) for name, t in days.items()}
    return beside_hold(restless(Market.from_frames(frames)))


def forecast_of(market, gaussian=False):
    mean = np.random.default_rng(2).normal(0, 0.002, market.close.shape)
    std = np.full_like(mean, 0.02)
    quantiles = None if gaussian else mean[..., None] + 0.03 * NORMAL_SCORES
    diagnostics = {"Jump <rate>": market.close / 100}
    return Forecast(market.times, market.assets, mean, std, quantiles, diagnostics, ("A note.",))


def model_run(gaussian=False):
    market = market_of(walk(500, 2), assets=("A-USD", "B-USD"))
    parts = split(market)
    result = restless(market, rows=parts.test, forecast=forecast_of(market, gaussian))
    settings = {"model": "toy", "protocol": "paper", "seed": 7, "params": {"layers": 2}}
    return beside_hold(result, split=parts, settings=settings)


def ruined_run():
    return beside_hold(trade(market_of([100, 100, 75, 80, 90]), [5, *[np.nan] * 4]))
