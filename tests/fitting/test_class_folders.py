"""From class folders to a model whose reasons are true, and edits of it. The towers are random."""

import json
import re
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image

from oacbm_mm.apis import ConceptInferencer
from oacbm_mm.apis.export import export
from oacbm_mm.apis.fit import fit
from oacbm_mm.cli.main import main
from oacbm_mm.concepts import ConceptTree, Row, read_tree, write_tree
from oacbm_mm.errors import UserError

PAINTS = dict(red=(210, 30, 30), blue=(40, 70, 210), white=(240,) * 3, yellow=(240, 215, 40))
TREE = ConceptTree(
    Row(name, "petal", colour)
    for name, colour in dict(poppy="red", flax="blue", daisy="white").items()
)


def flower(colour, seed=0):
    random = np.random.default_rng(seed)
    y, x = np.mgrid[:56, :56] - random.integers(24, 32, (2, 1, 1))
    pixels = np.where((x**2 + y**2 < 20**2)[..., None], PAINTS[colour], (50, 90, 40))
    return Image.fromarray((pixels + random.normal(0, 6, pixels.shape)).clip(0, 255).astype("u1"))


def save(folder, colours, seed=1):
    folder.mkdir(parents=True)
    for n, colour in enumerate(colours):
        flower(colour, seed + n).save(folder / f"{n}.png")
    return folder


@pytest.fixture(scope="module")
def run(tmp_path_factory, probe_options, _short_calibration):
    """Four of the twelve flax photos are yellow, though the tree says blue."""
    root = tmp_path_factory.mktemp("flowers")
    for row in TREE.rows:
        odd = 4 * (row.object == "flax")
        save(root / "train" / row.object, [row.attribute] * (12 - odd) + ["yellow"] * odd)
        save(root / "val" / row.object, [row.attribute], seed=50)
    with pytest.MonkeyPatch.context() as patch:
        for module, steps in _short_calibration.items():
            patch.setattr(module, "STEPS", steps)
        fit(root / "train", root / "out", TREE, root / "val", size=56, options=probe_options)
    return root / "out"


@pytest.fixture
def model(run, full_calibration):
    return ConceptInferencer(run / "model.pth")


@pytest.mark.parametrize("row", TREE.rows, ids=lambda row: row.object)
def test_a_plain_colour_scores_near_one_and_is_the_reason(model, row):
    (one,) = model(flower(row.attribute))
    assert one.scores == pytest.approx(np.eye(3)[TREE.concept_index[row.concept]], abs=0.2)
    assert one.prediction == row.object
    assert [reason.text for reason in one.reasons() if not reason.absent] == [row.concept.name]
    assert not one.unknown


def test_a_photo_is_not_given_its_class_s_colour_and_fit_says_so(model, run):
    (one,) = model(flower("yellow"))
    assert one.scores.max() < 0.2 and one.reasons()[0].absent
    assert "4 of 12 flax photos have no blue petal." in (run / "report.html").read_text()


def test_the_stranger_a_photo_the_less_familiar_it_is(model):
    one, typical = model([Image.new("RGB", (56, 56), "red"), flower("red")])
    assert one.prediction == typical.prediction and one.familiarity < 0.5 < 1 < typical.familiarity
    assert one.set_concept("petal: red", 0).familiarity == one.familiarity


def test_about_three_in_a_hundred_training_photos_are_unknown(model, run):
    familiarity = np.array([one.familiarity for one in model(run.parent / "train")])
    threshold = model.head.rule(model.tree).threshold
    assert (familiarity < threshold).sum() <= 2 and threshold > familiarity.min() / 2


