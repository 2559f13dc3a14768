"""Tunes the guidance tower's last blocks on concept labels, before anything else is fitted."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from oacbm_mm.errors import UserError
from oacbm_mm.fitting.probes import fit_zoom
from oacbm_mm.fitting.targets import Batches
from oacbm_mm.io.progress import progress
from oacbm_mm.layers.discovery import standard_answers
from oacbm_mm.layers.ridge import Ridge
from oacbm_mm.structures.examples import MANY_ANSWERS

_MAX_PHOTOS = 2000  # The tokens of each are held in memory.
_EPOCHS, _BATCH, _RATE = 4, 8, 1e-4
_KEEP = 1.0  # The weight of staying near the frozen patches, which the maps are found from.


def tuned_blocks(grounder: Any) -> list[nn.Module]:
    """List the blocks that `tune` trains. Without probes they are the optimiser's."""
    guidance = getattr(grounder.backbone, "guidance", None)
    blocks = guidance.tower.blocks if guidance is not None and grounder.has_probes else []
    return [block for block in blocks if next(block.parameters()).requires_grad]


@torch.no_grad()
def tune(grounder: Any, batches: Batches) -> None:
    """Train the blocks under a linear head that starts as a ridge regression (LP-FT).

    The head is dropped afterwards. These photos then look easier than fresh ones, so the rest of
    the model must be fitted on others.
    """
    fit_zoom(grounder, batches)
    tower, blocks = grounder.backbone.guidance.tower, tuned_blocks(grounder)
    tokens, answers = _tokens_before(blocks[0], batches)
    known, device = answers >= 0, tower.mean.device
    if not (known.sum(dim=0) >= MANY_ANSWERS).any():
        raise UserError(
            f"Tuning needs a concept that is labelled on {MANY_ANSWERS} of its photos, which are "
            "two thirds of those for training. Add labels, or leave out --tune."
        )

    def patches(rows: Tensor) -> Tensor:
        return tower.finish(tokens[rows].to(device).float(), len(blocks))

    photos = torch.arange(len(tokens))
    frozen = torch.cat([patches(rows).half().cpu() for rows in photos.split(_BATCH)])
    wanted = standard_answers(answers)
    head = Ridge(frozen.mean(dim=1, dtype=torch.float32), 1.0, relative=True).fit(wanted)
    weight, bias = (values.to(device).requires_grad_() for values in head)
    weights = [weight, bias, *(one for block in blocks for one in block.parameters())]
    random = torch.Generator().manual_seed(0)
    orders = (torch.randperm(len(photos), generator=random) for _ in range(_EPOCHS))
    steps = [rows for order in orders for rows in order.split(_BATCH)]
    optimizer = torch.optim.AdamW(weights, _RATE, weight_decay=0.0)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, _RATE, total_steps=len(steps))
    for rows in progress(steps, "Tuning the tower", " steps"):
        with torch.enable_grad():
            tuned = patches(rows)
            errors = F.linear(tuned.mean(dim=1), weight, bias) - wanted[rows].to(device)
            drift = 1 - F.cosine_similarity(tuned, frozen[rows].to(tuned), dim=-1).mean()
            ((errors * known[rows].to(device)).square().mean() + _KEEP * drift).backward()
        nn.utils.clip_grad_norm_(weights, 1.0)
        optimizer.step()
        optimizer.zero_grad()
        schedule.step()


def _tokens_before(block: nn.Module, batches: Batches) -> tuple[Tensor, Tensor]:
    """Give the (N, T, G) tokens that enter `block`, and the photos' (N, K) answers."""
    latest: dict[str, Tensor] = {}  # A glance comes before the window, and is overwritten.
    with block.register_forward_pre_hook(lambda _, inputs: latest.update(tokens=inputs[0])):
        rows = [
            (latest["tokens"].half().cpu(), targets.answers)
            for _, targets in batches("Reading the photos for tuning", _MAX_PHOTOS)
        ]
    tokens, answers = map(torch.cat, zip(*rows, strict=True))
    return tokens, answers
