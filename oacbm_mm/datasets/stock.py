"""Makes the stock transforms of mmcv, mmseg and mmpretrain carry our labels.

Each of them moves only the keys that it knows, and some only the photo. Importing this module
wraps their common `__call__`: the transform runs as ever, and our labels then follow the photo.
For any other pipeline the one change is that a packer notes the order of the channels.
"""

import re
from collections.abc import Callable
from copy import deepcopy
from functools import cache
from types import ModuleType
from typing import Any

import cv2
import numpy as np
from mmcv.transforms import BaseTransform
from numpy.typing import NDArray
from wrapt import when_imported, wrap_function_wrapper

from oacbm_mm.datasets.geometry import MAPS, VECTORS, Results, resize_maps, to_unit, warp_labels
from oacbm_mm.datasets.transforms import LoadConceptAnnotations, pack_labels
from oacbm_mm.errors import UserError
from oacbm_mm.io.frames import Size

Matrix = NDArray[Any]
Run = Callable[[Results], Any]

# These only call other transforms.
_WRAPPERS = {
    *("mmcv.Compose", "mmcv.RandomApply", "mmcv.RandomChoice", "mmpretrain.RandAugment"),
    *("mmcv.RandomResize", "mmcv.RandomChoiceResize", "mmseg.ResizeShortestEdge"),
    *("mmcv.TestTimeAug", "mmcv.MultiScaleFlipAug"),
}
# These can move the photo and leave no trace in its size or in `gt_seg_map`.
_UNTRACEABLE = re.compile(
    r"mmcv\.KeyMapper|mmseg\.RandomRotFlip|mmpretrain\.(Rotate|Shear|\w*Translate|Albumentations)"
    r"|torchvision\.\w*(Flip|Rotation|Affine|Perspective|Elastic|Crop|Aug)"
)


def _size(results: Results) -> Size:
    height, width = np.shape(results["img"])[:2]
    return width, height


def _window(corner: Any, size: Any, whole: Any) -> Matrix:
    """Give the motion that cuts a window, in pixels, out of a picture of size `whole`."""
    in_pixels = np.array([[whole[0], 0, -corner[0]], [0, whole[1], -corner[1]], [0, 0, 1]])
    return in_pixels / [[size[0]], [size[1]], [1]]


def _stretch(transform: Any, before: Results, after: Results) -> Matrix:
    return np.eye(3)


def _pad(transform: Any, before: Results, after: Results) -> Matrix:
    return _window((0, 0), _size(after), _size(before))


def _flip(transform: Any, before: Results, after: Results) -> Matrix:
    x, y = (after["flip_direction"] in (one, "diagonal") for one in ("horizontal", "vertical"))
    return _window((x, y), (1 - 2 * x, 1 - 2 * y), (1, 1))


def _rotate(transform: Any, before: Results, after: Results) -> Matrix:
    turned, angle = transform.generate_degree()
    old, new = _size(before), _size(after)
    centre = transform.center or ((old[0] - 1) / 2, (old[1] - 1) / 2)
    matrix = np.vstack([cv2.getRotationMatrix2D(centre, -angle * turned, 1), [0, 0, 1]])
    if transform.auto_bound:
        matrix[:2, 2] += (abs(matrix[:2, :2]) @ old - old) / 2
    return to_unit(new) @ matrix @ np.linalg.inv(to_unit(old))


def _centre_crop(transform: Any, before: Results, after: Results) -> Matrix:
    whole = np.maximum(_size(before), _size(after))  # The labels have followed its inner Pad.
    return _window(np.round((whole - _size(after)) / 2), _size(after), whole)


def _crop(transform: Any, before: Results, after: Results) -> Matrix:
    top, _, left, _ = transform.crop_bbox(before)
    return _window((left, top), _size(after), _size(before))


def _resized_crop(transform: Any, before: Results, after: Results) -> Matrix:
    top, left, height, width = transform.rand_crop_params(before["img"])
    return _window((left, top), (width, height), _size(before))


def _padded_crop(transform: Any, before: Results, after: Results) -> Matrix:
    margins = np.resize(transform.padding or 0, (2, 2))  # left, top; right, bottom
    if transform.pad_if_needed:
        lack = transform.crop_size[::-1] - margins.sum(axis=0) - _size(before)
        margins += (lack.clip(0) + 1) // 2
    padded = np.empty((margins.sum(axis=0) + _size(before))[::-1])
    top, left, height, width = transform.rand_crop_params(padded)
    return _window((left, top) - margins[0], (width, height), _size(before))


# Each gives the motion that `warp_labels` takes. It may repeat the transform's random draw.
_MOTIONS = {
    "mmcv.Resize": _stretch,
    "mmcv.Pad": _pad,
    "mmcv.RandomFlip": _flip,
    "mmcv.CenterCrop": _centre_crop,
    "mmseg.ResizeToMultiple": _stretch,
    "mmseg.RandomRotate": _rotate,
    "mmseg.RandomCrop": _crop,
    "mmpretrain.ResizeEdge": _stretch,
    "mmpretrain.RandomCrop": _padded_crop,
    "mmpretrain.RandomResizedCrop": _resized_crop,
}


