import pickle

import numpy as np
import pytest
from mmpretrain.datasets import CIFAR100

from oacbm_mm.concepts.tree import ConceptTree, Row
from oacbm_mm.datasets.labelled import ConceptLabelDataset
from oacbm_mm.datasets.transforms import PackConceptInputs
from oacbm_mm.errors import UserError
from tests.datasets.miniatures import write_photo

MISSILES = ConceptTree(
    Row(name, "body", id=key)
    for name, key in [("missile", "n03773504"), ("missile", "n04008634"), ("tench", "n01440764")]
)


@pytest.fixture(autouse=True)
def quick_serialising(monkeypatch):
    monkeypatch.setattr("gc.collect", lambda: 0)  # MMEngine calls it for every data set


def labels(dataset):
    infos = map(dataset.get_data_info, range(len(dataset)))
    return {info["name"]: dataset.tree.object_ids[info["gt_label"]] for info in infos}


def write_list(path, lines):
    path.parent.mkdir(exist_ok=True)
    path.write_text("\n".join(lines))


@pytest.mark.parametrize("folders", [("n04008634/", "n01440764/", "n03773504/"), ("", "", "")])
def test_imagenet_keeps_both_missiles(tmp_path, folders):
    names = [folder + stem for folder, stem in zip(folders, "abc", strict=True)]
    for name in names:
        write_photo(tmp_path / "val" / f"{name}.JPEG")
    lines = [f"{name}.JPEG {label}" for name, label in zip(names, (744, 0, 657), strict=True)]
    write_list(tmp_path / "meta/val.txt", lines)
    dataset = ConceptLabelDataset({"type": "ImageNet"}, MISSILES, tmp_path, "val")
    assert labels(dataset) == dict(zip(names, ["n04008634", "n01440764", "n03773504"], strict=True))


def test_food101_with_a_few_classes_and_a_holdout(tmp_path):
    names = [f"{food}/{n}" for food in ("paella", "waffles") for n in range(4)]
    for name in names:
        write_photo(tmp_path / "images" / f"{name}.jpg")
    write_list(tmp_path / "meta/train.txt", names)
    config = {"type": "Food101", "data_root": str(tmp_path)}
    dataset = ConceptLabelDataset(config, "oacbm_mm::food3", holdout={"take": "held"})
    assert sorted(labels(dataset).values()) == ["paella", "waffles"]
    with pytest.raises(UserError, match=r"0\.jpg has the class 'paella'"):
        ConceptLabelDataset(config, MISSILES)
    (tmp_path / "images/waffles/2.jpg").unlink()
    with pytest.raises(UserError, match=r"2\.jpg is listed but does not exist"):
        ConceptLabelDataset(config, "oacbm_mm::food3")


def test_custom_folders_skip_hidden_files(tmp_path):
    for name in ("Tench/a.jpg", "Tench/._a.jpg", ".ipynb_checkpoints/a.jpg"):
        write_photo(tmp_path / name)
    dataset = ConceptLabelDataset({"type": "CustomDataset"}, MISSILES, tmp_path)
    assert labels(dataset) == {"Tench/a": "n01440764"}


def test_cifar_arrays_stay_rgb(tmp_path, monkeypatch):
    red = np.repeat(np.uint8([200, 10, 20]), 32 * 32)
    (tmp_path / CIFAR100.base_folder).mkdir()
    batch = {"data": np.stack([red, red]), "fine_labels": [0, 99]}
    (tmp_path / CIFAR100.base_folder / "test").write_bytes(pickle.dumps(batch))
    monkeypatch.setattr(CIFAR100, "_check_integrity", lambda self: True)
    dataset = ConceptLabelDataset(
        {"type": "CIFAR100"},
        "oacbm_mm::cifar100",
        tmp_path,
        "test",
        pipeline=[PackConceptInputs("cls")],
    )
    assert labels(dataset) == {"000000": "apple", "000001": "worm"}
    assert dataset[0]["inputs"][:, 0, 0].tolist() == [200, 10, 20]


def test_missing_data_is_not_downloaded(tmp_path, monkeypatch):
    def download(*args, **options):
        pytest.fail("The reader tried to download.")

    monkeypatch.setattr("mmpretrain.datasets.cifar.download_and_extract_archive", download)
    with pytest.raises(UserError, match="oacbm data prepare cifar100"):
        ConceptLabelDataset({"type": "CIFAR100"}, "oacbm_mm::cifar100", tmp_path)
