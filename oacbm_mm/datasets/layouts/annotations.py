"""What a labelling tool drew on a photo, in one form for every tool."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from oacbm_mm.datasets.layouts.regions import RLE
from oacbm_mm.datasets.layouts.source import Box
from oacbm_mm.errors import UserError
from oacbm_mm.io.frames import Size
from oacbm_mm.io.photos import MAX_PIXELS, read_frame

Point = tuple[float, float]
Keypoint = tuple[str, float, float]


@dataclass(eq=False)
class Annotation:
    """What was drawn for the part `label`, or for a whole object of the class `label`.

    Attributes:
        owner: The class of the object that a part belongs to, if the file says.
        is_object: Whether the file says that `label` is an object.
        box: Gives a part without masks its pixels, and an object only its box.
        corners: Those of a turned box, around which `box` lies.
        points: Visible keypoints as (part name, x, y), and `hidden` those marked as covered.
        group: What one object's annotations share, if the file says.
        is_crowd: Whether it covers several objects.
    """

    label: str
    owner: str = ""
    is_object: bool = False
    masks: list[RLE] = field(default_factory=list)
    box: Box | None = None
    corners: Sequence[Point] = ()
    points: list[Keypoint] = field(default_factory=list)
    hidden: list[Keypoint] = field(default_factory=list)
    group: str = ""
    is_crowd: bool = False

    @property
    def is_drawn(self) -> bool:
        return bool(self.masks or self.box or self.points)

    @property
    def area(self) -> float:
        x0, y0, x1, y1 = self.box or (0, 0, 0, 0)
        return sum(mask.area for mask in self.masks) or (x1 - x0) * (y1 - y0)

    def bounds(self) -> Box | None:
        """Return the stated box, or else measure the masks' own."""
        return self.box or union(mask.box for mask in self.masks if mask.area)

    def extent(self) -> Box | None:
        """Return the bounds, or else the box around the keypoints."""
        return self.bounds() or union((x, y, x, y) for _, x, y in self.points)

    def set_box(self, corners: Sequence[Point]) -> None:
        """Take two opposite corners of an upright box, or the four of a turned one."""
        self.box = union((x, y, x, y) for x, y in corners)
        self.corners = corners if len(corners) == 4 else ()

    def add_keypoints(self, rows: Iterable[tuple[str, float, float, float]]) -> None:
        """Take rows of name, x, y and COCO's visibility: 0 not labelled, 1 covered, 2 visible.

        Where it is a model's confidence instead, each point that has any is visible.
        """
        rows = list(rows)
        are_confidences = any(visibility % 1 for *_, visibility in rows)
        for name, x, y, visibility in rows:
            if are_confidences:
                visibility = 2 * (visibility > 0 and (x > 0 or y > 0))
            if visibility in (1, 2):
                (self.points if visibility == 2 else self.hidden).append((name, x, y))

    def add_polygon(self, corners: Sequence[Point], canvas: Size, where: str) -> None:
        flat = [value for corner in corners for value in corner]
        self.masks += [RLE.from_polygon(flat, canvas, where)] if len(corners) > 2 else []


@dataclass
class AnnotatedPhoto:
    """A photo, and its annotations on a canvas of this size.

    Attributes:
        object: Its class, if the layout tells.
        tags: The labels of the whole photo, which may be its class.
        name: By default, its path below the folder of all photos.
        unread: What the file says of it that is not used, in a few words each.
    """

    photo: Path
    origin: Path
    canvas: Size | None = None
    annotations: list[Annotation] = field(default_factory=list)
    object: str = ""
    tags: list[str] = field(default_factory=list)
    name: str = ""
    unread: set[str] = field(default_factory=set)


def canvas_of(photo: Path, width: float | None, height: float | None, origin: Path) -> Size:
    """Check the size that a file states for a photo, or else read the photo's own."""
    if not width or not height:
        return read_frame(photo).size
    if min(width, height) < 1 or width * height > MAX_PIXELS:
        raise UserError(
            f"{origin} gives {photo} the size {width:g}x{height:g}. A photo has from one pixel "
            f"to {MAX_PIXELS // 10**6} megapixels. Shrink it, or mend the size."
        )
    return round(width), round(height)


def union(boxes: Iterable[Box | None]) -> Box | None:
    """Fit one box around these. None if there are none."""
    if not (some := list(filter(None, boxes))):
        return None
    x0, y0, x1, y1 = zip(*some, strict=True)
    return min(x0), min(y0), max(x1), max(y1)


def turned_box(box: Box, degrees: float, about: Point | None = None) -> list[Point]:
    """Give the corners of a box that is turned clockwise, by default about its centre."""
    x0, y0, x1, y1 = box
    if not degrees:
        return [(x0, y0), (x1, y1)]
    corners = [(x0, y0), (x1, y0), (x1, y1), (x0, y1)]
    return _turned(corners, degrees, about or ((x0 + x1) / 2, (y0 + y1) / 2))


def ellipse(x: float, y: float, rx: float, ry: float, degrees: float = 0) -> list[Point]:
    """Give the outline of an ellipse about (x, y), turned clockwise."""
    angles = (n * math.tau / 90 for n in range(90))
    outline = [(x + rx * math.cos(angle), y + ry * math.sin(angle)) for angle in angles]
    return _turned(outline, degrees, (x, y)) if degrees else outline


def _turned(points: Iterable[Point], degrees: float, about: Point) -> list[Point]:
    turn, centre = complex(0, 1) ** (degrees / 90), complex(*about)
    moved = (centre + (complex(*point) - centre) * turn for point in points)
    return [(round(point.real, 6), round(point.imag, 6)) for point in moved]
