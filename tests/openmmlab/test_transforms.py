"""Upstream's own transforms and packers on our data sets.

The photo's red and green give each pixel's place, and its blue tells it from padding. So the
pixels that come out say where each label belongs, whatever the transforms drew.
"""

import pickle
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from mmcv.transforms import BaseTransform
from mmengine.dataset import Compose
from mmengine.evaluator import Evaluator
from mmengine.registry import METRICS, DefaultScope
from mmengine.structures import PixelData

from oacbm_mm.concepts.tree import ConceptTree, Row
from oacbm_mm.datasets.readers import CUBDataset, UserDataset
from oacbm_mm.errors import UserError
from tests.datasets.miniatures import save, write_cub, write_labelme

WIDTH, HEIGHT, BLUE = 120, 90, 250
SHAPES = [
    ("left door", "rectangle", [[20, 15], [55, 70]]),
    ("right door", "rectangle", [[55, 25], [90, 60]]),
    ("left mirror", "rectangle", [[90, 10], [110, 40]]),
    ("left door", "point", [[30, 50]]),
    ("right door", "point", [[70, 40]]),
    ("left mirror", "point", [[105, 15]]),
    ("car", "rectangle", [[20, 10], [110, 70]]),
]


def car_tree(spare=0, facets=(("red", "colour"), ("flat", "shape"))):
    rows = [Row("car", f"bolt {n}", *facets[0]) for n in range(spare)]
    parts = ("left door", "right door", "left mirror")
    return ConceptTree([*rows, *(Row("car", part, *facet) for part in parts for facet in facets)])


SMALL, LARGE, FLAT = car_tree(), car_tree(spare=255), car_tree(facets=[("", "")])
LOAD = [dict(type="LoadImageFromFile"), dict(type="LoadConceptAnnotations")]


def step(kind, **settings):
    return dict(type=kind, **settings)


def places():
    y, x = np.mgrid[:HEIGHT, :WIDTH]
    return np.dstack([2 * x, 2 * y, np.full_like(x, BLUE)]).astype(np.uint8)


@pytest.fixture(scope="module")
def cars(tmp_path_factory):
    root = tmp_path_factory.mktemp("cars")
    write_labelme(root / "a.png", SHAPES, imageWidth=WIDTH, imageHeight=HEIGHT)
    save(root / "a.png", places())
    return root


def build(root, pipeline, tree=SMALL, scope="mmseg"):
    with DefaultScope.overwrite_default_scope(scope):
        return UserDataset(root, concepts=tree, pipeline=pipeline)


def other_side(part, tree):
    twin = part.replace("left", "right") if "left" in part else part.replace("right", "left")
    return twin if twin in tree.parts else None


def mirrored(tree, labels):
    def twin(concept):
        part = other_side(concept.part, tree)
        return tree.concepts.index(concept._replace(part=part)) if part else -1

    return np.array([*map(twin, tree.concepts), len(tree.concepts), -1])[labels]


def assert_labels_follow(item, truth, tree, ignore=-1):
    """Returns whether the photo was mirrored."""
    sample, photo = item["data_samples"], item["inputs"].numpy().astype(float)
    photo = photo[::-1] if sample.pixel_format == "bgr" else photo
    assert sample.img_shape == photo.shape[1:]
    real, blank = photo[2] == BLUE, photo[2] == 0
    source = photo[:2, real].T / 2 + 0.5
    x, y = source.T.astype(int)
    centres = np.argwhere(real)[:, ::-1] + 0.5
    fit = np.linalg.lstsq(np.c_[source, np.ones(len(source))], centres, rcond=None)[0]
    is_mirror = np.linalg.det(fit[:2]) < 0
    for key in {"gt_sem_seg", "gt_object_mask"} & {*truth.keys()}:
        maps, found = truth.get(key).data.numpy(), sample.get(key).data.numpy()
        nothing = -1
        if key == "gt_sem_seg":
            maps, nothing = mirrored(tree, maps) if is_mirror else maps, ignore
            maps = np.where(maps < 0, ignore, maps)
        assert (found[:, blank] == nothing).all()
        near = [
            maps[:, (y + dy).clip(0, HEIGHT - 1), (x + dx).clip(0, WIDTH - 1)]
            for dx, dy in ((-1, -1), (-1, 1), (1, -1), (1, 1))
        ]
        edge = ((source < 2) | (source > (WIDTH - 2, HEIGHT - 2))).any(axis=1)
        wrong = (found[:, real] != np.array(near)).all(axis=0) & ~edge
        assert wrong.mean() < 0.002, key
    # Padding brings back nothing that a crop took.
    size = centres.max(axis=0) + 0.5 if abs(fit[0, 1]) < 0.005 else sample.img_shape[::-1]
    assert_points_follow(sample, truth, tree, fit, np.array(size))
    return is_mirror


