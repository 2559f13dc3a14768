import json
import shutil

import numpy as np
import pytest
import torch
from PIL import ExifTags, Image

from oacbm_mm.apis import fit as fitting
from oacbm_mm.apis import runs
from oacbm_mm.apis.fit import fit
from oacbm_mm.cli.main import main
from oacbm_mm.concepts import ConceptTree, Row, read_tree
from oacbm_mm.concepts.draft import pipeline
from oacbm_mm.engine import ProgressBarHook
from oacbm_mm.errors import UserError
from oacbm_mm.fitting import inputs, run_folder
from oacbm_mm.models.backbones.tower import PretrainedTower
from oacbm_mm.models.checkpoints import load_model
from oacbm_mm.models.heads.base import BaseHead
from oacbm_mm.models.heads.bottleneck import ConceptBottleneckHead
from tests.concepts.draft.mocks import Scripted
from tests.damage import cut, flip_a_weight
from tests.datasets.miniatures import square, write_coco, write_photo, write_scenes

pytestmark = pytest.mark.usefixtures("quick_runner")

DOORS = ("left_door", "right_door", "hood")


@pytest.fixture(scope="module")
def alone(tiny_towers):
    """Options for the recipes that have no guidance tower."""
    keys = ("backbone", "concept_encoder")
    return [f"model.grounder.{key}.pretrained={tiny_towers['siglip']}" for key in keys]


@pytest.fixture(scope="module")
def guided(alone, tiny_towers):
    backbone = "model.grounder.backbone"
    return [*alone, f"{backbone}.guidance={tiny_towers['dinov2']}", f"{backbone}.size=(64,64)"]


def write_cars(folder, photos=5, parts=2, first=0):
    boxes = (square(1, 1, 8, 12), square(12, 1, 20, 12), square(2, 13, 20, 15))[:parts]
    entries = [
        dict(image_id=n + 1, category_id=part, segmentation=[box])
        for n in range(photos)
        for part, box in enumerate(boxes, 1)
    ]
    return write_coco(folder, entries, DOORS, [f"{first + n}.jpg" for n in range(photos)])


def write_folders(root, classes=("apple_pie", "waffles")):
    for name in classes:
        for number in range(5):
            write_photo(root / name / f"{number}.jpg")
    return root


def load(path):
    return json.loads(path.read_text(encoding="utf-8"))


def weights(out):
    return torch.load(out / "model.pth")["state_dict"]


@pytest.fixture(scope="module")
def cars(tmp_path_factory, guided):
    """A finished run, inside the COCO file's folder, and the arguments that made it."""
    data = write_cars(tmp_path_factory.mktemp("cars") / "my 車 {{fileDirname}}")
    call = dict(data=data, out=data.parent / "out", epochs=2, size=56)
    fit(**call, options=guided)
    return dict(call, options=guided)


def test_masks_give_a_model_scores_a_report_and_a_config_that_runs(cars, tmp_path):
    out = cars["out"]
    assert runs.load_config(out / "config.py").model.proposer.type == "DetectorProposer"
    assert load_model(out / "model.pth")[0].proposer is None
    assert "was trained on whole photos" in run_folder.summary({}, out)
    metrics = load(out / "metrics.json")
    assert "pred_all/seen" in metrics and "accuracy/top1" not in metrics
    assert read_tree(out / "concepts.csv").parts == ("left door", "right door")
    for name in ("report.html", "contact_sheet.png", "per_concept.csv"):
        assert (out / name).is_file()
    assert len(load(out / "explanations.json")) == len(list(out.glob("overlays/*"))) == 1
    cfg = runs.load_config(out / "config.py")
    again = runs.train(cfg, work_dir=tmp_path)
    assert runs.test(cfg, again, work_dir=tmp_path) == metrics


def test_a_finished_run_is_not_repeated(cars, monkeypatch):
    monkeypatch.setattr(runs, "build_runner", None)
    assert fit(**cars) == load(cars["out"] / "metrics.json")


