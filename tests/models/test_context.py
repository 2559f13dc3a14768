import torch
import torch.nn.functional as F
from torch.testing import assert_close

from oacbm_mm.concepts.tree import ConceptTree, Row
from oacbm_mm.models.checkpoints import load_model
from oacbm_mm.models.context import ObjectContext

ROWS = [Row("car", "door", "glossy"), Row("cabinet", "door", "wooden"), Row("", "door", "sliding")]


def objects(kind, count):
    return F.normalize(torch.eye(16)[kind] + 0.1 * torch.randn(count, 16))


def test_a_concept_wins_on_objects_like_its_own_and_a_new_one_on_others():
    torch.manual_seed(0)
    context, shown = ObjectContext(), torch.eye(3)[[0] * 30 + [1] * 30].bool()
    context.fit(torch.cat([objects(0, 30), objects(1, 30)]), shown, ConceptTree(ROWS))
    new = torch.cat([objects(kind, 1) for kind in range(3)])
    evidence = context(new, ConceptTree(ROWS))
    assert evidence.argmax(dim=1).tolist() == [0, 1, 2] and not evidence[:, 2].any()
    renamed = ConceptTree(Row("thing", row.part, row.attribute) for row in reversed(ROWS))
    assert_close(context(new, renamed), evidence.flip(1))  # Who owns a concept is not read.


@torch.no_grad()
def test_training_fits_the_context_on_seen_concepts_and_it_moves_no_score(grounder_checkpoint):
    model, _ = load_model(grounder_checkpoint)
    seen = {concept.key for concept in model.tree.seen().concepts}
    assert set() < set(map(tuple, model.context.meta.value)) <= seen
    photos = 255 * torch.rand(2, 3, 64, 64)
    logits, scores = model(photos), model.extract_feat(photos).scores.patch
    model.context_scale = 0.0
    moved = (model(photos) != logits).any(dim=(0, 2, 3))
    assert moved.any() and not moved[model.tree.unseen].any()
    assert_close(model.extract_feat(photos).scores.patch, scores)
