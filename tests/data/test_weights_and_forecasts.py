import numpy as np
import pandas as pd
import pytest

from fincli import FincliError, Market
from fincli.data.forecast_file import read_forecasts
from fincli.data.weights import read_weights


@pytest.fixture
def market(bars, sessions):
    days = sessions("2023-10-16", "2023-10-27")
    return Market.from_frames({"A": bars(days), "B": bars(days.drop("2023-10-19"))})


def given(frame):
    return {(time.day, asset): value for (time, asset), value in frame.stack().dropna().items()}


@pytest.mark.parametrize(
    "text",
    [
        "date,A,B\n2023-10-17,0.5,\n2023-10-18,-0.25,1\n",
        ",b,a,comment\n18/10/2023,100%,(25%),sell\n17/10/2023,,50%,buy\n",
        "Date;A;B\n2023-10-17 16:00;0,5;\n2023-10-18T19:00Z;-0,25;1\n",
        "date,ticker,weight\n2023-10-17,A,0.5\n2023-10-18,B,1\n2023-10-18,A,-0.25\n",
    ],
)
def test_layouts_of_weights(write, market, text):
    assert given(read_weights(write(text), market)) == {
        (17, "A"): 0.5,
        (18, "A"): -0.25,
        (18, "B"): 1,
    }


def test_a_weight_between_bars_moves_later_and_says_so(write, market):
    text = "date,A,B\n2023-10-22,0.2,\n2023-10-21,0.1,0.3\n2023-10-24,0,0\n2023-11-01,1,1\n"
    frame = read_weights(write(text), market)
    assert given(frame) == {(23, "A"): 0.2, (23, "B"): 0.3, (24, "A"): 0, (24, "B"): 0}
    moved, late = frame.attrs["notes"]
    assert moved.startswith("2 of") and "row 5" in late
    after_close = read_weights(write("time,A\n2023-10-18 16:01,1\n"), market)
    assert given(after_close) == {(19, "A"): 1}


def test_a_dated_weight_on_minute_bars_waits_for_the_close(write, bars, minutes):
    market = Market.from_frames({"A": bars(minutes("2023-10-17", "2023-10-18"))})

    def decided(time):
        weights = read_weights(write(f"date,A\n{time},1\n"), market)
        return weights["A"].idxmax().strftime("%d %H:%M")

    assert decided("2023-10-17") == decided("2023-10-18 10:00,0\n2023-10-17") == "17 15:59"
    assert decided("2023-10-17 10:00") == decided("2023-10-17T13:59:30Z") == "17 10:00"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("date,A,C\n2023-10-17,1,1\n", "'C'"),
        ("date,A\n2023-10-17,1\n2023-10-17,0\n", "row 2 and.*row 3"),
        ("date,A\n2023-10-17,long\n", "row 2: A is 'long'"),
        ("date,A\n2024-10-17,1\n", "after the last bar"),
        ("date,A\n2023-10-17,\n", "no weights"),
    ],
)
def test_bad_weights_are_refused(write, market, text, message):
    with pytest.raises(FincliError, match=message):
        read_weights(write(text), market)


def test_forecasts_join_their_assets_next_close(write, market):
    path = write(
        "made_at,asset,mean,std\n"
        "2023-10-18T15:00:00-04:00,A,0.02,\n"
        "2023-10-18T09:00:00-04:00,A,0.01,0.1\n"
        "2023-10-18T16:15:00-04:00,A,0.03,0.1\n"
        "2023-10-18T16:15:00-04:00,B,0.04,0.1\n"
        "2023-10-23,B,0.05,0.1\n"
        "2023-01-03T10:00:00-05:00,B,0.06,0.1\n"
    )
    forecast = read_forecasts(path, market)
    mean = pd.DataFrame(forecast.mean, forecast.times, forecast.assets)
    assert given(mean) == {(18, "A"): 0.02, (19, "A"): 0.03, (20, "B"): 0.04, (24, "B"): 0.05}
    assert np.isnan(forecast.std[0, 0]) and forecast.std[1, 0] == 0.1
    assert forecast.notes[0].startswith("Forecasts: 4 used; 1 fell outside")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("date,asset,mean\n2023-10-18,A,0.01\n", "day predicted"),
        ("made_at,asset,mean\n2023-10-18 15:00,A,0.01\n", "--timezone"),
        ("made_at,asset,mean\n2023-10-18,A,101.5\n", "simple return"),
        ("made_at,asset,mean,std\n2023-10-18,A,0.01,0\n", "positive"),
        ("made_at,asset,mean\n2023-10-18,A,0.01\n2023-10-18,A,0.02\n", "two different"),
        ("made_at,asset,mean\n2023-10-18,C,0.01\n", "No forecast"),
    ],
)
def test_bad_forecasts_are_refused(write, market, text, message):
    with pytest.raises(FincliError, match=message):
        read_forecasts(write(text), market)


def test_weights_labelled_like_their_bars_are_never_early(write, bars):
    days = pd.date_range("2023-10-16", periods=5, tz="UTC").tz_convert("America/New_York")
    market = Market.from_frames({"BTC-USD": bars(days)})
    assert market.locate(days).tolist() == [0, 1, 2, 3, 4]
    weights = read_weights(write(f"date,BTC/USD\n{days[2]},1\n"), market)
    assert given(weights) == {(18, "BTC-USD"): 1}


def test_midnight_in_an_hourly_series_is_a_time(bars):
    hours = pd.date_range("2023-10-17 20:00", periods=48, freq="h")
    market = Market.from_frames({"BTC-USD": bars(hours)})
    made = pd.DataFrame({"made_at": hours[1:], "mean": np.arange(47) / 1000})
    forecast = read_forecasts(made, market, timezone="UTC")
    assert forecast.times.equals(hours[:-1])
    assert forecast.mean[:, 0].tolist() == made["mean"].tolist()
