"""The worked cases of docs/execution.md, each with its mirror image for shorts."""

import numpy as np
import pytest
from pytest import approx

from fincli import Broker, Market
from fincli.backtest.engine import replay
from tests.backtest.helpers import (
    GAP,
    Table,
    assert_fills,
    hold,
    market,
    play,
    random_market,
)


def test_a_decision_fills_at_the_next_open(side):
    result = play(side.bars(100, (103, 105, 102, 104)), side.orders(10))
    side.assert_fills(result, (10, 103))
    assert list(result.equity) == [10_000, 10_010]


def test_the_paper_protocol_fills_at_the_same_close(side):
    result = hold(side.bars((98, 101, 97, 100), 103), side.sign, fill="close")
    side.assert_fills(result, (100, 100))
    assert list(result.equity) == [10_000, 10_300]


def test_fees_leave_the_price_alone(side):
    result = play([100] * 3, side.orders(100), side.orders(-100), fee=0.001, max_short=2)
    side.assert_fills(result, (100, 100), (-100, 100))
    assert result.equity.iloc[-1] == approx(9_980)


@pytest.mark.parametrize(
    ("weight", "whole", "units"), [(1, False, 99.9001), (1, True, 99), (5, False, 497.5124)]
)
def test_a_full_position_is_cut_for_its_fee(side, weight, whole, units):
    terms = {"leverage": weight, "max_short": 6, "fee": 0.001, "whole_units": whole}
    result = hold([100, 100], side.sign * weight, **terms)
    assert result.positions["A"].iloc[-1] == approx(side.sign * units, abs=5e-5)
    cut = result.orders.query("event == 'cut'")
    assert list(cut["reason"]) == ["leverage cap"]
    assert cut["quantity"].item() == approx(side.sign * (100 * weight - units), abs=5e-5)


@pytest.mark.parametrize("before", [0, 5])
def test_the_short_cap_holds_from_flat_and_from_long(before):
    result = hold([100] * 3, before, -3)
    assert result.positions["A"].iloc[-1] == approx(-100)
    assert list(result.orders.query("event == 'cut'")["reason"]) == ["short cap"]


@pytest.mark.parametrize("before", [0, -1])
def test_the_gross_cap_holds_from_flat_and_from_short(before):
    assert hold([100] * 3, before, 7).positions["A"].iloc[-1] == approx(500)


@pytest.mark.parametrize(
    ("weights", "units"), [((2, -3), (200, -100)), ((-2, 3), (-100, 300)), ((9, -3), (450, -50))]
)
def test_shorts_are_cut_first_and_then_everything(weights, units):
    result = hold({"A": [100, 100], "B": [100, 100]}, weights)
    assert list(result.positions.iloc[-1]) == approx(units)


# Long: 500 p - 40,000 = 50 p. Short: 60,000 - 500 p = 50 p.
def test_liquidation_inside_the_bar(side):
    result = hold(side.bars(100, 100, (99, 99, 85, 95)), 5 * side.sign, max_short=5)
    price, equity = (88.8889, 4_444.44) if side.sign > 0 else (109.0909, 5_454.55)
    assert result.fills["price"].iloc[-1] == approx(price, abs=5e-5)
    assert result.equity.iloc[-1] == approx(equity, abs=5e-3)
    assert (result.fills["reason"].iloc[-1], result.liquidations) == ("liquidation", 1)


def test_a_gap_can_lose_more_than_everything(side):
    result = hold(side.bars(100, 100, 75, 100, 130), *[5 * side.sign] * 5, max_short=5)
    side.assert_fills(result, (500, 100), (-500, 75))
    assert list(result.equity) == [10_000, 10_000, -2_500, -2_500, -2_500]
    assert result.ruined
    assert list(result.returns) == [0, 0, -1.25, 0, 0]


def test_a_stop_comes_before_the_margin_call(side):
    bars = side.bars(100, 100, (99, 99, 85, 86))
    result = play(bars, side.orders(500), side.orders(-500, stop=95), max_short=5)
    side.assert_fills(result, (500, 100), (-500, 95))
    assert result.liquidations == 0


