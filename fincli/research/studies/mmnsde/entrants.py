"""MM-NSDE and its baselines, each trained on a case by the shared loop."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from fincli.models.mmnsde.losses import MARGINAL
from fincli.models.mmnsde.network import Known, Network
from fincli.models.mmnsde.rollout import even_shocks, rollout
from fincli.models.training import Stage, Tensors, tensors, train
from fincli.models.windows import Batch
from fincli.research.studies.mmnsde.cases import Case, Paths
from fincli.research.studies.mmnsde.processes import AHEAD, SEEN
from fincli.research.studies.mmnsde.recipe import Recipe

TREND_WINDOW = 25
"""Of DLinear's moving average."""

SHARPNESS = 3.0

PHASES = ((1.0, 1), (0.3, 1), (0.08, 2))
"""Multiples of the learning rate and of the batch size in each third of the steps. A small
batch's noise narrows the modes."""


class Scaled:
    """Paths in a model's units, as a source of batches.

    A simulated case takes its units from the training paths. A real window takes its own
    volatility as its unit, and its level is withheld.
    """

    def __init__(self, paths: Paths, case: Case) -> None:
        moves, level = np.diff(paths.history, axis=1), paths.history[:, -1]
        if case.real:
            self.unit = np.sqrt(np.mean(moves**2, axis=1, keepdims=True))
            level = np.zeros_like(level)
        else:
            self.unit = np.diff(case.training.future, axis=1, prepend=0).std((0, 1))
            levels = case.training.history[:, -1]
            level = (level - levels.mean(0)) / levels.std(0)
        arrays = {"moves": moves / self.unit, "level": level, "future": paths.future / self.unit}
        self.arrays = {name: values.astype(np.float32) for name, values in arrays.items()}

    def __len__(self) -> int:
        return len(self.arrays["level"])

    def batch(self, chosen: np.ndarray | slice, horizon: int = AHEAD) -> Batch:
        """`moves` [B, SEEN, d], `level` [B, d] and `future` [B, horizon, d]."""
        batch = {name: values[chosen] for name, values in self.arrays.items()}
        return batch | {"future": batch["future"][:, :horizon]}


class Sde(nn.Module):
    """MM-NSDE, or with `aware` off a plain neural SDE, sized for the training `future`."""

    def __init__(self, future: np.ndarray, recipe: Recipe, aware: bool) -> None:
        super().__init__()
        dims, spread = future.shape[2], float(np.sqrt(np.mean(future[:, -1] ** 2))) / AHEAD
        sizes = recipe.width, recipe.hidden, recipe.kernel
        self.network = Network(dims, dims, *sizes, aware=aware, spread=spread, sharpness=SHARPNESS)

    def known(self, batch: Tensors) -> Known:
        moves = batch["moves"].transpose(0, 1)
        if self.network.awareness is None:  # It reads no history.
            moves = moves[-1:]
        return Known(moves, moves.new_ones(len(moves) + AHEAD, 1, 1), batch["level"])

    def forward(self, batch: Tensors, shocks: Tensor) -> Tensor:
        """One path for each history, [AHEAD, B, d], from `shocks` of that shape."""
        return rollout(self.network, self.known(batch), shocks[:, None])[:, 0]

    def surprise(self, batch: Tensors) -> Tensor:
        """The negative log-likelihood a step, [B]."""
        future = batch["future"].transpose(0, 1)
        moves = future.diff(dim=0, prepend=torch.zeros_like(future[:1]))
        return self.network.surprise(self.known(batch), moves).mean(0)


