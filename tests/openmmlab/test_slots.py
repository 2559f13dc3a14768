"""Each of our parts in the slot of a stock mmseg model, built and run by upstream's own code."""

from importlib.resources import files

import pytest
import torch
import torch.nn.functional as F
from mmengine.config import Config
from mmengine.model import BaseModule
from mmengine.registry import DefaultScope
from mmseg.registry import MODELS
from torch.testing import assert_close

from oacbm_mm.errors import UserError
from tests.models.scenes import TREE, batch, fit, photos

BACKGROUND = len(TREE.concepts)
MASKS = ("gt_sem_seg", "gt_object_mask")


@pytest.fixture(autouse=True)
def in_mmseg():
    torch.manual_seed(0)
    with DefaultScope.overwrite_default_scope("mmseg"):
        yield


@pytest.fixture(scope="module")
def ours(tiny_towers):
    """The config of each of the five components."""
    siglip, dinov2, llama = (str(tiny_towers[name]) for name in ("siglip", "dinov2", "llama"))
    neck = dict(type="CostAggregationNeck", guidance_channels=32, text_channels=32, width=8)
    return dict(
        backbone=dict(type="CLIPBackbone", pretrained=siglip, guidance=dinov2),
        neck=dict(neck, concept_encoder=dict(type="TowerTextEncoder", pretrained=siglip)),
        mask_head=dict(type="HCMaskHead", in_channels=32, width=16, clusters=(2, 1)),
        text_encoder=dict(type="LlamaConceptEncoder", pretrained=llama, out_channels=16),
        head=dict(type="ConceptBottleneckHead", num_concepts=3, num_classes=2),
    )


def fcn(in_channels):
    sizes = dict(in_channels=in_channels, channels=32, num_classes=BACKGROUND + 1)
    return dict(type="FCNHead", **sizes, num_convs=1, dropout_ratio=0)


def encoder_decoder(ours, **slots):
    config = dict(type="EncoderDecoder", backbone=ours["backbone"], test_cfg=dict(mode="whole"))
    return MODELS.build(Config(config | slots)._cfg_dict)


@torch.no_grad()
def share_right(model, inputs, samples, truth="gt_sem_seg"):
    predicted = model.predict(inputs, samples)
    right = [one.pred_sem_seg.data == one.get(truth).data for one in predicted]
    return torch.stack(right).float().mean()


def test_the_backbone_feeds_a_head_with_the_default_index(ours):
    model, (inputs, samples) = encoder_decoder(ours, decode_head=fcn(32)), batch(MASKS)
    towers = model.backbone.encode(inputs)
    assert_close(model.extract_feat(inputs), (towers.patches, towers.guidance))
    fit(model, inputs, samples, steps=40, lr=2e-2)
    assert share_right(model, inputs, samples) > 0.85  # All background would give 0.67.


def test_a_stock_classifier_still_reads_the_pooled_feature(ours):
    head = dict(type="LinearClsHead", in_channels=32, num_classes=2)
    model = MODELS.build(
        dict(_scope_="mmpretrain", type="ImageClassifier", backbone=ours["backbone"], head=head)
    )
    assert_close(model(photos()), model.head.fc(model.backbone.encode(photos()).pooled))


@pytest.mark.parametrize(("queries", "channels"), [("factorised", 3), ("joint", 5)])
def test_the_neck_maps_the_seen_queries_and_keeps_them_in_a_checkpoint(ours, queries, channels):
    neck = dict(ours["neck"], queries=queries, learned_cost=True)
    model, fresh = (encoder_decoder(ours, neck=neck, decode_head=fcn(channels)) for _ in range(2))
    inputs, samples = batch(MASKS)
    with pytest.raises(UserError, match="VocabularyHook"):
        model(inputs)
    model.neck.start_training(TREE)
    model.neck.bank.embeddings.normal_()  # The tiny tower's names are all nearly alike.
    fit(model, inputs, samples, steps=50, lr=1e-2)
    assert share_right(model, inputs, samples) > 0.85
    fresh.load_state_dict(model.state_dict())
    assert_close(fresh.eval()(inputs), model(inputs))


@pytest.mark.parametrize("labels", [MASKS, MASKS[:1]], ids=["object masks", "label maps"])
def test_the_mask_head_as_a_decode_head_finds_the_object(ours, labels):
    model = encoder_decoder(ours, decode_head=dict(ours["mask_head"], background=BACKGROUND))
    fit(model, *batch(labels), steps=25, lr=1e-2)
    assert share_right(model, *batch(MASKS), truth="gt_object_mask") > 0.9


