"""Upstream's packers and preprocessors before our backbones, in our models and in stock ones."""

import copy

import numpy as np
import pytest
import torch
from mmcv.transforms import Pad
from mmengine.config import ConfigDict
from mmengine.dataset import Compose, pseudo_collate
from mmengine.registry import MODELS, DefaultScope

from oacbm_mm.datasets.readers import CUBDataset, PartSegDataset
from oacbm_mm.errors import UserError
from oacbm_mm.io.photos import read_photo
from oacbm_mm.models.data_preprocessor import PhotoPreprocessor

STATISTICS = dict(mean=[123.675, 116.28, 103.53], std=[58.395, 57.12, 57.375])
SEG = dict(type="mmseg.SegDataPreProcessor", bgr_to_rgb=True, **STATISTICS)
CLS = dict(type="mmpretrain.ClsDataPreprocessor", to_rgb=True, **STATISTICS)
PREPROCESSORS = {
    "ours": dict(type="PhotoPreprocessor"),
    "seg": SEG,
    "seg_plain": dict(type="mmseg.SegDataPreProcessor"),
    "seg_padded": dict(SEG, size=(80, 96), test_cfg=dict(size_divisor=48)),
    "cls": CLS,
    "cls_plain": dict(type="mmpretrain.ClsDataPreprocessor"),
    "cls_padded": dict(CLS, pad_size_divisor=48),
}
LOAD = [dict(type="LoadImageFromFile"), dict(type="LoadConceptAnnotations")]


@pytest.fixture
def build(tiny_config, tiny_towers):
    """`build(kind, preprocessor, tree)`: a model, and the list of what its backbone was given."""
    backbone = dict(type="CLIPBackbone", pretrained=str(tiny_towers["siglip"]))

    def config(kind, tree):
        if kind == "EncoderDecoder":
            head = dict(type="FCNHead", in_index=0, in_channels=32, channels=8, dropout_ratio=0)
            head["num_classes"] = len(tree.concepts) + 1
            return dict(backbone=backbone, decode_head=head, test_cfg=dict(mode="whole"))
        if kind == "ImageClassifier":
            grounder = tiny_config("mixing/image_classifier_grounder.py").model
            return dict(backbone=grounder.backbone, head=grounder.head)
        return tiny_config("oacbm_cub.py" if "Classifier" in kind else "oacbm_adeparts.py").model

    def build(kind, preprocessor, tree):
        settings = {**config(kind, tree), "type": kind, "data_preprocessor": preprocessor}
        with DefaultScope.overwrite_default_scope(scope_of(kind)):
            model = MODELS.build(ConfigDict(copy.deepcopy(settings)))
        for part in model.children():
            if hasattr(part, "start_training"):
                part.start_training(tree)
        seen = []
        tower = next(one for one in model.modules() if getattr(one, "normalises_inputs", False))
        tower.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
        return model, seen

    return build


def scope_of(kind):
    return "mmpretrain" if "Classifier" in kind else "mmseg"


def load(root, packer, steps=(), scope="mmseg", reader=PartSegDataset):
    pack = dict(type=packer)
    if packer == "PackConceptInputs" and scope == "mmpretrain":
        pack["task"] = "cls"
    with DefaultScope.overwrite_default_scope(scope):
        return reader(root, "train", pipeline=[*LOAD, *steps, pack])


def pixels(path):
    return torch.from_numpy(np.array(read_photo(path).image)).permute(2, 0, 1).float()


def losses(model, batch):
    torch.manual_seed(0)
    return model(**model.data_preprocessor(batch, True), mode="loss")


@pytest.mark.parametrize("name", PREPROCESSORS)
@pytest.mark.parametrize(
    "kind", ["OACBMSegmentor", "EncoderDecoder", "OACBMClassifier", "ImageClassifier"]
)
def test_the_backbone_sees_the_photos_rgb(build, shapes, kind, name):
    scope = scope_of(kind)
    stock = "PackSegInputs" if scope == "mmseg" else "PackInputs"
    sets = [load(shapes, packer, scope=scope) for packer in ("PackConceptInputs", stock)]
    model, seen = build(kind, PREPROCESSORS[name], sets[0].tree)
    for data in sets:
        batch = pseudo_collate([data[0], data[1]])
        expected = torch.stack([pixels(one.img_path) for one in batch["data_samples"]])
        inputs = model.data_preprocessor(batch, training=True)["inputs"]
        assert torch.equal(inputs[..., :64, :64], expected)
        assert (inputs.shape[-1] == 96) == name.endswith("padded")
        with torch.no_grad():
            model.eval().test_step(batch)
        is_ours = kind.startswith("OACBM")  # They take no padding in a test.
        assert torch.equal(seen[-1] if is_ours else seen[-1][..., :64, :64], expected)


