import io
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from fastapi.testclient import TestClient
from mmengine.dataset import Compose, pseudo_collate
from mmengine.registry import DefaultScope
from PIL import Image

from oacbm_mm.apis import ConceptInferencer
from oacbm_mm.apis.runs import train
from oacbm_mm.concepts.files import write_tree
from oacbm_mm.concepts.tree import ConceptTree, Row
from oacbm_mm.datasets.transforms import LoadPhoto, PackConceptInputs, ResizePhoto
from oacbm_mm.errors import UserError
from tests.datasets.miniatures import exif, save, stored

RGB = np.random.default_rng(0).integers(0, 256, (48, 80, 3), dtype=np.uint8)
GREY = RGB[..., 0]
PETS = ConceptTree([Row("cat", "ear", "pointed"), Row("dog", "ear", "floppy"), Row("dog", "tail")])


@pytest.fixture(scope="module")
def classifier(classifier_checkpoint):
    return ConceptInferencer(classifier_checkpoint)


@pytest.fixture(scope="module")
def segmentor(grounder_checkpoint):
    return ConceptInferencer(grounder_checkpoint)


@pytest.fixture(scope="module")
def headless(tiny_config, shapes, tmp_path_factory):
    """The checkpoint of a segmentor with joint queries and no class head."""
    options = {"model.head": None, "model.grounder.neck.queries": "joint"}
    cfg = tiny_config("oacbm_adeparts.py", shapes, options)
    return train(cfg, work_dir=tmp_path_factory.mktemp("headless"), validate=False)


def assert_same(one, other):
    assert one.size == other.size
    np.testing.assert_allclose(one.scores, other.scores, atol=1e-5)
    np.testing.assert_allclose(one.maps, other.maps, atol=1e-5)
    np.testing.assert_allclose(one.logits, other.logits, atol=1e-4)


def noted(explanation, words):
    return [note for note in explanation.notes if words in note]


@pytest.mark.parametrize("mirror", [False, True])
@pytest.mark.parametrize("kind", ["classifier", "segmentor"])
def test_it_predicts_as_the_test_pipeline_does(request, monkeypatch, tmp_path, kind, mirror):
    inferencer = request.getfixturevalue(kind)
    monkeypatch.setattr(inferencer.model, "flip_tta", mirror)
    path = save(tmp_path / "a.jpg", np.kron(RGB, np.ones((12, 12, 1), dtype=np.uint8)))
    pack = PackConceptInputs(task="cls" if kind == "classifier" else "seg")
    pipeline = Compose([LoadPhoto(), ResizePhoto(size=(64, 64), annotations=False), pack])
    with torch.no_grad():
        [sample] = inferencer.model.test_step(pseudo_collate([pipeline({"img_path": str(path)})]))
    [found] = inferencer(path)
    assert np.array_equal(found.scores, sample.concept_scores.cpu())
    assert found.prediction == found.tree.objects[sample.pred_label]
    seen = sample.pred_score.cpu()[~found.tree.unseen_objects]
    np.testing.assert_allclose(found.probabilities, seen, atol=1e-5)
    np.testing.assert_allclose(found.peaks, sample.pred_points.cpu()[found.tree.part_of], atol=1e-3)
    assert found.contributions().sum() + found.bias == found.logit


@pytest.mark.parametrize("order", [1, -1])
def test_both_kinds_load_in_either_order_and_keep_the_scope(
    grounder_checkpoint, classifier_checkpoint, order
):
    with DefaultScope.overwrite_default_scope("mmengine"):
        paths = [grounder_checkpoint, classifier_checkpoint][::order]
        for inferencer in [ConceptInferencer(path) for path in paths]:
            assert inferencer(RGB)[0].prediction in inferencer.tree.objects
        assert DefaultScope.get_current_instance().scope_name == "mmengine"


