"""Imports point down the list in docs/api.md, never up, and never in a cycle."""

import ast
from graphlib import TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

PACKAGE = Path(__file__).parents[1] / "oacbm_mm"
LEVELS = (
    "cli apis experiments teaching fitting explain evaluation engine "
    "models datasets towers layers structures concepts io"
)
RANK = {name: rank for rank, name in enumerate(LEVELS.split())}


def imported(file):
    for node in ast.walk(ast.parse(file.read_bytes())):
        if isinstance(node, ast.ImportFrom) and (node.module or "").startswith("oacbm_mm"):
            yield from (f"{node.module}.{alias.name}".split(".")[1] for alias in node.names)


def test_no_package_imports_one_above_it():
    files = [(file.relative_to(PACKAGE), file) for file in PACKAGE.glob("*/**/*.py")]
    upward = [
        f"{name} imports {package}"
        for name, file in files
        for package in imported(file)
        if name.parts[0] != ".mim" and RANK.get(package, len(RANK)) < RANK[name.parts[0]]
    ]
    assert files and not upward


def module_name(file):
    return ".".join(file.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(
        ".__init__"
    )


def imported_modules(file, modules):
    """Every import counts, also one within a function or under TYPE_CHECKING."""
    package = ".".join(file.relative_to(PACKAGE.parent).parent.parts)
    for node in ast.walk(ast.parse(file.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = resolve_name("." * node.level + (node.module or ""), package)
            names = (f"{base}.{alias.name}" for alias in node.names)
            yield from (name if name in modules else base for name in names)


def test_no_modules_import_each_other_in_a_cycle():
    files = {module_name(file): file for file in PACKAGE.rglob("*.py") if ".mim" not in file.parts}
    graph = {name: set(imported_modules(file, files)) for name, file in files.items()}
    assert "oacbm_mm.concepts.tree" in graph["oacbm_mm.concepts.files"]
    TopologicalSorter(graph).prepare()  # Its CycleError lists the modules.
