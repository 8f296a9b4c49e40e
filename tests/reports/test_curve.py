import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fincli.reports import curve


def grown(returns, cash=100.0):
    return cash * np.cumprod(1 + np.asarray(returns, dtype=float))


def test_starting_cash_is_the_first_peak():
    assert curve.moments(grown([-0.10, 0.05]), 100).mdd == pytest.approx(0.10)


@given(st.lists(st.integers(-500, 800), min_size=2, max_size=200, unique=True))
def test_the_single_pass_agrees_with_the_definitions(thousandths):
    returns = np.array(thousandths) / 1000
    equity = grown(returns)
    moments = curve.moments(equity, 100)
    path = [100, *equity]
    mdd = max(1 - low / max(path[: i + 1]) for i, low in enumerate(path))
    arr = (equity[-1] / 100) ** (12 / len(returns)) - 1
    downside = math.sqrt(np.mean(np.minimum(returns, 0) ** 2))

    assert curve.returns(equity, 100) == pytest.approx(returns)
    assert moments.mdd == pytest.approx(mdd) == curve.drawdown(equity, 100).max()
    assert curve.arr(moments, 12) == pytest.approx(arr)
    assert curve.volatility(moments, 12) == pytest.approx(returns.std(ddof=1) * 12**0.5)
    sharpe = returns.mean() / returns.std(ddof=1) * 12**0.5
    assert curve.sharpe(moments, 12) == pytest.approx(sharpe, abs=1e-9)
    if downside:
        sortino = returns.mean() / downside * 12**0.5
        assert curve.sortino(moments, 12) == pytest.approx(sortino, abs=1e-9)
        assert curve.calmar(moments, 12) == pytest.approx(arr / mdd)


@pytest.mark.parametrize("drift", [0.0, 1e-4])
def test_a_riskless_curve_has_no_ratios(drift):
    equity = grown(np.full(5000, drift))
    moments = curve.moments(equity, 100)
    assert moments.mdd == 0
    assert curve.volatility(moments, 252) == 0
    assert curve.sharpe(moments, 252) is None
    assert curve.sortino(moments, 252) is None
    assert curve.calmar(moments, 252) is None
    assert curve.sharpe_interval(curve.returns(equity, 100), 252) is None


def test_a_steady_drift_does_not_drown_a_tiny_deviation():
    returns = 1e-3 + 1e-11 * np.random.default_rng(0).standard_normal(100_000)
    assert curve.moments(grown(returns), 100).deviation == pytest.approx(returns.std(), rel=1e-4)


def test_one_bar_has_a_return_but_no_deviation():
    moments = curve.moments(np.array([99.0]), 100)
    assert moments.mdd == pytest.approx(0.01)
    assert curve.sharpe(moments, 252) is None
    assert curve.sortino(moments, 252) is None
    assert curve.volatility(moments, 252) is None


@pytest.mark.parametrize(("left", "loss"), [(-2500.0, 1.25), (0.0, 1.0)])
def test_the_loss_at_ruin_stands(left, loss):
    equity = np.array([10_000, left, left, left])
    moments = curve.moments(equity, 10_000)
    assert curve.returns(equity, 10_000).tolist() == [0, -loss, 0, 0]
    assert (moments.mdd, moments.mean) == (loss, -loss / 4)
    assert curve.arr(moments, 252) == -1


def test_an_annual_return_too_large_for_a_float_is_undefined():
    assert curve.arr(curve.moments(grown([0.5, 0.5]), 100), 525_600) is None


def test_the_risk_free_rate_comes_off_each_return():
    moments = curve.moments(grown([0.03, 0.0]), 100, hurdle=0.01)
    assert moments.mean == pytest.approx(0.005)
    assert moments.downside == pytest.approx(0.01 / 2**0.5)


@pytest.mark.parametrize(("bars", "expected"), [(20, -0.10), (21, -0.06), (60, -0.04)])
def test_cvar_is_not_diluted_by_ties_at_zero(bars, expected):
    returns = np.zeros(bars)
    returns[[3, 7]] = -0.10, -0.02
    assert curve.cvar95(returns) == pytest.approx(expected)


def test_the_interval_covers_the_true_sharpe_about_95_times_in_100():
    samples = np.random.default_rng(1).normal(0.0005, 0.01, (200, 500))
    intervals = np.array([curve.sharpe_interval(sample, 252) for sample in samples])
    truth = 0.05 * 252**0.5
    assert 0.9 <= np.mean((intervals[:, 0] < truth) & (truth < intervals[:, 1])) <= 0.985


def test_the_interval_agrees_with_arch_on_dependent_returns():
    from arch.bootstrap import CircularBlockBootstrap

    noise = np.random.default_rng(2).normal(0.0005, 0.01, 1003)
    returns = np.convolve(noise, np.ones(4) / 4, "valid")
    theirs = CircularBlockBootstrap(10, returns, seed=3).conf_int(
        lambda sample: sample.mean() / sample.std(ddof=1) * 252**0.5, 2000, method="percentile"
    )
    ours = curve.sharpe_interval(returns, 252)
    assert ours == pytest.approx(theirs.ravel(), abs=0.2)
    assert ours == curve.sharpe_interval(returns, 252)


def test_long_blocks_keep_the_width_of_the_interval():
    returns = np.random.default_rng(4).normal(0, 0.01, 1_000_000)
    low, high = curve.sharpe_interval(returns, 252)
    assert high - low == pytest.approx(2 * 1.96 * (252 / len(returns)) ** 0.5, rel=0.15)


def test_a_mostly_idle_run_has_an_interval_that_reaches_zero():
    returns = np.zeros(300)
    returns[100] = 0.05
    low, high = curve.sharpe_interval(returns, 252)
    assert low == 0 < high < 3


def test_too_few_bars_have_no_interval():
    assert curve.sharpe_interval(np.linspace(-0.01, 0.02, 29), 252) is None
