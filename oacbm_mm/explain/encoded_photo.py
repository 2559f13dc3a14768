"""One photo behind the towers, and the questions that can be asked of it."""

from collections.abc import Callable
from dataclasses import replace

from oacbm_mm.concepts.tree import ConceptTree
from oacbm_mm.errors import UserError
from oacbm_mm.explain.batching import Scene, Stages
from oacbm_mm.explain.explanation import Explanation
from oacbm_mm.explain.inputs import Picture
from oacbm_mm.explain.plans import Plan, Read
from oacbm_mm.explain.regions import Box, Mask, unit_box, upright_mask
from oacbm_mm.explain.vocabularies import Concepts
from oacbm_mm.structures import crop
from oacbm_mm.structures.boxes import window_around
from oacbm_mm.structures.crop import Window, as_box, extent


class EncodedPhoto:
    """A photo that the towers have seen. No method runs them on it again, nor twice on a crop.

    Args:
        vocabulary: Gives the tree for `(concepts, classify)`.
    """

    def __init__(
        self,
        stages: Stages,
        vocabulary: Callable[[Concepts | None, bool], ConceptTree],
        picture: Picture,
    ) -> None:
        self._stages, self._vocabulary = stages, vocabulary
        self._scene = Scene(picture, stages.encode([picture]))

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
        read = Read(self._scene.whole, self._vocabulary(concepts, classify), classify)
        frame, name = self._scene.picture.frame, self._scene.picture.name
        if box is not None and mask is not None:
            raise UserError("Both a box and a mask were given for the object. Give one of them.")
        if box is not None:
            corners = as_box(unit_box(box, frame.size, name) * [*frame.size, *frame.size])
            read = read._replace(window=self._window_of(corners), box=corners)
        elif mask is not None:
            values = upright_mask(mask, frame)
            window = self._window_of(extent(values > 0) or read.window)
            read = read._replace(window=window, mask=values)
        return self._stages.run([self._scene], [self._plan(read, all_objects)])[0]

    def _plan(self, read: Read, all_objects: bool) -> Plan[Explanation]:
        (explanation,) = yield [read]
        if not read.kind:
            return (yield from self._stages.search.plan(explanation, all_objects))
        explanation = replace(explanation, given_box=read.box)
        return replace(explanation, objects=(explanation,)) if all_objects else explanation

    def _window_of(self, box: crop.Box) -> Window:
        """Choose what the towers see of an object that the user gave."""
        search = self._stages.search
        if not search.crop:
            return self._scene.whole
        return window_around(box, search.proposer.margin, self._scene.picture.frame.size)