class DLinear(nn.Module):
    """Linear maps from the history's trend and remainder to the future. It reads no shocks."""

    def __init__(self) -> None:
        super().__init__()
        self.trend, self.remainder = nn.Linear(SEEN, AHEAD), nn.Linear(SEEN, AHEAD)

    def forward(self, batch: Tensors, shocks: Tensor) -> Tensor:
        position = batch["moves"].transpose(1, 2).cumsum(2)
        values = position - position[..., -1:]
        padded = functional.pad(values, (TREND_WINDOW // 2,) * 2, mode="replicate")
        trend = functional.avg_pool1d(padded, TREND_WINDOW, stride=1)
        return (self.trend(trend) + self.remainder(values - trend)).float().permute(2, 0, 1)


class Passes:
    """`count` examples that go through `source` again and again."""

    def __init__(self, source: Scaled, count: int) -> None:
        self.source, self.count = source, count

    def __len__(self) -> int:
        return self.count

    def batch(self, chosen: np.ndarray, horizon: int) -> Batch:
        return self.source.batch(chosen % len(self.source), horizon)


class Trainer:
    """Training and sampling on one case.

    The schedule is fixed and nothing is chosen on validation paths: a thousand of them misstate a
    mode's weight by more than the fit does, and choosing on them drags the fit to that error.
    """

    def __init__(self, case: Case, recipe: Recipe, device: torch.device) -> None:
        self.case, self.recipe, self.device = case, recipe, device
        self.training = Scaled(case.training, case)
        future = torch.as_tensor(self.training.arrays["future"], device=device).transpose(0, 1)
        self.deviation, self.ordered = future[-1].std(0), future.sort(1).values
        self.loss = recipe.loss_for(future.shape[2])
        # The losses that compare every pair of paths read fewer steps, ending with the last.
        stride = recipe.stride if self.loss in ("sinkhorn", "mmd") else 1
        self.compared = slice((AHEAD - 1) % stride, None, stride)

    def fit(self, entrant: str) -> nn.Module:
        """A trained `entrant`, one of `study.ENTRANTS`."""
        recipe, title = self.recipe, f"{self.case.name}, {entrant}"
        if entrant == "dlinear":
            return self.by_marginals(DLinear().to(self.device), title)
        model = self.sde(aware=entrant == "mmnsde")
        if entrant == "likelihood":
            return self.by_likelihood(model, title, recipe.likelihood_steps + recipe.steps)
        return self.by_marginals(self.by_likelihood(model, title, recipe.likelihood_steps), title)

    def sde(self, aware: bool) -> Sde:
        return Sde(self.training.arrays["future"], self.recipe, aware).to(self.device)

    def by_likelihood(self, model: Sde, title: str, steps: int) -> Sde:
        """Each observed step given those before it. It needs no rollout, so it is quick."""
        size, rate = self.recipe.batch_size // 4, 4 * self.recipe.learning_rate
        self._run(model, f"{title}, likelihood", model.surprise, steps, size, rate)
        return model

    def by_marginals(self, model: nn.Module, title: str) -> nn.Module:
        """The paper's objective: each step's distribution over a batch."""
        recipe, loss = self.recipe, partial(self.distance, model)
        title = f"{title}, {self.loss}"
        self._run(model, title, loss, recipe.steps, recipe.batch_size, recipe.learning_rate)
        return model

    def distance(self, model: nn.Module, batch: Tensors) -> Tensor:
        """The batch's marginal loss, [1]."""
        count, dims = batch["level"].shape
        generated = model(batch, even_shocks(AHEAD, count, dims, self.device))
        observed = batch["future"].transpose(0, 1)
        if self.loss == "transport":
            # On a line, quantiles stand for all the training paths, without a batch's noise.
            ranks = (torch.arange(count) + 0.5) * len(self.training) / count
            observed = self.ordered[:, ranks.long()]
        pair = ((paths / self.deviation)[self.compared] for paths in (generated, observed))
        return MARGINAL[self.loss](*pair).mean()[None]

    @torch.no_grad()
    def generate(self, model: nn.Module, paths: Paths, draws: int) -> list[np.ndarray]:
        """Samples of one future for each history, in the data's own units, [n, AHEAD, d] each."""
        scaled = Scaled(paths, self.case)
        batch = tensors(scaled.batch(slice(None)), self.device)
        shocks = torch.randn(draws, AHEAD, *batch["level"].shape, device=self.device)
        return [model(batch, each).transpose(0, 1).cpu().numpy() * scaled.unit for each in shocks]

    def _run(
        self,
        model: nn.Module,
        title: str,
        loss: Callable[[Tensors], Tensor],
        steps: int,
        size: int,
        rate: float,
    ) -> None:
        """Each phase is one long epoch, so it ends on the mean of its weights. Its score, on one
        batch of training paths, only shows progress and catches divergence."""
        parts = np.array_split(range(steps), len(PHASES))
        for part, (slowing, growth) in zip(parts, PHASES, strict=True):
            if len(part):
                group = {"params": list(model.parameters()), "lr": slowing * rate}
                group |= {"weight_decay": 0.0, "betas": (0.9, 0.99)}
                drawn = Passes(self.training, len(part) * growth * size)
                stage = Stage(title, [group], loss, loss, 1, 1, growth * size, len(drawn), AHEAD)
                train(model, stage, drawn, Passes(self.training, size), self.device)
