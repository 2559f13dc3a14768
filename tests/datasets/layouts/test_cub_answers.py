import pytest

from oacbm_mm.datasets.layouts.cub import read_cub
from oacbm_mm.datasets.layouts.cub_answers import read_answers
from oacbm_mm.errors import UserError
from tests.datasets.miniatures import write_cub

NAMES = [
    *(f"has_bill_shape::{shape}" for shape in ("dagger", "hooked", "cone")),
    *(f"has_wing_color::{colour}" for colour in ("blue", "brown", "grey")),
]
OFFICIAL = "CUB_200_2011/attributes/image_attribute_labels.txt"


def shortened(folder, text):
    (path := folder / "photo_attributes.txt").write_text(text)
    return path


def test_only_earlier_colours_and_unanswered_groups_are_unknown(tmp_path):
    path = shortened(tmp_path, "9 0 1\n\n4 2 2\n5 1 1\n7 3 0\n")
    assert read_answers(path, NAMES, [4, 7, 9]).tolist() == [
        [0, 1, 0, -1, 1, 0],
        [0, 0, 1, -1, -1, -1],
        [-1, -1, -1, 1, 0, 0],
    ]


@pytest.mark.parametrize("place", [".", "CUB_200_2011", "CUB_200_2011/attributes"])
def test_the_shortened_form_stands_in_for_the_official_one(tmp_path, place):
    shortened(write_cub(tmp_path) / place, "101 0 1 2\n103 1 0 1\n201 1 1 0\n203 1 1 2\n")

    def first_two():
        samples = read_cub(tmp_path, attribute_level="image").samples
        return [sample.attributes.tolist() for sample in samples[:2]]

    assert first_two() == [[1, 0, -1], [1, 0, -1]]
    (tmp_path / OFFICIAL).unlink()
    assert first_two() == [[-1, -1, 1], [1, 1, 0]]


def test_without_either_file_both_are_named(tmp_path):
    (write_cub(tmp_path) / OFFICIAL).unlink()
    with pytest.raises(UserError, match=r"image_attribute_labels\.txt.*photo_attributes\.txt"):
        read_cub(tmp_path, attribute_level="image")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("2 1", ", line 2: found 1 numbers .* has 2 groups"),
        ("2 1 -1", ", line 2: found '-1'"),
        ("2 1.0 1", ", line 2: found '1.0'"),
        ("2 1 4", ", line 2: found 4 for has_wing_color.* 1 to 3"),
        ("1 1 1", ", line 2: the id 1 is on an earlier line"),
        ("3 1 1", " has no line for the id 2"),
    ],
)
def test_faults_are_named(tmp_path, line, message):
    with pytest.raises(UserError, match=rf"photo_attributes\.txt{message}"):
        read_answers(shortened(tmp_path, f"1 1 1\n{line}\n"), NAMES, [1, 2])
