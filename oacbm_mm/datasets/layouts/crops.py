"""From a sample for each photo to one for each labelled object, in a crop of its own."""

from dataclasses import replace

from oacbm_mm.datasets.layouts.source import Sample, Source
from oacbm_mm.io.frames import Size
from oacbm_mm.structures.boxes import LARGE, MARGIN, area, window_around


def crop_objects(source: Source) -> Source:
    """Put each photo's objects in its place. A photo of one large object stays as it is."""
    samples, incomplete = [], []
    for sample in source.samples:
        crops = []
        if sample.canvas and _needs_crops(sample, sample.canvas):
            crops = [
                crop for instance in sample.instances if (crop := _cropped(instance, sample.canvas))
            ]
            incomplete += [sample.photo] * (0 < len(crops) < len(sample.instances))
        samples += crops or [sample]
    objects = source.objects
    if any(sample.window for sample in samples):
        objects = tuple(sorted({sample.object for sample in samples}))
    source = replace(source, samples=samples, objects=objects, notes=list(source.notes))
    source.note("Objects with no area inside the photo were left out of", incomplete)
    return source


def _needs_crops(sample: Sample, canvas: Size) -> bool:
    """Tell whether there are several objects, or a small one. Its parts do not tell its size."""
    if len(sample.instances) != 1:
        return bool(sample.instances)
    return sample.box is not None and area(sample.box) < LARGE * area((0, 0, *canvas))


def _cropped(instance: Sample, canvas: Size) -> Sample | None:
    if (
        instance.box is None
        or not area(instance.box)
        or not area(window_around(instance.box, 0, canvas))
    ):
        return None
    return replace(instance, window=window_around(instance.box, MARGIN, canvas))
