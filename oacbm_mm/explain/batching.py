"""Serving the requests of many photos' plans in batches. No rule on objects lives here."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from oacbm_mm.concepts.tree import ConceptTree
from oacbm_mm.explain.explanation import Explanation
from oacbm_mm.explain.inputs import Picture, chunks
from oacbm_mm.explain.object_search import ObjectSearch
from oacbm_mm.explain.plans import Look, Plan, Read, Request, run_plans
from oacbm_mm.explain.regions import mask_cover
from oacbm_mm.layers.blocks import resize
from oacbm_mm.layers.losses import box_cover
from oacbm_mm.models.base import ConceptModel
from oacbm_mm.models.proposers.names import SURROUNDINGS, name_maps
from oacbm_mm.structures.boxes import Proposal
from oacbm_mm.structures.crop import Window
from oacbm_mm.structures.features import ImageFeatures
from oacbm_mm.structures.grounding import Objects

T = TypeVar("T")
Views = Sequence[ImageFeatures]


class Scene:
    """A photo, and the towers' output for each window of it that they have seen.

    Args:
        views: That of the whole photo.
    """

    def __init__(self, picture: Picture, views: Views) -> None:
        self.picture = picture
        self.whole: Window = (0, 0, *picture.frame.size)
        self.encoded = {self.whole: (picture, views)}


@dataclass(frozen=True)
class Stages:
    """What is needed of a model to serve requests.

    Attributes:
        encode: Runs the towers on pictures.
        explain: Runs the later stages on `(pictures, views, tree, classify, objects, notes)`.
        batch_size: Gives the most pictures that go through them at once, under a tree.
    """

    model: ConceptModel
    search: ObjectSearch
    encode: Callable[[Sequence[Picture]], Views]
    explain: Callable[
        [Sequence[Picture], Views, ConceptTree, bool, Objects | None, Sequence[str]],
        list[Explanation],
    ]
    batch_size: Callable[[ConceptTree], int]

    def run(self, scenes: Sequence[Scene], plans: Sequence[Plan[T]]) -> list[T]:
        """Run each scene's plan, and give their results."""
        return run_plans(plans, lambda asked: self._serve([(scenes[n], one) for n, one in asked]))

    def _serve(self, asked: Sequence[tuple[Scene, Request]]) -> list[Any]:
        groups: dict[Hashable, list[int]] = defaultdict(list)
        for number, (_, one) in enumerate(asked):
            key = one if isinstance(one, Look) else (one.tree, one.classify, one.kind)
            groups[key].append(number)
        answers: dict[int, Any] = {}
        for numbers in groups.values():
            if isinstance(first := asked[numbers[0]][1], Look):
                proposed = self._look([asked[number][0] for number in numbers], first)
                answers.update(zip(numbers, proposed, strict=True))
                continue
            for some in chunks(numbers, self.batch_size(first.tree)):
                scenes, reads = zip(*(asked[number] for number in some), strict=True)
                answers.update(zip(some, self._read(scenes, reads), strict=True))
        return [answers[number] for number in range(len(asked))]

    @torch.no_grad()
    def _look(self, scenes: Sequence[Scene], look: Look) -> Sequence[list[Proposal] | None]:
        pictures, views = self._encoded([(scene, scene.whole) for scene in scenes])
        named, embed = None, self.model.grounder.vocabulary
        if self.search.proposer.by_name and look.tree and embed(look.tree).objects.numel():
            named = name_maps(views[0].towers, embed(look.tree), embed(SURROUNDINGS)).cpu()
        return self.search.propose(pictures, look, named)

    @torch.no_grad()
    def _read(self, scenes: Sequence[Scene], reads: Sequence[Read]) -> list[Explanation]:
        """Serve reads of one tree and one kind."""
        first, places = reads[0], [(s, r.window) for s, r in zip(scenes, reads, strict=True)]
        pictures, views = self._encoded(places)
        given = first.kind in ("box", "mask")
        notes = [f"The object was given as a {first.kind}, not found by the model."] * given
        objects = self._objects(reads, views[0]) if first.kind else None
        explanations = self.explain(pictures, views, first.tree, first.classify, objects, notes)
        return [
            one.placed(window, scene.picture.frame.size, scene.picture.thumbnail)
            for one, (scene, window) in zip(explanations, places, strict=True)
        ]

    def _encoded(self, places: Sequence[tuple[Scene, Window]]) -> tuple[Sequence[Picture], Views]:
        """Give these windows as one batch. The towers see only those that are new to them."""
        if new := [(s, window) for s, window in dict.fromkeys(places) if window not in s.encoded]:
            crops = [scene.picture.cropped(window) for scene, window in new]
            encoded = self.encode(crops)
            for row, (scene, window) in enumerate(new):
                scene.encoded[window] = crops[row], [view[row : row + 1] for view in encoded]
        pictures, each = zip(*(scene.encoded[window] for scene, window in places), strict=True)
        return pictures, [ImageFeatures.cat(rows) for rows in zip(*each, strict=True)]

    def _objects(self, reads: Sequence[Read], features: ImageFeatures) -> Objects:
        grounder = self.model.grounder
        grid = grounder.map_size(features)  # A mask of another size would be blurred.
        covers = torch.cat([_cover(read, grid) for read in reads]).to(features.pixels.device)
        if reads[0].kind != "limit":  # An object smaller than a cell still counts in full.
            return Objects(covers / covers.amax(dim=(2, 3), keepdim=True))
        masks = grounder.find_objects(features, grounder.vocabulary(reads[0].tree)).masks
        return Objects(resize(masks, grid) * covers)


def _cover(read: Read, grid: tuple[int, int]) -> Tensor:
    """(1, 1, h, w) how much of each cell of the window lies in the read's box or mask."""
    if read.mask is not None:
        x0, y0, x1, y1 = read.window
        return torch.from_numpy(mask_cover(read.mask[y0:y1, x0:x1], (grid[1], grid[0])))[None, None]
    corner, far = np.reshape(read.window, (2, 2))
    unit = (np.reshape(read.limit or read.box or read.window, (2, 2)) - corner) / (far - corner)
    return box_cover(torch.tensor(unit.reshape(1, 4).tolist()), grid)
