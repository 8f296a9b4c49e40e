"""Tables of splits, dividends and delistings, as vendors lay them out."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fincli.data import actions, numbers
from fincli.data.calendars import labels
from fincli.data.columns import ACTIONS, plain
from fincli.data.sheet import Reading, Sheet, matches
from fincli.data.sources import Sources, read_all
from fincli.data.times import timed_rows

_KINDS = {"split": "split", "dividend": "div", "delisting": "delist"}  # and what spells each
_TERMS = r"(?i)^([\d.]+)\s*(?::|/|-?for-?)\s*([\d.]+)$"


def read(
    sources: Sources, assets: Sequence[str], reading: Reading
) -> tuple[pd.DataFrame, list[str]]:
    """(date, asset, kind, value) for `assets`, and notes."""
    table, notes = read_all(
        sources, "actions", ACTIONS, lambda sheet: _table(sheet, reading), assets, reading
    )
    table = table[(table["value"] != 0) | (table["kind"] == "delisting")]
    actions.checked(table)
    return table, notes if len(table) else [*notes, "The actions hold none for the loaded assets."]


def _table(sheet: Sheet, reading: Reading) -> tuple[Sheet, pd.DataFrame]:
    time, roles = sheet.need("time"), sheet.roles
    # The kind may be spelled by the file's name or the date's: splits.csv, delisting_date.
    hint = _kind_in(f"{sheet.names[time]} {Path(sheet.source).name}")
    columns = {kind: roles[kind] for kind in ("split", "dividend") if kind in roles}
    by_row = "kind" in roles and (
        "value" in roles or matches(sheet.text(roles["kind"]), "(?i)split|div|delist").any()
    )
    if not (
        by_row
        or columns
        or "split_to" in roles
        or hint == "delisting"
        or (hint and "value" in roles)
    ):
        raise sheet.lacks(
            "column of actions: kind and value, ratio, or amount", "--columns split=NAME"
        )
    sheet, times = timed_rows(sheet, time, reading.date_format)
    dates = labels(times.wall).normalize()
    parts: list[tuple[object, np.ndarray]]
    if by_row:
        parts = [(_kinds(sheet), _any_value(sheet))]
    elif "split_to" in roles:
        new, old = numbers.read(sheet, [roles["split_to"], sheet.need("split_from")])
        parts = [("split", new / old)]
    elif hint == "delisting" or not columns:
        parts = [(hint, _any_value(sheet))]
    else:
        parts = [(kind, _amounts(sheet, column)) for kind, column in columns.items()]
    if len(parts) > 1:  # a column for each kind leaves the other's cell empty
        parts = [(kind, np.nan_to_num(value)) for kind, value in parts]
    tables = [pd.DataFrame({"date": dates, "kind": kind, "value": value}) for kind, value in parts]
    return sheet.take(np.tile(np.arange(len(sheet)), len(tables))), pd.concat(tables)


def _kind_in(text: str) -> str | None:
    return next((kind for kind, word in reversed(_KINDS.items()) if word in plain(text)), None)


def _kinds(sheet: Sheet) -> list[str | None]:
    column = sheet.roles["kind"]
    texts = sheet.text(column).to_pylist()
    # A stock dividend pays units, not cash.
    kinds = [None if "stockdiv" in plain(text) else _kind_in(text) for text in texts]
    if None in kinds:
        raise sheet.bad_cell(kinds.index(None), column, "It must be split, dividend or delisting.")
    return kinds


def _any_value(sheet: Sheet) -> np.ndarray:
    value = np.full(len(sheet), np.nan)
    for role in ("value", "split", "dividend", "price"):
        if role in sheet.roles:
            value = np.where(np.isnan(value), _amounts(sheet, sheet.roles[role]), value)
    return value


def _amounts(sheet: Sheet, column: int) -> np.ndarray:
    """Numbers, with a split's terms such as 4:1 or 1-for-10 read as new units per old."""
    text = sheet.text(column)
    if not matches(text, _TERMS).any():
        return numbers.read(sheet, [column])[0]

    def side(values: pa.ChunkedArray) -> np.ndarray:
        return numbers.read(replace(sheet, columns=[values] * len(sheet.columns)), [column])[0]

    old = pc.if_else(pc.match_substring_regex(text, _TERMS), text, "1:1")
    new, old = (
        pc.replace_substring_regex(each, _TERMS, rf"\{at}") for at, each in ((1, text), (2, old))
    )
    with np.errstate(divide="ignore", invalid="ignore"):
        return side(new) / side(old)
