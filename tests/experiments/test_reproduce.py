import csv
import shutil

import pytest

from oacbm_mm.apis import runs
from oacbm_mm.apis.reproduce import reproduce
from oacbm_mm.cli.main import main
from oacbm_mm.engine.building import build_data, build_model
from oacbm_mm.errors import UserError
from oacbm_mm.evaluation import tuning
from oacbm_mm.experiments.reproduce import scoring, store, tables, variants
from oacbm_mm.experiments.reproduce.store import Digests, Run
from oacbm_mm.models.text_encoders.phrases import alignment_phrases
from oacbm_mm.towers import VisionTower
from tests.damage import cut
from tests.datasets.miniatures import write_photo
from tests.engine import toy

pytestmark = pytest.mark.usefixtures("quick_runner", "quick_fits")


def read(path):
    """(section, method, setting, seed) to its figures by key."""
    rows = {}
    with path.open() as file:
        for *row, key, value, low, high in list(csv.reader(file))[1:]:
            rows.setdefault(tuple(row), {})[key] = float(value), float(low), float(high)
    return rows


def values(figures):
    return {key: value for key, (value, *_) in figures.items()}


def test_grounding_agrees_with_test_and_runs_nothing_twice(
    tiny_config, shapes, grounder_checkpoint, tmp_path, monkeypatch
):
    cfg = tiny_config("oacbm_adeparts.py", shapes)
    settings = dict(checkpoint=grounder_checkpoint, seeds=2, subset=8)
    text = reproduce("grounding", cfg, tmp_path, **settings)
    rows = read(tmp_path / "grounding.csv")
    for section in ("Concepts", "Part names only"):
        for method in ("CLIP", "DINO", "SC-CLIP", "SALF-CBM", "DOT-CBM"):
            assert {(section, method, way, "0") for way in ("own threshold", "our mask")} < {*rows}
    first, second = (rows["Concepts", "OA-CBM", "", seed] for seed in "01")
    expected = runs.test(cfg, grounder_checkpoint, work_dir=tmp_path)
    assert values(first) == pytest.approx(expected, abs=0.006) and first != second
    assert rows["Concepts", "DINO", "our mask", "0"]["object/IoU"] == first["object/IoU"]
    assert rows["Part names only", "OA-CBM", "", "0"] != first
    assert all(low <= high for row in rows.values() for _, low, high in row.values())
    assert text == (tmp_path / "grounding.md").read_text() and "±" in text.splitlines()[18]
    assert (tmp_path / "grounding.png").stat().st_size > 10_000

    monkeypatch.setattr(store, "build_model", lambda *_: pytest.fail("it built a model again"))
    monkeypatch.setattr(runs, "train", lambda *_, **__: pytest.fail("it trained again"))
    monkeypatch.setattr(scoring, "batches", lambda *_: pytest.fail("it scored again"))
    assert reproduce("grounding", cfg, tmp_path, **settings) == text


def test_classification(tiny_config, birds, classifier_checkpoint, tmp_path, capsys):
    cfg = tiny_config("oacbm_cub.py", birds)
    cfg.dump(config := tmp_path / "config.py")
    words = ["reproduce", "classification", "--config", str(config), "--out", str(tmp_path)]
    flags = ["--checkpoint", str(classifier_checkpoint), "--seeds", "1", "--subset", "4"]
    assert main(words + flags) == 0
    assert "| LaBo |" in capsys.readouterr().out
    rows = {key[1:3]: row for key, row in read(tmp_path / "classification.csv").items()}
    methods = {"LaBo", "SC-CBM", "SALF-CBM", "DOT-CBM", "OA-CBM", "Linear probe"}
    assert {method for method, _ in rows} == methods
    for readout in ("cls", "patch_guided"):
        cfg.model.head.readout = readout
        top1 = runs.test(cfg, classifier_checkpoint, work_dir=tmp_path)["accuracy/top1"]
        assert rows["OA-CBM", readout]["accuracy/top1"][0] == pytest.approx(top1, abs=0.006)
    papers = rows["OA-CBM", "patch, the paper's head"]
    assert papers["pointing"] == rows["OA-CBM", "patch"]["pointing"]
    assert papers["accuracy/answered"] == papers["accuracy/top1"]  # It calls nothing unknown.
    assert "pointing" in rows["OA-CBM", "patch"] and "pointing" not in rows["LaBo", ""]


