import shutil

import numpy as np
import pytest
from PIL import Image

from oacbm_mm.concepts import ConceptTree, Row
from oacbm_mm.datasets.checks import check_data
from oacbm_mm.datasets.copies import group_copies
from oacbm_mm.datasets.holdout import Holdout
from oacbm_mm.datasets.layouts import Columns
from oacbm_mm.datasets.readers import UserDataset
from oacbm_mm.errors import UserError

TREE = ConceptTree([Row("cup", "rim"), Row("jug", "rim")])


def texture(seed):
    coarse = np.random.default_rng(seed).integers(0, 256, (24, 24, 3), dtype=np.uint8)
    return Image.fromarray(coarse).resize((200, 160), Image.Resampling.BICUBIC)


def save(image, path, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save(path, **options)
    return path


def with_copies(folder, seed):
    image, first = texture(seed), save(texture(seed), folder / f"{seed}-0.jpg")
    return [
        first,
        shutil.copy(first, folder / f"{seed}-1.jpg"),
        save(image.resize((100, 80)), folder / f"{seed}-2.png"),
        save(image, folder / f"{seed}-3.jpg", quality=30),
        save(image.crop((5, 3, 200, 160)).point(lambda v: 0.7 * v), folder / f"{seed}-4.jpg"),
    ]


def sides(root, **settings):
    for take in ("rest", "held"):
        data = UserDataset(root, None, TREE, holdout=dict(fraction=0.2, take=take), **settings)
        yield [data.get_data_info(n) for n in range(len(data))]


def test_copies_are_kept_and_stay_on_one_side(tmp_path):
    for seed in range(10):
        with_copies(tmp_path / TREE.objects[seed % 2], seed)
    rest, held = sides(tmp_path)
    assert (len(rest), len(held)) == (40, 10)
    assert len({(r["group"], r["name"][:-2]) for r in rest + held}) == 10
    assert [len({r["group"] for r in side}) for side in (rest, held)] == [8, 2]


def test_a_fixed_camera_makes_no_copies(tmp_path):
    photos = []
    for n in range(8):
        (scene := texture(0)).paste(texture(n + 1).crop((0, 0, 40, 40)), (80, 60))
        photos.append(save(scene, tmp_path / f"{n}.png"))
    photos.append(save(scene, tmp_path / "again.jpg"))
    assert group_copies(photos, ["cup"] * 9) == [*range(8), 7]


def test_flat_and_broken_photos_are_copies_of_nothing(tmp_path):
    photos = [save(Image.new("L", (9, 9), n), tmp_path / f"{n}.png") for n in (90, 91)]
    assert group_copies([*photos, tmp_path / "gone.jpg"], "aaa") == [0, 1, 2]


@pytest.mark.parametrize("label", [True, False])
def test_a_column_of_groups_beside_labels_or_class_folders(tmp_path, label):
    lines = ["image,Patient ID" + ",label" * label]
    for n in range(20):
        name = TREE.objects[n % 2]
        save(texture(n), tmp_path / ("images" if label else name) / f"shot{n}.jpg")
        lines.append(f"shot{n}.jpg,P{n // 4}" + f",{name}" * label)
    (tmp_path / "meta.csv").write_text("\n".join(lines))
    rest, held = sides(tmp_path, group_column="patient_id")
    assert len(rest) == 16
    assert len({int(r["name"].split("shot")[1]) // 4 for r in held}) == 1
    report = check_data(tmp_path, columns=Columns(group="patient_id"))
    assert (report.summaries[-1], report.warnings) == ("all: 5 groups by 'patient_id'", [])
    with pytest.raises(UserError, match=r"--group-column is 'ward'.*Patient ID"):
        list(sides(tmp_path, group_column="ward"))


def test_a_large_group_is_held_only_if_there_is_no_other():
    names = list("abcdefghij")
    for seed in range(5):
        holdout = Holdout(0.2, seed, "held")
        assert sum(holdout.select(names, "x" * 10, groups="0000000123")) == 2
        assert sum(holdout.select(names[:5], "x" * 5, groups="00000")) == 0


def test_copies_of_training_photos_in_val_are_counted(tmp_path):
    for seed in range(4):
        save(texture(seed), tmp_path / "a" / TREE.objects[seed % 2] / f"{seed}.jpg")
        save(texture(seed + 2), tmp_path / "b" / TREE.objects[seed % 2] / f"{seed}.png")
    (warning,) = check_data(tmp_path / "a", tmp_path / "b").warnings
    assert warning.startswith("val: 2 of 4 photos have a copy in train")
