"""Whole-history weights, Python callbacks and compiled callbacks."""

import numpy as np
import pandas as pd
import pytest

import fincli
from fincli import Broker, FincliError, Strategy
from fincli.backtest.engine import replay
from fincli.data.forecast import Forecast
from tests.backtest.helpers import GAP, Table, market, play, random_market


class CrossWeights(Strategy):
    def weights(self, market):
        gap = market.close.rolling(3).mean() - market.close.rolling(8).mean()
        return np.sign(gap) / 2


class CrossPython(Strategy):
    fast: int = 3
    slow: int = 8

    def on_bar(self, ctx):
        for asset in range(ctx.n_assets):
            gap = ctx.sma(asset, self.fast) - ctx.sma(asset, self.slow)
            if not np.isnan(gap):
                ctx.target(asset, np.sign(gap) / 2)


class CrossCompiled(Strategy):
    fast: int = 3
    slow: int = 8

    @fincli.compiled
    def on_bar(self, ctx):
        for asset in range(ctx.n_assets):
            gap = ctx.sma(asset, self.fast) - ctx.sma(asset, self.slow)
            if not np.isnan(gap):
                ctx.target(asset, np.sign(gap) / 2)


@pytest.mark.parametrize("broker", [Broker(), Broker.paper(whole_units=True)])
@pytest.mark.parametrize("assets", [1, 3])
def test_one_strategy_written_three_ways(broker, assets):
    prices = random_market(2, bars=300, assets=assets)
    styles = (CrossWeights(), CrossPython(), CrossCompiled())
    first, *others = (replay(style, prices, broker, slice(5, None)) for style in styles)
    assert len(first.fills) > 100
    for other in others:
        pd.testing.assert_frame_equal(other.fills, first.fills, check_exact=True)
        pd.testing.assert_series_equal(other.equity, first.equity, check_exact=True)


def everything(mark):
    class Everything(Strategy):
        size: float = 20
        last: int = -1
        bought: float = 0.0

        def prepare(self, market, broker, rows):
            self.seen = np.zeros(14)

        @mark
        def on_fill(self, ctx, fill):
            if fill.reason == "limit":
                self.bought += fill.quantity * fill.price + fill.fee + fill.order_id

        @mark
        def on_bar(self, ctx):
            price = ctx.price("B")
            self.seen[:4] += np.array(
                [ctx.ema("A", 3), ctx.std("A", 3), ctx.zscore("A", 3), ctx.rsi("A", 3)]
            )
            self.seen[4:8] += np.array(
                [ctx.highest(1, 3), ctx.lowest(1, 3), ctx.atr(1, 3), ctx.bar("A").volume]
            )
            self.seen[8:11] += np.array(
                [ctx.history("A", 5).mean(), ctx.history("B", 2, "high")[0], ctx.cash]
            )
            self.seen[11:] += np.array(
                [ctx.weight("B"), ctx.forecast("A").mean, ctx.forecast("B").std]
            )
            if ctx.ends("month"):
                ctx.cancel_all("B")
                ctx.targets(np.array([0.3, 0.0, np.nan]))
            elif self.last >= 0 and ctx.is_working(self.last):
                if ctx.index % 3 == 0:
                    ctx.cancel(self.last)
                else:
                    ctx.replace(self.last, quantity=self.size + 1)
            elif ctx.position("B") == 0:
                self.last = ctx.order(
                    "B",
                    self.size,
                    limit=price * 0.98,
                    stop_loss=price * 0.9,
                    take_profit=price * 1.1,
                )
                ctx.order("B", -5, stop=price * 0.97, until="day", oco=self.last)
            else:
                ctx.order("C", 1, at="close", until="2030-01-01")
                ctx.order("B", -1, trail_share=0.02, reduce_only=True)

    return Everything()


def test_every_method_of_ctx_compiles_to_the_same_result():
    prices = random_market(3, bars=150)
    rng = np.random.default_rng(0)
    forecast = Forecast(prices.times, prices.assets, *rng.random((2, 150, 3)) / 100)
    plain, fast = (
        replay(everything(mark), prices, Broker(), slice(5, None), forecast)
        for mark in (lambda method: method, fincli.compiled)
    )
    assert plain.orders["type"].nunique() >= 6
    pd.testing.assert_frame_equal(fast.orders, plain.orders, check_exact=True)
    assert fast.strategy.bought == plain.strategy.bought > 0
    assert (plain.strategy.seen != 0).all()
    np.testing.assert_allclose(fast.strategy.seen, plain.strategy.seen, rtol=1e-12)


def test_history_ends_at_the_current_bar_and_skips_missing_ones():
    seen = []

    def look(ctx):
        seen.append((list(ctx.history("A", 3)), ctx.market.close["A"].count()))

    play({"A": [1, 2, GAP, 4, 5], "B": [1] * 5}, *[look] * 5)
    assert seen == [([1], 1), ([1, 2], 2), ([1, 2], 2), ([1, 2, 4], 3), ([2, 4, 5], 4)]


def test_prepare_sees_no_later_bar():
    class Looking(Strategy):
        def prepare(self, market, broker, rows):
            self.known = len(market)

        def on_bar(self, ctx): ...

    assert replay(Looking(), market([1] * 9), Broker(), slice(4, None)).strategy.known == 5


