"""Reading colours from the pixels themselves. Axes: V the `COLOURS`, S their shades."""

from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils import parameters_to_vector

from oacbm_mm.concepts.colours import COLOURS

from .blocks import resize

# What each colour looks like in photos, in sun and in shade, as sRGB.
SHADES = {
    "black": "000000 141414 232326 1a1c28 282420",
    "grey": "4a4a4c 66666a 858585 a0a0a0 6a707c 8a867e",
    "white": "ffffff e8e8e8 d0d0d0 bcc0c8 e8e4d4 c8d0e4",
    "brown": "3c2a1c 5a4028 765634 6a5a48 8a6a44",
    "buff": "d8c098 c0a880 a89470 e8d8b0",
    "rufous": "8c4420 a85a28 6e3018",
    "olive": "6a6a30 858540 50502a 9a9450",
    "red": "e02020 b01818 801414 d84040 e83c18",
    "orange": "f08018 e06810 f89830 c86818 f08850",
    "yellow": "f8e020 e8c418 c8b020 f0e470 f8c018 d8d860",
    "green": "30a040 28602a 60a030 80c070 305838 20a078",
    "blue": "2040d0 3878d8 203070 78a8e0 4060a0 20a0c8",
    "purple": "7030a0 9060d0 b098e0 401860 a03090 7060c8",
    "pink": "f090b8 e85898 f0c0d0 c87888",
}
# People agree on these at a glance. The others depend on the light and on what is beside them.
_PLAIN = ("black", "white", "red", "orange", "yellow", "green", "blue", "purple", "pink")
_RGB_TO_XYZ = ((0.4339, 0.3762, 0.1899), (0.2126, 0.7152, 0.0722), (0.0178, 0.1095, 0.8727))
_BLUR = 7.0  # A pixel this far from a shade still counts towards it.
_WIDTHS = (2 + 2 * len(COLOURS), 48, 48, 1)
_SIZES = [size for inputs, outputs in pairwise(_WIDTHS) for size in (inputs * outputs, outputs)]
_BATCH = 1024
STEPS = 800
_EXAMPLES, _MOST_ROUNDS = 40_000, 5  # It takes those steps again for each so many examples.


def _perceived(rgb: Tensor) -> Tensor:
    """Turn (..., 3) sRGB in 0..255 into CIELAB, less the differences of lightness and vividness."""
    rgb = rgb / 255
    linear = torch.where(rgb > 0.04045, ((rgb.relu() + 0.055) / 1.055) ** 2.4, rgb / 12.92)
    xyz = linear @ rgb.new_tensor(_RGB_TO_XYZ).T
    roots = torch.where(xyz > 0.008856, xyz.clamp(min=1e-6) ** (1 / 3), 7.787 * xyz + 16 / 116)
    x, y, z = roots.unbind(-1)
    hue = torch.stack([500 * (x - y), 200 * (y - z)], dim=-1)
    chroma = (hue.square().sum(dim=-1, keepdim=True) + 1e-6).sqrt()
    lightness = 0.8 * (116 * y[..., None] - 16)
    return torch.cat([lightness, hue * 40 * (1 + chroma / 25).log() / chroma], dim=-1)


