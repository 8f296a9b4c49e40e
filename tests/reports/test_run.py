import json

import numpy as np
import pandas as pd
import pytest

from fincli.errors import FincliError
from fincli.reports.run import Run
from fincli.reports.tables import envelope
from tests.reports import cases


def test_a_models_periods_and_forecasts():
    run = cases.model_run()
    assert [period["bars"] for period in run.periods.values()] == [350, 50, 100]
    assert run.periods["traded"] == {"start": "2022-04-05", "end": "2022-07-13", "bars": 100}
    forecasts = run.frame("forecasts")
    assert list(forecasts["time"].unique()) == list(run.frame("equity")["time"])
    assert forecasts["realized"].isna().tolist() == [False] * 198 + [True] * 2
    assert run.frame("diagnostics")["time"].min() == pd.Timestamp("2022-04-05")


def test_intraday_times_keep_their_zone_and_days_close_on_their_last_bar():
    run = cases.intraday_run()
    assert run.periods["traded"]["start"] == "2024-03-06T09:30:00-05:00"
    assert run.periods["traded"]["end"] == "2024-03-12T15:55:00-04:00"
    equity = run.frame("equity")
    assert equity["time"][0] == pd.Timestamp("2024-03-06 09:30", tz="America/New_York")
    assert run.frame("daily")["equity"].tolist() == equity["equity"][77::78].tolist()


def test_positions_hold_only_what_was_held():
    result = cases.trade(cases.market_of([100, 100, 50, 50]), [1, 0, -0.5, 0])
    assert Run.of(result).frame("positions").values.tolist() == [
        [pd.Timestamp("2021-03-01"), "A-USD", 100, 1],
        [pd.Timestamp("2021-03-03"), "A-USD", -100, -0.5],
    ]


@pytest.mark.parametrize("other", [{"rows": slice(1, 3)}, {"cash": 5}])
def test_a_benchmark_on_other_terms_is_refused(other):
    market = cases.market_of([1, 2, 3])
    with pytest.raises(FincliError, match="other bars or with other cash"):
        Run.of(cases.trade(market, [1] * 3), cases.trade(market, [1] * 3, **other))


def test_settings_become_strict_json_without_secrets():
    params = {"api_key": "hunter2", "HF_TOKEN": "hunter2", "credentials": {"user": ["hunter2"]}}
    params |= {"feed": "https://me:hunter2@example.org/a?sig=hunter2", "tokenizer": "gpt2"}
    params |= {"tokens": np.int64(20), "cap": float("inf")}
    result = cases.trade(cases.market_of([1, 2]), [1, 1])
    run = Run.of(result, settings={"params": params}, notes=[f"Read {params['feed']}"])
    assert "hunter2" not in json.dumps(run.record, allow_nan=False)
    kept = {"feed": "https://[hidden]@example.org/a?[hidden]", "tokenizer": "gpt2"}
    assert run.settings["params"].items() >= (kept | {"tokens": 20, "cap": "inf"}).items()


def test_an_outline_keeps_the_ends_and_the_extremes():
    values = np.random.default_rng(0).normal(size=1_000_003)
    kept = envelope(values)
    assert len(kept) < 1500
    assert {0, len(values) - 1, values.argmin(), values.argmax()} <= set(kept)
