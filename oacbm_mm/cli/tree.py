"""`oacbm tree show` and `oacbm tree draft`."""

import argparse
import json
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from oacbm_mm.concepts import ConceptTree, Row, read_tree, write_template, write_tree
from oacbm_mm.concepts.files import check_writable
from oacbm_mm.concepts.lint import lint
from oacbm_mm.concepts.names import distinct_ids
from oacbm_mm.concepts.tree import WHOLE
from oacbm_mm.errors import UserError
from oacbm_mm.io.outputs import output_file

from ._force import add_force_argument
from ._llm import add_llm_arguments, llm_from_args, positive

if TYPE_CHECKING:
    from oacbm_mm.concepts.draft import LLM
    from oacbm_mm.concepts.draft.sources import Subject

HELP = "Show and check a concept tree, or draft one with a language model."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", metavar="ACTION", required=True)
    summary = "Print a tree, and warn of its weak spots on stderr."
    show = actions.add_parser("show", help=summary, description=summary)
    show.add_argument("file", metavar="FILE", help="a tree, a list of phrases, or oacbm_mm::NAME")
    show.add_argument("--json", action="store_true", help="print the rows as JSON")
    show.add_argument("--out", type=Path, help="also save it as this .csv, .yaml or .json file")
    add_force_argument(show)
    summary = "Ask a language model for the parts and attributes of some objects."
    _add_draft_arguments(actions.add_parser("draft", help=summary, description=summary))


def _add_draft_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("objects").add_mutually_exclusive_group().add_argument
    add("--objects", nargs="+", metavar="NAME", help="the names themselves")
    add("--names", type=Path, metavar="FILE", help="one name a line, synsets, or a table")
    add("--folders", type=Path, metavar="DIR", help="a folder with one subfolder a class")
    add("--tree", metavar="FILE", help="a tree whose objects, parts, ids and splits are kept")
    add("--phrases", metavar="FILE", help="a concept list to split into parts and attributes")
    add("--imagenet", action="store_true", help="the 1,000 ImageNet classes")
    add = parser.add_argument
    add("--coco", type=Path, metavar="DATA", help="take the parts that it labels, in any format")
    add("--out", type=Path, required=True, help="the .csv, .yaml or .json file to write")
    add("--force", action="store_true", help="replace that file if it exists")
    add("--template", action="store_true", help="ask no model, and write a file to fill in")
    add("--per-part", type=positive, metavar="N", help="attributes a part (1 if labelled, else 2)")
    add("--encoder", metavar="MODEL", help="SemHash's encoder (all-MiniLM-L6-v2), or 'none'")
    add("--threshold", type=float, default=0.9, help="similarity at which it merges (0.9)")
    add("--attempts", type=positive, default=3, metavar="N", help="tries for each question (3)")
    add("--cache", type=Path, metavar="DIR", help="for replies (drafts/ in $OACBM_CACHE)")
    add("--replay", action="store_true", help="use cached replies only")
    add_llm_arguments(parser)


def run(args: argparse.Namespace) -> int:
    return _show(args) if args.action == "show" else _draft(args)


def _show(args: argparse.Namespace) -> int:
    tree = read_tree(args.file)
    if args.out:
        check_writable(args.out)
        with output_file(args.out, "tree", args.force):
            write_tree(tree, args.out)
    if args.json:
        rows = ({"object": r.object, "part": r.part, "attribute": r.attribute} for r in tree.rows)
        print("[", ",\n".join(map(json.dumps, rows)), "]", sep="\n")
    else:
        print(*_outline(tree), "", _summary(tree), sep="\n")
    _warn(tree)
    return 0


def _outline(tree: ConceptTree) -> Iterator[str]:
    by_object: dict[str, list[Row]] = {}
    for row in tree.rows:
        by_object.setdefault(row.object_id, []).append(row)
    for rows in by_object.values():
        first = rows[0]
        split = first.split if first.object and first.split != "seen" else ""
        yield _noted(first.object or "(no object)", first.id, split)
        for row in rows:
            weight = "" if row.weight == 1 else f"weight {row.weight:g}"
            facet = f"{row.facet} = {row.value}" if row.value else row.facet
            if row.part or len(rows) == 1:
                yield "  " + _noted(row.concept.name or "(none of the parts)", facet, weight)


def _noted(text: str, *notes: str) -> str:
    return f"{text}  [{', '.join(filter(None, notes))}]" if any(notes) else text


def _summary(tree: ConceptTree) -> str:
    counts = (
        ("Objects", len(tree.objects), tree.unseen_objects.sum()),
        ("Parts", len(tree.parts), 0),
        ("Concepts", len(tree.concepts), tree.unseen.sum()),
    )
    return " ".join(
        f"{what}: {count:,}" + (f" ({unseen:,} unseen)." if unseen else ".")
        for what, count, unseen in counts
    )


