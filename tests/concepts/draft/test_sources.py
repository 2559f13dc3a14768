import json

import pytest

from oacbm_mm.concepts import ConceptTree, Row
from oacbm_mm.concepts.draft import sources
from oacbm_mm.concepts.draft.sources import Subject
from oacbm_mm.concepts.names import part_owners
from oacbm_mm.datasets.vocabulary import class_names, labelled_parts
from oacbm_mm.errors import UserError


def listed(tmp_path, content):
    (file := tmp_path / "names.txt").write_text(content, encoding="utf-8-sig")
    return [subject[:2] for subject in sources.from_names_file(file)]


def with_labelled_parts(subjects, file):
    return sources.with_parts(subjects, *labelled_parts(file), file)


def coco(tmp_path, categories, labels):
    document = {
        "categories": [{"id": n, **category} for n, category in enumerate(categories)],
        "images": [{"id": n, "file_name": name} for n, (name, _) in enumerate(labels)],
        "annotations": [{"image_id": n, "category_id": c} for n, (_, c) in enumerate(labels)],
    }
    (file := tmp_path / "coco.json").write_text(json.dumps(document))
    return file


def test_lists_of_names(tmp_path):
    assert listed(tmp_path, "# pies\r\n apple_pie \r\n\r\n") == [("apple pie", "")]
    assert listed(tmp_path, "n03773504 missile\nn04008634\tmissile, projectile\n") == [
        ("missile", "n03773504"),
        ("missile", "n04008634"),
    ]
    assert listed(tmp_path, "3 003.Sooty_Albatross") == [("Sooty Albatross", "003.Sooty_Albatross")]
    table = "synset\tgroup\tName\nn01440764\tFish\ttench, Tinca tinca\n"
    assert listed(tmp_path, table) == [("tench", "n01440764")]


@pytest.mark.parametrize("top", ["", "sep=;\n", "Species;;\n;;\n", "Our vehicles, by name\n\n"])
@pytest.mark.parametrize("header", ["id;name", "ID;species", "Class_ID;Typ", "Nr;Typ", ";0", ""])
def test_a_table_of_names_under_any_title_and_header(tmp_path, top, header):
    table = f'{top}{header}\n1;bus\n;\n7;"van, small"\n'
    for delimiter in ";,\t|":
        found = listed(tmp_path, table.replace(";", delimiter))
        assert found == [("bus", "1"), ("van, small", "7")]


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("```csv\nid,name\n1,bus\n```", [("bus", "1")]),
        ("Vehicles\nname\nbus\nvan", [("bus", ""), ("van", "")]),
        ('sep=,\n"bus",,\n,,\nvan,,', [("bus", ""), ("van", "")]),
        ("Vehicles\nspecies,count\nbus,3\nvan,4", [("bus", ""), ("van", "")]),
        ("Vehicles\n0 bus\n1 van", [("bus", "0"), ("van", "1")]),
        ("label\n3 wheeler\n4 wheeler", [("label", ""), ("3 wheeler", ""), ("4 wheeler", "")]),
        ("1\t001.Auk\n2\t002.Ani", [("Auk", "001.Auk"), ("Ani", "002.Ani")]),
    ],
)
def test_lists_with_titles_and_numbers(tmp_path, content, expected):
    assert listed(tmp_path, content) == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("cat\nn01440764\n", "line 2: n01440764 is a synset with no name"),
        ("n01440764 a\nn01440764 b\n", "twice"),
        ("object,part\ncat,ear\n", "--tree"),
        ("id,Typ,Farbe\n1,bus,rot\n", "line 1.*Rename that column to 'name'"),
        ("bus,road\nvan,road\n", "no 'name' column"),
        ("id,name\n", "no names"),
        ('{"0": "cat"}', "looks like JSON"),
    ],
)
def test_bad_lists(tmp_path, content, message):
    with pytest.raises(UserError, match=message):
        listed(tmp_path, content)


def test_typed_names():
    expected = [Subject("ice bear"), Subject("cat")]
    assert sources.from_words(["ice bear,", "cat"]) == expected
    assert sources.from_words(["ice bear, cat"]) == expected


