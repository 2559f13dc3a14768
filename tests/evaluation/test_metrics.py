import csv
import pickle

import numpy as np
import pytest
import torch
from mmengine.evaluator import Evaluator
from mmengine.structures import BaseDataElement, PixelData
from PIL import Image

from oacbm_mm.concepts.tree import ConceptTree, Row
from oacbm_mm.datasets.readers import PartSegDataset
from oacbm_mm.datasets.shapes import draw_dataset
from oacbm_mm.datasets.transforms import LoadConceptAnnotations, LoadPhoto, PackConceptInputs
from oacbm_mm.errors import UserError
from oacbm_mm.evaluation import ConceptAccuracy, HIoUMetric, PointingMetric
from oacbm_mm.evaluation.tables import summary_table

TREE = ConceptTree(
    [
        Row("car", "body", "red"),
        Row("van", "body", "=1+1"),
        Row("bus", "body", "黄色, long", split="unseen"),
    ]
)


def row(*facets, dtype=torch.int64):
    return torch.tensor(facets, dtype=dtype)[:, None]


def photo(truth, name="a", **maps):
    sample = BaseDataElement(metainfo={"name": name, "img_path": f"{name}.jpg"})
    sample.gt_sem_seg = PixelData(data=truth)
    sample.pred_concepts = PixelData(**{key: value.int() for key, value in maps.items()})
    return sample


def evaluate(metric, samples, tree=TREE, size=None):
    evaluator = Evaluator([metric])
    evaluator.dataset_meta = {"tree": tree}
    evaluator.process(samples)
    assert len(metric.results) == len(samples)
    return evaluator.evaluate(size or len(samples))


def example():
    truth = row([0, 0, 2, 2, 3, -1])
    sample = photo(truth, pred_all=row([0, 3, 2, 2, 0, 1]), oracle_obj=truth.clamp(min=0))
    sample.gt_object_mask = PixelData(data=row([1, 1, 1, 1, 0, -1]))
    sample.pred_object_mask = PixelData(data=row([1, 0, 1, 1, 1, 1], dtype=torch.bool))
    return sample


def test_the_keys_and_values_of_the_contract():
    metrics = evaluate(HIoUMetric(), [example()])
    assert metrics == pytest.approx(
        {"pred_all/hIoU": 50, "pred_all/seen": 100 / 3, "pred_all/unseen": 100}
        | {"oracle_obj/hIoU": 100, "oracle_obj/seen": 100, "oracle_obj/unseen": 100}
        | {"object/IoU": 60}
    )
    assert {type(value) for value in metrics.values()} == {float}


def test_leniency_only_adds_keys():
    strict = evaluate(HIoUMetric(), [example()])
    both = evaluate(HIoUMetric(lenient=["ignore_background", "skip_zero"]), [example()])
    assert strict.items() < both.items()
    assert both["pred_all/ignore_background/seen"] == 50
    with pytest.raises(UserError, match="skip_zero"):
        HIoUMetric(lenient="zero")


def test_distributed_padding_is_trimmed():
    padding = photo(row([0, 2]), pred_all=row([1, 1]))
    padded = evaluate(HIoUMetric(), [example(), BaseDataElement(), padding], size=2)
    assert padded == evaluate(HIoUMetric(), [example()])


def test_a_stock_segmentor_is_scored_as_pred_all():
    sample = {"gt_sem_seg": {"data": row([0, 0])}, "pred_sem_seg": {"data": row([0, 3])}}
    assert evaluate(HIoUMetric(), [sample]) == {"pred_all/seen": 50}


def test_ten_thousand_concepts_neither_wrap_nor_fill_memory(tmp_path):
    tree = ConceptTree(Row("thing", f"part {n}") for n in range(10_000))
    labels = row([255, 256, 9999, 10_000])
    samples = [photo(labels, name, pred_all=labels) for name in ("x/é 1.5", "y/é 1.5")]
    metric = HIoUMetric(tmp_path)
    metric.dataset_meta = {"tree": tree}
    metric.process(None, [sample.to_dict() for sample in samples])
    assert len(pickle.dumps(metric.results[0])) < 1000
    assert metric.evaluate(2) == {"pred_all/seen": 100}
    for folder in "xy":
        saved = np.asarray(Image.open(tmp_path / "pred_all" / folder / "é 1.5.png"))
        assert saved.dtype == np.uint16
        assert saved.tolist() == [[255, 256, 9999, 10_000]]


