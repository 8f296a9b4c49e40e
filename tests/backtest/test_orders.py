import numpy as np
import pytest

from fincli import FincliError
from tests.backtest.helpers import assert_fills, market, play, steps


def test_a_touch_fills_a_limit_and_a_near_miss_does_not(side):
    bars = side.bars(100, (100, 101, 98.01, 99), (99, 100, 98, 99))
    result = play(bars, side.orders(10, limit=98))
    side.assert_fills(result, (10, 98))
    assert list(result.fills["time"]) == [result.equity.index[2]]


def test_a_limit_never_fills_worse_than_its_level(side):
    bars = side.bars(100, (100, 101, 97, 99))
    side.assert_fills(play(bars, side.orders(10, limit=98), slippage=0.05, spread=0.01), (10, 98))


def test_an_order_cannot_use_the_bar_that_decided_it(side):
    bars = side.bars((100, 120, 80, 100), 100)
    assert play(bars, side.orders(10, limit=90), fill="close").fills.empty


def test_a_stop_entry_fills_at_its_level(side):
    result = play(side.bars(100, (100, 107, 99, 106)), side.orders(10, stop=105))
    side.assert_fills(result, (10, 105))
    assert steps(result, 0) == ["placed", "triggered", "filled"]


@pytest.mark.parametrize(("close", "filled"), [(106, []), (102, [(10, 103)])])
def test_a_stop_limit_needs_proof_that_the_price_came_back(side, close, filled):
    result = play(side.bars(100, (100, 107, 99, close)), side.orders(10, stop=105, limit=103))
    side.assert_fills(result, *filled)
    assert result.ambiguous_bars == (not filled)


@pytest.mark.parametrize(("close", "exits"), [(96, []), (105.5, [(-10, 105)])])
def test_a_take_profit_needs_proof_that_it_followed_a_limit_entry(side, close, exits):
    result = play(side.bars(100, (100, 106, 94, close)), side.orders(10, limit=95, take_profit=105))
    side.assert_fills(result, (10, 95), *exits)


@pytest.mark.parametrize(("low", "exit_"), [(96, 97), (98, 110)])
def test_a_stop_entry_meets_the_adverse_extreme_first(side, low, exit_):
    entry = side.orders(10, stop=105, stop_loss=97, take_profit=110)
    result = play(side.bars(100, (100, 111, low, 109)), entry)
    side.assert_fills(result, (10, 105), (-10, exit_))
    assert result.ambiguous_bars == (exit_ == 97)


def test_a_trailing_stop_follows_the_best_price(side):
    bars = side.bars(100, 100, (104, 108, 104, 107), (107, 107.5, 104, 105), (105, 105, 101, 102))
    result = play(bars, side.orders(10), side.orders(-10, trail=5))
    side.assert_fills(result, (10, 100), (-10, 103))
    assert result.ambiguous_bars == 0


def test_a_trailing_stop_assumes_that_the_peak_came_first(side):
    result = play(
        side.bars(100, 100, (100, 110, 99, 109)), side.orders(10), side.orders(-10, trail=5)
    )
    side.assert_fills(result, (10, 100), (-10, 105))
    assert result.ambiguous_bars == 1


@pytest.mark.parametrize(("units", "best", "exit_"), [(10, 120, 108), (-10, 80, 88)])
def test_a_trailing_exit_starts_from_its_entry(units, best, exit_):
    last = (best, max(best, 100), min(best, 100), 100)
    result = play([50, 100, best, last], lambda ctx: ctx.order("A", units, trailing_loss=0.1))
    assert_fills(result, (units, 100), (-units, exit_))


@pytest.mark.parametrize("fill", ["next-open", "close"])
def test_orders_for_the_open_and_the_close(side, fill):
    def both(ctx):
        side.order(ctx, 10, at="close")
        side.order(ctx, 5, at="open")
        side.order(ctx, 7, at="close", limit=102)

    result = play(side.bars(100, (101, 105, 99, 104), 90), both, fill=fill)
    side.assert_fills(result, (5, 101), (10, 104))
    assert steps(result, 2) == ["placed", "expired"]


