"""A fitted head under edited trees, on scores that are made up from what each class owns."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from oacbm_mm.concepts import ConceptTree, Row
from oacbm_mm.errors import UserError
from oacbm_mm.models.heads.calibrated import CalibratedHead
from oacbm_mm.structures.examples import Examples
from oacbm_mm.structures.grounding import ConceptScores

pytestmark = pytest.mark.usefixtures("full_calibration")
OWNED = dict(a="pq", b="rs", c="tu", d="pt", e="qsu")
TREE = ConceptTree(Row(name, "body", look) for name in "abcd" for look in OWNED[name])
NEW = [Row("e", "body", look) for look in OWNED["e"]]


def photos(names, count=30, seed=0):
    generator = torch.Generator().manual_seed(seed)
    owned = torch.tensor([[c.attribute in OWNED[n] for c in TREE.concepts] for n in names])
    scores = 0.1 + 0.8 * owned.repeat(count, 1)
    scores = (scores + 0.1 * torch.randn(scores.shape, generator=generator)).clamp(0, 1)
    labels = torch.tensor(["abcde".index(name) for name in names]).repeat(count)
    return Examples(ConceptScores(scores, scores), scores, labels)


@pytest.fixture(params=["calibrated", "weights alone"])
def head(request, full_calibration):
    head = CalibratedHead()
    head.start_training(TREE)
    head.fit(photos("abcd"))
    if request.param == "weights alone":  # As the paper's head has.
        head.kept.clear()
        head.familiarity.clear()
        assert head.rule(TREE).threshold is None
    return head.eval()


def by_name(head, tree):
    rule = head.rule(tree)
    assert rule.trained
    rows = zip(rule.classes, rule.weight, strict=True)
    return {(n, c.attribute): w for n, row in rows for c, w in zip(tree.concepts, row, strict=True)}


def answers(rule, names):
    chosen = rule.logits(photos(names, seed=1).scores.patch.numpy()).argmax(axis=1)
    return "".join(sorted({rule.classes[label] for label in chosen}))


@pytest.mark.parametrize("seed", range(6))
def test_an_edit_keeps_every_other_weight_and_the_tree_s_signs(head, seed):
    random = np.random.default_rng(seed)
    more = [*NEW, Row("a", "body", "new"), Row("b", "body", "p"), Row("f", "tail", "long")]
    pool = [*TREE.rows, *more]
    tree = ConceptTree(pool[n] for n in random.permutation(len(pool))[:-3])
    owned, was_owned = ({(r.object, r.attribute) for r in one.rows} for one in (tree, TREE))
    before, after = by_name(head, TREE), by_name(head, tree)
    same = [key for key in before.keys() & after if (key in owned) == (key in was_owned)]
    assert len(same) > 10 and all(before[key] == after[key] for key in same)
    assert all(w >= 0 if key in owned else w <= 0 for key, w in after.items())
    assert all(after[key] > 0 for key in owned - was_owned if key[0] in "abcd")
    head.adopt(tree)
    fresh = CalibratedHead()
    fresh.load_state_dict(head.state_dict())
    assert by_name(fresh, tree) == pytest.approx(after, abs=1e-5)


def test_a_removed_concept_counts_as_ordinary(head):
    tree = ConceptTree(row for row in TREE.rows if row.attribute != "u")
    before, after = head.rule(TREE), head.rule(tree)
    assert after.logits(after.ordinary) == pytest.approx(before.logits(before.ordinary), abs=1e-4)


def test_a_renamed_class_keeps_its_weights(head):
    tree = ConceptTree(replace(row, object=row.object.replace("b", "z")) for row in TREE.rows)
    assert head.rule(tree).classes == tuple("azcd")
    assert (head.rule(tree).weight == head.rule(TREE).weight).all()


@pytest.mark.parametrize("shown", [0, 1, 5])
def test_a_new_class_wins_its_own_photos_and_no_others(head, shown):
    tree = ConceptTree([*TREE.rows, *NEW])
    head.adopt(tree, photos("e", shown) if shown else None)
    assert [answers(head.rule(tree), name) for name in "abcde"] == list("abcde")


def test_a_new_class_like_an_old_one_takes_nothing_from_it(head):
    tree = ConceptTree([*TREE.rows, *(replace(row, object="twin") for row in TREE.rows[:2])])
    head.adopt(tree, replace(photos("a", 5, seed=2), labels=torch.full((5,), 4)))
    chosen = head.rule(tree).logits(photos("a", 200, seed=1).scores.patch.numpy()).argmax(axis=1)
    assert (chosen == 0).mean() > 0.9


def test_no_concept_is_evidence_for_a_class_that_does_not_own_it(head):
    rule = head.rule(TREE)
    evidence = np.stack([rule.evidence(np.ones(6), label) for label in range(4)])
    assert (evidence[~TREE.ownership] <= 0).all() and (evidence[TREE.ownership] >= 0).all()


def test_a_class_with_no_training_photo_goes_by_its_rows():
    head, tree = CalibratedHead(), ConceptTree([*TREE.rows, *NEW])
    head.start_training(tree)
    head.fit(photos("acde"))
    assert [answers(head.rule(tree), name) for name in "abcde"] == list("abcde")


def test_one_name_in_common_does_not_make_another_tree_trained(head):
    assert not head.rule(ConceptTree([Row("a", "door"), Row("van", "wheel")])).trained


@pytest.mark.parametrize("wanted", [dict(concepts_per_class=1), dict(readout="patch_guided")])
def test_a_head_that_is_fitted_on_demand_is_the_one_that_training_would_give(wanted):
    later, at_once, loaded = CalibratedHead(), CalibratedHead(**wanted), CalibratedHead(**wanted)
    for head in (later, at_once):
        head.start_training(TREE)
        head.fit(photos("abcd"))
    loaded.load_state_dict(later.state_dict())
    dense = by_name(later, TREE)
    later.choose("model.pth", **wanted)
    for head in (later, loaded):
        assert by_name(head, TREE) == pytest.approx(by_name(at_once, TREE), abs=1e-3)
    assert by_name(later, TREE) != dense


def test_a_sparse_head_on_demand_has_the_classes_that_were_added(head):
    head.adopt(tree := ConceptTree([*NEW, *TREE.rows]))
    if not head.kept.is_fitted:
        with pytest.raises(UserError, match=r"model\.pth holds no head with .* 2 concepts"):
            head.choose("model.pth", concepts_per_class=2)
        return
    head.choose("model.pth", concepts_per_class=2)
    weights = by_name(head, tree)
    used = {name: {k for (n, k), w in weights.items() if n == name and w > 0} for name in OWNED}
    assert all(0 < len(used[name]) <= 2 and used[name] <= set(OWNED[name]) for name in OWNED)


def test_out_of_fold_logits_expose_a_wrong_label():
    head, examples = CalibratedHead(), photos("abcd", count=6)
    head.start_training(TREE)
    logits = head.fit(replace(examples, labels=examples.labels.index_fill(0, torch.tensor(0), 1)))
    assert torch.equal(logits.argmax(dim=1), examples.labels)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("edit", ["class", "class from photos", "new concept", "old concept"])
def test_an_edit_takes_no_training_photo_whatever_a_new_concept_scores(seed, edit):
    shown = photos("abcd", seed=seed)
    noise = torch.randn(120, 6, generator=torch.Generator().manual_seed(100 + seed))
    noisy = (shown.scores.patch + 0.4 * noise).clamp(0, 1)  # Enough for several mistakes.
    head = CalibratedHead()
    head.start_training(TREE)
    head.fit(replace(shown, scores=ConceptScores(noisy, noisy)))
    before, accuracy = (
        head.rule(TREE).logits(noisy.numpy()).argmax(axis=1),
        head.kept_accuracy("abcd"),
    )
    owner = "a" if edit.endswith("concept") else "e"
    tree = ConceptTree([*TREE.rows, Row(owner, "body", "r" if edit == "old concept" else "new")])
    like_a = torch.cat([noisy[:20:4], torch.ones(5, 1)], dim=1)
    given = Examples(ConceptScores(like_a, like_a), like_a[:, :6], torch.full((5,), 4))
    head.adopt(tree, given if edit == "class from photos" else None)
    right = before == shown.labels.numpy()
    for score in (0.0, 1.0):
        scores = torch.cat([noisy, torch.full((120, 1), score)], dim=1)[:, : len(tree.concepts)]
        after = head.rule(tree).logits(scores.numpy()).argmax(axis=1)
        assert not (right & (after != before) & (after == "abcde".index(owner))).any()
    assert accuracy == (pytest.approx(100 * right.mean()), 120) and (~right).sum() > 1
    assert head.kept_accuracy("abcd")[0] >= accuracy[0] - 2 * (edit == "old concept") - 1e-3


def test_an_unreadable_concept_has_no_weight_for_any_class_or_head():
    head = CalibratedHead()
    head.start_training(TREE)
    head.trained.update(unreadable=[["body", "q"]])
    head.fit(photos("abcd"))
    head.adopt(tree := ConceptTree([*TREE.rows, *NEW]))
    for count in (None, 2):
        head.choose("", concepts_per_class=count)
        weights = by_name(head, tree)
        assert not any(weights[name, "q"] for name in "abcde") and weights["a", "p"] > 0
