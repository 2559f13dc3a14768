"""Photos as phones and editors save them: HEIC, and colour spaces other than sRGB."""

import io
import itertools
import struct

import numpy as np
import pytest
from PIL import Image, ImageCms

from oacbm_mm.datasets.checks import check_data
from oacbm_mm.datasets.masks import read_mask
from oacbm_mm.errors import UserError
from oacbm_mm.explain.inputs import read_picture
from oacbm_mm.io.photos import find_photos, read_frame, read_photo
from tests.datasets.miniatures import exif, save, stored

# The XYZ under D50 of red, green and blue.
SRGB = np.array([[4361, 2225, 139], [3851, 7169, 971], [1431, 606, 7141]]) / 1e4
P3 = np.array([[5151, 2412, -11], [2920, 6922, 419], [1571, 666, 7841]]) / 1e4
ADOBE = np.array([[6097, 3111, 195], [2053, 6257, 609], [1492, 632, 7446]]) / 1e4
PROPHOTO = np.array([[7977, 2880, 0], [1352, 7119, 0], [313, 1, 8249]]) / 1e4
RED = (220, 50, 50)


def fixed(values):
    return (np.array(values) * 65536).round().astype(">i4").tobytes()


def icc(spaces, tags):
    """An ICC profile: the header of sRGB's with other `spaces`, and these tags."""
    head = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()[:128]
    starts = list(itertools.accumulate(map(len, tags.values()), initial=132 + 12 * len(tags)))
    table = map(struct.Struct(">4sII").pack, tags, starts, map(len, tags.values()))
    head = struct.pack(">I4xI12s", starts[-1], 0x02100000, spaces) + head[24:]
    return b"".join([head, struct.pack(">I", len(tags)), *table, *tags.values()])


def curve(gamma):
    return b"para" + bytes(8) + fixed([gamma])


def rgb_profile(primaries, gamma=2.2):
    names = (b"rXYZ", b"gXYZ", b"bXYZ")
    tags = {n: b"XYZ " + bytes(4) + fixed(xyz) for n, xyz in zip(names, primaries, strict=True)}
    return icc(b"mntrRGB XYZ ", tags | dict.fromkeys((b"rTRC", b"gTRC", b"bTRC"), curve(gamma)))


def light(colours, primaries=SRGB):
    """The linear values of sRGB colours in another space."""
    values = np.array(colours) / 255
    linear = np.where(values < 0.04045, values / 12.92, ((values + 0.055) / 1.055) ** 2.4)
    return linear @ SRGB @ np.linalg.inv(primaries)


def flat(signal):
    return Image.fromarray(np.full((16, 32, 3), np.round(255 * signal), np.uint8))


def error(source, colour, **options):
    return np.abs(np.asarray(read_photo(source, **options).image, int) - colour).max()


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("primaries", "gamma"), [(P3, 2.2), (ADOBE, 2.2), (PROPHOTO, 1.8)])
def test_wide_gamut_photos_give_their_srgb_colours(tmp_path, seed, primaries, gamma):
    colour = np.random.default_rng(seed).integers(50, 230, 3)
    image, profile = flat(light(colour, primaries) ** (1 / gamma)), rgb_profile(primaries, gamma)
    for suffix in ("jpg", "png", "tif", "webp"):
        path = save(tmp_path / f"a.{suffix}", image, icc_profile=profile, quality=98, lossless=True)
        assert max(error(path, colour), error(path, colour, max_side=8)) <= 5
        with Image.open(path) as opened:
            assert np.abs(read_picture("a", opened, (4, 4)).pixels - colour).max() <= 5
            assert opened.info["icc_profile"] == profile
        assert error(read_photo(path).image, colour) <= 5  # It is not converted twice.


@pytest.mark.parametrize(
    ("name", "mode"), [("a.png", "P"), ("a.png", "RGBA"), ("a.heic", "RGB"), ("a.avif", "RGB")]
)
def test_other_modes_and_formats_are_converted(tmp_path, name, mode):
    image = flat(light(RED, P3) ** (1 / 2.2)).quantize().convert(mode)
    assert error(save(tmp_path / name, image, icc_profile=rgb_profile(P3), quality=95), RED) <= 4


def test_transparent_pixels_stay_white():
    image = Image.new("RGBA", (2, 2), (*RED, 0))
    image.info["icc_profile"] = rgb_profile(PROPHOTO, 1.8)
    assert error(image, 255) == 0


