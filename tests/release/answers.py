"""What a checkpoint or a run folder answers, through the public surface alone.

Paths are relative to a copy of a release's folder, which must be the current one.
"""

import json
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

import torch
from mmengine.dataset import pseudo_collate
from mmengine.registry import DATASETS, MODELS, DefaultScope

from oacbm_mm.apis import ConceptInferencer
from oacbm_mm.apis.fit import fit
from oacbm_mm.apis.reproduce import reproduce
from oacbm_mm.apis.runs import load_config, test
from oacbm_mm.cli.main import main
from oacbm_mm.concepts import ConceptTree, Row

PHOTOS = "shapes/images/val"
PETS = ConceptTree([Row("cat", "ear", "pointed"), Row("dog", "ear", "floppy"), Row("dog", "tail")])
MANY = [f"part {n}: look {n % 3}" for n in range(20)]
TOWERS = {
    "model.grounder.backbone.pretrained": "towers/siglip",
    "model.grounder.concept_encoder.pretrained": "towers/siglip",
}
SMALL = {
    "model.grounder.backbone.guidance": "towers/dinov2",
    "model.grounder.backbone.size": (64, 64),
    "model.grounder.adapter.width": 8,
    "model.grounder.adapter.depth": 1,
    "model.grounder.mask_head.width": 8,
    "model.grounder.mask_head.clusters": (2, 1),
    "model.grounder.neck.width": 8,
}


def explanations(checkpoint):
    photo = min(Path(PHOTOS).iterdir())
    plain = ConceptInferencer(checkpoint)
    mirrored = ConceptInferencer(checkpoint, options={"flip_tta": True}).encode(photo)
    pruned = ConceptInferencer(checkpoint, options={"grounder.keep_parts": 3}).encode(photo)
    answers = {
        "plain": plain(photo)[0],
        "box": plain.encode(photo).explain(box=(8, 4, 40, 50)),
        "other tree": plain(photo, PETS)[0],
        "mirrored": mirrored.explain(),
        "mirrored box": mirrored.explain(box=(8, 4, 40, 50)),
        "pruned": pruned.ground(MANY),
    }
    plain.switch_off(plain.tree.concepts[0].name)
    answers["switched off"] = plain(photo)[0]
    return {name: one.to_json() for name, one in answers.items()}


def losses(cfg, checkpoint):
    """The losses of the first four training photos, and the names in the state dict."""
    with DefaultScope.overwrite_default_scope(cfg.default_scope):
        model, data = MODELS.build(cfg.model), DATASETS.build(cfg.train_dataloader.dataset)
    model.load_state_dict(torch.load(checkpoint)["state_dict"])
    batch = model.data_preprocessor(pseudo_collate([data[n] for n in range(4)]), True)
    torch.manual_seed(0)
    values = model.train()(**batch, mode="loss")
    return {name: loss.item() for name, loss in values.items()}, sorted(model.state_dict())


def of_model(name):
    cfg, checkpoint = load_config(f"models/{name}.py"), f"models/{name}.pth"
    answers = {"metrics": test(cfg, checkpoint, work_dir="scored")}
    answers["losses"], answers["state_dict"] = losses(cfg, checkpoint)
    if cfg.model.grounder.type == "Grounder":
        answers["explanations"] = explanations(checkpoint)
    return answers


def run_fit():
    return fit("shapes", "runs/fit", epochs=2, size=56, options=TOWERS | SMALL)


def run_reproduce():
    cfg = load_config("models/factorised.py")
    return reproduce("ablation", cfg, "runs/reproduce", only=["no_hc", "no_ca"], epochs=2)


def run_explain():
    assert (
        main(["explain", PHOTOS, "--model", "models/keypoints.pth", "--out", "runs/explain"]) == 0
    )
    return json.loads(Path("runs/explain/explanations.json").read_bytes())


@contextmanager
def counting_steps(limit=None):
    """Yield a list of the optimiser's steps. The one past `limit` is interrupted."""
    steps, step = [], torch.optim.AdamW.step

    def counted(*args, **kwargs):
        if len(steps) == limit:
            raise KeyboardInterrupt
        steps.append(None)
        return step(*args, **kwargs)

    with patch.object(torch.optim.AdamW, "step", counted):
        yield steps
