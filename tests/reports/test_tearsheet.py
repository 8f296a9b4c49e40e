import re
from functools import cache

import matplotlib
import numpy as np
import pandas as pd
import pytest
from bs4 import BeautifulSoup

from fincli.errors import FincliError
from fincli.reports import tearsheet
from fincli.reports.page import drawing
from fincli.reports.run import Run
from tests.reports import cases
from tests.reports.cases import beside_hold, market_of, restless, trade, walk

ODD = ("<script>alert(1)</script>", r"$\x$ & {{7*7}}", "_株式\"'")
RUNS = {
    "daily": cases.daily_run,
    "intraday": cases.intraday_run,
    "model": cases.model_run,
    "gaussian": lambda: cases.model_run(gaussian=True),
    "ruined": cases.ruined_run,
    "flat": lambda: beside_hold(trade(market_of(walk(400)), [np.nan] * 400)),
    "flat prices": lambda: beside_hold(trade(market_of([5] * 400), [1] * 400)),
    "two bars": lambda: beside_hold(trade(market_of([100, 90]), [1, 1])),
    "one bar": lambda: Run.of(trade(market_of([100, 90]), [1, 1], rows=slice(1, 2))),
    "one day": lambda: cases.intraday_run(days=1),
    "only gains": lambda: beside_hold(trade(market_of([1, 3, 4]), [1] * 3)),
    "monthly": lambda: Run.of(
        restless(market_of(walk(60), pd.date_range("2010-01-31", periods=60, freq="ME"), ("A",)))
    ),
    "mixed": cases.mixed_run,
    "odd names": lambda: cases.daily_run(ODD, 60),
    "many assets": lambda: cases.daily_run([f"A{n}-USD" for n in range(40)], 60),
}


@cache
def drawn(name):
    run = RUNS[name]()
    return run, BeautifulSoup(tearsheet.render(run), "html.parser")


def table(page, title):
    rows = page.find("h3", string=title).parent.select("tbody tr")
    return [[cell.text for cell in row("td")] for row in rows]


def figures(page, title):
    return {label: values for label, *values in table(page, title)}


def value(text):
    return float(text.replace(",", "").rstrip("%x")) / (100 if text.endswith("%") else 1)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", RUNS)
def test_every_page_is_self_contained_and_agrees_with_itself(name):
    run, page = drawn(name)
    assert not page.select("script, link, img, iframe, [src], [onload]")
    assert not re.search(r"https?:|@import|url\((?!#)", str(page))
    assert not re.search(r"\b(nan|inf|None|NaT)\b", page.body.get_text(" "))

    ours = figures(page, "Return and risk")
    for tile in page.select(".tiles div"):
        assert tile.b.text == ours[tile.h3.text][0]
    assert value(ours["Max drawdown (MDD)"][0]) == pytest.approx(run.metrics["mdd"], abs=5e-5)
    if run.metrics["mdd"]:
        assert table(page, "Deepest drawdowns")[0][3] == ours["Max drawdown (MDD)"][0]

    *steps, net = table(page, "Profit by cost")
    signed = [value(amount) * (-1 if step.startswith("less") else 1) for step, amount in steps]
    assert sum(signed) == pytest.approx(value(net[1]), abs=0.04)
    assert value(net[1]) == pytest.approx(value(ours["Final equity"][0]) - run.cash, abs=0.011)


@pytest.mark.parametrize("name", ["daily", "intraday", "model", "ruined", "two bars", "mixed"])
def test_quantstats_section_agrees_with_ours(name):
    _, page = drawn(name)
    ours, theirs = figures(page, "Return and risk"), figures(page, "Key Performance Metrics")
    same = {"Cumulative Return": "Total return", "CAGR (ARR)": "Annual return (ARR)"}
    same |= {"Sharpe": "Sharpe (SR)", "Max Drawdown": "Max drawdown (MDD)"}
    same |= {"Expected Shortfall (CVaR95)": "CVaR95, per bar"}
    assert [theirs[label] for label in same] == [ours[label] for label in same.values()]

    years = table(page, "Monthly Returns")
    months = [value(cell) for year in years for cell in year[1:13] if cell]
    assert max(months) == value(theirs["Best Month"][0])
    assert min(months) == value(theirs["Worst Month"][0])
    totals = [1 + value(total) for total in ours["Total return"]]
    assert np.prod(np.add(months, 1)) == pytest.approx(totals[0], rel=2e-3)
    by_year = [[1 + value(cell) for cell in year[13:]] for year in years]
    assert np.prod(by_year, axis=0) == pytest.approx(totals, rel=1e-3)