@pytest.mark.parametrize(("close", "filled"), [(96, (10, 105)), (104, (-10, 95))])
def test_of_two_linked_orders_the_worse_one_fills(side, close, filled):
    def straddle(ctx):
        side.order(ctx, -10, stop=95, oco=side.order(ctx, 10, stop=105))

    result = play(side.bars(100, (100, 106, 94, close)), straddle)
    side.assert_fills(result, filled)
    assert result.ambiguous_bars == 1
    assert list(result.orders.query("event == 'cancelled'")["reason"]) == ["a linked order filled"]


@pytest.mark.parametrize(
    ("until", "last_bar"), [("day", 1), ("2023-10-04", 2), ("2023-10-07", 4), (None, 5)]
)
def test_time_in_force(side, until, last_bar):
    for dip in range(1, 6):
        bars = side.bars(*[90 if k == dip else 100 for k in range(7)])
        result = play(bars, side.orders(10, limit=95, until=until))
        assert steps(result, 0) == ["placed", "filled" if dip <= last_bar else "expired"]


def test_an_intraday_day_order_lasts_to_the_end_of_its_day():
    def dips_at(hour):
        bars = [90 if k == hour else 100 for k in range(30)]
        prices = market({"X-USD": bars}, start="2023-10-02 00:00+00:00", freq="h")
        return play(prices, lambda ctx: ctx.order("X-USD", 1, limit=95, until="day"))

    assert steps(dips_at(23), 0) == ["placed", "filled"]
    assert steps(dips_at(24), 0) == ["placed", "expired"]


def test_cancel_and_replace(side):
    answers = []

    def amend(ctx):
        answers.extend([ctx.cancel(0), ctx.cancel(0), ctx.replace(0, side.sign)])
        answers.append(ctx.replace(2, 4 * side.sign, limit=side.price(97)))
        answers.append([order.id for order in ctx.orders()])

    def place(ctx):
        side.order(ctx, 10, limit=96, stop_loss=80)
        side.order(ctx, 10, limit=90)

    result = play(side.bars(100, 100, (100, 100, 92, 95)), place, amend)
    assert answers == [True, False, False, True, [2]]
    side.assert_fills(result, (4, 97))
    assert steps(result, 1) == ["placed", "cancelled"]
    assert steps(result, 2) == ["placed", "replaced", "filled"]


def test_exits_end_with_their_position(side):
    bracket = side.orders(10, stop_loss=95, take_profit=110)
    result = play(side.bars(100, 100, 100, 90, 120), bracket, lambda ctx: ctx.target("A", 0))
    side.assert_fills(result, (10, 100), (-10, 100))
    assert steps(result, 1) == ["placed", "triggered", "cancelled"]


def test_exits_cover_only_what_their_entry_opened(side):
    result = play(side.bars(100, 100, 100, 90), side.orders(-4), side.orders(10, stop_loss=95))
    side.assert_fills(result, (-4, 100), (4, 100), (6, 100), (-6, 90))


def test_reduce_only_never_opens(side):
    exit_ = side.orders(-50, reduce_only=True)
    result = play([100] * 4, side.orders(10), exit_, exit_)
    side.assert_fills(result, (10, 100), (-10, 100))
    assert steps(result, 2) == ["placed", "cancelled"]


def test_the_volume_cap_leaves_the_rest_working(side):
    prices = market(side.bars(100, 100, 101, 90, 91, 92), volume=[100, 100, 100, 0, 150, 100])
    result = play(prices, side.orders(50, stop_loss=95), volume_share=0.1)
    side.assert_fills(result, (10, 100), (10, 101), (-15, 91), (-5, 92))
    assert steps(result, 0) == ["placed", "partial", "partial", "cancelled"]


