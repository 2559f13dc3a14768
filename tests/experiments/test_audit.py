import argparse
import json

import pytest

from oacbm_mm.apis import runs
from oacbm_mm.apis.audit import audit
from oacbm_mm.cli.audit import add_arguments
from oacbm_mm.cli.main import main
from oacbm_mm.errors import UserError
from oacbm_mm.evaluation.faithfulness import CHECKS
from oacbm_mm.experiments.audit_page import finding, write_audit_page
from oacbm_mm.towers import VisionTower
from tests.datasets.miniatures import write_cub

pytestmark = pytest.mark.usefixtures("quick_runner")


def test_an_audit_agrees_with_test_and_resumes(
    tiny_config, shapes, grounder_checkpoint, tmp_path, monkeypatch
):
    cfg = tiny_config("oacbm_adeparts.py", shapes)
    results = audit(cfg, grounder_checkpoint, tmp_path / "first", photos=4)
    assert results == json.loads((tmp_path / "first" / "audit.json").read_text())
    assert results["edited_photos"] == 4 < results["photos"] < 10  # Unseen objects are left out.
    assert list(results["checks"]) == list(CHECKS)
    assert [name for name, one in results["checks"].items() if "skipped" in one] == [
        "within_species"
    ]
    assert (tmp_path / "first" / "audit.html").read_text().count("<img") == len(CHECKS) - 1
    top1 = runs.test(cfg, grounder_checkpoint, work_dir=tmp_path)["accuracy/top1"]
    assert results["checks"]["deletion"]["top"][0] == pytest.approx(top1)

    monkeypatch.setattr(VisionTower, "forward", lambda *_: pytest.fail("a tower ran again"))
    assert audit(cfg, grounder_checkpoint, tmp_path / "second", photos=4) == results


def test_the_command(tiny_config, birds, classifier_checkpoint, tmp_path, capsys):
    tiny_config("oacbm_cub.py", birds).dump(config := tmp_path / "config.py")
    words = ["audit", str(config), str(classifier_checkpoint), "--out", str(tmp_path)]
    assert main([*words, "--checks", "deletion", "corrections"]) == 0
    assert "Deletion: " in capsys.readouterr().out
    saved = json.loads((tmp_path / "audit.json").read_text())
    assert list(saved["checks"]) == ["corrections", "deletion"]
    assert main([*words, "--checks", "localty"]) == 2
    assert "locality" in capsys.readouterr().err


def test_per_photo_labels_reach_within_species_alone(tiny_config, classifier_checkpoint, tmp_path):
    cfg = tiny_config("oacbm_cub.py", write_cub(tmp_path, photos=6))
    (tmp_path / "CUB_200_2011/attributes/image_attribute_labels.txt").unlink()

    def checks():
        names = ["corrections", "within_species"]
        return audit(cfg, classifier_checkpoint, tmp_path, checks=names)["checks"]

    before = checks()
    assert before["within_species"].keys() == {"skipped"}
    wings = {100: 1, 102: 2, 104: 2, 200: 1, 202: 2, 204: 0}
    lines = [f"{photo} 0 0 {wing}" for photo, wing in wings.items()]
    (tmp_path / "photo_attributes.txt").write_text("\n".join(lines))
    after = checks()
    assert after["within_species"]["pairs"] == 2 * (2 + 1)  # Each pair counts for both colours.
    assert after["corrections"] == before["corrections"]
    assert 'alt="Within species' in (tmp_path / "audit.html").read_text()


def test_naming_the_five_checks_of_the_default_runs_no_others(
    tiny_config, birds, classifier_checkpoint, tmp_path
):
    names = ("sparsity", "locality", "object_consistency", "corrections", "deletion")
    cfg = tiny_config("oacbm_cub.py", birds)
    results = audit(cfg, classifier_checkpoint, tmp_path, checks=names, photos=2)
    assert tuple(results["checks"]) == names


def test_the_help_names_every_check():
    add_arguments(parser := argparse.ArgumentParser())
    assert ", ".join(CHECKS) in " ".join(parser.format_help().split())


def test_reasons_are_worded_and_drawn_without_a_right_answer(tmp_path):
    common = dict(evidence=0.0, contribution=0.0)
    reasons = dict(
        passed=False, present=0.0, foreign=0.0, broken=None, corrections=0, common=common
    )
    assert "no right answer" in finding("reasons", reasons)[2]
    results = dict(photos=1, edited_photos=1, checks=dict(reasons=reasons))
    write_audit_page(results, tmp_path / "audit.html", "Audit")
    assert "<img" in (tmp_path / "audit.html").read_text()


def test_another_models_checkpoint_is_refused(tiny_config, birds, grounder_checkpoint, tmp_path):
    with pytest.raises(UserError, match="does not fit"):
        audit(tiny_config("oacbm_cub.py", birds), grounder_checkpoint, tmp_path)


def test_names_stay_text(tmp_path):
    locality = dict(passed=True, share=100.0, trials=1, by_part={r"$\bad{$ <script>": 100.0})
    results = dict(photos=1, edited_photos=1, checks=dict(locality=locality))
    write_audit_page(results, tmp_path / "audit.html", "<script>")
    page = (tmp_path / "audit.html").read_text()
    assert "<script>" not in page
    assert "&lt;script&gt;" in page
