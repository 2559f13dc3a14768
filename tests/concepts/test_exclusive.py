import pickle

import pytest

from oacbm_mm.concepts import Concept, ConceptTree, Row, edits, read_tree, write_tree
from oacbm_mm.errors import UserError

TREE = ConceptTree(
    [
        Row("mole", "net", "typical", "kind"),
        Row("mole", "net", "brown", "colour"),
        Row("mole", "rim", "smooth", "kind", exclusive=True),
        Row("melanoma", "net", "atypical", "kind"),
        Row("wart", "net", "faint", "kind", "unseen", exclusive=True),
        Row("wart", "net", "", "kind", "unseen"),
    ]
)


def read(tmp_path, *lines):
    (file := tmp_path / "tree.csv").write_text(
        "\n".join(["object,part,attribute,facet,Exclusive", *lines]), "utf-8"
    )
    return read_tree(file)


def test_one_row_speaks_for_its_parts_facet():
    assert TREE.exclusive_groups.tolist() == [0, -1, 1, 0, 0, -1]
    assert TREE.seen().exclusive_groups.tolist() == [0, -1, 1, 0]


def test_without_a_facet_only_the_marked_attributes_exclude_each_other(tmp_path):
    tree = read(tmp_path, "a,net,typical,,x", "b,net,atypical,,x", "b,net,brown,,no")
    assert tree.exclusive_groups.tolist() == [0, 0, -1]


@pytest.mark.parametrize("word", ["yes", "Y", "TRUE", "1", "1.0", "x", "\uff38", "Yes."])
def test_it_is_read_as_people_type_it(tmp_path, word):
    tree = read(tmp_path, f"a,net,fine,kind,{word}", "b,net,wide,kind,", "b,net,red,hue,FALSE")
    assert tree.exclusive_groups.tolist() == [0, 0, -1]


@pytest.mark.parametrize(("word", "message"), [("maybe", "is 'maybe'"), ("no", "in some rows")])
def test_an_unclear_cell_is_named(tmp_path, word, message):
    with pytest.raises(UserError, match=f"line 3: .*{message}"):
        read(tmp_path, "a,net,fine,kind,yes", f"b,net,wide,kind,{word}")


@pytest.mark.parametrize("suffix", [".csv", ".yaml", ".json"])
def test_it_is_written_only_where_it_is_used(tmp_path, suffix):
    write_tree(TREE, file := tmp_path / f"tree{suffix}")
    assert read_tree(file) == TREE == pickle.loads(pickle.dumps(TREE))
    write_tree(plain := ConceptTree([Row("mole", "net", "fine")]), file)
    assert "exclusive" not in file.read_text() + str(plain.to_records())


def test_it_survives_edits():
    added = edits.with_class(TREE, "spot", [TREE.concepts[0], Concept("rim", "ragged", "kind")])
    assert added.exclusive_groups.tolist() == [0, -1, 1, 0, 0, -1, 1]
    assert (edits.only_classes(TREE, [1]).exclusive_groups == TREE.exclusive_groups).all()
    left = edits.without_class(TREE, 0)
    assert left.exclusive_groups[left.concept_index[TREE.concepts[2]]] >= 0
