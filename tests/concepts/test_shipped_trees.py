"""What can be checked of the shipped trees without a photo, and the script that derives one."""

import csv
import importlib.util
import json
import re
import runpy
from collections import Counter, defaultdict
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import pytest

from oacbm_mm.concepts.files import read_tree
from oacbm_mm.concepts.lint import lint

ROOT = Path(__file__).parents[2]
DATA = ROOT / "data"
builder = SimpleNamespace(**runpy.run_path(str(ROOT / "tools" / "build_cub_trees.py")))

NAMES = ["partattrimagenet", "partattrcub", "cifar100", "food101", "food3"]
CUB_PARTS = ("body", "head", "neck", "beak", "tail", "wing", "leg", "eye")
# The parts of PartImageNet's super-categories, and how many classes have them.
PART_SETS = {
    ("head", "body", "foot", "tail"): 46 + 20,  # quadrupeds and reptiles
    ("head", "body", "hand", "foot", "tail"): 17,
    ("head", "body", "fin", "tail"): 10,
    ("head", "body", "wing", "foot", "tail"): 14,
    ("head", "body"): 15,
    ("body", "tyre", "side mirror"): 19,
    ("body", "head", "seat", "tyre"): 6,
    ("body", "sail"): 4,
    ("head", "body", "engine", "wing", "tail"): 2,
    ("mouth", "body"): 5,
}
UNSEEN = (
    "ice bear, impala, golden retriever, Indian cobra, box turtle, American alligator, schooner, "
    "tench, bald eagle, jeep, school bus, motor scooter, chimpanzee, wine bottle, airliner"
)
SEEN = (
    "tiger, giant panda, leopard, gazelle, green mamba, green lizard, Komodo dragon, tree frog, "
    "yawl, pirate, barracouta, goldfish, killer whale, albatross, goose, garbage truck, minibus, "
    "ambulance, mountain bike, moped, gorilla, orangutan, beer bottle, water bottle, warplane"
)
# Words of a class name that describe a look, and so may stand in its attributes.
DESCRIPTIVE = {"and", "two", "black", "blue", "brown", "green", "olive", "red", "white", "yellow"}


@cache
def shipped(name):
    return read_tree(f"oacbm_mm::{name}")


def by_object(tree):
    """The rows of every object, the unused ones too."""
    groups = defaultdict(list)
    for row in tree.rows:
        groups[row.object_id].append(row)
    return groups


def words(text):
    return re.findall(r"[a-z]+", text.lower())


def mmpretrain_categories(constant):
    """Read without importing mmpretrain, which would import torch."""
    package = Path(importlib.util.find_spec("mmpretrain").submodule_search_locations[0])
    return runpy.run_path(str(package / "datasets" / "categories.py"))[constant]


def test_every_shipped_file_is_checked_here():
    assert {path.stem for path in (ROOT / "oacbm_mm/assets/trees").glob("*.csv")} == set(NAMES)


@pytest.mark.parametrize("name", NAMES)
def test_each_part_of_an_object_has_one_attribute(name):
    tree = shipped(name)
    assert tree.facets == ("",)
    assert all(row.object and row.id and row.attribute for row in tree.rows)
    assert len({(row.id, row.part) for row in tree.rows}) == len(tree.rows)


@pytest.mark.parametrize("name", NAMES)
def test_no_two_objects_have_the_same_concepts(name):
    objects = by_object(shipped(name)).values()
    assert len({frozenset(row.concept for row in rows) for rows in objects}) == len(objects)


@pytest.mark.parametrize("name", NAMES)
def test_no_concept_names_a_class(name):
    rows = shipped(name).rows
    classes = "|".join({" ".join(words(row.object)) for row in rows})
    named = re.compile(rf"\b({classes})s?\b")
    assert [row for row in rows if named.search(" ".join(words(row.concept.name)))] == []
    own = [row for row in rows if set(words(row.object)) & set(words(row.attribute)) - DESCRIPTIVE]
    assert own == []


@pytest.mark.parametrize("name", NAMES)
def test_tree_show_has_no_warning(name):
    assert lint(shipped(name)) == []


@pytest.mark.parametrize("name", [name for name in NAMES if name != "food3"])
def test_most_rows_use_a_concept_that_another_object_shares(name):
    owners = Counter(row.concept for row in shipped(name).rows)
    assert sum(count for count in owners.values() if count > 1) > sum(owners.values()) / 2


@pytest.mark.parametrize("name", NAMES)
def test_the_docs_give_the_counts(name):
    tree = shipped(name)
    counts = (
        f"{len(tree.objects)} | {tree.unseen_objects.sum()} | {len(tree.parts)} | "
        f"{len(tree.concepts)} | {tree.unseen.sum()} | {(tree.ownership.sum(0) > 1).sum()}"
    )
    docs = (ROOT / "docs" / "trees.md").read_text("utf-8")
    assert f"| `oacbm_mm::{name}` | {counts} |" in docs


def test_partattrimagenet_has_the_split_of_the_literature():
    rows = shipped("partattrimagenet").rows
    assert {row.object for row in rows if row.split == "seen"} == set(SEEN.split(", "))
    assert {row.object for row in rows if row.split == "unseen"} == set(UNSEEN.split(", "))
    assert len({row.id for row in rows if row.split == "unused"}) == 118
    assert sum(row.split != "unused" for row in rows) == 147