@pytest.mark.parametrize("mode", ["L", "LA", "I;16"])
def test_grey_follows_its_curve(tmp_path, mode):
    ramp = np.arange(256, dtype=np.uint8)[None]
    image = Image.fromarray(ramp * np.uint16(257) if mode == "I;16" else ramp).convert(mode)
    path = save(tmp_path / "a.png", image, icc_profile=icc(b"mntrGRAYXYZ ", {b"kTRC": curve(1)}))
    assert np.abs(light(read_photo(path).image) - ramp[..., None] / 255).max() < 0.01


@pytest.mark.parametrize("name", ["a.jpg", "a.tif"])
def test_cmyk_follows_its_table(tmp_path, name):
    """On this press every ink prints black."""
    corners, ramp = bytes([255, 128, 128] + [0, 128, 128] * 15), bytes(range(256))
    table = b"mft1" + bytes([0, 0, 0, 0, 4, 3, 2, 0]) + fixed(np.eye(3)) + 4 * ramp + corners
    profile = icc(b"prtrCMYKLab ", {b"A2B0": table + 3 * ramp})
    for ink, grey in (((255, 0, 0, 0), 0), ((0, 0, 0, 0), 255)):
        image = Image.new("CMYK", (8, 8), ink)
        assert error(save(tmp_path / name, image, icc_profile=profile), grey) <= 3


def test_srgb_damaged_and_unfitting_profiles_change_no_value(tmp_path, caplog):
    noise = np.random.default_rng(0).integers(0, 256, (32, 32, 3), dtype=np.uint8)
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    for profile in (srgb, icc(b"mntrGRAYXYZ ", {b"kTRC": curve(1)})):
        assert error(save(tmp_path / "a.png", noise, icc_profile=profile), noise) == 0
    assert not caplog.records
    for profile in [b"no profile", rgb_profile(P3)[:200]] * 2:
        assert error(save(tmp_path / "a.png", noise, icc_profile=profile), noise) == 0
    assert caplog.text.count("a.png has a damaged colour profile") == 2


def test_a_mask_keeps_its_values(tmp_path):
    ids = np.arange(256, dtype=np.uint8).reshape(16, 16)
    path = save(tmp_path / "a.png", ids, icc_profile=icc(b"mntrGRAYXYZ ", {b"kTRC": curve(1)}))
    assert np.array_equal(read_mask(path), ids)


@pytest.mark.parametrize(
    ("primaries", "transfer", "stored", "meant"),
    [
        (1, 13, RED, RED),
        (2, 2, RED, RED),
        (12, 13, (203, 66, 59), (220, 50, 50)),
        (12, 13, (117, 251, 76), (0, 255, 0)),
        (9, 16, (148, 148, 148), (255, 255, 255)),
        (9, 16, (97, 97, 97), (100, 100, 100)),
        (9, 18, (97, 97, 97), (118, 118, 118)),
        (1, 8, (55, 55, 55), (128, 128, 128)),
    ],
    ids=["sRGB", "unspecified", "P3 red", "P3 green", "PQ white", "PQ grey", "HLG", "linear"],
)
def test_heif_with_no_profile_is_read_by_its_codes(tmp_path, primaries, transfer, stored, meant):
    nclx = dict(color_primaries=primaries, transfer_characteristics=transfer, matrix_coefficients=0)
    path = save(tmp_path / "a.hif", flat(np.array(stored) / 255), quality=-1, chroma=444, **nclx)
    assert error(path, meant) <= 4


@pytest.mark.parametrize("seed", range(3))
def test_heic_photos_in_class_folders(tmp_path, seed):
    colours = np.random.default_rng(seed).integers(30, 230, (2, 3))
    names = ("cup/IMG_1.HEIC", "jug/IMG_2.heif")
    paths = [save(tmp_path / n, flat(c / 255)) for n, c in zip(names, colours, strict=True)]
    assert list(find_photos(tmp_path)) == paths
    assert max(map(error, paths, colours)) <= 4
    assert not check_data(tmp_path).errors


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_heic_photo_is_turned_once(tmp_path, orientation):
    upright = np.zeros((16, 32, 3), np.uint8)
    upright[:8, :8] = 255
    path = save(tmp_path / "a.heic", stored(upright, orientation), exif=exif(orientation).tobytes())
    assert read_frame(path).size == (32, 16)
    with Image.open(path) as opened:
        assert max(error(path, upright), error(opened, upright)) < 60


def test_heic_under_another_name_or_brand_and_cut_short(tmp_path):
    flat(np.array(RED) / 255).save(file := io.BytesIO(), "HEIF")
    data, path = file.getvalue(), tmp_path / "a.jpg"
    path.write_bytes(data[:8] + b"mif1" + data[12:])
    assert error(path, RED) <= 4
    for end in (20, 200, -10):
        path.write_bytes(data[:end])
        with pytest.raises(UserError, match=r"a\.jpg .*(Save it as|Replace or remove)"):
            read_photo(path)
