"""The benchmark's plot of cost against concepts."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter

from oacbm_mm.io.storage import replacing

_LINES = {
    ("joint", "batch1"): "Paper-size joint neck, batch 1",
    ("ours", "batch1"): "Ours, batch 1",
    ("ours", "batch8"): "Ours, batch 8",
}


def write_cost_plot(timings: Mapping[str, Mapping[str, Any]], path: Path) -> None:
    """Plot the medians, with bars from the fastest round to the slowest."""
    figure = Figure(figsize=(6.4, 4), layout="constrained")
    axes = figure.subplots()
    for (model, batch), label in _LINES.items():
        names = [name for name in timings if name.split("/")[::2] == [model, batch]]
        if rows := [timings[name] for name in names]:
            bars = [[abs(row[end] - row["median"]) for row in rows] for end in ("low", "high")]
            counts = [int(name.split("/")[1]) for name in names]
            axes.errorbar(counts, [row["median"] for row in rows], bars, marker="o", label=label)
    towers = timings["towers/batch8"]["median"]
    axes.axhline(towers, color="grey", linestyle=":", label="Towers alone, batch 8")
    axes.set(xscale="log", yscale="log", xlabel="Concepts", ylabel="Seconds a photo")
    axes.xaxis.set_major_formatter("{x:,.0f}")
    axes.yaxis.set_major_formatter("{x:g}")
    axes.yaxis.set_minor_formatter(NullFormatter())
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    with replacing(path) as temporary:
        figure.savefig(temporary, dpi=110)
