"""The registered models and their parts."""

from .backbones.clip import CLIPBackbone
from .backbones.projected import ProjectedBackbone
from .classifiers.oacbm import OACBMClassifier
from .data_preprocessor import PhotoPreprocessor
from .grounder import Grounder
from .heads.bottleneck import ConceptBottleneckHead
from .losses.grounding_loss import GroundingLoss
from .mask_heads.hc_head import HCMaskHead
from .mask_heads.probe import ProbeMaskHead
from .necks.cost_aggregation import CostAggregationNeck
from .necks.probe import ProbeNeck
from .proposers.detector import DetectorProposer
from .readers.attribute import AttributeReader
from .readers.joint import JointReader
from .readers.zero_shot import ZeroShotReader
from .segmentors.oacbm import OACBMSegmentor
from .text_encoders.encoders import TowerTextEncoder
from .text_encoders.llama import LlamaConceptEncoder

__all__ = [
    "AttributeReader",
    "CLIPBackbone",
    "ConceptBottleneckHead",
    "CostAggregationNeck",
    "DetectorProposer",
    "Grounder",
    "GroundingLoss",
    "HCMaskHead",
    "JointReader",
    "LlamaConceptEncoder",
    "OACBMClassifier",
    "OACBMSegmentor",
    "PhotoPreprocessor",
    "ProbeMaskHead",
    "ProbeNeck",
    "ProjectedBackbone",
    "TowerTextEncoder",
    "ZeroShotReader",
]
