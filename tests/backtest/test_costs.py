import numpy as np
import pytest
from pytest import approx
from scipy import stats

from fincli import Broker, FincliError
from tests.backtest.helpers import assert_fills, hold, market, play


def draws(names=("A",), start="2000-01-03", bars=4000, **terms):
    """Slippage in deviations, signed as a cost, for the first name's alternating trades."""
    prices = market(dict.fromkeys(sorted(names), [100] * bars), start=start)
    weights = np.repeat(np.arange(1, bars + 1)[:, None] % 2 / 10, len(names), axis=1)
    fills = hold(prices, *weights, slippage=1e-4, **terms).fills.query("asset == @names[0]")
    return ((fills["price"] / 100 - 1) * np.sign(fills["quantity"]) / 1e-4).set_axis(fills["time"])


def test_slippage_is_gaussian_and_by_default_against_the_order():
    signed, adverse = draws(slippage_sign="random"), draws()
    assert stats.kstest(signed, "norm").pvalue > 0.01
    assert abs(signed.autocorr()) < 0.05
    np.testing.assert_allclose(adverse, signed.abs(), atol=1e-9)


def test_a_draw_depends_only_on_the_seed_the_time_and_the_name():
    alone, others = draws(["B"], bars=300), draws(["B", "A"], "2000-06-01", bars=100)
    np.testing.assert_allclose(others, alone[others.index], atol=1e-9)
    assert abs(alone.corr(draws(["A"], bars=300))) < 0.2
    assert abs(alone.corr(draws(["B"], bars=300, seed=1))) < 0.2


def test_spread_and_impact(side):
    result = play(market([100, 100], volume=1000), side.orders(40), spread=0.002, impact=0.05)
    side.assert_fills(result, (40, 100 * (1 + 0.001 + 0.05 * 0.2)))
    assert result.costs["slippage"] == approx(40 * 1.1)


@pytest.mark.parametrize(("units", "fee"), [(1, 1.0), (50, 5.5)])
def test_unit_and_minimum_fees(side, units, fee):
    result = play([100, 100], side.orders(units), fee=0.001, unit_fee=0.01, min_fee=1)
    assert result.fills["fee"].item() == approx(fee)


def test_a_minimum_fee_fits_under_the_cap():
    assert_fills(hold([100, 100], 1, leverage=1, min_fee=20), (99.8, 100))


def test_cash_earns_interest_but_the_proceeds_of_shorts_do_not():
    for weight, idle in [(0.25, 7_500), (-1, 10_000)]:
        result = hold([100, 100], weight, cash_rate=0.0365, fill="close")
        assert result.costs["cash_interest"] == approx(idle * 1e-4)


def test_settings_by_asset():
    prices = {"A": [30] * 2, "B": [30] * 2, "C": [30] * 2}
    terms = {"fee": {"A": 0.01, "*": 0.002}, "whole_units": {"B": True}}
    fills = hold(prices, (0.1, 0.1, 0.1), **terms).fills
    assert list(fills["quantity"]) == approx([100 / 3, 33, 100 / 3])
    assert list(fills["fee"]) == approx([10, 1.98, 2])
    with pytest.raises(FincliError, match="Unknown asset in the broker's fee 'Z'"):
        hold(prices, (0, 0, 0), fee={"Z": 0.01})


def test_a_volume_rule_needs_volume():
    with pytest.raises(FincliError, match="A has no volume on 2023-10-02"):
        hold(market([100, 100], volume=np.nan), 1, volume_share=0.1)


def test_a_capped_target_keeps_working():
    result = hold(market([100] * 5, volume=400), 1, volume_share=0.1)
    assert_fills(result, (40, 100), (40, 100), (20, 100))


def test_maintenance_falls_with_high_leverage():
    assert [Broker(leverage=x).maintenance_margin for x in (1, 5, 20)] == [0.1, 0.1, 0.025]


@pytest.mark.parametrize(
    "terms",
    [
        {"cash": 0},
        {"fee": 0.1},
        {"fee": {"A": -1}},
        {"slippage": np.nan},
        {"leverage": 0},
        {"leverage": {"A": 2}},
        {"margin_rate": 5},
        {"fill": "vwap"},
        {"maintenance": 0.25},
        {"seed": -1},
    ],
)
def test_bad_terms_are_refused(terms):
    with pytest.raises(FincliError, match=next(iter(terms))):
        Broker(**terms)
