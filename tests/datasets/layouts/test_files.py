"""Every reader of text gives the same for a file, however it was saved."""

import pytest
from PIL import Image

from oacbm_mm.concepts.text import read_text
from oacbm_mm.datasets.layouts import read_source
from oacbm_mm.datasets.layouts.files import read_head, read_lines, read_preview, read_table

ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "cp1252"]


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize("name", ["café", "É", "it\u2019s", "“red”", "víbora", "5°"])
def test_a_short_file_with_one_accent(tmp_path, encoding, name):
    (file := tmp_path / "a.txt").write_bytes(f"1 {name}".encode(encoding))
    assert read_text(file) == read_head(file) == read_preview(file) == f"1 {name}"
    assert read_lines(file) == [(1, f"1 {name}")]
    assert read_table(file, (int, str)) == [(1, name)]


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_a_table_is_found_by_photos_with_accents(tmp_path, encoding):
    for name in ("été", "crème"):
        Image.new("RGB", (4, 4)).save(tmp_path / f"{name}.png")
    table = "file,label\r\nété.png,café\r\ncrème.png,thé\r\n"
    (tmp_path / "labels.csv").write_bytes(table.encode(encoding))
    assert read_source(tmp_path).objects == ("café", "thé")


@pytest.mark.parametrize("shift", range(3))
def test_a_preview_never_cuts_a_letter(tmp_path, shift):
    text = "a" * shift + "花" * 5000
    (file := tmp_path / "a.csv").write_bytes(text.encode())
    assert read_preview(file) == text[:4096]


def test_a_line_break_in_a_label_parts_its_words(tmp_path):
    for name in "ab":
        Image.new("RGB", (4, 4)).save(tmp_path / f"{name}.png")
    (tmp_path / "labels.csv").write_bytes(b'file,label\na.png,"ice\nbear"\nb.png,ice bear\n')
    assert read_source(tmp_path).objects == ("ice bear",)
