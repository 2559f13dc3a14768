from pathlib import Path

import pytest
import torch
from mmengine.config import Config
from torch.testing import assert_close

from oacbm_mm.apis import runs
from oacbm_mm.errors import UserError
from oacbm_mm.models import OACBMSegmentor
from oacbm_mm.models.arguments import resolved
from oacbm_mm.models.checkpoints import (
    check_fit,
    describe,
    load_model,
    read_checkpoint,
    read_saved,
    save_model,
)
from oacbm_mm.models.migration import FORMAT_VERSION
from oacbm_mm.models.text_encoders.encoders import ConceptEncoder
from oacbm_mm.models.text_encoders.text_bank import PROMPTS
from oacbm_mm.shipped import FOLDER
from tests.models.scenes import photos


def rewritten(checkpoint, path, half=False, **changes):
    saved = read_checkpoint(checkpoint)
    save_model(saved["state_dict"], saved["meta"]["oacbm"] | changes, path, half)
    return path


@torch.no_grad()
def test_checkpoints_alone_predict_with_no_language_model_or_cache(
    grounder_checkpoint, classifier_checkpoint, monkeypatch, tmp_path
):
    monkeypatch.setenv("OACBM_CACHE", str(tmp_path))
    monkeypatch.setattr(ConceptEncoder, "encode", lambda *_: pytest.fail("Text was encoded."))
    segmentor, classifier = load_model(grounder_checkpoint), load_model(classifier_checkpoint)
    for (model, about), objects in [(segmentor, 10), (classifier, 2)]:
        assert about["preprocessing"]["size"] == [64, 64]
        assert model.predict(photos(1))[0].pred_score.shape == (objects,)
    assert not list(tmp_path.iterdir())


@torch.no_grad()
def test_half_precision_weights_score_alike(classifier_checkpoint, tmp_path):
    half = rewritten(classifier_checkpoint, tmp_path / "half.pth", half=True)
    scores = [load_model(path)[0](photos()) for path in (half, classifier_checkpoint)]
    assert_close(*scores, atol=0.05, rtol=0)


def test_any_head_of_a_calibrated_model_can_be_chosen(classifier_checkpoint):
    model = load_model(classifier_checkpoint, {"head.concepts_per_class": 1})[0]
    assert (model.head.rule(model.tree).weight != 0).sum(axis=1).max() == 1


def test_loading_is_strict(classifier_checkpoint, tmp_path):
    saved = read_checkpoint(classifier_checkpoint)
    state = {key: x for key, x in saved["state_dict"].items() if "familiarity" not in key}
    save_model(state, saved["meta"]["oacbm"], tmp_path / "model.pth")
    with pytest.raises(UserError, match=r"Missing key.*familiarity"):
        load_model(tmp_path / "model.pth")


@torch.no_grad()
def test_no_default_reaches_a_stored_model(
    grounder_checkpoint, tiny_config, shapes, monkeypatch, tmp_path, quick_runner
):
    def answers():
        cfg = tiny_config("oacbm_adeparts.py", shapes, {"test_dataloader.dataset.indices": 2})
        metrics = runs.test(cfg, grounder_checkpoint, work_dir=tmp_path)
        return load_model(grounder_checkpoint)[0](photos()).tolist(), metrics

    before = answers()
    defaults = OACBMSegmentor.__init__.__defaults__
    monkeypatch.setattr(OACBMSegmentor.__init__, "__defaults__", (900.0, *defaults[1:]))
    assert answers() == before
    monkeypatch.setitem(PROMPTS, "part", ("something else, {part}",))
    assert load_model(grounder_checkpoint)[0](photos()).tolist() == before[0]


