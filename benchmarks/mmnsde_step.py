"""A training step of MM-NSDE against the same model on torchsde.sdeint with geomloss.

    python benchmarks/mmnsde_step.py [--steps N] [--seed N]

Both start on GBM1 from the same weights, those that the likelihood stage leaves, and take the same
number of steps through the shared loop, each comparing all 50 steps of a batch. A step is the
batch, the rollout, the loss, the gradient and the update. The exit status is 1 if a target is
missed.
"""

import argparse
import copy
import dataclasses
import time

import numpy as np
import torch
import torchsde
from torch.optim.optimizer import register_optimizer_step_post_hook

from fincli.models.mmnsde.rollout import rollout_on_torchsde
from fincli.models.training import seeded
from fincli.research.studies.mmnsde import cases, measures
from fincli.research.studies.mmnsde.entrants import Sde, Trainer
from fincli.research.studies.mmnsde.processes import AHEAD
from fincli.research.studies.mmnsde.recipe import Recipe

CPU = torch.device("cpu")
DRAWS = 20


class OnTorchsde(torch.nn.Module):
    """The same network, solved by torchsde on its own Brownian motion."""

    def __init__(self, sde: Sde) -> None:
        super().__init__()
        self.sde = sde

    def forward(self, batch, shocks):
        entropy = int(torch.randint(2**31, ()))
        brownian = torchsde.BrownianInterval(0, AHEAD, shocks.shape[1:], entropy=entropy, dt=1.0)
        return rollout_on_torchsde(self.sde.network, self.sde.known(batch), 1, brownian)[:, 0]


def mise(trainer: Trainer, model: Sde) -> float:
    """On the held-out paths, with the same shocks for every model."""
    held_out = trainer.case.held_out
    with seeded(0, CPU):
        draws = trainer.generate(model, held_out, DRAWS)
    return np.mean([measures.measure(held_out.future, draw)["mise"] for draw in draws])


def step_seconds(trainer: Trainer, model: torch.nn.Module, seed: int) -> float:
    """Train `model`. The median is a step of the first two phases, whose batches are 256."""
    ticks = []
    hook = register_optimizer_step_post_hook(lambda *_: ticks.append(time.perf_counter()))
    with seeded(seed, CPU):
        trainer.by_marginals(model, "GBM1")
    hook.remove()
    return np.median(np.diff(ticks))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--steps", type=int, default=45)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()

    case, recipe = cases.simulated("GBM1", args.seed), Recipe(steps=args.steps, stride=1)
    trainer = Trainer(case, recipe, CPU)
    with seeded(args.seed, CPU):
        ours = trainer.by_likelihood(trainer.sde(aware=True), "GBM1", recipe.likelihood_steps)
    theirs, start = copy.deepcopy(ours), mise(trainer, ours)

    fast = step_seconds(trainer, ours, args.seed)
    reference = Trainer(case, dataclasses.replace(recipe, loss="sinkhorn"), CPU)
    slow = step_seconds(reference, OnTorchsde(theirs), args.seed)
    scores = mise(trainer, ours), mise(trainer, theirs)

    print(f"| | a step | MISE after {args.steps} steps, from {start:.4f} |\n|---|---|---|")
    print(f"| fincli's loop and exact transport | {1000 * fast:.0f} ms | {scores[0]:.4f} |")
    print(f"| torchsde.sdeint and geomloss | {1000 * slow:.0f} ms | {scores[1]:.4f} |")
    met = slow >= 5 * fast and scores[0] <= scores[1]
    print(f"\n{slow / fast:.1f}x; the target is 5x at no worse MISE: {'met' if met else 'MISSED'}")
    return int(not met)


if __name__ == "__main__":
    raise SystemExit(main())
