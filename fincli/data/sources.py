"""Read every table of one kind from files, folders or frames, and say whose each row is."""

import re
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fincli.data import files
from fincli.data.calendars import NYSE, guess
from fincli.data.columns import Vocabulary, asset_key, finder
from fincli.data.files import Source
from fincli.data.sheet import Reading, Sheet, WrongTable, distinct
from fincli.errors import FincliError

Sources: TypeAlias = Source | Sequence[Source]
# A reader returns the rows that it kept, and a table of them.
Reader = Callable[[Sheet], tuple[Sheet, pd.DataFrame]]


def named_in(path: Path, asset: str) -> bool:
    """Whether the asset is a word of the file's name, as in daily_TSLA.csv."""
    word, stem = re.escape(asset_key(asset)), files.stem(path)
    if re.fullmatch(rf"[A-Z0-9]+[-.]{word}", stem) and guess(stem) != NYSE:
        return False  # ETH-BTC is not BTC, nor SAP.DE Deere
    where = rf"(?<![A-Z0-9]){word}" if len(asset) > 1 else f"^{word}"
    return bool(re.search(where + r"(?![A-Z0-9])", stem.upper()))


def read_all(
    sources: Sources,
    what: str,
    vocabulary: Vocabulary,
    reader: Reader,
    assets: Sequence[str],
    reading: Reading,
) -> tuple[pd.DataFrame, list[str]]:
    """One table with an `asset` column, holding the rows of `assets`, and notes on the rest."""
    tables, notes, others = [], [], 0
    listed: Sequence[Any] = sources if isinstance(sources, list | tuple) else [sources]
    for source in listed:
        folder = not isinstance(source, pd.DataFrame) and files.existing(source).is_dir()
        members: Sequence[Source] = files.listing(files.existing(source)) if folder else [source]
        found, wrong = [], []
        for member in members:
            try:
                sheet, table = reader(
                    files.read(member, vocabulary, reading, f"The frame of {what}")
                )
            except WrongTable as error:
                if not folder:
                    raise
                wrong.append((Path(member).name, error))
                continue
            rows, owners, left = _owners(sheet, member, assets, folder)
            table = table if rows is None else table.iloc[rows]
            found.append(table.assign(asset=pd.array(owners, dtype=str)))
            others += left
        if not found:
            raise wrong[0][1] if wrong else FincliError(f"{source} holds no tables of {what}.")
        if wrong:
            names = ", ".join(name for name, _ in wrong[:5]) + (" and others" * (len(wrong) > 5))
            notes.append(f"{names} in {source}: not read as {what}, for lack of their columns.")
        tables += found
    if not tables:
        raise FincliError(f"The list of {what} files is empty. Name a file, or pass None.")
    if others:
        notes.append(f"Rows of {what} left out, as they name no loaded asset: {others:,}.")
    return pd.concat(tables, ignore_index=True), notes


def _owners(
    sheet: Sheet, source: Source, assets: Sequence[str], in_folder: bool
) -> tuple[np.ndarray | None, pa.Array, int]:
    """The rows to keep (None for all), the asset of each, and how many were left out."""
    names = pa.array(assets, pa.string())
    if "asset" not in sheet.roles:
        owner = _owner_of_file(sheet, source, assets, in_folder)
        if owner is None:
            return np.arange(0), names[:0], len(sheet)
        return None, names.take(np.full(len(sheet), owner)), 0
    values = sheet.columns[sheet.roles["asset"]]
    if pa.types.is_nested(values.type):
        values = pc.binary_join(values.cast(pa.list_(pa.string())), ",")
    codes, cells = distinct(values)
    place_of = cache(finder(assets))
    named = [_places(cell, place_of) for cell in cells]
    counts = np.array([len(each) for each in named], dtype=np.int64)
    flat = np.array([place for each in named for place in each], dtype=np.int64)
    if (counts == 1).all():
        return None, names.take(flat[codes]), 0
    # A row that names several assets is repeated for each.
    repeats = counts[codes]
    rows = np.repeat(np.arange(len(codes)), repeats)
    within = np.arange(len(rows)) - (np.cumsum(repeats) - repeats)[rows]
    owners = flat[(np.cumsum(counts) - counts)[codes[rows]] + within]
    return rows, names.take(owners), int((repeats == 0).sum())


def _places(cell: str, place_of: Callable[[str], int | None]) -> list[int]:
    words = [cell] if place_of(cell) is not None else re.split(r"[\s,;|\[\]'\"]+", cell)
    return [place for place in dict.fromkeys(map(place_of, words)) if place is not None]


def _owner_of_file(
    sheet: Sheet, source: Source, assets: Sequence[str], in_folder: bool
) -> int | None:
    if not isinstance(source, pd.DataFrame):
        named = [asset for asset in assets if named_in(Path(source), asset)]
        if named:
            return assets.index(max(named, key=len))
    if in_folder:
        return None
    if len(assets) > 1:
        raise sheet.lacks("ticker column to say whose each row is", "--columns asset=NAME")
    return 0
