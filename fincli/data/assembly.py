"""Lay several assets' bars on one timeline."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from fincli.data import calendars, limits
from fincli.data.calendars import DAY, OWN, labels, to_instants
from fincli.data.clocks import Clock, IntradayClock
from fincli.data.quotes import Bars, Quotes, clean
from fincli.data.timeline import Timeline, frozen, union
from fincli.errors import FincliError, unknown


@dataclass(frozen=True)
class Timing:
    """What a user said about when bars happen. None means infer it."""

    calendar: str | Mapping[str, str] | None = None
    timezone: str | None = None
    label: str | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "timezone", calendars.check_zone(self.timezone))
        if self.label not in (None, "start", "end"):
            raise unknown("bar label", self.label, ["start", "end"])

    def chosen(self, asset: str) -> str | None:
        name = self.calendar.get(asset) if isinstance(self.calendar, Mapping) else self.calendar
        return name and calendars.canonical(name)

    def calendar_of(self, asset: str) -> str:
        return self.chosen(asset) or calendars.guess(asset)

    def zone_of(self, asset: str) -> str | None:
        name = self.calendar_of(asset)
        return self.timezone if name == OWN else calendars.named(name).zone

    def clean(self, asset: str, quotes: Quotes) -> Quotes:
        if not len(quotes.stamps):
            raise FincliError(f"{asset} has no bars. Supply at least one row of prices.")
        return clean(quotes, lambda: self.zone_of(asset))


def assemble(quotes: Mapping[str, Quotes], timing: Timing) -> tuple[Timeline, Bars]:
    """The timeline of cleaned quotes, and their bars as [T, N]."""
    if isinstance(timing.calendar, Mapping):
        for asset in timing.calendar.keys() - quotes.keys():
            raise unknown("asset in the calendars", asset, quotes)
    groups: dict[tuple[str, int], list[str]] = {}
    for asset, each in quotes.items():
        groups.setdefault((timing.calendar_of(asset), each.size), []).append(asset)

    clocks, clock_of, placed = [], {}, {}
    for (name, size), assets in groups.items():
        members = _on_one_scale({asset: quotes[asset] for asset in assets}, timing)
        placed |= members
        clock_of |= dict.fromkeys(assets, len(clocks))
        stamps = union([member.stamps for member in members.values()])
        longest = max(members.values(), key=lambda member: len(member.stamps))
        times = longest.times
        if stamps is not longest.stamps:
            times = labels(stamps, times.tz)
        kind = Clock if size >= DAY else IntradayClock
        chosen = any(timing.chosen(asset) for asset in assets)
        clocks.append(
            kind(times.rename("time"), stamps, size, name, chosen, timing.timezone, timing.label)
        )
    timeline = Timeline(tuple(clocks), tuple(clock_of[asset] for asset in quotes))
    return timeline, _grid(timeline, [placed[asset] for asset in quotes])


def _on_one_scale(members: dict[str, Quotes], timing: Timing) -> dict[str, Quotes]:
    """Give naive labels their zone when others of the same clock have one."""
    if len({member.times.tz is None for member in members.values()}) == 1:
        return members
    for asset, member in members.items():
        if member.times.tz is None:
            if timing.timezone is None:
                raise FincliError(
                    f"The times of {asset} have no zone, while other assets' do. "
                    "Say which it is with --timezone, such as America/New_York."
                )
            stamps = to_instants(member.stamps, timing.timezone)
            members[asset] = replace(member, stamps=stamps, times=labels(stamps, timing.timezone))
    return members


def _grid(timeline: Timeline, members: list[Quotes]) -> Bars:
    length = len(timeline.stamps)
    limits.check(length * len(members), limits.CELLS, "The market", "bars x assets")
    rows: list[np.ndarray | slice] = []
    for member, place in zip(members, timeline.clock_of, strict=True):
        if len(member.stamps) == length:
            rows.append(slice(None))
        else:
            within = np.searchsorted(timeline.clocks[place].stamps, member.stamps)
            rows.append(timeline.rows[place][within])
    fields = []
    for field in range(len(Bars._fields)):
        by_asset = np.empty((len(members), length))  # filling rows is faster than columns
        for line, member, at in zip(by_asset, members, rows, strict=True):
            if not isinstance(at, slice):
                line.fill(np.nan)
            line[at] = member.bars[field]
        fields.append(frozen(by_asset.T))
    return Bars(*fields)
