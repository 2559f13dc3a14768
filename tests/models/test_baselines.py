"""Each baseline's own config, shrunk, through train, test and audit."""

import pytest
import torch
from mmengine.device import get_device

from oacbm_mm.apis import runs
from oacbm_mm.apis.audit import audit
from oacbm_mm.engine.building import build_data, build_model
from oacbm_mm.errors import UserError
from oacbm_mm.experiments.baselines import fitted
from oacbm_mm.experiments.baselines.scclip import SCCLIPBackbone
from oacbm_mm.models.text_encoders.text_bank import TextBank
from tests.models.scenes import photos

pytestmark = pytest.mark.usefixtures("quick_runner", "quick_fits")


def pixels(data):
    photos = [data[number]["inputs"] for number in range(len(data))]
    return torch.stack(photos).float().to(get_device())


@pytest.mark.parametrize("name", ["clip", "dino", "scclip"])
def test_a_training_free_baseline_takes_our_mask_and_changes_nothing_else(
    name, tiny_config, shapes, grounder_checkpoint, tmp_path
):
    cfg = tiny_config(f"baselines/{name}_adeparts.py", shapes)
    own = runs.test(cfg, work_dir=tmp_path)
    cfg.model.grounder.mask_from = str(grounder_checkpoint)
    lent = runs.test(cfg, work_dir=tmp_path)
    ours = runs.test(
        tiny_config("oacbm_adeparts.py", shapes), grounder_checkpoint, work_dir=tmp_path
    )
    assert lent["object/IoU"] == pytest.approx(ours["object/IoU"]) != own["object/IoU"]
    assert lent["oracle_obj/seen"] == own["oracle_obj/seen"] > 0


@pytest.mark.parametrize("name", ["labo", "sccbm", "salf", "dot"])
def test_a_classifier_trains_scores_and_can_be_audited(
    name, tiny_config, birds, tmp_path, monkeypatch
):
    cfg = tiny_config(f"baselines/{name}_cub.py", birds)
    checkpoint = runs.train(cfg, work_dir=tmp_path)
    top1 = runs.test(cfg, checkpoint, work_dir=tmp_path)["accuracy/top1"]
    checks = audit(cfg, checkpoint, tmp_path, photos=3)["checks"]
    assert checks["deletion"]["top"][0] == pytest.approx(top1)
    assert "passed" in checks["sparsity"]
    assert runs.train(cfg, work_dir=tmp_path, resume=True) == checkpoint


@pytest.mark.parametrize("name", ["labo", "sccbm", "salf"])
def test_a_saved_head_gives_the_logits_that_were_fitted_though_scores_are_stretched(
    name, tiny_config, shapes, tmp_path, monkeypatch
):
    seen = []
    before = fitted.Linear.before
    monkeypatch.setattr(fitted.Linear, "before", lambda *args: seen.append(args) or before(*args))
    cfg = tiny_config(f"baselines/{name}_cub.py", shapes)
    for loader in (cfg.train_dataloader, cfg.test_dataloader):
        loader.dataset.update(type="PartSegDataset", split="train")
    model = build_model(cfg, runs.train(cfg, work_dir=tmp_path))
    data = build_data(cfg, "train_dataloader")
    known = ~data.tree.unseen
    with torch.no_grad():
        grounding = model.extract_feat(pixels(data))
        logits = model.head(grounding)[:, ~data.tree.unseen_objects].cpu()
    linear, shift, scale = seen[-1]
    scores = grounding.scores.patch[:, known].cpu()
    expected = ((scores - shift) / scale).double() @ linear.weight.double().T + linear.bias
    torch.testing.assert_close(logits.double(), expected, atol=0.05, rtol=1e-3)
    assert scores.quantile(0.05, dim=0).abs().max() < 0.01
    assert (scores.quantile(0.95, dim=0) - 1).abs().max() < 0.01


@pytest.mark.parametrize("name", ["salf", "dot"])
def test_no_unseen_concept_enters_training(name, tiny_config, shapes, tmp_path, monkeypatch):
    asked, forward = [], TextBank.forward
    monkeypatch.setattr(TextBank, "forward", lambda *args: asked.append(args[1]) or forward(*args))
    cfg = tiny_config(f"baselines/{name}_adeparts.py", shapes)
    checkpoint = runs.train(cfg, work_dir=tmp_path)
    assert asked and not any(tree.unseen.any() for tree in asked)
    assert "oracle_obj/unseen" in runs.test(cfg, checkpoint, work_dir=tmp_path)


@pytest.mark.parametrize("tower", ["siglip", "clip"])
def test_sc_clip_changes_the_patches_and_not_the_global_feature(tower, tiny_towers):
    calibrated = SCCLIPBackbone(pretrained=str(tiny_towers[tower]))
    plain = calibrated.image.tower.tower(photos(2, 64, 96) / 255)
    features = calibrated(photos(2, 64, 96))
    torch.testing.assert_close(features.pooled, plain["pooled"])
    assert features.patches.shape == plain["patches"].shape and features.patches.isfinite().all()
    assert not torch.allclose(features.patches, plain["patches"], atol=0.01)


def test_the_fitting_loop_names_a_model_that_it_cannot_train(tiny_config, birds, tmp_path):
    cfg = tiny_config("oacbm_cub.py", birds, {"train_cfg.type": "FittingLoop"})
    cfg.model.calibrate, cfg.model.grounder.attributes = False, None
    with pytest.raises(UserError, match="Use EpochBasedTrainLoop"):
        runs.train(cfg, work_dir=tmp_path)
