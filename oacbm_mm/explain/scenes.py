"""Which objects a whole photo has, where each is read, and which is the main one. No torch.

docs/method.md#whole-photos gives the rules and their reasons. They are written as `plans`, for one
photo: a `yield` asks the model, and `batching` serves it.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from PIL import Image

from oacbm_mm.concepts.tree import ConceptTree
from oacbm_mm.explain.explanation import Explanation
from oacbm_mm.explain.plans import Look, Plan, Read
from oacbm_mm.structures.boxes import LARGE, Proposal, area, grown, iou, share_inside, window_around
from oacbm_mm.structures.crop import OBJECT_ABOVE, Box, Grid, Window

CROWD = 6
"""Where all objects are wanted, a glance that finds this many is followed by a closer look."""
_SAME = 0.5  # The IoU from which two boxes are of one object.
_MOSTLY = 0.7
_SURE = 0.7  # The score from which a proposal that was not read is worth a word.
_RIVAL = 0.25  # The share of an object's area from which another is company.
_WHOLE = 0.7  # The share of a photo from which a window is the photo.
_ONE_PIECE = 0.9  # The share of a mask in its largest piece, from which the rest is stray.
_SLACK = 0.1  # How far a mask may pass its box, as a share of the box.
_GLIMPSE, _EDGE = 128, 10  # A side in pixels, and the least step between two that is an edge.


class Sighting(NamedTuple):
    """An object that may be there, and how to read it.

    Attributes:
        score: The proposer's, or 0 for what only the whole photo's mask shows.
        window: What the towers see.
        limit: The box that the object mask is cut to. None for the whole photo's own reading.
    """

    box: Box
    score: float
    window: Window
    limit: Box | None


Found = tuple[Sighting, Explanation]


def search(
    whole: Explanation, own_tree: ConceptTree | None, all_objects: bool, margin: float, most: int
) -> Plan[Explanation | None]:
    """Go from the whole photo's explanation to its main object's, or to None with no proposer.

    Args:
        own_tree: If `whole` has no class, a tree to classify by, so that familiarity can choose.
        margin: The proposer's, and `most` its `max_objects`.
    """
    if is_blank(whole.thumbnail):
        return replace(whole, empty=True, objects=() if all_objects else None)
    classified = whole
    if own_tree is not None:
        (classified,) = yield [Read((0, 0, *whole.size), own_tree, classify=True)]
    named = whole.tree if whole.tree.objects else classified.tree
    if (proposals := (yield from propose(classified, named, all_objects))) is None:
        return None
    every = sightings(proposals, classified, margin, most)
    sighting, found = choose((yield from objects(every, classified, all_objects)), classified)
    places, readings = [place for place, _ in found], [reading for _, reading in found]
    if classified is not whole:
        readings = yield from _read(places, whole)
    main = next((readings[n] for n, place in enumerate(places) if place is sighting), whole)
    if all_objects:
        return replace(main, objects=tuple(readings), empty=not readings)
    notes = (*main.extra_notes, *note_on_others(sighting, every))
    # What only the mask shows may be of an unknown class, which the familiarity then says.
    empty = not readings and (whole.rule is None or not whole.object_found)
    return replace(main, extra_notes=notes, empty=empty)


def propose(
    whole: Explanation, tree: ConceptTree, all_objects: bool
) -> Plan[list[Proposal] | None]:
    """Ask the detector, as closely as the whole photo's reading calls for, if at all."""
    if not all_objects and is_plainly_alone(whole):
        return []
    glance = has_large_object(whole)
    (proposals,) = yield [Look(glance, all_objects, tree if all_objects or not glance else None)]
    if glance and all_objects and len(proposals or ()) >= CROWD:
        (proposals,) = yield [Look(False, True, tree)]
    return proposals


def sightings(
    proposals: Sequence[Proposal], whole: Explanation, margin: float, most: int
) -> list[Sighting]:
    """Join the proposals and the object of the whole photo's mask, the largest first."""
    photo: Window = (0, 0, *whole.size)
    subject = _subject(proposals, whole)
    others = [one for one in proposals if one is not subject][: most - bool(subject)]
    every = []
    for one in filter(None, [subject, *others]):
        window = window_around(one.box, margin, whole.size)
        fills = area(window) >= _WHOLE * area(photo)
        if one is subject and (fills or _is_large_and_alone(one.box, others, photo)):
            every.append(Sighting(*one, photo, None))
        else:
            every.append(Sighting(*one, photo if fills else window, grown(one.box, _SLACK)))
    return sorted(every, key=lambda one: -area(one.box))


def _subject(proposals: Sequence[Proposal], whole: Explanation) -> Proposal | None:
    """Give the proposal that the whole photo's mask shows, or a new one if none has its pixels."""
    if not whole.object_found:
        return None
    nearest = max(proposals, key=lambda one: iou(one.box, whole.box), default=None)
    if nearest and iou(nearest.box, whole.box) >= _SAME:
        return nearest
    inside = whole.view.object_region()
    left, scale = inside.copy(), np.tile(np.divide(inside.shape[::-1], whole.size), 2)
    for one in proposals:
        if share_inside(one.box, whole.box) >= _SAME:
            x0, y0, x1, y1 = np.round(one.box * scale).astype(int)
            left[y0:y1, x0:x1] = False
    return Proposal(whole.box, 0.0) if left.sum() > (1 - _MOSTLY) * inside.sum() else None


