from dataclasses import replace

import numpy as np
import pytest

from oacbm_mm.explain.terminal import note_lines, photo_summary


def test_reasons_are_ranked_by_evidence_and_worded_truly(small):
    rule = replace(small().rule, ordinary=[0.9, 0.6, 0], threshold=2.0)
    explanation = small(rule=rule, scores=[1, 0.1, 0], doubtful_parts=("wheel",))
    assert photo_summary(explanation).splitlines()[:7] == [
        "photos/van.jpg: van (94%)",
        "  Familiarity 2.40 reaches the threshold of 2.00.",
        "   +0.50  no spoked wheel  score 0.10  at (150, 524), map not to be trusted",
        "   +0.20  wheel: black     score 1.00  at (150, 524), map not to be trusted",
        "   +0.00  1 other concept",
        "   +1.70  baseline",
        "   +2.40  in all: the logit of van",
    ]


def test_an_unknown_photo_gets_no_probability_and_no_reasons(small):
    assert photo_summary(small(rule=replace(small().rule, threshold=3.0))).splitlines() == [
        "photos/van.jpg: None of these. The nearest is van",
        "  Familiarity 2.25 is below the threshold of 3.00.",
        "  No reason is given: the scores of a photo that is none of the classes mean little.",
    ]


def test_with_nothing_readable_it_says_so_and_still_adds_up(small):
    assert photo_summary(small(readable=[False] * 3)).splitlines()[1:4] == [
        "  No reason can be given: the model can read none of its concepts.",
        "   +1.75  3 concepts",
        "   +0.50  baseline",
    ]


def test_a_long_note_is_wrapped():
    note = "Zero-shot: " + "; ".join(f"door: red, number {n}" for n in range(12))
    [text] = note_lines([note])
    assert max(map(len, text.splitlines())) <= 100 and text.split()[1:] == note.split()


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


def test_grounding_words_each_score_and_lists_the_unreadable_last(small):
    changes = dict(scores=[0.95, 0.9, 0.1], visibility=np.array([1, 0.1]), readable=[0, 1, 1])
    assert photo_summary(small(rule=None, **changes)).splitlines() == [
        "photos/van.jpg",
        "  wheel: spoked                                               score 0.90  at (150, 524)",
        '  side door: not found on this object (looked for "sliding")  score 0.10',
        '  cannot be read: "wheel: black"',
        "  Note: Not found on this object: side door.",
    ]


def test_every_object_is_listed(scene):
    assert photo_summary(scene()).splitlines()[-3:] == [
        "  2 objects:",
        "    1. box 50 150 150 250   car (97%)",
        "    2. box 550 450 650 550  van (84%), shown above",
    ]
    assert "150 250   wheel: spoked  score 1.00" in photo_summary(scene(rule=None))


def test_an_empty_scene_is_not_said_to_be_unfamiliar(small):
    summary = photo_summary(small(rule=replace(small().rule, threshold=0), empty=True, objects=()))
    assert "None of these" in summary and "No object" in summary and "Familiarity" not in summary
