from pathlib import Path

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from oacbm_mm.concepts import ConceptTree, Row
from oacbm_mm.datasets.layouts.source import Sample, Source
from oacbm_mm.engine.configs import load_config
from oacbm_mm.errors import UserError
from oacbm_mm.fitting import recipe

LABELS = {
    "masks": dict(region_parts=frozenset({0})),
    "keypoints": dict(points=((0, 1.0, 1.0),)),
    "class_labels": {},
}


def planned(kind="masks", parts=("door",), photos=100, **choices):
    source = Source("coco", Path("a.json"), [Sample("a", Path("a.jpg"), "car", **LABELS[kind])])
    tree = ConceptTree(Row("car", part) for part in parts)
    data = dict(data_root="/photos")
    return recipe.settings_for(recipe.Plan(source, tree, data, data, photos, **choices))


def steps(loader):
    return [step.type for step in loader.dataset.pipeline]


@pytest.mark.parametrize("kind", ["masks", "keypoints"])
@pytest.mark.parametrize("parts", [("door",), ("left door", "right door"), ("left door",)])
def test_sided_parts_get_real_flips_and_others_mirrored_features(kind, parts):
    cfg, sided = recipe.compose(planned(kind, parts))[1], parts != ("door",)
    assert ("FlipPhoto" in steps(cfg.train_dataloader)) == sided
    assert (cfg.model.grounder.adapter.mirror == 0) == sided
    assert "FlipPhoto" not in steps(cfg.test_dataloader)


def test_epochs_fall_as_photos_grow_unless_they_are_given():
    epochs = [planned(photos=n)["train_cfg"]["max_epochs"] for n in (1, 60, 150, 10**6)]
    assert recipe.MAX_EPOCHS == epochs[0] > epochs[1] > epochs[2] > epochs[3] == 12
    assert planned(epochs=123)["train_cfg"]["max_epochs"] == 123


def test_labels_have_the_size_of_the_maps():
    resize = planned(size=448)["train_dataloader"]["dataset"]["pipeline"][2]
    assert (resize["size"], resize["label_size"]) == ((448, 448), (128, 128))


def test_keypoints_without_boxes_leave_out_the_mask_head_that_nothing_would_train():
    assert planned("keypoints")["model"]["grounder"]["mask_head"] is None


@settings(max_examples=8, deadline=None, derandomize=True)
@given(st.text(st.characters() | st.sampled_from("{}$:'\"\\\n")))
@example("/a/{{fileDirname}}/{{$HOME:x}}/{{{ _base_.model }}}/'\"\\\udcff")
def test_text_stays_text(text):
    values = dict(alone=text, inside=[{"a.b": (text,)}, {"c": {"d-e": [text]}}])
    cfg = recipe.compose({"_base_": [], **values, "paths": [Path(text)]})[1]
    assert cfg.to_dict() == {**values, "paths": [str(Path(text))]}


def test_options_are_written_into_the_text(tmp_path):
    options = [
        "model.grounder.neck.width=8",
        "model.grounder.adapter={'_delete_': True, 'width': 4}",
        "model.head={'_delete_': True, 'type': 'ConceptBottleneckHead'}",
        "train_dataloader.dataset.pipeline.2.size=(70,70)",
        "param_scheduler.0.end=2",
    ]
    plain, changed = tmp_path / "plain.py", tmp_path / "changed.py"
    plain.write_text(recipe.compose(planned())[0])
    changed.write_text(recipe.compose(planned(), options)[0])
    assert load_config(changed).to_dict() == load_config(plain, options).to_dict()
    assert "siglip2-base" not in changed.read_text()


def test_a_wrong_option_names_no_temporary_file():
    with pytest.raises(UserError, match=r"the config has no key 'modle'\. Did you mean model"):
        recipe.compose(planned(), ["modle.head=None"])


@pytest.mark.parametrize(
    ("kind", "config"),
    [
        ("masks", "adeparts"),
        ("masks", "demo"),
        ("keypoints", "cub"),
        *(("class_labels", name) for name in ("cub_class_labels", "food3", "cifar100")),
        *(("class_labels", name) for name in ("food101", "imagenet")),
    ],
)
def test_fit_builds_the_model_and_schedule_of_the_shipped_configs(kind, config):
    photo = Sample("a", Path("a.jpg"), "car", box=(0, 0, 2, 2), **LABELS[kind])
    tree = ConceptTree(Row(name, "door", name) for name in ("car", "van"))
    plan = recipe.Plan(Source("coco", Path("a.json"), [photo]), tree, {}, {}, 1500)
    ours, shipped = (
        recipe.compose(recipe.settings_for(plan))[1],
        load_config(f"oacbm_mm::oacbm_{config}"),
    )
    shipped.model.grounder.backbone.cache = True
    assert ours.model == shipped.model and ours.model.calibrate
    assert ours.optim_wrapper == shipped.optim_wrapper
    if config != "demo":  # That has few photos, and small ones.
        assert ours.train_cfg == shipped.train_cfg
        sizes = (cfg.test_dataloader.dataset.pipeline[-2].size for cfg in (ours, shipped))
        assert len(set(sizes)) == 1
    if config in ("adeparts", "cub"):
        assert ours.train_dataloader.batch_size == shipped.train_dataloader.batch_size


def test_an_option_changes_only_what_it_names():
    plain = recipe.compose(planned("class_labels"))[1]
    changed = recipe.compose(planned("class_labels"), ["model.grounder.neck.init_cfg=None"])[1]
    del changed.model.grounder.neck["init_cfg"]
    assert changed.to_dict() == plain.to_dict() and changed.model.calibrate
