import numpy as np
import pytest
from PIL import Image

from oacbm_mm.io import drawing


@pytest.mark.parametrize("text", ["long smooth tube " * 6, "длинное крыло " * 6, "長い翼" * 30])
def test_long_names_wrap_and_lose_nothing(text):
    font = drawing._font(frozenset(text))
    lines = drawing._wrap(text, font, 200)
    assert len(lines) > 1
    assert all(font.getlength(line) <= 200 for line in lines)
    assert "".join(lines).replace(" ", "") == text.replace(" ", "")


def test_labels_are_tinted_hatched_or_left_alone():
    photo = Image.new("RGB", (90, 10), (100, 100, 100))
    pixels = np.asarray(drawing.draw_labels(photo, np.array([[5, -1, -2]]), {5: (200, 0, 0)}))
    tinted, ignored, background = (pixels[:, x : x + 20].reshape(-1, 3) for x in (5, 35, 65))
    assert np.unique(tinted, axis=0).tolist() == [[160, 40, 40]]
    assert np.unique(ignored).tolist() == [0, 100, 255]
    assert np.unique(background).tolist() == [100]
