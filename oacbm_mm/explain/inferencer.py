"""Photos in, explanations out."""

from collections.abc import Iterable, Iterator, Mapping, Sequence, Sized
from contextlib import closing
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import torch

from oacbm_mm import shipped
from oacbm_mm.concepts.tree import ConceptTree
from oacbm_mm.engine.devices import Device, chosen_device
from oacbm_mm.errors import UserError
from oacbm_mm.explain import hardware
from oacbm_mm.explain.batching import Scene, Stages, Views
from oacbm_mm.explain.editing import Editing
from oacbm_mm.explain.encoded_photo import EncodedPhoto
from oacbm_mm.explain.explanation import Explanation, some_of
from oacbm_mm.explain.inputs import (
    Failures,
    Inputs,
    Named,
    Picture,
    Source,
    named_sources,
    picture_batches,
    read_picture,
)
from oacbm_mm.explain.object_search import ObjectSearch
from oacbm_mm.explain.readings import readings
from oacbm_mm.explain.vocabularies import Concepts, as_tree, check_has_objects
from oacbm_mm.io.depth import checked_range
from oacbm_mm.io.progress import Progress, progress
from oacbm_mm.io.storage import PathLike
from oacbm_mm.layers.blocks import as_inputs
from oacbm_mm.models.base import ConceptModel
from oacbm_mm.models.checkpoints import load_model
from oacbm_mm.models.heads.bottleneck import ConceptBottleneckHead
from oacbm_mm.models.proposers.detector import DetectorProposer
from oacbm_mm.structures.features import ImageFeatures
from oacbm_mm.structures.grounding import Grounding, Objects
from oacbm_mm.structures.rule import DecisionRule

_HEAD_KEYS = ("readout", "concepts_per_class")


class Batch(NamedTuple):
    """The outcome of photos that were read together."""

    explanations: list[Explanation]
    failures: Failures


