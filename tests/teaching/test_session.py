"""What clicks and answers teach, and that the file of them gives the same model."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from oacbm_mm.apis import ConceptInferencer
from oacbm_mm.apis.export import export
from oacbm_mm.apis.fit import fit
from oacbm_mm.cli.main import main
from oacbm_mm.datasets.layouts import read_source
from oacbm_mm.datasets.layouts.partial import add_labels
from oacbm_mm.errors import UserError
from oacbm_mm.fitting.run_folder import summary
from oacbm_mm.models.checkpoints import read_checkpoint
from oacbm_mm.teaching import views
from oacbm_mm.teaching.learner import Learner
from tests.teaching.conftest import SIZE, TREE, draw, listed, say, settle, stem_of

HELD_FLAX = "flax/flax0.png"


def click_stems(session, numbers=(1, 2, 9)):
    say(session, "add part", name="stem")
    for photo in numbers:
        x, y = stem_of((photo - 1) % 6)
        say(session, "click", photo=photo, part="stem", x=x, y=y)


def peak(values):
    return (np.array(np.unravel_index(values.argmax(), values.shape))[::-1] + 0.5) / len(values)


def test_clicks_move_the_maps_at_once_and_the_next_fit_agrees(begin):
    session = begin()
    before = settle(session)
    click_stems(session)
    live = session.maps(range(1, 13), "stem", session.now.answers, before)
    for photo, values in live.items():
        assert peak(values) == pytest.approx(stem_of((photo - 1) % 6), abs=0.13)
        assert values.max() > 0.5  # Though the stem lies off the object that was found.
    fitted = session.maps(range(1, 13), "stem", session.now.answers, settle(session))
    assert all(fitted[photo] == pytest.approx(live[photo], abs=0.1) for photo in range(1, 13))


def test_fit_gives_the_saved_model_from_the_labels_alone(begin, photos, settings, tmp_path):
    stored = {file: file.read_bytes() for file in photos.rglob("*.png")}
    session = begin()
    click_stems(session)
    say(session, "click again", photo=1, part="stem", x=0.2, y=0.2)
    say(session, "absent", photo=0, part="petal")
    say(session, "class", photo=3, object="poppy")
    say(session, "answer", photo=4, part="petal", attribute="red", present=True)
    session.worker.save()
    right = settle(session).right()
    metrics = fit(photos, tmp_path / "again", labels=session.file, **settings)
    ours, again = (read_checkpoint(tmp_path / name / "model.pth") for name in ("out", "again"))
    assert ours["meta"]["oacbm"] == again["meta"]["oacbm"]
    for key, values in again["state_dict"].items():
        if ".text." not in key:  # The session has embedded its earlier trees too.
            torch.testing.assert_close(ours["state_dict"][key], values, atol=1e-3, rtol=1e-3)
    assert metrics["accuracy/answered"] == pytest.approx(100 * np.mean([*right.values()]), abs=0.01)
    assert not right.keys() & {1, 2, 4, 9}
    assert stored == {file: file.read_bytes() for file in photos.rglob("*") if file.is_file()}
    (one,) = ConceptInferencer(tmp_path / "out/model.pth")(photos / "poppy/poppy4.png")
    stem = one.peaks[one.tree.parts.index("stem") == one.tree.part_of][0]
    assert stem / SIZE == pytest.approx(stem_of(4), abs=0.13) and "stem" not in one.doubtful_parts


def test_a_save_has_no_proposer_and_undoes_no_edit(begin, settings, tmp_path):
    settings["options"] = {k: v for k, v in settings["options"].items() if k != "model.proposer"}
    session, model = begin(), tmp_path / "out/model.pth"
    session.worker.save()
    settle(session)
    assert ConceptInferencer(model).model.proposer is None
    assert main(["edit", str(model), "--rename", "flax", "linen", "--out", str(model)]) == 2
    (edited := ConceptInferencer(model)).rename("flax", "linen")
    edited.save(model)
    session.worker.save()
    settle(session)
    assert "model.pth was changed" in session.worker.problem
    assert "linen" in ConceptInferencer(model).tree.objects


def test_labels_that_were_changed_by_hand_are_kept(begin):
    session = begin()
    session.file.write_text(mine := session.file.read_text() + " ")
    with pytest.raises(UserError, match=r"labels\.json was changed"):
        say(session, "class", photo=3, object="poppy")
    assert [file.read_text() for file in begin().file.parent.glob("*.bak")] == [mine]


def test_photos_on_another_drive_are_named_in_full(begin, photos, monkeypatch):
    def relpath(path, start, real=os.path.relpath):
        if not Path(start).is_relative_to(photos):
            raise ValueError("path is on mount 'D:', start on mount 'C:'")
        return real(path, start)

    monkeypatch.setattr(os.path, "relpath", relpath)
    assert json.loads(begin().file.read_bytes())["info"]["image_root"] == photos.as_posix()


@pytest.mark.slow
def test_a_taught_model_is_exported(begin, tmp_path):
    session = begin()
    click_stems(session)
    say(session, "answer", photo=4, part="petal", attribute="red", present=True)
    session.worker.save()
    settle(session)
    export(tmp_path / "out/model.pth", tmp_path / "model.onnx")  # It compares with torch.
    assert (tmp_path / "model.onnx").is_file()


def test_an_answer_moves_the_score_its_way(begin):
    session = begin()
    before = settle(session).scores[8, 0]
    say(session, "answer", photo=8, part="petal", attribute="red", present=False)
    assert settle(session).scores[8, 0] < before / 2


def test_a_photo_in_the_wrong_class_is_doubted_until_it_is_corrected_or_kept(begin, photos):
    draw(photos / "flax/flax9.png", "poppy", 9)
    session = begin()
    settle(session)
    assert listed(session, list="doubted") == [7] and listed(session, list="unsorted") == [0]
    say(session, "class", photo=7, object="poppy")
    assert listed(session, list="doubted") == []
    assert 7 in listed(session, list="class", object="poppy")
    say(session, "class", photo=0, object="flax")  # A slip in the page is found too.
    assert [*settle(session).doubts] == [0]
    say(session, "keep", photo=0, object="flax")
    assert not session.doubts() and not settle(session).doubts


def test_doubts_are_out_of_fold_and_fit_reports_the_same(
    begin, photos, settings, tmp_path, monkeypatch, browser
):
    def learn_by_heart(self, scores, tree, real=Learner._probabilities):
        """Agree with the folder of every photo that was learned from, as a large model would."""
        values = real(self, scores, tree)
        for n in {*range(1, len(scores))} - held:
            values[n] = np.eye(2)[tree.object_index[self.photos.source.samples[n].object]]
        return values

    for name, kind, number in [("flax/<b>.png", "poppy", 9), ("poppy/poppy0.png", "flax", 8)]:
        draw(photos / name, kind, number)
    draw(photos / HELD_FLAX, "poppy", 10)
    held = {*settle(begin()).held}
    monkeypatch.setattr(Learner, "_probabilities", learn_by_heart)
    settle(session := begin())
    doubted = [session.photos.keys[number] for number in listed(session, list="doubted")]
    assert {"flax/<b>.png", "poppy/poppy0.png", HELD_FLAX} <= {*doubted}
    assert held & {*session.doubts()} and {*session.doubts()} - held
    metrics = fit(photos, out := tmp_path / "again", labels=session.file, **settings)
    misfiled = json.loads((out / "per_class.json").read_bytes())["misfiled"]
    assert [one["photo"] for one in misfiled] == doubted
    assert f"{doubted[0]}: filed as " in summary(metrics, out)
    with browser.new_context() as context:
        (page := context.new_page()).goto((out / "report.html").as_uri())
        assert page.locator("#misfiled li b").all_text_contents() == doubted


def test_a_rejected_photo_is_not_right(begin, photos):
    Image.new("RGB", SIZE, (0, 0, 255)).save(photos / HELD_FLAX)  # Blue, but no flower.
    snapshot = settle(session := begin())
    number = session.photos.keys.index(HELD_FLAX)
    assert snapshot.probabilities[number].argmax() == snapshot.held[number]
    assert views.status(session)["accuracy"] == dict(of=2, now=1, before=None, rejected=1)


def test_a_photo_that_is_unsorted_or_left_out_teaches_no_class(begin, photos):
    session = begin()
    say(session, "click", photo=1, part="petal")
    say(session, "leave out", photo=1)
    say(session, "class", photo=2, object="")
    session.worker.save()
    assert 1 not in settle(session).numbers and session.worker.model_state == "current"
    assert listed(session, list="unsorted") == [0, 2] and listed(session, list="left out") == [1]
    source = add_labels(read_source(photos), session.file, None)
    classes = {sample.name: sample.object for sample in source.samples}
    assert "flax/flax0" not in classes and classes["flax/flax1"] == "" and not source.has_points
    say(session := begin(), "take in", photo=1)
    assert session.now.filed[:3] == ["", "flax", ""] and session.maps.marked(session.now.answers)


def test_answers_show_what_they_gained(begin):
    session = begin()
    for photo in (1, 2, 3, 7, 8, 9):  # Against the tree and the pixels: only answers can teach it.
        say(session, "answer", photo=photo, part="petal", attribute="red", present=photo < 7)
    (gain,) = settle(session).gains.values()
    assert gain.of == 6 and gain.before <= 1 and gain.now >= 5


def test_it_starts_from_photos_alone(begin, photos, settings, tmp_path):
    session = begin(None, photos / "flax")
    assert settle(session) is None
    session.worker.save()
    settle(session)
    assert "no model to save" in session.worker.problem
    say(session, "add part", name="stem")
    say(session, "click", photo=0, part="stem", x=0.125, y=0.125)
    assert settle(session).probabilities.shape == (6, 0)
    assert fit(photos / "flax", tmp_path / "again", labels=session.file, **settings) == {}
    for name, numbers in dict(left=(0, 2), right=(1, 3)).items():
        say(session, "add class", name=name)
        for number in numbers:
            say(session, "class", photo=number, object=name)
    say(session, "add row", object="left", part="Stem", attribute="white")
    snapshot = settle(session)
    assert [one.name for one in snapshot.tree.concepts] == ["stem: white", "stem"]
    assert snapshot.probabilities.shape == (6, 2) and not session.worker.problem


def test_answers_outlast_a_restart_a_moved_photo_and_concepts_given_again(begin, photos):
    session = begin()
    click_stems(session, [1])
    say(session, "remove row", object="flax", part="petal", attribute="blue")
    rows = session.now.answers.rows
    shutil.move(photos / "flax/flax0.png", photos / "poppy")
    answers = begin().now.answers
    assert answers.photos["poppy/flax0.png"].points == (("stem", 21, 14),)
    assert answers.rows == rows != TREE.rows


def test_undo_takes_back_each_change_on_disk_too_and_outlasts_a_restart(begin):
    session = begin()
    states = [session.file.read_bytes()]
    for kind, fields in [
        ("add class", dict(name="rose")),
        ("add row", dict(object="rose", part="thorn", attribute="sharp")),
        ("click", dict(photo=1, part="thorn")),
        ("remove part", dict(part="thorn")),
        ("remove class", dict(object="rose")),
    ]:
        say(session, kind, **fields)
        states.append(session.file.read_bytes())
    assert session.now.tree == TREE and not session.now.answers.photos
    session, undone = begin(), []  # A restart.
    for state in states[-2::-1]:
        undone.append(session.undo())
        assert session.file.read_bytes() == state
    assert undone[1:3] == ["removing the part “thorn”", "marking “thorn” on flax/flax0.png"]
    with pytest.raises(UserError, match="nothing to undo"):
        session.undo()
    session = begin()
    assert session.redo() == "adding the class “rose”" and session.file.read_bytes() == states[1]
    say(session, "add part", name="leaf")
    assert session.later.top is None


def test_steps_that_are_damaged_or_of_another_file_are_dropped(begin):
    session = begin()
    for name in ("leaf", "stem"):
        say(session, "add part", name=name)
    max(session.file.parent.glob(".history/undo/*")).write_bytes(b"\x1f\x8b")
    session = begin()
    assert session.earlier.top is None and "stem" in session.now.parts
    say(session, "add part", name="root")
    session.file.write_text(session.file.read_text().replace("leaf", "bud"))
    assert begin().earlier.top is None


def test_a_restart_knows_whether_the_model_has_the_answers(begin):
    session = begin()
    session.worker.save()
    settle(session)
    say(session, "click", photo=1, part="petal")
    session = begin()
    assert session.worker.model_state == "older"
    session.undo()
    assert session.worker.model_state == "current"
    session.worker.model_file.unlink()
    assert session.worker.model_state == "missing"


def test_an_unreadable_photo_is_named_and_the_rest_goes_on(begin, photos):
    (photos / "flax/broken.png").write_text("no picture")
    session = begin()
    assert len(settle(session).numbers) == 13
    assert "broken.png is not a readable image" in views.vocabulary(session)["problems"][0]


def test_a_click_is_kept_in_the_upright_photo(begin, photos):
    exif = Image.Exif()
    exif[274] = 6
    Image.new("RGB", (40, 20)).save(photos / "a.jpg", exif=exif)
    session = begin()
    say(session, "click", photo=0, part="petal", x=0.5, y=0.25)
    saved = json.loads(session.file.read_bytes())
    assert saved["images"] == [dict(id=1, file_name="a.jpg", width=20, height=40)]
    assert saved["annotations"][0]["keypoints"] == [10, 10, 2]


@pytest.mark.parametrize("name", ["labels.json", "model.pth"])
def test_another_program_s_file_is_not_replaced(begin, tmp_path, name):
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / name).write_text("{}")
    with pytest.raises(UserError, match=f"{name} was not written by oacbm"):
        begin()
    assert (tmp_path / "out" / name).read_text() == "{}"