def test_a_partial_take_profit_shrinks_the_stop_loss(side):
    prices = market(side.bars(100, 100, 110, 90), volume=[0, 100, 40, 100])
    result = play(prices, side.orders(10, stop_loss=95, take_profit=110), volume_share=0.1)
    side.assert_fills(result, (10, 100), (-4, 110), (-6, 90))


def test_a_target_counts_earlier_orders_and_not_later_ones(side):
    def order_first(ctx):
        side.order(ctx, 20)
        ctx.target("A", side.sign / 2)

    def target_first(ctx):
        ctx.target("A", side.sign / 4)
        side.order(ctx, -5)

    result = play([100] * 3, order_first, target_first)
    assert list(result.positions["A"] * side.sign) == [0, 50, 20]


def test_reductions_fund_the_openings_of_the_same_bar():
    def rotate(ctx):
        ctx.order("A", 100)
        ctx.order("B", -100)

    prices = {"A": [100] * 3, "B": [100] * 3}
    result = play(prices, lambda ctx: ctx.order("B", 100), rotate, leverage=1)
    assert list(result.positions.iloc[-1]) == [100, 0]


def test_a_margin_call_before_the_stop_cancels_it(side):
    bars = side.bars(100, 100, (99, 99, 80, 86), 60)
    result = play(bars, side.orders(500), side.orders(-500, stop=85), max_short=5)
    assert list(result.fills["reason"]) == ["market", "liquidation"]
    assert list(result.orders.iloc[-1][["event", "reason"]]) == ["cancelled", "liquidation"]


def test_a_position_opened_inside_the_bar_can_be_liquidated_in_it(side):
    bars = side.bars(104, (104, 105, 80, 103))
    result = play(bars, side.orders(500, limit=100), max_short=5)
    assert list(result.fills["reason"]) == ["limit", "liquidation"]


def test_orders_in_whole_units(side):
    result = play([100] * 3, side.orders(2.7), side.orders(0.4), whole_units=True)
    side.assert_fills(result, (2, 100))
    assert steps(result, 0) == ["placed", "cut", "filled"]
    assert steps(result, 1) == ["placed", "refused"]


def test_rounding_leaves_no_dust():
    result = play([100] * 4, *[lambda c, q=q: c.order("A", q) for q in (0.1, 0.2, -0.3)])
    assert result.positions["A"].iloc[-1] == 0
    assert result.trades["exit_time"].notna().all()


def test_the_logs_grow_past_their_first_size():
    def churn(ctx):
        for _ in range(4000):
            ctx.order("A", 1e-3)
            ctx.order("A", -1e-3)

    result = play([100] * 30, *[churn] * 29)
    assert len(result.fills) == 29 * 8000
    assert (result.orders["event"] == "placed").sum() == 29 * 8000
    assert result.equity.iloc[-1] == pytest.approx(10_000)


