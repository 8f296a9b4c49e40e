import numpy as np
import pandas as pd
import pytest

from fincli.data.market import Market
from fincli.models import features
from fincli.models.windows import WARM_UP, Windows
from tests.models.cases import altered, frames, market_of


def feature(windows, name):
    return windows.values[:, features.NAMES.index(name)]


@pytest.mark.parametrize("cut", [2, 21, 70, 333])
def test_features_never_read_a_later_bar(cut):
    market = market_of()
    whole = Windows(market, 20)
    for other in (market.head(cut), altered(market, cut)):
        windows = Windows(other, 20)
        np.testing.assert_array_equal(windows.values[:cut], whole.values[:cut])
        np.testing.assert_array_equal(windows.scale[:cut], whole.scale[:cut])


def test_features_ignore_the_units_of_price_and_volume():
    frame = frames(1500)["SIM1"]
    plain, scaled = (
        Windows(Market.from_frames({"A": frame * factor}), 20)
        for factor in (1, [1e-6, 1e-6, 1e-6, 1e-6, 1e3])
    )
    np.testing.assert_allclose(plain.values, scaled.values, atol=1e-5)
    assert (plain.values[100:].std(0) > 0).all()


def test_the_scale_equals_pandas_weighted_means():
    market = market_of()
    squares = np.log(market.close["SIM1"]).diff() ** 2
    variance = 0.6 * squares.ewm(halflife=12).mean() + 0.4 * squares.ewm(halflife=100).mean()
    np.testing.assert_allclose(Windows(market, 20).scale, np.sqrt(variance))


def test_the_weekly_feature_marks_the_eve_of_a_wild_weekday():
    days = pd.date_range("2020-01-01", periods=700)
    moves = np.random.default_rng(0).normal(size=700) * np.where(days.day_of_week == 2, 0.03, 0.01)
    market = Market.from_frames({"X-USD": pd.DataFrame({"close": np.exp(moves.cumsum())}, days)})
    by_day = pd.Series(feature(Windows(market, 20), "week_ago")).groupby(days.day_of_week).mean()
    assert by_day.idxmax() == 1 and by_day[1] > by_day.drop(1).max() + 1


def test_labels_stop_at_the_split_and_at_the_assets_last_bar():
    market = market_of(100, assets=2)
    windows = Windows(market, 20)
    examples = windows.examples(slice(0, 70))
    assert list(windows.row[examples.samples]) == 2 * list(range(WARM_UP, 69))
    future = examples.batch(np.array([47]), horizon=4)["future"][0]  # Row 67 of the first asset.
    returns = np.diff(np.log(market.bars.close[67:70, 0]))
    np.testing.assert_allclose(future, [*returns, np.nan, np.nan], rtol=1e-6)
    assert np.isnan(windows.future(np.array([99, 199]), 2, stop=1000)).all()


def test_a_window_runs_over_the_assets_own_bars():
    both = frames(assets=2)
    both["SIM2"] = both["SIM2"].iloc[150:].drop(both["SIM2"].index[[200, 201, 290]])
    joint = Windows(Market.from_frames(both), 20)
    alone = Windows(Market.from_frames({"SIM2": both["SIM2"]}), 20)
    own = dict(joint.by_asset(joint.decisions(slice(0, 400))))["SIM2"]
    assert joint.row[own[0]] == 150 + WARM_UP
    expected = alone.inputs(alone.decisions(slice(0, 400)))
    for name, values in joint.inputs(own).items():
        np.testing.assert_array_equal(values, expected[name])


def test_another_calendar_in_the_market_changes_no_feature():
    stock, coin = frames()["SIM1"], frames(560, seed=1)["SIM1"]
    coin.index = pd.date_range(stock.index[0], periods=560)
    joint = Windows(Market.from_frames({"A": stock, "X-USD": coin}), 20)
    alone = Windows(Market.from_frames({"A": stock}), 20)
    np.testing.assert_array_equal(joint.values[:400], alone.values)


def test_a_split_is_no_return():
    frame = frames()["SIM1"]
    traded = frame.copy()
    traded.iloc[200:] *= [0.25, 0.25, 0.25, 0.25, 4]
    action = {"date": [frame.index[200]], "asset": "A", "kind": "split", "value": 4.0}
    unadjusted = Market.from_frames({"A": traded}, actions=pd.DataFrame(action))
    expected = Windows(Market.from_frames({"A": frame}), 20).values
    np.testing.assert_allclose(Windows(unadjusted, 20).values, expected, atol=1e-5)


def test_absent_inputs_are_zero_and_equal_masked_ones():
    frame = frames()["SIM1"]
    bare = Windows(Market.from_frames({"A": frame[["close"]]}), 20)
    lacking = bare.lacks(bare.decisions(slice(0, 400)))
    assert lacking == ["highs and lows", "volume"]
    assert not any(feature(bare, name).any() for name in ("gap", "range", "range_4", "volume"))
    masked = Windows(Market.from_frames({"A": frame}), 20, lacking)
    np.testing.assert_array_equal(masked.values, bare.values)


def test_a_sample_keeps_its_slot_whatever_is_asked_for():
    windows = Windows(market_of(50, assets=2), 20)
    samples = np.array([21, 22, 25, 49, 70, 71, 77])
    blocks = list(windows.blocks(samples, 4))
    assert all(len(block) == 4 for block, _ in blocks)
    assert list(np.concatenate([block[slots] for block, slots in blocks])) == list(samples)
    assert list(np.concatenate([slots for _, slots in blocks])) == list(samples % 50 % 4)
