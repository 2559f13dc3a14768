"""Reading annotation files, within a size limit, into checked records."""

import json
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, TypeVar
from xml.etree import ElementTree

from pydantic import AfterValidator, BaseModel, ConfigDict, ValidationError

from oacbm_mm.concepts.text import decode, read_text
from oacbm_mm.errors import UserError

MAX_ANNOTATION_BYTES = 512 * 2**20

Model = TypeVar("Model", bound=BaseModel)


def _tidy(text: str) -> str:
    if name := " ".join(re.sub(r"[\x00-\x1f\x7f]", " ", text).split()):
        return name
    raise ValueError("a name cannot be empty")


# A name as someone typed it, on one line.
Label = Annotated[str, AfterValidator(_tidy)]


class Schema(BaseModel):
    """An entry of an annotation file. Keys that we do not use are ignored."""

    model_config = ConfigDict(allow_inf_nan=False, coerce_numbers_to_str=True)


def check_file(path: Path) -> None:
    if not path.is_file():
        raise UserError(f"{path} does not exist. Check the path, or unpack the data again.")
    if path.stat().st_size > MAX_ANNOTATION_BYTES:
        raise UserError(
            f"{path} has {path.stat().st_size // 2**20} MB, over the limit of "
            f"{MAX_ANNOTATION_BYTES // 2**20} MB for an annotation file. Export fewer photos."
        )


def read_json(path: Path) -> Any:
    check_file(path)
    try:
        return json.loads(path.read_bytes())
    except UnicodeDecodeError:
        raise UserError(
            f"{path} is not in the UTF-8 encoding. A tool on Windows may have used the local one, "
            "such as GBK or CP1252. Convert it, as with `iconv -f GBK -t UTF-8`."
        ) from None
    except (OSError, ValueError, RecursionError) as error:
        raise UserError(f"{path} cannot be read as JSON: {error}. Export it again.") from None


def json_format(content: Any) -> str:
    """Tell by its keys which format a JSON file is in, or "" if none."""
    if isinstance(content, list):
        keys = {key for task in content if isinstance(task, dict) for key in task}
        tasks = {"data", "annotations"} <= keys or keys & {"completions", "annotation_id"}
        return "label-studio" if tasks else ""
    keys = set(content) if isinstance(content, dict) else set()
    if "shapes" in keys:
        return "labelme"
    if {"images", "categories"} <= keys:
        return "coco" if content.get("annotations") else "coco without labels"
    return "table" if "data_list" in keys else ""


def read_xml(path: Path) -> ElementTree.Element:
    check_file(path)
    try:
        return ElementTree.parse(path).getroot()
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise UserError(
            f"{path} cannot be read as XML: {error}. Export it again, in the UTF-8 encoding."
        ) from None


def read_head(path: Path, size: int = 4096) -> str:
    """Read `size` bytes, to tell what kind of file it is. Its reader names any fault.

    A cut within a letter garbles all that are not ASCII. To look for names, use `read_preview`.
    """
    with suppress(OSError, UnicodeDecodeError), path.open("rb") as file:
        return decode(file.read(size))[0].replace("\0", "")
    return ""


def read_preview(path: Path) -> str:
    """Read a file's first lines, in the encoding of the whole file."""
    return read_head(path, MAX_ANNOTATION_BYTES)[:4096]


def read_lines(path: Path) -> list[tuple[int, str]]:
    """Read the lines that are not blank or a comment, each with its number."""
    lines = enumerate(map(str.strip, read_text(path, MAX_ANNOTATION_BYTES).split("\n")), 1)
    return [(number, line) for number, line in lines if line and not line.startswith("# ")]


def parse(model: type[Model], value: Any, path: Path | str, kind: str) -> Model:
    """Check `value`, the content of `path`, against `model`."""
    try:
        return model.model_validate(value)
    except ValidationError as error:
        # Of the forms that a value may take, the one that got furthest is the one meant.
        first = max(error.errors(), key=lambda entry: len(entry["loc"]))
        steps = [step for step in map(str, first["loc"]) if re.fullmatch(r"[^\W_]\w*", step)]
        where = ".".join(steps) or "the top level"
        raise UserError(
            f"{path} is not valid {kind}. At {where}: {first['msg']}. Mend it or export it again."
        ) from None


def read_table(path: Path, columns: Sequence[Callable[[str], Any]]) -> list[tuple[Any, ...]]:
    """Read rows of values between spaces, converted by `columns`. The last may hold spaces."""
    check_file(path)
    rows = []
    for number, line in enumerate(read_text(path, MAX_ANNOTATION_BYTES).split("\n"), 1):
        if cells := line.strip().split(maxsplit=len(columns) - 1):
            try:
                rows.append(tuple(kind(cell) for kind, cell in zip(columns, cells, strict=True)))
            except ValueError:
                kinds = ", ".join(kind.__name__ for kind in columns)
                raise UserError(
                    f"{path}, line {number}: found {line[:60]!r}, expected {kinds} between "
                    "spaces. Mend the line, or unpack the data again."
                ) from None
    return rows