def test_the_mask_head_as_an_auxiliary_head_adds_its_loss_on_the_labelled_pixels(ours):
    model = encoder_decoder(ours, decode_head=fcn(32), auxiliary_head=ours["mask_head"])
    inputs, (sample,) = batch(MASKS, objects=[1])
    sample.gt_object_mask.data[:, :20], sample.gt_object_mask.data[:, 50:] = -1, 255
    logits = F.interpolate(model.auxiliary_head(model.extract_feat(inputs)), 64, mode="bilinear")
    truth = sample.gt_object_mask.data[:, 20:50].float()
    expected = F.binary_cross_entropy_with_logits(logits[0, :, 20:50], truth)
    assert_close(model(inputs, [sample], mode="loss")["aux.loss_ce"], expected)


def san(ours, names, **text_encoder):
    """mmseg's own SAN config, shrunk, with our Llama."""
    model = Config.fromfile(files("mmseg") / ".mim/configs/_base_/models/san_vit-b16.py").model
    model.text_encoder = Config(dict(ours["text_encoder"], **text_encoder))._cfg_dict
    model.image_encoder.update(img_size=32, embed_dims=16, num_heads=2, num_layers=3)
    model.image_encoder.out_indices = (0, 1, 2)
    head = model.decode_head
    head.update(num_classes=names, deep_supervision_idxs=[2])
    head.san_cfg.update(clip_channels=16, embed_dims=16, num_queries=6, patch_size=8)
    head.san_cfg.cfg_encoder.update(num_encode_layer=4, num_heads=2)
    head.san_cfg.cfg_decoder.update(num_heads=2, embed_channels=16, mlp_channels=16)
    head.maskgen_cfg.update(sos_token_num=6, num_layers=1, embed_dims=16, num_heads=2, out_dims=16)
    head.train_cfg.num_points = 256
    head.loss_decode[0].class_weight = [1.0] * names + [0.1]
    return MODELS.build(model)


def test_the_llama_as_the_text_encoder_of_san(ours):
    names = [*(concept.name for concept in TREE.concepts), "nothing"]
    model, (inputs, samples) = san(ours, len(names), vocabulary=names), batch(MASKS)
    encoder, inputs = model.text_encoder, inputs / 64 - 2
    encoder.init_weights()  # SAN's `pretrained` is CLIP, which holds nothing for a Llama.
    raw = F.normalize(encoder.encode([f"a photo of a {name}." for name in names]))
    assert_close(encoder()[:-1], F.normalize(encoder.adapter(raw)) / 0.07, atol=1e-4, rtol=0)
    before = encoder().detach()
    history = fit(model, inputs, samples, steps=25, lr=3e-3)
    assert sum(history[-1].values()) < 0.7 * sum(history[0].values())
    assert not torch.allclose(encoder(), before, atol=0.1)
    with torch.no_grad():
        logits = model.predict(inputs, samples)[0].seg_logits.data
        encoder.vocabulary = names[::-1]
        assert_close(model.predict(inputs, samples)[0].seg_logits.data, logits.flip(0))


def test_the_llama_takes_mmseg_s_lists_of_classes_and_templates(ours):
    encoder = MODELS.build(dict(ours["text_encoder"], dataset_name="voc", templates="vild"))
    assert encoder.vocabulary[0] == "aeroplane" and encoder().shape == (21, 16)


@pytest.mark.parametrize("slot", ["backbone", "neck", "mask_head", "text_encoder", "head"])
def test_init_cfg_loads_each_component_from_a_checkpoint(ours, slot, tmp_path):
    config = ours[slot] | ({"tuned_blocks": 1} if slot == "backbone" else {})
    state = MODELS.build(config).state_dict()
    state = {name: x + 1 if x.is_floating_point() else x for name, x in state.items()}
    torch.save({f"part.{name}": x for name, x in state.items()}, path := tmp_path / "saved.pth")
    init_cfg = dict(type="Pretrained", checkpoint=str(path), prefix="part.")
    module = MODELS.build(config | {"init_cfg": init_cfg})
    module.init_weights()
    assert isinstance(module, BaseModule) and state
    assert_close(dict(module.state_dict()), state)


def test_init_cfg_reaches_every_stage_and_no_frozen_tower(build, ours):
    constant = dict(type="Constant", layer="Linear", val=0.5)
    stages = ("backbone", "neck", "mask_head", "concept_encoder")
    options = {"grounder.concept_encoder": dict(ours["text_encoder"], out_channels=32)}
    model = build(options | {f"grounder.{stage}.init_cfg": constant for stage in stages})
    grounder, before = model.grounder, model.grounder.backbone(photos())
    model.init_weights()
    for layer in (
        grounder.neck.text,
        grounder.mask_head.patches[0],
        grounder.text.encoder.adapter[1],
    ):
        assert (layer.weight == 0.5).all()
    assert_close(grounder.backbone(photos()), before)
