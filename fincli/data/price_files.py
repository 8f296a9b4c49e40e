"""Price tables of any shape: one asset, long with a ticker column, or wide."""

import re
import unicodedata
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from fincli.data import files, numbers
from fincli.data.calendars import DAY, labels
from fincli.data.columns import PRICES, asset_key, plain
from fincli.data.quotes import Quotes, from_fields
from fincli.data.sheet import Reading, Sheet, distinct, matches
from fincli.data.times import Times, first_column, timed_rows
from fincli.errors import FincliError

_FIELDS = ("open", "high", "low", "close", "adj_close", "volume", "dividend", "split")
_LONE_SERIES = ("value", "nav", "rate", "level", "index")
_NOT_PRICES = re.compile(
    "(?i)(?<![a-z])(weights|signals|forecasts|predictions|returns|news|sentiment|dividends|splits"
    r"|fundamentals|volumes?)[\W\d_]*$"
)
_UNNAMED = ""  # the asset of a table that names none


@dataclass(frozen=True, eq=False)
class Prices:
    """One asset's quotes, and what their source says about corporate actions."""

    quotes: Quotes
    adjusted: bool = False  # known to include its splits and dividends
    own_actions: pd.DataFrame | None = None  # (date, kind, value) from the file's own columns


def read(path: Path, reading: Reading) -> dict[str, Callable[[], Prices]]:
    """How to get each asset in the file, by the name that the file gives it, or by ""."""
    sheet = files.read(path, PRICES, reading)
    if sheet.names[:1] == ["1"] and "close" not in reading.columns:
        sheet = _in_usual_order(sheet)
    layouts = _layouts(sheet)
    sheet, times = timed_rows(sheet, first_column(sheet), reading.date_format)
    if not len(sheet):
        raise FincliError(f"{path} has a header and no prices. Export it again.")
    if _UNNAMED in layouts:
        return dict(_long(sheet, times, layouts[_UNNAMED], reading))
    return {asset: _wide(sheet, times, columns, reading) for asset, columns in layouts.items()}


def _in_usual_order(sheet: Sheet) -> Sheet:
    """Name the columns of a file without a header."""
    clock = len(sheet.names) > 2 and matches(sheet.text(1)[:1], r"^\d\d?:\d\d").any()
    names = ["date", "time"] if clock else ["date"]
    rest = len(sheet.names) - len(names)
    if rest in (2, 3):
        raise sheet.lacks("header", "--columns time=1,close=2")
    names += ["close"] if rest == 1 else ["open", "high", "low", "close", "volume"]
    return replace(sheet, names=(names + sheet.names[len(names) :])[: len(sheet.names)])


def _layouts(sheet: Sheet) -> dict[str, dict[str, int]]:
    """For each asset, the column of each field."""
    fields = {role: column for role, column in sheet.roles.items() if role in _FIELDS}
    # A ticker such as C, V or LOW, among other tickers, is not a field.
    prices = fields.keys() & {"open", "high", "low", "close", "adj_close"}
    spelled = any(
        len(plain(sheet.names[fields[role]])) > 1 for role in prices & {"close", "adj_close"}
    )
    if spelled or (prices >= {"open", "high", "low", "close"} and len(sheet.names) < 12):
        return {_UNNAMED: fields}
    time = first_column(sheet)
    others = [at for at in range(len(sheet.names)) if at not in (time, sheet.roles.get("clock"))]
    paired: dict[str, dict[str, int]] = {}
    for column in others:
        if pair := _field_and_asset(sheet.names[column], sheet):
            paired.setdefault(pair[1], {})[pair[0]] = column
    paired = {asset: each for asset, each in paired.items() if each.keys() & {"close", "adj_close"}}
    if paired:
        return paired
    named = [
        at for at in others if sheet.names[at].strip() and not sheet.names[at].startswith("__")
    ]
    series = [at for at in named if numbers.holds_numbers(sheet, at)]
    # Columns such as open and volume, or a ticker column, show a table of one asset a row.
    fielded = [at for at in fields.values() if len(plain(sheet.names[at])) > 2]
    long = "asset" in sheet.roles and sheet.roles["asset"] not in series
    # Nothing but its name tells a table of weights or returns from one of closes.
    other = _NOT_PRICES.search(files.stem(Path(sheet.source)))
    crowded = 2 * len(fielded) >= len(series) and len(fielded) > 1
    if long or other or crowded or not series:
        raise sheet.lacks("column of closing prices", "--columns close=NAME")
    if len(series) == 1 and plain(sheet.names[series[0]]) in _LONE_SERIES:
        return {_UNNAMED: {"close": series[0]}}
    closes = {sheet.names[at].strip(): {"close": at} for at in series}
    if len({asset_key(name) for name in closes}) < len(series):
        raise FincliError(f"{sheet.source} has two columns of one name. Remove or rename one.")
    return closes


