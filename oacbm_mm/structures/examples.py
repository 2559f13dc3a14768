"""The training photos, as the stages that are fitted in closed form see them.

Axes: N objects, K concepts, R parts, M maps, D features, V colours.
"""

from dataclasses import dataclass

from torch import Tensor

from oacbm_mm.structures.grounding import ConceptScores
from oacbm_mm.structures.rows import Rows

MANY_ANSWERS = 30
"""From this many answers, they train a concept's detector and guide its part's map."""


@dataclass(frozen=True, eq=False)
class PartFeatures(Rows):
    """What a factorised reader takes from under the maps.

    Attributes:
        features: (N, M, D) the mean frozen feature under each map.
        presence: (N, M).
        colours: (N, M, V) each colour's share of the pixels there, if colours are read.
        pooled: (N, D') the tower's embedding of the whole photo, for the `cls` readout alone.
        map_of: (K,) each concept's map. In fitting nothing is pruned, so that is its part.
    """

    features: Tensor
    presence: Tensor
    colours: Tensor | None
    pooled: Tensor
    map_of: Tensor

    shared = ("map_of",)


@dataclass(frozen=True, eq=False)
class Targets(Rows):
    """What a model should say of N objects: from labels, the tree, clicks or a teacher.

    Attributes:
        index: (N,) each object's number in its data set.
        groups: (N,) the same number for copies, or for photos of one subject. No fold parts them.
        labels: (N,) its class among the seen ones, or -1.
        values: (N, K) each attribute's probability.
        weights: (N, K) how far each value can be believed: 0 where it is unknown.
        from_class: (N,) true where the values are only what the class owns in the tree.
        answers: (N, K) a person's 1 for yes and 0 for no, or -1.
        in_mask: (N, K) true for the concepts that the part masks show.
        heat: (N, R, h, w) in 0..1, where each part was clicked or drawn. For probes alone.
        absent: (N, R) true where a part was said not to be there. Likewise.
        clicked: (N, R) true where a part was clicked and not drawn. Likewise.
        visibility: (N, R) a teacher's, as the factor that each part has in its scores.
        cls: (N, K) a teacher's scores of the whole photo.
    """

    index: Tensor
    groups: Tensor
    labels: Tensor
    values: Tensor
    weights: Tensor
    from_class: Tensor | None = None
    answers: Tensor | None = None
    in_mask: Tensor | None = None
    heat: Tensor | None = None
    absent: Tensor | None = None
    clicked: Tensor | None = None
    visibility: Tensor | None = None
    cls: Tensor | None = None

    @property
    def class_level(self) -> bool:
        """Whether no photo has attribute labels of its own, but for answers."""
        return self.from_class is not None and bool(self.from_class.all())


@dataclass(frozen=True, eq=False)
class Examples(Rows):
    """What a head learns from.

    Attributes:
        features: (N, D) from `Familiarity.features`.
        labels: (N,) each object's class.
        groups: (N,) as in `Targets`. By default each object is alone.
        answers: (N, K) as in `Targets`.
    """

    scores: ConceptScores
    features: Tensor
    labels: Tensor
    groups: Tensor | None = None
    answers: Tensor | None = None
