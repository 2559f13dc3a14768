import numpy as np
import pytest
from PIL import Image

from oacbm_mm.concepts.palette import palette
from oacbm_mm.concepts.tree import ConceptTree, Row
from oacbm_mm.explain.overlays import draw_overlay, draw_points
from oacbm_mm.io import drawing

TREE = ConceptTree(Row("thing", f"part {number}", "plain") for number in range(300))
PHOTO = Image.new("RGB", (8, 4), "grey")


@pytest.fixture
def written(monkeypatch):
    texts, draw = [], drawing._text
    monkeypatch.setattr(drawing, "_text", lambda text, w: texts.append(text) or draw(text, w))
    return texts


def stripes(*labels):
    return np.tile(np.array(labels), (1, 4, 1))


def colour_at(picture, panel, share):
    return picture.getpixel((8 + 328 * panel + int(320 * share), 170))


def test_a_concept_has_one_colour_and_no_two_share_one(written):
    panels = {"truth": stripes(0, 18, 299, 300), "guess": stripes(299, 18, 0, 1)}
    picture = draw_overlay(PHOTO, panels, TREE)
    truth, guess = ([colour_at(picture, n, (i + 0.5) / 4) for i in range(4)] for n in (1, 2))
    assert truth[:3] == guess[2::-1]
    assert len({*truth, *guess}) == 5
    assert {t for t in written if "plain" in t} == {f"part {n}: plain" for n in (0, 1, 18, 299)}
    alone = draw_overlay(PHOTO, {"truth": stripes(299)}, TREE)
    assert colour_at(alone, 1, 0.1) == truth[2]


def test_a_crowded_legend_keeps_the_truth_and_counts_the_rest(written):
    draw_overlay(PHOTO, {"truth": stripes(250, *[-1] * 99), "guess": stripes(*range(40))}, TREE)
    assert {"part 250: plain", "23 smaller concepts", "not labelled, not scored"} <= set(written)


def test_each_facet_gets_a_row(written):
    tree = ConceptTree([Row("a", "wing", "red", "colour"), Row("a", "wing", "long", "shape")])
    draw_overlay(PHOTO, {"truth": np.concatenate([stripes(0, 2), stripes(2, 1)])}, tree)
    assert [text for text in written if text != "truth"] == [
        "photo (colour)",
        "wing: red",
        "photo (shape)",
        "wing: long",
    ]


@pytest.mark.parametrize("size", [(1, 1), (2000, 1), (1, 2000)])
def test_any_photo_size_with_nothing_found(size):
    empty = np.full((1, *size[::-1]), 300)
    picture = draw_overlay(Image.new("L", size), {"guess": empty}, TREE, empty < 0)
    assert picture.mode == "RGB"
    assert 640 < picture.width < 700


def test_points_land_where_the_enlarged_photo_has_them():
    picture = draw_points(PHOTO, "x", ["head", "tail"], np.array([[6.0, 1.0], [np.nan, np.nan]]))
    ys, xs = np.nonzero((np.asarray(picture)[:340] == palette(3)[0]).all(axis=2))
    assert (xs.mean(), ys.mean()) == pytest.approx((4 + 480, 4 + 19 + 80), abs=2)
