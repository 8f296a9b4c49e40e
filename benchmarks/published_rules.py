"""The market and rule rows of the MSJD paper's Table 1, through the engine.

    python benchmarks/published_rules.py FOLDER

FOLDER holds Yahoo's daily TSLA.csv, AMZN.csv and GOOGL.csv, with the columns date, open, high,
low, close, adj_close and volume. The exit status is 1 unless every row matches to the cent.
"""

import argparse
from pathlib import Path

import pandas as pd

import fincli
from fincli.strategies.rules import KdjRsi, Macd, Rule, Zmr
from fincli.strategies.weights import BuyAndHold

START, END = "2023-06-01", "2023-12-28"
BROKER = fincli.Broker.paper(cash=10_000, slippage=0, leverage=1, whole_units=True)
PRICES = ["open", "high", "low", "close"]


def rules(fast: int, window: int, smooth: int, high: int, low: int, threshold: float) -> list[Rule]:
    """The study's variants, which read only the last 15 bars and spend spare cash on every buy."""
    return [
        Macd(fast=fast, slow=14, history=15, top_up=True),
        KdjRsi(window=window, smooth=smooth, high=high, low=low, history=15, top_up=True),
        Zmr(window=14, threshold=threshold, top_up=True),
    ]


# Each asset's rules, and the final equity of buy-and-hold and of each rule.
STUDY = {
    "TSLA": (rules(5, 9, 2, 55, 38, 1.1464), [12_181.72, 9_714.32, 10_124.66, 9_575.30]),
    "AMZN": (rules(6, 7, 3, 69, 45, 1.1917), [12_469.47, 10_832.70, 11_130.25, 11_092.52]),
    "GOOGL": (rules(6, 10, 2, 54, 35, 1.1802), [11_310.90, 8_949.80, 11_422.81, 11_896.48]),
}


def final_equities(asset: str, folder: Path) -> dict[str, float]:
    """Signals come from the prices as quoted, and fills from the prices adjusted for dividends."""
    bars = pd.read_csv(folder / f"{asset}.csv", index_col="date", parse_dates=True)
    quoted = fincli.Market.from_frames({asset: bars[PRICES]})
    adjusted = fincli.Market.from_frames(
        {asset: bars[PRICES].mul(bars["adj_close"] / bars["close"], axis=0)}
    )
    equities = {}
    for rule in (BuyAndHold(), *STUDY[asset][0]):
        rule.prepare(quoted, BROKER, quoted.window(START, END))
        weights = fincli.Weights(rule.weights(quoted))
        result = fincli.run(weights, adjusted, broker=BROKER, start=START, end=END)
        equities[rule.name] = result.equity.iloc[-1]
    return equities


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    folder, misses = parser.parse_args().folder, 0
    print(f"{'asset':6} {'rule':13} {'fincli':>10} {'published':>10}")
    for asset, (_, published) in STUDY.items():
        for (name, ours), theirs in zip(
            final_equities(asset, folder).items(), published, strict=True
        ):
            same = round(ours, 2) == theirs
            misses += not same
            print(f"{asset:6} {name:13} {ours:10,.2f} {theirs:10,.2f}{'' if same else '  differs'}")
    return int(misses > 0)


if __name__ == "__main__":
    raise SystemExit(main())
