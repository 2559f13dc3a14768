"""Rows with no part, and the column `value`."""

import pickle

import pytest

from oacbm_mm.concepts import Concept, ConceptTree, Row, edits, read_tree, write_tree
from oacbm_mm.concepts.lint import lint
from oacbm_mm.concepts.mirror import mirror_concepts
from oacbm_mm.datasets.checks import check_data
from oacbm_mm.datasets.layouts import read_source
from oacbm_mm.datasets.readers import UserDataset
from oacbm_mm.datasets.transforms import LoadConceptAnnotations
from oacbm_mm.errors import UserError
from tests.datasets.layouts.inputs import ids, put

TREE = ConceptTree([Row("good", ""), Row("dent", "pit", "dark"), Row("rust", "stain", "brown")])
SIZES = ConceptTree(
    [
        Row("good", ""),
        Row("mono", "cell", "large", "cell_size", value="big"),
        Row("neutro", "cell", "large", "cell_size"),
        Row("neutro", "cell", "small", "cell_size"),
    ]
)


def read(tmp_path, suffix, text):
    return read_tree(put(tmp_path, {f"tree.{suffix}": text}) / f"tree.{suffix}")


def test_the_class_adds_no_concept_or_part():
    assert (TREE.objects, TREE.parts) == (("good", "dent", "rust"), ("pit", "stain"))
    assert TREE.by_absence.tolist() == TREE.seen().by_absence.tolist() == [True, False, False]
    assert TREE.ownership.tolist() == [[False, False], [True, False], [False, True]]
    assert (lint(TREE), mirror_concepts(TREE).tolist(), TREE.lookup("good", "")) == ([], [0, 1], {})


@pytest.mark.parametrize(
    ("suffix", "text"),
    [
        ("csv", "object,part,attribute\ngood,,\ndent,pit,dark\nrust,stain,brown"),
        ("csv", "object;part;attribute\ngood\ndent;pit;dark\nrust;stain;brown"),
        ("yaml", "objects:\n  good:\n  dent: {pit: dark}\n  rust: {stain: brown}"),
        ("json", '{"objects": {"good": [], "dent": {"pit": "dark"}, "rust": {"stain": "brown"}}}'),
    ],
)
def test_it_is_read_as_people_type_it(tmp_path, suffix, text):
    assert read(tmp_path, suffix, text) == TREE


@pytest.mark.parametrize("suffix", [".csv", ".yaml", ".json"])
def test_both_are_written_and_stored(tmp_path, suffix):
    write_tree(SIZES, file := tmp_path / f"tree{suffix}")
    assert read_tree(file) == SIZES == pickle.loads(pickle.dumps(SIZES))
    assert read_tree(file).values == ("big", "small")
    write_tree(TREE, file)
    assert "value" not in file.read_text() + str(TREE.to_records())


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (Row("good", "", "smooth"), "has no part"),
        (Row("", ""), "has no part"),
        (Row("mono", "cell", "large", "cell_size", value="huge"), "values 'big' and 'huge'"),
    ],
)
def test_a_row_that_says_too_little_or_too_much_is_refused(row, message):
    with pytest.raises(UserError, match=message):
        ConceptTree([*SIZES.rows, row])


def test_lint_names_rows_that_are_probably_unfinished(tmp_path):
    tree = read(tmp_path, "csv", "object,part,value\nvan,\nvan,door,yes\ngood\nok")
    assert tree.by_absence.tolist() == [False, True, True]
    for words in ("separates 'good' and 'ok'", "'van' has parts, and a row with none", "no facet"):
        assert words in " ".join(lint(tree))
    merged = read(tmp_path, "csv", "object,part\nvan\n,door")
    assert "No object has 'door'" in lint(merged)[0]


def test_both_survive_edits():
    assert edits.with_class_renamed(TREE, 0, "fine").by_absence[0]
    assert edits.without_class(TREE, 0).concepts == TREE.concepts
    assert edits.without_concept(SIZES, SIZES.concepts[1]).by_absence[0]
    assert edits.with_class(TREE, "blank", []).by_absence[-1]
    assert edits.without_class(SIZES, 1).values == edits.only_classes(SIZES, [0]).values
    assert edits.without_class(SIZES, 1).values == ("big", "small")
    tiny = edits.with_concept_renamed(SIZES, SIZES.concepts[1], Concept("cell", "tiny"))
    assert tiny.values == ("big", "small")


def test_mvtecs_masks_fit_such_a_tree(tmp_path):
    put(tmp_path, {f"test/{name}/000.png": None for name in TREE.objects})
    put(tmp_path, {f"ground_truth/{name}/000_mask.png": ids(255) for name in ("dent", "rust")})
    assert not check_data(tmp_path, tree=TREE).errors
    data = UserDataset(tmp_path, "test", TREE, [LoadConceptAnnotations()])
    found = {one["gt_label"]: set(one["gt_sem_seg"].flat) for one in data}
    assert found == {0: {2}, 1: {0, 2}, 2: {1, 2}}
    own = read_source(tmp_path, "test").default_tree()
    assert (own.objects[1], own.by_absence.tolist()) == ("good", [False, True, False])
