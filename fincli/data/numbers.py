"""Numbers as people write them: $1,234.50, 1.234,5, 20,53,847, 517.63K, 12%, (3.5)."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fincli.data.sheet import Sheet, mask, matches

_BLANK = r"(?i)^(|-+|—|\.|null|none|nan|#?n/?a|n\.a\.|<na>)$"
_DECORATION = r"[\s$€£¥₹'\x{2019}]"
_SCALES = {"K": 1e3, "M": 1e6, "B": 1e9, "T": 1e12, "%": 1e-2}
# A number that has a single reading, with D for its decimal mark and G for its thousands mark.
_PROOF = r"D(\d{1,2}|\d{4,})(\D|$)|(^|[^\d.,])0?D\d|\d{4}D\d|G\d{3}D|G\d{2,3}G"
_NUMBER = r"^[-+]?((\d+|\d{1,3}(G\d{2,3})*G\d{3})(D\d*)?|D\d+)([eE][-+]?\d+)?$"


def read(sheet: Sheet, columns: Sequence[int]) -> list[np.ndarray]:
    """Each column as float64, NaN where empty. Together they settle whether 1,234 is 1234."""
    texts = {at: _bare(sheet.text(at)) for at in columns if not _is_numeric(sheet.columns[at])}
    marks = {at: _decimal_mark(text) for at, text in texts.items()}
    proven = {mark for mark in marks.values() if mark}
    common = proven.pop() if len(proven) == 1 else None
    return [
        _parse(sheet, at, texts[at], marks[at] or common)
        if at in texts
        else sheet.columns[at].cast(pa.float64(), safe=False).to_numpy()
        for at in columns
    ]


def holds_numbers(sheet: Sheet, column: int) -> bool:
    """Whether most of the column's values look like numbers."""
    values = sheet.columns[column]
    if _is_numeric(values):
        return bool(values.null_count < len(values))
    if pa.types.is_nested(values.type):
        return False
    text = _bare(sheet.text(column))
    numeric = matches(text, r"^[-+]?[\d.,]*\d([eE][-+]?\d+)?[kKMBT%]?$")
    return bool(2 * numeric.sum() > (~matches(text, _BLANK)).sum())


def _is_numeric(values: pa.ChunkedArray) -> bool:
    kinds = (pa.types.is_floating, pa.types.is_integer, pa.types.is_decimal, pa.types.is_boolean)
    return any(kind(values.type) for kind in kinds)


def _marked(pattern: str, decimal: str) -> str:
    marks = {"D": f"[{decimal}]", "G": "[,]" if decimal == "." else "[.]"}
    for letter, mark in marks.items():
        pattern = pattern.replace(r"\D", r"[^\d]").replace(letter, mark)
    return pattern


def _bare(text: pa.ChunkedArray) -> pa.ChunkedArray:
    """Without currency signs and spaces, and with a plain minus."""
    if not pc.any(pc.match_substring_regex(text, r"[^\d.,eE+-]|-$")).as_py():
        return text
    text = pc.replace_substring_regex(pc.utf8_normalize(text, "NFKC"), _DECORATION, "")
    return pc.replace_substring_regex(text, r"^\((.*)\)$|^\x{2212}(.*)|^([\d.,]+)-$", r"-\1\2\3")


def _decimal_mark(text: pa.ChunkedArray) -> str | None:
    """The mark that most of the first values prove."""
    point, comma = (matches(text[:50_000], _marked(_PROOF, mark)).sum() for mark in ".,")
    return None if not point + comma else "." if point >= comma else ","


def _parse(sheet: Sheet, column: int, text: pa.ChunkedArray, decimal: str | None) -> np.ndarray:
    text = pc.if_else(pc.match_substring_regex(text, _BLANK), None, text)
    scale = np.ones(len(text))
    if matches(text, "[kKMBT%]$").any():
        suffix = pc.utf8_upper(pc.utf8_slice_codeunits(text, -1))
        for letter, size in _SCALES.items():
            scale[mask(pc.equal(suffix, letter))] = size
        text = pc.replace_substring_regex(text, "[kKMBT%]$", "")
    if decimal is None and (unclear := matches(text, r"^[-+]?\d+,\d{3}$")).any():
        raise sheet.bad_cell(
            int(unclear.argmax()),
            column,
            "Nothing in the file shows whether the comma marks thousands or decimals. "
            "Save it without thousands marks and with decimal points.",
        )
    decimal = decimal or "."
    wrong = mask(pc.invert(pc.match_substring_regex(text, _marked(_NUMBER, decimal))))
    if wrong.any():
        raise sheet.bad_cell(
            int(wrong.argmax()), column, f"Write a number such as 12{decimal}5, or leave it empty."
        )
    text = pc.replace_substring(text, "," if decimal == "." else ".", "")
    values = pc.replace_substring(text, ",", ".").cast(pa.float64()).to_numpy()
    return np.where(scale < 1, values / 100, values * scale)
