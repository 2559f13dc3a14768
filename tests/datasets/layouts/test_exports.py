"""Every tool's export of the same lamps gives the same pixels, points and classes."""

from functools import partial
from itertools import groupby

import numpy as np
import pytest
from PIL import Image

from oacbm_mm.datasets.checks import check_data
from oacbm_mm.datasets.layouts import open_layout
from oacbm_mm.io.photos import read_frame
from tests.datasets import exports
from tests.datasets.exports import CLASSES, HIGH, PARTS, SIZE, WIDE, lamps, write_lines
from tests.datasets.miniatures import save, write_json, write_photo

SEEDS = pytest.mark.parametrize("seed", range(3))
NAMES = ["_background_", *PARTS]
COLOURS = np.uint8([[0, 0, 0], [250, 50, 83], [36, 179, 83], [9, 9, 9]])
YAML = ["names: [shade, stem, foot]"]
PIXELS, POINTS, LABELS = {}, {}, {}


def case(table, *splits):
    """Register a function that writes the lamps. It may return other paths that read the same."""
    return lambda write: table.setdefault(write.__name__, (write, splits or ("all",)))[0]


def masks(name, *splits, **layout):
    layout.setdefault("legend", ("classes.txt", NAMES))
    layout |= dict(splits=splits) if splits else {}
    PIXELS[name] = partial(exports.masks, **layout), splits or ("all",)


FLAT = dict(photo="images/{stem}.jpg", mask="masks/{stem}.png")
masks(
    "mmseg",
    "train",
    "val",
    photo="img_dir/{split}/{stem}.jpg",
    mask="ann_dir/{split}/{stem}.png",
    legend=None,
)
masks(
    "ade",
    "training",
    "validation",
    photo="images/{split}/{stem}.jpg",
    mask="annotations/{split}/{stem}.png",
)
masks(
    "split first", "train", "test", photo="{split}/img/{stem}.png", mask="{split}/gt/{stem}_gt.bmp"
)
masks(
    "split in the name",
    "train",
    "val",
    photo="{split}_images/{stem}.jpg",
    mask="{split}_masks/{stem}.png",
)
masks(
    "cityscapes",
    "train",
    "val",
    photo="leftImg8bit/{split}/ulm/{stem}_leftImg8bit.png",
    mask="gtFine/{split}/ulm/{stem}_gtFine_labelTrainIds.png",
)
masks(
    "roboflow",
    "train",
    "valid",
    photo="{split}/{stem}_jpg.rf.77.jpg",
    mask="{split}/{stem}_jpg.rf.77_mask.png",
    legend=(
        "{split}/_classes.csv",
        ["Pixel Value, Class", *(f"{n}, {name}" for n, name in enumerate(NAMES))],
    ),
)
masks("no names", **FLAT, legend=None)
masks("names without background", **FLAT, legend=("labels.txt", PARTS))
masks(
    "names in JSON", **FLAT, legend=("id2label.json", ['{"1": "shade", "2": "stem", "3": "foot"}'])
)
masks("prefixes", photo="image_{stem}.png", mask="mask_{stem}.png")
masks("side by side", photo="{stem}.jpg", mask="{stem}.png")
masks("odd folder names", photo="shots/{stem}.jpg", mask="painted/{stem}.png")
masks(
    "cvat colours",
    photo="JPEGImages/{stem}.jpg",
    mask="SegmentationClass/{stem}.png",
    paint=COLOURS.__getitem__,
    legend=(
        "labelmap.txt",
        [
            "# label:color_rgb:parts:actions",
            *(f"{n}:{r},{g},{b}::" for n, (r, g, b) in zip(NAMES, COLOURS, strict=True)),
        ],
    ),
)
masks(
    "camvid colours",
    photo="images/{stem}.png",
    mask="labels/{stem}_L.png",
    paint=COLOURS.__getitem__,
    legend=(
        "class_dict.csv",
        [
            "name,r,g,b",
            *(f"{n}, {r}, {g}, {b}" for n, (r, g, b) in zip(NAMES, COLOURS, strict=True)),
        ],
    ),
)


