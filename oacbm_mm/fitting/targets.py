"""What labels, the tree and clicks say that a model should give."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import torch
import torch.nn.functional as F
from mmengine.dataset import pseudo_collate
from torch import Tensor

from oacbm_mm.concepts.colours import COLOURS, colour_of
from oacbm_mm.concepts.tree import ConceptTree
from oacbm_mm.io.progress import progress
from oacbm_mm.layers.blocks import positions
from oacbm_mm.layers.classifiers import even_sample, folds
from oacbm_mm.layers.colours import SHADES
from oacbm_mm.layers.marks import Marks, click_heat
from oacbm_mm.models.base import ConceptModel
from oacbm_mm.models.losses.grounding_loss import attribute_targets
from oacbm_mm.structures.examples import Targets
from oacbm_mm.structures.features import ImageFeatures

Batches = Callable[[str | None, int], Iterator[tuple[ImageFeatures, Targets]]]
"""Given a progress bar's title and a limit, yields encoded training photos and their targets."""

_BATCH = 4
_NOT_THERE, _PLAINLY_THERE = 0.05, 0.5  # Shares of a part's pixels that have a colour.
_UNLISTED = 0.5  # The weight of a concept that the class does not own, as an example of absence.


def labelled_batches(
    model: ConceptModel, data: Any, title: str | None, limit: int, held: bool | None = None
) -> Iterator[tuple[ImageFeatures, Targets]]:
    """Yield at most `limit` photos, but one of each class: an even sample, the labelled first.

    Args:
        held: Take only those in a third of each class's groups or, if False, only the others.
    """
    order = torch.randperm(len(data), generator=torch.Generator().manual_seed(0))
    records = list(map(data.get_data_info, order.tolist()))
    labels = torch.tensor([record.get("gt_label", -1) for record in records])
    rank = torch.tensor([2 * record.get("marked", 0) + ("answers" in record) for record in records])
    groups = torch.tensor([r.get("group", n) for n, r in zip(order.tolist(), records, strict=True)])
    evenly = even_sample(labels, len(labels))
    if held is not None:
        evenly = evenly[folds(labels + 1, groups)[0][evenly] == held]
    groups = groups[order.argsort()]
    first = evenly[(-rank[evenly]).argsort(stable=True)]
    batches = order[first[: max(limit, len(labels.unique()))]].sort()[0].split(_BATCH)
    for index in progress(batches, title, " batches") if title else batches:
        batch = model.data_preprocessor(pseudo_collate([data[n] for n in index.tolist()]), True)
        features, samples = model.grounder.encode(batch["inputs"]), batch["data_samples"]
        targets = replace(label_targets(samples, index, model.tree), groups=groups[index])
        if model.grounder.has_probes:
            marks = marks_of(samples, model.tree, features.frozen.shape[2:])
            targets = replace(targets, **marks._asdict())
        yield features, targets


def label_targets(samples: Sequence[Any], index: Tensor, tree: ConceptTree) -> Targets:
    """Gather the samples' labels for the tree's seen rows. An answer overrules any other label."""
    concepts = positions(tree.seen().concepts, tree.concepts)
    classes = F.pad(positions(tree.object_ids, tree.seen().object_ids), (0, 1), value=-1)
    unasked = torch.full((len(tree.concepts),), -1.0)
    answers = torch.stack([sample.get("gt_answers", unasked).cpu() for sample in samples])
    answers, values = answers[:, concepts], attribute_targets(samples, tree)
    values = answers.where(answers >= 0, values)
    masks = (s.gt_sem_seg.data.cpu() if "gt_sem_seg" in s else concepts[:0] for s in samples)
    return Targets(
        index=index,
        groups=index,
        labels=classes[[int(sample.get("gt_label", -1)) for sample in samples]],
        values=values.relu(),
        weights=(values >= 0).float(),
        from_class=torch.tensor(["gt_attributes" not in sample for sample in samples]),
        answers=answers,
        in_mask=torch.stack([torch.isin(concepts, mask) for mask in masks]),
    )


def marks_of(samples: Sequence[Any], tree: ConceptTree, size: tuple[int, int]) -> Marks:
    """Draw the samples' keypoints and part masks on a grid of patches, for the seen parts."""
    count, heat, absent, clicked = len(tree.parts), [], [], []
    part_of = F.pad(torch.as_tensor(tree.part_of), (0, 1), value=count)
    for sample in samples:
        points = sample.get("gt_points", torch.zeros(0, 3)).cpu()
        heat.append(click_heat(points / torch.tensor([1, *sample.img_shape[::-1]]), count, size))
        clicked.append(heat[-1].amax(dim=(1, 2)) > 0)
        if "gt_sem_seg" in sample:
            labels = part_of[sample.gt_sem_seg.data.cpu().clamp(max=len(tree.concepts))]
            drawn = (labels == torch.arange(count)[:, None, None, None]).any(dim=1)
            heat[-1] = heat[-1].maximum(F.adaptive_avg_pool2d(drawn.float(), size))
            clicked[-1] &= ~drawn.flatten(1).any(dim=1)
        absent.append(sample.get("gt_absent", torch.zeros(count)).cpu() > 0)
    seen = positions(tree.seen().parts, tree.parts)
    return Marks(*(torch.stack(rows)[:, seen] for rows in (heat, absent, clicked)))


def soften_class_level_targets(targets: Targets, colours: Tensor, tree: ConceptTree) -> Targets:
    """Lower the weight of labels inferred from the class, and drop colours that pixels contradict.

    A tree does not list all that a class has, and not every crocus is purple. A score that was
    fitted to the tree as it stands would learn to name the class. A row's weight, up to 1, is the
    share of its class that has the attribute. An exclusive facet lists all that a class has.

    Args:
        colours: (N, R, V) each colour's share of each part's pixels.
    """
    if targets.from_class is None or targets.answers is None:
        return targets
    names = [colour_of(concept) for concept in tree.concepts]
    shares = colours[:, tree.part_of, positions(names, COLOURS)]
    is_colour = torch.tensor([name in SHADES for name in names])
    owned, part_of = targets.values > 0, torch.as_tensor(tree.part_of)
    named = torch.zeros_like(colours[..., 0]).index_add(1, part_of, (owned & is_colour).float())
    unknown = is_colour & ~owned & ((named[:, part_of] == 0) | (shares > _PLAINLY_THERE))
    typical = F.pad(torch.as_tensor(tree.weights).float().clamp(max=1), (0, 0, 0, 1))[
        targets.labels
    ]
    values = torch.where(is_colour, owned * (shares >= _NOT_THERE), typical)
    listed = owned | torch.as_tensor(tree.exclusive_groups >= 0)
    weights = targets.weights * torch.where(listed, 1, _UNLISTED) * ~unknown
    inferred = targets.from_class[:, None] & (targets.answers < 0)
    return replace(
        targets,
        values=values.where(inferred, targets.values),
        weights=weights.where(inferred, targets.weights),
    )
