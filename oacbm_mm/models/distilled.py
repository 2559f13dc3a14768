"""A grounder for a fixed vocabulary, on one tower and with no text."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor, nn

from oacbm_mm.concepts.tree import ConceptTree
from oacbm_mm.errors import UserError, listed
from oacbm_mm.layers.adapter import FeatureAdapter
from oacbm_mm.layers.blocks import resize
from oacbm_mm.layers.classifiers import Linear
from oacbm_mm.layers.instances import keep_main_object
from oacbm_mm.layers.probe import LinearProbe
from oacbm_mm.models.base_grounder import BaseGrounder, Config
from oacbm_mm.models.necks.probe import independent_maps
from oacbm_mm.models.readers.attribute import AttributeReader
from oacbm_mm.models.text_encoders.encoders import ConceptEncoder, Ensemble
from oacbm_mm.registry import register
from oacbm_mm.structures.features import ImageFeatures
from oacbm_mm.structures.grounding import ConceptScores, Objects, PartMaps
from oacbm_mm.structures.vocabulary import Vocabulary

_RARE = -3.0  # The logit that every map starts from.
# A teacher's probabilities are not noisy, and its colour net is copied.
_READER: Config = dict(recolour=None, penalty=0.1, class_share=0.0, stretch=1.5)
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
        ramp: See `HCMaskHead`.
    """

    attributes: AttributeReader

    def __init__(
        self,
        backbone: Config,
        adapter: Config | None = None,
        width: int = 64,
        single: bool = False,
        masked: bool = True,
        ramp: float = 0.3,
        init_cfg: Config | None = None,
    ) -> None:
        super().__init__(backbone, {"type": _NoText}, init_cfg=init_cfg)
        self.single, self.adapter = single, FeatureAdapter(self.frozen_channels, **(adapter or {}))
        self.masked, self.width, self.ramp = masked, width, ramp
        doubling = nn.ConvTranspose2d(self.adapter.width, width, 4, stride=2, padding=1)
        self.decoder = nn.Sequential(doubling, nn.GELU())
        self.mask_head, self.neck = LinearProbe(), LinearProbe()
        self.attributes = AttributeReader(self.frozen_channels, **_READER)

    def start_training(self, tree: ConceptTree) -> None:
        raise UserError(_UNTRAINED)

    def start_distilling(self, tree: ConceptTree, teacher: BaseGrounder) -> None:
        """Fix the vocabulary, and take over the teacher's colour net and its doubts."""
        self.trained.update(
            tree,
            queries=tree.parts if teacher.trained.value["queries"] else [],
            doubtful=teacher.doubtful_parts(tree),
            unreadable=teacher.trained.value.get("unreadable", []),
            untrained=teacher.untrained(tree),
        )
        for probe, names in ((self.mask_head, [""]), (self.neck, tree.parts)):
            weight = torch.zeros(len(names), self.width)
            probe.assign(names, Linear(weight, weight[:, 0] + _RARE * (probe is self.neck)))
        if isinstance(teacher.reader, AttributeReader):
            self.attributes.colour_net.load_state_dict(teacher.reader.colour_net.state_dict())

    def untrained(self, tree: ConceptTree) -> dict[str, list[str]]:
        """Name those that the teacher read zero-shot."""
        asked = {*tree.parts, *(concept.name for concept in tree.concepts)}
        kinds = self.trained.value["untrained"].items()
        return {kind: [name for name in names if name in asked] for kind, names in kinds}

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
        if new := [repr(c.name) for c in tree.concepts if c.key not in known]:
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

    def map_size(self, features: ImageFeatures) -> tuple[int, int]:
        return 2 * features.adapted.shape[2], 2 * features.adapted.shape[3]

    def logits(
        self, probe: LinearProbe, features: ImageFeatures, names: Sequence[str] | None = None
    ) -> Tensor:
        """Give the (N, Q, H, W) logits of the mask head or the neck, for all names by default."""
        return resize(probe(features.adapted, names), self.map_size(features)).float()

    def find_objects(self, features: ImageFeatures, vocabulary: Vocabulary) -> Objects:
        if not self.masked:
            return Objects.whole_photos(features)
        logits = self.logits(self.mask_head, features)
        logits = keep_main_object(logits, self.ramp) if self.single else logits
        return Objects(logits.sigmoid(), logits)

    def map_and_score(
        self, features: ImageFeatures, vocabulary: Vocabulary, objects: Objects
    ) -> tuple[PartMaps, ConceptScores]:
        logits = self.logits(self.neck, features, vocabulary.tree.parts)
        masks = resize(objects.masks, logits.shape[-2:])
        parts = independent_maps(self.reader.queries(vocabulary), logits, masks)
        return parts, self.reader(features, vocabulary, parts)
