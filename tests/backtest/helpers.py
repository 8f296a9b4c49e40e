import numpy as np
import pandas as pd

from fincli import Broker, Market, Strategy
from fincli.backtest.engine import replay

FREE = {"cash": 10_000, "fee": 0, "slippage": 0, "margin_rate": 0, "borrow_rate": 0}
GAP = (np.nan,) * 4


def frame(bars, start="2023-10-02", freq="B", volume=1e6):
    """A bar is a price, or (open, high, low, close). The default start is a Monday."""
    rows = [bar if isinstance(bar, tuple) else (bar,) * 4 for bar in bars]
    index = pd.date_range(start, periods=len(rows), freq=freq)
    table = pd.DataFrame(rows, index, ["open", "high", "low", "close"], dtype=float)
    return table.assign(volume=volume).dropna(subset="close")


def market(bars, actions=None, **options):
    by_asset = bars if isinstance(bars, dict) else {"A": bars}
    frames = {name: frame(each, **options) for name, each in by_asset.items()}
    if actions is not None:
        actions = pd.DataFrame(actions, columns=["date", "asset", "kind", "value"])
    return Market.from_frames(frames, actions=actions)


def random_market(seed, bars=60, assets=3, volatility=0.03, holes=0.0):
    rng = np.random.default_rng(seed)
    frames = {}
    for i in range(assets):
        gap, body = rng.normal(0, volatility, (2, bars))
        close = 100 * np.exp(np.cumsum(gap / 2 + body))
        open_ = close / np.exp(body)
        up, down = np.exp(np.abs(rng.normal(0, volatility / 2, (2, bars))))
        rows = zip(
            open_, np.fmax(open_, close) * up, np.fmin(open_, close) / down, close, strict=True
        )
        table = frame(list(rows), volume=rng.integers(100, 2000, bars))
        frames["ABCDEFGH"[i]] = table[(rng.random(bars) >= holes) | (i == 0)]
    return Market.from_frames(frames)


def script(*steps):
    """A strategy that calls `steps[k](ctx)` at bar k; None does nothing."""

    class Script(Strategy):
        def on_bar(self, ctx):
            if ctx.index < len(steps) and steps[ctx.index]:
                steps[ctx.index](ctx)

    return Script()


class Table(Strategy):
    values: object

    def weights(self, market):
        table = np.full(market.bars.close.shape, np.nan)
        given = np.reshape(self.values, (len(self.values), -1))
        table[: len(given)] = given
        return table


def play(bars, *steps, **terms):
    """Run scripted steps with no costs unless `terms` add them."""
    prices = bars if isinstance(bars, Market) else market(bars)
    return replay(script(*steps), prices, Broker(**FREE | terms))


def hold(bars, *weights, **terms):
    """Run rows of target weights with no costs unless `terms` add them."""
    prices = bars if isinstance(bars, Market) else market(bars)
    return replay(Table(values=weights), prices, Broker(**FREE | terms))


def fills(result):
    """(quantity, price) of each fill."""
    return result.fills[["quantity", "price"]].to_numpy()


def steps(result, order_id):
    life = result.orders[result.orders["order_id"] == order_id]
    return list(life["event"])


def assert_fills(result, *expected):
    np.testing.assert_allclose(fills(result), np.reshape(expected, (-1, 2)), rtol=1e-9)


class Side:
    """A case written for longs, and for shorts its reflection in the price 100."""

    def __init__(self, sign):
        self.sign = sign

    def price(self, price):
        return 100 + self.sign * (price - 100)

    def bars(self, *bars):
        def reflect(bar):
            if not isinstance(bar, tuple):
                return self.price(bar)
            open_, high, low, close = map(self.price, bar)
            return open_, max(high, low), min(high, low), close

        return [reflect(bar) for bar in bars]

    def order(self, ctx, quantity, **terms):
        prices = ("limit", "stop", "stop_loss", "take_profit")
        terms = {k: self.price(v) if k in prices else v for k, v in terms.items()}
        return ctx.order("A", self.sign * quantity, **terms)

    def orders(self, quantity, **terms):
        return lambda ctx: self.order(ctx, quantity, **terms)

    def assert_fills(self, result, *expected):
        assert_fills(result, *[(self.sign * q, self.price(p)) for q, p in expected])
