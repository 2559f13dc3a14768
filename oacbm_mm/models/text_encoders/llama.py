"""The paper's concept encoder, in a `Grounder` or as mmseg's `text_encoder`."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from mmseg.utils import get_classes, get_predefined_templates
from torch import Tensor, nn

from oacbm_mm.errors import UserError
from oacbm_mm.models.text_encoders.encoders import ConceptEncoder
from oacbm_mm.registry import register
from oacbm_mm.towers import TextTower, Weights, resolve, text_width
from oacbm_mm.towers.loading import family_of

_DTYPES = ("float32", "bfloat16", "float16")


@register("MODELS")
class LlamaConceptEncoder(ConceptEncoder):
    """A frozen Llama, read bidirectionally, with LLM2CLIP's adapter or a learned one.

    Args:
        pretrained: A model of the Llama architecture.
        revision: A hub commit, tag or branch of it.
        adapter: The LLM2CLIP checkpoint that is also the backbone. Its adapter is frozen.
            With None, an adapter is learned, and is all that the state dict holds.
        out_channels: The width of the backbone's text space. A learned adapter needs it.
        dtype: The language model's precision, by default that of its checkpoint.
        adapter_revision: A hub commit, tag or branch of `adapter`.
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
    ) -> None:
        weights = _resolve_as("llama", "pretrained", pretrained, revision)
        config = weights.read_json("config.json")
        dtype = dtype or config.get("dtype") or config.get("torch_dtype") or "float32"
        if dtype not in _DTYPES:
            raise UserError(f"LlamaConceptEncoder has dtype={dtype!r}. Use one of {_DTYPES}.")
        sources, width = [weights], config["hidden_size"]
        if adapter is not None:
            sources.append(_resolve_as("llm2clip", "adapter", adapter, adapter_revision))
            width = text_width(sources[1])
            if out_channels not in (None, width):
                raise UserError(
                    f"LlamaConceptEncoder has out_channels={out_channels}, but the adapter of "
                    f"{adapter} gives {width}. Leave out_channels out."
                )
        elif out_channels is None:
            raise UserError(
                "LlamaConceptEncoder has neither adapter nor out_channels. Name an LLM2CLIP "
                "checkpoint as adapter, or give the backbone's width as out_channels to learn one."
            )
        if isinstance(init_cfg, Mapping) and init_cfg.get("type") == "Pretrained_Part":
            init_cfg = None  # So `MultimodalEncoderDecoder` offers CLIP's own text weights.
        super().__init__(f"llama-v1-{dtype}", sources, width, out_channels or width, init_cfg)
        self.weights, self.dtype = weights, getattr(torch, dtype)
        self.adapter_weights = None if adapter is None else sources[1]
        self.adapter = _learned(width, self.out_channels) if adapter is None else nn.Identity()
        if dataset_name is not None:
            vocabulary = [name for name in get_classes(dataset_name) if name != "background"]
        self.vocabulary, self.templates = vocabulary, templates
        self._classes: dict[tuple[str, ...], Tensor] = {}
        if vocabulary:
            self.logit_scale = nn.Parameter(torch.tensor(math.log(1 / 0.07)))
            self.bg_embed = nn.Parameter(torch.randn(1, self.out_channels)) if cat_bg else None

    def _load(self) -> TextTower:
        from oacbm_mm.towers.llama import LlamaText  # Importing transformers takes seconds.

        return LlamaText(self.weights, self.dtype, self.adapter_weights).eval()

    def forward(self, raw: Tensor | None = None) -> Tensor:
        """Adapt (N, raw_channels) to (N, out_channels). With no argument, embed `vocabulary`."""
        if raw is not None:
            return self.adapter(raw)
        if not (names := tuple(self.vocabulary or ())):
            raise UserError("LlamaConceptEncoder has no classes. Set vocabulary or dataset_name.")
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


def _resolve_as(family: str, key: str, name: str, revision: str | None) -> Weights:
    weights = resolve(name, revision)
    if (found := family_of(weights)) != family:
        raise UserError(
            f"LlamaConceptEncoder has {key}={name!r}, a model of type {found!r}. "
            f"Name one of type {family!r}."
        )
    return weights
