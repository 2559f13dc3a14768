"""Each check passes an honest model, and flags one that was built to cheat at it."""

from dataclasses import replace

import pytest

from oacbm_mm.apis.audit import run_checks
from tests.evaluation.faithfulness import toys

TRAIN, TEST = toys.scenes(64, seed=1), toys.scenes(32)
CHEATS = {
    "sparsity": toys.NamesRandomDirections,
    "locality": toys.ReadsTheWholeObject,
    "object_consistency": toys.ReadsTheBackground,
    "corrections": toys.MisnamesItsConcepts,
    "deletion": toys.BypassesTheBottleneck,
    "reasons": toys.MisnamesItsConcepts,
    "calibration": toys.DoubtsItself,
}


def check(name, model, test=TEST):
    return run_checks(model(), TRAIN, test, test, [name])[name]


@pytest.mark.parametrize("name", CHEATS)
def test_honest_passes_and_cheat_is_flagged(name):
    assert check(name, toys.Honest)["passed"] is True
    assert check(name, CHEATS[name])["passed"] is False


@pytest.mark.parametrize("name", list(CHEATS)[1:])
def test_accuracy_alone_does_not_show_the_cheat(name):
    assert check("deletion", CHEATS[name])["top"][0] == 100


def test_locality_counts_two_parts_a_photo_and_no_ties():
    honest = check("locality", toys.Honest)
    assert (honest["share"], honest["trials"]) == (100, 2 * len(TEST))
    assert check("locality", toys.ReadsTheBackground)["share"] == 0


def test_activation_outside_the_object():
    honest = check("object_consistency", toys.Honest)["outside"]
    assert honest["original"] == honest["background"] == honest["widened"] == 0
    assert honest["pasted"] > 30  # It has no object mask, so it answers to the neighbour too.
    cheat = check("object_consistency", toys.ReadsTheBackground)
    assert cheat["outside"]["original"] == 100
    assert cheat["accuracy"]["background"] == 0


@pytest.mark.parametrize("name", ["locality", "object_consistency"])
def test_photos_without_regions_are_skipped_and_not_passed(name):
    bare = [replace(scene, object=None, parts={}) for scene in TEST]
    assert check(name, toys.Honest, bare).keys() == {"skipped"}
