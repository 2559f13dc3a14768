"""What the tests that build and install the package share."""

import os
import shutil
import subprocess
from pathlib import Path

ROOT = Path(__file__).parents[1]


def run(*command, cwd, **env):
    return subprocess.check_output(command, cwd=cwd, env=os.environ | env, text=True)


def copy_checkout(copy):
    """A repository of the working tree as it stands, so that no build touches the checkout."""
    generated = shutil.ignore_patterns("__pycache__", ".mim")
    for folder in ("oacbm_mm", "configs", "tools", "LICENSES"):
        shutil.copytree(ROOT / folder, copy / folder, ignore=generated)
    for path in ROOT.iterdir():
        if path.is_file() and path.name != ".git":
            shutil.copy(path, copy)
    run("git", "init", "-q", cwd=copy)
    run("git", "add", ".", cwd=copy)
    run("git", "-c", "user.name=t", "-c", "user.email=t@example.org", "commit", "-qm.", cwd=copy)
    return copy