def test_a_new_colour_is_read_and_a_new_part_is_doubted(model):
    tree = ConceptTree([*TREE.rows, Row("flax", "petal", "yellow"), Row("flax", "stem", "thin")])
    tree = ConceptTree(replace(row, part=row.part.replace("petal", "Petal")) for row in tree.rows)
    before, after = (model(flower("yellow"), one)[0] for one in (None, tree))
    assert after.scores[:3] == pytest.approx(before.scores, abs=1e-5) and after.scores[3] > 0.7
    assert all(
        model(flower(colour), tree)[0].scores[3] < 0.2 for colour in ("red", "white", "blue")
    )
    assert (before.doubtful_parts, after.doubtful_parts) == ((), ("stem",))


def test_edits_last_through_saving(model, tmp_path):
    photos = [flower(colour) for colour in ("red", "white")]
    model.add_class("buttercup", ["petal: yellow"], [flower("yellow", 9)])
    model.rename("Poppy", "corn poppy")
    model.remove("flax")
    model.save(tmp_path / "edited.pth")
    saved = ConceptInferencer(tmp_path / "edited.pth")
    assert saved.tree == model.tree and saved.tree.objects == ("corn poppy", "daisy", "buttercup")
    assert [one.prediction for one in saved(photos)] == ["corn poppy", "daisy"]
    assert saved(flower("yellow"))[0].prediction == "buttercup"


def test_an_edit_that_fails_changes_nothing(model, tmp_path):
    before = model(flower("red"))[0].to_json()
    with pytest.raises(UserError, match="gone"):
        model.add_class("rose", ["petal: pink"], tmp_path / "gone.png")
    with pytest.raises(UserError, match="knows 'flax' already"):
        model.edit(TREE, {"flax": flower("blue")})
    with pytest.raises(UserError, match="nearest names are 'daisy'"):
        model.remove("daisies")
    assert model(flower("red"))[0].to_json() == before


def test_an_export_with_a_new_part_agrees_with_torch(run, tmp_path):
    more = [Row("flax", "stem", look) for look in ("thin", "green")]
    tree = ConceptTree([*TREE.rows, *more])
    assert max(export(run / "model.pth", tmp_path / "model.onnx", tree).values()) < 1e-3


def test_a_renamed_concept_stays_switched_off(model):
    model.switch_off("petal: red")
    model.rename("petal: red", "petal: crimson")
    assert not model(flower("red"))[0].rule.weight[:, 0].any()


def test_the_command(run, tmp_path, capsys):
    save(tmp_path / "more" / "rose", ["red"] * 2), save(tmp_path / "more" / "buttercup", ["yellow"])
    write_tree(ConceptTree([*TREE.rows, Row("buttercup", "petal", "yellow")]), tmp_path / "in.csv")
    flags = dict(concepts="in.csv", add_folders="more", out="new.pth", save_tree="out.csv")
    words = [f"--{flag.replace('_', '-')}={tmp_path / name}" for flag, name in flags.items()]
    assert main(["edit", str(run / "model.pth"), *words, "--off", "petal: white"]) == 0
    assert "New classes: buttercup; rose." in capsys.readouterr().out
    assert read_tree(tmp_path / "out.csv").rows[-1] == Row("rose", "petal", "red")
    photo = str(tmp_path / "more/rose/0.png")
    assert main(["explain", photo, f"--model={tmp_path / 'new.pth'}", f"--out={tmp_path}"]) == 0
    (entry,) = json.loads((tmp_path / "explanations.json").read_text())
    assert "Switched off, so no class uses them: petal: white." in entry["notes"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--off", "petal: red"], "Give --out"),
        (["--out", "new.csv"], "ends in .pth"),
        (["--out", "new.pth", "--add-class", "rose"], "goes with --has"),
        (["--save-tree", "new.csv", "--reject", "0"], "Give --out"),
        (["--out", "new.pth", "--sensitivity", "95"], "Give CLASS=PERCENT"),
        (["--out", "new.pth", "--sensitivity=flax=9", "--sensitivity=flax=8"], "twice"),
        (["--out", "new.pth", "--reject", "0.05"], "Write 5 for 5%"),
    ],
)
def test_the_command_s_mistakes(run, words, message, capsys):
    assert main(["edit", str(run / "model.pth"), *words]) == 2
    assert message in capsys.readouterr().err


