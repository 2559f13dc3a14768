"""Whether an output folder is free, holds this very run to resume, or holds another."""

import hashlib
import json
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from mmengine.config import Config
from mmengine.registry import MODELS

from oacbm_mm.concepts import ConceptTree
from oacbm_mm.datasets.layouts import Source
from oacbm_mm.datasets.layouts.source import listed
from oacbm_mm.engine import runs
from oacbm_mm.engine.building import build_quietly
from oacbm_mm.errors import UserError
from oacbm_mm.fitting import recipe
from oacbm_mm.fitting.recipe import Options, Settings
from oacbm_mm.io.photos import read_frame
from oacbm_mm.io.progress import progress
from oacbm_mm.io.storage import PathLike, write_json, write_text
from oacbm_mm.models.checkpoints import read_checkpoint

FORMAT_VERSION = 1
_RESULTS = ("model.pth", "metrics.json", "report.html", "training/last_checkpoint")


def absolute(path: PathLike) -> Path:
    """Links are kept: a COCO file's photos lie beside the link, not beside its target."""
    return Path(os.path.abspath(Path(path).expanduser()))


def has_results(out: Path) -> bool:
    return any((out / name).exists() for name in _RESULTS)


def claim(
    out: Path, settings: Settings, options: Options, tree: ConceptTree, sources: Sequence[Source]
) -> Config:
    """Write `config.py` in `out` and return it, unless the folder holds another run's results."""
    text, cfg = recipe.compose(settings, options)
    inputs = dict(_flat(cfg.to_dict()))
    inputs |= {"the tree": _digest(repr(tree.rows).encode()), "the data": _data_digest(sources)}
    if cfg.get("load_from"):
        inputs["the starting weights"] = _checked_start(cfg)
    file, record = out / "config.py", out / "run.json"
    earlier = _read_record(record)
    if not earlier and (taken := [n for n in (*_RESULTS, file.name) if (out / n).exists()]):
        raise UserError(f"{out} already holds {listed(taken)}. Choose another --out.")
    if file.exists() and _digest(file.read_bytes()) != earlier["config"]:
        raise UserError(f"{file} was edited. Run it with `oacbm train`, or choose another --out.")
    before = earlier["inputs"] if has_results(out) else inputs
    if changed := [key for key in inputs | before if inputs.get(key) != before.get(key)]:
        raise UserError(
            f"{out} holds another run, which differs in {listed(changed[::-1], 3)}. "
            "Choose another --out, or remove that folder."
        )
    file.unlink(missing_ok=True)
    config = _digest(text.encode())
    write_json(record, {"format_version": FORMAT_VERSION, "config": config, "inputs": inputs})
    write_text(file, text)
    return runs.load_config(file)


def _read_record(file: Path) -> dict[str, Any]:
    if not file.exists():
        return {}
    try:
        record = json.loads(file.read_bytes())
        if record["format_version"] == FORMAT_VERSION and {"config", "inputs"} <= record.keys():
            return record
    except (ValueError, LookupError, TypeError):
        pass
    raise UserError(f"{file} is not from this release's fit or demo. Choose another --out.")


def _flat(settings: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for key, value in settings.items():
        if isinstance(value, Mapping):
            yield from _flat(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", ascii(value)


def _digest(*parts: bytes) -> str:
    return hashlib.sha256(b"".join(hashlib.sha256(part).digest() for part in parts)).hexdigest()


def _data_digest(sources: Sequence[Source]) -> str:
    """Changes with any photo or label, and not with the files' dates."""
    digests = []
    for source in sources:
        digests.append(ascii(source.parts))
        for one in progress(source.samples, f"Reading {source.path}"):
            maps = one.regions.draw(read_frame(one.photo)) if one.regions else ()
            arrays = (array.tobytes() for array in (*maps, one.attributes) if array is not None)
            words = ascii((one.name, one.object, one.points, one.box)).encode()
            digests.append(_digest(words, one.photo.read_bytes(), *arrays))
    return _digest("".join(digests).encode())


def _checked_start(cfg: Config) -> str:
    """The digest of `load_from`. A partial load would pass over a grounder that does not fit."""
    weights = read_checkpoint(cfg.load_from)["state_dict"]
    model = build_quietly(MODELS, cfg, cfg.model)
    try:
        missing = model.load_state_dict(dict(weights), strict=False).missing_keys
        faults = [key for key in missing if key.startswith("grounder.") and "attributes" not in key]
    except RuntimeError as error:
        faults = [str(error).splitlines()[1].strip().partition(":")[0]]
    if faults:
        raise UserError(
            f"The grounder of {cfg.load_from} does not fit this model ({listed(faults, 2)}). "
            "Give its sizes with --cfg-options, or leave out --start-from."
        )
    return _digest(*(tensor.double().numpy().tobytes() for tensor in weights.values()))
