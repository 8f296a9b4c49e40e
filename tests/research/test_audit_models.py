import numpy as np
import pytest

from fincli.data.splits import split
from fincli.models import registry, synthetic
from fincli.models.baselines import Constant
from fincli.research.model_audit import audit_model

MARKET = synthetic.autocorrelated(600).market
SPLIT = split(MARKET)
SMALL = {"backbone": "small", "epochs": 1, "explicit_epochs": 1, "teacher_epochs": 1}


@pytest.mark.parametrize("name", registry.MODELS)
def test_every_built_in_model_passes(name):
    params = SMALL if name == "msjd" else None
    verdict = audit_model(name, MARKET, SPLIT, params=params, sizing={"sizing": "sign"}, cuts=4)
    assert verdict.outcome == "passed"
    assert "checked at 4 cuts" in str(verdict)


def test_a_forecast_scaled_by_the_whole_sample_is_caught(monkeypatch):
    honest = Constant.forecast

    def scaled(self, market, rows):
        forecast = honest(self, market, rows)
        std = forecast.std * np.diff(np.log(market.bars.close), axis=0).std() * 50
        return type(forecast)(forecast.times, forecast.assets, forecast.mean, std)

    monkeypatch.setattr(Constant, "forecast", scaled)
    leak = audit_model("constant", MARKET, SPLIT).leak
    assert (leak.time, leak.modality) == (MARKET.times[SPLIT.test.start], "prices")
    assert leak.what == "forecast for SIM1"


def test_training_on_the_test_period_is_caught_by_the_refit(monkeypatch):
    honest = registry.fit

    def greedy(name, market, split, **options):
        end = len(market)
        everything = type(split)(slice(0, end - 5), slice(end - 5, end), slice(end, end))
        return honest(name, market, everything, **options)

    monkeypatch.setattr(registry, "fit", greedy)
    verdict = audit_model("constant", MARKET, SPLIT, cuts=3)
    assert verdict.leak.modality == "prices"
    assert "its fit" in str(verdict)