@cache
def _lineage(cls: type) -> list[str]:
    """Name a class and its bases as `package.Class`, which spares importing the stacks' own."""
    return [f"{base.__module__.partition('.')[0]}.{base.__name__}" for base in cls.__mro__]


def _call(run: Run, transform: Any, args: Any, kwargs: Any) -> Any:
    results = args[0] if args else kwargs["results"]
    if not isinstance(transform, BaseTransform):
        transform = transform.t  # mmpretrain's wrapper of a torchvision transform
    names = _lineage(transform.__class__)
    if names[0].startswith("oacbm_mm.") or not isinstance(results, dict):
        return run(results)
    if "mmseg.PackSegInputs" in names or "mmpretrain.PackInputs" in names:
        return _pack(run, results)
    if "mmcv.LoadImageFromFile" in names and "tree" in results and "window" in results:
        return _load_window(run, results)
    if "mmcv.LoadAnnotations" in names and "tree" in results:
        return LoadConceptAnnotations()(results)
    placed = results.keys() & {*MAPS, "gt_points", "gt_box"}
    if not placed or "img" not in results or _WRAPPERS.intersection(names):
        return run(results)
    if known := next(filter(_MOTIONS.get, names), None):
        return _follow(run, transform, results, known)
    return _watch(run, names, results)


def _load_window(run: Run, results: Results) -> Results | None:
    """Run a stock loader, and cut the object's crop out of its photo."""
    x0, y0, x1, y1 = results["window"]
    if loaded := run(results):
        loaded["img"] = loaded["img"][y0:y1, x0:x1].copy()
        loaded["img_shape"] = loaded["ori_shape"] = loaded["img"].shape[:2]
    return loaded


def _follow(run: Run, transform: Any, results: Results, known: str) -> Results:
    """Run a transform whose motion is known, and move the labels likewise."""
    lent = {}
    if getattr(transform, "cat_max_ratio", 1) < 1:
        lent = _lend_seg_map(results, transform.ignore_index)
    before, seed = {**results, **lent}, np.random.get_state()
    after = run(dict(before))
    later = np.random.get_state()
    np.random.set_state(seed)
    motion = _MOTIONS[known](transform, before, after)
    np.random.set_state(later)
    after.setdefault("annotation_size", _size(before))
    warp_labels(after, motion, _size(after))
    after["img_shape"] = _size(after)[::-1]
    return {key: value for key, value in after.items() if key not in lent}


def _watch(run: Run, names: list[str], results: Results) -> Any:
    """Run any other transform, and refuse it if it moves the photo and leaves the labels."""
    lent = _lend_seg_map(results, _ignore_index(results))
    after = run({**results, **deepcopy(lent)})
    if not isinstance(after, dict) or "img" not in after:
        return after
    traces = [not np.array_equal(after.pop(key, value), value) for key, value in lent.items()]
    moved = any(traces) or _size(after) != _size(results) or any(map(_UNTRACEABLE.match, names))
    if moved and all(after.get(key) is results.get(key) for key in (*MAPS, *VECTORS)):
        raise UserError(
            f"{names[0]} can move the photo, and cannot carry its masks, keypoints and box along. "
            "Remove it, or leave out LoadConceptAnnotations to learn from the class alone. "
            f"These do carry them: ResizePhoto, FlipPhoto, {', '.join(_MOTIONS)}."
        )
    return after


def _lend_seg_map(results: Results, ignore_index: int) -> Results:
    """Give the keys in which stock code looks for the label map, with one concept a pixel."""
    if results.keys() & {"gt_seg_map", "seg_fields"}:
        return {}
    labels = results.get("gt_sem_seg", np.full((1, 1, 1), -1))
    labels = resize_maps(labels, _size(results)).max(axis=0).astype(np.int32)
    return {"gt_seg_map": np.where(labels < 0, ignore_index, labels), "seg_fields": ["gt_seg_map"]}


def _ignore_index(results: Results) -> int:
    """Give mmseg's default of 255, unless that is a concept or the background."""
    return 255 if "tree" in results and len(results["tree"].concepts) < 255 else -1


def _pack(run: Run, results: Results) -> Results:
    """Run a stock packer, and add what it does not know of."""
    packed = run(results)
    sample = packed["data_samples"]
    if isinstance(results.get("img"), np.ndarray):
        order = "normalised" if "img_norm_cfg" in results else "bgr"
        sample.set_metainfo({"pixel_format": order})
    if "tree" in results:
        pack_labels(sample, results, _ignore_index(results))
    return packed


@when_imported("mmpretrain.datasets.transforms.processing")
def _wrap_torchvision(processing: ModuleType) -> None:
    wrap_function_wrapper(processing.TorchVisonTransformWrapper, "__call__", _call)


wrap_function_wrapper(BaseTransform, "__call__", _call)
# A loader's worker that is spawned, not forked, imports this module as it unpickles a transform.
BaseTransform.__getstate__ = lambda self: {**vars(self), "_oacbm_mm": _call}
