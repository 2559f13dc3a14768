"""A table of methods, as Markdown, CSV and a plot."""

import csv
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import stdev

import numpy as np
from matplotlib.figure import Figure

from oacbm_mm.evaluation.tally import Figures
from oacbm_mm.io.storage import replacing, write_text

_LEGEND = (
    "In percent. Brackets hold a 95% bootstrap interval over the photos. A row with ± is the mean "
    "of several seeds, its interval too, and ± is their standard deviation."
)


@dataclass(frozen=True)
class Entry:
    """One row. It has a `Figures` for each seed, and may show the seen mean in place of h-IoU."""

    section: str
    method: str
    setting: str
    seeds: Sequence[Figures]
    harmonic: bool = True

    @property
    def label(self) -> str:
        return ", ".join(filter(None, [self.method, self.setting]))

    def mean(self, key: str) -> list[float]:
        """Average the value, and the ends of its interval, over the seeds."""
        return np.mean([figures[key] for figures in self.seeds], axis=0).tolist()

    def cell(self, key: str) -> str:
        if key not in self.seeds[0]:
            return ""
        values = [figures[key][0] for figures in self.seeds]
        spread = f" ±{stdev(values):.1f}" if len(values) > 1 else ""
        return "{:.1f}{spread} [{:.1f}, {:.1f}]".format(*self.mean(key), spread=spread)


def write_comparison(entries: Sequence[Entry], keys: Sequence[str], stem: Path) -> str:
    """Write `<stem>.md`, `.csv` and `.png`, and return the Markdown. The CSV has every key."""
    sections: dict[str, list[Entry]] = {}
    for entry in entries:
        sections.setdefault(entry.section, []).append(entry)
    tables = [_table(title, rows, _shown(rows, keys)) for title, rows in sections.items()]
    text = "\n\n".join([f"# {stem.name.capitalize()}", _LEGEND, *tables]) + "\n"
    write_text(stem.with_suffix(".md"), text)
    _write_csv(entries, stem.with_suffix(".csv"))
    _plot(sections, keys, stem.with_suffix(".png"))
    return text


def _shown(rows: Sequence[Entry], keys: Sequence[str]) -> list[str]:
    """List the keys that some row has. With no unseen concept, the seen mean stands for h-IoU."""
    present = {key for row in rows for key in row.seeds[0]}
    harmonic = present if rows[0].harmonic else ()
    either = (key if key in harmonic else key.replace("/hIoU", "/seen") for key in keys)
    return [key for key in either if key in present]


def _table(title: str, rows: Sequence[Entry], keys: Sequence[str]) -> str:
    lines = [["Method", *(f"`{key}`" for key in keys)], ["---"] * (1 + len(keys))]
    lines += [[row.label, *map(row.cell, keys)] for row in rows]
    return "\n".join([f"## {title}", "", *(f"| {' | '.join(line)} |" for line in lines)])


def _write_csv(entries: Sequence[Entry], path: Path) -> None:
    with replacing(path) as temporary, temporary.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(["section", "method", "setting", "seed", "key", "value", "low", "high"])
        for entry in entries:
            for seed, figures in enumerate(entry.seeds):
                for key, values in figures.items():
                    words = entry.section, entry.method, entry.setting
                    writer.writerow([*words, seed, key, *(f"{x:.2f}" for x in values)])


def _plot(sections: Mapping[str, Sequence[Entry]], keys: Sequence[str], path: Path) -> None:
    heights = [0.9 + 0.24 * len(rows) for rows in sections.values()]
    widest = max(len(_shown(rows, keys)) for rows in sections.values())
    figure = Figure(figsize=(3.5 + 2 * widest, sum(heights)), layout="constrained")
    panels = figure.subfigures(len(sections), 1, height_ratios=heights, squeeze=False)[:, 0]
    for panel, (title, rows) in zip(panels, sections.items(), strict=True):
        panel.suptitle(title, fontweight="bold")
        shown = _shown(rows, keys)
        every = panel.subplots(1, max(len(shown), 1), sharey=True, squeeze=False)[0]
        for axes, key in zip(every, shown, strict=False):
            for place, row in enumerate(rows):
                if key in row.seeds[0]:
                    value, low, high = row.mean(key)
                    axes.barh(place, value, color="C1" if "OA-CBM" in row.method else "C0")
                    axes.hlines(place, low, high, color="black")
            axes.set_title(key, fontsize="medium")
            axes.spines[["top", "right"]].set_visible(False)
        every[0].set_yticks(range(len(rows)), [row.label for row in rows])
        every[0].invert_yaxis()
    with replacing(path) as temporary:
        figure.savefig(temporary, dpi=100)
