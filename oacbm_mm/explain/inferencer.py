"""Photos in, explanations out."""

from collections.abc import Iterable, Iterator, Mapping, Sequence, Sized
from itertools import chain, islice
from typing import Any

import numpy as np
import torch
from mmengine.device import get_device
from numpy.typing import NDArray
from torch import Tensor

from oacbm_mm import shipped
from oacbm_mm.concepts.tree import ConceptTree
from oacbm_mm.errors import UserError
from oacbm_mm.explain.editing import Editing
from oacbm_mm.explain.encoded_photo import EncodedPhoto, Stages
from oacbm_mm.explain.explanation import Explanation, some_of
from oacbm_mm.explain.inputs import Inputs, Picture, Source, named_sources, read_picture
from oacbm_mm.explain.object_search import ObjectSearch
from oacbm_mm.explain.vocabularies import Concepts, as_tree, check_has_objects
from oacbm_mm.io.depth import checked_range
from oacbm_mm.io.progress import progress
from oacbm_mm.io.storage import PathLike
from oacbm_mm.layers.blocks import as_inputs
from oacbm_mm.models.base import ConceptModel
from oacbm_mm.models.checkpoints import load_model
from oacbm_mm.models.heads.bottleneck import ConceptBottleneckHead
from oacbm_mm.models.proposers.detector import DetectorProposer
from oacbm_mm.structures.features import ImageFeatures
from oacbm_mm.structures.grounding import Grounding, Objects
from oacbm_mm.structures.rule import DecisionRule

BATCH_PHOTOS = 4
_BATCH_MAPS = 128
_HEAD_KEYS = ("readout", "concepts_per_class")


