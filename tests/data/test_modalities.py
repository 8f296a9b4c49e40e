import json

import exchange_calendars
import numpy as np
import pandas as pd
import pytest

from fincli import FincliError, Market, load

NEW_YORK = "America/New_York"


@pytest.fixture
def prices(write, bars, sessions):
    return write(bars(sessions("2023-01-03", "2025-01-31")).to_csv(), "X.csv")


def bars_of(table):
    return table["bar"].dt.strftime("%Y-%m-%d").tolist()


@pytest.mark.parametrize(
    ("released", "zone", "bar"),
    [
        ("2023-10-18 08:00", NEW_YORK, "2023-10-18"),
        ("2023-10-18 16:00:00", NEW_YORK, "2023-10-18"),
        ("2023-10-18 16:00:00.001", NEW_YORK, "2023-10-19"),
        ("2023-10-18 16:15", NEW_YORK, "2023-10-19"),
        ("2023-10-18", None, "2023-10-19"),
        ("2023-10-18", "Asia/Tokyo", "2023-10-19"),
        ("2023-07-12T20:30Z", None, "2023-07-13"),
        ("2023-01-11T20:30Z", NEW_YORK, "2023-01-11"),
        ("2023-11-24 14:00", NEW_YORK, "2023-11-27"),
        ("2025-01-08 17:00", NEW_YORK, "2025-01-10"),
        ("Wed Oct 18 20:15:00 +0000 2023", None, "2023-10-19"),
        ("10/18/2023 3:59 PM ET", None, "2023-10-18"),
        ("18 Oct 2023 04:01 PM EDT", None, "2023-10-19"),
        ("1697660100", None, "2023-10-19"),
    ],
)
def test_known_when(write, prices, released, zone, bar):
    news = write(f"published_at,ticker,text\n{released},X,Results\n")
    assert bars_of(load("X", prices, news=news, timezone=zone).news) == [bar]


