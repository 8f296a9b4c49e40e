"""Which modalities an MSJD reads in a market, and what the run should be told about them."""

from __future__ import annotations

from collections.abc import Collection
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from fincli.errors import FincliError
from fincli.models import sources
from fincli.models.audio import LogMel
from fincli.models.feeds import Encoder
from fincli.models.text import LanguageModel, WordCounts
from fincli.models.windows import Windows

if TYPE_CHECKING:
    import torch

    from fincli.data.market import Market
    from fincli.models.msjd.settings import MsjdSettings


def encoders(settings: MsjdSettings, device: torch.device) -> dict[str, Encoder]:
    """Those of the modalities that are switched on. None loads anything until it meets an item."""
    found: dict[str, Encoder] = {}
    if settings.news and settings.backbone == sources.SMALL:
        found["news"] = WordCounts(settings.items)
    elif settings.news:
        found["news"] = LanguageModel(settings.backbone, settings.layers, settings.items, device)
    if settings.audio:
        found["audio"] = LogMel(settings.items)
    return found


def check_drop(drop: str | None, modalities: Collection[str]) -> None:
    if drop is not None and drop not in modalities:
        fix = "Add --param charts=true." if drop == "charts" else f"Supply it with --{drop}."
        raise FincliError(f"Parameter drop is {drop}, but the training period has none. {fix}")


def memory_note(backbone: str, market: Market, windows: Windows, samples: np.ndarray) -> list[str]:
    """A sentence if forecasts read text that the backbone may have met, with what came after it."""
    read = samples[windows.feeds["news"].count[samples] > 0]
    if backbone == sources.SMALL or not len(read):
        return []
    year = sources.cutoff(backbone)
    if year is None:
        return [
            f"It is not known when the training text of {backbone} ends. If that is after this "
            "news, the backbone may have read what followed, and results can flatter it."
        ]
    early = pd.DatetimeIndex(market.times[windows.row[read]]).year <= year
    return [
        f"{early.sum():,} validation and test forecasts read news from {year} or earlier, which "
        f"the training text of {backbone} covers. It may have read what followed, so results can "
        "flatter it."
    ] * bool(early.any())
