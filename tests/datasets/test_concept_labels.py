"""Concept labels from a table's columns, beside data of any format."""

import numpy as np
import pytest

from oacbm_mm.cli.main import main
from oacbm_mm.concepts import ConceptTree, Row
from oacbm_mm.datasets.checks import check_data
from oacbm_mm.datasets.contents import contents_digest
from oacbm_mm.datasets.layouts.answers import Answers, PhotoAnswers, write_answers
from oacbm_mm.datasets.readers import UserDataset
from oacbm_mm.datasets.transforms import LoadConceptAnnotations, PackConceptInputs
from oacbm_mm.errors import UserError
from tests.datasets.layouts.inputs import H, W, ids, printed, put

TREE = ConceptTree(
    [
        Row("cup", "spout", "stubby", "spout_shape", value="short"),
        Row("jug", "spout", "long", "spout_shape"),
        Row("jug", "lid", "dented"),
    ]
)
PIPELINE = [LoadConceptAnnotations(), PackConceptInputs("cls")]


def table(root, header, *cells, folders=("images",), name="meta.csv"):
    photos = {f"{folders[n % len(folders)]}/shot{n}.jpg": None for n in range(len(cells))}
    lines = [header, *(f"shot{n}.jpg,{cell}" for n, cell in enumerate(cells))]
    return put(root, {**photos, name: "\n".join(lines)})


def answers(root, tree=TREE, **settings):
    data = UserDataset(root, concepts=tree, **settings)
    records = sorted(map(data.get_data_info, range(len(data))), key=lambda r: r["name"][-1])
    return [one["answers"].tolist() if "answers" in one else None for one in records]


def test_a_facet_and_a_concept_reach_the_record_and_the_sample(tmp_path):
    table(tmp_path, "file,label,Spout shape,lid: dented", "cup,SHORT,0", "jug,long,", "jug,NA,")
    assert answers(tmp_path) == [[1, 0, 0], [0, 1, -1], None]
    data = UserDataset(tmp_path, concepts=TREE, pipeline=PIPELINE)
    assert data[1]["data_samples"].gt_answers.tolist() == [0, 1, -1]
    assert data.get_data_info(0)["answers"].dtype == np.float32
    assert data.tree.exclusive_groups.tolist() == [0, 0, -1]


@pytest.mark.parametrize("heading", ["lid", "Lid:Dented", "lid_dented"])
@pytest.mark.parametrize("cells", ["1 0 ?", "Yes no. N/A", "TRUE False nan", "1.0e+00 -1.0 -"])
def test_yes_and_no_as_people_write_them(tmp_path, heading, cells):
    table(tmp_path, f"file,label,{heading}", *(f"jug,{cell}" for cell in cells.split()))
    assert answers(tmp_path) == [[-1, -1, 1], [-1, -1, 0], None]


def test_minus_one_is_uncertain_in_a_table_that_has_zeros(tmp_path):
    table(tmp_path, "file,label,lid,spout: long", "jug,1,0", "jug,-1,1")
    assert answers(tmp_path) == [[-1, 0, 1], [-1, 1, -1]]
    assert "-1 is read as unknown in: lid." in printed(tmp_path, tree=TREE)


def test_nothing_misspelt_or_doubtful_is_dropped_in_silence(tmp_path):
    table(tmp_path, "file,label,spout_shape,lidd,spout: long", "cup,shrot,1,", "jug,short,0,1")
    assert answers(tmp_path) == [[0, 0, -1], [1, -1, -1]]
    text = printed(tmp_path, tree=TREE)
    for words in ("no concept for 'shrot'", "not read: lidd.", "never says no", "rows disagree"):
        assert words in text
    assert "Concepts that no column labels: lid: dented." in text


@pytest.mark.parametrize(
    ("cell", "columns", "message"),
    [
        ("maybe", None, r"meta\.csv, column 'lid' names a concept, but holds 'maybe'"),
        ("1", ["heu"], "--concept-columns has 'heu'.*nearest are: hue"),
        ("1", "hue", r"meta\.csv: 'hue' is no facet or concept"),
    ],
)
def test_a_column_that_does_not_fit_is_refused(tmp_path, cell, columns, message):
    table(tmp_path, "file,label,lid,hue", f"jug,{cell},red")
    with pytest.raises(UserError, match=message):
        answers(tmp_path, concept_columns=columns)


def test_the_one_column_that_is_left_is_not_taken_for_the_class(tmp_path):
    table(tmp_path, "file,lid,age", "1,30", "0,40")
    with pytest.raises(UserError, match="no column of labels"):
        UserDataset(tmp_path, concept_columns=["lid"])


def test_the_digest_notices_one_cell(tmp_path):
    digests = {
        contents_digest(UserDataset(table(tmp_path, "file,label,lid", f"jug,{cell}"), None, TREE))
        for cell in ("1", "0", "", "yes")
    }
    assert len(digests) == 3


