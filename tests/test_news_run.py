"""A run on news, from the command line to the page and the store."""

import json

import pytest
from bs4 import BeautifulSoup
from typer.testing import CliRunner

import fincli
from fincli.cli import app
from fincli.models import synthetic
from tests.models.cases import QUICK

HOSTILE = "<script>alert('x')</script> & "


def test_headlines_and_routes_reach_the_page_and_the_store(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    market = synthetic.headlines(300).market
    market.frame("SIM1").to_csv("SIM1.csv")
    news = market.news.assign(text=HOSTILE + market.news["text"])
    news.drop(columns="bar").to_csv("news.csv", index=False)
    options = "--model msjd --asset SIM1 --data SIM1.csv --news news.csv --calendar XNYS --json"
    options += "".join(f" --param {name}={value}" for name, value in QUICK.items())
    outcome = CliRunner().invoke(app, f"backtest {options} -o page.html".split())
    assert outcome.exit_code == 0, (outcome.stderr, outcome.exception)
    assert json.loads(outcome.stdout)["metrics"]["horizon_mae"] > 0

    page = BeautifulSoup((tmp_path / "page.html").read_text(), "html.parser")
    assert not page.find("script")
    for words in (HOSTILE, "Router weights by modality", "Jump intensity", "MAE over it"):
        assert words in page.get_text()

    store = fincli.connect()
    totals = "SELECT sum(value) FROM forecast_details WHERE name LIKE 'router: %' GROUP BY time"
    assert [total for (total,) in store.sql(totals).fetchall()] == pytest.approx([1] * 60)
    time, mean, text = store.sql("SELECT time, mean, text FROM headlines").fetchall()[0]
    assert text == news[news["bar"] == time]["text"].iloc[-1]
    forecasts = store.sql("SELECT time, mean FROM forecasts").df()
    assert abs(mean) == forecasts[forecasts["time"].isin(news["bar"])]["mean"].abs().max()

    latest = json.loads(CliRunner().invoke(app, f"forecast {options}".split()).stdout)
    assert latest["forecasts"][0]["mean"] == forecasts["mean"].iloc[-1]
