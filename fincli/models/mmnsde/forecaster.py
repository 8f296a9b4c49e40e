"""The SDE on a market's windows, and its training by a conditional score."""

import torch
from torch import Tensor, nn

from fincli.models.features import NAMES
from fincli.models.mmnsde import losses, tilt
from fincli.models.mmnsde.network import Known, Network
from fincli.models.mmnsde.rollout import rollout
from fincli.models.mmnsde.settings import MmnsdeSettings
from fincli.models.training import Stage, Tensors, seeded, train
from fincli.models.windows import Examples

DRIFT_GAIN = 0.05
"""A real drift is a small share of a bar's deviation, so the network's moves slowly."""

CONTEXT_GAIN = 0.2
"""Likewise the features, which the tilt has read already."""

LATER_WEIGHT, MARGINAL_WEIGHT = 0.5, 0.1
"""Of the bars after the next, together, and of the marginal loss, against the next bar's 1."""

SCORING_DRAWS = 64


class Forecaster(nn.Module):
    """y is one asset's log return since the decision, over its recent deviation.

    The next bar takes `substeps` steps, since one Euler step could only be Gaussian. Each later
    bar takes one.
    """

    weights: Tensor

    def __init__(self, settings: MmnsdeSettings) -> None:
        super().__init__()
        self.substeps = settings.substeps
        sizes = settings.width, settings.hidden, settings.kernel
        self.network = Network(1, len(NAMES), *sizes, aware=settings.aware, drift_gain=DRIFT_GAIN)
        self.register_buffer("weights", torch.zeros(settings.horizon, 2, 1 + len(NAMES)))

    def known(self, batch: Tensors, horizon: int) -> Known:
        scale, features = batch["scale"], batch["prices"][:, -1]
        moves = (batch["returns"][:, 1:] / scale[:, None]).T[..., None]
        steps = moves.new_ones(len(moves) + self.substeps + horizon - 1, 1, 1)
        steps[len(moves) : len(moves) + self.substeps] = 1 / self.substeps
        weights = self.weights[[0] * self.substeps + list(range(1, horizon))]
        linear = (features @ weights[..., 1:].mT).float() + weights[:, None, :, 0]
        mean, log_deviation = linear.unbind(-1)
        drift = mean - scale * torch.exp(2 * log_deviation) / 2  # Of the log, by Ito's lemma.
        return Known(moves, steps, CONTEXT_GAIN * features, torch.stack([drift, log_deviation], -1))

    def forward(self, batch: Tensors, shocks: Tensor) -> Tensor:
        """y at each bar's close, [horizon, draws, B, 1], from shocks [steps, draws, B, 1]."""
        known = self.known(batch, len(shocks) - self.substeps + 1)
        return rollout(self.network, known, shocks)[self.substeps - 1 :]

    def draw(self, batch: Tensors, horizon: int, draws: int) -> Tensor:
        scale = batch["scale"]
        steps = self.substeps + horizon - 1
        return self(batch, torch.randn(steps, draws, len(scale), 1, device=scale.device))


def fit(
    model: Forecaster,
    settings: MmnsdeSettings,
    examples: Examples,
    validation: Examples,
    device: torch.device,
) -> list[float]:
    """Train `model` in place. Returns each epoch's CRPS of the next bar on `validation`."""
    horizon = settings.horizon
    model.weights.copy_(torch.tensor(tilt.estimate(examples, horizon)))
    # Each bar's outcome is brought to a deviation near 1.
    spread = torch.arange(1, horizon + 1, device=device).sqrt()[:, None, None]

    def outcomes(batch: Tensors) -> Tensor:
        return (batch["future"] / batch["scale"][:, None]).cumsum(1).T[..., None] / spread

    def loss(batch: Tensors) -> Tensor:
        generated = model.draw(batch, horizon, settings.draws) / spread[..., None]
        observed = outcomes(batch)
        known = ~observed[..., 0].isnan()
        scores = losses.energy(generated, observed.nan_to_num()) * known
        total = scores[0] + LATER_WEIGHT * scores[1:].sum(0) / max(horizon - 1, 1)
        if settings.loss != "none" and known[-1].any():
            pair = generated[:, 0, known[-1]], observed[:, known[-1]]
            total = total + MARGINAL_WEIGHT * losses.MARGINAL[settings.loss](*pair).mean()
        return total

    def score(batch: Tensors) -> Tensor:
        with seeded(0, device):  # Epochs are compared on the same shocks.
            return losses.energy(model.draw(batch, 1, SCORING_DRAWS), outcomes(batch)[:1])[0]

    group = {"params": list(model.parameters()), "lr": settings.learning_rate, "weight_decay": 0.01}
    sizes = settings.epochs, settings.patience, settings.batch_size, settings.epoch_size
    stage = Stage("Neural SDE", [group], loss, score, *sizes, horizon)
    return train(model, stage, examples, validation, device)
