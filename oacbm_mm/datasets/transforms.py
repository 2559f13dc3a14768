"""The pipeline. As in OpenMMLab, `results["img"]` is (H, W, 3) uint8 BGR until it is packed."""

from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from mmcv.transforms import BaseTransform
from mmengine.structures import PixelData
from mmpretrain.structures import DataSample
from mmseg.structures import SegDataSample
from numpy.typing import NDArray

from oacbm_mm.concepts.mirror import mirror_concepts, mirror_parts
from oacbm_mm.concepts.tree import ConceptTree
from oacbm_mm.errors import UserError
from oacbm_mm.io.frames import Size
from oacbm_mm.io.photos import read_frame, read_photo, resize_photo
from oacbm_mm.registry import register

Results = dict[str, Any]

_MAPS = ("gt_sem_seg", "gt_object_mask")
_VECTORS = ("gt_points", "gt_box", "gt_attributes")
_META = ("img_path", "name", "ori_shape", "img_shape", "flip", "sample_idx")


@register("TRANSFORMS")
class LoadPhoto(BaseTransform):
    """Read `img_path` upright, unless the reader gave `img` already.

    Args:
        max_side: Decode a larger photo at this long side, which is faster. `ori_shape` and the
            annotations stay at the full size, so follow with `ResizePhoto`.
    """

    def __init__(self, max_side: int | None = None) -> None:
        self.max_side = max_side

    def transform(self, results: Results) -> Results:
        return _with_image(results, self.max_side)


@register("TRANSFORMS")
class LoadConceptAnnotations(BaseTransform):
    """Add the photo's masks, keypoints, box and attributes, in the upright photo's frame."""

    def transform(self, results: Results) -> Results:
        if "sample" in results:
            frame = results.get("frame") or read_frame(results["img_path"])
            results.update(results["alignment"].annotations(results["sample"], frame))
            results["annotation_size"] = frame.size
        return results


@register("TRANSFORMS")
class ResizePhoto(BaseTransform):
    """Stretch the photo to `size`, (width, height).

    Args:
        annotations: Also resize label maps, by nearest pixel centre, and scale points and box.
            Test pipelines turn it off, to score at the photo's own size.
        label_size: Another (width, height) for the label maps. Points and box follow `size`.
    """

    def __init__(
        self, size: Size, annotations: bool = True, label_size: Size | None = None
    ) -> None:
        self.size = _pair(size, "size")
        self.annotations = annotations
        self.label_size = _pair(label_size or size, "label_size")

    def transform(self, results: Results) -> Results:
        results = _with_image(results)
        if self.annotations:
            scale = np.divide(self.size, _annotation_size(results)).astype(np.float32)
            for key in results.keys() & _MAPS:
                results[key] = _nearest(results[key], self.label_size)
            if "gt_points" in results:
                results["gt_points"] = results["gt_points"] * np.insert(scale, 0, 1)
            if "gt_box" in results:
                results["gt_box"] = results["gt_box"] * np.tile(scale, 2)
            results["annotation_size"] = self.size
        results["img"] = resize_photo(results["img"], self.size)
        results["img_shape"] = results["img"].shape[:2]
        return results


@register("TRANSFORMS")
class FlipPhoto(BaseTransform):
    """Mirror the photo and its labels with probability `prob`, drawn from numpy's global state.

    Left and right parts change places. A sided part with no twin in the tree is ignored.
    """

    def __init__(self, prob: float = 0.5) -> None:
        if not 0 <= prob <= 1:
            raise UserError(f"FlipPhoto's prob is {prob}. Give a number from 0 to 1.")
        self.prob = prob
        self._tree: ConceptTree | None = None

    def transform(self, results: Results) -> Results:
        results = _with_image(results)
        results["flip"] = bool(np.random.random() < self.prob)
        if not results["flip"]:
            return results
        width = _annotation_size(results)[0]
        results["img"] = cv2.flip(results["img"], 1)
        for key in results.keys() & _MAPS:
            results[key] = results[key][..., ::-1]
        if "gt_box" in results:
            x0, y0, x1, y1 = results["gt_box"]
            results["gt_box"] = np.array([width - x1, y0, width - x0, y1], dtype=np.float32)
        if "gt_points" in results:
            results["gt_points"] = results["gt_points"].copy()
            results["gt_points"][:, 1] = width - results["gt_points"][:, 1]
        if "tree" in results:
            self._swap_sides(results, results["tree"])
        return results

    def _swap_sides(self, results: Results, tree: ConceptTree) -> None:
        if tree is not self._tree:
            self._tree, self._parts = tree, mirror_parts(tree)
            # Background K and ignore -1 are the last two cells, and stay as they are.
            self._concepts = np.append(mirror_concepts(tree), [len(tree.concepts), -1])
        if "gt_sem_seg" in results:
            results["gt_sem_seg"] = self._concepts[results["gt_sem_seg"]]
        if "gt_points" in results:
            points = results["gt_points"]
            points[:, 0] = self._parts[points[:, 0].astype(np.int64)]
            results["gt_points"] = points[points[:, 0] >= 0]
        if "gt_attributes" in results:
            targets = np.append(results["gt_attributes"], np.float32(-1))
            results["gt_attributes"] = targets[self._concepts[:-2]]


