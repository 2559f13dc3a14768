"""Pictures of predictions beside the truth, during validation and testing."""

from pathlib import Path
from typing import Any

import numpy as np
from mmengine.hooks import Hook
from mmengine.runner import Runner
from PIL import Image

from oacbm_mm.errors import UserError
from oacbm_mm.evaluation.outputs import path_below
from oacbm_mm.evaluation.samples import Sample
from oacbm_mm.explain.visualizer import ConceptVisualizer
from oacbm_mm.io.photos import read_window
from oacbm_mm.io.storage import PathLike, replacing
from oacbm_mm.registry import register


@register("HOOKS")
class ConceptVisualizationHook(Hook):
    """Draw a segmentor's label maps, or a classifier's class and part points.

    Args:
        draw: Nothing is drawn unless this is set.
        show: Also open each picture in a window.
        wait_time: Seconds to show it; 0 waits for the space bar.
        out_dir: Where to save `<name>.jpg`. If None, pictures go to the visualizer's backends.
        interval: Draw every `interval`-th photo of each rank.
        enable: The same as `draw`, under the name that mmpretrain's own `test.py` sets.
    """

    def __init__(
        self,
        draw: bool = False,
        show: bool = False,
        wait_time: float = 0,
        out_dir: PathLike | None = None,
        interval: int = 1,
        enable: bool = False,
    ) -> None:
        if interval < 1:
            raise UserError(f"ConceptVisualizationHook: interval is {interval}. Use 1 or more.")
        self.draw = draw or enable
        self.show = show
        self.wait_time = wait_time
        self.out_dir = None if out_dir is None else Path(out_dir)
        self.interval = interval
        self._position = 0

    def _after_iter(
        self,
        runner: Runner,
        batch_idx: int,
        data_batch: Any = None,
        outputs: Any = None,
        mode: str = "train",
    ) -> None:
        if not self.draw or mode == "train":
            return
        if batch_idx == 0:
            self._position = 0
        meta = getattr(runner, f"{mode}_evaluator").dataset_meta or {}
        for number, output in enumerate(outputs):
            if self._position % self.interval == 0:
                sample = output.to_dict()
                name = sample.get("name", str(sample.get("sample_idx", self._position)))
                photo = _photo(sample, data_batch, number)
                self._spare_photo(sample, name)
                self._emit(runner, ConceptVisualizer.draw_sample(photo, sample, meta), name, mode)
            self._position += 1

    def _spare_photo(self, sample: Sample, name: str) -> None:
        photo = Path(sample.get("img_path") or "")
        if self.out_dir and (self.out_dir / f"{name}.jpg").resolve() == photo.resolve():
            raise UserError(f"An overlay would replace {photo}. Choose another --show-dir.")

    def _emit(self, runner: Runner, picture: Image.Image, name: str, mode: str) -> None:
        if self.out_dir is None:
            # The local backend makes no subfolders, and says nothing when a write fails.
            flat = name.replace("%", "%25").replace("/", "%2F")
            runner.visualizer.add_image(f"{mode}_{flat}", np.array(picture), step=runner.iter)
        else:
            with replacing(path_below(self.out_dir, f"{name}.jpg")) as temporary:
                picture.save(temporary, quality=90, subsampling=0)
        if self.show:
            runner.visualizer.show(np.array(picture), win_name=name, wait_time=self.wait_time)


def _photo(sample: Sample, data_batch: Any, number: int) -> Image.Image:
    if sample.get("img_path") and Path(sample["img_path"]).is_file():
        return read_window(
            sample["img_path"], sample.get("window"), None, sample.get("value_range")
        ).image
    # Some data sets, such as CIFAR, keep no file for a photo.
    return Image.fromarray(data_batch["inputs"][number].permute(1, 2, 0).cpu().numpy())
