"""Large vocabularies: a model's own, plus seeded concepts that no object owns."""

import torch
from torch import Tensor

from oacbm_mm.concepts.tree import ConceptTree, Row
from oacbm_mm.models.base_grounder import BaseGrounder


def with_distractors(
    grounder: BaseGrounder, tree: ConceptTree, concepts: int, parts: int
) -> ConceptTree:
    """The tree, grown to these counts. Its own concepts and parts keep their numbers.

    A text tower would take many minutes for 10,000 names, and random directions would never
    compete with a real one. So the grounder gets embeddings drawn from a Gaussian around the real
    parts', and adds to them draws from one around the real attributes'.
    """
    new_parts, new_concepts = parts - len(tree.parts), concepts - len(tree.concepts)
    if min(new_parts, new_concepts) <= 0:
        return tree
    facet, tag = tree.facets[0], f"{concepts}/{parts}"
    rows = [
        Row("", f"part {n % new_parts} of {tag}", f"look {n}", facet) for n in range(new_concepts)
    ]
    grown = ConceptTree([*tree.rows, *rows], f"{tree.source} with distractors")
    real = grounder.text.embeddings[grounder.text.add(tree)].cpu()
    named, plain, objects = real.split([len(tree.concepts), len(tree.parts), len(tree.objects)])
    generator = torch.Generator().manual_seed(0)
    looks = _drawn_like(named - plain[tree.part_of], new_concepts, generator)
    plain = torch.cat([plain, _drawn_like(plain, new_parts, generator)])
    named = torch.cat([named, plain[grown.part_of[len(named) :]] + looks])
    grounder.text.add(grown, torch.cat([named, plain[: len(grown.parts)], objects]))
    return grown


def _drawn_like(examples: Tensor, count: int, generator: torch.Generator) -> Tensor:
    """From the Gaussian with the mean and covariance of (n, D) examples."""
    mean, mixes = examples.mean(dim=0), torch.randn(count, len(examples), generator=generator)
    return mean + mixes @ (examples - mean) / len(examples) ** 0.5
