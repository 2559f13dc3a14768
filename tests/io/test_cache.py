import os
import time
from types import SimpleNamespace

import pytest
import torch

from oacbm_mm.errors import UserError
from oacbm_mm.io import cache
from oacbm_mm.io.cache import TensorCache, digest, tensor_key


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("OACBM_CACHE", str(tmp_path / "my caché"))


def computed(numbers, fingerprint="tower"):
    """Fetch the squares of these numbers, check them, and return the numbers that were computed."""
    asked = []

    def compute(rows):
        asked.extend(numbers[row] for row in rows)
        return {"square": torch.tensor(asked)[:, None] ** 2}

    found = TensorCache(fingerprint).fetch([digest(str(n)) for n in numbers], compute)
    assert found["square"].tolist() == [[n**2] for n in numbers]
    return asked


def test_only_what_is_missing_is_computed():
    assert computed([2, 4]) == [2, 4]
    assert computed([1, 4, 3, 2]) == [1, 3]
    assert computed([3, 3, 1]) == []
    assert computed([2], "another tower") == [2]


@pytest.mark.parametrize("length", [0, 5, 20, -1, None])
def test_a_damaged_entry_is_computed_again_and_mended(tmp_path, length):
    computed([2])
    (entry,) = tmp_path.rglob("*.safetensors")
    data = entry.read_bytes()
    entry.write_bytes(bytes(len(data)) if length is None else data[:length])
    assert computed([2]) == [2]
    assert computed([2]) == []


def test_a_kill_in_the_middle_of_a_write_loses_only_that_entry(monkeypatch):
    def save_file(entry, path, save=cache.save_file):
        save(entry, path)
        if entry["square"] == 9:
            path.write_bytes(path.read_bytes()[:30])
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(cache, "save_file", save_file)
        computed([2, 3])
    assert computed([2, 3]) == [3]


def test_work_goes_on_when_the_disk_is_nearly_full(monkeypatch):
    monkeypatch.setattr(cache.shutil, "disk_usage", lambda _: SimpleNamespace(free=1000))
    with pytest.warns(UserWarning, match="Set OACBM_CACHE"):
        assert computed([2]) == computed([2]) == [2]


def test_work_goes_on_when_the_folder_cannot_be_made(tmp_path):
    (tmp_path / "my caché").write_text("a file")
    with pytest.warns(UserWarning, match="Set OACBM_CACHE"):
        assert computed([2]) == [2]


def hold(entries, monkeypatch):
    """Set a limit that leaves this many after a sweep, and sweeps after each one or two."""
    monkeypatch.setenv("OACBM_CACHE_GB", str((entries + 0.5) * 4096 / 0.95 / 1e9))


def age(folder):
    """Make all files an earlier run's."""
    for file in folder.rglob("*.safetensors"):
        os.utime(file, (0, time.time() - 86400))


def test_past_the_limit_the_least_recently_used_of_any_weights_go(tmp_path, monkeypatch):
    hold(4, monkeypatch)
    computed([1, 2]), computed([3, 4], "another tower")
    (mine := tmp_path / "my caché" / "v1" / "runs" / "01" / "a.safetensors").parent.mkdir(
        parents=True
    )
    mine.write_bytes(b"not an entry")
    age(tmp_path)
    assert computed([1]) == computed([4], "another tower") == []
    assert computed([5, 6]) == [5, 6]
    monkeypatch.setenv("OACBM_CACHE_GB", "inf")
    assert computed([1, 2, 5, 6]) == [2] and computed([3, 4], "another tower") == [3]
    assert mine.exists()


def test_an_entry_that_cannot_be_deleted_does_not_shield_the_rest(tmp_path, monkeypatch):
    hold(4, monkeypatch)
    computed([1, 2, 3, 4])
    age(tmp_path)
    os.utime(stuck := next(tmp_path.rglob("*.safetensors")), (0, 0))
    unlink = type(stuck).unlink

    def refuse(path, **options):
        if path == stuck:
            raise PermissionError
        unlink(path, **options)

    monkeypatch.setattr(type(stuck), "unlink", refuse)
    computed([5, 6])
    assert stuck.exists() and len([*tmp_path.rglob("*.safetensors")]) == 4


def test_epochs_larger_than_the_cache_keep_what_fits(monkeypatch):
    hold(4, monkeypatch)
    with pytest.warns(UserWarning, match="Raise OACBM_CACHE_GB"):
        epochs = [[n for number in range(8) for n in computed([number])] for _ in range(3)]
    assert epochs[1] == epochs[2] == [5, 6, 7]


def test_writes_add_up_to_a_sweep_and_few_cause_one(monkeypatch):
    sweeps = []
    monkeypatch.setattr(cache, "_sweep", lambda *_: sweeps.append(1) or True)
    monkeypatch.setenv("OACBM_CACHE_GB", str(9.5 * 4096 / 0.05 / 1e9))
    for number in range(35):
        computed([number], f"tower {number}")
    assert len(sweeps) == 3


@pytest.mark.parametrize("limit", ["20GB", "0", "-1", "nan"])
def test_a_limit_that_is_no_size_is_refused(limit, monkeypatch):
    monkeypatch.setenv("OACBM_CACHE_GB", limit)
    with pytest.raises(UserError, match="OACBM_CACHE_GB is"):
        computed([2])


def test_keys_follow_values_and_shape_but_not_memory_layout():
    values = torch.arange(6.0).view(2, 3)
    assert tensor_key(values) == tensor_key(values.T.contiguous().T)
    assert len({tensor_key(x) for x in (values, values.view(3, 2), values + 1e-6)}) == 3
    assert digest("ab", "c") != digest("a", "bc")
