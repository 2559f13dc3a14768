from dataclasses import replace

import numpy as np
import pytest

from oacbm_mm.explain.terminal import photo_summary


def test_reasons_are_ranked_by_evidence_and_worded_truly(small):
    rule = replace(small().rule, ordinary=[0.9, 0.6, 0], threshold=3.0)
    explanation = small(rule=rule, scores=[1, 0.1, 0], doubtful_parts=("wheel",))
    assert photo_summary(explanation).splitlines()[:7] == [
        "photos/van.jpg: None of these. The nearest is van (94%)",
        "  Familiarity 2.40 is below the threshold of 3.00.",
        "   +0.50  no spoked wheel  score 0.10  at (150, 524), map not to be trusted",
        "   +0.20  wheel: black     score 1.00  at (150, 524), map not to be trusted",
        "   +0.00  1 other concept",
        "   +1.70  baseline",
        "   +2.40  in all: the logit of van",
    ]


def test_a_near_miss_shows_figures_that_differ(small):
    summary = photo_summary(small(rule=replace(small().rule, threshold=2.2504)))
    assert "2.2500 is below the threshold of 2.2504" in summary
    assert "Familiarity" not in photo_summary(small())


def test_figures_add_up_as_printed(many):
    for explanation in many(20, concepts=12, parts=1):
        lines = photo_summary(explanation).splitlines()[1:]
        *terms, total = (round(100 * float(line.split()[0])) for line in lines)
        assert sum(terms) == total == round(100 * explanation.logit)
        exact = [reason.evidence for reason in explanation.reasons()[:5]]
        assert terms[: len(exact)] == pytest.approx(100 * np.array(exact), abs=1)


def test_grounding_lists_scores(small):
    lines = photo_summary(small(rule=None, scores=[0.2, 0.9, 0.4])).splitlines()
    assert lines[:2] == ["photos/van.jpg", "  wheel: spoked       score 0.90  at (150, 524)"]


def test_every_object_is_listed(scene):
    assert photo_summary(scene()).splitlines()[-3:] == [
        "  2 objects:",
        "    1. box 50 150 150 250   car (97%)",
        "    2. box 550 450 650 550  van (84%), shown above",
    ]
    assert "150 250   wheel: spoked 1.00" in photo_summary(scene(rule=None))


def test_an_empty_scene_is_not_said_to_be_unfamiliar(small):
    summary = photo_summary(small(rule=replace(small().rule, threshold=0), empty=True, objects=()))
    assert "None of these" in summary and "No object" in summary and "Familiarity" not in summary
