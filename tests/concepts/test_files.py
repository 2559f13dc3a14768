import csv
import json
import time
import unicodedata

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from oacbm_mm.concepts import (
    Concept,
    ConceptTree,
    Row,
    parse_concept,
    read_tree,
    records,
    text,
    write_template,
    write_tree,
)
from oacbm_mm.errors import UserError

CSV = 'object,part,attribute\nvan,wheel,"black, round"\ncafé racer,seat,low\nvan,door,no\n'
ROWS = (
    Row("van", "wheel", "black, round"),
    Row("café racer", "seat", "low"),
    Row("van", "door", "no"),
)
SEMICOLONS = "object;part;attribute\nvan;wheel;black, round\ncafé racer;seat;low\nvan;door;no\n"
YAML = """rows:
- {object: van, part: wheel, attribute: "black, round"}
- object: café racer
  part: seat
  attribute: low
- {Object: van, Part: door, Attribute: no}
"""
JSON = json.dumps([{"object": r.object, "part": r.part, "attribute": r.attribute} for r in ROWS])
FORMATS = ["csv", "yaml", "json"]


@pytest.fixture
def read(tmp_path):
    def read(content, suffix="csv"):
        file = tmp_path / f"мой tree.{suffix}"
        file.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_tree(file)

    return read


@pytest.mark.parametrize(
    "content",
    [
        CSV,
        SEMICOLONS,
        SEMICOLONS.replace(";", "\t"),
        "sep=;\n" + SEMICOLONS,
        "Parts, of vehicles\n\n" + CSV,
        "My tree;;\n;;\n" + SEMICOLONS + ";;\n\n",
        CSV.replace("object,part,attribute", " Class , PART , Attributes "),
        CSV.replace("\nvan,", "\n\n   \n# a note, on vans\n van\u00a0, "),
        SEMICOLONS.replace("\n", ";;\n"),
        SEMICOLONS.replace("\n", ";note\n"),
        CSV.replace("van,door", "object,part,attribute\nvan,door"),
        CSV.replace("van,door", "Van.,door"),
        unicodedata.normalize("NFD", CSV),
    ],
)
def test_csv_as_people_type_it(read, content):
    assert read(content).rows == ROWS


@pytest.mark.parametrize(("suffix", "content"), [("CSV", CSV), ("yml", YAML), ("json", JSON)])
def test_each_format_as_windows_or_a_chat_saves_it(read, suffix, content):
    for encoding in ("utf-8-sig", "utf-16", "cp1252"):
        assert read(content.replace("\n", "\r\n").encode(encoding), suffix).rows == ROWS
    assert read(f"```{suffix}\n{content}\n```\n", suffix).rows == ROWS
    assert read(content.replace(": ", ":\u00a0"), suffix).rows == ROWS


def test_a_guessed_encoding_is_named(read, caplog):
    read(CSV.encode("cp1252"))
    assert "windows-1252" in caplog.text


def test_optional_columns(read):
    tree = read(
        "id;weight;split;facet;attribute;part;object\n"
        "n1;0,5;Unseen;colour;grey;nose;missile\n"
        "n1;25%;;colour;red;nose;missile\n"
        "n2;;;colour;grey;nose;missile\n"
    )
    assert tree.rows == (
        Row("missile", "nose", "grey", "colour", "unseen", "n1", 0.5),
        Row("missile", "nose", "red", "colour", "unseen", "n1", 0.25),
        Row("missile", "nose", "grey", "colour", "seen", "n2"),
    )
    assert tree.objects == ("missile", "missile")
    assert tree.ownership[:, 0].tolist() == [True, True]


def test_spellings_are_joined_aloud_unless_ids_part_them(read, caplog):
    tree = read("object,part,attribute\nvan,Side_mirror,Black\ncar,side  mirror,black\n")
    assert tree.concepts == (Concept("Side_mirror", "Black"),)
    assert "line 3: 'black' is read as the attribute 'Black'" in caplog.text
    tree = read("object,part,id\nCardigan,ear,n1\ncardigan,sleeve,n2\n")
    assert tree.objects == ("Cardigan", "cardigan")


@pytest.mark.parametrize("word", ["no", "on", "007", "1.50", "12:30", "2020-01-02", "0x1F"])
def test_yaml_words_stay_text(read, word):
    tree = read(f"objects:\n  {word}:\n    {word}: {word}\n", "yaml")
    assert tree.rows == (Row(word, word, word),)


