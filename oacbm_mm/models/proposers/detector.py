"""Object proposals from a pretrained detector, whose classes are never read."""

from functools import cached_property

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn
from torchvision.ops import nms

from oacbm_mm.errors import UserError
from oacbm_mm.io.cache import TensorCache, tensor_key
from oacbm_mm.io.frames import Size
from oacbm_mm.io.photos import resize_photo
from oacbm_mm.registry import register
from oacbm_mm.structures.boxes import MARGIN, Proposal
from oacbm_mm.structures.crop import as_box
from oacbm_mm.towers import Weights, resolve

DETR = "facebook/detr-resnet-50"
_REVISION = "1d5f47bd3bdd2c4bbfa585418ffe6da5028b4c0b"
_SAME_OBJECT = 0.4  # The IoU above which the weaker of two boxes goes.
_MOST_STRETCHED = 4
_SMALL = 0.12  # A box under this share of the photo's size gives way to less sure ones.


@register("MODELS")
class DetectorProposer:
    """Proposes a photo's objects. Its weights are loaded by the first call, so training needs none.

    Args:
        pretrained: A DETR's hub name or folder.
        revision: Its hub commit. The default weights are pinned to one.
        size: The detector sees as many pixels as a square of this side has.
        glance: The same where the photo already shows a large, known object.
        min_score: The least probability of being an object.
        min_side: The least size of a box, as a share of the photo's. Sizes are roots of areas.
        max_objects: The most objects a photo.
        margin: What a crop adds to each side of a box, as a share of the box.
        cache: Keep the detector's output on disk.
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

    @cached_property
    def _weights(self) -> Weights:
        return resolve(self.pretrained, self.revision)

    @cached_property
    def _detector(self) -> nn.Module:
        from oacbm_mm.towers.detr import Detr  # transformers is slow to import.

        return Detr(self._weights).eval()

    def __call__(
        self, image: Image.Image, size: Size, device: torch.device, glance: bool = False
    ) -> list[Proposal]:
        """Propose boxes, the best first, in a photo of `size` that `image` shows at any scale."""
        boxes, scores = self._detect(image, self.glance if glance else self.size, device)
        sides = boxes[:, 2:] - boxes[:, :2]
        large = (sides.prod(dim=1) >= self.min_side**2) & (sides * torch.tensor(size) > 1).all(1)
        likely = large & (scores >= self.min_score)
        boxes, scores = boxes[likely] * torch.tensor([*size, *size]), scores[likely]
        kept = nms(boxes, scores, _SAME_OBJECT)
        worth = scores * (sides[likely].prod(dim=1).sqrt() / _SMALL).clamp(max=1)
        kept = kept[worth[kept].argsort(descending=True, stable=True)[: self.max_objects]]
        return [Proposal(as_box(boxes[number]), scores[number].item()) for number in kept]

    @torch.no_grad()
    def _detect(self, image: Image.Image, side: int, device: torch.device) -> tuple[Tensor, Tensor]:
        stretch = np.clip(image.width / image.height, 1 / _MOST_STRETCHED, _MOST_STRETCHED) ** 0.5
        seen = resize_photo(image, (round(side * stretch), round(side / stretch)))
        pixels = torch.from_numpy(seen).permute(2, 0, 1) / 255

        def compute(_: list[int]) -> dict[str, Tensor]:
            output = self._detector.to(device)(pixels.to(device))
            return {name: values[None].cpu() for name, values in output.items()}

        if self.cache:
            cache = TensorCache(f"detr-v1 {self._weights.fingerprint}")
            output = cache.fetch([tensor_key(pixels)], compute)
        else:
            output = compute([0])
        return output["boxes"][0], output["scores"][0]
