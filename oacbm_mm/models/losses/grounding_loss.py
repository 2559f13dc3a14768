"""Losses on a grounding, from whichever labels the photos have."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from mmengine.dist import all_reduce
from torch import Tensor

from oacbm_mm.concepts.tree import ConceptTree
from oacbm_mm.layers.blocks import positions, resize
from oacbm_mm.layers.losses import heat_loss, mask_from_box, point_heat, weighted_bce
from oacbm_mm.layers.state import Resizable
from oacbm_mm.models.readers.base import BaseReader
from oacbm_mm.registry import register
from oacbm_mm.structures.grounding import Grounding, PartMaps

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
        self.register_buffer("pixels", torch.zeros(1, dtype=torch.int64))

    def forward(
        self, grounding: Grounding, samples: Samples, tree: ConceptTree, reader: BaseReader
    ) -> dict[str, Tensor]:
        labels = _stack(samples, "gt_sem_seg", highest=len(tree.concepts))
        heat, mask_logits = self._heat(grounding, samples, tree), grounding.objects.mask_logits
        losses = {}
        if grounding.parts.logits.requires_grad:
            if labels is not None:
                losses["where"] = self._on_masks(grounding, labels, tree)
            elif heat is not None:
                losses["where"] = self._on_points(grounding.parts, heat)
        if mask_logits is not None and mask_logits.requires_grad:
            losses["mask"] = self._on_object(grounding, mask_logits, samples, heat)
        targets = attribute_targets(samples, tree).to(grounding.parts.maps.device)
        visible = None if labels is None else torch.ones_like(targets)
        if heat is not None:
            visible = (heat.amax(dim=(2, 3)) > 0)[:, grounding.vocabulary.tree.part_of]
        labelled = "gt_attributes" in samples[0]
        if (what := reader.loss(grounding, targets, labelled, visible)) is not None:
            losses["what"] = what
        return {f"loss_{name}": self.weights[name] * loss for name, loss in losses.items()}

    def _on_masks(self, grounding: Grounding, labels: Tensor, tree: ConceptTree) -> Tensor:
        """Cross-entropy over the queries on (N, F, H, W) labels."""
        parts, count, size = grounding.parts, len(grounding.parts.active), labels.shape[-2:]
        concept = positions(tree.concepts, grounding.vocabulary.tree.concepts).to(labels.device)
        background = -1 if grounding.objects.mask_logits is not None else count
        query = torch.where(concept >= 0, parts.concept_to_map[concept], -1)
        target = torch.cat([query, query.new_tensor([background, -1])])[labels]
        weight = self._balanced(target, count + 1)
        # A pixel whose query was hidden belongs to the last map, "anything else".
        hidden = F.pad(~parts.active, (0, 1))
        target = torch.where(hidden[target] | (target < 0), count, target)
        if parts.queries.group_of.any():
            rest = torch.log1p(-parts.log_probs.exp().amax(dim=1, keepdim=True).clamp(max=0.999))
            log_probs = resize(torch.cat([parts.log_probs, rest], dim=1), size)
        else:
            logits = resize(parts.logits, size).masked_fill(hidden[:, None, None], -torch.inf)
            log_probs = logits.log_softmax(dim=1)
        return -(log_probs.gather(1, target) * weight).sum() / len(labels)

    def _balanced(self, target: Tensor, count: int) -> Tensor:
        """A weight for each pixel, 0 where ignored, such that a photo's sum to 1 on average."""
        if len(self.pixels) != count + 1:
            self.pixels = self.pixels.new_zeros(count + 1)
        tally = torch.bincount(target[target >= 0], minlength=count)
        tally = F.pad(tally, (0, 1), value=len(target))  # The last cell counts photos.
        all_reduce(tally)
        self.pixels += tally
        totals = self.pixels.cpu().numpy()  # Apple's GPUs have no float64.
        each = totals[:-1] / totals[-1]
        weight = (each + 1e-3 * each.sum() + 1e-9) ** -self.balance
        weight = np.append(weight / max((weight * each).sum(), 1e-9), 0).astype(np.float32)
        return torch.from_numpy(weight).to(target.device)[target]

    def _heat(self, grounding: Grounding, samples: Samples, tree: ConceptTree) -> Tensor | None:
        """(B, R, H, W) Gaussians at the keypoints of the seen parts."""
        if not any(len(sample.get("gt_points", ())) for sample in samples):
            return None
        parts, maps = grounding.vocabulary.tree.parts, []
        position = positions(tree.parts, parts).to(grounding.parts.maps.device)
        for sample in samples:
            size = grounding.parts.maps.new_tensor(sample.img_shape[::-1])
            full = grounding.parts.maps.new_tensor(sample.ori_shape[::-1])
            points = sample.get("gt_points", size.new_zeros(0, 3))
            points = torch.cat([position[points[:, :1].long()], points[:, 1:] / size], dim=1)
            box = sample.gt_box.view(2, 2).diff(dim=0)[0] / size if "gt_box" in sample else 0.7
            spread = self.spread * (box * full).max() / full
            maps.append(
                point_heat(
                    points[points[:, 0] >= 0], spread, len(parts), grounding.parts.maps.shape[-2:]
                )
            )
        return torch.stack(maps)

    def _on_points(self, parts: PartMaps, heat: Tensor) -> Tensor:
        logits = parts.logits[:, :-1] - parts.logits[:, -1:]
        presence, asked = parts.presence, parts.active
        if len(asked) > heat.shape[1]:  # A part is where any of its queries is.
            part_of = torch.as_tensor(parts.queries.part_of, device=heat.device)
            of_part = [part_of == part for part in range(heat.shape[1])]
            logits = logits.masked_fill(~asked[:, None, None], -torch.inf)
            logits = torch.stack([logits[:, rows].amax(dim=1) for rows in of_part], dim=1)
            presence = torch.stack([presence[:, rows].amax(dim=1) for rows in of_part], dim=1)
            asked = torch.stack([asked[rows].any() for rows in of_part])
        visible = heat.amax(dim=(2, 3)) > 0
        place = heat_loss(logits[:, asked], heat[:, asked]) if asked.any() else 0
        return place + weighted_bce(presence.logit(1e-4), visible, asked.expand_as(visible))

    def _on_object(
        self, grounding: Grounding, logits: Tensor, samples: Samples, heat: Tensor | None
    ) -> Tensor:
        if (target := _stack(samples, "gt_object_mask", highest=1)) is not None:
            logits, known, target = resize(logits, target.shape[-2:]), target >= 0, target == 1
            return weighted_bce(logits, target, known * (1 + (self.foreground - 1) * target))
        whole = logits.new_tensor([0, 0, 1, 1])
        boxes = [
            one.gt_box / whole.new_tensor(one.img_shape[::-1] * 2) if "gt_box" in one else whole
            for one in samples
        ]
        known = logits.new_tensor(["gt_box" in one for one in samples])[:, None, None, None]
        guess = mask_from_box(
            torch.stack(boxes), grounding.features.towers.guidance, logits.shape[-2:]
        )
        if heat is not None:
            guess = guess.maximum((resize(heat.amax(1, True), guess.shape[-2:]) > 0.7).float())
        return weighted_bce(logits, guess, known * (1 + (self.foreground - 1) * guess))


def _stack(samples: Samples, field: str, highest: int) -> Tensor | None:
    """Stack the label maps, with -1 for padding, such as mmseg's 255, and for a photo with none."""
    first = next((sample.get(field).data for sample in samples if field in sample), None)
    if first is None:
        return None
    blank = torch.full_like(first, -1)
    labels = torch.stack([one.get(field).data if field in one else blank for one in samples])
    return labels.where((labels >= 0) & (labels <= highest), -1)


def attribute_targets(samples: Samples, tree: ConceptTree) -> Tensor:
    """Give each photo's attribute labels, or else what its class owns, on the CPU.

    Returns:
        (B, K) in 0..1 for the tree's seen concepts, or -1 where unknown.
    """
    rows = []
    for sample in samples:
        if "gt_attributes" in sample:
            rows.append(sample.gt_attributes.cpu())
        elif "gt_label" in sample:
            rows.append(torch.tensor(tree.ownership[int(sample.gt_label)]).float())
        else:
            rows.append(torch.full((len(tree.concepts),), -1.0))
    return torch.stack(rows)[:, positions(tree.seen().concepts, tree.concepts)]
