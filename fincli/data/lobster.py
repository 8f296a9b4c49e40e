"""LOBSTER's pairs of files, which have no header and keep the date in their names."""

import re
from pathlib import Path

import numpy as np
import pandas as pd

from fincli.errors import FincliError

NAME = re.compile(r".+_(\d{4}-\d\d-\d\d)_\d+_\d+_(message|orderbook)_\d+\.csv")
_EXECUTIONS = (4, 5)  # of a visible order, and of a hidden one
_NO_LEVEL = 9_999_999_999
_TICKS_A_DOLLAR = 10_000


def table(path: Path) -> pd.DataFrame:
    """The trades in a message file, or the snapshots in an order book file."""
    day, kind = NAME.findall(path.name)[0]
    messages = path.with_name(path.name.replace("_orderbook_", "_message_"))
    if not messages.exists():
        raise FincliError(f"{path} takes its times from {messages.name}. Put that file beside it.")
    names = ["seconds", "event", "order", "size", "price", "direction"]
    events = pd.read_csv(messages, names=names, usecols=range(len(names)), dtype=float)
    since_midnight = pd.to_timedelta(np.round(events["seconds"] * 1e9).astype(np.int64), unit="ns")
    times = (pd.Timestamp(day) + since_midnight).dt.tz_localize("America/New_York")
    if kind == "message":
        # The direction is the resting order's, so the aggressor took the other side.
        trades = {"price": events["price"] / _TICKS_A_DOLLAR, "side": -events["direction"]}
        frame = pd.DataFrame({"timestamp": times, "size": events["size"], **trades})
        return frame[events["event"].isin(_EXECUTIONS)]
    book = pd.read_csv(path, header=None, dtype=float)
    if len(book) != len(events):
        raise FincliError(f"{path} and {messages.name} must have the same number of rows.")
    fields = ("ask_price", "ask_size", "bid_price", "bid_size")
    book.columns = [f"{fields[at % 4]}_{at // 4 + 1}" for at in range(book.shape[1])]
    prices = book.columns[::2]
    book[prices] = book[prices].where(book[prices].abs() != _NO_LEVEL) / _TICKS_A_DOLLAR
    return book.assign(timestamp=times)
