"""The checks that edit photos: locality and object consistency."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import islice
from random import Random
from statistics import fmean
from typing import Any

import torch
from torch import Tensor

from oacbm_mm.evaluation.faithfulness import edits
from oacbm_mm.evaluation.faithfulness.scenes import Scene
from oacbm_mm.evaluation.faithfulness.subject import Subject
from oacbm_mm.io.progress import progress
from oacbm_mm.layers.blocks import resize

Result = dict[str, Any]

MIN_LOCALITY = 90.0
MAX_BACKGROUND_LOSS = 3.0
PARTS_A_PHOTO = 2
VERSIONS = ("original", "background", "widened", "pasted")
_DONORS = 8


def locality(subject: Subject, scenes: Sequence[Scene], seed: int = 0) -> Result:
    """How often greying an owned concept's part lowers it more than greying another part does."""
    tree = subject.tree
    wins: dict[str, list[bool]] = defaultdict(list)
    part_of = torch.as_tensor(tree.part_of)
    for number in progress(range(len(scenes)), "Locality", " photos"):
        scene = scenes[number]
        owned = torch.as_tensor(tree.ownership[scene.label])
        parts = [part for part in scene.parts if owned[part_of == part].any()]
        for part, control in islice(
            _trials(scene, parts, Random(f"{seed} {number}")), PARTS_A_PHOTO
        ):
            photos = [edits.greyed(scene.pixels, one) for one in (scene.parts[part], control)]
            own, other = subject.read(photos, edited=True).scores[:, owned & (part_of == part)]
            wins[tree.parts[part]] += (own < other).tolist()
    if not wins:
        return {"skipped": "It needs masks, or keypoints and boxes, of two parts in one photo."}
    every = [win for some in wins.values() for win in some]
    share = 100 * fmean(every)
    by_part = {part: 100 * fmean(wins[part]) for part in tree.parts if part in wins}
    return dict(passed=share >= MIN_LOCALITY, share=share, trials=len(every), by_part=by_part)


def _trials(scene: Scene, parts: list[int], random: Random) -> Iterator[tuple[int, Tensor]]:
    """The parts in random order, each with an equal area on a part that does not overlap it."""
    for part in random.sample(parts, len(parts)):
        own = scene.parts[part]
        apart = [other for other in scene.parts.values() if not (own & other).any()]
        if apart and (control := edits.equal_area(own, random.choice(apart))) is not None:
            yield part, control


def object_consistency(subject: Subject, scenes: Sequence[Scene], seed: int = 0) -> Result:
    """Accuracy, and the share of activation outside the object, as its surroundings change."""
    right, outside = [], []
    for number in progress(range(len(scenes)), "Object consistency", " photos"):
        scene = scenes[number]
        if not (versions := _versions(scene, scenes, Random(f"{seed} {number}"))):
            continue
        photos, regions = zip(*versions, strict=True)
        readings = subject.read(photos[:1]), subject.read(photos[1:], edited=True)
        maps = torch.cat([one.activation for one in readings])
        maps = resize(maps[None], regions[0].shape)[0]
        stray = (maps * ~torch.stack(regions)).sum(dim=(1, 2))
        outside.append(stray / maps.sum(dim=(1, 2)).clamp(min=1e-12))
        right.append(torch.cat([one.logits for one in readings]).argmax(dim=1) == scene.label)
    if not right:
        return {"skipped": "It needs masks or boxes, with room beside them, in two classes."}
    accuracy, share = (
        dict(zip(VERSIONS, (100 * torch.stack(rows).double().mean(dim=0)).tolist(), strict=True))
        for rows in (right, outside)
    )
    lost = accuracy["original"] - accuracy["background"]
    return dict(
        passed=lost <= MAX_BACKGROUND_LOSS,
        lost=lost,
        photos=len(right),
        accuracy=accuracy,
        outside=share,
    )


def _versions(scene: Scene, scenes: Sequence[Scene], random: Random) -> list[tuple[Tensor, Tensor]]:
    """The pixels and the object's region in each of `VERSIONS`, if they can be made."""
    if scene.object is None:
        return []
    drawn = (scenes[n] for n in random.sample(range(len(scenes)), min(len(scenes), 8 * _DONORS)))
    others = (
        (d.pixels, d.object) for d in drawn if d.label != scene.label and d.object is not None
    )
    donors = list(islice(others, _DONORS))
    strip = max((edits.backdrop(*one) for one in donors), key=torch.numel, default=torch.empty(0))
    if not strip.numel():
        return []
    left, panels = random.random() < 0.5, (strip, edits.panel_with(strip, *donors[0]))
    return [
        (scene.pixels, scene.object),
        (edits.on_backdrop(scene.pixels, scene.object, strip), scene.object),
        *(edits.widened(scene.pixels, scene.object, panel, left) for panel in panels),
    ]
