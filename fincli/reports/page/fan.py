"""The model's sample paths after a run's last bar: a fan chart and the terminal density."""

from collections.abc import Iterator

import numpy as np
from matplotlib import ticker

from fincli.reports import wording
from fincli.reports.catalog import percent
from fincli.reports.page import drawing
from fincli.reports.page.drawing import LOSS, OURS, Chart
from fincli.reports.run import Run


def fans(run: Run) -> Iterator[Chart]:
    """Percentiles of the return since the last close, at each step ahead."""
    for asset, quantiles in _by_asset(run):
        levels = np.vstack([np.zeros(99), quantiles]).T
        axes, steps = drawing.new_axes(2.6), np.arange(len(quantiles) + 1)
        for outer, alpha in ((1, 0.1), (5, 0.14), (25, 0.24)):
            low, high = levels[outer - 1], levels[99 - outer]
            axes.fill_between(steps, low, high, color=OURS, alpha=alpha, linewidth=0)
        axes.plot(steps, levels[49], color=OURS)
        axes.xaxis.set_major_locator(ticker.MaxNLocator(integer=True, steps=[1, 2, 5, 10]))
        axes.yaxis.set_major_formatter(drawing.percent_tick)
        legend = [("median, 50%, 90% and 98% intervals", OURS)]
        caption = "The model's sampled return since the run's last close, by bars ahead."
        yield Chart(f"{asset}: the bars ahead", drawing.svg(axes), legend, caption)


def densities(run: Run) -> Iterator[Chart]:
    """The return at the last step: a kernel density over its percentiles."""
    for asset, quantiles in _by_asset(run):
        ends = quantiles[-1]
        bandwidth = 0.08 * (ends[94] - ends[4])
        if not bandwidth > 0:
            continue
        x = np.linspace(max(ends[0] - 3 * bandwidth, -1), ends[-1] + 3 * bandwidth, 240)
        height = np.exp(-(((x[:, None] - ends) / bandwidth) ** 2) / 2).sum(1)
        axes = drawing.new_axes(2.4, width=3.7)
        axes.fill_between(x, height, color=OURS, alpha=0.3, linewidth=0)
        axes.fill_between(x, height, where=x <= ends[4], color=LOSS, alpha=0.6, linewidth=0)
        axes.set_yticks([])
        axes.xaxis.set_major_locator(ticker.MaxNLocator(5, steps=[1, 2, 5, 10]))
        axes.xaxis.set_major_formatter(drawing.percent_tick)
        title = f"{asset}: the return after {wording.counted(len(quantiles), 'bar')}"
        caption = f"Median {percent(ends[49])}; one path in twenty ends under {percent(ends[4])}."
        yield Chart(title, drawing.svg(axes), [("density", OURS), ("worst 5%", LOSS)], caption)


def _by_asset(run: Run) -> Iterator[tuple[str, np.ndarray]]:
    """Each asset's percentiles, [steps, 99]."""
    for asset, own in run.frame("outlook").groupby("asset", sort=False):
        yield asset, np.stack(own["quantiles"])
