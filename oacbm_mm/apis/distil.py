"""A one-tower student for a fixed vocabulary. docs/distilling.md describes the method."""

from collections.abc import Mapping
from pprint import pformat
from typing import Any

import torch
from mmengine.config import Config
from mmengine.runner import set_random_seed

from oacbm_mm import shipped
from oacbm_mm.engine.building import build_model
from oacbm_mm.errors import UserError
from oacbm_mm.explain.inferencer import ConceptInferencer
from oacbm_mm.explain.vocabularies import Concepts
from oacbm_mm.fitting import recipe
from oacbm_mm.fitting.distil.lessons import chosen_photos, take_lessons
from oacbm_mm.fitting.distil.maps import default_epochs
from oacbm_mm.fitting.distil.student import teach
from oacbm_mm.io import run_dir
from oacbm_mm.io.storage import PathLike, absolute, digest, is_whole
from oacbm_mm.models.base import ConceptModel
from oacbm_mm.models.checkpoints import describe, read_checkpoint, save_model
from oacbm_mm.models.distilled import DistilledGrounder
from oacbm_mm.models.fitting import MAX_CONCEPTS

__all__ = ["distil"]

FORMAT_VERSION = 1
_OUTPUTS = _MODEL, _AGREEMENT, _TRAINING = "model.pth", "agreement.json", "training.pth"
_CONFIG = (
    "# The student that `oacbm distil` wrote. It takes photos of {size} px.\nmodel = {model}\n"
)


@torch.no_grad()
def distil(
    model: PathLike,
    data: PathLike,
    out: PathLike,
    *,
    concepts: Concepts | None = None,
    tower: str = shipped.STUDENT_TOWER,
    size: int = 224,
    epochs: int | None = None,
    seed: int = 0,
    format: str | None = None,
    split: str | None = None,
) -> dict[str, float]:
    """Write `model.pth` in `out`, and return how far it agrees with its teacher on held photos.

    The same call again resumes, or returns what it finds finished.

    Args:
        model: The teacher: a checkpoint, or a shipped model.
        data: A folder of photos, or any data set that `fit` reads. It needs no labels.
        concepts: The student's vocabulary, by default the teacher's. Unseen rows are left out.
        tower: The hub name or folder of a DINOv2.
        size: The side of the student's input.
        epochs: Passes over the photos, to learn the maps.
    """
    recipe.check_bounds(epochs=epochs, size=size, seed=seed)
    folder, path = absolute(out), shipped.model_path(model)
    with run_dir.occupied(folder, _OUTPUTS):
        teacher = ConceptInferencer(path, concepts, cache=True)
        if isinstance(teacher.model.grounder, DistilledGrounder):
            raise UserError(f"{model} is distilled already. Give the model that taught it.")
        if len((tree := teacher.tree.seen()).concepts) > MAX_CONCEPTS:
            raise UserError(
                f"{tree.source} has {len(tree.concepts):,} concepts, and a student learns at most "
                f"{MAX_CONCEPTS:,}. Give --concepts a smaller tree."
            )
        samples = chosen_photos(data, format, split, teacher.tree, seed)
        epochs = epochs or default_epochs(len(samples))
        settings = _settings(read_checkpoint(path)["meta"]["oacbm"], teacher.model, str(tower))
        files = [(one.name, one.window, one.photo.stat().st_size) for one in samples]
        inputs = {"the teacher": digest(path.read_bytes()), "the tree": digest(repr(tree.rows))}
        inputs |= {"the data": digest(repr(files)), "--tower": str(tower), "--size": str(size)}
        inputs |= {"--epochs": str(epochs), "--seed": str(seed)}
        text = _CONFIG.format(size=size, model=pformat(settings["model"], sort_dicts=False))
        results = [name for name in _OUTPUTS if (folder / name).exists()]
        run_dir.claim(folder, text, inputs, results, lambda record: record)

        def run() -> dict[str, Any]:
            set_random_seed(seed)
            student = build_model(cfg := Config(settings), None)
            student.grounder.start_distilling(tree, teacher.model.grounder)
            lessons = take_lessons(teacher, student.grounder, samples, (size, size))
            agreement = teach(student, teacher.head, lessons, epochs, seed, folder / _TRAINING)
            about = describe(cfg, student.grounder) | {"preprocessing": {"size": [size, size]}}
            save_model(student.state_dict(), about, folder / _MODEL)
            return {"format_version": FORMAT_VERSION, "photos": len(lessons), **agreement}

        saved = run_dir.once(folder / _AGREEMENT, run, lambda _: is_whole(folder / _MODEL))
        (folder / _TRAINING).unlink(missing_ok=True)
    return {key: value for key, value in saved.items() if key != "format_version"}


def _settings(about: Mapping[str, Any], teacher: ConceptModel, tower: str) -> dict[str, Any]:
    """Give the student's config. It has no proposer, which would cost more than the student."""
    theirs = about["model"]["grounder"]
    grounder = dict(
        type="DistilledGrounder",
        backbone=dict(type="GuidanceBackbone", guidance=tower, cache=True),
        adapter=dict(dropout=0.1, mirror=(theirs.get("adapter") or {}).get("mirror", 0.0)),
        single=(theirs.get("mask_head") or theirs).get("single", False),
    )
    model = dict(type=about["model"]["type"], grounder=grounder, head=about["model"].get("head"))
    if getattr(teacher.grounder, "mask_head", None) is None:
        grounder["masked"] = False
        if "background_threshold" in about["model"]:
            model["background_threshold"] = about["model"]["background_threshold"]
    return {"default_scope": about["scope"], "model": model}