def test_ablation_goes_on_after_a_kill(tiny_config, tiny_towers, shapes, tmp_path, monkeypatch):
    cfg = tiny_config("oacbm_adeparts.py", shapes)
    settings = dict(epochs=1, llama=str(tiny_towers["llama"]))
    few = "oacbm_mm.models.text_encoders.llama.alignment_phrases"
    monkeypatch.setattr(few, lambda tree, prompts, _: alignment_phrases(tree, prompts, 100))
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(scoring, "score_maps", lambda *_: 1 / 0)
        reproduce("ablation", cfg, tmp_path, **settings)
    (trained,) = tmp_path.glob("runs/full-*/training/epoch_1.pth")
    written = trained.stat().st_mtime_ns
    reproduce("ablation", cfg, tmp_path, **settings)
    assert trained.stat().st_mtime_ns == written
    rows = read(tmp_path / "ablation.csv")
    assert len({str(row) for row in rows.values()}) == 4


def test_a_cut_checkpoint_of_a_finished_training_is_made_again(tmp_path):
    def checkpoint():
        cfg = toy.config(tmp_path)
        return Run(tmp_path, "toy", cfg, Digests("a", "b"), runs.train_quietly).checkpoint

    before = toy.weights(checkpoint())
    cut(checkpoint())
    with pytest.warns(UserWarning, match="goes on from epoch_1.pth"):
        assert toy.weights(checkpoint()).equal(before)


def test_another_config_gets_other_runs(tiny_config, shapes, tmp_path):
    cfg, data = tiny_config("oacbm_adeparts.py", shapes), store.Digests("training", "test")
    folders = [
        store.Run(
            tmp_path, "x", variants.changed(cfg, {"model.what_scale": scale}), data, None
        ).folder
        for scale in (1, 1, 2)
    ]
    assert folders[0] == folders[1] != folders[2]


@pytest.mark.parametrize(("loader", "trainings"), [("test", 1), ("val", 2), ("train", 2)])
def test_changed_data_is_scored_again_and_trained_on_if_need_be(
    loader, trainings, tiny_config, shapes, tmp_path, monkeypatch
):
    cfg = tiny_config("oacbm_adeparts.py", shutil.copytree(shapes, tmp_path / "data"))
    trained, scored = [], []
    monkeypatch.setattr(runs, "train", lambda _, work_dir, **__: trained.append(1) or work_dir)
    monkeypatch.setattr(store, "is_whole", lambda _: True)
    monkeypatch.setattr(tables, "build_model", lambda *_: None)

    def score(*_):
        scored.append(1)
        return {"mask": {"object/IoU": [len(scored)] * 3}}

    def figure():
        reproduce("ablation", cfg, tmp_path, only=["full"])
        (row,) = read(tmp_path / "ablation.csv").values()
        return row["object/IoU"][0]

    monkeypatch.setattr(scoring, "score_maps", score)
    assert [figure(), figure()] == [1, 1]
    write_photo(build_data(cfg, f"{loader}_dataloader").get_data_info(0)["sample"].photo, (64, 64))
    assert (figure(), len(trained)) == (2, trainings)


def hold_an_object_out(cfg):
    name = build_data(cfg, "train_dataloader").tree.seen().objects[0]
    for loader in (cfg.train_dataloader, cfg.test_dataloader):
        loader.dataset.unseen_objects = [name]
    return name


def test_a_checkpoint_of_other_classes_is_refused(
    tiny_config, shapes, grounder_checkpoint, tmp_path
):
    hold_an_object_out(cfg := tiny_config("oacbm_adeparts.py", shapes))
    with pytest.raises(UserError, match="other classes or concepts"):
        reproduce("grounding", cfg, tmp_path, only=["ours"], checkpoint=grounder_checkpoint)


def test_objects_that_the_config_holds_out_are_scored_and_not_tuned_on(
    tiny_config, shapes, tmp_path, monkeypatch
):
    given, tune = [], tuning.tune
    monkeypatch.setattr(tables, "tune", lambda *args: given.append(args[1]) or tune(*args))
    cfg = tiny_config("oacbm_adeparts.py", shapes, {"model.grounder.mask_head": None})
    name = hold_an_object_out(cfg)
    assert "| CLIP" in reproduce("grounding", cfg, tmp_path, only=["clip"])
    assert [name in data.tree.objects for data in given] == [False, False]


def test_classification_takes_a_checkpoint_with_one_readout(tiny_config, shapes, tmp_path):
    cfg = tiny_config("oacbm_adeparts.py", shapes, {"model.calibrate": False})  # The linear head.
    checkpoint = runs.train(cfg, work_dir=tmp_path / "linear", validate=False)
    settings = dict(only=["ours"], checkpoint=checkpoint, seeds=1)
    reproduce("classification", cfg, tmp_path, **settings)
    assert [key[2] for key in read(tmp_path / "classification.csv")] == ["patch"]