@pytest.mark.parametrize(
    ("mistake", "fix"),
    [
        (lambda ctx: ctx.order("A", np.nan), "finite number of units"),
        (lambda ctx: ctx.order("A", 0), "other than 0"),
        (lambda ctx: ctx.order("A", "ten"), "not a number"),
        (lambda ctx: ctx.order("A", None), "finite number of units"),
        (lambda ctx: ctx.order("Z", 1), "Unknown asset 'Z'. Use one of: A"),
        (lambda ctx: ctx.order("A", 1, limit=-5), "limit=-5.*must be positive"),
        (lambda ctx: ctx.order("A", 1, stop=np.nan), "must be positive"),
        (lambda ctx: ctx.order("A", 1, stop_loss=101), "stop-loss is on the wrong side"),
        (lambda ctx: ctx.order("A", -1, stop_loss=99), "stop-loss is on the wrong side"),
        (lambda ctx: ctx.order("A", 1, limit=90, take_profit=89), "take-profit is on the wrong"),
        (lambda ctx: ctx.order("A", 1, trail_share=5), "such as 0.05"),
        (lambda ctx: ctx.order("A", 1, trail=1, stop=101), "only one of"),
        (lambda ctx: ctx.order("A", 1, at="noon"), "open, close"),
        (lambda ctx: ctx.order("A", 1, at="open", stop=101), "no stop"),
        (lambda ctx: ctx.order("A", 1, until="2020-01-01"), "has passed"),
        (lambda ctx: ctx.order("A", 1, until="soon"), 'give "day" or a date'),
        (lambda ctx: ctx.order("A", 1, until=20240308), 'give "day" or a date'),
        (lambda ctx: ctx.order("A", 1, oco=7), "no order has that id"),
        (lambda ctx: ctx.cancel(7), "no order has that id"),
        (lambda ctx: ctx.replace(ctx.order("A", 1), quantity=-1), "cannot change sides"),
        (lambda ctx: ctx.replace(ctx.order("A", 1), limit=5), "no such price"),
        (lambda ctx: ctx.replace(ctx.order("A", 1, 99, None, 95), limit=90), "wrong side"),
        (lambda ctx: ctx.target("A", np.nan), "finite share of equity"),
        (lambda ctx: ctx.target("A", np.inf), "finite share of equity"),
        (lambda ctx: ctx.targets([1, 2]), "one weight for each asset"),
        (lambda ctx: [ctx.order("A", 1) for _ in range(20_000)], "at most 10,000 orders"),
    ],
)
def test_a_bad_order_names_the_bar_and_the_fix(mistake, fix):
    with pytest.raises(FincliError, match=rf"bar 1 \(2023-10-03\).*{fix}"):
        play([100] * 3, None, mistake)


@pytest.mark.parametrize("terms", [{"leverage": 1}, {"max_short": 0}])
def test_opposite_requests_of_one_moment_go_in_order(terms):
    def trim(ctx):
        ctx.order("A", 100)
        ctx.target("A", 0.5)

    def in_and_out(ctx):
        ctx.order("A", 100)
        ctx.order("A", -100)

    assert play([100] * 2, trim, **terms).positions["A"].iloc[-1] == 50
    assert_fills(play([100] * 2, in_and_out, **terms), (100, 100), (-100, 100))


def test_of_two_linked_market_orders_one_fills(side):
    result = play([100] * 2, lambda ctx: side.order(ctx, 7, oco=side.order(ctx, 10)))
    side.assert_fills(result, (10, 100))


def test_a_refused_order_leaves_its_partner_working():
    def straddle(ctx):
        ctx.order("A", 10, stop=105, oco=ctx.order("A", -10, stop=95))

    assert_fills(play([100, 94, 106], straddle, max_short=0), (10, 106))


def test_a_trailing_exit_ignores_a_peak_that_may_precede_its_entry(side):
    bars = side.bars(110, (110, 111, 94, 95), 95)
    result = play(bars, side.orders(50, limit=95, trailing_loss=0.05))
    side.assert_fills(result, (50, 95))
    assert result.ambiguous_bars == 1


@pytest.mark.parametrize("close", [95, 102])
def test_an_exit_cannot_count_on_its_entry_coming_first(side, close):
    def both(ctx):
        side.order(ctx, 50, limit=95)
        side.order(ctx, -50, limit=105, reduce_only=True)

    result = play(side.bars(104, (104, 106, 94, close)), both)
    side.assert_fills(result, (50, 95))
    assert result.ambiguous_bars == 1


def test_a_trailing_entry_needs_proof_for_its_take_profit(side):
    bars = side.bars(100, (100, 104.5, 94, 94.5))
    result = play(bars, side.orders(50, trail=5, take_profit=104))
    side.assert_fills(result, (50, 99))


def test_a_split_keeps_an_order_in_whole_units():
    prices = market([150, 150, 90], actions=[("2023-10-04", "A", "split", 1.5)])
    assert_fills(play(prices, lambda ctx: ctx.order("A", 5, limit=140), whole_units=True), (7, 90))
