"""What must hold for any stream of orders."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx

from fincli import Broker, Market, Strategy
from fincli.backtest.engine import replay
from tests.backtest.helpers import random_market

SEEDS = range(60)


class Chaos(Strategy):
    """Every kind of order, at random, from what is known at each close."""

    seed: int

    def prepare(self, market, broker, rows):
        self.rng = np.random.default_rng(self.seed)

    def on_bar(self, ctx):
        for _ in range(self.rng.integers(4)):
            asset = ctx.assets[self.rng.integers(ctx.n_assets)]
            if not np.isnan(ctx.price(asset)):
                self.act(ctx, asset, ctx.price(asset))

    def act(self, ctx, asset, price):
        rng, working = self.rng, ctx.orders()
        other = working[rng.integers(len(working))] if working else None
        near, side = price * np.exp(rng.normal(0, 0.03, 2)), rng.choice([-1, 1])
        choice = rng.integers(12)
        if choice == 0:
            return ctx.target(asset, rng.uniform(-2, 4))
        if choice == 1 and other:
            return ctx.cancel(other.id)
        if choice == 2 and other and other.parent is None:
            return ctx.replace(other.id, other.quantity * rng.uniform(0.5, 2))
        terms = [
            {},
            {"limit": near[0]},
            {"stop": near[0]},
            {"stop": near[0], "limit": near[1]},
            {"trail_share": 0.04},
            {"at": "open"},
            {"at": "close"},
        ][rng.integers(7)]
        entry = side * min(
            (side * terms[k] for k in ("limit", "stop") if k in terms), default=side * price
        )
        extras = {
            "stop_loss": entry * (1 - side * rng.uniform(0.005, 0.1)),
            "take_profit": entry * (1 + side * rng.uniform(0.005, 0.1)),
            "trailing_loss": 0.05,
            "until": "day",
            "oco": other and other.id,
            "reduce_only": True,
        }
        terms |= {name: value for name, value in extras.items() if rng.random() < 0.25}
        return ctx.order(asset, side * rng.uniform(0.05, 3) * ctx.equity / price, **terms)


def case(seed, **terms):
    rng = np.random.default_rng(seed)
    options = {
        "fill": "close",
        "volume_share": 0.5,
        "whole_units": True,
        "leverage": 2,
        "max_short": 3,
        "min_fee": 5,
        "unit_fee": 0.02,
        "cash_rate": 0.02,
        "slippage_sign": "random",
        "spread": 0.002,
        "impact": 0.005,
    }
    chosen = {name: value for name, value in options.items() if rng.random() < 0.3}
    market = random_market(seed, volatility=rng.choice([0.02, 0.07]), holes=0.1)
    return Chaos(seed=seed), market, Broker(**chosen | terms)


FRICTIONLESS = {"slippage": 0, "spread": 0, "impact": 0}


def with_actions(market, seed):
    """The same market with a split and a dividend in its first asset."""
    frames = {asset: market.frame(asset) for asset in market.assets}
    split, dividend = market.times[np.random.default_rng(seed).integers(1, len(market), 2)]
    frames["A"].loc[split:, ["open", "high", "low", "close"]] /= 3
    rows = [(split, "A", "split", 3), (dividend, "A", "dividend", 0.5)]
    actions = pd.DataFrame(rows, columns=["date", "asset", "kind", "value"])
    return Market.from_frames(frames, actions=actions)


def test_the_streams_reach_every_kind_of_fill_and_step():
    results = [replay(*case(seed)) for seed in SEEDS]
    assert len(set().union(*(result.fills["reason"] for result in results))) == 11
    assert len(set().union(*(result.orders["event"] for result in results))) == 9


@pytest.mark.parametrize("seed", SEEDS)
def test_equity_changes_by_profit_less_costs(seed):
    strategy, market, broker = case(seed)
    result = replay(strategy, with_actions(market, seed), broker)
    costs, change = result.costs, result.equity.iloc[-1] - broker.cash
    interest = costs["cash_interest"] - costs["margin_interest"]
    assert result.profit_by_asset["net"].sum() + interest == approx(change, abs=1e-6)
    assert result.trades["profit"].sum() - costs["borrow"] + interest == approx(change, abs=1e-6)
    assert result.verify() < 1e-6


@pytest.mark.parametrize("seed", SEEDS)
def test_fills_are_at_prices_that_the_bar_offered(seed):
    strategy, market, broker = case(seed, **FRICTIONLESS)
    fills = replay(strategy, market, broker).fills
    cells = market.locate(fills["time"]), [market.column(asset) for asset in fills["asset"]]
    assert (fills["price"] >= market.bars.low[cells] * (1 - 1e-12)).all()
    assert (fills["price"] <= market.bars.high[cells] * (1 + 1e-12)).all()
    if broker.volume_share:
        chosen = fills["quantity"].abs().where(fills["reason"] != "liquidation", 0)
        traded = chosen.groupby([fills["time"], fills["asset"]]).transform("sum")
        assert (traded <= market.bars.volume[cells] * broker.volume_share + 1e-9).all()


@pytest.mark.parametrize("seed", SEEDS)
def test_limits_hold_and_no_order_overfills(seed):
    result = replay(*case(seed))
    orders, prices = result.orders, result.fills.query("reason != 'liquidation'")["price"]
    done = orders[orders["event"].isin(["filled", "partial"])]
    limits = orders.groupby("order_id")["limit"].ffill()[done.index]
    assert not (np.sign(done["quantity"]) * (prices.to_numpy() - limits) > 0).any()
    asked = orders.query("event in ('placed', 'replaced')").groupby("order_id")["quantity"].sum()
    filled = done.groupby("order_id")["quantity"].sum().abs()
    asked = asked[filled.index].abs()
    assert (filled[asked > 0] <= asked[asked > 0] * (1 + 1e-9)).all()


@pytest.mark.parametrize("seed", SEEDS)
def test_the_caps_hold_after_every_increase(seed):
    """With one asset, a fill's own price marks the whole book."""
    strategy, _, broker = case(seed, **FRICTIONLESS, margin_rate=0, borrow_rate=0, cash_rate=0)
    fills = replay(strategy, random_market(seed, assets=1), broker).fills
    units = fills["quantity"].cumsum()
    value = units * fills["price"]
    equity = broker.cash - (fills["quantity"] * fills["price"] + fills["fee"]).cumsum() + value
    raised = units.abs() > units.shift(fill_value=0).abs() + 1e-9
    assert raised.any()
    assert (value.abs() <= broker.leverage * equity + 1e-6)[raised].all()
    assert (-value <= broker.max_short * equity + 1e-6)[raised].all()


