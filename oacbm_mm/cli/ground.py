"""`oacbm ground`."""

import argparse

from oacbm_mm.cli._explain import add_photo_arguments, claimed, load_inferencer
from oacbm_mm.cli._heads import add_head_arguments, head_options
from oacbm_mm.shipped import GROUNDER

HELP = "Map concepts on photos: those of a tree, or ones typed on the spot."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_photo_arguments(parser, GROUNDER)
    add_head_arguments(parser, sparse=False)
    parser.add_argument(
        "--concept",
        action="append",
        default=[],
        metavar="TEXT",
        help='a concept such as "head: rounded", or a part alone; may be repeated',
    )


def run(args: argparse.Namespace) -> int:
    from oacbm_mm.explain.vocabularies import as_tree, typed_tree

    tree = None if args.concepts is None else as_tree(args.concepts)
    typed = typed_tree(args.concept, base=tree) if args.concept else None

    with claimed(args) as photos:
        inferencer = load_inferencer(args, tree, head_options(args))
        if typed is not None:  # Again, now that the model's own spellings are known.
            inferencer.tree = typed_tree(args.concept, inferencer.model.grounder.saved_tree, tree)

        from oacbm_mm.cli._report import report

        return report(inferencer, photos, args, classify=False)
