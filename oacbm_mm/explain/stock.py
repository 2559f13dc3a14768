"""Makes the inference APIs of mmseg and mmpretrain take our configs and checkpoints.

They read class names from a checkpoint's `meta` and need a stock loader in the pipeline. Here the
names come from the model's tree, and our pipeline runs as it is. Other models and pipelines pass
through. A registry imports this module before it builds its first model.
"""

import os
import warnings
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from mmengine.dataset import Compose, pseudo_collate
from mmengine.registry import DefaultScope
from mmpretrain.apis import ImageClassificationInferencer
from mmseg.apis import MMSegInferencer
from wrapt import patch_function_wrapper, wrap_function_wrapper

from oacbm_mm.concepts.palette import pixel_classes
from oacbm_mm.errors import UserError
from oacbm_mm.explain.visualizer import ConceptVisualizer
from oacbm_mm.models.base import ConceptModel
from oacbm_mm.models.checkpoints import check_fit


def _load(load: Any, _: Any, args: Any, kwargs: Any) -> Any:
    """Check the towers, take the stored settings, and add the tree's classes and palette."""
    model, checkpoint = args[0], load(*args, **kwargs)
    if isinstance(model, ConceptModel) and "oacbm" in checkpoint.get("meta", ()):
        check_fit(checkpoint, model.grounder, "The checkpoint")
        model.inherit_settings(checkpoint["meta"]["oacbm"]["model"])
        checkpoint["meta"]["dataset_meta"] = pixel_classes(model.tree)
    return checkpoint


def _our_pipeline(cfg: Any) -> Callable[[Any], Any] | None:
    """Build the test pipeline for a path or a BGR array. None if the config's is a stock one."""
    loader = cfg.get("test_dataloader") or cfg.get("val_dataloader")
    dataset = loader.get("dataset", {}) if isinstance(loader, dict) else {}
    steps = dataset.get("pipeline") or cfg.get("test_pipeline") or ()
    if not steps and "grounder" in cfg.model:
        raise UserError(
            "The config has no test_dataloader and no test_pipeline. "
            "Give the config that training started from, not its copy in the work folder."
        )
    if not any(step["type"] in ("LoadPhoto", "PackConceptInputs") for step in steps):
        return None
    with DefaultScope.overwrite_default_scope(cfg.get("default_scope", "mmseg")):
        return Compose([_as_results, *steps])


def _as_results(photo: Any) -> dict[str, Any]:
    if isinstance(photo, str | os.PathLike):
        return {"img_path": os.fspath(photo)}
    return photo if isinstance(photo, dict) else {"img": photo}


@patch_function_wrapper(MMSegInferencer, "_init_pipeline")
@patch_function_wrapper(ImageClassificationInferencer, "_init_pipeline")
def _init_pipeline(stock: Any, _: Any, args: Any, kwargs: Any) -> Any:
    return _our_pipeline(*args, **kwargs) or stock(*args, **kwargs)


@patch_function_wrapper("mmseg.apis.inference", "_preprare_data")
def _prepare_data(stock: Any, _: Any, args: Any, kwargs: Any) -> Any:
    photos, model = args
    if (pipeline := _our_pipeline(model.cfg)) is None:
        return stock(*args, **kwargs)
    is_batch = isinstance(photos, list | tuple)
    return pseudo_collate([*map(pipeline, photos if is_batch else [photos])]), is_batch


@patch_function_wrapper(MMSegInferencer, "postprocess")
def _warn_of_lost_labels(postprocess: Any, inferencer: Any, args: Any, kwargs: Any) -> Any:
    results, fix = postprocess(*args, **kwargs), "Pass return_datasamples=True for all of them."
    if isinstance(inferencer.model, ConceptModel) and isinstance(results, dict):
        tree = inferencer.model.tree
        if len(tree.facets) > 1:
            warnings.warn(f"The predictions hold only the first of {tree.facets}. {fix}", None, 2)
        if len(tree.concepts) > 255 and kwargs.get("pred_out_dir"):
            warnings.warn(f"The saved 8-bit maps garble labels over 255. {fix}", None, 2)
    return results


@patch_function_wrapper(ImageClassificationInferencer, "visualize")
def _draw_parts_too(visualize: Any, inferencer: Any, args: Any, kwargs: Any) -> Any:
    if isinstance(inferencer.model, ConceptModel) and inferencer.visualizer is None:
        inferencer.visualizer = ConceptVisualizer()
        inferencer.visualizer.dataset_meta = {"tree": inferencer.model.tree}
    return visualize(*args, **kwargs)


def _object_classes(model: ConceptModel) -> dict[str, Any]:
    if model.head is None or not model.tree.objects:
        raise UserError("The model cannot classify. It needs model.head, and objects in its tree.")
    return {"classes": model.tree.objects}


for _module in ("mmengine.runner.checkpoint", "mmseg.apis.mmseg_inferencer"):
    wrap_function_wrapper(_module, "_load_checkpoint_to_model", _load)

# mmpretrain's `get_model` assigns these two, the names and the task. Our models know their own.
_ABOUT = SimpleNamespace(results=[SimpleNamespace(task="Image Classification")])
ConceptModel._dataset_meta = property(_object_classes, lambda model, given: None)
ConceptModel._metainfo = property(lambda model: _ABOUT, lambda model, given: None)
