import numpy as np
import pandas as pd
import pytest

import fincli
from fincli import Broker, FincliError, Market, Weights
from fincli.strategies.ranking import LongShort
from fincli.strategies.volatility import VolTarget
from tests.strategies.markets import FREE, dates, of_closes, ragged_market, random_market, walk

NAN = np.nan
FIVE = of_closes(**{asset: [10, 10] for asset in "ABCDE"})


@pytest.mark.parametrize(
    ("scores", "quantile", "expected"),
    [
        ([3, 1, 5, 2, 4], 0.2, [0, -1, 1, 0, 0]),
        ([3, 1, 5, 2, 4], 0.5, [0, -0.5, 0.5, -0.5, 0.5]),
        ([3, NAN, NAN, 2, NAN], 0.2, [1, 0, 0, -1, 0]),
        ([0, 0, 1, 0, 0], 0.4, [-0.25, -0.25, 1, -0.25, -0.25]),
        ([0, -1, 1, 0, 0], 0.4, [0, -1, 1, 0, 0]),
        ([7, 7, 7, 7, 7], 0.2, [0] * 5),
        ([7, NAN, NAN, NAN, NAN], 0.2, [0] * 5),
    ],
)
def test_long_short_takes_both_ends_and_treats_ties_alike(scores, quantile, expected):
    weights = LongShort([scores, [NAN] * 5], quantile=quantile, gross=2).weights(FIVE)
    np.testing.assert_array_equal(weights, [expected, [NAN] * 5])


def test_long_short_defaults_to_momentum_at_month_ends():
    market = random_market(400, "ABCDE")
    weights = pd.DataFrame(LongShort().weights(market), market.times, market.assets).dropna()
    assert weights.index[1:].equals(market.times[market.period_ends("month")])
    momentum = (market.close.shift(21) / market.close.shift(252)).loc[weights.index].dropna()
    assert len(momentum) > 5
    assert weights.loc[momentum.index].idxmax(axis=1).equals(momentum.idxmax(axis=1))
    assert weights.loc[momentum.index].idxmin(axis=1).equals(momentum.idxmin(axis=1))


def test_long_short_ranks_only_assets_that_still_trade():
    market = ragged_market()
    weights = LongShort(np.tile([1, 4, 3, 2], (400, 1)), gross=2).weights(market)
    np.testing.assert_array_equal(weights[100], [-1, NAN, 1, 0])
    np.testing.assert_array_equal(weights[130], [-1, 1, 0, 0])
    ended = LongShort(np.tile([1, 2, 4, 3], (400, 1)), gross=2).weights(market)
    np.testing.assert_array_equal(ended[360], [-1, 1, 0, NAN])


def test_long_short_stays_neutral_under_the_short_cap():
    strategy = LongShort([[1, 2, 3, 4, 5]] * 2, gross=4)
    result = fincli.run(strategy, FIVE, FREE)
    assert result.weights.iloc[0].tolist() == pytest.approx([-1, 0, 0, 0, 1])
    assert "cut each side of long-short to 1x" in result.notes[0]
    with pytest.raises(FincliError, match="max_short is 0"):
        fincli.run(strategy, FIVE, Broker(max_short=0))
    with pytest.raises(FincliError, match="two or more"):
        fincli.run(LongShort(), random_market())


def test_vol_target_holds_its_volatility_through_a_calm_and_a_storm():
    moves = np.random.default_rng(0).normal(size=3000) * np.repeat([0.005, 0.03], 1500)
    result = fincli.run(VolTarget(), of_closes(A=100 * np.exp(moves.cumsum())), FREE)
    for part in (slice(100, 1500), slice(1600, None)):
        yearly = result.returns.iloc[part].std() * np.sqrt(result.periods_per_year)
        assert yearly == pytest.approx(0.1, rel=0.08)
    assert len(result.fills) < 200


def test_vol_target_scales_a_changing_book_by_its_covariance():
    market = random_market(200, "AB")
    book = np.where(np.arange(200)[:, None] % 50 < 25, [1.0, -0.5], [0.2, 1.0])
    weights = VolTarget(base=Weights(book), window=20, band=0).weights(market)
    returns = market.close.pct_change().to_numpy()
    for t in (20, 24, 25, 39, 41, 199):
        variance = np.mean((returns[t - 19 : t + 1] @ book[t]) ** 2) * market.periods_per_year
        np.testing.assert_allclose(weights[t], book[t] * 0.1 / np.sqrt(variance))
    assert np.isnan(weights[:20]).all()


def test_vol_target_is_capped_and_flat_whenever_its_base_is():
    market = Market.from_frames({"A": walk(400, volatility=0.001)})
    start = dates(101)[-1]
    scaled = fincli.run(VolTarget(base="sma-cross"), market, FREE, start=start)
    plain = fincli.run(VolTarget(base="sma-cross").inner, market, FREE, start=start)
    assert (scaled.positions != 0).equals(plain.positions != 0)
    assert scaled.weights["A"].max() == pytest.approx(2, rel=0.1)


def test_vol_target_needs_a_whole_history_base():
    class Eventful(fincli.Strategy):
        def on_bar(self, ctx):
            ctx.target(0, 1)

    with pytest.raises(FincliError, match=r"defines weights\(market\)"):
        VolTarget(base=Eventful())
