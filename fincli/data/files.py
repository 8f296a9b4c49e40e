"""Read CSV, Parquet, JSON Lines, a workbook or a DataFrame into a Sheet."""

import codecs
import csv
import io
import json
import os
import re
import zipfile
from itertools import islice
from pathlib import Path
from typing import Any, TypeAlias

import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.json

from fincli.data import layout, limits, lobster
from fincli.data.columns import TEXT_ROLES, Vocabulary, plain
from fincli.data.sheet import Reading, Sheet, WrongTable
from fincli.errors import FincliError

Source: TypeAlias = str | os.PathLike[str] | pd.DataFrame

_PARQUET, _LINES, _WORKBOOKS = (".parquet", ".pq"), (".jsonl", ".ndjson"), (".xlsx", ".xls", ".ods")
_SUFFIXES = (".csv", ".tsv", ".txt", ".json", *_PARQUET, *_LINES, *_WORKBOOKS)
_SAMPLE_ROWS = 100
_PLAIN_NUMBER = re.compile(r"-?\d+(\.\d+)?([eE][-+]?\d+)?")
_ISO = r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d(\.\d+)?)?)?"
_DECIMAL_COMMA = re.compile(r"-?[\d.]+,\d+|\d{1,3}(\.\d{3}){2,}")  # 1,5 or 1.234.567


def stem(path: Path) -> str:
    """A file's name without its format: BRK.B for BRK.B.csv.gz."""
    bare = _unzipped(path)
    return bare.stem if bare.suffix.lower() in _SUFFIXES else bare.name


def existing(source: str | os.PathLike[str]) -> Path:
    path = Path(source).expanduser()
    if not path.exists():
        raise FincliError(f"There is no file or folder {str(source)!r}. Check the path.")
    return path


def listing(folder: Path) -> list[Path]:
    """The tables in a folder, without the hidden and lock files that editors leave."""
    return [
        path
        for path in sorted(folder.iterdir())
        if _unzipped(path).suffix.lower() in _SUFFIXES
        and path.is_file()
        and path.name[0] not in ".~"
    ]


def read(source: Source, defaults: Vocabulary, reading: Reading, name: str = "The table") -> Sheet:
    """`name` stands for a DataFrame in messages."""
    vocabulary = reading.vocabulary(defaults)
    if isinstance(source, pd.DataFrame):
        sheet = _from_frame(source, name, vocabulary)
    else:
        sheet = _from_file(existing(source), vocabulary)
    names = {plain(each) for each in sheet.names}
    reading.matched.update(r for r, each in reading.columns.items() if plain(each) in names)
    return sheet


def _unzipped(path: Path) -> Path:
    return path.with_suffix("") if _compression(path) else path


def _compression(path: Path) -> str | None:
    return "gzip" if path.suffix.lower() == ".gz" else None


def _from_file(path: Path, vocabulary: Vocabulary) -> Sheet:
    suffix = _unzipped(path).suffix.lower()
    try:
        if lobster.NAME.fullmatch(path.name):
            limits.check_text(path, None, _head(path).partition("\n")[0].count(",") + 1)
            return _from_frame(lobster.table(path), str(path), vocabulary)
        if suffix in _PARQUET:
            return _parquet(path, vocabulary)
        if suffix in _WORKBOOKS:
            return _workbook(path, vocabulary)
        if suffix in (".json", *_LINES):
            return _json(path, vocabulary)
        return _delimited(path, vocabulary)
    except FincliError:
        raise
    except UnicodeDecodeError:
        raise FincliError(
            f"{path} is not UTF-8 text. Save it as CSV UTF-8, Parquet, JSON Lines or xlsx."
        ) from None
    except (
        OSError,
        EOFError,
        ValueError,
        csv.Error,
        zipfile.BadZipFile,
        pa.ArrowException,
    ) as error:
        reason = str(error).strip().rpartition("C error: ")[2][:300]
        raise FincliError(
            f"{path} cannot be read: {reason}. Correct it or export it again."
        ) from None


def _from_table(table: pa.Table, source: object, vocabulary: Vocabulary, first: int = 1) -> Sheet:
    return Sheet(str(source), table.column_names, table.columns, vocabulary, first)


def _from_frame(frame: pd.DataFrame, name: str, vocabulary: Vocabulary) -> Sheet:
    if isinstance(frame.index, pd.DatetimeIndex) and frame.index.name not in frame.columns:
        frame = frame.reset_index(names=frame.index.name or "timestamp")
    columns = []
    for _, values in frame.items():
        lists = values.dtype == object and len(values) and isinstance(values.iloc[0], list)
        # As text, each timestamp keeps its own zone, or its lack of one.
        array = pa.array(values.astype(str) if values.dtype == object and not lists else values)
        columns.append(array if isinstance(array, pa.ChunkedArray) else pa.chunked_array([array]))
    return Sheet(name, [str(column) for column in frame.columns], columns, vocabulary, 0)


