import json
import shutil
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import MagicMock

import open_clip
import pytest
import torch
import transformers
from huggingface_hub import constants, errors
from safetensors.torch import load_file, save_file
from torch.testing import assert_close

from oacbm_mm.errors import UserError
from oacbm_mm.towers import load_text_tower, load_vision_tower, resolve
from oacbm_mm.towers import weights as module
from tests import tiny
from tests.damage import flip_a_weight

COMMIT = "1234567890" * 4
PIXELS = torch.linspace(0, 1, 3 * 32 * 32).view(1, 3, 32, 32)


@pytest.fixture(autouse=True)
def hub(tmp_path, monkeypatch):
    """An empty cache, and a stand-in for the hub that serves the folders in `repos`."""
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setenv("OACBM_CACHE", str(tmp_path / "cache"))
    state = SimpleNamespace(repos={}, asked=[])

    def download(repo, filename, revision=None):
        state.asked.append(filename)
        if repo not in state.repos:
            raise errors.LocalEntryNotFoundError("no connection")
        if not (state.repos[repo] / filename).is_file():
            raise errors.RemoteEntryNotFoundError("404", response=MagicMock())
        root = tmp_path / "hub" / f"models--{repo.replace('/', '--')}"
        (root / "snapshots" / COMMIT).mkdir(parents=True, exist_ok=True)
        (root / "refs").mkdir(exist_ok=True)
        (root / "refs" / "main").write_text(COMMIT)
        return shutil.copy(state.repos[repo] / filename, root / "snapshots" / COMMIT)

    def snapshot(repo, revision, allow_patterns):
        for path in state.repos[repo].iterdir():
            if path.name in allow_patterns:
                download(repo, path.name)

    monkeypatch.setattr(module, "hf_hub_download", download)
    monkeypatch.setattr(module, "snapshot_download", snapshot)
    return state


@pytest.fixture
def folder(checkpoint, tmp_path):
    return Path(shutil.copytree(checkpoint("siglip").folder, tmp_path / "copy"))


def assert_same_tower(first, second):
    assert_close(load_vision_tower(first)(PIXELS), load_vision_tower(second)(PIXELS))


def test_a_local_fingerprint_follows_content_and_not_place(checkpoint, folder, tmp_path):
    original = checkpoint("siglip")
    assert original.revision is None
    (folder / "._config.json").write_bytes(b"left by a file manager")
    assert resolve(folder).fingerprint == original.fingerprint
    assert resolve(tiny.save_siglip(tmp_path / "other", seed=1)).fingerprint != original.fingerprint
    (folder / "preprocessor_config.json").write_text("{}")
    assert resolve(folder).fingerprint != original.fingerprint


def test_a_large_file_is_hashed_again_only_when_it_changes(folder, monkeypatch):
    monkeypatch.setattr(module, "_LARGE", 0)
    first = resolve(folder).fingerprint
    with monkeypatch.context() as patch:
        patch.setattr(module, "progress", None)  # Hashing would now fail.
        assert resolve(folder).fingerprint == first
    tiny.save_siglip(folder, seed=1)
    assert resolve(folder).fingerprint != first


def test_the_hub_is_asked_only_for_what_is_needed_and_only_once(hub, folder):
    hub.repos["maker/tower"] = folder
    weights = resolve("maker/tower")
    assert (weights.revision, weights.fingerprint) == (COMMIT, f"maker/tower@{COMMIT}")
    assert hub.asked == ["config.json"]
    load_vision_tower(weights)
    assert hub.asked[1:3] == ["preprocessor_config.json", "model.safetensors"]
    load_text_tower(weights)
    hub.asked.clear()
    for revision in (None, COMMIT):
        assert_same_tower(resolve("maker/tower", revision), resolve(folder))
        load_text_tower(resolve("maker/tower", revision))
    assert hub.asked == []


@pytest.mark.parametrize(
    ("name", "advice"),
    [
        ("maker/absent", "HF_HUB_OFFLINE.*hf download maker/absent"),
        ("./no/such/folder", "Check the path"),
        ("open_clip:local-dir:absent", "no folder absent"),
        ("open_clip:ViT-Z/openai", "no architecture 'ViT-Z'"),
        ("open_clip:ViT-B-16/mistyped", "laion2b_s34b_b88k"),
        ("open_clip:ViT-B-16", "laion2b_s34b_b88k"),
        (__file__, "Name the folder"),
        (Path(__file__).parent, "no config.json"),
    ],
)
def test_weights_that_cannot_be_had_say_what_to_do(name, advice):
    with pytest.raises(UserError, match=advice):
        resolve(name)


def test_weights_that_were_downloaded_by_commit_are_found_offline_by_name(hub, folder, tmp_path):
    hub.repos["a/b"] = folder
    pinned = resolve("a/b", COMMIT)
    load_vision_tower(pinned)
    shutil.rmtree(tmp_path / "hub/models--a--b/refs")  # The hub's client writes none for a commit.
    hub.repos.clear()
    assert_same_tower(resolve("a/b"), pinned)
    assert load_text_tower(resolve("a/b")).encode(["wing"]).any()
    with pytest.raises(UserError, match="not in the cache"):
        resolve("a/b", "0" * 40)


