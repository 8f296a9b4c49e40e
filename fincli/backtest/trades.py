"""Round trips: each stretch from opening a position to being flat again."""

import numpy as np
import pandas as pd

from fincli.backtest.core.state import Action
from fincli.backtest.records import fill_bars, text
from fincli.backtest.simulation import Simulation


def marks(simulation: Simulation) -> np.ndarray:
    """The latest price at each close of the traded window, restated for splits since."""
    prices, rows = simulation.market.bars.close, simulation.rows
    if not np.isnan(prices[rows]).any():
        return prices[rows]
    for opens in simulation.arrays["open"].swapaxes(0, 1)[::-1]:  # of a bar still in progress
        prices = np.where(np.isnan(prices), opens, prices)
    factors = simulation.split_factors
    scale = 1.0 if factors is None else factors
    return (pd.DataFrame(prices * scale).ffill().to_numpy() / scale)[rows]


def dividends(simulation: Simulation) -> pd.DataFrame:
    """The dividends received (negative when paid by a short): bar, asset, amount."""
    actions = simulation.actions
    paid = actions[(actions["kind"] == Action.DIVIDEND) & (actions["units"] != 0)]
    amount = paid["units"] * paid["value"]
    return pd.DataFrame({"bar": paid["due"] // 2, "asset": paid["asset"], "amount": amount})


class RoundTrips:
    """A run's fills by asset, then time, cut wherever a position returned to zero."""

    def __init__(self, simulation: Simulation) -> None:
        self._simulation = simulation
        # A stable sort of narrow integers is a radix sort, in linear time.
        narrow = np.min_scalar_type(len(simulation.assets))
        self._order = np.argsort(simulation.fills["asset"].astype(narrow), kind="stable")
        self._fills = fills = simulation.fills.take(self._order)
        self._begins = np.ones(len(fills), bool)
        self._begins[1:] = fills["flat"][:-1] | (np.diff(fills["asset"]) != 0)
        self._factors = simulation.split_factors
        self._units = fills["quantity"] / self._factor(fills["bar"], fills["asset"])

    def _factor(self, bars: np.ndarray | int, assets: np.ndarray) -> np.ndarray | float:
        return 1.0 if self._factors is None else self._factors[bars, assets]

    def positions(self) -> np.ndarray:
        """Units held at each close of the traded window, [bars, assets]."""
        simulation, fills, rows = self._simulation, self._fills, self._simulation.rows
        held = pd.Series(self._units).groupby(np.cumsum(self._begins)).cumsum().to_numpy()
        # Fills are sorted, so the latest fill of an asset so far is a running maximum.
        latest = np.zeros((rows.stop - rows.start, len(simulation.assets)), np.int64)
        np.maximum.at(latest, (fills["bar"] - rows.start, fills["asset"]), np.arange(len(held)) + 1)
        table = np.append(0.0, np.where(fills["flat"], 0.0, held))[np.maximum.accumulate(latest)]
        return table if self._factors is None else table * self._factors[rows]

    def table(self) -> pd.DataFrame:
        """One row a round trip. Units and prices are in the shares of its last bar.

        Profit is after fees and dividends, before financing. An open trade is marked to market.
        """
        simulation, fills, market = self._simulation, self._fills, self._simulation.market
        starts = np.flatnonzero(self._begins)
        ends = np.append(starts[1:], len(fills))[: len(starts)] - 1
        asset, closed, opens = fills["asset"][starts], fills["flat"][ends], fills["opens"]
        own_bars = fill_bars(simulation)[self._order]
        last = np.where(closed, fills["bar"][ends], simulation.sim["bar"])
        factor = self._factor(last, asset)

        def total(values: np.ndarray) -> np.ndarray:
            return np.add.reduceat(values, starts)

        value, side = fills["quantity"] * fills["price"], np.sign(fills["quantity"][starts])
        state = simulation.assets[asset]
        still_held = np.where(closed, 0.0, state["units"] * state["price"])
        quantity = side * total(self._units * opens) * factor
        entry = side * total(value * opens)
        exit_ = side * (still_held - total(value * ~opens))
        fees = total(fills["fee"])
        profit = side * (exit_ - entry) - fees + self._dividends(asset, fills["bar"][starts])
        table = pd.DataFrame(
            {
                "asset": text(asset, market.assets),
                "side": text((side > 0).astype(int), ("short", "long")),
                "entry_time": market.times[own_bars[starts]],
                "exit_time": market.times[own_bars[ends]].where(closed),
                "quantity": quantity,
                "entry_price": entry / quantity,
                "exit_price": exit_ / quantity,
                "fees": fees,
                "profit": profit,
                "return": profit / entry,
                "bars": last - fills["bar"][starts],
            }
        )
        return table.take(np.argsort(self._order[starts])).reset_index(drop=True)

    def _dividends(self, asset: np.ndarray, entered: np.ndarray) -> np.ndarray:
        paid, bars = dividends(self._simulation), len(self._simulation.market)
        keys = asset.astype(np.int64) * bars + entered
        trade = np.searchsorted(keys, paid["asset"].astype(np.int64) * bars + paid["bar"]) - 1
        return np.bincount(trade, paid["amount"], minlength=len(keys))
