import copy
import threading
import time

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from oacbm_mm.concepts import read_tree
from oacbm_mm.concepts.tree import ConceptTree, Row
from oacbm_mm.models import LlamaConceptEncoder
from oacbm_mm.models.text_encoders import encoders
from oacbm_mm.models.text_encoders.phrases import alignment_phrases
from oacbm_mm.models.text_encoders.text_bank import PROMPTS, TextBank
from oacbm_mm.towers import Weights

TREE = ConceptTree(
    [
        Row("car", "wheel", "black"),
        Row("car", "door", "glossy"),
        Row("7.Bus (vehicle)", "wheel", "glossy", split="unseen"),
        Row("pottedplant", "leg", "long", split="unseen"),
        Row("door", "wheel", "black", split="unseen"),
        Row("car", "roof", "very " * 40 + "flat"),
    ]
)


@pytest.fixture
def aligned(tiny_towers, tmp_path, monkeypatch):
    monkeypatch.setenv("OACBM_CACHE", str(tmp_path))
    towers = dict(pretrained=str(tiny_towers["llama"]), align=str(tiny_towers["siglip"]))
    return lambda **more: LlamaConceptEncoder(**towers, phrases=150, **more)


def test_the_phrases_repeat_and_do_not_depend_on_the_unseen_rows():
    phrases = alignment_phrases(TREE, PROMPTS, 1500)
    assert len(set(phrases)) == 1500 and phrases[:50] == alignment_phrases(TREE, PROMPTS, 50)
    assert phrases == alignment_phrases(ConceptTree(TREE.seen().rows), PROMPTS, 1500)
    assert {"wheel: black", "door: glossy"} <= set(phrases)


def test_the_unseen_rows_of_a_shipped_tree_stay_out_of_its_own_phrases():
    tree = read_tree("oacbm_mm::partattrimagenet")
    unseen = {
        one.name for one, is_unseen in zip(tree.concepts, tree.unseen, strict=True) if is_unseen
    }
    made = unseen.intersection(alignment_phrases(tree, PROMPTS, 1500))  # Words recombine by chance.
    assert len(made) < 0.05 * len(unseen)


def test_an_aligned_llama_is_fitted_once_and_travels_in_the_state_dict(aligned, monkeypatch):
    bank = TextBank(encoder := aligned())
    ours, theirs = bank(TREE).concepts, TextBank(encoder.teacher)(TREE).concepts
    centre = theirs.mean(dim=0)
    assert F.cosine_similarity(ours - centre, theirs - centre)[:2].min() > 0.3
    assert not list(bank.parameters())

    monkeypatch.delattr(Weights, "tensor_files")  # From here on, no model can be loaded.
    assert_close(TextBank(aligned())(TREE).concepts, ours)
    monkeypatch.delattr("oacbm_mm.models.text_encoders.alignment.Alignment.fit")
    (loaded := TextBank(aligned())).load_state_dict(copy.deepcopy(bank.state_dict()))
    assert_close(loaded(TREE).concepts, ours)


def test_a_text_s_layers_do_not_depend_on_its_batch(aligned):
    encoder, texts = aligned(), ["wing", "tail: long and forked"]
    singly = torch.cat([encoder.encode([text]) for text in texts])
    assert singly.shape == (2, encoder.raw_channels)
    assert_close(encoder.encode(texts), singly)


def test_one_rank_loads_the_language_model_and_on_the_chosen_device(aligned, monkeypatch):
    ranks, load, loads = [aligned(device="cpu").to("meta") for _ in range(3)], aligned()._load, []
    monkeypatch.setattr(encoders, "is_distributed", lambda: True)
    monkeypatch.setattr(
        LlamaConceptEncoder, "_load", lambda _: time.sleep(0.1) or loads.append(load()) or loads[-1]
    )
    threads = [threading.Thread(target=one.encode_ensembles, args=([("wing",)],)) for one in ranks]
    for step in (threading.Thread.start, threading.Thread.join):
        for thread in threads:
            step(thread)
    assert [one.device.type for one in loads] == ["cpu"]
