"""When the objects of a photo are proposed, and doing without a detector that cannot be had."""

from dataclasses import dataclass

import torch

from oacbm_mm.errors import DownloadError
from oacbm_mm.explain.inputs import Picture
from oacbm_mm.models.proposers.detector import DetectorProposer
from oacbm_mm.structures.boxes import Proposal


@dataclass
class ObjectSearch:
    """A proposer, and the user's and the checkpoint's choice of when to use it.

    Attributes:
        crop: As `ConceptInferencer` takes it.
        by_default: Whether the checkpoint asks for objects to be proposed.
        notes: Why they were not, once the proposer's weights failed to download.
    """

    proposer: DetectorProposer
    device: torch.device
    crop: bool | None
    by_default: bool
    notes: tuple[str, ...] = ()

    def is_on(self, all_objects: bool) -> bool:
        return (all_objects or self.by_default) if self.crop is None else self.crop

    def propose(self, picture: Picture, glance: bool, all_objects: bool) -> list[Proposal] | None:
        """Propose objects. Give None if the weights cannot be had, unless the user asked for it."""
        asked = all_objects or self.crop
        if self.notes and not asked:
            return None
        try:
            return self.proposer(picture.sharpest, picture.frame.size, self.device, glance)
        except DownloadError as error:
            if asked:
                raise
            self.notes = (f"The photo was read as one object, since {error}",)
            return None
