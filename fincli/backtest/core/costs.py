"""The price that an order pays, and its fee."""

import math
from statistics import NormalDist
from typing import Any

import numpy as np

from fincli.backtest.core.jit import inlined

_BITS = 11  # few enough quantiles to stay in the processor's first cache
_GAUSSIAN = np.array([NormalDist().inv_cdf((k + 0.5) / 2**_BITS) for k in range(2**_BITS)], "f4")


@inlined
def quote(sim: Any, asset: Any) -> None:
    """Set what a buyer and a seller pay on this bar, as multiples of the asset's price.

    The draw is one of 2,048 equally likely normal quantiles, picked by a SplitMix64 hash.
    """
    bits = np.uint64(asset.key ^ (asset.stamp if sim.mixed else sim.stamps[sim.bar]))
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    noise = asset.slippage * _GAUSSIAN[bits >> np.uint64(64 - _BITS)]
    asset.middle = 1.0 if sim.adverse else 1.0 + noise
    asset.width = 0.5 * asset.spread + (abs(noise) if sim.adverse else 0.0)


@inlined
def fill_price(sim: Any, asset: Any, quantity: float, limit: float) -> float:
    """The asset's price after its `quote` and impact; never worse than `limit`."""
    side = math.copysign(1.0, quantity)
    multiple = asset.middle + math.copysign(asset.width, quantity)
    if sim.by_volume and asset.impact > 0:
        share = abs(quantity) / asset.volume if asset.volume > 0 else 1.0
        multiple = max(multiple + side * asset.impact * math.sqrt(share), 0.0)
    price = asset.price * multiple
    return limit if side * (price - limit) > 0 else price


@inlined
def fee(asset: Any, quantity: float, price: float) -> float:
    charge = abs(quantity) * (price * asset.fee + asset.unit_fee)
    return charge if charge > asset.min_fee else asset.min_fee
