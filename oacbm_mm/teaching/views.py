"""What the page shows of a session as a whole, as plain data."""

from collections import Counter
from typing import Any

from oacbm_mm.teaching.advice import next_step, save_warning
from oacbm_mm.teaching.context import Context
from oacbm_mm.teaching.learner import Snapshot
from oacbm_mm.teaching.session import Session

Plain = dict[str, Any]


def status(session: Session) -> Plain:
    """Give what changes by itself. `version` changes whenever anything else may have."""
    worker, (before, snapshot) = session.worker, session.worker.snapshots
    undo, redo, model = session.earlier.top, session.later.top, worker.model_state
    return {
        "version": str([session.changes, worker.fits, len(session.photos.problems), model]),
        "photos": len(session.photos),
        "waiting": worker.waiting,
        "learning": worker.behind and worker.is_alive(),
        "accuracy": snapshot and session.now.tree and _accuracy(before, snapshot),
        "problem": worker.problem,
        "saving": worker.saving and worker.is_alive(),
        "model": model,
        "file": str(worker.model_file),
        "undo": undo and undo[1],
        "redo": redo and redo[1],
    }


def _accuracy(before: Snapshot | None, snapshot: Snapshot) -> Plain | None:
    """Count the right ones before and after the last change, on the photos that both held out."""
    now, then = snapshot.right(), before.right() if before else {}
    if not (both := now.keys() & then.keys() or now.keys()):
        return None
    return {
        "of": len(both),
        "now": sum(now[number] for number in both),
        "before": sum(then[number] for number in both) if both <= then.keys() else None,
        "rejected": len(both & snapshot.rejected),
    }


def vocabulary(session: Session) -> Plain:
    """Give the parts, classes, concepts and rows, each with the work that hangs on it."""
    now, snapshot = session.now, session.worker.snapshots[1]
    said = now.answers.photos.values()
    marked = Counter(part for one in said for part in one.parts)
    answered = Counter(answer[:2] for one in said for answer in one.concepts)
    sizes = Counter(now.filed)
    return {
        "parts": [{"name": part, "photos": marked[part]} for part in now.parts],
        "classes": [
            {"key": key, "name": name, "photos": sizes[key], "stays": key in now.classes_in_use}
            for key, name in now.classes.items()
        ],
        "unsorted": sizes[""],
        "leftOut": sizes[None],
        "concepts": _concepts(now, snapshot, answered),
        "rows": [
            {"object": now.owner(row), "part": row.part, "attribute": row.attribute}
            for row in now.answers.rows
            if row.split != "unused" and row.part
        ],
        "problems": list(session.photos.problems.copy().values()),
        "advice": next_step(session)._asdict(),
        "warning": save_warning(now),
    }


def _concepts(
    now: Context, snapshot: Snapshot | None, answered: Counter[tuple[str, str]]
) -> list[Plain]:
    gains, unreadable = (snapshot.gains, snapshot.unreadable) if snapshot else ({}, ())
    return [
        {
            "name": one.name,
            "part": one.part,
            "attribute": one.attribute,
            "answers": answered[one.key],
            "unreadable": one.key in unreadable,
            "gain": gains[one.key]._asdict() if one.key in gains else None,
        }
        for one in (now.tree.seen().concepts if now.tree else ())
        if one.attribute
    ]
