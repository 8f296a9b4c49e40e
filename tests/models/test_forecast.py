import numpy as np
import pandas as pd
import pytest
from scipy import stats

from fincli.data.forecast import LEVELS, Forecast
from fincli.data.market import Market
from fincli.errors import FincliError

DAYS = pd.bdate_range("2023-03-06", periods=5)


def forecast(times=DAYS, assets=("A",), **extra):
    mean = np.arange(len(times) * len(assets)).reshape(len(times), -1) / 100
    return Forecast(times, assets, mean, np.full(mean.shape, 0.02), **extra)


def closes(values, days=DAYS):
    return pd.DataFrame({"close": values}, days)


def test_percentiles_are_gaussian_unless_given():
    np.testing.assert_allclose(forecast().percentiles()[2, 0], stats.norm.ppf(LEVELS, 0.02, 0.02))
    given = np.ones((5, 1, 99))
    np.testing.assert_array_equal(forecast(quantiles=given).percentiles(), given)


def test_realized_runs_to_the_assets_own_next_close():
    market = Market.from_frames(
        {"B": closes([1.0] * 5), "A": closes([100, 110, 99, 99.0], DAYS.delete(2))}
    )
    np.testing.assert_allclose(forecast().realized(market)[:, 0], [0.1, -0.1, np.nan, 0, np.nan])


def test_realized_counts_splits_and_dividends():
    actions = pd.DataFrame(
        {"date": DAYS[[1, 3]], "asset": "A", "kind": ["split", "dividend"], "value": [2, 1.0]}
    )
    market = Market.from_frames({"A": closes([100, 50, 50, 49, 49.0])}, actions=actions)
    np.testing.assert_allclose(forecast().realized(market)[:4, 0], 0, atol=1e-12)


def test_on_places_forecasts_by_time_and_name():
    market = Market.from_frames({name: closes([1.0] * 4, DAYS[:4]) for name in "ABC"})
    mean, std = forecast(DAYS[2:], ("C", "A")).on(market)
    np.testing.assert_array_equal(mean[2:], [[0.01, np.nan, 0.0], [0.03, np.nan, 0.02]])
    assert np.isnan(mean[:2]).all() and np.isnan(std[:2]).all()
    with pytest.raises(FincliError, match="Unknown forecast asset 'Z'"):
        forecast(assets=("Z",)).on(market)


def test_between_is_inclusive_and_cuts_the_diagnostics():
    whole = forecast(diagnostics={"chart": closes(range(5))}, notes=("kept",))
    part = whole.between(DAYS[1], DAYS[3])
    assert list(part.mean[:, 0]) == [0.01, 0.02, 0.03]
    assert list(part.diagnostics["chart"]["close"]) == [1, 2, 3]
    assert part.notes == ("kept",)
    assert len(whole.between(DAYS[3], None)) == 2


def test_a_forecast_is_checked_and_read_only():
    with pytest.raises(FincliError, match="ascend"):
        forecast(DAYS[::-1])
    with pytest.raises(FincliError, match=r"quantiles has shape \(5, 1, 3\)"):
        forecast(quantiles=np.ones((5, 1, 3)))
    with pytest.raises(ValueError, match="read-only"):
        forecast().mean[0] = 1
