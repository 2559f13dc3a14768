"""A small model, and photos of two coloured blocks with every kind of label."""

import torch
from mmengine.config import Config
from mmengine.registry import MODELS, DefaultScope
from mmengine.structures import PixelData
from mmseg.structures import SegDataSample

from oacbm_mm.concepts.tree import ConceptTree, Row
from oacbm_mm.fitting.fit import fit_model
from oacbm_mm.fitting.targets import label_targets
from oacbm_mm.models.checkpoints import read_checkpoint

# The unseen object comes first, so that training numbers everything otherwise than labels do.
TREE = ConceptTree(
    [
        Row("kite", "sail", "pink", split="unseen"),
        Row("kite", "base", "green", split="unseen"),
        Row("lamp", "top", "red"),
        Row("lamp", "base", "green"),
        Row("vase", "top", "blue"),
        Row("vase", "base", "green"),
        Row("bell", "top", "red"),
        Row("bell", "base", "white"),
    ]
)
COLOURS = dict(
    pink=(255, 150, 200), green=(0, 200, 0), red=(230, 0, 0), blue=(0, 0, 230), white=(255,) * 3
)
LABELS = ("gt_sem_seg", "gt_object_mask", "gt_points", "gt_box", "gt_attributes", "gt_label")
JOINT = {"grounder.neck.queries": "joint"}
DETECTORS = {"grounder.attributes": dict(type="AttributeReader")}


def build(towers, options=None, tree=TREE, noise=0.05):
    """In evaluation mode. `noise` wakes the layers that start at zero, which would hide faults."""
    siglip = str(towers["siglip"])
    grounder = dict(
        type="Grounder",
        backbone=dict(type="CLIPBackbone", pretrained=siglip, guidance=str(towers["dinov2"])),
        concept_encoder=dict(type="TowerTextEncoder", pretrained=siglip),
        adapter=dict(width=16, depth=1, dropout=0.0),
        mask_head=dict(type="HCMaskHead", width=16, clusters=(2, 1)),
        neck=dict(type="CostAggregationNeck", width=8, window=2),
    )
    head = dict(type="ConceptBottleneckHead", joint=True)
    cfg = Config(dict(type="OACBMSegmentor", grounder=grounder, head=head))
    cfg.merge_from_dict(options or {})
    torch.manual_seed(0)
    with DefaultScope.overwrite_default_scope("mmseg"):
        model = MODELS.build(cfg.to_dict())
    if tree is not None:
        model.grounder.start_training(tree)
        model.head.start_training(tree)
    for parameter in model.parameters():
        if parameter.requires_grad:
            parameter.data += noise * torch.randn_like(parameter)
    return model.eval()


def photos(count=2, height=64, width=64):
    """Smooth noise, as (B, 3, H, W) RGB in 0..255."""
    coarse = torch.rand(count, 3, 6, 6, generator=torch.Generator().manual_seed(0))
    return 255 * torch.nn.functional.interpolate(coarse, (height, width), mode="bilinear")


def batch(labels=LABELS, objects=(1, 2, 3)):
    """A photo of each of `TREE`'s objects, and samples that hold only these labels."""
    inputs, samples = photos(len(objects)) / 4, []
    for photo, number in zip(inputs, objects, strict=True):
        x, concepts, points = 4 + 8 * number, torch.full((1, 64, 64), len(TREE.concepts)), []
        for y, row in zip((8, 32), TREE.rows[2 * number :], strict=False):
            photo[:, y : y + 24, x : x + 28] = torch.tensor(COLOURS[row.attribute])[:, None, None]
            concepts[:, y : y + 24, x : x + 28] = TREE.concept_index[row.concept]
            points.append([TREE.parts.index(row.part), x + 14.0, y + 12.0])
        fields = dict(
            gt_sem_seg=PixelData(data=concepts),
            gt_object_mask=PixelData(data=(concepts < len(TREE.concepts)).long()),
            gt_points=torch.tensor(points),
            gt_box=torch.tensor([x, 8.0, x + 28, 56]),
            gt_attributes=torch.tensor(TREE.ownership[number]).float(),
            gt_label=torch.tensor([number]),
        )
        shapes = dict(ori_shape=(64, 64), img_shape=(64, 64))
        samples.append(SegDataSample(metainfo=shapes, **{name: fields[name] for name in labels}))
    return inputs, samples


def fit(model, inputs, samples, steps, lr=5e-3):
    """Train on one batch, and return the losses of each step."""
    optimizer = torch.optim.Adam([one for one in model.parameters() if one.requires_grad], lr)
    history = []
    for _ in range(steps):
        losses = model.train()(inputs, samples, mode="loss")
        optimizer.zero_grad()
        sum(losses.values()).backward()
        optimizer.step()
        history.append({name: loss.item() for name, loss in losses.items()})
    model.eval()
    return history


def fit_at_once(model, inputs, samples):
    """Run `fit_model` on one batch."""
    targets = label_targets(samples, torch.arange(len(samples)), model.tree)
    return fit_model(model, lambda *_: iter([(model.grounder.encode(inputs), targets)]))


def reordered(tree):
    """The tree back to front, and where each of the old concepts and objects stands in it."""
    new = ConceptTree(tree.rows[::-1])
    concepts = [new.concept_index[concept] for concept in tree.concepts]
    return new, concepts, [new.object_index[key] for key in tree.object_ids]


def weights(path):
    return read_checkpoint(path)["state_dict"]
