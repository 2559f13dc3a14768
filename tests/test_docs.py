"""The manual's commands and examples run, its links resolve, and its names exist.

Everything is taken from the Markdown. The examples run in a folder where tiny towers, tiny
checkpoints and drawn photos lie under the names that the manual uses.
"""

import argparse
import gc
import inspect
import json
import re
import runpy
import shlex
import shutil
import sys
from collections.abc import Mapping
from functools import cache
from importlib import import_module
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
from markdown_it import MarkdownIt

from oacbm_mm import __version__, shipped
from oacbm_mm.apis.runs import load_config
from oacbm_mm.cli.main import main
from oacbm_mm.concepts import read_tree
from tests import tiny
from tests.concepts.draft.mocks import serving
from tests.datasets.miniatures import write_photo

ROOT = Path(__file__).parents[1]
PAGES = ["README.md", "CHANGELOG.md", "configs/README.md"]
PAGES += sorted(path.relative_to(ROOT).as_posix() for path in (ROOT / "docs").rglob("*.md"))
# The commands of these pages are run, in order. Those of any other page are only parsed.
JOURNEYS = {f"docs/{name}.md" for name in ("tutorial", "explaining", "own-data", "speed", "trees")}
ONLY_PARSED = {
    "oacbm teach": "It serves until it is interrupted.",
    "oacbm explain photos --fast": "Converting two towers is slow; test_fast.py does it.",
    "torchrun": "tests/cli/test_ranks.py runs it.",
    "oacbm benchmark": "It times a ResNet-50 of full size.",
    "python -m benchmarks.gpu_checks": "tests/test_gpu_checks.py runs it.",
    "python tools/build_cub_trees.py": "It needs CUB's whole table.",
}
SHRINK = {"fit": ["--size", "56", "--epochs", "1"], "distil": ["--size", "56", "--epochs", "1"]}
# The command that a launcher starts, and the places of the launcher's own arguments.
LAUNCHERS = {
    "tools/dist_train.sh": ("train", {1}),
    "tools/dist_test.sh": ("test", {2}),
    "tools/slurm_train.sh": ("train", {0, 1}),
    "tools/slurm_test.sh": ("test", {0, 1}),
}
SHELL, LANGUAGES = {"sh", "console"}, {"sh", "console", "python", "csv", "yaml", "bibtex"}
REGISTRIES = ("MODELS", "DATASETS", "TRANSFORMS", "METRICS", "HOOKS")
LLM_URL = "http://localhost:8080/v1"


@cache
def tokens(page):
    """A page's Markdown tokens, each followed by those inside it."""
    parsed = MarkdownIt("gfm-like", {"linkify": False}).parse((ROOT / page).read_text("utf-8"))
    return [token for outer in parsed for token in (outer, *(outer.children or ()))]


def blocks(page, languages):
    return [token for token in tokens(page) if token.type == "fence" and token.info in languages]


def commands(block):
    """The words of each command, without comments, output and leading variables."""
    lines = block.content.replace("\\\n", " ").splitlines()
    if block.info == "console":
        lines = [line[2:] for line in lines if line.startswith("$ ")]
    split = (shlex.split(re.sub(r"^(\w+=\S+ )+", "", line), comments=True) for line in lines)
    return list(filter(None, split))


def is_run(page, words):
    return page in JOURNEYS and not shlex.join(words).startswith(tuple(ONLY_PARSED))


def check_types(node):
    """Every `type` in a config is registered, and takes the keys beside it."""
    if isinstance(node, list | tuple):
        for item in node:
            check_types(item)
    elif isinstance(node, Mapping):
        if "type" in node:
            registries = (getattr(import_module("mmseg.registry"), name) for name in REGISTRIES)
            found = next(filter(None, (one.get(node["type"]) for one in registries)), None)
            assert found, f"{node['type']} is not registered"
            inspect.signature(found).bind_partial(**{key: 0 for key in node if key != "type"})
        check_types(list(node.values()))


class _Parsed(BaseException):
    """Stops a program once its own parser has taken the arguments."""


def parse(words, monkeypatch):
    """Start the program that `words` name, and return the arguments that it has parsed."""
    if words[0] in LAUNCHERS:
        assert (ROOT / words[0]).is_file()
        command, own = LAUNCHERS[words[0]]
        words = ["oacbm", command, *(word for n, word in enumerate(words[1:]) if n not in own)]
    parse_args = argparse.ArgumentParser.parse_args

    def stop(*args, **kwargs):
        raise _Parsed(parse_args(*args, **kwargs))

    with monkeypatch.context() as patch, pytest.raises(_Parsed) as stopped:
        patch.setattr(argparse.ArgumentParser, "parse_args", stop)
        patch.setattr(sys, "path", list(sys.path))
        match words:
            case ["oacbm", *arguments]:
                main(arguments)
            case ["python", script, *arguments]:
                patch.setattr(sys, "argv", [script, *arguments])
                runpy.run_path(script, run_name="__main__")
    return vars(stopped.value.args[0])