def test_month_end_is_the_last_trading_day():
    days = []
    prices = market([1] * 30, start="2023-09-18")
    play(prices, *[lambda ctx: ctx.ends("month") and days.append(ctx.time)] * 30)
    assert days == [pd.Timestamp("2023-09-29")]


def test_the_latest_forecast_stands_until_the_next():
    prices, seen = market([1] * 4), []
    forecast = Forecast(prices.times[[1, 3]], ("A",), np.array([[0.1], [0.3]]), np.ones((2, 1)))

    class Reading(Strategy):
        def on_bar(self, ctx):
            seen.append(ctx.forecast("A").mean)

    replay(Reading(), prices, Broker(), forecast=forecast)
    np.testing.assert_array_equal(seen, [np.nan, 0.1, 0.1, 0.3])
    with pytest.raises(FincliError, match="no forecast"):
        replay(Reading(), prices, Broker())


def test_state_does_not_carry_over_between_runs():
    class Counting(Strategy):
        def __init__(self):
            self.bars = []

        def on_bar(self, ctx):
            self.bars.append(ctx.index)

    strategy = Counting()
    for _ in range(2):
        assert replay(strategy, market([1] * 3), Broker()).strategy.bars == [0, 1, 2]


class Dividing(Strategy):
    def on_bar(self, ctx):
        ctx.target(0, 1 / (ctx.index - 2))


class DividingCompiled(Strategy):
    @fincli.compiled
    def on_bar(self, ctx):
        ctx.target(0, 1 / (ctx.index - 2))


@pytest.mark.parametrize("strategy", [Dividing, DividingCompiled])
def test_an_exception_reports_the_bar_and_the_line(strategy):
    line = max(number for *_, number in strategy.on_bar.__code__.co_lines() if number)
    expected = rf"bar 2 \(2023-10-04\), .*test_styles.py, line {line}: ZeroDivisionError"
    with pytest.raises(FincliError, match=expected):
        replay(strategy(), market([1] * 4), Broker())


def test_code_that_cannot_compile_reports_its_line():
    class Dated(Strategy):
        @fincli.compiled
        def on_bar(self, ctx):
            ctx.target(0, 1.0)
            print(ctx.time)

    line = Dated.on_bar.__code__.co_firstlineno + 3
    with pytest.raises(FincliError, match=rf"line {line}\) cannot be compiled: .*'time'"):
        replay(Dated(), market([1] * 4), Broker())


def test_weights_are_matched_by_label():
    prices = market({"A": [1] * 4, "B": [1] * 4})

    class Sparse(Strategy):
        def weights(self, market):
            return pd.DataFrame({"B": [0.5, 0.25]}, market.times[[2, 0]])

    result = replay(Sparse(), prices, Broker(fee=0, slippage=0, cash=100))
    assert result.positions.to_dict("list") == {"A": [0] * 4, "B": [0, 25, 25, 50]}


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        (lambda close: close.rename(columns={"A": "Z"}), "Unknown asset"),
        (lambda close: close.shift(1, freq="h"), "No row of the weights of Bad"),
        (lambda close: close.to_numpy()[1:], "3 undated rows"),
        (lambda close: close.astype(str) + "x", "not all numbers"),
        (lambda close: close / 0, r"bar 0 \(2023-10-02\): the weight of A is inf"),
        (lambda close: None, "shape"),
    ],
)
def test_bad_weights_are_refused(weights, message):
    class Bad(Strategy):
        def weights(self, market):
            return weights(market.close)

    with pytest.raises(FincliError, match=message):
        replay(Bad(), market([1] * 4), Broker())


@pytest.mark.parametrize("strategy", [Strategy(), Table])
def test_a_strategy_needs_one_style_and_an_instance(strategy):
    with pytest.raises(FincliError, match=r"exactly one of|an instance"):
        replay(strategy, market([1] * 4), Broker())


def test_post_init_runs_without_fields():
    class Remembering(Strategy):
        def __post_init__(self):
            self.seen = []

    assert Remembering().seen == []


def test_fields_may_be_overridden_bare_and_may_be_lists():
    class Quick(CrossPython):
        fast = 2
        seen: list = []  # noqa: RUF012

    assert (Quick().fast, Quick(fast=4).fast) == (2, 4)
    assert Quick().seen is not Quick().seen


def test_the_recorded_parameters_are_those_that_the_run_began_with():
    class Growing(Strategy):
        window: int = 1

        def on_bar(self, ctx):
            self.window += 1

    assert replay(Growing(window=np.int64(5)), market([1] * 3), Broker()).params == {"window": 5}


def test_compiled_code_neither_truncates_a_field_nor_keeps_a_stale_constant():
    class Peak(Strategy):
        peak = 0

        @fincli.compiled
        def on_bar(self, ctx):
            self.peak = max(self.peak, scale * ctx.price(0))

    for scale in (1, 2):
        assert replay(Peak(), market([1.9, 1.5]), Broker()).strategy.peak == 1.9 * scale


def test_a_field_that_cannot_be_compiled_is_named():
    class Empty(Strategy):
        level: float | None = None

        @fincli.compiled
        def on_bar(self, ctx):
            ctx.target(0, self.level)

    with pytest.raises(FincliError, match=r"self\.level is not a number"):
        replay(Empty(), market([1] * 2), Broker())
