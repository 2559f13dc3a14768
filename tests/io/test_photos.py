import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from oacbm_mm.errors import UserError
from oacbm_mm.io.photos import find_photos, read_frame, read_photo, resize_photo
from tests.datasets.miniatures import exif, save, stored, write_photo

RGB = np.random.default_rng(0).integers(0, 256, (6, 10, 3), dtype=np.uint8)
GREY = RGB[..., 0]


def pixels(source, **options):
    return np.asarray(read_photo(source, **options).image)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("suffix", [".png", ".webp", ".tif"])
def test_exif_orientations_come_upright(tmp_path, orientation, suffix):
    path = tmp_path / f"a{suffix}"
    save(path, stored(RGB, orientation), exif=exif(orientation), lossless=True)
    photo = read_photo(path)
    assert photo.size == read_frame(path).size == (10, 6)
    assert np.array_equal(photo.image, RGB)
    assert np.array_equal(pixels(photo.image), RGB)
    with Image.open(path) as image:
        assert np.array_equal(pixels(image), RGB)


@pytest.mark.parametrize("orientation", range(5, 9))
def test_annotations_on_the_stored_frame_follow_the_photo(tmp_path, orientation):
    frame = read_frame(write_photo(tmp_path / "a.jpg", (10, 6), orientation))
    upright = np.zeros((6, 10), dtype=np.uint8)
    upright[1, 7] = 1
    mask = np.asarray(stored(upright, orientation))
    point = np.argwhere(mask)[:, ::-1].astype(np.float32) + 0.5
    assert np.array_equal(frame.upright_map(mask, "mask"), upright)
    assert np.array_equal(frame.upright_map(upright, "mask"), upright)
    assert frame.upright_points(point, (6, 10), "points").tolist() == [[7.5, 1.5]]


KINDS = {
    "grey.png": (Image.fromarray(GREY), np.dstack([GREY] * 3)),
    "16 bit.png": (Image.fromarray(GREY.astype(np.uint16) * 257), np.dstack([GREY] * 3)),
    "16 bit.tif": (Image.fromarray(GREY.astype(">u2") * 257), np.dstack([GREY] * 3)),
    "cmyk.tif": (Image.fromarray(RGB).convert("CMYK"), RGB),
    "opaque.PNG": (Image.fromarray(RGB).convert("RGBA"), RGB),
    "clear.png": (Image.fromarray(np.dstack([RGB, 0 * GREY])), np.full_like(RGB, 255)),
    "pálette 鳥.png": (Image.fromarray(RGB).quantize(), RGB),
}


@pytest.mark.parametrize("name", KINDS)
def test_each_kind_gives_its_clean_twin(tmp_path, name):
    image, expected = KINDS[name]
    assert np.array_equal(pixels(save(tmp_path / name, image)), expected)
    assert np.array_equal(pixels(image), expected)


@pytest.mark.parametrize("mode", ["RGB", "CMYK"])
def test_jpeg_with_an_upper_case_suffix(tmp_path, mode):
    path = save(tmp_path / "a.JPG", Image.new("RGB", (8, 8), (200, 40, 90)).convert(mode))
    assert np.abs(pixels(path).astype(int) - (200, 40, 90)).max() <= 3


def test_arrays():
    assert np.array_equal(pixels(RGB), RGB)
    assert np.array_equal(pixels(RGB.astype(np.uint16) * 257), RGB)
    for wrong in (RGB / 255, RGB.transpose(2, 0, 1)):
        with pytest.raises(UserError, match="uint8 in RGB order"):
            read_photo(wrong)


def test_max_side_shrinks_the_image_but_not_the_size(tmp_path):
    path = write_photo(tmp_path / "a.jpg", (400, 200), orientation=6)
    photo = read_photo(path, max_side=50)
    assert (photo.image.size, photo.size) == ((50, 25), (400, 200))
    assert read_photo(path).image.size == read_photo(path, max_side=999).image.size == (400, 200)
    given = Image.new("RGB", (400, 200))
    read_photo(given, max_side=50)
    assert given.size == (400, 200)


@pytest.mark.parametrize("max_side", [None, 16])
@pytest.mark.parametrize("suffix", [".jpg", ".png", ".webp"])
def test_truncated_and_empty_photos_are_named(tmp_path, suffix, max_side):
    path = write_photo(tmp_path / f"cut{suffix}", (128, 128))
    data = path.read_bytes()
    for content in (data[: len(data) // 2], b"", b"<html>"):
        path.write_bytes(content)
        with pytest.raises(UserError, match=f"cut{suffix}"):
            read_photo(path, max_side)
    with pytest.raises(UserError, match=r"gone\.jpg does not exist"):
        read_photo(tmp_path / "gone.jpg")


@pytest.mark.parametrize("side", [10_001, 50_000])
def test_the_pixel_limit_is_read_from_the_header(tmp_path, side):
    path = save(tmp_path / "huge.png", RGB)
    data = bytearray(path.read_bytes())
    data[16:24] = struct.pack(">II", side, side)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    path.write_bytes(data)
    with pytest.raises(UserError, match=r"huge\.png .*100 megapixels"):
        read_photo(path)


def test_find_photos_skips_strays_and_survives_a_link_loop(tmp_path):
    for name in [
        "b.JPG",
        "sub/a.webp",
        ".DS_Store",
        "._b.JPG",
        "a.txt",
        "__MACOSX/c.jpg",
        ".git/d.png",
    ]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "sub" / "loop").symlink_to(tmp_path)
    found = find_photos([tmp_path, tmp_path / ".DS_Store", tmp_path / "gone.jpg"])
    assert [p.relative_to(tmp_path).as_posix() for p in found] == [
        "b.JPG",
        "sub/a.webp",
        "gone.jpg",
    ]


def test_resize_takes_width_then_height():
    assert resize_photo(Image.fromarray(RGB), (4, 8)).shape == (8, 4, 3)


def test_a_file_servers_folders_are_not_entered(tmp_path):
    for name in ("a.jpg", "@eaDir/a.jpg/SYNOPHOTO_THUMB_S.jpg", "#recycle/b.jpg"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    assert list(find_photos(tmp_path)) == [tmp_path / "a.jpg"]
    assert list(find_photos(tmp_path / "#recycle")) == [tmp_path / "#recycle/b.jpg"]
