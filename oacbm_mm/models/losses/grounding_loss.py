"""Losses on a grounding, from whichever labels the photos have."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from mmengine.dist import all_reduce
from torch import Tensor

from oacbm_mm.concepts.tree import ConceptTree
from oacbm_mm.layers.blocks import resize
from oacbm_mm.layers.losses import heat_loss, mask_from_box, point_heat, weighted_bce
from oacbm_mm.layers.state import Resizable
from oacbm_mm.models.grounder import ABSENT
from oacbm_mm.registry import register
from oacbm_mm.structures.grounding import Grounding

Samples = Sequence[Any]


@register("MODELS")
class GroundingLoss(Resizable):
    """Masks or keypoints teach *where*, masks or boxes teach M, and attributes teach *what*.

    Labels number the full tree, and the grounding has only its seen part: the rest is ignored.

    Args:
        where: The weight of the loss on part masks or keypoints; `mask` and `what` likewise.
        foreground: The weight of object pixels against background. Above 1, M errs on the large
            side, which suits IoU.
        balance: Pixels of a part weigh its share of all pixels so far, to the power -balance.
        spread: A keypoint's standard deviation, as a share of the box's long side.
    """

    pixels: Tensor

    def __init__(
        self,
        where: float = 1.0,
        mask: float = 2.0,
        what: float = 1.0,
        foreground: float = 1.5,
        balance: float = 0.5,
        spread: float = 0.06,
    ) -> None:
        super().__init__()
        self.weights = {"where": where, "mask": mask, "what": what}
        self.foreground, self.balance, self.spread = foreground, balance, spread
        self.register_buffer("pixels", torch.zeros(1, dtype=torch.float64))

    def forward(self, found: Grounding, samples: Samples, tree: ConceptTree) -> dict[str, Tensor]:
        seen = found.vocabulary.tree
        labels = _stack(samples, "gt_sem_seg")
        heat = self._heat(found, samples, tree)
        losses = {}
        if found.logits.requires_grad:
            if labels is not None:
                losses["where"] = self._on_masks(found, labels, tree)
            elif heat is not None:
                losses["where"] = self._on_points(found, heat)
        if found.mask_logits is not None and found.mask_logits.requires_grad:
            losses["mask"] = self._on_object(found, found.mask_logits, samples, heat)
        if _learns_attributes(found, samples):
            targets = attribute_targets(found, samples, tree)
            # Under joint queries presence is the score itself, and must not excuse a low one.
            unsure = labels is None and found.attribute_logits is not None
            visible = found.presence.detach()[:, found.map_of] if unsure else 1
            if heat is not None:
                visible = (heat.amax(dim=(2, 3)) > 0)[:, seen.part_of]
            logits = found.attribute_logits
            logits = found.patch_scores.logit(1e-4) if logits is None else logits
            losses["what"] = weighted_bce(logits, targets.clamp(min=0), visible * (targets >= 0))
        return {f"loss_{name}": self.weights[name] * loss for name, loss in losses.items()}

    def _on_masks(self, found: Grounding, labels: Tensor, tree: ConceptTree) -> Tensor:
        """Cross-entropy over the queries on (B, F, H, W) labels."""
        seen, count = found.vocabulary.tree, found.log_shares.shape[1]
        concept = _positions(tree.concepts, seen.concepts).to(labels.device)
        background = -1 if found.mask_logits is not None else count
        query = torch.where(concept >= 0, found.map_of[concept], -1)
        target = torch.cat([query, query.new_tensor([background, -1])])[labels]
        weight = self._balanced(target, count + 1)
        # A pixel whose query was hidden belongs to the last map, "anything else".
        hidden = found.logits[0, :, 0, 0].detach() == ABSENT
        target = torch.where(hidden[target] | (target < 0), count, target)
        size = labels.shape[-2:]
        if found.attribute_logits is None and len(seen.facets) > 1:  # Joint queries.
            rest = torch.log1p(-found.log_shares.exp().amax(dim=1, keepdim=True).clamp(max=0.999))
            shares = resize(torch.cat([found.log_shares, rest], dim=1), size)
        else:
            shares = resize(found.logits, size).log_softmax(dim=1)
        return -(shares.gather(1, target) * weight).sum() / len(labels)

    def _balanced(self, target: Tensor, count: int) -> Tensor:
        """A weight for each pixel, 0 where ignored, such that a photo's sum to 1 on average."""
        if len(self.pixels) != count + 1:
            self.pixels = self.pixels.new_zeros(count + 1)
        tally = torch.bincount(target[target >= 0], minlength=count).double()
        tally = F.pad(tally, (0, 1), value=len(target))  # The last cell counts photos.
        all_reduce(tally)
        self.pixels += tally
        each = self.pixels[:-1] / self.pixels[-1]
        weight = (each + 1e-3 * each.sum() + 1e-9) ** -self.balance
        return F.pad(weight / (weight * each).sum().clamp(min=1e-9), (0, 1)).float()[target]

    def _heat(self, found: Grounding, samples: Samples, tree: ConceptTree) -> Tensor | None:
        """(B, R, H, W) Gaussians at the keypoints of the seen parts."""
        if not any(len(sample.get("gt_points", ())) for sample in samples):
            return None
        parts, maps = found.vocabulary.tree.parts, []
        position = _positions(tree.parts, parts).to(found.maps.device)
        for sample in samples:
            size = found.maps.new_tensor(sample.img_shape[::-1])
            full = found.maps.new_tensor(sample.ori_shape[::-1])
            points = sample.get("gt_points", size.new_zeros(0, 3))
            points = torch.cat([position[points[:, :1].long()], points[:, 1:] / size], dim=1)
            box = sample.gt_box.view(2, 2).diff(dim=0)[0] / size if "gt_box" in sample else 0.7
            spread = self.spread * (box * full).max() / full
            maps.append(
                point_heat(points[points[:, 0] >= 0], spread, len(parts), found.maps.shape[-2:])
            )
        return torch.stack(maps)

    def _on_points(self, found: Grounding, heat: Tensor) -> Tensor:
        logits, presence = found.logits[:, :-1] - found.logits[:, -1:], found.presence
        if found.attribute_logits is None:  # Joint queries: a part is where any of its concepts is.
            part_of = torch.as_tensor(found.vocabulary.tree.part_of, device=heat.device)
            own = [part_of == part for part in range(heat.shape[1])]
            logits = torch.stack([logits[:, one].amax(dim=1) for one in own], dim=1)
            presence = torch.stack([presence[:, one].amax(dim=1) for one in own], dim=1)
        asked = logits[0, :, 0, 0].detach() > ABSENT / 2
        visible = heat.amax(dim=(2, 3)) > 0
        place = heat_loss(logits[:, asked], heat[:, asked]) if asked.any() else 0
        return place + weighted_bce(presence.logit(1e-4), visible, asked.expand_as(visible))

    def _on_object(
        self, found: Grounding, logits: Tensor, samples: Samples, heat: Tensor | None
    ) -> Tensor:
        if (target := _stack(samples, "gt_object_mask")) is not None:
            logits, known, target = resize(logits, target.shape[-2:]), target >= 0, target == 1
            return weighted_bce(logits, target, known * (1 + (self.foreground - 1) * target))
        whole = logits.new_tensor([0, 0, 1, 1])
        boxes = [
            one.gt_box / whole.new_tensor(one.img_shape[::-1] * 2) if "gt_box" in one else whole
            for one in samples
        ]
        known = logits.new_tensor(["gt_box" in one for one in samples])[:, None, None, None]
        guess = mask_from_box(torch.stack(boxes), found.encoded.towers.guidance, logits.shape[-2:])
        if heat is not None:
            guess = guess.maximum((resize(heat.amax(1, True), guess.shape[-2:]) > 0.7).float())
        return weighted_bce(logits, guess, known * (1 + (self.foreground - 1) * guess))