def _warn(tree: ConceptTree) -> None:
    for warning in lint(tree):
        print(f"warning: {warning}", file=sys.stderr)


def _draft(args: argparse.Namespace) -> int:
    from oacbm_mm.concepts.draft import draft_tree, leftovers

    check_writable(args.out)
    if args.out.exists() and not args.force:
        raise UserError(f"{args.out} exists. Choose another --out, or add --force to replace it.")
    if args.phrases:
        return _split(args)
    subjects, unclaimed = _subjects(args)
    names = [subject.name for subject in subjects]
    ids = distinct_ids(names, [subject.id for subject in subjects])
    parts = {key or s.name: s.parts for key, s in zip(ids, subjects, strict=True) if s.parts}
    if args.template:
        args.out.unlink(missing_ok=True)
        write_template(names, args.out, parts, ids=ids)
        print(f"Wrote {args.out}. Replace each <fill in>, then check it with `oacbm tree show`.")
        return _list_left_over(unclaimed)
    skipped: list[str] = []
    tree = draft_tree(
        names, _llm(args), parts, ids=ids, skipped=skipped, **_options(args, subjects)
    )
    return max(_save(tree, args.out, skipped), _list_left_over([*leftovers(tree), *unclaimed]))


def _split(args: argparse.Namespace) -> int:
    from oacbm_mm.concepts.draft.asking import Asker
    from oacbm_mm.concepts.draft.splitting import split_phrases

    if args.coco or args.template or args.per_part:
        raise UserError("--phrases only splits. Leave out --coco, --template and --per-part.")
    tree = read_tree(args.phrases)
    asker = Asker(_llm(args), args.cache, args.attempts, args.replay)
    return _save(split_phrases(tree, asker), args.out, asker.skipped)


def _llm(args: argparse.Namespace) -> "LLM":
    if (llm := llm_from_args(args)) is None:
        by_hand = "" if args.phrases else "; or add --template to write the tree yourself"
        raise UserError(
            "No language model is configured. Give --llm-url and --llm-model, or --llm-local"
            f"{by_hand}."
        )
    return llm


def _save(tree: ConceptTree, out: Path, skipped: Sequence[str]) -> int:
    write_tree(tree, out)
    _warn(tree)
    print(f"Wrote {out}. {_summary(tree)} It is model-labelled: read it before you train.")
    if skipped:
        print(
            f"Steps skipped for want of a usable reply: {len(skipped)}, such as {skipped[0]}. "
            "Run this again with --force to ask only those.",
            file=sys.stderr,
        )
    return 1 if skipped else 0


def _options(args: argparse.Namespace, subjects: Sequence["Subject"]) -> dict[str, Any]:
    if not 0 < args.threshold <= 1:
        raise UserError(f"--threshold is {args.threshold}. Give a similarity above 0, up to 1.")
    names = ("per_part", "threshold", "attempts", "cache", "replay")
    options = {name: getattr(args, name) for name in names}
    if args.encoder:
        options["encoder"] = None if args.encoder.lower() == "none" else args.encoder
    options["splits"] = [subject.split for subject in subjects]
    options["descriptions"] = [subject.description or subject.name for subject in subjects]
    return options


def _subjects(args: argparse.Namespace) -> tuple[list["Subject"], list[tuple[str, str]]]:
    from oacbm_mm.concepts.draft import sources
    from oacbm_mm.datasets.vocabulary import class_names, labelled_parts

    if args.names:
        subjects = sources.from_names_file(args.names)
    elif args.folders:
        subjects = sources.from_folders(class_names(args.folders), args.folders)
    elif args.tree:
        subjects = sources.from_tree(tree := read_tree(args.tree))
        if tree.parts == (WHOLE,):
            print("warning: --tree drafts anew. To split a list, use --phrases.", file=sys.stderr)
    elif args.imagenet:
        subjects = sources.from_imagenet()
    elif args.objects or args.coco:
        subjects = sources.from_words(args.objects or [])
    else:
        raise UserError("Name the objects: --objects, --names, --folders, --tree or --imagenet.")
    if not args.coco:
        return subjects, []
    return sources.with_parts(subjects, *labelled_parts(args.coco), args.coco)


def _list_left_over(pairs: Sequence[tuple[str, str]]) -> int:
    if pairs:
        print("These parts are left without a concept. Give each an attribute:", file=sys.stderr)
    for owner, part in pairs:
        print(f"  {owner or '(no object)'}: {part}", file=sys.stderr)
    return 1 if pairs else 0
