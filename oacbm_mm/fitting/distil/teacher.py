"""Which photos a student learns from, and what its teacher says of them."""

import sys
from collections.abc import Iterator, Sequence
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
from oacbm_mm.fitting.fit import MAX_PHOTOS
from oacbm_mm.io.depth import ValueRange
from oacbm_mm.io.frames import Size
from oacbm_mm.io.photos import read_frame, read_window, resize_photo
from oacbm_mm.io.progress import progress
from oacbm_mm.io.storage import PathLike
from oacbm_mm.layers.blocks import as_inputs, resize
from oacbm_mm.models.distilled import DistilledGrounder
from oacbm_mm.models.readers.attribute import AttributeReader
from oacbm_mm.structures.examples import Targets
from oacbm_mm.structures.features import ImageFeatures, TowerFeatures
from oacbm_mm.structures.grounding import ConceptScores, Grounding
from oacbm_mm.structures.rows import Rows

MIN_PHOTOS = 10
_MAX_MAPS = 500_000  # Photos times parts. All are held in memory.
BATCH = 16


@dataclass(frozen=True, eq=False)
class TeacherData(Rows):
    """N photos, as the student sees them and as the teacher reads them. All is on the CPU.

    Attributes:
        frozen: (N, G, h, w) and `pooled` (N, G), from the student's tower.
        pixels: (N, 3, H, W) RGB on the grid of the student's maps.
        masks: (N, 1, H, W) the teacher's object, in 0..255.
        maps: (N, R, H, W) its parts likewise, before they are cut to the object.
        scores: (N, K) the teacher's.
        targets: Each attribute's probability before the teacher's colour net, and the class that
            it names, or -1 where it calls the photo unknown.
    """

    frozen: Tensor
    pooled: Tensor
    pixels: Tensor
    masks: Tensor
    maps: Tensor
    scores: ConceptScores
    targets: Targets

    def __len__(self) -> int:
        return len(self.frozen)

    def features(self, student: DistilledGrounder) -> ImageFeatures:
        """Encode the photos as the student now does."""
        images = self.pixels, self.frozen, self.pooled
        pixels, frozen, pooled = (x.to(student.neck.bias) for x in images)
        towers = TowerFeatures(frozen[:, :0], frozen, pooled)
        return ImageFeatures(pixels, towers, frozen, student.adapt(frozen))

    def batches(
        self, student: DistilledGrounder, title: str | None, limit: int = MAX_PHOTOS
    ) -> Iterator[tuple[ImageFeatures, Targets]]:
        for start in progress(range(0, min(len(self), limit), BATCH), title or "", " batches"):
            batch = self[start : start + BATCH]
            yield batch.features(student), batch.targets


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
    every = [s for s in (*source.samples, *source.unsorted) if s.object not in skipped]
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


def ask_teacher(
    teacher: ConceptInferencer, student: DistilledGrounder, samples: Sequence[Sample], size: Size
) -> TeacherData:
    """Run the teacher, and the student's tower at (width, height) `size`, on each photo."""
    tree, device, rows = student.tree, student.neck.bias.device, []
    for index in progress(torch.arange(len(samples)).split(4), "Asking the teacher", " batches"):
        pairs = [
            _read(samples[n], [teacher.input_size, size], teacher.value_range)
            for n in index.tolist()
        ]
        theirs, ours = (as_inputs(photos, device) for photos in zip(*pairs, strict=True))
        features = student.encode(ours)
        grounding = teacher.model.ground(teacher.model.encode(theirs), tree)
        maps = _by_part(grounding.parts.log_probs.exp(), grounding.parts.queries.part_of)
        images = ours, 255 * grounding.objects.masks, 255 * maps
        pixels, masks, maps = (resize(x, student.map_size(features)).round().byte() for x in images)
        towers = features.frozen.half(), features.towers.pooled
        targets = _targets(teacher, grounding, index)
        rows.append(TeacherData(*towers, pixels, masks, maps, grounding.scores, targets).cpu())
    return TeacherData.cat(rows)


def _read(
    sample: Sample, sizes: Sequence[Size], value_range: ValueRange | None
) -> list[NDArray[np.uint8]]:
    window = sample.window and sample.upright_window(read_frame(sample.photo))
    photo = read_window(sample.photo, window, None, value_range).image
    return [resize_photo(photo, size) for size in sizes]


def _by_part(values: Tensor, part_of: NDArray[np.int64]) -> Tensor:
    """Take the largest of each part's (N, Q, ...) values."""
    return torch.stack([values[:, part_of == r].amax(dim=1) for r in np.unique(part_of)], dim=1)


def _targets(teacher: ConceptInferencer, grounding: Grounding, index: Tensor) -> Targets:
    """Split the scores into the parts' visibilities and the attributes' priors.

    Under joint queries, a part is as visible as its highest score.
    """
    reader, tree, scores = (
        teacher.model.grounder.reader,
        grounding.vocabulary.tree,
        grounding.scores,
    )
    attributes = 1 if scores.attributes is None else scores.attributes.clamp(min=1e-20)
    visibility = _by_part((scores.patch / attributes).clamp(max=1), tree.part_of)
    priors = (scores.patch / visibility[:, tree.part_of].clamp(min=1e-20)).clamp(max=1)
    if isinstance(reader, AttributeReader) and reader.is_fitted:
        parts = reader.extract(grounding.features, grounding.parts, colours=True)
        prior = reader.prior(parts, grounding.vocabulary)
        priors = priors - (reader.with_colours(prior, parts, tree) - prior)
    labels, weights = _labels(teacher, grounding), torch.ones_like(priors)
    return Targets(index, index, labels, priors, weights, visibility=visibility, cls=scores.cls)


def _labels(teacher: ConceptInferencer, grounding: Grounding) -> Tensor:
    head, tree = teacher.head, grounding.vocabulary.tree
    if not tree.objects:
        return torch.full((len(grounding),), -1)
    labels, rule = head(grounding).argmax(dim=1), head.rule(tree)
    familiarity = head.familiarity_of(grounding, rule)
    return labels if familiarity is None else labels.where(familiarity >= (rule.threshold or 0), -1)
