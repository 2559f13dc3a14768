"""Being found as a plugin: our classes in both stacks' registries, and `oacbm_mm::` names."""

from collections.abc import Callable
from importlib import import_module
from types import ModuleType
from typing import TypeVar

from wrapt import register_post_import_hook

from oacbm_mm.shipped import config_path, is_shipped, model_path

_STACKS = ("mmseg.registry", "mmpretrain.registry")

MODEL_MODULES = {
    "OACBMClassifier": "models.classifiers.oacbm",
    "OACBMSegmentor": "models.segmentors.oacbm",
    "Grounder": "models.grounder",
    "DistilledGrounder": "models.distilled",
    "GuidanceBackbone": "models.backbones.guidance",
    "CLIPBackbone": "models.backbones.clip",
    "ProjectedBackbone": "models.backbones.projected",
    "TowerTextEncoder": "models.text_encoders.encoders",
    "LlamaConceptEncoder": "models.text_encoders.llama",
    "DetectorProposer": "models.proposers.detector",
    "HCMaskHead": "models.mask_heads.hc_head",
    "ProbeMaskHead": "models.mask_heads.probe",
    "CostAggregationNeck": "models.necks.cost_aggregation",
    "ProbeNeck": "models.necks.probe",
    "ZeroShotReader": "models.readers.attribute",
    "AttributeReader": "models.readers.attribute",
    "JointReader": "models.readers.joint",
    "ConceptBottleneckHead": "models.heads.bottleneck",
    "GroundingLoss": "models.losses.grounding_loss",
    "PhotoPreprocessor": "models.data_preprocessor",
}
"""Where each of our models and stages is, so that a checkpoint imports only those that it names."""

# A registry imports these modules of ours the first time that it is asked for a class.
_LOCATIONS = {
    "MODELS": [*MODEL_MODULES.values(), "experiments.baselines", "explain.stock"],
    "DATASETS": ["datasets.readers", "datasets.labelled"],
    "TRANSFORMS": ["datasets.transforms", "datasets.stock"],
    "METRICS": ["evaluation"],
    "HOOKS": ["engine", "fitting.hook", "explain.hook"],
    "LOOPS": ["fitting.hook"],
    "OPTIM_WRAPPERS": ["engine"],
    "VISUALIZERS": ["explain.visualizer"],
}

Class = TypeVar("Class", bound=type)


def register(kind: str, alias: str | None = None) -> Callable[[Class], Class]:
    """Class decorator: register in both mmseg's and mmpretrain's registry named `kind`."""
    if kind not in _LOCATIONS:
        raise ValueError(f"No registry is named {kind!r}. Use one of {', '.join(_LOCATIONS)}.")

    def decorate(cls: Class) -> Class:
        for stack in _STACKS:
            for name in filter(None, (cls.__name__, alias)):
                getattr(import_module(stack), kind).register_module(name, module=cls)
        return cls

    return decorate


def install() -> None:
    """Tell each part of the stack about this package, now or when that part is imported."""
    for stack in _STACKS:
        register_post_import_hook(_add_locations, stack)
    register_post_import_hook(_resolve_our_bases, "mmengine.config.config")
    register_post_import_hook(_resolve_our_checkpoints, "mmengine.runner.checkpoint")


def _add_locations(stack: ModuleType) -> None:
    for kind, modules in _LOCATIONS.items():
        node = getattr(stack, kind)
        node._locations = [*node._locations, *(f"oacbm_mm.{name}" for name in modules)]
        node._imported = False


def _resolve_our_checkpoints(module: ModuleType) -> None:
    @module.CheckpointLoader.register_scheme("oacbm_mm::")
    def load_from_package(name: str, map_location: object = None) -> object:
        return module.CheckpointLoader.load_checkpoint(str(model_path(name)), map_location)


def _resolve_our_bases(module: ModuleType) -> None:
    # MMEngine's own `package::` route would stamp `_scope_="oacbm_mm"` on every inherited dict,
    # though our classes live in the two stacks' scopes, and refuses a name with no folder.
    upstream = module.Config._get_cfg_path

    def get_cfg_path(cfg_path: str, filename: str) -> tuple[str, str | None]:
        if is_shipped(cfg_path):
            return str(config_path(cfg_path)), None
        return upstream(cfg_path, filename)

    module.Config._get_cfg_path = staticmethod(get_cfg_path)
