"""Put a checkpoint through the faithfulness checks."""

import copy
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from random import Random
from typing import Any

import torch
from mmengine.config import Config
from torch import Tensor

from oacbm_mm.datasets.layouts.cub import find_answers, require_root
from oacbm_mm.datasets.readers import CUBDataset
from oacbm_mm.engine.building import build_data, build_model
from oacbm_mm.engine.scored_config import config_for
from oacbm_mm.errors import UserError
from oacbm_mm.evaluation.faithfulness import CHECKS, on_colours, on_decisions, on_pixels, on_scores
from oacbm_mm.evaluation.faithfulness.scenes import Scene, scene_of
from oacbm_mm.evaluation.faithfulness.subject import ModelSubject, Subject
from oacbm_mm.experiments.audit_page import write_audit_page
from oacbm_mm.io.outputs import output_folder
from oacbm_mm.io.storage import PathLike, write_json
from oacbm_mm.models.checkpoints import read_checkpoint
from oacbm_mm.shipped import model_path

FORMAT_VERSION = 1
# The default of `checks`, whose value is part of the public signature. It stands for all of
# `CHECKS` by identity, so a caller who lists these five gets just these five.
_ALL = CHECKS[:5]
_FOR_ONE_CLASS = ("locality", "paint", "within_species")


def audit(
    cfg: Config,
    checkpoint: PathLike,
    out: PathLike,
    *,
    checks: Sequence[str] = _ALL,
    photos: int | None = None,
    seed: int = 0,
    force: bool = False,
) -> dict[str, Any]:
    """Write `audit.json` and `audit.html` in `out`, and return what the former holds.

    Args:
        checks: The names of the checks to run. If it is left out, all of `CHECKS` run.
        photos: Edit only a seeded sample of this many test photos. The other checks use all.
        force: Replace those files even if they were changed, or are not ours.
    """
    checks = CHECKS if checks is _ALL else checks
    if unknown := set(checks) - set(CHECKS):
        raise UserError(f"No check is named {min(unknown)!r}. Use some of {', '.join(CHECKS)}.")
    if photos is not None and photos < 2:
        raise UserError(f"--photos is {photos}. Give 2 or more.")
    path = model_path(checkpoint)
    cfg = config_for(cfg, read_checkpoint(path), path)
    with output_folder(out, "audit", ["audit.json", "audit.html"], force):
        test = _Scenes(cfg, "test_dataloader")
        train = _Scenes(cfg, "train_dataloader") if "sparsity" in checks else []
        attributes = test.attributes() if "within_species" in checks else None
        model = build_model(cfg, path)
        model.set_vocabulary(test.tree)
        edited = test if photos is None else test.sample(photos, seed)
        subject = ModelSubject(model, repr(cfg.model), seed)
        results = {
            "format_version": FORMAT_VERSION,
            "photos": len(test),
            "edited_photos": len(edited),
            "seed": seed,
            "checks": run_checks(subject, train, test, edited, checks, seed, attributes),
        }
        write_json(Path(out, "audit.json"), results)
        write_audit_page(results, Path(out, "audit.html"), f"Audit of {path.name}")
    return results


def run_checks(
    subject: Subject,
    train: Sequence[Scene],
    test: Sequence[Scene],
    edited: Sequence[Scene],
    checks: Sequence[str] = CHECKS,
    seed: int = 0,
    attributes: Tensor | None = None,
) -> dict[str, dict[str, Any]]:
    """Run the checks that are named. `attributes` is (N, K): each `test` photo's own labels."""
    scored = cache(lambda: on_scores.answers(subject, test))
    runs = {
        "sparsity": lambda: on_scores.sparsity(
            on_scores.answers(subject, train, "Scoring the training photos"), scored()
        ),
        "locality": lambda: on_pixels.locality(subject, edited, seed),
        "object_consistency": lambda: on_pixels.object_consistency(subject, edited, seed),
        "corrections": lambda: on_scores.corrections(scored(), subject.weight, seed),
        "deletion": lambda: on_scores.deletion(scored(), subject.weight, seed),
        "paint": lambda: on_colours.paint(subject, edited, seed),
        "within_species": lambda: on_colours.within_species(scored(), attributes, subject.tree),
        "reasons": lambda: on_decisions.reasons(scored(), subject),
        "calibration": lambda: on_decisions.calibration(scored()),
    }
    classes = (~subject.tree.unseen_objects).sum() > 1
    return {
        name: run() if classes or name in _FOR_ONE_CLASS else {"skipped": "It needs two classes."}
        for name, run in runs.items()
        if name in checks
    }


class _Scenes(Sequence[Scene]):
    """A loader's photos of seen objects, through the test pipeline, each read when asked for."""

    def __init__(self, cfg: Config, loader: str) -> None:
        name, self.data = cfg.filename or "the config", build_data(cfg, loader)
        self.cfg, self.loader, self.tree = cfg, loader, self.data.metainfo["tree"]
        if not self.tree.objects:
            raise UserError(f"The data of {name} has no tree with objects. Set its `concepts`.")
        labels = (self.data.get_cat_ids(number)[0] for number in range(len(self.data)))
        self.numbers = [n for n, label in enumerate(labels) if not self.tree.unseen_objects[label]]
        if not self.numbers:
            raise UserError(f"{loader} of {name} has no photo of a seen object. Check its split.")

    def sample(self, count: int, seed: int) -> "_Scenes":
        """At most `count` of the photos, in their order, from the same data set."""
        some = copy.copy(self)
        some.numbers = sorted(Random(seed).sample(self.numbers, min(count, len(self))))
        return some

    def attributes(self) -> Tensor:
        """Read the (N, K) labels, -1 where unknown. CUB's per-photo files come first."""
        data = self.data
        if isinstance(data, CUBDataset) and find_answers(require_root(data.root)):
            data = build_data(self.cfg, self.loader, attribute_level="image")
        unknown = torch.full((len(self.tree.concepts),), -1.0)
        samples = (data[number]["data_samples"] for number in self.numbers)
        return torch.stack([sample.get("gt_attributes", unknown) for sample in samples])

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, index: Any) -> Any:
        return scene_of(self.data[self.numbers[index]], self.tree)
