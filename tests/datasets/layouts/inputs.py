"""Tiny photos and files, for tests that write an export by hand."""

import json
import zlib

import numpy as np
from PIL import Image

from oacbm_mm.datasets.checks import check_data
from oacbm_mm.io.photos import read_frame

W, H = 100, 50


def put(root, files):
    """Write each file: an array as a picture, None as a photo, and a list or dict as JSON."""
    for name, content in files.items():
        (path := root / name).parent.mkdir(parents=True, exist_ok=True)
        if content is None:
            content = noise(name)
        if isinstance(content, np.ndarray):
            Image.fromarray(content).save(path)
        else:
            path.write_text(content if isinstance(content, str) else json.dumps(content), "utf-8")
    return root


def noise(name):
    return np.random.default_rng(zlib.crc32(name.encode())).integers(0, 256, (H, W, 3), np.uint8)


def ids(*values):
    """Draw a mask with 100 pixels of each value."""
    mask = np.zeros((H, W), np.uint8)
    for n, value in enumerate(values):
        mask[10:20, 15 * n : 15 * n + 10] = value
    return mask


def pixels(source):
    maps = [one.labels(read_frame(one.photo)).parts for one in source.samples]
    return {part: sum(int((m == n).sum()) for m in maps) for n, part in enumerate(source.parts)}


def printed(root, **settings):
    report = check_data(root, **settings)
    return "\n".join(report.summaries + report.warnings + report.errors).replace(str(root), "")
