import json
import re
import subprocess
import sys
from pathlib import Path

import onnx
import pytest
import torch
from PIL import Image

from oacbm_mm.apis import ConceptInferencer
from oacbm_mm.apis import export as exporting
from oacbm_mm.cli.main import main
from oacbm_mm.errors import UserError
from oacbm_mm.io.outputs import RECORD
from oacbm_mm.towers import graphs

DOC = Path(__file__).parents[2] / "docs" / "speed.md"
# Makes every other library of ours impossible to import.
ALONE = "import sys; sys.modules.update(dict.fromkeys(['torch', 'oacbm_mm', 'onnx', 'cv2']))\n"


def agrees(file, inferencer, photos, classify=True):
    model = onnx.load(file)
    about, runner = json.loads(model.metadata_props[0].value), graphs.session(model)
    names = [output.name for output in runner.get_outputs()]
    found = dict(zip(names, runner.run(None, {"photos": photos}), strict=True))
    for row, one in enumerate(inferencer.stream(list(photos), classify=classify)):
        assert found["scores"][row] == pytest.approx(one.scores, abs=2e-3)
        assert found["maps"][row, about["map_of"]] == pytest.approx(one.maps[one.map_of], abs=5e-3)
        assert found["object_mask"][row] == pytest.approx(one.object_mask, abs=5e-3)
        assert ("logits" in found) == classify
        if classify:
            assert found["logits"][row] == pytest.approx(one.logits, abs=5e-3)
            assert about["trained"] == one.rule.trained
            assert about["classes"] == list(one.rule.classes)


def test_the_file_agrees_with_explain_and_the_documented_example_runs(
    classifier_checkpoint, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    flags = ["--out", "cub50.onnx", "--concepts-per-class", "5"]
    assert main(["export", str(classifier_checkpoint), *flags]) == 0
    inferencer = ConceptInferencer(classifier_checkpoint, options={"head.concepts_per_class": 5})
    for count, size in [(1, (64, 64)), (5, (200, 90)), (2, (20, 33))]:
        agrees("cub50.onnx", inferencer, graphs.synthetic_images(count, size))
    assert str(Path(exporting.__file__).parent).encode() not in Path("cub50.onnx").read_bytes()

    Image.fromarray(graphs.synthetic_images(1, (120, 80))[0]).save("bird.jpg")
    (example,) = re.findall(r"```python\n(.*?)```", DOC.read_text(), re.DOTALL)
    printed = subprocess.check_output([sys.executable, "-c", ALONE + example], text=True)
    assert printed.splitlines()[0] == inferencer("bird.jpg")[0].prediction


@pytest.mark.slow
def test_another_vocabulary_and_a_graph_that_disagrees(grounder_checkpoint, tmp_path, monkeypatch):
    concepts, out = ["wheel: black", "wheel: red", "handle"], tmp_path / "a.onnx"
    exporting.export(grounder_checkpoint, out, concepts)
    inferencer = ConceptInferencer(grounder_checkpoint, concepts)
    agrees(out, inferencer, graphs.synthetic_images(3, (70, 50)), classify=False)

    written = out.read_bytes()
    monkeypatch.setattr(exporting, "_graph", lambda *_: onnx.load(out))
    with pytest.raises(UserError, match="differ from torch's"):
        exporting.export(grounder_checkpoint, out, ["handle: black", "handle: red", "wheel"])
    assert out.read_bytes() == written and {*tmp_path.iterdir()} == {out, tmp_path / RECORD}


def test_the_checkpoint_is_not_a_place_to_write(grounder_checkpoint):
    with pytest.raises(UserError, match=r"ends in \.onnx"):
        exporting.export(grounder_checkpoint, grounder_checkpoint)


def test_a_torch_that_would_fix_the_batch_size_is_refused_at_once(tmp_path, monkeypatch):
    monkeypatch.setattr(torch, "__version__", type(torch.__version__)("2.6.0+cpu"))
    with pytest.raises(UserError, match=r"torch 2\.6\.0.*Upgrade"):
        exporting.export("model.pth", tmp_path / "model.onnx")