def test_class_folders(tmp_path):
    for name in (
        "train/pizza",
        "train/apple_pie",
        "train/.cache",
        "train/__MACOSX",
        "train/@eaDir",
    ):
        (tmp_path / name).mkdir(parents=True)
    names = class_names(tmp_path / "train")
    assert sources.from_folders(names, tmp_path) == [Subject("apple pie"), Subject("pizza")]
    with pytest.raises(UserError, match="one subfolder a class"):
        class_names(tmp_path)


def test_a_tree_gives_ids_splits_and_parts():
    rows = [Row("van", "door", colour, split="unseen", id="n1") for colour in ("red", "flat")]
    assert sources.from_tree(ConceptTree(rows)) == [Subject("van", "n1", "", "unseen", ("door",))]


def test_imagenet_keeps_its_order_and_both_missiles():
    subjects = sources.from_imagenet()
    assert (len(subjects), subjects[0].name) == (1000, "tench")
    assert len({subject.description for subject in subjects if subject.name == "missile"}) == 2


def test_partimagenet_parts_reach_each_synset(tmp_path):
    names = ["Car Tier", "Car Side Mirror", "Fish Fin", "Boat Sail"]
    file = coco(
        tmp_path,
        [{"name": name, "supercategory": name.split()[0]} for name in names],
        [("n03594945_1.JPEG", 0), ("n03594945_2.JPEG", 1), ("n1_1.JPEG", 2), ("n2_1.JPEG", 3)],
    )
    wanted = [Subject("jeep", "n03594945"), Subject("fish"), Subject("cat")]
    subjects, left = with_labelled_parts(wanted, file)
    assert [subject.parts for subject in subjects] == [("tyre", "side mirror"), ("fin",), ()]
    assert left == [("Boat", "sail")]
    assert [subject.name for subject in with_labelled_parts([], file)[0]] == ["Car", "Fish", "Boat"]


def test_parts_of_one_unnamed_object(tmp_path, caplog):
    file = coco(tmp_path, [{"name": "_background_"}, {"name": "left_door"}], [("a.jpg", 1)])
    subjects, left = with_labelled_parts([Subject("car")], file)
    assert (subjects, left) == ([Subject("car", parts=("left door",))], [])
    assert "'_background_' labels nothing" in caplog.text
    with pytest.raises(UserError, match="--objects car"):
        with_labelled_parts([], file)


def test_a_category_that_others_belong_to_is_the_object(tmp_path):
    categories = [{"name": name, "supercategory": "car"} for name in ("car", "wheel")]
    file = coco(tmp_path, categories, [("a.jpg", 0), ("a.jpg", 1)])
    assert with_labelled_parts([], file) == ([Subject("car", parts=("wheel",))], [])


def test_a_supercategory_in_two_spellings_is_one_object(tmp_path):
    categories = [dict(name="door", supercategory="VAN"), dict(name="roof", supercategory="van")]
    assert part_owners({1: ("door", "VAN"), 2: ("roof", " van")}) == {1: "VAN", 2: "VAN"}
    file = coco(tmp_path, categories, [("a.jpg", 0), ("a.jpg", "1")])
    assert with_labelled_parts([], file) == ([Subject("VAN", parts=("door", "roof"))], [])
    van = Subject("Van", parts=("door", "roof"))
    assert with_labelled_parts([Subject("Van")], file) == ([van], [])


def test_keypoints_are_parts(tmp_path):
    file = coco(tmp_path, [{"name": "bird", "keypoints": ["beak", "left_eye"]}], [("a.jpg", 0)])
    assert with_labelled_parts([], file)[0] == [Subject("bird", parts=("beak", "left eye"))]
    file.write_text('{"shapes": []}')
    with pytest.raises(UserError, match=r"not valid COCO\. At categories"):
        with_labelled_parts([], file)


@pytest.mark.parametrize(
    "text", ["school bus 0\nvan 1", "school bus,0\nvan,1", "school bus: 0\nvan: 1"]
)
def test_ids_may_follow_the_names(tmp_path, text):
    (file := tmp_path / "names.txt").write_text(text)
    assert sources.from_names_file(file) == [Subject("school bus", "0"), Subject("van", "1")]


def test_a_file_of_categories_alone_names_parts(tmp_path):
    categories = [
        dict(id=1, name="door", supercategory="van"),
        dict(id=2, name="bus", is_object=True),
    ]
    (file := tmp_path / "coco.json").write_text(json.dumps({"categories": categories}))
    assert labelled_parts(file).groups == {"van": ("door",)}
