"""Photos with masks that are named after them, as mmseg, Pascal VOC and Roboflow keep them."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache, partial
from pathlib import Path

import numpy as np

from oacbm_mm.concepts.names import UNNAMED, name_key
from oacbm_mm.concepts.tree import ConceptTree
from oacbm_mm.datasets.grouping import group_by
from oacbm_mm.datasets.layouts.legends import Legend, Legends
from oacbm_mm.datasets.layouts.lookup import Partners
from oacbm_mm.datasets.layouts.mask_values import Masks, read_id_masks, read_part_masks
from oacbm_mm.datasets.layouts.naming import cut_affixes, is_generic, says_derived, says_labels
from oacbm_mm.datasets.layouts.regions import BinaryMasks
from oacbm_mm.datasets.layouts.source import Sample, Source, common_names
from oacbm_mm.datasets.layouts.splits import photos_by_split
from oacbm_mm.datasets.layouts.survey import Splits, Survey
from oacbm_mm.datasets.layouts.yolo import find_settings, stated_splits
from oacbm_mm.datasets.matching import class_in_path, object_names
from oacbm_mm.errors import UserError
from oacbm_mm.io.photos import open_image

_LOSSY = (".jpg", ".jpeg", ".jfif", ".heic", ".heif", ".avif")
_MOST_COLOURS = 32
# Classes that have no masks because they have no defect, as in MVTec AD.
_SOUND = ("good", "ok", "normal", "healthy", "free", "defect free", "no defect", "negative")


def find_masks(survey: Survey) -> Splits:
    """Pair photos with one mask of ids each, or with a black and white mask for each part."""
    if splits := _find_stated(survey):
        return splits
    files = [] if survey.file else _mask_files(survey)
    if not files:
        return {}
    photos, files = (
        [file for file in some if not _says(survey, file, says_derived)] or some
        for some in (sorted({*survey.photos} - {*files}), files)
    )
    found = _pair(files, Partners(photos, survey.folders_of), survey)
    if not found:
        return {}
    sound = [p for p in photos if p not in found and name_key(p.parent.name) in _SOUND]
    classes = survey.class_folders([*found, *sound])
    sound = [photo for photo in sound if classes.get(photo) == photo.parent.name]
    survey.note("Taken to show none of the parts, as they have no mask", sound)
    survey.note_unlabelled([*found, *sound], photos)
    survey.used.update(mask for pairs in found.values() for _, mask in pairs)
    if any(len({part for part, _ in pairs}) > 1 for pairs in found.values()):
        scan = partial(read_part_masks, found)
    else:
        # Cityscapes has the ids for training beside the original ones.
        best = {
            p: max(pairs, key=lambda m: "trainids" in m[1].name.lower())[1]
            for p, pairs in found.items()
        }
        unused = [mask for p, pairs in found.items() for _, mask in pairs if mask != best[p]]
        survey.note("Skipped, as their photos have another mask", unused)
        scan = partial(read_id_masks, best, Legends(survey.files, survey.used).near)
    masks, split = cache(scan), photos_by_split(survey, sorted([*found, *sound]))
    return {s: partial(_read, survey.path, some, classes, masks) for s, some in split.items()}


def _find_stated(survey: Survey) -> Splits:
    """Find Ultralytics' masks, whose folder mirrors `images`. Its YAML file names their values."""
    file, settings, home, around = find_settings(survey)
    found = {}
    for photo in around.photos if file else ():
        before, images, after = f"/{photo.as_posix()}".rpartition("/images/")
        mask = Path(f"{before}/{settings.masks_dir or 'masks'}/{after}"[1:]).with_suffix(".png")
        if images and mask.is_file():
            found[photo] = mask
    if file is None or not found:
        return {}
    survey.used.update(found.values())
    survey.note_unlabelled([*found, *found.values()], around.photos)
    mapped = {
        value: settings.names.get(int(to), "ignore") if to.isdecimal() else "ignore"
        for value, to in settings.label_mapping.items()
    }
    is_numbered = bool(mapped or (settings.masks_dir and len(settings.names) > 1))
    legend = Legend(file, settings.names | mapped, numbered=is_numbered)
    legend_of = (lambda _: legend) if settings.names else Legends(around.files, survey.used).near
    masks = cache(partial(read_id_masks, found, legend_of))
    splits = stated_splits(survey, home, settings, found) or photos_by_split(around, found)
    return {s: partial(_read, survey.path, some, {}, masks) for s, some in splits.items()}