def test_a_killed_run_resumes_to_the_same_weights(cars, tmp_path, monkeypatch):
    steps = []

    def step(hook, runner, *args, **kwargs):
        steps.append(runner.iter)
        if steps == [0, 1]:
            raise KeyboardInterrupt

    monkeypatch.setattr(ProgressBarHook, "after_train_iter", step)
    with pytest.raises(KeyboardInterrupt):
        fit(**cars | dict(out=tmp_path))
    with pytest.raises(UserError, match="another run"):
        fit(**cars | dict(out=tmp_path, seed=1))
    fit(**cars | dict(out=tmp_path))
    assert steps == [0, 1, 1]
    torch.testing.assert_close(weights(tmp_path), weights(cars["out"]), rtol=0, atol=0)


def test_other_settings_or_labels_leave_the_results_alone(cars):
    def contents():
        return {path: path.read_bytes() for path in cars["out"].iterdir() if path.is_file()}

    before, labels = contents(), cars["data"].read_text()
    with pytest.raises(UserError, match=r"differs in train_cfg\.max_epochs"):
        fit(**cars | dict(epochs=3))
    try:
        cars["data"].write_text(labels.replace("[1, 1, 8", "[4, 4, 8", 1))
        with pytest.raises(UserError, match="differs in the data"):
            fit(**cars)
    finally:
        cars["data"].write_text(labels)
    assert contents() == before


def test_someone_elses_record_is_kept(cars, tmp_path):
    (tmp_path / "run.json").write_text("mine")
    with pytest.raises(UserError, match=r"run\.json"):
        fit(**cars | dict(out=tmp_path))
    assert (tmp_path / "run.json").read_text() == "mine"


@pytest.mark.parametrize("name", ["metrics.json", "report.html"])
def test_a_cut_result_is_written_again(cars, name):
    whole = (file := cars["out"] / name).read_bytes()
    cut(file)
    fit(**cars)
    assert file.read_bytes() == whole


def test_damaged_files_are_written_again(cars):
    out = cars["out"]
    before, metrics = weights(out), load(out / "metrics.json")
    flip_a_weight(out / "model.pth")
    cut(out / "training" / "epoch_2.pth")
    for name in ("metrics.json", "config.py", "concepts.csv"):
        (out / name).write_text("")
    with pytest.warns(UserWarning, match="goes on from epoch_1.pth"):
        fit(**cars)
    torch.testing.assert_close(weights(out), before, rtol=0, atol=0)
    assert load(out / "metrics.json") == metrics


def test_an_edited_config_is_kept(cars, tmp_path):
    shutil.copy(cars["out"] / "run.json", tmp_path)
    (tmp_path / "config.py").write_text((cars["out"] / "config.py").read_text() + "resume = True")
    with pytest.raises(UserError, match="was edited"):
        fit(**cars | dict(out=tmp_path))


def test_the_untrained_tower_chooses_its_threshold_without_the_scored_photos(
    tmp_path, alone, monkeypatch
):
    data, val = write_cars(tmp_path / "train"), write_cars(tmp_path / "val", 2, parts=3, first=9)
    call = dict(data=data, out=tmp_path / "out", val=val, size=64, untrained=True, options=alone)
    tuned, tune = [], fitting.tune
    monkeypatch.setattr(fitting, "tune", lambda *a: tuned.append((a[1], tune(*a))) or tuned[0][1])
    metrics = fit(**call)
    assert fit(**call) == metrics
    ((photos, chosen),) = tuned  # A run keeps the threshold that it has, whatever chose it.
    assert photos.root == data
    cfg = runs.load_config(tmp_path / "out" / "config.py")
    assert 0 < cfg.model.background_threshold == chosen["background_threshold"]
    write_photo(data.parent / "JPEGImages" / "0.jpg", orientation=3)
    with pytest.raises(UserError, match="differs in the data"):
        fit(**call)
    assert runs.test(cfg, work_dir=tmp_path / "again") == metrics
    assert "hood" in read_tree(tmp_path / "out" / "concepts.csv").parts
    explained = load(tmp_path / "out" / "explanations.json")
    concepts = [concept for entry in explained for concept in entry["concepts"]]
    assert all(concept["visible"] == (concept["score"] >= 0.5) for concept in concepts)


