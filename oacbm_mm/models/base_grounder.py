"""What our grounder and the baselines share: the towers, the text, and the order of the stages."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from mmengine.model import BaseModule
from mmengine.registry import MODELS
from numpy.typing import NDArray
from torch import Tensor

from oacbm_mm.concepts.tree import ConceptTree
from oacbm_mm.errors import UserError
from oacbm_mm.layers.blocks import resize
from oacbm_mm.models.readers.base import BaseReader
from oacbm_mm.models.text_encoders.text_bank import TextBank
from oacbm_mm.models.trained_tree import TrainedTree
from oacbm_mm.structures.features import ImageFeatures
from oacbm_mm.structures.grounding import ConceptScores, Grounding, Objects, PartMaps
from oacbm_mm.structures.vocabulary import Vocabulary

Config = Mapping[str, Any]


class BaseGrounder(BaseModule):
    """Grounds a tree's concepts in photos: a map and a score for each, on each object.

    In training mode it sees only the tree's seen objects, parts and concepts.
    `Grounder` describes the arguments.
    """

    attributes: BaseReader  # The reader, under the name that configs and checkpoints give it.
    has_probes = False

    def __init__(
        self,
        backbone: Config,
        concept_encoder: Config,
        prompts: Mapping[str, Sequence[str]] | None = None,
        init_cfg: Config | None = None,
    ) -> None:
        super().__init__(init_cfg)
        self.backbone = MODELS.build(backbone)
        self.text = TextBank(MODELS.build(concept_encoder), prompts)
        if (text := self.text.encoder.out_channels) != self.backbone.patch_channels:
            raise UserError(
                f"The concept encoder gives {text} channels and the backbone "
                f"{self.backbone.patch_channels}. Name matching weights, or set out_channels."
            )
        self.frozen_channels = text + self.backbone.guidance_channels
        self.trained = TrainedTree(queries=[])
        self._tree: ConceptTree | None = None

    @property
    def reader(self) -> BaseReader:
        return self.attributes

    @property
    def trained_tree(self) -> ConceptTree | None:
        return self.trained.tree

    @property
    def saved_tree(self) -> ConceptTree | None:
        """The tree of training, with any edits that were saved."""
        return self.trained.edited or self.trained.tree

    @property
    def tree(self) -> ConceptTree:
        """The vocabulary that was set, or else the saved one."""
        if tree := self._tree or self.saved_tree:
            return tree
        raise UserError(
            "The model has no concept tree. Call set_vocabulary(tree), load a checkpoint, "
            "or add dict(type='VocabularyHook') to custom_hooks."
        )

    def background(self, tree: ConceptTree) -> ConceptTree:
        """Give the tree whose queries are mapped together when `tree` is asked for."""
        return tree

    def set_vocabulary(self, tree: ConceptTree) -> None:
        self.text.rows(tree)
        self._tree = tree

    def save_vocabulary(self, tree: ConceptTree) -> None:
        """Set the vocabulary, and have checkpoints keep it in place of the one of training."""
        self.set_vocabulary(tree)
        self.trained.update(edited=tree.to_records())

    def start_training(self, tree: ConceptTree) -> None:
        """Size what depends on the vocabulary, and note what training will have seen."""
        self.reader.start_training(tree)
        self.trained.update(tree, edited=None, background=None, unreadable=[])
        self.set_vocabulary(tree)

    def doubtful_parts(self, tree: ConceptTree) -> tuple[str, ...]:
        """Name the parts whose maps the neck does not trust."""
        return ()

    def map_size(self, features: ImageFeatures) -> tuple[int, int]:
        """Give the (H, W) of the maps."""
        raise NotImplementedError

    def untrained(self, tree: ConceptTree) -> dict[str, list[str]]:
        """Name the tree's "parts" and "concepts" that are read zero-shot."""
        return self.reader.untrained(tree, self.trained)

    def readable(self, tree: ConceptTree) -> NDArray[np.bool_]:
        """(K,) false for each concept that held-out photos showed the model cannot read."""
        unreadable = set(map(tuple, self.trained.value.get("unreadable", ())))
        return np.array([concept.key not in unreadable for concept in tree.concepts])

    def prunes(self, tree: ConceptTree) -> bool:
        """Whether photos are best grounded one by one, each with its likely parts alone."""
        return False

    def forward(self, inputs: Tensor) -> Grounding:
        return self.ground(self.encode(inputs), self.tree.seen() if self.training else self.tree)

    def encode(self, inputs: Tensor) -> ImageFeatures:
        """Run the towers on (B, 3, H, W) RGB in 0..255."""
        towers = self.backbone(inputs)
        grid, frozen = towers.guidance.shape[-2:], unit(towers.guidance)
        if self.backbone.patch_channels:
            frozen = torch.cat([resize(unit(towers.patches), grid), frozen], dim=1)
        return ImageFeatures(inputs, towers, frozen, towers.guidance)

    def ground(
        self,
        features: ImageFeatures,
        tree: ConceptTree,
        objects: Objects | None = None,
        **pruning: Any,
    ) -> Grounding:
        """Find the objects unless they are given, then map and score the concepts on each."""
        vocabulary = self.vocabulary(tree)
        objects = objects or self.find_objects(features, vocabulary)
        if objects.image_index is not None:
            features = features[objects.image_index]
        parts, scores = self.map_and_score(features, vocabulary, objects, **pruning)
        objects = replace(objects, masks=resize(objects.masks, parts.maps.shape[-2:]))
        return Grounding(features, vocabulary, objects, parts, scores)

    def vocabulary(self, tree: ConceptTree) -> Vocabulary:
        return self.text(tree)

    def find_objects(self, features: ImageFeatures, vocabulary: Vocabulary) -> Objects:
        raise NotImplementedError

    def map_and_score(
        self, features: ImageFeatures, vocabulary: Vocabulary, objects: Objects
    ) -> tuple[PartMaps, ConceptScores]:
        """The stages that run for each object. `features` has one row an object."""
        raise NotImplementedError


def unit(features: Tensor) -> Tensor:
    """Scale each patch of (B, D, h, w) to unit mean square, and keep D contiguous."""
    return F.rms_norm(features.movedim(1, -1), features.shape[1:2]).movedim(-1, 1)
