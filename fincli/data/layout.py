"""Find the table in the first rows of a file: its header, and where its values begin."""

import re
from collections import Counter
from typing import NamedTuple

from fincli.data.columns import Vocabulary, plain

_MONTH = "jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec"
_VALUE = re.compile(
    rf"[-+($€£]*[\d.,\s]*\d(e[-+]?\d+|[%)])?|\d{{1,4}}[-/. ](\d|{_MONTH}).*"
    rf"|(\w{{3,9}},? )?(\d\d? )?({_MONTH})\w*\.? \d.*",
    re.IGNORECASE,
)
_TICKER_ROW = ("ticker", "tickers", "symbol", "symbols")


class Layout(NamedTuple):
    names: list[str]
    start: int  # the first row of values


def width(rows: list[list[str]]) -> int:
    """The number of cells that most rows of values have."""
    counts = Counter(len(row) for row in rows if any(map(_is_value, row[:20])))
    counts = counts or Counter(len(row) for row in rows if row)
    return max(counts, key=lambda size: (counts[size], size), default=0)


def find(rows: list[list[str]], vocabulary: Vocabulary) -> Layout:
    """The header is the row that reads most like names. Without one, columns are 1, 2, 3..."""
    known = {word for words in vocabulary.values() for word in words if not word.isdigit()}
    rows = [[cell.strip() for cell in row] for row in rows]

    def likeness(row: list[str]) -> int:
        names = [cell for cell in row if cell and not _is_value(cell)]
        return len(names) + 3 * sum(plain(name) in known for name in names)

    size = width(rows)
    best = max(range(min(len(rows), 40)), key=lambda at: likeness(rows[at]))
    header = rows[best]
    named = any(plain(cell) in known for cell in header[:50])
    if not named and (_is_value(header[0] if header else "") or sum(map(bool, header)) * 2 < size):
        start = _first_values(rows, 0)
        return Layout([str(column + 1) for column in range(size)], start)
    start = _first_values(rows, best + 1)
    neighbours = rows[max(best - 1, 0) : best] + rows[best + 1 : start]
    return Layout(_with_tickers(header, neighbours), start)


def _is_value(cell: str) -> bool:
    return bool(_VALUE.fullmatch(cell.strip()[:60]))


def _first_values(rows: list[list[str]], first: int) -> int:
    """Skip units, tickers and the like: rows just under the header that hold no digit."""
    for at in range(first, min(first + 5, len(rows))):
        row = rows[at]
        if re.search(r"\d", "".join(row)) and plain(row[0]) not in _TICKER_ROW:
            return at
    return first


def _unmerged(row: list[str]) -> list[str]:
    cells = row[:1]
    for cell in row[1:]:
        cells.append(cell or cells[-1])
    return cells


def _with_tickers(names: list[str], neighbours: list[list[str]]) -> list[str]:
    """Fold the second header row of a pandas frame of (field, ticker) into the names."""
    repeated = len(set(names[1:])) < len(names[1:]) and all(names[1:])
    for row in neighbours:
        if row and {plain(row[0]), plain(names[0])} == {"price", "ticker"}:  # merged in a workbook
            names, row = _unmerged(names), _unmerged(row)
        full = len(row) >= len(names) and all(row[1 : len(names)])
        if full and (plain(row[0]) in _TICKER_ROW or (repeated and not row[0])):
            return [
                "date",
                *(f"{name} {ticker}" for name, ticker in zip(names[1:], row[1:], strict=False)),
            ]
    return names
