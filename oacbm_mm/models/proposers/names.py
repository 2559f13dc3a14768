"""Where a photo shows the objects that a tree names, be they kinds that no detector knows."""

import torch
import torch.nn.functional as F
from torch import Tensor
from torchvision.ops import roi_align

from oacbm_mm.concepts.tree import ConceptTree, Row
from oacbm_mm.layers.adapter import distinct_looks
from oacbm_mm.layers.blocks import resize
from oacbm_mm.layers.neck import cosine_maps
from oacbm_mm.structures.features import TowerFeatures
from oacbm_mm.structures.vocabulary import Vocabulary

_WORDS = (
    "wall floor ceiling sky road grass window curtain rug picture plant mirror building tree "
    "person shelf pillow counter"
)
SURROUNDINGS = ConceptTree((Row("", word) for word in _WORDS.split()), "surroundings")
"""What a patch is taken for, where it is none of the objects."""

_PHOTO_SHARE = 0.3  # How much of a name's mean cost over the photo is taken off.
_AFFINITY_SCALE, _NAME_SCALE = 5.0, 100.0
_LEAST_PEAK = 0.2
_EDGE = 0.4  # A region ends at this share of its name's peak.


def name_maps(towers: TowerFeatures, vocabulary: Vocabulary, surroundings: Vocabulary) -> Tensor:
    """Give (B, O, h, w), the probability that each patch shows each of the tree's objects.

    The tower's cost is averaged over the patches that look alike to the guidance tower, as in
    ProxyCLIP (Lan et al. 2024), so that it covers a thing and not only its telling spots.
    """
    others = [n for n, x in enumerate(surroundings.tree.parts) if x not in vocabulary.tree.objects]
    texts = torch.cat([vocabulary.objects, surroundings.parts[others]]).float()
    grid, looks = towers.guidance.shape[-2:], distinct_looks(towers.guidance.float()).flatten(1, 2)
    cost = resize(cosine_maps(towers.patches.float(), texts), grid).flatten(2)
    cost = cost - _PHOTO_SHARE * cost.mean(dim=2, keepdim=True)
    cost = cost @ (_AFFINITY_SCALE * looks @ looks.mT).softmax(dim=-1).mT
    return (_NAME_SCALE * cost).softmax(dim=1)[:, : len(vocabulary.objects)].unflatten(2, grid)


def region_boxes(maps: Tensor) -> Tensor:
    """Give (n, 4) boxes in 0..1, one for each connected region of (O, h, w) maps on the CPU."""
    from scipy.ndimage import find_objects, label  # It is slow to import.

    fine = F.interpolate(maps[:, None], scale_factor=2, mode="bilinear")[:, 0]
    boxes = [
        [x.start, y.start, x.stop, y.stop]
        for one in fine[fine.amax(dim=(1, 2)) > _LEAST_PEAK].numpy()
        for y, x in find_objects(label(one > _EDGE * one.max())[0])
    ]
    return torch.tensor(boxes).view(-1, 4) / torch.tensor(fine.shape[:0:-1]).repeat(2)


def named_share(maps: Tensor, boxes: Tensor) -> Tensor:
    """Give (n,), how much of each of (n, 4) boxes in 0..1 the (O, h, w) maps cover."""
    cells = boxes * torch.tensor(maps.shape[:0:-1]).repeat(2)
    return roi_align(maps.sum(dim=0)[None, None], [cells], 4, aligned=True).mean(dim=(1, 2, 3))
