"""Photos in, explanations out."""

from collections.abc import Iterable, Iterator, Mapping, Sized
from itertools import islice
from typing import Any

import torch
from torch import Tensor
from tqdm import tqdm

from oacbm_mm import shipped
from oacbm_mm.concepts.tree import ConceptTree
from oacbm_mm.errors import UserError
from oacbm_mm.inference.explainer import Explainer
from oacbm_mm.inference.inputs import Inputs, Picture, Source, named_sources, read_picture
from oacbm_mm.inference.regions import Box, Mask, mask_cover, unit_box, upright_mask
from oacbm_mm.inference.vocabularies import Concepts, as_tree, check_has_objects
from oacbm_mm.io.storage import PathLike
from oacbm_mm.layers.losses import box_cover
from oacbm_mm.models.base import ConceptModel
from oacbm_mm.structures.explanation import Explanation
from oacbm_mm.structures.rule import find_concept

_BATCH_PHOTOS = 4
_BATCH_MAPS = 128


class ConceptInferencer:
    """Explains photos with a segmentor's or a classifier's checkpoint.

    Args:
        model: A checkpoint's path, or a shipped model. By default `oacbm_mm::cub50`.
        concepts: The vocabulary for calls that name none: a tree, a tree's file, or a list of
            `part: attribute` strings. By default the model's own.
        device: By default a GPU, if there is one.
        options: Changes to the model's config. `head.readout` and `head.concepts_per_class`
            choose among the heads that the checkpoint holds.
        fast: Run the towers on the CPU in int8, and decode large JPEGs at a reduced size.

    Attributes:
        tree: The vocabulary for calls that name none.
    """

    def __init__(
        self,
        model: PathLike | None = None,
        concepts: Concepts | None = None,
        device: str | torch.device | None = None,
        options: Mapping[str, Any] | None = None,
        fast: bool = False,
    ) -> None:
        self._fast, options = fast, dict(options or {})
        if fast:
            options["grounder.backbone.fast"], device = True, device or "cpu"
        name = shipped.CLASSIFIER if model is None else model
        self._explainer = Explainer(name, device, options)
        own = self.model.grounder.trained_tree
        self.tree = self.model.tree if concepts is None else as_tree(concepts, own)

    @property
    def model(self) -> ConceptModel:
        return self._explainer.model

    def __call__(self, inputs: Inputs, concepts: Concepts | None = None) -> list[Explanation]:
        """Explain a path, a folder, a PIL image, an RGB array, or a list of them."""
        return list(self.stream(inputs, concepts))

    def stream(
        self,
        inputs: Inputs,
        concepts: Concepts | None = None,
        failures: list[tuple[str, str]] | None = None,
        classify: bool = True,
    ) -> Iterator[Explanation]:
        """Explain photos in order, a few at a time, with a progress bar once it takes long.

        Args:
            failures: Receives (photo, message) for each photo that cannot be read, and the rest
                go on. Without it, such a photo raises `UserError`.
            classify: False to ground the concepts and give no class.
        """
        tree = self._vocabulary(concepts, classify)
        sources: Iterable[tuple[str, Source]] = named_sources(inputs)
        if isinstance(inputs, Sized) or not isinstance(inputs, Iterable):
            sources = list(sources)  # For the bar's total. A generator's photos are not kept.
        return self._batches(self._pictures(sources, failures), tree, classify)

    def encode(self, photo: Source) -> "EncodedPhoto":
        """Run the towers on one photo, to ask about it any number of times."""
        sources = list(islice(named_sources(photo), 2))
        if len(sources) != 1:
            raise UserError(
                f"encode takes one photo, and was given {'several' if sources else 'none'}. "
                "Call the inferencer itself for a folder or a list."
            )
        return EncodedPhoto(self, self._read(*sources[0]))

    def switch_off(self, name: str) -> None:
        """Let no class use the concept `part: attribute` from now on. `save` keeps this.

        Under trained weights it then counts as always having its mean score from training.
        """
        self._explainer.switch_off(self.tree.concepts[find_concept(self.tree, name)])

    def save(self, path: PathLike) -> None:
        """Write a checkpoint with the concepts that are off and the head that was chosen."""
        self._explainer.save(path)

    def _vocabulary(self, concepts: Concepts | None, classify: bool) -> ConceptTree:
        own = self.model.grounder.trained_tree
        tree = self.tree if concepts is None else as_tree(concepts, own)
        if classify:
            check_has_objects(tree)
        return tree

    def _read(self, name: str, source: Source) -> Picture:
        width, height = self._explainer.about["preprocessing"]["size"]
        return read_picture(name, source, (width, height), self._fast)

    def _pictures(
        self, sources: Iterable[tuple[str, Source]], failures: list[tuple[str, str]] | None
    ) -> Iterator[Picture]:
        bar = tqdm(sources, unit=" photos", delay=3, mininterval=1, leave=False)
        for name, source in bar:
            try:
                picture = self._read(name, source)
            except UserError as error:
                if failures is None:
                    raise
                failures.append((name, str(error)))
            else:
                yield picture

    def _batches(
        self, pictures: Iterator[Picture], tree: ConceptTree, classify: bool
    ) -> Iterator[Explanation]:
        explainer = self._explainer
        maps = len(tree.parts if self.model.grounder.neck.factorised else tree.concepts)
        size = min(_BATCH_PHOTOS, max(1, _BATCH_MAPS // maps))
        size = 1 if self.model.grounder.prunes(tree) else size
        while batch := list(islice(pictures, size)):
            found = explainer.ground(explainer.encode(batch), tree)
            yield from explainer.explanations(batch, found, classify)


class EncodedPhoto:
    """A photo that the towers have seen. No method runs them again.

    Both methods take `concepts` as the inferencer does, and may be told where the object is:
    by `box`, as x0, y0, x1, y1 in pixels of the upright photo, or by `mask`, a file, PIL image
    or array of the photo's size that is bright on the object.
    """

    def __init__(self, inferencer: ConceptInferencer, picture: Picture) -> None:
        self._inferencer, self._explainer = inferencer, inferencer._explainer
        self._picture = picture
        self._views = self._explainer.encode([picture])
        self._grid: tuple[int, int] | None = None

    def explain(
        self, concepts: Concepts | None = None, box: Box | None = None, mask: Mask | None = None
    ) -> Explanation:
        """The class among the vocabulary's objects, and why."""
        return self._answer(concepts, box, mask, classify=True)

    def ground(
        self, concepts: Concepts | None = None, box: Box | None = None, mask: Mask | None = None
    ) -> Explanation:
        """A map and a score for each concept, and no class."""
        return self._answer(concepts, box, mask, classify=False)

    def _answer(
        self, concepts: Concepts | None, box: Box | None, mask: Mask | None, classify: bool
    ) -> Explanation:
        tree = self._inferencer._vocabulary(concepts, classify)
        region, notes = self._object(tree, box, mask)
        found = self._explainer.ground(self._views, tree, region)
        self._grid = found.maps.shape[2], found.maps.shape[3]
        return self._explainer.explanations([self._picture], found, classify, notes)[0]

    def _object(
        self, tree: ConceptTree, box: Box | None, mask: Mask | None
    ) -> tuple[Tensor | None, list[str]]:
        """(1, 1, h, w) to take the place of the model's own object mask, and a note on it."""
        name, frame = self._picture.name, self._picture.frame
        if box is not None and mask is not None:
            raise UserError("Both a box and a mask were given for the object. Give one of them.")
        if box is not None:
            corners = torch.from_numpy(unit_box(box, frame.size, name)).float()
            kind, cover = "box", box_cover(corners[None], self._map_size(tree))
        elif mask is not None:
            values = upright_mask(mask, frame)
            height, width = self._map_size(tree)
            kind, cover = "mask", torch.from_numpy(mask_cover(values, (width, height)))[None, None]
        else:
            return None, []
        # An object smaller than a cell of the maps still counts in full.
        return cover / cover.max(), [f"The object was given as a {kind}, not found by the model."]

    def _map_size(self, tree: ConceptTree) -> tuple[int, int]:
        """(h, w). Only the neck knows it, and a mask of another size would be blurred."""
        if self._grid is None:
            maps = self._explainer.ground(self._views[:1], tree).maps
            self._grid = maps.shape[2], maps.shape[3]
        return self._grid
