"""Whatever is not read is named, and nothing is turned into made-up classes."""

import pytest

from oacbm_mm.concepts import ConceptTree, Row, read_tree
from oacbm_mm.datasets.layouts import Columns, read_source
from oacbm_mm.datasets.layouts.answers import Answers
from oacbm_mm.datasets.layouts.partial import whole_tree
from oacbm_mm.datasets.matching import match_objects
from oacbm_mm.errors import UserError
from tests.datasets.layouts.inputs import printed, put


def table(root, header, cells, folders=("images",)):
    photos = {f"{folders[n % len(folders)]}/shot{n}.jpg": None for n in range(len(cells))}
    lines = [header, *(f"shot{n}.jpg,{cell}" for n, cell in enumerate(cells))]
    return put(root, {**photos, "meta.csv": "\n".join(lines)})


def classes(root, tree=None, format=None, **columns):
    return [one.object for one in read_source(root, None, tree, format, Columns(**columns)).samples]


def test_files_and_columns_that_are_left_are_named(tmp_path):
    table(tmp_path, "image,label,spout", ["cup,long", "jug,short"])
    text = printed(put(tmp_path, {"images/scan.dcm": "", "notes.xlsx": "", "README.md": ""}))
    assert "Columns of /meta.csv that were not read: spout." in text
    assert "Files that were not read: /notes.xlsx, /images/scan.dcm." in text
    assert "Not read: /README.md." in text


def test_a_photo_that_no_coco_file_lists_is_named(tmp_path):
    file = dict(
        images=[dict(id=1, file_name="a.jpg")],
        categories=[dict(id=1, name="lid")],
        annotations=[dict(image_id=1, category_id=1, bbox=[1, 1, 9, 9], attributes={"hue": "red"})],
    )
    text = printed(put(tmp_path, {"a.jpg": None, "b.jpg": None, "coco.json": file}))
    assert "were not read: /b.jpg." in text
    assert "not read: the attribute 'hue'." in text


def test_a_table_that_may_hold_the_classes_is_refused_until_a_flag_settles_it(tmp_path):
    table(tmp_path, "image,dx,age", ["cup,31", "cup,32", "jug,33", "jug,34"], ("zip_1", "zip_2"))
    with pytest.raises(UserError, match=r"columns: dx\. .*--label-column.*--format folders"):
        classes(tmp_path)
    assert sorted(classes(tmp_path, label="DX")) == ["cup", "cup", "jug", "jug"]
    assert set(classes(tmp_path, format="folders")) == {"zip_1", "zip_2"}
    with pytest.raises(UserError, match="headed `kind`: image, dx, age"):
        classes(tmp_path, label="kind")


def test_a_table_that_repeats_the_folders_is_no_doubt(tmp_path):
    table(tmp_path, "image,dx,site", ["cup,a", "jug,a", "cup,b", "jug,b"], ("cup", "jug"))
    assert set(classes(tmp_path)) == {"cup", "jug"}


def test_download_parts_beside_a_spreadsheet_are_no_classes(tmp_path):
    put(tmp_path, {"pots_part_1/a.jpg": None, "pots_part_2/b.jpg": None, "labels.xlsx": ""})
    with pytest.raises(UserError, match=r"parts of a download.*labels\.xlsx.*--format folders"):
        classes(tmp_path)


def test_the_column_of_photos_can_be_named(tmp_path):
    table(tmp_path, "before,after,label", ["shot1.jpg,cup", "shot0.jpg,jug"])
    assert classes(tmp_path, image="after") == ["jug", "cup"]
    with pytest.raises(UserError, match="--image-column is 'during'"):
        classes(tmp_path, image="during")


@pytest.mark.parametrize("header", ["image,label,maker", "image,age,maker"])
def test_a_missing_or_empty_column_of_labels_is_the_cause(tmp_path, header):
    table(tmp_path, header, [f"{'' if 'label' in header else 7},{maker}" for maker in "ab"])
    with pytest.raises(UserError, match=r"meta\.csv names photos, but has no column of labels"):
        classes(tmp_path)


@pytest.mark.parametrize("cell", ["dent rust", "dent;chip", "chip|rust", '"dent, chip"'])
def test_several_labels_in_a_cell_are_no_class(tmp_path, cell):
    table(tmp_path, "image,label", ["dent", "rust", cell])
    assert "several classes in one label" in printed(tmp_path)
    tree = ConceptTree(Row(name, "lid") for name in ("dent", "rust", cell.strip('"')))
    assert not read_source(tmp_path, tree=tree).errors


def test_names_of_several_words_are_classes(tmp_path):
    names = ["red cup", "red jug", "blue cup", "blue jug", "cup", '"tench, Tinca tinca"']
    assert not read_source(table(tmp_path, "image,label", names)).errors


def test_labels_forgive_what_trees_do(tmp_path):
    table(tmp_path, "image,label", ["cup.", "\uff43\uff55\uff50", "cup", "Jug", "jug", "jug"])
    assert classes(tmp_path) == ["cup"] * 3 + ["jug"] * 3


@pytest.mark.parametrize("space", ["\u00a0", "\u202f"])
def test_a_no_break_space_in_a_photos_name(tmp_path, space):
    text = f"image,label\na{space}1.jpg,cup\nb.jpg,jug"
    put(tmp_path, {f"a{space}1.jpg": None, "b.jpg": None, "labels.csv": text})
    assert classes(tmp_path) == ["cup", "jug"]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("m.txt", "1 0 1 1\n0 1 0 1"),
        ("m.txt", "cup -1.00 0.5 12.5\njug 0 1 0"),
        ("m.json", {"cup": ["steel", "1", "0"], "jug": ["0", "1"]}),
        ("m.json", {"objects": {"cup": {"steel": 1, "china": 0}}}),
    ],
)
def test_a_matrix_is_no_tree(tmp_path, name, content):
    with pytest.raises(UserError, match=f"{name} holds numbers"):
        read_tree(put(tmp_path, {name: content}) / name)


def test_a_decimal_number_stays_in_a_class_name(tmp_path):
    folders = ["2.5_inch_screw", "3.5_inch_screw", "007.Wood_screw"]
    tree = whole_tree(Answers(parts=("head",)), folders, tmp_path)
    assert tree.objects == ("2.5 inch screw", "3.5 inch screw", "Wood screw")
    assert match_objects(folders[:1], ConceptTree([Row("5 inch screw", "head")])) == [None]
