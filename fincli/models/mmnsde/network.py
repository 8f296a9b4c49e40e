"""The state-adaptive SDE (section 3.3): dy = H(h) f(t, y) dt + G(h) g(t, y) dW.

y has d dimensions and is 0 at the decision, where t is 0 too. Tensors are time-major.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from fincli.models.mmnsde.awareness import Awareness

FIELDS = 4
"""The base drift f has this many components, which H(h) mixes into d."""

LOG_VOLATILITY = (-7.0, 3.0)
"""Bounds on the log of the diffusion's diagonal."""

LARGEST = 6.0
"""Inputs are capped here. That bounds the drift too, so no rollout can feed on itself."""

_CLOCKS = (1.0, 4.0, 16.0, 64.0)


class Known(NamedTuple):
    """What is known at B decisions, in units where a step of 1 moves y by about 1.

    `moves` [L, B, d] are the observed changes in y. `steps` [L + H, B or 1, 1] are their
    durations and those of the H steps ahead. `context` [B, c] is constant along a path. `tilt`
    [H, B, 2 d], if given, is added to the drift and to the log of the diffusion's diagonal.
    """

    moves: Tensor
    steps: Tensor
    context: Tensor
    tilt: Tensor | None = None


class Schedule(NamedTuple):
    """What does not depend on the path. `gains` [L + H, B or 1, 4 d] scale the token at the end
    of each step, and `noticed` [L + H, B, width] joins it. `based` [H, B, hidden] joins the base
    fields at the start of each step ahead."""

    gains: Tensor
    noticed: Tensor
    based: Tensor


class Network(nn.Module):
    """With `aware` off it is a plain neural SDE: H and G are constants.

    `spread` is how fast paths part beyond diffusion, a unit of time; it only scales inputs.
    `sharpness` scales the first weights on the path, and so how soon training can part two modes.
    `drift_gain` scales the learned drift, and so how fast training can move it.
    """

    def __init__(
        self,
        dims: int,
        context: int,
        width: int,
        hidden: int,
        kernel: int,
        *,
        aware: bool = True,
        spread: float = 0.0,
        sharpness: float = 1.0,
        drift_gain: float = 1.0,
    ) -> None:
        super().__init__()
        self.dims, self.width, self.spread, self.drift_gain = dims, width, spread, drift_gain
        self.awareness = Awareness(4 * dims, width, kernel) if aware else None
        self.clock = nn.Linear(len(_CLOCKS) + 2, width + hidden)
        self.context = nn.Linear(context, width + hidden, bias=False)
        self.place = nn.Linear(2 * dims, hidden, bias=False)
        self.base = nn.Linear(hidden, FIELDS + dims)
        # H, then the log of G's diagonal, then the entries under it.
        self.sizes = [dims * FIELDS, dims, dims * dims * (dims > 1)]
        self.modulators = nn.Linear(width, sum(self.sizes))
        with torch.no_grad():  # Start near a Brownian motion.
            self.place.weight *= sharpness
            if self.awareness is not None:
                self.awareness.first.projection.weight *= sharpness
            self.context.weight /= math.sqrt(context)
            self.base.weight[FIELDS:] = 0
            self.base.bias.copy_(torch.tensor([1.0] + [0.0] * (FIELDS - 1 + dims)))
            self.modulators.weight *= 0.1
            self.modulators.bias.zero_()
            self.modulators.bias[: dims * FIELDS].view(dims, FIELDS)[:, 1:] = 0.3

    def schedule(self, known: Known) -> Schedule:
        steps, seen = known.steps, len(known.moves)
        elapsed = steps.cumsum(0)
        time = elapsed - elapsed[seen - 1]
        ahead = (time >= 0).float()
        fading = [ahead * torch.exp(-time.abs() / life) for life in _CLOCKS]
        clock = torch.cat([*fading, ahead, steps.log()], -1)
        bias = self.clock(clock) + self.context(known.context)

        def reach(time: Tensor) -> Tensor:
            return torch.rsqrt(1 + time.abs() + (self.spread * time) ** 2)

        far = reach(torch.full_like(time, _CLOCKS[-1]))
        gains = torch.cat([steps.rsqrt(), steps.rsqrt(), reach(time), far], -1)
        return Schedule(
            gains.repeat_interleave(self.dims, -1),
            bias[..., : self.width],
            bias[seen - 1 : -1, :, self.width :],
        )

    @staticmethod
    def token(move: Tensor, position: Tensor, gains: Tensor) -> Tensor:
        """A step as the networks read it, [..., 4 d]: the move, its size, and y on two scales."""
        token = torch.cat([move, move.abs(), position, position], -1) * gains
        return functional.hardtanh(token, -LARGEST, LARGEST)

    def tokens(self, moves: Tensor, seen: int, schedule: Schedule) -> Tensor:
        """The tokens of `moves` [T, B, d], of which the first `seen` lead up to the decision."""
        position = moves.cumsum(0)
        return self.token(moves, position - position[seen - 1], schedule.gains[: len(moves)])

    def coefficients(
        self, state: Tensor | None, token: Tensor, based: Tensor, tilt: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """The drift [..., d] and the lower-triangular diffusion [..., d, d] after `token`."""
        dims = self.dims
        hidden = torch.relu(self.place(token[..., 2 * dims :]) + based)
        fields, log_base = self.base(hidden).float().split([FIELDS, dims], -1)
        modulators = self.modulators.bias if state is None else self.modulators(state).float()
        mixing, log_gain, coupling = modulators.split(self.sizes, -1)
        if dims == 1:
            drift = (mixing * fields).sum(-1, keepdim=True)
        else:
            drift = (mixing.unflatten(-1, (dims, FIELDS)) * fields[..., None, :]).sum(-1)
        drift, log_volatility = self.drift_gain * drift, log_gain + log_base
        if tilt is not None:
            drift, log_volatility = drift + tilt[..., :dims], log_volatility + tilt[..., dims:]
        diffusion = log_volatility.clamp(*LOG_VOLATILITY).exp()[..., None, :]
        if dims > 1:
            identity = torch.eye(dims, device=drift.device)
            diffusion = (coupling.unflatten(-1, (dims, dims)).tril(-1) + identity) * diffusion
        return drift, diffusion

    def surprise(self, known: Known, moves: Tensor) -> Tensor:
        """The negative log-likelihood [H, B] of each move ahead [H, B, d], given those before."""
        seen, schedule = len(known.moves), self.schedule(known)
        tokens = self.tokens(torch.cat([known.moves, moves[:-1]]), seen, schedule)
        state = None
        if self.awareness is not None:
            states, _ = self.awareness(tokens, schedule.noticed[:-1], known.steps[:-1])
            state = torch.stack(states[seen - 1 :])
        drift, diffusion = self.coefficients(state, tokens[seen - 1 :], schedule.based, known.tilt)
        steps = known.steps[seen:]
        factor, error = diffusion * steps.sqrt()[..., None], moves - drift * steps
        diagonal = factor.diagonal(dim1=-2, dim2=-1)
        if self.dims == 1:  # A batch of 1 x 1 solves is many times slower than a division.
            shocks = error / diagonal
        else:
            shocks = torch.linalg.solve_triangular(factor, error[..., None], upper=False)[..., 0]
        return (shocks**2 / 2 + diagonal.log() + math.log(2 * math.pi) / 2).sum(-1)
