"""From a table of 12-bit photos and their patients to a model that `explain` reads alike."""

import numpy as np
from mmengine.config import Config
from PIL import Image

from oacbm_mm.apis import ConceptInferencer
from oacbm_mm.apis.fit import fit
from oacbm_mm.concepts import ConceptTree, Row
from oacbm_mm.models.checkpoints import read_checkpoint

TREE = ConceptTree([Row("cyst", "core", "dark"), Row("stone", "core", "bright")])


def test_the_range_and_the_columns_are_kept(tmp_path, probe_options):
    (data := tmp_path / "data").mkdir()
    lines, random = ["scan,dx,patient"], np.random.default_rng(0)
    for n in range(20):
        values = random.integers(0, 2048, (56, 56), np.uint16) + 2048 * (n % 2)
        Image.fromarray(values).save(data / f"scan{n}.tif")
        lines.append(f"scan{n},{TREE.objects[n % 2]},P{n // 4}")
    (data / "scans.csv").write_text("\n".join(lines))
    columns = dict(image_column="scan", label_column="dx", group_column="patient")
    fit(data, out := tmp_path / "out", TREE, size=56, options=probe_options, **columns)
    dataset = Config.fromfile(out / "config.py").test_dataloader.dataset
    assert columns.items() <= dict(dataset).items()
    meta = read_checkpoint(out / "model.pth")["meta"]["oacbm"]
    assert meta["preprocessing"]["value_range"] == [0, 4095]
    plain = (values * (255 / 4095)).round().astype(np.uint8)
    deep, same = ConceptInferencer(out / "model.pth")([data / "scan19.tif", plain])
    assert np.allclose(deep.scores, same.scores, atol=1e-4)
    assert np.array_equal(deep.thumbnail, same.thumbnail)
