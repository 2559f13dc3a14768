"""One account of each concept: its score, visibility and words agree in every output."""

from dataclasses import replace

import numpy as np
import pytest

from oacbm_mm.explain.coco import photo_record
from oacbm_mm.explain.terminal import photo_summary


def check_concepts(explanation, entry):
    for k, (concept, said) in enumerate(
        zip(explanation.tree.concepts, entry["concepts"], strict=True)
    ):
        score, state, text = said["score"], said["state"], explanation.text(k)
        assert said["visible"] or score < 0.5
        assert (state == "unreadable") == (not said["readable"]) == ("cannot be read" in text)
        assert (state == "present") == (said["readable"] and score >= 0.6)
        assert (state == "present") == text.startswith(concept.name) or not concept.attribute
        assert (state == "present") == (text == concept.name)
        assert (state == "not found") == (said["readable"] and not said["visible"])
        assert ("on this object" in text) == (state == "not found" and explanation.rule is None)
        assert state != "absent" or score < 0.4
        assert state != "not found" or concept.part in explanation.photo_notes[-1]


def check_reasons(explanation, entry):
    summary = photo_summary(explanation)
    assert bool(entry["reasons"]) != bool(entry["no_reason"])
    assert (entry["no_reason"] or "") in summary
    assert not entry["unknown"] or not (entry["reasons"] or "%" in summary)
    for reason in entry["reasons"]:
        said, k = entry["concepts"][reason["concept"]], reason["concept"]
        assert said["readable"] and reason["evidence"] == said["evidence"] > 0
        assert reason["text"] == explanation.text(k) and reason["text"] in summary
        assert reason["state"] == said["state"] and reason["absent"] == (said["score"] < 0.5)
        lower = said["score"] < explanation.rule.ordinary[k]
        assert reason["state"] == "unsure" or reason["absent"] == lower


@pytest.mark.parametrize("seed", range(60))
def test_every_output_gives_one_account(contrary, seed):
    explanation, rng = contrary(seed), np.random.default_rng(seed)
    for _ in range(4):
        entry = explanation.to_json()
        check_concepts(explanation, entry)
        if explanation.rule:
            check_reasons(explanation, entry)
        [[_, *pieces]] = photo_record(explanation, False)["objects"]
        visible = {said["part"] for said in entry["concepts"] if said["visible"]}
        assert {piece["category"]["name"] for piece in pieces} <= visible
        name = rng.choice([concept.name for concept in explanation.tree.concepts])
        explanation = explanation.set_concept(name, rng.choice([0, 0.45, 0.5, 1]))


def test_a_trace_of_a_concept_is_no_reason(small):
    rule = replace(small().rule, ordinary=[0.1, 0, 0.1])
    explanation = small(rule=rule, scores=[0.3, 0, 0])
    assert explanation.evidence()[0] > 0 and explanation.text(0) == "no black wheel"
    assert explanation.reasons() == [] and "no concept speaks" in explanation.no_reason


def test_a_correction_finds_a_part_but_not_its_place_and_can_be_undone(small):
    missing = small(visibility=np.array([1, 0.1]), scores=[1, 0, 0.1])
    corrected = missing.set_concept("side door: sliding", 1)
    assert corrected.states[2] == "present" and corrected.visible[2] and not corrected.located[2]
    assert not corrected.notes
    assert corrected.set_concept("side door: sliding", 0).states == missing.states
