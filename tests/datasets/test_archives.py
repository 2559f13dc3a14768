import io
import stat
import tarfile
import zipfile

import numpy as np
import pytest

from oacbm_mm.datasets import archives
from oacbm_mm.datasets.archives import unpack
from oacbm_mm.errors import UserError

KINDS = ["zip", "tar", "tar.gz", "tar.xz"]
FILES = {f"set/é {n}.bin": np.random.default_rng(n).bytes(2048) for n in range(4)}


def pack(folder, kind, files):
    path = folder / f"data [1].{kind}"
    if kind == "zip":
        with zipfile.ZipFile(path, "w") as archive:
            for name, data in files.items():
                archive.writestr(name, data)
        return path
    with tarfile.open(path, f"w:{kind[4:]}") as archive:
        for name, data in files.items():
            info = tarfile.TarInfo(name)
            info.size = len(data)
            archive.addfile(info, io.BytesIO(data))
    return path


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


@pytest.mark.parametrize("kind", KINDS)
def test_files_arrive_without_macos_litter(tmp_path, kind):
    litter = dict.fromkeys(["__MACOSX/set/a", "set/._a.jpg", "set/.DS_Store"], b"x")
    unpack(pack(tmp_path, kind, FILES | litter | {"set\\windows": b"w"}), tmp_path / "out")
    assert contents(tmp_path / "out") == FILES | {"set/windows": b"w"}


@pytest.mark.parametrize("kind", ["zip", "tar"])
@pytest.mark.parametrize("name", ["../x", "a/../../x", "..\\x", "{tmp}/x", "C:x"])
def test_paths_out_of_the_folder_are_refused(tmp_path, kind, name):
    archive = pack(tmp_path, kind, {name.format(tmp=tmp_path): b"x"})
    with pytest.raises(UserError, match="out of the folder"):
        unpack(archive, tmp_path / "out")
    assert list(contents(tmp_path)) == [archive.name]


def test_links_are_refused(tmp_path):
    link = zipfile.ZipInfo("link")
    link.external_attr = stat.S_IFLNK << 16
    paths = [pack(tmp_path, "zip", {link: b"target"})]
    for number, kind in enumerate((tarfile.SYMTYPE, tarfile.LNKTYPE)):
        paths.append(tmp_path / f"{number}.tar")
        info = tarfile.TarInfo("link")
        info.type, info.linkname = kind, "target"
        with tarfile.open(paths[-1], "w") as archive:
            archive.addfile(info)
    for path in paths:
        with pytest.raises(UserError, match="'link', which is a link"):
            unpack(path, tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(("kind", "written"), [("zip", 0), ("tar.gz", 2)])
@pytest.mark.parametrize(("limit", "value"), [("MAX_BYTES", 5000), ("MAX_ENTRIES", 2)])
def test_limits_hold_before_the_write(tmp_path, monkeypatch, kind, written, limit, value):
    monkeypatch.setattr(archives, limit, value)
    with pytest.raises(UserError, match="unpacks to more than"):
        unpack(pack(tmp_path, kind, FILES), tmp_path / "out")
    assert len(contents(tmp_path / "out")) == written


@pytest.mark.parametrize("kind", KINDS)
def test_a_download_cut_anywhere_is_named(tmp_path, kind):
    archive = pack(tmp_path, kind, FILES)
    whole = archive.read_bytes()
    for length in (0, 100, 3584, 3700, 5000, 7168, 8000):
        archive.write_bytes(whole[:length])
        with pytest.raises(UserError, match=r"data \[1\].* Download it again"):
            unpack(archive, tmp_path / "out")
        assert contents(tmp_path / "out").items() <= FILES.items()


@pytest.mark.parametrize("kind", ["zip", "tar.gz"])
def test_a_flipped_bit_is_named(tmp_path, kind):
    archive = pack(tmp_path, kind, FILES)
    data = bytearray(archive.read_bytes())
    data[5000] ^= 1
    archive.write_bytes(data)
    with pytest.raises(UserError, match="Download it again"):
        unpack(archive, tmp_path / "out")


@pytest.mark.parametrize("kind", ["zip", "tar.xz"])
def test_a_second_call_writes_only_what_a_kill_left_out(tmp_path, kind):
    archive, out = pack(tmp_path, kind, FILES), tmp_path / "out"
    unpack(archive, out)
    inode = (out / "set/é 0.bin").stat().st_ino
    (out / "set/é 3.bin").rename(out / f"set/.{'a' * 32}.tmp.bin")
    unpack(archive, out)
    assert contents(out) == FILES
    assert (out / "set/é 0.bin").stat().st_ino == inode


def test_nothing_is_shown_off_a_terminal(tmp_path, capsys):
    unpack(pack(tmp_path, "zip", FILES), tmp_path / "out")
    assert capsys.readouterr() == ("", "")
