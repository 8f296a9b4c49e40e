"""The order book: placing, replacing, cancelling and expiring orders."""

import math
from typing import Any

from fincli.backtest.core.caps import whole
from fincli.backtest.core.jit import inlined, rule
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


@inlined
def exits_of(blotter: Any, entry: int) -> range:
    """A bracket's exits are numbered straight after their entry."""
    stop = entry + 1
    while stop < blotter.n_orders and blotter.orders[stop].parent == entry:
        stop += 1
    return range(entry + 1, stop)


@inlined
def is_committed(sim: Any, order: Any) -> bool:
    """Whether the order is in a bar that is still open, and so may have filled already."""
    return order.live and sim.assets[order.asset].mid_bar


@rule
def withdraw(sim: Any, number: int, cause: int) -> None:
    """Cancel an order: at once, or at the end of a bar that the strategy cannot take it out of."""
    order = sim.blotter[0].orders[number]
    if cause == Cause.STRATEGY and is_committed(sim, order):
        order.withdrawn = True
    else:
        finish(sim, number, Step.CANCELLED, cause)


@rule
def cancel_all(sim: Any, asset: int, cause: int) -> None:
    """Cancel the working orders of one asset, or of all for NONE."""
    blotter = sim.blotter[0]
    for k in range(blotter.n_working):
        if asset == NONE or blotter.orders[blotter.working[k]].asset == asset:
            withdraw(sim, blotter.working[k], cause)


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
    order.late = order.withdrawn = order.amended = False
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
def accept(sim: Any, number: int, step: int, cause: int) -> None:
    """Log a placed or replaced order, then refuse or round what the broker cannot take."""
    order = sim.blotter[0].orders[number]
    asset = sim.assets[order.asset]
    record(sim, number, step, cause)
    if asset.delisted:
        finish(sim, number, Step.REFUSED, Cause.DELISTED)
    elif asset.whole_units and order.remaining != -asset.units and not order.reduce_only:
        kept = whole(order.remaining)
        if kept == 0:
            finish(sim, number, Step.REFUSED, Cause.WHOLE_UNITS)
        elif kept != order.remaining:
            lost = order.remaining - kept
            log(sim, order.asset, number, Step.CUT, Cause.WHOLE_UNITS, lost)
            order.remaining = kept


@rule
def amend(sim: Any, number: int, quantity: float, limit: float, stop: float) -> None:
    """Change the terms that are not NaN: at once, or at the end of a bar that is still open."""
    blotter = sim.blotter[0]
    _spend(blotter)
    order = blotter.orders[number]
    if not order.amended:
        order.amended = True
        order.next_quantity = order.next_limit = order.next_stop = math.nan
    order.next_quantity = _changed(order.next_quantity, quantity)
    order.next_limit = _changed(order.next_limit, limit)
    order.next_stop = _changed(order.next_stop, stop)
    if not is_committed(sim, order):
        _apply_amendment(sim, number)


@inlined
def _changed(old: float, new: float) -> float:
    return old if math.isnan(new) else new


@rule
def _apply_amendment(sim: Any, number: int) -> None:
    order = sim.blotter[0].orders[number]
    order.remaining = _changed(order.remaining, order.next_quantity)
    order.limit = _changed(order.limit, order.next_limit)
    if not math.isnan(order.stop):  # it may have been triggered meanwhile
        order.stop = _changed(order.stop, order.next_stop)
    order.amended = order.live = False
    accept(sim, number, Step.REPLACED, Cause.STRATEGY)


@rule
def _end_bar(sim: Any, number: int) -> None:
    """At the close of its asset's bar, do what had to wait for it."""
    order = sim.blotter[0].orders[number]
    if order.withdrawn:
        finish(sim, number, Step.CANCELLED, Cause.STRATEGY)
    elif order.amended:
        _apply_amendment(sim, number)
    if order.late:
        follow(order, sim.assets[order.asset].price)
        order.late = False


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
        waits = order.withdrawn | order.amended | order.late
        if at_close and waits and order.working and sim.assets[order.asset].trades:
            _end_bar(sim, number)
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
