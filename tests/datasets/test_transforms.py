import numpy as np
import pytest
import torch
from mmcv.transforms import LoadImageFromFile
from mmengine.dataset import Compose
from mmpretrain.structures import DataSample
from mmseg.structures import SegDataSample

from oacbm_mm.concepts.tree import ConceptTree, Row
from oacbm_mm.datasets.readers import UserDataset
from oacbm_mm.datasets.transforms import (
    FlipPhoto,
    LoadConceptAnnotations,
    LoadPhoto,
    PackConceptInputs,
    ResizePhoto,
)
from oacbm_mm.errors import UserError
from oacbm_mm.io.photos import read_photo, resize_photo
from tests.datasets.miniatures import two_parts, write_labelme, write_photo

TREE = ConceptTree(Row("car", part) for part in ("left door", "right door", "left mirror"))
SHAPES = [
    ("left door", "rectangle", [[2, 2], [8, 10]]),
    ("left mirror", "rectangle", [[8, 2], [12, 10]]),
    ("left door", "point", [[4, 6]]),
    ("left mirror", "point", [[10, 6]]),
    ("car", "rectangle", [[2, 2], [12, 10]]),
]


def packed(folder, *transforms, max_side=None):
    write_labelme(folder / "a.png", SHAPES)
    pipeline = [LoadPhoto(max_side), LoadConceptAnnotations(), *transforms, PackConceptInputs()]
    item = UserDataset(folder, concepts=TREE, pipeline=pipeline)[0]
    return item["inputs"], item["data_samples"]


def test_the_test_pipeline_matches_inference_and_keeps_labels_at_full_size(tmp_path):
    inputs, sample = packed(tmp_path, ResizePhoto((12, 4), annotations=False))
    expected = resize_photo(read_photo(tmp_path / "a.png").image, (12, 4))
    assert inputs.dtype == torch.uint8 and np.array_equal(inputs.permute(1, 2, 0), expected)
    assert isinstance(sample, SegDataSample)
    assert (sample.name, sample.ori_shape, sample.img_shape) == ("a", (16, 24), (4, 12))
    assert sample.gt_sem_seg.data.dtype == sample.gt_object_mask.data.dtype == torch.int64
    assert np.array_equal(sample.gt_sem_seg.data[0], two_parts(0, 2, 3))
    assert (sample.gt_label.tolist(), sample.gt_box.tolist()) == ([0], [2, 2, 12, 10])


@pytest.mark.parametrize("max_side", [None, 12])
def test_resizing_scales_every_label(tmp_path, max_side):
    _, sample = packed(tmp_path, ResizePhoto((12, 32), label_size=(7, 5)), max_side=max_side)
    full = torch.from_numpy(two_parts(0, 2, 3))[None, None]
    expected = torch.nn.functional.interpolate(full, (5, 7), mode="nearest-exact")
    assert np.array_equal(sample.gt_sem_seg.data, expected[0])
    assert sample.gt_object_mask.shape == (5, 7)
    assert sample.gt_points.tolist() == [[0, 2, 12], [2, 5, 12]]
    assert sample.gt_box.tolist() == [1, 4, 6, 20]
    assert sample.ori_shape == (16, 24)


def test_a_flip_swaps_sides_and_ignores_a_part_with_no_twin(tmp_path):
    plain, _ = packed(tmp_path, FlipPhoto(0))
    inputs, sample = packed(tmp_path, FlipPhoto(1))
    assert torch.equal(inputs, plain.flip(2))
    assert np.array_equal(sample.gt_sem_seg.data[0], two_parts(1, -1, 3, int)[:, ::-1])
    assert np.array_equal(sample.gt_object_mask.data[0], two_parts(1, 1, 0)[:, ::-1])
    assert sample.gt_points.tolist() == [[1, 20, 6]]
    assert sample.gt_box.tolist() == [12, 2, 22, 10]


def test_a_flip_swaps_attribute_targets_and_follows_numpys_seed():
    def flip(prob):
        image, targets = np.zeros((2, 2, 3), np.uint8), np.float32([0.25, 0.5, 1])
        return FlipPhoto(prob)({"img": image, "tree": TREE, "gt_attributes": targets})

    assert flip(1)["gt_attributes"].tolist() == [0.5, 0.25, -1]
    np.random.seed(0)
    flips = [flip(0.5)["flip"] for _ in range(8)]
    assert flips == (np.random.RandomState(0).random(8) < 0.5).tolist()


@pytest.mark.parametrize("first", [[], [LoadImageFromFile()]], ids=["img_path", "img"])
def test_stock_results_are_packed_as_rgb(tmp_path, first):
    path = write_photo(tmp_path / "a.png")
    item = Compose([*first, PackConceptInputs("cls")])({"img_path": str(path), "gt_label": 3})
    assert np.array_equal(item["inputs"].permute(1, 2, 0), read_photo(path).image)
    assert isinstance(item["data_samples"], DataSample)
    assert item["data_samples"].gt_label.tolist() == [3]


def test_wrong_settings_are_explained():
    for build, message in [
        (lambda: ResizePhoto((0, 4)), "width, height"),
        (lambda: FlipPhoto(50), "from 0 to 1"),
        (lambda: PackConceptInputs("det"), "'seg' or 'cls'"),
        (lambda: PackConceptInputs()({"img": np.zeros((2, 2, 3))}), "not uint8"),
    ]:
        with pytest.raises(UserError, match=message):
            build()


def test_mmsegs_visualizer_paints_labels_in_the_data_sets_palette(tmp_path):
    from mmseg.visualization import SegLocalVisualizer  # It imports only after oacbm_mm.

    _, sample = packed(tmp_path)
    meta = UserDataset(tmp_path, concepts=TREE).metainfo
    visualizer = SegLocalVisualizer(alpha=1.0)
    visualizer.dataset_meta = meta
    visualizer.add_datasample("a", np.full((16, 24, 3), 9, np.uint8), sample, with_labels=False)
    assert len({tuple(colour) for colour in meta["palette"]}) == len(meta["classes"]) == 4
    assert meta["palette"][-1] == [0, 0, 0]
    assert np.array_equal(visualizer.get_image(), np.array(meta["palette"])[two_parts(0, 2, 3)])