def _parquet(path: Path, vocabulary: Vocabulary) -> Sheet:
    from pyarrow.parquet import ParquetFile

    with ParquetFile(path) as file:
        about = file.metadata
        limits.check_shape(path, about.num_rows, about.num_columns)
        size = sum(about.row_group(at).total_byte_size for at in range(about.num_row_groups))
        limits.check(size, limits.FILE_BYTES, path, "bytes")
        return _from_table(file.read(), path, vocabulary)


def _workbook(path: Path, vocabulary: Vocabulary) -> Sheet:
    """The tab with the most rows."""
    from python_calamine import CalamineError, CalamineWorkbook

    def text(cell: Any) -> str:
        return str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell)

    limits.check_workbook(path)
    try:
        with CalamineWorkbook.from_path(path) as book:
            tabs = (
                book.get_sheet_by_name(name, load_merged_cells=False) for name in book.sheet_names
            )
            cells = max(tabs, key=lambda tab: tab.height).to_python(skip_empty_area=False)
    except CalamineError as error:
        raise ValueError(error) from None
    rows = [[text(cell) for cell in row] for row in cells]
    names, start = _layout(path, rows[:_SAMPLE_ROWS], vocabulary)
    columns = [
        pa.chunked_array([[row[at] for row in rows[start:]]], pa.string())
        for at in range(len(names))
    ]
    return Sheet(str(path), names, columns, vocabulary, start + 1)


def _head(path: Path) -> str:
    """The first whole lines of a text file."""
    with pa.input_stream(path, _compression(path)) as stream:
        start = stream.read(limits.LINE_BYTES)
    text = codecs.getincrementaldecoder("utf-8-sig")().decode(start)
    if len(start) < limits.LINE_BYTES:
        return text
    return text[: max(text.rfind("\n"), text.rfind("\r")) + 1] or text


def _json(path: Path, vocabulary: Vocabulary) -> Sheet:
    head = _head(path)
    if head.lstrip().startswith("["):
        with pa.input_stream(path, _compression(path)) as stream:
            whole = stream.read(limits.WHOLE_FILE_BYTES + 1)
        limits.check(len(whole), limits.WHOLE_FILE_BYTES, path, "bytes (JSON Lines may be larger)")
        return _from_frame(pd.DataFrame(json.loads(whole)), str(path), vocabulary)
    records = []
    for number, line in enumerate(re.split("\r\n?|\n", head)[:_SAMPLE_ROWS], 1):
        try:
            records += [json.loads(line).items()] if line.strip() else []
        except (json.JSONDecodeError, AttributeError):
            # A folder of tables often has some JSON of another kind in it.
            raise (FincliError if records else WrongTable)(
                f"{path}, line {number} is {line[:60]!r}. Each line must be one JSON object."
            ) from None
    if not records:
        raise FincliError(f"{path} is empty. Export it again.")
    limits.check_text(path, _compression(path), len(records[0]))
    # Left to itself Arrow reads a time without a zone as UTC, so strings stay strings.
    texts = {key for record in records for key, value in record if isinstance(value, str)}
    options = pyarrow.json.ParseOptions(pa.schema([(key, pa.string()) for key in sorted(texts)]))
    with pa.input_stream(path, _compression(path)) as stream:
        return _from_table(pyarrow.json.read_json(stream, parse_options=options), path, vocabulary)


def _layout(path: Path, rows: list[list[str]], vocabulary: Vocabulary) -> layout.Layout:
    if not any(cell.strip() for row in rows for cell in row):
        raise FincliError(f"{path} is empty. Export it again.")
    limits.check(max(map(len, rows)), limits.COLUMNS, path, "columns")
    return layout.find(rows, vocabulary)


def _records(head: str, separator: str) -> list[list[str]]:
    reader = csv.reader(io.StringIO(head, newline=""), delimiter=separator, skipinitialspace=True)
    try:
        return list(islice(reader, _SAMPLE_ROWS))
    except csv.Error:  # the wrong separator can make one endless field
        return []


