"""The Euler-Maruyama rollout (section 3.3), in which the state reads each generated step."""

from typing import Any

import torch
from torch import Tensor

from fincli.models.mmnsde.network import Known, Network


class Walk:
    """`draws` paths from each of B decisions, as one batch of draws x B, a step at a time."""

    def __init__(self, network: Network, known: Known, draws: int) -> None:
        seen, schedule = len(known.moves), network.schedule(known)
        tokens = network.tokens(known.moves, seen, schedule)

        def each(values: Tensor) -> tuple[Tensor, ...]:
            """One tensor a step. Indexing instead would cost a whole gradient a step."""
            shared = values.shape[1] == 1
            return (values if shared else values.repeat(1, draws, 1)).unbind()

        self.network, self.index, self.memory = network, 0, None
        self.token, self.durations = tokens[-1].repeat(draws, 1), known.steps[seen:]
        self.steps, self.gains = each(self.durations), each(schedule.gains[seen:])
        self.based = each(schedule.based)
        self.tilt = (None,) * len(self.steps) if known.tilt is None else each(known.tilt)
        if network.awareness is not None:
            _, memory = network.awareness(tokens, schedule.noticed[:seen], known.steps[:seen])
            self.memory, self.noticed = memory.repeated(draws), each(schedule.noticed[seen:])
            self.notice = network.awareness.stepper()

    def coefficients(self) -> tuple[Tensor, Tensor]:
        """The drift and diffusion of the coming step."""
        state = None if self.memory is None else self.memory.state
        index = self.index
        return self.network.coefficients(state, self.token, self.based[index], self.tilt[index])

    def advance(self, move: Tensor, position: Tensor) -> None:
        """Take in the step that moved y by `move` to `position`."""
        index = self.index
        self.token = self.network.token(move, position, self.gains[index])
        if self.memory is not None:
            arguments = self.token, self.noticed[index], self.steps[index]
            self.memory = self.notice(self.memory, *arguments)
        self.index += 1

    def run(self, shocks: Tensor) -> Tensor:
        """y after each step, [H, draws, B, d], from standard normal `shocks` of that shape."""
        increments = (shocks * self.durations[:, None].sqrt()).flatten(1, 2)
        positions = [torch.zeros_like(increments[0])]
        for step, increment in zip(self.steps, increments.unbind(), strict=True):
            drift, diffusion = self.coefficients()
            move = torch.addcmul((diffusion * increment[:, None]).sum(-1), drift, step)
            positions.append(positions[-1] + move)
            if len(positions) <= len(increments):
                self.advance(move, positions[-1])
        return torch.stack(positions[1:]).view(shocks.shape)


def even_shocks(steps: int, count: int, dims: int, device: torch.device) -> Tensor:
    """Standard normal shocks [steps, count, dims] that cover their space evenly.

    They are scrambled Sobol points: each path alone is Brownian, while shares and
    quantiles over the paths are far less noisy than those of independent ones.
    """
    points = torch.quasirandom.SobolEngine(steps * dims, scramble=True).draw(count)
    shocks = torch.special.ndtri(points.clamp(1e-6, 1 - 1e-6))
    return shocks.view(count, steps, dims).transpose(0, 1).to(device)


def rollout(network: Network, known: Known, shocks: Tensor) -> Tensor:
    """y after each step ahead, [H, draws, B, d], from standard normal `shocks` of that shape."""
    return Walk(network, known, shocks.shape[1]).run(shocks)


def rollout_on_torchsde(network: Network, known: Known, draws: int, brownian: Any) -> Tensor:
    """`rollout` in one call of `torchsde.sdeint`, whose clock counts steps.

    `brownian` has size (draws x B, d), and its increment from k to k + 1 is step k's shock.
    """
    import torchsde

    sde = _Counted(Walk(network, known, draws))
    counts = torch.arange(len(sde.walk.steps) + 1.0, device=sde.position.device)
    path = torchsde.sdeint(sde, sde.position, counts, brownian, method="euler", dt=1.0)
    return path[1:].unflatten(1, (draws, -1))


class _Counted:
    """A `Walk` as an SDE whose steps all last 1, which lets durations differ between paths."""

    noise_type, sde_type = "general", "ito"

    def __init__(self, walk: Walk) -> None:
        self.walk = walk
        self.position = walk.token.new_zeros(len(walk.token), walk.network.dims)

    def f_and_g(self, count: Tensor, position: Tensor) -> tuple[Tensor, Tensor]:
        if int(count) > self.walk.index:
            self.walk.advance(position - self.position, position)
            self.position = position
        step = self.walk.steps[self.walk.index]
        drift, diffusion = self.walk.coefficients()
        return drift * step, diffusion * step.sqrt()[..., None]
