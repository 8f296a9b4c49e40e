"""The order book: placing, replacing, cancelling and expiring orders."""

import math
from typing import Any

from fincli.backtest.core.caps import whole
from fincli.backtest.core.jit import rule
from fincli.backtest.core.ledger import log
from fincli.backtest.core.state import NONE, UNSET_DAY, Cause, Kind, Step
from fincli.errors import FincliError


@rule
def record(sim: Any, number: int, step: int, cause: int) -> None:
    """Log a step of order `number`, with its terms as they now stand."""
    order = sim.blotter[0].orders[number]
    event = log(sim, order.asset, number, step, cause, order.remaining)
    event.limit, event.stop = order.limit, order.stop


@rule
def finish(sim: Any, number: int, step: int, cause: int) -> None:
    """End a working order without filling it."""
    order = sim.blotter[0].orders[number]
    if order.working:
        order.working = order.live = False
        record(sim, number, step, cause)


@rule
def cancel_all(sim: Any, asset: int, cause: int) -> None:
    """Cancel the working orders of one asset, or of all for NONE."""
    blotter = sim.blotter[0]
    for k in range(blotter.n_working):
        if asset == NONE or blotter.orders[blotter.working[k]].asset == asset:
            finish(sim, blotter.working[k], Step.CANCELLED, cause)


@rule
def follow(order: Any, price: float) -> bool:
    """Move a trailing stop after `price`. Returns whether it moved."""
    level = price + order.side * (order.trail + order.trail_share * price)
    if price > 0 and order.side * (order.stop - level) > 0:
        order.stop = level
        return True
    return False


@rule
def add(sim: Any, i: int, quantity: float, limit: float, stop: float, kind: int) -> Any:
    """A new working order, good till cancelled. Returns its record, for the caller to complete."""
    blotter = sim.blotter[0]
    _spend(blotter)
    order = blotter.orders[blotter.n_orders]
    order.asset, order.remaining, order.side = i, quantity, math.copysign(1.0, quantity)
    order.limit, order.stop, order.kind = limit, stop, kind
    order.trail = order.trail_share = 0.0
    order.parent = order.group = order.round_trip = NONE
    order.working, order.last_day = True, UNSET_DAY
    order.live = order.for_day = order.reduce_only = False
    blotter.working[blotter.n_working] = blotter.n_orders
    blotter.n_working += 1
    blotter.n_orders += 1
    return order


@rule
def add_exit(sim: Any, entry: int, limit: float, stop: float, kind: int) -> Any:
    """A bracket's exit. It has no quantity until its entry opens a position."""
    parent = sim.blotter[0].orders[entry]
    order = add(sim, parent.asset, 0.0, limit, stop, kind)
    order.side, order.parent, order.reduce_only = -parent.side, entry, True
    record(sim, sim.blotter[0].n_orders - 1, Step.PLACED, Cause.STRATEGY)
    return order


@rule
def accept(sim: Any, number: int, step: int) -> None:
    """Log a placed or replaced order, then refuse or round what the broker cannot take."""
    order = sim.blotter[0].orders[number]
    asset = sim.assets[order.asset]
    record(sim, number, step, Cause.STRATEGY)
    if asset.delisted:
        finish(sim, number, Step.REFUSED, Cause.DELISTED)
    elif asset.whole_units and order.remaining != -asset.units and order.parent == NONE:
        kept = whole(order.remaining)
        if kept == 0:
            finish(sim, number, Step.REFUSED, Cause.WHOLE_UNITS)
        elif kept != order.remaining:
            lost = order.remaining - kept
            log(sim, order.asset, number, Step.CUT, Cause.WHOLE_UNITS, lost)
            order.remaining = kept


@rule
def amend(sim: Any, number: int, quantity: float, limit: float, stop: float) -> None:
    blotter = sim.blotter[0]
    _spend(blotter)
    order = blotter.orders[number]
    order.remaining, order.limit, order.stop, order.live = quantity, limit, stop, False
    accept(sim, number, Step.REPLACED)


@rule
def _spend(blotter: Any) -> None:
    if blotter.allowance == 0:
        raise FincliError(
            "one bar may place or replace at most 10,000 orders, plus 10 for each asset; "
            "look for a loop that places the same order again"
        )
    blotter.allowance -= 1


@rule
def wake(sim: Any) -> None:
    """At an open: end orders whose day has passed, and let the others meet the new bar."""
    blotter = sim.blotter[0]
    for k in range(blotter.n_working):
        order = blotter.orders[blotter.working[k]]
        asset = sim.assets[order.asset]
        if order.for_day and order.last_day == UNSET_DAY and (asset.trades or not sim.mixed):
            order.last_day = blotter.days[sim.bar]
        if order.last_day != UNSET_DAY and order.last_day < blotter.days[sim.bar]:
            finish(sim, blotter.working[k], Step.EXPIRED, Cause.TIME_IN_FORCE)
        elif asset.trades and order.working and order.remaining != 0:
            order.live = True
            if order.kind == Kind.TRAILING_STOP:
                follow(order, asset.price)


@rule
def sweep(sim: Any, at_close: bool) -> None:
    """End the orders that have lost their purpose or their time, and forget finished ones."""
    blotter, kept = sim.blotter[0], 0
    for k in range(blotter.n_working):
        number = blotter.working[k]
        order = blotter.orders[number]
        dated = at_close and order.last_day != UNSET_DAY
        if dated and blotter.ends_day[sim.bar] and order.last_day <= blotter.days[sim.bar]:
            finish(sim, number, Step.EXPIRED, Cause.TIME_IN_FORCE)
        elif order.parent != NONE:
            entering = blotter.orders[order.parent].working
            if order.round_trip == NONE:
                if not entering:
                    finish(sim, number, Step.CANCELLED, Cause.ENTRY_ENDED)
            elif order.round_trip != sim.assets[order.asset].round_trips:
                if entering:  # what the entry has yet to buy will need its exits too
                    order.round_trip, order.remaining, order.live = NONE, 0.0, False
                else:
                    finish(sim, number, Step.CANCELLED, Cause.POSITION_CLOSED)
        if order.working:
            blotter.working[kept] = number
            kept += 1
    blotter.n_working = kept
