"""QuantStats' statistics and charts of a run's daily returns.

`quantstats.reports.html` is not used, because its page disagrees with the run: it drops the days
before the first trade, assumes Gaussian tails, and reads time in the market from returns. The parts
here are the ones that hold, and docs/metrics.md lists the rest.
"""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import quantstats as qs
from markupsafe import Markup
from matplotlib import ticker
from matplotlib.figure import Figure

from fincli.reports import curve, wording
from fincli.reports.catalog import count, number, percent
from fincli.reports.page import drawing
from fincli.reports.page.drawing import BENCHMARK, OURS, Chart
from fincli.reports.page.listings import Listing
from fincli.reports.run import Run

VERSION = qs.__version__
# Their annotations admit frames and None where a series goes in and a figure comes out.
stats: Any = qs.stats
plots: Any = qs.plots
utils: Any = qs.utils

# QuantStats' usual first rows, filled from the run's own metrics.
HEADLINE = {
    "total_return": "Cumulative Return",
    "arr": "CAGR (ARR)",
    "sharpe": "Sharpe",
    "sortino": "Sortino",
    "mdd": "Max Drawdown",
    "volatility": "Volatility (ann.)",
    "calmar": "Calmar",
    "cvar95": "Expected Shortfall (CVaR95)",
}


class Statistic(NamedTuple):
    label: str
    of: Callable[..., float]
    show: Callable[[float], str] = number


def _share_up(returns: pd.Series) -> float:
    return stats.win_rate(returns) if returns.any() else math.nan


def _if_varied(statistic: Callable[[pd.Series], float]) -> Callable[[pd.Series], float]:
    return lambda returns: statistic(returns) if _varies(returns) else math.nan


def _varies(returns: pd.Series) -> bool:
    return bool(returns.std() > curve.ROUNDING)


def _raw(statistic: Callable[..., float]) -> Callable[[pd.Series], float]:
    """Without QuantStats' guess at whether a series is prices."""
    return partial(statistic, prepare_returns=False)


STATISTICS = (
    Statistic("Skew", _if_varied(stats.skew)),
    Statistic("Excess Kurtosis", _if_varied(stats.kurtosis)),
    Statistic("Omega", stats.omega),
    Statistic("Tail Ratio", stats.tail_ratio),
    Statistic("Best {day}", stats.best, percent),
    Statistic("Worst {day}", stats.worst, percent),
    Statistic("Avg. Up {day}", stats.avg_win, percent),
    Statistic("Avg. Down {day}", stats.avg_loss, percent),
    Statistic("Up {day}s, of Those That Moved", _share_up, percent),
    Statistic("Most Up {day}s in a Row", stats.consecutive_wins, count),
    Statistic("Most Down {day}s in a Row", stats.consecutive_losses, count),
)
MONTHLY = (
    Statistic("Best Month", _raw(stats.best), percent),
    Statistic("Worst Month", _raw(stats.worst), percent),
    Statistic("Avg. Up Month", _raw(stats.avg_win), percent),
    Statistic("Avg. Down Month", _raw(stats.avg_loss), percent),
)


