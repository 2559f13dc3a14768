"""SALF-CBM (Benou and Riklin-Raviv 2025)."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from mmengine.logging import print_log
from torch import Tensor, nn

from oacbm_mm.datasets.holdout import few_of_each
from oacbm_mm.experiments.baselines.fitted import Fit
from oacbm_mm.experiments.baselines.scclip import SCCBM
from oacbm_mm.io.cache import TensorCache, tensor_key
from oacbm_mm.io.progress import progress
from oacbm_mm.layers.circles import circled, cubed_cosine
from oacbm_mm.layers.classifiers import sparse_logistic
from oacbm_mm.models.heads.bottleneck import ConceptBottleneckHead
from oacbm_mm.registry import register
from oacbm_mm.structures.features import ImageFeatures
from oacbm_mm.structures.vocabulary import Vocabulary

_BATCH = 64


@register("MODELS")
class SALFCBM(SCCBM):
    """A 1x1 convolution that mimics red-circle prompts, and a sparse head on its pooled maps.

    A concept's kernel is a learned linear map of its text, so that an unseen one has a kernel too.

    Args:
        photos: Circle only this many training photos, spread over the classes. None for all.
        grid: The circles along each side, and the maps' size.
        radius: A circle's, as a share of the photo's side.
        steps: The most steps of the convolution. A held fifth of the photos decides how many count.
    """

    mean: Tensor

    def __init__(
        self,
        photos: int | None = None,
        grid: int = 7,
        radius: float = 1 / 7,
        steps: int = 150,
        **shared: Any,
    ) -> None:
        super().__init__(**shared)
        self.photos, self.grid, self.radius, self.steps = photos, grid, radius, steps
        text = self.backbone.patch_channels
        # It starts as the tower's own similarity, since frozen features have unit mean square.
        self.kernels = nn.Parameter(torch.eye(text, self.frozen_channels))
        self.register_buffer("mean", torch.zeros(self.frozen_channels))

    def _cells(self, features: ImageFeatures) -> Tensor:
        """(B, grid, grid, D)."""
        return F.adaptive_avg_pool2d(features.frozen, self.grid).movedim(1, -1)

    def _maps(self, cells: Tensor, concepts: Tensor) -> Tensor:
        """(B, grid, grid, K). The loss leaves each map's scale open, so kernels are normalised."""
        kernels = F.normalize(concepts @ self.kernels, dim=1) / self.kernels.shape[0] ** 0.5
        return F.linear(cells - self.mean, kernels)

    def similarity(self, features: ImageFeatures, concepts: Tensor) -> Tensor:
        return self._maps(self._cells(features), concepts).movedim(-1, 1)

    def heads(self, scores: Tensor, labels: Tensor, vocabulary: Vocabulary) -> Mapping[str, Fit]:
        fit = partial(sparse_logistic, classes=len(vocabulary.tree.objects))
        return {f"penalty {penalty}": partial(fit, penalty=penalty) for penalty in (1e-3, 3e-4)}

    def _prompted(self, pixels: Tensor) -> Tensor:
        """(1, grid, grid, D) the tower's unit embedding of one photo under each circle."""
        image, photo = self.backbone.image, self.backbone.shrunk(pixels / 255)[0]

        def compute(_: list[int]) -> dict[str, Tensor]:
            rows = circled(photo, self.grid, self.radius).split(self.grid)
            return {"pooled": torch.stack([image.tower(row)["pooled"] for row in rows])[None]}

        cache = TensorCache(f"circles {self.grid} {self.radius} {image.weights.fingerprint}")
        return F.normalize(cache.fetch([tensor_key(photo)], compute)["pooled"].to(photo), dim=-1)

    @torch.no_grad()
    def fit(self, loader: Any, head: ConceptBottleneckHead | None) -> None:
        concepts, cells, targets = self.vocabulary(self.tree.seen()).concepts, [], []
        for index in progress(few_of_each(loader.dataset, self.photos), "Circling", " photos"):
            pixels = self.pixels([loader.dataset[index]["inputs"]])
            cells.append(self._cells(self.encode(pixels)))
            targets.append(self._prompted(pixels) @ concepts.T)
        self._fit_kernels(torch.cat(cells), torch.cat(targets), concepts)
        super().fit(loader, head)

    @torch.enable_grad()
    def _fit_kernels(self, cells: Tensor, targets: Tensor, concepts: Tensor) -> None:
        self.mean = cells.mean(dim=(0, 1, 2))
        order = torch.randperm(len(cells))
        # A cosine across photos needs a few of them. With too few to hold, training's own decide.
        held, rest = order.tensor_split([len(cells) // 5]) if len(cells) >= 15 else (order, order)
        optimizer = torch.optim.Adam([self.kernels], 1e-3)

        def likeness(rows: Tensor) -> Tensor:
            return cubed_cosine(self._maps(cells[rows], concepts), targets[rows])

        best = (-torch.inf, 0, self.kernels.data)
        for step in progress(range(self.steps + 1), "Fitting the convolution", " steps"):
            if step % 5 == 0 and (score := likeness(held[: 4 * _BATCH]).item()) > best[0]:
                best = (score, step, self.kernels.data.clone())
            optimizer.zero_grad()
            (-likeness(rest[torch.randperm(len(rest))[:_BATCH]])).backward()
            optimizer.step()
        self.kernels.data = best[2]
        print_log(f"Held cubed cosine {best[0]:.3f}, after {best[1]} steps.", "current")
