"""The statistical teacher of appendix J.2 (Eq. 61 to 63), which pretrains the explicit process."""

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from fincli.models.msjd.merton import Coefficients, simulate

THRESHOLD = 3.0
MATCHING_WEIGHT = 0.1
"""The beta of L_param + beta L_dist."""


def labels(returns: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The drift, volatility and jump flag [B] of Eq. 61, from log returns [B, window + 1].

    The last return is tested against the deviation of the window before it: inside its own
    window it would raise the bar that it has to clear.
    """
    window, before = returns[:, 1:], returns[:, :-1]
    jumped = returns[:, -1].abs() > THRESHOLD * before.std(-1, correction=0)
    return window.mean(-1), window.std(-1, correction=0), jumped.to(returns.dtype)


def jump_law(sizes: Tensor) -> tuple[float, float]:
    """The mean and deviation of a log jump, from the flagged returns over their scale.

    The paper has no label for them. Two imagined jumps of threshold size, one each way, keep both
    defined when few returns are flagged, or none.
    """
    sizes = torch.cat([sizes.clamp(-10, 10), sizes.new_tensor([-THRESHOLD, THRESHOLD])])
    return sizes.mean().item(), sizes.std(correction=0).item()


def loss(
    student: Coefficients, returns: Tensor, scale: Tensor, law: tuple[float, float], paths: int
) -> Tensor:
    """L_param + beta L_dist for each example, [B]. `student` holds the next bar's, [B]."""
    drift, volatility, jumped = labels(returns)
    # A window of equal returns has no deviation, and its density would be a spike.
    volatility = volatility.maximum(0.1 * scale)
    squared = ((student.drift - drift) ** 2 + (student.volatility - volatility) ** 2) / scale**2
    flagged = binary_cross_entropy_with_logits(student.intensity.logit(), jumped, reduction="none")

    jumps = ((part * scale).clamp(-1, 1) for part in law)
    teacher = Coefficients(drift, volatility, jumped, *jumps)
    one_bar = Coefficients(*(part[:, None] for part in teacher))
    draws = simulate(one_bar, paths, seed=int(torch.randint(2**31, ())))[..., 0]
    divergence = (teacher.log_density(draws) - student.log_density(draws)).mean(0)
    return squared + flagged + MATCHING_WEIGHT * divergence
