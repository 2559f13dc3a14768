"""What the page shows of a session, as plain data."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from pydantic import Field

from oacbm_mm.datasets.layouts.files import Schema
from oacbm_mm.errors import UserError
from oacbm_mm.explain.page_data import packed_grids
from oacbm_mm.teaching.learner import Snapshot
from oacbm_mm.teaching.session import Session
from oacbm_mm.teaching.suggestions import most_telling, probably_wrong

Plain = dict[str, Any]


class Query(Schema):
    """Which photos to show: `count` of a list, from `start`, with the maps of `part`."""

    list: Literal["all", "next", "highest", "lowest", "unsorted", "doubted", "class"] = "all"
    part: str = ""
    attribute: str = ""
    object: str = ""
    start: int = Field(0, ge=0)
    count: int = Field(24, ge=1, le=48)


def status(session: Session) -> Plain:
    """Give what changes by itself. `version` changes whenever anything else may have."""
    worker, (before, snapshot) = session.worker, session.worker.snapshots
    return {
        "version": str([session.changes, worker.fits, len(session.photos.problems)]),
        "photos": len(session.photos),
        "waiting": worker.waiting,
        "learning": worker.behind and worker.is_alive(),
        "accuracy": snapshot and _accuracy(before, snapshot),
        "problem": worker.problem,
        "saving": worker.saving and worker.is_alive(),
        "saved": str(worker.model_file) if worker.saved is session.now.answers else None,
        "undo": bool(session.earlier),
    }


def _accuracy(before: Snapshot | None, snapshot: Snapshot) -> Plain | None:
    """Count the right ones before and after the last change, on the photos that both held out."""
    now, then = snapshot.right(), before.right() if before else {}
    both = now.keys() & then.keys() or now.keys()
    earlier = sum(then[number] for number in both) if both <= then.keys() else None
    return {"of": len(both), "now": sum(now[n] for n in both), "before": earlier} if both else None


def vocabulary(session: Session) -> Plain:
    now, tree = session.now, session.now.tree
    marked = Counter(part for one in now.answers.photos.values() for part in one.parts)
    sizes = Counter(map(session.class_of, range(len(session.photos))))
    keys = now.class_keys
    return {
        "parts": [{"name": part, "photos": marked[part]} for part in now.parts],
        "classes": [
            {"key": key, "name": name, "photos": sizes[key]} for key, name in now.classes.items()
        ],
        "unsorted": sizes[""],
        "concepts": [one.key for one in tree.seen().concepts if one.attribute] if tree else [],
        "rows": [
            {"object": keys.get(row.object_id, ""), "part": row.part, "attribute": row.attribute}
            for row in now.answers.rows
            if row.split != "unused"
        ],
        "problems": list(session.photos.problems.copy().values()),
    }


def cards(session: Session, query: Query) -> Plain:
    """Give a page of photos, each with its map and all that is known of it."""
    snapshot = session.worker.snapshots[1]
    listed = _listed(session, query, snapshot)
    numbers = [int(number) for number in listed[query.start : query.start + query.count]]
    session.worker.prefer(numbers)
    maps = {}
    if query.part in session.now.parts:
        maps = session.maps(numbers, query.part, session.now.answers, snapshot)
    shown = [_card(session, query, snapshot, number) for number in numbers]
    for card in shown:
        card["map"] = packed_grids(maps[card["id"]][None]) if card["id"] in maps else None
    return {"total": len(listed), "cards": shown}


def _listed(
    session: Session, query: Query, snapshot: Snapshot | None
) -> Sequence[int] | np.ndarray:
    numbers = range(len(session.photos))
    if query.list == "all":
        return numbers
    if query.list in ("unsorted", "class"):
        key = query.object if query.list == "class" else ""
        return [number for number in numbers if session.class_of(number) == key]
    if snapshot is None:
        if query.list == "next":
            raise UserError("The model has not seen enough photos to choose. Pick any for now.")
        return []
    if query.list == "next":
        marked = session.maps.marked(session.now.answers)
        done = np.isin(
            snapshot.numbers, [n for n, one in marked.items() if query.part in one.parts]
        )
        return snapshot.numbers[most_telling(snapshot.looks, done)]
    if query.list == "doubted":
        return _doubted(session, snapshot)
    if (concept := _concept(query, snapshot)) is None:
        return []
    order = snapshot.numbers[np.argsort(snapshot.scores[:, concept], kind="stable")]
    return order[::-1] if query.list == "highest" else order


def _concept(query: Query, snapshot: Snapshot) -> int | None:
    keys = [one.key for one in snapshot.tree.concepts]
    return keys.index(key) if (key := (query.part, query.attribute)) in keys else None


def _doubted(session: Session, snapshot: Snapshot) -> Sequence[int] | np.ndarray:
    """Doubt the folders' labels. One that a person gave or confirmed here stands."""
    if not snapshot.probabilities.size:
        return []
    keys = map(session.now.class_keys.get, snapshot.tree.object_ids)
    index = {key: label for label, key in enumerate(keys)}
    given = {key for key, one in session.now.answers.photos.items() if one.object}
    labels = [
        -1 if session.photos.keys[number] in given else index.get(session.class_of(number), -1)
        for number in snapshot.numbers
    ]
    return snapshot.numbers[probably_wrong(snapshot.probabilities, np.array(labels))]


def _card(session: Session, query: Query, snapshot: Snapshot | None, number: int) -> Plain:
    photos, key = session.photos, session.photos.keys[number]
    card: Plain = {"id": number, "name": key, "object": session.class_of(number), "points": []}
    card["problem"] = photos.problems.get(number)
    card["waiting"] = number not in photos.encoded and not card["problem"]
    if said := session.now.answers.photos.get(key):
        card["points"] = [(part, x / said.size[0], y / said.size[1]) for part, x, y in said.points]
        card["absent"] = said.absent
        asked = query.part, query.attribute
        card["answer"] = next((one[2] for one in said.concepts if one[:2] == asked), None)
    if snapshot and (rows := np.flatnonzero(snapshot.numbers == number)).size:
        if (concept := _concept(query, snapshot)) is not None:
            card["score"] = float(snapshot.scores[rows[0], concept])
        if (chances := snapshot.probabilities[rows[0]]).size:
            card["guess"] = session.now.class_keys.get(snapshot.tree.object_ids[chances.argmax()])
    return card
