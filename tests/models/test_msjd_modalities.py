"""Text, charts and audio in MSJD, its synthesizer and its switches."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
import soundfile
import torch

from fincli.data.market import Market
from fincli.data.splits import split
from fincli.errors import FincliError
from fincli.models import registry, synthetic
from fincli.models.msjd import modalities, post_training, stages, synthesizer
from fincli.models.msjd.inputs import encoders
from fincli.models.msjd.network import Network
from fincli.models.training import seeded, tensors
from fincli.models.windows import Windows
from fincli.reports.scores import Scores
from fincli.research.model_audit import audit_model
from tests.models.cases import QUICK, assert_same

CPU = torch.device("cpu")
FULL = QUICK | {"mask_epochs": 1}
NAMES = ["prices", "news", "audio", "charts"]
SWITCHES = ("adversarial", "masking", "synthesizer", "news", "audio", "charts")
LATE = slice(240, 300)


@pytest.fixture(scope="module")
def market(tmp_path_factory):
    """300 bars with headlines on most, and a call every 30."""
    base, folder = synthetic.headlines(300).market, tmp_path_factory.mktemp("calls")
    calls = base.times[5::30].tz_localize("America/New_York") + pd.Timedelta(hours=12)
    paths = [str(folder / f"{k}.wav") for k in range(len(calls))]
    for k, path in enumerate(paths):
        soundfile.write(path, 0.5 * np.sin(np.arange(4000) * (0.1 + k / 20)), 16_000)
    audio = pd.DataFrame({"published_at": calls, "asset": "SIM1", "path": paths})
    news = base.news.drop(columns="bar")
    frames = {"SIM1": base.frame("SIM1")}
    return Market.from_frames(frames, news=news, audio=audio, calendar="XNYS")


@cache
def fitted(market, **params):
    return registry.fit("msjd", market, split(market), FULL | params, reuse=False)


def untrained(market, **params):
    """A network with its zeroed layers filled, as training leaves them, and a batch for it."""
    settings = registry.settings("msjd", FULL | params)
    readers = encoders(settings, CPU)
    with seeded(0, CPU), torch.no_grad():
        network = Network(settings, {name: each.size for name, each in readers.items()}, True)
        for tensor in (*network.parameters(), *network.modalities.buffers()):
            tensor += 0.1 * torch.randn_like(tensor)
    examples = Windows(market, 20, encoders=readers, candles=True).examples(slice(0, 300))
    return network, settings, tensors(examples.batch(slice(100, 164), 3), CPU)


def test_a_chart_is_drawn_to_the_scale_of_its_own_window():
    candles = torch.tensor([[[2.0, 23, 0, 10], [20, 20, 15, 15]]])
    rising, falling = modalities.draw(candles)[0].numpy()
    rows = np.arange(modalities.HEIGHT)
    np.testing.assert_allclose(rising[:, 0], (rows >= 2) & (rows <= 10), atol=1e-5)
    np.testing.assert_allclose(rising[:, 1], 1, atol=1e-5)
    np.testing.assert_allclose(falling[:, 5], (rows >= 15) & (rows <= 20), atol=1e-5)
    assert not rising[:, 3:].any() and not falling[:, :3].any()
    torch.testing.assert_close(modalities.draw(candles / 7 + 3), modalities.draw(candles))


@pytest.mark.parametrize("process", ["jump", "ou"])
def test_every_part_gets_gradient_from_the_full_loss(market, process):
    network, settings, batch = untrained(market, process=process)
    with seeded(0, CPU):
        stages.full_loss(network, settings, batch).sum().backward()
    gradients = {name: p.grad for name, p in network.named_parameters()}
    idle = {name for name, grad in gradients.items() if grad is None or not grad.any()}
    assert all(grad.isfinite().all() for grad in gradients.values() if grad is not None)
    # The backbone reads embeddings, not words, and prices are never generated.
    unused = {"implicit.backbone.model.wte.weight"}
    unused |= {"synthesizer.writers.0.weight", "synthesizer.writers.0.bias"}
    assert idle - unused <= ({"explicit.linear.weight"} if process == "ou" else set())
    assert unused <= idle


def test_no_tensor_is_made_on_a_fixed_device(market, monkeypatch):
    builder = "transformers.models.gpt2.modeling_gpt2.create_causal_mask"
    monkeypatch.setattr(builder, lambda **_: None)
    network, settings, batch = untrained(market, process="ou")
    network, batch = network.to("meta"), {name: x.to("meta") for name, x in batch.items()}
    masked = post_training.reconstruction(network.synthesizer, *network.observe(batch)[:2])
    assert (stages.full_loss(network, settings, batch) + masked).device.type == "meta"


@pytest.mark.parametrize(
    "change",
    [
        *({name: False} for name in SWITCHES),
        *({"process": name} for name in ("gbm", "ou")),
    ],
    ids=str,
)
def test_each_switch_and_modality_changes_the_forecast(market, change):
    usual, other = (fitted(market, **params).forecast(market, LATE) for params in ({}, change))
    assert np.isfinite(other.quantiles).all()
    assert (other.std != usual.std).mean() > 0.9


@pytest.mark.parametrize("switch", ["temporal", "decomposition", "attention", "router"])
def test_each_part_of_the_implicit_process_changes_the_forecast(market, switch):
    (on, _, batch), (off, *_) = untrained(market), untrained(market, **{switch: False})
    torch.testing.assert_close(on.state_dict(), off.state_dict())
    ratio = on(batch, 1).coefficients.volatility / off(batch, 1).coefficients.volatility
    assert (ratio - 1).abs().median() > 1e-5


def test_the_continuous_processes_have_no_jumps_and_differ(market):
    gbm, ou = (fitted(market, process=name).forecast(market, LATE) for name in ("gbm", "ou"))
    for forecast in (gbm, ou):
        assert not forecast.diagnostics["Jump intensity (jumps a bar)"].any(axis=None)
    assert (gbm.std != ou.std).all()


def test_what_each_modality_holds_reaches_the_forecast(market):
    predictor, news, audio = fitted(market), market.news, market.audio
    usual = predictor.forecast(market, LATE)
    for part in ({"news": news.assign(text="Quiet")}, {"audio": audio.assign(path=audio.path[0])}):
        assert (predictor.forecast(market.replace(**part), LATE).mean != usual.mean).mean() > 0.5


@pytest.mark.parametrize("synthesizes", [True, False])
def test_a_missing_modality_is_synthesized_and_recorded_or_else_masked(market, synthesizes):
    forecast = fitted(market, synthesizer=synthesizes).forecast(market, LATE)
    details = forecast.details
    routes = {name: details[f"router: {name} x drift"][:, 0] for name in NAMES}
    silent = (np.arange(300)[LATE] - 5) % 30 >= 20
    np.testing.assert_allclose(sum(v for k, v in details.items() if "router: " in k), 1, rtol=1e-5)
    if synthesizes:
        np.testing.assert_array_equal(details["synthesized: audio"][:, 0], silent)
        assert not details["synthesized: news"].any() and (routes["audio"] > 0).all()
        assert any(f"{silent.sum()} of 60" in note for note in forecast.notes)
    else:
        np.testing.assert_array_equal(routes["audio"] == 0, silent)


@pytest.mark.parametrize("synthesizes", [True, False])
def test_a_dropped_modality_is_never_read(market, synthesizes):
    predictor = fitted(market, drop="news", synthesizer=synthesizes)
    forecast = predictor.forecast(market, LATE)
    reworded = market.replace(news=market.news.assign(text="Quiet"))
    assert_same(predictor.forecast(reworded, LATE), forecast)
    assert forecast.details.get("synthesized: news", np.zeros(1)).all() == synthesizes


def test_dropping_what_is_not_there_is_refused():
    with pytest.raises(FincliError, match=r"training period has none\. Supply it with --news"):
        fitted(synthetic.noise(300).market, drop="news")


def test_news_that_training_never_saw_stays_masked(market):
    news = market.news
    late = market.replace(news=news[news["bar"] >= market.times[240]], audio=market.audio[:0])
    forecast = fitted(late).forecast(late, LATE)
    assert_same(forecast, fitted(late).forecast(late.replace(news=news[:0]), LATE))
    assert any("ignores the later news" in note for note in forecast.notes)


def test_later_items_change_no_bit_of_a_forecast_and_the_audit_passes(market):
    whole = fitted(market).forecast(market, LATE)
    part = fitted(market).forecast(market.head(271), slice(270, 271))
    assert_same(part, whole.between(part.times[0], part.times[0]))
    verdict = audit_model("msjd", market, split(market), params=FULL, cuts=3)
    assert verdict.outcome == "passed" and {"news", "audio"} <= set(verdict.modalities)


def test_a_new_recording_under_an_old_name_is_not_mistaken_for_it(market, tmp_path):
    call = tmp_path / "call.wav"
    changed = market.replace(audio=market.audio.assign(path=[str(call), *market.audio.path[1:]]))
    means = []
    for pitch in (0.3, 1.1):
        soundfile.write(call, 0.5 * np.sin(np.arange(4000) * pitch), 16_000)
        means.append(registry.forecast("msjd", changed, split(changed), FULL).mean)
    assert (means[0] != means[1]).all()


def test_algorithm_1_adds_similar_tokens_and_keeps_inputs_from_targets():
    with seeded(0, CPU):
        tokens = torch.randn(200, 3, 20, 256)
        tokens[:, 1] = tokens[:, 0]
        present = torch.tensor([True, True, False]).expand(200, -1)
        inputs, targets = synthesizer.masks(tokens, present)
        unrelated = synthesizer.masks(torch.randn_like(tokens), present)
    assert not (inputs & targets).any() and not (inputs | targets)[:, 2].any()
    assert all((mask[:, :2].sum(-1) == 5).all() for mask in unrelated)
    # Each of the reference's 5 inputs has a twin, free with probability one half.
    assert inputs.sum((1, 2)).float().mean() == pytest.approx(12.5, abs=0.3)
    assert targets.sum((1, 2)).float().mean() == pytest.approx(12.5, abs=0.3)


def test_the_critic_descends_the_loss_that_the_synthesizer_climbs():
    made = torch.tensor([[0.0, 0.5]], requires_grad=True)
    weight = torch.tensor(1.0, requires_grad=True)
    generated = weight * post_training.reversed_gradient(made)
    loss = post_training.game(torch.zeros(1, 2), generated, torch.tensor([[False, True]]))
    assert loss.item() == pytest.approx((np.log(2) + np.log1p(np.exp(0.5))) / 2)
    loss.backward()
    assert weight.grad > 0 > made.grad[0, 1] and made.grad[0, 0] == 0


def test_the_synthesizer_beats_the_training_mean_on_a_held_out_modality():
    market = synthetic.late_headlines(1500).market  # each headline describes the bar that reads it
    parts = split(market)
    predictor = fitted(market, width=16, mask_epochs=15)
    windows, network = predictor.windows(market), predictor.network
    with torch.no_grad():
        train, test = (
            network.observe(tensors(windows.inputs(windows.decisions(rows)), CPU))[0]
            for rows in (parts.train, parts.test)
        )
        # Most of a headline is its random wording, which no price can tell.
        for m, share in ((1, 0.98), (2, 0.9)):
            made = network.synthesizer(test, (torch.arange(3) != m)[None, :, None])[m]
            baseline = ((train[m].mean(0) - test[m]) ** 2).mean()
            assert ((made - test[m]) ** 2).mean() < share * baseline


def test_the_longer_horizon_matches_simulated_paths_and_is_scored(market):
    predictor = fitted(market, horizon=30)
    forecast = predictor.forecast(market, LATE)
    ends = predictor.paths(market, 240, 30, count=40_000)[:, -1, 0]
    mean, low, high = (forecast.details[f"horizon_{part}"] for part in ("mean", "q05", "q95"))
    expected = [ends.mean(), *np.quantile(ends, [0.05, 0.95])]
    np.testing.assert_allclose([mean[0, 0], low[0, 0], high[0, 0]], expected, atol=0.004)

    close, scores = market.bars.close, Scores.of(forecast, market)
    outcome = close[270:] / close[240:270] - 1
    assert scores.horizon == 30
    assert scores.horizon_mae == pytest.approx(np.abs(mean[:30] - outcome).mean())
    assert scores.horizon_rmse == pytest.approx(np.sqrt(((mean[:30] - outcome) ** 2).mean()))
    assert scores.horizon_coverage90 == ((low[:30] <= outcome) & (outcome <= high[:30])).mean()


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
def test_every_modality_trains_on_a_gpu_and_serves_on_the_cpu(market):
    gpu, cpu = (
        registry.fit("msjd", market, split(market), FULL, device=device).forecast(market, LATE)
        for device in ("cuda", "cpu")
    )
    np.testing.assert_allclose(gpu.std, cpu.std, rtol=1e-3)
