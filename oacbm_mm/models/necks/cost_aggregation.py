"""The registered cost aggregation neck."""

from typing import Any

from oacbm_mm.errors import UserError
from oacbm_mm.layers.neck import CostNeck
from oacbm_mm.registry import register


@register("MODELS")
class CostAggregationNeck(CostNeck):
    """`CostNeck`, and what it is asked. Inside a `Grounder`, both input widths are filled in.

    Args:
        queries: "joint" for one map a concept, as in the paper. "factorised" for one map a part,
            from which each of that part's attributes is then read.
    """

    def __init__(
        self, guidance_channels: int, text_channels: int, queries: str = "factorised", **sizes: Any
    ) -> None:
        if queries not in ("joint", "factorised"):
            raise UserError(f"The neck's queries are {queries!r}. Use 'joint' or 'factorised'.")
        self.factorised = queries == "factorised"
        sizes.setdefault("learned_cost", self.factorised)
        super().__init__(guidance_channels, text_channels, **sizes)
