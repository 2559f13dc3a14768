"""Each tool's export is read as the tool writes it."""

import io
from base64 import b64encode

import numpy as np
import pytest
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from oacbm_mm.concepts import ConceptTree, Row
from oacbm_mm.datasets.layouts import Columns, read_source
from oacbm_mm.datasets.layouts.answers import Answers, PhotoAnswers, write_answers
from oacbm_mm.datasets.layouts.crops import crop_objects
from tests.datasets.layouts.inputs import H, W, ids, noise, pixels, printed, put


def coco(root, categories, annotations):
    entries = [dict(one, id=n, image_id=1) for n, one in enumerate(annotations)]
    file = dict(images=[dict(id=1, file_name="a.jpg")], categories=categories, annotations=entries)
    return put(root, {"a.jpg": None, "coco.json": file})


@pytest.mark.parametrize("own", [{"attributes": {"occluded": False}}, {}])
def test_cvats_painted_masks_are_no_crowds(tmp_path, own):
    runs = [dict(size=[H, W], counts=[n * H, 20 * H, (80 - n) * H]) for n in (0, 50)]
    painted = [dict(category_id=1, iscrowd=1, segmentation=one, **own) for one in runs]
    boxed = [dict(category_id=1, iscrowd=0, bbox=[80, 0, 9, 9])] * bool(own)
    coco(tmp_path, [dict(id=1, name="cup")], painted + boxed)
    source = crop_objects(read_source(tmp_path, tree=ConceptTree([Row("cup", "lid")])))
    assert len(source.samples) == 2 + len(boxed)


@pytest.mark.parametrize(("width", "parts"), [(10, ("lid", "spout")), (90, ("spout",))])
def test_a_label_named_like_its_project_is_an_object_if_it_holds_the_rest(tmp_path, width, parts):
    names = enumerate([("lid", "none"), ("lid", "lid"), ("spout", "lid")])
    categories = [dict(id=n, name=name, supercategory=owner) for n, (name, owner) in names]
    boxes = [dict(category_id=1, bbox=[0, 0, width, 40]), dict(category_id=2, bbox=[50, 9, 9, 9])]
    source = read_source(coco(tmp_path, categories, boxes))
    assert (source.parts, source.notes) == (parts, [])


def studio(root, *values):
    results = [dict(original_width=W, original_height=H, value=value) for value in values]
    task = dict(data=dict(image="a.jpg"), annotations=[dict(result=results)])
    return put(root, {"a.jpg": None, "export.json": [task]})


def outline(x0, x1):
    return dict(points=[[x0, 0], [x1, 0], [x1, 20], [x0, 20]], polygonlabels=["lid"])


@pytest.mark.parametrize(
    ("outlines", "area"),
    [([(0, 40)], 400), ([(0, 10), (30, 40)], 200), ([(0, 30)], 300), ([(60, 70)], 500)],
    ids=["one", "in two pieces", "corrected", "elsewhere"],
)
def test_a_box_around_its_own_outline_adds_nothing(tmp_path, outlines, area):
    box = dict(x=0, y=0, width=40, height=20, rectanglelabels=["lid"])
    studio(tmp_path, box, *(outline(*pair) for pair in outlines))
    assert pixels(read_source(tmp_path)) == {"lid": area}


def test_bitmasks_and_vectors_are_read_and_other_results_named(tmp_path):
    Image.fromarray(np.dstack([ids(0)] * 3 + [ids(255)])).save(png := io.BytesIO(), "PNG")
    address = "data:image/png;base64," + b64encode(png.getvalue()).decode()
    corners = [(50, 0, "a", None), (70, 20, "c", "b"), (70, 0, "b", "a"), (50, 20, "d", "c")]
    vertices = [dict(x=x, y=y, id=own, prevPointId=last) for x, y, own, last in corners]
    studio(
        tmp_path,
        dict(imageDataURL=address, bitmasklabels=["lid"]),
        dict(vertices=vertices, closed=True, vectorlabels=["spout"]),
        dict(rating=3, type="rating", from_name="quality"),
    )
    assert pixels(read_source(tmp_path)) == {"lid": 100, "spout": 200}
    assert "not read: the rating 'quality'." in printed(tmp_path)


def test_a_choice_under_the_users_own_name(tmp_path):
    def export(**more):
        tasks = [
            dict(image=f"{n}.jpg", site="Kew", id=n, vessel=kind, remark=f"no. {n}", **more)
            | dict(annotation_id=n, created_at="today")
            for n, kind in enumerate(["cup", "jug"] * 2)
        ]
        return put(tmp_path, {"export.json": tasks} | {f"{n}.jpg": None for n in range(4)})

    assert read_source(export()).objects == ("cup", "jug")
    assert "--label-column" in read_source(export(focus="sharp")).errors[0]
    assert read_source(tmp_path, columns=Columns(label="vessel")).objects == ("cup", "jug")


