"""Queries of the store, with answers that are ready for JSON."""

import datetime as dt
import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from decimal import Decimal
from typing import Any

import duckdb

from fincli.errors import FincliError
from fincli.reports.curve import finite
from fincli.research.store import connect


@contextmanager
def answer(query: str) -> Iterator[duckdb.DuckDBPyRelation | None]:
    """The lazy result of `query`, or None for a statement that has none."""
    with connect() as connection:
        try:
            yield connection.sql(query)
        except duckdb.Error as error:
            raise FincliError(
                f"The query failed. {error}\n"
                "SHOW TABLES lists the tables, and DESCRIBE runs lists that table's columns."
            ) from error


def rows(query: str) -> list[dict[str, Any]]:
    """The rows of `query`. Times are ISO strings; NaN and infinity are None."""
    with answer(query) as relation:
        if relation is None:
            return []
        names, kinds = _distinct(relation.columns), [str(kind) for kind in relation.types]
        columns = map(_column, zip(*relation.fetchall(), strict=True), kinds)
    return [dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True)]


def latest(limit: int) -> list[dict[str, Any]]:
    """The main columns of the `limit` newest runs, newest first."""
    return rows(f"""
        SELECT run_id, created_at, strategy, model, assets, start_time, end_time, bars,
            final_equity, total_return, arr, sharpe, mdd
        FROM runs ORDER BY created_at DESC LIMIT {limit:d}""")


def _distinct(names: Sequence[str]) -> list[str]:
    """A join can repeat a name, and an object would keep only the last of its values."""
    found: list[str] = []
    for name in names:
        while name in found:
            name += "_"
        found.append(name)
    return found


def _column(values: Sequence[Any], kind: str) -> list[Any]:
    if kind == "JSON":
        return [value and _plain(json.loads(value)) for value in values]
    # Daily bars are stored at midnight of their trading date, and are shown as that date.
    present = (value for value in values if value is not None)
    if all(isinstance(value, dt.datetime) and value.timetz() == dt.time() for value in present):
        return [value and value.date().isoformat() for value in values]
    return [_plain(value) for value in values]


def _plain(value: Any) -> Any:
    if isinstance(value, float | Decimal):
        return finite(float(value))
    if value is None or isinstance(value, int | str):
        return value
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items()}
    return value.isoformat() if isinstance(value, dt.date | dt.time) else str(value)
