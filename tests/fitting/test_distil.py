import json
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import onnx
import pytest
import torch
from mmengine.config import Config
from mmengine.device import get_device

from oacbm_mm.apis import ConceptInferencer, runs
from oacbm_mm.apis import export as exporting
from oacbm_mm.apis.audit import audit
from oacbm_mm.apis.distil import distil
from oacbm_mm.apis.fit import fit
from oacbm_mm.cli.main import main
from oacbm_mm.concepts import ConceptTree, Row
from oacbm_mm.errors import UserError
from oacbm_mm.fitting.distil import maps
from oacbm_mm.fitting.distil import teacher as teaching
from oacbm_mm.layers.blocks import as_inputs
from oacbm_mm.models.checkpoints import read_checkpoint, save_model
from oacbm_mm.structures.examples import Targets
from oacbm_mm.structures.grounding import ConceptScores
from oacbm_mm.towers import graphs
from tests.damage import room_for
from tests.models.scenes import weights

PHOTOS = list(graphs.synthetic_images(3, (70, 56)))


@pytest.fixture(scope="module")
def loose(birds, tmp_path_factory):
    """The birds' photos alone, in one folder."""
    folder = tmp_path_factory.mktemp("loose")
    for number, photo in enumerate(sorted(birds.rglob("*.jpg"))):
        shutil.copy(photo, folder / f"{number}.jpg")
    return folder


@pytest.fixture(scope="module")
def small(tiny_towers):
    return dict(tower=tiny_towers["dinov2"], size=56, epochs=2)


@pytest.fixture(scope="module")
def student(classifier_checkpoint, loose, small, tmp_path_factory):
    distil(classifier_checkpoint, loose, out := tmp_path_factory.mktemp("student"), **small)
    return out / "model.pth"


def test_a_student_explains_and_is_edited_like_any_model(student, classifier_checkpoint, tmp_path):
    ours, theirs = ConceptInferencer(student), ConceptInferencer(classifier_checkpoint)
    assert ours.tree == theirs.tree and ours.head.chosen == theirs.head.chosen
    colours = (one.model.grounder.reader.colour_net.weights for one in (ours, theirs))
    assert torch.equal(*colours)
    one = ours(PHOTOS)[0]
    assert one.contributions().sum() + one.bias == pytest.approx(one.logit)
    boxed = ours.encode(PHOTOS[0]).explain(box=(0, 0, 30, 56))
    assert boxed.maps[..., 0].any() and not boxed.maps[..., -1].any()

    ours.add_class("new bird", photos=PHOTOS)
    ours.save(tmp_path / "edited.pth")
    assert ConceptInferencer(tmp_path / "edited.pth")(PHOTOS)[0].rule.classes[-1] == "new bird"


def test_any_of_its_concepts_in_any_order_score_the_same(student):
    model, rng = ConceptInferencer(student), np.random.default_rng(0)
    photo = model.encode(PHOTOS[0])
    whole = photo.ground()
    assert whole.scores.std() > 0
    for count in (1, 3, len(whole.scores)):
        order = rng.permutation(len(whole.scores))[:count]
        some = photo.ground([model.tree.concepts[k].name for k in order])
        assert some.scores == pytest.approx(whole.scores[order], abs=1e-5)
        assert some.maps[some.map_of] == pytest.approx(whole.maps[whole.map_of[order]], abs=1e-5)


def test_a_part_alone_has_its_map_and_scores_no_less_than_its_concepts(student):
    model = ConceptInferencer(student)
    photo, tree = model.encode(PHOTOS[0]), model.tree
    assert not tree.is_part_only.any()
    whole, parts = photo.ground(), photo.ground(list(tree.parts))
    assert parts.maps == pytest.approx(whole.maps, abs=1e-5)
    assert (parts.scores[tree.part_of] >= whole.scores).all() and parts.scores.std() > 0
    by_cls = ConceptInferencer(student, options={"head.readout": "cls"}).encode(PHOTOS[0])
    assert by_cls.ground(list(tree.parts)).scores == pytest.approx(parts.scores)


