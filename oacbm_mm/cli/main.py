"""Finds the subcommands, runs one, and turns a user's mistake into one line and exit status 2."""

import argparse
import gc
import pkgutil
import sys
from collections.abc import Sequence
from importlib import import_module

from oacbm_mm import __version__, cli
from oacbm_mm.cli._console import console
from oacbm_mm.errors import UserError, causes, shortage


def _commands() -> list[str]:
    names = (module.name for module in pkgutil.iter_modules(cli.__path__))
    return sorted(name for name in names if name != "main" and not name.startswith("_"))


def _parser(commands: Sequence[str]) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="oacbm", description="Object-Aware Concept Bottleneck Models."
    )
    parser.add_argument("--version", action="version", version=f"oacbm {__version__}")
    subparsers = parser.add_subparsers(dest="_command", metavar="COMMAND", required=True)
    for name in commands:
        module = import_module(f"{cli.__name__}.{name}")
        module.add_arguments(subparsers.add_parser(name, help=module.HELP, description=module.HELP))
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command. Returns 0 on success, 1 if some inputs failed, 2 for a user's mistake."""
    words = list(sys.argv[1:] if argv is None else argv)
    commands = _commands()
    chosen = [name for name in words[:1] if name in commands]
    try:
        with console():
            args = _parser(chosen or commands).parse_args(words)
            return import_module(f"{cli.__name__}.{args._command}").run(args)
    except KeyboardInterrupt:
        message, status = "interrupted", 130
    except Exception as error:
        if not (cause := _cause(error)):
            raise
        message, status = f"error: {cause}", 2
    finally:
        if argv is not None:  # The caller's process goes on, after any `memory.loading`.
            gc.unfreeze()
    with console():
        print(f"oacbm: {message}", file=sys.stderr)
    return status


def _cause(error: Exception) -> str | None:
    """Word an error that the user can mend. Any other is a bug, and keeps its traceback."""
    if message := shortage(error):  # First, for a reader may have blamed its file.
        return message
    if isinstance(error, OSError) and error.strerror:
        file = error.filename2 or error.filename
        return f"{file}: {error.strerror}." if file else f"{error.strerror}."
    if not isinstance(error, UserError):
        return None
    if "HF_HUB_OFFLINE" not in str(error) and _hub_was_offline(error):
        return f"{error} HF_HUB_OFFLINE is set, and forbids downloads: unset it."
    return str(error)


def _hub_was_offline(error: Exception) -> bool:
    hub = sys.modules.get("huggingface_hub.constants")
    missed = any(type(one).__name__ == "LocalEntryNotFoundError" for one in causes(error))
    return missed and bool(hub and hub.HF_HUB_OFFLINE)


if __name__ == "__main__":
    sys.exit(main())