def _field_and_asset(name: str, sheet: Sheet) -> tuple[str, str] | None:
    """Split a name such as "Close AAPL", "AAPL.Adjusted" or "('Close', 'AAPL')"."""
    name = re.sub(r"^\('(.*)', '(.*)'\)$", r"\1 \2", name.strip())
    cuts = [found.start() for found in re.finditer(r"[ ._]", name)]
    options = [(name[:at], name[at + 1 :]) for at in cuts]
    options += [(field, asset) for asset, field in options]
    for field, asset in sorted(options, key=lambda option: -len(option[0])):
        for role in _FIELDS:
            if len(plain(field)) > 2 and plain(field) in sheet.vocabulary[role]:
                return role, asset
    return None


def _values(sheet: Sheet, columns: dict[str, int]) -> dict[str, np.ndarray]:
    return dict(zip(columns, numbers.read(sheet, list(columns.values())), strict=True))


def _wide(
    sheet: Sheet, times: Times, columns: dict[str, int], reading: Reading
) -> Callable[[], Prices]:
    def prices() -> Prices:
        values = _values(sheet, columns)
        rows = np.flatnonzero(~np.isnan(values["close" if "close" in values else "adj_close"]))
        return _prices(sheet, times, values, rows, reading)

    return prices


def _long(
    sheet: Sheet, times: Times, columns: dict[str, int], reading: Reading
) -> Iterator[tuple[str, Callable[[], Prices]]]:
    values = _values(sheet, columns)
    for asset, rows in _rows_by_asset(sheet).items():
        yield asset, lambda rows=rows: _prices(sheet, times, values, rows, reading)  # type: ignore[misc]


def _rows_by_asset(sheet: Sheet) -> dict[str, np.ndarray | slice]:
    names = [plain(name) for name in sheet.names]
    column = sheet.roles.get("asset", names.index("name") if "name" in names else None)
    if column is None:
        return {_UNNAMED: slice(None)}
    codes, spellings = distinct(sheet.columns[column])
    spellings = [unicodedata.normalize("NFC", name).strip() for name in spellings]
    keys = [asset_key(name) for name in spellings]
    first: dict[str, int] = {}  # of a ticker's spellings, the standard one if it is there
    for code, key in enumerate(keys):
        if key not in first or spellings[code] == key:
            first[key] = code
    merged = [first[key] for key in keys]
    if len(first) == 1:  # a name, unlike a ticker, may be anything: "Bitcoin", or a vendor's id
        return {spellings[merged[0]] if "asset" in sheet.roles else _UNNAMED: slice(None)}
    codes = np.array(merged, np.min_scalar_type(len(merged)))[codes]  # small types sort by radix
    if "" in first and (blank := codes == first[""]).any():
        raise sheet.bad_cell(int(blank.argmax()), column, "Every row needs its ticker.")
    order = None if (codes[1:] >= codes[:-1]).all() else np.argsort(codes, kind="stable")
    ends = np.cumsum(np.bincount(codes, minlength=len(spellings)))
    spans = {code: slice(ends[code - 1] if code else 0, ends[code]) for code in first.values()}
    return {
        spellings[code]: span if order is None else order[span]
        for code, span in spans.items()
        if span.stop > span.start
    }


def _prices(
    sheet: Sheet,
    times: Times,
    values: dict[str, np.ndarray],
    rows: np.ndarray | slice,
    reading: Reading,
) -> Prices:
    def position(row: int) -> int:
        return int(range(len(sheet))[rows][row] if isinstance(rows, slice) else rows[row])

    def where(row: int) -> str:
        return sheet.where(position(row))

    fields = {name: column[rows] for name, column in values.items()}
    if "adj_close" in fields and np.isnan(fields["adj_close"]).all() and "close" in fields:
        del fields["adj_close"]
    adjusted = "adj_close" in fields
    if "close" not in fields:  # the other prices cannot be put on the adjusted close's basis
        fields = {"close": fields["adj_close"]} | {k: fields[k] for k in fields.keys() & {"volume"}}
    index = _index(times.take(rows), where, reading.timezone)
    quotes = from_fields(index, fields, where)
    if "open" not in fields:
        note = f"{sheet.source} has no opening prices, so each bar opens at its close."
        quotes = quotes.noted([note])
    return Prices(quotes, adjusted, _own_actions(index, fields))


def _index(times: Times, where: Callable[[int], str], zone: str | None) -> pd.DatetimeIndex:
    # Midnights are dates, whatever their offsets. No daily series has 200,000 bars.
    if times.instants is None or (len(times.instants) < 200_000 and not (times.wall % DAY).any()):
        return labels(times.wall)
    if zone is None and not times.zoned.all():
        raise FincliError(
            f"{where(int(times.zoned.argmin()))} has a time without a zone, while other rows have "
            "one. Say which it is with --timezone, such as America/New_York."
        )
    return labels(times.in_zone(zone), times.zone)


def _own_actions(index: pd.DatetimeIndex, fields: dict[str, np.ndarray]) -> pd.DataFrame | None:
    tables = []
    for kind in sorted(fields.keys() & {"split", "dividend"}):
        value = fields[kind]
        rows = (value > 0) & ((value != 1) | (kind == "dividend"))
        dates = index[rows].tz_localize(None)
        tables.append(pd.DataFrame({"date": dates, "kind": kind, "value": value[rows]}))
    return pd.concat(tables) if tables else None
