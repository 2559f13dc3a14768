"""The visualizer: pictures of a data sample's label maps, or of its class and part points."""

from collections.abc import Mapping, Sequence
from typing import Any

import mmcv
import numpy as np
import torch
from mmengine.dist import master_only
from mmengine.structures import PixelData
from mmseg.visualization import SegLocalVisualizer
from numpy.typing import NDArray
from PIL import Image
from wrapt import patch_function_wrapper

from oacbm_mm.evaluation.samples import Sample, field, predicted_maps, true_maps
from oacbm_mm.explain.overlays import draw_overlay, draw_points
from oacbm_mm.registry import register

_SHOWN = ("pred_all", "pred_obj", "oracle_obj")


# Our configs name MMEngine's `Visualizer`, whose `add_datasample` does nothing.
@register("VISUALIZERS", alias="Visualizer")
class ConceptVisualizer(SegLocalVisualizer):
    """Draws for the hooks and inferencers of both stacks. The arguments are its base class's."""

    @staticmethod
    def draw_sample(photo: Image.Image, sample: Sample, meta: Mapping[str, Any]) -> Image.Image:
        """Draw the label maps beside the truth or, for a classifier, the class and part points."""
        photo = photo.resize(sample.get("ori_shape", photo.size[::-1])[::-1])
        tree, maps, truth = meta.get("tree"), predicted_maps(sample), true_maps(sample)
        if tree is None:
            return draw_points(photo, _caption(sample, meta.get("classes", ())), ())
        if maps or (truth is not None and "pred_label" not in sample):
            panels = {} if truth is None else {"truth": truth}
            panels |= {name: maps[name] for name in _SHOWN if name in maps}
            return draw_overlay(photo, panels, tree, field(sample, "pred_object_mask"))
        points = field(sample, "pred_points"), field(sample, "gt_points")
        caption = _caption(sample, meta.get("objects") or tree.objects)
        return draw_points(photo, caption, tree.parts, *points)

    @master_only
    def add_datasample(
        self,
        name: str,
        image: NDArray[np.uint8],
        data_sample: Any = None,
        draw_gt: bool = True,
        draw_pred: bool = True,
        show: bool = False,
        wait_time: float = 0,
        out_file: str | None = None,
        step: int = 0,
        with_labels: bool = True,
    ) -> None:
        """Draw panels with a legend. With no tree or no labels, draw mmseg's plain overlay."""
        if with_labels and "tree" in self.dataset_meta:
            sample = _chosen(data_sample, gt_=draw_gt, pred_=draw_pred)
            picture = self.draw_sample(Image.fromarray(image), sample, self.dataset_meta)
            self._emit(np.array(picture), name, show, wait_time, out_file, step)
        else:
            options = draw_gt, draw_pred, show, wait_time, out_file, step, with_labels
            super().add_datasample(name, image, data_sample, *options)

    @master_only
    def visualize_cls(
        self,
        image: NDArray[np.uint8],
        data_sample: Any,
        classes: Sequence[str] | None = None,
        draw_gt: bool = True,
        draw_pred: bool = True,
        draw_score: bool = True,
        resize: int | None = None,
        rescale_factor: float | None = None,
        **output: Any,
    ) -> None:
        """Draw the class and part points, as mmpretrain asks. `_emit` lists the other arguments."""
        maps = dict.fromkeys(("gt_sem_seg", "pred_sem_seg", "pred_concepts"), False)
        sample = _chosen(data_sample, gt_=draw_gt, pred_=draw_pred, pred_score=draw_score, **maps)
        meta = {
            **self.dataset_meta,
            **({"classes": classes, "objects": classes} if classes else {}),
        }
        picture = self.draw_sample(Image.fromarray(image), sample, meta)
        scale = resize / min(picture.size) if resize else rescale_factor or 1.0
        self._emit(mmcv.imrescale(np.array(picture), scale), **output)

    def _emit(
        self,
        picture: NDArray[np.uint8],
        name: str = "",
        show: bool = False,
        wait_time: float = 0,
        out_file: str | None = None,
        step: int = 0,
    ) -> None:
        self.set_image(picture)
        if show:
            self.show(picture, win_name=name, wait_time=wait_time)
        if out_file is None:
            self.add_image(name, picture, step)
        else:
            mmcv.imwrite(picture[..., ::-1], out_file)


def _chosen(data_sample: Any, **drawn: bool) -> Sample:
    """Leave out the fields that begin with a prefix which is not to be drawn."""
    hidden = tuple(prefix for prefix, draw in drawn.items() if not draw)
    return {key: x for key, x in data_sample.to_dict().items() if not key.startswith(hidden)}


def _caption(sample: Sample, classes: Sequence[str]) -> str:
    lines = []
    for title, key in (("predicted", "pred_label"), ("truth", "gt_label")):
        if key in sample:
            label = int(sample[key])
            name = classes[label] if 0 <= label < len(classes) else f"class {label}"
            scored = key == "pred_label" and "pred_score" in sample
            score = f" ({sample['pred_score'][label]:.2f})" if scored else ""
            lines.append(f"{title}: {name}{score}")
    return "\n".join(lines)


@patch_function_wrapper(SegLocalVisualizer, "_draw_sem_seg")
def _draw_each_facet(draw: Any, visualizer: Any, args: Any, kwargs: Any) -> NDArray[np.uint8]:
    """Give each facet a row: mmseg takes one map, and would name our -1 as the last class."""
    image, labels, classes, *rest = args
    facets = (one.where(one >= 0, len(classes)) for one in torch.as_tensor(labels.data).long())
    rows = [draw(image, PixelData(data=one[None]), classes, *rest, **kwargs) for one in facets]
    visualizer.set_image(picture := np.concatenate(rows))
    return picture
