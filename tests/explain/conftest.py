from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from oacbm_mm.concepts.tree import ConceptTree, Row
from oacbm_mm.explain.explanation import DecisionRule, Explanation
from oacbm_mm.explain.report import write_report
from tests.browser import chromium


def small_explanation(**changes):
    """Logits worked by hand: van 2.25, car 0.5, bus -1.5."""
    tree = ConceptTree(
        [
            Row("van", "wheel", "black", "colour"),
            Row("car", "wheel", "spoked", "shape"),
            Row("bus", "side door", "sliding", "shape"),
        ]
    )
    maps = np.zeros((2, 4, 8), dtype=np.float16)
    maps[0, 3, 1] = maps[1, 0, 6] = 1
    fields = {
        "image": "photos/van.jpg",
        "size": (800, 600),
        "thumbnail": Image.new("RGB", (80, 60), "grey"),
        "tree": tree,
        "scores": np.array([1, 0.5, 0.25], dtype=np.float32),
        "maps": maps,
        "map_of": np.array([0, 0, 1]),
        "object_mask": np.ones((4, 8)),
        "visibility": np.array([0.9, 0.5]),
        "rule": DecisionRule(tree.objects, [[2, -1, 1], [-1, 3, 0], [0, -4, 6]], [0.5, 0, -1]),
    }
    return Explanation(**{**fields, **changes})


def random_explanations(count, concepts=237, parts=12, classes=50, seed=0):
    """Photos that share one tree and one rule, each with a round blob on every map."""
    rng = np.random.default_rng(seed)
    tree = ConceptTree(Row("", f"part {k % parts}", f"look {k}") for k in range(concepts))
    rule = DecisionRule(
        tuple(f"class {c}" for c in range(classes)),
        rng.normal(size=(classes, concepts)),
        rng.normal(size=classes),
        ordinary=rng.random(concepts),
        shared=rng.normal(size=concepts),
    )
    cells = np.stack(np.mgrid[:64, :64], axis=-1)
    for number in range(count):
        centres = rng.uniform(8, 56, size=(len(tree.parts), 1, 1, 2))
        yield Explanation(
            image=f"photo {number}.jpg",
            size=(640, 480),
            thumbnail=Image.new("RGB", (448, 336), (number % 256, 120, 90)),
            tree=tree,
            scores=rng.random(concepts),
            maps=np.exp(-np.square(cells - centres).sum(axis=-1) / 40).astype(np.float16),
            map_of=tree.part_of,
            object_mask=(np.square(cells - 32).sum(axis=-1) < 24**2).astype(np.float32),
            visibility=np.ones(len(tree.parts)),
            rule=rule,
        )


def contrary_explanation(seed):
    """Scores, visibility and readability that owe each other nothing, often on a threshold."""
    rng = np.random.default_rng(seed)
    looks = ["", "red", "long and *thin*", "{part} $&"]
    rows = [Row("", f"part {r}", look) for r in range(4) for look in looks if rng.random() < 0.6]
    tree = ConceptTree([*rows, Row("", "stem", "green")])
    count, levels = len(tree.concepts), [0, 0.02, 0.1, 0.2, 0.39, 0.4, 0.49, 0.5, 0.59, 0.6, 1]
    maps = np.zeros((len(tree.parts), 4, 10))
    for part, grid in enumerate(maps):
        grid[:, 2 * part : 2 * part + 2] = 1
    weight, ordinary = rng.normal(size=(3, count)), rng.choice(levels, count)
    rule = DecisionRule("abc", weight, np.zeros(3), ordinary=ordinary, threshold=0.5)
    return small_explanation(
        image=f"{seed}.jpg",
        size=(100, 40),
        tree=tree,
        scores=rng.choice(levels, count),
        maps=maps,
        map_of=tree.part_of,
        object_mask=np.ones((4, 10)),
        visibility=rng.choice([0, 0.49, 0.5, 1], len(tree.parts)),
        readable=rng.random(count) < (0.8 if seed % 7 else 0),
        rule=rule if seed % 4 else None,
        measured_familiarity=float(seed % 5 > 0),
    )


def two_vehicles(**changes):
    """A photo of 800x600 with a car and then the main object, a van, each read in a crop of 200.

    Each fills the middle half of its crop, with the wheel on the left and the door on the right.
    """
    mask, maps = np.zeros((16, 16)), np.zeros((2, 16, 16))
    mask[4:12, 4:12] = maps[0, 4:12, 4:8] = maps[1, 4:12, 8:12] = 1
    crop = small_explanation(size=(200, 200), maps=maps, object_mask=mask, **changes)
    photo = (800, 600), Image.new("RGB", (448, 336), "navy")
    car = replace(crop, scores=[0, 1, 0]).placed((0, 100, 200, 300), *photo)
    van = crop.placed((500, 400, 700, 600), *photo)
    return replace(van, objects=(car, van))


@pytest.fixture(scope="session")
def scene():
    return two_vehicles


@pytest.fixture(scope="session")
def small():
    return small_explanation


@pytest.fixture(scope="session")
def contrary():
    return contrary_explanation


@pytest.fixture(scope="session")
def many():
    return random_explanations


@pytest.fixture(scope="module")
def context():
    with chromium() as browser:
        yield browser.new_context(offline=True)


@pytest.fixture
def show(context, tmp_path):
    """Opens a report, or the one in `tmp_path`. A script error, dialog or request fails it."""
    page, path, problems = context.new_page(), tmp_path / "report.html", []
    page.on("pageerror", lambda error: problems.append(error))
    page.on("console", lambda line: line.type == "error" and problems.append(line.text))
    page.on("dialog", lambda dialog: (problems.append(dialog.message), dialog.dismiss()))
    page.on("request", lambda sent: sent.url != path.as_uri() and problems.append(sent.url))

    def open_report(explanations=None, **options):
        count = explanations is None or write_report(explanations, path, **options)
        page.goto(path.as_uri())
        if count:
            page.wait_for_selector("#concepts li")
        return page

    yield open_report
    page.close()
    assert problems == []
