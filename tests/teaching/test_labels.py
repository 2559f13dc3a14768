"""Labels for a few photos: their file, other tools' files, and what is learned from them."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import settings as hypothesis_settings
from hypothesis import strategies as st
from pycocotools.coco import COCO

from oacbm_mm.apis import ConceptInferencer
from oacbm_mm.apis.export import export
from oacbm_mm.apis.fit import fit
from oacbm_mm.concepts import ConceptTree, Row
from oacbm_mm.datasets.layouts import read_source
from oacbm_mm.datasets.layouts.answers import Answers, PhotoAnswers, parse_answers, write_answers
from oacbm_mm.datasets.layouts.partial import add_labels
from oacbm_mm.errors import UserError
from oacbm_mm.layers.marks import Marks, click_heat, fit_part
from tests.teaching.conftest import SIZE, TREE, stem_of

NAMES = st.sampled_from(["wing", "object", "é <b>", "0"])
PLACES = st.integers(0, 90).map(float)
STEMS = ConceptTree([*TREE.rows, Row("poppy", "stem"), Row("flax", "stem")])


def some(*kinds):
    return st.lists(st.tuples(*kinds), max_size=5).map(lambda items: tuple(sorted(items)))


SAID = st.builds(
    PhotoAnswers,
    st.just((100, 90)),
    st.none() | st.just("") | NAMES,
    some(NAMES, PLACES, PLACES),
    st.lists(NAMES, max_size=2).map(tuple),
    some(NAMES, NAMES, st.booleans()),
    st.booleans(),
    st.booleans(),
)


@hypothesis_settings(max_examples=40, deadline=None, derandomize=True)
@given(st.dictionaries(st.sampled_from(["a.jpg", "b/a.jpg", "ü.png"]), SAID))
def test_answers_come_back_from_their_file(tmp_path_factory, photos):
    answers = Answers(photos, TREE.rows, ("wing",), ("rose",), {"flax": "linen"})
    file = tmp_path_factory.getbasetemp() / "answers.json"
    write_answers(answers, file, file.parent)
    assert parse_answers(json.loads(file.read_bytes()), file) == answers
    assert len(COCO(file).imgs) == len(photos)


def test_the_file_is_coco_to_other_readers_and_has_a_version(photos, tmp_path):
    said = PhotoAnswers(SIZE, "flax", (("stem", 3.0, 4.0), ("stem", 30.0, 40.0)))
    write_answers(Answers({"flax/flax1.png": said}), file := tmp_path / "o/labels.json", photos)
    (sample,) = read_source(file).samples
    assert (sample.object, sample.points) == ("flax", ((0, 3, 4), (0, 30, 40)))
    file.write_text(file.read_text().replace('"format_version": 2', '"format_version": 3'))
    with pytest.raises(UserError, match=r"labels\.json has the labels format 3.*Upgrade"):
        add_labels(read_source(photos), file, None)


def keypoints(folder, numbers=(0, 1, 2)):
    width, height = SIZE
    places = [[width * stem_of(n)[0], height * stem_of(n)[1], 2, 0, 0, 0] for n in numbers]
    content = dict(
        images=[dict(id=n, file_name=f"flax{n}.png", width=width, height=height) for n in numbers],
        categories=[dict(id=1, name="plant", keypoints=["stem", "petal"])],
        annotations=[
            dict(id=n, image_id=n, category_id=1, keypoints=place)
            for n, place in zip(numbers, places, strict=True)
        ],
    )
    (folder / "few.json").write_text(json.dumps(content))
    return folder / "few.json"


def polygons(folder, photos):
    """LabelMe's files, beside copies of their photos."""
    for n in range(3):
        x, y = (side * share for side, share in zip(SIZE, stem_of(n), strict=True))
        shape = dict(
            label="stem", shape_type="rectangle", points=[[x - 20, y - 13], [x + 20, y + 13]]
        )
        name = Path(shutil.copy(photos / f"flax/flax{n}.png", folder))
        content = dict(shapes=[shape], imagePath=name.name, imageWidth=SIZE[0], imageHeight=SIZE[1])
        name.with_suffix(".json").write_text(json.dumps(content))
    return folder


@pytest.mark.parametrize(
    "kind", ["keypoints", "polygons", pytest.param("exported", marks=pytest.mark.slow)]
)
def test_marks_on_one_class_find_the_part_on_another(
    kind, photos, settings, tmp_path, quick_runner
):
    (folder := tmp_path / "elsewhere").mkdir()
    labels = polygons(folder, photos) if kind == "polygons" else keypoints(folder)
    assert fit(photos, tmp_path / "out", STEMS, labels=labels, **settings)["accuracy/top1"] == 100
    (one,) = ConceptInferencer(tmp_path / "out/model.pth")(photos / "poppy/poppy5.png")
    assert one.peaks[-1] / SIZE == pytest.approx(stem_of(5), abs=0.13)
    assert one.visible.all()  # The petals were never marked, which does not make them absent.
    if kind == "exported":
        assert max(export(tmp_path / "out/model.pth", tmp_path / "model.onnx").values()) < 1e-3


def test_labels_that_fit_nothing_are_refused(photos, tmp_path):
    errors = add_labels(read_source(photos), keypoints(tmp_path, [0, 77]), None).errors
    assert len(errors) == 1 and "lists flax77.png, which is not among the photos" in errors[0]
    with pytest.raises(UserError, match="marks no part"):
        add_labels(read_source(photos), photos, None)
    with pytest.raises(UserError, match="has part labels or boxes of its own"):
        add_labels(read_source(keypoints(photos)), photos / "few.json", None)


def test_only_a_photo_said_to_lack_a_part_counts_against_it():
    features = torch.randn(2, 16, 6, 6, generator=torch.Generator().manual_seed(0))
    heat = torch.stack(
        [click_heat(torch.tensor([[0, 0.25, 0.75]]), 1, (6, 6)), torch.zeros(1, 6, 6)]
    )
    assert heat[0, 0, 4, 1] == pytest.approx(1)
    clicked = torch.tensor([[True], [False]])
    unknown, absent = (Marks(heat, ~clicked & said, clicked) for said in (False, True))
    alone = fit_part(features[:1], Marks(*(one[:1] for one in unknown)), 0, 0).probe
    torch.testing.assert_close(fit_part(features, unknown, 0, 0).probe, alone)
    denied = fit_part(features, absent, 0, 0).probe
    assert not torch.allclose(denied.weight, alone.weight, atol=0.01)
