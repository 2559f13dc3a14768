"""Upstream's own inference APIs, hooks and scripts, on our configs and checkpoints."""

import runpy
import shutil
import sys
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

import oacbm_mm  # isort: skip  mmseg imports only after it.

import mmcv
import mmpretrain
import mmseg
import numpy as np
import pytest
import torch
from mmengine.config import Config
from mmengine.dataset import pseudo_collate
from mmengine.registry import DATASETS, DefaultScope
from mmengine.runner import CheckpointLoader
from mmengine.structures import PixelData
from mmpretrain import ImageClassificationInferencer, get_model
from mmseg.apis import MMSegInferencer, inference_model, init_model, show_result_pyplot
from mmseg.structures import SegDataSample
from mmseg.visualization import SegLocalVisualizer
from PIL import Image

from oacbm_mm.apis import ConceptInferencer
from oacbm_mm.concepts import ConceptTree, Row
from oacbm_mm.concepts.palette import palette
from oacbm_mm.errors import UserError
from oacbm_mm.explain import visualizer
from oacbm_mm.models.checkpoints import load_model

pytestmark = pytest.mark.filterwarnings("ignore:Failed to add .*LocalVisBackend")

RELEASE = Path(__file__).parents[1] / "release" / "892a372"
SLIM = "models/factorised.py", "models/factorised.pth"
FIT = "runs/fit/config.py", "runs/fit/training/epoch_1.pth"
BIRDS = "models/keypoints.py", "models/keypoints.pth"
PHOTOS = ["shapes/images/val/car_0.JPEG", "shapes/images/val/house_2.JPEG"]
FACETS = ConceptTree(
    Row("car", part, attribute, facet=facet)
    for part in ("body", "wheel")
    for facet, attribute in (("colour", "red"), ("shape", "round"))
)


@pytest.fixture(autouse=True)
def _in_release(tmp_path, monkeypatch, quick_runner):
    monkeypatch.chdir(shutil.copytree(RELEASE, tmp_path / "release"))
    config = Path(FIT[0])
    config.write_text(config.read_text().replace("/tmp/release/", ""))
    birds = Config.fromfile(BIRDS[0])  # The changelog's upgrade steps.
    birds.model.head = dict(type="ConceptBottleneckHead")
    del birds.model.grounder.attributes["dropout"]
    birds.dump(BIRDS[0])
    monkeypatch.setattr(DefaultScope, "_instance_dict", DefaultScope._instance_dict.copy())


@pytest.fixture(params=["slim", "fit", "trained"])
def files(request, tiny_config, shapes):
    """A config and a checkpoint: two of the first release, and one that is trained here."""
    if request.param != "trained":
        return SLIM if request.param == "slim" else FIT
    tiny_config("oacbm_adeparts.py", shapes).dump("tiny.py")
    return "tiny.py", str(request.getfixturevalue("grounder_checkpoint"))


def our_way(config, checkpoint):
    """The data set's metainfo, and two of its photos with what our own test loop makes of them."""
    cfg = Config.fromfile(config)
    with DefaultScope.overwrite_default_scope(cfg.default_scope):
        data = DATASETS.build(cfg.test_dataloader.dataset)
    model, _ = load_model(checkpoint, cache=True)
    with torch.no_grad():
        samples = [model.test_step(pseudo_collate([data[n]]))[0] for n in (0, 1)]
    return data.metainfo, [sample.img_path for sample in samples], samples


def labels(sample):
    return sample.pred_sem_seg.data.numpy()


def painted(maps, colours):
    return np.array(colours)[np.concatenate(maps)]


def test_init_model_predicts_names_and_draws_as_we_do(files):
    meta, paths, ours = our_way(*files)
    model = init_model(*files, device="cpu")
    assert model.dataset_meta == {"classes": meta["classes"], "palette": meta["palette"]}
    assert len(np.unique([labels(one) for one in ours])) > 1
    # An array comes first, since upstream would leave the pipeline unfit for paths.
    for photos in ([mmcv.imread(path) for path in paths], paths, [*map(Path, paths)]):
        for result, expected in zip(inference_model(model, photos), ours, strict=True):
            assert np.array_equal(labels(result), labels(expected))
            assert torch.allclose(result.concept_scores, expected.concept_scores, atol=1e-5)
    result = inference_model(model, paths[0])
    picture = show_result_pyplot(model, paths[0], result, 1.0, show=False, with_labels=False)
    assert np.array_equal(picture, painted(labels(ours[0]), meta["palette"]))


