from oacbm_mm.cli.main import main
from oacbm_mm.datasets.vocabulary import class_names
from tests.datasets import exports
from tests.datasets.exports import CLASSES, PARTS, lamps, write_lines


def test_classes_are_found_below_splits_and_in_a_table(tmp_path):
    for lamp in lamps():
        lamp.photo(tmp_path / "a" / lamp.split("Training", "Testing") / lamp.kind)
        lamp.photo(tmp_path / "b" / "images")
    write_lines(tmp_path / "b/labels.csv", [f"{lamp.name},{lamp.kind}" for lamp in lamps()])
    assert class_names(tmp_path / "a") == class_names(tmp_path / "b") == list(CLASSES)


def test_a_template_takes_the_parts_of_any_format(tmp_path):
    data, out = exports.yolo(tmp_path / "data", lamps(), exports.yolo_polygons), tmp_path / "t.csv"
    write_lines(data / "classes.txt", PARTS)
    words = ["tree", "draft", "--objects", "lamp", "--template", "--out", str(out)]
    assert main([*words, "--coco", str(data)]) == 0
    assert all(f"lamp,{part}," in out.read_text(encoding="utf-8") for part in PARTS)
