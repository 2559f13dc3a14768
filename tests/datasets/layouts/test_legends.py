import pytest

from oacbm_mm.datasets.layouts.legends import Legends
from oacbm_mm.errors import UserError
from tests.datasets.exports import write_lines


@pytest.mark.parametrize(
    ("name", "lines"),
    [
        ("labels.txt", ["__ignore__", "sky", "", "lid 2 "]),
        ("classes.txt", ["0 sky", "1 lid 2"]),
        ("classes.txt", ["1: lid 2", "0: sky"]),
        ("classes.csv", ["\ufeffOur parts;;", "Id;Name;Note", "0.0;sky;", '1.0;"lid 2";new', ";;"]),
        ("classes.csv", ["name,id", "sky,0", "lid 2,1"]),
        ("classes.csv", ["name", "sky", "lid 2"]),
        ("class_names.json", ['["sky", "lid 2"]']),
        ("label_colors.txt", ["0 0 0\tsky", "9 0 0\tlid 2"]),
        ("labelmap.txt", ["sky:0,0,0::", "lid 2:9,0,0:knob,rim:"]),
    ],
)
def test_each_form_gives_the_same_names(tmp_path, name, lines):
    file = write_lines(tmp_path / name, lines)
    assert Legends([file]).near(file).names == {0: "sky", 1: "lid 2"}


def test_a_table_without_numbers_is_refused(tmp_path):
    file = write_lines(tmp_path / "classes.csv", ["name,colour", "sky,blue"])
    with pytest.raises(UserError, match=r"classes\.csv is no list of names"):
        Legends([file]).near(file)