def test_a_new_concept_is_refused_by_name_and_changes_nothing(student, loose, tmp_path, capsys):
    model = ConceptInferencer(student)
    tree, wider = model.tree, ConceptTree([*model.tree.rows, Row("", "crest", "tall")])
    for use in (
        lambda: model(PHOTOS, wider),
        lambda: model.edit(wider),
        lambda: model.add_class("jay", ["crest: tall"]),
        lambda: model.rename(tree.concepts[0].name, "crest: tall"),
        lambda: model.model.set_vocabulary(wider),
    ):
        with pytest.raises(UserError, match="fixed vocabulary, which lacks 'crest: tall'"):
            use()
    assert model.tree == model.model.tree == model.head.trained.tree == tree
    flags = ["--model", str(student), "--concept", "crest: tall", "--out", str(tmp_path / "out")]
    assert main(["ground", str(loose), *flags]) == 2
    assert "'crest: tall'" in capsys.readouterr().err and not (tmp_path / "out").exists()


def test_explaining_imports_only_what_a_classifier_needs(student, loose, tmp_path):
    code = "import sys; from oacbm_mm.cli.main import main; main(); print(*sys.modules)"
    words = ["explain", loose / "0.jpg", "--model", student, "--out", tmp_path]
    loaded = set(subprocess.check_output([sys.executable, "-c", code, *words], text=True).split())
    assert "oacbm_mm.explain.report" in loaded
    assert not loaded & {"mmseg.models", "timm", "sklearn", "matplotlib", "onnx", "openvino"}


def test_another_photo_of_the_same_name_and_size_is_other_data(
    student, classifier_checkpoint, loose, small, tmp_path
):
    photos, out = shutil.copytree(loose, tmp_path / "in"), tmp_path / "out"
    shutil.copytree(student.parent, out)
    assert distil(classifier_checkpoint, photos, out, **small)
    changed = bytearray((photos / "0.jpg").read_bytes())
    changed[-10] ^= 1
    (photos / "0.jpg").write_bytes(changed)
    with pytest.raises(UserError, match="differs in the data"):
        distil(classifier_checkpoint, photos, out, **small)


def test_a_full_disk_is_named(student, classifier_checkpoint, loose, small, tmp_path, capsys):
    words = ["distil", str(classifier_checkpoint), str(loose), "--out", str(tmp_path)]
    with room_for(20_000):
        assert main([*words, *(f"--{key}={value}" for key, value in small.items())]) == 2
    assert f"Cannot write {tmp_path / 'training.pth'}" in capsys.readouterr().err


def test_a_killed_run_resumes_to_the_same_student(
    student, classifier_checkpoint, loose, small, tmp_path, monkeypatch, capsys
):
    losses, loss = [], maps.map_loss

    def dying(*args):
        losses.append(None)
        if len(losses) == 3:  # The second epoch's first step.
            raise KeyboardInterrupt
        return loss(*args)

    monkeypatch.setattr(maps, "map_loss", dying)
    flags = [f"--{name}={value}" for name, value in small.items()]
    words = ["distil", str(classifier_checkpoint), str(loose), "--out", str(tmp_path), *flags]
    assert [main(words) for _ in range(3)] == [130, 0, 0] and len(losses) == 5
    assert "same class" in capsys.readouterr().out
    torch.testing.assert_close(weights(tmp_path / "model.pth"), weights(student))
    names = {file.name for file in tmp_path.glob("[!.]*")}
    assert names == {"model.pth", "agreement.json", "config.py", "run.json"}
    assert main([*words, "--seed", "1"]) == 2 and "another run" in capsys.readouterr().err


