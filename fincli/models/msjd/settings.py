"""MSJD's parameters."""

from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Integral
from typing import Any, Literal, Self

from fincli.errors import FincliError, unknown
from fincli.models import sources
from fincli.models.base import Settings
from fincli.params import parse

PRESETS: dict[str, dict[str, Any]] = {
    "default": {},
    "paper": {
        "backbone": "huggyllama/llama-7b",
        "layers": None,
        "tokens": None,
        "width": 256,
        "ode_steps": 4,
        "teacher_epochs": 20,
        "teacher_paths": 1000,
        "epochs": 72,
        "patience": 72,
        "epoch_size": 1_000_000,
        "learning_rate": 1e-4,
    },
}

_RANGES = {
    "layers": (1, 1000),
    "window": (10, 512),
    "tokens": (2, 512),
    "width": (2, 1024),
    "horizon": (1, 252),
    "ode_steps": (1, 32),
    "teacher_epochs": (1, 10_000),
    "teacher_paths": (1, 10_000),
    "explicit_epochs": (1, 10_000),
    "epochs": (1, 10_000),
    "patience": (1, 10_000),
    "batch_size": (1, 4096),
    "epoch_size": (1, 10**9),
}


@dataclass(frozen=True, kw_only=True)
class MsjdSettings(Settings):
    """docs/msjd.md describes each field. Build it with `of`, which applies the preset."""

    preset: Literal["default", "paper"] = "default"
    backbone: str = "distilbert/distilgpt2"
    layers: int | None = 2
    window: int = 20
    tokens: int | None = 8
    width: int = 32
    horizon: int = 30
    ode_steps: int = 1
    teacher_epochs: int = 3
    teacher_paths: int = 64
    explicit_epochs: int = 30
    epochs: int = 6
    patience: int = 2
    batch_size: int = 64
    epoch_size: int = 4096
    learning_rate: float = 1e-3

    @classmethod
    def of(cls, params: Mapping[str, Any]) -> Self:
        given = parse(cls, params)
        preset = given.get("preset", "default")
        if preset not in PRESETS:
            raise unknown("preset", preset, PRESETS)
        return cls(**PRESETS[preset] | given)

    def __post_init__(self) -> None:
        for name, (low, high) in _RANGES.items():
            value = getattr(self, name)
            if value is None and name in ("layers", "tokens"):
                continue
            if not isinstance(value, Integral) or not low <= int(value) <= high:
                raise FincliError(
                    f"Parameter {name} is {value!r}; it must be a whole number "
                    f"from {low} to {high:,}."
                )
            object.__setattr__(self, name, int(value))
        if self.token_count > self.window:
            raise FincliError(
                f"Parameter tokens is {self.tokens}; it must be at most window, {self.window}."
            )
        if not 0 < self.learning_rate < 1:
            raise FincliError(
                f"Parameter learning_rate is {self.learning_rate}; it must be between 0 and 1."
            )
        if not self.backbone:
            raise sources.unavailable("", "the name is empty")
        object.__setattr__(self, "backbone", str(self.backbone))

    @property
    def token_count(self) -> int:
        return self.tokens or self.window

    def sources(self) -> list[Any]:
        return sources.identity(self.backbone)
