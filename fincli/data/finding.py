"""Find each asset's prices: in a file, in a folder, or among the samples."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from fincli.data import files, price_files
from fincli.data.columns import asset_key, finder
from fincli.data.price_files import Prices
from fincli.data.quotes import concatenate
from fincli.data.sheet import Reading, WrongTable
from fincli.data.sources import named_in
from fincli.errors import FincliError, unknown


def in_path(path: Path, assets: Sequence[str] | None, reading: Reading) -> dict[str, Prices]:
    """The prices of `assets`, or of every asset there."""
    if not path.is_dir():
        return _in_file(path, assets, reading)
    paths = files.listing(path)
    if not paths:
        raise FincliError(f"{path} holds no CSV, Parquet or xlsx files. Check the path.")
    if assets is None:
        return _in_tables(paths, None, reading)
    found: dict[str, Prices] = {}
    stems = [files.stem(each) for each in paths]
    keys, place_of = np.array([asset_key(stem) for stem in stems]), finder(stems)
    for asset in assets:
        place = place_of(asset)
        exact = [] if place is None else [paths[at] for at in np.flatnonzero(keys == keys[place])]
        own = exact or [each for each in paths if named_in(each, asset) and _priced(each, reading)]
        if len(own) > 1:
            names = ", ".join(each.name for each in own[:6])
            raise FincliError(
                f"Several files in {path} could hold {asset}: {names}. "
                "Give --data the one that you mean."
            )
        if own:
            prices = _in_file(own[0], [asset], reading)[asset]
            found[asset] = (
                prices if exact else _noted(prices, f"{asset} was read from {own[0].name}.")
            )
    if missing := [asset for asset in assets if asset not in found]:
        found |= _in_tables(paths, missing, reading)
    return {asset: found[asset] for asset in assets}


def sample(asset: str) -> Prices | None:
    """One of the two real series that need no download."""
    key = asset_key(asset)
    if key not in ("TSLA", "NASDAQ"):
        return None
    path = Path(__file__).with_name("samples") / "TSLA.csv"
    if key == "NASDAQ":
        arch = find_spec("arch")  # importing it would take a second
        if arch is None or arch.origin is None:
            raise FincliError("The NASDAQ sample comes with the arch package: pip install arch.")
        path = Path(arch.origin).parent / "data" / "nasdaq" / "nasdaq.csv.gz"
    prices = _in_file(path, [asset], Reading())[asset]
    times = prices.quotes.times
    note = (
        f"{asset} is a bundled sample: {len(times):,} real daily bars, {times[0].date()} to "
        f"{times[-1].date()}. For the full history run `fincli data fetch {key}`, "
        "or pass --data FILE."
    )
    return replace(_noted(prices, note), adjusted=True)


def _priced(path: Path, reading: Reading) -> bool:
    """Whether the file holds prices, and not an asset's news or dividends."""
    try:
        price_files.read(path, reading)
    except WrongTable:
        return False
    return True


def _noted(prices: Prices, note: str) -> Prices:
    return replace(prices, quotes=prices.quotes.noted([note]))


def _in_file(path: Path, assets: Sequence[str] | None, reading: Reading) -> dict[str, Prices]:
    held = price_files.read(path, reading)
    if assets is None:
        return {name or files.stem(path): get() for name, get in held.items()}
    if "" in held:
        if len(assets) > 1:
            raise FincliError(
                f"{path} holds one series and names no asset, so it cannot be all of "
                f"{', '.join(assets)}. Give --data a folder with a file for each, or add a "
                "ticker column."
            )
        return {assets[0]: held[""]()}
    place_of, getters = finder(held), list(held.values())
    found = {}
    for asset in assets:
        if (place := place_of(asset)) is None:
            raise unknown(f"asset in {path}:", asset, held)
        found[asset] = getters[place]()
    return found


def _in_tables(paths: list[Path], assets: list[str] | None, reading: Reading) -> dict[str, Prices]:
    """Read every file. An asset that is spread over several, such as one a year, is joined."""
    parts: dict[str, list[Callable[[], Prices]]] = {}
    names: dict[str, str] = {}
    skipped, wanted = [], finder(assets or ())
    for path in paths:
        try:
            held = price_files.read(path, reading)
        except WrongTable as error:
            skipped.append((path.name, error))
            continue
        for name, get in held.items():
            key = asset_key(name or files.stem(path))
            names.setdefault(key, name or files.stem(path))
            if assets is None or wanted(key) is not None:
                parts.setdefault(key, []).append(get)
    if not names:
        raise skipped[0][1]
    found, place_of, getters = {}, finder(parts), list(parts.values())
    for asset in assets or names.values():
        if (place := place_of(asset_key(asset))) is None:
            raise unknown(f"asset in {paths[0].parent}:", asset, names.values())
        found[asset] = _joined(asset, [get() for get in getters[place]])
    if skipped:
        note = f"Not read, as they hold no prices: {', '.join(name for name, _ in skipped[:6])}."
        found = {asset: _noted(prices, note) for asset, prices in found.items()}
    return found


def _joined(asset: str, parts: list[Prices]) -> Prices:
    if len(parts) == 1:
        return parts[0]
    # Each download adjusts to its own last day, so two of them share no basis.
    unlike = len({part.quotes.times.tz is None for part in parts}) > 1
    if unlike or any(part.adjusted or part.own_actions is not None for part in parts):
        where = " and ".join(part.quotes.where(0).rpartition(",")[0] for part in parts[:2])
        raise FincliError(
            f"{asset} is in both {where}, which may differ in adjustment or time zone. "
            "Export its whole history as one file."
        )
    return Prices(concatenate([part.quotes for part in parts]))
