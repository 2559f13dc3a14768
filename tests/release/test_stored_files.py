"""Files that earlier releases wrote open, and give their scores and classes. See README.md."""

import json
import re
import shutil
import subprocess
from hashlib import sha256
from pathlib import Path

import numpy as np
import pytest

from oacbm_mm.apis import ConceptInferencer
from oacbm_mm.apis.fit import fit
from oacbm_mm.apis.runs import load_config, train
from oacbm_mm.concepts import read_tree
from oacbm_mm.errors import UserError
from tests.release import answers

HERE = Path(__file__).parent
RELEASES = FIRST, SECOND = "892a372", "ba375c9"
UNFINISHED = "runs/fit/training/epoch_1.pth"


def read(path):
    return json.loads(Path(path).read_bytes())


def models_with(key):
    """The release, file and record of each tiny model whose record has `key`."""
    return [
        pytest.param(release, f"models/{file.stem}.pth", then, id=f"{release}-{file.stem}")
        for release in RELEASES
        for file in sorted(HERE.glob(f"{release}/models/*.json"))
        if key in (then := read(file))
    ]


CASES = [
    pytest.param(*model.values[:2], case, id=f"{model.id}-{number}")
    for model in models_with("cases")
    for number, case in enumerate(model.values[2]["cases"])
]


@pytest.fixture
def enter(tmp_path, monkeypatch, quick_runner):
    """Moves into a copy of a release's folder. All share the first one's towers and drawings."""

    def copy(release):
        for shared in ("towers", "shapes"):
            shutil.copytree(HERE / FIRST / shared, tmp_path / shared)
        unused = shutil.ignore_patterns("real", "birds")
        monkeypatch.chdir(
            shutil.copytree(HERE / release, tmp_path, ignore=unused, dirs_exist_ok=True)
        )

    return copy


def assert_same(now, then, tolerance=5e-5):
    for key in ("concepts", "prediction", "label"):
        assert now[key] == then[key]
    for key in ("scores", "logit", "logits"):
        assert now[key] == pytest.approx(then[key], abs=tolerance), key


@pytest.mark.parametrize(("release", "model", "case"), CASES)
def test_a_checkpoint_gives_its_scores_and_classes(release, model, case, enter):
    enter(release)
    now = answers.answer(model, **case["ask"])
    if case["ask"].get("other_tree"):  # New words are now read against the tree of training.
        assert now["concepts"] == case["answer"]["concepts"] and np.isfinite(now["scores"]).all()
    else:
        assert_same(now, case["answer"])


@pytest.mark.parametrize(("release", "model", "then"), models_with("tree"))
def test_a_checkpoint_holds_its_tree(release, model, then, enter):
    enter(release)
    assert answers.rows(ConceptInferencer(model).tree) == then["tree"]


@pytest.mark.parametrize(("release", "model", "then"), models_with("metrics"))
def test_a_config_and_its_checkpoint_give_their_metrics(release, model, then, enter):
    enter(release)
    now = answers.metrics(then["config"], model)
    assert {key: now[key] for key in then["metrics"]} == pytest.approx(then["metrics"], abs=0.1)


def test_an_older_checkpoint_gets_the_operating_point_that_needs_no_photos(enter):
    enter(SECOND)
    model = ConceptInferencer("models/probes.pth")
    model.set_sensitivity({model.tree.objects[0]: 60})
    assert model.operating_point().classes[0].reached.sensitivity >= 60
    with pytest.raises(UserError, match="Fit it again"):
        model.set_reject(5)
    assert model.head.rule(model.tree).threshold
    model.set_reject(0)
    assert model.head.rule(model.tree).threshold is None
    with pytest.raises(UserError, match="Fit it again"):
        ConceptInferencer("models/paper.pth").set_sensitivity({"car": 60})


def test_our_head_in_a_stock_classifier_gives_its_probabilities(enter):
    enter(SECOND)
    now = answers.probabilities("models/stock.py", "models/stock.pth")
    np.testing.assert_allclose(now, read("models/stock.json")["probabilities"], atol=5e-5)


