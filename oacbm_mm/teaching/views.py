"""What the page shows of a session, as plain data."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from pydantic import Field

from oacbm_mm.datasets.layouts.files import Schema
from oacbm_mm.errors import UserError
from oacbm_mm.explain.page_data import packed_grids
from oacbm_mm.teaching.lesson import Lesson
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
    worker, (before, lesson) = session.worker, session.worker.lessons
    return {
        "version": str([session.changes, worker.fits, len(session.photos.problems)]),
        "photos": len(session.photos),
        "waiting": worker.waiting,
        "learning": worker.behind and worker.is_alive(),
        "accuracy": lesson and _accuracy(before, lesson),
        "problem": worker.problem,
        "saving": worker.saving and worker.is_alive(),
        "saved": str(worker.model_file) if worker.saved is session.now.answers else None,
        "undo": bool(session.earlier),
    }


def _accuracy(before: Lesson | None, lesson: Lesson) -> Plain | None:
    """Count the right ones before and after the last change, on the photos that both held out."""
    now, then = lesson.right(), before.right() if before else {}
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
    lesson = session.worker.lessons[1]
    listed = _listed(session, query, lesson)
    numbers = [int(number) for number in listed[query.start : query.start + query.count]]
    session.worker.prefer(numbers)
    maps = {}
    if query.part in session.now.parts:
        maps = session.maps(numbers, query.part, session.now.answers, lesson)
    shown = [_card(session, query, lesson, number) for number in numbers]
    for card in shown:
        card["map"] = packed_grids(maps[card["id"]][None]) if card["id"] in maps else None
    return {"total": len(listed), "cards": shown}


def _listed(session: Session, query: Query, lesson: Lesson | None) -> Sequence[int] | np.ndarray:
    numbers = range(len(session.photos))
    if query.list == "all":
        return numbers
    if query.list in ("unsorted", "class"):
        key = query.object if query.list == "class" else ""
        return [number for number in numbers if session.class_of(number) == key]
    if lesson is None:
        if query.list == "next":
            raise UserError("The model has not seen enough photos to choose. Pick any for now.")
        return []
    if query.list == "next":
        marked = session.maps.marked(session.now.answers)
        done = np.isin(lesson.numbers, [n for n, one in marked.items() if query.part in one.parts])
        return lesson.numbers[most_telling(lesson.looks, done)]
    if query.list == "doubted":
        return _doubted(session, lesson)
    if (concept := _concept(query, lesson)) is None:
        return []
    order = lesson.numbers[np.argsort(lesson.scores[:, concept], kind="stable")]
    return order[::-1] if query.list == "highest" else order


def _concept(query: Query, lesson: Lesson) -> int | None:
    keys = [one.key for one in lesson.tree.concepts]
    return keys.index(key) if (key := (query.part, query.attribute)) in keys else None


def _doubted(session: Session, lesson: Lesson) -> Sequence[int] | np.ndarray:
    """Doubt the folders' labels. One that a person gave or confirmed here stands."""
    if not lesson.probabilities.size:
        return []
    keys = map(session.now.class_keys.get, lesson.tree.object_ids)
    index = {key: label for label, key in enumerate(keys)}
    given = {key for key, one in session.now.answers.photos.items() if one.object}
    labels = [
        -1 if session.photos.keys[number] in given else index.get(session.class_of(number), -1)
        for number in lesson.numbers
    ]
    return lesson.numbers[probably_wrong(lesson.probabilities, np.array(labels))]


def _card(session: Session, query: Query, lesson: Lesson | None, number: int) -> Plain:
    photos, key = session.photos, session.photos.keys[number]
    card: Plain = {"id": number, "name": key, "object": session.class_of(number), "points": []}
    card["problem"] = photos.problems.get(number)
    card["waiting"] = number not in photos.encoded and not card["problem"]
    if said := session.now.answers.photos.get(key):
        card["points"] = [(part, x / said.size[0], y / said.size[1]) for part, x, y in said.points]
        card["absent"] = said.absent
        asked = query.part, query.attribute
        card["answer"] = next((one[2] for one in said.concepts if one[:2] == asked), None)
    if lesson and (rows := np.flatnonzero(lesson.numbers == number)).size:
        if (concept := _concept(query, lesson)) is not None:
            card["score"] = float(lesson.scores[rows[0], concept])
        if (chances := lesson.probabilities[rows[0]]).size:
            card["guess"] = session.now.class_keys.get(lesson.tree.object_ids[chances.argmax()])
    return card
