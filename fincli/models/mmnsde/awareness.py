"""The state-awareness module (section 3.3): dh = (A h + B) dt, with A and B read from the path."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional


class Memory(NamedTuple):
    """All that the module keeps of a path: each block's latest inputs, [B, features] each and
    oldest first, and the `state` h, [B, width]."""

    first: tuple[Tensor, ...]
    second: tuple[Tensor, ...]
    state: Tensor

    def repeated(self, draws: int) -> "Memory":
        """The batch, `draws` times over."""
        first, second = (tuple(x.repeat(draws, 1) for x in part) for part in self[:2])
        return Memory(first, second, self.state.repeat(draws, 1))


class Block(nn.Module):
    """A projection, a depthwise causal convolution and SiLU."""

    def __init__(self, inputs: int, width: int, kernel: int) -> None:
        super().__init__()
        self.kernel = kernel
        self.projection = nn.Linear(inputs, width, bias=False)
        taps = 0.3 * torch.randn(kernel, 1, width)
        taps[-1] += 1.5
        self.taps = nn.Parameter(taps)

    def fused(self) -> Tensor:
        """Both linear maps as one matrix over the last `kernel` inputs, side by side."""
        return (self.taps * self.projection.weight.T).flatten(0, 1)

    def forward(self, inputs: Tensor, bias: Tensor) -> tuple[Tensor, tuple[Tensor, ...]]:
        """The outputs for inputs [T, B, features], and the inputs that the next step needs."""
        padded = functional.pad(inputs, (0, 0, 0, 0, self.kernel - 1, 0))
        lagged = torch.cat([padded[lag : lag + len(inputs)] for lag in range(self.kernel)], -1)
        return functional.silu(lagged @ self.fused() + bias), padded[len(inputs) :].unbind()


class Awareness(nn.Module):
    """Two blocks give A < 0 and B = -A x target, so h relaxes to a target at a rate of its own.

    A and B hold between observations, where the equation is solved exactly: the paper's Euler
    step diverges once a gap is longer than 2 / |A|.
    """

    def __init__(self, inputs: int, width: int, kernel: int) -> None:
        super().__init__()
        self.first, self.second = Block(inputs, width, kernel), Block(width, width, kernel)
        self.bias = nn.Parameter(torch.zeros(width))
        self.head = nn.Linear(width, 2 * width)
        with torch.no_grad():  # Memories of one to thirty steps.
            self.head.bias[:width] = torch.linspace(-0.5, 3.5, width)

    def forward(self, tokens: Tensor, bias: Tensor, steps: Tensor) -> tuple[list[Tensor], Memory]:
        """h after each token [T, B, inputs], and the memory after the last.

        `bias` [T, B, width] joins the first block. `steps` [T, B or 1, 1] are durations.
        """
        hidden, first = self.first(tokens, bias)
        hidden, second = self.second(hidden, self.bias)
        kept, targets = self._relaxation(hidden, steps)
        states = [torch.zeros_like(targets[0])]
        for share, target in zip(kept.unbind(), targets.unbind(), strict=True):
            states.append(torch.lerp(target, states[-1], share))
        return states[1:], Memory(first, second, states[-1])

    def stepper(self) -> Callable[[Memory, Tensor, Tensor, Tensor], Memory]:
        """`forward` for one more token, as a function of (memory, token, bias, step)."""
        weights = self.first.fused(), self.second.fused()

        def advance(memory: Memory, token: Tensor, bias: Tensor, step: Tensor) -> Memory:
            first = (*memory.first, token)
            hidden = functional.silu(torch.addmm(bias, torch.cat(first, 1), weights[0]))
            second = (*memory.second, hidden)
            hidden = functional.silu(torch.addmm(self.bias, torch.cat(second, 1), weights[1]))
            kept, target = self._relaxation(hidden, step)
            return Memory(first[1:], second[1:], torch.lerp(target, memory.state, kept))

        return advance

    def _relaxation(self, hidden: Tensor, steps: Tensor) -> tuple[Tensor, Tensor]:
        """exp(A dt) and -B / A."""
        rate, target = self.head(hidden).float().chunk(2, -1)
        return torch.exp(functional.logsigmoid(rate) * steps), target