def check_command(page, words, monkeypatch):
    match words:
        case ["pip", "install", *_]:
            return  # Not our program, and it would change the environment.
        case ["make", target]:
            assert re.search(rf"^{target}:", (ROOT / "Makefile").read_text(), re.MULTILINE)
            return
        case ["torchrun", "--nproc-per-node", _, "--no-python", *program]:
            words = program
        case ["mim", "train", "oacbm_mm", config]:
            words = ["oacbm", "train", f"configs/{config}"]
        case ["python", "-m", module, *arguments]:
            words = ["python", module.replace(".", "/") + ".py", *arguments]
    if words[0] == "python" and not re.search(r"argparse|cli\.main", Path(words[1]).read_text()):
        assert not words[2:]  # It has no parser, so nothing would stop it once started.
        return
    args = parse(words, monkeypatch)
    for key, value in args.items():
        for name in re.findall(r"oacbm_mm::[\w./]+", str(value)):
            resolvers = {"config": shipped.config_path, "concepts": shipped.tree_path}
            resolvers.get(key, shipped.model_path)(name)
    if str(args.get("config")).startswith(("configs/", "oacbm_mm::")):
        check_types(load_config(args["config"], args["cfg_options"]).model)
    elif args.get("_command") == "fit" and args["cfg_options"]:
        recipe = "oacbm_mm::_base_/recipes/class_labels.py"
        check_types(load_config(recipe, args["cfg_options"]).model)
    else:
        assert is_run(page, words) or not args.get("cfg_options"), "No config checks the options."


@pytest.mark.parametrize("page", PAGES)
def test_every_command_parses_and_its_names_resolve(page, monkeypatch):
    monkeypatch.chdir(ROOT)
    assert {token.info for token in tokens(page) if token.type == "fence"} <= LANGUAGES
    indented = (token.content for token in tokens(page) if token.type == "code_block")
    assert not re.search(r"^(oacbm|python) ", "".join(indented), re.MULTILINE), "Fence commands."
    for block in blocks(page, SHELL):
        for words in commands(block):
            print("$", shlex.join(words))
            check_command(page, words, monkeypatch)


def test_every_flag_in_the_text_is_some_commands(capsys):
    def described(*words):
        with pytest.raises(SystemExit):
            main([*words, "--help"])
        text = capsys.readouterr().out
        below = re.findall(r"^    (\w+)(?:$|  )", text, re.MULTILINE)
        return text + "".join(described(*words, command) for command in below)

    known = set(re.findall(r"--[\w-]+", described()))
    for page in PAGES:
        spans = [token.content for token in tokens(page) if token.type == "code_inline"]
        ours = " ".join(span for span in spans if span.startswith(("--", "oacbm ", "fit ")))
        assert set(re.findall(r"--[\w-]+", ours)) <= known, page


@pytest.fixture(scope="module")
def stand_ins(tmp_path_factory, tiny_towers, classifier_checkpoint, grounder_checkpoint, shapes):
    """A folder with the files that the manual names. Any folder counts as a hub's tower."""
    root = tmp_path_factory.mktemp("manual")
    links = {
        "google/siglip2-base-patch16-224": tiny_towers["siglip"],
        "facebook/dinov2-small": tiny_towers["dinov2"],
        "facebook/dinov2-base": tiny_towers["dinov2"],
        "facebook/dinov2-with-registers-base": tiny_towers["dinov2"],
        "facebook/detr-resnet-50": tiny.save_detr(tmp_path_factory.mktemp("detr")),
        "sentence-transformers/all-MiniLM-L6-v2": tiny_towers["llama"],
        "shipped/cub50.pth": classifier_checkpoint,
        "shipped/cub200.pth": classifier_checkpoint,
        "shipped/cub200_small.pth": classifier_checkpoint,
        "shipped/adeparts.pth": grounder_checkpoint,
        "configs": ROOT / "configs",
        "data/ade-parts": shapes,
        "kettles": shapes,
    }
    for name, target in links.items():
        (root / name).parent.mkdir(exist_ok=True)
        (root / name).symlink_to(target)

    (root / "flowers.csv").write_text(blocks("docs/tutorial.md", {"csv"})[0].content)
    shutil.copy(shipped.tree_path("oacbm_mm::food3"), root / "food.csv")
    counts = {"photos": 10, "robins": 2, "dandelions": 2}
    for data in ("flowers", "food"):
        counts |= {f"{data}/{row.object}": 5 for row in read_tree(root / f"{data}.csv").rows}
    photos = [f"{folder}/{n}" for folder, count in counts.items() for n in range(count)]
    for name in (*photos, "bird", "street", "photo", "chair", "new/crocus", "new/dandelion"):
        write_photo(root / f"{name}.jpg", (80, 64))
    write_cars(root / "cars")
    write_cells(root / "cells")
    write_clicks(root / "taught/labels.json")
    return root


