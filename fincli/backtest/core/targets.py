"""Target weights: at most one waits for each asset."""

import math
from typing import Any

from fincli.backtest.core.caps import request, whole
from fincli.backtest.core.costs import quote
from fincli.backtest.core.jit import inlined, rule
from fincli.backtest.core.ledger import log
from fincli.backtest.core.state import DUST, Cause, Kind, Step

_LAST = 2**62


@inlined
def set_target(sim: Any, i: int, weight: float, orders: int) -> None:
    """Ask for `weight` of equity in asset `i`, after the first `orders` orders of the run."""
    asset = sim.assets[i]
    if asset.target == asset.target and asset.target_bar < sim.bar:
        drop_target(sim, i, Step.REPLACED, Cause.NEWER_TARGET)
    if weight == 0 and asset.units == 0 and orders == 0:
        asset.target = math.nan
        return
    asset.target, asset.target_bar, asset.target_after = weight, sim.bar, orders
    sim.has_targets = True


@rule
def drop_target(sim: Any, i: int, step: int, cause: int) -> None:
    asset = sim.assets[i]
    if asset.target == asset.target:
        log(sim, i, -2 - asset.target_bar, step, cause, math.nan)
        asset.target = math.nan


@inlined
def request_targets(sim: Any, n: int, funds: float) -> bool:
    """Trade each asset that has a price towards its target share of `funds`.

    Returns whether any is waiting for an earlier order of this moment to fill.

    Sorting reductions from openings first, without a branch, spares the processor a wrong guess
    on every other asset.
    """
    waiting = deferred = False
    queue, reductions, openings = sim.queue, 0, n
    for i in range(n):
        asset = sim.assets[i]
        if asset.target != asset.target:
            continue
        if asset.delisted:
            drop_target(sim, i, Step.REFUSED, Cause.DELISTED)
        elif not asset.trades:
            waiting = True
        elif asset.queued != 0:
            waiting = deferred = True
        elif n == 1:
            waiting = _trade(sim, i, _wanted(sim, i, funds))
        else:
            asset.wanted = _wanted(sim, i, funds)
            reduces = asset.wanted * asset.units < 0
            queue[reductions] = queue[openings] = i
            reductions += reduces
            openings += not reduces
    for k in range(reductions + openings - n):
        i = queue[k if k < reductions else k - reductions + n]
        waiting |= _trade(sim, i, sim.assets[i].wanted)
    sim.has_targets = waiting
    return deferred


@inlined
def _wanted(sim: Any, i: int, funds: float) -> float:
    asset = sim.assets[i]
    quote(sim, asset)
    units, held = funds * (asset.target / asset.price), asset.units
    if asset.whole_units:
        if units != 0 and whole(units) == 0 and held == 0:
            drop_target(sim, i, Step.REFUSED, Cause.WHOLE_UNITS)
        units = whole(units)
    return units - held


@inlined
def _trade(sim: Any, i: int, wanted: float) -> bool:
    """Returns whether the target keeps working."""
    asset = sim.assets[i]
    if abs(wanted) > abs(asset.units) * DUST:
        if request(sim, i, wanted, math.nan, -2 - asset.target_bar, Kind.TARGET) != 0:
            asset.target_after = _LAST  # it has had its turn, and holds up no later order
            return True
    asset.target = math.nan
    return False
