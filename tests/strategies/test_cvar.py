import dataclasses

import numpy as np
import pytest
from scipy import stats

import fincli
from fincli import Broker, FincliError
from fincli.data.forecast import LEVELS, Forecast
from fincli.models import synthetic
from fincli.research.audit import audit
from fincli.strategies.sizing import Sizing
from tests.mmnsde.cases import correlated
from tests.strategies.markets import FREE, mixed_market, ragged_market

GAUSSIAN = stats.norm.pdf(stats.norm.ppf(0.05)) / 0.05
ON_CLOSE = dataclasses.replace(FREE, fill="close")


def forecast_of(market, mean=0.01, std=0.02, quantiles=None):
    shape = market.bars.close.shape
    moments = np.broadcast_to(mean, shape), np.broadcast_to(std, shape)
    if quantiles is not None:
        quantiles = np.broadcast_to(quantiles, (*shape, 99))
    return Forecast(market.times, market.assets, *moments, quantiles)


def run(market, forecast, broker=ON_CLOSE, **settings):
    return fincli.run(Sizing(forecast, skill="full", **settings), market, broker)


@pytest.mark.parametrize("sizing", ["kelly", "sign"])
def test_one_gaussian_asset_is_held_at_the_limit(sizing):
    market = synthetic.noise(60).market
    result = run(market, forecast_of(market), sizing=sizing, cvar=0.03)
    np.testing.assert_allclose(result.weights, 0.03 / (0.02 * GAUSSIAN), rtol=0.002)
    assert "on 60 bars" in result.notes[-1]


@pytest.mark.parametrize(("mean", "tail"), [(0.02, (0, 0.05)), (-0.02, (0.95, 1))])
def test_each_side_is_sized_by_its_own_tail(mean, tail):
    market, law = synthetic.noise(10).market, stats.gumbel_l(scale=0.015)
    forecast = forecast_of(market, mean, law.std(), mean + law.ppf(LEVELS) - law.mean())
    low, high = law.ppf(tail)
    loss = law.expect(lb=max(low, -1), ub=min(high, 0.1), conditional=True) - law.mean()
    np.testing.assert_allclose(run(market, forecast, cvar=0.01).weights, -0.01 / loss, rtol=0.02)


@pytest.mark.parametrize(("sides", "variance"), [([1, 1, 0], 2 + 1.52), ([1, -1, 0], 2 - 1.52)])
def test_correlation_adds_risk_and_a_hedge_removes_it(sides, variance):
    market, broker = correlated(0.8), dataclasses.replace(ON_CLOSE, leverage=3, max_short=3)
    forecast = forecast_of(market, 0.01 * np.array(sides))
    weights = run(market, forecast, broker, sizing="sign", cvar=0.01).weights.iloc[-1]
    expected = 0.01 / (0.02 * np.sqrt(variance) * GAUSSIAN)
    np.testing.assert_allclose(weights, expected * np.array(sides), rtol=0.1)


def test_a_limit_that_never_binds_changes_nothing():
    market, oracle = synthetic.drift_regimes(300, assets=2)
    free, limited = (run(market, oracle, Broker(), cvar=limit) for limit in (None, 0.9))
    assert len(free.fills) > 20
    assert limited.fills.equals(free.fills)


def test_the_limit_holds_on_every_bar_and_in_the_outcomes():
    market, oracle = synthetic.clustered(3000)
    forecast = Forecast(market.times, market.assets, 0.003 + 0 * oracle.mean, oracle.std)
    # A wide band leaves the position alone on most bars, while its risk moves.
    result = run(market, forecast, dataclasses.replace(ON_CLOSE, fee=1e-4), cvar=0.02)
    risk = result.weights.to_numpy() * oracle.std * GAUSSIAN
    assert 0.0179 < risk.min() < risk.max() < 0.0202
    assert result.metrics.cvar95 == pytest.approx(-0.02, rel=0.1)


@pytest.mark.parametrize("build", [ragged_market, mixed_market])
@pytest.mark.parametrize("shape", [{"std": np.nan}, {"quantiles": 0.01 * stats.t.ppf(LEVELS, 3)}])
def test_it_reads_no_later_bar(build, shape):
    market = build()
    strategy = Sizing(forecast_of(market, **shape), skill="full", cvar=0.01)
    assert len(fincli.run(strategy, market).fills) > 5
    assert audit(strategy, market, Broker(), cuts=4).passed


@pytest.mark.parametrize("limit", [0, -0.02, 5])
def test_a_limit_is_a_share_of_equity(limit):
    with pytest.raises(FincliError, match=r"such as 0\.02 for 2%"):
        Sizing(forecast_of(synthetic.noise(5).market), cvar=limit)
