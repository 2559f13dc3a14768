"""Wrote ba375c9/, except real/. It runs only under that commit: see README.md."""

import json
import os
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path
from unittest.mock import patch

import answers
import numpy as np
import torch
from PIL import Image

from oacbm_mm.apis import ConceptInferencer
from oacbm_mm.apis.fit import fit
from oacbm_mm.apis.runs import load_config, train
from oacbm_mm.concepts import ConceptTree, Row, read_tree, write_tree
from oacbm_mm.fitting import distil as distilling
from oacbm_mm.teaching import edits
from oacbm_mm.teaching.session import open_session
from tests import tiny
from tests.recipes import tiny_config

HERE = Path(__file__).resolve().parent
CLASSES = ("car", "house", "rocket", "sailboat", "truck")
TOWERS = {name: f"towers/{name}" for name in ("siglip", "dinov2", "llama")}
PROBES = dict(size=56, options=answers.TINY_TOWERS)
SMALL = answers.SMALL_MODEL
PHOTO, OTHER = "shapes/images/val/car_0.JPEG", "shapes/images/val/mushroom_8.JPEG"
SPARSE = [{"concepts_per_class": 10}, {"concepts_per_class": 5}]
HEADS = [*SPARSE, {"readout": "cls"}, {"readout": "patch_guided"}]


def save(path, value):
    rounded = json.loads(json.dumps(value), parse_float=lambda text: round(float(text), 6))
    Path(path).write_text(json.dumps(rounded, separators=(",", ":")) + "\n")


def record(name, checkpoint, config=None, heads=(), other_tree=True):
    """Keep a checkpoint without its optimiser, and what it answers."""
    saved, model = torch.load(checkpoint, weights_only=False), f"models/{name}.pth"
    meta = {key: value for key, value in saved["meta"].items() if key == "oacbm"}
    torch.save({"meta": meta, "state_dict": saved["state_dict"]}, model)
    then = {"config": config} if config else {}
    if name == "stock":
        then["probabilities"] = answers.probabilities(config, model)
        return save(f"models/{name}.json", then)
    if config:
        then["metrics"] = answers.metrics(config, model)
    asks = [dict(photo=PHOTO), dict(photo=OTHER), dict(photo=PHOTO, box=(8, 4, 40, 50))]
    asks += [dict(photo=PHOTO, other_tree=True)] * other_tree
    asks += [dict(photo=photo, head=head) for head in heads for photo in (PHOTO, OTHER)]
    then["cases"] = [{"ask": ask, "answer": answers.answer(model, **ask)} for ask in asks]
    save(f"models/{name}.json", then | {"tree": answers.rows(ConceptInferencer(model).tree)})


def fitted(name, data, **settings):
    """Keep what `fit` writes, with its config's paths made relative."""
    fit(data, name, **settings)
    text = Path(name, "config.py").read_text().replace(f"{os.getcwd()}/", "")
    Path(f"models/{name}.py").write_text(text.replace(f"{name}/concepts.csv", f"models/{name}.csv"))
    shutil.copy(f"{name}/concepts.csv", f"models/{name}.csv")
    record(name, f"{name}/model.pth", f"models/{name}.py")


def trained(name, cfg, keep_config=True, **asks):
    if keep_config:
        cfg.dump(f"models/{name}.py")
    config = f"models/{name}.py" if keep_config else None
    record(name, train(cfg, work_dir=name, validate=False), config, **asks)


