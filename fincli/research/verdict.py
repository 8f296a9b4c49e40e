"""What an audit found, and what it could not check."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import pandas as pd

_USUAL = "a negative shift, a centred window, a backfill, a resample or a whole-sample statistic"
_CAUSES = {
    "prices": _USUAL,
    "volume": _USUAL,
    "actions": "a split, dividend or delisting used before its bar",
    "listings": "a backfill, or a choice of assets by whether they list or survive later",
    "forecasts": "a forecast used before it was made",
}
_EARLY = "an item used before its `bar`, the first bar that may use it"


class Leak(NamedTuple):
    """`what` at `time` changed when `modality` was altered after `cut`."""

    time: pd.Timestamp
    cut: pd.Timestamp
    modality: str
    what: str


@dataclass(frozen=True, kw_only=True)
class Verdict:
    """`str(verdict)` is the text for a reader."""

    subject: str
    cuts: int = 0
    modalities: tuple[str, ...] = ()
    leak: Leak | None = None
    deterministic: bool = True
    unchecked: tuple[str, ...] = ()
    """Sentences on what no alteration could reach."""
    remarks: tuple[str, ...] = ()

    @property
    def outcome(self) -> str:
        """One of "leak", "not deterministic", "incomplete" and "passed"."""
        if self.leak:
            return "leak"
        if not self.deterministic:
            return "not deterministic"
        return "incomplete" if self.unchecked else "passed"

    @property
    def passed(self) -> bool:
        """The audit ran and found no leak. `unchecked` may still limit what that shows."""
        return self.leak is None and self.deterministic

    def to_dict(self) -> dict[str, Any]:
        """Plain data for JSON."""
        leak = self.leak
        times = {"time": _iso(leak.time), "cut": _iso(leak.cut)} if leak else {}
        return {
            **vars(self),
            "outcome": self.outcome,
            "leak": leak._asdict() | times if leak else None,
        }

    def __str__(self) -> str:
        return "\n".join([self._headline(), *self.unchecked, *self.remarks])

    def _headline(self) -> str:
        if leak := self.leak:
            return (
                f"{self.subject} looks ahead: its {leak.what} at {_iso(leak.time)} changed when "
                f"the audit altered the {leak.modality} after {_iso(leak.cut)}. "
                f"Look for {_CAUSES.get(leak.modality, _EARLY)}."
            )
        if not self.deterministic:
            return (
                f"{self.subject} is not deterministic: two runs on the same data differ, so it "
                "could not be audited for look-ahead. Seed its random numbers."
            )
        scope = f"{self.cuts} cut points in {', '.join(self.modalities)}"
        if self.unchecked:
            return f"The audit of {self.subject} is incomplete. It found no leak at {scope}, but:"
        return f"{self.subject} passed: nothing changed before any of {scope}."


def _iso(time: pd.Timestamp) -> str:
    return time.isoformat().removesuffix("T00:00:00")
