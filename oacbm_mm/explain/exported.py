"""The model's stages and `Explanation`'s verdicts as one torch module, which can be traced."""

from typing import Any

import torch
from torch import Tensor, nn

from oacbm_mm.explain.explanation import Explanation
from oacbm_mm.explain.inferencer import ConceptInferencer
from oacbm_mm.explain.reasons import PRESENT_FROM, UNSURE, WHERE, WORDS, concept_text, words_for
from oacbm_mm.io.depth import FULL_RANGE
from oacbm_mm.models.heads.base import rule_logits
from oacbm_mm.structures.grounding import Grounding
from oacbm_mm.structures.rule import VISIBLE_FROM, DecisionRule

FORMAT_VERSION = 2
_OUTPUTS = "logits scores maps object_mask unknown familiarity visible evidence"
_OF_CLASSES = ("logits", "unknown", "familiarity", "evidence")


class ExportedModel(nn.Module):
    """Answers as an inferencer does about whole photos. docs/speed.md lists the outputs.

    Args:
        features: Also give the towers' features, as the last output.

    Attributes:
        names: The outputs' names.
    """

    def __init__(self, inferencer: ConceptInferencer, features: bool = False) -> None:
        super().__init__()
        self.model, self.head, self.tree = inferencer.model, inferencer.head, inferencer.tree
        self.model.set_vocabulary(self.tree)
        self.size, self.value_range = inferencer.input_size, inferencer.value_range
        self.rule = self.head.rule(self.tree) if self.tree.objects else None
        self.readable = self.model.grounder.readable(self.tree)
        self.names = [name for name in _OUTPUTS.split() if self.rule or name not in _OF_CLASSES]
        self.names += ["features"] * features

    def forward(self, pixels: Tensor) -> tuple[Tensor, ...]:
        """Give the outputs for (B, 3, H, W) RGB in 0..255."""
        grounding = self.model.extract_feat(pixels)
        scores = grounding.scores.under(self.head.readout)
        outputs = {
            "scores": scores,
            "maps": grounding.parts.maps,
            "object_mask": grounding.objects.masks[:, 0],
            "visible": self._visible(grounding, scores),
            "features": grounding.features.frozen,
        }
        if self.rule is not None:
            outputs |= self._verdict(grounding, scores, self.rule)
        return tuple(outputs[name] for name in self.names)

    def _visible(self, grounding: Grounding, scores: Tensor) -> Tensor:
        """(B, K) as `visible_concepts` gives it."""
        part_of, parts = torch.as_tensor(self.tree.part_of), grounding.parts

        def any_of_part(flags: Tensor) -> Tensor:
            counts = torch.zeros_like(scores)
            return counts.scatter_add(1, part_of.expand_as(scores), flags.float())[:, part_of] > 0

        if (visibility := grounding.scores.visibility) is None:
            visibility = parts.presence[:, parts.concept_to_map]
        likely = scores >= PRESENT_FROM
        denied = any_of_part(torch.as_tensor(self.tree.is_part_only & self.readable) & ~likely)
        return any_of_part(likely) | (any_of_part(visibility >= VISIBLE_FROM) & ~denied)

    def _verdict(
        self, grounding: Grounding, scores: Tensor, rule: DecisionRule
    ) -> dict[str, Tensor]:
        logits = rule_logits(rule, scores)
        if (familiarity := self.head.familiarity_of(grounding, rule)) is None:
            familiarity = logits.amax(dim=1)
        unknown = familiarity < (-torch.inf if rule.threshold is None else rule.threshold)
        weights = scores.new_tensor(rule.weight - rule.shared)[logits.argmax(dim=1)]
        evidence = weights * (scores - scores.new_tensor(rule.ordinary))
        return dict(logits=logits, unknown=unknown, familiarity=familiarity, evidence=evidence)

    def expected(self, explanation: Explanation, label: int) -> dict[str, Any]:
        """Give the outputs that an explanation of a whole photo stands for.

        Args:
            label: The class whose evidence is wanted, since rounding may break a tie otherwise.
        """
        outputs = {
            name: getattr(explanation, name)
            for name in self.names
            if name not in ("evidence", "features")
        }
        return outputs | ({"evidence": explanation.evidence(label)} if self.rule else {})

    def metadata(self) -> dict[str, Any]:
        """Give what is needed to name a class and to word its reasons, as plain data."""
        grounder, rule, table = self.model.grounder, self.rule, words_for(self.tree)
        where = "" if rule else WHERE
        concepts = [
            {
                **concept._asdict(),
                "readable": bool(self.readable[k]),
                "ordinary": float(rule.ordinary[k]) if rule else 0.0,
                "words": {state: concept_text(concept, state, where, table) for state in WORDS},
            }
            for k, concept in enumerate(self.tree.concepts)
        ]
        queries = grounder.reader.queries(grounder.vocabulary(self.tree))
        return {
            "format_version": FORMAT_VERSION,
            "classes": list(rule.classes) if rule else [],
            "concepts": concepts,
            "map_of": queries.concept_to_query.tolist(),
            "unsure": list(UNSURE),
            "size": list(self.size),
            "value_range": list(self.value_range or FULL_RANGE),
            "readout": self.head.readout,
            "trained": bool(rule and rule.trained),
            "threshold": rule.threshold if rule else None,
            "weight": rule.weight.tolist() if rule else [],
            "bias": rule.bias.tolist() if rule else [],
        }
