"""The linear layer of the bottleneck, dense or with a few concepts a class."""

import torch
import torch.nn.functional as F
from mmengine.dist import all_reduce
from torch import Tensor, nn

from oacbm_mm.layers.discriminant import strongest_concepts
from oacbm_mm.layers.state import Resizable
from oacbm_mm.models.heads.edits import Weights

# Scores lie in 0..1, so weights must grow large. They are stored this much smaller, which lets
# them get there at the learning rate of the rest of the model.
GAIN = 10.0


class ConceptLinear(Resizable):
    """`logits = weight @ (scores - mean) + bias`, where `mean` follows the training scores.

    Args:
        keep: The most concepts that a class may use once training is over. None for all.
        prefer_positive: In pruning, a weight that speaks against a class counts a hundredth.
    """

    mean: Tensor
    spread: Tensor
    used: Tensor

    def __init__(
        self, concepts: int, classes: int, keep: int | None = None, prefer_positive: bool = False
    ) -> None:
        super().__init__()
        self.keep, self.prefer_positive = keep, prefer_positive
        self.weight, self.bias = nn.Parameter(torch.empty(0)), nn.Parameter(torch.empty(0))
        for name in ("mean", "spread", "used"):
            self.register_buffer(name, torch.empty(0))
        self.reset(torch.zeros(classes, concepts))

    def reset(self, weight: Tensor) -> None:
        """Start again from (C, K) weights, of any size."""
        weight = weight.to(self.weight)
        self.weight.data, self.bias.data = weight / GAIN, weight.new_zeros(len(weight))
        self.mean, self.spread = torch.zeros_like(weight[0]), torch.zeros_like(weight[0])
        self.used = torch.ones_like(weight, dtype=torch.bool)

    def assign(self, weight: Tensor, bias: Tensor) -> None:
        """Take the (C, K) weight and (C,) bias of a classifier that was fitted elsewhere."""
        self.reset(weight)
        self.bias.data = bias.to(self.bias)

    def weights(self) -> Weights:
        values = GAIN * self.weight * self.used, self.bias, self.mean, self.spread
        return Weights(*(one.detach().float().cpu() for one in values))

    def store(self, weights: Weights) -> None:
        self.assign(weights.weight, weights.bias)
        self.mean, self.spread = weights.ordinary.to(self.mean), weights.variance.to(self.mean)

    def rule(self) -> tuple[Tensor, Tensor]:
        """The (C, K) weight and (C,) bias on plain scores."""
        weight = GAIN * self.weight * self.used
        return weight, self.bias - weight @ self.mean

    @torch.no_grad()
    def observe(self, scores: Tensor, progress: float) -> None:
        """Follow the (B, K) scores, and prune as far as is due at this share of the training."""
        moments = torch.stack([scores, (scores - self.mean).square()]).float().mean(dim=1)
        all_reduce(moments, "mean")
        rate = 0.02 if self.mean.any() else 1.0
        self.mean.lerp_(moments[0], rate)
        self.spread.lerp_(moments[1], rate)
        count = self.weight.shape[1]
        if self.keep is None or self.keep >= count:
            return
        due = round(count * (self.keep / count) ** min(max(progress - 0.15, 0) / 0.55, 1))
        effects = self.weight * self.spread.sqrt()
        self.used = self.used & strongest_concepts(effects, due, self.prefer_positive, self.used)

    def forward(self, scores: Tensor) -> Tensor:
        return F.linear(scores, *self.rule())
