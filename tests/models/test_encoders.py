"""Frozen encodings of text and audio, and how items join bars."""

import numpy as np
import pandas as pd
import pytest
import soundfile
import torch
import transformers
from transformers import audio_utils

from fincli.data.market import Market
from fincli.data.splits import split
from fincli.errors import FincliError
from fincli.models import audio, registry, sources, synthetic, text
from fincli.models.regression import components_and_ridge
from fincli.models.windows import Windows
from tests.models.cases import QUICK, frames
from tests.models.test_backbone import save

CPU = torch.device("cpu")
HEADLINES = ["Tesla beats estimates", "<b>Recall</b> " * 200, "Tesla misses estimates", "é"]


def hub(name):
    try:
        sources.tokenizer_folder(name)
    except FincliError as error:
        pytest.skip(str(error))
    return name


def with_news(by_asset, rows):
    """Items as (asset, date, text), released at noon in New York."""
    news = pd.DataFrame(rows, columns=["asset", "published_at", "text"])
    news["published_at"] += " 12:00"
    return Market.from_frames(by_asset, news=news, calendar="XNYS", timezone="America/New_York")


class Lengths:
    column, size, most = "text", 1, 3

    def __call__(self, items):
        return np.array([[len(item)] for item in items], np.float32)


def test_a_bar_reads_the_mean_of_its_own_assets_latest_items():
    by_asset = frames(60, assets=2)
    by_asset["SIM2"] = by_asset["SIM2"].drop(pd.Timestamp("2001-02-07"))
    crowd = [("SIM1", "2001-02-06", "x" * length) for length in range(1, 301)]
    market = with_news(by_asset, [*crowd, ("SIM2", "2001-02-07", "halted")])
    windows = Windows(market, 3, encoders={"news": Lengths()})
    row = market.times.get_loc("2001-02-08")
    batch = windows.inputs(windows.decisions(slice(row, row + 1)))
    assert batch["news_count"].tolist() == [[300, 0, 0], [0, 0, 1]]
    assert batch["news"][..., 0].tolist() == [[299, 0, 0], [0, 0, 6]]


def test_text_is_the_stock_models_mean_state_whatever_shares_its_batch(tmp_path, monkeypatch):
    name = hub("distilbert/distilgpt2")
    encoded = text.LanguageModel(name, 2, 1, CPU)(HEADLINES)
    folder = sources.tokenizer_folder(name)
    ids = transformers.AutoTokenizer.from_pretrained(folder)("<|endoftext|>" + HEADLINES[0])
    model = transformers.AutoModel.from_pretrained(folder, num_hidden_layers=2)
    states = model(torch.tensor([ids["input_ids"]])).last_hidden_state[0, 1:].detach()
    np.testing.assert_allclose(encoded[0], states.mean(0), atol=1e-3)

    with monkeypatch.context() as patch:
        patch.setattr(text.LanguageModel, "_encode", None)  # so only the disk can answer
        np.testing.assert_array_equal(text.LanguageModel(name, 2, 1, CPU)(HEADLINES), encoded)
    monkeypatch.setenv("FINCLI_HOME", str(tmp_path / "other"))
    np.testing.assert_array_equal(
        text.LanguageModel(name, 2, 1, CPU)(HEADLINES[2:3])[0], encoded[2]
    )


@pytest.mark.parametrize("name", ["distilbert/distilgpt2", "HuggingFaceTB/SmolLM2-135M"])
def test_a_pretrained_backbone_reads_news_and_the_run_is_told_of_its_memory(name):
    market = synthetic.headlines(150).market
    params = QUICK | {"backbone": hub(name), "layers": 1, "mask_epochs": 1}
    forecast = registry.forecast("msjd", market, split(market), params)
    assert "read prices, news and charts" in forecast.notes[0]
    read = (forecast.details["items: news"] > 0).sum()
    assert any(
        f"{read} validation and test forecasts read news from 20" in note for note in forecast.notes
    )


def test_a_folder_without_a_tokenizer_cannot_read_news(tmp_path):
    market = synthetic.headlines(150).market
    with pytest.raises(FincliError, match=r"no tokenizer\.json"):
        registry.fit("msjd", market, split(market), QUICK | {"backbone": save(tmp_path / "lm")})


def test_a_model_that_reads_no_news_says_so():
    market = synthetic.headlines(150).market
    assert (
        "garch does not read the news." in registry.forecast("garch", market, split(market)).notes
    )


def test_log_mel_equals_that_of_transformers():
    signal = np.random.default_rng(0).normal(size=3000)
    bands = audio_utils.mel_filter_bank(201, 40, 0, 8000, 16_000, "slaney", "slaney")
    window = audio_utils.window_function(400, "hann")
    theirs = audio_utils.spectrogram(
        signal, window, 400, 160, power=2.0, center=False, mel_filters=bands, log_mel="log10"
    )
    np.testing.assert_allclose(audio.log_mel(signal), theirs.T, atol=1e-4)


def test_a_recording_sounds_the_same_at_any_rate_volume_and_format(tmp_path):
    def tone(name, rate, hertz, volume, channels):
        wave = volume * np.sin(2 * np.pi * hertz * np.arange(rate) / rate)
        soundfile.write(tmp_path / name, np.tile(wave[:, None], channels), rate)
        return str(tmp_path / name)

    files = [tone("a.wav", 16_000, 1000, 0.5, 1), tone("b.mp3", 44_100, 1000, 0.1, 2)]
    files.append(tone("c.flac", 8000, 3000, 0.5, 1))
    # On the Slaney scale 1 and 3 kHz are 15 and 31 of 45.2 mels, in 41 steps.
    assert audio.LogMel(1)(files)[:, : audio.MELS].argmax(1).tolist() == [13, 13, 27]


@pytest.mark.parametrize(("content", "fix"), [(b"not audio", "Convert it"), (None, "no sound")])
def test_a_bad_recording_is_named(tmp_path, content, fix):
    file = tmp_path / "call.wav"
    file.write_bytes(content) if content else soundfile.write(file, np.zeros(10), 16_000)
    with pytest.raises(FincliError, match=rf"call\.wav.*{fix}"):
        audio.LogMel(1)([str(file)])


def test_components_are_white_and_the_ridge_needs_evidence():
    rng = np.random.default_rng(0)
    inputs = rng.normal(size=(3000, 6)) @ rng.normal(size=(6, 50))
    inputs -= inputs.mean(0)
    signal, noise = 0.3 * inputs[:, 0] / inputs[:, 0].std(), rng.normal(size=3000)
    components, weights = components_and_ridge(inputs, signal + noise, 8)
    np.testing.assert_allclose(
        np.cov(inputs @ components, rowvar=False, ddof=0), np.diag([1] * 6 + [0] * 2), atol=1e-9
    )
    assert np.corrcoef(inputs @ weights, signal)[0, 1] > 0.97
    assert not components_and_ridge(inputs, noise, 8)[1].any()


@pytest.mark.parametrize(("first", "validation"), [(0, 700), (600, 700), (700, 777), (800, 700)])
def test_training_runs_on_to_reach_news_that_begins_late(first, validation):
    by_asset = frames(1000)
    days = by_asset["SIM1"].index[first:].strftime("%Y-%m-%d")
    market = with_news(by_asset, [("SIM1", day, "news") for day in days])
    assert split(market)[1:] == (slice(validation, 800), slice(800, 1000))
