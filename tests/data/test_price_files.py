import gzip
import io

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fincli import FincliError, load
from fincli.data import files, limits, numbers
from fincli.data.columns import PRICES
from fincli.data.sheet import Reading

CLEAN = """date,open,high,low,close,volume
2024-01-12,1200.5,1210,1190.25,1205,1500000
2024-01-16,1206,1230.75,1201,1228.5,2250000
"""
FIRST, SECOND = "1200.5,1210,1190.25,1205,1500000", "1206,1230.75,1201,1228.5,2250000"
HEADER = "date,open,high,low,close,volume\n"
EXPECTED = pd.read_csv(io.StringIO(CLEAN), index_col=0, parse_dates=True)


def dated(first, second):
    return f"{HEADER}{first},{FIRST}\n{second},{SECOND}\n"


SAME = {
    "bom and crlf": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "tabs": CLEAN.replace(",", "\t"),
    "spaces": CLEAN.replace(",", ", "),
    "title": "Daily prices, Acme\nExported,2024-02-01\n\n" + CLEAN,
    "units": CLEAN.replace(HEADER, HEADER + ",USD,USD,USD,USD,shares\n"),
    "blank rows and a total": CLEAN.replace("0\n2024", "0\n\n  \n2024") + "Total,,,,,9\n,,,,,\n",
    "credit below": CLEAN + "Downloaded on 2024-02-01\n",
    "trailing separator": f"{HEADER}2024-01-12,{FIRST},\n2024-01-16,{SECOND},\n",
    "exact duplicate": CLEAN + f"2024-01-12,{FIRST}\n",
    "two files joined": CLEAN.replace("0\n2024", f"0\n{HEADER}2024"),
    "compact times": dated("20240112 160000", "20240116 160000"),
    "no header": f"1705017600000,{FIRST},7\n1705363200000,{SECOND},8\n",
    "numbered": "Date,1. open,2. high,3. low,4. close,5. volume\n" + CLEAN.removeprefix(HEADER),
    "three header rows": "Price,Open,High,Low,Close,Volume\nTicker,X,X,X,X,X\nDate,,,,,\n"
    + CLEAN.removeprefix(HEADER),
    "german": "Datum;Eröffnung;Hoch;Tief;Schluss;Volumen\n"
    "16.01.2024;1.206,00;1.230,75;1.201,00;1.228,50;2.250.000\n"
    "12.01.2024;1.200,50;1.210,00;1.190,25;1.205,00;1.500.000\n",
    "dollars and suffixes": '"Date","Price","Open","High","Low","Vol.","Change %"\n'
    '"01/16/2024","$1,228.50","$1,206","$1,230.75","$1,201","2.25M","1.95%"\n'
    '"01/12/2024","$1,205","$1,200.50","$1,210","$1,190.25","1,500K","-0.1%"\n',
    "lakhs and a previous close": "Date ,OPEN ,HIGH ,LOW ,PREV. CLOSE ,ltp ,close ,VOLUME \n"
    '12-Jan-2024,1200.5,1210,1190.25,1199,1204,1205,"15,00,000"\n'
    '16-Jan-2024,1206,1230.75,1201,1205,1228,1228.5,"22,50,000"\n',
    "brackets": "<DATE>,<TIME>,<OPEN>,<HIGH>,<LOW>,<CLOSE>,<TICKVOL>,<VOL>\n"
    f"20240112,000000,{FIRST},0\n20240116,000000,{SECOND},0\n",
    "day first": dated("12/01/2024", "16/01/2024"),
    "short year": dated("1/12/24", "1/16/24"),
    "month names": dated('"Fri, January 12th, 2024"', "16 Jan 2024"),
    "serials": dated(45303, 45307),
    "local midnight": dated("2024-01-12 00:00:00+09:00", "2024-01-16 00:00:00+09:00"),
    "closing time": dated("1/12/2024 4:00 PM", "1/16/2024 4:00 PM"),
    "epoch at the open": dated(1705069800, 1705415400),
}


