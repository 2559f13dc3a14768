"""The paint test: does a part's colour score follow the part's pixels?"""

import torch
import torch.nn.functional as F
from torch import Tensor

PAINTS = {
    "blue": (45, 85, 205),
    "red": (205, 35, 35),
    "yellow": (235, 210, 45),
    "green": (55, 160, 65),
    "white": (240, 240, 240),
}
RADIUS = 0.125
"""Of the disc about a keypoint, as a share of the box's long side."""
_TEXTURE = 7  # Changes of brightness within this many pixels show through the paint.


def painted(pixels: Tensor, region: Tensor, colour: tuple[int, int, int]) -> Tensor:
    """Recolour an (H, W) region of (3, H, W) pixels in 0..255, keeping its fine texture."""
    brightness = pixels.mean(dim=0, keepdim=True)
    smooth = F.avg_pool2d(brightness, _TEXTURE, 1, _TEXTURE // 2, count_include_pad=False)
    paint = pixels.new_tensor(colour)[:, None, None] + brightness - smooth
    return torch.where(region, paint.clamp(0, 255).round(), pixels)