def _separator(head: str) -> str:
    """The one that cuts the most lines into the same number of cells; a comma only if it wins."""

    def agreement(separator: str) -> int:
        rows = _records(head, separator)
        size = layout.width(rows)
        return sum(len(row) == size for row in rows) if size > 1 else 0

    candidates = [each for each in "\t;|," if each in head] or [","]
    return max(candidates, key=agreement) if len(candidates) > 1 else candidates[0]


def _delimited(path: Path, vocabulary: Vocabulary) -> Sheet:
    head = _head(path)
    separator = _separator(head)
    rows = _records(head, separator)
    if head and not rows:
        raise FincliError(f"{path} has an unclosed quote or a cell of over 128 KB near its start.")
    names, start = _layout(path, rows, vocabulary)
    limits.check_text(path, _compression(path), len(names))
    sheet = Sheet(str(path), names, [], vocabulary, start + 1)
    columns = None
    if f'{separator} "' not in head and not re.search(
        "[\r\n]", "".join(map("".join, rows[:start]))
    ):
        columns = _regular(path, separator, start, _types(sheet, rows[start:]), '"' in head)
    columns = columns or _irregular(path, separator, start, len(names))
    return Sheet(str(path), names, columns, vocabulary, start + 1)


def _types(sheet: Sheet, sample: list[list[str]]) -> list[pa.DataType]:
    """Arrow parses the columns whose first cells have one reading only. The rest stay text."""
    role_of = {column: role for role, column in reversed(sheet.roles.items())}
    commas = any(_DECIMAL_COMMA.fullmatch(cell) for row in sample for cell in row)
    types = []
    for column in range(len(sheet.names)):
        cells = [row[column] for row in sample if column < len(row) and row[column]]
        role = role_of.get(column)
        if role == "asset":
            types.append(pa.dictionary(pa.int32(), pa.string()))
        elif role in TEXT_ROLES or (role and not cells):
            types.append(pa.string())
        elif not commas and all(map(_PLAIN_NUMBER.fullmatch, cells)):
            whole = role == "time" and all(map(str.isdigit, cells))
            types.append(pa.int64() if whole else pa.float64())
        elif cells and all(re.fullmatch(_ISO, cell) for cell in cells):
            types.append(pa.timestamp("ns"))
        elif cells and all(re.fullmatch(_ISO + r"(Z|\+00:00)", cell) for cell in cells):
            types.append(pa.timestamp("ns", "UTC"))
        else:
            types.append(pa.string())
    return types


def _regular(
    path: Path, separator: str, start: int, types: list[pa.DataType], quoted: bool
) -> list[pa.ChunkedArray] | None:
    """Arrow's threaded reader. None if a row has another length or a cell another type."""
    names = [str(column) for column in range(len(types))]
    try:
        with pa.input_stream(path, _compression(path)) as stream:
            table = pyarrow.csv.read_csv(
                stream,
                pyarrow.csv.ReadOptions(skip_rows=start, column_names=names),
                pyarrow.csv.ParseOptions(
                    delimiter=separator, newlines_in_values=quoted, ignore_empty_lines=False
                ),
                pyarrow.csv.ConvertOptions(column_types=dict(zip(names, types, strict=True))),
            )
    except pa.ArrowInvalid:
        return None
    # Arrow lets an unclosed quote swallow the rest of the file into the last cell.
    swallowed = len(table) and types[-1] == pa.string() and "\n" in table.columns[-1][-1].as_py()
    return None if swallowed else list(table.columns)


def _irregular(path: Path, separator: str, start: int, size: int) -> list[pa.ChunkedArray]:
    """pandas' reader, which pads short rows and names the line of a long one."""
    chunks: list[list[pa.Array]] = [[] for _ in range(size + 1)]
    with pd.read_csv(
        path, sep=separator, skiprows=start, names=range(size + 1), dtype=object, na_filter=False,
        skipinitialspace=True, skip_blank_lines=False, compression=_compression(path),
        encoding="utf-8-sig", chunksize=max(1_000_000 // size, 1),
    ) as frames:  # fmt: skip
        for frame in frames:
            # The spare column takes a trailing separator; anything in it has shifted its row.
            spilled = frame[size].fillna("").str.strip().to_numpy() != ""
            if spilled.any() or not pd.api.types.is_integer_dtype(frame.index):
                row = start + sum(map(len, chunks[0])) + int(spilled.argmax()) + 1
                raise FincliError(
                    f"{path}, row {row} has more than the {size} cells of the others. "
                    f"Put a value that holds {separator!r} in double quotes."
                )
            for column, chunk in enumerate(chunks):
                chunk.append(pa.array(frame[column], pa.string()))
    return [pa.chunked_array(chunk, pa.string()) for chunk in chunks[:size]]
