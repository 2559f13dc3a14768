"""The neck of a distilled model, which maps a fixed list of parts."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from oacbm_mm.layers.blocks import resize
from oacbm_mm.layers.pooling import softmax_pool
from oacbm_mm.layers.state import Resizable
from oacbm_mm.structures.grounding import Objects, PartMaps
from oacbm_mm.structures.vocabulary import Queries

_RARE = -3.0  # The logit that every map starts from.


class DistilledNeck(Resizable):
    """One linear probe a part, on (N, G, h, w) features. Its maps are twice as fine as those."""

    def __init__(self, in_channels: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(1, in_channels, 1, 1))
        self.bias = nn.Parameter(torch.zeros(1))

    def reset(self, parts: int) -> None:
        self.weight.data = self.weight.new_zeros(parts, *self.weight.shape[1:])
        self.bias.data = self.bias.new_full((parts,), _RARE)

    def map_size(self, features: Tensor) -> tuple[int, int]:
        return 2 * features.shape[2], 2 * features.shape[3]

    def forward(self, features: Tensor, rows: Tensor | slice = slice(None)) -> Tensor:
        """(N, R, H, W) logits of the probes in `rows`."""
        logits = F.conv2d(features, self.weight[rows], self.bias[rows])
        return resize(logits, self.map_size(features))

    def locate(
        self, features: Tensor, objects: Objects, queries: Queries, rows: Tensor
    ) -> PartMaps:
        """Map the queries, whose probes are in (Q,) `rows`, on each object."""
        logits = self(features, rows).float()
        maps = logits.sigmoid() * resize(objects.masks, logits.shape[-2:])
        own, padded = torch.arange(len(rows), device=maps.device), F.pad(logits, (0, 0, 0, 0, 0, 1))
        log_probs = F.logsigmoid(logits)
        return PartMaps(queries, padded, log_probs, maps, softmax_pool(maps), own, own >= 0)
