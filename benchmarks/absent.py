"""How often `ground` calls a word visible on ade-parts `val`, for words that are and are not there.

No setting was chosen on these words or photos. The lists are model-labelled.
"""

import argparse
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from oacbm_mm import shipped
from oacbm_mm.apis import ConceptInferencer
from oacbm_mm.concepts.files import read_tree
from oacbm_mm.concepts.tree import ConceptTree, Row
from oacbm_mm.explain.encoded_photo import EncodedPhoto
from oacbm_mm.io.progress import progress

ROOT = Path("data/ade-parts")
ABSENT = {
    "real things": "giraffe trunk carrot penguin violin waterfall mane hat anchor volcano paw kite",
    "abstract words": "democracy honesty yesterday logic sorrow economy faith grammar because risk",
    "gibberish": "qxzvb flumph zorblat hjkl wibbet grzk ploonish aaaaa snerg 7f3k9",
}
SYNONYMS = {
    "arm": "armrest",
    "back": "seat back",
    "base": "pedestal",
    "blade": "fan blade",
    "bowl": "basin",
    "button panel": "knobs and buttons",
    "faucet": "tap",
    "license plate": "number plate",
    "monitor": "computer screen",
    "seat cushion": "cushion",
    "shade": "light cover",
    "stove": "hob",
    "top": "work surface",
    "wheel": "tyre",
    "window": "pane",
}
# A lamp's arm is no armrest, and a toilet's bowl no basin.
OTHER_SENSES = {("lamp", "arm"), ("sconce", "arm"), ("toilet", "bowl")}
DESCRIBED = ["seat: wooden", "seat: red", "tyre: black", "tyre: muddy"]
COMPARED, EVERY = 2, 8  # On this many photos, every nth word is also typed alone.


def words_by_kind(rows: Sequence[Row], tree: ConceptTree) -> dict[str, list[str]]:
    """Choose the words to ask about a photo whose labelled parts are these rows of the tree."""
    name, trained = rows[0].object, tree.seen().parts
    labelled = [row.part for row in rows]
    owned = {row.part for row in tree.rows if row.object == name}
    kinds = {f"Absent: {kind}": words.split() for kind, words in ABSENT.items()}
    if name in ("car", "van"):
        kinds["Absent: real things"].remove("trunk")
    renamed = [part for part in labelled if (name, part) not in OTHER_SENSES]
    return kinds | {
        "Absent: trained parts of other objects": [part for part in trained if part not in owned],
        "Present: labelled parts": labelled,
        "Present: those that training saw": [part for part in labelled if part in trained],
        "Present: those that it never saw": [part for part in labelled if part not in trained],
        "Present: other words for them": [SYNONYMS[part] for part in renamed if part in SYNONYMS],
    }


def largest_changes(photo: EncodedPhoto, words: list[str]) -> dict[str, float]:
    """Compare some texts' scores when typed alone with those beside all the others."""
    texts = [*words, *DESCRIBED]
    together = dict(zip(texts, photo.ground(texts).scores, strict=True))
    return {
        kind: max(abs(photo.ground([text]).scores[0] - together[text]) for text in alone)
        for kind, alone in (("a part", words[::-EVERY]), ("an attribute", DESCRIBED))
    }


def main(model: str, count: int | None) -> None:
    typed = [*" ".join(ABSENT.values()).split(), *SYNONYMS.values(), *DESCRIBED]
    inferencer = ConceptInferencer(model, typed, cache=True, crop=False)
    inferencer.model.set_vocabulary(inferencer.tree)  # Loads the text tower once, for all words.
    tree, files = read_tree(ROOT / "concepts.csv"), sorted((ROOT / "images/val").iterdir())
    files = [files[n] for n in np.random.default_rng(0).permutation(len(files))[:count]]
    visible, changes = defaultdict(list), defaultdict(list)
    for number, file in enumerate(progress(files, "Grounding", " photos")):
        labels = np.unique(Image.open(ROOT / "annotations/val" / f"{file.stem}.png"))
        kinds = words_by_kind([tree.rows[n] for n in labels if n < len(tree.rows)], tree)
        words = list(dict.fromkeys(word for words in kinds.values() for word in words))
        photo = inferencer.encode(file)
        answers = dict(zip(words, photo.ground(words).visible.tolist(), strict=True))
        for kind, asked in kinds.items():
            visible[kind] += [answers[word] for word in asked]
        if number < COMPARED:
            for kind, change in largest_changes(photo, words).items():
                changes[kind].append(change)
    print(f"Called visible, in percent, on {len(files)} photos")
    for kind, called in visible.items():
        print(f"{kind}: {100 * sum(called) / max(1, len(called)):.1f} of {len(called)}")
    for kind, values in changes.items():
        print(f"Largest change of {kind}'s score from other typed words: {max(values):.4f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=shipped.GROUNDER)
    parser.add_argument("--photos", type=int, help="score this many, drawn with a fixed seed")
    args = parser.parse_args()
    main(args.model, args.photos)
