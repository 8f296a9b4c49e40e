"""MSJD-S, the modality synthesizer, and the masks of its post-training (3.2, Algorithm 1)."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

MASK_RATIO = 0.5
"""The share of each modality's tokens that is drawn: half of them inputs, and half targets."""

SIMILARITY = 0.5
"""Algorithm 1's threshold on the correlation of two tokens."""


class Synthesizer(nn.Module):
    """Generates every modality's features from the visible tokens of one look-back window.

    It shares no weight with the predictor.
    """

    def __init__(self, sizes: Sequence[int], window: int, width: int) -> None:
        super().__init__()
        self.readers = nn.ModuleList(nn.Linear(size, width) for size in sizes)
        self.hidden = nn.Parameter(0.1 * torch.randn(len(sizes), 1, width))
        self.places = nn.Parameter(0.1 * torch.randn(len(sizes), window, width))
        self.same_bar = nn.Linear(len(sizes) * width, len(sizes) * width)
        heads = 2 if width % 2 == 0 else 1
        layer = nn.TransformerEncoderLayer(
            width, heads, 2 * width, dropout=0, batch_first=True, norm_first=True
        )
        self.mixer = nn.TransformerEncoder(layer, 2, enable_nested_tensor=False)
        self.writers = nn.ModuleList(nn.Linear(width, size) for size in sizes)

    def tokens(self, features: Sequence[Tensor]) -> Tensor:
        """[B, M, window, width] from each modality's features [B, window, size]."""
        return torch.stack([read(x) for read, x in zip(self.readers, features, strict=True)], 1)

    def forward(self, features: Sequence[Tensor], visible: Tensor) -> list[Tensor]:
        """Features like the given ones, from only those that are `visible` [B, M, window]."""
        tokens = torch.where(visible[..., None], self.tokens(features), self.hidden) + self.places
        bars = self.same_bar(tokens.transpose(1, 2).flatten(2))
        tokens = tokens + bars.unflatten(2, (len(features), -1)).transpose(1, 2)
        mixed = self.mixer(tokens.flatten(1, 2)).view_as(tokens)
        return [write(mixed[:, m]) for m, write in enumerate(self.writers)]


def one_of(allowed: Tensor) -> Tensor:
    """A random one of each row's true entries, as a mask [B, M]; none where there are none."""
    scores = torch.rand(allowed.shape, device=allowed.device) * allowed
    return allowed & (scores == scores.amax(1, keepdim=True))


def masks(tokens: Tensor, present: Tensor) -> tuple[Tensor, Tensor]:
    """Algorithm 1: disjoint input and target masks [B, M, window] for tokens [B, M, window, D]."""
    window = tokens.shape[2]
    rank = torch.rand(tokens.shape[:3], device=tokens.device).argsort(-1)
    share, real = round(MASK_RATIO * window / 2), present[..., None]
    inputs, targets = real & (rank < share), real & (rank >= window - share)

    reference = one_of(present)[..., None]
    unit = nn.functional.normalize(tokens - tokens.mean(-1, keepdim=True), dim=-1)
    pearson = torch.einsum("bmtd,bsd->bmts", unit, (unit * reference[..., None]).sum(1))

    def similar_to(selected: Tensor) -> Tensor:
        anchors = (selected & reference).any(1)[:, None, None]
        return ((pearson > SIMILARITY) & anchors).any(-1) & real & ~reference

    wider = inputs | (similar_to(inputs) & ~targets)
    return wider, targets | (similar_to(targets) & ~wider)


def error(generated: Sequence[Tensor], features: Sequence[Tensor], targets: Tensor) -> Tensor:
    """The mean squared error over each example's `targets` [B, M, window]: [B]."""
    pairs = zip(generated, features, strict=True)
    squares = torch.stack([((made - real) ** 2).mean(-1) for made, real in pairs], 1)
    return (squares * targets).sum((1, 2)) / targets.sum((1, 2)).clamp(min=1)
