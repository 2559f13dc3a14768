"""Where the teaching stands, in words: what the model lacks, and what to do next."""

from typing import NamedTuple

from oacbm_mm.datasets.grouping import group_by
from oacbm_mm.teaching.context import Context
from oacbm_mm.teaching.session import Session

_FIRST_MARKS = 3  # Photos that a newcomer is asked to mark, before any row.
_FEW_CLASSES = "Fewer than two classes have photos, so the model can only find parts."


class Advice(NamedTuple):
    """What to do next.

    Attributes:
        place: Where on the page that is done: its `tab`, and what is chosen there.
    """

    text: str
    place: dict[str, str]


def next_step(session: Session) -> Advice:
    """Advise the first thing that is missing: a part, clicks, classes, rows, and then checks."""
    now = session.now
    if now.tree is None:
        text = "Add a part that you would tell the classes by, such as a wing or a petal."
        return Advice(text, {"tab": "parts"})
    marks = sum(bool(one.parts) for one in now.answers.photos.values())
    if not now.answers.rows and (left := min(_FIRST_MARKS, len(now.photos)) - marks) > 0:
        text = f"Click “{now.parts[0]}” on {_counted(left, 'more photo' if marks else 'photo')}."
        return Advice(f"{text} The model then finds it on the rest.", {"tab": "parts"})
    if len(_classes_with_photos(now)) < 2:
        text = f"{_FEW_CLASSES} Add classes, and sort photos into them."
        return Advice(text, {"tab": "classes", "group": "unsorted"})
    if warning := save_warning(now):
        return Advice(f"{warning} Add rows that say how each one's parts look.", {"tab": "tree"})
    return _next_check(session)


def _next_check(session: Session) -> Advice:
    now, snapshot = session.now, session.worker.snapshots[1]
    if unsorted := now.filed.count(""):
        text = f"Sort {_counted(unsorted, 'photo')} with no class yet."
        return Advice(text, {"tab": "classes", "group": "unsorted"})
    if doubts := session.doubts():
        text = f"Check {_counted(len(doubts), 'photo')} that may be misfiled."
        return Advice(text, {"tab": "classes", "group": "doubted"})
    if session.worker.model_state != "current":
        concepts = [one for one in now.tree.concepts if one.attribute] if now.tree else []
        if unreadable := [one for one in concepts if snapshot and one.key in snapshot.unreadable]:
            count = _counted(len(unreadable), "concept")
            text = f"The model cannot read {count}. Answer yes or no for each, or save it as it is."
            return Advice(text, {"tab": "concepts", "concept": unreadable[0].name})
        return Advice(
            "Check each concept's highest and lowest photos, then save.", {"tab": "concepts"}
        )
    return Advice("The model is saved. Use it with `oacbm explain`, or teach it more.", {})


def save_warning(now: Context) -> str:
    """Say why a model of these answers would be poor at naming classes, or else ""."""
    if now.tree is None:
        return ""
    if len(keys := _classes_with_photos(now)) < 2:
        return _FEW_CLASSES
    owned = zip(now.classes, now.tree.ownership, strict=True)
    alike = group_by((row.tobytes(), now.classes[key]) for key, row in owned if key in keys)
    if len(names := max(alike.values(), key=len)) < 2:
        return ""
    others = f"“{names[1]}”" if len(names) == 2 else f"{len(names) - 1} other classes"
    return f"No row tells “{names[0]}” from {others}, so the model will confuse them."


def why_no_model(session: Session) -> str:
    """Say why no model has judged the photos' classes as they now are, or else ""."""
    now, worker = session.now, session.worker
    if now.tree is None or len(_classes_with_photos(now)) < 2:
        return "There is no model yet to check the photos. It needs a part, and two classes."
    if warning := save_warning(now):
        return f"{warning} It cannot check their photos."
    if worker.waiting or worker.behind:
        return "The model is still learning, and has not checked every photo."
    snapshot = worker.snapshots[1]
    return "" if snapshot and snapshot.answers is now.answers else "The model could not be fitted."


def _classes_with_photos(now: Context) -> set[str]:
    return {key for key in now.filed if key}


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
