"""The shipped configs, on miniatures that lie where `oacbm data prepare` puts the real data."""

import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from mmengine.config import Config
from mmpretrain.datasets import CIFAR100

from oacbm_mm.apis import runs
from oacbm_mm.errors import UserError
from oacbm_mm.models.checkpoints import load_model, read_checkpoint
from tests.datasets import miniatures
from tests.models.scenes import weights
from tests.recipes import CONFIGS, write_food

pytestmark = pytest.mark.usefixtures("quick_runner")

RECIPES = sorted(path.name for path in CONFIGS.glob("oacbm_*.py"))


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_partimagenet():
    """Goldfish and tiger are seen, the tench is unseen, and the kite is not in the benchmark."""
    categories = [(o, p) for o in ("Fish", "Quadruped", "Bird") for p in ("Head", "Body")]
    synsets = {"n01443537": 0, "n02129604": 2, "n01440764": 0, "n01608432": 4}
    masks = {
        f"{synset}_{number}": miniatures.two_parts(head, head + 1, len(categories))
        for synset, head in synsets.items()
        for number in range(3)
    }
    for split in ("train", "val"):
        miniatures.write_masks(Path("data/PartImageNet"), categories, masks, split)


def write_cifar(monkeypatch):
    folder = Path("data/cifar100", CIFAR100.base_folder)
    folder.mkdir(parents=True)
    pixels = np.random.default_rng(0).integers(0, 256, (8, 3 * 32 * 32), dtype=np.uint8)
    for split in ("train", "test"):
        (folder / split).write_bytes(pickle.dumps({"data": pixels, "fine_labels": [0, 99] * 4}))
    monkeypatch.setattr(CIFAR100, "_check_integrity", lambda self: True)


def write_imagenet():
    root, labels = Path("data/imagenet"), {"n01440764": 0, "n01443537": 1}
    (root / "meta").mkdir(parents=True)
    for split in ("train", "val"):
        photos = {f"{synset}/{n}.JPEG": labels[synset] for synset in labels for n in range(4)}
        (root / f"meta/{split}.txt").write_text("".join(f"{p} {n}\n" for p, n in photos.items()))
        for name in photos:
            miniatures.write_photo(root / split / name)
    rows = "object,part,attribute\ntench,body,olive\ngoldfish,body,orange\ngoldfish,tail,long\n"
    (root / "concepts.csv").write_text(rows)


def depth(path):
    bases = Config._get_base_files(str(path))
    return 1 + max((depth(path.parent / base) for base in bases), default=0)


def test_inheritance_is_at_most_three_deep():
    assert max(map(depth, CONFIGS.rglob("*.py"))) <= 3


@pytest.mark.parametrize("name", RECIPES)
def test_validation_is_on_photos_held_out_of_training(name):
    cfg = runs.load_config(CONFIGS / name)
    if not cfg.get("val_dataloader") or not cfg.get("train_dataloader"):
        assert not cfg.default_hooks.checkpoint.get("save_best")
        return
    train, val = cfg.train_dataloader.dataset, cfg.val_dataloader.dataset
    assert train.split == val.split == "train" != cfg.test_dataloader.dataset.split
    assert train.holdout == {**val.holdout, "take": "rest"} and val.holdout.take == "held"


@pytest.mark.parametrize("name", ["partattrimagenet", "partattrcub", "partattrcub_siglip2"])
def test_the_paper_s_recipes(name, tiny_config):
    write_partimagenet() if name == "partattrimagenet" else miniatures.write_cub70(Path("data/cub"))
    # One step, on a grid of 2 by 2: the neck keeps its full size.
    options = {"train_dataloader.dataset.indices": 2, "val_dataloader.dataset.indices": 1}
    cfg = tiny_config(f"oacbm_{name}.py", options=options, size=32)
    cfg.model.grounder.neck.window = 2
    checkpoint = runs.train(cfg)
    assert checkpoint.parent == Path("work_dirs", f"oacbm_{name}").resolve()
    model, _ = load_model(checkpoint)
    assert model.grounder.neck.decoder.out.weight.any()
    saved = read_checkpoint(checkpoint.with_name("epoch_1.pth"))["optimizer"]["state"]
    assert len(saved) == sum(one.requires_grad for one in model.parameters())  # None is unused.
    cfg.test_dataloader.dataset.indices = [0, -1]
    metrics = runs.test(cfg, checkpoint)
    assert {"pred_all/hIoU", "pred_obj/hIoU", "oracle_all/hIoU", "object/IoU"} <= metrics.keys()


@pytest.mark.parametrize("name", ["partattrimagenet", "partattrcub"])
def test_a_paper_s_recipe_and_its_stand_in_differ_in_their_towers_alone(name):
    paper = runs.load_config(CONFIGS / f"oacbm_{name}.py").to_dict()
    other = runs.load_config(paper.pop("without_weights")).to_dict()
    for cfg in (paper, other):
        del cfg["model"]["grounder"]["backbone"], cfg["model"]["grounder"]["concept_encoder"]
    del other["model"]["unseen_offset"], other["model"]["object_scale"]  # These suit its Llama.
    assert paper == other


