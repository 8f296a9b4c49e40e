"""Dates and times as people write them. What has two readings is refused."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta, timezone
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fincli.data.calendars import DAY, HOUR, nanoseconds, to_instants, to_wall
from fincli.data.sheet import Sheet, distinct, mask, matches
from fincli.errors import FincliError

NAT = np.iinfo(np.int64).min
_CLOCK = (
    r"(?i)(?:T|\s|^)(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d)(?:[.,](?P<part>\d+))?)?"
    r"\s*(?P<half>[ap]\.?m\.?)?\s*(?P<zone>(?:GMT|UTC)?[-+]\d\d?:?(?:\d\d)?|[A-Z]{1,4}\b)?"
)
_WEEKDAY = r"(?i)\b(mon|tue|wed|thu|fri|sat|sun)[a-z]*\b"
_OFFSETS = {"Z": 0, "UTC": 0, "GMT": 0, "EST": -5, "EDT": -4, "CET": 1, "CEST": 2, "PST": -8}
_OFFSETS |= {"PDT": -7, "CDT": -5, "MST": -7, "MDT": -6, "BST": 1, "MEZ": 1, "MESZ": 2, "JST": 9}
_ZONES = {"ET": "New_York", "CT": "Chicago", "MT": "Denver", "PT": "Los_Angeles"}
_FORMATS = ["%Y %m %d", "%Y%m%d", "%d %b %Y", "%b %d %Y", "%Y %b %d", "%d %b %y", "%b %d %y"]
_FORMATS += ["%Y %m", "%b %Y"]
_SERIAL_EPOCH = 25_569  # 1970-01-01 in a spreadsheet
_FIX = "Write it as 2023-10-18 or 2023-10-18T16:15:00-04:00, or describe it with --date-format."


@dataclass(frozen=True, eq=False)
class Times:
    """int64 nanoseconds for each row. `instants` is None, or NAT in the rows that name no zone."""

    instants: np.ndarray | None
    find_wall: Callable[[], np.ndarray]  # long intraday files never need it
    zone: str | timezone = "UTC"  # of the column, or the first row's offset

    @cached_property
    def wall(self) -> np.ndarray:
        """The date and time as written; NAT where the cell holds none."""
        return self.find_wall()

    @cached_property
    def zoned(self) -> np.ndarray:
        return np.zeros(len(self.wall), bool) if self.instants is None else self.instants != NAT

    @property
    def missing(self) -> np.ndarray:
        return ~self.zoned if self.instants is not None and self.zoned.all() else self.wall == NAT

    @property
    def dated(self) -> np.ndarray:
        """The rows with a date alone, which spreadsheets and frames store as midnight."""
        return ~self.zoned if self.zoned.all() else ~self.zoned & (self.wall % DAY == 0)

    def take(self, rows: np.ndarray | slice) -> "Times":
        instants = None if self.instants is None else self.instants[rows]
        return Times(instants, lambda: self.wall[rows], self.zone)

    def in_zone(self, zone: str | None) -> np.ndarray:
        """Instants, with the times that name no zone read in `zone`."""
        if self.instants is None:
            return to_instants(self.wall, zone)
        if self.zoned.all():
            return self.instants
        return np.where(self.zoned, self.instants, to_instants(self.wall, zone))


def timed_rows(sheet: Sheet, column: int, date_format: str | None) -> tuple[Sheet, Times]:
    """The times in `column`, joined to a column of clock times if there is one, and their rows.

    Empty rows go, and so do a repeated header and a total or credit under the table.
    """
    times = _with_clock(sheet, column, date_format)
    missing = times.missing
    if not missing.any():
        return sheet, times
    rows = np.flatnonzero(missing)
    rest = sheet.take(rows)
    cells = [_strings(each) for each in rest.columns]
    filled = np.sum([matches(each, r"\S") for each in cells], axis=0)
    total = matches(cells[column], r"^\D*\pL\D*$") | matches(cells[0], r"(?i)^\s*(total|sum)")
    remark = (filled == 1) & matches(cells[0], r"^\s*[^\d\s]")
    below = rows > np.flatnonzero(~missing).max(initial=-1)
    header = mask(pc.equal(cells[column], sheet.names[column] or "\0"))  # of a file joined on
    wrong = (filled > 0) & ~header & ~((total | remark) & below & ~missing.all())
    if wrong.any():
        raise sheet.bad_cell(int(rows[wrong.argmax()]), column, _FIX)
    kept = np.flatnonzero(~missing)
    return sheet.take(kept), times.take(kept)


def optional(sheet: Sheet, column: int, date_format: str | None) -> Times:
    """The times in a column whose cells may be empty."""
    times = parse(sheet, column, date_format)
    if times.missing.any():
        wrong = times.missing & ~matches(sheet.text(column), r"(?i)^(|nat|nan|none|null|n/a)$")
        if wrong.any():
            raise sheet.bad_cell(int(wrong.argmax()), column, _FIX)
    return times


def first_column(sheet: Sheet) -> int:
    """The time column: by its name, else by its type, else the first."""
    typed = [at for at, each in enumerate(sheet.columns) if pa.types.is_temporal(each.type)]
    named = sheet.roles.get("time")
    if named is None:
        return typed[0] if typed else 0
    name = sheet.names[named]
    if typed and named not in typed and len(name) < 4 and (name.isupper() or 0 in typed):
        return typed[0]  # beside a column of dates, T and DAY are tickers
    return named


def parse(sheet: Sheet, column: int, date_format: str | None) -> Times:
    """NAT where a cell is empty or no time."""
    values = sheet.columns[column]
    if pa.types.is_timestamp(values.type) or pa.types.is_date(values.type):
        zone = getattr(values.type, "tz", None)
        try:
            stamps = _stamps(values.cast(pa.timestamp("ns", zone)))
        except pa.ArrowInvalid:
            raise FincliError(f"{sheet.source} has times outside the years 1679 to 2260.") from None
        return Times(stamps if zone else None, lambda: to_wall(stamps, zone), zone or "UTC")
    if (pa.types.is_integer(values.type) or pa.types.is_floating(values.type)) and not date_format:
        return _from_numbers(values.fill_null(0).to_numpy())
    text = sheet.text(column)
    if date_format and (times := _from_format(text, date_format)):
        return times
    return _from_iso(text) or _from_text(sheet, column, text, date_format)


def _strings(values: pa.ChunkedArray) -> pa.ChunkedArray:
    if pa.types.is_nested(values.type):
        return pa.chunked_array([[str(each or "") for each in values.to_pylist()]], pa.string())
    return values.cast(pa.string())


def _stamps(values: pa.ChunkedArray) -> np.ndarray:
    return values.cast(pa.int64()).fill_null(NAT).to_numpy()


def _with_clock(sheet: Sheet, column: int, date_format: str | None) -> Times:
    clock = sheet.roles.get("clock", column)
    if clock == column:
        return parse(sheet, column, date_format)
    text = sheet.text(clock)
    text = pc.replace_substring_regex(text, r"^(\d\d?)(\d\d)(\d\d)$", r"\1:\2:\3")
    if not matches(text[:100], r"^\d\d?:\d\d").any():  # a column called "time" with whole times
        whole = parse(sheet, clock, date_format)
        return parse(sheet, column, date_format) if whole.missing.all() else whole
    dates = parse(sheet, column, date_format)
    if not (dates.dated | dates.missing).all():
        return dates
    times = _join(dates.wall, text)
    wrong = times.missing & ~dates.missing | ~matches(text, r"^$|^\d\d?:\d\d") & ~dates.missing
    if wrong.any():
        raise sheet.bad_cell(int(wrong.argmax()), clock, "Write a time of day such as 16:15.")
    return times


def _from_numbers(values: np.ndarray) -> Times:
    """20231018, a spreadsheet's day number, or seconds to nanoseconds since 1970."""
    usual = np.nanmedian(values[values > 0][:1_000]) if (values > 0).any() else 0
    for digits, pattern in ((8, "%Y%m%d"), (12, "%Y%m%d%H%M"), (14, "%Y%m%d%H%M%S")):
        if 18 <= usual / 10 ** (digits - 2) < 22:
            text = np.nan_to_num(values).astype(np.int64).astype(str)
            wall = _to_datetime(text, pattern)
            return Times(None, lambda: wall)  # noqa: B023
    if usual < 100_000:
        valid = (values > 10_000) & (values < 100_000)  # smaller ones are row numbers or years
        seconds = np.round(np.where(valid, values - _SERIAL_EPOCH, 0) * 86_400).astype(np.int64)
        return Times(None, lambda: np.where(valid, seconds * 10**9, NAT))
    valid = (values > 10**8) & (values < 9 * 10**18)
    values = np.where(valid, values, 0)
    scale = np.array([10**9, 10**6, 10**3, 1])[np.searchsorted([9e9, 9e12, 9e15], values)]
    whole = values.astype(np.int64)
    fraction = np.round((values - whole) * scale, -3).astype(np.int64)
    instants = np.where(valid, whole * scale + fraction, NAT)
    return Times(instants, lambda: instants)


