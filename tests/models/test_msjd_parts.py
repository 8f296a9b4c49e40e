import numpy as np
import pytest
import torch

from fincli.models import registry
from fincli.models.msjd import imjd, stages, teacher
from fincli.models.msjd.emjd import Explicit, coefficients
from fincli.models.msjd.merton import Coefficients
from fincli.models.msjd.network import Network
from fincli.models.regression import sparse_regression
from fincli.models.training import seeded, tensors
from fincli.models.windows import Windows
from tests.models.cases import QUICK, market_of

CPU = torch.device("cpu")


@pytest.fixture
def batch():
    return Windows(market_of(), 20).examples(slice(0, 400)).batch(slice(100, 116), 3)


@pytest.fixture
def network():
    """With its zeroed layers filled, as training leaves them."""
    with seeded(0, CPU), torch.no_grad():
        network = Network(registry.settings("msjd", QUICK))
        for parameter in network.parameters():
            parameter += 0.1 * torch.randn_like(parameter)
    return network


def test_the_teachers_labels_are_trailing_moments_and_a_jump_flag():
    calm = [0.01, -0.01] * 10
    returns = torch.tensor([[*calm, 0.031], [*calm, 0.029], [*calm, -0.031]])
    drift, volatility, jumped = teacher.labels(returns)
    np.testing.assert_allclose(drift, returns[:, 1:].numpy().mean(1), rtol=1e-5)
    np.testing.assert_allclose(volatility, returns[:, 1:].numpy().std(1), rtol=1e-5)
    assert jumped.tolist() == [1, 0, 1]
    # Against its own window's deviation, the first would not have counted.
    assert 3 * volatility[0] > 0.031


def test_the_jump_law_follows_the_flagged_returns_and_survives_none():
    assert teacher.jump_law(torch.tensor([])) == (0, 3)
    assert teacher.jump_law(torch.tensor([-4.0, -6.0] * 500)) == pytest.approx((-5, 1), abs=0.05)


def test_the_teachers_loss_equals_its_formula_without_jumps():
    returns, scale = torch.tensor([[0.01, -0.01] * 10 + [0.01]]), torch.tensor([0.01])
    student = Coefficients(*torch.tensor([[0.005], [0.02], [1e-6], [0], [0.03]]))
    with seeded(0, CPU):
        loss = teacher.loss(student, returns, scale, (0, 3), paths=100_000)
    gap = 0.005 - 0.02**2 / 2 + 0.01**2 / 2
    divergence = np.log(2) + (0.01**2 + gap**2) / (2 * 0.02**2) - 0.5
    assert loss.item() == pytest.approx(0.25 + 1 + teacher.MATCHING_WEIGHT * divergence, abs=1e-3)


@torch.no_grad()
def test_the_state_solver_converges_at_first_order_and_stays_bounded(batch):
    with seeded(0, CPU):
        explicit = Explicit(8, ode_steps=1)
    prices, ends = torch.tensor(batch["prices"]), {}
    assert explicit.states(100 * prices, 252).abs().max() <= 1
    for explicit.ode_steps in (2, 4, 128):
        ends[explicit.ode_steps] = explicit.states(prices, 5)[:, -1]
    ratio = (ends[2] - ends[128]).norm() / (ends[4] - ends[128]).norm()
    assert ratio == pytest.approx(2, abs=0.15)


@pytest.mark.parametrize("scale", [1e-8, 0.02, 3.0])
def test_any_raw_output_gives_a_finite_distribution(scale):
    raw = torch.cartesian_prod(*[torch.tensor([-1e4, 0, 1e4])] * 5)[:, None]
    law = coefficients(raw, torch.full((len(raw),), scale))
    assert law.log_density(torch.tensor(20 * scale)).isfinite().all()
    assert ((law.intensity > 0) & (law.intensity < 1) & (law.volatility > 0)).all()


