"""Object proposals from a pretrained detector, whose classes are never read."""

from collections.abc import Sequence
from functools import cached_property, partial

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor, nn
from torchvision.ops import box_area, nms

from oacbm_mm.errors import UserError
from oacbm_mm.io.cache import TensorCache, tensor_key
from oacbm_mm.io.frames import Size
from oacbm_mm.io.photos import resize_photo
from oacbm_mm.layers.blocks import as_inputs
from oacbm_mm.models.proposers.names import named_share, region_boxes
from oacbm_mm.registry import register
from oacbm_mm.structures.boxes import MARGIN, Proposal
from oacbm_mm.structures.crop import as_box
from oacbm_mm.towers import Weights, resolve

DETR = "facebook/detr-resnet-50"
_REVISION = "1d5f47bd3bdd2c4bbfa585418ffe6da5028b4c0b"
_SAME_OBJECT = 0.4  # The IoU above which the weaker of two boxes goes.
_SAME_REGION = 0.5  # Likewise between those boxes and the named regions.
_REGION_SCORE = 0.5  # A named region is worth reading, and no proof of an object.
_UNNAMED = 0.05  # Keeps the order among boxes that show no named object.
_MOST_STRETCHED = 4
_STRIDE = 32  # The backbone's. It would pad any other side, and few shapes make full batches.
_CPU_BATCH, _BATCH = 4, 32
_SMALL = 0.12  # A box under this share of the photo's size gives way to less sure ones.

Pixels = NDArray[np.uint8]


@register("MODELS")
class DetectorProposer:
    """Proposes a photo's objects. Its weights are loaded by the first call, so training needs none.

    Args:
        pretrained: A DETR's hub name or folder.
        revision: Its hub commit. The default weights are pinned to one.
        size: The detector sees about as many pixels as a square of this side has.
        glance: The same where the photo already shows a large, known object.
        min_score: The least probability of being an object.
        min_side: The least size of a box, as a share of the photo's. Sizes are roots of areas.
        max_objects: The most objects a photo.
        margin: What a crop adds to each side of a box, as a share of the box.
        cache: Keep the detector's output on disk.
        by_name: In a scene, add a box for each region that shows one of the tree's objects, and
            rank all boxes by how far they show one.
    """

    def __init__(
        self,
        pretrained: str = DETR,
        revision: str | None = None,
        size: int = 512,
        glance: int = 288,
        min_score: float = 0.3,
        min_side: float = 0.05,
        max_objects: int = 10,
        margin: float = MARGIN,
        cache: bool = False,
        by_name: bool = False,
    ) -> None:
        if min(size, glance) < 32 or max_objects < 1 or margin < 0:
            raise UserError(
                f"DetectorProposer has size={size}, glance={glance}, max_objects={max_objects} "
                f"and margin={margin}. Give at least 32, 32, 1 and 0."
            )
        self.pretrained = pretrained
        self.revision = revision or (_REVISION if pretrained == DETR else None)
        self.size, self.glance, self.min_score, self.min_side = size, glance, min_score, min_side
        self.max_objects, self.margin, self.cache = max_objects, margin, cache
        self.by_name = by_name

    @cached_property
    def _weights(self) -> Weights:
        return resolve(self.pretrained, self.revision)

    @cached_property
    def _detector(self) -> nn.Module:
        from oacbm_mm.towers.detr import Detr  # transformers is slow to import.

        return Detr(self._weights).eval()

    def __call__(
        self,
        photos: Sequence[tuple[Image.Image, Size]],
        device: torch.device,
        glance: bool = False,
        named: Tensor | None = None,
    ) -> list[list[Proposal]]:
        """Propose boxes, the best first, in each photo: an image at any scale, and its size.

        Args:
            named: (B, O, h, w) from `name_maps`, on the CPU.
        """
        side = self.glance if glance else self.size
        output = self._detect([_resized(image, side) for image, _ in photos], device)
        return [
            self._best(
                output["boxes"][n], output["scores"][n], size, named if named is None else named[n]
            )
            for n, (_, size) in enumerate(photos)
        ]

    def _best(
        self, boxes: Tensor, scores: Tensor, size: Size, named: Tensor | None
    ) -> list[Proposal]:
        likely = self._is_large(boxes, size) & (scores >= self.min_score)
        kept = nms(boxes[likely], scores[likely], _SAME_OBJECT)
        boxes, scores = boxes[likely][kept], scores[likely][kept]
        worth = scores
        if named is not None:
            regions = region_boxes(named)
            regions = regions[self._is_large(regions, size)]
            boxes = torch.cat([boxes, regions])
            scores = F.pad(scores, (0, len(regions)), value=_REGION_SCORE)
            worth = scores.sqrt() * (named_share(named, boxes) + _UNNAMED)
        worth = worth * (box_area(boxes).sqrt() / _SMALL).clamp(max=1)
        kept = nms(boxes, worth, _SAME_REGION)[: self.max_objects]
        boxes = boxes * torch.tensor([*size, *size])
        return [Proposal(as_box(boxes[number]), scores[number].item()) for number in kept]

    def _is_large(self, boxes: Tensor, size: Size) -> Tensor:
        pixels = (boxes[:, 2:] - boxes[:, :2]) * torch.tensor(size)
        return (box_area(boxes) >= self.min_side**2) & (pixels > 1).all(dim=1)

    def _detect(self, photos: Sequence[Pixels], device: torch.device) -> dict[str, Tensor]:
        """Give (B, Q, 4) `boxes` and (B, Q) `scores`, on the CPU."""
        compute = partial(self._compute, photos, device)
        if not self.cache:
            return compute(range(len(photos)))
        keys = [tensor_key(torch.from_numpy(pixels)) for pixels in photos]
        return TensorCache(f"detr-v2 {self._weights.fingerprint}").fetch(keys, compute)

    @torch.no_grad()
    def _compute(
        self, photos: Sequence[Pixels], device: torch.device, rows: Sequence[int]
    ) -> dict[str, Tensor]:
        """Batch photos by shape. Padding would make a photo's boxes depend on its neighbours."""
        detector, found = self._detector.to(device), dict[int, Tensor]()
        most = _CPU_BATCH if torch.device(device).type == "cpu" else _BATCH
        for shape in dict.fromkeys(photos[row].shape for row in rows):
            alike = [row for row in rows if photos[row].shape == shape]
            for some in (alike[start : start + most] for start in range(0, len(alike), most)):
                output = detector(as_inputs([photos[row] for row in some], device) / 255)
                both = torch.cat([output["boxes"], output["scores"][..., None]], dim=-1)
                found.update(zip(some, both, strict=True))
        both = torch.stack([found[row] for row in rows]).cpu()
        return {"boxes": both[..., :4], "scores": both[..., 4]}


def _resized(image: Image.Image, side: int) -> Pixels:
    stretch = np.clip(image.width / image.height, 1 / _MOST_STRETCHED, _MOST_STRETCHED) ** 0.5
    width, height = (_STRIDE * max(1, round(side * x / _STRIDE)) for x in (stretch, 1 / stretch))
    return resize_photo(image, (width, height))
