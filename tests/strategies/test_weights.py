import numpy as np
import pandas as pd
import pytest

import fincli
from fincli import FincliError, Market, Weights
from fincli.strategies.weights import BuyAndHold
from tests.strategies.markets import FREE, actions, dates, mixed_market, of_closes, walk

NAN = np.nan
DAYS = dates(4)
TWO = of_closes(A=[10, 11, 12, 13], B=[20, 20, 10, 10])
ONE = of_closes(A=[10, 11, 12, 13])
EXPECTED = np.array([[0.5, NAN], [NAN, NAN], [0.1, -0.2], [NAN, NAN]])
SPARSE = pd.DataFrame({"B": [-0.2, NAN], "A": [0.1, 0.5]}, DAYS[[2, 0]])


@pytest.mark.parametrize(
    "table",
    [
        EXPECTED,
        EXPECTED.tolist(),
        pd.DataFrame(EXPECTED),
        pd.DataFrame(EXPECTED, DAYS),
        SPARSE,
        SPARSE.astype("Float64"),
        SPARSE.set_axis(["2015-01-07", "2015-01-05"]),
        SPARSE.set_axis(SPARSE.index.date),
        SPARSE.set_axis(SPARSE.index.as_unit("s")),
        SPARSE.tz_localize("America/New_York"),
        pd.concat({20: SPARSE}, axis=1),
    ],
)
def test_every_spelling_of_a_table_gives_the_same_weights(table):
    np.testing.assert_array_equal(Weights(table).weights(TWO), EXPECTED)


def test_a_matching_frame_is_not_copied():
    frame = pd.DataFrame(EXPECTED, DAYS, ["A", "B"])
    assert np.shares_memory(Weights(frame).weights(TWO), frame.to_numpy())


def test_a_series_serves_one_asset_or_the_one_that_it_names():
    flags = pd.Series([True, True, False, False], DAYS, name="close")
    assert fincli.run(Weights(flags), ONE, FREE).equity.iloc[-1] == pytest.approx(12_000)
    result = fincli.run(Weights(flags.rename("B")), TWO, FREE)
    assert result.equity.iloc[-1] == pytest.approx(5_000)
    assert result.notes == ("The weights have no column for A.",)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (SPARSE.rename(columns={"B": "BB"}), "Unknown asset in the weights 'BB'"),
        (SPARSE.set_axis(["A", "A"], axis=1), "two columns for A"),
        (SPARSE.set_axis(DAYS[[1, 1]]), "two rows for 2015-01-06"),
        (SPARSE.shift(400, "D"), "No row of the weights is one of the market's bars, 2015-01-05"),
        (SPARSE.reset_index(), "not all numbers"),
        (SPARSE.assign(A="half"), "not all numbers.*half"),
        (SPARSE.set_axis(["01/02/2015", "02/02/2015"]), "not ISO dates"),
        (SPARSE.T, "Unknown asset"),
        (SPARSE.set_axis([3, 9]), "index them by time"),
        (EXPECTED[:3], "3 undated rows and the market has 4 bars"),
        (EXPECTED[:, 0], "1 unnamed column"),
        (0.5, "a float of shape"),
    ],
)
def test_a_table_that_does_not_fit_is_refused(table, message):
    with pytest.raises(FincliError, match=message):
        Weights(table).weights(TWO)


def test_a_row_between_bars_is_refused_unless_it_is_empty():
    market = of_closes(A=np.arange(10, 20))
    weekend = pd.Series([1, 0.5], pd.to_datetime(["2015-01-05", "2015-01-10"]))
    with pytest.raises(FincliError, match=r"1 row\(s\) on no bar .* 2015-01-10"):
        Weights(weekend).weights(market)
    assert np.nansum(Weights(weekend.replace(0.5, NAN)).weights(market)) == 1


def test_rows_that_go_unused_are_reported():
    longer = pd.Series(1.0, dates(6))
    assert "2 row(s) of the weights lie outside" in fincli.run(Weights(longer), ONE).notes[0]
    late = fincli.run(Weights(longer.iloc[:1]), ONE, start=DAYS[1])
    assert late.fills.empty
    assert "before the start were not traded" in late.notes[0]


def test_intraday_rows_match_across_zones():
    times = pd.date_range("2024-03-04 10:00", periods=5, freq="min", tz="America/New_York")
    market = Market.from_frames({"A": walk(5, index=times)})
    table = pd.Series([1.0, 0.5], [times[2], times[4] + pd.Timedelta("1h")]).tz_convert("UTC")
    np.testing.assert_array_equal(Weights(table).weights(market)[:, 0], [NAN, NAN, 1, NAN, NAN])


def test_buy_and_hold_buys_equal_weights_once_at_the_start():
    result = fincli.run(BuyAndHold(), TWO, FREE, start=DAYS[1])
    assert result.fills["time"].tolist() == [DAYS[1]] * 2
    assert result.equity.iloc[-1] == pytest.approx(5_000 * 13 / 11 + 2_500)


def test_buy_and_hold_keeps_no_cash_for_a_listing_that_nobody_knows_of():
    market = of_closes(A=[10, 20, 20, 20], B=[NAN, NAN, 5, 10])
    result = fincli.run(BuyAndHold(), market, FREE)
    assert result.equity.tolist() == pytest.approx([10_000, 20_000, 20_000, 30_000])
    assert "first bar of B" in result.notes[0]


def test_buy_and_hold_skips_an_asset_delisted_before_the_start():
    market = of_closes(actions((1, "B", "delisting", NAN)), A=[10, 10, 10, 20], B=[5, 5])
    assert fincli.run(BuyAndHold(), market, FREE, start=DAYS[2]).equity.iloc[-1] == 20_000


def test_buy_and_hold_holds_both_calendars_of_a_mixed_market():
    market = mixed_market()
    result = fincli.run(BuyAndHold(), market, start=market.times[10])
    assert sorted(result.fills["asset"]) == ["A", "BTC-USD"]


def test_reinvested_dividends_match_adjusted_prices():
    events = actions((1, "A", "dividend", 10), (2, "A", "split", 2), (2, "B", "dividend", 5))
    market = of_closes(events, A=[100, 90, 50, 80], B=[50, 70, 60, 90])
    adjusted = fincli.run(BuyAndHold(), market.adjusted(), FREE).equity
    np.testing.assert_allclose(fincli.run(BuyAndHold(), market, FREE).equity, adjusted)
    in_cash = fincli.run(BuyAndHold(reinvest=False), market, FREE).equity.iloc[-1]
    assert in_cash == pytest.approx(100 * 80 + 100 * 90 + 500 + 500)