def test_facets_pool_their_concepts_and_get_safe_folders(tmp_path):
    facets = ["colour", "../..", "Colour"]
    tree = ConceptTree(Row("car", "body", f"kind {n}", facet) for n, facet in enumerate(facets))
    sample = photo(row([0, 0], [1, -1], [2, 2]), pred_all=row([0, 3], [1, 1], [3, 3]))
    assert evaluate(HIoUMetric(tmp_path / "out"), [sample], tree) == {"pred_all/seen": 50}
    saved = {
        path.relative_to(tmp_path).as_posix(): np.asarray(Image.open(path)).tolist()
        for path in tmp_path.rglob("*.png")
    }
    assert saved == {
        "out/pred_all/colour/a.png": [[0, 3]],
        "out/pred_all/_____/a.png": [[1, 1]],
        "out/pred_all/Colour.2/a.png": [[3, 3]],
    }


def test_a_name_cannot_leave_the_output_folder(tmp_path):
    for name in ("../../a", str(tmp_path / "a")):
        with pytest.raises(UserError, match="leads out of"):
            evaluate(HIoUMetric(tmp_path / "out"), [photo(row([0]), name, pred_all=row([0]))])
    assert not list(tmp_path.rglob("*.png"))


def test_the_concept_table_is_safe_in_a_spreadsheet(tmp_path):
    evaluate(HIoUMetric(tmp_path), [example()])
    with (tmp_path / "per_concept.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = [(r["attribute"], r["split"], r["pred_all"]) for r in csv.DictReader(file)]
    assert rows == [
        ("red", "seen", "33.3333"),
        ("'=1+1", "seen", ""),
        ("黄色, long", "unseen", "100.0000"),
    ]


def test_resized_labels_name_the_photo_and_the_fix():
    with pytest.raises(UserError, match=r"a\.jpg.*annotations=False"):
        evaluate(HIoUMetric(), [photo(row([0, 0]), pred_all=row([0, 0, 0]))])


def test_accuracy_counts_only_seen_objects():
    pairs = [(0, 0), (1, 0), (1, 1), (1, 1), (2, 0)]
    samples = [{"gt_label": torch.tensor([t]), "pred_label": torch.tensor([p])} for t, p in pairs]
    samples[0]["pred_unknown"] = True
    assert evaluate(ConceptAccuracy(), samples) == {"accuracy/top1": 75, "accuracy/answered": 50}
    assert evaluate(ConceptAccuracy(), samples, tree=None)["accuracy/top1"] == 60
    assert evaluate(ConceptAccuracy(), [{"gt_label": torch.tensor([0])}]) == {}


def test_pointing_pools_visible_parts_and_takes_either_of_a_pair():
    def sample(*points):
        return {
            "pred_points": torch.tensor([[10, 10], [50, 50], [90, 90]], dtype=torch.bfloat16),
            "gt_points": torch.tensor(points).reshape(-1, 3).float(),
            "gt_box": torch.tensor([20.0, 30.0, 70.0, 130.0]),
        }

    on_the_limit, too_far, far_twin, near_twin = (0, 16, 18), (2, 98, 98), (1, 0, 0), (1, 52, 50)
    samples = [sample(on_the_limit, far_twin, near_twin, too_far), sample(near_twin, near_twin)]
    assert evaluate(PointingMetric(), [*samples, sample(), {}]) == {"pointing": 75}
    assert evaluate(PointingMetric(), [sample()]) == {}


def test_the_summary_table():
    metrics = {"oracle_obj/seen": 61.26, "object/IoU": 70.0}
    metrics |= {"pred_all/hIoU": 15.0, "pred_all/seen": 30.0, "pred_all/unseen": 10.0}
    lines = [line.replace("|", " ").split() for line in summary_table(metrics).splitlines()]
    assert [line for line in lines if len(line) > 1] == [
        ["protocol", "hIoU", "seen", "unseen"],
        ["pred_all", "15.0", "30.0", "10.0"],
        ["oracle_obj", "-", "61.3", "-"],
        ["object/IoU:", "70.0"],
    ]
    assert summary_table({"pointing": 91.0}) == "pointing: 91.0"


def test_the_truth_of_a_real_data_set_scores_100(tmp_path):
    pipeline = [LoadPhoto(), LoadConceptAnnotations(), PackConceptInputs(task="seg")]
    root = draw_dataset(tmp_path / "data", train=0, val=10, size=64)
    dataset = PartSegDataset(root, "val", pipeline=pipeline, test_mode=True)
    samples = [dataset[index]["data_samples"] for index in range(len(dataset))]
    for sample in samples:
        sample.pred_concepts = PixelData(pred_all=sample.gt_sem_seg.data.int())
        sample.pred_object_mask = PixelData(data=sample.gt_object_mask.data.bool())
    metrics = evaluate(HIoUMetric(tmp_path / "out"), samples, dataset.metainfo["tree"])
    assert metrics == dict.fromkeys(
        ["pred_all/hIoU", "pred_all/seen", "pred_all/unseen", "object/IoU"], 100
    )
    assert len(list((tmp_path / "out/pred_all").iterdir())) == 10
