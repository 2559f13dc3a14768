import json
from pathlib import Path

from oacbm_mm.apis import demo, runs
from oacbm_mm.cli.main import main
from oacbm_mm.concepts import read_tree


def test_the_demo_runs_anywhere_and_only_once(tiny_options, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(demo, "PHOTOS", {"train": 10, "val": 5})
    options = tiny_options(runs.load_config("oacbm_mm::oacbm_demo.py"))
    words = [
        "demo",
        "--out",
        "a demo",
        "--cfg-options",
        *(f"{k}={v!r}" for k, v in options.items()),
    ]
    assert main(words) == 0
    out, printed = tmp_path / "a demo", capsys.readouterr().out
    metrics = json.loads((out / "metrics.json").read_text())
    assert {"pred_all/hIoU", "oracle_obj/hIoU", "object/IoU", "accuracy/top1"} <= metrics.keys()
    assert f"{metrics['oracle_obj/hIoU']:.1f}" in printed
    for name in ("report.html", "overlays", "model.pth"):
        assert (out / name).exists() and f"a demo/{name}" in printed
    assert len(list(out.glob("overlays/*.jpg"))) == 5
    seen = read_tree(out / "data" / "concepts.csv").seen().objects
    shown = [Path(one["image"]).stem for one in json.loads((out / "explanations.json").read_text())]
    unseen = [name.rpartition("_")[0].replace("-", " ") not in seen for name in shown]
    assert unseen == sorted(unseen) and len(set(unseen)) == 2
    assert list(tmp_path.iterdir()) == [out]

    monkeypatch.setattr(runs, "build_runner", None)
    assert main(words) == 0
    assert printed.endswith(capsys.readouterr().out.partition("\n\n")[2])
