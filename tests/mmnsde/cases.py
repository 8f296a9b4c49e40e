"""A market and settings that these tests share."""

import numpy as np
import pandas as pd

from fincli.data.market import Market

QUICK = {"horizon": 3, "epochs": 1, "epoch_size": 256, "width": 4, "hidden": 4}


def correlated(rho, bars=400):
    """A and B have correlation `rho`, and C none with either. Each deviates by 2% a bar."""
    first, second, third = np.random.default_rng(0).standard_normal((3, bars))
    moves = {"A": first, "B": rho * first + np.sqrt(1 - rho**2) * second, "C": third}
    times = pd.bdate_range("2020-01-01", periods=bars)

    def frame(own):
        close = 100 * np.exp(0.02 * own.cumsum())
        return pd.DataFrame(dict.fromkeys(("open", "high", "low", "close"), close), times)

    return Market.from_frames({asset: frame(own) for asset, own in moves.items()})
