"""Reading a config file, and the `KEY=VALUE` options that change it."""

import ast
import difflib
import inspect
import re
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from mmengine.config import Config, DictAction
from mmengine.runner import Runner

from oacbm_mm.errors import DownloadError, UserError
from oacbm_mm.io.storage import PathLike
from oacbm_mm.shipped import config_path

# Top-level keys that mean something even where the file does not set them.
_RUNNER_KEYS = {
    *inspect.signature(Runner).parameters,
    "activation_checkpointing",
    "compile",
    "efficient_conv_bn_eval",
    "find_unused_parameters",
    "fit_photos",
    "model_wrapper_cfg",
    "partial_load",
    "sync_bn",
    "training_free",
}


def load_config(path: PathLike, options: Mapping[str, Any] | Sequence[str] | None = None) -> Config:
    """Read a config. It is Python, and is run: give only files that you trust.

    Args:
        path: A file, or a shipped config such as `oacbm_mm::oacbm_cub.py`.
        options: Changes, as `{"train_cfg.max_epochs": 2}` or `["train_cfg.max_epochs=2"]`.
    """
    file = config_path(str(path))
    if not file.is_file():
        raise UserError(f"No config file is at {path}. Give a .py file such as those in configs/.")
    try:
        cfg = Config.fromfile(file)
    except UserError:
        raise
    except Exception as error:  # The file is the user's program, and may raise anything.
        cause = textwrap.shorten(f"{type(error).__name__}: {error}", 400)
        raise UserError(f"{path} cannot be read as a config ({cause}). Correct it.") from error
    if isinstance(options, Mapping):
        for key, value in options.items():
            _set(cfg, key, value)
    else:
        for option in options or ():
            _set(cfg, *_parse(cfg, option))
    return cfg


def _parse(cfg: Config, option: str) -> tuple[str, Any]:
    key, equals, text = option.partition("=")
    if not (key and equals):
        raise UserError(f"--cfg-options got {option!r}. Write KEY=VALUE, with no space around =.")
    _check_top_level(cfg, key)
    # MMEngine's parser deletes every space and splits at every comma, which breaks paths.
    if text.startswith(("[", "(", "{", "'", '"')):
        with suppress(ValueError, SyntaxError, TypeError):
            return key, ast.literal_eval(text)
    elif "," not in text or isinstance(_get(cfg, key), str):
        return key, DictAction._parse_int_float_bool(text)
    try:
        return key, DictAction._parse_iterable(text)
    except AssertionError:
        raise UserError(f"--cfg-options {option}: the brackets do not pair up.") from None


def _check_top_level(cfg: Config, key: str) -> None:
    top, known = key.partition(".")[0], {*cfg, *_RUNNER_KEYS}
    if top not in known:
        near = difflib.get_close_matches(top, known, n=1)
        fix = f"Did you mean {near[0]}?" if near else "Give its full path, as in model.neck.width."
        raise UserError(f"--cfg-options {key}: {cfg.filename} has no key {top!r}. {fix}")


def _get(cfg: Config, key: str) -> Any:
    node: Any = cfg
    try:
        for name in key.split("."):
            node = node[int(name) if isinstance(node, list | tuple) else name]
    except (LookupError, TypeError, ValueError):
        return None
    return node


def _set(cfg: Config, key: str, value: Any) -> None:
    old = _get(cfg, key)
    if isinstance(old, int | float) and isinstance(value, str):
        kind = "True or False" if isinstance(old, bool) else "a number"
        raise UserError(f"--cfg-options {key}: found {value!r} in place of {old}. Give {kind}.")
    parent, _, last = key.rpartition(".")
    try:
        if last.isdigit() and isinstance(items := _get(cfg, parent), list):
            items[int(last)] = value  # MMEngine can only merge dicts into a list's items.
        else:
            cfg.merge_from_dict({key: value})
    except (AttributeError, LookupError, TypeError) as error:
        raise UserError(
            f"--cfg-options {key}: {cfg.filename} has no such place. "
            "Each name before a dot must be a dict, or the number of an item in a list."
        ) from error


@contextmanager
def plain_errors(cfg: Config) -> Iterator[None]:
    """Turn what a wrong config or bad data raises deep in the stack into a one-line UserError."""
    name = cfg.filename or "The config"
    try:
        yield
    except DownloadError as error:
        if (other := cfg.get("without_weights")) and re.search("LLM2CLIP|Llama", str(error)):
            raise UserError(f"{error} Or use {other}: the recipe on open towers.") from error
        raise
    except UserError as error:
        # A loader's worker sends its error back inside the text of a traceback.
        *traceback, message = str(error).split("\noacbm_mm.errors.UserError: ")
        if not traceback:
            raise
        raise UserError(message.strip()) from error
    except KeyError as error:
        if not (found := re.match(r"['\"](\S+) is not in the \S+::(.+?) registry", str(error))):
            raise
        raise UserError(
            f"{name}: no {found[2]} has the type {found[1]!r}. "
            "Check its spelling, and custom_imports."
        ) from error
    except TypeError as error:
        if not re.search(r"__init__\(\) (got an unexpected keyword|missing \d+ req)", str(error)):
            raise
        raise UserError(f"{name}: {error}. Correct the config or --cfg-options.") from error
