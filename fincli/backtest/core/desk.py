"""What a strategy may ask of the broker, checked at the door. Python and compiled code share it."""

import math
from typing import Any

import numpy as np

from fincli.backtest.core.blotter import (
    accept,
    add,
    add_exit,
    amend,
    cancel_all,
    exits_of,
    follow,
    sweep,
    withdraw,
)
from fincli.backtest.core.jit import entry, inlined, rule
from fincli.backtest.core.state import (
    MAX_WEIGHT,
    NONE,
    UNSET_DAY,
    Cause,
    Kind,
    Step,
    sim_at,
)
from fincli.backtest.core.targets import drop_target, set_target
from fincli.errors import FincliError

ABSENT = -1.2345e308
"""A term that was not given. NaN cannot stand for that: it is a mistake to be reported."""
FOR_DAY = UNSET_DAY + 1
"""The `last_day` of a day order, which learns its day when it starts to work."""


@entry
def target(address: int, i: int, weight: float) -> None:
    sim = sim_at(address)
    if not abs(weight) <= MAX_WEIGHT:
        raise FincliError("the weight must be a finite share of equity, such as 1.0 for all of it")
    set_target(sim, i, weight, sim.blotter[0].n_orders)


@entry
def targets(address: int, weights: np.ndarray) -> None:
    if len(weights) != sim_at(address).n_assets:
        raise FincliError("there must be one weight for each asset; NaN leaves a position alone")
    for i in range(len(weights)):
        if not math.isnan(weights[i]):
            target(address, i, weights[i])


@entry
def place(
    address: int,
    i: int,
    quantity: float,
    limit: float,
    stop: float,
    trail: float,
    trail_share: float,
    stop_loss: float,
    take_profit: float,
    trailing_loss: float,
    auction: int,
    last_day: int,
    oco: int,
    reduce_only: bool,
) -> int:
    """Place an order with its exits, and return its number."""
    sim = sim_at(address)
    blotter, last = sim.blotter[0], sim.assets[i].price
    _check_quantity(quantity)
    side = math.copysign(1.0, quantity)
    limit, stop, trail = _price(limit), _price(stop), _price(trail)
    stop_loss, take_profit = _price(stop_loss), _price(take_profit)
    trail_share, trailing_loss = _share(trail_share), _share(trailing_loss)
    kind = _kind(limit, stop, trail, trail_share, auction)
    _check_exits(side, _entry_price(side, limit, stop, last), stop_loss, take_profit)
    if last_day < UNSET_DAY and last_day < blotter.days[sim.bar]:
        raise FincliError("its `until` date has passed; give today or a later day")
    if oco != NONE:
        _check_number(blotter, oco)

    number = blotter.n_orders
    order = add(sim, i, quantity, limit, stop, kind)
    order.reduce_only, order.for_day = reduce_only, last_day == FOR_DAY
    order.last_day = UNSET_DAY if last_day == FOR_DAY else last_day
    if kind == Kind.TRAILING_STOP:
        _start_trailing(order, trail, trail_share)
        follow(order, last)
    if oco != NONE:
        other = blotter.orders[oco]
        order.group = other.group = oco if other.group == NONE else other.group
    accept(sim, number, Step.PLACED, Cause.STRATEGY)
    if order.working:
        if stop_loss > 0:
            add_exit(sim, number, math.nan, stop_loss, Kind.STOP_LOSS)
        if trailing_loss > 0:
            trailing = add_exit(sim, number, math.nan, math.nan, Kind.TRAILING_STOP)
            _start_trailing(trailing, math.nan, trailing_loss)
        if take_profit > 0:
            add_exit(sim, number, take_profit, math.nan, Kind.TAKE_PROFIT)
    return number


@entry
def replace(address: int, number: int, quantity: float, limit: float, stop: float) -> bool:
    """Change a working order's terms. Returns False if it had already ended."""
    sim = sim_at(address)
    blotter = sim.blotter[0]
    _check_number(blotter, number)
    order = blotter.orders[number]
    limit, stop = _price(limit), _price(stop)
    if not is_working(address, number):
        return False
    if (limit > 0 and math.isnan(order.limit)) or (stop > 0 and math.isnan(order.stop)):
        raise FincliError("that order has no such price to change; cancel it and place another")
    if quantity == ABSENT:
        quantity = math.nan
    else:
        _check_quantity(quantity)
        if quantity * order.side < 0 or order.parent != NONE:
            raise FincliError(
                "an order cannot change sides, and an exit takes its size from its entry; "
                "cancel it and place another"
            )
    if limit > 0 or stop > 0:
        levels = limit if limit > 0 else order.limit, stop if stop > 0 else order.stop
        price = _entry_price(order.side, levels[0], levels[1], 0.0)
        for child in exits_of(blotter, number):
            exit_ = blotter.orders[child]
            if exit_.working and exit_.kind != Kind.TRAILING_STOP:
                _check_exits(order.side, price, exit_.stop, exit_.limit)
    amend(sim, number, quantity, limit, stop)
    return True


