"""The price that an order pays, and its fee."""

import math
from statistics import NormalDist
from typing import Any

import numpy as np

from fincli.backtest.core.jit import inlined

_BITS = 12
_GAUSSIAN = np.array([NormalDist().inv_cdf((k + 0.5) / 2**_BITS) for k in range(2**_BITS)])


@inlined
def _draw(key: int, stamp: int) -> float:
    """One of 4,096 equally likely standard normal quantiles, picked by a SplitMix64 hash."""
    bits = np.uint64(key) ^ np.uint64(stamp)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return _GAUSSIAN[bits >> np.uint64(64 - _BITS)]


@inlined
def fill_price(sim: Any, asset: Any, quantity: float, limit: float) -> float:
    """The asset's price after slippage, half the spread and impact; never worse than `limit`."""
    side = math.copysign(1.0, quantity)
    noise = asset.slippage * _draw(asset.key, asset.stamp if sim.mixed else sim.stamps[sim.bar])
    shift = (
        side * (0.5 * asset.spread + abs(noise))
        if sim.adverse
        else (side * 0.5 * asset.spread + noise)
    )
    if sim.by_volume and asset.impact > 0:
        share = abs(quantity) / asset.volume if asset.volume > 0 else 1.0
        shift = max(shift + side * asset.impact * math.sqrt(share), -1.0)
    price = asset.price * (1.0 + shift)
    return limit if side * (price - limit) > 0 else price


@inlined
def fee(asset: Any, quantity: float, price: float) -> float:
    charge = abs(quantity) * (price * asset.fee + asset.unit_fee)
    return charge if charge > asset.min_fee else asset.min_fee