def teach(out, tree, every):
    """Click each part of every nth photo at a pixel of its mask, and answer some questions."""
    categories = json.loads(Path("shapes/annotations/train/train.json").read_text())["categories"]
    with open_session("folders/train", out, tree, **PROBES) as session:
        for n, key in list(enumerate(session.photos.keys))[::every]:
            mask = np.array(Image.open(f"shapes/annotations/train/{Path(key).stem}.png"))
            own = [one for one in categories if one["supercategory"] == Path(key).parent.name]
            for one in own:
                if len(pixels := np.argwhere(mask == one["id"])):
                    y, x = (pixels[len(pixels) // 2] + 0.5) / 64
                    part = one["name"].split(maxsplit=1)[1]
                    session.edit(edits.Mark(kind="click", photo=n, part=part, x=x, y=y))
            if every > 1:
                name = Path(key).parent.name
                if name not in ("car", "truck"):
                    session.edit(edits.Mark(kind="absent", photo=n, part="wheel"))
                said = dict(part="body", attribute="red", present=name in ("car", "rocket"))
                session.edit(edits.Answer(kind="answer", photo=n, **said))
        if every > 1:
            session.edit(edits.Mark(kind="click again", photo=0, part="wheel", x=0.7, y=0.7))
            session.edit(edits.AddName(kind="add part", name="chimney"))
            session.edit(edits.AddName(kind="add class", name="van"))
            session.edit(edits.EditRow(kind="add row", object="van", part="body", attribute="grey"))
            session.edit(edits.SetClass(kind="class", photo=1, object="van"))
    Path(out, "model.pth").unlink(missing_ok=True)


def class_folders():
    for photo in Path("shapes/images").glob("*/*"):
        if (name := photo.stem.partition("_")[0]) in CLASSES:
            (folder := Path("folders", photo.parent.name, name)).mkdir(parents=True, exist_ok=True)
            shutil.copy(photo, folder)
    tree = ConceptTree([r for r in read_tree("shapes/concepts.csv").rows if r.object in CLASSES])
    fitted("probes", "folders/train", concepts=tree, val="folders/val", **PROBES)
    teach("taught", tree, every=2)
    fit("folders/train", "marks", labels="taught/labels.json", **PROBES)
    record("marks", "marks/model.pth")

    model = ConceptInferencer("models/marks.pth")
    model.add_class("bus", ["body: yellow", "wheel: black", "ladder: long"])
    model.add_class("mushroom", photos=sorted(Path("shapes/images/train").glob("mushroom*")))
    model.switch_off("window: light blue")
    model.save("edited.pth")
    record("edited", "edited.pth")
    return tree


def distil(teacher, data, out):
    """`distil` has no option for the student's width, and its own takes 2 MB."""
    as_released = distilling._settings

    def narrow(*args, **kwargs):
        settings = as_released(*args, **kwargs)
        settings["model"]["grounder"]["width"] = 8
        settings["model"]["grounder"]["adapter"] |= dict(width=8, depth=1)
        return settings

    with patch.object(distilling, "_settings", narrow):
        distilling.distil(teacher, data, out, tower="towers/dinov2", size=56, epochs=30)


def by_gradients(tree):
    teach("clicked", tree, every=1)
    cfg = tiny_config("oacbm_cub_calibrated.py", TOWERS, None, SMALL, epochs=6)
    data = dict(type="UserDataset", data_root="folders/train", labels="clicked/labels.json")
    cfg.train_dataloader.dataset = data | {"pipeline": cfg.train_dataloader.dataset.pipeline}
    trained("keypoints", cfg, keep_config=False, heads=HEADS)
    trained("segmentor", tiny_config("oacbm_adeparts.py", TOWERS, "shapes", SMALL, epochs=40))
    paper = SMALL | {"model.grounder.neck.decoder_widths": (8,)}
    del paper["model.grounder.concept_encoder.pretrained"]
    trained("paper", tiny_config("oacbm_adeparts_paper.py", TOWERS, "shapes", paper, epochs=20))
    fitted("masks", "shapes", val="shapes", epochs=20, size=56, options=SMALL)

    distil("models/keypoints.pth", "folders/train", "small")
    record("classifier_student", "small/model.pth", heads=SPARSE, other_tree=False)
    distil("models/segmentor.pth", "shapes", "small2")
    seen = Path("shapes/concepts.csv").read_text().replace("unseen", "unused")
    Path("models/seen.csv").write_text(seen)  # A student has no unseen concepts.
    cfg = load_config(
        "models/segmentor.py", {"test_dataloader.dataset.concepts": "models/seen.csv"}
    )
    cfg.dump(config := "models/segmentor_student.py")
    record("segmentor_student", "small2/model.pth", config, other_tree=False)

    cfg = tiny_config("mixing/image_classifier_resnet.py", TOWERS, epochs=10)
    one_stage = dict(num_stages=1, strides=(1,), dilations=(1,), out_indices=(0,))
    cfg.model.backbone.update(stem_channels=8, base_channels=8, **one_stage)
    cfg.model.neck.update(in_channels=8, out_channels=16)
    cfg.model.head.update(num_concepts=16, num_classes=len(CLASSES), concepts_per_class=4)
    cfg.optim_wrapper.optimizer.lr = 0.05
    for loader, split in (("train", "train"), ("val", "val"), ("test", "val")):
        steps = cfg[f"{loader}_dataloader"].dataset.pipeline
        photos = dict(type="CustomDataset", data_root=f"folders/{split}")
        data = dict(type="ConceptLabelDataset", dataset=photos, concepts="models/probes.csv")
        cfg[f"{loader}_dataloader"].dataset = data | {"pipeline": steps}
    trained("stock", cfg)


def killed_fit():
    step = torch.optim.AdamW.step

    def until_a_checkpoint(*args, **kwargs):
        if Path("runs/fit/training/last_checkpoint").exists():
            raise KeyboardInterrupt
        return step(*args, **kwargs)

    with patch.object(torch.optim.AdamW, "step", until_a_checkpoint), suppress(KeyboardInterrupt):
        fit("shapes", "runs/fit", epochs=2, size=56, options=SMALL)
    Path("runs/fit/contact_sheet.png").unlink()
    for logs in list(Path("runs/fit/training").glob("20*_*")):
        shutil.rmtree(logs)
    save("runs/epoch_1.json", answers.answer("runs/fit/training/epoch_1.pth", PHOTO))


def trees():
    rows = [
        Row("crane", "neck", "long", facet="shape", id="n02012849", weight=0.5),
        Row("crane", "arm", 'steel, "latticed"', id="n03126707", split="unseen"),
        Row("émeu", "leg"),
        Row("", "wing", "red", facet="colour"),
    ]
    Path("trees").mkdir()
    for suffix in ("csv", "json", "yaml"):
        write_tree(ConceptTree(rows), f"trees/tree.{suffix}")
    save("trees/rows.json", answers.rows(ConceptTree(rows)))


if __name__ == "__main__":
    os.chdir(tempfile.mkdtemp(prefix="release"))
    os.environ["OACBM_CACHE"] = os.path.abspath("cache")
    for shared in ("towers", "shapes"):
        shutil.copytree(HERE / "892a372" / shared, shared)
    tiny.save_llama("towers/llama")
    Path("models").mkdir()
    trees()
    by_gradients(class_folders())
    killed_fit()
    for kept in ("towers/llama", "folders", "taught", "models", "trees", "runs"):
        shutil.copytree(kept, HERE / "ba375c9" / kept)
