"""Telling which annotations are whole objects, and which parts belong to each."""

from collections.abc import Collection, Mapping, Sequence

from oacbm_mm.concepts.names import UNNAMED, name_key
from oacbm_mm.datasets.grouping import group_by
from oacbm_mm.datasets.layouts.annotations import AnnotatedPhoto, Annotation, union
from oacbm_mm.datasets.layouts.source import Box, Source
from oacbm_mm.structures.boxes import area

SPECIAL_LABELS = ("background", "ignore")
_SAME_SHAPE = 0.5  # The least IoU of a box and the bounds of its outline.


def mark_objects(
    source: Source, photos: Sequence[AnnotatedPhoto], known: Collection[str], parts: Collection[str]
) -> None:
    """Set `is_object` by label. `known` and `parts` are the keys of a tree's objects and parts."""
    anns = [ann for photo in photos for ann in photo.annotations]
    drawn = {key for photo in photos for key in _enclosing(photo.annotations)}
    drawn |= {name_key(ann.label) for ann in anns if ann.is_object}
    drawn |= _unlinked(photos, drawn, everywhere=source.kind == "voc")
    for photo in photos:
        for ann in photo.annotations:
            key = name_key(ann.label)
            named = key in known or key in (UNNAMED, name_key(photo.object))
            named |= key in drawn and not ann.owner
            ann.is_object |= named and key not in parts and key not in SPECIAL_LABELS
    if not parts and not any(ann.is_object or ann.points for ann in anns):
        _weigh_classes(source, photos, anns)


def merge_boxes(source: Source, photos: Sequence[AnnotatedPhoto]) -> None:
    """Make one annotation of a box and the outlines of its label that it was drawn around.

    Label Studio's COCO importer adds such a box, which stays when the outline is corrected.
    """
    changed = []
    for photo in photos:
        gone: set[Annotation] = set()
        for anns in group_by(((a.label, a.owner), a) for a in photo.annotations).values():
            boxes = [ann for ann in anns if ann.box and not ann.masks and not ann.points]
            free = {ann: ann.bounds() for ann in anns if boxes and ann.masks and not ann.is_crowd}
            for ann in sorted(boxes if free else (), key=lambda ann: ann.area):
                inside = [a for a in free if _holds(ann.box, a) and _may_share_group(a, ann)]
                options = [*([one] for one in inside), inside]
                fits = [_overlap(ann.box, union(map(free.get, some))) for some in options]
                if max(fits) >= _SAME_SHAPE:
                    first, *rest = chosen = options[fits.index(max(fits))]
                    first.masks = [mask for one in chosen for mask in one.masks]
                    first.box = union(map(free.pop, chosen))
                    first.group = first.group or ann.group
                    first.is_object |= ann.is_object
                    gone.update([ann, *rest])
        photo.annotations = [ann for ann in photo.annotations if ann not in gone]
        changed += [photo.photo] * bool(gone)
    source.note("A box around an outline of its own label was read as that outline, in", changed)


def _may_share_group(first: Annotation, second: Annotation) -> bool:
    return first.group == second.group or not (first.group and second.group)


def _overlap(first: Box | None, second: Box | None) -> float:
    """Give the intersection over union."""
    if first is None or second is None:
        return 0.0
    width, height = (min(first[n + 2], second[n + 2]) - max(first[n], second[n]) for n in (0, 1))
    shared = max(width, 0) * max(height, 0)
    return shared / max(area(first) + area(second) - shared, 1e-9)


def group_objects(annotations: Sequence[Annotation]) -> list[list[Annotation]]:
    """List each object's annotations, the largest object first.

    A part goes with the object of its group, or else with the smallest that it lies in.
    """
    anns = list(filter(_is_of_one_object, annotations))
    wholes = group_by(((a.group or id(a), name_key(a.label)), a) for a in anns if a.is_object)
    objects = sorted(wholes.values(), key=_area)
    boxes = [union(ann.extent() for ann in some) if len(objects) > 1 else None for some in objects]
    placed, bare = list(zip(objects, boxes, strict=True)), []
    for group, parts in group_by((a.group, a) for a in anns if not a.is_object).items():
        grouped = [pair for pair in placed if group and pair[0][0].group == group]
        if group and not grouped and (parts[0].owner or len({a.label for a in parts}) > 1):
            bare.append(parts)  # An object of which only parts are drawn.
            continue
        for part in parts:
            owner = name_key(part.owner)
            fits = grouped or [pair for pair in placed if owner in ("", name_key(pair[0][0].label))]
            if len(fits) > 1:
                fits = [pair for pair in fits if _holds(pair[1], part)]
            if fits:
                fits[0][0].append(part)
    return sorted(objects + bare, key=_area, reverse=True)


