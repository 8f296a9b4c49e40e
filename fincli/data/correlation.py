"""How assets have moved together, for sizing and for joint sample paths."""

import numpy as np

from fincli.data.market import Market

LOOKBACK, REFRESH = 252, 21
"""Rows behind a correlation matrix, and rows that it serves in a backtest."""


def recent_correlation(market: Market, returns: np.ndarray, row: int) -> np.ndarray:
    """`correlation` as known at the close of `row`, from `returns` on the market's rows."""
    past = slice(max(row + 1 - LOOKBACK, 0), row + 1)
    return correlation(returns[past], market.days[past] if market.mixed else None)


def correlation(returns: np.ndarray, days: np.ndarray | None = None) -> np.ndarray:
    """The correlation of `returns` [n, N], shrunk towards one common correlation.

    The prior counts as N + 20 rows, which keeps the matrix well conditioned with more assets than
    rows. Shrinking to zero instead would hide the market's risk. `days` sums the rows of each
    day first, for assets that close at different times.
    """
    seen, values = ~np.isnan(returns), np.nan_to_num(returns)
    if days is not None:
        firsts = np.unique(days, return_index=True)[1]
        seen, values = np.logical_or.reduceat(seen, firsts), np.add.reduceat(values, firsts)
    size, assets = np.linalg.norm(values, axis=0), values.shape[1]
    scores, moving = values / np.where(size > 0, size, 1), np.count_nonzero(size)
    sample = scores.T @ scores
    common = np.clip((sample.sum() - moving) / max(moving * (moving - 1), 1), 0, 0.9)
    rows = seen.sum(axis=0)
    own = np.sqrt(rows / (rows + assets + 20))
    prior = np.sqrt(1 - own**2)
    shrunk = np.outer(own, own) * sample + np.outer(prior, prior) * common
    np.fill_diagonal(shrunk, 1)
    return shrunk
