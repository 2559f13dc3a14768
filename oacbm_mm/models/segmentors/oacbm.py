"""OA-CBM as an mmseg segmentor, and the four protocols."""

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
from oacbm_mm.layers.pooling import above, best_labels, winners
from oacbm_mm.models.base import ConceptModel
from oacbm_mm.models.necks.probe import ProbeNeck
from oacbm_mm.registry import register
from oacbm_mm.structures.grounding import Grounding

_CHUNK = 512  # The most concepts whose logits are in memory at once.
_LIKELY, _NO_CHANCE = 64, -20.0  # For `pred_obj` under pruning: a count, and a log-probability.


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
        description_weight: For those, an object's text is its name's plus this times the mean of
            its concepts'.
        masked_weight: And its look is the whole photo's plus this times its own patches' mean.
        background_threshold: Without a mask head, or under a `ProbeNeck`, a pixel is background
            where no map reaches this.
        pretrained: Must be None, as must `train_cfg`. mmseg's `init_model` passes both.
    """

    def __init__(
        self,
        what_scale: float = 30.0,
        what_pooling: float = 0.4,
        unseen_offset: float = 0.0,
        object_scale: float = 400.0,
        background_threshold: float = 0.5,
        pretrained: None = None,
        train_cfg: None = None,
        context_scale: float = 6.0,
        description_weight: float = 0.0,
        masked_weight: float = 1.0,
        **shared: Any,
    ) -> None:
        if pretrained or train_cfg:
            raise UserError("OACBMSegmentor takes no pretrained or train_cfg. Use load_from.")
        super().__init__(**shared)
        self.what_scale, self.what_pooling = what_scale, what_pooling
        self.unseen_offset = unseen_offset
        self.object_scale, self.background_threshold = object_scale, background_threshold
        self.context_scale = context_scale
        self.description_weight, self.masked_weight = description_weight, masked_weight

    def set_vocabulary(self, tree: ConceptTree) -> None:
        super().set_vocabulary(tree)
        self.dataset_meta = pixel_classes(tree)

    def _forward(self, inputs: Tensor, data_samples: Any = None) -> Tensor:
        """(B, K, H, W) concept logits on the neck's grid."""
        grounding = self.extract_feat(inputs)
        concept_ids = torch.arange(grounding.scores.patch.shape[1], device=inputs.device)
        return self._logits(grounding, concept_ids)

    def encode_decode(self, inputs: Tensor, batch_data_samples: Any = None) -> Tensor:
        return self._forward(inputs)

    def _logits(self, grounding: Grounding, concept_ids: Tensor) -> Tensor:
        logits = self.grounder.reader.pixel_logits(
            grounding, concept_ids, self.what_scale, self.what_pooling
        )
        if self.context_scale and self.context.is_fitted:
            features = self.context.features(grounding.features, grounding.objects)
            evidence = self.context(features, grounding.vocabulary.tree)
            logits = logits + self.context_scale * evidence[:, concept_ids, None, None]
        if not self.unseen_offset:
            return logits
        untrained = self.grounder.trained.untrained(grounding.vocabulary.tree)
        return logits + self.unseen_offset * untrained[concept_ids, None, None]

    def _owner_prior(self, grounding: Grounding) -> Tensor:
        """(B, K) the log of the summed zero-shot probability of each concept's objects."""
        tree, towers = grounding.vocabulary.tree, grounding.features.towers
        if not grounding.vocabulary.objects.numel():  # It has no objects, or no text.
            return torch.zeros_like(grounding.scores.patch)
        inside = self.context.features(grounding.features, grounding.objects)
        object_feats = F.normalize(F.normalize(towers.pooled) + self.masked_weight * inside)
        names = grounding.vocabulary.objects
        owned = names.new_tensor(tree.ownership)
        if self.description_weight:  # The tower's own texts, which a baseline may have adapted.
            concepts = self.grounder.text(tree).concepts
            names = F.normalize(names + self.description_weight * F.normalize(owned @ concepts))
        objects = (self.object_scale * (object_feats @ names.T).float()).softmax(dim=1)
        return ((objects @ owned.float()).float() + 1e-30).log()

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
        """Each photo's (F, H, W) labels by protocol. The `pred_` ones are not cut to the object."""
        priors, neck = self._owner_prior(grounding), getattr(self.grounder, "neck", None)
        for one, sample, prior in zip(grounding, samples, priors, strict=True):
            size = tuple(sample.get("ori_shape", grounding.features.pixels.shape[-2:]))
            if (wider := self._with_maps_of(one, _likely(prior))) is one:
                best, weighted = self._best(one, one.parts.mapped, size, [None, prior])
            else:
                (best,) = self._best(one, one.parts.mapped, size, [None])
                (weighted,) = self._best(wider, wider.parts.mapped, size, [prior])
            labels = {"pred_all": best, "pred_obj": weighted}
            if isinstance(neck, ProbeNeck) and neck.grows.value:
                claimed = above(one.parts.maps[0].amax(dim=0), self.background_threshold, size)
                labels = {name: x.where(claimed, len(prior)) for name, x in labels.items()}
            yield labels | self._oracles(sample, one, best)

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

        def each(concept_ids: Tensor) -> list[Tensor]:
            logits = self._logits(grounding, concept_ids)[0]
            return [
                logits if one is None else logits + one[concept_ids, None, None] for one in priors
            ]

        tree, layers = grounding.vocabulary.tree, []
        facet_of = torch.as_tensor(tree.facet_of, device=allowed.device)
        for facet in range(len(tree.facets)):
            concept_ids = (allowed & (facet_of == facet)).nonzero()[:, 0]
            if len(concept_ids) > _CHUNK:  # Only a chunk's winners can win among all.
                chunk_winners = (
                    chunk[winners(x)] for chunk in concept_ids.split(_CHUNK) for x in each(chunk)
                )
                concept_ids = torch.cat(list(chunk_winners)).unique()
            if len(concept_ids):
                layers.append(
                    [concept_ids.int()[best_labels(logits, size)] for logits in each(concept_ids)]
                )
            else:
                layers.append([concept_ids.int().new_full(size, len(tree.concepts))] * len(priors))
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