def _is_large_and_alone(box: Box, others: Sequence[Proposal], photo: Window) -> bool:
    rivals = (one for one in others if area(one.box) >= _RIVAL * area(box))
    return area(box) >= LARGE * area(photo) and not any(_is_other(one, box) for one in rivals)


def _is_other(one: Proposal | Sighting, box: Box) -> bool:
    """Tell whether it is surely an object, and neither a piece of that box nor what holds it."""
    nested = max(share_inside(one.box, box), share_inside(box, one.box)) >= _MOSTLY
    return one.score >= _SURE and not nested


def objects(every: Sequence[Sighting], whole: Explanation, read_all: bool) -> Plan[list[Found]]:
    """Read the sightings, and pass over those with no object of their own.

    Without `read_all` they are read one by one, up to the first that is known.
    """
    found: list[Found] = []
    taken: list[Grid] = []
    for some in [every] if read_all else ([one] for one in every):
        for sighting, one in zip(some, (yield from _read(some, whole)), strict=True):
            if not (sighting.score or is_known(one)) or _shows_another(one, every):
                continue
            mask = one.view.pasted(one.view.object_mask, one.size)
            if any(np.minimum(mask, other).sum() >= _MOSTLY * mask.sum() for other in taken):
                continue
            if is_known(one) and (sighting.score or _can_tell(one)):
                taken.append(mask)
            found.append((sighting, one))
        if found and is_known(found[-1][1]):
            break
    return found


def _read(some: Sequence[Sighting], whole: Explanation) -> Plan[list[Explanation]]:
    """Read them under the vocabulary of the whole photo's explanation."""
    classify = whole.rule is not None
    reads = [Read(one.window, whole.tree, classify, one.limit) for one in some if one.limit]
    crops = iter((yield reads) if reads else ())
    return [replace(next(crops) if one.limit else whole, given_box=one.box) for one in some]


def _shows_another(one: Explanation, every: Sequence[Sighting]) -> bool:
    """Tell whether the mask is empty or another's, as a bird's is in the box of its bench."""
    extent = one.view.extent(one.view.object_region())
    if extent is None:
        return True
    best = max(iou(extent, other.box) for other in every)
    return best >= _SAME and best > iou(extent, one.box)


def is_blank(photo: Image.Image) -> bool:
    """Tell whether it has no edge at all. A mask head that knows only crops marks its middle."""
    pixels = np.asarray(photo.resize((_GLIMPSE, _GLIMPSE), Image.Resampling.BOX), dtype=int)
    return all(np.abs(np.diff(pixels, axis=axis)).max() < _EDGE for axis in (0, 1))


def has_large_object(whole: Explanation) -> bool:
    large = area(whole.box) >= LARGE * area((0, 0, *whole.size))
    return whole.object_found and large and is_known(whole)


def is_plainly_alone(whole: Explanation) -> bool:
    """Tell whether a large object is typical of its class, and the only one of its kind.

    Two that touch are one piece of the mask, but seldom read as typical.
    """
    if whole.kind_mask is None or whole.rule is None or whole.rule.threshold is None:
        return False
    if whole.familiarity < (whole.rule.threshold + 1) / 2 or not has_large_object(whole):
        return False
    from scipy.ndimage import label  # It is slow to import.

    sizes = np.bincount(label(whole.kind_mask > OBJECT_ABOVE)[0].ravel())[1:]
    return bool(sizes.max(initial=0) > _ONE_PIECE * sizes.sum())


def _can_tell(one: Explanation) -> bool:
    """Tell whether the model calls anything unknown. If not, its mask of a room is no object's."""
    return one.rule is not None and one.rule.threshold is not None


def is_known(one: Explanation) -> bool:
    return one.rule is None or not one.unknown


def choose(found: Sequence[Found], whole: Explanation) -> tuple[Sighting, list[Found]]:
    """Give the main object, and all that were read, the most familiar first.

    The main one is the first that is known, or else the whole photo's if that is, or else the most
    familiar. With no object at all it is the whole photo.
    """
    seen = list(found)
    photo: Window = (0, 0, *whole.size)
    plain = Sighting(whole.box, 0.0, photo, None), whole
    main = next((one for one in seen if is_known(one[1])), None)
    if main is None and whole.object_found and is_known(whole):
        main, seen = plain, [plain, *(one for one in seen if iou(one[0].box, whole.box) < _SAME)]
    if whole.rule is not None:
        seen.sort(key=lambda one: -one[1].familiarity)
    return (main or next(iter(seen), plain))[0], seen


def note_on_others(main: Sighting, every: Sequence[Sighting]) -> tuple[str, ...]:
    count = sum(_is_other(one, main.box) for one in every)
    others = "another object" if count == 1 else f"{count} other objects"
    return (f"The photo seems to have {others}. --all-objects explains each.",) * bool(count)
