"""The page's lists of photos, as plain data."""

from typing import Any, Literal

import numpy as np
from pydantic import Field

from oacbm_mm.datasets.layouts.files import Schema
from oacbm_mm.errors import UserError
from oacbm_mm.explain.page_data import packed_grids
from oacbm_mm.teaching.advice import why_no_model
from oacbm_mm.teaching.learner import Snapshot
from oacbm_mm.teaching.session import Session
from oacbm_mm.teaching.suggestions import most_telling

_MOST_CARDS = 48
_EMPTY = {
    "answered": "You have not answered for this concept yet.",
    "unsorted": "Every photo has a class.",
    "left out": "No photo is left out.",
    "doubted": "No photo looks misfiled.",
    "highest": "The model has not learned this concept yet.",
    "lowest": "The model has not learned this concept yet.",
}

List = Literal[
    "all", "next", "highest", "lowest", "answered", "unsorted", "left out", "doubted", "class"
]


class Query(Schema):
    """Which photos to show: `count` of a list, from `start`, with the maps of `part`.

    Attributes:
        shown: The photos that are on the screen. They keep their places, wherever they now belong.
    """

    shown: list[int] = Field([], max_length=_MOST_CARDS)
    list: List = "all"
    part: str = ""
    attribute: str = ""
    object: str = ""
    start: int = Field(0, ge=0)
    count: int = Field(24, ge=1, le=_MOST_CARDS)


def page(session: Session, query: Query) -> dict[str, Any]:
    """Give a page of photos, each with its map and all that is known of it.

    Returns:
        The `cards`, the list's `total`, whether it has `changed` from what is shown, and the
        sentence to show if it is `empty`.
    """
    snapshot = session.worker.snapshots[1]
    listed = _listed(session, query, snapshot)
    fresh = listed[query.start : query.start + query.count]
    shown = [number for number in query.shown if 0 <= number < len(session.photos)]
    numbers = list(dict.fromkeys(shown + fresh))[: query.count]
    session.worker.prefer(numbers)
    maps = {}
    if query.part in session.now.parts:
        maps = session.maps(numbers, query.part, session.now.answers, snapshot)
    cards = [_card(session, query, snapshot, number) for number in numbers]
    for card in cards:
        card["map"] = packed_grids(maps[card["id"]][None]) if card["id"] in maps else None
        card["listed"] = card["id"] in listed
    empty = why_no_model(session) if query.list == "doubted" else ""
    empty = empty or _EMPTY.get(query.list, "No photo is here.")
    return {"total": len(listed), "cards": cards, "changed": numbers != fresh, "empty": empty}


def _listed(session: Session, query: Query, snapshot: Snapshot | None) -> list[int]:
    now, numbers = session.now, range(len(session.photos))
    if query.list == "all":
        return list(numbers)
    if query.list in ("unsorted", "left out", "class"):
        key = {"unsorted": "", "left out": None}.get(query.list, query.object)
        return [number for number in numbers if now.filed[number] == key]
    if query.list == "answered":
        return [number for number in numbers if _answer(session, query, number) is not None]
    if query.list == "doubted":
        return list(session.doubts())
    if snapshot is None:
        if query.list == "next":
            raise UserError("The model has not seen enough photos to choose. Pick any for now.")
        return []
    if query.list == "next":
        marked = session.maps.marked(now.answers)
        done = [number for number, one in marked.items() if query.part in one.parts]
        order = most_telling(snapshot.looks, np.isin(snapshot.numbers, done))
    elif (concept := _concept(query, snapshot)) is None:
        return []
    else:
        order = np.argsort(snapshot.scores[:, concept], kind="stable")
        order = order[::-1] if query.list == "highest" else order
    return [number for number in snapshot.numbers[order].tolist() if now.filed[number] is not None]


def _concept(query: Query, snapshot: Snapshot) -> int | None:
    keys = [one.key for one in snapshot.tree.concepts]
    return keys.index(key) if (key := (query.part, query.attribute)) in keys else None


def _answer(session: Session, query: Query, number: int) -> bool | None:
    said, asked = session.now.answers.photos.get(session.photos.keys[number]), query.part
    answers = said.concepts if said else ()
    return next((one[2] for one in answers if one[:2] == (asked, query.attribute)), None)


def _card(session: Session, query: Query, snapshot: Snapshot | None, number: int) -> dict[str, Any]:
    now, photos, key = session.now, session.photos, session.photos.keys[number]
    card: dict[str, Any] = {"id": number, "name": key, "object": now.filed[number], "points": []}
    card["problem"] = photos.problems.get(number)
    card["waiting"] = number not in photos.encoded and not card["problem"]
    card["answer"] = _answer(session, query, number)
    if said := now.answers.photos.get(key):
        card["points"] = [(part, x / said.size[0], y / said.size[1]) for part, x, y in said.points]
        card["absent"], card["confirmed"] = said.absent, said.confirmed
    if snapshot and (rows := np.flatnonzero(snapshot.numbers == number)).size:
        if (concept := _concept(query, snapshot)) is not None:
            card["score"] = float(snapshot.scores[rows[0], concept])
        if (chances := snapshot.probabilities[rows[0]]).size:
            guess = snapshot.doubts[number] if number in snapshot.doubts else chances.argmax()
            card["guess"] = now.class_keys.get(snapshot.tree.object_ids[guess])
    return card
