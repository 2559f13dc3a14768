"""`fit` on a table with concept labels. The towers are random."""

import pytest

from oacbm_mm.apis import runs
from oacbm_mm.apis.fit import fit
from oacbm_mm.concepts import read_tree
from oacbm_mm.engine.building import build_data
from oacbm_mm.engine.configs import load_config
from oacbm_mm.errors import UserError
from oacbm_mm.fitting.run_folder import summary
from oacbm_mm.models.checkpoints import load_model
from tests.datasets.layouts.inputs import put


def test_fit_writes_a_tree_from_the_table_and_knows_its_cells(
    tmp_path, probe_options, quick_runner, capsys
):
    for split, count in (("train", 8), ("val", 6)):
        rows = [f"{split}{n}.png,{'ab'[n % 2]},{n % 3},{n % 2}" for n in range(count)]
        put(tmp_path / "data", {row.split(",")[0]: None for row in rows})
        put(tmp_path / "data", {f"{split}.csv": "\n".join(["file,label,lid_size,rust", *rows])})
    train, val, out = tmp_path / "data/train.csv", tmp_path / "data/val.csv", tmp_path / "out"
    settings = dict(size=56, options=probe_options, concept_columns=["lid_size", "rust"])
    metrics = fit(train, out, val=val, sensitivity={"b": 75}, **settings)
    assert {"concepts/macroF1", "concept/whole: rust/AUC", "corrected/100"} <= metrics.keys()
    assert "b: on the scored photos it has a sensitivity of" in summary(metrics, out)
    assert "gets a tree from the table's columns" in capsys.readouterr().out
    tested = runs.test(load_config(out / "config.py"), out / "model.pth", work_dir=tmp_path)
    assert tested == pytest.approx(metrics)
    tree = read_tree(out / "concepts.csv")
    assert sorted(tree.exclusive_groups) == [-1, 0, 0, 0]
    assert load_model(out / "model.pth")[0].tree == tree
    scored = build_data(load_config(out / "config.py"), "test_dataloader")
    assert scored[1]["data_samples"].group == scored.get_data_info(1)["group"]
    true = scored[1]["data_samples"].gt_answers.nonzero()[:, 0]
    assert {tree.concepts[k].name for k in true} == {"lid: size 1", "whole: rust"}
    val.write_text(val.read_text().replace("b,1,1", "b,1,0"))
    with pytest.raises(UserError, match="differs in the data"):
        fit(train, out, val=val, sensitivity={"b": 75}, **settings)
