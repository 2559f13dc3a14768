"""Fixtures for the whole suite. They are made once: change only copies of their files."""

import pytest
from huggingface_hub import constants

from tests import recipes


@pytest.fixture(scope="session", autouse=True)
def _temporary_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("OACBM_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(autouse=True)
def _no_hub(request, monkeypatch, tmp_path_factory):
    """Only a slow test may read pretrained weights, downloaded or cached."""
    if not request.node.get_closest_marker("slow"):
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path_factory.getbasetemp() / "hub"))


@pytest.fixture(scope="session", autouse=True)
def _as_on_a_cpu():
    """On a GPU too, tests compare float32 with float32 and count batches of four."""
    from oacbm_mm.explain import hardware

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(hardware, "HALF_BY_DEFAULT", ())
        patch.setattr(hardware, "free_memory", lambda _: None)
        yield


@pytest.fixture(scope="session", autouse=True)
def _short_calibration():
    """Tiny random towers have nothing to converge to. Yields what `full_calibration` restores."""
    from oacbm_mm.layers import colours, discriminant

    steps = {module: module.STEPS for module in (colours, discriminant)}
    with pytest.MonkeyPatch.context() as patch:
        for module in steps:
            patch.setattr(module, "STEPS", 15)
        yield steps


@pytest.fixture
def full_calibration(_short_calibration, monkeypatch):
    for module, steps in _short_calibration.items():
        monkeypatch.setattr(module, "STEPS", steps)


@pytest.fixture
def quick_runner(monkeypatch):
    """Halves a tiny run: MMEngine formats the config six times, and collects for each data set."""
    monkeypatch.setattr("mmengine.config.config.FormatCode", lambda text, **_: (text, False))
    monkeypatch.setattr("gc.collect", lambda *_: 0)


@pytest.fixture(scope="session")
def tiny_towers(tmp_path_factory):
    """The folder of each of "siglip", "dinov2", "clip", "llama" and "llm2clip"."""
    from tests import tiny

    root = tmp_path_factory.mktemp("towers")
    names = ("siglip", "dinov2", "clip", "llama", "llm2clip")
    return {name: getattr(tiny, f"save_{name}")(root / name) for name in names}


@pytest.fixture(scope="session")
def probe_options(tiny_towers):
    """The options that put `fit`'s recipe for class labels on tiny towers."""
    return {
        "model.proposer": None,
        "model.grounder.backbone.pretrained": str(tiny_towers["siglip"]),
        "model.grounder.backbone.guidance": str(tiny_towers["dinov2"]),
        "model.grounder.backbone.size": (56, 56),
        "model.grounder.concept_encoder.pretrained": str(tiny_towers["siglip"]),
    }


@pytest.fixture(scope="session")
def shapes(tmp_path_factory):
    """The demo's drawn data at 64 px: 24 `train` photos, three of each seen object, 10 `val`."""
    from oacbm_mm.datasets.shapes import draw_dataset

    return draw_dataset(tmp_path_factory.mktemp("shapes"), train=24, val=10, size=64)


@pytest.fixture(scope="session")
def birds(tmp_path_factory):
    """The CUB layout: two species, with five `train` and five `test` photos of noise each."""
    from tests.datasets.miniatures import write_cub

    return write_cub(tmp_path_factory.mktemp("birds"), photos=10)


@pytest.fixture(scope="session")
def tiny_options(tiny_towers):
    """`tiny_options(cfg, data_root=None, size=64, epochs=1)`: a dict for `load_config`."""
    return lambda cfg, *args, **sizes: recipes.tiny_options(cfg, tiny_towers, *args, **sizes)


@pytest.fixture(scope="session")
def tiny_config(tiny_towers):
    """`tiny_config("oacbm_cub.py", data_root=None, options=None, size=64, epochs=1)`: a Config."""
    return lambda name, *args, **sizes: recipes.tiny_config(name, tiny_towers, *args, **sizes)


@pytest.fixture(scope="session")
def grounder_checkpoint(tiny_config, shapes, tmp_path_factory):
    """configs/oacbm_adeparts.py after four steps on `shapes`."""
    from oacbm_mm.apis.runs import train

    cfg = tiny_config("oacbm_adeparts.py", shapes)
    return train(cfg, work_dir=tmp_path_factory.mktemp("grounder"), validate=False)


@pytest.fixture(scope="session")
def classifier_checkpoint(tiny_config, birds, tmp_path_factory):
    """configs/oacbm_cub.py after four steps on `birds`."""
    from oacbm_mm.apis.runs import train

    cfg = tiny_config("oacbm_cub.py", birds, epochs=2)
    return train(cfg, work_dir=tmp_path_factory.mktemp("classifier"), validate=False)


@pytest.fixture
def quick_fits(monkeypatch):
    """The baselines' heads take a few steps, and SALF-CBM draws four circles on a photo."""
    from oacbm_mm.experiments.baselines import SALFCBM
    from oacbm_mm.layers import classifiers

    for fit in (classifiers.sparse_logistic, classifiers.softmaxed.__wrapped__):
        monkeypatch.setattr(fit, "__defaults__", (10,))
    monkeypatch.setattr(SALFCBM.__init__, "__defaults__", (None, 2, 0.25, 5))
    monkeypatch.setattr("oacbm_mm.evaluation.tally._ROUNDS", 20)