def test_an_edit_prints_the_accuracy_before_and_after(run, tmp_path, capsys):
    words = ["edit", str(run / "model.pth"), f"--out={tmp_path / 'new.pth'}"]
    assert (
        main([*words, "--add-class", "rose", "--has", "thorn: long", f"--val={run.parent}/val"])
        == 0
    )
    printed = capsys.readouterr().out
    assert "Top-1 on --val: 100.0% of 3 before, 100.0% of 3 after." in printed
    assert re.search(r"training photos, at worst: (\S+)% of 36 before, \1% of 36 after", printed)


def test_the_command_sets_an_operating_point_and_prints_its_cost(run, tmp_path, capsys):
    out = str(tmp_path / "new.pth")
    save(tmp_path / "val/poppy", ["red"] * 2), save(tmp_path / "val/flax", ["blue"] * 3)
    flags = ["--sensitivity", "flax=90", "--reject", "20%", f"--val={tmp_path}/val"]
    assert main(["edit", str(run / "model.pth"), "--out", out, *flags]) == 0
    printed = capsys.readouterr().out
    assert re.search(r"Sensitivity for flax out of fold: \S+ of 12 before, 100.0% of 12", printed)
    assert "Sensitivity for flax on --val: 100.0% of 3 before, 100.0% of 3 after." in printed
    assert "Specificity for flax on --val: 100.0% of 2 before" in printed
    assert re.search(r"Rejected out of fold: 0.0% of 36 before, 1\d.\d% of 36 after", printed)
    point = ConceptInferencer(out).operating_point()
    assert (point.classes[0].asked, point.rejection.asked) == (90, 20)
    assert main(["edit", out, "--out", out, "--sensitivity=flax=off", "--reject=0"]) == 0
    model = ConceptInferencer(out)
    assert not model.operating_point().classes and not model(flower("yellow"))[0].unknown


def test_a_sensitivity_wins_photos_with_exact_sums_and_the_same_familiarity(model, monkeypatch):
    monkeypatch.setattr(model.head, "shifts", lambda: torch.tensor([0.0, 50, 0]))
    (shifted,) = model(flower("red"))
    monkeypatch.undo()
    model.set_sensitivity({})
    (plain,) = model(flower("red"))
    assert (plain.prediction, shifted.prediction) == ("poppy", "flax")
    assert shifted.familiarity == plain.familiarity
    assert shifted.contributions().sum() + shifted.bias == shifted.logit


def test_if_no_concept_can_be_read_fit_says_so_first_and_writes_the_model(
    tmp_path, probe_options, capsys
):
    for name in ("poppy", "flax"):  # The same photos under both names.
        save(tmp_path / "data" / name, ["red"] * 6)
    save(tmp_path / "val" / "flax", ["blue"], seed=40)
    write_tree(
        ConceptTree([Row("poppy", "petal", "rare"), Row("flax", "petal", "wise")]),
        tmp_path / "t.csv",
    )
    options = [f"{key}={value}" for key, value in probe_options.items()]
    flags = [f"--out={tmp_path}/out", f"--concepts={tmp_path}/t.csv", f"--val={tmp_path}/val"]
    for photo in (tmp_path / "data" / "flax").iterdir():  # Other bytes, or `check` would refuse.
        Image.open(photo).save(photo, compress_level=1)
    assert main(["fit", f"{tmp_path}/data", *flags, "--size=56", "--cfg-options", *options]) == 0
    printed = capsys.readouterr().out
    assert 0 < printed.index("No concept can be read") < printed.index("accuracy/top1")
    (explained,) = ConceptInferencer(tmp_path / "out/model.pth")(flower("red"))
    assert not explained.readable.any() and not explained.rule.weight.any()
    assert not explained.reasons()
