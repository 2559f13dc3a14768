"""Our parts in stock models, stock parts in ours, and our configs under upstream's scripts."""

import runpy
import subprocess
import sys
from importlib.resources import files

import pytest
from mmengine.registry import MODELS
from mmengine.runner import CheckpointLoader
from PIL import Image

from oacbm_mm.apis import runs
from oacbm_mm.concepts.files import read_tree
from oacbm_mm.engine.building import build_quietly
from oacbm_mm.errors import UserError
from oacbm_mm.models.checkpoints import load_model
from tests.models.scenes import photos
from tests.recipes import CONFIGS, write_food

pytestmark = pytest.mark.usefixtures("quick_runner")


def train_and_test(cfg, folder):
    """The metrics and the state dict, once gradients are known to have flowed."""
    checkpoint = runs.train(cfg, work_dir=folder)
    saved = CheckpointLoader.load_checkpoint(str(checkpoint), "cpu")
    moments = [state["exp_avg"] for state in saved["optimizer"]["state"].values()]
    assert all(x.isfinite().all() for x in moments) and any(x.any() for x in moments)
    return runs.test(cfg, checkpoint, work_dir=folder), saved["state_dict"]


def test_our_backbone_under_a_stock_decode_head(tiny_config, shapes, tmp_path):
    cfg = tiny_config("mixing/clip_backbone_fcn_head.py", shapes)
    concepts = read_tree(shapes / "concepts.csv").concepts
    cfg.model.decode_head.update(in_channels=[32, 32], num_classes=len(concepts) + 1)
    metrics, state = train_and_test(cfg, tmp_path)
    assert metrics["mIoU"] > 0
    assert all(name.startswith("decode_head.") for name in state)


def test_our_backbone_neck_and_mask_head_in_an_encoder_decoder(tiny_config, shapes, tmp_path):
    options = {"optim_wrapper.optimizer.lr": 0.02, "default_hooks.checkpoint.interval": 5}
    cfg = tiny_config("mixing/encoder_decoder.py", shapes, options, epochs=5)
    tree = read_tree(shapes / "concepts.csv")
    cfg.model.neck.update(text_channels=32, guidance_channels=32)
    cfg.model.auxiliary_head.in_channels = 32
    seen = len(tree.seen().concepts)
    cfg.model.decode_head.update(in_channels=seen + 1, num_classes=len(tree.concepts) + 1)
    # In so few steps it would learn only that most pixels are background.
    cfg.model.decode_head.loss_decode.class_weight = [1.0] * len(tree.concepts) + [0.02]
    cfg.model.decode_head.loss_decode.avg_non_ignore = False
    metrics, state = train_and_test(cfg, tmp_path)
    assert metrics["pred_all/seen"] > 0
    assert state["neck.out.weight"].any() and state["auxiliary_head.bias"] != 0


def test_our_neck_and_mask_head_over_a_stock_backbone(tiny_config, shapes, tmp_path):
    cfg = tiny_config("mixing/resnet_under_our_neck.py", shapes)
    backbone = cfg.model.grounder.backbone
    backbone.backbone.update(init_cfg=None, stem_channels=8, base_channels=8)
    backbone.update(in_channels=32 + 64, out_channels=32)
    metrics, state = train_and_test(cfg, tmp_path)
    assert metrics["oracle_obj/hIoU"] > 0 and "object/IoU" in metrics
    assert state["grounder.backbone.backbone.stem.1.bias"].any()
    with pytest.raises(UserError, match="Load it through its config"):
        load_model(tmp_path / "epoch_1.pth")
    model = build_quietly(MODELS, cfg, cfg.model)
    model.load_state_dict(state)
    assert model.eval()(photos()).shape[-2:] == (16, 16)


@pytest.fixture
def food(tmp_path):
    """Three of Food-101's classes, each of one colour."""
    root = write_food(tmp_path / "food", photos=5)
    for folder, colour in zip(
        sorted((root / "images").iterdir()), ("red", "lime", "blue"), strict=True
    ):
        for photo in folder.iterdir():
            Image.new("RGB", (32, 32), colour).save(photo)
    return root


def test_our_head_in_an_image_classifier_after_a_grounder(tiny_config, food, tmp_path):
    options = {"optim_wrapper.optimizer.lr": 0.2, "default_hooks.checkpoint.interval": 8}
    cfg = tiny_config("mixing/image_classifier_grounder.py", food, options, epochs=8)
    metrics, state = train_and_test(cfg, tmp_path)
    assert metrics["accuracy/top1"] == 100
    assert len(state["head.layers.patch.weight"]) == 101


def test_our_head_in_an_image_classifier_after_a_stock_backbone(tiny_config, food, tmp_path):
    options = {"optim_wrapper.optimizer.lr": 0.02, "default_hooks.checkpoint.interval": 12}
    options |= {"train_dataloader.batch_size": 6}
    cfg = tiny_config("mixing/image_classifier_resnet.py", food, options, epochs=12)
    cfg.model.backbone.update(stem_channels=8, base_channels=8)
    cfg.model.neck.in_channels = 64
    metrics, state = train_and_test(cfg, tmp_path)
    assert metrics["accuracy/top1"] == 100 and state["backbone.bn1.bias"].any()
    weight = state["head.layers.patch.weight"]
    assert weight.shape == (101, 128) and weight.all()  # It starts at zero.


@pytest.mark.parametrize("fresh", [False, pytest.param(True, marks=pytest.mark.slow)])
@pytest.mark.parametrize("stack", ["mmseg", "mmpretrain"])
def test_upstream_s_train_script(stack, fresh, tiny_options, shapes, birds, tmp_path, monkeypatch):
    """Only a fresh process shows that `custom_imports` alone is enough."""
    config, root = ("oacbm_adeparts.py", shapes) if stack == "mmseg" else ("oacbm_cub.py", birds)
    options = tiny_options(runs.load_config(CONFIGS / config), root)
    words = [str(files(stack) / ".mim/tools/train.py"), str(CONFIGS / config)]
    words += ["--no-persistent-workers"] if stack == "mmpretrain" else []
    words += ["--work-dir", str(tmp_path), "--cfg-options"]
    words += [f"{key}={value}" for key, value in options.items()]
    monkeypatch.setenv("LOCAL_RANK", "0")  # The scripts would leave it set.
    if fresh:
        subprocess.run([sys.executable, *words], check=True, timeout=300)
    else:
        monkeypatch.setattr(sys, "argv", words)
        runpy.run_path(words[0], run_name="__main__")
    model, about = load_model(tmp_path / "epoch_1.pth")
    assert about["scope"] == stack and model.grounder.neck.out.weight.any()
