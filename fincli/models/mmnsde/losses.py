"""Losses on sampled paths (section 3.3 and Table 3), and a conditional score.

A marginal loss compares `generated` [H, n, d] with `observed` [H, m, d] at each step, giving [H].
"""

from collections.abc import Callable

import torch
from torch import Tensor

BLUR = 0.1
"""Sinkhorn's blur: the root of its entropic weight, in deviations of the observed values."""

BANDWIDTH = 0.5
"""Of the MMD's Gaussian kernel."""


def transport(generated: Tensor, observed: Tensor) -> Tensor:
    """The exact cost of moving one sample onto the other by distance, for d = 1.

    On a line the best plan pairs values in order, so this is the area between the two quantile
    functions, which are constant between the multiples of 1 / n and of 1 / m.
    """
    ours, theirs = generated[..., 0].sort().values, observed[..., 0].sort().values
    n, m = ours.shape[1], theirs.shape[1]
    edges = torch.cat([torch.arange(n + 1) * m, torch.arange(m) * n]).unique().to(ours.device)
    gaps = ours[:, edges[:-1] // m] - theirs[:, edges[:-1] // n]
    return (gaps.abs() * edges.diff()).sum(1) / (n * m)


def sinkhorn(generated: Tensor, observed: Tensor) -> Tensor:
    """The debiased Sinkhorn divergence, with half the squared distance as its cost."""
    from geomloss import SamplesLoss

    divergence = SamplesLoss("sinkhorn", p=2, blur=BLUR, backend="tensorized")
    # geomloss turns gradients on and leaves them so. Its distances need full precision.
    exact = torch.autocast(generated.device.type, enabled=False)
    with torch.set_grad_enabled(torch.is_grad_enabled()), exact:
        return divergence(generated.contiguous(), observed.contiguous())


def mmd(generated: Tensor, observed: Tensor) -> Tensor:
    """The squared maximum mean discrepancy."""

    def kernel(left: Tensor, right: Tensor) -> Tensor:
        squares = (left[:, :, None] - right[:, None]).square().sum(-1)
        return torch.exp(squares / (-2 * BANDWIDTH**2)).mean((1, 2))

    own = kernel(generated, generated) + kernel(observed, observed)
    return own - 2 * kernel(generated, observed)


def mse(generated: Tensor, observed: Tensor) -> Tensor:
    """The squared error of each path against its own outcome; n must be m. Least with no noise."""
    return (generated - observed).square().sum(-1).mean(1)


MARGINAL: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    loss.__name__: loss for loss in (transport, sinkhorn, mmd, mse)
}


def energy(generated: Tensor, observed: Tensor) -> Tensor:
    """The energy score [H, B] of independent draws [H, draws, B, d] against outcomes [H, B, d].

    It is the CRPS when d is 1. Unlike a marginal loss it is least only for the distribution given
    each decision's own past, and this estimate of it is unbiased for any two or more draws.
    """
    draws = generated.shape[1]
    miss = torch.linalg.vector_norm(generated - observed[:, None], dim=-1).mean(1)
    if generated.shape[-1] == 1:
        ranks = torch.arange(1 - draws, draws, 2, device=generated.device)[:, None]
        apart = (generated[..., 0].sort(1).values * ranks).sum(1)
    else:
        left, right = torch.triu_indices(draws, draws, 1, device=generated.device)
        apart = torch.linalg.vector_norm(generated[:, left] - generated[:, right], dim=-1).sum(1)
    return miss - apart / (draws * (draws - 1))
