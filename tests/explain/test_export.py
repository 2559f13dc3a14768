import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from PIL import Image

from oacbm_mm.apis import ConceptInferencer
from oacbm_mm.apis import export as exporting
from oacbm_mm.apis.fit import fit
from oacbm_mm.cli.main import main
from oacbm_mm.concepts import ConceptTree, Row
from oacbm_mm.errors import UserError
from oacbm_mm.io.outputs import RECORD
from oacbm_mm.layers import instances
from oacbm_mm.layers.blocks import as_inputs
from oacbm_mm.layers.classifiers import Linear
from oacbm_mm.towers import graphs

DOC = Path(__file__).parents[2] / "docs" / "speed.md"
# Makes every other library of ours impossible to import.
ALONE = "import sys; sys.modules.update(dict.fromkeys(['torch', 'oacbm_mm', 'onnx', 'cv2']))\n"


def agrees(file, inferencer, photos, classify=True):
    model = onnx.load(file)
    about, runner = json.loads(model.metadata_props[0].value), graphs.session(model)
    assert about["value_range"] == list(inferencer.value_range or (0, 65535))
    names = [output.name for output in runner.get_outputs()]
    found = dict(zip(names, runner.run(None, {"photos": photos}), strict=True))
    for row, one in enumerate(inferencer.stream(list(photos), classify=classify)):
        assert found["scores"][row] == pytest.approx(one.scores, abs=5e-4)
        assert found["maps"][row, about["map_of"]] == pytest.approx(one.maps[one.map_of], abs=1e-3)
        assert found["object_mask"][row] == pytest.approx(one.object_mask, abs=1e-3)
        assert found["visible"][row].tolist() == one.visible.tolist()
        words = [x["words"][state] for x, state in zip(about["concepts"], one.states, strict=True)]
        assert words == [one.text(k) for k in range(len(words))]
        assert len(found) == (8 if classify else 4)
        if classify:
            assert found["logits"][row] == pytest.approx(one.logits, abs=2e-3)
            assert found["evidence"][row] == pytest.approx(one.evidence(), abs=2e-3)
            assert found["familiarity"][row] == pytest.approx(one.familiarity, rel=2e-3)
            assert found["unknown"][row] == one.unknown
            assert about["trained"] == one.rule.trained
            assert about["classes"] == list(one.rule.classes)
    return found