def test_each_kind_of_photo_gives_its_clean_twin(classifier, tmp_path):
    image = Image.fromarray(RGB)
    colour = [
        image,
        save(tmp_path / "8.png", stored(RGB, 8), exif=exif(8)).read_bytes(),
        io.BytesIO(save(tmp_path / "plain.tif", RGB).read_bytes()),
        save(tmp_path / "3.png", stored(RGB, 3), exif=exif(3)),
        save(tmp_path / "6.webp", stored(RGB, 6), exif=exif(6), lossless=True),
        save(tmp_path / "cmyk.tif", image.convert("CMYK")),
        save(tmp_path / "rgba 鳥.PNG", image.convert("RGBA")),
    ]
    grey = [GREY, save(tmp_path / "16.png", Image.fromarray(GREY.astype(np.uint16) * 257))]
    for clean, twins in ((RGB, colour), (np.dstack([GREY] * 3), grey)):
        [alone], found = classifier(clean), classifier(twins)
        assert len(found) == len(twins) and alone.size == alone.thumbnail.size == (80, 48)
        for twin in found:
            assert_same(twin, alone)


def test_unreadable_photos_are_listed_or_raised(classifier, tmp_path):
    good = save(tmp_path / "b.jpg", RGB)
    (tmp_path / "a.jpg").write_bytes(good.read_bytes()[:1500])
    (tmp_path / "none").mkdir()
    failures = []
    found = classifier.stream([tmp_path, tmp_path / "none"], failures=failures)
    assert [one.image for one in found] == [str(good)]
    assert [name for name, _ in failures] == [str(tmp_path / "a.jpg"), str(tmp_path / "none")]
    assert "truncated" in failures[0][1] and "holds no photo" in failures[1][1]
    with pytest.raises(UserError, match=r"a\.jpg"):
        classifier(tmp_path)
    with pytest.raises(UserError, match="one photo"):
        classifier.encode(tmp_path)


def test_bytes_and_open_files_are_named_and_their_faults_too(classifier, tmp_path):
    path, failures = save(tmp_path / "a.jpg", RGB), []
    with path.open("rb") as file:
        (one,) = classifier(file)
        assert one.image == str(path) and not file.closed
    assert_same(one, classifier.encode(bytearray(path.read_bytes())).explain())
    broken = [b"", b"text", path.read_bytes()[:1500]]
    assert not list(classifier.stream(broken, failures=failures))
    starts = ["image 1 is an empty", "image 2 is not a readable", "image 3 cannot be read"]
    assert all(why.startswith(x) for (_, why), x in zip(failures, starts, strict=True))
    with path.open(encoding="utf-8") as text, pytest.raises(UserError, match="mode 'rb'"):
        classifier(text)


def test_a_generator_may_reuse_its_array_and_close_its_images(classifier, tmp_path):
    def frames(frame):
        for shift in (0, 9):
            frame[:] = np.roll(RGB, shift, axis=1)
            yield frame
        with Image.open(save(tmp_path / "a.png", RGB[::-1])) as image:
            yield image

    expected = classifier([RGB, np.roll(RGB, 9, axis=1), RGB[::-1]])
    for pair in zip(classifier.stream(frames(RGB.copy())), expected, strict=True):
        assert_same(*pair)


def test_the_batch_size_is_the_users_and_moves_no_answer(classifier, classifier_checkpoint):
    inferencer, sizes = ConceptInferencer(classifier_checkpoint, batch_size=5), []
    photos, backbone = (
        [np.roll(RGB, n, axis=1) for n in range(7)],
        inferencer.model.grounder.backbone,
    )
    with backbone.register_forward_hook(lambda _, inputs, __: sizes.append(len(inputs[0]))):
        for pair in zip(inferencer(photos), classifier(photos), strict=True):
            assert_same(*pair)
    assert sizes == [5, 2]
    with pytest.raises(UserError, match="batch size is 0"):
        ConceptInferencer(classifier_checkpoint, batch_size=0)


@pytest.mark.parametrize("precision", ["float16", "bfloat16"])
def test_half_precision_reaches_the_towers_but_not_the_neck(classifier_checkpoint, precision):
    exact, half = (
        ConceptInferencer(classifier_checkpoint, device="cpu", precision=name)
        for name in (None, precision)
    )
    seen = set()
    for layer in half.model.grounder.neck.modules():
        if isinstance(layer, torch.nn.Linear):
            layer.register_forward_hook(lambda _, __, output: seen.add(output.dtype))
    assert 0 < np.abs(half(RGB)[0].scores - exact(RGB)[0].scores).max() < 0.1
    assert seen == {torch.float32}