class ColourNet(nn.Module):
    """Corrects a colour's probability by the share of each colour among its part's pixels.

    One small net serves all parts, so it cannot learn what a class's part looks like.
    """

    shades: Tensor
    names: Tensor
    weights: Tensor  # All layers' in a row. A buffer, since no runner's optimiser may hold them.

    def __init__(self) -> None:
        super().__init__()
        pairs = [(name, code) for name, codes in SHADES.items() for code in codes.split()]
        rgb = torch.tensor([list(bytes.fromhex(code)) for _, code in pairs]).float()
        names = F.one_hot(torch.tensor([COLOURS.index(name) for name, _ in pairs]), len(COLOURS))
        self.register_buffer("shades", _perceived(rgb), persistent=False)
        self.register_buffer("names", names.float(), persistent=False)
        self.register_buffer("weights", torch.zeros(sum(_SIZES)))  # Zeros correct nothing.

    def _named(self, colours: Tensor) -> Tensor:
        """Share out (..., 3) perceived colours among the (..., V) names."""
        closeness = colours @ self.shades.T - 0.5 * self.shades.square().sum(dim=1)
        return (closeness / _BLUR**2).softmax(dim=-1) @ self.names

    def pixel_colours(self, pixels: Tensor) -> Tensor:
        """Turn (N, 3, H, W) RGB in 0..255 into (N, V, H, W) shares."""
        return self._named(_perceived(pixels.movedim(1, -1))).movedim(-1, 1)

    def shares(self, pixels: Tensor, maps: Tensor) -> Tensor:
        """(N, M, V) of the pixels under (N, M, H, W) maps, whose peaks count most."""
        named = self.pixel_colours(resize(pixels.float(), maps.shape[-2:])).flatten(2).mT
        weights = maps.flatten(2).float().clamp(min=1e-6) ** 3
        return weights @ named / weights.sum(dim=-1, keepdim=True)

    def forward(self, prior: Tensor, shares: Tensor, colours: Tensor) -> Tensor:
        """Give (...) probabilities, not yet cut to 0..1.

        Args:
            prior: (...) what the towers' features say.
            shares: (..., V) under the concept's map.
            colours: (..., V) the concept's own colour, one-hot.
        """
        roots = (shares + 1e-8).sqrt()
        own = (roots * colours).sum(dim=-1, keepdim=True)
        inputs = torch.cat([3 * prior[..., None], 3 * own, 3 * roots, colours], dim=-1)
        layers = self.weights.split(_SIZES)
        for number, (weight, bias) in enumerate(zip(layers[::2], layers[1::2], strict=True)):
            inputs = F.linear(
                F.gelu(inputs) if number else inputs, weight.view(len(bias), -1), bias
            )
        return prior + 0.2 * inputs[..., 0]

    @torch.enable_grad()
    def fit(
        self, prior: Tensor, shares: Tensor, colours: Tensor, targets: Tensor, recolour: float
    ) -> None:
        """Learn from n examples of `forward`'s arguments, on the CPU.

        Args:
            targets: (n,) in 0..1.
            recolour: How often an example's part is recoloured, while its prior stays as it was.
                That teaches the net to believe the pixels where they plainly disagree with it.
        """
        steps = STEPS * min(1 + len(prior) // _EXAMPLES, _MOST_ROUNDS)
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            layers = nn.Sequential(*(nn.Linear(*sizes) for sizes in pairwise(_WIDTHS)))
            self.weights = parameters_to_vector(layers.parameters()).detach().requires_grad_()
            optimizer = torch.optim.AdamW([self.weights], weight_decay=0.01)
            schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 1e-2, total_steps=steps)
            for _ in range(steps):
                rows = torch.randint(len(prior), (_BATCH,))
                batch = [one[rows] for one in (prior, shares, colours, targets)]
                count = round(recolour * _BATCH)
                for whole, part in zip(batch, self._recoloured(*batch), strict=True):
                    whole[:count] = part[:count]
                optimizer.zero_grad()
                F.mse_loss(self(*batch[:3]), batch[3]).backward()
                optimizer.step()
                schedule.step()
        self.weights = self.weights.detach()

    def _recoloured(
        self, prior: Tensor, shares: Tensor, colours: Tensor, targets: Tensor
    ) -> tuple[Tensor, ...]:
        """Cover a quarter or more of each part with a random plain colour.

        A third are then asked for that colour, so that one that no photo has is learned too. A
        sixth are asked for any colour, so that it is also learned where it is not.
        """
        plain = self.names[:, [COLOURS.index(name) for name in _PLAIN]].sum(dim=1)
        shade = plain.multinomial(len(prior), replacement=True)
        paint = self._named(self.shades[shade] + 3 * torch.randn(len(prior), 3))
        cover = torch.empty_like(prior).uniform_(0.25, 1)
        draw, other = torch.rand(len(prior), 1), self.names[torch.randint(len(plain), shade.shape)]
        targets = torch.where(draw[:, 0] > 0.85, (shares * other).sum(dim=1), targets)
        colours = torch.where(draw < 0.35, self.names[shade], other.where(draw > 0.85, colours))
        is_paint = (colours * self.names[shade]).sum(dim=1)
        targets = torch.maximum(is_paint, targets * (1 - cover))
        return prior, shares.lerp(paint, cover[:, None]), colours, targets
