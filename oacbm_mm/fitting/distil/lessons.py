"""Which photos a student learns from, and what its teacher says of them."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from random import Random

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from oacbm_mm.concepts.tree import ConceptTree
from oacbm_mm.datasets.layouts import read_source
from oacbm_mm.datasets.layouts.crops import crop_objects
from oacbm_mm.datasets.layouts.source import Sample, sound_samples
from oacbm_mm.datasets.matching import match_objects
from oacbm_mm.errors import UserError
from oacbm_mm.explain.inferencer import ConceptInferencer
from oacbm_mm.io.frames import Size
from oacbm_mm.io.photos import read_frame, read_window, resize_photo
from oacbm_mm.io.progress import progress
from oacbm_mm.io.storage import PathLike
from oacbm_mm.layers.blocks import as_inputs, resize
from oacbm_mm.models.distilled import DistilledGrounder
from oacbm_mm.structures.grounding import Grounding

MIN_PHOTOS, MAX_PHOTOS = 10, 5000
_MAX_MAPS = 500_000  # Photos times parts. All are held in memory.
_BATCH = 4


@dataclass(frozen=True, eq=False)
class Lessons:
    """N photos, as the student sees them and as the teacher reads them. All is on the CPU.

    Attributes:
        frozen: (N, G, h, w) and `pooled` (N, G), from the student's tower.
        pixels: (N, 3, H, W) RGB on the grid of the student's maps.
        masks: (N, 1, H, W) the teacher's object, in 0..255.
        maps: (N, R, H, W) its parts likewise, before they are cut to the object.
        visibility: (N, R) the factor that each part has in its scores.
        priors: (N, K) each attribute's probability, before the teacher's colour net.
        patch: (N, K) and `cls` (N, K), its scores.
        labels: (N,) the class that it names, or -1 where it names none or calls the photo unknown.
    """

    frozen: Tensor
    pooled: Tensor
    pixels: Tensor
    masks: Tensor
    maps: Tensor
    visibility: Tensor
    priors: Tensor
    patch: Tensor
    cls: Tensor
    labels: Tensor

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, rows: Tensor | slice) -> "Lessons":
        return Lessons(*(values[rows] for values in vars(self).values()))


def chosen_photos(
    data: PathLike, format: str | None, split: str | None, tree: ConceptTree, seed: int
) -> list[Sample]:
    """List the training split's photos, or their labelled objects, in a seeded order.

    Labels serve only to leave out the tree's unseen objects, and to crop those of a scene.
    """
    source = crop_objects(read_source(data, split, None, format))
    names = sorted({sample.object for sample in source.samples})
    unseen = {row.object_id for row in tree.rows if row.split != "seen"}
    matched = zip(names, match_objects(names, tree), strict=True)
    skipped = {name for name, key in matched if key in unseen}
    every = [one for one in (*source.samples, *source.unsorted) if one.object not in skipped]
    limit = min(MAX_PHOTOS, max(MIN_PHOTOS, _MAX_MAPS // len(tree.seen().parts)))
    if len(every) > limit:
        print(f"note: {limit:,} of the {len(every):,} photos are used.")
    errors = list(source.errors)
    samples = Random(seed).sample(every, min(limit, len(every)))
    samples = sound_samples(samples, errors, "Checking the photos")
    for message in errors:
        print(f"oacbm: skipped: {message}", file=sys.stderr)
    if len(samples) < MIN_PHOTOS:
        raise UserError(
            f"{data} has {len(samples)} usable photos, and distilling needs at least {MIN_PHOTOS}. "
            "Give some hundreds, of the kind that the model will see."
        )
    return samples


def take_lessons(
    teacher: ConceptInferencer, student: DistilledGrounder, samples: Sequence[Sample], size: Size
) -> Lessons:
    """Run the teacher, and the student's tower at (width, height) `size`, on each photo."""
    tree, device, rows = student.tree, student.neck.bias.device, []
    for start in progress(range(0, len(samples), _BATCH), "Asking the teacher", " batches"):
        pairs = [_read(one, [teacher.input_size, size]) for one in samples[start : start + _BATCH]]
        theirs, ours = (as_inputs(photos, device) for photos in zip(*pairs, strict=True))
        own, taught = student.encode(ours), teacher.model.ground(teacher.model.encode(theirs), tree)
        maps = _by_part(taught.parts.log_probs.exp(), taught.parts.queries.part_of)
        grid, scores = student.neck.map_size(own.adapted), taught.scores
        pictures = (
            resize(x, grid).round().byte() for x in (ours, 255 * taught.objects.masks, 255 * maps)
        )
        said = *_factors(teacher, taught), scores.patch, scores.cls, _labels(teacher, taught)
        rows.append([x.cpu() for x in (own.frozen.half(), own.towers.pooled, *pictures, *said)])
    return Lessons(*map(torch.cat, zip(*rows, strict=True)))


def _read(sample: Sample, sizes: Sequence[Size]) -> list[NDArray[np.uint8]]:
    window = sample.window and sample.upright_window(read_frame(sample.photo))
    photo = read_window(sample.photo, window).image
    return [resize_photo(photo, size) for size in sizes]


def _by_part(values: Tensor, part_of: NDArray[np.int64]) -> Tensor:
    """Take the largest of each part's (N, Q, ...) values."""
    return torch.stack([values[:, part_of == r].amax(dim=1) for r in np.unique(part_of)], dim=1)


def _factors(teacher: ConceptInferencer, taught: Grounding) -> tuple[Tensor, Tensor]:
    """Split the scores into the parts' visibilities and the attributes' priors.

    Under joint queries, a part is as visible as its highest score.
    """
    tree, scores = taught.vocabulary.tree, taught.scores.patch
    logits = taught.scores.attribute_logits
    plain = torch.as_tensor(tree.is_part_only, device=scores.device)
    chances = 1 if logits is None else logits.sigmoid().clamp(min=1e-20).where(~plain, 1)
    visibility = _by_part((scores / chances).clamp(max=1), tree.part_of)
    priors = (scores / visibility[:, tree.part_of].clamp(min=1e-20)).clamp(max=1)
    return visibility, priors - teacher.model.grounder.reader.colour_correction(taught)


def _labels(teacher: ConceptInferencer, taught: Grounding) -> Tensor:
    head, tree = teacher.head, taught.vocabulary.tree
    if not tree.objects:
        return torch.full((len(taught),), -1)
    labels, rule = head(taught).argmax(dim=1).cpu(), head.rule(tree)
    likeness = head.likeness(taught, rule)
    return labels if likeness is None else labels.where(likeness >= (rule.threshold or 0), -1)
