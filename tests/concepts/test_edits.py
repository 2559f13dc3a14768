import numpy as np
import pytest

from oacbm_mm.concepts import Concept, ConceptTree, Row, edits
from oacbm_mm.concepts.findings import contradictions
from oacbm_mm.errors import UserError

TREE = ConceptTree(
    [Row("crocus", "petal", "purple"), Row("daisy", "petal", "white"), Row("daisy", "leaf")]
)


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        (TREE.rows[::-1], [1, 0]),
        ([Row("CROCUS", "petal", "blue")], [0]),
        ([Row("saffron", "petal", "purple")], [0]),
        ([*TREE.rows, Row("iris", "petal", "purple")], [0, 1, -1]),
        ([Row("iris", "petal", "purple"), *TREE.rows], [-1, 0, 1]),
        ([Row("iris", "petal", "blue", id="crocus")], [-1]),
    ],
    ids=["reordered", "respelled", "renamed", "a twin", "a twin first", "an id alone"],
)
def test_classes_are_matched(rows, expected):
    assert edits.match_classes(TREE, ConceptTree(rows)) == expected


def test_a_removed_class_leaves_its_concepts():
    tree = ConceptTree([*TREE.rows, Row("iris", "petal", "purple", split="unseen")])
    edited = edits.without_class(tree, 0).seen()
    assert edited.objects == ("daisy",) and set(edited.concepts) == set(TREE.concepts)


def test_concepts_that_several_classes_have_do_not_make_a_renaming():
    before, after = (
        ConceptTree(Row(n, "tail") for n in ("cat", other)) for other in ("dog", "fox")
    )
    assert edits.match_classes(before, after) == [0, -1]


@pytest.mark.parametrize(
    ("edit", "arguments", "message"),
    [
        (edits.without_concept, [Concept("petal", "purple")], "all that 'crocus' has"),
        (edits.with_class, ["Daisy", TREE.concepts], "already a class 'daisy'"),
        (edits.with_class_renamed, [0, " "], "no name"),
        (edits.with_concept_renamed, TREE.concepts[:2], "already a concept 'petal: white'"),
    ],
)
def test_an_edit_that_would_lose_or_merge_something_is_refused(edit, arguments, message):
    with pytest.raises(UserError, match=message):
        edit(TREE, *arguments)


def test_contradictions_are_counted_where_the_part_is_visible():
    labels = np.repeat([0, 1], [15, 4])
    scores, visible = TREE.ownership[labels].astype(float), np.ones((19, 3), dtype=bool)
    assert not contradictions(TREE, scores, visible, labels)
    scores[:5, 0], visible[4], scores[15:18, 0], scores[15:, 2] = 0.1, False, 0.9, 0
    assert contradictions(TREE, scores, visible, labels) == [
        "4 of 15 crocus photos have no purple petal.",
        "4 of 4 daisy photos have no leaf, or the model cannot read it.",
        '3 of 4 daisy photos show "petal: purple", which the tree does not give that class.',
    ]


def test_a_row_s_weight_says_how_many_may_lack_it():
    tree, labels = ConceptTree([Row("crocus", "petal", "white", weight=0.3)]), np.zeros(10, int)
    for having, count in ((3, 0), (0, 1)):
        scores = (np.arange(10)[:, None] < having).astype(float)
        assert len(contradictions(tree, scores, scores >= 0, labels)) == count
