"""Teaching a student its teacher's object masks and part maps."""

import math
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor

from oacbm_mm.fitting.distil.lessons import Lessons
from oacbm_mm.io.progress import Progress, progress
from oacbm_mm.io.storage import is_whole, replacing
from oacbm_mm.layers.pooling import softmax_pool
from oacbm_mm.models.distilled import DistilledGrounder
from oacbm_mm.structures.features import ImageFeatures, TowerFeatures
from oacbm_mm.structures.grounding import ConceptScores, Grounding
from oacbm_mm.structures.rule import VISIBLE_FROM

BATCH = 16
_RATE = 3e-3


def default_epochs(photos: int) -> int:
    """Give the epochs of about 1,400 steps, or of fewer where there are few photos."""
    return min(60, math.ceil(24_000 / photos))


def map_loss(grounder: DistilledGrounder, batch: Lessons) -> Tensor:
    """Match the mask, each map inside it, where each map peaks, and how high."""
    device = grounder.neck.bias.device
    masks, maps = (one.to(device) / 255 for one in (batch.masks, batch.maps))
    features = grounder.adapt(batch.frozen.to(device).float())
    logits, shown = grounder.neck(features), maps * masks
    outline = F.binary_cross_entropy_with_logits(grounder.mask_head(features), masks)
    cells = F.binary_cross_entropy_with_logits(logits, maps, masks + 0.05, reduction="sum")
    cells = cells / (shown.sum() + 1)
    peaks = F.normalize(shown.flatten(2).square(), 1, dim=-1) * softmax_pool(shown)[..., None]
    places = (2 * F.logsigmoid(logits) + 2 * (masks + 1e-3).log()).flatten(2).log_softmax(dim=-1)
    return 3 * outline + cells - (peaks * places).sum() / (peaks.sum() + 1)


@torch.enable_grad()
def train_maps(
    grounder: DistilledGrounder, lessons: Lessons, rows: Tensor, epochs: int, seed: int, file: Path
) -> None:
    """Train on the photos in `rows`. Each epoch is saved in `file`, from which a run resumes."""
    steps = math.ceil(len(rows) / BATCH)
    weights = [one for one in grounder.parameters() if one.requires_grad]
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
                map_loss(grounder, lessons[batch]).backward()
                torch.nn.utils.clip_grad_norm_(weights, 1.0)
                optimizer.step()
                bar.update()
            state = dict(state_dict=grounder.state_dict(), optimizer=optimizer.state_dict())
            with replacing(file) as temporary, temporary.open("wb") as stream:
                torch.save({**state, "epoch": epoch + 1}, stream)
    grounder.eval()


def located(grounder: DistilledGrounder, lessons: Lessons) -> Iterator[Grounding]:
    """Yield the student's own masks and maps, a batch at a time. The scores are the teacher's."""
    vocabulary, device = grounder.vocabulary(grounder.tree), grounder.neck.bias.device
    for start in progress(range(0, len(lessons), BATCH), "Reading the parts", " batches"):
        batch = lessons[start : start + BATCH]
        pixels, frozen = (one.to(device).float() for one in (batch.pixels, batch.frozen))
        towers = TowerFeatures(frozen[:, :0], frozen, batch.pooled)
        features = ImageFeatures(pixels, towers, frozen, grounder.adapt(frozen))
        objects = grounder.find_objects(features, vocabulary)
        parts = grounder.locate(features, vocabulary, objects)
        yield Grounding(features, vocabulary, objects, parts, ConceptScores(batch.patch, batch.cls))


def map_agreement(grounder: DistilledGrounder, lessons: Lessons) -> dict[str, float]:
    """Compare the masks, and where the maps of the teacher's visible parts peak, in percent."""
    found = [
        (one.objects.masks > 0.5, _peaks(one.parts.maps)) for one in located(grounder, lessons)
    ]
    (masks, peaks), taught = map(torch.cat, zip(*found, strict=True)), lessons.masks / 255
    overlap = (masks & (taught > 0.5)).sum() / (masks | (taught > 0.5)).sum().clamp(min=1)
    maps = (taught * lessons.maps / 255).flatten(2)
    hits = maps.gather(2, peaks[..., None])[..., 0] >= 0.5 * maps.amax(dim=2)
    visible = hits[lessons.visibility >= VISIBLE_FROM].float()
    places = {"same_place": 100 * visible.mean().item()} if len(visible) else {}
    return {"mask_iou": 100 * overlap.item(), **places}


def _peaks(maps: Tensor) -> Tensor:
    return maps.flatten(2).argmax(dim=2)
