"""MSJD behind the shared interface."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import torch

from fincli.data.forecast import LEVELS
from fincli.errors import FincliError
from fincli.models import sources
from fincli.models.base import Prediction, Predictor, State
from fincli.models.msjd import merton, stages
from fincli.models.msjd.imjd import PROCESSES
from fincli.models.msjd.merton import Coefficients
from fincli.models.msjd.network import Network
from fincli.models.msjd.settings import MsjdSettings
from fincli.models.training import choose_device, infer, learned, seeded, tensors
from fincli.models.windows import Windows

if TYPE_CHECKING:
    from fincli.data.market import Market
    from fincli.data.splits import Split

_QUANTILE_ROWS = 512


class Msjd(Predictor):
    """One network for all assets, so it also forecasts those that list after its training."""

    name = "msjd"

    def __init__(self, settings: MsjdSettings, state: State, device: str) -> None:
        super().__init__(settings, state, device)
        self.device = choose_device(device)
        with seeded(0, self.device):
            self.network = Network(settings)
        for name, tensor in learned(self.network).items():
            tensor.copy_(torch.tensor(state.arrays[name]))
        self.network.to(self.device).eval()

    @classmethod
    def learn(
        cls, past: Market, split: Split, settings: MsjdSettings, seed: int, device: str
    ) -> State:
        windows = Windows(past, settings.window)
        masked = windows.lacks(windows.examples(split.train).samples)
        if masked:
            windows = Windows(past, settings.window, masked)
        examples, validation = windows.training_sets(split)
        target = choose_device(device)
        with seeded(seed, target):
            network = Network(settings).to(target)
            losses = stages.fit(network, settings, examples, validation, target)

        depth = network.implicit.backbone.depth
        backbone = (
            f"a small {depth}-layer backbone trained from scratch"
            if settings.backbone == sources.SMALL
            else f"{depth} layers of {settings.backbone}"
        )
        note = (
            f"msjd read prices only, through {backbone}. It learned from {len(examples):,} "
            f"examples and was stopped on {len(validation):,} later ones."
        )
        arrays = {name: tensor.cpu().numpy() for name, tensor in learned(network).items()}
        return State(arrays, {"notes": [note], "masked": masked, "validation_losses": losses})

    def windows(self, market: Market) -> Windows:
        return Windows(market, self.settings.window, self.state.facts["masked"])

    def predict(self, windows: Windows, samples: np.ndarray) -> Prediction:
        if not len(samples):
            return Prediction(np.empty(0), np.empty(0), np.empty((0, len(LEVELS))), {})
        values = infer(self._next_bar, windows, samples, self.device)
        mixture = values["log_weights"], values["means"], values["deviations"]
        quantiles = [
            merton.quantiles(*(part[start : start + _QUANTILE_ROWS] for part in mixture))
            for start in range(0, len(samples), _QUANTILE_ROWS)
        ]
        pairs = [f"{name} x {process}" for name in self.network.embeddings for process in PROCESSES]
        diagnostics: dict[str, np.ndarray | dict[str, np.ndarray]] = {
            "Drift a bar": values["drift"],
            "Diffusion volatility a bar": values["volatility"],
            "Jump intensity (jumps a bar)": values["intensity"],
            "Router weights": dict(zip(pairs, values["routes"].T, strict=True)),
            "Router entropy (nats)": values["entropy"],
        }
        return Prediction(values["mean"], values["std"], np.concatenate(quantiles), diagnostics)

    def _next_bar(self, batch: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
        output = self.network(batch, 1)
        law = Coefficients(*(part.double() for part in output.coefficients.bars(0)))
        routes = output.routes.flatten(1).double()
        return {
            **law._asdict(),
            **dict(zip(("mean", "std"), law.moments(), strict=True)),
            **dict(zip(("log_weights", "means", "deviations"), law.mixture(), strict=True)),
            "routes": routes,
            "entropy": torch.special.entr(routes).sum(1),
        }

    @torch.no_grad()
    def simulate(
        self, windows: Windows, samples: np.ndarray, horizon: int, count: int, seed: int
    ) -> np.ndarray:
        if horizon > self.settings.horizon:
            raise FincliError(
                f"This model was trained up to {self.settings.horizon} bars ahead, not {horizon}. "
                f"Fit it with --param horizon={horizon}."
            )
        output = self.network(tensors(windows.inputs(samples), self.device), horizon)
        law = Coefficients(*(part.double() for part in output.coefficients))
        return merton.simulate(law, count, seed).cpu().numpy()
