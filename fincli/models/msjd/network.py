"""The synthesizer and the explicit and implicit processes joined, as in the paper's figure 2."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from fincli.models.backbone import Backbone
from fincli.models.msjd.emjd import Explicit
from fincli.models.msjd.imjd import Implicit
from fincli.models.msjd.merton import Coefficients
from fincli.models.msjd.modalities import Charts, Items, Prices
from fincli.models.msjd.post_training import Critic
from fincli.models.msjd.processes import PROCESS
from fincli.models.msjd.settings import MsjdSettings
from fincli.models.msjd.synthesizer import Synthesizer
from fincli.models.training import Tensors


class Output(NamedTuple):
    """Coefficients for each bar ahead, [B, horizon]; the router's weights [B, M, 3]; which
    modalities were `synthesized` [B, M]; and the backbone's `summary` [B, width]."""

    coefficients: Coefficients
    routes: Tensor
    synthesized: Tensor
    summary: Tensor


class Network(nn.Module):
    """`encoded` gives the size of the encodings of "news" and "audio", for those that it reads."""

    def __init__(
        self, settings: MsjdSettings, encoded: Mapping[str, int] | None = None, charts: bool = False
    ) -> None:
        super().__init__()
        width, tokens = settings.width, settings.token_count
        self.explicit = Explicit(width, settings.ode_steps)
        self.process = PROCESS[settings.process]()
        parts: dict[str, Any] = {"prices": Prices(width)}
        parts |= {name: Items(name, size, width) for name, size in (encoded or {}).items()}
        parts |= {"charts": Charts(width)} if charts else {}
        self.modalities = nn.ModuleDict(parts)
        backbone = Backbone(settings.backbone, settings.layers, tokens)
        self.implicit = Implicit(backbone, len(parts), settings)
        completes = len(parts) > 1 and settings.synthesizes
        sizes = [part.size for part in parts.values()]
        self.synthesizer = Synthesizer(sizes, settings.window, width) if completes else None
        self.critic = Critic(len(parts), width) if completes and settings.adversarial else None

    def observe(self, batch: Tensors) -> tuple[Sequence[Tensor], Tensor, Tensor]:
        """Each modality's features, whether it is present [B, M], and its linear drift [B, M]."""
        observed = (modality(batch) for modality in self.modalities.values())
        features, present, drift = zip(*observed, strict=True)
        return features, torch.stack(present, 1), torch.stack(drift, 1)

    def embed(self, features: Sequence[Tensor]) -> Tensor:
        """[B, M, window, width]."""
        modalities: Any = self.modalities.values()
        return torch.stack([each.embed(x) for each, x in zip(modalities, features, strict=True)], 1)

    def forward(self, batch: Tensors, horizon: int, hidden: Tensor | None = None) -> Output:
        """The modalities marked in `hidden`, [M] or [B, M], count as missing."""
        raw, scale = self.explicit(batch["prices"], horizon), batch["scale"]
        first = self.process(raw[:, :1], batch).bars(0)
        jump_variance = first.intensity * (first.jump_mean**2 + first.jump_std**2)
        jump = jump_variance.clamp(min=1e-30).sqrt() / scale

        features, real, drift = self.observe(batch)
        real = real if hidden is None else real & ~hidden
        synthesized = torch.zeros_like(real)
        if self.synthesizer is not None:
            with torch.no_grad():
                made = self.synthesizer(features, real[..., None])
            pairs = enumerate(zip(features, made, strict=True))
            features = [torch.where(real[:, m, None, None], *pair) for m, pair in pairs]
            synthesized = ~real
        reading = self.implicit(
            self.embed(features),
            real | synthesized,
            raw[:, 0] - self.explicit.origin,
            jump,
            drift * real / self.explicit.gain[0],
        )
        raw = raw + self.explicit.ahead(reading.correction, horizon)
        return Output(self.process(raw, batch), reading.routes, synthesized, reading.summary)
