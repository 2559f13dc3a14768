"""Count what a training step of the paper's recipes holds in memory, with no GPU and no weights.

Run it from a checkout, as `python -m benchmarks.neck_memory`. The tensors have only shapes.
"""

from collections.abc import Mapping
from typing import Any
from unittest.mock import patch

import torch
import torch.nn.functional as F
from torch._subclasses import FakeTensorMode
from torch.distributed._tools.mem_tracker import MemTracker

from oacbm_mm.concepts import read_tree
from oacbm_mm.engine.configs import load_config
from oacbm_mm.layers.adapter import FeatureAdapter
from oacbm_mm.layers.neck import CostNeck
from oacbm_mm.layers.pooling import softmax_pool

TEXT_WIDTH, GUIDANCE_WIDTH = 1280, 768  # LLM2CLIP and DINOv2-B.
PATCHES, GUIDANCE = (24, 24), (27, 27)  # Their grids at 384 px.


def peak_bytes(grounder: Mapping[str, Any], photos: int, queries: int, **changes: Any) -> int:
    """Count the most bytes alive at once in the adapter, the neck and its loss, in float32."""
    sizes = {key: x for key, x in grounder["neck"].items() if key not in ("type", "queries")}
    with FakeTensorMode(), patch("torch.rand", return_value=1.0):  # No draw has a value.
        adapter = FeatureAdapter(TEXT_WIDTH + GUIDANCE_WIDTH, **grounder["adapter"])
        neck = CostNeck(adapter.width, TEXT_WIDTH, **sizes | changes)
        with (tracker := MemTracker()):
            frozen = torch.empty(photos, TEXT_WIDTH + GUIDANCE_WIDTH, *GUIDANCE)
            patches, text = (
                torch.empty(photos, TEXT_WIDTH, *PATCHES),
                torch.empty(queries, TEXT_WIDTH),
            )
            guidance, known = adapter(frozen, frozen[:, TEXT_WIDTH:]), torch.ones(queries).bool()
            logits = neck(patches, guidance, text, known, attributes=text)
            labels = torch.zeros_like(logits[:, 0], dtype=torch.int64)
            presence = softmax_pool(logits.log_softmax(dim=1).exp())
            (F.cross_entropy(logits, labels) + presence.sum()).backward()
    return sum(device["Total"] for device in tracker.get_tracker_snapshot("peak").values())


def main() -> None:
    print("| Data | Queries | Batch | GB | GB without `with_cp` |\n|---|---|---|---|---|")
    for name in ("partattrimagenet", "partattrcub"):
        cfg = load_config(f"oacbm_mm::oacbm_{name}.py")
        queries = len(read_tree(f"oacbm_mm::{name}").seen().concepts) + 1
        step = cfg.to_dict()["model"]["grounder"], cfg.train_dataloader.batch_size, queries
        peaks = (peak_bytes(*step) / 1e9, peak_bytes(*step, with_cp=False) / 1e9)
        print(f"| {name} | {queries} | {step[1]} | {peaks[0]:.1f} | {peaks[1]:.1f} |")


if __name__ == "__main__":
    main()
