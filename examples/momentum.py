"""Whole-history: hold the assets that have risen over the last `window` bars."""

import fincli


class Momentum(fincli.Strategy):
    window: int = 120

    def weights(self, market):
        rising = market.adjusted().close.pct_change(self.window) > 0
        return rising / len(market.assets)


if __name__ == "__main__":
    result = fincli.run(Momentum(), fincli.load("NASDAQ"), start="2000-01-01")
    print(f"Sharpe {result.metrics.sharpe:.2f}")
