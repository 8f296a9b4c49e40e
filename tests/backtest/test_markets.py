"""Corporate actions, gaps in the data and mixed calendars."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx

from fincli import Broker, Market
from fincli.backtest.engine import replay
from tests.backtest.helpers import FREE, GAP, assert_fills, frame, hold, market, play, script


def test_a_dividend_goes_to_longs_and_comes_from_shorts(side):
    prices = market([100, 100, 98], actions=[("2023-10-04", "A", "dividend", 2)])
    result = hold(prices, side.sign)
    assert list(result.equity) == [10_000] * 3
    assert result.costs["dividends"] == 200 * side.sign
    assert result.trades["profit"].item() == 0


def test_buying_on_the_ex_date_earns_no_dividend():
    prices = market([100, 100, 98], actions=[("2023-10-04", "A", "dividend", 2)])
    assert hold(prices, np.nan, 1).costs["dividends"] == 0


@pytest.mark.parametrize(("payout", "price"), [(np.nan, 90), (20, 20)])
def test_a_delisting_sells_once_and_refuses_what_follows(side, payout, price):
    bars = {"A": [100, 90, GAP, GAP, GAP], "B": [1] * 5}
    prices = market(bars, actions=[("2023-10-04", "A", "delisting", payout)])
    result = play(prices, side.orders(10), None, side.orders(1), lambda c: c.target("A", 1))
    assert_fills(result, (10 * side.sign, 90), (-10 * side.sign, price))
    assert list(result.orders.query("event == 'refused'")["reason"]) == ["delisted"] * 2
    assert result.equity.iloc[-1] == 10_000 + 10 * side.sign * (price - 90)


def test_data_that_just_ends_leaves_the_position_and_flags_it():
    result = hold({"A": [100, 100, GAP, GAP], "B": [1] * 4}, (1, 0), (np.nan, 0), (0, 0))
    assert result.positions["A"].iloc[-1] == 100
    assert result.stale_assets == ("A",)


def test_a_target_waits_for_a_halt_or_a_late_listing():
    result = hold({"A": [GAP, GAP, GAP, 50], "B": [1] * 4}, (1, 0), (0.5, 0))
    assert_fills(result, (100, 50))
    assert list(result.orders["event"]) == ["placed", "replaced", "placed", "filled"]


def test_a_halted_asset_is_liquidated_when_it_next_trades():
    bars = {"A": [100, 100, 82, 82, 82], "B": [100, 100, GAP, GAP, 101]}
    result = hold(bars, (4, 1))
    assert_fills(result, (400, 100), (100, 100), (-400, 82), (-100, 101))
    assert result.liquidations == 1


def test_margin_moves_all_positions_to_their_extremes_together():
    # At share s: equity 10,000 - 8,000 s, and gross 50,000 - 4,000 s.
    bars = {"A": [100, 100, (100, 101, 85, 100)], "B": [100, 100, (100, 120, 99, 100)]}
    share = 5_000 / 7_600
    expected = (400, 100), (-100, 100), (-400, 100 - 15 * share), (100, 100 + 20 * share)
    assert_fills(hold(bars, (4, -1)), *expected)


def test_trading_goes_on_after_a_liquidation_that_leaves_equity():
    result = hold([100, 100, 85, 85], 5, np.nan, 1)
    assert list(result.fills["reason"]) == ["target", "liquidation", "target"]


def test_history_and_indicators_are_restated_for_splits_so_far():
    seen = []
    prices = market([400, 408, 103, 104], actions=[("2023-10-04", "A", "split", 4)])
    play(prices, *[lambda c: seen.append((*c.history("A", 2), c.sma("A", 2)))] * 4)
    assert seen[1:] == [(400, 408, 404), (102, 103, 102.5), (103, 104, 103.5)]


def test_earlier_bars_are_history_and_are_not_traded():
    prices, seen = market({"A": [100, 101, GAP, 103], "B": [1] * 4}), []
    looking = script(*[lambda ctx: seen.append((ctx.index, ctx.price("A"), ctx.equity))] * 3)
    result = replay(looking, prices, Broker(), slice(2, 4))
    assert seen == [(2, 101, 100_000)]
    assert list(result.equity.index) == list(prices.times[2:])


def stock_and_coin(stock_opens=(100, 100, 100, 100)):
    stock = frame([(o, max(o, 100), min(o, 100), 100) for o in stock_opens])
    coin = frame([(10 + k, 11 + k, 10 + k, 11 + k) for k in range(5)], freq="D")
    return Market.from_frames({"A": stock, "X-USD": coin})


def test_an_order_cannot_reach_an_open_that_has_passed():
    prices = stock_and_coin()
    assert prices.times[0] == pd.Timestamp("2023-10-02 20:00", tz="UTC")
    # The coin's first day opened at 10, long before the stock's close.
    result = play(prices, lambda ctx: ctx.order("X-USD", 1))
    assert_fills(result, (1, 11))
    assert result.fills["time"].item() == pd.Timestamp("2023-10-04 00:00", tz="UTC")
    # Nor the range of a day that had begun: the second day's low of 11 came before the order.
    assert play(prices, None, None, lambda ctx: ctx.order("X-USD", 1, limit=11.5)).fills.empty


def test_a_fill_is_sized_before_a_later_open_is_known():
    def units(stock_opens):
        steps = lambda c: c.order("A", 50), None, None, lambda c: c.target("X-USD", 0.12)
        return play(stock_and_coin(stock_opens), *steps).fills["quantity"].iloc[-1]

    assert units((100, 100, 100, 100)) == units((100, 100, 150, 100)) == approx(100)


def test_slippage_is_the_same_in_a_mixed_market():
    mixed = stock_and_coin()
    alone = Market.from_frames({"A": mixed.frame("A").set_axis(frame([1] * 4).index)})
    broker = Broker(**FREE | {"slippage": 0.01})
    buy = script(lambda ctx: ctx.order("A", 1))
    prices = [replay(buy, each, broker).fills["price"].item() for each in (mixed, alone)]
    assert prices[0] == prices[1] != 100


def test_a_mixed_account_balances():
    weights = np.random.default_rng(0).uniform(-0.4, 2, (9, 2))
    result = hold(stock_and_coin((100, 97, 104, 99)), *weights, fee=0.001, margin_rate=0.05)
    assert result.verify() < 1e-8
    assert result.stale_assets == ()


@pytest.mark.parametrize("renew", ["replace", "cancel"])
def test_a_stop_cannot_be_taken_out_of_a_bar_that_is_open(renew):
    coin = frame([100, 100, (100, 100, 50, 100), 100], freq="D")
    prices = Market.from_frames({"A": frame([1] * 4), "X-USD": coin})

    def guard(ctx):
        if ctx.position("X-USD") > 0 and renew == "replace" and ctx.orders():
            ctx.replace(ctx.orders()[0].id, stop=90)
        elif ctx.position("X-USD") > 0:
            ctx.cancel_all()
            ctx.order("X-USD", -50, stop=90)

    result = play(prices, lambda ctx: ctx.order("X-USD", 50), *[guard] * 7)
    assert_fills(result, (50, 100), (-50, 90))
    assert result.orders.groupby("order_id")["event"].last().isin(["filled", "cancelled"]).all()


def test_a_change_in_the_middle_of_a_bar_holds_from_its_end():
    def lower(ctx):
        ctx.replace(0, limit=5)
        ctx.cancel(1)
        assert [order.id for order in ctx.orders()] == [0]

    def place(ctx):
        ctx.order("X-USD", 1, limit=8)
        ctx.order("X-USD", 2, limit=8)

    coin = frame([10, 10, (10, 10, 4, 10)], freq="D")
    prices = Market.from_frames({"A": frame([1] * 3), "X-USD": coin})
    assert_fills(play(prices, None, place, lower), (1, 5))


def test_a_run_that_starts_inside_a_bar_keeps_its_volume_cap():
    prices = Market.from_frames({"A": frame([1] * 3), "X-USD": frame([9] * 3, freq="D", volume=10)})
    buy = script(None, None, None, lambda ctx: ctx.order("X-USD", 100))
    broker = Broker(**FREE, fill="close", volume_share=0.1)
    assert_fills(replay(buy, prices, broker, slice(3, 4)), (1, 9))


def test_a_split_reaches_the_price_and_its_history_together():
    frames, seen = {"A": frame([400, 400, 100]), "L": frame([1] * 3)}, []
    actions = pd.DataFrame({"date": ["2023-10-04"], "asset": "A", "kind": "split", "value": 4})
    prices = Market.from_frames(frames, actions=actions, calendar={"A": "XNYS", "L": "XLON"})
    look = [lambda c: seen.append({c.price("A"), c.sma("A", 1), *c.history("A", 2)})] * 5
    play(prices, None, *look)
    assert seen == [{400}] * 3 + [{100}] * 2
