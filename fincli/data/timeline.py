"""The rows of a market: one clock's bars, or several clocks' merged by closing instant."""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pandas as pd

from fincli.data.calendars import DAY, as_dates, labels, nanoseconds, to_instants, to_wall
from fincli.data.clocks import Clock, observed_per_year, per_day
from fincli.errors import FincliError, unknown

_MONTHS = {"month": 1, "quarter": 3, "year": 12}


@dataclass(frozen=True, eq=False)
class Timeline:
    """Arrays are [T] and read-only. Days count from 1970-01-01; instants are nanoseconds, UTC."""

    clocks: tuple[Clock, ...]
    clock_of: tuple[int, ...]  # for each asset, its place in `clocks`

    @property
    def mixed(self) -> bool:
        return len(self.clocks) > 1

    @property
    def dated(self) -> bool:
        """Whether rows are labelled by dates."""
        return not self.mixed and self.clocks[0].size >= DAY

    @cached_property
    def zone(self) -> Any:
        """The zone whose dates are the trading days; None when it is unknown."""
        zones = {clock.calendar.zone for clock in self.clocks}
        return zones.pop() if len(zones) == 1 else "UTC"

    @cached_property
    def stamps(self) -> np.ndarray:
        return self.known_at if self.mixed else frozen(self.clocks[0].stamps)

    @cached_property
    def times(self) -> pd.DatetimeIndex:
        return labels(self.stamps, "UTC") if self.mixed else self.clocks[0].times

    @cached_property
    def known_at(self) -> np.ndarray:
        if not self.mixed:
            return frozen(self.clocks[0].closes)
        return frozen(union([clock.closes for clock in self.clocks]))

    @cached_property
    def rows(self) -> tuple[np.ndarray, ...]:
        """For each clock, the row of each of its bars."""
        if not self.mixed:
            return (np.arange(len(self.stamps)),)
        return tuple(np.searchsorted(self.known_at, clock.closes) for clock in self.clocks)

    @cached_property
    def days(self) -> np.ndarray:
        if not self.mixed:
            return frozen(self.clocks[0].days)
        return frozen(to_wall(self.known_at - 1, self.zone) // DAY)

    @cached_property
    def ends_day(self) -> np.ndarray:
        if self.dated:
            return frozen(np.ones(len(self.stamps), dtype=bool))
        return frozen(self.known_at >= per_day(self._day_end, self.days))

    @cached_property
    def periods_per_year(self) -> float:
        return observed_per_year(self.stamps) if self.mixed else self.clocks[0].periods_per_year

    def period_ends(self, period: str) -> np.ndarray:
        if period not in ("day", "week", *_MONTHS):
            raise unknown("period", period, ["day", "week", *_MONTHS])
        if period not in self._period_ends:
            self._period_ends[period] = frozen(self._find_period_ends(period))
        return self._period_ends[period]

    def locate(self, times: Any) -> np.ndarray:
        """The row of each label, or -1."""
        index = pd.DatetimeIndex(times)
        stamps, wall = nanoseconds(index), nanoseconds(index.tz_localize(None))
        wall = as_dates(wall, stamps) if self.dated else wall
        is_date = wall % DAY == 0
        if self.dated:
            rows = _find(self.stamps, wall)
            if not is_date.all():
                closing = _find(self.known_at, stamps if index.tz else to_instants(wall, self.zone))
                rows = np.where(is_date, rows, closing)
            return rows
        if self.mixed and index.tz is None and is_date.all():
            return _find(self.days, wall // DAY)
        return _find(self.stamps, self.as_stamps(index))

    def bound(self, value: Any, name: str) -> int:
        """The first row at or after a "start", or the row after the last at or before an "end"."""
        moment = _moment(value, name)
        side: Literal["left", "right"] = "left" if name == "start" else "right"
        if (self.dated or moment.tz is None) and moment == moment.normalize():
            day = np.datetime64(moment.date(), "D").astype(np.int64)
            return int(np.searchsorted(self.days, day, side))
        index = pd.DatetimeIndex([moment])
        if not self.dated:
            return int(np.searchsorted(self.stamps, self.as_stamps(index)[0], side))
        stamps = nanoseconds(index)
        instant = stamps if index.tz else to_instants(stamps, self.zone)
        return int(np.searchsorted(self.known_at, instant[0], side))

    def as_stamps(self, index: pd.DatetimeIndex) -> np.ndarray:
        """Times on the scale of `stamps`: instants if the labels have a zone, else clock time."""
        stamps, own = nanoseconds(index), self.times.tz
        if own is not None:
            return stamps if index.tz else to_instants(stamps, own)
        return to_wall(
            stamps, self.clocks[0].timezone or self.zone or index.tz if index.tz else None
        )

    @cached_property
    def _period_ends(self) -> dict[str, np.ndarray]:
        return {}

    def _day_end(self, days: np.ndarray) -> np.ndarray:
        if not self.mixed:
            return self.clocks[0].day_end(days)
        due = [
            np.where(c.calendar.is_session(days), c.day_end(days), -(2**63)) for c in self.clocks
        ]
        return np.minimum(np.max(due, axis=0), to_instants((days + 1) * DAY, self.zone))

    def _next_close(self, days: np.ndarray) -> np.ndarray:
        """The day on which the bar after each day's last is due to close."""
        following = np.min([clock.calendar.next_session(days) for clock in self.clocks], axis=0)
        # A long bar may end some days short of its size: a holiday, or a short month.
        return following + max(min(clock.size for clock in self.clocks) // DAY - 4, 0)

    def _find_period_ends(self, period: str) -> np.ndarray:
        days = self.days if self.mixed else self.clocks[0].last_days
        now = per_day(lambda each: _period_of(each, period), days)
        following = per_day(lambda each: _period_of(self._next_close(each), period), days)
        # Count the periods completed, so that one whose last bar is missing ends at the next bar.
        completed = np.where(self.ends_day, following, now)
        return np.diff(np.maximum.accumulate(completed), prepend=now[0]) > 0


def frozen(array: np.ndarray) -> np.ndarray:
    """A read-only, C-contiguous view or copy."""
    view = np.ascontiguousarray(array).view()
    view.flags.writeable = False
    return view


def union(stamps: list[np.ndarray]) -> np.ndarray:
    """The distinct values of ascending arrays, most of which are often equal."""
    longest = max(stamps, key=len)
    others = [each for each in stamps if each is not longest and not np.array_equal(each, longest)]
    if not others:
        return longest
    merged = np.sort(np.concatenate([longest, *others]), kind="stable")
    return merged[np.append(True, merged[1:] != merged[:-1])]


def _find(ascending: np.ndarray, values: np.ndarray) -> np.ndarray:
    """The last position of each value, or -1."""
    at = np.searchsorted(ascending, values, "right") - 1
    return np.where(ascending[at] == values, at, -1)


def _period_of(days: np.ndarray, period: str) -> np.ndarray:
    if period in _MONTHS:
        return days.view("M8[D]").astype("M8[M]").view(np.int64) // _MONTHS[period]
    return (days + 3) // 7 if period == "week" else days  # 1970-01-01 was a Thursday


def _moment(value: Any, name: str) -> pd.Timestamp:
    text = str(value).strip()
    try:
        if re.fullmatch(r"\d{4}(-\d\d)?", text):  # a whole year or month
            return pd.Period(text).to_timestamp(how=name).normalize()
        if re.match(r"\d{4}|.*[A-Za-z]{3}.*\d{4}", text):  # 01/02/2024 has two readings
            return pd.Timestamp(text)
    except ValueError:
        pass
    raise FincliError(f"The {name} is {value!r}; write a date such as 2023-06-01.")
