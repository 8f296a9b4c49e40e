"""How long data takes to load, and how quickly input past the limits is refused.

    python benchmarks/loading.py [--rows 10000000] [--universe prices.parquet]

Times are wall-clock, the best of `--repeats`. The files are written to a temporary folder.
"""

import argparse
import gzip
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

import fincli
from fincli.data import limits

MEMORY_CAP = 2 * 2**30
FIRST_LOAD = """
import sys, time, pandas, pyarrow
start = time.perf_counter()
import fincli
fincli.load("X", sys.argv[1]).periods_per_year
print(time.perf_counter() - start)
"""
REFUSAL = """
import sys, fincli
try:
    fincli.load(None, sys.argv[1])
except fincli.FincliError as error:
    sys.exit("too large" not in str(error))
sys.exit(1)
"""


def best(work: Callable[[], object], repeats: int) -> float:
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        seconds.append(time.perf_counter() - start)
    return min(seconds)


def bars(rows: int) -> dict[str, np.ndarray]:
    rng = np.random.default_rng(0)
    close = np.round(100 * np.exp(np.cumsum(rng.normal(0, 1e-4, rows))), 2)
    high, low = np.round(close + 0.05, 2), np.round(close - 0.05, 2)
    volume = rng.integers(1, 10**5, rows)
    return {"open": close, "high": high, "low": low, "close": close, "volume": volume}


def write_csv(path: Path, **columns: object) -> Path:
    options = pyarrow.csv.WriteOptions(quoting_style="none", quoting_header="none")
    pyarrow.csv.write_csv(pa.table(columns), path, options)
    return path


def minutes(rows: int) -> np.ndarray:
    return np.datetime64("2005-01-01T00:00:00") + 60 * np.arange(rows)


def big_csv(folder: Path, rows: int, repeats: int) -> None:
    assets = 500
    tickers = pa.array([f"A{number}" for number in range(assets)])
    shapes = {
        "one asset": (["time"], {"time": minutes(rows)}),
        f"{assets} assets": (
            ["ticker", "time"],
            {
                "time": np.repeat(minutes(rows // assets), assets),
                "ticker": tickers.take(np.arange(rows) % assets),
            },
        ),
    }
    for name, (keys, columns) in shapes.items():
        path = write_csv(folder / "big.csv", **columns, **bars(rows))
        order = [(key, "ascending") for key in keys]
        arrow = best(lambda: pyarrow.csv.read_csv(path).sort_by(order), repeats)  # noqa: B023
        ours = best(lambda: fincli.load(None, path), repeats)  # noqa: B023
        print(f"{rows:,} CSV rows, {name}: {ours:.2f} s, {ours / arrow:.2f}x read_csv and a sort")


def small_csv(folder: Path, repeats: int) -> None:
    days = pd.bdate_range("2014-01-02", periods=2_520).date
    path = write_csv(folder / "small.csv", date=days, **bars(len(days)))
    command = [sys.executable, "-c", FIRST_LOAD, str(path)]
    seconds = min(float(subprocess.check_output(command)) for _ in range(repeats + 1))
    print(f"2,520 daily bars in a new process, imports after pandas included: {seconds:.3f} s")


def frames(repeats: int) -> None:
    for rows, assets in ((1_000_000, 1), (2_520, 500)):
        frame = pd.DataFrame(bars(rows), pd.DatetimeIndex(minutes(rows)))
        given = {f"A{number}": frame for number in range(assets)}
        seconds = best(lambda: fincli.Market.from_frames(given), repeats)  # noqa: B023
        print(f"from_frames, {rows:,} bars x {assets}: {seconds:.3f} s")


def news(folder: Path, repeats: int) -> None:
    items = 1_000_000
    seconds = np.random.default_rng(0).integers(1_104_537_600, 1_546_300_800, items)
    path = write_csv(
        folder / "news.csv",
        published_at=np.char.add(seconds.astype("M8[s]").astype(str), "-05:00"),
        ticker=["NASDAQ"] * items,
        text=[f"Shares move after report number {number} is published" for number in range(items)],
    )
    taken = best(lambda: fincli.load("NASDAQ", news=path), repeats)
    print(f"{items:,} shuffled news items, read and aligned: {taken:.2f} s")


def refusals(folder: Path) -> None:
    header, row = b"date,close\n", b"2020-01-02,1\n"
    with (folder / "bytes.csv").open("wb") as file:
        file.write(header + row * 10**5)
        file.truncate(limits.FILE_BYTES + 1)
    many = gzip.compress(row * 10**6)
    (folder / "rows.csv.gz").write_bytes(
        gzip.compress(header) + many * (limits.FILE_ROWS // 10**6 + 1)
    )
    long = gzip.compress((b"2020-01-02," + b"0" * 1_012 + b"\n") * 2**14)
    (folder / "unpacked.csv.gz").write_bytes(
        gzip.compress(header) + long * (limits.GZIP_BYTES // 2**24 + 1)
    )
    zeros = np.zeros(limits.FILE_ROWS + 1, np.int8)
    pyarrow.parquet.write_table(pa.table({"date": zeros, "close": zeros}), folder / "rows.parquet")
    rows = 200_000  # each asset has minutes of its own, so the grid is mostly empty
    tickers = [f"A{number // 200}" for number in range(rows)]
    write_csv(folder / "cells.csv", time=minutes(rows), ticker=tickers, close=np.ones(rows))

    def cap() -> None:
        resource.setrlimit(resource.RLIMIT_AS, (MEMORY_CAP, MEMORY_CAP))

    for name in ("bytes.csv", "rows.csv.gz", "unpacked.csv.gz", "rows.parquet", "cells.csv"):
        start = time.perf_counter()
        done = subprocess.run([sys.executable, "-c", REFUSAL, folder / name], preexec_fn=cap)
        outcome = "NOT refused" if done.returncode else "refused"
        print(f"{name} under a 2 GB cap: {outcome} in {time.perf_counter() - start:.1f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000_000, help="a multiple of 500")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--universe", type=Path, help="a long table of many assets' daily bars")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        small_csv(folder, options.repeats)
        frames(options.repeats)
        if options.universe:
            seconds = best(lambda: fincli.load(None, options.universe), options.repeats)
            print(f"{fincli.load(None, options.universe)}: {seconds:.2f} s")
        news(folder, options.repeats)
        refusals(folder)
        big_csv(folder, options.rows, options.repeats)


if __name__ == "__main__":
    main()