def test_one_voc_object_with_parts_leaves_the_others_objects(tmp_path):
    box = "<bndbox><xmin>{0}</xmin><ymin>{0}</ymin><xmax>{1}</xmax><ymax>{1}</ymax></bndbox>".format
    part = f"<part><name>hand</name>{box(2, 8)}</part>"
    things = {
        "a": f"<object><name>person</name>{box(1, 45)}{part}</object>"
        f"<object><name>mug</name>{box(20, 30)}</object>",
        "b": f"<object><name>jug</name>{box(1, 30)}</object>",
    }
    for stem, text in things.items():
        put(tmp_path, {f"{stem}.jpg": None, f"{stem}.xml": f"<annotation>{text}</annotation>"})
    source = crop_objects(read_source(tmp_path))
    assert (source.objects, source.parts) == (("jug", "mug", "person"), ("hand",))


def test_yolo_with_a_count_of_classes_and_confidences(tmp_path):
    files = {
        "images/train/a.jpg": None,
        "labels/train/a.txt": "0 .5 .5 .9 .9 .1 .2 0.93 .3 .4 1.0 0 0 0.01 0.88",
        "data.yaml": "train: images/train\nnc: 1\nkpt_shape: [3, 3]",
    }
    for path in (put(tmp_path, files), tmp_path / "data.yaml"):
        assert read_source(path).samples[0].points == ((0, 10, 10), (1, 30, 20))


@pytest.mark.parametrize("given", ["", "data.yaml"])
def test_yolo_with_a_folder_of_masks(tmp_path, given):
    settings = "train: images/train\nmasks_dir: painted\nnames: [background, lid, spout]"
    files = {"images/train/a.jpg": None, "painted/train/a.png": ids(1, 2, 2), "data.yaml": settings}
    assert pixels(read_source(put(tmp_path, files) / given)) == {"lid": 100, "spout": 200}


def test_labelmes_polygon_of_two_points_is_left_out_by_name(tmp_path):
    shapes = [dict(label="lid", points=[[0, 0], [9, 0], [9, 9]][:n]) for n in (2, 3)]
    put(tmp_path, {"a.jpg": None, "a.json": dict(shapes=shapes, imagePath="a.jpg")})
    assert not read_source(tmp_path).errors
    assert "no area were left out of: /a.jpg" in printed(tmp_path)


def test_a_cvat_shape_with_no_label_names_its_photo(tmp_path):
    text = '<annotations><image name="a.jpg"><box label=""/></image></annotations>'
    assert "a shape of a.jpg" in printed(put(tmp_path, {"a.jpg": None, "annotations.xml": text}))


@pytest.mark.parametrize("darker", [1, 12])
def test_grey_photos_beside_their_masks(tmp_path, darker):
    put(tmp_path, {"a.jpg": noise("a")[..., 0] // darker, "a.png": ids(255)})
    assert pixels(read_source(tmp_path)) == {"foreground": 100}


def test_mvtecs_ground_truth(tmp_path):
    folders = ("train/good", "test/good", "test/dent", "test/rust")
    put(tmp_path, {f"{folder}/000.png": None for folder in folders})
    put(
        tmp_path / "ground_truth",
        {"dent/000_mask.png": ids(255), "rust/000_mask.png": ids(255, 255)},
    )
    test = read_source(tmp_path, "test")
    assert (test.objects, pixels(test)) == (("dent", "good", "rust"), {"foreground": 300})
    assert read_source(tmp_path, "train").objects == ("good",)


@pytest.mark.parametrize(
    ("values", "parts"), [([(1,), (1, 2), (1, 2, 3)], 1), ([(2,), (1, 2), (1, 2, 3)], 3)]
)
def test_masks_that_number_instances_are_one_part(tmp_path, values, parts):
    for n, some in enumerate(values):
        put(tmp_path, {f"images/{n}.jpg": None, f"masks/{n}.png": ids(*some)})
    found = pixels(read_source(tmp_path))
    assert (len(found), sum(found.values())) == (parts, 600)


def test_colours_in_a_dataset_meta_json(tmp_path):
    colours = [[0, 0, 0], [200, 0, 0]]
    meta = dict(label_map={0: "background", 1: "lid"}, segmentation_colors=colours)
    files = {"images/a.jpg": None, "masks/a.png": np.uint8(colours)[ids(1)]}
    assert pixels(read_source(put(tmp_path, {**files, "dataset_meta.json": meta}))) == {"lid": 100}


def test_cocoeval_takes_our_labels(tmp_path):
    answers = Answers({"a.jpg": PhotoAnswers((W, H), "cup", (("lid", 5, 5), ("rim", 9, 9)))})
    write_answers(answers, file := tmp_path / "labels.json", put(tmp_path, {"a.jpg": None}))
    truth = COCO(file)
    found = truth.loadRes([dict(one, score=1) for one in truth.dataset["annotations"]])
    scores = COCOeval(truth, found, "keypoints")
    scores.params.kpt_oks_sigmas = np.full(2, 0.1)
    scores.evaluate(), scores.accumulate(), scores.summarize()
    assert scores.stats[0] == pytest.approx(1)
    assert read_source(file).samples[0].box is None
