"""The tables of each modality other than prices."""

import re
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fincli.data import columns, numbers, times
from fincli.data.calendars import DAY, labels
from fincli.data.clocks import bar_size
from fincli.data.columns import Vocabulary, plain
from fincli.data.sheet import Reading, Sheet, matches
from fincli.data.sources import Reader

Table = tuple[Sheet, pd.DataFrame]
_LEVEL = re.compile(r"(bid|ask)s?(\d*)(price|px|size|sz|qty|quantity|volume|amount|)(\d*)")
_IDENTIFIERS = ("cik", "accession", "accn", "fy", "fiscalyear", "year", "quarter", "id", "")


def reader(modality: str, reading: Reading) -> tuple[Vocabulary, Reader]:
    vocabulary, read = _READERS[modality]
    return vocabulary, lambda sheet: read(sheet, reading)


def released(sheet: Sheet, column: int, found: times.Times, zone: str | None) -> pd.DataFrame:
    """`released` and `dated` for each row. A time of day needs a zone."""
    dated = found.dated
    if dated.any() and not dated.all():  # in a steady series, midnight is a time like the others
        timed = np.unique(found.wall[~(dated | found.missing)])
        step = bar_size(timed)
        steady = np.isin(found.wall - step, timed) & np.isin(found.wall + step, timed)
        dated = dated & ~steady
    naive = ~(found.zoned | dated | found.missing)
    if zone is None and naive.any():
        raise sheet.bad_cell(
            int(naive.argmax()),
            column,
            "It has no zone, and a guess could let it be seen early. Add an offset such as "
            "-04:00, or give the zone with --timezone, such as America/New_York.",
        )
    if dated.any() and not pa.types.is_temporal(sheet.columns[column].type):
        months = matches(sheet.text(column), r"^(\d{4}\W\d\d?|\pL+\W+\d{4})$")
        if months.any():
            raise sheet.bad_cell(int(months.argmax()), column, "Give the day it became known.")
    instants = found.in_zone(zone)
    if dated.any():
        instants = np.where(dated, found.wall, instants)
    return pd.DataFrame({"released": instants, "dated": dated})


def _timed(sheet: Sheet, reading: Reading) -> Table:
    column = sheet.need("time")
    sheet, found = times.timed_rows(sheet, column, reading.date_format)
    return sheet, released(sheet, column, _undisguised(found), reading.timezone)