def _positions(items: Sequence[Any], among: Sequence[Any]) -> Tensor:
    """Where each item stands in `among`, or -1."""
    index = {item: position for position, item in enumerate(among)}
    return torch.tensor([index.get(item, -1) for item in items])


def _stack(samples: Samples, field: str) -> Tensor | None:
    """The photos' label maps. A photo that has none is ignored all over."""
    first = next((sample.get(field).data for sample in samples if field in sample), None)
    if first is None:
        return None
    blank = torch.full_like(first, -1)
    return torch.stack([one.get(field).data if field in one else blank for one in samples])


def _learns_attributes(found: Grounding, samples: Samples) -> bool:
    """False when attributes are read zero-shot, or when masks teach them."""
    if found.attribute_logits is None:
        return "gt_attributes" in samples[0] and found.patch_scores.requires_grad
    return found.learned_attributes


def attribute_targets(found: Grounding, samples: Samples, tree: ConceptTree) -> Tensor:
    """(B, K) in 0..1, or -1: each photo's attribute labels, or else what its class owns."""
    rows = []
    for sample in samples:
        if "gt_attributes" in sample:
            rows.append(sample.gt_attributes)
        elif "gt_label" in sample:
            rows.append(found.maps.new_tensor(tree.ownership[int(sample.gt_label)]))
        else:
            rows.append(found.maps.new_full((len(tree.concepts),), -1))
    return torch.stack(rows)[:, _positions(found.vocabulary.tree.concepts, tree.concepts)]
