"""Imports point down the list in docs/api.md, never up."""

import ast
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
            yield from (f"{node.module}.{one.name}".split(".")[1] for one in node.names)


def test_no_package_imports_one_above_it():
    files = [(file.relative_to(PACKAGE), file) for file in PACKAGE.glob("*/**/*.py")]
    upward = [
        f"{name} imports {package}"
        for name, file in files
        for package in imported(file)
        if name.parts[0] != ".mim" and RANK.get(package, len(RANK)) < RANK[name.parts[0]]
    ]
    assert files and not upward
