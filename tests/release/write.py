"""Writes a release's folder: `python -m tests.release.write FOLDER`. See README.md."""

import json
import os
import shutil
import sys
from contextlib import suppress
from pathlib import Path
from unittest.mock import patch

import torch

from oacbm_mm.apis.runs import train
from oacbm_mm.datasets.shapes import draw_dataset
from oacbm_mm.explain.explanation import Explanation
from tests import tiny
from tests.datasets.miniatures import write_cub
from tests.recipes import CONFIGS, tiny_config
from tests.release import answers, surface

COMMANDS = "audit benchmark check data demo explain export fit ground reproduce test train tree"
JOINT = {"model.grounder.neck.queries": "joint", "model.grounder.attributes": None}
SMALL = answers.SMALL | {"model.grounder.query_dropout": 0.25}
MODELS = {
    "factorised": ("oacbm_adeparts.py", "shapes", SMALL),
    "joint": ("oacbm_adeparts.py", "shapes", SMALL | JOINT),
    "keypoints": ("oacbm_cub.py", "birds", SMALL),
    "joint_keypoints": ("oacbm_cub.py", "birds", SMALL | JOINT),
    "dot": ("baselines/dot_adeparts.py", "shapes", {"model.grounder.width": 8}),
}


def save(path, value):
    Path(path).write_text(json.dumps(value, sort_keys=True, separators=(",", ":")) + "\n")


def write_surface():
    names = surface.public_names((CONFIGS.parent / "docs/api.md").read_text())
    configs = (file.relative_to(CONFIGS).as_posix() for file in sorted(CONFIGS.rglob("*.py")))
    described = {
        "names": {o: {n: surface.describe(o, n) for n in some} for o, some in names.items()},
        "commands": surface.commands(COMMANDS.split()),
        "configs": {name: surface.config(name) for name in configs},
    }
    save("surface.json", described)


def write_models():
    towers = {"siglip": tiny.save_siglip("towers/siglip", max_tokens=64)}
    towers["dinov2"] = tiny.save_dinov2("towers/dinov2")
    Path("models").mkdir()
    for name, (config, data, options) in MODELS.items():
        cfg = tiny_config(config, towers, data, options, epochs=3)
        cfg.dump(f"models/{name}.py")
        saved = torch.load(train(cfg, work_dir="scored", validate=False), weights_only=False)
        kept = {"meta": {"oacbm": saved["meta"]["oacbm"]}, "state_dict": saved["state_dict"]}
        torch.save(kept, f"models/{name}.pth")
        save(f"models/{name}.json", answers.of_model(name))
        shutil.rmtree("scored")


def write_runs():
    """Each runs to its end, and then again until it is killed in its last epoch."""
    finished = {"folder": os.getcwd(), "explain": answers.run_explain()}
    for name, run in (("fit", answers.run_fit), ("reproduce", answers.run_reproduce)):
        with answers.counting_steps() as steps:
            finished[name] = run()
        shutil.rmtree(f"runs/{name}")
        with answers.counting_steps(len(steps) - 1), suppress(KeyboardInterrupt):
            run()
        shutil.copytree(f"runs/{name}", "killed")
        with answers.counting_steps() as steps:
            assert run() == finished[name]
        finished[f"{name} steps left"] = len(steps)
        shutil.rmtree(f"runs/{name}")
        Path("killed").rename(f"runs/{name}")
    shutil.rmtree("runs/explain")
    kill = [*finished["explain"][:4], KeyboardInterrupt]
    with patch.object(Explanation, "to_json", side_effect=kill), suppress(AssertionError):
        answers.run_explain()
    save("runs/finished.json", finished)
    Path("runs/fit/contact_sheet.png").unlink()  # It is large, and nothing reads it.
    for logs in [folder for folder in Path("runs").rglob("20*_*") if folder.is_dir()]:
        shutil.rmtree(logs)
    for step in Path("runs").rglob("training.json"):  # A finished training is not read again.
        for checkpoint in step.parent.rglob("epoch_1.pth"):
            checkpoint.unlink()


if __name__ == "__main__":
    Path(sys.argv[1]).mkdir()
    os.chdir(sys.argv[1])
    draw_dataset("shapes", train=18, val=10, size=64)
    write_cub(Path("birds"), photos=10)
    write_surface()
    write_models()
    for file in filter(Path.is_file, Path().rglob("*")):
        os.utime(file, (0, 0))  # `explain` resumes only on files of the same date.
    write_runs()
