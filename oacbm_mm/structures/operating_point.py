"""An operating point as plain data and as sentences, and the percentages that ask for one."""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

from oacbm_mm.errors import UserError

Percent = float | str
"""A number of percent: 95, "95" or "95%"."""


@dataclass(frozen=True)
class Rates:
    """How one class fares under top-1, whether or not a photo is also called unknown.

    Attributes:
        photos: How many photos are of the class.
        others: How many are of other classes.
        sensitivity: The percentage of its photos that are given the class. None with no photo.
        specificity: The percentage of the others that are not. Likewise.
    """

    photos: int
    others: int
    sensitivity: float | None
    specificity: float | None

    @classmethod
    def of(cls, true: Any, predicted: Any) -> "Rates":
        """Count (n,) booleans: whether each photo is of the class, and whether it is given it."""
        photos, others = int(true.sum()), int((~true).sum())
        found, cleared = int((true & predicted).sum()), int((~true & ~predicted).sum())
        return cls(photos, others, _share(found, photos), _share(cleared, others))


@dataclass(frozen=True)
class ClassPoint:
    """A sensitivity that was asked for, and what came of it. Shares are in percent.

    Attributes:
        id: The class's id in the tree.
        promised: What fresh photos reach in expectation: `asked`, or less with too few photos.
            None if it is not applied, for want of photos or because of another class's.
        shift: What is added to the class's bias.
        groups: How many of its photos are independent, where copies or one subject's count once.
        reached: Out of fold, on the kept training photos.
        unshifted: The same with no class's bias moved.
    """

    name: str
    id: str
    asked: float
    promised: float | None
    shift: float
    groups: int
    reached: Rates
    unshifted: Rates

    def sentences(self) -> list[str]:
        """Say what was asked, what is reached and at what cost, and what is not promised."""
        asked, now, then = f"a sensitivity of {self.asked:g}%", self.reached, self.unshifted
        if not (now.photos and now.others):
            return [
                f"{self.name}: {asked} is not applied. It takes training photos of this class and "
                "of another."
            ]
        rates = f"{now.sensitivity:.1f}% of {now.photos:,} training photos"
        rates += f", at a specificity of {now.specificity:.1f}% of {now.others:,}"
        if self.promised is None:
            return [
                f"{self.name}: {asked} is not applied, since it cannot hold with the other "
                f"classes'. Out of fold it has {rates}. Lower one with `oacbm edit --sensitivity`."
            ]
        lines = [
            f"{self.name}: {asked} was asked for. Out of fold it reaches {rates} (with no bias "
            f"moved, {then.sensitivity:.1f}% and {then.specificity:.1f}%)."
        ]
        if self.promised < self.asked:
            lines.append(
                f"{self.name}: too few photos to promise {self.asked:g}%. That takes "
                f"{_needed(self.asked):,} independent ones, and it has {self.groups:,}, which "
                f"promise {self.promised:.1f}%."
            )
        return lines


@dataclass(frozen=True)
class Rejection:
    """How many photos of the known classes are called "None of these". Shares are in percent.

    Attributes:
        asked: None for the default, and 0 where rejection is off.
        promised: The most that fresh photos reach in expectation: `asked`, or more with too few
            photos. None for the default.
        threshold: Of familiarity. None where rejection is off.
        reached: Out of fold, as measured in fitting. None if the checkpoint does not say.
        photos: How many training photos that was measured on.
        groups: How many of them are independent.
    """

    asked: float | None
    promised: float | None
    threshold: float | None
    reached: float | None
    photos: int
    groups: int

    def sentences(self) -> list[str]:
        """Say what was asked, what is reached, and what is not promised."""
        if self.asked == 0:
            return ['Rejection is off: no photo is "None of these" for being unfamiliar.']
        line = 'The threshold for "None of these" is the default.'
        if self.asked is not None:
            line = f'Up to {self.asked:g}% of known photos may be rejected as "None of these".'
        if self.reached is not None:
            line += (
                f" Out of fold it rejects {self.reached:.1f}% of {self.photos:,} training photos."
            )
        if self.asked is None or self.promised is None or self.promised <= self.asked:
            return [line]
        return [
            line,
            f"Too few photos to promise {self.asked:g}%. That takes {_needed(100 - self.asked):,} "
            f"independent ones, and there are {self.groups:,}, which promise {self.promised:.1f}%.",
        ]


@dataclass(frozen=True)
class OperatingPoint:
    """Where a model trades misses against false alarms.

    Attributes:
        classes: Each class that has a sensitivity, in the order of asking.
        rejection: None for a model that measures no familiarity.
    """

    classes: tuple[ClassPoint, ...] = ()
    rejection: Rejection | None = None

    def to_json(self) -> dict[str, Any]:
        """Give the attributes as nested dicts and lists."""
        return asdict(self) | {"classes": [asdict(point) for point in self.classes]}

    def sentences(self) -> list[str]:
        """Give a line or two for each class, and then for rejection."""
        points: list[ClassPoint | Rejection | None] = [*self.classes, self.rejection]
        return [line for point in points if point for line in point.sentences()]


def checked_sensitivities(asked: Mapping[str, Percent | None] | None) -> dict[str, float | None]:
    """Read each class's sensitivity, above 0 and under 100. None or "off" stands for none.

    >>> checked_sensitivities({"melanoma": "95%", "nevus": "off"})
    {'melanoma': 95.0, 'nevus': None}
    """
    if asked is not None and not isinstance(asked, Mapping):
        raise UserError(
            f"The sensitivity is {asked!r}. Name each class, as in {{'melanoma': 95}}, or in "
            "--cfg-options as model.head.sensitivity.melanoma=95."
        )
    found: dict[str, float | None] = {}
    for name, value in (asked or {}).items():
        what, off = f"The sensitivity of {name!r}", value is None or value == "off"
        found[str(name)] = percent = None if off else _percent(value, what, "95")
        if percent is not None and not 1 < percent < 100:
            raise UserError(
                f"{what} is {value}. Give a percentage above 1 and under 100, which no number of "
                "photos can promise, or `off` for none."
            )
    return found


def checked_reject(value: Percent | None) -> float | None:
    """Read the percentage of known photos that may be rejected. None or "default" stands for none.

    >>> checked_reject("0.5%")
    0.5
    """
    if value is None or value == "default":
        return None
    if not 0 <= (percent := _percent(value, "The share to reject", "5")) < 100:
        raise UserError(
            f"The share to reject is {value}. Give a percentage under 100, 0 to turn rejection "
            "off, or `default`."
        )
    return percent


def _percent(value: object, what: str, example: str) -> float:
    """Read percent. A bare number between 0 and 1 might be a fraction, so it is refused."""
    text = str(value).strip()
    try:
        number = float(text.removesuffix("%"))
    except ValueError:
        raise UserError(f"{what} is {value!r}. Give a percentage, such as {example}.") from None
    if 0 < number < 1 and not text.endswith("%"):
        raise UserError(
            f"{what} is {text}, and is read in percent. Write {100 * number:g} for "
            f"{100 * number:g}%. A share under one percent needs the % sign."
        )
    return number


def _share(count: int, total: int) -> float | None:
    return 100 * count / total if total else None


def _needed(percent: float) -> int:
    """The least n for which n / (n + 1) reaches this."""
    return math.ceil(percent / (100 - percent) - 1e-9)