def _read(
    path: Path,
    photos: list[Path],
    classes: dict[Path, str],
    scan: Callable[[], Masks],
    tree: ConceptTree | None,
) -> Source:
    masks, known = scan(), object_names(tree)
    source = Source("masks", path, parts=tuple(masks.parts), notes=masks.notes)
    masks.notes = []  # They are told once.
    for name, photo in zip(common_names(photos), photos, strict=True):
        labels = masks.by_photo.get(photo, (photo, BinaryMasks(()), frozenset[int]()))
        if isinstance(labels, str):
            source.errors.append(labels)
            continue
        owner = classes.get(photo, UNNAMED)
        if (
            name_key(owner) not in known
            and name_key(named := class_in_path(name, known) or "") in known
        ):
            owner = named
        source.samples.append(Sample(name, photo, owner, *labels[1:], origin=labels[0]))
    source.objects = tuple(sorted({sample.object for sample in source.samples}))
    return source


def _says(survey: Survey, file: Path, test: Callable[[str], bool]) -> bool:
    """Test the words around the file's stem, and each of its folders below the root."""
    return any(map(test, (cut_affixes(file.stem)[1], *file.parts[len(survey.root.parts) : -1])))


def _mask_files(survey: Survey) -> list[Path]:
    """Find the masks. A few files speak for all of their folder, suffix and affixes."""
    affixed = [(cut_affixes(photo.stem), photo) for photo in survey.photos]
    by_stem = group_by((stem, photo) for (stem, _), photo in affixed)
    groups = group_by(((p.parent, p.suffix.lower(), affix), p) for (_, affix), p in affixed)
    masks = []
    for (_, suffix, _), files in groups.items():
        some = files[:: max(1, len(files) // 3)]
        if _says(survey, files[0], says_labels):
            is_mask = 2 * sum(_look(file)[0] for file in some) >= len(some)
        else:
            others = (by_stem[cut_affixes(file.stem)[0]][:3] for file in some)
            is_mask = suffix not in _LOSSY and all(map(_is_mask_of, some, others))
        masks += files * is_mask
    return masks


def _is_mask_of(file: Path, others: Sequence[Path]) -> bool:
    """Tell whether a file that is not called a mask is one: flat, beside a photo of its size."""
    if others == [file]:
        return False
    flat, mode, size = _look(file)
    twins = [(other, *_look(other)) for other in others if other != file]
    plain = flat and (mode not in ("RGB", "RGBA") or has_few_colours(file))
    return plain and any(
        # A dark JPEG, as of a microscope, looks flat too.
        size == own_size
        and (not is_flat or (twin.suffix.lower() in _LOSSY and has_few_colours(file)))
        for twin, is_flat, _, own_size in twins
    )


def has_few_colours(file: Path, least: int = 1) -> bool:
    """Tell whether a picture has so few colours that it is no photo, and `least` or more."""
    if file.suffix.lower() not in _LOSSY:
        with suppress(UserError), open_image(file) as image:
            return len(image.convert("RGB").getcolors(_MOST_COLOURS) or ()) >= least
    return False


def _look(file: Path) -> tuple[bool, str, tuple[int, int]]:
    """Tell whether a picture is made of a few flat areas, and give its mode and size."""
    with suppress(UserError), open_image(file) as image:
        if image.format == "JPEG":
            values = np.asarray(image.convert("RGB"))
            flat = ((values < 32).all(axis=2) | (values > 223).all(axis=2)).mean() > 0.9
        else:
            values = np.asarray(image)
            flat = (values[:, 1:] == values[:, :-1]).sum() > 0.8 * values.size
            flat = flat or len(np.unique(values)) <= 32
        return bool(flat), image.mode, image.size
    return False, "", (0, 0)


def _pair(
    files: list[Path], partners: Partners, survey: Survey
) -> dict[Path, list[tuple[str, Path]]]:
    """Give each photo its masks, each with the part that its folder or the end of its name says."""
    pairs, strays = [], []
    for file in files:
        folders = [name for name in survey.folders_of(file)[1:] if not is_generic(name)]
        photo, part = partners.of(file), "".join(folders[-1:])
        stem = cut_affixes(file.stem)[0]
        for cut in (n for n in range(len(stem) - 1, 0, -1) if stem[n] in "_-. "):
            if photo is None:
                photo, part = partners.of(file, stem[:cut]), stem[cut + 1 :]
        if photo:
            pairs.append((photo, (part, file)))
        else:
            strays.append(file)
    if pairs:
        survey.note("Masks without a photo", strays)
    return dict(sorted(group_by(pairs).items()))
