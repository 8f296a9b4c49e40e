import numpy as np
import pandas as pd
import pytest

import fincli
from fincli import FincliError, Market
from fincli.strategies.rules import KdjRsi, Macd, SmaCross, Zmr
from tests.strategies.markets import FREE, actions, dates, of_closes, walk

BARS = walk(300, seed=3)
RULES = [
    SmaCross(fast=5, slow=20),
    Macd(),
    Macd(fast=5, slow=14, history=15),
    KdjRsi(low=50, high=50),
    KdjRsi(low=50, high=50, history=15),
    Zmr(threshold=1.2),
]


def held(rule, frames, asset="A", **options):
    """The side of the position after each of the asset's bars."""
    market = Market.from_frames(frames, **options)
    return np.sign(fincli.run(rule, market, FREE).positions[asset][frames[asset].index])


def latched(signal):
    return pd.Series(signal, BARS.index).replace(0, np.nan).ffill().clip(lower=0).fillna(0)


def cross(gap):
    return ((gap > 0) & (gap.shift() < 0)) * 1 - ((gap < 0) & (gap.shift() > 0))


def macd_gap(close, fast, slow, warm_up):
    def ema(values, span):
        return values.ewm(span=span, adjust=False, min_periods=span * warm_up).mean()

    line = ema(close, fast) - ema(close, slow)
    return line - ema(line, 9)


def kdj_rsi(bars, rsi):
    low, high = bars["low"].rolling(9).min(), bars["high"].rolling(9).max()
    k = ((bars["close"] - low) / (high - low)).rolling(3).mean()
    d = k.rolling(3).mean()
    turn = cross(3 * k - 2 * d - d)
    return turn.where(((turn > 0) & (rsi < 50)) | ((turn < 0) & (rsi > 50)), 0)


def afresh(signal):
    """The last signal of each window of 15 bars."""
    return [0] * 14 + [signal(BARS.iloc[t - 15 : t]).iloc[-1] for t in range(15, len(BARS) + 1)]


def rsi(close, smooth):
    change = close.diff().iloc[1:]
    return (100 * smooth(change.clip(lower=0)) / smooth(change.abs())).reindex(close.index)


def wilder(values):
    seeded = pd.concat([values.iloc[:14].expanding().mean().iloc[-1:], values.iloc[14:]])
    return seeded.ewm(alpha=1 / 14, adjust=False).mean()


def zmr(close):
    score = (close - close.rolling(20).mean()) / close.rolling(20).std()
    return (score < -1.2) * 1 - (score > 1.2)


REFERENCES = [
    lambda: np.sign(BARS.close.rolling(5).mean() - BARS.close.rolling(20).mean()),
    lambda: cross(macd_gap(BARS.close, 12, 26, warm_up=True)),
    lambda: afresh(lambda bars: cross(macd_gap(bars.close, 5, 14, warm_up=False))),
    lambda: kdj_rsi(BARS, rsi(BARS.close, wilder)),
    lambda: afresh(
        lambda bars: kdj_rsi(bars, rsi(bars.close, lambda x: x.ewm(alpha=1 / 14).mean()))
    ),
    lambda: zmr(BARS.close),
]


@pytest.mark.parametrize(("rule", "reference"), list(zip(RULES, REFERENCES, strict=True)))
def test_positions_equal_a_plain_pandas_version(rule, reference):
    expected = latched(reference())
    assert expected.diff().abs().sum() >= 6
    np.testing.assert_array_equal(held(rule, {"A": BARS}), expected)


@pytest.mark.parametrize("rule", RULES)
def test_other_assets_and_missing_bars_change_no_signal(rule):
    own = BARS.iloc[np.r_[20:100, 110:200, 201:280]]
    np.testing.assert_array_equal(held(rule, {"B": walk(300), "A": own}), held(rule, {"A": own}))


@pytest.mark.parametrize("rule", RULES)
def test_a_split_changes_no_signal(rule):
    quoted = BARS.copy()
    quoted.iloc[150:, :4] /= 7
    split = held(rule, {"A": quoted}, actions=actions((150, "A", "split", 7)))
    np.testing.assert_array_equal(split, held(rule, {"A": BARS}))


@pytest.mark.parametrize("rule", RULES)
def test_flat_prices_give_no_signal(rule):
    assert fincli.run(rule, of_closes(A=[0.1] * 200)).fills.empty


def test_averages_that_tie_only_in_exact_arithmetic_do_not_cross():
    cycle = of_closes(A=[10.1, 10.2, 10.7, 10.3] * 50)
    assert fincli.run(SmaCross(fast=4, slow=12, short=True), cycle).fills.empty


def test_short_reverses_on_a_sell_signal_and_size_scales():
    market = of_closes(A=[10, 11, 12, 11, 10, 11])
    weights = SmaCross(fast=1, slow=2, short=True, size=0.5).weights(market)
    np.testing.assert_array_equal(weights[:, 0], [np.nan, 0.5, np.nan, -0.5, np.nan, 0.5])


def test_sma_cross_joins_a_trend_that_began_before_the_start():
    market = of_closes(A=[10, 11, 12, 13, 14])
    result = fincli.run(SmaCross(fast=1, slow=2), market, FREE, start=dates(4)[3])
    assert result.fills["price"].tolist() == [13]


def test_top_up_spends_spare_cash_when_the_signal_repeats():
    market = of_closes(A=[100, 90, 70, 50])
    broker = fincli.Broker.paper(cash=150, fee=0, slippage=0, leverage=1, whole_units=True)
    for top_up, prices in ((False, [90]), (True, [90, 50])):
        rule = Zmr(window=2, threshold=0.5, top_up=top_up)
        assert fincli.run(rule, market, broker).fills["price"].tolist() == prices


@pytest.mark.parametrize("rule", RULES)
def test_too_short_a_history_is_said(rule):
    assert "never had enough bars of A" in fincli.run(rule, of_closes(A=[1, 2, 3])).notes[0]


@pytest.mark.parametrize(
    ("rule", "settings", "message"),
    [
        (SmaCross, {"fast": 50, "slow": 20}, "fast of sma-cross is 50; it must be less than slow"),
        (SmaCross, {"fast": 0}, "whole number of bars"),
        (Macd, {"history": 2}, "history of macd is 2"),
        (KdjRsi, {"high": 170}, "from 0 to 100"),
        (KdjRsi, {"history": 13}, "14 or more"),
        (Zmr, {"threshold": np.nan}, "threshold of zmr is nan"),
    ],
)
def test_bad_settings_are_refused(rule, settings, message):
    with pytest.raises(FincliError, match=message):
        rule(**settings)
