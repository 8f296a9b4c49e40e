import numpy as np
import pytest
from scipy import stats

from fincli.data.forecast import NORMAL_SCORES
from fincli.reports.scores import Scores


@pytest.fixture
def sample():
    rng = np.random.default_rng(0)
    mean, std = rng.normal(0, 0.005, (4000, 2)), rng.uniform(0.01, 0.03, (4000, 2))
    return mean, std, rng.normal(mean, std)


def test_a_worked_case():
    mean, realized = np.array([[1, 2, -1, -2, 3], [2, -1, -3, -1, 4]]) / 100
    scores = Scores(mean, np.full(5, 0.01), realized)
    assert scores.mae == pytest.approx(0.08 / 5)
    assert scores.rmse == pytest.approx((16 / 5) ** 0.5 / 100)
    assert scores.wmape == pytest.approx(8 / 11)
    assert scores.mcc == pytest.approx((2 * 2 - 1 * 0) / (3 * 2 * 3 * 2) ** 0.5)
    assert scores.ic == pytest.approx(stats.spearmanr(mean, realized).statistic)
    assert (scores.coverage50, scores.coverage90, scores.var_breaches) == (0, 0.6, 0.4)


def test_crps_matches_the_gaussian_closed_form(sample):
    mean, std, realized = sample
    z = (realized - mean) / std
    exact = std * (z * (2 * stats.norm.cdf(z) - 1) + 2 * stats.norm.pdf(z) - np.pi**-0.5)
    assert Scores(*sample).crps == pytest.approx(exact.mean(), rel=1e-3)


def test_the_true_distribution_is_calibrated_and_a_narrow_one_is_not(sample):
    mean, std, realized = sample
    true, narrow = Scores(mean, std, realized), Scores(mean, std / 2, realized)
    assert (true.coverage50, true.coverage90) == pytest.approx((0.5, 0.9), abs=0.015)
    assert true.var_breaches == pytest.approx(0.05, abs=0.01)
    assert narrow.var_breaches == pytest.approx(stats.norm.cdf(-1.645 / 2), abs=0.015)
    assert narrow.crps > true.crps


def test_quantiles_override_the_deviation(sample):
    mean, std, realized = sample
    quantiles = mean[..., None] + std[..., None] * NORMAL_SCORES
    assert Scores(mean, std * 9, realized, quantiles).as_dict() == Scores(*sample).as_dict()


def test_missing_forecasts_and_outcomes_are_left_out(sample):
    mean, std, realized = sample
    expected = Scores(mean[10:-1], std[10:-1], realized[10:-1]).as_dict()
    mean[:10] = realized[-1] = np.nan
    assert Scores(mean, std, realized).as_dict() == expected


def test_the_constant_baseline_is_each_assets_own_history():
    rng = np.random.default_rng(1)
    std = np.tile([0.01, 0.05], (5000, 1))
    history, realized = rng.normal(0, std), rng.normal(0, std)
    scores = Scores(0 * std, std, realized, history=history)
    assert scores.crps_constant == pytest.approx(scores.crps, rel=0.005)
    history[10:, 1] = np.nan
    assert Scores(0 * std, std, realized, history=history).crps_constant is None


def test_undefined_scores_are_none():
    nothing = np.full(3, np.nan)
    assert set(Scores(nothing, nothing, np.ones(3)).as_dict().values()) == {None}
    constant = Scores(np.full(3, 0.01), np.ones(3), np.zeros(3))
    assert (constant.ic, constant.mcc, constant.wmape) == (None, None, None)
