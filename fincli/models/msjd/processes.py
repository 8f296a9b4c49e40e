"""The stochastic processes of Table 4: the jump diffusion, and its two continuous rivals."""

import torch
from torch import Tensor, nn

from fincli.models.features import NAMES
from fincli.models.msjd.emjd import coefficients
from fincli.models.msjd.merton import Coefficients
from fincli.models.training import Tensors


class JumpDiffusion(nn.Module):
    def forward(self, raw: Tensor, batch: Tensors) -> Coefficients:
        """Coefficients [B, horizon] from the networks' raw ones [B, horizon, 5]."""
        return coefficients(raw, batch["scale"])


class GeometricBrownian(JumpDiffusion):
    """No jumps."""

    def forward(self, raw: Tensor, batch: Tensors) -> Coefficients:
        law = super().forward(raw, batch)
        return law._replace(intensity=torch.zeros_like(law.intensity))


class OrnsteinUhlenbeck(GeometricBrownian):
    """No jumps, and a latent log volatility that each move shocks and that reverts to its level."""

    def __init__(self) -> None:
        super().__init__()
        self.level, self.response, self.reversion = (
            nn.Parameter(torch.tensor(start)) for start in (0.0, 0.05, -2.0)
        )

    def forward(self, raw: Tensor, batch: Tensors) -> Coefficients:
        shocks, kept = batch["prices"][..., NAMES.index("move")], 1 - self.reversion.sigmoid()
        ages = torch.arange(shocks.shape[1] - 1, -1, -1, device=raw.device)
        state = self.response * (shocks * kept**ages).sum(1, keepdim=True)
        volatility = self.level + state * kept ** torch.arange(raw.shape[1], device=raw.device)
        return super().forward(
            torch.cat([raw[..., :1], volatility[..., None], raw[..., 2:]], -1), batch
        )


PROCESS = {"jump": JumpDiffusion, "gbm": GeometricBrownian, "ou": OrnsteinUhlenbeck}
