"""Explanations of crops, placed in their photos."""

import json
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

PHOTO = Image.new("RGB", (448, 336))


def test_a_small_object_in_a_large_photo_stays_sharp(small):
    mask = np.zeros((4, 8))
    mask[1:3, 2:6] = 1
    crop = small(size=(80, 40), object_mask=mask)
    placed = crop.placed((1000, 2000, 1080, 2040), (4000, 3000), PHOTO)
    assert placed.peaks.tolist() == [[1014.5, 2034.5], [1014.5, 2034.5], [1064.5, 2004.5]]
    assert placed.box == (1020, 2010, 1060, 2030)
    assert placed.object_found and placed.object_mask.max() < 0.5
    assert (placed.size, placed.thumbnail) == ((4000, 3000), PHOTO)
    assert placed.crop.thumbnail is crop.thumbnail and placed.crop.maps is crop.maps


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.lists(st.integers(0, 500), min_size=4, max_size=4, unique=True), st.integers(0, 99))
def test_placing_moves_what_is_seen_and_keeps_what_is_said(many, edges, seed):
    (x0, x1), (y0, y1) = sorted(edges[:2]), sorted(edges[2:])
    (crop,) = many(1, concepts=6, parts=3, classes=2, seed=seed)
    crop = replace(crop, size=(x1 - x0, y1 - y0))
    placed = crop.placed((x0, y0, x1, y1), (500, 600), PHOTO)
    assert placed.peaks == pytest.approx(np.add(crop.peaks, (x0, y0)))
    assert placed.box == pytest.approx(np.add(crop.box, (x0, y0, x0, y0)))
    assert (placed.logit, placed.notes) == (crop.logit, crop.notes)
    area = placed.object_mask.mean() * 500 * 600
    assert area == pytest.approx(crop.object_mask.mean() * (x1 - x0) * (y1 - y0), rel=1e-3)
    rows, columns = np.nonzero(placed.object_mask)
    assert x0 < (columns.min() + 1) * 500 / 64 and columns.max() * 500 / 64 < x1
    assert y0 < (rows.min() + 1) * 600 / 64 and rows.max() * 600 / 64 < y1


def test_the_whole_photo_as_a_window_changes_only_the_box(small):
    whole = small()
    placed = whole.placed((0, 0, 800, 600), whole.size, whole.thumbnail, (1, 2, 30, 40))
    assert placed.crop is None and placed.maps is whole.maps
    assert placed.to_json() == whole.to_json() | {"box": [1, 2, 30, 40]}


def test_a_given_box_moves_with_its_crop(small):
    crop = small(size=(100, 50), given_box=(10, 10, 50, 40))  # Decoded at half size.
    assert crop.placed((7, 9, 207, 109), (800, 600), PHOTO).box == (27, 29, 107, 89)


def test_a_window_outside_the_photo_is_refused(small):
    with pytest.raises(ValueError, match="not within"):
        small().placed((0, 0, 801, 10), (800, 600), PHOTO)


def test_with_no_object_the_box_is_the_photo(small):
    assert small(object_mask=np.zeros((4, 8))).to_json()["box"] == [0, 0, 800, 600]


@pytest.mark.parametrize("changes", [{}, {"rule": None}])
def test_an_empty_scene_is_unknown(small, changes):
    entry = small(empty=True, objects=(), **changes).to_json()
    assert (entry["unknown"], entry["object_found"], entry["objects"]) == (True, False, [])


def test_each_object_has_an_entry_and_takes_a_correction(small):
    objects = small(given_box=np.arange(4)), small(scores=[0, 1, 0])
    scene = replace(objects[1], objects=objects).set_concept("wheel: black", 0.5)
    entry = json.loads(json.dumps(scene.to_json()))
    first, main = entry.pop("objects")
    assert main == entry and first["box"] == [0, 1, 2, 3]
    assert first["corrections"] == {"wheel: black": 0.5} and "objects" not in small().to_json()