def test_quantstats_own_formulas_give_our_numbers():
    import quantstats as qs

    run, page = drawn("daily")
    equity = run.frame("equity").set_index("time")["equity"]
    returns = equity / equity.shift(fill_value=run.cash) - 1
    theirs = {
        "arr": qs.stats.cagr(returns, periods=365),
        "sharpe": qs.stats.sharpe(returns, periods=365),
        "sortino": qs.stats.sortino(returns, periods=365),
        "volatility": qs.stats.volatility(returns, periods=365),
        "calmar": qs.stats.calmar(returns, periods=365),
        "mdd": -qs.stats.max_drawdown(returns),
    }
    assert {name: run.metrics[name] for name in theirs} == pytest.approx(theirs)
    assert figures(page, "Key Performance Metrics")["Worst Day"][0] == f"{returns.min():.2%}"


def test_quantstats_charts_draw_the_runs_own_figures(monkeypatch):
    axes, svg = [], drawing.svg
    monkeypatch.setattr(drawing, "svg", lambda drawn: axes.append(drawn) or svg(drawn))
    run = cases.daily_run()
    page = BeautifulSoup(tearsheet.render(run), "html.parser")
    cumulative, yearly, _, _, sharpe, _, beta = axes[-7:]

    ends = [line.get_ydata()[-1] for line in cumulative.lines[:2]]
    assert ends == pytest.approx([m["total_return"] for m in (run.benchmark_metrics, run.metrics)])
    labels = {label.get_position()[0]: label.get_text() for label in yearly.get_xticklabels()}
    bars = {labels[round(bar.get_center()[0])]: bar.get_height() for bar in yearly.containers[1]}
    years = {year[0]: value(year[13]) for year in table(page, "Monthly Returns")}
    assert bars == pytest.approx(years, abs=5e-5)
    assert np.ptp(yearly.get_xlim()) < len(years) + 1
    recent = run.frame("equity")["equity"].pct_change()[-183:]
    (line,) = sharpe.lines
    assert line.get_ydata()[-1] == pytest.approx(recent.mean() / recent.std() * 365**0.5)
    assert len(beta.lines[0].get_ydata()) == 700 - 182


def test_drawdowns_are_dated_from_peak_to_recovery():
    run = Run.of(trade(market_of([100, 90, 100, 120, 60, 90]), [1, *[np.nan] * 5]))
    assert table(BeautifulSoup(tearsheet.render(run), "html.parser"), "Deepest drawdowns") == [
        ["2021-03-04", "2021-03-05", "not yet", "50.00%", "2"],
        ["2021-03-01", "2021-03-02", "2021-03-03", "10.00%", "1"],
    ]


def test_an_intraday_run_gets_quantstats_figures_of_its_days():
    run, page = drawn("intraday")
    closes = np.append(run.cash, run.frame("equity")["equity"][77::78])
    best = np.max(closes[1:] / closes[:-1] - 1)
    assert figures(page, "Key Performance Metrics")["Best Day"][0] == f"{best:.2%}"


def test_a_models_page_has_its_bands_calibration_and_diagnostics():
    titles = [title.text for title in drawn("model")[1].select("#forecasts figure h3")]
    returns = ["A-USD: the next return", "B-USD: the next return"]
    assert titles == [*returns, "Jump <rate>", "Calibration"]


def test_a_liquidation_is_listed():
    assert table(drawn("ruined")[1], "Forced fills") == [
        ["2021-03-03", "A-USD", "-500.00", "75.00"]
    ]


def test_returns_that_quantstats_would_misread_are_kept_from_it():
    assert "take these returns for prices" in drawn("only gains")[1].find(id="quantstats").text


def test_odd_names_stay_text():
    assert {row[0] for row in table(drawn("odd names")[1], "Profit by asset")} >= set(ODD)


def test_many_assets_are_summed_and_none_is_lost():
    *rows, total = table(drawn("many assets")[1], "Profit by asset")
    assert (len(rows), rows[8][0]) == (17, "24 others")
    assert sum(value(row[-1]) for row in rows) == pytest.approx(value(total[-1]), abs=0.1)


def test_writing_repeats_exactly_and_leaves_matplotlib_alone(tmp_path):
    run = cases.ruined_run()
    plain = tearsheet.write(run, tmp_path / "new" / "a.html").read_bytes()
    with matplotlib.rc_context({"text.usetex": True, "axes.facecolor": "black"}):
        assert tearsheet.write(run, tmp_path / "b.html").read_bytes() == plain
        assert matplotlib.rcParams["axes.facecolor"] == "black"


def test_a_folder_is_no_place_for_a_page(tmp_path):
    with pytest.raises(FincliError, match="Cannot write the report"):
        tearsheet.write(cases.ruined_run(), tmp_path)