def test_mmsegs_inferencer_predicts_and_draws_as_we_do(files):
    meta, paths, ours = our_way(*files)
    inferencer, photos = MMSegInferencer(*files, device="cpu"), [paths[0], mmcv.imread(paths[1])]
    results = inferencer(photos, out_dir="out", return_vis=True, opacity=1.0, with_labels=False)
    assert inferencer.visualizer.dataset_meta["classes"] == meta["classes"]
    for number, expected in enumerate(map(labels, ours)):
        assert np.array_equal(results["predictions"][number], expected[0])
        assert np.array_equal(Image.open(f"out/pred/{number:08}_pred.png"), expected[0])
        assert np.array_equal(results["visualization"][number], painted(expected, meta["palette"]))
    assert len([*Path("out/vis").iterdir()]) == 2


@pytest.mark.parametrize("kind", ["Visualizer", "SegLocalVisualizer"])
def test_each_facet_of_a_new_tree_is_drawn_in_a_row(kind):
    cfg = Config.fromfile(SLIM[0])
    cfg.visualizer.type = kind
    inferencer = MMSegInferencer(cfg, SLIM[1], device="cpu")
    (model := inferencer.model).set_vocabulary(FACETS)
    assert model.dataset_meta["classes"] == (*(c.name for c in FACETS.concepts), "background")
    result = inferencer(PHOTOS[0], return_datasamples=True)
    expected = painted(labels(result), palette(5))
    assert len(labels(result)) == 2 and not np.array_equal(*labels(result))
    with pytest.warns(UserWarning, match="only the first of .'colour', 'shape'"):
        results = inferencer(PHOTOS[0], return_vis=True, opacity=1.0, with_labels=False)
    assert np.array_equal(results["visualization"], expected)
    named = show_result_pyplot(model, PHOTOS[0], result, 1.0, show=False)
    assert 0.5 < (named == expected).all(axis=2).mean() < 1


def test_labels_that_no_png_can_hold_are_warned_of():
    inferencer = MMSegInferencer(*SLIM, device="cpu")
    inferencer.model.set_vocabulary(ConceptTree(Row("car", "body", f"a{n}") for n in range(256)))
    with pytest.warns(UserWarning, match="labels over 255"):
        inferencer(PHOTOS[0], out_dir="out")


def test_mmseg_does_not_name_ignored_pixels():
    stock, sample = SegLocalVisualizer(alpha=1.0), SegDataSample()
    stock.set_dataset_meta(["a", "b"], [[255, 0, 0], [0, 255, 0]])
    sample.gt_sem_seg = PixelData(data=torch.full((1, 32, 32), -1))
    stock.add_datasample("photo", np.zeros((32, 32, 3), np.uint8), sample)
    assert not stock.get_image().any()


@pytest.mark.parametrize("pair", [SLIM, FIT, BIRDS])
def test_mmpretrain_names_the_object_with_our_probability(pair, monkeypatch):
    monkeypatch.setattr(visualizer, "draw_points", Mock(wraps=visualizer.draw_points))
    meta, paths, ours = our_way(*pair)
    inferencer = ImageClassificationInferencer(*pair, device="cpu")
    results = inferencer([mmcv.imread(paths[1]), paths[0]], show_dir="out", resize=100)[::-1]
    results.append(mmpretrain.inference_model(get_model(*pair), paths[0]))
    for result, expected in zip(results, [*ours, ours[0]], strict=True):
        assert result["pred_class"] == meta["tree"].objects[expected.pred_label]
        assert result["pred_scores"] == pytest.approx(expected.pred_score.numpy(), abs=1e-5)
    name, score = results[0]["pred_class"], results[0]["pred_score"]
    assert name == ConceptInferencer(pair[1])(paths[0])[0].to_json()["prediction"]
    _, caption, parts, points, _ = visualizer.draw_points.call_args.args
    assert (caption, parts) == (f"predicted: {name} ({score:.2f})", meta["tree"].parts)
    assert np.allclose(points, ours[0].pred_points)
    assert min(Image.open(f"out/{Path(paths[0]).stem}.png").size) == 100


def test_a_work_folders_config_with_no_test_loader_uses_its_test_pipeline():
    _, paths, ours = our_way(*SLIM)
    cfg = Config.fromfile(SLIM[0])
    cfg.test_pipeline = cfg.test_dataloader.dataset.pipeline
    cfg.test_dataloader = cfg.val_dataloader = None
    (result,) = ImageClassificationInferencer(cfg, SLIM[1])(paths[0], return_datasamples=True)
    assert np.array_equal(labels(result), labels(ours[0]))


