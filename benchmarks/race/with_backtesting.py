"""backtesting.py."""

import warnings

import backtesting
import pandas as pd

from race.workloads import CASH, FAST, FEE, SLOW, STAKE, STOP, Data, Figures, Run

warnings.filterwarnings("ignore", "Some trades remain open")


class Cross(backtesting.Strategy):
    def init(self) -> None:
        # A list is read much faster than the library's own indicator arrays.
        self.closes = self.data.Close.tolist()
        close = pd.Series(self.closes)
        self.above = (close.rolling(FAST).mean() > close.rolling(SLOW).mean()).tolist()
        self.was_above = False

    def next(self) -> None:
        bar = len(self.data) - 1
        above = self.above[bar]
        if above != self.was_above:
            self.was_above = above
            if above:
                price = self.closes[bar]
                self.buy(size=round(STAKE * self.equity / price), sl=price * STOP)
            else:
                self.position.close()


def callback(data: Data, slippage: float) -> Run:
    frame = data.frame().rename(columns=str.title)
    test = backtesting.Backtest(frame, Cross, cash=CASH, commission=FEE, spread=slippage)

    def run() -> Figures:
        stats = test.run()  # Its Sharpe ratio is of compounded daily returns.
        return Figures(stats["Return [%]"] / 100, None, -stats["Max. Drawdown [%]"] / 100)

    return run