def _from_iso(text: pa.ChunkedArray) -> Times | None:
    text = pc.if_else(pc.equal(text, ""), None, text)

    def cast(values: pa.ChunkedArray, zone: str | None) -> np.ndarray | None:
        try:
            values[:100].cast(pa.timestamp("ns", zone))  # failing on every row is slow
            return _stamps(values.cast(pa.timestamp("ns", zone)))
        except pa.ArrowInvalid:
            return None

    def wall(values: pa.ChunkedArray) -> np.ndarray:
        bare = pc.replace_substring_regex(values, r"(Z|[-+]\d\d:?(\d\d)?)$", "")
        return _stamps(bare.cast(pa.timestamp("ns")))

    if (naive := cast(text, None)) is not None:
        return Times(None, lambda: naive)
    if (instants := cast(text, "UTC")) is None:
        return None
    first = int((instants != NAT).argmax())
    return Times(
        instants, lambda: wall(text), _fixed(wall(text[first : first + 1])[0] - instants[first])
    )


def _fixed(offset: int) -> str | timezone:
    return timezone(timedelta(microseconds=int(offset) // 1_000)) if offset else "UTC"


def _to_datetime(text: object, pattern: str, utc: bool = False) -> np.ndarray:
    try:
        index = pd.DatetimeIndex(pd.to_datetime(text, format=pattern, errors="coerce", utc=utc))
    except (ValueError, re.error) as error:
        raise FincliError(f"--date-format {pattern!r} cannot be used: {error}") from None
    if "%y" in pattern:  # history has no dates from the future
        ahead = index.year > pd.Timestamp.now().year + 1
        index = index.where(~ahead, index - pd.DateOffset(years=100))
    return nanoseconds(index.where((index.year > 1678) & (index.year < 2261)))


def _from_format(text: pa.ChunkedArray, pattern: str) -> Times | None:
    """None if the format fits none of the first rows: it was meant for another file."""
    zoned = "%z" in pattern.lower()
    if re.fullmatch("(%[YymdHMS])+", pattern):  # held as a number, 01022024 has lost its zero
        text = pc.utf8_lpad(text, len(pattern) + 2 * ("%Y" in pattern), "0")
    if (_to_datetime(text[:100].to_pandas(), pattern, zoned) == NAT).all():
        return None
    stamps = _to_datetime(text.to_pandas(), pattern, zoned)
    return Times(stamps if zoned else None, lambda: stamps)


def _from_text(sheet: Sheet, column: int, text: pa.ChunkedArray, pattern: str | None) -> Times:
    text = pc.utf8_normalize(text, "NFKC")
    numeric = matches(text, r"^\d+([.,]\d+)?([eE]\+?\d+)?$")
    if 2 * numeric.sum() > matches(text, r"\d").sum():
        digits = pc.replace_substring(pc.if_else(pa.array(numeric), text, "0"), ",", ".")
        whole = not matches(digits, r"\D|\d{20}").any()
        return _from_numbers(digits.cast(pa.uint64() if whole else pa.float64()).to_numpy())
    text = pc.replace_substring_regex(text, r"^(\d{8})[ T](\d\d)(\d\d)(\d\d)", r"\1 \2:\3:\4")
    codes, dates = distinct(pc.utf8_trim(pc.replace_substring_regex(text, _CLOCK, " "), " ,"))
    days = _to_datetime(dates, pattern) if pattern else np.full(len(dates), NAT)
    if (days == NAT).all():
        days = _days(
            dates, lambda at, fix: sheet.bad_cell(int((codes == at).argmax()), column, fix)
        )
    return _join(days[codes], text)


def _days(dates: list[str], refusal: Callable[[int, str], FincliError]) -> np.ndarray:
    words = pd.Series(dates, dtype=str).str.replace(_WEEKDAY, "", regex=True)
    words = words.str.replace(r"(\d)(st|nd|rd|th)\b", r"\1", regex=True)
    words = words.str.replace(r"([A-Za-z]{3})[A-Za-z]*", r" \1 ", regex=True)
    words = words.str.replace(r"[^A-Za-z0-9]+", " ", regex=True).str.strip()

    # Failing to parse is slow, so a pattern meets only the dates whose parts are of its kinds.
    shapes = words.str.replace("[A-Za-z]+", "%b", regex=True)
    for digits, part in ((r"\d{8}", "%Y%n%n"), (r"\d{4}", "%Y"), (r"\d+", "%n")):
        shapes = shapes.str.replace(digits, part, regex=True)

    def first_fit(*patterns: str) -> np.ndarray:
        days = np.full(len(words), NAT)
        for pattern in patterns:
            rows = (days == NAT) & (shapes == re.sub("[dmy]", "n", pattern)).to_numpy()
            if rows.any():
                days[rows] = _to_datetime(words[rows], pattern)
        return days

    days = first_fit(*_FORMATS)
    day_first, month_first = first_fit("%d %m %Y", "%d %m %y"), first_fit("%m %d %Y", "%m %d %y")
    lead = int((day_first != NAT).sum() - (month_first != NAT).sum())
    differ = day_first != month_first
    if lead == 0 and differ.any() and "." not in dates[int(differ.argmax())]:  # 1.2. is 1 February
        raise refusal(
            int(differ.argmax()),
            "No date in the file shows whether the day or the month comes first. Say which with "
            "--date-format %d/%m/%Y or --date-format %m/%d/%Y.",
        )
    days = np.where(days != NAT, days, day_first if lead >= 0 else month_first)
    year_first = first_fit("%y %m %d")
    fit = year_first != NAT
    if fit.sum() >= max((days != NAT).sum(), 5) and _sorted(year_first[fit]) > _sorted(days[fit]):
        raise refusal(
            int(fit.argmax()),
            "The dates are in order only if the year comes first. Say how to read them, as in "
            "--date-format %y/%m/%d.",
        )
    return days


def _sorted(days: np.ndarray) -> bool:
    return bool((days[1:] >= days[:-1]).all() or (days[1:] <= days[:-1]).all())


def _join(days: np.ndarray, text: pa.ChunkedArray) -> Times:
    """Add the time of day and the zone in `text`, where it has them, to `days`."""
    parts = pc.extract_regex(text, _CLOCK)

    def part(name: str) -> pa.ChunkedArray:
        return pc.struct_field(parts, name).fill_null("")

    def number(digits: pa.ChunkedArray) -> np.ndarray:
        return pc.utf8_lpad(digits, 1, "0").cast(pa.int64()).to_numpy()

    hour, minute, second = (number(part(name)) for name in ("hour", "minute", "second"))
    fraction = number(pc.utf8_slice_codeunits(pc.utf8_rpad(part("part"), 9, "0"), 0, 9))
    valid = (days != NAT) & (hour <= 24) & (minute < 60) & (second <= 60)
    hour = np.where(mask(pc.equal(part("half"), "")), hour, hour % 12)
    hour = hour + 12 * matches(part("half"), "^[pP]")
    wall = np.where(valid, days + ((hour * 60 + minute) * 60 + second) * 10**9 + fraction, NAT)
    codes, zones = distinct(pc.utf8_upper(part("zone")))
    instants = np.full(len(wall), NAT)
    for code, zone in enumerate(zones):
        rows = (codes == code) & valid
        if zone in _ZONES:
            instants[rows] = to_instants(wall[rows], f"America/{_ZONES[zone]}")
        elif (offset := _offset(zone)) is not None:
            instants[rows] = wall[rows] - offset
    first = np.flatnonzero(instants != NAT)[:1]
    if not len(first):
        return Times(None, lambda: wall)
    return Times(instants, lambda: wall, _fixed((wall - instants)[first[0]]))


def _offset(zone: str) -> int | None:
    """None for no zone, and for letters such as CST that several zones share."""
    if found := re.search(r"([-+])(\d\d?):?(\d\d)?$", zone):
        sign, hours, minutes = found.groups("0")
        return int(f"{sign}1") * (int(hours) * 60 + int(minutes)) * 60 * 10**9
    return _OFFSETS[zone] * HOUR if zone in _OFFSETS else None
