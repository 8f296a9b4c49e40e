"""A run on the terminal, for people and for programs."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import pandas as pd
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from fincli.reports import wording
from fincli.reports.catalog import GROUPS, METRICS, percent
from fincli.reports.run import Run

SECTIONS = (
    ("final_equity", "total_return", "arr", "sharpe", "sharpe_interval", "mdd", "cvar95"),
    ("volatility", "exposure", "turnover", "fees", "slippage_cost", "financing"),
    ("fill_count", "closed_trades", "win_rate", "liquidations"),
)


def as_json(run: Run, run_id: str | None = None, report: Path | None = None) -> dict[str, Any]:
    """The object that `--json` prints. Metrics are fractions, and None where undefined."""
    benchmark = {
        "name": run.benchmark,
        "final_equity": run.benchmark_final_equity,
        "metrics": run.benchmark_metrics,
    }
    return {
        "run_id": run_id,
        **run.periods["traded"],
        "final_equity": run.final_equity,
        "report": None if report is None else str(report),
        "metrics": run.metrics,
        "benchmark": None if run.benchmark is None else benchmark,
        "strategy": run.strategy,
        "assets": run.assets,
        "periods": run.periods,
        "periods_per_year": run.periods_per_year,
        "params": run.params,
        "broker": run.broker,
        "settings": run.settings,
        "warnings": wording.warnings(run),
        "notes": run.notes,
    }


def show(run: Run, run_id: str | None = None, report: Path | None = None) -> None:
    """Print the run beside its benchmark, then its periods, assumptions and notes."""
    console = Console()
    console.print(_text(wording.title(run), "bold"))
    console.print(_metrics(run))
    facts = wording.periods(run) | wording.assumptions(run)
    if len(run.tables["forecasts"]):
        scores = wording.rows(run, GROUPS["Forecasts"])
        console.print(_table(["Forecasts", run.name], [[(r.label, r.values[0]) for r in scores]]))
    console.print(_facts(facts))
    console.print()
    # Soft wrapping leaves paths and commands whole, so that they can be copied.
    for warning in wording.warnings(run):
        console.print(_text(warning, "yellow"), soft_wrap=True)
    for note in filter(None, [wording.verdict(run), *run.notes]):
        console.print(_text(note), soft_wrap=True)
    for label, value in (("Run", run_id), ("Report", report)):
        if value is not None:
            console.print(Text.assemble((f"{label}: ", "bold"), _text(value)), soft_wrap=True)


def show_runs(runs: Iterable[Mapping[str, Any]]) -> None:
    """Print a line for each row of the store's `runs` table."""
    shown = {"total_return": "Return", "sharpe": "Sharpe", "mdd": "MDD"}
    lines = [
        (
            run["run_id"],
            f"{run['model'] or run['strategy']} on {wording.listing(run['assets'])}",
            f"{run['start_time'][:10]} to {run['end_time'][:10]}",
            *(METRICS[name].show(run[name]) for name in shown),
        )
        if run["created_at"]
        else (run["run_id"], "unreadable")
        for run in runs
    ]
    table = _table(["Run", "What", "Traded", *shown.values()], [lines], labels=3)
    for column in (table.columns[0], *table.columns[3:]):
        column.no_wrap = True
    Console().print(table)


def next_bar_as_json(
    model: str, table: pd.DataFrame, notes: Iterable[str], paths: Path | None
) -> dict[str, Any]:
    """What `fincli forecast --json` prints, from a table with a row for each asset."""
    rows = table.assign(time=_labels(table)).reset_index().to_dict("records")
    return {"model": model, "forecasts": rows, "paths": paths and str(paths), "notes": list(notes)}


def show_next_bar(
    model: str, table: pd.DataFrame, notes: Iterable[str], paths: Path | None
) -> None:
    """Print each asset's next return and position, then the notes."""
    lines = [
        (
            row["asset"],
            row["time"][:16].replace("T", " "),
            *map(percent, (row["mean"], row["std"], row["quantiles"][4], row["quantiles"][94])),
            *(f"{row[name]:z.2f}x" for name in ("held", "target")),
        )
        for row in next_bar_as_json(model, table, notes, paths)["forecasts"]
    ]
    console = Console()
    console.print(_text(f"{model}: the return to the next close", "bold"))
    zone = table["time"].dt.tz
    headings = [
        "Asset",
        f"Last bar, {zone}" if zone else "Last bar",
        "Mean",
        "Std",
        "5%",
        "95%",
        "Held",
        "Target",
    ]
    console.print(_table(headings, [lines], labels=2))
    for note in notes:
        console.print(_text(note), soft_wrap=True)
    if paths is not None:
        console.print(Text.assemble(("Paths: ", "bold"), _text(paths)), soft_wrap=True)


def _labels(table: pd.DataFrame) -> list[str]:
    """ISO times; a daily bar's is its date."""
    times = pd.DatetimeIndex(table["time"])
    dates = times.tz is None and times.is_normalized
    return [(time.date() if dates else time).isoformat() for time in times]


def _text(value: object, style: str = "") -> Text:
    """`value` as literal text: neither Rich's markup nor a terminal's control codes."""
    return Text("".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(value)), style)


def _metrics(run: Run) -> Table:
    sections = [[(r.label, *r.values) for r in wording.rows(run, names)] for names in SECTIONS]
    return _table(["", *wording.headings(run)], sections)


def _table(
    headings: list[str], sections: Iterable[Iterable[Iterable[str]]], labels: int = 1
) -> Table:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False)
    for column, heading in enumerate(headings):
        table.add_column(
            _text(heading), justify="left" if column < labels else "right", overflow="fold"
        )
    for section in sections:
        for row in section:
            table.add_row(*map(_text, row))
        table.add_section()
    return table


def _facts(facts: Mapping[str, str]) -> Table:
    grid = Table.grid(padding=(0, 2))
    grid.add_column(style="bold", no_wrap=True)
    grid.add_column(overflow="fold")
    for name, value in facts.items():
        grid.add_row(_text(name), _text(value))
    return grid