def test_an_overflow_in_float16_names_the_way_out(classifier_checkpoint):
    inferencer = ConceptInferencer(classifier_checkpoint, device="cpu", precision="float16")
    inferencer.model.grounder.backbone.image.tower.std /= 1e6
    with pytest.raises(UserError, match="--precision float32"):
        inferencer(RGB)
    inferencer.add_class("New", photos=[RGB, RGB[::-1], RGB[:, ::-1]])
    assert np.isfinite(inferencer.head.rule(inferencer.tree).weight).all()


def test_a_stream_reads_little_ahead(classifier):
    photos = iter([RGB] * 1000)
    assert next(classifier.stream(photo for photo in photos)).image == "image 1"
    assert len(list(photos)) >= 1000 - 3 * classifier.batch_size()


def test_the_towers_run_once_for_any_number_of_questions(classifier):
    runs = []
    with classifier.model.grounder.backbone.register_forward_hook(lambda *_: runs.append(1)):
        photo = classifier.encode(RGB)
        first = photo.explain()
        photo.explain(PETS, box=(0, 0, 40, 24))
        photo.ground(["tail"], mask=GREY > 100)
        assert_same(photo.explain(), first)
    assert runs == [1]
    assert_same(first, classifier(RGB)[0])


def test_another_tree_classifies_by_its_own_weights(classifier, tmp_path):
    write_tree(PETS, tmp_path / "pets.csv")
    [found] = classifier(RGB, tmp_path / "pets.csv")
    assert found.rule.classes == ("cat", "dog")
    assert found.logits == pytest.approx([10 * found.scores[0], 10 * found.scores[1:].mean()])
    assert noted(found, "untrained") and noted(found, "parts, and reads them zero-shot: ear; tail.")


def test_the_models_tree_in_another_order_is_realigned(classifier):
    photo = classifier.encode(RGB)
    own, other = photo.explain(), photo.explain(ConceptTree(classifier.tree.rows[::-1]))
    assert other.rule.trained and not noted(other, "zero-shot")
    assert other.rule.classes == own.rule.classes
    np.testing.assert_allclose(other.logits, own.logits, atol=1e-4)


def test_typed_concepts_are_grounded_only(classifier):
    known, photo = classifier.tree.concepts[0], classifier.encode(RGB)
    found = photo.ground([known.name.upper(), f"{known.part}: woolly"])
    assert found.rule is None and len(found.maps) == 1 and found.tree.concepts[0] == known
    assert [note.split("shot: ")[1] for note in noted(found, "zero-")] == [f"{known.part}: woolly."]
    with pytest.raises(UserError, match="names no objects"):
        photo.explain(["tail"])