def test_beside_class_folders_a_click_wins(tmp_path):
    root = table(tmp_path / "d", "file,spout_shape,lid", "short,1", "long,0", folders=TREE.objects)
    assert answers(root) == [[1, 0, 1], [0, 1, 0]]
    assert "not read" not in printed(root, tree=TREE)
    said = {"cup/shot0.jpg": PhotoAnswers((W, H), concepts=(("spout", "long", True),))}
    write_answers(Answers(said, TREE.rows), labels := tmp_path / "labels.json", root)
    assert answers(root, labels=labels) == [[0, 1, 1], [0, 1, 0]]


def test_beside_masks_the_table_gives_the_classes_too(tmp_path):
    table(tmp_path, "file,label,lid", "cup,0", "jug,1")
    put(tmp_path, {f"masks/shot{n}.png": ids(1) for n in (0, 1)})
    put(tmp_path, {"class_names.txt": "background\nspout"})
    sample = UserDataset(tmp_path, concepts=TREE, pipeline=PIPELINE)[1]["data_samples"]
    assert (sample.gt_answers.tolist(), sample.gt_label.item()) == ([-1, -1, 1], 1)
    assert (sample.gt_sem_seg.data == 1).sum() == 100
    own = UserDataset(tmp_path).tree
    assert [one.name for one in own.concepts] == ["spout", "spout: lid"]


@pytest.mark.parametrize("given", ["", "coco.json"])
def test_beside_keypoints_a_photo_of_two_objects_stays_unknown(tmp_path, given):
    def jug(image, x):
        return dict(image_id=image, category_id=1, bbox=[x, 5, 40, 40], keypoints=[x + 9, 9, 2])

    file = dict(
        images=[dict(id=n, file_name=f"shot{n}.jpg") for n in (0, 1)],
        categories=[dict(id=1, name="jug", keypoints=["lid"])],
        annotations=[jug(0, 5), jug(1, 5), jug(1, 55)],
    )
    root = put(table(tmp_path, "file,lid", "1", "0"), {"coco.json": file}) / given
    data = UserDataset(root, concepts=TREE, pipeline=PIPELINE)
    assert ["gt_answers" in one["data_samples"] for one in data] == [True, False, False]
    assert len(data[0]["data_samples"].gt_points) == 1
    assert "which object it means, so none is used in: /" in printed(root, tree=TREE)


def test_a_table_that_cannot_be_read_is_named_and_spares_the_masks(tmp_path):
    put(table(tmp_path, "file,rle", "1 " * 70_000), {"masks/shot0.png": ids(255)})
    assert len(UserDataset(tmp_path)) == 1
    assert "meta.csv cannot be read as a table" in printed(tmp_path)


def findings(root):
    header = "file,label,spout_shape,spout_chipped,hasRust,grade,age,sex,fold,cup,dx"
    cups = [f"cup,short,0,0,{n % 3},3{n},male,{n % 2},1,cup" for n in range(4)]
    jugs = [f"jug,{s},{c},0,2,40,female,0,0,jug" for s, c in [("long", 1), ("short", 0)] * 2]
    return table(root, header, *cups, *jugs[:3], "jug,bent,,1,1,50,male,1,0,jug")


def test_with_no_tree_the_findings_make_one(tmp_path):
    tree = UserDataset(findings(tmp_path)).tree
    assert [(r.object, r.concept.name, r.value, r.weight, r.exclusive) for r in tree.rows] == [
        ("cup", "spout: short shape", "short", 1, True),
        ("jug", "spout: bent shape", "bent", 0.25, True),
        ("jug", "spout: long shape", "long", 0.5, True),
        ("jug", "spout: chipped", "yes", 0.67, False),
        ("jug", "whole: rust", "yes", 0.25, False),
    ]
    text = printed(tmp_path)
    assert "read as concepts: spout_shape, spout_chipped, hasRust." in text
    assert "not read: grade, age, sex, fold, cup, dx." in text
    assert check_data(tmp_path).concepts["all"]["spout: short shape"] == 5


def test_the_flag_chooses_the_columns(tmp_path, capsys):
    root = str(findings(tmp_path / "data"))
    assert main(["check", root, "--concept-columns", "Grade", "--out", str(tmp_path / "o")]) == 0
    text = capsys.readouterr().out
    assert "read as concepts: grade." in text and "whole: grade 2" in text


def test_findings_beside_class_folders_are_not_taken_for_classes(tmp_path):
    table(tmp_path, "file,dent,rust", "0,0", "1,1", "0,0", "1,0", folders=("good", "worn"))
    tree = UserDataset(tmp_path).tree
    assert (tree.objects, tree.by_absence.tolist()) == (("good", "worn"), [True, False])
    table(tmp_path, "file,dent,rust", "0,1", "1,0", "1,0", "0,1", folders=("good", "worn"))
    with pytest.raises(UserError, match="classes may be in one of its columns"):
        UserDataset(tmp_path)
    assert len(UserDataset(tmp_path, concept_columns=["dent", "rust"]).tree.concepts) == 2
