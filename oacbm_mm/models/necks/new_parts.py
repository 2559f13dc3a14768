"""Whether a part that training never named is there at all. A neck only says where it would be."""

from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor

from oacbm_mm.concepts.tree import ConceptTree, Row
from oacbm_mm.layers.blocks import columns, resize
from oacbm_mm.layers.neck import cosine_maps
from oacbm_mm.layers.pooling import softmax_pool
from oacbm_mm.structures.grounding import PartMaps

_THINGS = (
    "person hand dog bird horse fur tree grass fruit meat water sand wall ceiling fence boat table "
    "bed lamp box cup bag shirt tool phone wood plastic paper handle shadow"
)
_VAGUE = "thing part nothing photo idea life system the abc jxkv unknown society"
EVERYDAY = ConceptTree((Row("", word) for word in f"{_THINGS} {_VAGUE}".split()), "everyday words")
"""What a new part's name is measured against: things, and then words that show nothing."""

_PHOTO_SHARE = 0.5  # How much of a word's mean cost over the photo is taken off.
_VAGUENESS = 4.0  # The evidence that a word loses for lying wholly along the vague words.
_SLOPE = 4.0  # Of the gate's logit, for each unit of evidence.


def evidence(patches: Tensor, maps: Tensor, names: Tensor, everyday: Tensor) -> Tensor:
    """Measure how well each name fits the patches under its map, by the tower's own cost.

    Nonsense and abstract words lie near every photo, and near each other. So texts are centred on
    the everyday things, and lose their component along the vague words.

    Args:
        patches: (N, D, h, w) in the text space.
        maps: (N, Q, H, W) in 0..1.
        names: (Q, D) embeddings.
        everyday: (E, D) the embeddings of `EVERYDAY`.

    Returns:
        (N, Q) in units of the everyday things' typical cost on that photo.
    """
    count = len(_THINGS.split())
    texts = torch.cat([everyday, names]) - everyday[:count].mean(dim=0)
    vague = F.normalize(texts[count : len(everyday)].mean(dim=0), dim=0)
    cost = cosine_maps(patches, texts - (texts @ vague)[:, None] * vague)
    cost = cost - _PHOTO_SHARE * cost.mean(dim=(2, 3), keepdim=True)
    # A mean of roots, since the few things that the photo does show must not set the unit.
    unit = cost[:, :count].abs().sqrt().mean(dim=(1, 2, 3)).square() + 1e-6
    weights = maps.clamp(min=1e-3).square().square()
    cost = resize(cost[:, len(everyday) :], maps.shape[-2:])
    under = (weights * cost).sum(dim=(2, 3)) / weights.sum(dim=(2, 3))
    vagueness = (F.normalize(texts[len(everyday) :], dim=-1) @ vague).clamp(min=0)
    return under / unit[:, None] - _VAGUENESS * vagueness


def gate_new_parts(
    parts: PartMaps,
    rows: list[int],
    patches: Tensor,
    masks: Tensor,
    everyday: Tensor,
    threshold: float,
) -> PartMaps:
    """Give each of these queries a map that peaks at 1 if its part is there, and else closes.

    The map is the query's share against the empty query alone: beside the background, "tyre" would
    lose its pixels to "wheel". Label maps must choose between the two, and keep the neck's shares.

    Args:
        patches: (N, D, h, w) in the text space.
        masks: (N, 1, ., .) the objects.
        everyday: (E, D) the embeddings of `EVERYDAY`.
        threshold: The `evidence` at which a map peaks at 0.5.
    """
    queries, masks = parts.queries, resize(masks, parts.maps.shape[-2:]).float()
    log_probs = F.logsigmoid(columns(parts.logits, rows) - parts.logits[:, -1:]).float()
    inside = masks.clamp(min=1e-12) / masks.amax(dim=(2, 3), keepdim=True).clamp(min=1e-12)
    peaks = (log_probs + inside.log()).amax(dim=(2, 3), keepdim=True)
    log_probs = (log_probs - peaks).clamp(max=0)
    names = queries.parts[queries.part_of[rows]].float()
    with torch.autocast(masks.device.type, enabled=False):  # Centred texts nearly cancel.
        found = evidence(patches.float(), log_probs.exp() * inside, names, everyday.float())
    log_probs = log_probs + F.logsigmoid(_SLOPE * (found - threshold))[..., None, None]
    maps, index = log_probs.exp() * masks, torch.tensor(rows, device=masks.device)
    return replace(
        parts,
        log_probs=parts.log_probs.float().index_copy(1, index, log_probs),
        maps=parts.maps.float().index_copy(1, index, maps),
        presence=parts.presence.index_copy(1, index, softmax_pool(maps)),
        log_shares=parts.log_probs,
    )
