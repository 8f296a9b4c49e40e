"""The network, its rollout and its losses, against mathematics and other implementations."""

import itertools

import numpy as np
import pytest
import torch
import torchsde
from scipy import stats
from scipy.integrate import solve_ivp
from torch.nn import functional

from fincli.models.mmnsde import losses
from fincli.models.mmnsde.awareness import Awareness, Block
from fincli.models.mmnsde.network import Known, Network
from fincli.models.mmnsde.rollout import Walk, even_shocks, rollout, rollout_on_torchsde

SEEN, AHEAD, BATCH = 7, 6, 5


@pytest.fixture(autouse=True)
def seed():
    with torch.random.fork_rng():
        torch.manual_seed(0)
        yield


def scrambled(dims, aware=True, kernel=3, size=0.15):
    network = Network(dims, 2, 8, 8, kernel, aware=aware, spread=0.2)
    with torch.no_grad():
        for parameter in network.parameters():
            parameter += size * torch.randn_like(parameter)
    return network


def irregular(dims, columns=BATCH):
    steps = 0.2 + 2 * torch.rand(SEEN + AHEAD, columns, 1)
    tilt = 0.1 * torch.randn(AHEAD, BATCH, 2 * dims)
    return Known(torch.randn(SEEN, BATCH, dims), steps, torch.randn(BATCH, 2), tilt)


@pytest.mark.parametrize(("dims", "aware"), [(1, True), (2, True), (3, False)])
def test_the_loop_equals_torchsde_on_the_same_brownian_path(dims, aware):
    network, known = scrambled(dims, aware), irregular(dims)
    brownian = torchsde.BrownianInterval(0, AHEAD, (2 * BATCH, dims), entropy=1)
    shocks = torch.stack([brownian(k, k + 1) for k in range(AHEAD)]).view(AHEAD, 2, BATCH, dims)
    ours, theirs = rollout(network, known, shocks), rollout_on_torchsde(network, known, 2, brownian)
    torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=1e-4)
    gradients = (torch.autograd.grad(y.sum(), network.base.weight)[0] for y in (ours, theirs))
    torch.testing.assert_close(*gradients, atol=1e-3, rtol=1e-3)


