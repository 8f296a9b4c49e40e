import numpy as np
import pytest

from fincli.reports.catalog import GROUPS, METRICS
from fincli.reports.metrics import Metrics
from fincli.reports.scores import Scores
from tests.reports.cases import forecast_of, market_of, restless, trade, walk

NAN = np.nan


def test_trade_statistics_count_closed_trades_only():
    closes = [100, 110, 100, 100, 105, 100, 120, 50, 100]
    weights = [1, 0, -1, NAN, 0, 1, 0, 1, NAN]
    metrics = trade(market_of(closes), weights).metrics
    assert (metrics.closed_trades, metrics.open_trades, metrics.fill_count) == (3, 1, 7)
    assert metrics.win_rate == pytest.approx(2 / 3)
    assert metrics.profit_factor == pytest.approx((1000 + 2090) / 550)
    assert (metrics.avg_win, metrics.avg_loss) == pytest.approx((0.15, -0.05))
    assert (metrics.best_trade, metrics.worst_trade) == pytest.approx((0.20, -0.05))
    assert (metrics.avg_trade, metrics.avg_trade_bars) == pytest.approx((0.25 / 3, 4 / 3))


def test_exposure_and_turnover():
    metrics = trade(market_of([100] * 5), [2, NAN, -1, 0, NAN]).metrics
    assert (metrics.exposure, metrics.max_exposure, metrics.time_in_market) == (1, 2, 0.6)
    assert metrics.turnover == pytest.approx((2 + 3 + 1) * 365 / 5)


def test_the_first_return_is_against_starting_cash():
    metrics = trade(market_of([100, 100]), [1, 0], fee=0.001).metrics
    assert metrics.total_return == pytest.approx(-0.002, rel=1e-3)
    assert metrics.mdd == pytest.approx(-metrics.total_return)
    assert metrics.fees == pytest.approx(-metrics.total_return * 10_000)


def test_costs_explain_the_change_in_equity():
    result = restless(market_of(walk(300)))
    m = result.metrics
    assert min(m.fees, m.slippage_cost, m.margin_interest, m.borrow_cost, m.cash_interest) > 0
    costs = m.fees + m.slippage_cost + m.financing - m.cash_interest
    assert result.profit_by_asset["trading"].sum() - costs == pytest.approx(m.total_return * 10_000)


def test_cut_orders_are_counted():
    assert trade(market_of([100] * 4), [-3, 0, 9, NAN]).metrics.cut_orders == 2


def test_ruin():
    metrics = trade(market_of([100, 75, 80]), [5, NAN, NAN]).metrics
    assert (metrics.total_return, metrics.arr, metrics.mdd) == (-1.25, -1, 1.25)
    assert metrics.liquidations == 1
    assert metrics.turnover == pytest.approx((5 + 3.75) * 365 / 3)


def test_a_run_that_never_trades_has_nulls_and_not_zeros():
    values = trade(market_of(walk(40)), [NAN] * 40).metrics.as_dict()
    assert list(values) == list(METRICS)
    undefined = {"sharpe", "sharpe_low", "sharpe_high", "sortino", "calmar"}
    undefined |= {*GROUPS["Trades"], *GROUPS["Forecasts"]} - {"closed_trades", "open_trades"}
    assert {name for name, value in values.items() if value is None} == undefined
    assert all(value == 0 for name, value in values.items() if name not in undefined)


def test_a_risk_free_rate_lowers_sharpe():
    result = restless(market_of(walk(300)))
    excess = result.returns - (1.05 ** (1 / 365) - 1)
    expected = excess.mean() / excess.std() * 365**0.5
    assert Metrics(result, risk_free=0.05).sharpe == pytest.approx(expected)


def test_forecasts_are_scored_on_the_traded_window_alone():
    closes = walk(200)
    market = market_of(closes)
    forecast = forecast_of(market)
    metrics = restless(market, rows=slice(100, 150), forecast=forecast).metrics
    returns, rows = closes[1:] / closes[:-1] - 1, slice(100, 149)
    made = forecast.mean[rows], forecast.std[rows], returns[rows], forecast.quantiles[rows]
    expected = Scores(*made, history=returns[:100]).as_dict()
    assert {name: getattr(metrics, name) for name in expected} == pytest.approx(expected)
