import sys

import pytest

from oacbm_mm.io import progress as module
from oacbm_mm.io.progress import Progress, print_line, progress


@pytest.fixture
def work(monkeypatch):
    """`work(seconds)` goes through items that take that long each, on a clock of its own."""
    clock = [0]
    monkeypatch.setattr(module, "monotonic", lambda: clock[0])

    def run(seconds):
        for one in progress(seconds, "Reading"):
            clock[0] += one

    return run


def test_a_log_gets_a_few_plain_lines_whose_estimate_leaves_out_the_warm_up(work, capsys):
    work([1] * 9)
    work([60] + [1] * 150)
    assert capsys.readouterr().err.split("\n")[:3] == [
        "Reading: 1 of 151 files",
        "Reading: 31 of 151 files, about 2 min left",
        "Reading: 61 of 151 files, about 2 min left",
    ]


ERASE = "\r\x1b[2K"


@pytest.fixture
def terminal(capsys, monkeypatch):
    """`terminal()` makes stderr one, which must wait until the test's own capture has begun."""
    for name, value in dict(TERM="xterm", COLUMNS="80", NO_COLOR="1").items():
        monkeypatch.setenv(name, value)
    return lambda: monkeypatch.setattr(sys.stderr, "isatty", lambda: True)


def test_a_terminal_gets_a_bar_that_is_cleared(work, terminal, capsys):
    terminal()
    work([1] * 6)
    shown = capsys.readouterr().err
    assert f" Reading: 4 of 6 files, about 2 s left{ERASE}" in shown and "━" in shown
    assert shown.endswith(ERASE) and "\n" not in shown


def test_a_bar_shows_any_title_as_text_on_one_line(terminal, capsys, monkeypatch):
    terminal()
    monkeypatch.setattr(module, "_BAR_DELAY", 0)
    Progress("[/b] :cat: " + "long " * 40, 1, " files").update()
    print_line("[red]")
    out, err = capsys.readouterr()
    _, line, rest = err.split(ERASE)
    assert "[/b] :cat: long" in line and len(line) <= 80 and (out, rest) == ("[red]\n", "")


def test_a_dumb_terminal_gets_lines(work, terminal, capsys, monkeypatch):
    terminal()
    monkeypatch.setenv("TERM", "dumb")
    work([60])
    assert capsys.readouterr().err == "Reading: 1 of 1 files\n"