@case(PIXELS, "train", "val")
def voc_segmentation(root, data):
    def paint(ids):
        image = Image.fromarray(ids)
        image.putpalette(COLOURS.tobytes())
        return image

    folders = dict(photo="JPEGImages/{stem}.jpg", mask="SegmentationClass/{stem}.png")
    exports.masks(root, data, **folders, legend=("class_names.txt", NAMES), paint=paint)
    for lamp in data:
        lamp.photo(root / "SegmentationClassVisualization")
        save(root / "SegmentationObject" / f"{lamp.stem}.png", paint(lamp.ids() // 2))
    for name, some in dict(train=data[:4], val=data[4:], trainval=data).items():
        write_lines(root / "ImageSets/Segmentation" / f"{name}.txt", [one.stem for one in some])
    write_lines(root / "ImageSets/Main/train.txt", ["lamp0", "other"])


def part_masks(root, data, name):
    for lamp in data:
        lamp.photo(root / "images")
        for n, part in enumerate(PARTS, 1):
            save(root / "masks" / name.format(stem=lamp.stem, part=part), lamp.ids() == n)


PIXELS["a folder a part"] = partial(part_masks, name="{part}/{stem}.png"), ("all",)
PIXELS["a file a part"] = partial(part_masks, name="{stem}_{part}.png"), ("all",)


@case(PIXELS, "train", "valid")
def yolo_from_roboflow(root, data):
    exports.yolo(root, data, exports.yolo_polygons)
    places = ["train: ../train/images", "val: ../valid/images", "test: ../test/images"]
    return [write_lines(root / "data.yaml", YAML + places)]


@case(PIXELS, "train", "val")
def yolo_from_ultralytics(root, data):
    exports.yolo(root / "set", data, exports.yolo_boxes, "images/{}", "labels/{}", ("a", "b"))
    names = ["names:", *(f"  {n}: {part}" for n, part in enumerate(PARTS))]
    return [
        write_lines(root / "lamps.yml", ["path: set", "train: images/a", "val: [images/b]", *names])
    ]


@case(PIXELS, "train", "valid")
def yolo_from_darknet(root, data):
    exports.yolo(root, data, exports.yolo_boxes, "obj", "obj")
    write_lines(root / "obj.names", PARTS)
    for name, some in dict(train=data[:4], valid=data[4:]).items():
        write_lines(root / f"{name}.txt", [f"data/obj/{lamp.name}" for lamp in some])


@case(PIXELS)
def yolo_from_labelimg(root, data):
    exports.yolo(root, data, exports.yolo_boxes, "images", "labels")
    write_lines(root / "labels/classes.txt", PARTS)


@case(PIXELS, "train", "val")
def voc_boxes(root, data):
    def boxes(lamp):
        return [exports.voc_box(*pair) for pair in lamp.boxes.items()]

    exports.voc(root, data, boxes, "{}", "{}")


@case(PIXELS, "train", "val")
def boxes_in_a_table(root, data):
    for split, some in dict(train=data[:4], val=data[4:]).items():
        rows = [
            ",".join(map(str, [lamp.photo(root / split).name, *SIZE, part, *box]))
            for lamp in some
            for part, box in lamp.boxes.items()
        ]
        header = "filename,width,height,class,xmin,ymin,xmax,ymax"
        write_lines(root / split / "_annotations.csv", [header, *rows])


def quarter_turned(x0, y0, x1, y1):
    """The box that a quarter turn about its centre brings here, as x, y, width and height."""
    width, height = x1 - x0, y1 - y0
    return [x0 + (width - height) / 2, y0 + (height - width) / 2, height, width]


def cvat_shapes(lamp):
    points = ";".join(f"{x},{y}" for x, y in lamp.corners("shade"))
    yield f"<polygon label='shade' points='{points}'><attribute name='a'>b</attribute></polygon>"
    x, y, width, height = quarter_turned(*lamp.boxes["stem"])
    sides = f"xtl='{x}' ytl='{y}' xbr='{x + width}' ybr='{y + height}'"
    yield f"<box label='stem' {sides} rotation='90'/>"
    rows = np.append(False, lamp.ids()[1:, 20:] == 3)
    runs = [len(list(run)) for _, run in groupby(rows)]
    rle = ", ".join(map(str, [runs[0] - 1, *runs[1:]]))
    yield f"<mask label='foot' rle='{rle}' left='20' top='1' width='20' height='19'/>"
    yield "<polyline label='cord' points='0,0;5,5'/>"


@case(PIXELS)
def cvat_task(root, data):
    return [exports.cvat(root, data, cvat_shapes)]


@case(PIXELS, "Train", "Validation")
def cvat_project(root, data):
    return [exports.cvat(root, data, cvat_shapes, subsets=True)]


def brush(mask):
    runs = [(value, len(list(run))) for value, run in groupby(np.repeat(255 * mask.ravel(), 4))]
    bits = f"{4 * mask.size:032b}{7:05b}" + f"{15:04b}" * 4
    bits += "".join(f"100{length - 1:016b}{value:08b}" for value, length in runs)
    return np.packbits(list(map(int, bits))).tolist()


def studio_results(lamp):
    x0, y0, x1, y1 = lamp.boxes["stem"]  # It is turned about the corner that it starts from.
    box = dict(x=100 * x1 / WIDE, y=100 * y0 / HIGH, rotation=90)
    box |= dict(width=100 * (y1 - y0) / WIDE, height=100 * (x1 - x0) / HIGH)
    return [
        dict(value=dict(points=lamp.corners("shade", 100, 100), polygonlabels=["shade"])),
        dict(id="b", value=box),
        dict(id="b", value=dict(box, labels=["stem"])),
        dict(value=dict(rle=brush(lamp.ids() == 3), brushlabels=["foot"])),
        dict(type="relation", from_id="a", to_id="b"),
    ]


@case(PIXELS)
def label_studio_with_uploads(root, data):
    return [exports.label_studio(root, data, studio_results, stored="0badcafe-{}")]


@case(PIXELS)
def label_studio_with_the_originals(root, data):
    return [exports.label_studio(root, data, studio_results)]


@case(PIXELS)
def label_studio_min_with_local_files(root, data):
    tasks = []
    for lamp in data:
        lamp.photo(root, f"my {lamp.name}")
        shapes = [dict(points=lamp.corners(part, 100, 100), polygonlabels=[part]) for part in PARTS]
        address = f"/data/local-files/?d=my%20{lamp.name}"
        tasks.append(dict(image=address, label=shapes, annotation_id=1))
    return [write_json(root / "export.json", tasks)]


@case(PIXELS, "train", "val")
def coco_2017(root, data):
    for split, some in dict(train=data[:4], val=data[4:]).items():
        for task in ("instances", "person_keypoints"):
            exports.coco(root / "annotations" / f"{task}_{split}2017.json", some)
        for lamp in some:
            lamp.photo(root / f"{split}2017")
    write_json(root / "annotations/image_info_test2017.json", dict(images=[], categories=[]))


@case(PIXELS)
def coco_with_turned_boxes(root, data):
    def turned(*box):
        return dict(segmentation=[], bbox=quarter_turned(*box), attributes=dict(rotation=90))

    for lamp in data:
        lamp.photo(root / "images")
    return [exports.coco(root / "annotations/instances_default.json", data, turned)]


@case(PIXELS, "train", "val")
def labelme_in_splits(root, data):
    exports.labelme(root, data, exports.labelme_polygons, "{split}")
    write_json(root / "settings.json", {})


@case(PIXELS)
def labelme_masks_and_turned_rectangles(root, data):
    def shapes(lamp):
        patch = exports.encoded((lamp.ids()[1:, 1:20] == 1).astype(np.uint8))
        yield "shade", "mask", [[1, 1], [19, 19]], dict(mask=patch)
        yield "stem", "oriented_rectangle", lamp.corners("stem"), dict(mask=None)
        yield "foot", "rotation", lamp.corners("foot"), dict(group_id=2)

    exports.labelme(root, data, shapes, keys=lambda lamp: dict(imagePath=f"{lamp.stem}.json"))


@case(PIXELS)
def labelme_with_the_photos_inside(root, data):
    def keys(lamp):
        return dict(imageData=exports.encoded(lamp.ids() + lamp.number, "JPEG"))

    exports.labelme(root, data, exports.labelme_polygons, keys=keys, photos=False)


@case(POINTS)
def coco_whose_flag_is_one(root, data):
    file = dict(images=[], annotations=[], categories=[dict(id=1, name="lamp", keypoints=PARTS)])
    for lamp in data:
        file["images"].append(dict(id=lamp.number, file_name=lamp.photo(root).name))
        points = [value for centre in lamp.centres().values() for value in (*centre, 1)]
        entry = dict(image_id=lamp.number, category_id=1, keypoints=points, bbox=[0, 0, *SIZE])
        file["annotations"].append(entry)
    write_json(root / "points.json", file)


def labelme_pose(root, data, **keys):
    def shapes(lamp):
        points = [(part, "point", [centre], keys) for part, centre in lamp.centres().items()]
        return [("lamp", "rectangle", [[0, 0], SIZE], keys), *points]

    exports.labelme(root, data, shapes)


POINTS["labelme with groups"] = partial(labelme_pose, group_id=0), ("all",)
POINTS["labelme without groups"] = labelme_pose, ("all",)


@case(POINTS, "train", "valid")
def yolo_pose(root, data):
    def rows(lamp):
        points = [(x / WIDE, y / HIGH, 2) for x, y in lamp.centres().values()]
        return [[0, 0.5, 0.5, 1, 1, *np.ravel(points), 0.5, 0.5, 1]]

    settings = ["names: [lamp]", "kpt_shape: [4, 3]", "kpt_names: {0: [shade, stem, foot, plug]}"]
    return [write_lines(exports.yolo(root, data, rows) / "data.yaml", settings)]


@case(POINTS)
def cvat_skeletons(root, data):
    def shapes(lamp):
        yield "<box label='lamp' xtl='0' ytl='0' xbr='40' ybr='20' group_id='1'/>"
        yield "<skeleton label='lamp' group_id='1'><points label='plug' outside='1' points='1,1'/>"
        yield from (
            f"<points label='{p}' points='{x},{y}'/>" for p, (x, y) in lamp.centres().items()
        )
        yield "</skeleton>"

    exports.cvat(root, data, shapes)


@case(POINTS)
def label_studio_keypoints(root, data):
    def results(lamp):
        box = dict(x=0, y=0, width=100, height=100, rectanglelabels=["lamp"])
        return [dict(id="a", value=box)] + [
            dict(parentID="a", value=dict(x=2.5 * x, y=5 * y, width=1, keypointlabels=[part]))
            for part, (x, y) in lamp.centres().items()
        ]

    exports.label_studio(root, data, results)


def table(name, *splits, photo="images/{name}", file="labels.csv", head=(), row, more=()):
    """Register photos at `photo`, each with a `row` in `file`. `more` are further files."""

    def write(root, data):
        files = {}
        for lamp in data:
            values = dict(name=lamp.name, stem=lamp.stem, kind=lamp.kind, index=lamp.number)
            values |= dict(split=lamp.split(*splits), n=lamp.number % 2, m=1 - lamp.number % 2)
            lamp.photo(root, photo.format(**values))
            files.setdefault(file.format(**values), [*head]).append(row.format(**values))
        paths = [write_lines(root / path, lines) for path, lines in (files | dict(more)).items()]
        return paths[:1] if len(files) == 1 and row else []

    LABELS[name] = write, splits or ("all",)


def folders(name, *splits, photo, stray=None):
    def write(root, data):
        for lamp in data:
            lamp.photo(
                root, photo.format(split=lamp.split(*splits), kind=lamp.kind, name=lamp.name)
            )
        if stray:
            write_photo(root / stray)

    LABELS[name] = write, splits or ("all",)


LISTED = {"meta/classes.txt": CLASSES}
table("ids", head=["id,label"], row="{stem},{kind}")
table("no header", row="{name},{kind}")
table(
    "spreadsheet",
    head=["sep=;", "Our lamps;;", ";;", "Nr;Class ;Foto"],
    row="{index};{kind};{name}",
)
table("numbers as names", photo="{index}.jpg", head=["label,id"], row="{n},{index}", more=LISTED)
table(
    "paths from Windows",
    head=["path\tvariety"],
    row="D:\\old\\images\\{name}\t{kind}",
    file="a.tsv",
)
table("a column of splits", "train", "test", head=["file,class,set"], row="{name},{kind},{split}")
table(
    "kaggle",
    "train",
    "val",
    file="{split}.csv",
    head=["image_id,species"],
    row="{stem},{kind}",
    more={"sample_submission.csv": ["image_id,species", "lamp5,desk lamp"]},
)
table(
    "one column a class",
    "train",
    "valid",
    photo="{split}/{name}",
    file="{split}/_classes.csv",
    head=["filename, desk lamp, lantern"],
    row="{name}, {m}, {n}",
)
table(
    "mmpretrain",
    "train",
    "val",
    photo="{split}/a {name}",
    file="meta/{split}.txt",
    row="a {name} {n} \r",
    more=LISTED,
)
table(
    "mmpretrain with one folder",
    "train",
    "test",
    file="{split}.txt",
    row="images/{name} {n}",
    more=LISTED,
)
table(
    "mmpretrain with class folders",
    "train",
    "val",
    photo="{kind}/{name}",
    file="meta/{split}.txt",
    row="{kind}/{name} {n}",
)
table(
    "notes beside class folders",
    photo="{kind}/{name}",
    head=["file,photographer"],
    row="{name},Ann",
    more={"also.txt": ["lamp0.jpg blurred"]},
    file="{kind}/notes.csv",
)
folders("spelt out", "Training", "Testing", photo="{split}/{kind}/{name}")
folders("doubled", "seg_train", "seg_test", photo="{split}/{split}/{kind}/{name}")
folders("with a prefix", "lamps_train", "lamps_val", photo="{split}/{kind}/{name}")
folders("classes first", "train", "test", photo="{kind}/{split}/{name}")
folders("a stray folder", "train", "test", photo="{split}/{kind}/{name}", stray="plots/loss.png")
folders(
    "a stray beside the data",
    "train",
    "val",
    photo="lamps/{split}/{kind}/{name}",
    stray="docs/a.png",
)
folders("thumbnails", photo="{kind}/{name}", stray="lantern/@eaDir/lamp1.jpg/SYNOPHOTO_THUMB_S.jpg")
folders("a recycle bin", photo="{kind}/{name}", stray="#recycle/lantern/lamp9.jpg")


@case(LABELS, "train", "val")
def imagenet(root, data):
    for lamp in data:
        lamp.photo(root / lamp.split(f"train/{lamp.kind}"))
    write_lines(root / "meta/val.txt", [f"{lamp.name} {lamp.number % 2}" for lamp in data[4:]])


@case(LABELS)
def mmpretrain_json(root, data):
    items = [
        dict(img_path=lamp.photo(root / "img").name, gt_label=lamp.number % 2) for lamp in data
    ]
    return [write_json(root / "list.json", dict(metainfo=dict(classes=CLASSES), data_list=items))]


@case(LABELS)
def labelme_flags(root, data):
    def flags(lamp):
        return dict(flags={name: name == lamp.kind for name in ("__ignore__", *CLASSES)})

    exports.labelme(root, data, lambda lamp: [], keys=flags)


@case(LABELS, "train", "val")
def labelme_in_class_folders(root, data):
    exports.labelme(root, data, exports.labelme_polygons, "{split}/{kind}")


@case(LABELS)
def cvat_tags(root, data):
    exports.cvat(root, data, lambda lamp: [f"<tag label='{lamp.kind}'/>", *cvat_shapes(lamp)])


@case(LABELS)
def label_studio_choices(root, data):
    exports.label_studio(root, data, lambda lamp: [dict(value=dict(choices=[lamp.kind]))])


@case(LABELS)
def voc_objects_with_parts(root, data):
    def objects(lamp):
        parts = "".join(exports.voc_box(*pair, tag="part") for pair in lamp.boxes.items())
        return [exports.voc_box(lamp.kind, (0, 0, *SIZE), parts)]

    exports.voc(root, data, objects)


@case(LABELS, "train", "valid")
def yolo_boxes_of_classes(root, data):
    exports.yolo(root, data, lambda lamp: [[lamp.number % 2, 0.5, 0.5, 0.5, 0.5]])
    write_lines(root / "data.yaml", [f"names: {list(CLASSES)}"])


def read_all(table, name, root, seed):
    """Write a case and check it. Yield each lamp with its source and sample, for each path."""
    (write, splits), data = table[name], lamps(seed)
    more = write(root, data)
    for path in (root, *(more if isinstance(more, list) else ())):
        report, layout = check_data(path), open_layout(path)
        sizes = dict(zip(splits, (4, 2) if len(splits) == 2 else (6,), strict=True))
        assert report.errors == []
        assert {split: counts.total() for split, counts in report.classes.items()} == sizes
        found = [(source, one) for source in map(layout.read, splits) for one in source.samples]
        found.sort(key=lambda pair: pair[1].photo.name)
        yield from ((lamp, *pair) for lamp, pair in zip(data, found, strict=True))


@SEEDS
@pytest.mark.parametrize("name", PIXELS)
def test_pixels(tmp_path, name, seed):
    for lamp, source, sample in read_all(PIXELS, name, tmp_path, seed):
        ids = [int(part[5:]) if part[:5] == "part " else NAMES.index(part) for part in source.parts]
        drawn, _ = sample.regions.draw(read_frame(sample.photo))
        assert np.array_equal(np.take([*ids, 0, 255], drawn), lamp.ids())
        assert sample.object == "object"


@SEEDS
@pytest.mark.parametrize("name", POINTS)
def test_points(tmp_path, name, seed):
    for lamp, source, sample in read_all(POINTS, name, tmp_path, seed):
        assert [source.parts[part] for part, _, _ in sample.points] == list(PARTS)
        assert np.allclose([point[1:] for point in sample.points], list(lamp.centres().values()))
        assert (sample.object, sample.box, sample.regions) == ("lamp", (0, 0, *SIZE), None)


@pytest.mark.parametrize("name", LABELS)
def test_classes(tmp_path, name):
    for lamp, _, sample in read_all(LABELS, name, tmp_path, seed=0):
        assert sample.object == lamp.kind
