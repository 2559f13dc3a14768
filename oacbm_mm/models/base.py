"""What the segmentor and the classifier share: the one path from pixels to predictions."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
from mmengine.model import BaseModel
from mmengine.registry import MODELS
from torch import Tensor

from oacbm_mm.concepts.tree import ConceptTree
from oacbm_mm.errors import UserError
from oacbm_mm.layers.pooling import peak_points
from oacbm_mm.models.base_grounder import Config
from oacbm_mm.models.context import ObjectContext
from oacbm_mm.models.data_preprocessor import PhotoPreprocessor
from oacbm_mm.models.heads.bottleneck import ConceptBottleneckHead
from oacbm_mm.models.heads.calibrated import CalibratedHead
from oacbm_mm.models.losses.grounding_loss import GroundingLoss
from oacbm_mm.models.tta import mean_with_mirror
from oacbm_mm.structures.features import ImageFeatures
from oacbm_mm.structures.grounding import Grounding, Objects
from oacbm_mm.structures.vocabulary import joined

# The arguments that change predictions and no weight. Each is a stage's attribute of that name.
_SETTINGS = (
    "what_scale",
    "what_pooling",
    "unseen_offset",
    "object_scale",
    "description_weight",
    "masked_weight",
    "background_threshold",
    "context_scale",
    "sharpen",
    "ramp",
)


class ConceptModel(BaseModel):
    """A grounder, the losses on it, and a class head.

    Args:
        grounder: The config of a `Grounder`.
        head: The config of a `ConceptBottleneckHead`, or None to have no classes.
        loss: The config of a `GroundingLoss`.
        flip_tta: Average each prediction with that of the mirrored photo.
        calibrate: Fit the reader once the maps are trained, and then a `CalibratedHead` in place of
            the paper's. Scores and classes then have true probabilities, and photos can be unknown.
        proposer: The config of a `DetectorProposer`, with which the inferencer finds the objects of
            a whole photo. Training and testing take each sample as one object, and never run it.
    """

    context_scale = 0.0  # Only a segmentor's label maps use the object context.
    _given: Config

    def __new__(cls, *_: Any, **given: Any) -> "ConceptModel":
        model = super().__new__(cls)
        model._given = given  # Only here do the arguments that a config gave differ from defaults.
        return model

    def __init__(
        self,
        grounder: Config,
        head: Config | None = None,
        loss: Config | None = None,
        flip_tta: bool = False,
        data_preprocessor: Config | None = None,
        init_cfg: Config | None = None,
        calibrate: bool = False,
        proposer: Config | None = None,
    ) -> None:
        # Not `super()`: the stacks' base classes differ in their arguments, and add only methods.
        BaseModel.__init__(self, data_preprocessor or PhotoPreprocessor(), init_cfg)
        self.grounder = MODELS.build(grounder)
        self.head = None if head is None else MODELS.build(head_config(head, calibrate))
        self.proposer = None if proposer is None else MODELS.build(proposer)
        self.supervision = MODELS.build({"type": GroundingLoss, **(loss or {})})
        self.flip_tta, self.calibrate = flip_tta, calibrate
        self.context = ObjectContext()

    @property
    def tree(self) -> ConceptTree:
        return self.grounder.tree

    def set_vocabulary(self, tree: ConceptTree) -> None:
        """Predict this tree's concepts and objects from now on. No training is needed."""
        self.grounder.set_vocabulary(tree)

    def inherit_settings(self, stored: Config) -> None:
        """Take each setting that the config left out from a checkpoint's model config.

        This is for upstream's APIs, which build a model before they read its checkpoint.
        """
        _inherit(self, self._given, stored)

    @property
    def fitted_at_once(self) -> bool:
        """Whether the scores are final only after `fit_model`, which then fits the head too."""
        return self.calibrate or self.grounder.has_probes or self.grounder.reader.fits_detectors

    def encode(self, inputs: Tensor) -> list[ImageFeatures]:
        """Encode each view of the photos: themselves and, under `flip_tta`, their mirrors."""
        views = [inputs, inputs.flip(-1)] if self.flip_tta and not self.training else [inputs]
        return [self.grounder.encode(view) for view in views]

    def ground(
        self, views: Sequence[ImageFeatures], tree: ConceptTree, objects: Objects | None = None
    ) -> Grounding:
        """Ground every concept of the tree, as the mean over the views."""
        grounding = self.grounder.ground(views[0], tree, objects)
        if len(views) == 1:
            return grounding
        objects = objects and Objects(objects.masks.flip(-1), image_index=objects.image_index)
        background = self.grounder.background(tree)
        mirrored = self.grounder.ground(views[1], joined(background, tree), objects)
        return mean_with_mirror(grounding, mirrored, background)

    def groundings(
        self, views: Sequence[ImageFeatures], tree: ConceptTree, objects: Objects | None = None
    ) -> Iterator[Grounding]:
        """Yield all objects at once or, where the tree is pruned, each with its likely parts."""
        if len(views) > 1 or not self.grounder.prunes(tree):
            yield self.ground(views, tree, objects)
            return
        objects = objects or self.grounder.find_objects(views[0], self.grounder.vocabulary(tree))
        for index in range(len(objects.masks)):
            yield self.grounder.ground(views[0], tree, objects[index], prune=True)

    def extract_feat(self, inputs: Tensor) -> Grounding:
        return self.ground(self.encode(inputs), self.tree.seen() if self.training else self.tree)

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
        done: list[Any] = []
        for grounding in self.groundings(self.encode(inputs), self.tree):
            samples = data_samples and data_samples[len(done) : len(done) + len(grounding)]
            done += self.postprocess_result(grounding, samples)
        return done

    def postprocess_result(self, grounding: Grounding, data_samples: Any = None) -> list[Any]:
        """Return one sample an object, with the predictions that follow from a grounding."""
        raise NotImplementedError

    def loss(self, inputs: Tensor, data_samples: Sequence[Any]) -> dict[str, Tensor]:
        grounder = self.grounder
        grounding = grounder.ground(grounder.encode(inputs), self.tree.seen())
        losses = self.supervision(grounding, data_samples, self.tree, grounder.reader)
        labelled = all("gt_label" in sample for sample in data_samples)
        if self.head is not None and labelled and not self.calibrate:
            losses.update(self.head.loss(grounding, data_samples))
        if not losses:
            raise UserError(
                "The photos have no label that this model can learn from. Check that the training "
                "pipeline has LoadConceptAnnotations, and that the grounder is not frozen."
                + " With no maps to train, set train_cfg.type=FittingLoop."
                * self.calibrate
            )
        return losses

    def add_class_and_points(self, grounding: Grounding, samples: list[Any]) -> None:
        tree, parts = grounding.vocabulary.tree, grounding.parts
        if self.head is not None and tree.objects:
            self.head.predict(grounding, samples)
        part_of = torch.as_tensor(tree.part_of, device=parts.maps.device)
        for sample, scores, maps in zip(samples, grounding.scores.patch, parts.maps, strict=True):
            if self.head is None or not tree.objects:
                sample.concept_scores = scores
            # Each part points with its highest-scoring concept.
            order = scores.argsort(stable=True)
            rank = part_of.new_zeros(len(tree.parts))
            rank.scatter_reduce_(0, part_of[order], torch.arange(len(order)).to(rank), "amax")
            size = sample.get("ori_shape", grounding.features.pixels.shape[-2:])
            sample.pred_points = peak_points(maps, size)[parts.concept_to_map[order[rank]]]


def _inherit(stage: Any, given: Config, stored: Config) -> None:
    if type(stage).__name__ != stored.get("type"):
        return
    for name, value in stored.items():
        if isinstance(value, Mapping) and isinstance(given.get(name), Mapping):
            _inherit(getattr(stage, name, None), given[name], value)
        elif name in _SETTINGS and name not in given:
            setattr(stage, name, value)


def head_config(head: Config, calibrate: bool) -> Config:
    """Under `calibrate`, put the calibrated head in place of the paper's."""
    papers = head.get("type") in ("ConceptBottleneckHead", ConceptBottleneckHead)
    return {**head, "type": CalibratedHead} if calibrate and papers else head
