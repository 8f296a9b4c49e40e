import numpy as np
import pytest

from fincli import FincliError, load

SPLIT = "ticker,ex_date,ratio\nX,2023-02-01,4\n"


@pytest.fixture
def jumping(bars, sessions):
    """January at 400, then February at 400 / fall, with `surge` times the volume."""

    def jumping(fall, surge=1.0):
        days = sessions("2023-01-03", "2023-02-28")
        after = days >= "2023-02-01"
        return bars(days, np.where(after, 400 / fall, 400), np.where(after, surge, 1) * 1e6)

    return jumping


@pytest.mark.parametrize(
    ("fall", "surge", "terms"),
    [(2.03, 2, "2-for-1"), (4.9, 8, "5-for-1"), (1.5, 1.5, "3-for-2"), (0.1, 0.2, "1-for-10")],
)
def test_an_unexplained_split_is_refused(write, jumping, fall, surge, terms):
    path = write(jumping(fall, surge).to_csv())
    with pytest.raises(FincliError, match=f"2023-02-01.*{terms}.*--actions.*--adjusted"):
        load("X", path)
    assert load("X", path, adjusted=True).close.iloc[-1, 0] == pytest.approx(400 / fall)


def test_a_split_in_closes_alone_is_refused_despite_the_days_move(write, jumping):
    with pytest.raises(FincliError, match="2023-02-01"):
        load("X", write(jumping(4.45)["close"].to_csv()))


@pytest.mark.parametrize(("fall", "surge"), [(2.0, 25), (4.0, 60), (2.4, 1), (1.5, 10), (0.5, 30)])
def test_a_crash_or_a_bid_loads(write, jumping, fall, surge):
    assert load("X", write(jumping(fall, surge).to_csv())).actions.empty


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", SPLIT),
        ("a.csv", "Date,Stock Splits\n2023-02-01,4:1\n"),
        ("a.csv", "date,asset,kind,value\n2023-02-01,x,Stock split,4-for-1\n"),
        ("a.csv", "execution_date,split_from,split_to\n2023-02-01,1,4\n"),
        ("a.csv", "Date,Dividends,Stock Splits\n2023-02-01 00:00:00-05:00,0.0,4.0\n"),
        ("splits.csv", "date,value\n2023-02-01,4\n"),
    ],
)
def test_layouts_of_a_split(write, jumping, name, text):
    market = load("X", write(jumping(4).to_csv()), actions=write(text, name))
    assert market.actions.to_numpy().tolist() == [[20, 0, "split", 4]]


def test_a_folder_of_actions_uses_ex_dates(write, jumping, tmp_path):
    write(jumping(4).to_csv(), "d/X.csv")
    write(SPLIT, "d/splits.csv")
    write("ticker,pay_date,ex_date,amount\nX,2023-02-10,2023-02-02,$0.25\n", "d/dividends.csv")
    write("symbol,delisting_date\nX,2023-02-28\n", "d/gone.csv")
    actions = load("X", tmp_path / "d", actions=tmp_path / "d").actions.fillna(-1)
    assert actions.drop(columns="asset").to_numpy().tolist() == [
        [20, "split", 4],
        [21, "dividend", 0.25],
        [38, "delisting", -1],
    ]


def test_a_split_that_the_prices_do_not_show_is_never_applied(write, jumping):
    actions, frame = write(SPLIT, "a.csv"), jumping(1)
    with pytest.raises(FincliError, match="already include"):
        load("X", write(frame.to_csv()), actions=actions)
    assert load("X", write(frame.to_csv()), actions=actions, adjusted=True).actions.empty
    market = load("X", write(frame.assign(adj_close=390).to_csv()), actions=actions)
    assert market.actions.empty and "not applied again" in market.notes[0]


def test_a_split_that_shows_is_applied_whatever_is_vouched(write, jumping):
    market = load("X", write(jumping(4).to_csv()), actions=write(SPLIT, "a.csv"), adjusted=True)
    assert market.adjusted().close["X"].nunique() == 1


def test_a_split_of_one_marks_a_move_as_real(write, jumping):
    real = write(SPLIT.replace(",4", ",1"), "a.csv")
    assert load("X", write(jumping(4).to_csv()), actions=real).adjusted().close.iloc[-1, 0] == 100


@pytest.mark.parametrize(("fall", "kinds"), [(1, []), (4, ["split", "dividend"])])
def test_a_files_own_actions_count_only_if_its_prices_lack_them(write, jumping, fall, kinds):
    frame = jumping(fall).assign(Dividends=0.0, Splits=0.0)
    frame.loc["2023-02-01", "Splits"], frame.loc["2023-02-08", "Dividends"] = 4, 0.5
    assert load("X", write(frame.to_csv())).actions["kind"].tolist() == kinds


def test_an_open_carried_over_a_split_neither_hides_it_nor_fills(write, bars, minutes):
    index = minutes("2023-01-31", "2023-02-01", step="30min")
    frame = bars(index, np.where(index.day == 1, 100, 400))
    frame.loc[index[13], ["open", "high"]] = 400
    path = write(frame.to_csv())
    with pytest.raises(FincliError, match="4-for-1"):
        load("X", path)
    bar = load("X", path, actions=write(SPLIT, "a.csv")).frame("X").iloc[13]
    assert bar[:4].tolist() == [100, 100, 99, 100]


def test_dividends_that_the_prices_do_not_show_are_refused(write, bars, sessions):
    days = sessions("2023-01-03", "2023-12-29")
    paying = np.isin(np.arange(len(days)), [30, 90, 150, 210])
    close = 100 - 2 * paying.cumsum()
    dividends = write(
        "date,dividend\n" + "".join(f"{day.date()},2\n" for day in days[paying]), "a.csv"
    )
    assert len(load("X", write(bars(days, close).to_csv()), actions=dividends).actions) == 4
    with pytest.raises(FincliError, match="same splits"):  # adjusted for a later 4-for-1
        load("X", write(bars(days, close / 4).to_csv()), actions=dividends)
