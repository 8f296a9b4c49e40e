"""The explicit and implicit processes joined, as in the paper's figure 2."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from fincli.models.backbone import Backbone
from fincli.models.features import NAMES
from fincli.models.msjd.emjd import Explicit, coefficients
from fincli.models.msjd.imjd import Implicit
from fincli.models.msjd.merton import Coefficients
from fincli.models.msjd.settings import MsjdSettings
from fincli.models.training import Tensors


class PriceEmbedding(nn.Module):
    """Like every modality's: from a batch to [B, window, width], and whether it is there, [B]."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.layers = nn.Linear(len(NAMES), width)

    def forward(self, batch: Tensors) -> tuple[Tensor, Tensor]:
        return self.layers(batch["prices"]), torch.ones_like(batch["scale"], dtype=torch.bool)


class Output(NamedTuple):
    """Coefficients for each bar ahead, [B, horizon], and the router's weights [B, M, 3]."""

    coefficients: Coefficients
    routes: Tensor


class Network(nn.Module):
    def __init__(self, settings: MsjdSettings) -> None:
        super().__init__()
        width, tokens = settings.width, settings.token_count
        self.explicit = Explicit(width, settings.ode_steps)
        self.embeddings = nn.ModuleDict({"prices": PriceEmbedding(width)})
        backbone = Backbone(settings.backbone, settings.layers, tokens)
        self.implicit = Implicit(backbone, len(self.embeddings), settings.window, tokens, width)

    def forward(self, batch: Tensors, horizon: int) -> Output:
        raw = self.explicit(batch["prices"], horizon)
        first = coefficients(raw[:, :1], batch["scale"]).bars(0)
        jump = (first.intensity * (first.jump_mean**2 + first.jump_std**2)).sqrt() / batch["scale"]
        embedded, present = zip(*(embed(batch) for embed in self.embeddings.values()), strict=True)
        reading = self.implicit(
            torch.stack(embedded, 1),
            torch.stack(present, 1),
            raw[:, 0] - self.explicit.origin,
            jump,
        )
        raw = raw + self.explicit.ahead(reading.correction, horizon)
        return Output(coefficients(raw, batch["scale"]), reading.routes)
