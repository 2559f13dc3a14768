"""Where pretrained weights are, and what tells them from any others."""

import hashlib
import json
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from huggingface_hub import constants, hf_hub_download, snapshot_download, try_to_load_from_cache
from huggingface_hub.errors import GatedRepoError, HFValidationError, RemoteEntryNotFoundError

from oacbm_mm.errors import DownloadError, UserError, raise_if_shortage
from oacbm_mm.io.progress import progress
from oacbm_mm.io.storage import PathLike, cache_root, write_text

OPEN_CLIP = "open_clip:"
OPEN_CLIP_CONFIG = "open_clip_config.json"
OPEN_CLIP_TENSORS = (
    "open_clip_model.safetensors",
    "open_clip_pytorch_model.bin",
    "open_clip_pytorch_model.safetensors",
    "model.safetensors",
    "pytorch_model.bin",
)
_HASHED = (".safetensors", ".bin", ".pt", ".pth", ".json", ".model", ".txt")
_LARGE = 1 << 26
_VOCABULARIES = ("tokenizer.json", "tokenizer.model", "spiece.model", "merges.txt")
_TOKENIZER_FILES = (
    *_VOCABULARIES,
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "vocab.json",
)


@dataclass(frozen=True)
class Weights:
    """One pretrained checkpoint. A hub's files are fetched when they are first asked for.

    Attributes:
        name: The name or path, as given.
        revision: The hub's commit, or None for local weights.
        folder: The local folder, or the commit's snapshot in the Hugging Face cache.
        repo: The hub repository, or None for local weights.
        architecture: The name of a config that is built into open_clip, where one is used.
        tag: open_clip's name for these weights of that architecture, if any.
        filename: The one file of `folder` that holds the weights, where the name says so.
    """

    name: str
    revision: str | None
    folder: Path
    repo: str | None = None
    architecture: str = ""
    tag: str = ""
    filename: str = ""

    @cached_property
    def fingerprint(self) -> str:
        """A hub's name and commit, or a hash of the local files, wherever they lie."""
        if self.repo:
            return f"{self.name}@{self.revision}"
        if self.filename:
            return f"{self.architecture}@sha256:{_hash_file(self.folder / self.filename)}"
        files = sorted(path for path in self.folder.glob("[!.]*") if path.suffix in _HASHED)
        listing = [(path.name, _hash_file(path)) for path in files]
        return "sha256:" + hashlib.sha256(json.dumps(listing).encode()).hexdigest()

    @property
    def source(self) -> dict[str, str | None]:
        """What a checkpoint records of these weights."""
        local = {} if self.repo else {"digest": self.fingerprint}
        return {"name": self.name, "revision": self.revision, **local}

    def file(self, *choices: str) -> Path:
        """Find the first of these files on disk, or else download the first that the hub has."""
        for choice in choices:
            if (self.folder / choice).is_file():
                return self.folder / choice
        if self.repo:
            tensors = choices[0].endswith((".safetensors", ".bin"))
            if tensors and not constants.HF_HUB_OFFLINE:
                print(f"Downloading the weights of {self.repo}, once.", file=sys.stderr)
            path = _download(self.repo, self.revision, choices)
            if tensors:  # A stored vocabulary needs no tokenizer, but the next one may, offline.
                with suppress(UserError):
                    self.tokenizer_folder()
            return path
        raise _missing_file_error(self.name, choices)

    def read_json(self, filename: str) -> dict[str, Any]:
        path = self.file(filename)
        try:
            return json.loads(path.read_bytes())
        except ValueError as error:
            raise UserError(f"{path} is not JSON ({error}). Download or save it again.") from None

    def tensor_files(self) -> list[Path]:
        """Fetch the one file, or all shards, of a checkpoint in transformers' format."""
        path = self.file(
            "model.safetensors",
            "model.safetensors.index.json",
            "pytorch_model.bin",
            "pytorch_model.bin.index.json",
        )
        if path.suffix != ".json":
            return [path]
        shards = set(self.read_json(path.name)["weight_map"].values())
        return [self.file(shard) for shard in sorted(shards)]

    def tokenizer_folder(self) -> Path:
        """Fetch the tokenizer's files into `folder`, and return it."""
        ready = (self.folder / "tokenizer_config.json").is_file() and any(
            (self.folder / name).is_file() for name in _VOCABULARIES
        )
        if self.repo and not ready:
            with _downloading(self.repo):
                snapshot_download(
                    self.repo, revision=self.revision, allow_patterns=list(_TOKENIZER_FILES)
                )
        self.file(*_VOCABULARIES)
        return self.folder


def resolve(name: PathLike, revision: str | None = None) -> Weights:
    """Find a checkpoint. No model is loaded, and at most its small config file is downloaded.

    Args:
        name: A folder, `owner/name` on the Hugging Face hub, or `open_clip:` followed by
            `ARCHITECTURE/TAG`, `ARCHITECTURE/FILE`, `hf-hub:owner/name` or `local-dir:FOLDER`.
        revision: A hub commit, tag or branch. By default the cached `main`, else the hub's,
            else any commit in the cache.

    Returns:
        What `load_vision_tower` and `load_text_tower` take.
    """
    name = os.fspath(name)
    if not name.startswith(OPEN_CLIP):
        return locate(name, name, revision, "config.json")
    schema, _, place = name.removeprefix(OPEN_CLIP).partition(":")
    if schema == "local-dir" and not Path(place).expanduser().is_dir():
        raise UserError(f"{name}: there is no folder {place}. Check the path.")
    if schema in ("hf-hub", "local-dir"):
        return locate(name, place, revision, OPEN_CLIP_CONFIG)
    return _resolve_architecture(name, revision)


