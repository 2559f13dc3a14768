"""What `oacbm check` says of copies and groups, which make scores too high if splits share them."""

from collections.abc import Mapping, Sequence

from oacbm_mm.datasets.copies import group_copies
from oacbm_mm.datasets.grouping import group_by
from oacbm_mm.datasets.layouts.source import Sample, Source
from oacbm_mm.errors import listed
from oacbm_mm.io.storage import digest


def check_copies(
    splits: Mapping[str, Sequence[Sample]], warnings: list[str], errors: list[str]
) -> None:
    """Count the copies of photos, within each split and of the first split's in the others."""
    photos = {(split, one.photo): one.object for split, some in splits.items() for one in some}
    numbers = group_copies([photo for _, photo in photos], list(photos.values()))
    groups = [some for some in group_by(zip(numbers, photos, strict=True)).values() if some[1:]]
    for some in groups:
        if len({split for split, _ in some}) > 1:
            for same in group_by((digest(p.read_bytes()), (s, p)) for s, p in some).values():
                if len({split for split, _ in same}) > 1:
                    files = ", ".join(f"{photo} ({split})" for split, photo in same)
                    errors.append(f"One photo is shared between splits: {files}. Keep it in one.")
    first = next(iter(splits))
    for split in splits:
        own = [[str(photo) for s, photo in some if s == split] for some in groups]
        if repeated := [" = ".join(files[:3]) for files in own if files[1:]]:
            warnings.append(
                f"{split}: Duplicates and near copies make {len(repeated)} groups. All are used, "
                f"and each group stays on one side of a holdout: {listed(repeated, 3)}."
            )
        leaked = [
            f"{p} = {g[0][1]}" for g in groups for s, p in g if s == split != first == g[0][0]
        ]
        if leaked:
            total = sum(name == split for name, _ in photos)
            warnings.append(
                f"{split}: {len(leaked)} of {total} photos have a copy in {first}, so scores on "
                f"them are too high: {listed(leaked, 3)}."
            )


def check_groups(sources: Mapping[str, Source], warnings: list[str], summaries: list[str]) -> None:
    """Count the table's groups, and warn of those that the first split shares with another."""
    first: set[str] | None = None
    for split, source in sources.items():
        groups = {one.photo: source.groups.get(one.photo, "") for one in source.samples}
        if source.columns.group is None or not groups:
            continue
        names, column = set(groups.values()) - {""}, repr(source.columns.group)
        summaries.append(f"{split}: {len(names)} groups by {column}")
        if lone := [photo for photo, group in groups.items() if not group]:
            warnings.append(f"{split}: no {column}, so each is a group: {listed(lone)}.")
        if first is None:
            first = names
        elif shared := sorted(names & first):
            count = sum(group in first for group in groups.values())
            warnings.append(
                f"{split}: {count} of {len(groups)} photos share their {column} with "
                f"{next(iter(sources))}, so scores on them are too high: {listed(shared)}."
            )
