"""The rows of one modality, indexed by the first bar that may use each."""

from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
import pandas as pd

from fincli.errors import FincliError

_INSTANT, _DATE = "datetime64[ns, UTC]", "datetime64[ns]"
MODALITIES: dict[str, dict[str, object]] = {
    "news": {"published_at": _INSTANT, "asset": str, "text": str},
    "fundamentals": {
        "published_at": _INSTANT, "asset": str, "concept": str, "value": float,
        "period_start": _DATE, "period_end": _DATE, "unit": str, "form": str,
    },
    "audio": {"published_at": _INSTANT, "asset": str, "path": str, "text": str},
    "books": {
        "time": _INSTANT, "asset": str,
        "bid_price_1": float, "bid_size_1": float, "ask_price_1": float, "ask_size_1": float,
    },
    "trades": {"time": _INSTANT, "asset": str, "price": float, "size": float, "side": float},
}  # fmt: skip


@cache
def empty(modality: str, bar_type: object) -> pd.DataFrame:
    types = {**MODALITIES[modality], "bar": bar_type}
    return pd.DataFrame({name: pd.Series(dtype=kind) for name, kind in types.items()})


@dataclass(frozen=True, eq=False)
class Items:
    table: pd.DataFrame
    rows: np.ndarray  # ascending: the market row of each item's `bar`

    @classmethod
    def of(cls, table: pd.DataFrame, rows: np.ndarray) -> "Items":
        if (rows < 0).any():
            bar = table["bar"].iloc[int(rows.argmin())]
            raise FincliError(f"An item's bar is {bar}; it must be one of the market's times.")
        if (rows[1:] < rows[:-1]).any():
            order = np.argsort(rows, kind="stable")
            table, rows = table.iloc[order], rows[order]
        return cls(table.reset_index(drop=True), rows)

    def head(self, n: int) -> "Items":
        stop = np.searchsorted(self.rows, n)
        return Items(self.table.iloc[:stop], self.rows[:stop])

    def between(self, first: int, last: int, asset: str | None) -> pd.DataFrame:
        """The items of rows `first` to `last`, inclusive."""
        items = self if asset is None else self._of_asset(asset)
        start, stop = items.rows.searchsorted((first, last + 1))
        return items.table.iloc[start:stop]

    @cached_property
    def _by_asset(self) -> dict[str, "Items"]:
        return {}

    def _of_asset(self, asset: str) -> "Items":
        if asset not in self._by_asset:
            own = (self.table["asset"] == asset).to_numpy()
            self._by_asset[asset] = self if own.all() else Items(self.table[own], self.rows[own])
        return self._by_asset[asset]