def test_an_edited_sparse_model_agrees_with_explain_and_the_documented_example_prints_its_reasons(
    classifier_checkpoint, birds, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(instances, "_SIDE", 6)  # Fewer steps to trace.
    monkeypatch.setattr(exporting, "CHECKED_PHOTOS", 2)
    sparse = {"head.concepts_per_class": 5}
    edited = ConceptInferencer(classifier_checkpoint, options=sparse, crop=False)
    edited.switch_off(edited.tree.concepts[1].name)
    lowest = sorted(one.familiarity for one in edited(birds))[:2]
    edited.head.familiarity.held_out.fill_(np.mean(lowest))  # So just one photo is unknown.
    edited.set_reject(50)
    edited.save("edited.pth")
    inferencer = ConceptInferencer("edited.pth", crop=False)
    explained = inferencer(birds)
    known = next(one for one in explained if one.reasons())
    (unknown,) = (one for one in explained if one.unknown)

    flags = ["--out", "birds.onnx", "--photos", str(birds)]
    assert main(["export", "edited.pth", *flags]) == 0
    agrees("birds.onnx", inferencer, graphs.synthetic_images(5, (200, 90)))
    assert str(Path(exporting.__file__).parent).encode() not in Path("birds.onnx").read_bytes()

    (example,) = (
        x for x in re.findall(r"```python\n(.*?)```", DOC.read_text(), re.S) if "onnx" in x
    )
    shutil.copy(known.image, "bird.jpg")
    shutil.copy(unknown.image, "other.jpg")
    program = ALONE + example + example.replace("bird.jpg", "other.jpg")
    printed = subprocess.check_output([sys.executable, "-c", program], text=True)
    reasons = [reason.text for reason in known.top_reasons]
    assert printed.splitlines() == [known.prediction, *reasons, "None of these"]


@pytest.mark.slow
def test_a_surface_that_zooms_under_a_sensitivity(probe_options, tmp_path):
    tiles = graphs.synthetic_images(36, (56, 56)) // 4 + 96
    # Three cracks do not show, so that the sensitivity must move a bias.
    tiles[15:24, 20:30, 10:40], tiles[24:, 20:40, 20:30] = 0, 255
    for number, tile in enumerate(tiles):
        folder = tmp_path / "train" / ["good", "cracked", "stained"][number // 12]
        folder.mkdir(parents=True, exist_ok=True)
        Image.fromarray(tile).save(folder / f"{number}.png")
    tree = ConceptTree([Row("good", ""), Row("cracked", "crack"), Row("stained", "stain")])
    fit(tmp_path / "train", tmp_path / "run", tree, size=56, options=probe_options)
    inferencer = ConceptInferencer(tmp_path / "run" / "model.pth", crop=False)
    grounder = inferencer.model.grounder
    weight = torch.randn(1, grounder.backbone.guidance_channels, generator=torch.manual_seed(0))
    grounder.mask_head.finder.assign([""], Linear(weight, torch.tensor([-5.0])))
    inferencer.set_sensitivity({"cracked": 90})
    inferencer.save(tmp_path / "edited.pth")
    assert (
        inferencer(tiles[0])[0].rule.shift.any()
        and inferencer.head.familiarity.meta.value["surface"]
    )
    assert (grounder.encode(as_inputs(tiles)).windows[:, 2] < 1).any()
    exporting.export(tmp_path / "edited.pth", tmp_path / "a.onnx")
    agrees(tmp_path / "a.onnx", inferencer, np.concatenate([tiles[::4], 0 * tiles[:1]]))


def test_photos_to_check_on_are_read_before_the_long_work(
    grounder_checkpoint, tmp_path, monkeypatch
):
    monkeypatch.delattr(exporting, "_graph")
    (tmp_path / "empty").mkdir()
    with pytest.raises(UserError, match="empty holds no photo"):
        exporting.export(grounder_checkpoint, tmp_path / "a.onnx", photos=tmp_path / "empty")


@pytest.mark.slow
def test_another_vocabulary_and_a_graph_that_disagrees(grounder_checkpoint, tmp_path, monkeypatch):
    concepts, out = ["wheel: black", "wheel: red", "handle"], tmp_path / "a.onnx"
    exporting.export(grounder_checkpoint, out, concepts)
    inferencer = ConceptInferencer(grounder_checkpoint, concepts, crop=False)
    agrees(out, inferencer, graphs.synthetic_images(3, (70, 50)), classify=False)

    written = out.read_bytes()
    monkeypatch.setattr(exporting, "_graph", lambda *_: onnx.load(out))
    with pytest.raises(UserError, match="explain's differ by"):
        exporting.export(grounder_checkpoint, out, ["handle: black", "handle: red", "wheel"])
    assert out.read_bytes() == written and {*tmp_path.iterdir()} == {out, tmp_path / RECORD}


def test_the_checkpoint_is_not_a_place_to_write(grounder_checkpoint):
    with pytest.raises(UserError, match=r"ends in \.onnx"):
        exporting.export(grounder_checkpoint, grounder_checkpoint)


def test_a_torch_that_would_fix_the_batch_size_is_refused_at_once(tmp_path, monkeypatch):
    monkeypatch.setattr(torch, "__version__", type(torch.__version__)("2.6.0+cpu"))
    with pytest.raises(UserError, match=r"torch 2\.6\.0.*Upgrade"):
        exporting.export("model.pth", tmp_path / "model.onnx")