def test_photos_that_no_packer_made_and_stock_backbones_are_left_alone(build, shapes):
    photo = torch.arange(3, dtype=torch.uint8).view(3, 1, 1)
    assert PhotoPreprocessor()({"inputs": [photo]})["inputs"].flatten().tolist() == [0, 1, 2]
    data = load(shapes, "PackSegInputs")
    model, _ = build("EncoderDecoder", SEG, data.tree)
    assert model.data_preprocessor({"inputs": [photo]})["inputs"].flatten().tolist() == [2, 1, 0]
    settings = dict(backbone=dict(type="LeNet5"), data_preprocessor=CLS)
    with DefaultScope.overwrite_default_scope("mmpretrain"):
        stock = MODELS.build(dict(type="ImageClassifier", **settings))
    inputs = stock.data_preprocessor({"inputs": [photo]})["inputs"]
    assert inputs[0, 0].item() == pytest.approx((2 - 123.675) / 58.395)


@pytest.mark.parametrize("packer", ["PackConceptInputs", "PackSegInputs"])
@pytest.mark.parametrize("name", ["seg_padded", "cls_padded"])
def test_padding_lies_under_ignored_labels(build, shapes, packer, name):
    coarse = dict(type="ResizePhoto", size=(64, 64), label_size=(16, 16))
    data = load(shapes, packer, [coarse])
    model, _ = build("OACBMSegmentor", PREPROCESSORS[name], data.tree)
    batch = pseudo_collate([data[0]])
    (before,), out = batch["data_samples"], model.data_preprocessor(batch, True)
    (after,) = out["data_samples"]
    assert after.img_shape == out["inputs"].shape[-2:] and before.img_shape == (64, 64)
    for key, ignored in (("gt_sem_seg", before.ignore_index), ("gt_object_mask", -1)):
        expected = torch.full((1, *after.img_shape), ignored)
        expected[:, :64, :64] = before.get(key).data.kron(torch.ones(4, 4, dtype=torch.long))
        assert torch.equal(after.get(key).data, expected)


@pytest.mark.parametrize("kind", ["OACBMSegmentor", "OACBMClassifier", "EncoderDecoder"])
def test_a_stock_recipe_has_the_losses_of_our_own(build, shapes, birds, kind):
    scope = scope_of(kind)
    root, reader = (shapes, PartSegDataset) if scope == "mmseg" else (birds, CUBDataset)
    resize, pad = dict(type="Resize", scale=(64, 64)), Pad(size=(96, 96))
    packer, stock = ("PackSegInputs", dict(SEG, size=(96, 96)))
    if scope == "mmpretrain":
        packer, stock = "PackInputs", PREPROCESSORS["cls_padded"]
    found = []
    for data, preprocessor in (
        (load(root, "PackConceptInputs", [resize, pad], scope, reader), PREPROCESSORS["ours"]),
        (load(root, packer, [resize], scope, reader), stock),
    ):
        torch.manual_seed(0)
        model, _ = build(kind, preprocessor, data.tree)
        batch = pseudo_collate([data[0], data[1]])
        if kind == "EncoderDecoder" and preprocessor is not stock:
            model.decode_head.ignore_index = -1
        found.append({key: loss.item() for key, loss in losses(model, batch).items()})
    assert found[0] == pytest.approx(found[1], abs=1e-4)
    assert all(value > 0 for key, value in found[1].items() if "loss" in key)


def test_what_cannot_work_is_refused(shapes):
    with pytest.raises(UserError, match="Use ClsDataPreprocessor"):
        PhotoPreprocessor(batch_augments=dict(augments=[dict(type="Mixup", alpha=1)]))
    with DefaultScope.overwrite_default_scope("mmseg"):
        steps = Compose([LOAD[0], dict(type="Normalize", **STATISTICS), dict(type="PackSegInputs")])
    item = steps({"img_path": load(shapes, "PackSegInputs").get_data_info(0)["img_path"]})
    with pytest.raises(UserError, match="Remove Normalize"):
        PhotoPreprocessor()(pseudo_collate([item]))


@pytest.mark.parametrize("name", ["ours", "seg"])
def test_mmsegs_inference_needs_no_runner(tiny_config, shapes, name):
    from mmseg.apis import inference_model, init_model

    cfg = tiny_config("mixing/clip_backbone_fcn_head.py", shapes)
    cfg.model.decode_head.in_channels = [32, 32]
    cfg.model.data_preprocessor = PREPROCESSORS[name]
    cfg.test_pipeline = [LOAD[0], dict(type="LoadAnnotations"), dict(type="PackSegInputs")]
    model, seen = init_model(cfg, device="cpu"), []
    model.backbone.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    path = load(shapes, "PackSegInputs").get_data_info(0)["img_path"]
    assert inference_model(model, path).pred_sem_seg.shape == (64, 64)
    assert torch.equal(seen[0][0], pixels(path))
