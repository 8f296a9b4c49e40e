import huggingface_hub
import pytest
import torch
import transformers

from fincli.data.splits import split
from fincli.errors import FincliError
from fincli.models import registry, sources
from fincli.models.backbone import Backbone
from fincli.models.training import learned, seeded
from tests.models.cases import QUICK, assert_same, market_of

CPU = torch.device("cpu")
SIZES = {"vocab_size": 10, "hidden_size": 16, "num_hidden_layers": 3, "num_attention_heads": 4}
FAMILIES = {
    "gpt2": {},
    "llama": {"intermediate_size": 32, "num_key_value_heads": 2},
    "gpt_neox": {"intermediate_size": 32},
}


def save(folder, family="gpt2", seed=0, **sizes):
    sizes = SIZES | FAMILIES.get(family, {}) | sizes
    config = transformers.AutoConfig.for_model(family, initializer_range=0.3, **sizes)
    with seeded(seed, CPU):
        transformers.AutoModel.from_config(config).save_pretrained(folder)
    return str(folder)


def stock(folder, embeddings, layers=2):
    """The same blocks through transformers alone."""
    model = transformers.AutoModel.from_pretrained(
        folder, num_hidden_layers=layers, attn_implementation="eager"
    )
    return model, lambda: model(inputs_embeds=embeddings).last_hidden_state[:, -1]


def embeddings(width=16):
    return torch.randn(2, 6, width, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize("family", FAMILIES)
def test_at_gain_one_it_is_the_stock_model_with_only_norms_trained(tmp_path, family):
    folder, given = save(tmp_path, family), embeddings()
    backbone = Backbone(folder, layers=2, tokens=6).train()
    expected = stock(folder, given)[1]()
    torch.testing.assert_close(backbone(given, torch.ones(2, 6)), expected, atol=1e-4, rtol=0)
    assert not torch.allclose(backbone(given, torch.full((2, 6), 2.0)), expected, atol=1e-3)
    assert len(learned(backbone)) >= 5
    assert all("ln_" in name or "norm" in name for name in learned(backbone))


@torch.no_grad()
def test_the_gain_multiplies_the_queries_in_every_layer(tmp_path):
    folder, given = save(tmp_path, "llama"), embeddings()
    gain = torch.linspace(0.5, 2, 12).view(2, 6)
    model, run = stock(folder, given)
    for layer in model.layers:
        layer.self_attn.q_proj.register_forward_hook(lambda _, __, out: out * gain[..., None])
    torch.testing.assert_close(Backbone(folder, 2, 6)(given, gain), run(), atol=1e-4, rtol=0)


def test_a_folder_serves_a_fit_and_new_weights_in_it_are_not_mistaken_for_the_old(tmp_path):
    market = market_of()
    params = QUICK | {"backbone": save(tmp_path / "lm"), "layers": "none"}
    first = registry.forecast("msjd", market, split(market), params)
    assert "3 layers of" in first.notes[0]
    restored = registry.fit("msjd", market, split(market), params)
    assert_same(restored.forecast(market, slice(280, 400)), first)
    save(tmp_path / "lm", seed=1)
    assert (registry.forecast("msjd", market, split(market), params).std != first.std).all()


def test_unusable_folders_are_refused_with_the_way_out(tmp_path):
    def refused(folder, cause, tokens=6):
        with pytest.raises(FincliError, match=f"{cause}.*--param backbone=small"):
            Backbone(str(folder), 2, tokens)

    refused(tmp_path, "no config.json")
    refused(save(tmp_path / "bert", "bert", intermediate_size=8), "no causal attention")
    refused(save(tmp_path / "short", n_positions=4), "fewer than the 6 tokens")
    save(tmp_path / "cut", num_hidden_layers=1)
    transformers.GPT2Config(**SIZES).save_pretrained(tmp_path / "cut")
    refused(tmp_path / "cut", "its files lack h.1")
    (tmp_path / "cut" / "model.safetensors").write_bytes(b"damaged")
    refused(tmp_path / "cut", "Cannot load the backbone")


def test_offline_the_default_is_refused_and_nothing_takes_its_place(tmp_path, monkeypatch, home):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "empty"))
    market = market_of()
    with pytest.raises(FincliError, match=r"'distilbert/distilgpt2'.*--param backbone=small"):
        registry.forecast("msjd", market, split(market))
    assert not home.exists()


def test_the_default_backbone_trains_and_forecasts_without_look_ahead():
    name = registry.settings("msjd").backbone
    try:
        sources.folder(name)
    except FincliError as error:
        pytest.skip(str(error))
    market = market_of(150)
    predictor = registry.fit("msjd", market, split(market), QUICK | {"backbone": name})
    assert predictor.network.implicit.backbone.width == 768
    assert sum(array.nbytes for array in predictor.state.arrays.values()) < 1e6
    whole = predictor.forecast(market, slice(130, 150))
    part = predictor.forecast(market.head(142), slice(141, 142))
    assert_same(part, whole.between(part.times[0], part.times[0]))
