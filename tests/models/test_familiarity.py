"""Made-up classes, whose features have unit length and lie close together, as a domain's do."""

import pytest
import torch
import torch.nn.functional as F

from oacbm_mm.concepts import ConceptTree, Row
from oacbm_mm.models.heads.familiarity import Familiarity
from oacbm_mm.structures.examples import Examples
from oacbm_mm.structures.grounding import ConceptScores

CLASSES = 4


def photos(count, concepts, seed):
    torch.manual_seed(seed)
    labels = torch.arange(CLASSES).repeat(count)
    owned = torch.arange(concepts) % CLASSES == labels[:, None]
    scores = 0.3 + 0.3 * owned + 0.15 * torch.randn(len(labels), concepts)
    features = 1 + 2 * torch.eye(64)[labels] + 0.2 * torch.randn(len(labels), 64)
    return Examples(ConceptScores(scores, scores), F.normalize(features), labels)


def fitted(examples):
    concepts = examples.scores.patch.shape[1]
    tree = ConceptTree(Row(str(k % CLASSES), "part", f"look {k}") for k in range(concepts))
    familiarity = Familiarity()
    familiarity.fit(examples, examples.labels, tree)

    def unknown(scores, features, labels):
        found = familiarity(scores, features, labels, tree)
        return (found < familiarity.threshold(tree)).float().mean()

    return familiarity, unknown


@pytest.mark.parametrize("count", [3, 8, 30])
@pytest.mark.parametrize("copies", [1, 3])
def test_fresh_photos_are_known_from_few_photos_and_many_concepts(count, copies):
    rows = torch.arange(count * CLASSES).repeat(copies)
    shown, fresh = photos(count, 60, 0)[rows], photos(200, 60, 1)
    unknown = fitted(Examples(shown.scores, shown.features, shown.labels, rows))[1]
    assert unknown(fresh.scores.patch, fresh.features, fresh.labels) <= 0.05


def test_a_photo_far_out_in_a_class_s_own_direction_is_unknown():
    shown, fresh = photos(30, 8, 0), photos(10, 8, 1)
    centre = shown.features.mean(dim=0)
    far = centre + 6 * (fresh.features - centre)
    assert fitted(shown)[1](fresh.scores.patch, far, fresh.labels) == 1


def test_the_size_grows_with_the_concepts_and_not_with_their_square():
    states = (fitted(photos(70, concepts, 0))[0].state_dict() for concepts in (400, 800))
    small, large = (sum(values.numel() for values in state.values()) for state in states)
    assert large < 2.1 * small
