"""When bars of one calendar and one size open and close.

Every array is computed when first read, as a backtest on prices alone needs few of them.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from fincli.data import calendars
from fincli.data.calendars import CRYPTO, DAY, HOUR, OWN, Calendar, to_instants, to_wall

_STRAY_SHARE = 0.004  # vendors leave the odd row on a holiday; another country's days differ more
_BEFORE_OPEN, _AFTER_CLOSE = 11 * HOUR // 2, 4 * HOUR  # 04:00 to 20:00 in New York
_FULL_SHARE = 0.9  # with this share of the calendar's bars present, the rest are accidents
YEAR = 365.25 * DAY


def bar_size(stamps: np.ndarray) -> int:
    """The usual step between ascending labels, in nanoseconds; whole days from a day up."""
    steps = np.diff(stamps[:20_000])
    if not len(steps):
        return DAY
    sizes, counts = np.unique(steps, return_counts=True)
    usual = int(sizes[counts.argmax()])
    if usual < 20 * HOUR:
        return usual
    if sizes[0] < 4 * DAY or (len(steps) < 3 and usual != 7 * DAY and usual < 28 * DAY):
        return DAY
    return 7 * DAY if usual < 11 * DAY else max(round(usual / (30.4 * DAY)) * 30, 14) * DAY


def per_day(function: Callable[[np.ndarray], np.ndarray], days: np.ndarray) -> np.ndarray:
    """`function(days)` for ascending days, evaluated once a day however many bars it has."""
    return function(np.arange(days[0], days[-1] + 1))[..., days - days[0]]


def observed_per_year(stamps: np.ndarray) -> float:
    return (len(stamps) - 1) * YEAR / float(stamps[-1] - stamps[0]) if len(stamps) > 1 else 252.0


@dataclass(frozen=True, eq=False)
class Clock:
    """Bars of a day or longer, labelled by naive dates."""

    times: pd.DatetimeIndex
    stamps: np.ndarray
    size: int
    calendar_name: str
    chosen: bool  # the user named the calendar, so it holds whether or not the bars fit
    timezone: str | None
    label: str | None  # "start", "end", or None to infer

    @cached_property
    def calendar(self) -> Calendar:
        if self.calendar_name != OWN:
            candidate = calendars.named(self.calendar_name)
            if self.chosen or self._fits(candidate):
                return candidate
        zone = self.timezone or (None if self.times.tz is None else self.times.tz)
        wall = self.stamps if self.times.tz is None else to_wall(self.stamps, zone)
        saturdays = bool((_distinct(wall // DAY) % 7 == 2).any())
        return Calendar(OWN, zone, "1111111" if saturdays else "1111100")

    @property
    def zoned(self) -> bool:
        """Whether the bars' instants are known, so that timed data can join them."""
        return self.calendar.zone is not None

    @cached_property
    def days(self) -> np.ndarray:
        return self.stamps // DAY

    @cached_property
    def opens(self) -> np.ndarray:
        first = self.days if self._starts_labelled else self.days - (self.size // DAY - 1)
        return self.calendar.hours(first)[0]

    @cached_property
    def closes(self) -> np.ndarray:
        """The latest that each bar may have closed."""
        return self.calendar.hours(self.last_days)[1]

    @cached_property
    def cutoffs(self) -> np.ndarray:
        """The earliest that each bar may have closed: what was public then is safe to use."""
        days = self.last_days if self.label else self._on_or_before(self.days)
        return self.bells.hours(days)[1] if self.bells else self.calendar.hours(days)[0]

    @cached_property
    def bells(self) -> Calendar | None:
        """The calendar whose closing times the bars keep, or None if those are unknown."""
        if self.calendar.name != OWN:
            return self.calendar
        if self.calendar_name in (OWN, CRYPTO) or self.calendar.weekmask != "1111100":
            return None
        # Every session of the exchange in the given zone, and more: its holidays were filled in.
        exchange = calendars.named(self.calendar_name)
        days = np.arange(self.days[0], self.days[-1] + 1)
        absent = ~np.isin(days[exchange.is_session(days)], self.days)
        return exchange if exchange.zone == self.timezone and not absent.any() else None

    @cached_property
    def last_days(self) -> np.ndarray:
        """The last session that each bar covers."""
        if self.size == DAY or not self._starts_labelled:
            return self._on_or_before(self.days)
        if self.size < 30 * DAY:
            return self._on_or_before(self.days + self.size // DAY - 1)
        following = self.days.view("M8[D]").astype("M8[M]") + self.size // (30 * DAY)
        return self._on_or_before(following.astype("M8[D]").view(np.int64) - 1)

    def day_end(self, days: np.ndarray) -> np.ndarray:
        """When the last bar of each day is due to close."""
        return self.calendar.hours(days)[1]

    @cached_property
    def periods_per_year(self) -> float:
        if self.size == DAY and self.calendar.days_per_year:
            return float(self.calendar.days_per_year)
        return observed_per_year(self.stamps)

    @cached_property
    def _starts_labelled(self) -> bool:
        if self.label or self.size == DAY:
            return self.label != "end"
        if self.size < 30 * DAY:
            return bool(np.isin(self.times.day_of_week, (6, 0)).mean() > 0.5)
        return bool(np.median(self.times.day) < 8)

    def _on_or_before(self, days: np.ndarray) -> np.ndarray:
        if self.size == DAY:
            return days
        for _ in range(5):
            days = np.where(self.calendar.is_session(days), days, days - 1)
        return days

    def _fits(self, calendar: Calendar) -> bool:
        return self.size > DAY or _days_fit(self.days, calendar)


class IntradayClock(Clock):
    """Bars shorter than a day, labelled by their start or their end."""

    @cached_property
    def days(self) -> np.ndarray:
        return self._days(self.calendar, self._ends_labelled)

    @cached_property
    def opens(self) -> np.ndarray:
        instants = self._instants(self.calendar)
        return instants - self.size if self._ends_labelled else instants

    @cached_property
    def closes(self) -> np.ndarray:
        instants = self._instants(self.calendar)
        if self._ends_labelled:
            return instants
        ends = instants + self.size
        np.minimum(ends[:-1], instants[1:], out=ends[:-1])
        if self.calendar.name in (OWN, CRYPTO):
            return ends
        bell = per_day(self.day_close, self.days)
        # In regular hours the bell cuts the day's last bar short.
        return ends if (instants >= bell).any() else np.minimum(ends, bell)

    @cached_property
    def cutoffs(self) -> np.ndarray:
        return self.closes

    @cached_property
    def last_days(self) -> np.ndarray:
        return self.days

    def day_close(self, days: np.ndarray) -> np.ndarray:
        return self.calendar.hours(days)[1]

    def day_end(self, days: np.ndarray) -> np.ndarray:
        return self.day_close(days) + self._extension[1]

    @cached_property
    def periods_per_year(self) -> float:
        if not self.calendar.days_per_year:
            return observed_per_year(self.stamps)
        days = np.arange(self.days[0], self.days[-1] + 1)
        days = days[self.calendar.is_session(days) | np.isin(days, self.days[[0, -1]])]
        opens, closes = self.calendar.hours(days)
        opens, closes = opens - self._extension[0], closes + self._extension[1]
        a_day = np.ceil((closes - opens).max() / self.size)
        covered = np.minimum(closes, self.closes[-1]) - np.maximum(opens, self.opens[0])
        share = len(self.stamps) / max(np.ceil(covered.clip(min=0) / self.size).sum(), 1)
        return float(self.calendar.days_per_year * a_day * (1 if share > _FULL_SHARE else share))

    @cached_property
    def _extension(self) -> tuple[int, int]:
        """How long before the open and after the close this feed runs on a full day."""
        if self.calendar.name == CRYPTO:
            return 0, 0
        first = np.flatnonzero(np.diff(self.days, prepend=self.days[0] - 1))
        last = np.append(first[1:], len(self.days)) - 1
        opens, closes = self.calendar.hours(self.days[first])
        before = int(np.quantile(opens - self.opens[first], 0.9, method="higher"))
        after = int(np.quantile(self.closes[last] - closes, 0.9, method="higher"))
        return (before, after) if self.calendar.name == OWN else (max(before, 0), max(after, 0))

    @cached_property
    def _ends_labelled(self) -> bool:
        """Start labels touch the opening bell and never the closing one; end labels the reverse."""
        if self.label or self.calendar.name in (OWN, CRYPTO):
            return self.label == "end"
        since_open, since_close = self._since_bells(self.calendar)
        earliest, latest = since_open.min(), since_close.max()
        return bool(
            (earliest > 0 and latest == 0) or (earliest > -_BEFORE_OPEN and latest == _AFTER_CLOSE)
        )

    def _instants(self, calendar: Calendar) -> np.ndarray:
        if self.times.tz is not None:
            return self.stamps
        return to_instants(self.stamps, self.timezone or calendar.zone)

    def _days(self, calendar: Calendar, ends_labelled: bool = False) -> np.ndarray:
        local = self.times.tz is None and self.timezone in (None, calendar.zone)
        wall = self.stamps if local else to_wall(self._instants(calendar), calendar.zone)
        return (wall - 1 if ends_labelled else wall) // DAY

    def _since_bells(self, calendar: Calendar) -> np.ndarray:
        """[2, T]: each label's time since its day's open, and since its close."""
        bells = per_day(lambda days: np.stack(calendar.hours(days)), self._days(calendar))
        return self._instants(calendar) - bells

    def _fits(self, calendar: Calendar) -> bool:
        if not _days_fit(_distinct(self._days(calendar)), calendar):
            return False
        if calendar.name == CRYPTO:
            return True
        since_open, since_close = self._since_bells(calendar)
        outside = (since_open < -_BEFORE_OPEN) | (since_close > _AFTER_CLOSE)
        if outside.mean() > _STRAY_SHARE:
            return False
        if self.times.tz is not None or self.timezone:
            return True
        # Regular hours on another zone's clock spill over one bell and fall short of the other.
        early, late = -since_open.min(), since_close.max()
        return not ((late > 0 and early < -self.size) or (early > 0 and late < -self.size))


def _distinct(ascending: np.ndarray) -> np.ndarray:
    return ascending[np.append(True, ascending[1:] != ascending[:-1])]


def _days_fit(days: np.ndarray, calendar: Calendar) -> bool:
    if calendar.name == CRYPTO:  # weeks without a weekend bar are not a round-the-clock market
        return bool(days[-1] - days[0] < 14 or not np.is_busday(days.view("M8[D]")).all())
    return bool((~calendar.is_session(days)).mean() <= _STRAY_SHARE)
