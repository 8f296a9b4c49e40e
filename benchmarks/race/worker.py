"""One library on one workload: `python -m race.worker LIBRARY WORKLOAD KIND`.

Each line read is a run's settings, as JSON. Each line written is its seconds and figures.
"""

import gc
import json
import sys
import time
from functools import cache
from importlib import import_module

from race.workloads import DATA, SLIPPAGE, Run


def main(library: str, workload: str, kind: str) -> None:
    setup, data = getattr(import_module(f"race.with_{library}"), kind), DATA[workload]()

    @cache
    def prepared(line: str) -> Run:
        return setup(data, **{"slippage": SLIPPAGE} | json.loads(line))

    for line in sys.stdin:
        run = prepared(line)
        gc.collect()
        start = time.perf_counter()
        figures = run()
        print(json.dumps([time.perf_counter() - start, figures._asdict()]), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
