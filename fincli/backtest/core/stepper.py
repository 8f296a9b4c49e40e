"""One bar, in the order of the execution rules, and the loops around it.

`blotter` is None in a run of weights alone, and Numba then leaves out all that concerns orders.
"""

import math
from typing import Any

from fincli.backtest.core.actions import apply_actions
from fincli.backtest.core.blotter import sweep, wake
from fincli.backtest.core.caps import open_positions
from fincli.backtest.core.intrabar import cross_bar, match_gaps
from fincli.backtest.core.jit import entry, inlined, long_entry, rule
from fincli.backtest.core.ledger import equity, finance, mark
from fincli.backtest.core.margin import close_forced, cushion, liquidate
from fincli.backtest.core.matching import arm_exits, request_market_orders
from fincli.backtest.core.state import MAX_WEIGHT, Kind, sim_at
from fincli.backtest.core.targets import request_targets, set_target

ORDERS_A_BAR, ORDERS_AN_ASSET = 10_000, 10
RECORDS_AN_ORDER = 8
"""More fills, or events, than one order or target can leave in one bar."""


@inlined
def step(sim: Any, blotter: Any) -> None:
    """Advance one bar, up to its decision. Never calls a strategy."""
    sim.bar += 1
    bar = sim.bar
    if bar > sim.first:
        finance(sim)
    if sim.actions[sim.next_action].due == 2 * bar:
        apply_actions(sim, blotter, 2 * bar)
    for wave in range(sim.waves):
        _open(sim, blotter, (bar * sim.waves + wave) * sim.n_assets)
        if sim.ruined:
            return
    cross_bar(sim, blotter)
    if not sim.ruined:
        _close(sim, blotter)


@inlined
def _open(sim: Any, blotter: Any, start: int) -> None:
    mark(sim, sim.open, start)
    if sim.by_volume | sim.mixed:
        _begin_bars(sim, start)
    if cushion(sim) <= 0:
        liquidate(sim, blotter)
        return
    if sim.has_forced:
        close_forced(sim)
    if blotter is not None:  # noqa: SIM102  (Numba drops this branch only if it stands alone)
        if blotter.n_working > 0:
            wake(sim)
            _trade(sim, blotter, Kind.ON_OPEN.value)
            match_gaps(sim)
            return
    if sim.has_targets:
        _trade(sim, blotter, Kind.ON_OPEN.value)


@rule
def _begin_bars(sim: Any, start: int) -> None:
    for i in range(sim.n_assets):
        asset = sim.assets[i]
        if asset.trades:
            asset.volume = sim.volume[start + i]
            if asset.volume_share < math.inf:
                asset.room = asset.volume * asset.volume_share
            if sim.mixed:
                asset.stamp = sim.own_stamps[start + i]


@inlined
def _close(sim: Any, blotter: Any) -> None:
    mark(sim, sim.close, sim.bar * sim.n_assets)
    if blotter is not None:  # noqa: SIM102
        if blotter.n_working > 0:
            _trade(sim, blotter, Kind.ON_CLOSE.value)
            sweep(sim, blotter.ends_day[sim.bar])
    if sim.actions[sim.next_action].due == 2 * sim.bar + 1:
        apply_actions(sim, blotter, 2 * sim.bar + 1)
    if equity(sim) <= 0:
        liquidate(sim, blotter)


@rule
def _trade(sim: Any, blotter: Any, auction: int) -> None:
    """Fill what can fill at the present prices. `auction` is MARKET for a decision's own close."""
    funds, first_fill = equity(sim), sim.n_fills
    if blotter is not None:
        request_market_orders(sim, auction)
    if sim.has_targets and auction != Kind.ON_CLOSE:
        request_targets(sim, funds)
    if blotter is not None:
        for k in range(blotter.n_working):
            sim.assets[blotter.orders[blotter.working[k]].asset].ahead = 0.0
    if sim.n_openings > 0:
        open_positions(sim)
    if blotter is not None:  # noqa: SIM102
        if sim.n_fills > first_fill:
            arm_exits(sim, first_fill, auction == Kind.ON_OPEN)


@inlined
def _settle(sim: Any, blotter: Any) -> None:
    """After the decision: fill it at this close if the broker does so, and record equity."""
    if sim.fills_at_close and not sim.ruined:
        _trade(sim, blotter, Kind.MARKET.value)
        sim.ruined = equity(sim) <= 0
    sim.curve[sim.bar - sim.first] = equity(sim)


@long_entry
def run_weights(address: int, last: int) -> None:
    """Trade `sim.weights` through bar `last`, or until ruin, full logs or an infinite weight."""
    sim = sim_at(address)
    while sim.bar < last and sim.n_fills < sim.fill_room and sim.n_events < sim.event_room:
        start = (sim.bar + 1) * sim.n_assets
        step(sim, None)
        for i in range(sim.n_assets):
            weight = sim.weights[start + i]
            if weight == weight:
                if not abs(weight) <= MAX_WEIGHT:
                    sim.bad_weight = True
                    return
                set_target(sim, i, weight, 0)
        _settle(sim, None)
        if sim.ruined:
            return


@entry
def next_decision(address: int, last: int) -> bool:
    """Settle the latest decision and advance to the next.

    Returns False, with no decision due, after bar `last`, at ruin, or when the logs need room.
    """
    sim = sim_at(address)
    blotter = sim.blotter[0]
    if sim.deciding:
        sim.deciding = False
        _settle(sim, blotter)
    used = RECORDS_AN_ORDER * blotter.n_working
    full = sim.n_fills + used >= sim.fill_room or sim.n_events + used >= sim.event_room
    if sim.ruined or sim.bar >= last or full or blotter.n_orders >= blotter.order_room:
        return False
    step(sim, blotter)
    blotter.allowance = ORDERS_A_BAR + ORDERS_AN_ASSET * sim.n_assets
    sim.deciding = not sim.ruined
    sim.curve[sim.bar - sim.first] = equity(sim)
    return sim.deciding