def test_alignment_agrees_with_the_exchanges_calendar(prices):
    seconds = np.random.default_rng(0).integers(1_672_700_000, 1_738_000_000, 300)
    times = pd.to_datetime(np.sort(seconds) // 60 * 60 + 30, unit="s", utc=True)
    nyse = exchange_calendars.get_calendar("XNYS", start="2022-12-01", end="2025-03-01")
    expected = [str(nyse.next_close(time.floor("min")).date()) for time in times]
    news = pd.DataFrame({"published_at": times[::-1], "text": "x"})
    assert bars_of(load("X", prices, news=news).news) == expected


@pytest.mark.parametrize("name", ["news.csv", "news.jsonl"])
def test_a_time_without_a_zone_is_refused(write, prices, name):
    record = {"published_at": "2023-10-18 16:15:00", "text": "x"}
    text = json.dumps(record) if "json" in name else "published_at,text\n2023-10-18 16:15:00,x"
    with pytest.raises(FincliError, match=r"row \d.*--timezone"):
        load("X", prices, news=write(text, name))


def test_dates_exported_as_midnights_stay_dates(write, prices):
    rows = "".join(f"2023-10-{day}T00:00:00Z,x\n" for day in (16, 17, 18))
    news = load("X", prices, news=write("date,text\n" + rows)).news
    assert bars_of(news) == ["2023-10-17", "2023-10-18", "2023-10-19"]


def test_an_item_waits_for_its_own_assets_close(bars, sessions):
    frames = {"X": bars(sessions("2023-10-16", "2023-10-20"))}
    frames["C-USD"] = bars(pd.date_range("2023-10-16", "2023-10-20"))
    news = pd.DataFrame(
        [
            ("2023-10-18T20:15:00Z", "X", "late"),
            ("2023-10-18T12:00:00Z", "C-USD", "noon"),
            ("2023-10-18", "C-USD", "dated"),
        ],
        columns=["published_at", "asset", "text"],
    )
    table = Market.from_frames(frames, news=news).news
    assert list(zip(table["text"], table["bar"].dt.strftime("%d %H"), strict=True)) == [
        ("noon", "19 00"),
        ("late", "19 20"),
        ("dated", "20 00"),
    ]


@pytest.mark.parametrize(
    ("first", "last", "bar"), [("09:30", "15:59", "10:00"), ("09:31", "16:00", "10:01")]
)
def test_an_item_joins_the_minute_that_ends_after_it(bars, minutes, first, last, bar):
    frame = bars(minutes("2023-10-18", "2023-10-19", first, last))
    news = pd.DataFrame({"time": ["2023-10-18T10:00:30-04:00"], "text": "x"})
    assert Market.from_frames({"X": frame}, news=news).news["bar"][0].strftime("%H:%M") == bar


def test_bars_of_no_calendar_need_a_zone_and_then_wait_a_day(bars):
    frames = {"X": bars(pd.bdate_range("2023-01-02", "2023-02-28"))}
    news = pd.DataFrame({"time": ["2023-01-11T09:00:00Z"], "text": "x"})
    with pytest.raises(FincliError, match="--timezone"):
        Market.from_frames(frames, news=news)
    assert bars_of(Market.from_frames(frames, news=news, timezone="UTC").news) == ["2023-01-12"]
    assert bars_of(Market.from_frames(frames, news=news, calendar="XNYS").news) == ["2023-01-11"]


def test_an_exchanges_bars_with_holidays_filled_in_keep_its_close(bars):
    days = pd.bdate_range("2023-01-02", "2023-02-28")
    news = pd.DataFrame({"time": ["2023-01-11 15:00", "2023-01-11 16:15"], "text": "x"})
    filled = Market.from_frames({"X": bars(days)}, news=news, timezone=NEW_YORK)
    assert bars_of(filled.news) == ["2023-01-11", "2023-01-12"]
    foreign = Market.from_frames({"X": bars(days.drop("2023-01-06"))}, news=news, timezone=NEW_YORK)
    assert bars_of(foreign.news) == ["2023-01-12", "2023-01-12"]


def test_counts_and_absences_are_stated(write, prices):
    write(prices.read_text(), "Y.csv")
    write(prices.read_text(), "Z.csv")
    records = [
        {"created_at": "2023-10-18T12:00:00Z", "symbols": ["X", "y"], "headline": "both\nof, them"},
        {"created_at": "2023-10-18T22:00:00Z", "symbols": ["X"], "headline": "late"},
        {"created_at": "2026-10-18T22:00:00Z", "symbols": ["X"], "headline": "after"},
        {"created_at": "2023-10-18T22:00:00Z", "symbols": ["Q"], "headline": "other"},
    ]
    news = write("\n".join(map(json.dumps, records)), "n/news.jsonl")
    market = load(["X", "Y", "Z"], prices.parent, news=news)
    assert market.notes == (
        "Rows of news left out, as they name no loaded asset: 1.",
        "News: 3 items used, of which 1 moved to a later bar; 1 came after the last close.",
        "No news for Z.",
    )
    row = market.locate(["2023-10-18"])[0]
    assert market.known("news", row - 1).empty and market.known("audio", row).empty
    assert market.known("news", row, "X")["text"].tolist() == ["both\nof, them"]
    assert market.known("news", row + 1, "X", bars=1)["text"].tolist() == ["late"]
    assert market.known("news", row + 1, "Z").empty


def test_an_unclosed_quote_does_not_swallow_later_news(write, prices):
    news = write('date,text\n2023-10-18,"He said\n2023-10-19,Second\n')
    with pytest.raises(FincliError, match="cannot be read"):
        load("X", prices, news=news)


def test_a_filing_counts_from_its_acceptance_and_a_restatement_from_its_own(write, prices):
    path = write(
        "ticker,concept,period_end,value,filed,accepted_at\n"
        "X,Revenue,2023-03-31,90,2023-07-25,\n"
        "X,Revenue,2023-03-31,100,2023-04-24,2023-04-24T06:00:00-04:00\n"
    )
    market = load("X", prices, fundamentals=path)
    assert bars_of(market.fundamentals) == ["2023-04-24", "2023-07-26"]
    row = market.locate(["2023-07-25"])[0]
    assert market.known("fundamentals", row)["value"].tolist() == [100]


def test_fundamentals_may_be_wide_but_need_a_filing_time(write, prices):
    text = "period_end,filed,Revenue,EPS\n2023-03-31,2023-04-24,100,\n2023-06-30,2023-07-24,110,2\n"
    table = load("X", prices, fundamentals=write(text)).fundamentals
    assert table[["concept", "value"]].to_numpy().tolist() == [
        ["Revenue", 100],
        ["Revenue", 110],
        ["EPS", 2],
    ]
    with pytest.raises(FincliError, match="filed"):
        load("X", prices, fundamentals=write("date,Revenue\n2023-03-31,100\n"))
    with pytest.raises(FincliError, match=r"row 3.*filing date"):
        load("X", prices, fundamentals=write(text.replace("2023-07-24", "")))


def test_a_call_is_known_when_it_ends(write, prices):
    clip = write(b"sound", "calls/q3.wav")
    text = "started_at,file,duration\n2023-10-18T15:30:00-04:00,q3.wav,3600\n"
    audio = load("X", prices, audio=write(text, "calls/list.csv")).audio
    assert (bars_of(audio), audio["path"][0]) == (["2023-10-19"], str(clip))
    with pytest.raises(FincliError, match="duration"):
        load("X", prices, audio=write(text.replace("duration", "n"), "calls/list.csv"))
    with pytest.raises(FincliError, match=r"row 2.*q4\.wav"):
        load("X", prices, audio=write(text.replace("q3", "q4"), "calls/list.csv"))


def test_books_and_trades_keep_nanoseconds_in_either_layout(write, prices, tmp_path):
    time = "2023-10-18T16:00:00.000000001-04:00"
    write(
        f"timestamp,ask_px_00,ask_sz_00,bid_px_00,bid_sz_00\n{time},10.1,5,10,7\n", "a/X-book.csv"
    )
    write(f"timestamp,price,size,aggressor\n{time},10.1,3,BUY\n", "a/X-trades.csv")
    name = "b/X_2023-10-18_34200000_57600000_{}_1.csv"
    write("57600.000000001,4,77,3,101000,-1\n", name.format("message"))
    write("101000,5,100000,7\n", name.format("orderbook"))
    for folder in (tmp_path / "a", tmp_path / "b"):
        market = load("X", prices, books=folder, trades=folder)
        bar = pd.Timestamp("2023-10-19")
        assert market.books.iloc[0].tolist() == [pd.Timestamp(time), "X", 10, 7, 10.1, 5, bar]
        assert market.trades.iloc[0].tolist() == [pd.Timestamp(time), "X", 10.1, 3, 1, bar]


def test_a_zone_in_the_cell_outranks_the_flag(write, prices):
    news = write("published_at,text\n2023-10-18 15:15 CDT,a\n2023-12-18 13:15 PT,b\n")
    market = load("X", prices, news=news, timezone=NEW_YORK)
    assert bars_of(market.news) == ["2023-10-19", "2023-12-19"]


@pytest.mark.parametrize("month", ["2023-10", "Oct 2023"])
def test_a_month_is_no_release_date(write, prices, month):
    with pytest.raises(FincliError, match="Give the day"):
        load("X", prices, fundamentals=write(f"filed,concept,value\n{month},EPS,1\n"))


def test_items_and_actions_reach_a_ticker_in_another_spelling(bars, sessions):
    frame = bars(sessions("2023-10-16", "2023-10-27"))
    rows = pd.DataFrame({"date": "2023-10-18", "asset": ["brk.b", "BRKB", "BTCUSD"]})
    market = Market.from_frames(
        {"BRK-B": frame, "BTC-USD": frame},
        news=rows.assign(text=["a", "b", "c"]),
        actions=rows.assign(kind="dividend", value=[1.0, 2.0, 3.0]),
    )
    news = market.news.set_index("asset")["text"]
    assert news.to_dict() == {"BRK-B": "a", "BTC-USD": "c"}
    assert market.actions[["asset", "value"]].to_numpy().tolist() == [[0, 1], [1, 3]]
