"""The backward pass of `x[index]` adds from racing threads where the index repeats.

Only large tensors are split among threads, so these tests look for the operation itself.
"""

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from oacbm_mm.concepts.tree import ConceptTree, Row
from oacbm_mm.towers import resolve, text_width
from tests.models.scenes import DETECTORS, JOINT, batch, fit, photos

FACETS = ConceptTree(
    Row(name, part, attribute, facet=facet)
    for name, attributes in dict(lamp=("red", "round"), vase=("blue", "flat")).items()
    for facet, attribute in zip(("colour", "shape"), attributes, strict=True)
    for part in ("top", "base")
)
KINDS = {"factorised": {}, "detectors": DETECTORS, "joint": JOINT}


class Races(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.shapes = []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        if "index_put" in function.name() and args[3:4] == (True,):
            target, index, values = args[:3]
            hits = torch.ops.aten.index_put(target * 0, index, torch.ones_like(values), True)
            self.shapes += [tuple(target.shape)] * bool((hits > 1).any())
        return function(*args, **(kwargs or {}))


@pytest.mark.parametrize(("index", "found"), [([0, 0, 1], [(2,)]), ([1, 0], [])])
def test_races_are_found(index, found):
    with Races() as races:
        torch.ones(2, requires_grad=True)[index].sum().backward()
    assert races.shapes == found


@pytest.fixture(params=KINDS)
def options(request, tiny_towers):
    """With a learned text adapter, so that gradients also reach the text."""
    path, width = str(tiny_towers["llama"]), text_width(resolve(str(tiny_towers["siglip"])))
    encoder = dict(type="LlamaConceptEncoder", pretrained=path, out_channels=width)
    return {**KINDS[request.param], "grounder.concept_encoder": encoder}


def test_no_loss_has_a_race(build, options):
    model = build(options)
    with Races() as races:
        fit(model, *batch(), steps=1)
    assert races.shapes == []


def test_no_score_has_a_race(build, options):
    found = build(options, FACETS).grounder.train()(photos())
    with Races() as races:
        (found.scores.patch + found.scores.cls).sum().backward()
    assert races.shapes == []
