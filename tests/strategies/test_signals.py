import numpy as np
import pandas as pd
import pytest

import fincli
from fincli import FincliError, Signals
from tests.strategies.markets import FREE, dates, of_closes, random_market

NAN = np.nan


@pytest.mark.parametrize("sides", [2, 4])
def test_equity_equals_vectorbts_from_signals(sides, monkeypatch):
    import vectorbt as vbt

    # The same loop, interpreted: Numba cannot cache it, and would compile it on every run.
    loop = vbt.portfolio.nb.simulate_from_signals_nb
    monkeypatch.setattr(vbt.portfolio.nb, "simulate_from_signals_nb", loop.py_func)

    market = random_market(500)
    close, rng = market.close["A"], np.random.default_rng(sides)
    # Dense enough that every kind of conflict occurs.
    flags = [pd.Series(rng.random(500) < 0.25, close.index) for _ in range(sides)]
    none = [pd.Series(False, close.index)] * (4 - sides)
    peer = vbt.Portfolio.from_signals(close, *flags, *none, size=1, init_cash=1e9)
    side = np.sign(peer.assets())
    assert set(side) == ({0, 1} if sides == 2 else {-1, 0, 1})

    result = fincli.run(Signals(*flags), market, FREE)
    np.testing.assert_array_equal(np.sign(result.positions["A"]), side)
    assert result.fills["time"].nunique() == peer.orders.count()
    if sides == 2:
        all_in = vbt.Portfolio.from_signals(close, *flags, *none, init_cash=10_000, fees=0.001)
        broker = fincli.Broker.paper(cash=10_000, slippage=0, leverage=1)
        ours = fincli.run(Signals(*flags), market, broker).equity
        np.testing.assert_allclose(ours, all_in.value(), rtol=1e-9)


def test_assets_share_the_size_and_make_room_for_a_listing():
    market = of_closes(A=[10] * 4, B=[NAN, NAN, 5, 5])
    entries = np.array([[1, 0], [1, 0], [0, 0], [0, 1]], bool)
    expected = [[0.8, NAN], [NAN, NAN], [0.4, NAN], [NAN, 0.4]]
    np.testing.assert_array_equal(Signals(entries, size=0.8).weights(market), expected)


def test_a_shifted_signal_with_a_gap_is_false_there():
    entries = pd.Series([True, False, False], dates(3)).shift(1)
    weights = Signals(short_entries=entries).weights(of_closes(A=[10, 11, 12]))
    np.testing.assert_array_equal(weights[:, 0], [NAN, -1, NAN])


def test_an_entry_before_the_start_is_not_traded():
    market = of_closes(A=[10, 11, 12, 13])
    result = fincli.run(Signals([True, False, True, False]), market, FREE, start=dates(2)[1])
    assert result.fills["price"].tolist() == [12]


def test_bad_signals_are_refused():
    with pytest.raises(FincliError, match=r"exits hold 0\.5 for A at 2015-01-06"):
        Signals([1, 0], [0, 0.5]).weights(of_closes(A=[10, 11]))
    with pytest.raises(FincliError, match="no entries"):
        Signals(exits=[True])
    with pytest.raises(FincliError, match="size of signals is -1"):
        Signals([True], size=-1)
