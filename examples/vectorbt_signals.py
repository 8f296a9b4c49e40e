"""vectorbt's signals in, and a vectorbt portfolio out."""

import vectorbt as vbt

import fincli

if __name__ == "__main__":
    market = fincli.load("NASDAQ")
    close = market.close["NASDAQ"]
    fast, slow = vbt.MA.run(close, 20), vbt.MA.run(close, 100)
    signals = fincli.Signals(fast.ma_crossed_above(slow), fast.ma_crossed_below(slow))
    result = fincli.run(signals, market)
    print(f"{result.to_vectorbt().trades.count()} trades; books differ by {result.verify():.1e}")
    print(f"Sharpe {result.metrics.sharpe:.2f}")
