import subprocess
import sys

from oacbm_mm.cli.main import main
from oacbm_mm.io.outputs import locked_folder
from tests.datasets.miniatures import write_photo


def test_exit_status_and_output(tmp_path, capsys):
    data, out = tmp_path / "data", tmp_path / "out"
    command = ["check", str(data), "--out", str(out)]
    assert main(command) == 2
    write_photo(data / "[red] :smile:" / "1.jpg")
    write_photo(data / "pie" / "1.jpg")
    assert main(command) == 0
    assert "[red] :smile:" in capsys.readouterr().out
    assert (out / "contact_sheet.png").is_file()
    (data / "pie" / "2.jpg").touch()
    assert main(command) == 1
    assert f"error: {data / 'pie' / '2.jpg'} is an empty file" in capsys.readouterr().out


def test_checking_needs_no_torch():
    code = "import sys, oacbm_mm.datasets.checks; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_it_says_how_it_read_the_data_and_can_be_overruled(tmp_path, capsys):
    for name in ("north/pie/1.jpg", "south/pie/2.jpg", "south/tart/3.jpg"):
        write_photo(tmp_path / "data" / name)
    flags = ["--format", "folders", "--split", "south", "--out", str(tmp_path)]
    assert main(["check", str(tmp_path / "data"), *flags]) == 0
    said = capsys.readouterr().out
    assert "as class folders (--format folders), with the splits south." in said
    assert "south: 2 photos" in said


def test_it_keeps_a_users_sheet_and_waits_for_no_other_run(tmp_path, capsys):
    write_photo(tmp_path / "data" / "pie" / "1.jpg")
    command = ["check", str(tmp_path / "data"), "--out", str(tmp_path)]
    assert main(command) == main(command) == 0
    with locked_folder(tmp_path):
        assert main(command) == 2
    assert "another oacbm run" in capsys.readouterr().err
    mine = write_photo(tmp_path / "contact_sheet.png").read_bytes()
    assert main(command) == 2
    assert (tmp_path / "contact_sheet.png").read_bytes() == mine
