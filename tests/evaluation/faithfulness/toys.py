"""Photos of three coloured blocks, a model that reads them honestly, and ways to cheat."""

from dataclasses import replace

import torch

from oacbm_mm.concepts.tree import ConceptTree, Row
from oacbm_mm.evaluation.faithfulness.paint import PAINTS
from oacbm_mm.evaluation.faithfulness.scenes import Scene
from oacbm_mm.evaluation.faithfulness.subject import Reading
from oacbm_mm.structures.rule import DecisionRule

SIDE, PARTS, SHADES, CLASSES = 48, ("top", "middle", "base"), 4, 16
# Any two parts give the class, so a cheat can infer the third.
LOOKS = [(n // 4, n % 4, (n // 4 + n) % 4) for n in range(CLASSES)]
TREE = ConceptTree(
    Row(f"thing {n}", part, f"shade {shade}")
    for n, look in enumerate(LOOKS)
    for part, shade in zip(PARTS, look, strict=True)
)
OWNS = torch.tensor(TREE.ownership).float()
# A concept is a level of red. Backgrounds are green, at a level that gives the class away.
REDS = 10.0 + 9 * torch.arange(len(TREE.concepts))
GREENS = 140.0 + 7 * torch.arange(CLASSES)


def scenes(count, seed=0):
    generator, made = torch.Generator().manual_seed(seed), []
    for label in (n % CLASSES for n in range(count)):
        pixels, parts = torch.zeros(3, SIDE, SIDE), {}
        pixels[1], pixels[2] = GREENS[label], 255 * torch.rand(SIDE, SIDE, generator=generator)
        for concept in OWNS[label].nonzero()[:, 0]:
            part = int(TREE.part_of[concept])
            parts[part] = region = torch.zeros(SIDE, SIDE, dtype=torch.bool)
            region[9 + 10 * part : 19 + 10 * part, 18:30] = True
            pixels[0, region], pixels[1, region] = REDS[concept], 0
        made.append(Scene(pixels, label, torch.stack([*parts.values()]).any(0), parts, OWNS[label]))
    return made


def _count(channel, levels):
    return ((channel.flatten()[:, None] - levels).abs() < 0.5).sum(dim=0).float()


class Honest:
    tree, weight = TREE, 4 * OWNS

    @property
    def rule(self):
        return DecisionRule(self.tree.objects, self.weight.numpy(), [0] * CLASSES)

    def shades(self, photo):
        return (_count(photo[0], REDS) / 120).clamp(max=1)

    def scores(self, photo):
        return self.shades(photo)

    def random(self, photo, seed=0):
        """Directions in features that hold the shades, and much else."""
        features = torch.cat([self.shades(photo), photo[2, 0] / 300])
        generator = torch.Generator().manual_seed(seed)
        return torch.randn(len(REDS), len(features), generator=generator) @ features

    def logits(self, photo):
        return self.weight @ self.scores(photo)

    def activation(self, photo):
        return (photo[1] == 0).float()

    def read(self, photos, edited=False):
        fields = (getattr(self, name) for name in Reading._fields)
        return Reading(*(torch.stack([field(photo) for photo in photos]) for field in fields))


class NamesRandomDirections(Honest):
    def scores(self, photo):
        return self.random(photo, seed=1)


class ReadsTheWholeObject(Honest):
    """Finds the class, and reports whatever that class owns."""

    def scores(self, photo):
        evidence = OWNS @ self.shades(photo)
        return OWNS[evidence.argmax()] * evidence.max() / 3


class ReadsTheBackground(Honest):
    def scores(self, photo):
        return OWNS[_count(photo[1], GREENS).argmax()]

    def activation(self, photo):
        return (photo[1] > 0).float()


class MisnamesItsConcepts(Honest):
    """Each score stands for another concept, and the head knows which."""

    weight = OWNS.roll(1, dims=1)

    def scores(self, photo):
        return self.shades(photo).roll(1)


class BypassesTheBottleneck(Honest):
    def logits(self, photo):
        return super().logits(photo) + 50 * OWNS @ self.shades(photo)


class DoubtsItself(Honest):
    weight = OWNS


# The same things, with a plain colour for each shade.
COLOURED = ConceptTree(
    replace(row, attribute=list(PAINTS)[int(row.attribute[-1])]) for row in TREE.rows
)
RGB = torch.tensor([PAINTS[concept.attribute] for concept in COLOURED.concepts]).float()


def coloured_scenes(count):
    """Return scenes and the (N, K) colours that they show. Later ones have another class's."""
    made = scenes(count)
    shown = OWNS[[(scene.label + n // CLASSES) % CLASSES for n, scene in enumerate(made)]]
    for scene, concepts in zip(made, shown, strict=True):
        for concept in concepts.nonzero()[:, 0]:
            scene.pixels[:, scene.parts[TREE.part_of[concept]]] = RGB[concept, :, None]
    return made, shown


class ReadsColours(Honest):
    tree = COLOURED

    def shades(self, photo):
        middles = photo[:, 14 + 10 * TREE.part_of, 24].T
        return (1 - (middles - RGB).norm(dim=1) / 100).clamp(min=0)


class RecitesColours(ReadsTheBackground):
    """Finds the class, and reports the colours that it usually has."""

    tree = COLOURED
