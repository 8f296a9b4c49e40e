"""Executing orders, and what a fill does to the orders tied to it."""

import math
from typing import Any

from fincli.backtest.core.blotter import finish, follow, record, sweep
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
    if order.parent != NONE or (order.group != NONE and order.remaining != wanted):
        _cancel_others(sim, number, wanted - order.remaining)


@rule
def _cancel_others(sim: Any, number: int, taken: float) -> None:
    blotter = sim.blotter[0]
    order = blotter.orders[number]
    for k in range(blotter.n_working):
        other = blotter.orders[blotter.working[k]]
        if blotter.working[k] == number:
            continue
        if order.parent != NONE and other.parent == order.parent and order.working:
            other.remaining -= taken  # what is still held keeps both of its exits
        elif (
            blotter.working[k] == order.parent
            or (order.parent != NONE and other.parent == order.parent)
            or (order.group != NONE and other.group == order.group)
        ):
            finish(sim, blotter.working[k], Step.CANCELLED, Cause.OTHER_ORDER_FILLED)


@rule
def request_market_orders(sim: Any, auction: int) -> None:
    """Execute the market orders, and those for this `auction`: ON_OPEN, ON_CLOSE or neither."""
    blotter = sim.blotter[0]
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
        queued, held = sim.n_openings, asset.units
        take(sim, number)
        # A target counts the orders placed before it, and leaves those placed after it on top.
        if number >= asset.target_after:
            asset.ahead -= asset.units - held
        elif sim.n_openings > queued:
            asset.ahead += sim.openings[queued].quantity


@rule
def arm_exits(sim: Any, first_fill: int, live: bool) -> None:
    """Give brackets' exits the units that their entries opened, from fill `first_fill` on."""
    blotter = sim.blotter[0]
    for k in range(first_fill, sim.n_fills):
        fill = sim.fills[k]
        asset = sim.assets[fill.asset]
        number = fill.order + 1  # exits are numbered straight after their entry
        while fill.opens and 0 < number < blotter.n_orders:
            order = blotter.orders[number]
            if order.parent != fill.order:
                break
            if order.working:
                if order.round_trip != asset.round_trips:
                    order.remaining = 0.0
                    if order.kind == Kind.TRAILING_STOP:
                        order.stop = order.side * math.inf
                order.remaining -= fill.quantity
                order.round_trip, order.live = asset.round_trips, live
                if order.kind == Kind.TRAILING_STOP:
                    follow(order, asset.price)
                record(sim, number, Step.TRIGGERED, Cause.ENTRY_FILLED)
            number += 1
    sweep(sim, False)