def test_class_folders_get_a_template_and_then_a_classifier(tmp_path, guided, capsys):
    data, out = write_folders(tmp_path / "food"), tmp_path / "out"
    words = ["fit", str(data), "--out", str(out), "--epochs", "1", "--size", "64"]
    words += ["--cfg-options", *guided]
    assert main(words) == main(words) == 2
    assert f"Fill in {out / 'concepts.csv'}" in capsys.readouterr().err
    assert "apple pie" in (out / "concepts.csv").read_text(encoding="utf-8")
    mine = "Object;Part;Attribute\napple pie;crust;brown\nwaffles;crust;square pockets\n"
    (out / "concepts.csv").write_text(mine)
    assert main(words) == 0
    printed = capsys.readouterr().out
    assert "accuracy/top1: " in printed and str(out / "report.html") in printed
    assert "System environment" not in printed
    assert any("System environment" in log.read_text() for log in out.glob("training/*/*.log"))
    assert (out / "concepts.csv").read_text() == mine
    assert [len(one["concepts"]) for one in load(out / "explanations.json")] == [2, 2]


def test_the_report_shows_every_scored_photo(tmp_path, guided, monkeypatch, quick_runner):
    data, val, out = write_folders(tmp_path / "food"), tmp_path / "val", tmp_path / "out"
    noise = Image.fromarray(np.random.default_rng(0).integers(0, 256, (60, 1300, 3), np.uint8))
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    for name in ("apple_pie", "waffles"):  # One photo under both names, so one is a mistake.
        (val / name).mkdir(parents=True)
        noise.save(val / name / "large.jpg", exif=exif)
    tree = ConceptTree([Row("apple pie", "crust", "brown"), Row("waffles", "crust", "square")])
    report = fitting.report_scored

    def report_a_finding(*args):
        monkeypatch.setattr(BaseHead, "findings", ["No crust."], raising=False)
        return report(*args)

    monkeypatch.setattr(fitting, "report_scored", report_a_finding)
    metrics = fit(data, out, tree, val, epochs=1, size=64, options=guided)
    wrong, right = load(out / "explanations.json")
    assert wrong["true_class"] != wrong["prediction"] == right["true_class"]
    assert wrong["image"] == wrong["true_class"].replace(" ", "_") + "/large.jpg"
    assert (wrong["width"], wrong["height"], metrics["accuracy/top1"]) == (60, 1300, 50)
    printed = run_folder.summary(metrics, out)
    assert f"{wrong['true_class']} taken for {wrong['prediction']}: 1 of 1" in printed
    assert "No crust." in printed and "No crust." in (out / "report.html").read_text()


def test_a_drafted_tree_on_a_frozen_grounder(cars, tmp_path, guided, monkeypatch):
    monkeypatch.setattr(pipeline, "MeanPoolEncoder", lambda name: None)
    data, out = write_folders(tmp_path / "food"), tmp_path / "out"
    settings = dict(epochs=1, size=56, start_from=cars["out"] / "model.pth", options=guided)
    assert "accuracy/top1" in fit(data, out, llm=Scripted(), **settings)
    assert read_tree(out / "concepts.csv").objects == ("apple pie", "waffles")
    key = "grounder.adapter.project.weight"
    assert torch.equal(weights(out)[key], weights(cars["out"])[key])


@pytest.mark.parametrize("change", ["neck.width=8", "adapter.depth=3"])
def test_a_start_that_does_not_fit_is_refused(cars, tmp_path, change):
    options = [*cars["options"], f"model.grounder.{change}"]
    with pytest.raises(UserError, match="does not fit this model"):
        fit(**cars | dict(out=tmp_path, options=options, start_from=cars["out"] / "model.pth"))


def test_keypoints_with_boxes_report_pointing_on_the_layouts_own_split(birds, tmp_path, guided):
    metrics = fit(birds, tmp_path, val=birds, epochs=1, size=56, options=guided)
    assert {"pointing", "accuracy/top1", "accuracy/answered", "accuracy/balanced"} <= {*metrics}
    assert runs.load_config(tmp_path / "config.py").test_dataloader.dataset.split == "test"


def test_faults_of_the_data_stop_it_before_any_model(tmp_path):
    data = write_cars(tmp_path / "cars")
    (data.parent / "JPEGImages" / "3.jpg").write_bytes(b"")
    with pytest.raises(UserError, match=r"3\.jpg"):
        fit(data, tmp_path / "out")
    assert [path.name for path in (tmp_path / "out").glob("[!.]*")] == ["contact_sheet.png"]


