"""A surface with defects, and small cells with a table of findings. The towers are random."""

import numpy as np
import pytest
from PIL import Image

from oacbm_mm.apis import ConceptInferencer
from oacbm_mm.cli.main import main
from oacbm_mm.concepts import ConceptTree, Row, write_tree

DEFECTS = dict(good=None, blowhole=(10, 10, 10), rust=(220, 90, 10))
TILES = ConceptTree([Row("good", ""), Row("blowhole", "pit", "dark"), Row("rust", "stain")])


def picture(pixels, random):
    return Image.fromarray((pixels + random.normal(0, 5, pixels.shape)).clip(0, 255).astype("u1"))


def tile(paint, seed):
    """Give the photo, and the corner of its 14 px defect."""
    random, pixels = np.random.default_rng(seed), np.full((84, 84, 3), 140.0)
    x, y = 14 * random.integers(0, 6, 2)
    if paint:
        pixels[y : y + 14, x : x + 14] = paint
    return picture(pixels, random), (x, y)


def cell(dark, red, seed, centre=None):
    random, pixels = np.random.default_rng(seed), np.full((112, 112, 3), (235.0, 225, 200))
    x, y = random.integers(48, 64, 2) if centre is None else centre
    distance = np.hypot(*(np.mgrid[:112, :112] - np.array([y, x])[:, None, None]))
    pixels[distance < 20] = (200, 60, 60) if red else (60, 60, 200)
    pixels[distance < 10] = (20, 0, 40) if dark else (120, 200, 120)
    return picture(pixels, random)


def run(data, out, options, *flags):
    options = [f"{key}={value}" for key, value in options.items()]
    assert main(["fit", *map(str, (data, "--out", out, *flags)), "--cfg-options", *options]) == 0
    return ConceptInferencer(out / "model.pth")


@pytest.fixture(scope="module")
def inspector(tmp_path_factory, probe_options):
    root = tmp_path_factory.mktemp("tiles")
    for number, (name, paint) in enumerate(DEFECTS.items()):
        (root / "photos" / name).mkdir(parents=True)
        for n in range(16):
            tile(paint, 100 * number + n)[0].save(root / "photos" / name / f"{n}.png")
    write_tree(TILES, root / "tree.csv")
    flags = "--concepts", root / "tree.csv", "--size", 84, "--sensitivity", "rust=90"
    return run(root / "photos", root / "out", probe_options, *flags)


def holds(box, corner):
    centre = np.add(corner, 7)
    return (box[:2] < centre).all() and (centre < box[2:]).all() and box[2] - box[0] < 30


@pytest.mark.parametrize(("name", "reason"), [("blowhole", "pit: dark"), ("rust", "stain")])
def test_a_defect_is_named_and_placed_wherever_it_lies(inspector, name, reason):
    for seed in range(900, 905):
        photo, corner = tile(DEFECTS[name], seed)
        (one,) = inspector(photo)
        assert (one.prediction, one.reasons(name)[0].text) == (name, reason)
        assert one.object_mask.min() > 0.9 and holds(one.box, corner)


def test_a_good_tile_has_no_defect_and_a_new_defect_is_unknown(inspector):
    (good,), (photo, corner) = inspector(tile(None, 900)[0]), tile((20, 220, 240), 901)
    assert good.prediction == "good" and not good.unknown and good.box == (0, 0, 84, 84)
    assert {reason.text for reason in good.reasons()} == {"no pit", "no stain"}
    (new,) = inspector(photo)
    assert new.unknown and holds(new.box, corner)


def test_fit_keeps_the_sensitivity_that_was_asked_for(inspector):
    assert "rust" in inspector.operating_point().sentences()[0]


@pytest.fixture(scope="module")
def cells(tmp_path_factory):
    """The core's darkness has nothing to do with the class."""
    root, lines = tmp_path_factory.mktemp("cells"), ["image,label,core: dark,rim: warm"]
    for n in range(64):
        cell(n // 2 % 2, n % 2, n).save(root / f"{n}.png")
        lines.append(f"{n}.png,{'ab'[n % 2]},{n // 2 % 2},{n % 2}")
    (root / "labels.csv").write_text("\n".join(lines))
    return root / "labels.csv"


@pytest.fixture(scope="module")
def counter(cells, tmp_path_factory, probe_options):
    return run(cells, tmp_path_factory.mktemp("run"), probe_options, "--size", 112)


def findings(explanation):
    names = [concept.name for concept in explanation.tree.concepts]
    return explanation.scores[[names.index("core: dark"), names.index("rim: warm")]]


@pytest.mark.parametrize("centre", [(56, 56), (28, 84)])
def test_findings_are_read_from_a_small_object_in_a_window_around_it(counter, centre):
    for truth in np.ndindex(2, 2):
        (one,) = counter(cell(*truth, 900, centre))
        assert findings(one) == pytest.approx(truth, abs=0.35)
        assert one.object_mask.shape == (64, 64)  # Twice as fine as without a window.
        assert np.abs(one.peaks - centre).max() < 28


def test_the_window_follows_a_given_box(counter):
    left, right = (np.array(cell(n, n, 0, (28 + 56 * n, 56))) for n in (0, 1))
    photo = counter.encode(np.concatenate([left[:, :56], right[:, 56:]], axis=1))
    for n in (0, 1):
        one = photo.explain(box=(6 + 56 * n, 34, 50 + 56 * n, 78))
        assert findings(one) == pytest.approx([n, n], abs=0.35)


def test_the_whole_frame_can_be_asked_for(cells, tmp_path, probe_options):
    model = run(cells, tmp_path, probe_options, "--size", 56, "--whole-frame")
    assert model(cell(0, 0, 0))[0].object_mask.min() == 1


def test_tuning_moves_the_last_block_alone_and_the_rest_is_fitted_on_other_photos(
    cells, counter, tmp_path, probe_options
):
    model = run(cells, tmp_path, probe_options, "--size", 112, "--tune", 1)
    towers = (one.model.grounder.backbone.guidance.tower.blocks for one in (model, counter))
    moved = [not a.mlp.fc1.weight.equal(b.mlp.fc1.weight) for a, b in zip(*towers, strict=True)]
    assert moved == [False, True]
    kept, every = (len(one.head.kept.patch) for one in (model, counter))
    assert kept == pytest.approx(every / 3, abs=2)


def test_a_photo_of_another_domain_is_unknown_though_it_has_a_known_defect(inspector):
    pixels = np.array(tile(DEFECTS["blowhole"], 900)[0]).astype(float)
    pixels[pixels.mean(axis=2) > 100] = (110, 150, 140)
    assert inspector(picture(pixels, np.random.default_rng(0)))[0].unknown