def assert_points_follow(sample, truth, tree, fit, size):
    is_mirror = np.linalg.det(fit[:2]) < 0
    found = {tree.parts[int(part)]: place for part, *place in sample.gt_points.tolist()}
    for number, *place in truth.gt_points.tolist():
        part = tree.parts[int(number)]
        part = other_side(part, tree) if is_mirror else part
        place = [*place, 1] @ fit
        inside = min(*place, *(size - place))
        if part and (inside > 0.5 or (inside > -0.5 and part in found)):
            assert found.pop(part) == pytest.approx(place, abs=0.5)
    assert not found
    x0, y0, x1, y1 = truth.gt_box.tolist()
    corners = ([[x, y, 1] for x in (x0, x1) for y in (y0, y1)] @ fit).clip(0, size)
    if "gt_box" in sample:
        assert sample.gt_box.tolist() == pytest.approx([*corners.min(0), *corners.max(0)], abs=0.6)
    else:
        assert np.ptp(corners, axis=0).min() < 0.6


RESIZE = step("RandomResize", scale=(160, 120), ratio_range=(0.6, 1.5), keep_ratio=True)
CROP = step("RandomCrop", crop_size=(60, 70), cat_max_ratio=0.75)
FLIP = step("RandomFlip", prob=0.75, direction=["horizontal", "vertical", "diagonal"])
ROTATE = step("RandomRotate", prob=0.8, degree=60)
PAD = step("Pad", size=(140, 130))
MMSEG = {
    "recipe": [RESIZE, CROP, FLIP, PAD],
    "resize": [step("Resize", scale=(77, 131))],
    "multiple": [step("ResizeToMultiple", size_divisor=32)],
    "shortest": [step("ResizeShortestEdge", scale=70, max_size=200)],
    "flips": [FLIP, FLIP],
    "rotate": [ROTATE],
    "bound": [step("RandomRotate", prob=1.0, degree=170, auto_bound=True)],
    "centre": [step("RandomRotate", prob=1.0, degree=20, center=(30, 20))],
    "pad_first": [PAD, ROTATE, FLIP],
    "nested": [
        step("RandomApply", transforms=[FLIP, RESIZE], prob=0.7),
        step("RandomChoice", transforms=[[CROP], [PAD, step("FlipPhoto", prob=1)]]),
    ],
    "ours_between": [CROP, step("ResizePhoto", size=(90, 100)), FLIP, step("FlipPhoto"), RESIZE],
}
MMPRETRAIN = {
    "recipe": [step("RandomResizedCrop", scale=(80, 96), crop_ratio_range=(0.2, 1.0)), FLIP],
    "test": [step("ResizeEdge", scale=101), step("CenterCrop", crop_size=(64, 80))],
    "auto_pad": [step("CenterCrop", crop_size=(61, 128), auto_pad=True)],
    "padded": [step("RandomCrop", crop_size=(70, 80), padding=(12, 3))],
    "needed": [step("RandomCrop", crop_size=(111, 80), pad_if_needed=True)],
    "efficient": [step("EfficientNetRandomCrop", scale=96, interpolation="bilinear")],
}
CASES = [("mmseg", name) for name in MMSEG] + [("mmpretrain", name) for name in MMPRETRAIN]


