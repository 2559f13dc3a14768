"""An explanation as its entry in `explanations.json`."""

from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from oacbm_mm.explain.explanation import Explanation
    from oacbm_mm.structures.rule import DecisionRule

JSON_VERSION = 1
TOP_CLASSES = 5
TOP_REASONS = 5


def json_entry(one: "Explanation") -> dict[str, Any]:
    """List what `docs/report.md` promises of a photo, or of one of its objects."""
    verdict = {"unknown": True} if one.empty else {}
    entry = {
        "format_version": JSON_VERSION,
        "image": one.image,
        "width": int(one.size[0]),
        "height": int(one.size[1]),
        "box": [round(side, 2) for side in one.box],
        **(verdict if one.rule is None else _class_keys(one, one.rule)),
        "readout": one.readout,
        "grounded": one.grounded,
        "object_found": one.object_found,
        "notes": list(one.notes),
        "doubtful_parts": list(one.doubtful_parts),
        "corrections": dict(one.corrections),
        "concepts": _concepts(one),
    }
    if one.objects is not None:
        entry["objects"] = [json_entry(each) for each in one.objects]
    return entry


def _concepts(one: "Explanation") -> list[dict[str, Any]]:
    concepts = [
        {**concept._asdict(), "score": score, "x": x, "y": y, "visible": visible}
        for concept, score, (x, y), visible in zip(
            one.tree.concepts,
            one.scores.tolist(),
            one.peaks.round(2).tolist(),
            one.visible.tolist(),
            strict=True,
        )
    ]
    if one.rule is not None:
        sums = zip(one.contributions().tolist(), one.evidence().tolist(), strict=True)
        for concept, (contribution, evidence) in zip(concepts, sums, strict=True):
            concept.update(contribution=contribution, evidence=evidence)
    return concepts


def _class_keys(one: "Explanation", rule: "DecisionRule") -> dict[str, Any]:
    probabilities = one.probabilities
    top = [
        {
            "class": rule.classes[label],
            "label": label,
            "logit": float(one.logits[label]),
            "probability": float(probabilities[label]),
        }
        for label in np.argsort(-one.logits, kind="stable")[:TOP_CLASSES].tolist()
    ]
    return {
        "prediction": one.prediction,
        "label": one.label,
        "logit": one.logit,
        "bias": one.bias,
        "top_classes": top,
        "familiarity": one.familiarity,
        "unknown": one.unknown,
        "baseline": one.baseline(),
        "reasons": [reason._asdict() for reason in one.reasons()[:TOP_REASONS]],
    }