def test_the_decomposition_adds_up_and_sorts_a_level_a_season_and_a_shock():
    matrices = imjd.decomposition(20)
    np.testing.assert_allclose(matrices.sum(0), np.eye(20), atol=1e-12)
    season, shock = np.tile([2.0, -1, 0, 1, -2], 4), np.eye(20)[-1]
    for component, series in enumerate([np.ones(20), season, shock]):
        energy = ((matrices @ series) ** 2).sum(1)
        assert energy[component] > 0.65 * energy.sum()


@pytest.mark.parametrize(("window", "tokens"), [(20, 8), (20, 20), (10, 2), (512, 9)])
def test_pooling_gives_each_bar_to_one_token_oldest_first(window, tokens):
    pool, ages = imjd.pooling(window, tokens)
    assert ((pool > 0).sum(0) == 1).all()
    np.testing.assert_allclose(pool.sum(1), 1)
    newest = [np.flatnonzero(row).max() for row in pool]
    assert list(ages) == [window - 1 - bar for bar in newest] == sorted(ages, reverse=True)
    assert pool[-1, -1] == 1


def test_the_query_gain_is_bounded_and_grows_with_jumps_and_recency():
    gain = imjd.query_gain(torch.tensor([0, 1, 1e6]), torch.tensor([9, 1, 0]))
    np.testing.assert_allclose(gain, [[0.5] * 3, [0.5 + 1.5 / 11, 1, 1.25], [2] * 3], atol=1e-4)


def test_the_router_shares_one_unit_among_the_modalities_present():
    with seeded(0, CPU):
        router = imjd.Router(modalities=2, width=4)
        torch.nn.init.normal_(router.gate.weight, std=0.3)
        present = torch.tensor([[True, True], [True, False]])
        routes = router(torch.randn(2, 2, 20, 4), torch.randn(2, 3, 4), present).detach()
    np.testing.assert_allclose(routes.sum((1, 2)), 1, rtol=1e-6)
    assert (routes[present] > 0).all() and (routes[~present] == 0).all()


def test_every_parameter_gets_gradient_from_the_likelihood(network, batch):
    batch = tensors(batch, CPU)
    stages.surprise(network(batch, 3).coefficients, batch).sum().backward()
    idle = [name for name, p in network.named_parameters() if p.grad is None or not p.grad.any()]
    # The backbone reads embeddings, not words.
    assert idle == ["implicit.backbone.model.wte.weight"]


def test_jump_aware_attention_changes_the_forecast(network, batch, monkeypatch):
    aware = network(tensors(batch, CPU), 1).coefficients.volatility
    gain = imjd.query_gain
    monkeypatch.setattr(imjd, "query_gain", lambda *given: torch.ones_like(gain(*given)))
    assert (network(tensors(batch, CPU), 1).coefficients.volatility != aware).all()


def test_no_tensor_is_made_on_a_fixed_device(network, batch, monkeypatch):
    # Mixing in a CPU tensor raises. Meta tensors hold no values, which this mask builder reads.
    builder = "transformers.models.gpt2.modeling_gpt2.create_causal_mask"
    monkeypatch.setattr(builder, lambda **_: None)
    batch = tensors(batch, torch.device("meta"))
    loss = stages.surprise(network.to("meta")(batch, 3).coefficients, batch)
    assert loss.device.type == "meta" and loss.shape == (16,)


def test_labels_past_the_split_add_no_loss(network, batch):
    batch["future"][:, 1:] = np.nan
    batch = tensors(batch, CPU)
    near, far = (stages.surprise(network(batch, bars).coefficients, batch) for bars in (1, 3))
    torch.testing.assert_close(far, near)


def test_sparse_regression_keeps_a_real_weight_and_drops_most_others():
    rng = np.random.default_rng(0)
    inputs = rng.normal(size=(3000, 40))
    weights = sparse_regression(inputs, 0.2 * inputs[:, 0] + rng.normal(size=3000))
    assert weights[0] == pytest.approx(0.2, abs=0.04)
    assert (np.abs(weights[1:]) < 1e-4).mean() > 0.7
