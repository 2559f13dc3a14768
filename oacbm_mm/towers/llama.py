"""A Llama as a text encoder, run as LLM2CLIP runs it, or for alignment with a tower."""

import torch
import torch.nn.functional as F
from einops import repeat
from torch import Tensor, nn
from transformers import LlamaConfig, LlamaModel

from oacbm_mm.errors import UserError

from .base import TextTower
from .llm2clip import LLM2CLIPAdapter
from .pretrained import load_model, load_tokenizer, reading
from .weights import Weights

# A user's turn, by its end token: Llama 3, then ChatML. The tokenizer's own chat template is
# not used, since many add a system prompt or today's date.
_HEADERS = {
    "<|eot_id|>": "<|start_header_id|>user<|end_header_id|>\n\n",
    "<|im_end|>": "<|im_start|>user\n",
}


class LlamaText(TextTower):
    """Averages the final states of a text and its end token, under bidirectional attention.

    The text is framed as a user's chat turn. The header is attended to, but not pooled.

    Args:
        dtype: The language model's precision. Pooling and the adapter use float32.
        adapter: An LLM2CLIP checkpoint, whose text adapter is applied to the mean.
    """

    batch_size = 16
    advice = "Shorten it."

    def __init__(
        self, weights: Weights, dtype: torch.dtype = torch.float32, adapter: Weights | None = None
    ) -> None:
        with reading(weights):
            config = LlamaConfig.from_dict(weights.read_json("config.json"))
        super().__init__(weights.name, config.hidden_size, min(512, config.max_position_embeddings))
        self.adapter: nn.Module = nn.Identity() if adapter is None else self._adapt(adapter)
        self.tokenizer = load_tokenizer(weights, config)
        special = self.tokenizer.get_added_vocab()
        end = next((token for token in _HEADERS if token in special), None)
        self.header: list[int] = self.tokenizer(_HEADERS[end] if end else "")["input_ids"]
        self.end: int = special[end] if end else self.tokenizer.eos_token_id
        self.model = load_model(LlamaModel, weights, config, dtype)

    def _adapt(self, weights: Weights) -> LLM2CLIPAdapter:
        adapter = LLM2CLIPAdapter.load(weights)
        if adapter.in_channels != self.width:
            raise UserError(
                f"The adapter of {weights.name} takes states of width {adapter.in_channels}, and "
                f"{self.name} gives {self.width}. Use the Llama that it was trained with, or set "
                "adapter=None and out_channels to learn one."
            )
        self.width = adapter.out_channels
        return adapter

    def tokenize(self, text: str) -> list[int]:
        body = self.tokenizer(
            text.strip(), add_special_tokens=False, split_special_tokens=True, verbose=False
        )
        return [*self.header, *body["input_ids"], self.end]

    def states(self, tokens: list[list[int]]) -> tuple[Tensor, Tensor]:
        """Return left-padded (N, L, D) final states, and (N, L) positions, negative on padding."""
        length = max(map(len, tokens))
        rows = [[self.end] * (length - len(row)) + row for row in tokens]
        ids = torch.tensor(rows, device=self.device)
        positions = ids.new_tensor([list(range(len(row) - length, len(row))) for row in tokens])
        # Given no mask or a 2-D one, transformers would make attention causal.
        mask = torch.zeros_like(ids, dtype=self.model.dtype)
        mask.masked_fill_(positions < 0, torch.finfo(mask.dtype).min)
        output = self.model(
            ids,
            attention_mask=repeat(mask, "n key -> n 1 query key", query=length).contiguous(),
            position_ids=positions.clamp(min=0),
            use_cache=False,
        )
        return output.last_hidden_state, positions

    def embed(self, tokens: list[list[int]]) -> Tensor:
        states, positions = self.states(tokens)
        pooled = (positions >= len(self.header)).unsqueeze(-1)
        return self.adapter(states.float().where(pooled, 0).sum(1) / pooled.sum(1))


class LlamaLayers(LlamaText):
    """Joins a text's mean states at several depths, from the embeddings to the last layer.

    Attention stays causal, as the model was trained. The last layer alone is set on the next token,
    and has lost much of the words themselves.
    """

    def __init__(self, weights: Weights, dtype: torch.dtype, count: int) -> None:
        super().__init__(weights, dtype)
        self.depths = [len(self.model.layers) * n // (count - 1) for n in range(count)]
        self.width *= count

    def embed(self, tokens: list[list[int]]) -> Tensor:
        ids = self.pad(tokens, self.end, max(map(len, tokens)))  # No token sees what follows it.
        layers = self.model(ids, use_cache=False, output_hidden_states=True).hidden_states
        states = torch.cat([F.normalize(layers[n].float(), dim=-1) for n in self.depths], dim=-1)
        means = [
            one[len(self.header) : len(row)].mean(0)
            for one, row in zip(states, tokens, strict=True)
        ]
        return torch.stack(means)
