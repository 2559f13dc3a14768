"""The photos that are taught on: their pixels, their features, and those that cannot be read."""

import io
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

import torch
from mmengine.config import Config
from torch import Tensor

from oacbm_mm.concepts.tree import ConceptTree
from oacbm_mm.datasets.base import ConceptDataset, Record
from oacbm_mm.datasets.layouts.moves import photo_keys
from oacbm_mm.datasets.layouts.source import Source
from oacbm_mm.datasets.transforms import LoadPhoto
from oacbm_mm.errors import UserError
from oacbm_mm.io.frames import Size
from oacbm_mm.io.photos import read_frame, read_photo, resize_photo
from oacbm_mm.models.base_grounder import BaseGrounder

_KEPT_PIXELS, _KEPT_FEATURES = 1000, 300  # Of photos, in memory. Features are on disk too.


class Photos:
    """The samples of `source`, by number. Any thread may read them.

    Attributes:
        keys: Each one's name in a file of answers.
        encoded: The numbers of those whose features are in the cache.
        problems: Why a photo cannot be read, by its number.
    """

    def __init__(self, source: Source, cfg: Config, grounder: BaseGrounder) -> None:
        self.source, self.grounder = source, grounder
        self.keys = photo_keys(source)
        self.numbers = {sample.name: number for number, sample in enumerate(source.samples)}
        self.encoded: set[int] = set()
        self.problems: dict[int, str] = {}
        self.pipeline = cfg.train_dataloader.dataset.pipeline
        load, _, resize, _ = self.pipeline
        self._load, self._size = LoadPhoto(load.max_side, load.get("value_range")), resize.size
        self.loaded = lru_cache(_KEPT_PIXELS)(self._loaded)
        self.frozen = lru_cache(_KEPT_FEATURES)(self._frozen)

    def __len__(self) -> int:
        return len(self.keys)

    def _path(self, number: int) -> str:
        if not 0 <= number < len(self):
            raise UserError(f"There is no photo {number}. Reload the page.")
        return str(self.source.samples[number].photo)

    def size(self, number: int) -> Size:
        return read_frame(self._path(number)).size

    def jpeg(self, number: int, side: int) -> bytes:
        """Encode the upright photo afresh, so that nothing else of its file is passed on."""
        photo = read_photo(self._path(number), side, self._load.value_range)
        photo.image.save(buffer := io.BytesIO(), "JPEG", quality=88)
        return buffer.getvalue()

    def _loaded(self, number: int) -> Record:
        """Give what the pipeline makes of the pixels, which it then takes as they are."""
        results = self._load.transform({"img_path": self._path(number)})
        return {**results, "img": resize_photo(results["img"], self._size)}

    def inputs(self, numbers: Sequence[int]) -> Tensor:
        """(B, 3, H, W) RGB in 0..255, on the model's device."""
        bgr = torch.stack([torch.from_numpy(self.loaded(number)["img"]) for number in numbers])
        rgb = bgr.flip(-1).movedim(-1, 1).contiguous().float()
        return rgb.to(next(self.grounder.buffers()).device)

    @torch.no_grad()
    def _frozen(self, number: int) -> Tensor:
        """(D + G, h, w) as in `ImageFeatures`, in half precision and on the CPU."""
        return self.grounder.encode(self.inputs([number])).frozen[0].half().cpu()

    def encode(self, number: int) -> None:
        """Put a photo's features in the cache, or note why it cannot be read."""
        try:
            self.frozen(number)
            self.encoded.add(number)
        except UserError as error:
            self.problems[number] = str(error)

    def dataset(self, source: Source, tree: ConceptTree, **settings: Any) -> ConceptDataset:
        """Make what `UserDataset` would of these labelled samples, from the encoded photos."""

        def preload(results: Record) -> Record:
            return {**results, **self.loaded(self.numbers[results["name"]])}

        samples = [one for one in source.samples if self.numbers[one.name] in self.encoded]
        steps: list[Record | Callable[..., Any]] = [preload, *self.pipeline[1:]]
        return _ReadAlready(replace(source, samples=samples), tree, steps, **settings)


class _ReadAlready(ConceptDataset):
    _finds_copies = True

    def __init__(self, source: Source, tree: ConceptTree, pipeline: Any, **settings: Any) -> None:
        self.source = replace(source, notes=[])
        super().__init__(source.path, None, tree, pipeline, **settings)

    def read_source(self, tree: ConceptTree | None) -> Source:
        return self.source

    def _check_photos(self) -> None:
        """Each photo was decoded as it was encoded."""
