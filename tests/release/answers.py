"""What a stored model answers, through documented names alone, as the JSON files here hold it."""

from pathlib import Path

from mmengine import load

from oacbm_mm.apis import ConceptInferencer
from oacbm_mm.apis.runs import load_config, test
from oacbm_mm.concepts import ConceptTree, Row

PETS = ConceptTree([Row("cat", "ear", "pointed"), Row("dog", "ear", "floppy"), Row("dog", "tail")])
TINY_TOWERS = {
    "model.proposer": None,
    "model.grounder.backbone.pretrained": "towers/siglip",
    "model.grounder.backbone.guidance": "towers/dinov2",
    "model.grounder.backbone.size": (64, 64),
    "model.grounder.concept_encoder.pretrained": "towers/siglip",
}
SMALL_MODEL = TINY_TOWERS | {
    "model.grounder.adapter.width": 8,
    "model.grounder.adapter.depth": 1,
    "model.grounder.mask_head.width": 8,
    "model.grounder.mask_head.clusters": (2, 1),
    "model.grounder.neck.width": 8,
}


def scores_and_classes(entry):
    """Cut an entry of `explanations.json` down to what every later release must repeat."""
    return {
        **{key: entry[key] for key in ("prediction", "label", "logit")},
        "logits": {one["class"]: one["logit"] for one in entry["top_classes"]},
        "concepts": [f"{one['part']}: {one['attribute']}" for one in entry["concepts"]],
        "scores": [one["score"] for one in entry["concepts"]],
    }


def answer(model, photo, head=None, box=None, other_tree=False, off=None):
    """Explain one photo. The arguments after `model` are a case's `ask`."""
    options = {f"head.{key}": value for key, value in (head or {}).items()}
    inferencer = ConceptInferencer(model, PETS if other_tree else None, options=options)
    if off:
        inferencer.switch_off(off)
    one = inferencer.encode(photo).explain(box=box) if box else inferencer(photo)[0]
    return scores_and_classes(one.to_json())


def rows(tree):
    return [[r.object, r.part, r.attribute, r.facet, r.split, r.id, r.weight] for r in tree.rows]


def metrics(config, model):
    return test(load_config(config), model, work_dir="scored")


def probabilities(config, model):
    """Give each test photo's class probabilities, for a model that only its config can build."""
    cfg, file = load_config(config), Path("probabilities.pkl")
    cfg.test_evaluator = [dict(type="DumpResults", out_file_path=str(file))]
    test(cfg, model, work_dir="scored")
    return [one["pred_score"].tolist() for one in load(file)]
