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

from oacbm_mm.datasets.geometry import (
    MAPS,
    VECTORS,
    Results,
    annotation_size,
    move_points,
    resize_maps,
    swap_sides,
    window_size,
)
from oacbm_mm.errors import UserError
from oacbm_mm.io.depth import ValueRange, checked_range
from oacbm_mm.io.frames import Size
from oacbm_mm.io.photos import read_frame, read_window, resize_photo
from oacbm_mm.registry import register

_META = ("img_path", "ori_shape", "img_shape", "flip", "sample_idx", "value_range")


@register("TRANSFORMS")
class LoadPhoto(BaseTransform):
    """Read `img_path` upright, or its `window`, unless the reader gave `img` already.

    Args:
        max_side: Decode a larger photo at this long side, which is faster. `ori_shape` and the
            annotations stay at the full size, so follow with `ResizePhoto`.
        value_range: The values that are black and white in photos of over 8 bits. By default,
            0 and 65535. A checkpoint keeps it, so that `explain` reads photos alike.
    """

    def __init__(self, max_side: int | None = None, value_range: ValueRange | None = None) -> None:
        self.max_side, self.value_range = max_side, checked_range(value_range)

    def transform(self, results: Results) -> Results:
        if self.value_range:
            results["value_range"] = self.value_range
        return _with_image(results, self.max_side)


@register("TRANSFORMS")
class LoadConceptAnnotations(BaseTransform):
    """Add the photo's masks, keypoints, box and attributes, in the upright photo or its crop."""

    def transform(self, results: Results) -> Results:
        if "sample" in results:
            frame = results.get("frame") or read_frame(results["img_path"])
            results.update(results["alignment"].annotations(results["sample"], frame))
            results["annotation_size"] = window_size(results, frame.size)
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
        self.label_size = _pair(label_size, "label_size") if label_size else None

    def transform(self, results: Results) -> Results:
        results = _with_image(results)
        if self.annotations:
            x, y = np.divide(self.size, annotation_size(results))
            move_points(results, [[x, 0, 0], [0, y, 0]])
            for key in results.keys() & MAPS:
                results[key] = resize_maps(results[key], self.label_size or self.size)
            results.update(annotation_size=self.size, label_size=self.label_size)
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

    def transform(self, results: Results) -> Results:
        results = _with_image(results)
        results["flip"] = bool(np.random.random() < self.prob)
        if results["flip"]:
            results["img"] = cv2.flip(results["img"], 1)
            for key in results.keys() & MAPS:
                results[key] = results[key][..., ::-1]
            move_points(results, [[-1, 0, annotation_size(results)[0]], [0, 1, 0]])
            swap_sides(results)
        return results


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
        meta = {key: results[key] for key in _META if key in results}
        sample.set_metainfo({**meta, "pixel_format": "rgb"})
        pack_labels(sample, results)
        rgb = results["img"].transpose(2, 0, 1)[::-1]
        return {"inputs": _tensor(rgb, np.uint8), "data_samples": sample}


def pack_labels(sample: Any, results: Results, ignore_index: int = -1) -> None:
    """Give the sample its name and labels, with `ignore_index` for -1 in `gt_sem_seg`."""
    sample.set_metainfo({"name": results.get("name"), "ignore_index": ignore_index})
    sample.set_metainfo({key: results[key] for key in ("window", "group") if key in results})
    for key in results.keys() & MAPS:
        maps = _tensor(results[key], np.int64)
        if key == "gt_sem_seg" and ignore_index != -1:
            maps[maps < 0] = ignore_index
        setattr(sample, key, PixelData(data=maps))
    for key in results.keys() & VECTORS:
        setattr(sample, key, _tensor(results[key], np.float32))
    if "gt_label" in results:
        sample.gt_label = _tensor(np.reshape(results["gt_label"], -1), np.int64)


def _with_image(results: Results, max_side: int | None = None) -> Results:
    if "img" not in results:
        photo = read_window(
            results["img_path"], results.get("window"), max_side, results.get("value_range")
        )
        pixels = np.frombuffer(bytearray(photo.image.tobytes("raw", "BGR")), dtype=np.uint8)
        results["img"] = pixels.reshape(photo.image.height, photo.image.width, 3)
        results["frame"], results["ori_shape"] = photo.frame, window_size(results, photo.size)[::-1]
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


def _pair(size: Any, name: str) -> Size:
    pair = (size, size) if isinstance(size, int) else size
    if len(pair) != 2 or not all(isinstance(side, int) and side > 0 for side in pair):
        raise UserError(f"ResizePhoto's {name} is {size!r}. Give (width, height) in pixels.")
    return pair[0], pair[1]


def _tensor(array: Any, dtype: type) -> torch.Tensor:
    return torch.from_numpy(np.array(array, dtype=dtype, order="C"))
