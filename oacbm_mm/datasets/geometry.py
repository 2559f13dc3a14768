"""Moving a photo's labels in a pipeline's `results`.

Label maps cover the whole photo at any resolution, and -1 in them is ignored. Points and box are
in pixels of `annotation_size`.
"""

from functools import lru_cache
from typing import Any

import cv2
import numpy as np
from numpy.typing import ArrayLike, NDArray

from oacbm_mm.concepts.mirror import mirror_concepts, mirror_parts
from oacbm_mm.concepts.tree import ConceptTree
from oacbm_mm.io.frames import Size

Results = dict[str, Any]

MAPS = ("gt_sem_seg", "gt_object_mask")
VECTORS = ("gt_points", "gt_box", "gt_attributes", "gt_absent", "gt_answers")


def window_size(results: Results, photo: Size) -> Size:
    """Give the full size of what the sample shows: its crop, or else its photo."""
    x0, y0, x1, y1 = results.get("window") or (0, 0, *photo)
    return x1 - x0, y1 - y0


def annotation_size(results: Results) -> Size:
    return results.get("annotation_size") or results["img_shape"][1::-1]


def resize_maps(maps: NDArray[Any], size: Size) -> NDArray[Any]:
    """Resize (C, H, W): each new pixel takes the old one that its centre lies in."""
    for axis, new in ((1, size[1]), (2, size[0])):
        maps = maps.take((2 * np.arange(new) + 1) * maps.shape[axis] // (2 * new), axis=axis)
    return maps


def move_points(results: Results, matrix: ArrayLike) -> None:
    """Apply a (2, 3) affine matrix to the points, and fit the box around its moved corners."""
    moved = np.asarray(matrix, np.float32).T
    if "gt_points" in results:
        results["gt_points"] = points = results["gt_points"].astype(np.float32)
        points[:, 1:] = points[:, 1:] @ moved[:2] + moved[2]
    if "gt_box" in results:
        corners = results["gt_box"][[[0, 1], [2, 1], [0, 3], [2, 3]],] @ moved[:2] + moved[2]
        results["gt_box"] = np.concatenate([corners.min(axis=0), corners.max(axis=0)])


def swap_sides(results: Results) -> None:
    """Exchange left and right labels. One with no twin in the tree becomes ignored."""
    if "tree" not in results:
        return
    parts, concepts = _twins(results["tree"])
    if "gt_sem_seg" in results:
        results["gt_sem_seg"] = concepts[results["gt_sem_seg"]]
    if "gt_points" in results:
        points = results["gt_points"].copy()
        points[:, 0] = parts[points[:, 0].astype(np.int64)]
        results["gt_points"] = points[points[:, 0] >= 0]
    for key in results.keys() & {"gt_attributes", "gt_answers"}:
        results[key] = np.append(results[key], np.float32(-1))[concepts[:-2]]
    if "gt_absent" in results:
        results["gt_absent"] = np.append(results["gt_absent"], np.float32(0))[parts]


def warp_labels(results: Results, motion: NDArray[Any], size: Size) -> None:
    """Move all labels with a photo that now has `size`. What leaves the picture is dropped.

    Args:
        motion: A (3, 3) affine matrix, with x and y from 0 to 1 in the old and the new picture.
    """
    map_size = results.get("label_size") or size
    for key in results.keys() & MAPS:
        results[key] = _warp_maps(results[key], motion, map_size)
    move_points(results, (np.diag([*size, 1]) @ motion / [*annotation_size(results), 1])[:2])
    results["annotation_size"] = size
    if "gt_points" in results:
        places = results["gt_points"][:, 1:]
        results["gt_points"] = results["gt_points"][((places >= 0) & (places <= size)).all(axis=1)]
    if "gt_box" in results:
        results["gt_box"] = box = results["gt_box"].clip(0, size * 2)
        if (box[2:] <= box[:2]).any():
            del results["gt_box"]
    if np.linalg.det(motion) < 0:  # Only a mirror turns left into right. A half turn does not.
        swap_sides(results)


def to_unit(size: Size) -> NDArray[Any]:
    """Give the matrix from OpenCV's coordinates, in which pixel centres are whole, to 0..1."""
    return np.array([[1, 0, 0.5], [0, 1, 0.5], [0, 0, 1]]) / [[size[0]], [size[1]], [1]]


def _warp_maps(maps: NDArray[Any], motion: NDArray[Any], size: Size) -> NDArray[Any]:
    matrix = np.linalg.solve(to_unit(size), motion @ to_unit((maps.shape[2], maps.shape[1])))
    warped = [
        cv2.warpAffine(one, matrix[:2], size, flags=cv2.INTER_NEAREST, borderValue=(-1,))
        for one in maps.astype(np.float32)
    ]
    return np.array(warped, dtype=np.int32)


@lru_cache(maxsize=8)
def _twins(tree: ConceptTree) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    # Background K and ignore -1 are the last two cells, and stay as they are.
    return mirror_parts(tree), np.append(mirror_concepts(tree), [len(tree.concepts), -1])
