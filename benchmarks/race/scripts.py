"""W5 as a peer's user would write it: `python -m race.scripts LIBRARY FILE SLIPPAGE`.

Each reads a file, trades fincli's `sma-cross` with its defaults and prints its figures as JSON.
Imports are part of the time, so each script makes only its own.
"""

import json
import sys

FAST, SLOW, CASH, FEE, PERIODS = 20, 50, 1e9, 0.001, 252


def vectorbt(path: str, slippage: float) -> tuple[float, float, float]:
    import pandas as pd
    import vectorbt as vbt

    frame = pd.read_csv(path, index_col=0, parse_dates=True)
    close = frame["close"]
    above = (close.rolling(FAST).mean() > close.rolling(SLOW).mean()).shift(fill_value=False)
    # from_signals would compile anew in every process; from_orders is cached on disk.
    size = above.astype(float).where(above != above.shift(fill_value=False))
    terms = {"init_cash": CASH, "fees": FEE, "slippage": slippage}
    portfolio = vbt.Portfolio.from_orders(
        close, size, "targetpercent", price=frame["open"], **terms
    )
    returns = portfolio.returns().vbt.returns(freq="1D", year_freq=f"{PERIODS}D")
    return returns.total(), returns.sharpe_ratio(), -returns.max_drawdown()


def raptorbt(path: str, slippage: float) -> tuple[float, float, float]:
    import numpy as np
    import raptorbt as rbt

    dates, *columns = np.loadtxt(path, str, delimiter=",", skiprows=1, unpack=True)
    bars = [column.astype(float) for column in columns]
    above = rbt.sma(bars[3], FAST) > rbt.sma(bars[3], SLOW)
    config = rbt.BacktestConfig(
        CASH, FEE, slippage, fill_timing="next_bar_open", periods_per_year=PERIODS
    )
    stamps = dates.astype("datetime64[ns]").astype(np.int64)
    crossed = np.diff(above, prepend=False)
    signals = crossed & above, crossed & ~above
    read = rbt.run_single_backtest(stamps, *bars, *signals, config=config).metrics
    return read.total_return_pct / 100, read.sharpe_ratio, read.max_drawdown_pct / 100


def backtesting(path: str, slippage: float) -> tuple[float, None, float]:
    import pandas as pd
    from backtesting import Backtest, Strategy

    frame = pd.read_csv(path, index_col=0, parse_dates=True).rename(columns=str.title)
    above = (frame["Close"].rolling(FAST).mean() > frame["Close"].rolling(SLOW).mean()).tolist()

    class Cross(Strategy):
        def init(self) -> None:
            """The averages are already worked out."""

        def next(self) -> None:
            if not above[len(self.data) - 1]:
                self.position.close()
            elif not self.position:
                self.buy()

    stats = Backtest(frame, Cross, cash=CASH, commission=FEE, spread=slippage).run()
    return stats["Return [%]"] / 100, None, -stats["Max. Drawdown [%]"] / 100


if __name__ == "__main__":
    library, path, slippage = sys.argv[1:]
    figures = globals()[library](path, float(slippage))
    print(json.dumps(dict(zip(("total_return", "sharpe", "drawdown"), figures, strict=True))))
