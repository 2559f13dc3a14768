"""Concept lists in the forms that LaBo, Label-free CBM and VLG-CBM publish."""

import json
import random

import pytest

from oacbm_mm.concepts import Row, read_tree, write_tree
from oacbm_mm.errors import UserError

PHRASES = [
    *("a large, boxy body", '"eyeline" in white', "ratio 1:2", "4 wheels", "object", "no"),
    *("whiskers (e.g., long)", "A red eye", "丸い頭", "1,000 spots", "2.5 m long", "#1 decal"),
]


@pytest.fixture
def read(tmp_path):
    def read(name, content):
        text = content if isinstance(content, str) else json.dumps(content, indent=1)
        (tmp_path / name).write_text(text, encoding="utf-8")
        return read_tree(tmp_path / name)

    return read


@pytest.mark.parametrize("seed", range(3))
def test_each_class_keeps_its_phrases_and_shares_them(read, tmp_path, seed):
    sample = random.Random(seed).sample
    lists = {name: sample(PHRASES, 7) for name in ("707-320", "kite (bird)", "version", "part")}
    rows = tuple(Row(name, "whole", phrase) for name in lists for phrase in lists[name])
    for name in ("list.json", "list.yaml"):
        assert read(name, lists).rows == rows
    tree = read("list.json", lists)
    assert len(tree.concepts) == len({row.attribute for row in rows})
    write_tree(tree, tmp_path / "tree.csv")
    assert read_tree(tmp_path / "tree.csv") == tree


@pytest.mark.parametrize("seed", range(3))
def test_one_phrase_a_line(read, seed):
    phrases = [*random.Random(seed).sample(PHRASES, 9), "parts"]
    rows = tuple(Row("", "whole", phrase) for phrase in phrases)
    for start, end in (("", "\n"), (" ", " \r\n\r\n"), ("- ", "\n"), ("1. ", "\n# a note\n")):
        assert read("list.txt", "".join(start + one + end for one in phrases)).rows == rows
    assert read("list.json", phrases).rows == read("list.json", {"concepts": phrases}).rows == rows


def test_no_class_is_lost(read, caplog):
    tree = read("list.json", {"Cardigan": ["fur", "", "fur"], "cardigan": ["wool"], "ray": []})
    assert tree.objects == ("Cardigan", "cardigan", "ray")
    assert [row.concept.name for row in tree.rows] == ["whole: fur", "whole: wool", "whole"]
    assert "class 'ray' has no phrase" in caplog.text


@pytest.mark.parametrize("content", ["My tree\nobject\tpart\n\twheel", "My tree\npart\nwheel"])
def test_a_txt_file_with_a_header_is_a_table(read, content):
    assert read("tree.txt", content).rows == (Row("", "wheel"),)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.txt", "van,wheel,black\nbus,door,red", "a table with no header"),
        ("a.txt", {"cat": ["fur"]}, "looks like JSON"),
        ("a.txt", "# nothing yet", "no concept"),
        ("a.csv", "a black handle", "phrases as .txt"),
        ("a.json", {"cat": [1, 2]}, "a list of phrases"),
        ("a.json", {"0": "cat"}, "a list of phrases"),
    ],
)
def test_other_files_are_not_taken_for_phrases(read, name, content, message):
    with pytest.raises(UserError, match=f"{name}.*{message}"):
        read(name, content)
