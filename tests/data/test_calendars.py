import numpy as np
import pandas as pd
import platformdirs
import pytest

from fincli import FincliError, Market, load
from fincli.data import calendars


def utc(text):
    return pd.Timestamp(text, tz="UTC").value


@pytest.mark.parametrize(
    ("names", "calendar"),
    [
        ("TSLA BRK.B BRK-B USD ^GSPC", "XNYS"),
        ("X-USD ETHUSD ETHUSDT btc/eur SOLBTC", "crypto"),
        ("EURUSD EUR-USD GBPUSD=X XAUUSD CL=F", "none"),
        ("SAP.DE", "XETR"),
    ],
)
def test_a_name_suggests_its_calendar(names, calendar):
    assert {calendars.guess(name) for name in names.split()} == {calendar}


def test_the_cache_of_sessions_is_used_and_mends_itself(tmp_path, monkeypatch):
    monkeypatch.setattr(platformdirs, "user_cache_path", lambda name: tmp_path)
    built = []
    monkeypatch.setattr(calendars, "_sessions", lambda name: built.append(name) or {"a": [1]})
    for _ in range(2):
        assert list(calendars._cached_sessions("XNYS")["a"]) == [1]
    assert len(built) == 1
    next(tmp_path.glob("*.npz")).write_bytes(b"cut short")
    calendars._cached_sessions("XNYS")
    monkeypatch.setattr(calendars, "version", lambda name: "99")
    calendars._cached_sessions("XNYS")
    assert len(built) == 3


def test_periods_a_year(bars, sessions, minutes):
    def periods(name, index, **options):
        return Market.from_frames({name: bars(index)}, **options).periods_per_year

    weekdays = pd.bdate_range("2020", "2024")
    assert periods("A", sessions("2020", "2024")) == 252
    assert periods("A-USD", pd.date_range("2020", "2021")) == 365
    assert periods("A", weekdays) == pytest.approx(261, abs=0.5)  # it trades on NYSE holidays
    assert periods("A-USD", weekdays) == pytest.approx(261, abs=0.5)
    assert periods("A", weekdays, calendar="nyse") == 252
    assert periods("A", pd.date_range("2020", "2024", freq="W-FRI")) == pytest.approx(52.18, 1e-3)
    assert periods("A", pd.date_range("2020", "2024", freq="MS")) == pytest.approx(12, 1e-3)
    assert periods("A", minutes("2023-03-06", "2023-03-08")[100:]) == 390 * 252
    assert periods("A", minutes("2023-03-06", "2023-03-08", step="h")) == 7 * 252
    assert periods("A", minutes("2023-03-06", "2023-03-08", "04:00", "19:59")) == 960 * 252
    assert periods("A-USD", pd.date_range("2020", periods=99, freq="h")) == 24 * 365


def test_an_unknown_calendar_or_zone_is_named(bars):
    frames = {"A": bars(["2023-01-03"])}
    with pytest.raises(FincliError, match="XLON"):
        Market.from_frames(frames, calendar="XLONN")
    with pytest.raises(FincliError, match="Mars"):
        Market.from_frames(frames, timezone="Mars/Olympus")


def test_period_ends_come_from_the_calendar_and_not_from_later_rows(bars, sessions):
    days = sessions("2024-01-02", "2024-04-10")
    whole = Market.from_frames({"A": bars(days)})
    ends = whole.period_ends("month")
    assert list(days[ends].strftime("%m-%d")) == ["01-31", "02-29", "03-28"]  # Good Friday
    assert list(days[whole.period_ends("quarter")].strftime("%m-%d")) == ["03-28"]
    for stop in (20, 21, 61):
        cut = Market.from_frames({"A": bars(days[:stop])})
        assert (cut.period_ends("month") == ends[:stop]).all()


def test_a_period_whose_last_bar_is_missing_ends_at_the_next(bars, sessions):
    days = sessions("2024-01-02", "2024-02-10").drop("2024-01-31")
    market = Market.from_frames({"A": bars(days)})
    assert list(days[market.period_ends("month")]) == [pd.Timestamp("2024-02-01")]


@pytest.mark.parametrize(
    ("first", "last", "step", "first_close", "last_close"),
    [
        ("09:30", "15:59", "min", "14:31", "21:00"),
        ("09:31", "16:00", "min", "14:31", "21:00"),
        ("09:30", "15:30", "h", "15:30", "21:00"),
        ("04:00", "17:55", "5min", "09:05", "23:00"),
    ],
)
@pytest.mark.parametrize("naive", [False, True])
def test_an_intraday_bar_is_known_at_its_end(
    bars, minutes, first, last, step, first_close, last_close, naive
):
    index = minutes("2023-01-04", "2023-01-05", first, last, step)
    market = Market.from_frames({"A": bars(index.tz_localize(None) if naive else index)})
    assert market.known_at[0] == utc(f"2023-01-04 {first_close}")
    assert market.known_at[market.ends_day].tolist() == [
        utc(f"2023-01-0{day} {last_close}") for day in (4, 5)
    ]


