from hypothesis import given, settings
from hypothesis import strategies as st

from oacbm_mm.concepts.mirror import mirror_concepts, mirror_parts
from oacbm_mm.concepts.tree import ConceptTree, Row


def tree_of(pairs):
    return ConceptTree(Row("car", part, attribute) for part, attribute in pairs)


def test_sides_are_whole_words_in_any_spelling():
    parts = [
        "back_left_door",
        "Back Right Door",
        "leftEye",
        "rightEye",
        "upright",
        "cleft",
        "left fin",
    ]
    assert mirror_parts(tree_of((part, "") for part in parts)).tolist() == [1, 0, 3, 2, 4, 5, -1]


def test_concepts_keep_their_attribute():
    pairs = [
        ("left door", "red"),
        ("left door", "blue"),
        ("right door", "red"),
        ("arrow", "points left"),
        ("arrow", "points right"),
        ("roof", "right angle"),
    ]
    assert mirror_concepts(tree_of(pairs)).tolist() == [2, -1, 0, 4, 3, 5]


@settings(max_examples=50, derandomize=True, deadline=None)
@given(
    st.lists(
        st.tuples(
            st.sampled_from(["left door", "right door", "left eye", "right eye", "roof"]),
            st.sampled_from(["", "red", "blue"]),
        ),
        min_size=1,
    )
)
def test_two_flips_restore_every_concept_that_has_a_twin(pairs):
    tree = tree_of(pairs)
    twins, parts = mirror_concepts(tree), mirror_parts(tree)
    for concept, twin in enumerate(twins):
        if twin >= 0:
            assert twins[twin] == concept
            assert tree.part_of[twin] == parts[tree.part_of[concept]]
