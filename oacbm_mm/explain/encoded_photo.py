"""One photo behind the towers, and the readings of its objects."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from oacbm_mm.concepts.tree import ConceptTree
from oacbm_mm.errors import UserError
from oacbm_mm.explain import scenes
from oacbm_mm.explain.explanation import Explanation
from oacbm_mm.explain.inputs import Picture
from oacbm_mm.explain.regions import Box, Mask, mask_cover, unit_box, upright_mask
from oacbm_mm.explain.vocabularies import Concepts
from oacbm_mm.layers.blocks import resize
from oacbm_mm.layers.losses import box_cover
from oacbm_mm.structures import crop
from oacbm_mm.structures.boxes import window_around
from oacbm_mm.structures.crop import Window, as_box, extent
from oacbm_mm.structures.features import ImageFeatures
from oacbm_mm.structures.grounding import Objects

if TYPE_CHECKING:
    from oacbm_mm.explain.inferencer import ConceptInferencer

Views = Sequence[ImageFeatures]


class EncodedPhoto:
    """A photo that the towers have seen. No method runs them on it again, nor twice on a crop.

    Both methods take `concepts` and `all_objects` as the inferencer does, and may be told where the
    object is: by `box`, as x0, y0, x1, y1 in pixels of the upright photo, or by `mask`, a file, PIL
    image or array of the photo's size that is bright on the object.
    """

    def __init__(
        self, inferencer: "ConceptInferencer", picture: Picture, views: Views | None = None
    ) -> None:
        self._inferencer, self._picture = inferencer, picture
        self._whole: Window = (0, 0, *picture.frame.size)
        self._encoded = {self._whole: (picture, views or inferencer._encode([picture]))}

    def explain(
        self,
        concepts: Concepts | None = None,
        box: Box | None = None,
        mask: Mask | None = None,
        all_objects: bool = False,
    ) -> Explanation:
        """Name the class among the vocabulary's objects, and say why."""
        return self._answer(concepts, box, mask, all_objects, classify=True)

    def ground(
        self,
        concepts: Concepts | None = None,
        box: Box | None = None,
        mask: Mask | None = None,
        all_objects: bool = False,
    ) -> Explanation:
        """Give a map and a score for each concept, and no class."""
        return self._answer(concepts, box, mask, all_objects, classify=False)

    def _answer(
        self,
        concepts: Concepts | None,
        box: Box | None,
        mask: Mask | None,
        all_objects: bool,
        classify: bool,
    ) -> Explanation:
        tree = self._inferencer._vocabulary(concepts, classify)
        if box is not None and mask is not None:
            raise UserError("Both a box and a mask were given for the object. Give one of them.")
        if box is not None:
            one = self._read_box(box, tree, classify)
        elif mask is not None:
            one = self._read_mask(mask, tree, classify)
        else:
            return self._with_objects(self._read(self._whole, tree, classify), all_objects)
        return replace(one, objects=(one,)) if all_objects else one

    def _with_objects(self, whole: Explanation, all_objects: bool) -> Explanation:
        """Go from the whole photo's explanation to that of its main object."""
        inferencer, judged, proposals = self._inferencer, whole, None
        if inferencer._searches(all_objects):
            if scenes.is_blank(self._picture.thumbnail):
                return replace(whole, empty=True, objects=() if all_objects else None)
            judged = self._judged(whole)
            glance = scenes.has_large_object(judged)
            proposals = inferencer._proposals(self._picture, glance, all_objects)
            if glance and all_objects and len(proposals or ()) >= scenes.CROWD:
                proposals = inferencer._proposals(self._picture, False, all_objects)
        if proposals is None:
            whole = replace(whole, extra_notes=(*whole.extra_notes, *inferencer._no_proposer))
            return replace(whole, objects=(whole,) * whole.object_found) if all_objects else whole
        proposer = inferencer._proposer
        every = scenes.sightings(proposals, judged, proposer.margin, proposer.max_objects)
        found = scenes.objects(every, partial(self._read_sighting, like=judged))
        sighting, read = scenes.choose(found, judged, all_objects)
        objects = [one if judged is whole else self._read_sighting(at, whole) for at, one in read]
        main = next((objects[n] for n, (at, _) in enumerate(read) if at is sighting), whole)
        if all_objects:
            return replace(main, objects=tuple(objects), empty=not objects)
        notes = (*main.extra_notes, *scenes.note_on_others(sighting, every))
        # What only the mask shows may be of an unknown class, which the familiarity then says.
        empty = not objects and (whole.rule is None or not whole.object_found)
        return replace(main, extra_notes=notes, empty=empty)

    def _judged(self, whole: Explanation) -> Explanation:
        """Give a grounding a class, where familiarity can tell which object is meant."""
        own, head = self._inferencer.model.grounder.saved_tree, self._inferencer.head
        if whole.rule is not None or not own or head.familiarity.threshold(own) is None:
            return whole
        return self._read(self._whole, own, classify=True)

    def _read_sighting(self, sighting: scenes.Sighting, like: Explanation) -> Explanation:
        """Read it under the vocabulary of `like`, the whole photo's explanation."""
        if sighting.limit is None:
            return replace(like, given_box=sighting.box)
        one = self._read(sighting.window, like.tree, like.rule is not None, limit=sighting.limit)
        return replace(one, given_box=sighting.box)

    def _read_box(self, given: Box, tree: ConceptTree, classify: bool) -> Explanation:
        size = self._picture.frame.size
        box = as_box(unit_box(given, size, self._picture.name) * [*size, *size])
        window = self._window_of(box)
        one = self._read(window, tree, classify, self._cover(box, window), "box")
        return replace(one, given_box=box)

    def _read_mask(self, mask: Mask, tree: ConceptTree, classify: bool) -> Explanation:
        values = upright_mask(mask, self._picture.frame)
        x0, y0, x1, y1 = window = self._window_of(extent(values > 0) or self._whole)
        height, width = self._grid(window)
        cover = torch.from_numpy(mask_cover(values[y0:y1, x0:x1], (width, height)))
        return self._read(window, tree, classify, cover[None, None], "mask")

    def _window_of(self, box: crop.Box) -> Window:
        """Choose what the towers see of an object that the user gave."""
        if not self._inferencer._crop:
            return self._whole
        return window_around(box, self._inferencer._proposer.margin, self._picture.frame.size)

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
        (picture, views), grounder = self._encode(window), self._inferencer.model.grounder
        objects, notes, device = None, [], views[0].pixels.device
        if given is not None:  # An object smaller than a cell of the maps still counts in full.
            objects = Objects((given / given.max()).to(device))
            notes = [f"The object was given as a {kind}, not found by the model."]
        elif limit is not None:
            masks = grounder.find_objects(views[0], grounder.vocabulary(tree)).masks
            cover = self._cover(limit, window).to(device)
            objects = Objects(resize(masks, cover.shape[-2:]) * cover)
        (one,) = self._inferencer._explain([picture], views, tree, classify, objects, notes)
        return one.placed(window, self._picture.frame.size, self._picture.thumbnail)

    def _encode(self, window: Window) -> tuple[Picture, Views]:
        if window not in self._encoded:
            picture = self._picture.cropped(window)
            self._encoded[window] = picture, self._inferencer._encode([picture])
        return self._encoded[window]

    def _grid(self, window: Window) -> tuple[int, int]:
        """Give the maps' (h, w). A mask of another size would be blurred."""
        return self._inferencer.model.grounder.map_size(self._encode(window)[1][0])

    def _cover(self, box: crop.Box, window: Window) -> Tensor:
        corner, far = np.reshape(window, (2, 2))
        unit = (np.reshape(box, (2, 2)) - corner) / (far - corner)
        return box_cover(torch.tensor(unit.reshape(1, 4).tolist()), self._grid(window))
