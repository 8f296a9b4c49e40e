"""Event-driven: buy a new high with a stop-loss and a take-profit, risking 1% of equity."""

import fincli


class Breakout(fincli.Strategy):
    window: int = 50
    risk: float = 0.01

    def on_bar(self, ctx):
        for asset in ctx.assets:
            high, swing = ctx.highest(asset, self.window), ctx.atr(asset, 14)
            if ctx.position(asset) == 0 and high > 3 * swing:  # False while they are NaN
                units = self.risk * ctx.equity / (3 * swing)
                exits = {"stop_loss": high - 3 * swing, "take_profit": high + 6 * swing}
                ctx.order(asset, units, stop=high, until="day", **exits)


if __name__ == "__main__":
    result = fincli.run(Breakout(), fincli.load("NASDAQ"))
    print(result.trades.tail())
    print(f"Sharpe {result.metrics.sharpe:.2f}")
