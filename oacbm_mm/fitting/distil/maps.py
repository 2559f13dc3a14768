"""Training a student on its teacher's object masks and part maps."""

import math
from contextlib import closing
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor

from oacbm_mm.fitting.distil.teacher import BATCH, TeacherData
from oacbm_mm.io.progress import Progress
from oacbm_mm.io.storage import is_whole, replacing
from oacbm_mm.layers.pooling import softmax_pool
from oacbm_mm.models.distilled import DistilledGrounder
from oacbm_mm.structures.rule import VISIBLE_FROM

_RATE = 3e-3


def default_epochs(photos: int) -> int:
    """Give the epochs of about 1,400 steps, or of fewer where there are few photos."""
    return min(60, math.ceil(24_000 / photos))


def map_loss(grounder: DistilledGrounder, batch: TeacherData) -> Tensor:
    """Match the mask, each map inside it, where each map peaks, and how high."""
    device = grounder.neck.bias.device
    masks, maps = (values.to(device) / 255 for values in (batch.masks, batch.maps))
    features = batch.features(grounder)
    logits, shown = grounder.logits(grounder.neck, features), maps * masks
    outline = F.binary_cross_entropy_with_logits(
        grounder.logits(grounder.mask_head, features), masks
    )
    cells = F.binary_cross_entropy_with_logits(logits, maps, masks + 0.05, reduction="sum")
    cells = cells / (shown.sum() + 1)
    peaks = F.normalize(shown.flatten(2).square(), 1, dim=-1) * softmax_pool(shown)[..., None]
    places = (2 * F.logsigmoid(logits) + 2 * (masks + 1e-3).log()).flatten(2).log_softmax(dim=-1)
    return 3 * outline + cells - (peaks * places).sum() / (peaks.sum() + 1)


@torch.enable_grad()
def train_maps(
    grounder: DistilledGrounder, data: TeacherData, rows: Tensor, epochs: int, seed: int, file: Path
) -> None:
    """Train on the photos in `rows`. Each epoch is saved in `file`, from which a run resumes."""
    steps = math.ceil(len(rows) / BATCH)
    probes = [
        x for probe in (grounder.mask_head, grounder.neck) for x in (probe.weight, probe.bias)
    ]
    weights = [x for x in grounder.parameters() if x.requires_grad]
    weights += [x.requires_grad_() for x in probes]
    optimizer, done = torch.optim.AdamW(weights, _RATE, weight_decay=0.05), 0
    if is_whole(file):
        saved = torch.load(file, "cpu", weights_only=True)
        grounder.load_state_dict(saved["state_dict"])
        optimizer.load_state_dict(saved["optimizer"])
        done = saved["epoch"]
    grounder.train()
    with closing(Progress("Learning the maps", epochs * steps, " steps", done * steps)) as bar:
        for epoch in range(done, epochs):
            torch.manual_seed(seed + 1 + epoch)
            for batch in rows[torch.randperm(len(rows))].split(BATCH):
                share = (bar.done + 0.5) / (epochs * steps)
                optimizer.param_groups[0]["lr"] = _RATE * min(20 * share, 1 - share)
                optimizer.zero_grad()
                map_loss(grounder, data[batch]).backward()
                torch.nn.utils.clip_grad_norm_(weights, 1.0)
                optimizer.step()
                bar.update()
            state = dict(state_dict=grounder.state_dict(), optimizer=optimizer.state_dict())
            with replacing(file) as temporary, temporary.open("wb") as stream:
                torch.save({**state, "epoch": epoch + 1}, stream)
    grounder.eval()
    for values in probes:
        values.requires_grad_(False).grad = None


def map_agreement(grounder: DistilledGrounder, data: TeacherData) -> dict[str, float]:
    """Compare the masks, and where the maps of the teacher's visible parts peak, in percent."""
    batches = data.batches(grounder, "Comparing the maps")
    groundings = (grounder.ground(features, grounder.tree) for features, _ in batches)
    found = [(g.objects.masks > 0.5, _peaks(g.parts.maps)) for g in groundings]
    (masks, peaks), theirs = map(torch.cat, zip(*found, strict=True)), data.masks / 255
    overlap = (masks & (theirs > 0.5)).sum() / (masks | (theirs > 0.5)).sum().clamp(min=1)
    maps = (theirs * data.maps / 255).flatten(2)
    hits = maps.gather(2, peaks[..., None])[..., 0] >= 0.5 * maps.amax(dim=2)
    assert data.targets.visibility is not None
    visible = hits[data.targets.visibility >= VISIBLE_FROM].float()
    places = {"same_place": 100 * visible.mean().item()} if len(visible) else {}
    return {"mask_iou": 100 * overlap.item(), **places}


def _peaks(maps: Tensor) -> Tensor:
    return maps.flatten(2).argmax(dim=2)