@entry
def cancel(address: int, number: int) -> bool:
    """Cancel an order, and exits that were waiting for it. Returns False if it had ended."""
    sim = sim_at(address)
    blotter, was_working = sim.blotter[0], is_working(address, number)
    withdraw(sim, number, Cause.STRATEGY)
    if len(exits_of(blotter, number)):
        sweep(sim, False)
    return was_working


@entry
def cancel_asset(address: int, i: int) -> None:
    """Cancel the orders and the waiting target of asset `i`, or of every asset for NONE."""
    sim = sim_at(address)
    cancel_all(sim, i, Cause.STRATEGY)
    for each in range(sim.n_assets) if i == NONE else range(i, i + 1):
        if sim.assets[each].target_bar == sim.bar:
            sim.assets[each].target = math.nan  # withdrawn before the broker saw it
        drop_target(sim, each, Step.CANCELLED, Cause.STRATEGY)


@entry
def is_working(address: int, number: int) -> bool:
    blotter = sim_at(address).blotter[0]
    _check_number(blotter, number)
    return blotter.orders[number].working and not blotter.orders[number].withdrawn


@entry
def history(address: int, i: int, bars: int, field: int) -> np.ndarray:
    """Up to `bars` of the asset's own latest bars, oldest first, restated for splits so far."""
    sim = sim_at(address)
    if bars < 1:
        raise FincliError("history needs a length of 1 bar or more")
    values = (sim.bar_open, sim.high, sim.low, sim.close, sim.bar_volume)[field]
    found = np.empty(min(bars, sim.bar + 1))
    now = cell = sim.bar * sim.n_assets + i
    left = len(found)
    while left > 0 and cell >= 0:
        if not math.isnan(sim.close[cell]):
            left -= 1
            found[left] = values[cell]
            if sim.has_splits:
                ratio = sim.held_factor[now] / sim.bar_factor[cell]
                found[left] *= ratio if field == 4 else 1 / ratio
        cell -= sim.n_assets
    return found[left:]


@inlined
def _check_number(blotter: Any, number: int) -> None:
    if not 0 <= number < blotter.n_orders:
        raise FincliError("no order has that id; use one that ctx.order returned")


@inlined
def _check_quantity(quantity: float) -> None:
    if not 0 < abs(quantity) < 1e100:
        raise FincliError(
            "the quantity must be a finite number of units other than 0: "
            "positive to buy, negative to sell"
        )


@rule
def _price(value: float) -> float:
    if value == ABSENT:
        return math.nan
    if not 0 < value < math.inf:
        raise FincliError("every price must be positive and finite; leave out one that is unused")
    return value


@rule
def _share(value: float) -> float:
    if value == ABSENT:
        return math.nan
    if not 0 < value < 1:
        raise FincliError("a trailing share must lie between 0 and 1, such as 0.05 for 5%")
    return value


@rule
def _kind(limit: float, stop: float, trail: float, trail_share: float, auction: int) -> int:
    triggers = int(stop > 0) + int(trail > 0) + int(trail_share > 0)
    if triggers > 1:
        raise FincliError("give only one of stop, trail and trail_share")
    if auction != Kind.MARKET:
        if triggers:
            raise FincliError("an order for the open or the close may have a limit, but no stop")
        return auction
    if stop > 0:
        return Kind.STOP_LIMIT.value if limit > 0 else Kind.STOP.value
    if triggers and limit > 0:
        raise FincliError("a trailing stop takes no limit; leave the limit out")
    if triggers:
        return Kind.TRAILING_STOP.value
    return Kind.LIMIT.value if limit > 0 else Kind.MARKET.value


@inlined
def _entry_price(side: float, limit: float, stop: float, last: float) -> float:
    """Where an order fills if the price does not gap."""
    if side * (limit - stop) > 0:
        return stop
    return limit if limit > 0 else stop if stop > 0 else last if last > 0 else math.nan


@rule
def _check_exits(side: float, price: float, stop_loss: float, take_profit: float) -> None:
    if side * (stop_loss - price) >= 0 or side * (stop_loss - take_profit) >= 0:
        raise FincliError(
            "the stop-loss is on the wrong side: put it below a buy's price, or above a sell's"
        )
    if side * (take_profit - price) <= 0:
        raise FincliError(
            "the take-profit is on the wrong side: put it above a buy's price, or below a sell's"
        )


@inlined
def _start_trailing(order: Any, distance: float, share: float) -> None:
    order.trail = distance if distance > 0 else 0.0
    order.trail_share = share if share > 0 else 0.0
    order.stop = order.side * math.inf
