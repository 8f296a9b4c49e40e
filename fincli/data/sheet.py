"""Sheet: a user's table, whatever its format, with its columns matched to roles."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fincli.data.columns import Vocabulary, plain
from fincli.errors import FincliError


class WrongTable(FincliError):
    """The table lacks a column that its kind needs. In a folder, it is some other kind of file."""


@dataclass(frozen=True)
class Reading:
    """What a user said about how to read files."""

    columns: Mapping[str, str] = field(default_factory=dict)
    date_format: str | None = None
    timezone: str | None = None
    matched: set[str] = field(default_factory=set)  # the roles of `columns` that some file had

    def vocabulary(self, defaults: Vocabulary) -> Vocabulary:
        """`defaults` with the user's names first. A file without them keeps the usual ones."""
        chosen = {role: name for role, name in self.columns.items() if role in defaults}
        taken = {plain(name) for name in chosen.values()}
        words = {role: [w for w in names if w not in taken] for role, names in defaults.items()}
        return words | {
            role: [plain(name), *words[role]] if name else [] for role, name in chosen.items()
        }


@dataclass(frozen=True, eq=False)
class Sheet:
    source: str
    names: list[str]
    columns: list[pa.ChunkedArray]
    vocabulary: Vocabulary
    first_row: int = 1  # the number that the user's editor shows beside the first row of values
    kept: np.ndarray | None = None  # original positions, once rows have been dropped

    def __len__(self) -> int:
        return len(self.columns[0]) if self.columns else 0

    @cached_property
    def roles(self) -> dict[str, int]:
        """The column of each role that the table has."""
        names, roles = [plain(name) for name in self.names], {}
        for role, words in self.vocabulary.items():
            word = next((word for word in words if word in names), None)
            if word is None:
                continue
            if names.count(word) > 1:
                raise FincliError(
                    f"{self.source} has {names.count(word)} columns called "
                    f"{self.names[names.index(word)]!r}. Rename or remove all but one."
                )
            roles[role] = names.index(word)
        return roles

    def need(self, role: str) -> int:
        if role not in self.roles:
            examples = " or ".join(self.vocabulary[role][:2])
            raise self.lacks(f"{role} column, such as {examples}", f"--columns {role}=NAME")
        return self.roles[role]

    def lacks(self, what: str, option: str) -> WrongTable:
        shown = ", ".join(repr(name[:40]) for name in self.names[:20])
        return WrongTable(
            f"{self.source} has no {what}. Its columns are {shown}: rename one, or use {option}."
        )

    def where(self, row: int) -> str:
        return (
            f"{self.source}, row {self.first_row + (row if self.kept is None else self.kept[row])}"
        )

    def bad_cell(self, row: int, column: int, fix: str) -> FincliError:
        value = self.columns[column][row].as_py()
        shown = "empty" if value in (None, "") else repr(str(value)[:60])
        name = self.names[column].strip() or f"column {column + 1}"
        return FincliError(f"{self.where(row)}: {name} is {shown}. {fix}")

    def text(self, column: int) -> pa.ChunkedArray:
        """Trimmed strings, empty where there is no value."""
        try:
            return pc.utf8_trim_whitespace(self.columns[column].cast(pa.string())).fill_null("")
        except pa.ArrowNotImplementedError:
            raise self.bad_cell(0, column, "It must be a plain value.") from None

    def take(self, rows: np.ndarray) -> "Sheet":
        columns = [column.take(rows) for column in self.columns]
        return replace(self, columns=columns, kept=rows if self.kept is None else self.kept[rows])


def mask(values: pa.ChunkedArray) -> np.ndarray:
    return values.fill_null(False).to_numpy(zero_copy_only=False)


def matches(text: pa.ChunkedArray, pattern: str) -> np.ndarray:
    return mask(pc.match_substring_regex(text, pattern))


def distinct(values: pa.ChunkedArray) -> tuple[np.ndarray, list[str]]:
    """Each row's place in the list of distinct values. No value is the empty string."""
    if values.null_count or not pa.types.is_dictionary(values.type):
        values = values.cast(pa.string()).fill_null("").dictionary_encode()
    whole = values.unify_dictionaries().combine_chunks()
    return whole.indices.to_numpy(), [str(each) for each in whole.dictionary.to_pylist()]