@pytest.mark.parametrize("seed", SEEDS)
def test_the_caps_hold_across_assets(seed):
    class Rebalance(Strategy):
        def weights(self, market):
            return np.random.default_rng(seed).normal(0, 2, market.close.shape)

    *_, broker = case(seed, fill="close", volume_share=None)
    result = replay(Rebalance(), random_market(seed), broker)
    units, exposure = result.positions, result.exposure
    before = units.shift(fill_value=0)
    shorted = (units.clip(upper=0) < before.clip(upper=0) - 1e-9).any(axis=1)
    raised = shorted | (units.clip(lower=0) > before.clip(lower=0) + 1e-9).any(axis=1)
    assert shorted.any()
    assert (exposure["gross"][raised] <= broker.leverage + 1e-9).all()
    assert (exposure["short"][shorted] <= broker.max_short + 1e-9).all()


@pytest.mark.parametrize("seed", SEEDS)
def test_later_prices_never_change_earlier_fills(seed):
    strategy, market, broker = case(seed)
    cut, other = market.times[30], random_market(seed + 1000, holes=0.3)
    frames = {
        asset: pd.concat([market.frame(asset)[:cut], other.frame(asset)[cut:].iloc[1:]])
        for asset in market.assets
    }
    first, second = (
        replay(strategy, each, broker) for each in (market, Market.from_frames(frames))
    )
    pd.testing.assert_frame_equal(*(r.fills[r.fills["time"] <= cut] for r in (first, second)))
    assert list(first.equity[:cut]) == list(second.equity[:cut])