def test_bad_photos_are_skipped_and_too_few_refused(
    student, classifier_checkpoint, loose, tmp_path, capsys
):
    tree = ConceptInferencer(student).tree
    shutil.copytree(loose, folder := tmp_path / "photos")
    (folder / "3.jpg").write_bytes(b"no photo")
    assert len(teaching.chosen_photos(folder, None, None, tree, 0)) == 19
    assert "3.jpg" in capsys.readouterr().err
    for number in range(4, 16):
        (folder / f"{number}.jpg").unlink()
    with pytest.raises(UserError, match="7 usable photos"):
        distil(classifier_checkpoint, folder, tmp_path / "out")
    with pytest.raises(UserError, match="distilled already"):
        distil(student, loose, tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_segmentor_s_student_learns_the_seen_maps_and_is_scored_by_either_config(
    grounder_checkpoint, shapes, small, tiny_config, tmp_path, quick_runner
):
    tree = ConceptInferencer(grounder_checkpoint).tree
    seen = {name.replace(" ", "-") for name in tree.seen().objects}
    used = teaching.chosen_photos(shapes, None, "train", tree, 0)
    assert tree.unseen.any() and {one.object.replace(" ", "-") for one in used} == seen

    agreement = distil(grounder_checkpoint, shapes, tmp_path, **small)
    assert agreement["photos"] == len(used) and agreement["score_difference"] < 0.5
    assert ConceptInferencer(tmp_path / "model.pth").tree == tree.seen()

    own, teachers = (tiny_config("oacbm_adeparts.py", shapes, size=size) for size in (56, 96))
    own.model = Config.fromfile(tmp_path / "config.py").model
    with pytest.raises(UserError, match="oacbm distil MODEL"):
        runs.train(own, work_dir=tmp_path / "trained")
    rows = [replace(row, split=row.split.replace("unseen", "unused")) for row in tree.rows]
    scores = []
    for cfg in (own, teachers):
        cfg.test_dataloader.dataset.update(concepts=ConceptTree(rows), indices=2)
        scores.append(runs.test(cfg, tmp_path / "model.pth", work_dir=tmp_path / "scored"))
    assert scores[0] == scores[1] and scores[0]["oracle_obj/seen"] > 0


def test_without_a_mask_head_the_student_keeps_the_background_s_threshold(
    grounder_checkpoint, loose, small, tmp_path
):
    saved = read_checkpoint(grounder_checkpoint)
    about, state = saved["meta"]["oacbm"], saved["state_dict"]
    about["model"]["grounder"]["mask_head"], about["model"]["background_threshold"] = None, 0.7
    kept = {key: value for key, value in state.items() if "mask_head" not in key}
    save_model(kept, about, tmp_path / "teacher.pth")
    distil(tmp_path / "teacher.pth", loose, tmp_path / "out", **small)
    model = ConceptInferencer(tmp_path / "out/model.pth").model
    grounding = model.extract_feat(as_inputs(PHOTOS, get_device())[..., :56])
    torch.testing.assert_close(model.objectness(grounding), grounding.parts.maps.amax(dim=1) - 0.7)


@pytest.mark.parametrize("classes", [1, 2])
def test_a_head_for_few_of_the_teacher_s_classes_can_be_edited(
    classes, classifier_checkpoint, loose, small, tmp_path, monkeypatch
):
    """With two, it is fitted again and knows a stranger. Photos of one cannot show that."""
    monkeypatch.setattr(teaching, "_labels", lambda _, batch: torch.arange(len(batch)) % classes)
    distil(classifier_checkpoint, loose, tmp_path, **small)
    ours, theirs = (ConceptInferencer(x) for x in (tmp_path / "model.pth", classifier_checkpoint))
    rule = ours.head.rule(ours.tree)
    assert (rule.threshold is not None) == (classes == 2)
    assert np.allclose(rule.weight, theirs.head.rule(ours.tree).weight) == (classes == 1)
    ours.remove(ours.tree.objects[0])
    assert ours(PHOTOS)[0].rule.classes == theirs.tree.objects[1:]


def test_a_student_is_audited_under_its_teacher_s_config_and_starts_no_fit(
    student, birds, tiny_config, tmp_path
):
    found = audit(tiny_config("oacbm_cub.py", birds), student, tmp_path, checks=["sparsity"])
    assert found["checks"]["sparsity"]["concepts"]
    with pytest.raises(UserError, match="Give --start-from its teacher"):
        fit(birds, tmp_path / "fit", start_from=student)


def test_scoring_a_student_builds_no_type_that_its_file_makes_up(
    student, birds, tiny_config, tmp_path
):
    saved = read_checkpoint(student)
    saved["meta"]["oacbm"]["model"]["proposer"] = dict(type="os.mkdir", path=str(tmp_path / "ran"))
    torch.save(saved, file := tmp_path / "crafted.pth")
    with pytest.raises(UserError, match=r"names the type 'os\.mkdir'"):
        runs.test(tiny_config("oacbm_cub.py", birds), file, work_dir=tmp_path)


def test_the_maps_come_to_peak_where_the_teacher_s_do(student, tmp_path):
    grounder, torch_seed = ConceptInferencer(student).model.grounder, torch.manual_seed(0)
    count, parts = 48, len(grounder.tree.parts)
    cells = torch.rand(count, 16, generator=torch_seed).argsort(dim=1)[:, :parts]
    places = torch.nn.functional.one_hot(cells, 16).float().unflatten(-1, (4, 4))
    looks = torch.randn(parts, grounder.frozen_channels)
    frozen = torch.einsum("nrhw,rd->ndhw", places, looks)
    heat = (255 * places.repeat_interleave(4, 2).repeat_interleave(4, 3)).byte()
    masks, ones = torch.full_like(heat[:, :1], 255), torch.ones(count, parts)
    images, targets = (
        (masks.expand(-1, 3, -1, -1), masks, heat),
        Targets(*[ones] * 5, visibility=ones),
    )
    taught = teaching.TeacherData(
        frozen, frozen.mean(dim=(2, 3)), *images, ConceptScores(ones, ones), targets
    )
    assert maps.map_agreement(grounder.cpu(), taught[40:])["same_place"] < 50
    maps.train_maps(grounder, taught, torch.arange(40), 12, 0, tmp_path / "training.pth")
    assert maps.map_agreement(grounder.cpu(), taught[40:])["same_place"] > 90


@pytest.mark.parametrize("teacher", ["classifier_checkpoint", "grounder_checkpoint"])
def test_the_teacher_s_priors_and_visibilities_give_back_its_scores(teacher, student, request):
    teacher = ConceptInferencer(request.getfixturevalue(teacher), device="cpu")
    rng = torch.manual_seed(0)
    photos = (
        torch.rand(40, 3, 2, 2, generator=rng).repeat_interleave(32, 2).repeat_interleave(32, 3)
    )
    grounder, tree = ConceptInferencer(student, device="cpu").model.grounder, teacher.tree.seen()
    grounder.start_distilling(tree, teacher.model.grounder)
    with torch.no_grad():
        taught = teacher.model.ground(teacher.model.encode(255 * photos), tree)
        targets = teaching._targets(teacher, taught, torch.arange(40))
        parts = teacher.model.grounder.reader.extract(taught.features, taught.parts, colours=True)
    grounder.reader.visibility.fit(parts.presence, tree, targets)
    probabilities = grounder.reader.with_colours(targets.values, parts, tree)
    scores = grounder.reader.visibility(parts, tree) * probabilities
    assert taught.scores.patch.std(dim=0).max() > 0.001
    torch.testing.assert_close(scores, taught.scores.patch, atol=0.002, rtol=0.05)


def test_the_int8_export_rounds_only_the_tower_and_is_checked(student, tmp_path, monkeypatch):
    out = tmp_path / "a.onnx"
    assert main(["export", str(student), "--int8", "--out", str(out)]) == 0
    model, explained = onnx.load(out), ConceptInferencer(student)(PHOTOS)
    logits, scores, *_ = found = graphs.session(model).run(None, {"photos": np.stack(PHOTOS)})
    assert len(found) == 8 and json.loads(model.metadata_props[0].value)["trained"]
    assert scores == pytest.approx(np.stack([one.scores for one in explained]), abs=0.02)
    assert logits == pytest.approx(np.stack([one.logits for one in explained]), abs=0.1)
    rounded = [one for one in model.graph.initializer if one.data_type == onnx.TensorProto.INT8]
    blocks = ConceptInferencer(student).model.grounder.backbone.guidance.tower.blocks
    assert sum(len(one.dims) == 2 for one in rounded) == 6 * len(blocks)

    steps = {node.input[1] for node in model.graph.node if node.op_type == "DequantizeLinear"}
    for one in (one for one in model.graph.initializer if one.name in steps and one.dims):
        one.raw_data = (30 * onnx.numpy_helper.to_array(one)).tobytes()
    model.graph.output.append(onnx.ValueInfoProto(name="features"))
    monkeypatch.setattr(exporting, "_graph", lambda *_: model)
    with pytest.raises(UserError, match=r"explain's differ.*Leave out --int8"):
        exporting.export(student, tmp_path / "b.onnx", int8=True)
