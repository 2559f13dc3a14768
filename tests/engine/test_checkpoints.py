from pathlib import Path

import mmengine.runner.runner
import pytest
import torch

from oacbm_mm.apis.runs import train
from oacbm_mm.cli.main import main
from oacbm_mm.engine.checkpoints import latest_checkpoint
from oacbm_mm.errors import UserError
from tests.damage import cut, flip_a_weight, room_for
from tests.engine import toy


def keeping_best(folder, **changes):
    hook = dict(save_best="toy/error", rule="less", max_keep_ckpts=1)
    return toy.config(folder, default_hooks__checkpoint=hook, **changes)


@pytest.fixture
def improving(monkeypatch):
    """Each validation scores better than the one before."""
    scores = iter(range(100, 0, -1))
    monkeypatch.setattr(toy.ToyMetric, "compute_metrics", lambda *_: {"error": next(scores)})


# Writes: epoch 1, its best, epoch 1 again, epoch 2, its best, epoch 2 again.
@pytest.mark.parametrize("fatal", [4, 5, 6])
def test_a_kill_during_a_write_loses_nothing(tmp_path, monkeypatch, improving, fatal):
    save, writes = mmengine.runner.runner.save_checkpoint, []

    def dying(checkpoint, filename, **options):
        writes.append(filename)
        if len(writes) == fatal:
            Path(filename).write_bytes(b"PK")
            raise toy.Killed
        save(checkpoint, filename, **options)

    monkeypatch.setattr(mmengine.runner.runner, "save_checkpoint", dying)
    with pytest.raises(toy.Killed):
        train(keeping_best(tmp_path))
    assert "best_toy_error_epoch_1.pth" in toy.checkpoints(tmp_path)
    assert all(len(toy.weights(path)) for path in tmp_path.glob("*.pth"))
    assert Path((tmp_path / "last_checkpoint").read_text()).is_file()

    assert train(keeping_best(tmp_path), resume=True).name == "best_toy_error_epoch_2.pth"
    assert toy.checkpoints(tmp_path) == ["best_toy_error_epoch_2.pth", "epoch_2.pth"]


@pytest.mark.parametrize("in_validation", [False, True])
def test_each_validation_runs_once_across_a_kill(tmp_path, in_validation):
    toy.ToyKillHook.validations.clear()
    with pytest.raises(toy.Killed):
        train(toy.config(tmp_path, custom_hooks__0=dict(step=4, in_validation=in_validation)))
    train(toy.config(tmp_path), resume=True)
    assert toy.ToyKillHook.validations == [4, 8]


def test_resuming_into_a_new_folder_leaves_the_old_run_alone(tmp_path, improving):
    train(keeping_best(tmp_path / "old", train_cfg__max_epochs=1))
    train(keeping_best(tmp_path / "new"), resume=tmp_path / "old" / "epoch_1.pth")
    assert toy.checkpoints(tmp_path / "old") == ["best_toy_error_epoch_1.pth", "epoch_1.pth"]
    assert toy.checkpoints(tmp_path / "new") == ["best_toy_error_epoch_2.pth", "epoch_2.pth"]


def test_an_unknown_best_key_lists_the_known_ones(tmp_path):
    with pytest.raises(UserError, match=r"'toy/hIoU'.*toy/error"):
        train(keeping_best(tmp_path, default_hooks__checkpoint__save_best="toy/hIoU"))


@pytest.mark.parametrize(
    ("damaged", "damage", "found"),
    [
        ("epoch_10.pth", cut, "epoch_9.pth"),
        ("epoch_10.pth", flip_a_weight, "epoch_9.pth"),
        ("epoch_10.pth", Path.unlink, "epoch_9.pth"),
        ("epoch_9.pth epoch_10.pth", cut, "epoch_8.pth"),
        ("epoch_8.pth epoch_9.pth epoch_10.pth", cut, None),  # Epoch 11 is an older run's.
        ("last_checkpoint", cut, "epoch_11.pth"),
        ("last_checkpoint", lambda file: file.write_text(""), "epoch_11.pth"),
    ],
)
def test_a_damaged_last_checkpoint_gives_way_to_an_earlier_one(tmp_path, damaged, damage, found):
    for epoch in range(8, 12):
        torch.save(torch.rand(9), tmp_path / f"epoch_{epoch}.pth")
    (tmp_path / "last_checkpoint").write_text("/since/moved/epoch_10.pth")
    for name in damaged.split():
        damage(tmp_path / name)
    with pytest.warns(UserWarning, match=found or "starts afresh"):
        assert latest_checkpoint(tmp_path) == (found and str(tmp_path / found))


def test_a_damaged_best_checkpoint_gives_way_to_the_last(tmp_path):
    cut(train(keeping_best(tmp_path)))
    with pytest.warns(UserWarning, match="best_toy.* is damaged"):
        assert train(keeping_best(tmp_path), resume=True).name == "epoch_2.pth"


@pytest.mark.parametrize("room", [100, 5000])  # The log, or the first checkpoint.
def test_a_full_disk_is_one_line(tmp_path, capsys, room):
    toy.config(tmp_path / "run", log_level="INFO").dump(config := tmp_path / "toy.py")
    with room_for(room):
        assert main(["train", str(config)]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert "File too large. Free some disk space" in line
    assert not list(tmp_path.rglob("*.pth"))
