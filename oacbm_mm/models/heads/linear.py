"""The linear layer of a head."""

import torch
import torch.nn.functional as F
from mmengine.dist import all_reduce
from torch import Tensor, nn

from oacbm_mm.layers.state import Resizable
from oacbm_mm.models.heads.transfer import Weights

# Scores lie in 0..1, so weights must grow large. They are stored this much smaller, which lets
# them get there at the learning rate of the rest of the model.
GAIN = 10.0


class ConceptLinear(Resizable):
    """`logits = weight @ (scores - mean) + bias`, where `mean` is that of the training scores."""

    mean: Tensor
    variance: Tensor

    def __init__(self, concepts: int = 1, classes: int = 1) -> None:
        super().__init__()
        self.weight, self.bias = nn.Parameter(torch.empty(0)), nn.Parameter(torch.empty(0))
        for name in ("mean", "variance"):
            self.register_buffer(name, torch.empty(0))
        self.assign(torch.zeros(classes, concepts), torch.zeros(classes))

    def assign(self, weight: Tensor, bias: Tensor) -> None:
        """Take a (C, K) weight and a (C,) bias on plain scores, of any size."""
        self.store(Weights(weight, bias, torch.zeros_like(weight[0]), torch.zeros_like(weight[0])))

    def store(self, weights: Weights) -> None:
        weight, bias, self.mean, self.variance = (x.to(self.bias) for x in vars(weights).values())
        self.weight.data, self.bias.data = weight / GAIN, bias

    def weights(self) -> Weights:
        values = GAIN * self.weight, self.bias, self.mean, self.variance
        return Weights(*(x.detach().float().cpu() for x in values))

    def rule(self) -> tuple[Tensor, Tensor]:
        """Give the (C, K) weight and (C,) bias on plain scores."""
        return GAIN * self.weight, self.bias - GAIN * self.weight @ self.mean

    @torch.no_grad()
    def observe(self, scores: Tensor) -> None:
        """Follow the mean and the variance of (B, K) training scores."""
        moments = torch.stack([scores, (scores - self.mean).square()]).float().mean(dim=1)
        all_reduce(moments, "mean")
        rate = 0.02 if self.mean.any() else 1.0
        self.mean.lerp_(moments[0], rate)
        self.variance.lerp_(moments[1], rate)

    def forward(self, scores: Tensor) -> Tensor:
        return F.linear(scores, *self.rule())