class ConceptInferencer(Editing):
    """Explains photos with a segmentor's or a classifier's checkpoint. `Editing` changes it.

    Args:
        model: A checkpoint's path, or a shipped model. By default `oacbm_mm::cub200`.
        concepts: The vocabulary for calls that name none: a tree, a tree's file, or a list of
            `part: attribute` strings. By default the model's own.
        device: By default a GPU, if there is one.
        options: Changes to the model's config. `head.readout` and `head.concepts_per_class`
            choose among the heads that the checkpoint holds.
        fast: Run the towers on the CPU in int8, and decode large JPEGs at a reduced size.
        cache: Read and keep the towers' output in the feature cache, as training does.
        crop: Whether to find a photo's objects and read each in a crop of its own. By default as
            the checkpoint says, except that a given box or mask is cropped only if this is True.
        batch_size: The most photos or crops at once. By default it suits the device's memory.
        precision: That of the towers and their adapter: "float32", "float16" or "bfloat16". By
            default float16 under CUDA, unless `cache` is set, and else float32.

    Attributes:
        tree: The vocabulary for calls that name none.
        precision: The towers' `torch.dtype`.
    """

    def __init__(
        self,
        model: PathLike | None = None,
        concepts: Concepts | None = None,
        device: Device = None,
        options: Mapping[str, Any] | None = None,
        fast: bool = False,
        cache: bool = False,
        crop: bool | None = None,
        batch_size: int | None = None,
        precision: str | None = None,
    ) -> None:
        if batch_size is not None and batch_size < 1:
            raise UserError(f"The batch size is {batch_size}. Give 1 or more.")
        self._fast, self._crop, options = fast, crop, dict(options or {})
        if fast:
            options["grounder.backbone.fast"], device = True, device or "cpu"
        name = shipped.CLASSIFIER if model is None else model
        path, self._device = shipped.model_path(name), chosen_device(device)
        self.precision = hardware.tower_precision(precision, self._device, fast or cache)
        wanted = {key: options.pop(f"head.{key}") for key in _HEAD_KEYS if f"head.{key}" in options}
        self._model, self._about = load_model(path, options, cache)
        proposer = self.model.proposer or DetectorProposer(cache=cache)
        by_default = bool(self.model.proposer)
        self._search = ObjectSearch(proposer, self._device, crop, by_default, self._own_tree)
        self.input_size = tuple(self._about["preprocessing"]["size"])
        self.value_range = checked_range(self._about["preprocessing"].get("value_range"))
        # An untrained head classifies by the tree's own weights, under any readout.
        self.head = self.model.head or ConceptBottleneckHead()
        self.head.choose(name, **wanted)
        self.model.to(self._device)
        self._batch_size, self._memory = batch_size, hardware.free_memory(self._device)
        self._rules: dict[ConceptTree, DecisionRule] = {}  # Explanations share their weights.
        self._untrained: dict[ConceptTree, dict[str, list[str]]] = {}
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
            inputs: A path, a folder, a file's bytes, a file that is open in binary mode, a PIL
                image, an (H, W, 3) uint8 RGB array, or a list of them.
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
        failures: Failures | None = None,
        classify: bool = True,
        all_objects: bool = False,
    ) -> Iterator[Explanation]:
        """Explain photos in order, a batch at a time, showing progress once it takes long.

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
        sources: Iterable[Named] = named_sources(inputs)
        if isinstance(inputs, Sized) or not isinstance(inputs, Iterable):
            sources = list(sources)  # For the bar's total. A generator's photos are not kept.
        batches = self.batches(sources, tree, classify, all_objects, failures is None)
        return _one_by_one(batches, len(sources) if isinstance(sources, list) else None, failures)

    def batches(
        self,
        sources: Iterable[Named],
        concepts: Concepts | None,
        classify: bool,
        all_objects: bool,
        strict: bool = False,
        size: int | None = None,
    ) -> Iterator[Batch]:
        """Explain each run of `size` named photos together. Unreadable ones count among them.

        Args:
            strict: Raise for a photo that cannot be read.
            size: By default `batch_size`.
        """
        tree = self._vocabulary(concepts, classify)
        stages, size = self._stages(), size or self.batch_size(tree)
        read = self._pictures(sources, size, self._search.is_on(all_objects), strict)
        encoded = ((some, self._encode(some) if some else [], failed) for some, failed in read)
        waiting: list[Batch] = []
        for pictures, views, failures in encoded:
            yield from waiting
            wholes = self._explain(pictures, views, tree, classify) if pictures else []
            scenes = [
                Scene(picture, [view[row : row + 1] for view in views])
                for row, picture in enumerate(pictures)
            ]
            plans = [self._search.plan(whole, all_objects) for whole in wholes]
            waiting = [Batch(stages.run(scenes, plans), failures)]
            # Any other device first starts on the next batch, and works while the caller does.
            if self._device.type == "cpu":
                yield waiting.pop()
        yield from waiting

    def batch_size(self, tree: ConceptTree | None = None) -> int:
        """Count the photos that go through the model at once, by default under its own `tree`."""
        grounder = self.model.grounder
        maps = len(grounder.reader.queries(grounder.vocabulary(tree or self.tree)).names)
        return self._batch_size or hardware.default_batch_size(maps, self.input_size, self._memory)

    def encode(self, photo: Source) -> EncodedPhoto:
        """Run the towers on one photo, to ask about it any number of times.

        Args:
            photo: One photo, of any kind that a call takes.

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
        return EncodedPhoto(self._stages(), self._vocabulary, picture)

    def _stages(self) -> Stages:
        return Stages(self.model, self._search, self._encode, self._explain, self.batch_size)

    def _own_tree(self) -> ConceptTree | None:
        tree = self.model.grounder.saved_tree
        return tree if tree and self.head.familiarity.threshold(tree) is not None else None

    def _vocabulary(self, concepts: Concepts | None, classify: bool) -> ConceptTree:
        saved_tree = self.model.grounder.saved_tree
        tree = self.tree if concepts is None else as_tree(concepts, saved_tree)
        if classify:
            check_has_objects(tree)
        return tree

    def _pictures(
        self, sources: Iterable[Named], size: int, for_crops: bool, strict: bool
    ) -> Iterator[tuple[list[Picture], Failures]]:
        read = partial(
            read_picture,
            size=self.input_size,
            reduce=self._fast,
            for_crops=for_crops,
            value_range=self.value_range,
        )
        early = self._device.type != "cpu"  # A CPU has no core to spare while the towers run.
        return picture_batches(sources, read, size, hardware.decoders(self._device), early, strict)

    def _groundings(self, inputs: Inputs, tree: ConceptTree) -> Iterator[Grounding]:
        sources = progress(list(named_sources(inputs)), "Processing", " photos")
        for pictures, _ in self._pictures(sources, self.batch_size(tree), False, strict=True):
            # An edit stores these scores, so they get no half precision, which may overflow.
            yield from self.model.groundings(self._encode(pictures, exact=True), tree)

    @torch.no_grad()
    def _encode(self, pictures: Sequence[Picture], exact: bool = False) -> list[ImageFeatures]:
        inputs = as_inputs([picture.pixels for picture in pictures], self._device)
        if exact or self.precision == torch.float32:
            return self.model.encode(inputs)
        with torch.autocast(self._device.type, self.precision):
            return [view.float() for view in self.model.encode(inputs)]

    @torch.no_grad()
    def _explain(
        self,
        pictures: Sequence[Picture],
        views: Views,
        tree: ConceptTree,
        classify: bool,
        objects: Objects | None = None,
        notes: Sequence[str] = (),
    ) -> list[Explanation]:
        """Run the stages that follow the towers, on one object a photo."""
        if classify and tree not in self._rules:
            self._rules = {tree: self.head.rule(tree)}
        rule = self._rules[tree] if classify else None
        grounder, groundings = self.model.grounder, self.model.groundings(views, tree, objects)
        measured = list(readings(groundings, self.head, rule, tree))
        scores = [reading["scores"] for reading in measured]
        if self.precision == torch.float16 and not np.isfinite(scores).all():
            raise UserError("This model's towers overflow in float16. Add --precision float32.")
        explanation = partial(
            Explanation,
            tree=tree,
            rule=rule,
            readout=self.head.readout,
            readable=grounder.readable(tree),
            extra_notes=tuple(notes),
            model_notes=tuple(self._notes(tree, classify)),
            doubtful_parts=grounder.doubtful_parts(tree),
        )
        return [
            explanation(picture.name, picture.frame.size, picture.thumbnail, **reading)
            for picture, reading in zip(pictures, measured, strict=True)
        ]

    def _notes(self, tree: ConceptTree, classify: bool) -> Iterator[str]:
        if tree not in self._untrained:  # No edit changes it, and it takes a copy from the device.
            self._untrained = {tree: self.model.grounder.untrained(tree)}
        for kind, names in self._untrained[tree].items():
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


def _one_by_one(
    batches: Iterable[Batch], total: int | None, failures: Failures | None
) -> Iterator[Explanation]:
    with closing(Progress("Processing", total, " photos")) as shown:
        for batch in batches:
            if failures is not None:
                failures += batch.failures
            yield from batch.explanations
            shown.update(count=len(batch.explanations) + len(batch.failures))