def test_gated_weights_say_how_to_get_access(monkeypatch):
    gated = errors.GatedRepoError("403", response=MagicMock())
    monkeypatch.setattr(module, "hf_hub_download", MagicMock(side_effect=gated))
    with pytest.raises(UserError, match=r"huggingface.co/maker/llama.*hf auth login"):
        resolve("maker/llama")


@pytest.mark.parametrize("misshapen", [False, True])
@pytest.mark.parametrize(
    ("family", "key"),
    [("siglip", "vision_model.post_layernorm.bias"), ("open_clip", "visual.ln_post.bias")],
)
def test_a_missing_tensor_is_an_error(checkpoint, tmp_path, family, key, misshapen):
    original = checkpoint(family)
    copy = Path(shutil.copytree(original.folder, tmp_path / "copy"))
    [path] = original.folder.glob("*.safetensors")
    tensors = load_file(path)
    del tensors[key]
    save_file(tensors | ({key: torch.zeros(3)} if misshapen else {}), copy / path.name)
    with pytest.raises(UserError, match=f"lacks 1 tensors.*{key.partition('.')[2]}"):
        load_vision_tower(resolve(original.name.replace(str(original.folder), str(copy))))


@pytest.mark.parametrize("filename", ["model.safetensors", "config.json"])
def test_a_truncated_file_is_named(folder, filename):
    (folder / filename).write_bytes((folder / filename).read_bytes()[:100])
    with pytest.raises(UserError, match=r"copy.*Download or save it again"):
        load_vision_tower(resolve(folder))


def test_weights_are_not_blamed_for_a_lack_of_memory(folder, monkeypatch):
    load = classmethod(lambda *_, **__: torch.empty(2**60))
    monkeypatch.setattr(transformers.PreTrainedModel, "from_pretrained", load)
    with pytest.raises(UserError, match="ran out of memory"):
        load_vision_tower(resolve(folder))


def test_a_hub_that_cannot_be_reached_is_not_called_offline(monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    with pytest.raises(UserError, match=r"could not be downloaded \(no connection"):
        resolve("maker/absent")


def test_shards_load(checkpoint, hub, folder):
    (folder / "model.safetensors").unlink()
    model = transformers.SiglipModel.from_pretrained(checkpoint("siglip").folder)
    model.save_pretrained(folder, max_shard_size="100KB")
    hub.repos["maker/sharded"] = folder
    assert len(resolve("maker/sharded").tensor_files()) > 1
    assert_same_tower(resolve("maker/sharded"), checkpoint("siglip"))


def test_a_pickle_loads_only_if_it_holds_nothing_but_tensors(checkpoint, folder):
    tensors = load_file(checkpoint("siglip").folder / "model.safetensors")
    (folder / "model.safetensors").unlink()
    torch.save(tensors, folder / "pytorch_model.bin")
    assert_same_tower(resolve(folder), checkpoint("siglip"))
    flip_a_weight(folder / "pytorch_model.bin")
    names = folder, f"open_clip:ViT-B-16/{folder}/pytorch_model.bin"
    for name in names:
        with pytest.raises(UserError, match="does not match its checksums"):
            load_vision_tower(resolve(name))
    torch.save(tensors | {"extra": SimpleNamespace()}, folder / "pytorch_model.bin")
    for name in names:
        with pytest.raises(UserError, match="pickled code is never run"):
            load_vision_tower(resolve(name))


def test_every_open_clip_name_gives_the_same_tower(checkpoint, hub, tmp_path, monkeypatch):
    local = checkpoint("open_clip")
    saved = json.loads((local.folder / "open_clip_config.json").read_text())
    # As with OpenAI's weights, only the tag knows of QuickGELU.
    built_in = dict(saved["model_cfg"], quick_gelu=False)
    tag = dict(saved["preprocess_cfg"], hf_hub="maker/tiny/", quick_gelu=True)
    monkeypatch.setitem(open_clip.factory._MODEL_CONFIGS, "Tiny", built_in)
    monkeypatch.setitem(open_clip.pretrained._PRETRAINED, "Tiny", {"web": tag})
    hub.repos["maker/tiny"] = local.folder
    for name in ("open_clip:Tiny/web", "open_clip:hf-hub:maker/tiny"):
        assert resolve(name).fingerprint == f"{name}@{COMMIT}"
        assert_same_tower(resolve(name), local)

    tensors = load_file(local.folder / "open_clip_model.safetensors")
    state = {f"module.{key}": value for key, value in tensors.items()}
    torch.save({"epoch": 3, "state_dict": state}, tmp_path / "epoch_3.pt")
    trained = resolve(f"open_clip:Tiny/{tmp_path}/epoch_3.pt")
    assert trained.fingerprint.startswith("Tiny@sha256:")
    assert_close(load_vision_tower(trained).model.proj, tensors["visual.proj"])
