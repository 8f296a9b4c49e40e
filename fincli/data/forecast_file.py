"""A forecasts file: made_at, asset, mean and perhaps std, placed on bars as news is."""

import numpy as np
import pandas as pd

from fincli.data import numbers
from fincli.data.calendars import DAY, check_zone, labels
from fincli.data.columns import FORECASTS
from fincli.data.files import Source
from fincli.data.forecast import Forecast
from fincli.data.item_files import released
from fincli.data.market import Market
from fincli.data.modalities import first_rows
from fincli.data.sheet import Reading, Sheet, WrongTable
from fincli.data.sources import read_all
from fincli.data.times import timed_rows
from fincli.errors import FincliError


def read_forecasts(
    path: Source, market: Market, *, date_format: str | None = None, timezone: str | None = None
) -> Forecast:
    """Each forecast joins its asset's first close at or after `made_at`, and is of the return
    from there to the next close. Of several for one bar, the latest stands.
    """
    reading = Reading(date_format=date_format, timezone=check_zone(timezone))
    table, notes = read_all(
        path, "forecasts", FORECASTS, lambda sheet: _table(sheet, reading), market.assets, reading
    )
    total = len(table)
    table = _on_bars(table, market, reading.timezone)
    if not len(table):
        raise FincliError(
            f"No forecast falls on a bar of {market}. Check the file's assets and times."
        )
    usable = len(table)
    table = _latest(table)
    rows, at = np.unique(table["row"], return_inverse=True)
    mean, std = np.full((2, len(rows), len(market.assets)), np.nan)
    mean[at, table["column"]], std[at, table["column"]] = table["mean"], table["std"]
    counts = {
        "fell outside the asset's bars": total - usable,
        "gave way to a later one for the same bar": usable - len(table),
        "had a date and no time, so they count from that day's end": int(table["dated"].sum()),
    }
    details = "".join(f"; {count:,} {fate}" for fate, count in counts.items() if count)
    notes.insert(0, f"Forecasts: {len(table):,} used{details}.")
    if bare := [a for a, own in zip(market.assets, mean.T, strict=True) if np.isnan(own).all()]:
        notes.append(f"No forecasts for {', '.join(bare[:10])}{' and others' * (len(bare) > 10)}.")
    return Forecast(market.times[rows], market.assets, mean, std, notes=tuple(notes))


def _table(sheet: Sheet, reading: Reading) -> tuple[Sheet, pd.DataFrame]:
    if "time" not in sheet.roles or "mean" not in sheet.roles:
        raise WrongTable(
            f"{sheet.source} has the columns {', '.join(sheet.names[:12])}; it needs made_at, "
            "asset and mean. A bare date is ambiguous, as it may be the day predicted: made_at is "
            "when the prediction existed, such as 2023-10-18T16:00:00-04:00."
        )
    sheet, times = timed_rows(sheet, sheet.roles["time"], reading.date_format)
    table = released(sheet, sheet.roles["time"], times, reading.timezone)
    which = {role: sheet.roles[role] for role in ("mean", "std") if role in sheet.roles}
    table = table.assign(std=np.nan)
    for (role, column), values in zip(
        which.items(), numbers.read(sheet, list(which.values())), strict=True
    ):
        bad = np.isinf(values) | (values <= (-1 if role == "mean" else 0))
        if role == "mean" and (np.abs(values) > 0.5).sum() > (~np.isnan(values)).sum() / 2:
            bad |= np.abs(values) > 0.5  # prices, percentages or scores
        if bad.any():
            need = "a simple return" if role == "mean" else "a positive deviation"
            raise sheet.bad_cell(int(bad.argmax()), column, f"It must be {need}: 0.01 for 1%.")
        table[role] = values
    given = np.flatnonzero(table["mean"].notna())
    return sheet.take(given), table.iloc[given]


def _on_bars(table: pd.DataFrame, market: Market, zone: str | None) -> pd.DataFrame:
    """With `made`, `column` and `row`; without the forecasts that no bar of their asset can use."""
    made, rows, _ = first_rows(market, table, zone, "forecasts")
    columns, usable = np.zeros(len(table), np.int64), np.zeros(len(table), bool)
    for asset, own in table.groupby("asset").indices.items():
        column = columns[own] = market.column(asset)
        bars = np.flatnonzero(~np.isnan(market.bars.close[:, column]))
        if not len(bars):
            continue
        at = np.searchsorted(bars, rows[own])
        rows[own] = bars[at.clip(max=len(bars) - 1)]
        # One made before the previous bar's close was for another bar. For the first bar, which
        # has no previous one, allow a long weekend.
        size = market.timeline.clocks[market.timeline.clock_of[column]].size
        earliest = market.known_at[bars[0]] - (size + 3 * DAY if size >= DAY else size)
        usable[own] = (at < len(bars)) & (made[own] > earliest)
    return table.assign(made=made, column=columns, row=rows)[usable]


def _latest(table: pd.DataFrame) -> pd.DataFrame:
    table = table.drop_duplicates(["column", "made", "mean", "std"])
    clash = table[table.duplicated(["column", "made"])]
    if len(clash):
        raise FincliError(
            f"{clash['asset'].iloc[0]} has two different forecasts made at "
            f"{labels(clash['made'].to_numpy(), 'UTC')[0]}. Keep one."
        )
    return table.sort_values("made", kind="stable").drop_duplicates(["column", "row"], keep="last")