def test_the_short_form_and_anchors(read):
    tree = read(
        "objects:\n"
        "  van: &base\n    wheel: [black, round]\n    door:\n"
        "  bus:\n    <<: *base\n    wheel: huge\n"
        "  cart: [handle, 'wheel: ratio 1:2']\n",
        "yaml",
    )
    assert [(row.object, row.concept.name) for row in tree.rows] == [
        ("van", "wheel: black"),
        ("van", "wheel: round"),
        ("van", "door"),
        ("bus", "wheel: huge"),
        ("bus", "door"),
        ("cart", "handle"),
        ("cart", "wheel: ratio 1:2"),
    ]


def test_merges_keep_the_written_order_and_an_anchor_can_be_reused(read):
    tree = read(
        "a: &a {door: old}\n"
        "b: &b {roof: flat, wheel: red}\n"
        "c: &a {wheel: black, seat: ~}\n"
        "objects:\n  van: {null: 'null', <<: [*a, *b]}\n",
        "yaml",
    )
    names = [concept.name for concept in tree.concepts]
    assert names == ["wheel: black", "seat", "roof: flat", "null: null"]


@pytest.mark.parametrize(
    ("suffix", "content", "message"),
    [
        ("csv", "", "is empty"),
        ("json", " ", "is empty"),
        ("csv", "van,wheel,black\n", "no header"),
        ("csv", "object,part,attribute\n", "no concept"),
        ("csv", "object,part,attribute\nvan,wheel,black, round\n", "line 2: 'round' lies beyond"),
        ("csv", 'object,part,attribute\nvan,wheel,"black\ncar,door,red\n', "line 2: a quote"),
        ("csv", "object,part,atribute\nvan,wheel,black\n", "Rename it to 'attribute'"),
        ("csv", "object,part,attribute,Attribute\nvan,wheel,a,b\n", "given twice"),
        ("csv", "title\nobject,part,attribute\n\nvan,,red\n", "line 4: 'van' has no part"),
        ("csv", "object,part,weight\nvan,door,2\nTotal,,2\n", "line 3: 'Total' has no part"),
        ("csv", "object,part,attribute\nvan,wheel,#NAME?\n", "spreadsheet error"),
        ("csv", "object,part,split\nvan,wheel,train\n", "line 2: the split is 'train'"),
        ("csv", "object,part,weight\nvan,wheel,nan\n", "weight is 'nan'"),
        ("csv", "object;part;weight\nvan;wheel;1,234\n", "weight is '1,234'"),
        ("csv", "object,part,id\nvan,wheel,1\ncar,door,1\n", "on both 'van' and 'car'"),
        ("csv", "object,part,id\nvan,wheel,1\nvan,door,\n", "id in some rows"),
        ("csv", "id,object,part\n1,van,wheel\n2,van,door\n3,van,roof\n", "number rows"),
        ("csv", "object,part\nvan,\x1b[0m\n", "control code"),
        ("csv", "object,part\nvan," + "x" * 1001, "1,000 characters"),
        ("csv", b"PK\x03\x04\x00\x00", "not plain text"),
        ("xlsx", "", "not a tree format"),
        ("csv", "object,part,format_version\nvan,wheel,2\n", "format version 2.*Upgrade"),
        ("yaml", "format_version: 2\nnodes: []\n", "format version 2.*Upgrade"),
        ("json", '{"version": 3, "rows": 1}', "format version 3.*Upgrade"),
        ("yaml", "objects:\n  van: {door: a}\n  van: {roof: b}\n", "'van' is given twice"),
        ("json", '[{"part": "a", "part": "b"}]', "'part' is given twice"),
        ("json", '[{"part": "a", "Part": "b"}]', "'part' is given twice"),
        ("yaml", "rows:\n- {part: a, attribute: red, white}\n", "holds a comma"),
        ("yaml", "rows:\n- {part: a}\n---\nrows:\n- {part: b}\n", "second YAML document"),
        ("yaml", "rows:\n\t- part: a\n", "line 2: not valid YAML"),
        ("yaml", "objects:\n  van: {split: unseen}\n", "Write 'rows'"),
        ("yaml", "rows: &a [*a]", "no anchor"),
        ("yaml", "[" * 30 + "]" * 30, "nested too deeply"),
        ("yaml", "- " * 200_000, "nested too deeply"),
        ("yaml", "objects:\n  [van]: door\n", "line 2: a key must be text"),
        ("yaml", "objects:\n  van: {<<: door}\n", "line 2: << must name a mapping"),
        ("json", "[" * 200_000, "nested too deeply"),
        ("json", '[{"part": "a"},]', "line 1, column .*not valid JSON"),
        ("json", '{"images": [], "categories": []}', "not a concept tree"),
        ("json", '[{"part": ["a"]}]', "row 1, 'part': found a list"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_refusals_name_the_file_and_the_cause(read, suffix, content, message):
    with pytest.raises(UserError, match=f"мой tree.*{message}"):
        read(content, suffix)


def test_missing_files_and_shipped_names(tmp_path):
    assert len(read_tree("oacbm_mm::partattrimagenet").objects) == 40
    for path, message in [
        (tmp_path / "none.csv", "none.csv cannot be read"),
        (tmp_path, "is a folder"),
        ("oacbm_mm::partattrimagnet", "tree. Use oacbm_mm::partattrimagenet"),
    ]:
        with pytest.raises(UserError, match=message):
            read_tree(path)


def test_oversized_files_and_alias_bombs_are_refused_at_once(tmp_path, read):
    with (tmp_path / "big.csv").open("wb") as file:
        file.truncate(text.MAX_BYTES + 1)
    levels = [f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]" for n in range(1, 12)]
    start = time.process_time()
    with pytest.raises(UserError, match="limit of 32 MB"):
        read_tree(tmp_path / "big.csv")
    with pytest.raises(UserError, match="each alias"):
        read("\n".join(["a0: &a0 [x]", *levels, "rows: *a11"]), "yaml")
    assert time.process_time() - start < 2


@pytest.mark.parametrize("suffix", FORMATS)
def test_the_concept_limit_is_exact(tmp_path, monkeypatch, suffix):
    tree = ConceptTree(Row("van", "wheel", f"size {n}") for n in range(300))
    write_tree(tree, path := tmp_path / f"tree.{suffix}")
    monkeypatch.setattr(records, "MAX_CONCEPTS", 300)
    assert read_tree(path) == tree
    monkeypatch.setattr(records, "MAX_CONCEPTS", 299)
    with pytest.raises(UserError, match="limit of 299 concepts"):
        read_tree(path)


def test_csv_is_safe_in_a_spreadsheet(tmp_path):
    live = ["=1+1", "+a", "-b", "@c", "007", "1-2", "3e5", "TRUE", "'=quoted", "# d"]
    tree = ConceptTree([*(Row(word, "頭", word) for word in live), Row("van", "頭", "a;=1+1")])
    write_tree(tree, path := tmp_path / "tree.csv")
    assert path.read_bytes().startswith(b"\xef\xbb\xbf")
    cells = [row[2] for row in csv.reader(path.read_text("utf-8").splitlines()[1:])]
    assert cells == [*(f"'{word}" for word in live), "a;'=1+1"]
    assert read_tree(path) == tree


pieces = st.sampled_from([*"=+-@'\";,:|#*&~ \\{[1é頭🐦", "null", "no", "07", "part", "```"])
names = st.lists(pieces, min_size=1, max_size=6).map("".join).map(text.tidy).filter(bool)


@settings(max_examples=100, derandomize=True, deadline=None, database=None)
@given(
    row=st.builds(
        Row,
        object=names,
        part=names,
        attribute=names | st.just(""),
        facet=names | st.just(""),
        split=st.sampled_from(["seen", "unseen", "unused"]),
        id=names | st.just(""),
        weight=st.floats(-1e6, 1e6),
    )
)
def test_what_is_written_reads_back_the_same(tmp_path_factory, row):
    tree = ConceptTree([row, Row("van", "wheel"), Row("", "roof", "flat")])
    for suffix in FORMATS:
        write_tree(tree, path := tmp_path_factory.getbasetemp() / f"round-trip.{suffix}")
        assert read_tree(path).rows == tree.rows


def test_a_template_says_what_to_fill_and_is_not_overwritten(tmp_path):
    path, objects = tmp_path / "tree.csv", ["van", "crane", "crane"]
    write_template(objects, path, {"van": ["wheel", "door"]})
    write_template(objects, path, {"van": ["wheel", "door"]})
    with pytest.raises(UserError, match="line 2: fill in the attribute of 'van'"):
        read_tree(path)
    path.write_text(path.read_text().replace("<fill in>", "x", 2))
    with pytest.raises(UserError, match="line 4: fill in the part and attribute of 'crane'"):
        read_tree(path)
    path.write_text(path.read_text().replace("<fill in>", "x"))
    with pytest.raises(UserError, match="not this blank template"):
        write_template(objects, path)
    assert read_tree(path).objects == tuple(objects)


def test_parse_concept():
    assert parse_concept(" head : ratio 1:2 ") == Concept("head", "ratio 1:2")
    assert parse_concept("頭\uff1a丸い") == Concept("頭", "丸い")
    assert parse_concept("left door") == Concept("left door", "")
    with pytest.raises(UserError, match="no part"):
        parse_concept(": rounded")
