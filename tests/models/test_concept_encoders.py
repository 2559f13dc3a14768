import gc
import weakref

import pytest
import torch
from mmpretrain.registry import MODELS as MMPRETRAIN_MODELS
from mmseg.registry import MODELS as MMSEG_MODELS
from torch.testing import assert_close

from oacbm_mm.errors import UserError
from oacbm_mm.models import LlamaConceptEncoder, TowerTextEncoder
from oacbm_mm.towers import Weights
from tests import tiny

TEXTS = ["wing: blue", "wing: red", "tail: long, forked"]
KINDS = ["tower", "llm2clip", "learned"]


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    root = tmp_path_factory.mktemp("weights")
    names = ("siglip", "llama", "llm2clip")
    return {name: str(getattr(tiny, f"save_{name}")(root / name)) for name in names}


def build(kind, saved):
    if kind == "tower":
        return TowerTextEncoder(saved["siglip"])
    if kind == "llm2clip":
        return LlamaConceptEncoder(saved["llama"], adapter=saved["llm2clip"])
    return LlamaConceptEncoder(saved["llama"], out_channels=24)


@pytest.mark.parametrize("cls", [TowerTextEncoder, LlamaConceptEncoder])
def test_registered_in_both_stacks(cls):
    for registry in (MMSEG_MODELS, MMPRETRAIN_MODELS):
        assert registry.module_dict[cls.__name__] is cls


@pytest.mark.parametrize("kind", KINDS)
def test_the_language_model_is_frozen_unregistered_and_released(saved, kind):
    encoder = build(kind, saved).train()
    keys = list(encoder.state_dict())
    raw = encoder.encode(TEXTS)
    assert (raw.shape, raw.dtype, raw.requires_grad) == ((3, 32), torch.float32, False)
    assert torch.pdist(raw).min() > 0.1
    assert encoder(raw).shape == (3, encoder.out_channels)
    assert list(encoder.state_dict()) == keys
    assert bool(keys) == (kind == "learned")

    model = weakref.ref(encoder._loaded[0])
    encoder.release()
    gc.collect()
    assert model() is None
    assert_close(encoder.encode(TEXTS), raw)


@pytest.mark.parametrize("kind", KINDS)
def test_known_embeddings_need_no_weights(saved, kind, monkeypatch):
    monkeypatch.delattr(Weights, "tensor_files")
    monkeypatch.delattr(Weights, "tokenizer_folder")
    encoder = build(kind, saved)
    assert encoder.encode([]).shape == (0, 32)
    assert encoder(torch.ones(2, 32)).shape == (2, 24 if kind == "learned" else 32)


def test_the_learned_adapter_learns(saved):
    torch.manual_seed(0)
    encoder = build("learned", saved)
    raw, target = encoder.encode(TEXTS), torch.randn(3, 24)
    optimizer = torch.optim.Adam(encoder.parameters(), lr=0.02)
    for _ in range(60):
        optimizer.zero_grad()
        loss = (encoder(raw) - target).square().mean()
        loss.backward()
        optimizer.step()
    assert loss < 0.05


def test_the_fingerprint_follows_the_frozen_part_only(saved, tmp_path):
    llama = saved["llama"]
    encoders = [
        *(build(kind, saved) for kind in KINDS),
        TowerTextEncoder(tiny.save_siglip(tmp_path / "siglip", seed=1)),
        LlamaConceptEncoder(tiny.save_llama(tmp_path / "llama", seed=1), out_channels=24),
        LlamaConceptEncoder(llama, adapter=tiny.save_llm2clip(tmp_path / "adapter", seed=1)),
        LlamaConceptEncoder(llama, out_channels=24, dtype="bfloat16"),
    ]
    assert len({encoder.fingerprint for encoder in encoders}) == len(encoders)
    assert LlamaConceptEncoder(llama, out_channels=8).fingerprint == encoders[2].fingerprint
    assert [(one["name"], one["revision"]) for one in encoders[1].sources] == [
        (llama, None),
        (saved["llm2clip"], None),
    ]


def test_mistakes_in_the_config_are_named(saved):
    llama, siglip, llm2clip = saved["llama"], saved["siglip"], saved["llm2clip"]
    for options, cause in [
        (dict(pretrained=llama), "needs either"),
        (dict(pretrained=llama, adapter=llm2clip, align=siglip), "needs either"),
        (dict(pretrained=llama, align=siglip, out_channels=8), "gives 32"),
        (dict(pretrained=llama, align=siglip, device="cuda:99"), "device='cuda:99'"),
        (dict(pretrained=siglip, out_channels=8), "pretrained=.*type 'siglip'"),
        (dict(pretrained=llama, adapter=siglip), "adapter=.*type 'siglip'"),
        (dict(pretrained=llama, adapter=llm2clip, out_channels=8), "gives 32"),
        (dict(pretrained=llama, out_channels=8, dtype="int4"), "dtype='int4'"),
    ]:
        with pytest.raises(UserError, match=cause):
            LlamaConceptEncoder(**options)
    with pytest.raises(UserError, match="Use LlamaConceptEncoder"):
        TowerTextEncoder(llm2clip)


@pytest.mark.slow
def test_a_real_llama_reads_both_ways_and_ignores_padding():
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    encoder = LlamaConceptEncoder(name, out_channels=64, dtype="float32")
    texts = ["wing: bright red feathers", "wing: crimson plumage", "wheel: black rubber tyre"]
    raw = encoder.encode(texts)
    assert raw.shape == (3, 576) and encoder(raw).shape == (3, 64)
    assert len(encoder.sources[0]["revision"]) == 40
    singly = torch.cat([encoder.encode([text]) for text in texts])
    assert_close(singly, raw, atol=1e-3, rtol=1e-3)
    assert torch.pdist(raw).min() > 1

    [tower] = encoder._loaded
    assert tower.tokenizer.decode(tower.tokenize("wing")) == "<|im_start|>user\nwing<|im_end|>"
    red, blue = (tower.states([tower.tokenize(text)])[0] for text in ("a red", "a blue"))
    assert (red - blue)[0, len(tower.header)].abs().max() > 1e-2
