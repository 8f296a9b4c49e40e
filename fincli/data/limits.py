"""How much input fincli takes. Each limit is tested before the memory is spent."""

import zipfile
from pathlib import Path

import numpy as np
import pyarrow as pa

from fincli.errors import FincliError

CELLS = 50_000_000  # bars x assets in a market, which is 2 GB
FILE_BYTES = 2**31
GZIP_BYTES = 2**30  # once unpacked, which takes time to find out
FILE_ROWS = 20_000_000
FILE_CELLS = 200_000_000
COLUMNS = 20_000
LINE_BYTES = 2**20
WHOLE_FILE_BYTES = 2**27  # a workbook or a JSON array, which are read as Python objects

_BEST_GZIP_RATIO = 1_032


def check(amount: int, limit: int, what: object, unit: str) -> None:
    if amount > limit:
        raise FincliError(
            f"{what} is too large: it passes the limit of {limit:,} {unit}. "
            "Cut it to fewer assets or dates, or use longer bars."
        )


def check_shape(path: Path, rows: int, columns: int) -> None:
    check(rows, FILE_ROWS, path, "rows")
    check(columns, COLUMNS, path, "columns")
    check(rows * columns, FILE_CELLS, path, "cells")


def check_text(path: Path, compression: str | None, columns: int) -> None:
    """Measure a text file in one streaming pass, unless it is too small to pass a limit."""
    size = path.stat().st_size
    check(size, FILE_BYTES, path, "bytes")
    if size * (_BEST_GZIP_RATIO if compression else 1) <= FILE_ROWS:
        return
    size = rows = 0
    block = np.empty(LINE_BYTES, np.uint8)
    with pa.input_stream(path, compression) as stream:
        while read := stream.readinto(block):
            ends = np.count_nonzero(block[:read] == 10) or np.count_nonzero(block[:read] == 13)
            size, rows = size + read, rows + int(ends)
            check(size, GZIP_BYTES if compression else FILE_BYTES, path, "bytes, unpacked")
            check(0 if ends else read + 1, LINE_BYTES, path, "bytes a line")
            check_shape(path, rows - 1, columns)


def check_workbook(path: Path) -> None:
    size = path.stat().st_size
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            size = sum(member.file_size for member in archive.infolist())
    check(size, WHOLE_FILE_BYTES, path, "bytes in a workbook, unpacked (CSV may be larger)")
