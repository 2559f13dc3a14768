"""`oacbm explain` in several CPU processes."""

import filecmp
import json
import multiprocessing
import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import torch

from oacbm_mm.cli._ranks import Ranks
from oacbm_mm.cli.main import main
from oacbm_mm.explain import report
from tests.datasets.miniatures import save

FILES = ["explanations.json", "explanations.csv", "report.html", "predictions.coco.json"]


@pytest.fixture
def words(tmp_path, monkeypatch, classifier_checkpoint):
    """The command for eleven files. The two of one batch, and one more, cannot be read."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    for number in range(11):
        pixels = np.random.default_rng(number).integers(0, 256, (6, 8, 3), dtype=np.uint8)
        file = save(Path(f"photos/{number:02}.png"), pixels.repeat(8, 0).repeat(8, 1))
        if number in (2, 3, 8):
            file.write_text("no photo")
    flags = ["--save-csv", "--save-coco", "--batch-size", "2", "--device", "cpu"]
    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # As torchrun has it.
    yield ["explain", "photos", "--model", str(classifier_checkpoint), *flags, "--out"]
    torch.set_num_threads(threads)


def free_port():
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        return str(free.getsockname()[1])


def forked(count, words, before=lambda rank: None):
    """Each rank's exit status. They get torchrun's variables, and need not import torch anew."""

    def run(rank):
        os.environ.update(RANK=str(rank), WORLD_SIZE=str(count), **address)
        before(rank)
        status = main(words)
        sys.stdout.flush()
        os._exit(status)

    address = dict(MASTER_ADDR="127.0.0.1", MASTER_PORT=free_port())
    start = multiprocessing.get_context("fork").Process
    ranks = [start(target=run, args=(rank,), daemon=True) for rank in range(count)]
    for rank in ranks:
        rank.start()
    deadline = time.monotonic() + 120
    for rank in ranks:
        rank.join(max(0, deadline - time.monotonic()))
    return [rank.exitcode for rank in ranks]


def same_files():
    return filecmp.cmpfiles("one", "many", FILES, shallow=False)[0]


def test_three_ranks_write_and_print_what_one_does(words, monkeypatch, capfd):
    monkeypatch.setattr(report, "MAX_PHOTOS", 5)
    assert main([*words, "one"]) == 1
    alone = capfd.readouterr()
    assert forked(3, [*words, "many"]) == [1, 0, 0]
    printed, errors = capfd.readouterr()
    assert same_files() == FILES and errors.count("skipped") == alone.err.count("skipped") == 3
    assert printed.endswith(alone.out.replace("one/", "many/"))


def test_after_a_kill_any_number_of_ranks_goes_on(words, monkeypatch, capfd):
    def doom(rank):
        def deliver(ranks, results, on_reply):
            real(ranks, [next(results)], on_reply)
            os.kill(os.getpid(), signal.SIGKILL)

        real, Ranks.deliver = Ranks.deliver, deliver

    assert forked(2, [*words, "many"], doom) == [2, -signal.SIGKILL]
    assert "Another process of this run stopped" in capfd.readouterr().err
    assert not Path("many/explanations.json").exists()
    assert forked(3, [*words, "many"]) == [1, 0, 0]
    assert "Resuming after 6 of 11" in capfd.readouterr().out
    assert main([*words, "one"]) == 1 and same_files() == FILES


@pytest.mark.slow
def test_torchrun_itself(words):
    for number in (2, 3, 8):
        Path(f"photos/{number:02}.png").unlink()
    launch = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2"]
    launch += ["--master-addr", "127.0.0.1", "--master-port", free_port()]
    env = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2]), "OMP_NUM_THREADS": "1"}
    subprocess.run([*launch, "-m", "oacbm_mm.cli.main", *words, "many"], env=env, check=True)
    assert main([*words, "one"]) == 0 and same_files() == FILES
    assert len(json.loads(Path("many/explanations.json").read_text())) == 8