@pytest.mark.parametrize("mirror", [False, True])
def test_a_box_or_mask_confines_the_maps(segmentor, monkeypatch, mirror):
    monkeypatch.setattr(segmentor.model, "flip_tta", mirror)
    photo = segmentor.encode(RGB)
    mask = np.zeros((48, 80), dtype=bool)
    mask[:24, 40:] = True
    boxed, masked = photo.explain(box=(40, 0, 80, 24)), photo.explain(mask=mask)
    assert_same(boxed, masked)
    _, height, width = boxed.maps.shape
    assert not boxed.maps[:, height // 2 :].any() and not boxed.maps[..., : width // 2].any()
    assert (boxed.peaks[:, 0] >= 40).all() and (boxed.peaks[:, 1] < 24).all()
    assert noted(boxed, "given as a box") and noted(masked, "given as a mask")
    assert photo.explain(box=(10.2, 10.2, 11.3, 11.3)).object_found
    with pytest.raises(UserError, match="Both a box and a mask"):
        photo.explain(box=(40, 0, 80, 24), mask=mask)


@pytest.mark.parametrize("mirror", [False, True])
@pytest.mark.parametrize("readout", ["patch", "cls", "patch_guided"])
def test_visibility_is_the_factor_in_the_score(classifier_checkpoint, readout, mirror):
    inferencer = ConceptInferencer(classifier_checkpoint, options={"head.readout": readout})
    inferencer.model.flip_tta, tree = mirror, inferencer.tree
    [found], [grounding] = inferencer(RGB), inferencer._groundings(RGB, tree)
    factor = grounding.scores.visibility[0].detach().cpu().numpy()
    np.testing.assert_allclose(found.visibility[tree.part_of], factor, atol=1e-6)
    assert found.visible[found.scores >= 0.5].all()
    assert readout == "cls" or np.array_equal(found.visible, factor >= 0.5)


def test_a_concept_that_the_model_cannot_read_is_no_reason(classifier_checkpoint):
    inferencer = ConceptInferencer(classifier_checkpoint)
    inferencer.model.grounder.trained.update(unreadable=[])
    photo = inferencer.encode(RGB)
    before = photo.explain()
    k = before.evidence().argmax()
    concept = inferencer.tree.concepts[k]
    inferencer.model.grounder.trained.update(unreadable=[[concept.part, concept.attribute]])
    after = photo.explain()
    assert before.readable.all() and np.flatnonzero(~after.readable).tolist() == [k]
    assert k not in [reason.concept for reason in after.reasons(after.label)]
    assert "cannot be read" in photo.ground([concept.name]).text(0)


def test_switching_off_lasts_through_saving(classifier_checkpoint, tmp_path):
    inferencer = ConceptInferencer(classifier_checkpoint)
    photo, head = inferencer.encode(RGB), inferencer.model.head
    before = photo.explain()
    k = abs(before.rule.weight).sum(axis=0).argmax()
    name = inferencer.tree.concepts[k].name
    with pytest.raises(UserError, match=f"nearest names are '{name}'"):
        inferencer.switch_off(name + "s")
    inferencer.switch_off(name.upper())
    after, at_mean = photo.explain(), before.set_concept(name, head.layers["patch"].mean[k].item())
    assert before.rule.weight[:, k].any() and not after.rule.weight[:, k].any()
    np.testing.assert_allclose(after.logits, at_mean.logits, atol=1e-5)
    inferencer.save(tmp_path / "new.pth")
    [again] = ConceptInferencer(tmp_path / "new.pth")(RGB)
    assert_same(again, after)
    assert noted(again, f"no class uses them: {name}.")
    with pytest.raises(UserError, match="cannot be written"):
        inferencer.save(tmp_path)


def test_choosing_a_head(classifier, classifier_checkpoint, tmp_path):
    ConceptInferencer(classifier_checkpoint, options={"head.readout": "cls"}).save(tmp_path / "a")
    [found] = ConceptInferencer(tmp_path / "a")(RGB)
    assert found.readout == "cls" and noted(found, "not grounded")
    back = ConceptInferencer(tmp_path / "a", options={"head.readout": "patch"})
    assert_same(back(RGB)[0], classifier(RGB)[0])
    sparse = ConceptInferencer(tmp_path / "a", options={"head.concepts_per_class": 5})
    assert sparse.model.head.chosen == "cls-5"


def test_joint_queries_and_no_head(headless, tmp_path):
    inferencer = ConceptInferencer(headless, PETS)
    [found] = inferencer(RGB)
    assert len(found.maps) == 3 and not found.rule.trained
    assert noted(found, "zero-shot: ear: pointed; ear: floppy; tail.")
    assert found.visibility.tolist() == [found.scores[:2].max(), found.scores[2]]
    inferencer.switch_off("tail")
    inferencer.save(tmp_path / "new.pth")
    [again] = ConceptInferencer(tmp_path / "new.pth", PETS)(RGB)
    assert again.logits == pytest.approx([10 * found.scores[0], 5 * found.scores[1]])


def test_two_classes_of_one_name_are_both_kept(segmentor):
    tree = ConceptTree(replace(row, object="pet", id=row.object) for row in PETS.rows)
    assert segmentor(RGB, tree)[0].rule.classes == ("pet", "pet")


@pytest.mark.parametrize("device", ["gpu", "cuda:99"])
def test_a_device_that_is_not_there(classifier_checkpoint, device):
    with pytest.raises(UserError, match=f"device '{device}' cannot be used"):
        ConceptInferencer(classifier_checkpoint, device=device)


def test_the_manual_s_web_service(classifier, monkeypatch, tmp_path):
    manual = (Path(__file__).parents[2] / "docs/explaining.md").read_text("utf-8")
    code = manual.partition("## A web service")[2].split("```")[1].removeprefix("python")
    monkeypatch.setattr("oacbm_mm.apis.ConceptInferencer", lambda: classifier)
    exec(code, names := {})
    client, file = TestClient(names["app"]), save(tmp_path / "a.png", RGB)
    assert client.post("/explain", content=file.read_bytes()).json() == classifier(RGB)[0].to_json()
    refused = client.post("/explain", content=str(file))
    assert refused.status_code == 422 and "not a readable image" in refused.json()["detail"]
