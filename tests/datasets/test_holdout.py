import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from oacbm_mm.datasets.holdout import Holdout, mark_unseen, parse_holdouts
from oacbm_mm.errors import UserError
from tests.datasets.miniatures import FURNITURE


def taken(names, **options):
    chosen = Holdout(**options).select(names, [name[0] for name in names])
    return {name for name, take in zip(names, chosen, strict=True) if take}


NAMES = [f"{kind}{n}" for kind, count in (("a", 20), ("b", 2), ("c", 1)) for n in range(count)]


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.permutations(NAMES), st.integers(0, 9))
def test_slices_are_stratified_complementary_and_free_of_order(names, seed):
    held = taken(names, fraction=0.2, seed=seed, take="held")
    assert sorted(name[0] for name in held) == list("aaaab")
    assert taken(NAMES, fraction=0.2, seed=seed, take="rest") == set(NAMES) - held


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.sampled_from("012345"), st.sampled_from("abcd"))))
def test_a_photo_of_several_classes_stays_whole_and_no_class_is_lost(pairs):
    def rest(pairs):
        chosen = Holdout(0.5).select([name for name, _ in pairs], [key for _, key in pairs])
        return {pair for pair, take in zip(pairs, chosen, strict=True) if take}

    kept = rest(pairs)
    assert kept == rest(pairs[::-1]) == {pair for pair in pairs if pair[0] in dict(kept)}
    assert {key for _, key in kept} == {key for _, key in pairs}


def test_the_seed_matters():
    assert taken(NAMES, seed=0) != taken(NAMES, seed=1)


@pytest.mark.parametrize("config", [{"fraction": 10}, {"take": "all"}, {"share": 0.1}, [0.1], 0.1])
def test_wrong_settings_are_explained(config):
    with pytest.raises(UserError, match="holdout is"):
        parse_holdouts(config)


def test_only_seen_objects_can_stand_in_for_unseen_ones():
    with pytest.raises(UserError, match="'bench', which is no seen object"):
        mark_unseen(FURNITURE, ["bench"])