@pytest.mark.slow
def test_the_paper_s_recipe_with_a_real_llama_under_a_learned_adapter(tiny_config):
    write_partimagenet()
    tree = "object,id,part,attribute,split\n" + "".join(
        f"{name},{synset},{part},{look},{split}\n"
        for name, synset, look, split in [
            ("goldfish", "n01443537", "orange", "seen"),
            ("tiger", "n02129604", "striped", "seen"),
            ("tench", "n01440764", "olive", "unseen"),
            ("kite", "n01608432", "brown", "unused"),
        ]
        for part in ("head", "body")
    )
    Path("tree.csv").write_text(tree)
    options = {f"{kind}_dataloader.dataset.concepts": "tree.csv" for kind in ("train", "test")}
    cfg = tiny_config("oacbm_partattrimagenet.py", options=options, epochs=3)
    llama = dict(pretrained="HuggingFaceTB/SmolLM2-135M-Instruct", dtype="float32")
    cfg.model.grounder.concept_encoder.update(llama, adapter=None, out_channels=32)
    checkpoint = runs.train(cfg, validate=False)
    before, after = weights(checkpoint.with_name("epoch_2.pth")), weights(checkpoint)
    name = "grounder.text.encoder.adapter.1.weight"
    assert after[name].shape == (32, 576) and not torch.equal(before[name], after[name])
    assert "oracle_obj/hIoU" in runs.test(cfg, checkpoint)


@pytest.mark.parametrize("name", ["food101", "food3", "cifar100", "imagenet"])
def test_recipes_for_class_labels_are_fitted_at_once(name, tiny_config, monkeypatch):
    if name.startswith("food"):
        write_food(Path("data/food-101" if name == "food101" else "data/food3/food-101"))
    else:
        write_cifar(monkeypatch) if name == "cifar100" else write_imagenet()
    cfg = tiny_config(f"oacbm_{name}.py")
    checkpoint = runs.train(cfg)
    model, _ = load_model(checkpoint)
    assert len(model.tree.objects) == dict(food101=101, food3=3, cifar100=100, imagenet=2)[name]
    assert not any(parameter.requires_grad for parameter in model.parameters())
    assert model.grounder.neck.probe.is_fitted and model.head.rule(model.tree).threshold
    assert runs.test(cfg, checkpoint).keys() == {"accuracy/top1", "accuracy/answered"}


@pytest.mark.parametrize("detectors", [False, True])
def test_a_config_can_start_from_a_frozen_grounder(detectors, grounder_checkpoint, tiny_options):
    bases = [
        "models/oacbm_siglip2",
        "datasets/food101",
        "schedules/adamw_cosine",
        "default_runtime",
    ]
    grounder = dict(frozen=True, attributes=dict(type="AttributeReader") if detectors else None)
    Path("mine.py").write_text(
        f"_base_ = {[f'oacbm_mm::_base_/{name}.py' for name in bases]}\n"
        f"model = dict(type='OACBMClassifier', grounder={grounder})\n"
        "default_scope, load_from = 'mmpretrain', 'grounder.pth'\n"
    )
    shutil.copy(grounder_checkpoint, "grounder.pth")
    write_food(Path("data/food-101"))
    cfg = runs.load_config("mine.py", tiny_options(runs.load_config("mine.py")))
    checkpoint = runs.train(cfg)
    before, after = weights(grounder_checkpoint), weights(checkpoint)
    frozen = ("grounder.adapter.", "grounder.neck.", "grounder.mask_head.")
    kept = [torch.equal(x, after[key]) for key, x in before.items() if key.startswith(frozen)]
    assert kept and all(kept)
    model, _ = load_model(checkpoint)
    assert len(model.head.rule(model.tree).labels) == 101
    assert "wheel" in model.grounder.trained.value["queries"]
    assert model.grounder.reader.detectors.is_fitted == detectors


@pytest.mark.parametrize(
    ("name", "fix"),
    [
        ("partattrimagenet", "oacbm data prepare partimagenet"),
        ("partattrcub", "oacbm data prepare cub70"),
        ("cub", "Unpack CUB_200_2011.tgz|oacbm data prepare cub"),
        ("cifar100", "oacbm data prepare cifar100"),
        ("food101", "oacbm data prepare food101"),
        ("imagenet", "data/imagenet/concepts.csv"),
    ],
)
def test_missing_data_says_how_to_obtain_it(name, fix):
    with pytest.raises(UserError, match=fix):
        runs.train(runs.load_config(CONFIGS / f"oacbm_{name}.py"))


def test_missing_weights_say_how_to_obtain_them(monkeypatch):
    def download(*args, **options):
        raise ConnectionError("no network")

    monkeypatch.setattr("oacbm_mm.towers.weights.try_to_load_from_cache", lambda *a, **k: None)
    monkeypatch.setattr("oacbm_mm.towers.weights.hf_hub_download", download)
    write_partimagenet()
    with pytest.raises(UserError, match="hf download microsoft/LLM2CLIP-Openai-B-16") as error:
        runs.train(runs.load_config(CONFIGS / "oacbm_partattrimagenet.py"))
    assert "oacbm_mm::oacbm_partattrimagenet_siglip2.py" in str(error.value)
