"""Our own configs, shrunk to tiny towers, small photos and a few steps."""

from pathlib import Path

CONFIGS = Path(__file__).parents[1] / "configs"
LOADERS = ("train_dataloader", "val_dataloader", "test_dataloader")
# A word in a hub name, and the tiny tower that stands in for it. The first that fits counts.
STAND_INS = {
    "llama": "llama",
    "smollm": "llama",
    "llm2clip": "llm2clip",
    "siglip": "siglip",
    "dinov2": "dinov2",
    "clip": "clip",
}


def _dicts(node, key):
    """Each dict in `node`, with its dotted key."""
    if isinstance(node, dict):
        yield key, node
        for name, value in node.items():
            yield from _dicts(value, f"{key}.{name}")
    elif isinstance(node, list):
        for index, value in enumerate(node):
            yield from _dicts(value, f"{key}.{index}")


def _model_options(cfg, towers, size):
    for key, node in _dicts(cfg.model, "model"):
        for name in ("pretrained", "guidance", "adapter", "align"):
            if isinstance(value := node.get(name), str) and not Path(value).exists():
                word = next(word for word in STAND_INS if word in value.lower())
                yield f"{key}.{name}", str(towers[STAND_INS[word]])
        for name in node.keys() & {"revision", "guidance_revision", "adapter_revision"}:
            yield f"{key}.{name}", None
        if node.get("align"):
            yield f"{key}.phrases", 200
        if node.get("type") == "CLIPBackbone" and node.get("size"):
            yield f"{key}.size", (size, size)


def _data_options(cfg, data_root, size):
    for loader in filter(cfg.get, LOADERS):
        yield from {f"{loader}.batch_size": 4, f"{loader}.num_workers": 0}.items()
        if data_root is not None:
            yield f"{loader}.dataset.data_root", str(data_root)
        for key, node in _dicts(cfg[loader].dataset, f"{loader}.dataset"):
            if node.get("type") == "ResizePhoto":
                yield f"{key}.size", (size, size)
                if node.get("label_size"):
                    yield f"{key}.label_size", (size // 4, size // 4)


def tiny_options(cfg, towers, data_root=None, size=64, epochs=1):
    """The `--cfg-options` that shrink `cfg`, as a dict."""
    options = dict([*_model_options(cfg, towers, size), *_data_options(cfg, data_root, size)])
    options["log_level"] = "WARNING"
    if cfg.model.get("proposer"):
        options["model.proposer"] = None
    if cfg.get("train_cfg") and "max_epochs" in cfg.train_cfg:
        options |= {"train_cfg.max_epochs": epochs, "train_cfg.val_interval": epochs}
    for key, node in _dicts(cfg.get("param_scheduler"), "param_scheduler"):
        if node.get("type") == "LinearLR":
            options[f"{key}.end"] = 2
    return options


def tiny_config(name, towers, data_root=None, options=None, **sizes):
    """The config `configs/<name>`, shrunk, and then changed by `options`."""
    from oacbm_mm.engine.configs import load_config

    cfg = load_config(CONFIGS / name)
    cfg.merge_from_dict(tiny_options(cfg, towers, data_root, **sizes))
    cfg.merge_from_dict(options or {})
    return cfg


def write_food(root, photos=3):
    """The Food-101 layout, with food3's classes."""
    from tests.datasets.miniatures import write_photo

    (root / "meta").mkdir(parents=True)
    for split in ("train", "test"):
        foods = ("macaroni_and_cheese", "paella", "waffles")
        names = [f"{food}/{split}{number}" for food in foods for number in range(photos)]
        (root / "meta" / f"{split}.txt").write_text("\n".join(names))
        for name in names:
            write_photo(root / "images" / f"{name}.jpg")
    return root
