"""How to answer about one photo, written so that many photos can share their batches. No torch.

A *plan* is a generator. It yields a list of requests, is sent their answers, and returns its
result. So it reads as if its photo were alone, while `run_plans` serves all photos at once.
"""

from collections.abc import Callable, Generator, Sequence
from itertools import islice
from typing import Any, NamedTuple, TypeVar

from numpy.typing import NDArray

from oacbm_mm.concepts.tree import ConceptTree
from oacbm_mm.structures.crop import Box, Window

T = TypeVar("T")


class Look(NamedTuple):
    """Asks for the proposer's boxes. The answer is None if its weights cannot be had.

    Attributes:
        glance: Look at the proposer's smaller size.
        required: Fail instead, since the user asked for objects.
        tree: Its objects may be looked for by name too.
    """

    glance: bool
    required: bool
    tree: ConceptTree | None = None


class Read(NamedTuple):
    """Asks for the `Explanation` of one object in a window, placed in the whole photo.

    By default the object is the mask head's. One of the last three may say otherwise.

    Attributes:
        limit: The box that the mask head's object is cut to.
        box: The object as the user gave it.
        mask: Likewise, as (H, W) of the upright photo.
    """

    window: Window
    tree: ConceptTree
    classify: bool
    limit: Box | None = None
    box: Box | None = None
    mask: NDArray[Any] | None = None

    @property
    def kind(self) -> str:
        """Name the one of them that is set, if any."""
        return next((x for x in ("limit", "box", "mask") if getattr(self, x) is not None), "")


Request = Look | Read
Plan = Generator[Sequence[Request], Any, T]


def run_plans(
    plans: Sequence[Plan[T]], serve: Callable[[list[tuple[int, Request]]], Sequence[Any]]
) -> list[T]:
    """Run the plans in step, and give their results.

    Args:
        serve: Answers the requests of one step, each with the number of its plan.
    """
    results: dict[int, T] = {}
    answers: dict[int, Any] = dict.fromkeys(range(len(plans)))
    while answers:
        asked = {}
        for number, answer in answers.items():
            try:
                asked[number] = plans[number].send(answer)
            except StopIteration as done:
                results[number] = done.value
        served = iter(serve([(number, one) for number in asked for one in asked[number]]))
        answers = {number: list(islice(served, len(some))) for number, some in asked.items()}
    return [results[number] for number in range(len(plans))]