def test_partattrimagenet_has_every_part_of_each_super_category():
    objects = by_object(shipped("partattrimagenet"))
    assert all(re.fullmatch(r"n\d{8}", synset) for synset in objects)
    assert Counter(tuple(row.part for row in rows) for rows in objects.values()) == PART_SETS


def test_partattrcub_has_eight_parts_for_the_first_seventy_species():
    tree = shipped("partattrcub")
    assert [int(folder[:3]) for folder in tree.object_ids] == list(range(1, 71))
    assert {tuple(row.part for row in rows) for rows in by_object(tree).values()} == {CUB_PARTS}
    unseen = {row.id for row in tree.rows if row.split == "unseen"}
    assert len(unseen) == 14
    assert unseen == builder.choose_unseen(tree.object_ids, seed=1)
    assert tree.unseen.sum() >= len(tree.concepts) / 10


@pytest.mark.parametrize("name", ["cifar100", "food101"])
def test_objects_are_mmpretrains_classes_in_its_order(name):
    tree, categories = shipped(name), mmpretrain_categories(f"{name.upper()}_CATEGORIES")
    assert tree.object_ids == categories
    assert tree.objects == tuple(category.replace("_", " ") for category in categories)
    assert set(tree.ownership.sum(1)) <= set(range(3, 9))


def test_food3_is_three_classes_of_food101():
    tree = shipped("food3")
    assert tree.object_ids == ("macaroni_and_cheese", "paella", "waffles")
    assert tree.rows == tuple(row for row in shipped("food101").rows if row.id in tree.object_ids)
    assert set(tree.ownership.sum(1)) <= {5, 6}


VOTES = {
    "back_color": {"grey": 70, "white": 60},
    "belly_color": {"grey": 10, "white": 90},
    "crown_color": {"white": 80, "black": 39},
    "head_pattern": {"plain": 20, "crested": 25},
    "nape_color": {"white": 30},
    "throat_color": {"white": 90},
    "bill_shape": {"cone": 30, "all-purpose": 60},
    "bill_length": {"shorter_than_head": 20, "longer_than_head": 70},
    "bill_color": {"yellow": 80},
    "upper_tail_color": {"white": 80, "black": 40},
    "wing_color": {"grey": 90},
    "wing_pattern": {"solid": 30, "striped": 39},
    "leg_color": {"pink": 20, "buff": 10},
    "eye_color": {"black": 100},
}


@pytest.fixture
def cub_files(tmp_path):
    shares = {f"has_{group}::{v}": n for group, votes in VOTES.items() for v, n in votes.items()}
    texts = {
        "attributes.txt": "".join(f"{n} {name}\n" for n, name in enumerate(shares, 1)),
        "classes.txt": "".join(f"{n} 00{n}.Sea_Bird\n" for n in range(1, 7)),
        "table.txt": (" ".join(map(str, shares.values())) + "\n") * 6,
    }
    for name, text in texts.items():
        (tmp_path / name).write_text(text)
    return [str(tmp_path / name) for name in texts]


def test_the_builder_words_each_part_from_the_votes(cub_files, tmp_path):
    assert builder.main([*cub_files, "--species", "5", "--out", str(tmp_path / "tree.csv")]) == 0
    tree = read_tree(tmp_path / "tree.csv")
    assert (len(tree.objects), tree.unseen_objects.sum()) == (5, 1)
    assert [concept.name for concept in tree.concepts] == [
        "body: grey above and white below",
        "head: white with a crest",
        "neck: white",
        "beak: long, yellow",
        "tail: black and white",
        "wing: grey",
        "leg: pink",
        "eye: black",
    ]


def test_the_builder_names_a_class_file_that_is_too_short(cub_files, tmp_path, capsys):
    assert builder.main([*cub_files, "--out", str(tmp_path / "tree.csv")]) == 2
    assert "classes.txt has 6 classes, but --species is 70" in capsys.readouterr().err
    assert not (tmp_path / "tree.csv").exists()


@pytest.mark.slow
def test_the_builder_reproduces_partattrcub(tmp_path):
    files = [
        DATA / "cub50/attributes.txt",
        DATA / "cub-names/classes.txt",
        DATA / "cub-names/class_attribute_labels_continuous.txt",
    ]
    assert builder.main([*map(str, files), "--out", str(tmp_path / "tree.csv")]) == 0
    assert read_tree(tmp_path / "tree.csv") == shipped("partattrcub")


@pytest.mark.slow
def test_partattrimagenet_matches_the_data_sets_names():
    folder = DATA / "partimagenet-names"
    parts = defaultdict(list)
    for category in json.loads((folder / "categories_40.json").read_text()):
        group, part = category["name"].split(" ", 1)
        parts[group].append(part.lower().replace("tier", "tyre"))
    classes = csv.DictReader((folder / "classes_158.tsv").read_text().splitlines(), delimiter="\t")
    expected = [
        (entry["synset"], entry["name"].split(",")[0], part)
        for entry in classes
        for part in parts[entry["supercategory"]]
    ]
    assert [(row.id, row.object, row.part) for row in shipped("partattrimagenet").rows] == expected
