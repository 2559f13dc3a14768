"""A grounder for a fixed vocabulary, on one tower and with no text."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor, nn

from oacbm_mm.concepts.tree import ConceptTree
from oacbm_mm.errors import UserError, listed
from oacbm_mm.layers.adapter import FeatureAdapter
from oacbm_mm.layers.blocks import positions
from oacbm_mm.layers.instances import keep_main_object
from oacbm_mm.models.base_grounder import BaseGrounder, Config
from oacbm_mm.models.necks.distilled import DistilledNeck
from oacbm_mm.models.readers.distilled import DistilledReader
from oacbm_mm.models.text_encoders.encoders import ConceptEncoder, Ensemble
from oacbm_mm.registry import register
from oacbm_mm.structures.features import ImageFeatures
from oacbm_mm.structures.grounding import ConceptScores, Objects, PartMaps
from oacbm_mm.structures.vocabulary import Vocabulary

_UNTRAINED = (
    "A distilled model learns from a teacher, and not from labels. Write one with "
    "`oacbm distil MODEL DATA --out DIR`."
)


class _NoText(ConceptEncoder):
    """Embeds every name in no channels."""

    def __init__(self) -> None:
        super().__init__("none", [], 0, 0)

    def encode_ensembles(self, ensembles: Sequence[Ensemble]) -> Tensor:
        return torch.empty(len(ensembles), 0)


@register("MODELS")
class DistilledGrounder(BaseGrounder):
    """Grounds the concepts and parts that `oacbm distil` taught it, and refuses any other.

    Args:
        backbone: `GuidanceBackbone`.
        adapter: The arguments of a `FeatureAdapter`.
        width: That of the features that the mask and the maps are read from.
        single: Keep only the main one of several objects that stand apart.
        masked: Find the object. Without, it is the whole photo, as under no mask head.
    """

    attributes: DistilledReader

    def __init__(
        self,
        backbone: Config,
        adapter: Config | None = None,
        width: int = 64,
        single: bool = False,
        masked: bool = True,
        init_cfg: Config | None = None,
    ) -> None:
        super().__init__(backbone, {"type": _NoText}, init_cfg=init_cfg)
        self.single, self.adapter = single, FeatureAdapter(self.frozen_channels, **(adapter or {}))
        self.masked = masked
        doubling = nn.ConvTranspose2d(self.adapter.width, width, 4, stride=2, padding=1)
        self.decoder = nn.Sequential(doubling, nn.GELU())
        self.mask_head, self.neck = DistilledNeck(width), DistilledNeck(width)
        self.attributes = DistilledReader(self.frozen_channels)

    def start_training(self, tree: ConceptTree) -> None:
        raise UserError(_UNTRAINED)

    def start_distilling(self, tree: ConceptTree, teacher: BaseGrounder) -> None:
        """Fix the vocabulary, and take over the teacher's colour net and its doubts."""
        self.trained.update(
            tree,
            queries=tree.parts if teacher.trained.value["queries"] else [],
            doubtful=teacher.doubtful_parts(tree),
            untrained=teacher.reader.untrained(tree, teacher.trained),
        )
        self.neck.reset(len(tree.parts))
        if theirs := getattr(teacher.reader, "calibration", None):
            self.attributes.calibration.colour_net.load_state_dict(theirs.colour_net.state_dict())

    def doubtful_parts(self, tree: ConceptTree) -> tuple[str, ...]:
        return tuple(part for part in self.trained.value["doubtful"] if part in tree.parts)

    def set_vocabulary(self, tree: ConceptTree) -> None:
        self._refuse_new(tree)
        super().set_vocabulary(tree)

    def vocabulary(self, tree: ConceptTree) -> Vocabulary:
        self._refuse_new(tree)
        return super().vocabulary(tree)

    @property
    def _taught(self) -> ConceptTree:
        if self.trained_tree is None:
            raise UserError(_UNTRAINED)
        return self.trained_tree

    def _refuse_new(self, tree: ConceptTree) -> None:
        known = {concept.key for concept in self._taught.concepts}
        known |= {(part, "") for part in self._taught.parts}
        if new := [repr(one.name) for one in tree.concepts if one.key not in known]:
            raise UserError(
                f"This model was distilled for a fixed vocabulary, which lacks {listed(new)}. Use "
                "its teacher, or distil that again with --concepts."
            )

    def encode(self, inputs: Tensor) -> ImageFeatures:
        features = super().encode(inputs)
        return replace(features, adapted=self.adapt(features.frozen))

    def adapt(self, frozen: Tensor) -> Tensor:
        """Turn (B, G, h, w) frozen features into (B, width, 2h, 2w)."""
        return self.decoder(self.adapter(frozen, frozen))

    def find_objects(self, features: ImageFeatures, vocabulary: Vocabulary) -> Objects:
        if not self.masked:
            return Objects.whole_photos(features)
        logits = self.mask_head(features.adapted).float()
        logits = keep_main_object(logits) if self.single else logits
        return Objects(logits.sigmoid(), logits)

    def locate(self, features: ImageFeatures, vocabulary: Vocabulary, objects: Objects) -> PartMaps:
        rows = positions(vocabulary.tree.parts, self._taught.parts)
        return self.neck.locate(features.adapted, objects, self.reader.queries(vocabulary), rows)

    def map_and_score(
        self, features: ImageFeatures, vocabulary: Vocabulary, objects: Objects
    ) -> tuple[PartMaps, ConceptScores]:
        parts = self.locate(features, vocabulary, objects)
        return parts, self.reader(features, vocabulary, parts)