def test_a_half_day_ends_early_and_a_cut_day_does_not_end(bars, minutes):
    index = minutes("2023-11-24", "2023-11-24", last="12:59").append(
        minutes("2023-11-27", "2023-11-27", last="14:00")
    )
    market = Market.from_frames({"A": bars(index)})
    assert np.flatnonzero(market.ends_day).tolist() == [209]


def test_regular_hours_on_another_clock_are_not_taken_for_new_york(bars, minutes):
    index = minutes("2023-07-10", "2023-07-12").tz_convert("UTC").tz_localize(None)
    news = pd.DataFrame({"time": ["2023-07-11T15:00:30Z"], "text": ["x"]})
    with pytest.raises(FincliError, match="--timezone"):
        Market.from_frames({"A": bars(index)}, news=news)
    market = Market.from_frames({"A": bars(index)}, news=news, timezone="UTC")
    assert market.news["bar"][0] == pd.Timestamp("2023-07-11 15:00")


def test_a_mixed_market_is_ordered_by_closing_instants(bars, sessions):
    stock = bars(sessions("2023-10-19", "2023-10-23"))
    coin = bars(pd.date_range("2023-10-19", "2023-10-23"))
    market = Market.from_frames({"A": stock, "B-USD": coin})
    assert market.mixed
    assert list(market.times.strftime("%d %H")) == [
        *("19 20", "20 00", "20 20", "21 00", "22 00", "23 00", "23 20", "24 00")
    ]
    assert market.close["A"].notna().tolist() == [1, 0, 1, 0, 0, 0, 1, 0]
    assert market.ends_day.tolist() == [0, 1, 0, 1, 1, 1, 0, 1]
    assert market.period_ends("week").tolist() == [0, 0, 0, 0, 0, 1, 0, 0]
    assert market.open_instants()[1, 1] == market.own_stamps()[1, 1] == utc("2023-10-19")
    assert market.open_instants()[0, 0] == utc("2023-10-19 13:30")
    assert market.window("2023-10-20", "2023-10-20") == slice(2, 4)


def test_a_weekly_bar_labelled_monday_is_known_on_friday(bars, sessions):
    weekly = bars(pd.date_range("2023-10-02", periods=4, freq="W-MON"))
    market = Market.from_frames({"W": weekly, "D": bars(sessions("2023-10-02", "2023-10-27"))})
    assert set(market.frame("W").index.day_name()) == {"Friday"}


@pytest.mark.parametrize("zone", ["America/New_York", "Asia/Tokyo"])
def test_daily_bars_with_a_zone_keep_their_dates(bars, zone):
    days = pd.bdate_range("2023-03-08", "2023-03-15")
    assert Market.from_frames({"A": bars(days.tz_localize(zone))}).times.equals(days)


@pytest.mark.parametrize(
    ("asset", "clock", "home", "shown"),
    [
        ("BTC-USD", "0h", "UTC", "America/New_York"),
        ("A", "0h", "UTC", "America/New_York"),
        ("A", "0h", "America/New_York", "America/Los_Angeles"),
        ("A", "16h", "America/New_York", "Asia/Tokyo"),
        ("A", "20h", "America/New_York", "America/New_York"),
        ("DAX", "0h", "Europe/Berlin", "UTC"),
        ("RELIANCE", "555min", "Asia/Kolkata", "UTC"),
    ],
)
def test_daily_bars_on_another_clock_keep_their_dates(write, bars, asset, clock, home, shown):
    days = pd.date_range("2023-03-01", "2023-04-14", freq="D" if "-" in asset else "B")
    frame = bars((days + pd.Timedelta(clock)).tz_localize(home).tz_convert(shown))
    assert Market.from_frames({asset: frame}).times.equals(days)
    assert load(asset, write(frame.to_csv())).times.equals(days)


def test_a_coin_with_a_plain_name_does_not_close_with_the_stocks(bars, sessions):
    stock, coin = sessions("2023-10-02", "2023-10-31"), pd.date_range("2023-10-02", "2023-10-31")
    market = Market.from_frames({"A": bars(stock), "BTC": bars(coin)})
    assert market.known_at[:2].tolist() == [utc("2023-10-02 20:00"), utc("2023-10-03")]
    assert not Market.from_frames({"A": bars(coin[:4]), "BTC": bars(coin)}).mixed
