"""The whole method on a small data set that is drawn on the spot."""

from oacbm_mm.apis.fit import finish_run
from oacbm_mm.concepts import read_tree
from oacbm_mm.datasets.shapes import draw_dataset
from oacbm_mm.engine.devices import Device, using_device
from oacbm_mm.fitting.recipe import Options, Settings
from oacbm_mm.fitting.run_folder import open_run, start_run
from oacbm_mm.io.storage import PathLike, absolute

PHOTOS = {"train": 110, "val": 40}


def demo(
    out: PathLike, options: Options = None, force: bool = False, device: Device = None
) -> dict[str, float]:
    """Draw `out/data`, train and score `configs/oacbm_demo.py` on it, and return the scores.

    It leaves the files that `fit` leaves, and resumes and takes `force` and `device` as that does.
    """
    folder = absolute(out)
    with using_device(device), open_run(folder, force) as outputs:
        print(f"The photos are drawn in {folder / 'data'}.", flush=True)
        data = draw_dataset(folder / "data", PHOTOS["train"], PHOTOS["val"])
        tree = read_tree(data / "concepts.csv")
        settings: Settings = {
            "_base_": ["oacbm_mm::oacbm_demo.py"],
            "train_dataloader": dict(dataset=dict(data_root=str(data))),
            "test_dataloader": dict(dataset=dict(data_root=str(data))),
        }
        return finish_run(start_run(folder, settings, options, tree), outputs)
