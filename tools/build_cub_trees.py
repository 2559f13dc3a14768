"""Derive the PartAttrCUB tree from CUB's class-level attribute table.

    python tools/build_cub_trees.py ATTRIBUTES CLASSES TABLE --out partattrcub.csv

With the defaults this gives the rows of `oacbm_mm::partattrcub`. docs/trees.md has
the rules.
"""

import argparse
import hashlib
import sys
from collections.abc import Iterable, Mapping, Sequence

from oacbm_mm.concepts import ConceptTree, Row
from oacbm_mm.concepts.cub import cub_wording, read_cub_table, species_name
from oacbm_mm.concepts.files import write_tree
from oacbm_mm.errors import UserError
from oacbm_mm.io.storage import PathLike

# A detail beyond a part's main colour needs this share of the votes, in percent.
DETAIL_PERCENT = 40.0
# Votes on the head's pattern spread over eleven values, so its winner needs fewer.
HEAD_MARK_PERCENT = 25.0

HEAD_MARKS = {
    "crested": "with a crest",
    "masked": "with a mask",
    "capped": "with a cap",
    "eyebrow": "with an eyebrow stripe",
    "eyering": "with an eye ring",
    "eyeline": "with a line through the eye",
    "malar": "with a cheek stripe",
    "spotted": "with spots",
    "striped": "with stripes",
}
WING_MARKS = {"spotted": "with spots", "striped": "with stripes"}
BEAK_LENGTHS = {
    "shorter_than_head": "short",
    "about_the_same_as_head": "medium-length",
    "longer_than_head": "long",
}


class Votes:
    """One species' percentages, by CUB attribute name."""

    def __init__(self, percent: Mapping[str, float], source: PathLike) -> None:
        self._percent = percent
        self._source = source

    def ranked(self, group: str) -> list[tuple[str, float]]:
        """Rank the group's values by percentage, highest first; ties keep the file's order."""
        prefix = f"has_{group}::"
        values = [
            (name.removeprefix(prefix), share)
            for name, share in self._percent.items()
            if name.startswith(prefix)
        ]
        if not values:
            raise UserError(f"{self._source} has no has_{group}. Use CUB's own attributes.txt.")
        return sorted(values, key=lambda value: -value[1])

    def top(self, group: str) -> str:
        return self.ranked(group)[0][0]

    def colours(self, group: str) -> str:
        """Name the main colour and a clear second, alphabetically so that species share them."""
        (first, _), *others = self.ranked(group)
        second = [name for name, share in others[:1] if share >= DETAIL_PERCENT]
        return " and ".join(sorted([first, *second]))

    def detail(self, group: str, wording: Mapping[str, str], needed: float) -> str:
        """Word the group's top value, or nothing if the vote is unclear."""
        name, share = self.ranked(group)[0]
        return wording.get(name, "") if share >= needed else ""


def beak_form(votes: Votes) -> str:
    shape = votes.top("bill_shape")
    if shape == "all-purpose":  # nothing that a photo shows, so the length stands in
        return BEAK_LENGTHS[votes.top("bill_length")]
    return "unusually shaped" if shape == "specialized" else cub_wording(shape)


def describe(votes: Votes) -> dict[str, str]:
    """Choose one attribute for each of the eight parts."""
    back, belly = votes.top("back_color"), votes.top("belly_color")
    nape, throat = votes.top("nape_color"), votes.top("throat_color")
    head_mark = votes.detail("head_pattern", HEAD_MARKS, HEAD_MARK_PERCENT)
    wing_mark = votes.detail("wing_pattern", WING_MARKS, DETAIL_PERCENT)
    attributes = {
        "body": back if back == belly else f"{back} above and {belly} below",
        "head": f"{votes.colours('crown_color')} {head_mark}",
        "neck": nape if nape == throat else f"{nape} behind and {throat} in front",
        "beak": f"{beak_form(votes)}, {votes.colours('bill_color')}",
        "tail": votes.colours("upper_tail_color"),
        "wing": f"{votes.colours('wing_color')} {wing_mark}",
        "leg": votes.colours("leg_color"),
        "eye": votes.colours("eye_color"),
    }
    return {part: attribute.strip() for part, attribute in attributes.items()}


def choose_unseen(folders: Iterable[str], seed: int) -> set[str]:
    """Draw a fifth of the species. A hash orders them, so no library version changes the draw."""
    order = sorted(folders, key=lambda name: hashlib.sha256(f"{seed}:{name}".encode()).digest())
    return set(order[: len(order) // 5])


def build_tree(
    attributes_txt: PathLike, classes_txt: PathLike, table_txt: PathLike, species: int, seed: int
) -> ConceptTree:
    """Build the eight-part tree of the first `species` classes."""
    names, table = read_cub_table(attributes_txt, classes_txt, table_txt)
    if not 1 <= species <= len(table):
        raise UserError(
            f"{classes_txt} has {len(table)} classes, but --species is {species}. "
            f"Give a number from 1 to {len(table)}."
        )
    folders = list(table)[:species]
    unseen = choose_unseen(folders, seed)
    rows = []
    for folder in folders:
        votes = Votes(dict(zip(names, table[folder], strict=True)), attributes_txt)
        split = "unseen" if folder in unseen else "seen"
        for part, attribute in describe(votes).items():
            rows.append(Row(species_name(folder), part, attribute, split=split, id=folder))
    return ConceptTree(rows, str(table_txt))


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description="Derive the PartAttrCUB tree from CUB's table.")
    parser.add_argument("attributes", help="CUB's attributes.txt")
    parser.add_argument("classes", help="CUB's classes.txt")
    parser.add_argument("table", help="CUB's class_attribute_labels_continuous.txt")
    parser.add_argument("--out", required=True, help="the tree file to write")
    parser.add_argument("--species", type=int, default=70, help="use the first N classes (70)")
    parser.add_argument("--seed", type=int, default=1, help="draws the unseen species (1)")
    args = parser.parse_args(argv)
    try:
        tree = build_tree(args.attributes, args.classes, args.table, args.species, args.seed)
        write_tree(tree, args.out)
    except UserError as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    print(
        f"{args.out}: {len(tree.objects)} species ({tree.unseen_objects.sum()} unseen), "
        f"{len(tree.concepts)} concepts ({tree.unseen.sum()} unseen)"
    )
    return 0


if __name__ == "__main__":
    sys.exit(main())
