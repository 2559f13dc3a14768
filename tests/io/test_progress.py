import sys

import pytest

from oacbm_mm.io import progress as module
from oacbm_mm.io.progress import progress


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


def test_a_terminal_gets_a_bar_that_is_cleared(work, capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    work([1] * 6)
    shown = capsys.readouterr().err
    assert "| Reading: 4 of 6 files, about 2 s left\r" in shown and "\n" not in shown
