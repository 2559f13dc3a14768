"""Brings a checkpoint of an older format up to date, in memory. Loading is then strict.

Every name and number here describes a past format, so none is imported from today's code.
"""

import json
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

FORMAT_VERSION = 3

State = dict[str, Tensor]
Node = dict[str, Any]

# Formats 1 and 2 stored only the arguments that a config gave. The others were these.
_MODEL = dict(head=None, loss=None, flip_tta=False, data_preprocessor=None, calibrate=False)
_DEFAULTS: dict[str, Node] = {
    "OACBMClassifier": dict(_MODEL, proposer=None),
    "OACBMSegmentor": dict(_MODEL, proposer=None, what_scale=60.0, what_pooling=0.75)
    | dict(unseen_offset=0.0, object_scale=400.0, background_threshold=0.5, context_scale=0.0)
    | dict(description_weight=0.0, masked_weight=1.0),
    "Grounder": dict(mask_head=None, adapter=None, attributes=None, exclusive=True)
    | dict(query_dropout=0.0, frozen=False, prompts=None, keep_parts=48),
    "DistilledGrounder": dict(adapter={}, width=64, single=False, masked=True, ramp=0.0),
    "GuidanceBackbone": dict(guidance_revision=None, cache=False, fast=False),
    "CLIPBackbone": dict(guidance=None, revision=None, guidance_revision=None, size=None)
    | dict(tuned_blocks=0, tuned_guidance_blocks=0, cache=False, fast=False),
    "TowerTextEncoder": dict(revision=None, fast=False),
    "LlamaConceptEncoder": dict(revision=None, adapter=None, out_channels=None, dtype=None)
    | dict(adapter_revision=None, vocabulary=None, dataset_name=None, cat_bg=True, device=None)
    | dict(templates=["a photo of a {}."], align=None, align_revision=None, phrases=4000),
    "DetectorProposer": dict(pretrained="facebook/detr-resnet-50", revision=None, size=512)
    | dict(glance=288, min_score=0.3, min_side=0.05, max_objects=10, margin=0.2, cache=False)
    | dict(by_name=False),
    "HCMaskHead": dict(width=64, clusters=[8, 4, 1], edge_aware=True, single=False)
    | dict(background=0, channels=None, num_classes=2, sharpen=False, ramp=0.0),
    "CostAggregationNeck": dict(queries="factorised", concept_encoder=None, sharpen=False)
    | dict(learned_cost=None, width=32, depth=1, window=4, heads=1, mlp_ratio=2, keep=None)
    | dict(decoder_widths=[], edge_aware=True, disentangled=False, sampled=None, with_cp=False),
    "ProbeMaskHead": dict(zoom=False),
    "ZeroShotReader": dict(recolour=0.15),
    "AttributeReader": dict(recolour=0.15, penalty=4.0, class_share=0.65, stretch=1.0),
    "GroundingLoss": dict(where=1.0, mask=2.0, what=1.0, foreground=1.5, balance=0.5, spread=0.06),
}
_ADAPTER = dict(width=128, depth=2, dropout=0.25, mirror=0.0)
_HEAD = dict(type="ConceptBottleneckHead", readout="patch", concepts_per_class=None)
_CALIBRATED_HEAD = dict(signed=True, sensitivity=None, reject=None)
_LINEAR_HEAD = dict(joint=True, loss_weight=1.0, label_smoothing=0.0, num_concepts=1, num_classes=1)
_PROMPTS = {
    "concept": ["{part}: {attribute}", "{attribute} {part}", "{attribute}"],
    "part": ["{part}", "a photo of a {part}."],
    "object": [
        "{object}",
        "a photo of a {object}.",
        "a low resolution photo of the {object}.",
        "a cropped photo of a {object} in the scene.",
    ],
}
_FAR, _FEW = 0.3, 20
_BIAS_GAIN, _COLOUR_WEIGHTS = 10.0, 3985


def migrate(checkpoint: Any) -> Any:
    """Upgrade a checkpoint of ours in place, and return it. Any other is left as it is.

    `meta["migrated_from"]` then holds the format that its file has.
    """
    if not (isinstance(checkpoint, dict) and isinstance(checkpoint.get("state_dict"), dict)):
        return checkpoint
    state, description = checkpoint["state_dict"], (checkpoint.get("meta") or {}).get("oacbm")
    if description:
        version = description["format_version"]
    else:  # A stock model with one of our stages in it has no description.
        version = 2 if _heads(state) or _prefixes(state, "adapter.about.data") else FORMAT_VERSION
    if version >= FORMAT_VERSION:
        return checkpoint
    for prefix in _prefixes(state, ".about.data"):
        state[f"{prefix}.meta.data"] = state.pop(f"{prefix}.about.data")
    for prefix in _heads(state):
        _head_state(state, prefix)
    if description:
        for prefix, node in _nodes(description["model"]):
            _fill_arguments(node)
            _upgrade_state(state, prefix, node)
        description["format_version"] = FORMAT_VERSION
    checkpoint["meta"] = {**(checkpoint.get("meta") or {}), "migrated_from": version}
    return checkpoint


