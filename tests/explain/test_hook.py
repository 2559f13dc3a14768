from types import SimpleNamespace
from unittest.mock import Mock

import pytest
import torch
from mmengine.structures import BaseDataElement, PixelData
from mmengine.visualization import Visualizer
from PIL import Image

from oacbm_mm.concepts.tree import ConceptTree, Row
from oacbm_mm.errors import UserError
from oacbm_mm.explain import visualizer
from oacbm_mm.explain.hook import ConceptVisualizationHook

TREE = ConceptTree([Row("car", "body", "red"), Row("van", "wheel", "black")])


@pytest.fixture
def runner():
    evaluator = SimpleNamespace(dataset_meta={"tree": TREE})
    return Mock(iter=7, val_evaluator=evaluator, test_evaluator=evaluator)


@pytest.fixture
def segmented(tmp_path):
    Image.new("RGB", (6, 4), "red").save(tmp_path / "photo.png")

    def make(name):
        labels = torch.arange(24).reshape(1, 4, 6) % 3
        sample = BaseDataElement(metainfo={"name": name, "img_path": str(tmp_path / "photo.png")})
        sample.gt_sem_seg = PixelData(data=labels)
        sample.pred_object_mask = PixelData(data=labels < 2)
        protocols = ("pred_all", "pred_obj", "oracle_all", "oracle_obj")
        sample.pred_concepts = PixelData(**dict.fromkeys(protocols, labels.int()))
        return sample

    return make


def test_every_second_photo_is_saved_under_its_name(runner, segmented, tmp_path, monkeypatch):
    monkeypatch.setattr(visualizer, "draw_overlay", Mock(wraps=visualizer.draw_overlay))
    drawer = ConceptVisualizationHook(draw=True, out_dir=tmp_path / "out", interval=2)
    drawer.after_test_iter(runner, 0, None, [segmented("x/a.1")])
    drawer.after_test_iter(runner, 1, None, [segmented("b"), segmented("y/a.1")])
    saved = sorted(path.relative_to(tmp_path).as_posix() for path in tmp_path.rglob("*.jpg"))
    assert saved == ["out/x/a.1.jpg", "out/y/a.1.jpg"]
    assert list(visualizer.draw_overlay.call_args.args[1]) == ["truth", *visualizer._SHOWN]
    assert not runner.visualizer.mock_calls


def test_no_overlay_replaces_its_photo(runner, segmented, tmp_path):
    sample, drawer = segmented("photo"), ConceptVisualizationHook(draw=True, out_dir=tmp_path)
    sample.set_metainfo({"img_path": str((tmp_path / "photo.png").rename(tmp_path / "photo.jpg"))})
    with pytest.raises(UserError, match="another --show-dir"):
        drawer.after_test_iter(runner, 0, None, [sample])


def test_without_a_folder_pictures_reach_the_backends(runner, segmented, tmp_path):
    backends = [{"type": "LocalVisBackend"}]
    runner.visualizer = Visualizer(vis_backends=backends, save_dir=str(tmp_path / "vis"))
    ConceptVisualizationHook(draw=True).after_val_iter(runner, 0, None, [segmented("x/a")])
    assert [path.name for path in (tmp_path / "vis").rglob("*.png")] == ["val_x%2Fa_7.png"]


def test_nothing_is_drawn_by_default_or_in_training(runner, segmented):
    ConceptVisualizationHook().after_test_iter(runner, 0, None, [segmented("a")])
    ConceptVisualizationHook(draw=True).after_train_iter(runner, 0, None, {"loss": 1.0})
    assert not runner.visualizer.mock_calls


def test_a_classified_photo_with_no_file_is_shown_with_its_classes(runner, monkeypatch):
    monkeypatch.setattr(visualizer, "draw_points", Mock(wraps=visualizer.draw_points))
    sample = BaseDataElement(
        metainfo={"name": "5", "ori_shape": (4, 6)},
        pred_label=torch.tensor([1]),
        gt_label=torch.tensor([0]),
        pred_points=torch.ones(2, 2),
        gt_points=torch.tensor([[1.0, 2.0, 3.0]]),
    )
    batch = {"inputs": [torch.zeros(3, 8, 8, dtype=torch.uint8)]}
    ConceptVisualizationHook(True, True, 2).after_test_iter(runner, 0, batch, [sample])
    photo, caption = visualizer.draw_points.call_args.args[:2]
    assert (photo.size, caption) == ((6, 4), "predicted: van\ntruth: car")
    assert runner.visualizer.show.call_args.kwargs == {"win_name": "5", "wait_time": 2}