@pytest.mark.parametrize(
    "path",
    [*sorted(Path(__file__).parents[1].glob("release/*/*/*.pth")), *sorted(FOLDER.glob("*.pth"))],
    ids=lambda path: "-".join(path.parts[-3:]),
)
def test_migration_writes_out_every_argument_that_today_s_classes_take(path):
    """A new argument needs its old value in `migrate`, or old files would take its default."""
    saved = read_saved(path)
    assert saved["meta"].get("migrated_from", 1) < FORMAT_VERSION
    config = saved["meta"].get("oacbm", {}).get("model", {})
    if config.get("grounder", {}).get("type") in ("Grounder", "DistilledGrounder"):
        assert resolved(config) == config


def test_a_newer_format_is_refused(classifier_checkpoint, tiny_config, birds, tmp_path):
    newer = rewritten(classifier_checkpoint, tmp_path / "newer.pth", format_version=99)
    with pytest.raises(UserError, match=r"newer\.pth has checkpoint format 99"):
        load_model(newer)
    with pytest.raises(UserError, match=r"newer\.pth has checkpoint format 99"):
        runs.test(tiny_config("oacbm_cub.py", birds), newer, work_dir=tmp_path)


@pytest.mark.parametrize("change", [{"name": "some/other"}, {"revision": "b" * 40}])
def test_other_towers_from_the_hub_are_refused(build, change):
    grounder, text = build().grounder, {"name": "some/tower", "revision": "a" * 40}
    about = {"format_version": 1, "towers": [*grounder.backbone.sources, text]}
    grounder.text.encoder.sources = [text]
    check_fit({"meta": {"oacbm": about}}, grounder, "model.pth")
    grounder.text.encoder.sources = [text | change]
    with pytest.raises(UserError, match=r"model\.pth was trained on some/tower at revision a+,"):
        check_fit({"meta": {"oacbm": about}}, grounder, "model.pth")


def test_files_that_are_no_checkpoint_of_ours_are_named(classifier_checkpoint, tmp_path):
    torch.save({"state_dict": {}}, tmp_path / "stock.pth")
    (tmp_path / "cut.pth").write_bytes(classifier_checkpoint.read_bytes()[:1000])
    for name in ("stock.pth", "cut.pth", "absent.pth"):
        with pytest.raises(UserError, match=name):
            load_model(tmp_path / name)


def test_a_checkpoint_cannot_name_a_module_to_import(classifier_checkpoint, tmp_path):
    model = read_checkpoint(classifier_checkpoint)["meta"]["oacbm"]["model"]
    model["head"] = {"type": "torch.nn.Identity"}
    with pytest.raises(UserError, match=r"names the type 'torch\.nn\.Identity'"):
        load_model(rewritten(classifier_checkpoint, tmp_path / "odd.pth", model=model))


def test_other_weights_in_a_local_folder_are_refused(classifier_checkpoint, tmp_path):
    towers = read_checkpoint(classifier_checkpoint)["meta"]["oacbm"]["towers"]
    towers[0]["digest"] = "sha256:of other weights"
    with pytest.raises(UserError, match="trained on other weights"):
        load_model(rewritten(classifier_checkpoint, tmp_path / "other.pth", towers=towers))


@pytest.mark.parametrize(
    ("steps", "size"),
    [
        ([dict(type="ResizePhoto", size=(48, 32))], [48, 32]),
        ([dict(type="Resize", scale=(336, 280))], [336, 280]),
        ([dict(type="Resize", scale=(2048, 512), keep_ratio=True)], [512, 512]),
        ([dict(type="ResizeEdge", scale=256), dict(type="CenterCrop", crop_size=200)], [200, 200]),
        ([dict(type="Resize", scale=600), dict(type="RandomCrop", crop_size=(32, 48))], [48, 32]),
        ([dict(type="Resize", scale_factor=0.5)], [224, 224]),
    ],
)
def test_the_input_size_is_that_of_our_pipeline_or_a_stock_one(build, steps, size):
    cfg = Config(dict(model={}, test_dataloader=dict(dataset=dict(pipeline=steps))))
    assert describe(cfg, build().grounder)["preprocessing"]["size"] == size