def _resolve_architecture(name: str, revision: str | None) -> Weights:
    import open_clip

    architecture, _, tag = name.removeprefix(OPEN_CLIP).partition("/")
    if architecture not in open_clip.list_models():
        raise UserError(
            f"{name}: open_clip has no architecture {architecture!r}. Write a name such as "
            "open_clip:ViT-B-16/laion2b_s34b_b88k; `open_clip.list_pretrained()` lists them."
        )
    if hub := open_clip.get_pretrained_cfg(architecture, tag).get("hf_hub"):
        repo, _, filename = hub.rpartition("/")
        tensors = [filename] if filename else OPEN_CLIP_TENSORS[:2]
        weights = locate(name, repo, revision, OPEN_CLIP_CONFIG, *tensors)
        return replace(weights, architecture=architecture, tag=tag, filename=filename)
    path = Path(tag).expanduser().absolute()
    if not path.is_file():
        tags = ", ".join(open_clip.list_pretrained_tags_by_model(architecture)) or "none"
        raise UserError(
            f"{name}: {tag!r} is neither a file nor a tag with weights on the hub. "
            f"Name a downloaded checkpoint file, or one of the tags of {architecture}: {tags}."
        )
    return Weights(name, None, path.parent, architecture=architecture, filename=path.name)


def locate(name: str, place: str, revision: str | None, *anchors: str) -> Weights:
    """Find the weights in `place`, a folder or repository with one of the files `anchors`."""
    path = Path(place).expanduser()
    if path.is_file():
        raise UserError(f"{place} is a file. Name the folder that holds it and its {anchors[0]}.")
    if path.is_dir():
        weights = Weights(name, None, path.resolve())
        weights.file(*anchors)
        return weights
    with _downloading(place):
        cached = [try_to_load_from_cache(place, anchor, revision=revision) for anchor in anchors]
    found = next((Path(hit) for hit in cached if isinstance(hit, str)), None)
    try:
        snapshot = (found or _download(place, revision, anchors)).parent
    except DownloadError:
        if revision or not (pinned := _cached_snapshot(place, anchors)):
            raise
        snapshot = pinned
    return Weights(name, snapshot.name, snapshot, place)


def _cached_snapshot(repo: str, anchors: Sequence[str]) -> Path | None:
    """Find the fullest, latest commit in the cache. One that was pinned leaves no `main` there."""
    snapshots = Path(constants.HF_HUB_CACHE, f"models--{repo.replace('/', '--')}", "snapshots")
    usable = (one for one in snapshots.glob("*") if any((one / name).is_file() for name in anchors))
    return max(usable, key=lambda one: (len(os.listdir(one)), one.stat().st_mtime), default=None)


def _download(repo: str, revision: str | None, choices: Sequence[str]) -> Path:
    for choice in choices:
        with _downloading(repo), suppress(RemoteEntryNotFoundError):
            return Path(hf_hub_download(repo, choice, revision=revision))
    raise _missing_file_error(repo, choices)


def _missing_file_error(name: str, choices: Sequence[str]) -> UserError:
    return UserError(
        f"{name} has no {' or '.join(choices)}. Name a complete checkpoint, as `hf download` or "
        "`save_pretrained` writes it. Weights in open_clip's format take the prefix "
        "open_clip:hf-hub: or open_clip:local-dir:."
    )


@contextmanager
def _downloading(repo: str) -> Iterator[None]:
    try:
        yield
    except HFValidationError:
        raise UserError(
            f"The weights {repo!r} are neither a folder nor a hub name such as "
            "google/siglip2-base-patch16-224. Check the path."
        ) from None
    except GatedRepoError:
        raise DownloadError(
            f"{repo} is gated. Accept its terms at https://huggingface.co/{repo}, "
            "run `hf auth login`, and try again."
        ) from None
    except Exception as error:  # The HTTP client's own errors share no base with the hub's.
        raise_if_shortage(error)
        if constants.HF_HUB_OFFLINE:
            raise DownloadError(
                f"{repo} is no folder here and is not in the cache {constants.HF_HUB_CACHE}, and "
                f"HF_HUB_OFFLINE forbids downloads. Unset it, or run `hf download {repo}` where "
                "the hub can be reached and copy that cache."
            ) from None
        cause = str(error).strip().partition("\n")[0]
        raise DownloadError(
            f"{repo} is no folder here and could not be downloaded ({cause}). Check the name, "
            f"revision and network; or run `hf download {repo} --local-dir FOLDER` where the hub "
            "can be reached, and name that folder."
        ) from None


def _hash_file(path: Path) -> str:
    """Compute a file's SHA-256. That of a large file is remembered until the file changes."""
    status = path.stat()
    large = status.st_size >= _LARGE
    state = repr((str(path.resolve()), status.st_size, status.st_mtime_ns, status.st_ctime_ns))
    memo = cache_root() / "hashes-v1" / hashlib.sha256(state.encode()).hexdigest()
    if large and memo.is_file():
        return memo.read_text()
    digest = hashlib.sha256()
    with path.open("rb") as stream:
        for _ in progress(range(0, status.st_size, 1 << 20), f"Hashing {path.name}", " MB"):
            digest.update(stream.read(1 << 20))
    if large:
        with suppress(OSError):  # A read-only cache costs only time.
            write_text(memo, digest.hexdigest())
    return digest.hexdigest()
