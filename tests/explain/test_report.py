import base64
import json
import os
import re
import weakref
from dataclasses import replace

import pytest

from oacbm_mm.errors import UserError
from oacbm_mm.explain import report
from oacbm_mm.explain.report import write_outputs, write_report
from oacbm_mm.io.outputs import RECORD


def read(folder):
    entries = json.loads((folder / "explanations.json").read_text(encoding="utf-8"))
    return entries, (folder / "report.html").read_text(encoding="utf-8")


def test_one_pass_writes_both_files_and_keeps_no_photo(many, tmp_path):
    expected, references, failures = [], [], []

    def explanations():
        for explanation in many(8):
            assert sum(reference() is not None for reference in references) <= 2
            references.append(weakref.ref(explanation))
            expected.append(explanation.to_json())
            yield explanation
        failures.append(("late.jpg", "It is empty."))

    folder = tmp_path / "new földer"
    assert write_outputs(explanations(), folder, failures) == 8
    entries, page = read(folder)
    assert entries == expected
    assert page.count('class="photo"') == 8
    assert "<dt>late.jpg</dt><dd>It is empty.</dd>" in page
    assert sorted(os.listdir(folder)) == [RECORD, "explanations.json", "report.html"]


def test_equal_rules_are_stored_once(small, tmp_path):
    write_outputs([small(), small(), small(rule=None), small()], tmp_path)
    assert read(tmp_path)[1].count('class="vocabulary"') == 2


@pytest.mark.parametrize(
    ("limit", "value", "shown"), [("MAX_PHOTOS", 2, 2), ("MAX_PAGE_BYTES", 9, 1)]
)
def test_past_a_limit_the_page_says_so_and_the_json_goes_on(
    small, tmp_path, monkeypatch, limit, value, shown
):
    monkeypatch.setattr(report, limit, value)
    assert write_outputs([small()] * 5, tmp_path) == 5
    entries, page = read(tmp_path)
    assert len(entries) == 5
    assert page.count('class="photo"') == shown
    assert f"{5 - shown} more not shown" in page


def test_no_photo_gives_an_empty_list(tmp_path):
    assert write_outputs([], tmp_path, [("a.jpg", "It is empty.")]) == 0
    entries, page = read(tmp_path)
    assert entries == [] and "No photo was explained" in page


def test_an_interrupted_run_leaves_the_earlier_files(small, tmp_path):
    write_outputs([small()], tmp_path)
    before = read(tmp_path)

    def interrupted():
        yield small(image="other.jpg")
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        write_outputs(interrupted(), tmp_path)
    assert read(tmp_path) == before and len(list(tmp_path.iterdir())) == 3


def test_a_file_name_that_is_not_utf8_survives(small, tmp_path):
    name = b"caf\xe9.jpg".decode("utf-8", "surrogateescape")
    write_outputs([replace(small(), image=name)], tmp_path, [(name, "It is empty.")])
    assert read(tmp_path)[0][0]["image"] == name


def test_a_bad_place_is_named_before_any_photo_is_read(small, tmp_path):
    (tmp_path / "taken").touch()
    explanations = iter([small()])
    with pytest.raises(UserError, match=r"Cannot write in .*taken"):
        write_outputs(explanations, tmp_path / "taken")
    with pytest.raises(UserError, match="it is a folder"):
        write_report(explanations, tmp_path)
    assert len(list(explanations)) == 1


def test_the_page_carries_no_metadata_of_the_photo(small, tmp_path):
    explanation = small()
    explanation.thumbnail.info.update(comment=b"private", exif=b"Exif\0\0private", xmp=b"private")
    write_outputs([explanation], tmp_path)
    pictures = re.findall(r"data:image/jpeg;base64,([^\"]+)", read(tmp_path)[1])
    assert [b"private" in base64.b64decode(picture) for picture in pictures] == [False, False]
