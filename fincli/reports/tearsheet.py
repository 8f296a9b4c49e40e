"""One self-contained HTML page for a run: our sections, then QuantStats'."""

import calendar
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import jinja2
from matplotlib import pyplot as plt

from fincli.errors import FincliError
from fincli.reports import catalog, wording
from fincli.reports.catalog import GROUPS
from fincli.reports.page import charts, drawing, fan, listings
from fincli.reports.run import Run

HEADLINE = ("arr", "sharpe", "mdd", "cvar95")
PERFORMANCE = (
    *("final_equity", "total_return", "arr", "sharpe", "sharpe_interval", "mdd", "cvar95"),
    *("volatility", "sortino", "calmar"),
)


def write(run: Run, path: str | Path) -> Path:
    """Write the tearsheet of `run` to `path`, creating its folder, and return the path."""
    path, page = Path(path).expanduser(), render(run)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(page, encoding="utf-8")
    except OSError as error:
        raise FincliError(
            f"Cannot write the report to {path}: {error.strerror}. Name a writable file."
        ) from error
    return path


def render(run: Run) -> str:
    """The page as text."""
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("fincli.reports", "page"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters["percent"] = catalog.percent
    with _own_style():
        parts = _ours(run) | _quantstats(run)
    return templates.get_template("tearsheet.html").render(run=run, **parts)


def _ours(run: Run) -> dict[str, Any]:
    axis = drawing.BarAxis(run.frame("equity")["time"])
    tables = {name: listings.metrics(run, name, names) for name, names in GROUPS.items()}
    tables["Return and risk"] = listings.metrics(run, "Return and risk", PERFORMANCE)
    tables["Forecasts"] = listings.metrics(run, "Scores", GROUPS["Forecasts"], compared=False)
    return {
        "title": wording.title(run),
        "periods": wording.periods(run),
        "assumptions": wording.assumptions(run),
        "warnings": wording.warnings(run),
        "verdict": wording.verdict(run),
        "headline": wording.rows(run, HEADLINE),
        "metrics": tables,
        "performance": list(charts.performance(run, axis)),
        "exposure": list(charts.exposure(run, axis)),
        "prices": list(charts.prices(run, axis)),
        "bands": list(charts.bands(run, axis)),
        "calibration": list(charts.calibration(run)),
        "diagnostics": list(charts.diagnostics(run, axis)),
        "fans": list(fan.fans(run)),
        "densities": list(fan.densities(run)),
        "drawdowns": listings.drawdowns(run),
        "headlines": listings.headlines(run),
        "trades": listings.trades(run),
        "profit_by_cost": listings.profit_by_cost(run),
        "profit_by_asset": listings.profit_by_asset(run),
        "interventions": listings.interventions(run),
        "liquidations": listings.liquidations(run),
    }


def _quantstats(run: Run) -> dict[str, Any]:
    # Importing QuantStats restyles Matplotlib for the whole process.
    with plt.rc_context():
        from fincli.reports.page import quantstats_part

    part = quantstats_part.Part(run)
    found = {"version": quantstats_part.VERSION, "obstacle": part.obstacle}
    if part.obstacle:
        return {"quantstats": found}
    # It warns of each statistic that is undefined, which the page shows as such.
    with warnings.catch_warnings(action="ignore"):
        drawn = {"table": part.table(), "charts": list(part.charts()), "years": part.calendar()}
    return {"quantstats": found | drawn | {"months": calendar.month_abbr[1:]}}


@contextmanager
def _own_style() -> Iterator[None]:
    """Draw alike whatever the user's Matplotlib settings, and leave those as they were."""
    with plt.style.context(["default", drawing.STYLE]), plt.ioff():
        yield