def assert_expected(market):
    frame = market.frame(market.assets[0])
    assert frame.index.equals(EXPECTED.index)
    assert frame.to_numpy() == pytest.approx(EXPECTED.to_numpy())


@pytest.mark.parametrize("text", SAME.values(), ids=SAME)
def test_spellings_of_one_table_agree(write, text):
    assert_expected(load("X", write(text)))


def test_formats_agree(write, tmp_path):
    EXPECTED.to_parquet(tmp_path / "x.parquet")
    with pd.ExcelWriter(tmp_path / "x.xlsx") as book:
        pd.DataFrame({"About": []}).to_excel(book, sheet_name="Cover")
        EXPECTED.to_excel(book, sheet_name="Prices", startrow=2)
    EXPECTED.reset_index().to_json(tmp_path / "x.json", orient="records", date_format="iso")
    write(gzip.compress(CLEAN.encode()), "x.CSV.gz")
    for name in ("x.parquet", "x.xlsx", "x.json", "x.CSV.gz"):
        assert_expected(load("X", tmp_path / name))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (dated("01/02/2024", "01/03/2024"), "row 2.*--date-format"),
        (dated("2024-01-12", "2024-02-30"), "row 3: date is '2024-02-30'"),
        (dated("2024-01-12", ""), "row 3: date is empty"),
        (dated("2024-01-12", "2024-01-12"), "row 3.*repeats the time of.*row 2"),
        (dated("2024-01-12T10:00Z", "2024-01-12T10:01"), "row 3.*--timezone"),
        (CLEAN.replace("1201", "-1"), "row 3.*low is -1"),
        (CLEAN.replace("\n2024-01-16", "\n\n2024-01-16").replace("1201", "0"), "row 4"),
        (CLEAN.replace("1230.75", "1100"), "row 3.*impossible"),
        (CLEAN.replace("1206", "about 12"), "row 3: open is 'about 12'"),
        (CLEAN.replace("1206", "1,206"), "row 3 has more than"),
        ("date,close\n2024-01-12,12,5\n2024-01-16,12,6\n", "row 2 has more than"),
        (CLEAN.replace("close", "end"), "--columns close="),
        (CLEAN.replace("low", "close"), "2 columns called"),
        ("date;close\n2024-01-12;1,205\n2024-01-16;1,228\n", "thousands or decimals"),
        (HEADER, "no prices"),
        ("", "empty"),
        (CLEAN.encode("utf-16"), "UTF-8"),
    ],
)
def test_bad_files_name_the_row_and_the_fix(write, text, message):
    with pytest.raises(FincliError, match=message):
        load("X", write(text))


@pytest.mark.parametrize("name", ["x.parquet", "x.xlsx", "x.csv.gz", "x.jsonl"])
def test_a_damaged_file_is_named(write, name):
    with pytest.raises(FincliError, match=name):
        load("X", write(CLEAN, name))


def test_options_settle_ambiguity(write):
    path = write(dated("01/02/2024", "02/02/2024").replace("close", "end"))
    market = load("X", path, columns="close=End", date_format="%d/%m/%Y")
    assert next(iter(market.close["X"].items())) == (pd.Timestamp("2024-02-01"), 1205)
    digits = load("X", write(dated("01022024", "02022024")), date_format="%d%m%Y")
    assert digits.times.equals(market.times)
    with pytest.raises(FincliError, match="no file has"):
        load("X", write(CLEAN), columns="close=Ende")


def test_a_range_just_short_of_the_close_is_widened(write):
    rounded = load("X", write(CLEAN.replace("1230.75", "1228.49")))
    assert (rounded.bars.high[1, 0], rounded.notes) == (1228.5, ())
    assert "row 3" in load("X", write(CLEAN.replace("1230.75", "1222"))).notes[0]


