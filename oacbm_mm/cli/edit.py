"""`oacbm edit`."""

import argparse
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

from oacbm_mm.cli._device import add_device_argument
from oacbm_mm.cli._force import add_force_argument
from oacbm_mm.cli._heads import add_head_arguments, head_options
from oacbm_mm.cli._operating_point import add_point_arguments, sensitivities
from oacbm_mm.errors import UserError
from oacbm_mm.io.outputs import output_file, refuse_locked
from oacbm_mm.shipped import model_path
from oacbm_mm.structures.operating_point import checked_reject

if TYPE_CHECKING:
    from oacbm_mm.concepts.tree import ConceptTree
    from oacbm_mm.explain.inferencer import ConceptInferencer

HELP = "Change a model's classes, concepts or operating point, with no training."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("checkpoint", help="a .pth file, or a shipped model such as oacbm_mm::cub50")
    add("--out", metavar="FILE", help="write the edited model here")
    add("--save-tree", metavar="TREE", help="write its tree here, as CSV, YAML or JSON")
    add("--concepts", metavar="TREE", help="an edited tree, to take the place of the model's")
    add("--add-folders", metavar="DIR", help="add each folder of photos in DIR as a class")
    add("--add-class", metavar="NAME", help="add one class, from --has, --photos or both")
    add("--has", nargs="+", action="extend", metavar="CONCEPT", help='such as "wing: black"')
    add("--photos", nargs="+", action="extend", metavar="PHOTO", help="photos, or folders of them")
    many: dict[str, Any] = {"action": "append", "default": []}
    add("--rename", nargs=2, metavar=("OLD", "NEW"), help="rename a class or a concept", **many)
    add("--remove", metavar="NAME", help="remove a class or a concept", **many)
    add("--off", metavar="CONCEPT", help="let no class use this concept", **many)
    add("--on", metavar="CONCEPT", help="undo --off", **many)
    add_point_arguments(parser)
    add("--val", metavar="DATA", help="labelled photos to score before and after the edit")
    add_head_arguments(parser)
    add_device_argument(parser)
    add_force_argument(parser)


def run(args: argparse.Namespace) -> int:
    from oacbm_mm.concepts.files import read_tree, write_tree

    _check(args)
    tree, folders = args.concepts and read_tree(args.concepts), _folders(args.add_folders)

    from oacbm_mm.cli._costs import comparison, labelled, measure
    from oacbm_mm.explain.inferencer import ConceptInferencer

    with ExitStack() as stack:
        for file in filter(None, (args.out, args.save_tree)):
            refuse_locked(Path(file).parent)
            # A model that is edited in place is carried over, so nothing of it is lost.
            in_place = Path(file).resolve() == model_path(args.checkpoint).resolve()
            stack.enter_context(output_file(file, "edit", args.force or in_place))
        model = ConceptInferencer(
            args.checkpoint, device=args.device, options=head_options(args), cache=bool(args.val)
        )
        before, samples = model.tree, labelled(args.val)
        scores = measure(model, before, samples, rates=bool(args.sensitivity))
        _edit(model, tree, folders, args)
        print(_changes(before, model.tree))
        if args.out:
            after = measure(model, before, samples, rates=bool(scores.rates))
            print(comparison(scores, after, rejection=args.reject is not None))
            model.save(args.out)
            print(f"Written: {args.out}")
        if args.save_tree:
            write_tree(model.tree, args.save_tree)
            print(f"Written: {args.save_tree}")
    return 0


def _check(args: argparse.Namespace) -> None:
    from oacbm_mm.concepts.files import check_writable

    model_path(args.checkpoint)
    edits = args.concepts, args.add_folders, args.add_class, args.rename, args.remove
    point = sensitivities(args), args.reject
    checked_reject(args.reject)
    if not args.out and (any([*edits, args.off, args.on, *point]) or not args.save_tree):
        raise UserError("Give --out FILE for the edited model, or only --save-tree for its tree.")
    if args.out and not args.out.lower().endswith(".pth"):
        raise UserError(f"{args.out} cannot hold a model. Name a file that ends in .pth.")
    if (args.add_class is None) != (not args.has and not args.photos):
        raise UserError("--add-class NAME goes with --has, --photos or both. Give those too.")
    if args.save_tree:
        check_writable(args.save_tree)


def _folders(root: str | None) -> dict[str, list[str]]:
    """Read class folders as each class's photos."""
    from oacbm_mm.concepts.names import UNNAMED
    from oacbm_mm.datasets.grouping import group_by
    from oacbm_mm.datasets.layouts import read_source

    if root is None:
        return {}
    source = read_source(root, format="folders")
    if source.objects == (UNNAMED,):
        raise UserError(f"{root} has no class folders. For one class, use --add-class --photos.")
    for note in source.notes:
        print(f"note: {note}")
    return group_by((sample.object, str(sample.photo)) for sample in source.samples)


def _edit(
    model: "ConceptInferencer",
    tree: "ConceptTree | None",
    folders: dict[str, list[str]],
    args: argparse.Namespace,
) -> None:
    """Apply the edits in the order that docs/own-data.md gives."""
    from oacbm_mm.concepts.cub import species_name
    from oacbm_mm.datasets.matching import match_objects

    if tree:
        matches = zip(list(folders), match_objects(list(folders), tree), strict=True)
        model.edit(tree, {name: folders.pop(name) for name, key in matches if key})
    for name in args.remove:
        model.remove(name)
    for old, new in args.rename:
        model.rename(old, new)
    for name, photos in folders.items():
        print(f"Adding {species_name(name)} from {len(photos)} photos.", flush=True)
        model.add_class(species_name(name), photos=photos)
    if args.add_class is not None:
        model.add_class(args.add_class, args.has or (), args.photos)
    for name in args.off:
        model.switch_off(name)
    for name in args.on:
        model.switch_on(name)
    if args.sensitivity:
        model.set_sensitivity(sensitivities(args))
    if args.reject is not None:
        model.set_reject(args.reject)


def _changes(before: "ConceptTree", after: "ConceptTree") -> str:
    from oacbm_mm.explain.explanation import some_of

    lines = []
    for kind, old, new in (
        ("classes", before.objects, after.objects),
        ("concepts", *([one.name for one in tree.concepts] for tree in (before, after))),
    ):
        for word, names, others in (("New", new, set(old)), ("Gone", old, set(new))):
            if changed := [name for name in names if name not in others]:
                lines.append(f"{word} {kind}: {some_of(changed, '; ')}.")
    total = f"The model has {len(after.objects)} classes and {len(after.concepts)} concepts."
    return "\n".join([*lines, total])