@pytest.mark.parametrize(("scope", "name"), CASES)
@pytest.mark.parametrize(("tree", "stock"), [(SMALL, True), (LARGE, True), (LARGE, False)])
def test_labels_stay_on_their_pixels(cars, scope, name, tree, stock):
    steps, pack = (MMSEG, "PackSegInputs") if scope == "mmseg" else (MMPRETRAIN, "PackInputs")
    ignore = 255 if tree is SMALL else -1
    if str(steps[name]).count("Flip") > 1:  # A part with no twin would be lost in the first.
        twins = [replace(row, part="right mirror") for row in tree.rows[-2:]]
        tree = ConceptTree([*tree.rows, *twins])
    truth = build(cars, [*LOAD, step("PackConceptInputs")], tree)[0]["data_samples"]
    assert len(truth.gt_sem_seg.data) == 2 and (255 in truth.gt_sem_seg.data) == (ignore == -1)
    pack = pack if stock else "PackConceptInputs"
    data = build(cars, [*LOAD, *steps[name], step(pack)], tree, scope)
    np.random.seed(0)
    with DefaultScope.overwrite_default_scope(scope):  # CenterCrop builds its Pad as it runs.
        items = [data[0] for _ in range(8)]
    mirrors = {assert_labels_follow(item, truth, tree, ignore) for item in items}
    assert mirrors == ({True, False} if "Flip" in str(steps[name]) else {False})
    sample = items[0]["data_samples"]
    assert (sample.name, sample.gt_label.tolist(), sample.ignore_index) == ("a", [0], ignore)


def test_the_photo_and_the_random_state_are_as_without_our_labels(cars):
    outcomes = []
    for load in (LOAD, LOAD[:1]):
        steps = [RESIZE, step("RandomCrop", crop_size=60), ROTATE, FLIP]
        data = build(cars, [*load, *steps, step("PhotoMetricDistortion"), step("PackSegInputs")])
        np.random.seed(1)
        outcomes.append((data[0]["inputs"].tolist(), np.random.random()))
    assert outcomes[0] == outcomes[1]


def test_a_bare_compose_with_stock_loaders_on_a_record(cars):
    data = build(cars, [*LOAD, step("PackConceptInputs")])
    load = [step("LoadPhoto", max_side=WIDTH), step("LoadAnnotations")]
    with DefaultScope.overwrite_default_scope("mmseg"):
        pipeline = Compose([*load, step("RandomFlip", prob=1.0), PAD, step("PackSegInputs")])
    item = pipeline(data.get_data_info(0))
    assert assert_labels_follow(item, data[0]["data_samples"], SMALL, 255)


def test_cat_max_ratio_counts_our_concepts(cars):
    def mixed(ratio):
        crop = step("RandomCrop", crop_size=16, cat_max_ratio=ratio)
        data = build(cars, [*LOAD, crop, step("PackSegInputs")], FLAT)
        np.random.seed(0)
        maps = [data[0]["data_samples"].gt_sem_seg.data for _ in range(30)]
        return sum(one.unique(return_counts=True)[1].max() < 0.75 * 256 for one in maps)

    assert mixed(0.75) >= 25 > 15 > mixed(1.0)


def test_a_label_size_lasts_and_a_smaller_decoding_is_followed(cars):
    truth = build(cars, [*LOAD, step("PackConceptInputs")])[0]["data_samples"]
    small = [step("LoadPhoto", max_side=60), LOAD[1], step("RandomCrop", crop_size=40)]
    sample = build(cars, [*small, step("PackConceptInputs")])[0]["data_samples"]
    assert sample.gt_sem_seg.shape == sample.img_shape == (40, 40)
    coarse = [step("ResizePhoto", size=(120, 90), label_size=(40, 30)), step("Pad", size=(240, 90))]
    sample = build(cars, [*LOAD, *coarse, step("PackConceptInputs")])[0]["data_samples"]
    assert (sample.gt_sem_seg.data[..., 20:] == -1).all() and sample.gt_sem_seg.shape == (30, 40)
    assert torch.equal(sample.gt_sem_seg.data[:, 15, 6], truth.gt_sem_seg.data[:, 45, 39])
    assert torch.equal(sample.gt_points, truth.gt_points)


def test_cubs_keypoints_boxes_and_attributes_under_mmpretrain(tmp_path):
    tree = ConceptTree(
        Row(bird, part, colour)
        for bird in ("Black footed Albatross", "Laysan Albatross")
        for part, colour in (("left wing", "blue"), ("right wing", "blue"))
    )
    steps = [step("ResizeEdge", scale=32), step("CenterCrop", crop_size=(28, 32))]
    pipeline = [*LOAD, *steps, step("RandomFlip", prob=1.0), step("PackInputs")]
    with DefaultScope.overwrite_default_scope("mmpretrain"):
        data = CUBDataset(write_cub(tmp_path), pipeline=pipeline)
        plain = CUBDataset(tmp_path, pipeline=[*LOAD, step("PackConceptInputs")])
    truth, sample = plain[0]["data_samples"], data[0]["data_samples"]
    assert truth.gt_points[:, 1:].tolist() == [[4, 5], [8.5, 6]]
    assert sample.gt_points[:, 1:].tolist() == [[21, 12]]  # The first is cropped away.
    assert sample.gt_box.tolist() == [14, 6, 28, 22]
    assert torch.equal(sample.gt_attributes, truth.gt_attributes)
    record = {**data.get_data_info(0), "tree": tree, "gt_attributes": np.float32([0.25, 1])}
    record |= {"img": places(), "gt_points": np.float32([[0, 4, 5]])}
    flipped = data.pipeline.transforms[-2](record)
    assert flipped["gt_attributes"].tolist() == [1, 0.25]
    assert flipped["gt_points"].tolist() == [[1, WIDTH - 4, 5]]


