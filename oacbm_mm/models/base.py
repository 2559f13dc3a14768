"""What the segmentor and the classifier have in common."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from mmengine.model import BaseModel
from mmengine.registry import MODELS
from torch import Tensor

from oacbm_mm.concepts.mirror import mirror_concepts, mirror_parts
from oacbm_mm.concepts.tree import ConceptTree
from oacbm_mm.errors import UserError
from oacbm_mm.layers.pooling import peak_points
from oacbm_mm.models.base_grounder import Config
from oacbm_mm.models.data_preprocessor import PhotoPreprocessor
from oacbm_mm.structures.grounding import Grounding


class ConceptModel(BaseModel):
    """A grounder, the losses on it, and a class head.

    Args:
        grounder: The config of a `Grounder`.
        head: The config of a `ConceptBottleneckHead`, or None to have no classes.
        loss: The config of a `GroundingLoss`.
        flip_tta: Average each prediction with that of the mirrored photo.
    """

    def __init__(
        self,
        grounder: Config,
        head: Config | None = None,
        loss: Config | None = None,
        flip_tta: bool = False,
        data_preprocessor: Config | None = None,
        init_cfg: Config | None = None,
    ) -> None:
        # Not `super()`: the stacks' base classes differ in their arguments, and add only methods.
        BaseModel.__init__(self, data_preprocessor or PhotoPreprocessor(), init_cfg)
        self.grounder = MODELS.build(grounder)
        self.head = None if head is None else MODELS.build(head)
        self.supervision = MODELS.build({"type": "GroundingLoss", **(loss or {})})
        self.flip_tta = flip_tta

    @property
    def tree(self) -> ConceptTree:
        return self.grounder.tree

    def set_vocabulary(self, tree: ConceptTree) -> None:
        """Predict this tree's concepts and objects from now on. No training is needed."""
        self.grounder.set_vocabulary(tree)

    def extract_feat(self, inputs: Tensor) -> Grounding:
        found = self.grounder(inputs)
        if self.flip_tta and not self.training:
            return mean_with_mirror(found, self.grounder(inputs.flip(-1)))
        return found

    def forward(self, inputs: Tensor, data_samples: Any = None, mode: str = "tensor") -> Any:
        if mode == "loss":
            return self.loss(inputs, data_samples)
        if mode == "predict":
            return self.predict(inputs, data_samples)
        if mode == "tensor":
            return self._forward(inputs)
        raise ValueError(f"The mode is {mode!r}. Use 'loss', 'predict' or 'tensor'.")

    def _forward(self, inputs: Tensor, data_samples: Any = None) -> Tensor:
        raise NotImplementedError

    def predict(self, inputs: Tensor, data_samples: Any = None) -> list[Any]:
        if self.flip_tta or not self.grounder.prunes(self.tree):
            return self.answer(self.extract_feat(inputs), data_samples)
        encoded, answers = self.grounder.encode(inputs), []
        for index in range(len(inputs)):
            found = self.grounder.ground(encoded.of_photo(index), self.tree, prune=True)
            answers += self.answer(found, data_samples and data_samples[index : index + 1])
        return answers

    def answer(self, found: Grounding, data_samples: Any = None) -> list[Any]:
        """The samples, with the predictions that follow from a grounding."""
        raise NotImplementedError

    def loss(self, inputs: Tensor, data_samples: Sequence[Any]) -> dict[str, Tensor]:
        found = self.grounder.ground(self.grounder.encode(inputs), self.tree.seen())
        losses = self.supervision(found, data_samples, self.tree)
        if self.head is not None and all("gt_label" in sample for sample in data_samples):
            if found.learned_attributes and "loss_where" in losses:
                # Else presence learns the class of each training photo, and not only what it shows.
                found = found.with_fixed_presence()
            losses.update(self.head.loss(found, data_samples))
        if not losses:
            raise UserError(
                "The photos have no label that this model can learn from. Check that the training "
                "pipeline has LoadConceptAnnotations, and that the grounder is not frozen."
            )
        return losses

    def add_class_and_points(self, found: Grounding, samples: list[Any]) -> None:
        tree = found.vocabulary.tree
        if self.head is not None and tree.objects:
            self.head.predict(found, samples)
        part_of = torch.as_tensor(tree.part_of, device=found.maps.device)
        for sample, scores, maps in zip(samples, found.patch_scores, found.maps, strict=True):
            # Each part points with its highest-scoring concept.
            order = scores.argsort(stable=True)
            rank = part_of.new_zeros(len(tree.parts))
            rank.scatter_reduce_(0, part_of[order], torch.arange(len(order)).to(rank), "amax")
            size = sample.get("ori_shape", found.encoded.photo.shape[-2:])
            sample.pred_points = peak_points(maps, size)[found.map_of[order[rank]]]


def mean_with_mirror(found: Grounding, mirrored: Grounding) -> Grounding:
    """Left and right change places in the mirror. What has no twin keeps its own values."""
    tree, device = found.vocabulary.tree, found.maps.device
    concepts = torch.as_tensor(mirror_concepts(tree), device=device)
    factorised = found.attribute_logits is not None
    maps = torch.as_tensor(mirror_parts(tree), device=device) if factorised else concepts
    twins = dict.fromkeys(("log_shares", "maps", "presence"), maps)
    twins |= dict.fromkeys(("attribute_logits", "patch_scores", "cls_scores"), concepts)
    twins |= dict.fromkeys(("mask", "mask_logits"), maps.new_zeros(1))
    means: dict[str, Any] = {}
    for name, twin in twins.items():
        if (own := getattr(found, name)) is not None:
            other = getattr(mirrored, name)[:, twin]
            if own.ndim == 4:
                other, twin = other.flip(-1), twin[:, None, None]
            means[name] = torch.where(twin >= 0, (own + other) / 2, own)
    return replace(found, **means)
