"""Models by name: fit one, or reuse the saved fit. torch loads only when there is work for it."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from fincli.data.splits import Split
from fincli.errors import FincliError, unknown
from fincli.models import saved
from fincli.models.base import Predictor, Settings

if TYPE_CHECKING:
    from fincli.data.forecast import Forecast
    from fincli.data.market import Market

MODELS = {
    "msjd": ("msjd.settings:MsjdSettings", "msjd.predictor:Msjd"),
    "mmnsde": ("mmnsde.settings:MmnsdeSettings", "mmnsde.predictor:Mmnsde"),
    "garch": ("base:Settings", "baselines:Garch"),
    "constant": ("base:Settings", "baselines:Constant"),
}
"""Each model's settings and predictor, as module:class under fincli.models."""

DEVICES = ("auto", "cpu", "cuda")
MAX_CELLS = 3_000_000
"""The most bars x assets that a model takes. Its forecasts need 800 bytes each."""

Params = Mapping[str, Any] | None


def settings_class(name: str) -> type[Settings]:
    """The dataclass whose fields are the model's parameters."""
    if name not in MODELS:
        raise unknown("model", name, MODELS)
    return resolve_name(f"fincli.models.{MODELS[name][0]}")


def settings(name: str, params: Params = None) -> Settings:
    """The model's defaults, under its preset, under `params` (text or values)."""
    return settings_class(name).of(params or {})


def fit(
    name: str,
    market: Market,
    split: Split,
    params: Params = None,
    *,
    seed: int = 0,
    device: str = "auto",
    reuse: bool = True,
) -> Predictor:
    """Fit on the training rows and choose on the validation rows; the model sees nothing later.

    The fit is saved and found again by its data, settings, seed and code. With `reuse` off the
    store is neither read nor written.
    """
    job = _Job(name, market, split, params, seed, device)
    return job.predictor(reuse)


def forecast(
    name: str,
    market: Market,
    split: Split,
    params: Params = None,
    *,
    seed: int = 0,
    device: str = "auto",
    reuse: bool = True,
) -> Forecast:
    """`fit`, then the forecasts for the validation and test rows, which are saved as well."""
    job = _Job(name, market, split, params, seed, device)
    rows = slice(int(split.validation.start), int(split.test.stop))
    if not reuse:
        return job.predictor(reuse).forecast(market, rows)
    file = saved.path(f"{job.stem}-forecast-{saved.key(name, saved.digest(market), rows.stop)}")
    state = saved.read(file)
    if state is None:
        state = saved.pack(job.predictor(reuse).forecast(market, rows))
        saved.write(file, state)
    return saved.unpack(state, market.times[rows], market.assets)


class _Job:
    """A checked request for a fit, holding no bar after the validation period."""

    def __init__(
        self, name: str, market: Market, split: Split, params: Params, seed: int, device: str
    ) -> None:
        self.name, self.settings, self.seed, self.device = (
            name,
            settings(name, params),
            seed,
            device,
        )
        _check(market, split, seed, device)
        stop = split.validation.stop
        self.past = market.head(stop)
        self.split = Split(split.train, split.validation, slice(stop, stop))
        bounds = [
            int(row) for part in (split.train, split.validation) for row in (part.start, part.stop)
        ]
        chosen = dataclasses.asdict(self.settings), self.settings.sources(), int(seed)
        self.stem = f"{name}-{saved.key(name, saved.digest(self.past.adjusted()), bounds, *chosen)}"

    def predictor(self, reuse: bool) -> Predictor:
        model = resolve_name(f"fincli.models.{MODELS[self.name][1]}")
        state = saved.read(saved.path(self.stem)) if reuse else None
        if state is None:
            state = model.learn(self.past, self.split, self.settings, self.seed, self.device)
            if reuse:
                saved.write(saved.path(self.stem), state)
        return model(self.settings, state, self.device)


def _check(market: Market, split: Split, seed: int, device: str) -> None:
    if device not in DEVICES:
        raise unknown("device", device, DEVICES)
    if device == "cuda":
        # A saved forecast would otherwise hide that there is no GPU.
        from fincli.models.training import choose_device

        choose_device(device)
    if not 0 <= seed < 2**63:
        raise FincliError(f"The seed is {seed}; it must be from 0 to 2**63 - 1.")
    if len(market) * len(market.assets) > MAX_CELLS:
        raise FincliError(
            f"The market has {len(market):,} bars of {len(market.assets):,} assets, and a model "
            f"takes at most {MAX_CELLS:,} in all. Use fewer assets, or fewer or longer bars."
        )
    train, validation, test = split.train, split.validation, split.test
    if not train.start < train.stop <= validation.start < validation.stop <= test.start:
        raise FincliError(
            f"The history is too short to fit a model, or out of order: training has rows "
            f"{train.start}:{train.stop}, validation {validation.start}:{validation.stop} and the "
            f"test starts at {test.start}. Supply more bars, or start trading later."
        )
