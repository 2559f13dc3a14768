"""The rows of each table."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from mmengine.config import Config

from oacbm_mm.concepts.tree import ConceptTree
from oacbm_mm.datasets.contents import contents_digest
from oacbm_mm.datasets.holdout import few_of_each, mark_unseen
from oacbm_mm.engine.building import build_data, build_model
from oacbm_mm.errors import UserError
from oacbm_mm.evaluation.tally import Figures
from oacbm_mm.evaluation.tuning import tune
from oacbm_mm.experiments.reproduce import scoring, variants
from oacbm_mm.experiments.reproduce.comparison import Entry
from oacbm_mm.experiments.reproduce.store import Digests, Run, Train
from oacbm_mm.models.heads.base import layer_name

OURS = "OA-CBM"
GROUNDERS = dict(clip="CLIP", dino="DINO", scclip="SC-CLIP", salf="SALF-CBM", dot="DOT-CBM")
CLASSIFIERS = dict(labo="LaBo", sccbm="SC-CBM", salf="SALF-CBM", dot="DOT-CBM")

_VOCABULARIES = {"concepts": "Concepts", "parts": "Part names only"}
_BACKGROUNDS = {"threshold": "own threshold", "mask": "our mask"}


@dataclass(eq=False)
class Study:
    """One config, and what `reproduce` was asked for."""

    cfg: Config
    out: Path
    methods: Sequence[str]
    seeds: int
    epochs: int
    subset: int
    llama: str
    checkpoint: Path | None
    trainer: Train

    @cached_property
    def test(self) -> Any:
        return build_data(self.cfg, "test_dataloader")

    @cached_property
    def train(self) -> Any:
        return build_data(self.cfg, "train_dataloader")

    @cached_property
    def unmarked_tree(self) -> ConceptTree:
        return _unmarked(self.cfg, "test_dataloader").tree

    @cached_property
    def few(self) -> list[int]:
        return few_of_each(self.train, self.subset)

    @cached_property
    def digests(self) -> Digests:
        training = contents_digest(self.train)
        if self.cfg.get("val_dataloader"):
            training += contents_digest(build_data(self.cfg, "val_dataloader"))
        return Digests(training, contents_digest(self.test))

    def run(self, name: str, cfg: Config, checkpoint: Path | None = None) -> Run:
        return Run(self.out, name, cfg, self.digests, self.trainer, checkpoint)

    def check_checkpoint(self) -> None:
        """Refuse a checkpoint of other classes or concepts now, and not after the baselines."""
        trained = build_model(self.cfg, self.checkpoint).grounder.trained_tree
        if trained is None or _taught(trained) != _taught(self.train.tree):
            raise UserError(
                f"{self.checkpoint} was trained on other classes or concepts than those of "
                f"{self.train.tree.source}. Leave out --checkpoint, and it is trained on these."
            )

    def ours(self, cfg: Config, seed: int) -> Run:
        first = (cfg.get("randomness") or {}).get("seed") or 0
        cfg = variants.changed(cfg, {"randomness.seed": first + seed})
        return self.run(f"ours-seed{seed}", cfg, None if seed else self.checkpoint)

    def baselines(self, names: dict[str, str], data: str) -> Iterator[tuple[str, str, Run]]:
        """The short name, the title and the run of each that was asked for."""
        for key in filter(self.methods.__contains__, names):
            yield key, names[key], self.run(key, self._baseline(key, data))

    def _baseline(self, key: str, data: str) -> Config:
        cfg = variants.baseline(self.cfg, f"{key}_{data}")
        if key == "salf":
            cfg.model.grounder.photos = self.subset
        return cfg

    def on_subset(self, name: str, cfg: Config) -> Run:
        return self.run(f"{name}-subset", variants.on_subset(cfg, self.few))

    def classes(self, run: Run) -> dict[str, Figures]:
        return run.scored("classes", lambda: scoring.score_classes(run.model(), self.test))

    def maps(self, run: Run, words: str = "concepts", mask: Run | None = None) -> dict[str, Any]:
        """Score a run's maps. With `mask`, also score them inside that run's object mask."""

        def compute() -> dict[str, Any]:
            tree = self.unmarked_tree if words == "concepts" else _parts_only(self.unmarked_tree)
            lent = {"model.grounder.mask_from": str(mask.checkpoint)} if mask else {}
            model: Any = build_model(variants.changed(run.cfg, lent), run.checkpoint)
            chosen = {}
            if threshold := not run.cfg.model.grounder.get("mask_head"):
                held = run.cfg.train_dataloader.dataset.get("unseen_objects")
                taught = mark_unseen(tree, held) if held else tree
                seen = _unmarked(run.cfg, "train_dataloader", concepts=mark_unseen(taught, []))
                chosen = tune(model, seen, run.cfg.get("search") or {})
            test = build_data(run.cfg, "test_dataloader", concepts=tree)
            return {"chosen": chosen, **scoring.score_maps(model, test, threshold)}

        return run.scored(f"{words}_with_{mask.folder.name}" if mask else words, compute)


def _taught(tree: ConceptTree) -> set[tuple[str, str, str]]:
    return {(row.object, row.part, row.attribute) for row in tree.seen().rows}


def _unmarked(cfg: Config, loader: str, **changes: Any) -> Any:
    """The data set without its `unseen_objects`, which can mark a tree only once."""
    if cfg[loader].dataset.get("unseen_objects"):
        changes["unseen_objects"] = ()
    return build_data(cfg, loader, **changes)


def _parts_only(tree: ConceptTree) -> ConceptTree:
    rows = (replace(row, attribute="", facet="", weight=1.0, value="") for row in tree.rows)
    return ConceptTree(dict.fromkeys(rows), tree.source)


def _own(scored: dict[str, Any]) -> Figures:
    return scored.get("mask") or scored["threshold"]


def grounding(study: Study) -> Iterator[Entry]:
    if "gt_sem_seg" not in study.test[0]["data_samples"]:
        raise UserError(
            f"The data of {study.cfg.filename} has no part masks. Give another --config."
        )
    cfg = variants.changed(study.cfg, {"model.type": "OACBMSegmentor"})
    seeds = [study.ours(cfg, seed) for seed in range(study.seeds)]
    mask = seeds[0] if cfg.model.grounder.get("mask_head") else None
    small = f"Trained on SALF-CBM's {len(study.few)} photos alone"
    for words, section in _VOCABULARIES.items():
        harmonic = words == "concepts"  # Unseen objects have few parts of their own.
        for _, title, run in study.baselines(GROUNDERS, "adeparts"):
            scored = study.maps(run, words, mask)
            for way in filter(scored.__contains__, _BACKGROUNDS):
                yield Entry(section, title, _BACKGROUNDS[way], [scored[way]], harmonic)
        if "ours" in study.methods:
            runs = seeds if words == "concepts" else seeds[:1]
            yield Entry(section, OURS, "", [_own(study.maps(run, words)) for run in runs], harmonic)
    for key, title, run in study.baselines(GROUNDERS, "adeparts"):
        if key == "salf":  # It has no head, so it has learned from no other photo.
            yield Entry(small, title, "", [study.maps(run, mask=mask)["threshold"]])
            yield Entry(small, OURS, "", [_own(study.maps(study.on_subset("ours", cfg)))])


def classification(study: Study) -> Iterator[Entry]:
    if "probe" in study.methods:
        variants.check_towers(study.cfg)
    if (~study.test.tree.unseen_objects).sum() < 2:
        raise UserError(f"The data of {study.cfg.filename} has under two classes. Give another.")
    cfg, section, subset = study.cfg, "All training photos", []
    for key, title, run in study.baselines(CLASSIFIERS, "cub"):
        (figures,) = study.classes(run).values()
        setting = f"{len(study.few)} photos circled" if key == "salf" else ""
        yield Entry(section, title, setting, [_unpointed(figures) if key == "labo" else figures])
        subset += [(title, run.cfg)] if key == "salf" else []
    if "ours" in study.methods:
        seeds = [study.classes(study.ours(cfg, seed)) for seed in range(study.seeds)]
        for name in seeds[0]:
            readout, _, count = name.removeprefix(scoring.PAPERS_HEAD).partition("-")
            setting = f"{readout}, {count} concepts a class" if count else readout
            setting += ", the paper's head" * name.startswith(scoring.PAPERS_HEAD)
            rows = [_unpointed(one[name]) if readout == "cls" else one[name] for one in seeds]
            yield Entry(section, OURS, setting, rows)
    if "probe" in study.methods:
        yield Entry(section, "Linear probe", "no concepts", [_probe(study)])
    for title, salf in subset:
        small = f"Trained on SALF-CBM's {len(study.few)} photos alone"
        yield Entry(small, title, "", [study.classes(study.on_subset("salf", salf))["patch"]])
        yield Entry(small, OURS, "patch", [study.classes(study.on_subset("ours", cfg))["patch"]])


def _unpointed(figures: Figures) -> Figures:
    """Drop `pointing`, for a classifier that reads no map."""
    return {key: value for key, value in figures.items() if key != "pointing"}


def _probe(study: Study) -> Figures:
    def compute() -> Figures:
        return scoring.linear_probe(build_model(study.cfg, None), study.train, study.test)

    return study.run("probe", study.cfg).scored("classes", compute)


def ablation(study: Study) -> Iterator[Entry]:
    section = f"Trained for {study.epochs} epoch{'s' * (study.epochs > 1)}"
    short = variants.shortened(study.cfg, study.epochs)
    for key, (title, cfg) in variants.ablations(short, study.llama).items():
        if key not in study.methods:
            continue
        run = study.run(key, cfg)
        if cfg.model.type == "OACBMSegmentor":
            yield Entry(section, OURS, title, [_own(study.maps(run))])
        else:
            yield Entry(section, OURS, title, [study.classes(run)[_default_layer(cfg)]])


def _default_layer(cfg: Config) -> str:
    return layer_name(
        cfg.model.head.get("readout", "patch"), cfg.model.head.get("concepts_per_class")
    )