def test_an_adjusted_close_scales_the_prices(write):
    path = write("date,open,high,low,close,Adj Close\n2024-01-12,10,12,8,11,5.5\n")
    assert load("X", path).frame("X").iloc[0, :4].tolist() == [5, 6, 4, 5.5]
    assert load("X", path, columns="adj_close=").close.iloc[0, 0] == 11


@pytest.mark.parametrize(
    "text",
    [
        "date,C,0700\n2024-01-12,1,\n2024-01-16,1.1,7\n",
        "symbol,date,close\n0700,2024-01-16,7\nc ,2024-01-16,1.1\nC,2024-01-12,1\n",
        "Date,C.Close,C.Volume,0700.Close\n2024-01-12,1,5,\n2024-01-16,1.1,5,7\n",
        "Price,Close,Close,Volume,Volume\nTicker,C,0700,C,0700\nDate,,,,\n"
        "2024-01-12,1,,5,\n2024-01-16,1.1,7,5,5\n",
    ],
)
def test_long_and_wide_tables(write, text):
    close = load(["0700", "C"], write(text)).close
    assert close.fillna(0).to_numpy().tolist() == [[0, 1], [7, 1.1]]
    assert set(load(None, write(text)).assets) == {"0700", "C"}
    with pytest.raises(FincliError, match="'D'"):
        load("D", write(text))


def test_a_workbook_with_merged_header_cells(tmp_path):
    columns = pd.MultiIndex.from_product(
        [["Close", "Volume"], ["A", "B"]], names=["Price", "Ticker"]
    )
    pd.DataFrame([[1, 2, 3, 4]] * 2, EXPECTED.index, columns).to_excel(tmp_path / "x.xlsx")
    assert load(None, tmp_path / "x.xlsx").frame("B").iloc[0].tolist() == [2, 2, 2, 2, 4]


def test_tickers_that_spell_column_names_stay_tickers(write):
    names = ["T", "OPEN", "LOW", "SYM", "NAV", "V", "AAPL", "MSFT", "IBM"]
    path = write(f",{','.join(names)}\n2024-01-12,{','.join('123456789')}\n")
    assert load(names, path).close.iloc[0].tolist() == list(range(1, 10))
    assert load("FUND", write("Date,NAV\n2024-01-12,5\n")).close.iloc[0, 0] == 5


def test_a_folder_is_searched_by_name_then_by_content(write, tmp_path):
    write(CLEAN, "p/brk.b.csv")
    write(CLEAN, "p/daily_MSFT.csv")
    write("date,ticker,close\n2023-12-29,Z,1\n", "p/2023.csv")
    write("date,ticker,close\n2024-01-02,Z,1.1\n", "p/2024.csv")
    market = load(["BRK.B", "MSFT", "Z"], tmp_path / "p")
    assert market.close.count().tolist() == [2, 2, 2]
    write(CLEAN, "p/MSFT-old.csv")
    with pytest.raises(FincliError, match="Several files"):
        load("MSFT", tmp_path / "p")
    with pytest.raises(FincliError, match="one series"):
        load(["A", "B"], tmp_path / "p/brk.b.csv")


def test_intraday_labels_keep_their_clock_across_daylight_saving(write, bars, minutes):
    index = minutes("2023-03-10", "2023-03-13", step="30min")
    times = load("X", write(bars(index).to_csv())).times
    assert list(times.astype(str)) == list(index.astype(str))


@settings(max_examples=40)
@given(
    st.lists(st.integers(-(10**11), 10**11), min_size=1, max_size=5),
    st.sampled_from([",.", ".,", " ,", "'."]),
)
def test_numbers_survive_any_convention(cents, marks):
    written = [f"{each / 100:,.2f}".translate(str.maketrans(",.", marks)) for each in cents]
    sheet = files.read(pd.DataFrame({"close": written}), PRICES, Reading())
    assert numbers.read(sheet, [0])[0] == pytest.approx(np.array(cents) / 100)


