"""What the name of a folder or file says about it: a split, photos, masks, or nothing."""

import re
from functools import lru_cache

ROLES = ("train", "val", "test")

_PHOTO = "images?|imgs?|photos?|pictures?|pics|jpe?g|png|rgb|raw|originals?|inputs?|leftimg8bit|sat"
_MASK = (
    "masks?|labels?|annotations?|annot|anns?|seg|segs|segmentations?|semantic|trimaps?|targets?"
    "|gt|gtfine|gtcoarse|groundtruths?"
)
# Pictures that are made from masks, or tell instances apart.
_DERIVED = "visuali[sz]ations?|viz|vis|overlays?|previews?|objects?|instances?|colou?r"
_FILLER = "dir|class|data|dataset|set|split|aug|ids|trainids|maps?|parts?|obj|xmls?|jsons?|txt|list"
_WORD = f"(?:{_PHOTO}|{_MASK}|{_DERIVED}|{_FILLER})"
_SPLIT = "train(?:ing|val)?|val(?:id|idation)?|dev|eval(?:uation)?|test(?:ing)?"
_SPLIT_NAME = re.compile(rf"(?:{_WORD}|\d)*({_SPLIT})(?:{_WORD}|dev|\d)*", re.IGNORECASE)
_SPLIT_WORD = re.compile(rf"(?<![a-z])({_SPLIT})(?:set)?(?![a-z])", re.IGNORECASE)
_GAP = r"[\s._-]+"
_AFFIXES = re.compile(rf"^(?:{_WORD}(?:{_GAP}|(?=\d)|$))+|(?:(?:{_GAP}|(?<=\d))(?:{_WORD}+|l))+$")


def split_named(name: str) -> str:
    """Return the split that the whole name stands for, as it is spelt there, or "".

    >>> [split_named(name) for name in ("Training", "val2017", "seg_test", "test tube")]
    ['Training', 'val', 'test', '']
    """
    match = _SPLIT_NAME.fullmatch(_squashed(name))
    return match[1] if match else ""


def split_within(name: str) -> str:
    """Return the split that is one word of the name, as in `instances_val2017`, or ""."""
    return split_named(name) or next(iter(_SPLIT_WORD.findall(name)[::-1]), "")


def role_of(split: str) -> str:
    """Tell which of `ROLES` a split's name means, or "" if none."""
    word = split_within(split).lower()
    return word and next((role for role in ROLES if word.startswith(role)), "val")


@lru_cache(maxsize=4096)
def is_generic(name: str) -> bool:
    """Tell whether a folder is named for the kind of its files, as `JPEGImages` or `ann_dir`."""
    return bool(re.fullmatch(f"{_WORD}+", _squashed(name).lower()))


def says_photos(name: str) -> bool:
    """Tell whether a folder's name is one that a class would not have, such as `images`."""
    return bool(re.fullmatch("(jpeg)?(images?|imgs?)(dir)?|data(set)?", _squashed(name).lower()))


@lru_cache(maxsize=4096)
def says_labels(name: str) -> bool:
    """Tell whether a folder's name or a file's affix is one for masks or other labels."""
    plain = is_generic(name) or split_named(name)
    return bool(plain and re.search(_MASK, name.lower()))


def mentions_masks(name: str) -> bool:
    """Tell whether a word for masks is in a name that may be any other, as in `car_masks`."""
    return bool(re.search("mask|annot|label|segment|ground.?truth", name.lower()))


@lru_cache(maxsize=4096)
def says_derived(name: str) -> bool:
    return is_generic(name) and bool(re.search(_DERIVED, name.lower()))


def cut_affixes(stem: str) -> tuple[str, str]:
    """Split a file's stem into what a photo shares with its mask, and the words around that.

    >>> cut_affixes("img_007"), cut_affixes("007_gtFine_labelIds")
    (('007', 'img_'), ('007', '_gtfine_labelids'))
    """
    stem = stem.lower()
    return _AFFIXES.sub("", stem), "".join(_AFFIXES.findall(stem))


def _squashed(name: str) -> str:
    return re.sub(r"[\W_]+", "", name)
