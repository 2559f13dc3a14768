"""The paper's concept encoder, in a `Grounder` or as mmseg's `text_encoder`."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from mmseg.utils import get_classes, get_predefined_templates
from torch import Tensor, nn

from oacbm_mm.concepts.tree import ConceptTree
from oacbm_mm.errors import UserError
from oacbm_mm.models.text_encoders.alignment import Alignment
from oacbm_mm.models.text_encoders.encoders import ConceptEncoder, Prompts, TowerTextEncoder
from oacbm_mm.models.text_encoders.phrases import alignment_phrases
from oacbm_mm.models.text_encoders.text_bank import PROMPTS
from oacbm_mm.registry import register
from oacbm_mm.towers import TextTower, Weights, resolve, text_width
from oacbm_mm.towers.loading import family_of

_DTYPES = ("float32", "bfloat16", "float16")
_LAYERS = 4  # How many layers an aligned Llama is read at.


@register("MODELS")
class LlamaConceptEncoder(ConceptEncoder):
    """A frozen Llama with LLM2CLIP's adapter, or aligned with a tower, or with a learned adapter.

    Args:
        pretrained: A model of the Llama architecture.
        revision: A hub commit, tag or branch of it.
        adapter: The LLM2CLIP checkpoint that is also the backbone. Its adapter is frozen.
        align: In place of `adapter`, the backbone's CLIP or SigLIP. Before training, the Llama is
            distilled into that text tower's space, on this many generated `phrases`.
        out_channels: With neither, the width of an adapter that is learned with the model. It sees
            only the names of training, and so places new ones poorly.
        device: Where the language model runs, such as "cpu" or "cuda:1". By default with the model.
        dtype: The language model's precision, by default that of its checkpoint.
        adapter_revision: A hub commit, tag or branch of `adapter`; `align_revision` likewise.
        vocabulary: As a `text_encoder`: the class names, or `dataset_name` for a list of mmseg's.
        templates: Prompts with one `{}` for the class name, or the name of one of mmseg's sets.
        cat_bg: Append a learned embedding for "no class".
    """

    def __init__(
        self,
        pretrained: str,
        revision: str | None = None,
        adapter: str | None = None,
        out_channels: int | None = None,
        dtype: str | None = None,
        adapter_revision: str | None = None,
        vocabulary: Sequence[str] | None = None,
        dataset_name: str | None = None,
        templates: str | Sequence[str] = ("a photo of a {}.",),
        cat_bg: bool = True,
        init_cfg: Any = None,
        align: str | None = None,
        align_revision: str | None = None,
        phrases: int = 4000,
        device: str | None = None,
    ) -> None:
        weights = _resolve_as("llama", "pretrained", pretrained, revision)
        config = weights.read_json("config.json")
        dtype = dtype or config.get("dtype") or config.get("torch_dtype") or "float32"
        if dtype not in _DTYPES:
            raise UserError(f"LlamaConceptEncoder has dtype={dtype!r}. Use one of {_DTYPES}.")
        if (adapter and align) or not (adapter or align or out_channels) or phrases < 2:
            raise UserError(
                "LlamaConceptEncoder needs either an LLM2CLIP checkpoint as adapter, or the "
                "backbone's weights as align with at least 2 phrases, or else out_channels."
            )
        sources, width, recipe = [weights], config["hidden_size"], f"llama-v1-{dtype}"
        if adapter:
            sources.append(_resolve_as("llm2clip", "adapter", adapter, adapter_revision))
            width = text_width(sources[1])
        teacher = TowerTextEncoder(align, align_revision) if align else None
        given = teacher.out_channels if teacher else width if adapter else out_channels or width
        if out_channels not in (None, given):
            raise UserError(
                f"LlamaConceptEncoder has out_channels={out_channels}, but {adapter or align} "
                f"gives {given}. Leave out_channels out."
            )
        if teacher:
            width, recipe = _LAYERS * width, f"llama-layers-v1-{dtype}"
        if isinstance(init_cfg, Mapping) and init_cfg.get("type") == "Pretrained_Part":
            init_cfg = None  # So `MultimodalEncoderDecoder` offers CLIP's own text weights.
        super().__init__(recipe, sources, width, given, init_cfg)
        self.weights, self.dtype, self.phrases = weights, getattr(torch, dtype), phrases
        self.teacher, self.run_on = teacher, _device(device)
        self.sources += teacher.sources if teacher else []
        self.adapter_weights = sources[1] if adapter else None
        self.adapter = (
            nn.Identity() if adapter else Alignment() if align else _learned(width, given)
        )
        if dataset_name is not None:
            vocabulary = [name for name in get_classes(dataset_name) if name != "background"]
        self.vocabulary, self.templates = vocabulary, templates
        self._classes: dict[tuple[str, ...], Tensor] = {}
        if vocabulary:
            self.logit_scale = nn.Parameter(torch.tensor(math.log(1 / 0.07)))
            self.bg_embed = nn.Parameter(torch.randn(1, self.out_channels)) if cat_bg else None

    def _load(self) -> TextTower:
        from oacbm_mm.towers.llama import LlamaLayers, LlamaText  # transformers is slow to import.

        if self.teacher:
            return LlamaLayers(self.weights, self.dtype, _LAYERS).eval()
        return LlamaText(self.weights, self.dtype, self.adapter_weights).eval()

    def prepare(self, tree: ConceptTree | None, prompts: Prompts) -> None:
        if self.teacher and isinstance(self.adapter, Alignment) and not self.adapter.is_fitted:
            self.teacher.run_on = self.run_on
            self.adapter.fit(self, self.teacher, alignment_phrases(tree, prompts, self.phrases))

    def forward(self, raw: Tensor | None = None) -> Tensor:
        """Adapt (N, raw_channels) to (N, out_channels). With no argument, embed `vocabulary`."""
        if raw is not None:
            return self.adapter(raw)
        if not (names := tuple(self.vocabulary or ())):
            raise UserError("LlamaConceptEncoder has no classes. Set vocabulary or dataset_name.")
        self.prepare(None, PROMPTS)
        if names not in self._classes:
            named = isinstance(self.templates, str)
            templates = get_predefined_templates(self.templates) if named else self.templates
            ensembles = [tuple(one.format(name) for one in templates) for name in names]
            self._classes = {names: self.encode_ensembles(ensembles)}
        embeddings = F.normalize(self.adapter(self._classes[names].to(self._anchor)), dim=-1)
        if self.bg_embed is not None:
            embeddings = torch.cat([embeddings, F.normalize(self.bg_embed, dim=-1)])
        return self.logit_scale.exp() * embeddings


def _learned(in_channels: int, out_channels: int) -> nn.Module:
    return nn.Sequential(
        nn.LayerNorm(in_channels),
        nn.Linear(in_channels, out_channels),
        nn.GELU(),
        nn.Linear(out_channels, out_channels),
    )


def _device(name: str | None) -> torch.device | None:
    try:
        return None if name is None else torch.empty(0, device=name).device
    except (RuntimeError, AssertionError):
        raise UserError(
            f"LlamaConceptEncoder has device={name!r}, which this machine lacks. "
            'Give "cpu", or a GPU such as "cuda:0".'
        ) from None


def _resolve_as(family: str, key: str, name: str, revision: str | None) -> Weights:
    weights = resolve(name, revision)
    if (found := family_of(weights)) != family:
        raise UserError(
            f"LlamaConceptEncoder has {key}={name!r}, a model of type {found!r}. "
            f"Name one of type {family!r}."
        )
    return weights
