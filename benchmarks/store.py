"""Time a run's outputs, and queries over a store of many runs: python benchmarks/store.py [RUNS]"""

import os
import shutil
import sys
import tempfile
import time

import numpy as np
import pandas as pd

import fincli
from fincli.reports import tearsheet
from fincli.reports.metrics import Metrics
from fincli.reports.run import Run
from fincli.research import store

LEADERBOARD = "SELECT run_id, strategy, assets, sharpe, mdd FROM runs ORDER BY sharpe DESC LIMIT 20"


def timed(label, work, repeats=3):
    """Print the best time of `work` and return what it returns."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        answer = work()
        times.append(time.perf_counter() - start)
    print(f"{label:<52}{min(times) * 1000:>9,.1f} ms")
    return answer


def result_of(bars, frequency, step):
    """One asset on a random walk, with a trade about every 20 bars."""
    rng, times = np.random.default_rng(0), pd.date_range("2010-01-01", periods=bars, freq=frequency)
    closes = pd.DataFrame({"close": 100 * np.exp(rng.normal(0, step, bars).cumsum())}, times)
    weights = pd.DataFrame({"X-USD": rng.choice([np.nan, 0, 1], bars, p=[0.9, 0.05, 0.05])}, times)
    market = fincli.Market.from_frames({"X-USD": closes})
    return fincli.run(fincli.Weights(weights), market, broker=fincli.Broker(fee=1e-6, slippage=0))


def headline(result):
    metrics = Metrics(result)
    return metrics.total_return, metrics.sharpe, metrics.mdd


def ask(query):
    with fincli.connect() as connection:
        return connection.sql(query).fetchall()


def main(runs):
    long = result_of(1_000_000, "min", 0.0005)
    timed("Total return, Sharpe and drawdown, 1M bars", lambda: headline(long), 10)
    result = result_of(2520, "D", 0.01)
    run = timed("Snapshot with every metric, 2,520 bars", lambda: Run.of(result), 1)
    run_id = timed("Save", lambda: store.save(run))
    timed("Load", lambda: store.load(run_id))
    timed("Tearsheet, with QuantStats' import", lambda: tearsheet.render(run), 1)
    timed("Tearsheet again", lambda: tearsheet.render(run), 1)

    # Links cost a reader what copies do, and spare the disk.
    for copy in range(runs - len(ask("SELECT run_id FROM runs"))):
        shutil.copytree(
            store.folder() / run_id, store.folder() / f"{copy:012x}", copy_function=os.link
        )
    timed(f"Connect, {runs:,} runs", lambda: fincli.connect().close())
    timed("Connect and read a leaderboard", lambda: ask(LEADERBOARD))
    timed(
        "Connect and read one run's equity", lambda: ask(f"FROM equity WHERE run_id = '{run_id}'")
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.environ["FINCLI_HOME"] = folder
        main(int(sys.argv[1]) if len(sys.argv) > 1 else 10_000)
