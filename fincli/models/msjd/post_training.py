"""The synthesizer's two losses (section 3.2): masked reconstruction, and the adversarial game."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

from fincli.models.msjd.synthesizer import Synthesizer, error, masks, one_of


class Critic(nn.Module):
    """The predictor's real-or-generated head: a logit for each modality, positive for real."""

    def __init__(self, modalities: int, width: int) -> None:
        super().__init__()
        self.tokens = nn.Sequential(nn.Linear(width, width), nn.GELU())
        self.context = nn.Linear(width, width)
        self.heads = nn.Parameter(0.1 * torch.randn(modalities, width))

    def forward(self, embedded: Tensor, summary: Tensor) -> Tensor:
        """[B, M], from embeddings [B, M, window, width] and the backbone's summary [B, width]."""
        pooled = self.tokens(embedded).mean(2) * (1 + self.context(summary).tanh())[:, None]
        return (pooled * self.heads).sum(-1)


def held_out(present: Tensor) -> Tensor:
    """A random modality of each example, [B, M]. Never the first: prices are never missing."""
    return one_of(present & (torch.arange(present.shape[1], device=present.device) > 0))


def reconstruction(synthesizer: Synthesizer, features: Sequence[Tensor], present: Tensor) -> Tensor:
    """[B]. Half of the examples use Algorithm 1's masks, and half lose a whole modality."""
    inputs, targets = masks(synthesizer.tokens(features).detach(), present)
    lost = held_out(present)[..., None]
    whole = (torch.arange(len(present), device=present.device) % 2 == 0)[:, None, None]
    inputs = torch.where(whole, present[..., None] & ~lost, inputs)
    targets = torch.where(whole, lost, targets)
    return error(synthesizer(features, inputs), features, targets)


def reversed_gradient(values: Tensor) -> Tensor:
    """The same values, whose maker climbs the loss that their reader descends."""
    return 2 * values.detach() - values


def game(real: Tensor, generated: Tensor, lost: Tensor) -> Tensor:
    """The critic's cross-entropy [B] on the `lost` modality, from its logits [B, M] for each."""
    return ((softplus(-real) + softplus(generated)) * lost).sum(1) / 2
