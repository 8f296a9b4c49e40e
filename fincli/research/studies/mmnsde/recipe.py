"""The sizes and the training schedule that the benchmark's entrants share."""

from dataclasses import dataclass
from typing import ClassVar, Literal

from fincli.errors import FincliError
from fincli.models.mmnsde.settings import PAPER_SIZES, Sizes


@dataclass(frozen=True, kw_only=True)
class Recipe(Sizes):
    """docs/mmnsde.md describes each field. Build it with `of`, which applies the preset."""

    presets: ClassVar = {
        "default": {},
        "paper": PAPER_SIZES
        | {
            "loss": "sinkhorn",
            "stride": 1,
            "likelihood_steps": 0,
            "steps": 3000,
            "batch_size": 512,
        },
    }
    ranges: ClassVar = {
        **Sizes.ranges,
        "stride": (1, 50),
        "likelihood_steps": (0, 20_000),
        "steps": (1, 20_000),
        "batch_size": (4, 1024),
    }

    loss: Literal["auto", "transport", "sinkhorn", "mmd", "mse"] = "auto"
    stride: int = 10
    likelihood_steps: int = 450
    steps: int = 210
    batch_size: int = 256
    learning_rate: float = 6e-3

    def loss_for(self, dims: int) -> str:
        """`auto` is exact transport where that exists, and else Sinkhorn."""
        if self.loss == "transport" and dims > 1:
            raise FincliError(
                f"Exact transport needs one dimension, and this case has {dims}. "
                "Use --param loss=sinkhorn, or leave the case out."
            )
        return self.loss if self.loss != "auto" else "transport" if dims == 1 else "sinkhorn"
