from collections import Counter
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch

from oacbm_mm.concepts.tree import ConceptTree, Row
from oacbm_mm.evaluation.faithfulness.on_colours import BIRD_PARTS, paint, within_species
from oacbm_mm.evaluation.faithfulness.on_scores import Answers, answers
from oacbm_mm.evaluation.faithfulness.paint import PAINTS
from oacbm_mm.evaluation.faithfulness.scenes import Scene
from tests.evaluation.faithfulness import toys

SCENES, SHOWN = toys.coloured_scenes(32)
USUAL = SCENES[: toys.CLASSES]


def test_paint_passes_a_model_that_looks_and_flags_one_that_recites():
    honest, cheat = paint(toys.ReadsColours(), USUAL), paint(toys.RecitesColours(), USUAL)
    assert (honest["passed"], honest["share"], honest["trials"]) == (True, 100, len(USUAL))
    assert (cheat["passed"], cheat["share"]) == (False, 0)  # No class is painted its own colour.
    assert list(honest["by_paint"]) == ["blue", "red", "yellow", "green"]


class Watcher:
    """Notes each trial. Part n is column n of the photo, and all scores are fixed."""

    def __init__(self, parts, colours=tuple(PAINTS), scores=None):
        rows = [Row("", part, *colour.split("/")) for part in parts for colour in colours]
        self.tree, self.seen = ConceptTree([*rows, Row("thing", parts[0], "round")]), []
        self.scores = torch.zeros(len(self.tree.concepts))
        for name, score in (scores or {}).items():
            self.scores[[concept.name for concept in self.tree.concepts].index(name)] = score

    def scene(self, parts=None):
        columns = torch.eye(len(self.tree.parts), dtype=torch.bool)[:, None]
        regions = {n: columns[n] for n in parts or range(len(columns))}
        return Scene(torch.zeros(3, 1, len(columns)), 0, None, regions, self.scores)

    def read(self, photos, edited=False):
        assert edited
        names = {rgb: name for name, rgb in PAINTS.items()}
        for photo in photos:
            (part,) = photo[0, 0].nonzero()[:, 0]
            self.seen.append((self.tree.parts[part], names[tuple(photo[:, 0, part].tolist())]))
        return SimpleNamespace(scores=self.scores.expand(len(photos), -1))


def test_trials_are_spread_evenly_over_a_birds_five_parts_and_the_paints():
    model = Watcher(("beak", *BIRD_PARTS), scores={"belly: red": 0.1, "wing: red": 0.1})
    result = paint(model, [model.scene()] * 50)
    assert Counter(model.seen) == {(part, name): 2 for part in BIRD_PARTS for name in PAINTS}
    assert [len(set(some)) for some in zip(*model.seen[:3], strict=True)] == [3, 3]
    assert result["share"] == 8  # 2 of 25 pairs. Three parts have only ties.
    assert result["by_part"] == dict(belly=20, breast=0, back=0, wing=20, crown=0)
    assert result["by_paint"] == dict(blue=0, red=40, yellow=0, green=0, white=0)


def test_other_trees_have_their_five_most_labelled_parts_painted():
    model = Watcher(("back", "a", "b", "c", "d", "e"), ("red", "black"))
    result = paint(model, [model.scene()] + [model.scene(range(1, 6))] * 9)
    assert result["by_part"].keys() == set("abcde")


def test_a_paint_competes_with_other_colours_of_its_facet_alone():
    colours = ("red/top", "crimson/top", "black/top", "spotted/top", "black below/under")
    scores = dict(zip(colours, (0.1, 0.3, 0.2, 0.9, 0.9), strict=True))
    scores = {f"tail: {name.split('/')[0]}": score for name, score in scores.items()}
    model = Watcher(["tail"], colours, scores)
    assert paint(model, [model.scene()])["share"] == 100


def test_a_keypoints_disc_is_painted_and_not_its_square():
    model = Watcher(["a", "b"], ("red", "black"))
    disc = torch.tensor([[False, True]])
    paint(model, [replace(model.scene([0]), discs={0: disc})])
    assert model.seen == [("b", "red")]
    assert "skipped" in paint(model, [replace(model.scene([0]), discs={0: disc & False})])


def test_paint_is_skipped_without_colours_or_regions():
    assert "two colours" in paint(toys.Honest(), USUAL)["skipped"]
    bare = [replace(scene, parts={}) for scene in USUAL]
    assert "masks" in paint(toys.ReadsColours(), bare)["skipped"]


def test_within_species_passes_a_model_that_looks_and_flags_one_that_recites():
    honest, cheat = (
        within_species(answers(model(), SCENES), SHOWN, toys.COLOURED)
        for model in (toys.ReadsColours, toys.RecitesColours)
    )
    assert (honest["passed"], honest["auc"]) == (True, 100)
    assert (cheat["passed"], cheat["auc"]) == (False, 50)


def test_within_species_pools_pairs_and_counts_ties_half():
    tree = ConceptTree(Row("a", "wing", one) for one in ("red", "blue", "long"))
    label, red, blue, *named = torch.tensor(
        [
            [0, 0.8, 0.1, 1, 0, 1],
            [0, 0.8, 0.5, -1, 1, 0],
            [0, 0.2, 0.3, 0, 1, 0],
            [0, 0.9, 0.9, 0, 0, 1],  # No colour was named, so it is in no pair.
            [1, 0.1, 0.6, 1, 1, 0],  # Both were, so it pairs for red alone.
            [1, 0.7, 0.2, 0, 1, 0],
        ]
    ).T
    test = Answers(torch.stack([red, blue, red], dim=1), None, None, label.long(), None)
    result = within_species(test, torch.stack(named, dim=1), tree)
    # Class 0: red ties and wins, and blue wins twice. Class 1: red loses.
    assert (result["pairs"], result["auc"]) == (5, pytest.approx(70))
    assert result["by_part"] == {"wing": pytest.approx(70)}


def test_within_species_is_skipped_where_labels_follow_the_class():
    test = answers(toys.ReadsColours(), SCENES)
    for labels in (None, test.truth, 0.3 + 0.4 * test.truth):
        assert within_species(test, labels, toys.COLOURED).keys() == {"skipped"}
