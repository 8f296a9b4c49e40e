import numpy as np
import pandas as pd
import pytest

from fincli.data.calendars import named


@pytest.fixture
def write(tmp_path):
    def write(text, name="table.csv"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text.encode() if isinstance(text, str) else text)
        return path

    return write


@pytest.fixture
def sessions():
    def sessions(start, end):
        days = pd.DatetimeIndex(named("XNYS").sessions.view("M8[D]"), name="date")
        return days[(days >= start) & (days <= end)]

    return sessions


@pytest.fixture
def bars():
    def bars(index, close=None, volume=1000.0):
        close = 100 + 0.01 * np.arange(len(index)) if close is None else np.asarray(close, float)
        fields = {"open": close, "high": close * 1.01, "low": close * 0.99, "close": close}
        index = pd.DatetimeIndex(index, name="date")
        return pd.DataFrame(fields | {"volume": volume}, index)

    return bars


@pytest.fixture
def minutes(sessions):
    def minutes(start, end, first="09:30", last="15:59", step="min"):
        days = sessions(start, end).date
        parts = [pd.date_range(f"{day} {first}", f"{day} {last}", freq=step) for day in days]
        return parts[0].append(parts[1:]).tz_localize("America/New_York")

    return minutes