@pytest.mark.parametrize("suffix", ["csv", "json", "yaml"])
def test_a_tree_file_gives_its_rows(suffix):
    folder = HERE / SECOND / "trees"
    assert answers.rows(read_tree(folder / f"tree.{suffix}")) == read(folder / "rows.json")


def test_taught_labels_give_their_tree_and_each_kind_of_answer_counts(enter):
    enter(SECOND)
    whole = Path("taught/labels.json").read_text()

    def scores(out, blank=lambda _: {}):
        content = json.loads(whole)
        content["annotations"] = [one | blank(one) for one in content["annotations"]]
        Path("taught/labels.json").write_text(json.dumps(content))
        fit("folders/train", out, labels="taught/labels.json", size=56, options=answers.TINY_TOWERS)
        now = answers.answer(f"{out}/model.pth", "shapes/images/val/car_0.JPEG")
        return pytest.approx([*now["scores"], now["logit"]], abs=1e-4)

    with_all = scores("whole").expected
    tree = ConceptInferencer("whole/model.pth").tree
    assert answers.rows(tree) == read("models/marks.json")["tree"]
    assert scores("again") == with_all
    assert scores("no_clicks", lambda one: {"keypoints": [0] * len(one["keypoints"])}) != with_all
    assert scores("no_absent_parts", lambda _: {"absent": []}) != with_all
    assert scores("no_answers", lambda _: {"concepts": []}) != with_all


@pytest.fixture(params=RELEASES)
def killed_fit(request, enter):
    """A run of `fit` that was killed in its second epoch, as if it had been made in this folder."""
    enter(request.param)
    run = Path("runs/fit")
    made_in = re.search(r"concepts='(.*)/runs/fit/", (run / "config.py").read_text())[1]
    for name in ("config.py", "run.json", "training/config.py", "training/last_checkpoint"):
        (run / name).write_text((run / name).read_text().replace(made_in, str(Path.cwd())))
    config = (run / "config.py").read_bytes()
    digest = {  # As each release took it, to tell whether the config was edited.
        FIRST: sha256(sha256(config).digest()).hexdigest(),
        SECOND: sha256(len(config).to_bytes(8, "little") + config).hexdigest()[:32],
    }[request.param]
    (run / "run.json").write_text(json.dumps(read(run / "run.json") | {"config": digest}))
    return run


def assert_one_line_on_the_release(error):
    message = str(error).replace(str(Path.cwd()), "")
    assert "\n" not in message and re.search("release|version", message)


def test_fit_refuses_an_older_half_finished_run(killed_fit):
    before, options = Path(UNFINISHED).read_bytes(), dict(answers.SMALL_MODEL)
    if "proposer" not in (killed_fit / "config.py").read_text():  # The first release had none.
        del options["model.proposer"]
    with pytest.raises(UserError) as refusal:
        fit("shapes", killed_fit, epochs=2, size=56, options=options)
    assert_one_line_on_the_release(refusal.value)
    assert Path(UNFINISHED).read_bytes() == before


def test_train_refuses_to_resume_an_older_checkpoint(killed_fit):
    cfg = load_config(killed_fit / "config.py")
    with pytest.raises(UserError) as refusal:
        train(cfg, work_dir="resumed", resume=UNFINISHED)
    assert_one_line_on_the_release(refusal.value)


def test_the_checkpoint_of_a_half_finished_run_opens(killed_fit):
    assert_same(
        answers.answer(UNFINISHED, "shapes/images/val/car_0.JPEG"), read("runs/epoch_1.json")
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    "file", sorted(HERE.glob("*/real/*.json")), ids=lambda file: f"{file.parts[-3]}-{file.stem}"
)
def test_a_real_model_gives_its_scores_and_classes(file, tmp_path, monkeypatch):
    monkeypatch.chdir(HERE.parents[1])
    release, model = file.parts[-3], file.with_suffix(".pth")
    if not model.exists():
        model = tmp_path / "shipped.pth"
        show = ["git", "show", f"{release}:oacbm_mm/assets/models/{file.stem}.pth"]
        model.write_bytes(subprocess.check_output(show))
    inferencer = ConceptInferencer(model, crop=None if release == FIRST else False)
    for photo, then in read(file).items():
        assert_same(answers.scores_and_classes(inferencer(photo)[0].to_json()), then, 2e-3)
