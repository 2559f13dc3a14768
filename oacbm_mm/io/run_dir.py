"""Telling one run from another, and going on with a run that was stopped.

A run is known by its inputs. Where we name the folder, `run_id` goes into the name. Where the user
names it, `claim` records the inputs there, inside `occupied`. Either way, `once` skips the steps
that are done.
"""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from oacbm_mm.errors import UserError, listed
from oacbm_mm.io.outputs import Outputs, locked_folder
from oacbm_mm.io.storage import digest, write_json, write_text

FORMAT_VERSION = 3

RunRecord = dict[str, Any]
"""`run.json`: `format_version`, the digest of `config.py` as `config`, and `inputs` by name."""


def run_id(*inputs: Any, weights: bytes = b"") -> str:
    """Digest a run's inputs, which are plain data. Folders on users' disks are named by this."""
    return digest(json.dumps(inputs, sort_keys=True, default=repr), weights)[:10]


@contextmanager
def occupied(outputs: Outputs, working: Sequence[str]) -> Iterator[Outputs]:
    """Lock a run's folder, and guard its outputs, of which the first is its model.

    Args:
        working: Globs of the files that the run resumes from. None may be there before its claim.
    """
    with locked_folder(folder := outputs.folder), outputs.guard():
        if recorded_inputs(folder):  # The rest are checked when written, which mends a cut one.
            outputs.check(outputs.names[0])
        else:
            found = (file for pattern in ("config.py", *working) for file in folder.glob(pattern))
            ours = filter(outputs.is_current, outputs.names)  # Of a run whose record is gone.
            if taken := [*(file.relative_to(folder) for file in found), *ours]:
                raise UserError(f"{folder} already holds {listed(taken)}. Choose another --out.")
            outputs.check()
        yield outputs


def claim(folder: Path, config: str, inputs: dict[str, str], results: Sequence[str]) -> Path:
    """Write `run.json` and `config.py`, unless `folder` holds another run. Return the latter.

    Args:
        config: The text of `config.py`.
        inputs: A value or a digest for each name. A refusal names the first that differ.
        results: The names of the results in `folder`. While it has none, the inputs may change.
    """
    config_file, record_file = folder / "config.py", folder / "run.json"
    if record_file.exists():
        record = _read_record(record_file)
        written = config_file.read_bytes() if config_file.exists() else b""
        if written and digest(written) != record["config"]:
            raise UserError(
                f"{config_file} was edited. Run it with `oacbm train`, or choose another --out."
            )
        before = record["inputs"] if results else inputs
        if changed := [key for key in inputs | before if inputs.get(key) != before.get(key)]:
            raise UserError(
                f"{folder} holds another run, which differs in {listed(changed, 3)}. "
                "Choose another --out, or remove that folder."
            )
    config_file.unlink(missing_ok=True)  # A kill must not leave it beside another's digest.
    write_json(
        record_file, dict(format_version=FORMAT_VERSION, config=digest(config), inputs=inputs)
    )
    write_text(config_file, config)
    return config_file


def recorded_inputs(folder: Path) -> dict[str, str]:
    """Return the inputs of the run that claimed `folder`, if any has."""
    return _read_record(file)["inputs"] if (file := folder / "run.json").exists() else {}


def _read_record(file: Path) -> RunRecord:
    with suppress(ValueError, LookupError, TypeError):
        record = json.loads(file.read_bytes())
        if record["format_version"] == FORMAT_VERSION and {"config", "inputs"} <= {*record}:
            return record
    raise UserError(
        f"{file} is not from this release, which cannot go on with that run. Its checkpoints "
        "still open. Choose another --out."
    )


def once(file: Path, step: Callable[[], Any], is_done: Callable[[Any], bool]) -> Any:
    """Return the result saved in `file` if `is_done` accepts it. Else run `step` and save one."""
    with suppress(FileNotFoundError, ValueError, LookupError, TypeError):
        if is_done(saved := json.loads(file.read_bytes())):
            return saved
    write_json(file, result := step())
    return result