def _undisguised(found: times.Times) -> times.Times:
    """Several times that are all midnight are dates that an export gave a zone."""
    if found.instants is None or len(found.instants) < 3 or (found.instants % (DAY // 96)).any():
        return found
    midnights = ((found.wall % DAY == 0) | found.missing).all()
    return times.Times(None, lambda: found.wall) if midnights else found


def _text(sheet: Sheet, role: str) -> pd.api.extensions.ExtensionArray:
    if role not in sheet.roles:
        return pd.array([""] * len(sheet), dtype=str)
    text = sheet.text(sheet.roles[role])
    plain_ascii = pc.all(pc.string_is_ascii(text)).as_py()
    return pd.array(text if plain_ascii else pc.utf8_normalize(text, "NFC"), dtype=str)


def _news(sheet: Sheet, reading: Reading) -> Table:
    sheet.need("text")
    sheet, table = _timed(sheet, reading)
    table["text"] = _text(sheet, "text")
    for column, name in enumerate(sheet.names):  # a vendor's scores, such as sentiment
        spare = column not in sheet.roles.values() and name.strip() not in ("", "bar", *table)
        if spare and plain(name) in ("sentiment", "score", "sentimentscore", "relevance"):
            is_number = numbers.holds_numbers(sheet, column)
            values = (
                numbers.read(sheet, [column])[0] if is_number else sheet.text(column).to_pandas()
            )
            table[name.strip().lower()] = values
    return sheet, table


def _fundamentals(sheet: Sheet, reading: Reading) -> Table:
    roles = sheet.roles
    if "time" not in roles and "filed" not in roles:
        raise sheet.lacks(
            "column that says when each figure was filed, such as accepted_at or filed (the "
            "period that it covers ends weeks before it is known)",
            "--columns time=NAME",
        )
    table = pd.DataFrame({"released": np.full(len(sheet), times.NAT), "dated": False})
    filings = [roles[role] for role in ("filed", "time") if role in roles]
    for column in filings:  # the exact time, where there is one, overrides the date
        found = _undisguised(times.optional(sheet, column, reading.date_format))
        given = released(sheet, column, found, reading.timezone)
        table = pd.DataFrame({c: np.where(found.missing, table[c], given[c]) for c in table})
    for role in ("period_start", "period_end"):
        wall = np.full(len(sheet), times.NAT)
        if role in roles:
            wall = times.optional(sheet, roles[role], reading.date_format).wall
        table[role] = labels(wall)
    table["unit"], table["form"] = _text(sheet, "unit"), _text(sheet, "form")
    sheet, table = _figures(sheet, table)
    if (untimed := table["released"].to_numpy() == times.NAT).any():
        raise sheet.bad_cell(int(untimed.argmax()), filings[0], "A figure needs its filing date.")
    return sheet, table


def _figures(sheet: Sheet, table: pd.DataFrame) -> Table:
    """Add `concept` and `value`, from two such columns or from a column for each concept."""
    if "concept" in sheet.roles:
        value = numbers.read(sheet, [sheet.need("value")])[0]
        rows, table = (
            np.arange(len(sheet)),
            table.assign(concept=_text(sheet, "concept"), value=value),
        )
    else:
        figures = [
            column
            for column, name in enumerate(sheet.names)
            if (column not in sheet.roles.values() or column == sheet.roles.get("value"))
            and plain(name) not in _IDENTIFIERS
            and numbers.holds_numbers(sheet, column)
        ]
        if not figures:
            sheet.need("concept")
        rows = np.tile(np.arange(len(sheet)), len(figures))
        concept = np.repeat([sheet.names[column].strip() for column in figures], len(sheet))
        value = np.concatenate(numbers.read(sheet, figures))
        table = table.iloc[rows].assign(concept=concept, value=value)
    reported = ~np.isnan(value)
    return sheet.take(rows[reported]), table[reported]


def _audio(sheet: Sheet, reading: Reading) -> Table:
    column = sheet.need("path")
    sheet, table = _timed(sheet, reading)
    folder = Path(sheet.source).parent
    paths = [(folder / Path(name).expanduser()).absolute() for name in _text(sheet, "path")]
    for row, path in enumerate(paths):
        if not path.is_file():
            raise sheet.bad_cell(row, column, f"There is no such file in {folder.absolute()}.")
    if plain(sheet.names[sheet.roles["time"]]) == "startedat":
        sheet.need("duration")  # nobody has heard a call when it starts
    if "duration" in sheet.roles and plain(sheet.names[sheet.roles["time"]]) != "endedat":
        (seconds,) = _positive(sheet, [sheet.roles["duration"]], allow_empty=False)
        table["released"] += np.where(table["dated"], 0, (seconds * 1e9).astype(np.int64))
    return sheet, table.assign(
        path=pd.array([str(p) for p in paths], dtype=str), text=_text(sheet, "text")
    )


def _books(sheet: Sheet, reading: Reading) -> Table:
    found = {}
    for column, name in enumerate(sheet.names):
        if level := _LEVEL.fullmatch(plain(re.sub(r"[\[\]]", "", name)).removeprefix("best")):
            side, before, field, after = level.groups()
            kind = "price" if field in ("price", "px", "") else "size"
            found[int(before or after or 1), side, kind] = column
    top = min((level for level, _, _ in found), default=1)  # some vendors count from 0
    wanted = [(side, kind) for side in ("bid", "ask") for kind in ("price", "size")]
    if not all((top, *each) in found for each in wanted):
        raise sheet.lacks("top of the book", "bid_price_1, bid_size_1, ask_price_1 and ask_size_1")
    sheet, table = _timed(sheet, reading)
    keys = sorted(found, key=lambda key: (key[0], wanted.index(key[1:])))
    values = _positive(sheet, [found[key] for key in keys], allow_empty=True)
    names = [f"{side}_{kind}_{level - top + 1}" for level, side, kind in keys]
    return sheet, pd.concat([table, pd.DataFrame(dict(zip(names, values, strict=True)))], axis=1)


def _trades(sheet: Sheet, reading: Reading) -> Table:
    amounts = [sheet.need("price"), sheet.need("size")]
    sheet, table = _timed(sheet, reading)
    table["price"], table["size"] = _positive(sheet, amounts, allow_empty=False)
    table["side"] = 0.0
    if "side" in sheet.roles:
        text = sheet.text(sheet.roles["side"])
        table["side"] += matches(text, r"(?i)^(b|buy|buyer|\+?1(\.0)?)$")
        table["side"] -= matches(text, r"(?i)^(s|sell|seller|a|-1(\.0)?)$")
    return sheet, table


def _positive(sheet: Sheet, which: list[int], allow_empty: bool) -> list[np.ndarray]:
    values = numbers.read(sheet, which)
    for column, each in zip(which, values, strict=True):
        bad = (each < 0) | np.isinf(each) if allow_empty else ~((each > 0) & np.isfinite(each))
        if bad.any():
            raise sheet.bad_cell(int(bad.argmax()), column, "It must be a positive number.")
    return values


_READERS: dict[str, tuple[Vocabulary, Callable[[Sheet, Reading], Table]]] = {
    "news": (columns.NEWS, _news),
    "fundamentals": (columns.FUNDAMENTALS, _fundamentals),
    "audio": (columns.AUDIO, _audio),
    "books": (columns.BOOKS, _books),
    "trades": (columns.TRADES, _trades),
}