class ConceptInferencer(Editing):
    """Explains photos with a segmentor's or a classifier's checkpoint. `Editing` changes it.

    Args:
        model: A checkpoint's path, or a shipped model. By default `oacbm_mm::cub50`.
        concepts: The vocabulary for calls that name none: a tree, a tree's file, or a list of
            `part: attribute` strings. By default the model's own.
        device: By default a GPU, if there is one.
        options: Changes to the model's config. `head.readout` and `head.concepts_per_class`
            choose among the heads that the checkpoint holds.
        fast: Run the towers on the CPU in int8, and decode large JPEGs at a reduced size.
        cache: Read and keep the towers' output in the feature cache, as training does.
        crop: Whether to find a photo's objects and read each in a crop of its own. By default as
            the checkpoint says, except that a given box or mask is cropped only if this is True.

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
        cache: bool = False,
        crop: bool | None = None,
    ) -> None:
        self._fast, self._crop, options = fast, crop, dict(options or {})
        if fast:
            options["grounder.backbone.fast"], device = True, device or "cpu"
        name = shipped.CLASSIFIER if model is None else model
        path, self._device = shipped.model_path(name), _device(device)
        wanted = {key: options.pop(f"head.{key}") for key in _HEAD_KEYS if f"head.{key}" in options}
        self._model, self._about = load_model(path, options, cache)
        self._proposer = self.model.proposer or DetectorProposer(cache=cache)
        self._search = ObjectSearch(self._proposer, self._device, crop, bool(self.model.proposer))
        self.input_size = tuple(self._about["preprocessing"]["size"])
        self.value_range = checked_range(self._about["preprocessing"].get("value_range"))
        # An untrained head classifies by the tree's own weights, under any readout.
        self.head = self.model.head or ConceptBottleneckHead()
        self.head.choose(name, **wanted)
        self.model.to(self._device)
        self._rules: dict[ConceptTree, DecisionRule] = {}  # Explanations share their weights.
        saved_tree = self.model.grounder.saved_tree
        self.tree = self.model.tree if concepts is None else as_tree(concepts, saved_tree)

    @property
    def model(self) -> ConceptModel:
        return self._model

    def __call__(
        self, inputs: Inputs, concepts: Concepts | None = None, all_objects: bool = False
    ) -> list[Explanation]:
        """Explain photos. One that cannot be read raises `UserError`.

        Args:
            inputs: A path, a folder, a PIL image, an (H, W, 3) uint8 RGB array, or a list of them.
            concepts: A tree, its file, or `part: attribute` strings. By default `tree`.
            all_objects: Explain every object of a photo, in its explanation's `objects`.

        Returns:
            An explanation of each photo, in order.
        """
        return list(self.stream(inputs, concepts, all_objects=all_objects))

    def stream(
        self,
        inputs: Inputs,
        concepts: Concepts | None = None,
        failures: list[tuple[str, str]] | None = None,
        classify: bool = True,
        all_objects: bool = False,
    ) -> Iterator[Explanation]:
        """Explain photos in order, a few at a time, showing progress once it takes long.

        Args:
            inputs: As in a call, or any iterable of photos.
            concepts: As in a call.
            failures: Receives (photo, message) for each photo that cannot be read, and the rest
                go on. Without it, such a photo raises `UserError`.
            classify: False to ground the concepts and give no class.
            all_objects: Explain every object of a photo, in its explanation's `objects`.

        Returns:
            An iterator over the explanations of the photos that could be read.
        """
        tree = self._vocabulary(concepts, classify)
        sources: Iterable[tuple[str, Source]] = named_sources(inputs)
        if isinstance(inputs, Sized) or not isinstance(inputs, Iterable):
            sources = list(sources)  # For the bar's total. A generator's photos are not kept.
        pictures = self._pictures(sources, failures, self._search.is_on(all_objects))
        return self._batches(pictures, tree, classify, all_objects)

    def encode(self, photo: Source) -> EncodedPhoto:
        """Run the towers on one photo, to ask about it any number of times.

        Args:
            photo: A path, a PIL image or an (H, W, 3) uint8 RGB array.

        Returns:
            The photo, with the methods `explain` and `ground`.
        """
        sources = list(islice(named_sources(photo), 2))
        if len(sources) != 1:
            raise UserError(
                f"encode takes one photo, and was given {'several' if sources else 'none'}. "
                "Call the inferencer itself for a folder or a list."
            )
        picture = read_picture(
            *sources[0], self.input_size, self._fast, self._crop is not False, self.value_range
        )
        return EncodedPhoto(self._stages(), picture)

    def _stages(self) -> Stages:
        return Stages(
            self.model, self.head, self._search, self._vocabulary, self._encode, self._explain
        )

    def _vocabulary(self, concepts: Concepts | None, classify: bool) -> ConceptTree:
        saved_tree = self.model.grounder.saved_tree
        tree = self.tree if concepts is None else as_tree(concepts, saved_tree)
        if classify:
            check_has_objects(tree)
        return tree

    def _pictures(
        self,
        sources: Iterable[tuple[str, Source]],
        failures: list[tuple[str, str]] | None,
        for_crops: bool = False,
    ) -> Iterator[Picture]:
        for name, source in progress(sources, "Processing", " photos"):
            try:
                picture = read_picture(
                    name, source, self.input_size, self._fast, for_crops, self.value_range
                )
            except UserError as error:
                if failures is None:
                    raise
                failures.append((name, str(error)))
            else:
                yield picture

    def _batches(
        self, pictures: Iterator[Picture], tree: ConceptTree, classify: bool, all_objects: bool
    ) -> Iterator[Explanation]:
        grounder = self.model.grounder
        maps = len(grounder.reader.queries(grounder.vocabulary(tree)).names)
        size = min(BATCH_PHOTOS, max(1, _BATCH_MAPS // maps))
        while batch := list(islice(pictures, size)):
            views = self._encode(batch)
            for row, whole in enumerate(self._explain(batch, views, tree, classify)):
                photo_views = [view[row : row + 1] for view in views]
                photo = EncodedPhoto(self._stages(), batch[row], photo_views)
                yield photo.with_objects(whole, all_objects)

    def _groundings(self, inputs: Inputs, tree: ConceptTree) -> Iterator[Grounding]:
        pictures = self._pictures(list(named_sources(inputs)), None)
        while batch := list(islice(pictures, BATCH_PHOTOS)):
            yield from self.model.groundings(self._encode(batch), tree)

    @torch.no_grad()
    def _encode(self, pictures: Sequence[Picture]) -> list[ImageFeatures]:
        return self.model.encode(as_inputs([picture.pixels for picture in pictures], self._device))

    @torch.no_grad()
    def _explain(
        self,
        pictures: Sequence[Picture],
        views: Sequence[ImageFeatures],
        tree: ConceptTree,
        classify: bool,
        objects: Objects | None = None,
        notes: Sequence[str] = (),
    ) -> list[Explanation]:
        """Run the stages that follow the towers, on one object a photo."""
        if classify and tree not in self._rules:
            self._rules = {tree: self.head.rule(tree)}
        rule = self._rules[tree] if classify else None
        model_notes, explanations = tuple(self._notes(tree, classify)), []
        groundings = chain.from_iterable(self.model.groundings(views, tree, objects))
        for picture, grounding in zip(pictures, groundings, strict=True):
            familiarity = None if rule is None else self.head.familiarity_of(grounding, rule)
            explanation = Explanation(
                image=picture.name,
                size=picture.frame.size,
                thumbnail=picture.thumbnail,
                tree=tree,
                scores=_array(grounding.scores.under(self.head.readout)[0]),
                maps=_array(grounding.parts.maps[0]),
                map_of=grounding.parts.concept_to_map.cpu().numpy(),
                object_mask=_array(grounding.objects.masks[0, 0]),
                visibility=_visibility(grounding),
                rule=rule,
                readout=self.head.readout,
                readable=self.model.grounder.readable(tree),
                extra_notes=tuple(notes),
                model_notes=model_notes,
                doubtful_parts=self.model.grounder.doubtful_parts(tree),
                measured_familiarity=None if familiarity is None else familiarity.item(),
            )
            explanations.append(explanation)
        return explanations

    def _notes(self, tree: ConceptTree, classify: bool) -> Iterator[str]:
        grounder = self.model.grounder
        for kind, names in grounder.untrained(tree).items():
            if names:
                yield (
                    f"The model was not trained on these {kind}, and reads them zero-shot: "
                    f"{some_of(names, '; ')}."
                )
        if classify and self.model.calibrate and not self.head.kept.is_fitted:
            yield "This checkpoint was saved before its reader and head were fitted. Use the last."
        off = [tree.concepts[k].name for k in np.flatnonzero(~self.head.allowed(tree))]
        if classify and off:
            yield f"Switched off, so no class uses them: {some_of(off, '; ')}."


def _visibility(grounding: Grounding) -> NDArray[np.float32]:
    """(R,) each part's factor in the first object's scores, or else its highest presence."""
    tree, by_concept = grounding.vocabulary.tree, grounding.scores.visibility
    if by_concept is None:
        by_concept = grounding.parts.presence[:, grounding.parts.concept_to_map]
    visibility = np.zeros(len(tree.parts), dtype=np.float32)
    np.maximum.at(visibility, tree.part_of, _array(by_concept[0]))
    return visibility


def _array(values: Tensor) -> NDArray[Any]:
    """Copy, so that one explanation does not hold its whole batch in memory."""
    return values.float().cpu().numpy().copy()


def _device(name: Any) -> torch.device:
    try:
        device = torch.device(get_device() if name is None else name)
        torch.zeros(1, device=device).cpu()
    except (RuntimeError, AssertionError, ImportError) as error:
        cause = str(error).partition("\n")[0].partition(". ")[0][:120]
        raise UserError(
            f"The device {name!r} cannot be used ({cause}). Give cpu, or a GPU such as cuda:0."
        ) from None
    return device