@register("TRANSFORMS")
class PackConceptInputs(BaseTransform):
    """Give `inputs`, (3, H, W) uint8 RGB, and `data_samples` with the labels that there are.

    It also packs what stock mmpretrain readers and transforms give: `img` or `img_path`, and
    `gt_label`.

    Args:
        task: "seg" for a `SegDataSample`, "cls" for mmpretrain's `DataSample`.
    """

    def __init__(self, task: str = "seg") -> None:
        if task not in ("seg", "cls"):
            raise UserError(f"PackConceptInputs's task is {task!r}. Use 'seg' or 'cls'.")
        self.task = task

    def transform(self, results: Results) -> Results:
        results = _with_image(results)
        path = results.get("img_path")
        results.setdefault("name", Path(path).stem if path else str(results.get("sample_idx", 0)))
        results.setdefault("img_path", results["name"])
        sample = SegDataSample() if self.task == "seg" else DataSample()
        sample.set_metainfo({key: results[key] for key in _META if key in results})
        for key in results.keys() & _MAPS:
            setattr(sample, key, PixelData(data=_tensor(results[key], np.int64)))
        for key in results.keys() & _VECTORS:
            setattr(sample, key, _tensor(results[key], np.float32))
        if "gt_label" in results:
            sample.gt_label = _tensor(np.reshape(results["gt_label"], -1), np.int64)
        rgb = results["img"].transpose(2, 0, 1)[::-1]
        return {"inputs": _tensor(rgb, np.uint8), "data_samples": sample}


def _with_image(results: Results, max_side: int | None = None) -> Results:
    if "img" not in results:
        photo = read_photo(results["img_path"], max_side)
        pixels = np.frombuffer(bytearray(photo.image.tobytes("raw", "BGR")), dtype=np.uint8)
        results["img"] = pixels.reshape(photo.image.height, photo.image.width, 3)
        results["frame"], results["ori_shape"] = photo.frame, photo.size[::-1]
    image = np.asarray(results["img"])
    if image.dtype != np.uint8:
        raise UserError(
            f"The pipeline's image is {image.dtype}, not uint8. Remove the transform that "
            "normalises or converts it: the model normalises its inputs itself."
        )
    results["img"] = image if image.shape[2:] == (3,) else np.atleast_3d(image)[..., [0, 0, 0]]
    results["img_shape"] = image.shape[:2]
    results.setdefault("ori_shape", image.shape[:2])
    return results


def _annotation_size(results: Results) -> Size:
    return results.get("annotation_size") or results["img_shape"][::-1]


def _pair(size: Any, name: str) -> Size:
    pair = (size, size) if isinstance(size, int) else size
    if len(pair) != 2 or not all(isinstance(side, int) and side > 0 for side in pair):
        raise UserError(f"ResizePhoto's {name} is {size!r}. Give (width, height) in pixels.")
    return pair[0], pair[1]


def _nearest(maps: NDArray[Any], size: Size) -> NDArray[Any]:
    """Resize (C, H, W): each new pixel takes the old one that its centre lies in."""
    for axis, new in ((1, size[1]), (2, size[0])):
        maps = maps.take((2 * np.arange(new) + 1) * maps.shape[axis] // (2 * new), axis=axis)
    return maps


def _tensor(array: Any, dtype: type) -> torch.Tensor:
    return torch.from_numpy(np.array(array, dtype=dtype, order="C"))
