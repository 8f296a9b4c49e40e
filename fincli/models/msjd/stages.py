"""MSJD's training (appendix J): the teacher, then the explicit process, then everything."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from fincli.models.features import DIRECTION
from fincli.models.msjd import teacher
from fincli.models.msjd.emjd import coefficients, zeroed
from fincli.models.msjd.merton import Coefficients
from fincli.models.msjd.network import Network
from fincli.models.msjd.settings import MsjdSettings
from fincli.models.regression import sparse_regression
from fincli.models.training import Stage, Tensors, train
from fincli.models.windows import Examples

LATER_WEIGHT = 0.5
"""The weight of the bars after the next, together, against the next bar's 1."""

OUTLIER = 20.0
"""Labels are capped at this many recent deviations, so that one bad print cannot steer a fit."""

MAX_ESTIMATION_EXAMPLES = 100_000

EXPLICIT_PATIENCE = 5


def fit(
    network: Network,
    settings: MsjdSettings,
    examples: Examples,
    validation: Examples,
    device: torch.device,
) -> list[float]:
    """Train `network` in place. Returns the last stage's validation losses, one an epoch."""
    explicit, rate = network.explicit, settings.learning_rate
    law = _estimate(network, examples, device)
    stage = partial(Stage, batch_size=settings.batch_size, epoch_size=settings.epoch_size)

    def run(stage: Stage) -> list[float]:
        return train(network, stage, examples, validation, device)

    def taught(batch: Tensors) -> Tensor:
        student = coefficients(explicit.from_state(batch["prices"], 1), batch["scale"]).bars(0)
        return teacher.loss(student, batch["returns"], batch["scale"], law, settings.teacher_paths)

    def by_likelihood(model: Callable[[Tensors, int], Coefficients]) -> partial[Stage]:
        return partial(
            stage,
            loss=lambda batch: surprise(model(batch, settings.horizon), batch),
            score=lambda batch: surprise(model(batch, 1), batch),
            horizon=settings.horizon,
        )

    state = [explicit.encoder, explicit.field, explicit.head]
    epochs = settings.teacher_epochs
    run(stage("Teacher", [_group(state, 5 * rate)], taught, taught, epochs, patience=epochs))
    # The teacher's drift is trailing momentum and its jump flag looks back, so only the state
    # that it shaped is kept.
    zeroed(explicit.head)

    def alone(batch: Tensors, horizon: int) -> Coefficients:
        return coefficients(explicit(batch["prices"], horizon), batch["scale"])

    linear = {"params": [*explicit.linear.parameters(), explicit.fading], "weight_decay": 0.1}
    groups = [_group(state, rate), linear | {"lr": 3 * rate}]
    run(
        by_likelihood(alone)(
            "Explicit process", groups, epochs=settings.explicit_epochs, patience=EXPLICIT_PATIENCE
        )
    )

    groups = [_group([explicit], 0.3 * rate), _group([network.embeddings, network.implicit], rate)]
    return run(
        by_likelihood(lambda batch, horizon: network(batch, horizon).coefficients)(
            "Whole model", groups, epochs=settings.epochs, patience=settings.patience
        )
    )


def surprise(predicted: Coefficients, batch: Tensors) -> Tensor:
    """The negative log-likelihood of the returns ahead, over their scale, for each example [B]."""
    scale = batch["scale"][:, None]
    future = batch["future"][:, : predicted.drift.shape[1]]
    capped = future.nan_to_num().clamp(-OUTLIER * scale, OUTLIER * scale)
    losses = -(predicted.log_density(capped) + scale.log()) * ~future.isnan()
    return losses[:, 0] + LATER_WEIGHT * losses[:, 1:].sum(1) / max(losses.shape[1] - 1, 1)


def _estimate(network: Network, examples: Examples, device: torch.device) -> tuple[float, float]:
    """Set the explicit process's origin and linear drift from the data. Returns the jump law."""
    every = -(-len(examples) // MAX_ESTIMATION_EXAMPLES)
    chosen = np.arange(0, len(examples), every)
    windows, samples = examples.windows, examples.samples[chosen]
    returns = torch.as_tensor(windows.history(samples), device=device)
    jumped = teacher.labels(returns)[2] > 0
    before = torch.as_tensor(windows.scale[samples - 1], device=device)
    law = teacher.jump_law((returns[:, -1] / before).nan_to_num()[jumped])

    target = np.clip(np.expm1(windows.returns[samples + 1]) / windows.scale[samples], -4, 4)
    inputs = np.column_stack([np.ones(len(samples)), windows.values[samples, : len(DIRECTION)]])
    weights = sparse_regression(inputs, target)
    origin = [weights[0], np.log(0.8), -1.5, law[0] / 4, np.log(law[1] / 2)]
    network.explicit.origin.copy_(torch.tensor(origin))
    network.explicit.drift_weights.copy_(torch.tensor(weights[1:]))
    return law


def _group(modules: Iterable[nn.Module], rate: float) -> dict[str, Any]:
    parameters = [p for module in modules for p in module.parameters() if p.requires_grad]
    return {"params": parameters, "lr": rate, "weight_decay": 0.01}
