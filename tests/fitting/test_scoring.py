"""`fit`'s score is `explain`'s, and its model keeps a proposer only where that helps."""

import json
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from oacbm_mm.apis import ConceptInferencer, runs
from oacbm_mm.apis.fit import fit
from oacbm_mm.cli.main import main
from oacbm_mm.errors import UserError
from oacbm_mm.explain.explanation import Explanation
from oacbm_mm.explain.object_search import ObjectSearch
from oacbm_mm.fitting import proposer_choice
from oacbm_mm.fitting.run_folder import summary
from tests.fitting.test_class_folders import TREE, save

pytestmark = pytest.mark.usefixtures("quick_runner")

SCORED = 12


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    root = tmp_path_factory.mktemp("private")
    for row in TREE.rows:
        save(root / "train" / row.object, [row.attribute] * 5)
        save(root / "val" / row.object, [row.attribute] * (SCORED // 3), seed=50)
    return root


@pytest.fixture
def run(data, probe_options, tmp_path):
    """Fits with the recipe's proposer, whose weights cannot be had."""
    options = {key: value for key, value in probe_options.items() if key != "model.proposer"}
    settings = dict(concepts=TREE, val=data / "val", size=56, options=options)
    return lambda **more: fit(data / "train", tmp_path / "out", **settings, **more)


@pytest.fixture
def answers(monkeypatch, data):
    """Sets which of the scored photos are answered rightly when read whole, and with a proposer."""
    photos = sorted(map(str, (data / "val").rglob("*.png")))

    def choose(whole, cropped):
        def answer(search, one, all_objects):
            on = search.is_on(all_objects)
            if on and cropped is None:
                return (yield from real(search, one, all_objects))
            truth = one.rule.classes.index(one.image.split("/")[-2])
            label = (truth + (photos.index(one.image) not in (cropped if on else whole))) % 3
            rule = replace(one.rule, bias=1e3 * np.eye(3)[label], threshold=None)
            return replace(one, rule=rule)

        monkeypatch.setattr(ObjectSearch, "plan", answer)

    real = ObjectSearch.plan
    return choose


@pytest.mark.parametrize(
    ("whole", "cropped", "kept", "reason"),
    [
        (range(6), range(12), True, "6 of 12 scored photos .* with a proposer 12"),
        (range(6), range(6), False, "mended 0"),
        (range(4), range(2, 10), False, "with a proposer 8, a gain within chance"),
        (range(10), range(12), False, "no gain could be told from chance"),
        (range(3), None, False, "weights could not be downloaded"),
    ],
)
def test_the_proposer_stays_only_for_a_clear_gain(
    run, answers, tmp_path, whole, cropped, kept, reason
):
    answers(whole, cropped)
    metrics, model = run(), tmp_path / "out/model.pth"
    assert (ConceptInferencer(model).model.proposer is not None) == kept
    assert metrics["accuracy/top1"] == pytest.approx(100 * len(cropped if kept else whole) / SCORED)
    assert re.search(reason, summary(metrics, tmp_path / "out"))


def test_the_comparison_takes_a_bounded_sample(run, answers, tmp_path, monkeypatch):
    monkeypatch.setattr(proposer_choice, "MAX_PHOTOS", 6)
    answers(range(4), None)  # Those are the photos of one class.
    assert "2 of 6 scored photos" in summary(run(), tmp_path / "out")


def test_the_scores_and_the_report_are_explain_s(run, data, tmp_path, monkeypatch):
    monkeypatch.setattr(runs, "test", None)  # A classifier needs no second pass.
    monkeypatch.setattr(Explanation, "unknown", property(lambda one: one.image.endswith("0.png")))
    metrics, out = run(), tmp_path / "out"
    words = ["--model", str(out / "model.pth"), "--out", str(tmp_path / "told")]
    assert main(["explain", str(data / "val"), *words]) == 0
    told = json.loads((tmp_path / "told/explanations.json").read_text())
    shown = json.loads((out / "explanations.json").read_text())
    shown = {str(data / "val" / one["image"]): one for one in shown}
    for one in told:
        assert shown[one["image"]]["logit"] == pytest.approx(one["logit"], abs=0.05)
    right = [one for one in told if f"/{one['prediction']}/" in one["image"]]
    answered = [one for one in right if not one["unknown"]]
    assert metrics["accuracy/top1"] == 100 * len(right) / SCORED
    assert metrics["accuracy/answered"] == 100 * len(answered) / SCORED < metrics["accuracy/top1"]
    for file in filter(Path.is_file, out.iterdir()):
        if file.name != "config.py":
            assert not any(str(one).encode() in file.read_bytes() for one in (data, out)), file


def test_an_edited_model_is_neither_scored_as_it_was_nor_replaced(run, tmp_path):
    metrics, model = run(), tmp_path / "out/model.pth"
    assert main(["edit", str(model), "--rename", "flax", "linen", "--out", str(model)]) == 0
    edited = model.read_bytes()
    with pytest.raises(UserError, match=r"model\.pth was written by `oacbm edit`.*--force"):
        run()
    assert model.read_bytes() == edited
    assert run(force=True) == metrics and "flax" in ConceptInferencer(model).tree.objects

    (tmp_path / "out/metrics.json").write_text(mine := '{\n "accuracy/top1": 1.0\n}\n')
    with pytest.raises(UserError, match=r"metrics\.json was changed"):
        run()
    assert (tmp_path / "out/metrics.json").read_text() == mine
