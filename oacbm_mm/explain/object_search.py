"""When the objects of a photo are proposed, and doing without a detector that cannot be had."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import torch

from oacbm_mm.concepts.tree import ConceptTree
from oacbm_mm.errors import DownloadError
from oacbm_mm.explain import scenes
from oacbm_mm.explain.explanation import Explanation
from oacbm_mm.explain.inputs import Picture
from oacbm_mm.explain.plans import Look, Plan
from oacbm_mm.models.proposers.detector import DetectorProposer
from oacbm_mm.structures.boxes import Proposal


@dataclass
class ObjectSearch:
    """A proposer, and the user's and the checkpoint's choice of when to use it.

    Attributes:
        crop: As `ConceptInferencer` takes it.
        by_default: Whether the checkpoint asks for objects to be proposed.
        own_tree: Gives the tree under which the model can call an object unknown, if it has one.
        notes: Why they were not, once the proposer's weights failed to download.
    """

    proposer: DetectorProposer
    device: torch.device
    crop: bool | None
    by_default: bool
    own_tree: Callable[[], ConceptTree | None]
    notes: tuple[str, ...] = ()

    def is_on(self, all_objects: bool) -> bool:
        return (all_objects or self.by_default) if self.crop is None else self.crop

    def plan(self, whole: Explanation, all_objects: bool) -> Plan[Explanation]:
        """Go from the whole photo's explanation to that of its main object."""
        if self.is_on(all_objects):
            own_tree = self.own_tree() if whole.rule is None else None
            limits = self.proposer.margin, self.proposer.max_objects
            if main := (yield from scenes.search(whole, own_tree, all_objects, *limits)):
                return main
        if self.notes:
            whole = replace(whole, model_notes=(*whole.model_notes, *self.notes))
        return replace(whole, objects=(whole,) * whole.object_found) if all_objects else whole

    def propose(
        self, pictures: Sequence[Picture], look: Look, named: torch.Tensor | None
    ) -> Sequence[list[Proposal] | None]:
        """Propose objects. Give None if the weights cannot be had, unless the user asked for it."""
        asked = look.required or self.crop
        if asked or not self.notes:
            photos = [(picture.sharpest, picture.frame.size) for picture in pictures]
            try:
                return self.proposer(photos, self.device, look.glance, named)
            except DownloadError as error:
                if asked:
                    raise
                self.notes = (f"The photo was read as one object, since {error}",)
        return [None] * len(pictures)
