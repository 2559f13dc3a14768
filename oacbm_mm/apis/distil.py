"""A one-tower student for a fixed vocabulary. docs/speed.md describes the method."""

from collections.abc import Mapping
from functools import partial
from pprint import pformat
from typing import Any

import torch
from mmengine.config import Config
from mmengine.runner import set_random_seed

from oacbm_mm import shipped
from oacbm_mm.engine.building import build_model
from oacbm_mm.engine.devices import Device, chosen_device, using_device
from oacbm_mm.errors import UserError
from oacbm_mm.explain.inferencer import ConceptInferencer
from oacbm_mm.explain.vocabularies import Concepts
from oacbm_mm.fitting import recipe
from oacbm_mm.fitting.distil.maps import default_epochs, map_agreement, train_maps
from oacbm_mm.fitting.distil.teacher import TeacherData, ask_teacher, chosen_photos
from oacbm_mm.fitting.fit import MAX_CONCEPTS, fit_model
from oacbm_mm.io import run_dir
from oacbm_mm.io.outputs import Outputs
from oacbm_mm.io.storage import PathLike, absolute, digest, file_digest
from oacbm_mm.models.base import ConceptModel
from oacbm_mm.models.checkpoints import describe, read_checkpoint, save_model
from oacbm_mm.models.distilled import DistilledGrounder
from oacbm_mm.models.heads.base import BaseHead
from oacbm_mm.structures.grounding import ConceptScores
from oacbm_mm.towers import resolve

FORMAT_VERSION = 1
_HEAD_KEYS = ("type", "readout", "concepts_per_class", "signed")
_HELD = 10  # One photo in this many.
_REFIT_FROM = 5  # Photos of every class.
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
    force: bool = False,
    device: Device = None,
    fast: bool = False,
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
        force: Replace results in `out` that were changed, or that `distil` did not write.
        device: By default a GPU, if there is one.
        fast: Run the teacher's towers on the CPU in int8.
    """
    recipe.check_bounds(epochs=epochs, size=size, seed=seed)
    folder, path = absolute(out), shipped.model_path(model)
    outputs = Outputs(folder, "distil", [_MODEL, _AGREEMENT], force)
    with using_device(device), run_dir.occupied(outputs, [_TRAINING]):
        teacher = ConceptInferencer(path, concepts, chosen_device(), fast=fast, cache=True)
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
        files = [(s.name, s.window, file_digest(s.photo)) for s in samples]
        inputs = {"the teacher": digest(path.read_bytes()), "the tree": digest(repr(tree.rows))}
        inputs |= {"the data": digest(repr(files)), "--tower": digest(resolve(tower).fingerprint)}
        inputs |= {"--size": str(size), "--epochs": str(epochs), "--seed": str(seed)}
        inputs |= {"--fast": "on"} if fast else {}
        text = _CONFIG.format(size=size, model=pformat(settings["model"], sort_dicts=False))
        results = [name for name in _OUTPUTS if (folder / name).exists()]
        run_dir.claim(folder, text, inputs, results)

        def run() -> dict[str, Any]:
            set_random_seed(seed)
            student = build_model(cfg := Config(settings), None)
            student.grounder.start_distilling(tree, teacher.model.grounder)
            taught = ask_teacher(teacher, student.grounder, samples, (size, size))
            held = taught.targets.index % _HELD == 0
            rows = (~held).nonzero()[:, 0]
            train_maps(student.grounder, taught, rows, epochs, seed, folder / _TRAINING)
            agreement = _fit_student(student.cpu(), teacher.head, taught, held)
            meta = describe(cfg, student.grounder) | {"preprocessing": {"size": [size, size]}}
            if teacher.value_range:
                meta["preprocessing"]["value_range"] = list(teacher.value_range)
            save_model(student.state_dict(), meta, folder / _MODEL)
            return {"format_version": FORMAT_VERSION, "photos": len(taught), **agreement}

        saved = run_dir.once(folder / _AGREEMENT, run, lambda _: outputs.is_current(*outputs.names))
        (folder / _TRAINING).unlink(missing_ok=True)
    return {key: value for key, value in saved.items() if key != "format_version"}


def _fit_student(
    student: ConceptModel, teacher: BaseHead, taught: TeacherData, held: torch.Tensor
) -> dict[str, float]:
    """Fit the reader and the head, and measure the agreement with the teacher on `held` photos.

    Where the teacher names some class in few photos, the head keeps the teacher's weights.
    """
    tree, head, labels = student.tree, student.head, taught.targets.labels
    counts = labels[labels >= 0].bincount(minlength=len(tree.objects))
    refit = len(counts) > 1 and bool(counts.min() >= _REFIT_FROM)
    if head is not None:
        head.load_state_dict(teacher.state_dict())
        head.familiarity.clear()  # It knows only the teacher's features.
        if not (tree.objects and head.rule(tree).trained):
            head.start_training(tree)
        elif tree != head.trained.tree:
            head.adopt(tree)
        head.trained.update(unreadable=student.grounder.trained.value["unreadable"])
    fit = fit_model(student, partial(taught.batches, student.grounder), fit_head=refit)
    if head is not None and not refit and (counts > 0).sum() > 1:
        head.remember(fit.examples, fit.examples.labels)
    agreement = map_agreement(student.grounder, taught[held])
    errors = (fit.held_out.patch - taught.scores.patch)[held].abs()
    agreement["score_difference"] = errors.mean().item()
    if tree.objects:
        ours = _classes(teacher if head is None else head, fit.held_out, student)
        if fit.logits is not None:  # The others were no part of the head's fit.
            ours = fit.logits.argmax(dim=1).where(labels >= 0, ours)
        same = ours == _classes(teacher, taught.scores, student)
        agreement["same_class"] = 100 * same[held].float().mean().item()
    return agreement


def _classes(head: BaseHead, scores: ConceptScores, student: ConceptModel) -> torch.Tensor:
    rule = head.rule(student.tree)
    return torch.tensor(rule.labels)[rule.logits(scores.under(head.readout).numpy()).argmax(axis=1)]


def _settings(meta: Mapping[str, Any], teacher: ConceptModel, tower: str) -> dict[str, Any]:
    """Give the student's config. It has no proposer, which would cost more than the student."""
    theirs = meta["model"]["grounder"]
    grounder = dict(
        type="DistilledGrounder",
        backbone=dict(type="GuidanceBackbone", guidance=tower, cache=True),
        adapter=dict(dropout=0.1, mirror=(theirs.get("adapter") or {}).get("mirror", 0.0)),
        single=(theirs.get("mask_head") or theirs).get("single", False),
    )
    head = meta["model"]["head"]
    head = head and {key: head[key] for key in _HEAD_KEYS if key in head}
    model = dict(type=meta["model"]["type"], grounder=grounder, head=head, calibrate=True)
    if getattr(teacher.grounder, "mask_head", None) is None:
        grounder["masked"] = False
        if "background_threshold" in meta["model"]:
            model["background_threshold"] = meta["model"]["background_threshold"]
    return {"default_scope": meta["scope"], "model": model}
