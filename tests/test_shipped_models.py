"""The models in the package. The slow tests need their towers, and `data/`."""

import json
import re
import subprocess
import sys
from pathlib import Path

import modelindex
import pytest
from PIL import ExifTags, Image

from oacbm_mm import shipped
from oacbm_mm.apis import runs
from oacbm_mm.engine.scored_config import config_for
from oacbm_mm.models.arguments import resolved
from oacbm_mm.models.checkpoints import read_checkpoint

ROOT = Path(__file__).parents[1]
INDEX = modelindex.load(str(ROOT / "model-index.yml"))
BIRDS = ROOT / "data/cub50/CUB_200_2011/images"
# ru_maxrss would count the memory of pytest, from which the child is forked.
EXPLAIN = """
import sys
from oacbm_mm.cli.main import main
assert main(sys.argv[1:]) == 0
print(next(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM")))
"""


def test_the_index_lists_what_is_shipped():
    assert INDEX.check(silent=True) == []
    listed = {shipped.model_path(entry.weights) for entry in INDEX.models}
    assert listed == set(shipped.FOLDER.iterdir())


def test_the_index_gives_the_figures_of_the_docs():
    *birds, ade, paper = (entry.results[0].metrics for entry in INDEX.models)
    row = " | ".join(map(str, ade.values()))
    results = (ROOT / "docs/results.md").read_text(encoding="utf-8")
    results = re.sub(r" \[.*?\]", "", results)
    assert f"the shipped model | {row} |" in results
    row = " | ".join(map(str, paper.values()))
    assert f"| As configured | {row} |" in results
    card = " ".join((ROOT / "docs/models.md").read_text(encoding="utf-8").split())
    for metrics in birds:
        assert f"Top-1 {metrics['Top 1 Accuracy']} and pointing {metrics['Pointing']} " in card


@pytest.mark.parametrize("entry", list(INDEX.models), ids=lambda entry: entry.name)
def test_a_model_is_small_and_comes_from_its_config(entry):
    weights = shipped.model_path(entry.weights)
    assert weights.stat().st_size < 13e6
    assert (ROOT / entry.readme).is_file()
    about = read_checkpoint(weights)["meta"]["oacbm"]
    model = runs.load_config(ROOT / entry.config).to_dict()["model"]
    assert about["model"] == resolved(model, about["model"])
    assert all(tower["revision"] for tower in about["towers"])


def test_scoring_takes_the_towers_of_training_unless_the_config_names_a_revision():
    saved = read_checkpoint(path := shipped.model_path("oacbm_mm::adeparts_paper"))
    revisions = {tower["name"]: tower["revision"] for tower in saved["meta"]["oacbm"]["towers"]}
    cfg = runs.load_config(ROOT / "configs/oacbm_adeparts_paper.py")
    cfg.model.grounder.backbone.revision = "mine"
    grounder = config_for(cfg, saved, path).model.grounder
    assert grounder.concept_encoder.revision == revisions[grounder.concept_encoder.pretrained]
    assert grounder.backbone.guidance_revision == revisions[grounder.backbone.guidance]
    assert grounder.backbone.revision == "mine"
    assert "revision" not in cfg.model.grounder.concept_encoder


@pytest.mark.slow
@pytest.mark.parametrize(
    ("config", "model", "total", "floors"),
    [
        ("oacbm_cub200.py", shipped.CLASSIFIER, 2841, {"accuracy/top1": 65, "pointing": 90}),
        ("oacbm_cub200_small.py", "oacbm_mm::cub200_small", 2841, {"accuracy/top1": 60}),
        ("oacbm_cub.py", "oacbm_mm::cub50", 703, {"accuracy/top1": 75, "pointing": 90}),
        ("oacbm_cub_small.py", "oacbm_mm::cub50_small", 703, {"accuracy/top1": 70, "pointing": 90}),
        ("oacbm_adeparts.py", shipped.GROUNDER, 471, {"oracle_obj/seen": 45, "object/IoU": 65}),
        ("oacbm_adeparts_paper.py", "oacbm_mm::adeparts_paper", 471, {"oracle_obj/seen": 40}),
    ],
)
def test_the_code_still_reads_the_weights_right(config, model, total, floors, tmp_path):
    """On about 24 photos, so the floors lie far below the figures of docs/results.md."""
    indices = list(range(0, total, total // 24))
    cfg = runs.load_config(ROOT / "configs" / config, {"test_dataloader.dataset.indices": indices})
    metrics = runs.test(cfg, model, work_dir=tmp_path)
    assert not {key: metrics[key] for key, floor in floors.items() if metrics[key] < floor}


@pytest.mark.slow
def test_a_48_megapixel_photo_is_explained_like_its_small_twin_within_the_memory(tmp_path):
    small = min((BIRDS / "017.Cardinal").iterdir())
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    large = Image.open(small).resize((8000, 6000), Image.Resampling.BICUBIC)
    large.transpose(Image.Transpose.ROTATE_90).save(tmp_path / "large.jpg", exif=exif, quality=95)
    words = ["explain", small, tmp_path / "large.jpg", "--out", tmp_path]
    printed = subprocess.check_output([sys.executable, "-c", EXPLAIN, *words])
    assert int(printed.split()[-1]) * 1024 < 2.5e9
    first, second = json.loads((tmp_path / "explanations.json").read_text())
    assert first["prediction"] == second["prediction"] == "Cardinal"
    assert second["logit"] == pytest.approx(first["logit"], abs=0.5)
