"""Part regions, and the COCO file that hands them on."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import ExifTags, Image
from pycocotools import mask as coco_mask
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from oacbm_mm.concepts.tree import ConceptTree, Row
from oacbm_mm.datasets.checks import check_data
from oacbm_mm.datasets.layouts import read_source
from oacbm_mm.errors import UserError
from oacbm_mm.explain.outlines import PART_ABOVE, area, object_regions, part_regions
from oacbm_mm.explain.records import Recorder
from oacbm_mm.explain.report import Spool, write_outputs

FILE = Path("out/predictions.coco.json")

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:pycocotools")


@pytest.fixture(autouse=True)
def _photos(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("photos/more").mkdir(parents=True)
    Image.new("RGB", (800, 600)).save("photos/van.jpg")
    turned = Image.Exif()
    turned[ExifTags.Base.Orientation] = 6
    Image.new("RGB", (600, 800)).save("photos/more/van.jpg", exif=turned)


def saved(*explanations):
    write_outputs(explanations, "out", save_coco=True)
    return COCO(FILE)


def named(coco):
    return [coco.cats[one["category_id"]]["name"] for one in coco.anns.values()]


def read_back(file=FILE, **options):
    source = read_source(file, **options)
    return [
        (one.object, {source.parts[part] for part in one.parts})
        for sample in source.samples
        for one in sorted(sample.instances, key=lambda one: one.box)
    ]


def filled(pieces, size):
    def one(ring):
        rle = coco_mask.frPyObjects([ring.ravel().tolist()], *size[::-1])
        return coco_mask.decode(rle)[..., 0].astype(int)

    return sum(one(piece.outline) - sum(map(one, piece.holes)) for piece in pieces) > 0


@settings(max_examples=10, deadline=None, derandomize=True)
@given(seed=st.integers(0, 999))
def test_a_pixel_goes_to_the_highest_map(many, seed):
    (one,) = many(1, concepts=8, parts=8, classes=1, seed=seed)
    one = replace(one, size=(300, 200))
    maps = np.array([one.view.enlarged(values) for values in one.maps])
    expected = np.where(one.view.object_region() & (maps.max(0) > PART_ABOVE), maps.argmax(0), -1)
    traced = np.full(expected.shape, -1)
    for part, pieces in part_regions(one).items():
        traced[filled(pieces, one.size)] = part
        assert all(expected[int(y), int(x)] == part for *_, (x, y) in pieces)
    assert (traced != expected).sum() < 0.03 * (expected >= 0).sum()


def test_a_hole_is_kept_and_the_photos_edge_is_reached(small):
    mask = np.ones((12, 16))
    mask[4:8, 4:8] = 0
    (ring,) = object_regions(small(object_mask=mask))
    assert area(ring.outline) == pytest.approx(800 * 600)
    assert [area(hole) for hole in ring.holes] == pytest.approx([200**2], rel=0.03)


def test_a_part_that_is_not_visible_has_no_region(scene):
    assert list(part_regions(scene(visibility=np.array([0.4, 1])))) == [1]


def test_pycocotools_reads_objects_and_their_parts(scene):
    coco = saved(scene())
    assert named(coco) == ["car", "wheel", "side door", "van", "wheel", "side door"]
    assert [one.get("object_id") for one in coco.anns.values()] == [None, 1, 1, None, 4, 4]
    van, wheel = coco.loadAnns([4, 5])
    assert van["bbox"] == [550, 450, 100, 100]
    assert van["score"] == pytest.approx(scene().probabilities.max(), abs=1e-4)
    assert coco.annToMask(wheel)[450:550, 550:600].sum() == pytest.approx(5000, rel=0.03)
    for one in coco.anns.values():
        assert coco.annToMask(one).sum() == pytest.approx(one["area"], rel=0.02)
    scoring = COCOeval(coco, coco.loadRes(json.loads(FILE.read_text())["annotations"]), "segm")
    scoring.evaluate(), scoring.accumulate(), scoring.summarize()
    assert scoring.stats[0] == pytest.approx(1)


def test_check_reads_it_back_also_once_it_is_moved_among_the_photos(scene):
    coco = saved(scene(), scene(image="photos/more/van.jpg"), scene())
    assert [one["file_name"] for one in coco.imgs.values()] == ["van.jpg", "more/van.jpg"]
    assert not check_data(FILE).errors
    expected = [("car", {"wheel", "side door"}), ("van", {"wheel", "side door"})] * 2
    assert read_back() == expected
    shutil.copy(FILE, Path("photos").rename("moved"))
    assert read_back(Path("moved")) == expected


def test_the_tree_tells_objects_from_parts_once_a_tool_has_dropped_the_links(scene):
    file = saved(scene()).dataset
    file["categories"] = [{"id": one["id"], "name": one["name"]} for one in file["categories"]]
    for one in file["annotations"]:
        one.pop("object_id", None)
    FILE.write_text(json.dumps(file))
    parts = {"wheel", "side door"}
    assert read_back(tree=scene().tree) == [("car", parts), ("van", parts)]


def test_objects_with_no_class(scene):
    assert named(saved(scene(rule=None)))[::3] == ["object", "object"]
    assert [name for name, _ in read_back()] == ["object", "object"]
    coco = saved(scene(rule=replace(scene().rule, threshold=2.5)))
    assert named(coco)[::3] == ["car", "unknown"] and coco.anns[4]["attributes"]["nearest"] == "van"


def test_an_object_with_no_part_is_still_an_object(scene):
    saved(scene(visibility=np.zeros(2)))
    assert read_back() == [("car", set()), ("van", set())]


def test_a_part_that_is_named_like_a_class(scene):
    rows = [Row("van", "wheel", "black"), Row("car", "wheel", "spoked"), Row("bus", "van", "red")]
    coco = saved(scene(tree=ConceptTree(rows)))
    assert named(coco)[2::3] == ["car van", "van van"]
    assert read_back() == [("car", {"wheel", "van"}), ("van", {"wheel", "van"})]


def test_an_empty_scene_is_a_photo_with_no_annotation(small):
    coco = saved(small(empty=True), small(image="b.jpg", object_mask=np.zeros((4, 8))))
    assert (len(coco.imgs), len(coco.anns)) == (2, 0)
    assert not saved().imgs


def test_a_resumed_run_writes_the_same_file(scene):
    photos = scene(), scene(image="photos/more/van.jpg")
    saved(*photos)
    whole = FILE.read_text()
    FILE.unlink()
    for photo in photos:
        spool = Spool("out", "a" * 10, save_coco=True)
        spool.add([Recorder(save_coco=True)(photo)])
        with (spool.folder / "coco").open("a") as file:
            file.write('{"cut short')
    Spool("out", "a" * 10, save_coco=True).publish([])
    assert FILE.read_text() == whole and not spool.folder.exists()


def test_a_file_that_someone_corrected_is_not_replaced(scene):
    FILE.write_text(text := json.dumps(saved(scene()).dataset, indent=2))
    with pytest.raises(UserError, match=r"predictions\.coco\.json was changed after oacbm"):
        saved(scene())
    assert FILE.read_text() == text
