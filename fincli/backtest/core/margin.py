"""Maintenance margin and liquidation."""

import math
from typing import Any

from fincli.backtest.core.blotter import cancel_all
from fincli.backtest.core.costs import fill_price, quote
from fincli.backtest.core.jit import inlined, rule
from fincli.backtest.core.ledger import book, equity
from fincli.backtest.core.state import NONE, Cause, Kind, Step
from fincli.backtest.core.targets import drop_target


@inlined
def borrows(sim: Any) -> bool:
    """Whether a margin call is possible at all: longs that are paid for cannot be called."""
    return sim.short != 0 or sim.cash <= 0


@inlined
def cushion(sim: Any) -> float:
    """Equity above the maintenance margin."""
    return equity(sim) - sim.maintenance * (sim.long + sim.short)


@inlined
def is_safe(sim: Any, n: int) -> bool:
    """Whether a cushion is left with every position at this bar's adverse extreme."""
    if not borrows(sim):
        return True
    left = sim.cash
    for i in range(n):
        asset = sim.assets[i]
        extreme = adverse_extreme(sim, n, i)
        left += _margin_units(sim, asset) * (extreme if extreme == extreme else asset.price)
    return left > 0


@inlined
def adverse_extreme(sim: Any, n: int, i: int) -> float:
    cell = sim.bar * n + i
    return sim.low[cell] if sim.assets[i].units > 0 else sim.high[cell]


@inlined
def _margin_units(sim: Any, asset: Any) -> float:
    """What a rise of 1 in the asset's price adds to the cushion."""
    return asset.units - sim.maintenance * abs(asset.units)


@rule
def call_point(sim: Any) -> float:
    """The share of the way to the assets' goals at which the cushion is gone; over 1 if never."""
    change = 0.0
    for i in range(sim.n_assets):
        asset = sim.assets[i]
        change += _margin_units(sim, asset) * (asset.goal - asset.price)
    left = cushion(sim)
    if left + change > 0 or change >= 0:
        return math.inf
    return left / -change if left > 0 else 0.0


@rule
def move(sim: Any, share: float) -> None:
    """Move every price `share` of the way to its goal."""
    sim.long = sim.short = 0.0
    for i in range(sim.n_assets):
        asset = sim.assets[i]
        asset.price = asset.goal if share == 1 else asset.price + share * (asset.goal - asset.price)
        value = asset.units * asset.price
        sim.long += value if value > 0 else 0.0
        sim.short -= value if value < 0 else 0.0


@rule
def liquidate(sim: Any, blotter: Any) -> None:
    """Cancel everything and close every position: now, or at its next price if it has none."""
    called = False
    for i in range(sim.n_assets):
        asset = sim.assets[i]
        drop_target(sim, i, Step.CANCELLED, Cause.LIQUIDATION)
        called |= asset.units != 0 and not asset.forced
        asset.forced = asset.units != 0
    if blotter is not None:
        cancel_all(sim, NONE, Cause.LIQUIDATION)
    sim.liquidations += called
    close_forced(sim)
    sim.ruined = equity(sim) <= 0


@rule
def close_forced(sim: Any) -> None:
    sim.has_forced = False
    for i in range(sim.n_assets):
        asset = sim.assets[i]
        if asset.forced and asset.trades and asset.units != 0:
            quote(sim, asset)
            price = fill_price(sim, asset, -asset.units, math.nan)
            book(sim, i, -asset.units, price, NONE, Kind.LIQUIDATION, False)
        asset.forced &= asset.units != 0
        sim.has_forced |= asset.forced
