"""SC-CLIP (Bai et al. 2024): a tower's last block, rebuilt from its own middle layers."""

from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn

from oacbm_mm.layers import affinity as alike

from .base import VisionTower


class SelfCalibrated(VisionTower):
    """Recomputes a tower's patches and keeps its `pooled`. `SCCLIPBackbone` has the arguments."""

    def __init__(self, tower: Any, outliers: float, least: float, levels: float, residual: float):
        mean, std = (x.flatten().tolist() for x in (tower.mean, tower.std))
        super().__init__(tower.width, tower.patch_size, mean, std)
        self.tower = tower
        self.outliers, self.least, self.levels, self.residual = outliers, least, levels, residual

    @property
    def blocks(self) -> nn.ModuleList:
        return self.tower.blocks

    def embed(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        grid = self.grid(*pixels.shape[-2:])
        states: list[Tensor] = []
        with ExitStack() as hooks:
            for block in self.blocks[:-1]:
                hook = block.register_forward_hook(lambda _, __, output: states.append(output))
                hooks.enter_context(hook)
            pooled = self.tower.embed(pixels)[1]
        return self.calibrate([state[:, -grid[0] * grid[1] :] for state in states], grid), pooled

    def calibrate(self, states: list[Tensor], grid: tuple[int, int]) -> Tensor:
        """Map the patch tokens after each block but the last to (B, h * w, D) in text space."""
        # Of 12 blocks: the 4th and the 9th give affinities, and the 4th to 10th are the levels.
        early, late, end = (max(round(len(self.blocks) * n / 12) - 1, 0) for n in (4, 9, 11))
        flagged = alike.local_outliers(states[-1], self.outliers)
        cosines = alike.affinity(alike.repaired(states[min(late, len(states) - 1)], flagged, grid))
        deep = alike.mean_of_alike(alike.repaired(states[-1], flagged, grid), cosines, self.least)
        prior = alike.proxy_attention(cosines, shift=1.0, sharpness=3.0)
        tokens = self._last_block(deep, prior)
        if self.levels:
            levels = torch.stack(states[early : max(end, early + 1)]).mean(dim=0)
            tokens = tokens + self.levels * self._last_block(levels, prior)
        tokens = alike.mean_of_alike(tokens, alike.affinity(states[early]), self.least)
        return self.tower.project(tokens)

    def _last_block(self, tokens: Tensor, prior: Tensor) -> Tensor:
        """Run the last block with key-key attention, averaged with the (B, n, n) prior."""
        block: Any = self.blocks[-1]
        attention, normed = block.self_attn, block.layer_norm1(tokens)
        key, value = (
            project(normed).unflatten(-1, (-1, attention.head_dim)).transpose(1, 2)
            for project in (attention.k_proj, attention.v_proj)
        )
        weights = ((key @ key.mT * attention.scale).softmax(dim=-1) + prior[:, None]) / 2
        mixed = attention.out_proj((weights @ value).transpose(1, 2).flatten(2))
        if not self.residual:
            return mixed
        return mixed + self.residual * (tokens + block.mlp(block.layer_norm2(tokens + mixed)))
