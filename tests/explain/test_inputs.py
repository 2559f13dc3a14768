"""The inferencer's parts that need no torch: photos, regions, vocabularies and model names."""

import io

import numpy as np
import pytest
from PIL import Image

from oacbm_mm import shipped
from oacbm_mm.concepts.tree import Concept, ConceptTree, Row
from oacbm_mm.errors import UserError
from oacbm_mm.explain import inputs
from oacbm_mm.explain.regions import mask_cover, unit_box, upright_mask
from oacbm_mm.explain.vocabularies import as_tree, typed_tree
from oacbm_mm.io.frames import Frame
from tests.datasets.miniatures import exif, save, stored

RGB = np.random.default_rng(0).integers(0, 256, (30, 50, 3), dtype=np.uint8)
MASK = np.zeros((30, 50), dtype=bool)
MASK[5:20, 10:45] = True
FRAME = Frame((50, 30))


def names(given):
    return [name for name, _ in inputs.named_sources(given)]


def test_paths_are_named_exactly_as_given(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("my photos/b.png", "my photos/鳥/b.PNG"):
        save(tmp_path / name, RGB)
    (tmp_path / "my photos/.DS_Store").write_text("stray")
    assert names("./my photos//b.png") == ["./my photos//b.png"]
    assert names("./my photos/") == ["./my photos/b.png", "./my photos/鳥/b.PNG"]
    assert names(".") == ["./my photos/b.png", "./my photos/鳥/b.PNG"]
    assert names(["my photos/.DS_Store", RGB, Image.fromarray(RGB)]) == ["image 2", "image 3"]


@pytest.mark.parametrize("wrong", [None, io.StringIO("a"), [["a.jpg"]], ""])
def test_what_is_no_photo_is_refused(wrong):
    with pytest.raises(UserError, match="Give a"):
        names(wrong)


def test_a_huge_photo_is_reduced_and_keeps_its_frame(tmp_path, monkeypatch):
    smooth = np.array(Image.fromarray(RGB[:3, :5]).resize((1000, 600), Image.Resampling.BICUBIC))
    path = save(tmp_path / "a.jpg", stored(smooth, 6), exif=exif(6), quality=95)
    full = inputs.read_picture("a", path, (32, 32))
    monkeypatch.setattr(inputs, "EXACT_PIXELS", 1000)
    monkeypatch.setattr(inputs, "_REDUCED_SIDE", 200)
    reduced = inputs.read_picture("a", path, (32, 32))
    assert (full.thumbnail.width, reduced.thumbnail.width) == (448, 200)
    assert reduced.frame.size == (1000, 600)
    assert np.abs(reduced.pixels.astype(int) - full.pixels).max() <= 4


def test_a_box_may_pass_the_edge_a_little():
    assert unit_box((-1, 3, 51, 15), (50, 30), "a.jpg").tolist() == [0, 0.1, 1, 0.5]


@pytest.mark.parametrize(
    ("box", "cause"),
    [
        ((1, 2, 3), "four numbers"),
        ("left", "four numbers"),
        ((0, 0, 500, 300), "a.jpg, which is 50x30"),
        ((0, 0, np.nan, 10), "does not lie within"),
        ((30, 20, 10, 5), "not a width and height"),
        ((0, 0, 1, 1), "not fractions"),
    ],
)
def test_bad_boxes(box, cause):
    with pytest.raises(UserError, match=cause):
        unit_box(box, (50, 30), "a.jpg")


@pytest.mark.parametrize(
    "image",
    [
        Image.fromarray(MASK),
        Image.fromarray(MASK.astype(np.uint8)),
        Image.fromarray(MASK.astype(np.uint16) * 65535),
        Image.fromarray(np.uint8(MASK[..., None] * (200, 0, 0))),
        Image.fromarray(np.uint8(MASK[..., None] * (200, 0, 0))).quantize(),
        Image.fromarray(np.uint8(np.dstack([np.full_like(RGB, 255), 255 * MASK]))),
    ],
    ids=lambda image: image.mode,
)
def test_each_kind_of_mask_gives_the_same(tmp_path, image):
    for mask in (image, save(tmp_path / "mask.png", image)):
        assert np.array_equal(upright_mask(mask, FRAME), MASK)


def test_mask_arrays():
    for mask in (MASK, MASK * 255, MASK[None], MASK[..., None], MASK.astype(float)):
        assert np.array_equal(upright_mask(mask, FRAME), MASK)
    assert np.array_equal(upright_mask(np.asarray(stored(MASK, 6)), Frame((50, 30), 6)), MASK)
    assert mask_cover(MASK, (10, 6)).mean() == pytest.approx(MASK.mean())


@pytest.mark.parametrize(
    ("mask", "cause"),
    [
        (MASK.T, "is 30x50, but its photo is 50x30"),
        (MASK & False, "marks no pixel"),
        (MASK * 255.0, "from 0 to 255"),
        (MASK * np.nan, "nan"),
        (np.stack([MASK, MASK]), r"shape \(2, 30, 50\)"),
        ("missing.png", "missing.png does not exist"),
    ],
)
def test_bad_masks(mask, cause):
    with pytest.raises(UserError, match=cause):
        upright_mask(mask, FRAME)


def test_typed_concepts_take_known_spellings_and_stay_whole():
    known = ConceptTree([Row("crow", "wing", "black", "colour")])
    assert as_tree(["WING:Black", "wing: black", "Wing: 3:1, 黒", "tail"], known).concepts == (
        Concept("wing", "black", "colour"),
        Concept("wing", "3:1, 黒"),
        Concept("tail", ""),
    )
    added = typed_tree(["wing: BLACK", "tail"], base=known)
    assert added.rows == (*known.rows, Row("", "tail"))


@pytest.mark.parametrize("texts", [[], [": red"], [("wing", "red")]])
def test_bad_typed_concepts(texts):
    with pytest.raises(UserError, match="concept"):
        as_tree(texts)


def test_model_names(tmp_path, monkeypatch):
    monkeypatch.setattr(shipped, "FOLDER", tmp_path)
    (file := tmp_path / "cub50.pth").touch()
    assert shipped.model_path("oacbm_mm::cub50") == shipped.model_path(file) == file
    with pytest.raises(UserError, match="Use oacbm_mm::cub50"):
        shipped.model_path("oacbm_mm::cub")
    with pytest.raises(UserError, match="No checkpoint file is at cub50"):
        shipped.model_path("cub50")