def test_the_samples_are_real_and_say_so():
    for name, length, last in (("TSLA", 254, "2022-03-23"), ("nasdaq", 5031, "2018-12-31")):
        market = load(name)
        assert (len(market), market.times[-1]) == (length, pd.Timestamp(last))
        assert "sample" in market.notes[0] and "fincli data fetch" in market.notes[0]
    with pytest.raises(FincliError, match=r"--data.*import.*fetch"):
        load("ACME")


@pytest.mark.parametrize(
    ("limit", "name"),
    [
        ("FILE_BYTES", "x.csv"),
        ("FILE_ROWS", "x.csv"),
        ("FILE_ROWS", "x.csv.gz"),
        ("FILE_ROWS", "x.parquet"),
        ("COLUMNS", "x.csv"),
        ("CELLS", "x.csv"),
        ("WHOLE_FILE_BYTES", "x.xlsx"),
    ],
)
def test_input_past_a_limit_is_refused(tmp_path, monkeypatch, limit, name):
    writers = {".parquet": EXPECTED.to_parquet, ".xlsx": EXPECTED.to_excel}
    writers.get((tmp_path / name).suffix, EXPECTED.to_csv)(tmp_path / name)
    monkeypatch.setattr(limits, limit, 1)
    with pytest.raises(FincliError, match="too large"):
        load("X", tmp_path / name)


def test_stray_files_in_a_folder_are_not_prices(write):
    folder = write(CLEAN, "p/BRK-B.csv").parent
    write("date,ticker,close\n2024-01-12,A,7\n2024-01-16,A,8\n", "p/prices.csv")
    write("Date,Dividends\n2024-01-12,0.2\n", "p/A_dividends.csv")
    write("date,text,sentiment\n2024-01-12,Up,0.9\n", "p/A_news.csv")
    write("date,A,B\n2024-01-17,0.5,0.5\n", "p/weights.csv")
    write('{\n "source": "me"\n}', "p/about.json")
    assert load(None, folder).assets == ("BRK-B", "A")
    assert load(["BRK.B", "A"], folder).close.iloc[-1].tolist() == [1228.5, 8]
    with pytest.raises(FincliError, match="Unknown asset"):
        load("B", folder)


@pytest.mark.parametrize(("asset", "name"), [("BTC", "ETH-BTC"), ("DE", "SAP.DE")])
def test_the_end_of_another_ticker_is_not_the_asset(write, asset, name):
    with pytest.raises(FincliError, match="Unknown asset"):
        load(asset, write(CLEAN, f"p/{name}.csv").parent)


def test_one_column_shows_that_points_mark_thousands(write):
    path = write("Datum;Schluss;Volumen\n15.01.2024;25.998;1.234.567\n")
    assert load("X", path).close.iloc[0, 0] == 25_998


def test_a_two_digit_year_in_front_is_not_read_as_the_day(write, bars):
    days = pd.bdate_range("2023-01-02", "2023-03-31")
    path = write(bars(days).to_csv(date_format="%y/%m/%d"))
    with pytest.raises(FincliError, match="year comes first"):
        load("X", path)
    assert load("X", path, date_format="%y/%m/%d").times.equals(days)
    assert load("X", write(bars(days).to_csv(date_format="%d/%m/%y"))).times.equals(days)


def test_tickers_beside_an_unnamed_index_are_not_the_time(tmp_path):
    frame = pd.DataFrame({"A": 1.0, "T": 2.0, "DAY": 3.0}, pd.bdate_range("2024-01-08", periods=3))
    frame.to_parquet(tmp_path / "wide.parquet")
    frame.to_csv(tmp_path / "wide.csv")
    for name in ("wide.parquet", "wide.csv"):
        assert load(None, tmp_path / name).close.iloc[0].to_dict() == {"A": 1, "T": 2, "DAY": 3}
