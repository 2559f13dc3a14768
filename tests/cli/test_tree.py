import argparse
import json
import os
import subprocess
import sys

import pytest

from oacbm_mm.cli._llm import add_llm_arguments, llm_from_args
from oacbm_mm.cli.main import main
from oacbm_mm.concepts import read_tree
from oacbm_mm.concepts.draft import LocalLLM
from oacbm_mm.errors import UserError
from tests.concepts.draft.mocks import completion, piece, serving


@pytest.fixture(autouse=True)
def workplace(tmp_path, monkeypatch):
    for name in list(os.environ):
        if name.startswith(("OACBM_LLM", "OPENAI_")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("OACBM_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.chdir(tmp_path)
    rows = "object,part,attribute,split\nvan,door,bus-like,\nbus,door,é,unseen\n"
    (tmp_path / "tree.csv").write_text(rows, encoding="utf-8")


@pytest.fixture
def server():
    with serving() as server:
        yield server


def draft(server, *words):
    llm = ["--llm-url", server.url, "--llm-model", "mock", "--llm-workers", "1"]
    return main(["tree", "draft", "--out", "new.yaml", "--encoder", "none", *llm, *words])


def llm_from(*words):
    add_llm_arguments(parser := argparse.ArgumentParser())
    return llm_from_args(parser.parse_args(words))


def test_show_keeps_warnings_out_of_the_json(capsys):
    assert main(["tree", "show", "tree.csv", "--json"]) == 0
    out, err = capsys.readouterr()
    assert json.loads(out) == [
        {"object": "van", "part": "door", "attribute": "bus-like"},
        {"object": "bus", "part": "door", "attribute": "é"},
    ]
    assert "names the class 'bus'" in err


def test_show_prints_an_outline_and_converts(capsys):
    assert main(["tree", "show", "tree.csv", "--out", "tree.json"]) == 0
    out = capsys.readouterr().out
    assert "bus  [unseen]\n  door: é\n" in out
    assert "Objects: 2 (1 unseen). Parts: 1. Concepts: 2 (1 unseen)." in out
    assert read_tree("tree.json") == read_tree("tree.csv")


def test_show_loads_no_model_library():
    code = (
        "import sys; from oacbm_mm.cli.main import main; main(['tree', 'show', 'tree.csv']); "
        "import oacbm_mm.concepts.draft; "
        "assert not {'torch', 'transformers', 'semhash', 'openai'} & set(sys.modules)"
    )
    env = {**os.environ, "PYTHONIOENCODING": "ascii"}
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, env=env)
    assert done.returncode == 0, done.stderr
    assert b"door: \\xe9" in done.stdout


def test_draft_writes_a_tree_keeps_it_and_replays_it(server, capsys):
    assert draft(server, "--tree", "tree.csv") == 0
    tree = read_tree("new.yaml")
    assert [(row.object, row.part, row.split) for row in tree.rows] == [
        ("van", "door", "seen"),
        ("bus", "door", "unseen"),
    ]
    server.requests.clear()
    assert draft(server, "--tree", "tree.csv") == 2
    assert "--force" in capsys.readouterr().err
    assert draft(server, "--tree", "tree.csv", "--force", "--replay") == 0
    assert (read_tree("new.yaml"), server.requests) == (tree, [])


@pytest.mark.parametrize("how", [[], ["--template"]])
def test_a_class_of_no_parts_is_shown_and_drafted_as_such(server, tmp_path, capsys, how):
    (tmp_path / "tree.csv").write_text("object,part\ngood\nbad,dent\n")
    assert main(["tree", "show", "tree.csv"]) == 0
    assert "good\n  (none of the parts)\nbad\n  dent\n" in capsys.readouterr().out
    assert draft(server, "--tree", "tree.csv", *how) == 0
    assert "- object: good\n  part: ''\n  attribute: ''\n" in (tmp_path / "new.yaml").read_text()


def test_draft_lists_what_is_left_over(server, capsys):
    server.plan = [completion("I cannot say.")] * 3
    assert draft(server, "--tree", "tree.csv") == 1
    assert "Give each an attribute:\n  van: door\n" in capsys.readouterr().err


def test_a_skipped_step_is_a_failure_that_the_next_run_mends(server, capsys):
    empty = completion("", "length")
    server.rule = lambda request: empty if "Group" in request["messages"][0]["content"] else None
    assert draft(server, "--tree", "tree.csv") == 1
    assert "such as grouping the attributes of the 'door'" in capsys.readouterr().err
    server.rule, server.requests = lambda request: None, []
    assert draft(server, "--tree", "tree.csv", "--force") == 0
    assert len(server.requests) == 1


def test_draft_splits_phrases(server, tmp_path):
    lists = {"jay": ["blue wings and tail", "a nest"], "crow": ['black "wing"', "a beak", "a nest"]}
    (tmp_path / "list.json").write_text(json.dumps(lists))
    pieces = [piece(1, "wings", "blue"), piece(1, "tail", "Blue"), piece(2)]
    pieces += [piece(3, "wing", "black"), piece(4, "beak")]
    server.plan = [completion(json.dumps({"pieces": some})) for some in (pieces[:-1], pieces)]
    assert draft(server, "--phrases", "list.json") == 0
    assert [f"{row.object} {row.concept.name}" for row in read_tree("new.yaml").rows] == [
        *("jay wings: blue", "jay tail: blue", "jay whole: a nest"),
        *("crow wings: black", "crow beak", "crow whole: a nest"),
    ]
    assert (
        json.loads(server.requests[0]["messages"][-1]["content"])["phrases"]["3"] == 'black "wing"'
    )


def test_phrases_that_were_not_split_stay(server, tmp_path):
    (tmp_path / "list.txt").write_text("".join(f"shade {n} lid\n" for n in range(21)))
    server.plan = [None, *[completion("No.")] * 3]
    assert draft(server, "--phrases", "list.txt") == 1
    names = [concept.name for concept in read_tree("new.yaml").concepts]
    assert names == [*(f"lid: shade {n}" for n in range(20)), "whole: shade 20 lid"]
    assert draft(server, "--phrases", "tree.csv", "--force") == 2


def test_a_bad_output_path_costs_no_request(server):
    assert draft(server, "--objects", "cat", "--out", "tree.xlsx") == 2
    assert server.requests == []


def test_without_a_model_there_is_the_template(capsys):
    words = ["tree", "draft", "--objects", "cat", "dog", "--out", "new.csv"]
    assert main(words) == 2
    assert "--template" in capsys.readouterr().err
    assert main([*words, "--template"]) == 0
    assert main(["tree", "show", "new.csv"]) == 2
    assert "fill in the part and attribute of 'cat'" in capsys.readouterr().err


def test_a_model_is_used_only_when_named(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "test-key")
    assert llm_from() is None
    with pytest.raises(UserError, match="No server is named"):
        llm_from("--llm-model", "some-model")
    with pytest.raises(UserError, match="URL is not valid"):
        llm_from("--llm-model", "some-model", "--llm-url", "no scheme")
    monkeypatch.setenv("OACBM_LLM_LOCAL", "some/model")
    assert isinstance(llm_from(), LocalLLM)


@pytest.mark.parametrize("variable", ["", "OPENAI_BASE_URL", "OACBM_LLM_KEY"])
def test_a_key_goes_only_to_its_own_server(server, monkeypatch, variable):
    monkeypatch.setenv("OPENAI_API_KEY", "openai-key")
    if variable:
        monkeypatch.setenv(variable, server.url if "URL" in variable else "our-key")
    assert draft(server, "--objects", "cat") == 0
    key = {"": "none", "OPENAI_BASE_URL": "openai-key", "OACBM_LLM_KEY": "our-key"}[variable]
    assert server.keys == {f"Bearer {key}"}
