"""From a map's presence, which stops short of 1, to how far its part counts as in view."""

import torch
from torch import Tensor

from oacbm_mm.concepts.tree import ConceptTree
from oacbm_mm.layers.blocks import columns
from oacbm_mm.layers.state import JsonBuffer
from oacbm_mm.structures.examples import PartFeatures, Targets

_IN_VIEW = 0.8


class Visibility(JsonBuffer):
    """Holds the presence from which each part counts in full, by its name. None until fitted."""

    def forward(self, parts: PartFeatures, tree: ConceptTree) -> Tensor:
        """Give the (N, K) visibility of each concept's part, in 0..1."""
        presence = columns(parts.presence, parts.map_of)
        if self.value is None:
            return presence
        full = presence.new_tensor([self.value.get(part, _IN_VIEW) for part in tree.parts])
        return (presence / full[tree.part_of]).clamp(max=1.0)

    def fit(self, presence: Tensor, tree: ConceptTree, targets: Targets) -> None:
        """Match a teacher, or else go a little under each part's high (N, R) presences."""
        if targets.visibility is not None:
            choices = torch.logspace(-3, 0, 350)
            tried = ((presence / full).clamp(max=1) - targets.visibility for full in choices)
            full = choices[torch.stack([e.square().sum(dim=0) for e in tried]).argmin(dim=0)]
        else:
            part_of = torch.as_tensor(tree.part_of)
            expected = torch.zeros_like(presence).index_add(1, part_of, targets.values)
            high = presence.masked_fill(expected <= 0, torch.nan).nanquantile(0.95, dim=0)
            full = _IN_VIEW * high.nan_to_num(1).clamp(min=1e-3)
        self.set(dict(zip(tree.parts, full.tolist(), strict=True)))