@pytest.mark.parametrize(
    ("classes", "out", "choices", "message"),
    [
        ("a", "out", {}, "nothing to learn"),
        ("ab", "food/out", {}, "Put --out elsewhere"),
        ("ab", "out", dict(size=8), "--size is 8"),
        ("ab", "out", dict(seed=-1), "--seed is -1"),
        ("ab", "out", dict(untrained=True, epochs=3), "trains nothing"),
    ],
)
def test_mistakes_are_named(tmp_path, classes, out, choices, message):
    with pytest.raises(UserError, match=message):
        fit(write_folders(tmp_path / "food", classes), tmp_path / out, **choices)


def test_format_and_split_reach_the_config(tmp_path, monkeypatch):
    def stop(out, settings, *_):
        raise UserError(repr(settings["train_dataloader"]["dataset"]))

    monkeypatch.setattr(fitting, "start_run", stop)
    for split in ("north", "south"):
        write_folders(tmp_path / "food" / split)
    tree = ConceptTree(Row(name, "crust") for name in ("apple pie", "waffles"))
    with pytest.raises(UserError, match=r"'split': 'south'.*'format': 'folders'"):
        fit(tmp_path / "food", tmp_path / "out", tree, format="folders", split="south")
    for split in ("train", "test"):
        write_folders(tmp_path / "inner", [f"{name}/{split}" for name in tree.objects])
    with pytest.raises(UserError, match=r"'split': 'all'.*'format': 'folders'"):
        fit(tmp_path / "inner", tmp_path / "out", tree, split="all")


def test_a_list_of_phrases_takes_its_classes_from_the_data(tmp_path, guided, capsys):
    data, out, phrases = write_folders(tmp_path / "food"), tmp_path / "out", tmp_path / "list.txt"
    phrases.write_text("a brown crust\nsquare pockets\n")
    assert "accuracy/top1" in fit(data, out, phrases, epochs=1, size=64, options=guided)
    printed = capsys.readouterr().out
    assert "warning" not in printed and "so the model is not calibrated" in printed
    assert read_tree(out / "concepts.csv").objects == ("apple pie", "waffles")


def test_a_draft_with_a_skipped_step_is_kept_and_reported(tmp_path, monkeypatch):
    def draft(names, llm, ids, skipped):
        skipped.append("grouping the crusts")
        return ConceptTree(Row(name, "crust", "brown") for name in names)

    monkeypatch.setattr(inputs, "draft_tree", draft)
    with pytest.raises(UserError, match=r"skipped steps.*grouping the crusts"):
        fit(write_folders(tmp_path / "food"), tmp_path / "out", llm=Scripted())
    assert read_tree(tmp_path / "out" / "concepts.csv").parts == ("crust",)


def test_each_object_of_a_scene_is_scored_and_shown_in_its_crop(tmp_path, guided, monkeypatch):
    data, out = write_scenes(tmp_path / "yards", photos=4), tmp_path / "out"
    report = fitting.report_scored

    def report_from_the_cache(*args):
        monkeypatch.setattr(PretrainedTower, "run", None)
        return report(*args)

    monkeypatch.setattr(fitting, "report_scored", report_from_the_cache)
    assert {"pred_all/seen", "accuracy/top1"} <= {
        *fit(data, out, epochs=1, size=56, options=guided)
    }
    entries = load(out / "explanations.json")
    assert sorted((one["box"], one["true_class"]) for one in entries) == [
        ([0, 3, 5, 8], "gate"),
        ([5, 3, 15, 13], "van"),
        ([15, 3, 20, 8], "van"),
    ]
    assert len({(one["image"], one["width"], one["height"]) for one in entries}) == 1
    small_van = next(one for one in entries if one["box"][0] == 15)
    assert all(14 <= concept["x"] < 21 for concept in small_van["concepts"])
    assert len(list(out.glob("overlays/*"))) == 3
    assert "true crops of their 3 objects" in run_folder.summary({}, out)


def test_without_calibration_the_same_maps_get_the_paper_s_head(tmp_path, guided):
    data, out = write_folders(tmp_path / "food"), tmp_path / "out"
    tree = ConceptTree([Row("apple pie", "crust", "brown"), Row("waffles", "crust", "square")])
    fit(data, out, tree, size=56, options=[*guided, "model.calibrate=False"])
    model = load_model(out / "model.pth")[0]
    assert model.grounder.neck.probe.names == ["crust"]
    assert isinstance(model.head, ConceptBottleneckHead) and model.head.layer.mean.all()
