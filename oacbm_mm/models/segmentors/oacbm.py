"""OA-CBM as an mmseg segmentor, and the four protocols."""

import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from mmengine.structures import PixelData
from mmseg.models import BaseSegmentor
from mmseg.structures import SegDataSample
from torch import Tensor

from oacbm_mm.concepts.palette import pixel_classes
from oacbm_mm.concepts.tree import ConceptTree
from oacbm_mm.errors import UserError
from oacbm_mm.layers.blocks import positions
from oacbm_mm.layers.pooling import above, best_labels, winners
from oacbm_mm.models.base import ConceptModel
from oacbm_mm.models.fitting import MAX_PHOTOS
from oacbm_mm.models.segmentors.context import ObjectContext
from oacbm_mm.registry import register
from oacbm_mm.structures.examples import Batches
from oacbm_mm.structures.grounding import Grounding

_CHUNK = 512  # The most concepts whose logits are in memory at once.
_LIKELY, _NO_CHANCE = 64, -20.0  # For `pred_obj` under pruning: a count, and a log-probability.
_NO_CONTEXT = (
    "context_scale is set, and these weights were trained without it. docs/api.md#checkpoints "
    "has the settings for a first-release checkpoint."
)


@register("MODELS")
class OACBMSegmentor(ConceptModel, BaseSegmentor):
    """Labels each pixel with a concept. `ConceptModel` lists the other arguments.

    `predict` adds `pred_concepts`, with one field a protocol, `pred_sem_seg` (`pred_all`) and
    `pred_object_mask`. The oracle protocols are there only when the sample has their labels.

    Args:
        what_scale: With factorised queries, a pixel's logit for a concept is the log-probability of
            its part plus this times the cosine between the patch and the concept's text.
        what_pooling: How far that cosine moves towards its mean under the part's map. At 0 each
            pixel chooses its attribute alone, and at 1 a part has one attribute all over.
        unseen_offset: Added to the logit of each concept that training did not see.
        context_scale: The weight of `ObjectContext`, which is fitted as training ends: how like the
            masked object is to those that showed a concept. It moves labels, and never a score.
        object_scale: The inverse temperature of the zero-shot object probabilities of `pred_obj`.
        background_threshold: Without a mask head, a pixel is background where no map reaches this.
        pretrained: Must be None, as must `train_cfg`. mmseg's `init_model` passes both.
    """

    def __init__(
        self,
        what_scale: float = 60.0,
        what_pooling: float = 0.75,
        unseen_offset: float = 0.0,
        object_scale: float = 400.0,
        background_threshold: float = 0.5,
        pretrained: None = None,
        train_cfg: None = None,
        context_scale: float = 0.0,
        **shared: Any,
    ) -> None:
        if pretrained or train_cfg:
            raise UserError("OACBMSegmentor takes no pretrained or train_cfg. Use load_from.")
        super().__init__(**shared)
        self.what_scale, self.what_pooling = what_scale, what_pooling
        self.unseen_offset = unseen_offset
        self.object_scale, self.background_threshold = object_scale, background_threshold
        self.context_scale, self.context = context_scale, ObjectContext()

    @property
    def needs_fitting(self) -> bool:
        return super().needs_fitting or bool(self.context_scale)

    @torch.no_grad()
    def fit(self, batches: Batches) -> None:
        super().fit(batches)
        if not self.context_scale:
            return
        grounder, tree, features, shown = self.grounder, self.tree.seen(), [], []
        numbers = positions(tree.concepts, self.tree.concepts)
        for inputs, samples in batches("Reading the training objects", MAX_PHOTOS):
            encoded = grounder.encode(inputs)
            objects = grounder.find_objects(encoded, grounder.vocabulary(tree))
            features.append(self.context.features(encoded, objects).cpu())
            masks = (one.gt_sem_seg.data if "gt_sem_seg" in one else numbers[:0] for one in samples)
            shown += [torch.isin(numbers, labels.cpu()) for labels in masks]
        self.context.fit(torch.cat(features), torch.stack(shown), tree)

    def set_vocabulary(self, tree: ConceptTree) -> None:
        super().set_vocabulary(tree)
        self.dataset_meta = pixel_classes(tree)

    def _forward(self, inputs: Tensor, data_samples: Any = None) -> Tensor:
        """(B, K, H, W) concept logits on the neck's grid."""
        grounding = self.extract_feat(inputs)
        among = torch.arange(grounding.scores.patch.shape[1], device=inputs.device)
        return self._logits(grounding, among)

    def encode_decode(self, inputs: Tensor, batch_data_samples: Any = None) -> Tensor:
        return self._forward(inputs)

    def _logits(self, grounding: Grounding, among: Tensor) -> Tensor:
        logits = self.grounder.reader.pixel_logits(
            grounding, among, self.what_scale, self.what_pooling
        )
        if self.context_scale and not self.context.is_fitted:
            warnings.warn(_NO_CONTEXT, stacklevel=1)
        elif self.context_scale:
            features = self.context.features(grounding.features, grounding.objects)
            evidence = self.context(features, grounding.vocabulary.tree)
            logits = logits + self.context_scale * evidence[:, among, None, None]
        if not self.unseen_offset:
            return logits
        untrained = self.grounder.trained.untrained(grounding.vocabulary.tree)
        return logits + self.unseen_offset * untrained[among, None, None]

    def _owner_prior(self, grounding: Grounding) -> Tensor:
        """(B, K) the log of the summed zero-shot probability of each concept's objects."""
        tree, towers = grounding.vocabulary.tree, grounding.features.towers
        if not grounding.vocabulary.objects.numel():  # It has no objects, or no text.
            return torch.zeros_like(grounding.scores.patch)
        inside = self.context.features(grounding.features, grounding.objects)
        object_feats = F.normalize(F.normalize(towers.pooled) + inside)
        cosines = (object_feats @ grounding.vocabulary.objects.T).float()
        objects = (self.object_scale * cosines).softmax(dim=1)
        return ((objects @ objects.new_tensor(tree.ownership)).float() + 1e-30).log()

    def postprocess_result(
        self, grounding: Grounding, data_samples: Any = None
    ) -> list[SegDataSample]:
        samples = list(data_samples or (SegDataSample() for _ in range(len(grounding))))
        every = zip(
            samples, self.labels(grounding, samples), self.objectness(grounding), strict=True
        )
        for sample, labels, level in every:
            set_pred_masks(sample, labels, level, len(grounding.vocabulary.tree.concepts))
        self.add_class_and_points(grounding, samples)
        return samples

    def objectness(self, grounding: Grounding) -> Tensor:
        """(B, H, W) above 0 on the object."""
        if grounding.objects.mask_logits is None:
            return grounding.parts.maps.amax(dim=1) - self.background_threshold
        return grounding.objects.mask_logits[:, 0]

    def labels(self, grounding: Grounding, samples: Sequence[Any]) -> Iterator[dict[str, Tensor]]:
        """Each photo's (F, H, W) labels by protocol. The `pred_` ones have no background yet."""
        priors = self._owner_prior(grounding)
        for one, sample, prior in zip(grounding, samples, priors, strict=True):
            size = tuple(sample.get("ori_shape", grounding.features.pixels.shape[-2:]))
            if (wider := self._with_maps_of(one, _likely(prior))) is one:
                best, weighted = self._best(one, one.parts.mapped, size, [None, prior])
            else:
                (best,) = self._best(one, one.parts.mapped, size, [None])
                (weighted,) = self._best(wider, wider.parts.mapped, size, [prior])
            yield {"pred_all": best, "pred_obj": weighted, **self._oracles(sample, one, best)}

    def _with_maps_of(self, grounding: Grounding, concepts: Tensor) -> Grounding:
        """Knowing the object lets a weak part win, so a pruned photo is grounded again with it."""
        if grounding.parts.mapped[concepts].all():
            return grounding
        tree = grounding.vocabulary.tree
        parts = torch.as_tensor(tree.part_of, device=concepts.device)[concepts]
        return self.grounder.ground(
            grounding.features, tree, grounding.objects, prune=True, extra_part_ids=parts
        )

    def _oracles(self, sample: Any, grounding: Grounding, best: Tensor) -> dict[str, Tensor]:
        """The only place where labels reach a prediction."""
        if "gt_object_mask" not in sample or sample.gt_object_mask.shape != best.shape[-2:]:
            return {}
        inside, tree = sample.gt_object_mask.data == 1, grounding.vocabulary.tree
        labels = {"oracle_all": best}
        if "gt_label" in sample:
            owned = torch.as_tensor(tree.ownership[int(sample.gt_label)], device=best.device)
            grounding = self._with_maps_of(grounding, owned)
            (labels["oracle_obj"],) = self._best(
                grounding, owned, sample.gt_object_mask.shape, [None]
            )
        return {name: one.where(inside, len(tree.concepts)) for name, one in labels.items()}

    def _best(
        self, grounding: Grounding, allowed: Tensor, size: Any, priors: Sequence[Tensor | None]
    ) -> list[Tensor]:
        """For each prior, (F, H, W) the best allowed concept of each facet, or else background."""

        def each(among: Tensor) -> list[Tensor]:
            logits = self._logits(grounding, among)[0]
            return [logits if one is None else logits + one[among, None, None] for one in priors]

        tree, layers = grounding.vocabulary.tree, []
        facet_of = torch.as_tensor(tree.facet_of, device=allowed.device)
        for facet in range(len(tree.facets)):
            among = (allowed & (facet_of == facet)).nonzero()[:, 0]
            if len(among) > _CHUNK:  # Only a chunk's winners can win among all.
                chunk_winners = (
                    chunk[winners(x)] for chunk in among.split(_CHUNK) for x in each(chunk)
                )
                among = torch.cat(list(chunk_winners)).unique()
            if len(among):
                layers.append([among.int()[best_labels(logits, size)] for logits in each(among)])
            else:
                layers.append([among.int().new_full(size, len(tree.concepts))] * len(priors))
        return [torch.stack(facets) for facets in zip(*layers, strict=True)]


def _likely(prior: Tensor) -> Tensor:
    """The numbers of the concepts whose objects have a chance. None, if the prior is flat."""
    values, concepts = prior.topk(min(_LIKELY, len(prior)))
    return concepts[(values > _NO_CHANCE) & (values > prior.min())]


def set_pred_masks(
    sample: Any, labels: dict[str, Tensor], objectness: Tensor, background: int
) -> None:
    """Give the sample its label maps, the predicted ones with background outside the object."""
    inside = above(objectness, 0, (labels["pred_all"].shape[1], labels["pred_all"].shape[2]))
    cut = {name: labels[name].where(inside, background) for name in ("pred_all", "pred_obj")}
    sample.pred_concepts = PixelData(**{**labels, **cut})
    sample.pred_sem_seg = PixelData(data=cut["pred_all"])
    sample.pred_object_mask = PixelData(data=inside[None])