class Roll(BaseTransform):
    """A user's transform in mmseg's manner."""

    def transform(self, results):
        for key in ("img", *results.get("seg_fields", ())):
            results[key] = np.roll(results[key], 9, axis=1)
        return results


@pytest.mark.parametrize(
    ("scope", "steps", "name"),
    [
        ("mmseg", [step("RandomRotFlip")], "RandomRotFlip"),
        ("mmseg", [step("RandomApply", transforms=[Roll()], prob=1)], "Roll"),
        ("mmpretrain", [step("Shear", magnitude=0.2)], "Shear"),
        ("mmpretrain", [step("EfficientNetCenterCrop", crop_size=32)], "EfficientNetCenterCrop"),
        (
            "mmpretrain",
            [step("NumpyToPIL"), step("torchvision/RandomHorizontalFlip"), step("PILToNumpy")],
            "RandomHorizontalFlip",
        ),
    ],
)
def test_a_transform_that_would_leave_the_labels_is_refused(cars, scope, steps, name):
    with pytest.raises(UserError, match=f"{name} can move the photo"):
        build(cars, [*LOAD, *steps, step("PackConceptInputs")], scope=scope)[0]
    item = build(cars, [LOAD[0], *steps, step("PackConceptInputs")], scope=scope)[0]
    assert item["data_samples"].gt_label.tolist() == [0]


def test_colour_transforms_leave_the_labels(cars):
    truth = build(cars, [*LOAD, step("PackConceptInputs")])[0]
    steps = [step("PhotoMetricDistortion"), step("AdjustGamma", gamma=2.0)]
    item = build(cars, [*LOAD, *steps, step("PackConceptInputs")])[0]
    assert not torch.equal(item["inputs"], truth["inputs"])
    assert torch.equal(item["data_samples"].gt_sem_seg.data, truth["data_samples"].gt_sem_seg.data)


def test_the_stock_test_order_scores_at_the_photos_size(cars):
    steps = [LOAD[0], step("Resize", scale=(32, 32)), step("LoadAnnotations")]
    data = build(cars, [*steps, step("PackSegInputs")], FLAT)
    sample = data[0]["data_samples"]
    assert sample.gt_sem_seg.shape == sample.ori_shape == (HEIGHT, WIDTH)
    prediction = sample.gt_sem_seg.data.clone()
    prediction[prediction == 1] = 0  # Both doors are called left.
    sample.gt_sem_seg.data[0, :5] = 255
    sample.pred_sem_seg = PixelData(data=prediction)
    with DefaultScope.overwrite_default_scope("mmseg"):
        evaluator = Evaluator([METRICS.build(step("IoUMetric")), METRICS.build(step("HIoUMetric"))])
    evaluator.dataset_meta = data.metainfo
    evaluator.process([sample])
    scores, left = evaluator.evaluate(1), 100 * 55 / 90
    assert scores["mIoU"] == pytest.approx((left + 0 + 100 + 100) / 4, abs=0.01)
    assert scores["pred_all/seen"] == pytest.approx((left + 0 + 100) / 3)


@pytest.mark.slow
def test_a_spawned_worker_notes_the_format_though_it_builds_nothing(cars):
    pack = build(cars, [step("PackSegInputs")]).pipeline.transforms[0]
    code = (
        "import oacbm_mm, pickle, sys, numpy; pack = pickle.load(sys.stdin.buffer); "
        "assert pack(dict(img=numpy.zeros((2, 2, 3))))['data_samples'].pixel_format == 'bgr'"
    )
    subprocess.run([sys.executable, "-c", code], input=pickle.dumps(pack), check=True)