def test_dino_keeps_its_tower_where_ours_has_none():
    cfg = runs.load_config("oacbm_mm::oacbm_partattrimagenet.py")
    cfg.model.grounder.backbone.guidance = None
    backbone = variants.baseline(cfg, "dino_adeparts").model.grounder.backbone
    assert backbone.guidance == "facebook/dinov2-with-registers-base"
    assert backbone.pretrained == cfg.model.grounder.backbone.pretrained


def test_a_baseline_names_an_object_as_ours_does():
    cfg = runs.load_config("oacbm_mm::oacbm_adeparts.py", {"model.masked_weight": 0.1})
    model = variants.baseline(cfg, "clip_adeparts").model
    assert (model.masked_weight, model.object_scale) == (0.1, cfg.model.object_scale)
    assert "masked_weight" not in variants.baseline(cfg, "labo_cub").model


@pytest.mark.parametrize(
    ("lacks", "left"), [({"mask_head": None}, "no_ca"), ({"neck.depth": 0}, "no_hc")]
)
def test_what_a_config_lacks_is_not_ablated(lacks, left, tiny_config):
    options = {f"model.grounder.{key}": value for key, value in lacks.items()}
    rows = variants.ablations(tiny_config("oacbm_adeparts.py", None, options), "llama")
    assert list(rows) == ["full", left, "llama"]


def test_each_row_of_the_paper_s_ablation_changes_one_stage(tiny_config):
    rows = variants.ablations(tiny_config("oacbm_adeparts_paper.py"), "unused")
    full = rows["full"][1].model.grounder
    changes = {
        key: {name for name, x in cfg.model.grounder.items() if x != full.get(name)}
        for key, (_, cfg) in rows.items()
    }
    assert changes == dict(
        full=set(),
        no_hc={"mask_head"},
        no_ca={"neck"},
        llama={"concept_encoder"},
    )
    assert rows["llama"][1].model.grounder.concept_encoder.type == "TowerTextEncoder"
    bare = store.build_model(rows["no_ca"][1], None).grounder.neck
    assert [name for name, _ in bare.named_parameters()] == ["log_scales"]


def test_tuning_reads_no_test_photo_and_no_unseen_concept(
    tiny_config, shapes, grounder_checkpoint, tmp_path, monkeypatch
):
    given, tune = [], tuning.tune
    monkeypatch.setattr(tables, "tune", lambda *args: given.append(args[1]) or tune(*args))
    cfg = tiny_config("oacbm_adeparts.py", shapes)
    reproduce("grounding", cfg, tmp_path, only=["clip"], checkpoint=grounder_checkpoint)
    assert len(given) == 2
    assert all(data.split == "train" and not data.tree.unseen.any() for data in given)


def test_tuning_keeps_the_better_setting(tiny_config, shapes, monkeypatch):
    cfg = tiny_config("baselines/clip_adeparts.py", shapes)
    model, data = build_model(cfg, None), build_data(cfg, "train_dataloader")

    def aim(model, *_):
        return -abs(model.grounder.centre - 0.3) - abs(model.grounder.scale - 90), 0.25

    monkeypatch.setattr(tuning, "_best_threshold", aim)
    chosen = tuning.tune(model, data, dict(centre=[0.3, 1.0], scale=[10, 90, 400]))
    assert chosen == dict(centre=0.3, scale=90, background_threshold=0.25)
    assert (model.grounder.centre, model.grounder.scale) == (0.3, 90)


@pytest.mark.parametrize(
    ("table", "config", "settings", "message"),
    [
        ("grounding", "oacbm_cub.py", {}, "no part masks"),
        ("classification", "oacbm_cub.py", dict(only=["lobo"]), "some of labo"),
        ("classification", "oacbm_cub.py", dict(seeds=0), "--seeds is 0"),
        ("classification", "baselines/labo_cub.py", {}, "trains no model of ours"),
        ("ablation", "oacbm_food3.py", {}, "nothing to ablate"),
        ("classification", "mixing/resnet_under_our_neck.py", dict(only=["probe"]), "stock"),
        ("speed", "oacbm_cub.py", {}, "one of grounding"),
    ],
)
def test_mistakes_are_refused_before_any_work(
    table, config, settings, message, tiny_config, birds, tmp_path, monkeypatch
):
    monkeypatch.setattr(VisionTower, "forward", lambda *_: pytest.fail("a tower ran"))
    with pytest.raises(UserError, match=message):
        reproduce(table, tiny_config(config, birds), tmp_path, **settings)
