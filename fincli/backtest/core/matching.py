"""Executing orders, and what a fill does to the orders tied to it."""

import math
from typing import Any

from fincli.backtest.core.blotter import exits_of, finish, follow, record, sweep
from fincli.backtest.core.caps import request
from fincli.backtest.core.costs import quote
from fincli.backtest.core.jit import rule
from fincli.backtest.core.state import DUST, NONE, Cause, Kind, Step


@rule
def take(sim: Any, number: int) -> None:
    """Execute order `number` at its asset's present price, as far as the bar's volume allows."""
    order = sim.blotter[0].orders[number]
    asset = sim.assets[order.asset]
    if order.reduce_only:
        if order.side * asset.units >= 0:
            finish(sim, number, Step.CANCELLED, Cause.POSITION_CLOSED)
            return
        if abs(order.remaining) > abs(asset.units) * (1 + DUST):
            order.remaining = -asset.units
    wanted = order.remaining
    quote(sim, asset)
    order.remaining = request(sim, order.asset, wanted, order.limit, number, order.kind)
    order.working, order.live = order.remaining != 0, False
    if order.parent != NONE:
        _leave_bracket(sim, number, wanted - order.remaining)


@rule
def _leave_bracket(sim: Any, number: int, taken: float) -> None:
    """An exit ends its entry. The other exits keep guarding what it has not sold."""
    blotter = sim.blotter[0]
    order = blotter.orders[number]
    finish(sim, order.parent, Step.CANCELLED, Cause.OTHER_ORDER_FILLED)
    for sibling in exits_of(blotter, order.parent):
        if not order.working:
            finish(sim, sibling, Step.CANCELLED, Cause.OTHER_ORDER_FILLED)
        elif sibling != number:
            blotter.orders[sibling].remaining -= taken


@rule
def request_market_orders(sim: Any, auction: int) -> bool:
    """Execute the market orders, and those for this `auction`: ON_OPEN, ON_CLOSE or neither.

    Returns whether any must wait for a further round, because its outcome depends on an earlier
    order or target of this same moment.
    """
    blotter, deferred, linked = sim.blotter[0], False, False
    for k in range(blotter.n_working):
        number = blotter.working[k]
        order = blotter.orders[number]
        asset = sim.assets[order.asset]
        if not (order.working and asset.trades and order.remaining != 0):
            continue
        if order.kind == Kind.ON_OPEN or order.kind == Kind.ON_CLOSE:
            if order.kind != auction:
                continue
            if order.side * (asset.price - order.limit) > 0:
                finish(sim, number, Step.EXPIRED, Cause.LIMIT_NOT_MET)
                continue
        elif auction == Kind.ON_CLOSE or not (math.isnan(order.limit) and math.isnan(order.stop)):
            continue
        targeted = asset.target == asset.target and auction != Kind.ON_CLOSE
        opposed = order.side * asset.queued < 0 and abs(order.remaining) > abs(asset.units)
        if opposed or (targeted and number >= asset.target_after) or (linked and order.group >= 0):
            deferred = True
            continue
        queued, wanted = sim.n_openings, order.remaining
        take(sim, number)
        linked |= order.group != NONE and order.remaining != wanted
        if sim.n_openings > queued:
            asset.queued = order.side
    return deferred


@rule
def follow_fills(sim: Any, first_fill: int, live: bool) -> None:
    """From fill `first_fill` on: cancel the orders that each rules out, and arm its exits."""
    blotter = sim.blotter[0]
    for k in range(first_fill, sim.n_fills):
        fill = sim.fills[k]
        if fill.order < 0:
            continue
        if blotter.orders[fill.order].group != NONE or blotter.orders[fill.order].withdrawn:
            _cancel_rivals(sim, fill.order)
        if fill.opens:
            _arm_exits(sim, fill, live)
    sweep(sim, False)


@rule
def _cancel_rivals(sim: Any, number: int) -> None:
    """Cancel the rest of its group and, if it filled too soon to be withdrawn, its successors."""
    blotter = sim.blotter[0]
    order = blotter.orders[number]
    for k in range(blotter.n_working):
        other = blotter.orders[blotter.working[k]]
        grouped = order.group != NONE and other.group == order.group
        successor = other.asset == order.asset and other.side == order.side and not other.live
        if blotter.working[k] != number and (grouped or (order.withdrawn and successor)):
            finish(sim, blotter.working[k], Step.CANCELLED, Cause.OTHER_ORDER_FILLED)


@rule
def _arm_exits(sim: Any, fill: Any, live: bool) -> None:
    blotter, asset = sim.blotter[0], sim.assets[fill.asset]
    for number in exits_of(blotter, fill.order):
        order = blotter.orders[number]
        if not order.working:
            continue
        if order.round_trip != asset.round_trips:
            order.remaining = 0.0
            if order.kind == Kind.TRAILING_STOP:
                order.stop = order.side * math.inf
        order.remaining -= fill.quantity
        order.round_trip, order.live = asset.round_trips, live
        if order.kind == Kind.TRAILING_STOP:
            follow(order, asset.price)
        record(sim, number, Step.TRIGGERED, Cause.ENTRY_FILLED)
