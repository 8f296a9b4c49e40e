"""Compiled: an average cross with a trailing stop. Without the decorator it is plain Python."""

import fincli


class Cross(fincli.Strategy):
    fast: int = 20
    slow: int = 100
    above: bool = False

    @fincli.compiled
    def on_bar(self, ctx):
        above = ctx.sma(0, self.fast) > ctx.sma(0, self.slow)
        if above and not self.above:
            ctx.order(0, ctx.equity / ctx.price(0), trailing_loss=0.1)
        elif self.above and not above:
            ctx.target(0, 0.0)
        self.above = above


if __name__ == "__main__":
    result = fincli.run(Cross(), fincli.load("NASDAQ"))
    print(f"Sharpe {result.metrics.sharpe:.2f}")