def _nodes(node: Node, prefix: str = "") -> Iterator[tuple[str, Node]]:
    """Yield each dict of a model's config, parents first, with its prefix in the state dict."""
    yield prefix, node
    for key, child in node.items():
        if isinstance(child, dict):
            yield from _nodes(child, f"{prefix}{key}.")


def _fill_arguments(node: Node) -> None:
    kind = node.get("type", "")
    node |= _DEFAULTS.get(kind, {}) | node
    if kind in ("OACBMClassifier", "OACBMSegmentor"):
        node["loss"] = {"type": "GroundingLoss", **(node["loss"] or {})}
        node["calibrate"] |= node["grounder"]["type"] == "DistilledGrounder"
        if head := node["head"]:
            kept = _HEAD | (_CALIBRATED_HEAD if node["calibrate"] else _LINEAR_HEAD)
            node["head"] = {key: head.get(key, default) for key, default in kept.items()}
            node["head"] |= {} if node["calibrate"] else {"joint": bool(node["head"]["joint"])}
    if kind in ("Grounder", "DistilledGrounder") and node["adapter"] is not None:
        node["adapter"] = _ADAPTER | node["adapter"]
    if kind == "Grounder":
        reader = "JointReader" if node["neck"].get("queries") == "joint" else "ZeroShotReader"
        node["attributes"] = node["attributes"] or {"type": reader}
        node["prompts"] = _PROMPTS | (node["prompts"] or {})
    if kind == "AttributeReader":
        node.pop("dropout", None)


def _upgrade_state(state: State, prefix: str, node: Node) -> None:
    kind = node.get("type")
    if kind in ("OACBMClassifier", "OACBMSegmentor"):
        _unfitted(state, f"{prefix}context.", "mean", "whitening", "prototypes")
    elif kind in ("ZeroShotReader", "AttributeReader"):
        _reader_state(state, prefix)
    elif kind == "Grounder":  # An edited tree's queries were all mapped together.
        trained = _read(state, f"{prefix}trained")
        _write(state, f"{prefix}trained", {**trained, "background": trained.get("edited")})
    elif kind == "ProbeNeck":
        _probe_neck_state(state, prefix)
    elif kind == "ProbeMaskHead":
        old = _take(state, prefix)
        names = ["", *map(str, range(len(old["bias"])))]  # The object, then the parts off it.
        _probe(state, f"{prefix}probe.", names, old["weight"], old["bias"])
        _unfitted(state, f"{prefix}finder.", "weight", "bias")
        _unfitted(state, f"{prefix}novelty.", "mean", "components")
    elif kind == "DistilledGrounder":
        taught = _read(state, f"{prefix}attributes.calibration.meta")["parts"]
        for stage, names in (("mask_head", [""]), ("neck", taught)):
            old = _take(state, f"{prefix}{stage}.")
            _probe(state, f"{prefix}{stage}.", names, old["weight"].flatten(1), old["bias"])
        _reader_state(state, f"{prefix}attributes.")


def _heads(state: State) -> set[str]:
    layers = (key for key in _prefixes(state, "used") if f"{key}spread" in state)
    return {key.rpartition("layers.")[0] for key in layers if "layers." in key}


def _head_state(state: State, prefix: str) -> None:
    for layer in _prefixes(state, "used"):
        if layer.startswith(f"{prefix}layers."):
            state[f"{layer}weight"] = state[f"{layer}weight"] * state.pop(f"{layer}used")
            state[f"{layer}variance"] = state.pop(f"{layer}spread")
    _write(
        state,
        f"{prefix}trained",
        {"findings": [], "unreadable": []} | _read(state, f"{prefix}trained"),
    )
    if labels := _read(state, f"{prefix}kept.meta"):  # Each photo is a group of its own.
        _write(state, f"{prefix}kept.meta", [[label, n] for n, label in enumerate(labels)])
    _unfitted(state, f"{prefix}kept.", "patch", "cls")
    state[f"{prefix}kept.answers"] = torch.empty(0)
    _unfitted(state, f"{prefix}sensitivities.")
    _familiarity_state(state, f"{prefix}familiarity.", len(labels or ()))


def _familiarity_state(state: State, prefix: str, photos: int) -> None:
    """Add the Euclidean distance, which the stored means give nearly, and correct the threshold."""
    _unfitted(state, prefix, "centre", "whitening", "means", "distances")
    anchors = radii = torch.empty(0)
    if meta := _read(state, f"{prefix}meta"):
        concepts, means = len(meta["concepts"]), state[f"{prefix}means"].float()
        centre, directions = (
            state[f"{prefix}centre"][concepts:].float(),
            means[:, concepts:] * 2**0.5,
        )
        variance = (1 - centre.square().sum()).clamp(min=1e-4)  # The features had unit length.
        anchors = (centre + variance.sqrt() * directions) * means.any(dim=1, keepdim=True)
        radii = variance * (1 - directions.square().sum(dim=1)).median().expand(len(means))
        # The threshold came from the photos that had been whitened, and few of those lie too close.
        threshold = meta["threshold"] * (1 + photos) / (1 + photos + concepts / 2 + _FEW)
        meta |= {"threshold": threshold, "far": _FAR, "reject": None, "groups": 0}
        _write(state, f"{prefix}meta", meta)
    state[f"{prefix}held_out"] = torch.empty(0)
    state |= {f"{prefix}anchors": anchors, f"{prefix}radii": radii.clone()}