def test_a_weekend_of_interest():
    bars = market([100] * 3, start="2023-10-05")
    assert hold(bars, 5, margin_rate=0.05).costs["margin_interest"] == approx(16.44, abs=5e-3)
    short = hold(bars, -1, margin_rate=0.05, borrow_rate=0.005)
    assert short.equity.iloc[-1] == approx(10_000 - 10_000 * 0.005 * 3 / 365)


@pytest.mark.parametrize(("units", "stop", "gap"), [(-10, 105, 200), (10, 95, 50)])
def test_a_stop_fills_at_the_gap(units, stop, gap):
    result = play(
        [100, 100, gap], lambda c: c.order("A", units), lambda c: c.order("A", -units, stop=stop)
    )
    assert_fills(result, (units, 100), (-units, gap))


@pytest.mark.parametrize(
    ("bar", "exit_", "ambiguous"), [((100, 111, 94, 108), 95, 1), ((93, 112, 92, 108), 93, 0)]
)
def test_the_stop_loss_wins_a_bar_that_reaches_both(side, bar, exit_, ambiguous):
    result = play(side.bars(100, 100, bar), side.orders(10, stop_loss=95, take_profit=110))
    side.assert_fills(result, (10, 100), (-10, exit_))
    assert result.ambiguous_bars == ambiguous


def test_a_stop_loss_works_on_its_entry_bar(side):
    result = play(side.bars(100, (100, 101, 90, 99)), side.orders(10, stop_loss=97))
    side.assert_fills(result, (10, 100), (-10, 97))
    assert result.fills["time"].nunique() == 1


def test_a_gap_through_a_limit_and_its_stop_loss(side):
    result = play(side.bars(102, (90, 96, 89, 94)), side.orders(10, limit=100, stop_loss=95))
    side.assert_fills(result, (10, 90), (-10, 90))


def test_a_stop_limit_triggered_earlier(side):
    bars = side.bars(100, (102, 104, 102, 103), (103, 104, 100, 102))
    side.assert_fills(play(bars, side.orders(10, stop=100.5, limit=101)), (10, 101))


@pytest.mark.parametrize(("units", "stop"), [(10, 380), (-10, 420)])
def test_a_split_rescales_the_position_and_its_stop(units, stop):
    seen = []
    result = play(
        market([400, 400, 100], actions=[("2023-10-04", "A", "split", 4)]),
        lambda ctx: ctx.order("A", units, stop_loss=stop),
        None,
        lambda ctx: seen.extend([ctx.position("A"), *ctx.orders()]),
    )
    assert (seen[0], seen[1].quantity, seen[1].stop) == (4 * units, -4 * units, stop / 4)
    assert list(result.equity) == [10_000] * 3
    assert list(result.positions["A"]) == [0, units, 4 * units]


def test_the_scale_of_prices_changes_nothing(side):
    prices = random_market(1)
    columns = ["open", "high", "low", "close"]
    tiny = Market.from_frames({a: prices.frame(a)[columns] * 1e-6 for a in prices.assets})
    weights = Table(values=side.sign * np.random.default_rng(0).uniform(-0.5, 3, (60, 3)))
    usual, scaled = (replay(weights, each, Broker()) for each in (prices, tiny))
    assert len(usual.fills) > 100
    np.testing.assert_allclose(scaled.returns, usual.returns, atol=1e-12)


def test_a_missing_price_elsewhere_has_no_effect(side):
    held, terms = [100, 101, 99, 104], {"fee": 0.001, "slippage": 0.01}
    alone = hold(held, side.sign, side.sign / 2, **terms)
    rows = (np.nan, side.sign), (0, side.sign / 2)
    beside = hold({"B": [50, GAP, GAP, 51], "A": held}, *rows, **terms)
    assert list(beside.equity) == list(alone.equity)
    assert beside.stale_assets == ()
