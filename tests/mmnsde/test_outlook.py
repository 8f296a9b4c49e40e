"""`fincli forecast`, its sample paths and the tearsheet's fan chart."""

import json

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import fincli
from fincli.cli import app
from fincli.data.market import Market
from fincli.models import registry, synthetic
from fincli.reports.page import fan
from fincli.research import store
from fincli.research.experiment import Experiment
from fincli.research.outlook import coupled
from tests.mmnsde.cases import QUICK, correlated

MMNSDE = ["--model", "mmnsde", *(f"--param={name}={value}" for name, value in QUICK.items())]


def save(market, folder):
    folder.mkdir()
    for asset in market.assets:
        market.frame(asset).dropna(how="all").to_csv(folder / f"{asset}.csv")
    return folder


@pytest.fixture
def prices(tmp_path):
    return save(correlated(0.8), tmp_path / "prices")


def invoke(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)))


def answer(*arguments):
    result = invoke(*arguments, "--json")
    assert result.exit_code == 0, result.stderr or result.exception
    return json.loads(result.stdout)


def test_the_forecast_and_target_are_those_of_the_backtest(tmp_path):
    market = synthetic.autocorrelated(400, phi=0.5).market
    shared = ["--model", "constant", "--data", save(market, tmp_path / "prices")]
    shared += ["--start", "2002-01-02", "--param", "skill=full", "--fee", "0", "--fill", "close"]
    (row,) = answer("forecast", *shared, "--end", "2002-03-01")["forecasts"]
    run = store.load(answer("backtest", *shared, "--no-report")["run_id"])
    made, held = (
        run.frame(n).set_index("time").loc["2002-03-01"] for n in ("forecasts", "positions")
    )
    assert (row["asset"], row["time"]) == ("SIM1", "2002-03-01")
    assert (row["mean"], row["std"], row["quantiles"]) == (
        made["mean"],
        made["std"],
        list(made["quantiles"]),
    )
    assert row["target"] == pytest.approx(held["weight"], rel=1e-3)
    assert abs(row["target"]) > 0.1


def test_a_target_not_yet_filled_differs_from_what_is_held(prices):
    shared = ["--model", "constant", "--data", prices, "--asset", "A", "--param", "sizing=sign"]
    shared += ["--start", "2021-06-01", "--end", "2021-06-01"]
    (row,) = answer("forecast", *shared)["forecasts"]
    assert (row["held"], row["target"]) == (0, 5 if row["mean"] > 0 else -1)
    assert f"{row['target']:.2f}x" in invoke("forecast", *shared).stdout


@pytest.mark.parametrize("model", [MMNSDE, ["--model", "garch"]])
def test_paths_are_joint_and_start_from_the_forecast(model, prices, tmp_path):
    file = tmp_path / "new" / "paths.parquet"
    arguments = "forecast", *model, "--data", prices, "--paths", file, "--horizon", 3
    rows = answer(*arguments, "--count", 3000)["forecasts"]
    table = pd.read_parquet(file)
    assert len(table) == 3000 * 3 * 3
    returns = table.pivot(index="path", columns=["step", "asset"], values="return")
    assert returns[3].corr().loc["A", "B"] == pytest.approx(0.76, abs=0.07)
    for row in rows:
        own = table[table["asset"] == row["asset"]]
        assert returns[1][row["asset"]].std() == pytest.approx(row["std"], rel=0.06)
        np.testing.assert_allclose(own["price"], row["close"] * (1 + own["return"]))
    answer(*arguments, "--count", 3000)
    pd.testing.assert_frame_equal(pd.read_parquet(file), table)


def test_coupling_keeps_every_path_whole():
    paths = np.random.default_rng(0).standard_normal((2000, 4, 2)).cumsum(1)
    joined = coupled(paths, np.array([[1, -0.6], [-0.6, 1]]), seed=0)
    assert np.corrcoef(joined[:, -1].T)[0, 1] == pytest.approx(-0.6, abs=0.04)
    for asset in range(2):
        assert set(map(tuple, joined[..., asset])) == set(map(tuple, paths[..., asset]))


def test_each_asset_is_forecast_from_its_own_last_close_unless_it_has_stopped(tmp_path):
    source = correlated(0.8)
    frames = {"A": source.frame("A"), "B": source.frame("B")[:-1], "C": source.frame("C")[:-30]}
    prices, file = save(Market.from_frames(frames), tmp_path / "prices"), tmp_path / "p.parquet"
    found = answer("forecast", *MMNSDE, "--data", prices, "--paths", file)
    days = [str(time.date()) for time in source.times[[-1, -2]]]
    assert [(row["asset"], row["time"]) for row in found["forecasts"]] == list(
        zip("AB", days, strict=True)
    )
    assert any(note.endswith("for a forecast: C.") for note in found["notes"])
    ends = pd.read_parquet(file).query("step == 3").pivot(index="path", columns="asset")["return"]
    assert ends["A"].corr(ends["B"]) > 0.6


def test_paths_never_replace_another_file(prices):
    before = (prices / "A.csv").read_bytes()
    result = invoke(
        "forecast", "--model", "constant", "--data", prices, "--paths", prices / "A.csv"
    )
    assert "holds no sample paths" in result.stderr
    assert (prices / "A.csv").read_bytes() == before


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--strategy", "macd"], "needs a model"),
        (["--model", "constant", "--count", "5"], "Add --paths"),
        (["--model", "constant", "--paths", "p", "--count", "999999999"], "at most 50,000,000"),
    ],
)
def test_bad_requests_name_the_fault(prices, arguments, message):
    result = invoke("forecast", "--data", prices, *arguments)
    assert result.exit_code == 2
    assert message in result.stderr


def test_a_stored_run_draws_its_fan_and_a_repeat_needs_no_model(monkeypatch):
    def run():
        return Experiment(market=correlated(0.8), broker=fincli.Broker(), model="constant").run()

    stored = store.load(store.save(run()))
    table = stored.frame("outlook")
    assert list(table["asset"]) == ["A"] * 20 + ["B"] * 20
    widths = [row[83] - row[15] for row in table["quantiles"]]
    assert widths[19] == pytest.approx(2 * 0.02 * np.sqrt(20), rel=0.15)
    assert [chart.title for chart in fan.fans(stored)] == ["A: the bars ahead", "B: the bars ahead"]
    assert f"under {table['quantiles'][19][4]:.2%}" in next(fan.densities(stored)).caption
    monkeypatch.setattr(registry, "fit", None)
    assert run().tables["outlook"].equals(stored.tables["outlook"])