def write_cars(folder):
    """Two COCO files, with a wheel and a door on each photo."""
    parts = {"wheel": [5, 40, 25, 40, 25, 60, 5, 60], "door": [30, 10, 70, 10, 70, 50, 30, 50]}
    for split, count in {"train": 4, "test": 2}.items():
        files = [f"{split}{n}.jpg" for n in range(count)]
        for file in files:
            write_photo(folder / file, (80, 64))
        categories = [dict(id=n, name=name, supercategory="car") for n, name in enumerate(parts)]
        annotations = [
            dict(image_id=photo, category_id=part, segmentation=[polygon])
            for photo in range(count)
            for part, polygon in enumerate(parts.values())
        ]
        write_coco(folder / f"{split}.json", files, categories, annotations)


def write_cells(folder):
    """The tutorial's table, and as many rows again of another class."""
    header, *rows = blocks("docs/tutorial.md", {"csv"})[1].content.splitlines()
    rows = [row.split(",", 2)[2] for row in rows]
    rows = [f"Eosinophil,{row}" for row in rows] + [f"Monocyte,{row[:-2]}yes" for row in rows]
    for split, repeats in {"train": 3, "val": 1}.items():
        lines = [f"images/{split}_{n}.jpg,{row}" for n, row in enumerate(rows * repeats)]
        for line in lines:
            write_photo(folder / line.partition(",")[0], (80, 64))
        (folder / f"{split}.csv").write_text("\n".join([header, *lines]))


def write_clicks(file):
    """A keypoint on one photo."""
    row = read_tree(shipped.tree_path("oacbm_mm::food3")).rows[0]
    category = dict(id=1, name=row.object, keypoints=[row.part])
    click = dict(image_id=0, category_id=1, keypoints=[40, 30, 2])
    write_coco(file, [f"{row.object}/0.jpg"], [category], [click], info=dict(image_root="../food"))


def write_coco(file, photos, categories, annotations, **more):
    images = [dict(id=n, file_name=name, width=80, height=64) for n, name in enumerate(photos)]
    numbered = [dict(annotation, id=n) for n, annotation in enumerate(annotations)]
    file.parent.mkdir(exist_ok=True)
    file.write_text(
        json.dumps(dict(images=images, categories=categories, annotations=numbered, **more))
    )


@pytest.fixture
def no_collector():
    """Tracing for ONNX makes many objects, and each collection walks all of the stack's."""
    gc.disable()
    yield
    gc.enable()


@pytest.mark.usefixtures("no_collector", "quick_runner")
@pytest.mark.parametrize(
    "page", [page for page in PAGES if page in JOURNEYS or blocks(page, {"python"})]
)
def test_the_examples_run(page, stand_ins, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(stand_ins, tmp_path / "home", symlinks=True))
    monkeypatch.setattr(shipped, "FOLDER", stand_ins / "shipped")
    with serving() as llm:
        for block in blocks(page, LANGUAGES):
            block = block.copy(content=block.content.replace(LLM_URL, llm.url))
            if block.info == "python":
                # The blank lines give a traceback the page's own line numbers.
                code = compile("\n" * (block.map[0] + 1) + block.content, ROOT / page, "exec")
                exec(code, names := {})
                check_types([value for name, value in names.items() if name != "__builtins__"])
            elif block.info in SHELL:
                for words in filter(lambda words: is_run(page, words), commands(block)):
                    assert words[0] == "oacbm"
                    assert main([*words[1:], *SHRINK.get(words[1], ())]) == 0, shlex.join(words)
            elif page == "docs/trees.md":
                (file := tmp_path / f"example.{block.info}").write_text(block.content)
                assert read_tree(file).rows


def anchors(page):
    """The anchors that GitHub gives a page's headings."""
    found = tokens(page)
    titles = [found[n + 1].content for n, one in enumerate(found) if one.type == "heading_open"]
    return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", PAGES)
def test_every_relative_link_resolves(page):
    broken = []
    for token in tokens(page):
        link = token.attrs.get("href") or token.attrs.get("src")
        if link and not (url := urlsplit(link)).scheme:
            target = (ROOT / page).parent / (unquote(url.path) or Path(page).name)
            if not target.exists() or (url.fragment and url.fragment not in anchors(target)):
                broken.append(link)
    assert not broken


def test_the_readme_leads_to_every_page_and_the_version_is_the_packages():
    assert set(PAGES[1:]) <= {token.attrs.get("href") for token in tokens("README.md")}
    assert f"Version {__version__}" in (ROOT / "README.md").read_text("utf-8")
    assert f"\n## {__version__}\n" in (ROOT / "CHANGELOG.md").read_text("utf-8")


def test_every_name_of_the_api_page_exists():
    text = (ROOT / "docs/api.md").read_text("utf-8")
    tables = text[text.index("## Python") : text.index("## Stored formats")]
    rows = [re.findall(r"`(.+?)`", line) for line in tables.splitlines() if line.startswith("| `")]
    assert {owner.isupper() for owner, *_ in rows} == {True, False}
    for owner, *names in rows:
        for name in names:
            if owner.isupper():
                for package in ("mmseg", "mmpretrain"):
                    assert getattr(import_module(f"{package}.registry"), owner).get(name), name
            else:
                assert hasattr(import_module(owner), name), name
    files = re.findall(r"`(\w+/\w+\.py)`", text[text.index("## Layout") :])
    assert files and not [file for file in files if not (ROOT / "oacbm_mm" / file).is_file()]
