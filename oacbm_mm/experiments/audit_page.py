"""An audit's results as sentences, and as one self-contained page of plots."""

import base64
import io
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from oacbm_mm.evaluation.faithfulness import on_colours, on_decisions, on_pixels, on_scores
from oacbm_mm.explain.report import templates
from oacbm_mm.io.storage import write_text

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
    "paint": "A painted part had its highest colour score for the paint in {share:.1f}% of "
    f"{{trials}} trials. The mark is {on_colours.MIN_PAINT:g}%.",
    "within_species": "Of two photos of one class, the one labelled with a colour scored higher "
    "for it in {auc:.1f}% of {pairs} pairs. Knowing only the class gives 50%. "
    f"The mark is {on_colours.MIN_WITHIN_SPECIES:g}%.",
    "reasons": "The top reason is present in {present:.1f}% of photos, {foreign:.1f}% have a "
    "reason that the tree does not give the class, and {breaking}. The marks are at least "
    f"{on_decisions.MIN_PRESENT:g}%, at most {on_decisions.MAX_FOREIGN:g}% and at most "
    f"{on_decisions.MAX_BROKEN:g}%. Concepts that a third of all classes own are "
    "{common[evidence]:.1f}% of the top five by evidence, and {common[contribution]:.1f}% by "
    "contribution.",
    "calibration": "The top class's probability is {error:.1f} points from how often it is right, "
    f"on average. The mark is {on_decisions.MAX_CALIBRATION_ERROR:g} at most.",
}


def finding(name: str, result: Result) -> tuple[str, str, str]:
    """Word a check's title, its verdict (passed, flagged or skipped), and why."""
    title = name.replace("_", " ").capitalize()
    if "skipped" in result:
        return title, "skipped", result["skipped"]
    if name == "reasons":
        result = {**result, "breaking": _breaking(result)}
    return title, "passed" if result["passed"] else "flagged", _FINDINGS[name].format(**result)


def _breaking(result: Result) -> str:
    if result["broken"] is None:
        return "there is no right answer to try corrections on"
    return "{broken:.1f}% of {corrections} true corrections break a right answer".format(**result)


def write_audit_page(results: Result, path: Path, title: str) -> None:
    checks = [
        (*finding(name, result), "skipped" not in result and _picture(name, result))
        for name, result in results["checks"].items()
    ]
    page = templates().get_template("audit.html")
    write_text(path, page.render(title=title, results=results, checks=checks))


def _picture(name: str, result: Result) -> str:
    rows = len(result.get("by_part", ())) + len(result.get("by_paint", ()))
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


def _bars(axes: Axes, label: str, *groups: Mapping[str, float]) -> None:
    """Draw a labelled bar for each percentage, in one colour a group."""
    names: list[str] = []
    for shares in groups:
        bars = axes.barh(range(len(names), len(names) + len(shares)), list(shares.values()))
        axes.bar_label(bars, fmt="%.1f", padding=2)
        names += shares
    axes.set_yticks(range(len(names)), names, parse_math=False)
    axes.set(xlim=(0, 100), xlabel=label)
    axes.invert_yaxis()


def _parts(label: str) -> Callable[[Axes, Result], None]:
    def plot(axes: Axes, result: Result) -> None:
        _bars(axes, label, result["by_part"])
        axes.axvline(50, color="grey", linestyle=":")

    return plot


def _paints(axes: Axes, result: Result) -> None:
    _bars(axes, "The paint scores highest (%)", result["by_part"], result["by_paint"])


def _reasons(axes: Axes, result: Result) -> None:
    names = dict(
        present="Top reason present", foreign="Foreign reason", broken="Corrections that break"
    )
    marked = {name: result[key] for key, name in names.items() if result[key] is not None}
    _bars(axes, "%", marked, {f"Common, by {key}": one for key, one in result["common"].items()})


def _reliability(axes: Axes, result: Result) -> None:
    areas = [10 + 300 * count / sum(result["photos"]) for count in result["photos"]]
    axes.plot([0, 100], [0, 100], color="grey", linestyle=":", label="Calibrated")
    axes.scatter(
        result["confidence"], result["accuracy"], areas, clip_on=False, label="Bins, by size"
    )
    axes.set(xlim=(0, 100), ylim=(0, 100), xlabel="Top class's probability (%)", ylabel="Top-1 (%)")
    axes.legend(frameon=False)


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
    "locality": _parts("Own part matters more (%)"),
    "object_consistency": _surroundings,
    "corrections": _curves("corrected", "Concepts corrected", accuracy="In random order"),
    "deletion": _curves("deleted", "Concepts deleted", top="Top first", random="At random"),
    "paint": _paints,
    "within_species": _parts("Within-species AUC (%)"),
    "reasons": _reasons,
    "calibration": _reliability,
}
