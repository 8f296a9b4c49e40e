"""The audit of a model: its training, its forecasts and their sizing."""

import dataclasses
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from fincli.backtest.broker import Broker
from fincli.data.market import Market
from fincli.data.splits import Split
from fincli.models import registry
from fincli.models.base import Predictor
from fincli.research.alterations import FALL, Inputs, alter
from fincli.research.audit import FIXED_FORECAST, audit, untried
from fincli.research.probe import NotDeterministic, Probe, Subject, differs
from fincli.research.verdict import Leak, Verdict
from fincli.strategies.sizing import Sizing

_BEFORE, _AFTER = 12, 4
"""Rows forecast around a cut. The later ones share a batch, through which a leak could pass."""


def audit_model(
    name: str,
    market: Market,
    split: Split,
    broker: Broker | None = None,
    params: Mapping[str, Any] | None = None,
    sizing: Mapping[str, Any] | None = None,
    *,
    seed: int = 0,
    device: str = "auto",
    cuts: int = 20,
) -> Verdict:
    """Audit a model on fixed split dates. `params` are its own; `sizing` holds fields of `Sizing`.

    One predictor serves the cuts in the test period. One refit, on a market altered after the
    validation period, checks the training.
    """
    fit = partial(registry.fit, name, split=split, params=params, seed=seed, device=device)
    predictor, inputs = fit(market), Inputs(market)
    verdict = Verdict(subject=name, modalities=tuple(inputs.modalities()))
    subject = Subject(partial(_near, predictor), partial(_describe, market), whole=False)
    try:
        probe = Probe(subject, inputs, split.test)
        leak = probe.search(cuts) or _in_training(fit, predictor, inputs, split)
    except NotDeterministic:
        return dataclasses.replace(verdict, deterministic=False)
    if leak:
        return dataclasses.replace(verdict, cuts=len(probe.cuts), leak=leak)
    forecast = registry.forecast(name, market, split, params, seed=seed, device=device)
    sized = audit(
        Sizing(forecast=forecast, **{"skill": "validation", **(sizing or {})}),
        market,
        broker,
        split.test,
    )
    return dataclasses.replace(
        sized,
        subject=name,
        cuts=len(probe.cuts) + sized.cuts,
        unchecked=(*untried(probe), *(each for each in sized.unchecked if each != FIXED_FORECAST)),
        remarks=(
            f"Forecasts were checked at {len(probe.cuts)} cuts and their sizing at {sized.cuts}."
            " A refit with the test period altered gave the same model.",
        ),
    )


def _in_training(
    fit: partial[Predictor], predictor: Predictor, inputs: Inputs, split: Split
) -> Leak | None:
    """A leak from the test period into the fit."""
    market, cut = inputs.market, split.validation.stop - 1

    def refitted(modalities: list[str]) -> np.ndarray:
        altered = alter(inputs, cut, modalities, FALL).market if modalities else market
        return _near(fit(altered, reuse=False), inputs, cut)

    saved, altered = _near(predictor, inputs, cut), refitted(inputs.modalities())
    if not differs(saved, altered).any():
        return None
    # The saved fit may come from another device, so only fresh fits can convict.
    plain = refitted([])
    if not differs(plain, altered).any():
        return None
    if differs(plain, saved).any() and differs(plain, refitted([])).any():
        raise NotDeterministic
    names = inputs.modalities()
    guilty = next((name for name in names if differs(plain, refitted([name])).any()), None)
    first = market.times[split.validation.start]
    return Leak(first, market.times[cut], guilty or " and ".join(names), "fit, and so its forecast")


def _near(predictor: Predictor, inputs: Inputs, cut: int) -> np.ndarray:
    """The mean, deviation and outer percentiles of the forecasts around `cut`, in percent."""
    market = inputs.market
    rows = slice(max(cut - _BEFORE, 0), min(cut + 1 + _AFTER, len(market)))
    forecast = predictor.forecast(market, rows)
    tails = forecast.percentiles()
    table = np.full((rows.stop, 4 * len(market.assets)), np.nan)
    table[rows] = 100 * np.hstack([forecast.mean, forecast.std, tails[..., 0], tails[..., -1]])
    return table


def _describe(market: Market, column: int) -> str:
    return f"forecast for {market.assets[column % len(market.assets)]}"