def run_upstreams_test_script(files, monkeypatch, *options):
    script = Path(mmseg.__file__).parent / ".mim" / "tools" / "test.py"
    options = "test_dataloader.dataset.indices=1", f"visualizer.name={Path.cwd()}", *options
    monkeypatch.setattr(sys, "argv", ["", *files, "--work-dir", "out", "--cfg-options", *options])
    monkeypatch.setenv("LOCAL_RANK", "0")
    runpy.run_path(str(script), run_name="__main__")
    (picture,) = Path("out").rglob("*.png")
    return np.array(Image.open(picture))


def stock_hook(**settings):
    return [f"default_hooks.visualization.{key}={value}" for key, value in settings.items()]


def test_mmsegs_hook_draws_our_panels_or_stock_overlays(monkeypatch):
    meta, paths, (sample, _) = our_way(*SLIM)
    hook = stock_hook(type="SegVisualizationHook", draw=True, interval=1)
    picture = run_upstreams_test_script(SLIM, monkeypatch, *hook)
    panels = {"truth": sample.gt_sem_seg.data.numpy()}
    panels |= {name: sample.pred_concepts.get(name).numpy() for name in visualizer._SHOWN}
    photo, mask = Image.open(paths[0]), sample.pred_object_mask.data.numpy()
    assert np.array_equal(picture, visualizer.draw_overlay(photo, panels, meta["tree"], mask))
    shutil.rmtree("out")
    stock = "visualizer.type=SegLocalVisualizer", "visualizer.alpha=1.0"
    picture = run_upstreams_test_script(SLIM, monkeypatch, *hook, *stock)
    expected = painted([np.hstack([panels["truth"][0], labels(sample)[0]])], meta["palette"])
    assert (picture == expected).all(axis=2).mean() > 0.5  # Names cover the rest.


def test_mmpretrains_hook_draws_the_object_of_a_model_trained_on_masks(monkeypatch):
    monkeypatch.setattr(visualizer, "draw_points", Mock(wraps=visualizer.draw_points))
    meta, _, (sample, _) = our_way(*SLIM)
    hook = stock_hook(type="mmpretrain.VisualizationHook", enable=True)
    picture = run_upstreams_test_script(SLIM, monkeypatch, *hook)
    drawn, objects = visualizer.draw_points.call_args.args, meta["tree"].objects
    said = f"predicted: {objects[sample.pred_label]} ({sample.pred_score.max():.2f})"
    assert drawn[1] == f"{said}\ntruth: {objects[sample.gt_label]}"
    assert np.array_equal(picture, visualizer.draw_points(*drawn))


def test_a_shipped_model_loads_by_name():
    saved = CheckpointLoader.load_checkpoint("oacbm_mm::adeparts", "cpu")["state_dict"]
    file = torch.load(Path(oacbm_mm.__file__).parent / "assets/models/adeparts.pth")["state_dict"]
    assert saved.keys() == file.keys() and all(torch.equal(saved[key], file[key]) for key in file)


def test_a_setting_comes_from_the_config_or_else_from_the_checkpoint():
    options = {"model.what_scale": 30.0}  # Today's default, which the checkpoint does not have.
    model = init_model(*SLIM, device="cpu", cfg_options=options)
    assert (model.what_scale, model.what_pooling, model.grounder.mask_head.ramp) == (30, 0.75, 0)


def test_mistakes_are_named():
    copy = Path("runs/fit/training/config.py")  # It imports a module that only 0.1.0 has.
    copy.write_text(copy.read_text().replace("'oacbm_mm.apis.completion',", ""))
    with pytest.raises(UserError, match="no test_dataloader"):
        MMSegInferencer(str(copy), FIT[1], device="cpu")
    with pytest.raises(UserError, match="cannot classify"):
        ImageClassificationInferencer(*SLIM, head=None)
    with pytest.raises(UserError, match="takes no pretrained"):
        get_model(Config({"model": {"type": "OACBMSegmentor", "pretrained": "a.pth"}}))
    saved = torch.load(SLIM[1])
    saved["meta"]["oacbm"]["towers"][0]["digest"] = "another"
    torch.save(saved, "other.pth")
    with pytest.raises(UserError, match="trained on other weights"):
        init_model(SLIM[0], "other.pth", device="cpu")


def test_a_stock_model_and_pipeline_pass_through():
    steps = [{"type": "LoadImageFromFile"}, {"type": "PackSegInputs"}]
    cfg = Config({"model": {"type": "EncoderDecoder"}, "test_pipeline": steps})
    init_model(*SLIM, device="cpu")
    model = SimpleNamespace(cfg=cfg, test_step=lambda batch: batch["inputs"])
    assert np.array_equal(
        inference_model(model, PHOTOS[0]).permute(1, 2, 0), mmcv.imread(PHOTOS[0])
    )