def with_loose_parts(
    objects: list[list[Annotation]], owners: Mapping[Annotation, str]
) -> list[list[Annotation]]:
    """Add an object for each class of which only parts are drawn, unless it is all there is.

    Args:
        owners: The class of each of the photo's annotations, or "".
    """
    taken = {"", *(owners[ann] for anns in objects for ann in anns)}
    loose = group_by((o, a) for a, o in owners.items() if o not in taken and _is_of_one_object(a))
    every = [*objects, *loose.values()]
    return sorted(every, key=_area, reverse=True) if len(every) > 1 else objects


def box_around(parts: Sequence[Annotation]) -> Box | None:
    """Fit a box around an object's parts. Keypoints may lie in a line, so they get a square."""
    box = union(ann.extent() for ann in parts)
    if box is None or any(ann.bounds() for ann in parts):
        return box
    x, y = (box[0] + box[2]) / 2, (box[1] + box[3]) / 2
    half = max(box[2] - x, box[3] - y)
    return x - half, y - half, x + half, y + half


def _is_of_one_object(ann: Annotation) -> bool:
    return not ann.is_crowd and name_key(ann.label) not in SPECIAL_LABELS


def _area(annotations: Sequence[Annotation]) -> float:
    wholes = [ann for ann in annotations if ann.is_object]
    return sum(ann.area for ann in wholes or annotations)


def _holds(box: Box | None, ann: Annotation) -> bool:
    if box is None or (inner := ann.extent()) is None:
        return False
    x, y = (inner[0] + inner[2]) / 2, (inner[1] + inner[3]) / 2
    return box[0] <= x <= box[2] and box[1] <= y <= box[3]


def _unlinked(
    photos: Sequence[AnnotatedPhoto], objects: Collection[str], everywhere: bool
) -> set[str]:
    """Where a file links parts to their objects, find the labels that it never links: objects too.

    Args:
        everywhere: Also those that lie within an object, as VOC's top level holds no parts.
    """
    linked, free, inside = set(), set(), set()
    for photo in photos:
        wholes = [ann for ann in photo.annotations if name_key(ann.label) in objects]
        for ann in (ann for ann in photo.annotations if ann not in wholes):
            key = name_key(ann.label)
            if ann.group and any(ann.group == whole.group for whole in wholes):
                linked.add(key)
            elif not ann.owner and ann.area:
                free.add(key)
                if not everywhere and any(_holds(whole.extent(), ann) for whole in wholes):
                    inside.add(key)
    return free - linked - inside if linked else set()


def _enclosing(annotations: Sequence[Annotation]) -> set[str]:
    """Find the labels of shapes drawn around others: a box in their group, or around keypoints."""
    found = set()
    for group, anns in group_by((a.group, a) for a in annotations if not a.is_object).items():
        outer = max(anns, key=lambda ann: ann.area)
        inner = [ann for ann in anns if ann.label != outer.label and (group or ann.points)]
        if group:
            fits = not outer.masks or all(ann.points for ann in inner)
            outers = [outer] if fits and any(_holds(outer.bounds(), a) for a in inner) else []
        else:
            outers = [ann for ann in anns if ann.box]
            labels = {ann.label for ann in outers}
            held = (a.label not in labels and any(_holds(o.box, a) for o in outers) for a in inner)
            outers = outers if len(outers) + len(inner) == len(anns) and all(held) else []
        found |= {name_key(ann.label) for ann in outers if inner and not ann.owner}
    return found


def _weigh_classes(
    source: Source, photos: Sequence[AnnotatedPhoto], anns: list[Annotation]
) -> None:
    """Doubt that labels are parts, where most photos have just one of them."""
    names = sorted({ann.label for ann in anns})
    counts = [
        len({ann.label for ann in photo.annotations}) for photo in photos if photo.annotations
    ]
    if len(names) < 2 or 2 * counts.count(1) <= len(counts):
        return
    if source.kind in ("coco", "labelme") or any(ann.masks for ann in anns):
        text = "Read as parts, though most photos have just one. If they are classes, name them "
        source.note(f"{text}as objects in a tree, and give it to --concepts", names)
        return
    text = (
        "Read as classes, since most photos have boxes of just one. If they are parts, name them "
    )
    source.note(f"{text}as parts in a tree, and give it to --concepts", names)
    for ann in anns:
        ann.is_object = True
