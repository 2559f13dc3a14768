import csv
from dataclasses import replace

import numpy as np
import pytest

from oacbm_mm.concepts.tree import ConceptTree, Row
from oacbm_mm.errors import UserError
from oacbm_mm.explain.report import write_outputs


@pytest.fixture
def table(tmp_path):
    def written(*explanations):
        write_outputs(explanations, tmp_path, save_csv=True)
        with (tmp_path / "explanations.csv").open(encoding="utf-8-sig", newline="") as file:
            return list(csv.DictReader(file))

    return written


def test_a_row_says_what_the_explanation_does(small, table):
    (row,) = table(one := small())
    assert (row["image"], row["class"], row["unknown"]) == ("photos/van.jpg", "van", "False")
    assert float(row["probability"]) == pytest.approx(one.probabilities[0], abs=1e-6)
    assert row["reasons"] == "wheel: black" and row["x1"] == "800.0"
    scores = {name: float(cell) for name, cell in row.items() if name.startswith("score[")}
    assert list(scores.values()) == [1, 0.5, 0.25] and "score[side door: sliding]" in scores


def test_an_unknown_photo_has_no_probability_and_a_grounded_one_no_class(small, table):
    (row,) = table(small(rule=replace(small().rule, threshold=9.0)))
    assert (row["unknown"], row["probability"], row["reasons"]) == ("True", "", "")
    (row,) = table(small(rule=None))
    assert "class" not in row and row["score[wheel: black]"] == "1.0"


def test_each_object_has_a_row_and_so_has_a_photo_with_none(small, table):
    van, bus = small(given_box=(0, 0, 9, 9)), small(scores=np.array([0, 0, 1]))
    rows = table(replace(bus, objects=(van, bus)), small(objects=(), empty=True))
    found = [(row["object"], row["main"], row["class"], row["object_found"]) for row in rows[:2]]
    assert found == [("1", "False", "van", "True"), ("2", "True", "bus", "True")]
    assert (rows[2]["object_found"], rows[2]["unknown"]) == ("False", "True")


@pytest.mark.parametrize(
    "name", ["=1+1", "@a", "-2", "1-2", "007", "TRUE", "\t=1", "é;=1", "a;\n=1", 'a;"=1']
)
def test_names_stay_text(small, table, tmp_path, name):
    word = " ".join(name.split())
    tree = ConceptTree([Row("van", word, "black"), Row("car", word, "red"), Row("bus", "door")])
    (row,) = table(
        small(image=name, tree=tree, rule=replace(small().rule, classes=(name, "b", "c")))
    )
    assert row["image"].split(";")[-1].startswith("'") and row["class"] == row["image"]
    pieces = [piece.strip(' "') for cell in (*row, *row.values()) for piece in cell.split(";")]
    assert not [piece for piece in pieces if piece.startswith(("=", "@", "-", "+"))]
    marked = (tmp_path / "explanations.csv").read_bytes().startswith(b"\xef\xbb\xbf")
    assert marked != name.isascii()


def test_one_table_takes_one_vocabulary(small, table):
    with pytest.raises(UserError, match="differ in their concepts"):
        table(small(), small(rule=None))


def test_it_goes_with_its_report_unless_someone_changed_it(small, table, tmp_path):
    file = tmp_path / "explanations.csv"
    table(small())
    write_outputs([small()], tmp_path)
    assert not file.exists()
    table(small())
    file.write_text("mine")
    with pytest.raises(UserError, match="was changed after"):
        table(small())
