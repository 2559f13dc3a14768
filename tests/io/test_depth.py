import struct

import cv2
import numpy as np
import pytest
from PIL import Image

from oacbm_mm.datasets.checks import check_data
from oacbm_mm.datasets.transforms import LoadPhoto
from oacbm_mm.errors import UserError
from oacbm_mm.explain.inputs import read_picture
from oacbm_mm.io.photos import PhotoBytes, find_range, read_photo

RAMP = np.tile(np.arange(256, dtype=np.uint16), (8, 1))


def write(path, values):
    path.parent.mkdir(exist_ok=True)
    cv2.imwrite(str(path), values[..., ::-1] if values.ndim == 3 else values)
    return path


@pytest.mark.parametrize("suffix", [".tif", ".png"])
@pytest.mark.parametrize("colour", [False, True])
def test_twelve_bits_keep_their_levels(tmp_path, suffix, colour):
    clean = np.dstack([RAMP, RAMP // 2, 255 - RAMP]) if colour else RAMP
    path = write(tmp_path / f"a{suffix}", clean * 16)
    assert find_range([path]) == (0, 4095)
    for source in (path, PhotoBytes("a", path.read_bytes()), clean * 16):
        pixels = np.asarray(read_photo(source, value_range=(0, 4095)).image, int)
        assert np.abs(pixels - np.atleast_3d(clean)).max() <= 1


def test_one_range_serves_dark_and_bright_photos_and_ignores_a_hot_pixel(tmp_path):
    (hot := RAMP.copy())[4, 4] = 65535
    paths = [write(tmp_path / "cup/a.tif", hot), write(tmp_path / "jug/b.tif", RAMP * 4)]
    assert find_range(paths) == (0, 1023)
    assert "0 is black, and 1023 white" in check_data(tmp_path).summaries[-1]


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (RAMP * 257, None),
        (RAMP.astype(np.uint8), None),
        (RAMP + 30000, (30000, 30255)),
        (RAMP.astype(np.int16) - 100, (-100, 155)),
    ],
)
def test_other_instruments(tmp_path, values, expected):
    assert find_range([write(tmp_path / "a.tif", values)]) == expected


def test_a_range_leaves_8_bits_alone_and_is_checked(tmp_path):
    path = write(tmp_path / "a.png", RAMP.astype(np.uint8))
    assert (LoadPhoto(value_range=[0, 1023])({"img_path": path})["img"][..., 0] == RAMP).all()
    with pytest.raises(UserError, match="value_range is 4095"):
        LoadPhoto(value_range=4095)


def test_a_stack_is_named(tmp_path, caplog):
    first, *rest = (Image.new("L", (8, 8), n) for n in (10, 90, 200))
    first.save(path := tmp_path / "stack.tif", save_all=True, append_images=rest)
    assert any("first page" in one and "stack.tif" in one for one in check_data(tmp_path).warnings)
    read_picture("stack.tif", path, (4, 4))
    assert "stack.tif has several pages" in caplog.text


@pytest.mark.parametrize("orientation", [3, 6])
def test_deep_colours_are_upright(tmp_path, orientation):
    path = write(tmp_path / "a.tif", np.dstack([RAMP] * 3) * 257)
    # OpenCV writes no orientation, so it takes the place of the planar configuration, 1 anyway.
    old, new = (struct.pack("<HHIH", tag, 3, 1, n) for tag, n in ((284, 1), (274, orientation)))
    path.write_bytes(path.read_bytes().replace(old, new))
    deep, plain = read_photo(path, value_range=(0, 65535)), read_photo(path)
    assert deep.frame.orientation == orientation
    assert np.array_equal(deep.image, plain.image)
