"""One photo behind the towers, and the readings of its objects."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from oacbm_mm.concepts.tree import ConceptTree
from oacbm_mm.errors import UserError
from oacbm_mm.explain import scenes
from oacbm_mm.explain.explanation import Explanation
from oacbm_mm.explain.inputs import Picture
from oacbm_mm.explain.object_search import ObjectSearch
from oacbm_mm.explain.regions import Box, Mask, mask_cover, unit_box, upright_mask
from oacbm_mm.explain.vocabularies import Concepts
from oacbm_mm.layers.blocks import resize
from oacbm_mm.layers.losses import box_cover
from oacbm_mm.models.base import ConceptModel
from oacbm_mm.models.heads.bottleneck import ConceptBottleneckHead
from oacbm_mm.structures import crop
from oacbm_mm.structures.boxes import window_around
from oacbm_mm.structures.crop import Window, as_box, extent
from oacbm_mm.structures.features import ImageFeatures
from oacbm_mm.structures.grounding import Objects

Views = Sequence[ImageFeatures]


class Stages(NamedTuple):
    """What is needed of a model to answer about a photo.

    Attributes:
        vocabulary: Gives the tree for `(concepts, classify)`.
        encode: Runs the towers on pictures.
        explain: Runs the later stages on `(pictures, views, tree, classify, objects, notes)`.
    """

    model: ConceptModel
    head: ConceptBottleneckHead
    search: ObjectSearch
    vocabulary: Callable[[Concepts | None, bool], ConceptTree]
    encode: Callable[[Sequence[Picture]], Views]
    explain: Callable[
        [Sequence[Picture], Views, ConceptTree, bool, Objects | None, Sequence[str]],
        list[Explanation],
    ]


class EncodedPhoto:
    """A photo that the towers have seen. No method runs them on it again, nor twice on a crop.

    Args:
        views: The towers' output for `picture`, if they have already run.
    """

    def __init__(self, stages: Stages, picture: Picture, views: Views | None = None) -> None:
        self._stages, self._picture = stages, picture
        self._whole: Window = (0, 0, *picture.frame.size)
        self._encoded = {self._whole: (picture, views or stages.encode([picture]))}

    def explain(
        self,
        concepts: Concepts | None = None,
        box: Box | None = None,
        mask: Mask | None = None,
        all_objects: bool = False,
    ) -> Explanation:
        """Name the class among the vocabulary's objects, and say why.

        Args:
            concepts: A tree, its file, or `part: attribute` strings. By default the inferencer's.
            box: The object's x0, y0, x1, y1 in pixels of the upright photo.
            mask: A file, PIL image or (H, W) array of the photo's size, bright on the object.
            all_objects: Explain every object of the photo, in the explanation's `objects`.

        Returns:
            The explanation of the given object, or else of the main one.
        """
        return self._answer(concepts, box, mask, all_objects, classify=True)

    def ground(
        self,
        concepts: Concepts | None = None,
        box: Box | None = None,
        mask: Mask | None = None,
        all_objects: bool = False,
    ) -> Explanation:
        """Give a map and a score for each concept, and no class. The arguments are `explain`'s."""
        return self._answer(concepts, box, mask, all_objects, classify=False)

    def _answer(
        self,
        concepts: Concepts | None,
        box: Box | None,
        mask: Mask | None,
        all_objects: bool,
        classify: bool,
    ) -> Explanation:
        tree = self._stages.vocabulary(concepts, classify)
        if box is not None and mask is not None:
            raise UserError("Both a box and a mask were given for the object. Give one of them.")
        if box is not None:
            explanation = self._read_box(box, tree, classify)
        elif mask is not None:
            explanation = self._read_mask(mask, tree, classify)
        else:
            return self.with_objects(self._read(self._whole, tree, classify), all_objects)
        return replace(explanation, objects=(explanation,)) if all_objects else explanation

    def with_objects(self, whole: Explanation, all_objects: bool) -> Explanation:
        """Go from the whole photo's explanation to that of its main object."""
        search, classified, proposals = self._stages.search, whole, None
        if search.is_on(all_objects):
            if scenes.is_blank(self._picture.thumbnail):
                return replace(whole, empty=True, objects=() if all_objects else None)
            classified = self._classified(whole)
            glance = scenes.has_large_object(classified)
            proposals = search.propose(self._picture, glance, all_objects)
            if glance and all_objects and len(proposals or ()) >= scenes.CROWD:
                proposals = search.propose(self._picture, False, all_objects)
        if proposals is None:
            whole = replace(whole, model_notes=(*whole.model_notes, *search.notes))
            return replace(whole, objects=(whole,) * whole.object_found) if all_objects else whole
        proposer = search.proposer
        sightings = scenes.sightings(proposals, classified, proposer.margin, proposer.max_objects)
        found = scenes.objects(sightings, partial(self._read_sighting, like=classified))
        sighting, read = scenes.choose(found, classified, all_objects)
        objects = [
            explanation if classified is whole else self._read_sighting(place, whole)
            for place, explanation in read
        ]
        main = next((objects[n] for n, (place, _) in enumerate(read) if place is sighting), whole)
        if all_objects:
            return replace(main, objects=tuple(objects), empty=not objects)
        notes = (*main.extra_notes, *scenes.note_on_others(sighting, sightings))
        # What only the mask shows may be of an unknown class, which the familiarity then says.
        empty = not objects and (whole.rule is None or not whole.object_found)
        return replace(main, extra_notes=notes, empty=empty)

    def _classified(self, whole: Explanation) -> Explanation:
        """Classify the whole photo, so that its familiarity can pick the main object."""
        saved_tree, head = self._stages.model.grounder.saved_tree, self._stages.head
        if (
            whole.rule is not None
            or not saved_tree
            or head.familiarity.threshold(saved_tree) is None
        ):
            return whole
        return self._read(self._whole, saved_tree, classify=True)

    def _read_sighting(self, sighting: scenes.Sighting, like: Explanation) -> Explanation:
        """Read it under the vocabulary of `like`, the whole photo's explanation."""
        if sighting.limit is None:
            return replace(like, given_box=sighting.box)
        explanation = self._read(
            sighting.window, like.tree, like.rule is not None, limit=sighting.limit
        )
        return replace(explanation, given_box=sighting.box)

    def _read_box(self, given: Box, tree: ConceptTree, classify: bool) -> Explanation:
        size = self._picture.frame.size
        box = as_box(unit_box(given, size, self._picture.name) * [*size, *size])
        window = self._window_of(box)
        explanation = self._read(window, tree, classify, self._cover(box, window), "box")
        return replace(explanation, given_box=box)

    def _read_mask(self, mask: Mask, tree: ConceptTree, classify: bool) -> Explanation:
        values = upright_mask(mask, self._picture.frame)
        x0, y0, x1, y1 = window = self._window_of(extent(values > 0) or self._whole)
        height, width = self._grid(window)
        cover = torch.from_numpy(mask_cover(values[y0:y1, x0:x1], (width, height)))
        return self._read(window, tree, classify, cover[None, None], "mask")

    def _window_of(self, box: crop.Box) -> Window:
        """Choose what the towers see of an object that the user gave."""
        if not self._stages.search.crop:
            return self._whole
        return window_around(box, self._stages.search.proposer.margin, self._picture.frame.size)

    @torch.no_grad()
    def _read(
        self,
        window: Window,
        tree: ConceptTree,
        classify: bool,
        given: Tensor | None = None,
        kind: str = "",
        limit: crop.Box | None = None,
    ) -> Explanation:
        """Explain one object in a window, and place it in the photo.

        Args:
            given: (1, 1, h, w) the user's `kind` of region, in place of the mask head's object.
            limit: The box that the mask head's object is cut to.
        """
        (picture, views), grounder = self._encode(window), self._stages.model.grounder
        objects, notes, device = None, [], views[0].pixels.device
        if given is not None:  # An object smaller than a cell of the maps still counts in full.
            objects = Objects((given / given.max()).to(device))
            notes = [f"The object was given as a {kind}, not found by the model."]
        elif limit is not None:
            masks = grounder.find_objects(views[0], grounder.vocabulary(tree)).masks
            cover = self._cover(limit, window).to(device)
            objects = Objects(resize(masks, cover.shape[-2:]) * cover)
        (explanation,) = self._stages.explain([picture], views, tree, classify, objects, notes)
        return explanation.placed(window, self._picture.frame.size, self._picture.thumbnail)

    def _encode(self, window: Window) -> tuple[Picture, Views]:
        if window not in self._encoded:
            picture = self._picture.cropped(window)
            self._encoded[window] = picture, self._stages.encode([picture])
        return self._encoded[window]

    def _grid(self, window: Window) -> tuple[int, int]:
        """Give the maps' (h, w). A mask of another size would be blurred."""
        return self._stages.model.grounder.map_size(self._encode(window)[1][0])

    def _cover(self, box: crop.Box, window: Window) -> Tensor:
        corner, far = np.reshape(window, (2, 2))
        unit = (np.reshape(box, (2, 2)) - corner) / (far - corner)
        return box_cover(torch.tensor(unit.reshape(1, 4).tolist()), self._grid(window))
