"""Models against markets whose answer is known. benchmarks/forecast_quality.py does it at size."""

from functools import cache

import numpy as np
import pytest
from arch import arch_model
from scipy import stats

import fincli
from fincli.backtest.engine import replay
from fincli.data.forecast import LEVELS
from fincli.data.market import Market
from fincli.data.splits import Split, split
from fincli.errors import FincliError
from fincli.models import registry, synthetic, training
from fincli.reports.scores import Scores
from fincli.strategies.sizing import Sizing

SPLIT = Split(slice(0, 2800), slice(2800, 3200), slice(3200, 5200))
SMALL = {"backbone": "small", "horizon": 3, "explicit_epochs": 10, "epochs": 2, "mask_epochs": 1}


@pytest.fixture(autouse=True)
def large_batches(monkeypatch):
    """These tests forecast thousands of bars, and never one alone."""
    monkeypatch.setitem(training.BLOCK, "cpu", 256)


@cache
def trial(name, model="msjd"):
    market, oracle = synthetic.MARKETS[name](SPLIT.test.stop)
    params = SMALL if model == "msjd" else {}
    return market, oracle, registry.forecast(model, market, SPLIT, params, reuse=False)


def on_test(forecast, market):
    return Scores.of(forecast.between(market.times[SPLIT.test.start], None), market)


def trade(name, broker):
    market, _, forecast = trial(name)
    return replay(Sizing(forecast, skill="validation"), market, broker, SPLIT.test)


@pytest.mark.parametrize("name", synthetic.MARKETS)
def test_each_oracle_is_calibrated(name):
    market, oracle = synthetic.MARKETS[name](5000, assets=4)
    realized = oracle.realized(market)[:-1]
    errors = ((realized - oracle.mean[:-1]) / oracle.std[:-1]).ravel()
    assert stats.kstest(errors, "norm").pvalue > 0.01
    if oracle.mean.any():
        slope = np.polyfit(oracle.mean[:-1].ravel(), realized.ravel(), 1)[0]
        assert slope == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize("name", ["autocorrelated", "drift_regimes"])
def test_msjd_finds_a_planted_signal(name):
    market, oracle, forecast = trial(name)
    assert on_test(forecast, market).ic >= 0.8 * on_test(oracle, market).ic > 0.1


def test_msjd_reads_the_wording_of_headlines_and_routes_to_it():
    market, oracle, forecast = trial("headlines")
    assert on_test(forecast, market).ic >= 0.8 * on_test(oracle, market).ic > 0.1
    assert forecast.diagnostics["Router weights by modality"]["news"].mean() > 0.5
    deaf = registry.forecast("msjd", market, SPLIT, SMALL | {"news": False})
    assert abs(on_test(deaf, market).ic) < 2.6 / np.sqrt(2000)


def test_a_headline_after_the_close_gives_no_skill():
    market, _, forecast = trial("late_headlines")
    assert abs(on_test(forecast, market).ic) < 2.6 / np.sqrt(2000)


def test_msjd_learns_a_signal_that_no_line_can_fit():
    frame = synthetic.noise(SPLIT.test.stop).market.frame("SIM1")[["close"]]
    moves = np.random.default_rng(0).normal(size=len(frame))
    for bar in range(1, len(moves)):
        moves[bar] += 0.5 * (min(abs(moves[bar - 1]), 2) - 0.8)
    market = Market.from_frames({"A": frame.assign(close=np.exp(0.01 * moves.cumsum()))})
    best = stats.spearmanr(np.abs(moves[3200:-1]), moves[3201:]).statistic
    forecast = registry.forecast("msjd", market, SPLIT, SMALL)
    assert on_test(forecast, market).ic >= 0.8 * best


def test_msjd_matches_garch_on_clustered_volatility():
    market = trial("clustered")[0]
    msjd, garch, constant = (
        on_test(trial("clustered", m)[2], market) for m in ("msjd", "garch", "constant")
    )
    assert msjd.crps <= 1.02 * garch.crps < constant.crps
    low, high = stats.binom.interval(0.99, len(msjd), 0.05)
    assert low <= msjd.var_breaches * len(msjd) <= high


def test_msjd_finds_nothing_in_noise_and_sizing_barely_trades():
    market, oracle, forecast = trial("noise")
    scores = on_test(forecast, market)
    assert abs(scores.ic) < 2.58 / np.sqrt(len(scores))
    assert scores.crps == pytest.approx(on_test(oracle, market).crps, rel=0.005)
    assert trade("noise", fincli.Broker()).metrics.turnover < 20


def test_an_overnight_signal_is_traded_only_where_the_fill_can_earn_it():
    assert trade("overnight_gap", fincli.Broker.paper()).metrics.sharpe > 2
    assert trade("overnight_gap", fincli.Broker()).fills.empty


def test_garch_equals_archs_own_forecasts():
    market, _, forecast = trial("clustered", "garch")
    returns = 100 * market.close["SIM1"].pct_change().iloc[21:]
    model = arch_model(returns, p=1, o=1, q=1, dist="t")
    fitted = model.fit(last_obs=market.times[2800], disp="off")
    theirs = fitted.forecast(start=market.times[2800])
    std = np.sqrt(theirs.variance.to_numpy())
    scores = model.distribution.ppf(LEVELS, fitted.params["nu"])
    np.testing.assert_allclose(100 * forecast.std, std, rtol=5e-3)
    expected = theirs.mean.to_numpy() + std * scores
    np.testing.assert_allclose(100 * forecast.quantiles[:, 0], expected, rtol=5e-3, atol=2e-3)


def test_a_failed_garch_fit_gives_no_forecast(monkeypatch):
    def fit(model, **options):
        return model.fix([40, 1, 0.1, 0, 0.8, 5] if len(model.y) < 200 else [0, 1, 0, 0, 0, 50])

    monkeypatch.setattr("arch.univariate.ConstantMean.fit", fit)
    frame = synthetic.noise(400).market.frame("SIM1")
    market = Market.from_frames({"A": frame, "B": frame.iloc[150:]})
    forecast = registry.forecast("garch", market, split(market))
    assert np.isfinite(forecast.std[:, 0]).all() and np.isnan(forecast.std[:, 1]).all()
    assert "garch did not converge on B." in forecast.notes
    with pytest.raises(FincliError, match=r"did not converge on A\."):
        registry.forecast("garch", market.head(300), split(market.head(300)))


def test_the_constant_is_the_training_periods_distribution():
    market, _, forecast = trial("clustered", "constant")
    returns = market.close["SIM1"].pct_change().iloc[21:2800]
    np.testing.assert_allclose(forecast.quantiles[[0, -1], 0], [returns.quantile(LEVELS)] * 2)
    np.testing.assert_allclose(forecast.std, returns.std())
