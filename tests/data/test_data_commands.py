import json
import types

import numpy as np
import pandas as pd
import pytest
import yfinance
from typer.testing import CliRunner
from yfinance.exceptions import YFRateLimitError

from fincli import FincliError, load
from fincli.commands.data import app
from fincli.data import importing


def run(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def contents(home):
    return {path.name: path.read_bytes() for path in home.rglob("*") if path.is_file()}


@pytest.fixture
def frame(bars, sessions):
    return bars(sessions("2023-01-03", "2023-02-28"))


@pytest.fixture
def yahoo(monkeypatch):
    """A stand-in that gives the queued replies, or raises them."""
    replies = []

    def history(**options):
        assert options["auto_adjust"]
        reply = replies.pop(0)
        if isinstance(reply, Exception):
            raise reply
        return reply.tz_localize("America/New_York") if len(reply) else reply

    monkeypatch.setattr(yfinance, "Ticker", lambda symbol: types.SimpleNamespace(history=history))
    monkeypatch.setattr(importing, "RETRY_WAITS", (0, 0))
    return replies


def test_an_import_loads_as_its_files_do(write, frame):
    frame.loc["2023-02":, "open":"close"] /= 2
    files = {
        "actions": write("date,ratio\n2023-02-01,2\n", "a.csv"),
        "news": write("date,text\n2023-01-10,Results\n", "n.csv"),
        "fundamentals": write("filed,concept,value\n2023-01-10,EPS,2\n", "f.csv"),
    }
    path = write(frame.to_csv(), "TSLA.csv")
    flags = [each for name, file in files.items() for each in (f"--{name}", file)]
    assert "Stored TSLA: 39 bars" in run("import", path, *flags).output
    assert load("TSLA").fingerprint == load("TSLA", path, **files).fingerprint
    assert load("tsla").news["asset"].tolist() == ["tsla"]
    (row,) = json.loads(run("list", "--json").output)
    assert (row["end"], row["items"]) == ("2023-02-28", dict.fromkeys(files, 1))


def test_an_import_keeps_how_its_times_were_read(write, bars, minutes):
    index = minutes("2023-03-10", "2023-03-13", step="30min").tz_convert("UTC").tz_localize(None)
    path = write(bars(index).to_csv())
    run("import", path, "--asset", "X", "--timezone", "UTC")
    assert (load("X").known_at == load("X", path, timezone="UTC").known_at).all()


def test_items_can_be_added_and_survive_new_prices(write, frame):
    run("import", write(frame[:20].to_csv(), "X.csv"))
    run("import", "--asset", "X", "--news", write("date,text\n2023-01-10,Results\n"))
    run("import", write(frame.to_csv(), "X.csv"))
    assert (len(load("X")), len(load("X").news)) == (39, 1)


def test_a_failed_import_changes_nothing(write, frame, home):
    run("import", write(frame.to_csv(), "A.csv"))
    before = contents(home)
    write((frame * 2).to_csv(), "both/A.csv")
    with pytest.raises(FincliError, match="positive"):
        run("import", write((-frame).to_csv(), "both/B.csv").parent)
    shorter = write(frame[5:].to_csv(), "A.csv")
    with pytest.raises(FincliError, match="--replace"):
        run("import", shorter)
    assert contents(home) == before
    run("import", shorter, "--replace")
    assert len(load("A")) == 34


def test_a_name_is_never_a_path(write, frame, home):
    run("import", write(frame.to_csv()), "--asset", "../../A/B")
    assert [path.parent for path in home.parent.rglob("*.zip")] == [home / "data"]
    assert len(load("../../A/B")) == 39


def test_a_damaged_file_is_named_and_can_be_replaced(write, frame, home):
    path = write(frame.to_csv(), "A.csv")
    run("import", path)
    (home / "data" / "A.zip").write_bytes(b"cut short")
    with pytest.raises(FincliError, match="damaged"):
        load("A")
    run("import", path, "--replace")
    assert len(load("A")) == 39


def test_an_update_puts_the_whole_history_on_the_new_basis(yahoo, frame):
    yahoo += [frame[:20], YFRateLimitError(), (frame / 4).assign(Dividends=0.5)]
    run("fetch", "acme")
    run("fetch")
    market = load("ACME")
    assert market.close["ACME"].tolist() == (frame["close"] / 4).tolist()
    assert market.actions.empty


def test_a_fetch_leaves_out_unfinished_and_impossible_bars(yahoo, frame, bars):
    frame.loc["2023-01-10", "high"] = 1
    tomorrow = pd.Timestamp.now().normalize() + pd.Timedelta(days=1)
    yahoo.append(pd.concat([frame, bars([tomorrow])]))
    assert "2023-01-10" in run("fetch", "ACME").output
    assert len(load("ACME")) == 38


@pytest.mark.parametrize(
    ("replies", "message"),
    [
        ([pd.DataFrame()], "no prices"),
        ([YFRateLimitError()] * 3, "limiting"),
        ([ConnectionError("no route")], "no route"),
    ],
)
def test_a_failed_fetch_changes_nothing(yahoo, frame, home, replies, message):
    yahoo += [frame, frame * 2, *replies]
    run("fetch", "A")
    before = contents(home)
    with pytest.raises(FincliError, match=message):
        run("fetch", "A", "B")
    assert contents(home) == before


def test_a_fetch_overwrites_neither_an_import_nor_a_longer_history(yahoo, write, frame):
    run("import", write(frame.to_csv(), "MINE.csv"))
    yahoo += [frame, frame[-3:]]
    run("fetch", "A")
    for asset in ("MINE", "A"):
        with pytest.raises(FincliError, match="--replace"):
            run("fetch", asset)


def test_check_reports_gaps_stale_prices_and_splits(write, frame, bars):
    assert run("check", write(frame.to_csv())).exit_code == 0
    close = frame["close"].to_numpy() / np.where(frame.index >= "2023-02-15", 3, 1)
    close[20:26] = close[20]
    path = write(bars(frame.index, close).drop(["2023-01-13", "2023-01-17"]).to_csv())
    result = run("check", path, "--json")
    assert result.exit_code == 1
    assert [(each["kind"], each["start"], each["end"]) for each in json.loads(result.output)] == [
        ("split", "2023-02-15", "2023-02-15"),
        ("gap", "2023-01-13", "2023-01-17"),
        ("stale", "2023-02-01", "2023-02-08"),
    ]
    assert "2 sessions" in run("check", path).output


def test_actions_of_another_kind_join_the_stored_ones(write, frame):
    dividends = write("ex_date,amount\n2023-01-10,1\n2023-02-10,1\n", "a.csv")
    ending = write("delisting_date,price\n2023-02-28,90\n", "b.csv")
    run("import", write(frame.to_csv(), "X.csv"), "--actions", dividends)
    assert len(load("X", actions=ending).actions) == 3
    run("import", "--asset", "X", "--actions", ending)
    assert load("X").actions["kind"].tolist() == ["dividend", "dividend", "delisting"]


def test_an_import_drops_no_stored_row(write, frame, home):
    actions, news = "ex_date,amount\n2023-01-10,1\n", "date,text\n2023-01-10,a\n"
    path = write(frame.to_csv(), "X.csv")
    both = ["--actions", write(actions + "2023-02-10,1\n", "a.csv")]
    both += ["--news", write(news + "2023-01-10,b\n", "n.csv")]
    run("import", path, *both)
    before = contents(home)
    for lost, arguments in {
        "bars": [write(frame.drop("2023-01-20").to_csv(), "holed.csv"), *both],
        "actions": ["--actions", write(actions, "fewer.csv")],
        "news": ["--news", write(news, "less.csv")],
    }.items():
        with pytest.raises(FincliError, match=f"stored {lost}"):
            run("import", "--asset", "X", *arguments)
    assert contents(home) == before
    assert "2 actions, 2 news" in run("import", path, *both).output


def test_a_damaged_file_does_not_fail_the_import_of_another_asset(write, frame, home):
    run("import", write(frame.to_csv(), "A.csv"))
    (home / "data" / "A.zip").write_bytes(b"cut short")
    assert "Stored B" in run("import", write(frame.to_csv(), "B.csv")).output
