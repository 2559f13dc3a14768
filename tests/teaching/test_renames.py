"""Renaming keeps the work: of a part, a row, a class, and a class's folder."""

import pytest

from oacbm_mm.concepts import ConceptTree, Row
from oacbm_mm.datasets.layouts import read_source
from oacbm_mm.datasets.layouts.partial import add_labels
from oacbm_mm.errors import UserError
from oacbm_mm.teaching.worker import Worker
from tests.teaching.conftest import TREE, draw, say


@pytest.fixture(autouse=True)
def _no_learning(monkeypatch):
    monkeypatch.setattr(Worker, "run", lambda _: None)


def rows(session):
    return [(row.object, row.concept.name) for row in session.now.tree.rows]


def test_a_misspelt_part_joins_its_twin_unless_they_disagree(begin):
    session = begin(
        ConceptTree([*TREE.rows, Row("poppy", "petl", "Red"), Row("flax", "petl", "x")])
    )
    say(session, "click", photo=1, part="petl")
    say(session, "absent", photo=1, part="petal")
    say(session, "answer", photo=1, part="petl", attribute="Red", present=False)
    with pytest.raises(UserError, match=r"flax0\.png differs"):
        say(session, "rename part", part="petl", name="Petal")
    say(session, "forget", photo=1, part="petal")
    assert say(session, "rename part", part="petl", name="Petal").startswith("joining")
    assert rows(session) == [("poppy", "petal: red"), ("flax", "petal: blue"), ("flax", "petal: x")]
    (said,) = session.now.answers.photos.values()
    assert said.parts == {"petal"} and said.concepts == (("petal", "red", False),)


@pytest.mark.parametrize("everywhere", [True, False])
def test_answers_follow_a_row_unless_another_keeps_their_words(begin, everywhere):
    session = begin(ConceptTree([*TREE.rows, Row("flax", "petal", "red")]))
    say(session, "answer", photo=1, part="petal", attribute="red", present=True)
    row = dict(object="poppy", part="petal", attribute="red")
    say(session, "reword row", **row, name="ruby", everywhere=everywhere)
    kept = "ruby" if everywhere else "red"
    assert rows(session)[::2] == [("poppy", "petal: ruby"), ("flax", f"petal: {kept}")]
    assert session.now.said(1).concepts == (("petal", kept, True),)
    say(session, "remove row", object="flax", part="petal", attribute=kept)
    assert bool(session.now.said(1).concepts) == everywhere


@pytest.mark.parametrize("tree", [TREE, None])
def test_a_renamed_class_keeps_its_photos_and_rows(begin, photos, tree):
    session = begin(tree)
    say(session, "add class", name="rsoe")
    say(session, "class", photo=0, object="rsoe")
    say(session, "rename class", object="flax", name="linen")
    say(session, "add row", object="rsoe", part="petal", attribute="pink")
    say(session, "add row", object="flax", part="petal", attribute="thin")
    say(session, "rename class", object="rsoe", name="rose")
    with pytest.raises(UserError, match="'flax' is the folder of 'linen'"):
        say(session, "rename class", object="rose", name="flax")
    session = begin(tree)
    assert session.now.classes == {"poppy": "poppy", "flax": "linen", "rose": "rose"}
    assert {("linen", "petal: thin"), ("rose", "petal: pink")} <= {*rows(session)}
    assert session.now.filed[:2] == ["rose", "flax"]
    assert add_labels(read_source(photos), session.file, None).default_tree() == session.now.tree
    say(session, "rename class", object="rose", name="Linen")
    assert session.now.filed[0] == "flax" and ("linen", "petal: pink") in rows(session)
    assert len(session.now.classes) == 2


def test_renamed_folders_stay_their_classes(begin, photos):
    for kind in ("flax", "poppy"):  # File names alone would not tell these apart.
        for number, photo in enumerate(sorted((photos / kind).iterdir())):
            photo.rename(photo.with_name(f"{number}.png"))
    session = begin()
    say(session, "click", photo=1, part="petal")
    say(session, "class", photo=0, object="poppy")
    say(session, "add part", name="stem")
    (photos / "flax").rename(photos / "wild_flax")
    (photos / "poppy").rename(photos / "papaver")
    draw(photos / "rose/0.png", "poppy", 11)
    expected = [("papaver", "petal: red"), ("wild flax", "petal: blue")]
    tree = add_labels(read_source(photos), session.file, None).default_tree()
    session = begin()
    assert session.now.tree == tree and rows(session)[:2] == expected and len(tree.objects) == 3
    session.undo()  # To answers that were kept under the old names.
    assert rows(session)[:2] == expected and session.now.filed[0] == "papaver"
    assert session.now.answers.photos.keys() == {"loose.png", "wild_flax/0.png"}
