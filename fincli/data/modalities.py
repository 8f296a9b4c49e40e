"""News, filings, audio, books and trades: when each item became known, and the bar it joins."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from fincli.data import item_files
from fincli.data.calendars import DAY, OWN, labels, to_instants, to_wall
from fincli.data.items import MODALITIES, Items
from fincli.data.sheet import Reading
from fincli.data.sources import Sources, read_all
from fincli.errors import FincliError, unknown

if TYPE_CHECKING:
    from fincli.data.market import Market


def read(
    sources: Mapping[str, Sources | None], assets: Sequence[str], reading: Reading
) -> tuple[dict[str, pd.DataFrame], list[str]]:
    """Each modality's items, not yet on bars, and notes.

    A table has `released`, in nanoseconds: an instant, or where `dated` the start of a date.
    """
    tables, notes = {}, []
    for name, source in sources.items():
        if name not in MODALITIES:
            raise unknown("argument", name, MODALITIES)
        if source is not None:
            vocabulary, reader = item_files.reader(name, reading)
            tables[name], more = read_all(source, name, vocabulary, reader, assets, reading)
            notes += more
    return tables, notes


def attach(market: "Market", tables: Mapping[str, pd.DataFrame], zone: str | None) -> "Market":
    """The market with each table's items on their first usable bars, and notes that count them."""
    items, notes = {}, list(market.notes)
    for name, table in tables.items():
        instants, rows = first_rows(market, table, zone, name)
        order = np.argsort(instants + table["dated"].to_numpy(), kind="stable")
        order = order[: np.count_nonzero(rows < len(market))]
        instants, rows, usable = instants[order], rows[order], table.iloc[order]
        notes += _summary(market, name, usable, instants, rows, len(table))
        time, *fixed = MODALITIES[name]
        rest = [each for each in usable if each not in (*fixed, "released", "dated")]
        columns = {time: labels(instants, "UTC"), **{c: usable[c].array for c in fixed + rest}}
        items[name] = Items(pd.DataFrame(columns | {"bar": market.times[rows]}, copy=False), rows)
    if items and market.timeline.dated and market.timeline.clocks[0].calendar.name == OWN:
        notes.append(
            "The bars fit no known calendar, so their closing time is unknown and each item waits "
            "for the next day's bar. Name the exchange with --calendar to use its real closes."
        )
    return dataclasses.replace(market, _items=items, notes=tuple(notes))


def first_rows(
    market: "Market", table: pd.DataFrame, zone: str | None, what: str
) -> tuple[np.ndarray, np.ndarray]:
    """When each item became known, and the first row that may use it; len(market) if none."""
    timeline = market.timeline
    for asset, place in zip(market.assets, timeline.clock_of, strict=True):
        if not timeline.clocks[place].zoned:
            raise FincliError(
                f"The bars of {asset} fit no known calendar, so the {what} cannot be timed against "
                "them. Give their exchange with --calendar, or their zone with --timezone."
            )
    instants, dated = table["released"].to_numpy(copy=True), table["dated"].to_numpy()
    if dated.any():
        instants[dated] = _day_ends(market, table[dated], zone)
    # Something dated D may come from D's last moment, so a close at that moment is too early.
    rows = np.searchsorted(timeline.cutoffs[: len(market)], instants + dated)
    return instants, rows


def _day_ends(market: "Market", table: pd.DataFrame, zone: str | None) -> np.ndarray:
    """The end of each item's date where its asset trades, or in `zone` if that is later."""
    timeline, midnight = market.timeline, table["released"].to_numpy() + DAY
    place = table["asset"].map(dict(zip(market.assets, timeline.clock_of, strict=True))).to_numpy()
    ends = np.empty_like(midnight)
    for at, clock in enumerate(timeline.clocks):
        ends[place == at] = to_instants(midnight[place == at], clock.calendar.zone)
    return np.maximum(ends, to_instants(midnight, zone)) if zone else ends


def _summary(
    market: "Market",
    name: str,
    usable: pd.DataFrame,
    instants: np.ndarray,
    rows: np.ndarray,
    total: int,
) -> list[str]:
    timeline, dated = market.timeline, usable["dated"].to_numpy()
    if timeline.dated or timeline.mixed:
        own_days = to_wall(instants - 1, timeline.zone) // DAY
        moved = own_days < timeline.days[rows]
    else:
        moved = dated | (instants < timeline.clocks[0].opens[rows])
    text = (
        f"{name.capitalize()}: {len(usable):,} items used, of which {int(moved.sum()):,} moved to "
        "a later bar"
    )
    if early := int((moved & (rows == 0)).sum()):
        text += f" ({early:,} from before the first)"
    if late := total - len(usable):
        text += f"; {late:,} came after the last close"
    covered = set(usable["asset"].unique())
    bare = [asset for asset in market.assets if asset not in covered]
    more = f" and {len(bare) - 10} more" if len(bare) > 10 else ""
    return [f"{text}."] + [f"No {name} for {', '.join(bare[:10])}{more}."] * bool(bare)
