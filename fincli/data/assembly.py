"""Lay several assets' bars on one timeline."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

import numpy as np

from fincli.data import calendars, limits
from fincli.data.calendars import DAY, NYSE, OWN, labels, to_instants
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

    def check_assets(self, assets: Collection[str]) -> None:
        if isinstance(self.calendar, Mapping):
            for asset in self.calendar.keys() - {"*", *assets}:
                raise unknown("asset in the calendars", asset, assets)

    def of(self, asset: str) -> "Timing":
        """With one calendar, in its canonical spelling, or none."""
        name = self.calendar
        if isinstance(name, Mapping):
            name = name.get(asset, name.get("*"))
        return replace(self, calendar=calendars.canonical(name) if name else None)

    def over(self, stored: "Timing") -> "Timing":
        """Settings that an asset was stored with hold, except for a calendar named now."""
        return Timing(
            self.calendar or stored.calendar,
            stored.timezone or self.timezone,
            self.label or stored.label,
        )

    def calendar_of(self, asset: str) -> str:
        return str(self.calendar or calendars.guess(asset))

    def zone_of(self, asset: str) -> str | None:
        name = self.calendar_of(asset)
        return self.timezone if name == OWN else calendars.named(name).zone

    def clean(self, asset: str, quotes: Quotes) -> Quotes:
        if not len(quotes.stamps):
            raise FincliError(f"{asset} has no bars. Supply at least one row of prices.")
        return clean(quotes, lambda: self.zone_of(asset))


def assemble(quotes: Mapping[str, Quotes], timings: Mapping[str, Timing]) -> tuple[Timeline, Bars]:
    """The timeline of cleaned quotes, and their bars as [T, N]."""
    groups: dict[tuple[str, int, str | None], list[str]] = {}
    strangers = _off_the_exchange(quotes, timings)
    for asset, each in quotes.items():
        name = OWN if asset in strangers else timings[asset].calendar_of(asset)
        groups.setdefault((name, each.size, timings[asset].label), []).append(asset)

    clocks: list[Clock] = []
    clock_of: dict[str, int] = {}
    placed: dict[str, Quotes] = {}
    for (name, size, label), assets in groups.items():
        members = _on_one_scale({asset: quotes[asset] for asset in assets}, timings)
        placed |= members
        clock_of |= dict.fromkeys(assets, len(clocks))
        stamps = union([member.stamps for member in members.values()])
        longest = max(members.values(), key=lambda member: len(member.stamps))
        times = longest.times if stamps is longest.stamps else labels(stamps, longest.times.tz)
        chosen = any(timings[asset].calendar for asset in assets)
        zone = next(filter(None, (timings[asset].timezone for asset in assets)), None)
        kind = Clock if size >= DAY else IntradayClock
        clocks.append(kind(times.rename("time"), stamps, size, name, chosen, zone, label))
    timeline = Timeline(tuple(clocks), tuple(clock_of[asset] for asset in quotes))
    return timeline, _grid(timeline, [placed[asset] for asset in quotes])


def _off_the_exchange(quotes: Mapping[str, Quotes], timings: Mapping[str, Timing]) -> set[str]:
    """Plain names, such as BTC, that trade at weekends beside others that clearly do not."""
    weekends = {
        asset: ((each.stamps[-500:] // DAY + 3) % 7 > 4).mean()  # 1970-01-01 was a Thursday
        for asset, each in quotes.items()
        if each.size == DAY and len(each.stamps) > 14
        if not timings[asset].calendar and calendars.guess(asset) == NYSE
    }
    strangers = {asset for asset, share in weekends.items() if share > 0.2}
    return strangers if 0 in weekends.values() else set()


def _on_one_scale(members: dict[str, Quotes], timings: Mapping[str, Timing]) -> dict[str, Quotes]:
    """Give naive intraday labels their zone, unless all of one clock are on the same footing."""
    scales = {
        "UTC" if each.times.tz else f"naive {timings[a].timezone}" for a, each in members.items()
    }
    if len(scales) == 1 or next(iter(members.values())).size >= DAY:
        return members
    for asset, member in members.items():
        if member.times.tz is None:
            zone = timings[asset].timezone
            if zone is None:
                raise FincliError(
                    f"The times of {asset} have no zone, while other assets' do. "
                    "Say which it is with --timezone, such as America/New_York."
                )
            stamps = to_instants(member.stamps, zone)
            members[asset] = replace(member, stamps=stamps, times=labels(stamps, zone))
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