def _reader_state(state: State, prefix: str) -> None:
    """Turn any of the three factorised readers into the one."""
    old = _take(state, prefix)
    calibration = _read(old, "calibration.meta")
    in_view = calibration and zip(
        calibration["parts"], old["calibration.in_view"].tolist(), strict=True
    )
    _write(state, f"{prefix}visibility", in_view and dict(in_view))
    colours = old.get("calibration.colour_net.weights", torch.zeros(_COLOUR_WEIGHTS))
    state[f"{prefix}colour_net.weights"] = colours
    state |= {prefix + key: values for key, values in old.items() if key.startswith("answers.")}
    if calibration and "concepts" in calibration:
        _write(state, f"{prefix}text.meta", calibration)
        state[f"{prefix}text.mean_features"] = old["calibration.ordinary"]
        state |= {f"{prefix}text.{key}": old[f"calibration.{key}"] for key in ("centres", "scales")}
    if keys := _read(old, "names"):
        parts = list(dict.fromkeys(part for part, _ in keys))
        weight, means = old["weight"].float(), old["mean"][[parts.index(key[0]) for key in keys]]
        bias = _BIAS_GAIN * old["bias"].float() - (weight * means).sum(dim=1)
        _probe(state, f"{prefix}detectors.", keys, weight, bias)
    if keys := _read(old, "detectors.meta"):
        for name, both in (("", old["detectors.local"]), ("cls_", old["detectors.whole"])):
            _probe(state, f"{prefix}{name}detectors.", keys, both[:, :-1], both[:, -1])
    _unfitted(state, f"{prefix}text.", "centres", "mean_features", "scales")
    _unfitted(state, f"{prefix}answers.", "centre", "weight")
    state[f"{prefix}answers.link"] = torch.zeros(len(state[f"{prefix}answers.centre"]), 3)
    _unfitted(state, f"{prefix}part_answers.", "centre", "weight", "link")
    for name in ("detectors", "cls_detectors"):
        _unfitted(state, f"{prefix}{name}.", "weight", "bias")


def _probe_neck_state(state: State, prefix: str) -> None:
    """Join the probes from names and those from marks, which take precedence."""
    marked, named = _take(state, f"{prefix}marked."), _take(state, prefix)
    trust, marked_parts = _read(named, "meta") or {}, _read(marked, "meta") or []
    rows = [row for row, part in enumerate(trust) if part not in marked_parts]
    parts = [part for part in trust if part not in marked_parts]
    weight, bias, floors = named["weight"][rows], torch.zeros(len(rows)), {}
    if marked_parts:
        weight, bias = torch.cat([weight, marked["weight"]]), torch.cat([bias, marked["bias"]])
        floors = dict(zip(marked_parts, marked["floor"].tolist(), strict=True))
    _probe(state, f"{prefix}probe.", parts + marked_parts, weight, bias)
    gate = named["gate"][rows] if rows else torch.empty(0, 1)
    _probe(state, f"{prefix}gate.", parts, gate[:, :-1], gate[:, -1])
    _write(state, f"{prefix}trust", trust)
    _write(state, f"{prefix}floors", floors)
    _write(state, f"{prefix}grows", False)
    _unfitted(state, f"{prefix}good.", "mean", "whitening")
    _unfitted(state, f"{prefix}novelty.", "mean", "components")
    _unfitted(state, f"{prefix}sides.", "weight", "bias")


def _probe(state: State, prefix: str, names: list[Any], weight: Tensor, bias: Tensor) -> None:
    state |= {f"{prefix}weight": weight, f"{prefix}bias": bias}
    _write(state, f"{prefix}meta", names[: len(bias)] or None)


def _unfitted(state: State, prefix: str, *buffers: str) -> None:
    """Write out a stage that older formats left out while it was not fitted."""
    if f"{prefix}meta.data" not in state:
        _write(state, f"{prefix}meta", None)
        state |= {prefix + name: torch.empty(0) for name in buffers}


def _prefixes(state: State, ending: str) -> list[str]:
    return [key.removesuffix(ending) for key in map(str, state) if key.endswith(ending)]


def _take(state: State, prefix: str) -> State:
    keys = [key for key in state if key.startswith(prefix)]
    return {key.removeprefix(prefix): state.pop(key) for key in keys}


def _read(state: State, name: str) -> Any:
    data = state.get(f"{name}.data")
    return None if data is None else json.loads(data.cpu().numpy().tobytes())


def _write(state: State, name: str, value: Any) -> None:
    encoded = bytearray(json.dumps(value).encode())
    state[f"{name}.data"] = torch.frombuffer(encoded, dtype=torch.uint8)