class Part:
    """QuantStats' section of one run's page. It is given daily returns on plain dates."""

    def __init__(self, run: Run) -> None:
        daily = run.frame("daily").set_index("day")
        names = ["equity"] if run.benchmark is None else ["equity", "benchmark"]
        self._run = run
        self._returns = [
            pd.Series(curve.returns(daily[name].to_numpy(), run.cash), daily.index, name=name)
            for name in names
        ]
        self._months = [utils.aggregate_returns(returns, "ME") for returns in self._returns]
        self._legend = list(zip(wording.headings(run), (OURS, BENCHMARK), strict=False))
        self._periods = run.periods_per_year or math.nan
        if run.intraday:
            self._periods = len(daily) * 365.25 / ((daily.index[-1] - daily.index[0]).days + 1)

    @property
    def obstacle(self) -> str | None:
        """Why QuantStats cannot describe this run, if it cannot."""
        if len(self._returns[0]) < 2:
            return "QuantStats works on daily returns, and this run has only one."
        if any(returns.min() >= 0 and returns.max() >= 1 for returns in self._returns):
            return (
                "QuantStats would take these returns for prices, because none is negative and "
                "one is 100% or more."
            )
        return None

    def table(self) -> Listing:
        """Key performance metrics."""
        run, day = self._run, "Day" if self._periods > 200 else "Period"
        rows = [[HEADLINE[row.name], *row.values] for row in wording.rows(run, HEADLINE)]
        for statistics, series in ((STATISTICS, self._returns), (MONTHLY, self._months)):
            for label, of, show in statistics:
                rows.append([label.format(day=day), *(show(of(returns)) for returns in series)])
        if len(self._returns) > 1 and all(map(_varies, self._returns)):
            ours, theirs = self._returns
            greeks = stats.greeks(ours, theirs, self._periods)
            rows.append(["Beta", number(greeks["beta"]), ""])
            if not run.intraday:
                rows.append(["Alpha (ann.)", percent(greeks["alpha"]), ""])
            rows.append(["R²", number(stats.r_squared(ours, theirs)), ""])
        caption = "The rows down to CVaR95 are from every bar, and the rest from daily closes."
        headings = ["", *wording.headings(run)]
        return Listing("Key Performance Metrics", headings, rows, caption=caption * run.intraday)

    def calendar(self) -> list[tuple[int, list[float | None]]]:
        """For each year: twelve monthly returns, None outside the run, then each account's year."""
        months = self._months[0].to_dict()
        years = [utils.aggregate_returns(returns, "YE") for returns in self._returns]
        return [
            (year, [*(months.get((year, m)) for m in range(1, 13)), *(y[year] for y in years)])
            for year in years[0].index
        ]

    def charts(self) -> Iterator[Chart]:
        """The charts for which the run is long and varied enough."""
        ours, legend = self._returns[0], self._legend
        theirs = None if self._run.benchmark is None else self._returns[1]
        yield _dated("Cumulative Returns", plots.returns(ours, theirs, **_look(2.9)), legend, True)
        if ours.index.year.nunique() > 1:
            yield _years(plots.yearly_returns(ours, theirs, **_look(2.3)), ours.index, legend)
        if len(self._months[0]) >= 12 and all(map(_varies, self._months)):
            yield _histogram(plots.histogram(ours, theirs, **_look(2.3)), legend)
        window = math.ceil(self._periods / 2) if self._periods >= 12 else len(ours)
        if len(ours) < 1.2 * window or not _varies(ours):
            return
        rolling = {"period": window, "periods_per_year": self._periods, **_look(1.8)}
        span = f"over six months{' of daily closes' * self._run.intraday}"
        figure = plots.rolling_volatility(ours, theirs, **rolling)
        yield _dated(f"Rolling Volatility, {span}", figure, legend, True)
        yield _dated(f"Rolling Sharpe, {span}", plots.rolling_sharpe(ours, **rolling), legend[:1])
        yield _dated(f"Rolling Sortino, {span}", plots.rolling_sortino(ours, **rolling), legend[:1])
        if theirs is not None and _varies(theirs):
            figure = plots.rolling_beta(ours, theirs, window1=window, window2=None, **_look(1.8))
            # QuantStats draws a beta of 0 until the first window is full.
            line = figure.axes[0].lines[0]
            line.set_data(*(np.asarray(values)[window - 1 :] for values in line.get_data()))
            figure.axes[0].relim()
            figure.axes[0].autoscale()
            yield _dated(f"Rolling Beta, {span}", figure, legend[:1])


def _look(height: float) -> dict[str, Any]:
    size = (drawing.WIDTH, height)
    return {
        "figsize": size,
        "fontname": "DejaVu Sans",
        "subtitle": False,
        "ylabel": "",
        "show": False,
    }


def _dated(title: str, figure: Figure, legend: list, in_percent: bool = False) -> Chart:
    axes = figure.axes[0]
    locator, formatter = drawing.date_ticks()
    axes.xaxis.set(major_locator=locator, major_formatter=formatter)
    axes.yaxis.set_major_formatter(drawing.percent_tick if in_percent else drawing.amount_tick)
    axes.margins(x=0.01)
    return _restyled(title, figure, legend)


def _years(figure: Figure, days: pd.DatetimeIndex, legend: list) -> Chart:
    # With pandas 3.1, QuantStats' labels are a year off their bars.
    axes, years = figure.axes[0], range(days[0].year, days[-1].year + 1)
    centres = np.mean([[bar.get_center()[0] for bar in bars] for bars in axes.containers], axis=0)
    stride = math.ceil(len(years) / 14)
    axes.set_xticks(centres[::stride], [str(year) for year in years[::stride]])
    axes.set_xlim(centres[0] - 0.6, centres[-1] + 0.6)
    axes.yaxis.set_major_formatter(drawing.percent_tick)
    return _restyled("Returns by Calendar Year", figure, legend)


def _histogram(figure: Figure, legend: list) -> Chart:
    # QuantStats' labels truncate, so that 2.5% reads as 2%.
    figure.axes[0].xaxis.set_major_formatter(drawing.percent_tick)
    figure.axes[0].yaxis.set_major_formatter(ticker.NullFormatter())
    for bar in figure.axes[0].patches:
        bar.set_edgecolor("white")
    return _restyled("Distribution of Monthly Returns", figure, legend)


def _restyled(title: str, figure: Figure, legend: list) -> Chart:
    axes = figure.axes[0]
    # The dashed lines are averages of what is drawn, which read as a second Sharpe or ARR.
    dashed = [line for line in axes.lines if line.get_linestyle() == "--"]
    for artist in filter(None, [*dashed, *figure.texts, axes.get_legend()]):
        artist.remove()
    for label in axes.get_xticklabels():
        label.set(rotation=0, horizontalalignment="center")
    drawing.arrange(axes)
    colours = str(drawing.svg(axes)).replace("#348dc1", OURS).replace("#fedd78", BENCHMARK)
    return Chart(title, Markup(colours), legend)
