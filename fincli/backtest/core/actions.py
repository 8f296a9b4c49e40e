"""Splits, dividends and delistings."""

from typing import Any

from fincli.backtest.core.blotter import accept, cancel_all
from fincli.backtest.core.jit import rule
from fincli.backtest.core.ledger import book
from fincli.backtest.core.state import NONE, Action, Cause, Kind, Step
from fincli.backtest.core.targets import drop_target


@rule
def apply_actions(sim: Any, blotter: Any, due: int) -> None:
    while sim.actions[sim.next_action].due == due:
        action = sim.actions[sim.next_action]
        sim.next_action += 1
        i, asset = action.asset, sim.assets[action.asset]
        action.units = asset.units
        if action.kind == Action.SPLIT:
            asset.units *= action.value
            asset.price /= action.value
            if blotter is not None:
                _split_orders(sim, i, action.value)
        elif action.kind == Action.DIVIDEND:
            sim.cash += asset.units * action.value
            # Should the asset not trade today, its last price must not count the dividend again.
            asset.price -= action.value if asset.price > action.value else 0.0
        else:
            if asset.units != 0:
                # The payout is the asset's last price, so the difference is no slippage.
                price = action.value if action.value == action.value else asset.price
                change = asset.units * (price - asset.price)
                sim.long += change if asset.units > 0 else 0.0
                sim.short -= change if asset.units < 0 else 0.0
                asset.price = price
                book(sim, i, -asset.units, price, NONE, Kind.DELISTING, False)
            asset.delisted = True
            drop_target(sim, i, Step.CANCELLED, Cause.DELISTED)
            if blotter is not None:
                cancel_all(sim, i, Cause.DELISTED)


@rule
def _split_orders(sim: Any, i: int, ratio: float) -> None:
    blotter = sim.blotter[0]
    for k in range(blotter.n_working):
        order = blotter.orders[blotter.working[k]]
        if order.asset == i and order.working:
            order.remaining *= ratio
            order.limit /= ratio
            order.stop /= ratio
            order.trail /= ratio
            accept(sim, blotter.working[k], Step.REPLACED, Cause.SPLIT)
