"""An audit's results as sentences, and as one self-contained page of plots."""

import base64
import io
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from oacbm_mm.evaluation.faithfulness import on_pixels, on_scores
from oacbm_mm.io.storage import write_text
from oacbm_mm.visualization.report import templates

Result = Mapping[str, Any]

_FINDINGS = {
    "sparsity": "At {per_class[0]} a class, concepts score {concepts[0]:.1f}% and random "
    f"directions {{random[0]:.1f}}%. The mark is a lead of {on_scores.MIN_SPARSE_MARGIN:g} points.",
    "locality": "Greying its own part lowered a concept more than greying another part in "
    f"{{share:.1f}}% of {{trials}} trials. The mark is {on_pixels.MIN_LOCALITY:g}%.",
    "object_consistency": "On {photos} photos, accuracy goes from {accuracy[original]:.1f}% to "
    "{accuracy[background]:.1f}% on another background. The mark is a loss of "
    f"{on_pixels.MAX_BACKGROUND_LOSS:g} points at most.",
    "corrections": "Setting every concept to its true value moves accuracy by {gain:+.1f} points. "
    "The mark is a rise.",
    "deletion": "Deleting the top concepts costs {gap:.1f} points more than deleting random ones. "
    f"The mark is {on_scores.MIN_DELETION_GAP:g}.",
}


def finding(name: str, result: Result) -> tuple[str, str, str]:
    """Word a check's title, its verdict (passed, flagged or skipped), and why."""
    title = name.replace("_", " ").capitalize()
    if "skipped" in result:
        return title, "skipped", result["skipped"]
    return title, "passed" if result["passed"] else "flagged", _FINDINGS[name].format(**result)


def write_audit_page(results: Result, path: Path, title: str) -> None:
    checks = [
        (*finding(name, result), "skipped" not in result and _picture(name, result))
        for name, result in results["checks"].items()
    ]
    page = templates().get_template("audit.html")
    write_text(path, page.render(title=title, results=results, checks=checks))


def _picture(name: str, result: Result) -> str:
    rows = len(result.get("by_part", ()))
    figure = Figure(figsize=(5.6, max(3.2, 0.2 * rows)), layout="constrained")
    axes = figure.subplots()
    axes.spines[["top", "right"]].set_visible(False)
    _PLOTS[name](axes, result)
    figure.savefig(file := io.BytesIO(), format="svg", metadata={"Date": None})
    return base64.b64encode(file.getvalue()).decode()


def _curves(x: str, label: str, **lines: str) -> Callable[[Axes, Result], None]:
    def plot(axes: Axes, result: Result) -> None:
        for key, legend in lines.items():
            axes.plot(list(map(str, result[x])), result[key], marker="o", label=legend)
        axes.set(xlabel=label, ylabel="Top-1 (%)")
        axes.legend(frameon=False)

    return plot


def _parts(axes: Axes, result: Result) -> None:
    shares = result["by_part"]
    axes.barh(range(len(shares)), list(shares.values()))
    axes.set_yticks(range(len(shares)), list(shares), parse_math=False)
    axes.axvline(50, color="grey", linestyle=":")
    axes.set(xlim=(0, 100), xlabel="Own part matters more (%)")
    axes.invert_yaxis()


def _surroundings(axes: Axes, result: Result) -> None:
    places = range(len(on_pixels.VERSIONS))
    for shift, key, label in ((-0.2, "accuracy", "Top-1"), (0.2, "outside", "Activation outside")):
        bars = axes.bar([x + shift for x in places], list(result[key].values()), 0.4, label=label)
        axes.bar_label(bars, fmt="%.1f")
    axes.set_xticks(places, on_pixels.VERSIONS)
    axes.set(ylim=(0, 122), yticks=range(0, 101, 20), ylabel="%")
    axes.legend(frameon=False, ncols=2, loc="upper center")


_PLOTS = {
    "sparsity": _curves("per_class", "Concepts a class", concepts="Concepts", random="Random"),
    "locality": _parts,
    "object_consistency": _surroundings,
    "corrections": _curves("corrected", "Concepts corrected", accuracy="In random order"),
    "deletion": _curves("deleted", "Concepts deleted", top="Top first", random="At random"),
}
