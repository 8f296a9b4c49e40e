"""The SQL that shows the store's files as tables."""

import glob
import json
from collections.abc import Iterator
from pathlib import Path

from fincli.data.forecast import NORMAL_SCORES
from fincli.reports.catalog import METRICS, count
from fincli.reports.tables import COLUMNS, REAL, TEXT, TIME, WHOLE

RUN_ID = "parse_filename(parse_dirpath(filename)) AS run_id"

# The parts of a run's record that become columns. A key that a record lacks is read as null.
_SETTINGS = {"model": TEXT, "protocol": TEXT, "seed": WHOLE, "device": TEXT}
_BROKER = {
    **dict.fromkeys(["cash", "fee", "slippage", "leverage", "max_short"], REAL),
    **{"margin_rate": REAL, "borrow_rate": REAL, "fill": TEXT, "whole_units": "BOOLEAN"},
}
_METRICS = {name: WHOLE if metric.show is count else REAL for name, metric in METRICS.items()}
_BENCHMARK = dict.fromkeys(["total_return", "arr", "sharpe", "mdd"], REAL)
_RECORD = {
    **{"created_at": TIME, "strategy": TEXT, "assets": [TEXT], "start_time": TIME},
    **{"end_time": TIME, "bars": WHOLE, "final_equity": REAL, "metrics": _METRICS},
    **{"benchmark_metrics": _BENCHMARK, "settings": _SETTINGS, "broker": _BROKER},
    **{"periods_per_year": REAL, "timezone": TEXT, "data_hash": TEXT},
}
_DOCUMENTS = ("params", "settings", "broker", "periods", "notes", "versions")

_GAUSSIAN = f"if(std IS NULL, NULL, [mean + std * z FOR z IN {NORMAL_SCORES.tolist()}::DOUBLE[]])"
_DERIVED = {
    "forecasts": f"* REPLACE (coalesce(quantiles, {_GAUSSIAN}) AS quantiles)",
    "exposure": "*, long + short AS gross, long - short AS net",
}


def statements(folder: Path, record: str, empty: Path) -> Iterator[str]:
    """Statements that define a view for `runs` and for each stored table.

    A view lists its files whenever it is queried, which is how it sees new runs. It also lists them
    when created, so the views are made while `run_files` points at nothing.
    """
    root = glob.escape(folder.as_posix())
    yield f"CREATE MACRO run_files(name) AS {_quoted(root + '/none/')} || name"
    yield f"CREATE VIEW runs AS {_runs(record)}"
    for name in COLUMNS:
        yield f"CREATE VIEW {name} AS {_table(name, empty)}"
    yield f"CREATE OR REPLACE MACRO run_files(name) AS {_quoted(root + '/*/')} || name"


def _runs(record: str) -> str:
    columns = ["run_id"]
    for key, kind in _RECORD.items():
        prefix = "benchmark_" if kind is _BENCHMARK else ""
        nested = isinstance(kind, dict)
        columns += (
            [f"r.{key}.{n} AS {prefix}{n}" for n in kind] if nested else [f"r.{key} AS {key}"]
        )
    columns += [f"documents[{place}] AS {key}" for place, key in enumerate(_DOCUMENTS, 1)]
    # Over thousands of files, parsing their text is many times as fast as read_json. The sort is
    # what batches the rows, which arrive one by one. With try(), a damaged record is a row of nulls
    # and leaves the other runs readable.
    return f"""
        WITH files AS (
            SELECT {RUN_ID}, content FROM read_text(run_files({_quoted(record)})) ORDER BY run_id
        ), parsed AS (
            SELECT run_id, try(from_json(content, {_quoted(json.dumps(_RECORD))})) AS r,
                try(json_extract(content, {list(_DOCUMENTS)})) AS documents
            FROM files
        ) SELECT {", ".join(columns)} FROM parsed"""


def _table(name: str, empty: Path) -> str:
    # A fixed schema reads older files, which lack a column, without opening every file first. The
    # id comes from the path, so a filter on it skips the files of other runs.
    schema = ", ".join(
        f"'{column}': {{name: '{column}', type: '{kind}', default_value: NULL}}"
        for column, kind in COLUMNS[name].items()
    )
    return f"""
        SELECT {_DERIVED.get(name, "*")} FROM (
            SELECT {RUN_ID}, * EXCLUDE (filename) FROM read_parquet(
                [{_quoted(glob.escape(empty.as_posix()))}, run_files('{name}.parquet')],
                schema = MAP {{{schema}}},
                allow_empty = true, filename = true, hive_partitioning = false))"""


def _quoted(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"