def test_irregular_steps_equal_torchsde_in_real_time():
    network, known = scrambled(2), irregular(2, columns=1)
    times = [0.0, *known.steps[SEEN:].flatten().cumsum(0).tolist()]
    brownian = torchsde.BrownianInterval(0, times[-1], (BATCH, 2), entropy=2)
    walk, path, shocks = Walk(network, known, 1), [torch.zeros(BATCH, 2)], []

    class Held:
        noise_type, sde_type = "general", "ito"

        def f_and_g(self, t, y):
            return walk.coefficients()

    for start, stop in itertools.pairwise(times):
        path.append(torchsde.sdeint(Held(), path[-1], [start, stop], brownian, "euler", dt=9)[-1])
        walk.advance(path[-1] - path[-2], path[-1])
        shocks.append(brownian(start, stop) / (stop - start) ** 0.5)
    ours = rollout(network, known, torch.stack(shocks)[:, None])[:, 0]
    torch.testing.assert_close(ours, torch.stack(path[1:]), atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize(("dims", "kernel"), [(1, 1), (1, 8), (2, 3)])
def test_the_likelihood_is_the_density_of_the_rollouts_own_steps(dims, kernel):
    network, known = scrambled(dims, kernel=kernel), irregular(dims)
    walk, position, moves, expected = Walk(network, known, 1), torch.zeros(BATCH, dims), [], []
    for step in known.steps[SEEN:]:
        drift, diffusion = walk.coefficients()
        factor = diffusion * step.sqrt()[..., None]
        law = torch.distributions.MultivariateNormal(drift * step, scale_tril=factor)
        moves.append(law.sample())
        expected.append(-law.log_prob(moves[-1]))
        position = position + moves[-1]
        walk.advance(moves[-1], position)
    surprise = network.surprise(known, torch.stack(moves))
    torch.testing.assert_close(surprise, torch.stack(expected), atol=1e-3, rtol=1e-3)


def test_a_block_is_a_projection_a_causal_convolution_and_silu():
    block, inputs = Block(3, 4, kernel=3), torch.randn(9, 2, 3)
    projected = functional.pad(block.projection(inputs).permute(1, 2, 0), (2, 0))
    convolved = functional.conv1d(projected, block.taps.permute(2, 1, 0), groups=4)
    expected = functional.silu(convolved).permute(2, 0, 1)
    torch.testing.assert_close(block(inputs, torch.zeros(4))[0], expected)


@torch.no_grad()
def test_the_state_solves_its_equation_over_gaps_of_any_length():
    module, tokens, bias = Awareness(2, 3, 2), torch.randn(4, 1, 2), torch.zeros(4, 1, 3)
    steps = torch.tensor([0.1, 1, 40, 3]).view(4, 1, 1)
    states, _ = module(tokens, bias, steps)
    rate, target = module.head(module.second(module.first(tokens, bias)[0], module.bias)[0]).chunk(
        2, -1
    )
    rates, state = functional.logsigmoid(rate)[:, 0].numpy(), np.zeros(3)
    for a, goal, step, ours in zip(rates, target[:, 0].numpy(), steps, states, strict=True):
        arguments = {"args": (a, -a * goal), "rtol": 1e-8, "atol": 1e-9}
        state = solve_ivp(lambda t, h, a, b: a * h + b, (0, step.item()), state, **arguments).y[
            :, -1
        ]
        np.testing.assert_allclose(ours[0], state, atol=1e-5)


@pytest.mark.parametrize("aware", [True, False])
def test_only_the_state_remembers_a_generated_step(aware):
    network, known = scrambled(1, aware), irregular(1)

    def drift_after(first):
        walk, zero = Walk(network, known, 1), torch.zeros(BATCH, 1)
        walk.advance(zero + first, zero + first)
        walk.advance(zero - first, zero)
        return walk.coefficients()[0]

    assert torch.equal(drift_after(1.0), drift_after(-1.0)) != aware


@pytest.mark.parametrize("dims", [1, 2])
def test_mixed_precision_keeps_paths_and_losses_in_float32(dims):
    network, known, shocks = scrambled(dims), irregular(dims), torch.randn(AHEAD, 1, BATCH, dims)

    def results():
        path = rollout(network, known, shocks)[:, 0]
        return path, losses.sinkhorn(path, shocks[:, 0]), network.surprise(known, shocks[:, 0])

    with torch.autocast("cpu", torch.bfloat16):
        mixed = results()
    torch.testing.assert_close(mixed, results(), atol=0.3, rtol=0.15)


def test_wild_weights_and_inputs_leave_paths_finite():
    known = irregular(1)._replace(moves=1e6 * torch.randn(SEEN, BATCH, 1))
    assert rollout(scrambled(1, size=3), known, torch.randn(AHEAD, 4, BATCH, 1)).isfinite().all()


def test_even_shocks_are_standard_normal_and_less_noisy_than_independent_ones():
    shocks = torch.stack([even_shocks(10, 256, 1, torch.device("cpu")) for _ in range(200)])[..., 0]
    assert stats.kstest(shocks[:, :, 5].flatten(), "norm").pvalue > 0.01
    assert shocks.mean(2).std() < 0.25 / 16


@pytest.mark.parametrize(("n", "m"), [(40, 40), (7, 31), (12, 1)])
def test_transport_is_scipys_wasserstein_distance(n, m):
    left, right = torch.randn(3, n, 1), 2 * torch.randn(3, m, 1) + 1
    pairs = zip(left[..., 0], right[..., 0], strict=True)
    expected = [stats.wasserstein_distance(*pair) for pair in pairs]
    np.testing.assert_allclose(losses.transport(left, right), expected, rtol=1e-5)


def test_sinkhorn_is_debiased_and_prices_a_shift_at_half_its_square():
    points = torch.randn(2, 60, 2)
    with torch.no_grad():
        assert losses.sinkhorn(points, points).abs().max() < 1e-4
        assert not torch.is_grad_enabled()
    np.testing.assert_allclose(
        losses.sinkhorn(points + torch.tensor([3, 4]), points), 12.5, rtol=0.02
    )


def test_mmd_saturates_as_modes_part_and_transport_does_not():
    """The paper's Proposition 4."""
    point = torch.zeros(1, 1, 1)
    assert losses.mmd(point + 0.5, point).item() == pytest.approx(2 - 2 * np.exp(-0.5))
    assert losses.mmd(point + 10, point) == losses.mmd(point + 100, point) == 2
    assert losses.transport(point + 100, point) == 100


def test_mse_pairs_each_path_with_its_own_outcome():
    values = torch.tensor([[[0.0], [2.0]]])
    assert losses.mse(values.flip(1), values) == 4
    assert losses.transport(values.flip(1), values) == 0


def test_the_energy_score_of_two_draws_is_an_unbiased_crps():
    exact = 0.7 * (2 * stats.norm.cdf(0.7) - 1) + 2 * stats.norm.pdf(0.7) - np.pi**-0.5
    draws, outcomes = torch.randn(1, 2, 200_000, 1), torch.full((1, 200_000, 1), 0.7)
    assert losses.energy(draws, outcomes).mean().item() == pytest.approx(exact, abs=0.005)


def test_the_energy_score_on_a_line_in_the_plane_is_the_crps():
    draws, outcomes, line = torch.randn(3, 5, 4, 1), torch.randn(3, 4, 1), torch.tensor([0.6, 0.8])
    on_line = losses.energy(draws * line, outcomes * line)
    torch.testing.assert_close(on_line, losses.energy(draws, outcomes))


def test_only_the_conditional_score_notices_a_model_that_ignores_its_input():
    signal = torch.randn(1, 4000, 1)
    outcomes = signal + 0.3 * torch.randn_like(signal)
    informed = signal[:, None] + 0.3 * torch.randn(1, 4, 4000, 1)
    blind = informed.flip(2)
    assert losses.transport(blind[:, 0], outcomes) == losses.transport(informed[:, 0], outcomes)
    assert losses.energy(informed, outcomes).mean() < 0.4 * losses.energy(blind, outcomes).mean()
