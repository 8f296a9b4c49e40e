"""`fincli sql`, `fincli runs` and `fincli report`: reading stored runs."""

import json
import sys
from pathlib import Path
from typing import Annotated

import typer

from fincli.errors import FincliError

Json = Annotated[bool, typer.Option("--json", help="Print JSON and nothing else.")]

SHOWN_ROWS = 200


def sql(
    query: Annotated[str, typer.Argument(help="DuckDB SQL. SHOW TABLES lists the tables.")],
    as_json: Json = False,
) -> None:
    """Query the stored runs."""
    from fincli.research import store_queries

    if as_json:
        typer.echo(json.dumps(store_queries.rows(query), allow_nan=False))
        return
    with store_queries.answer(query) as relation:
        if relation is not None and sys.stdout.isatty():
            relation.show(max_rows=SHOWN_ROWS)
        elif relation is not None:
            # A file or a pipe has no edge, and must not lose rows or columns to one.
            relation.show(max_rows=2**31, max_width=2**31, max_col_width=2**31)


def runs(
    limit: Annotated[int, typer.Option(min=1, help="How many to list.")] = 20,
    as_json: Json = False,
) -> None:
    """List the latest stored runs, newest first."""
    from fincli.reports import summary
    from fincli.research import store_queries

    latest = store_queries.latest(limit)
    if as_json:
        typer.echo(json.dumps(latest, allow_nan=False))
    elif latest:
        summary.show_runs(latest)
    else:
        typer.echo("No runs are stored yet. `fincli backtest` stores one.")


def report(
    run_id: Annotated[
        str | None, typer.Argument(help="A run's id, or the start of it. By default the latest.")
    ] = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Where to write the HTML page.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Redraw a stored run's summary and tearsheet. Its data files are not needed."""
    from fincli.reports import summary, tearsheet
    from fincli.research import store, store_queries

    if run_id is None:
        latest = store_queries.latest(1)
        if not latest:
            raise FincliError("No runs are stored yet. Run `fincli backtest` first.")
        run_id = latest[0]["run_id"]
    run_id = store.find(run_id)
    run = store.load(run_id)
    path = tearsheet.write(run, output or store.report_path(run_id))
    if as_json:
        typer.echo(json.dumps(summary.as_json(run, run_id, path), allow_nan=False))
    else:
        summary.show(run, run_id, path)
