"""Images and record files made without the workbench, and TensorFlow as the independent reader."""

import gzip
import io
import os
import struct
import subprocess
import sys
import zlib
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import google_crc32c
import numpy as np
import pytest
from PIL import Image

from workbench import backend

os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"  # or its import goes to the network

ROOT = Path(__file__).parent.parent
REAL_DATA = Path(os.environ.get("WORKBENCH_TEST_DATA", ROOT.parent / "shared" / "data")).absolute()


@cache
def start_frameworks():
    if backend.keras.backend.backend() == "tensorflow":
        # Two logical devices let the tests run MirroredStrategy. This must come before TensorFlow's first use.
        config = backend.tf.config
        config.set_logical_device_configuration(
            config.list_physical_devices("CPU")[0], [config.LogicalDeviceConfiguration()] * 2
        )


class _OnFirstUse:
    """So that the quick tests can be collected, and run, with no framework."""

    def __init__(self, name):
        self._name = name

    def __getattr__(self, attribute):
        if attribute.startswith("_") or attribute == "pytestmark":
            raise AttributeError(attribute)
        start_frameworks()
        return getattr(getattr(backend, self._name), attribute)


tf, keras = _OnFirstUse("tf"), _OnFirstUse("keras")


def photo(seed=0, height=24, width=32, channels=3):
    """Smooth, with edges that the colours share, as in a photograph."""
    random = np.random.default_rng(seed)
    coarse = 200 * random.random((max(2, height // 5), max(2, width // 5), 1)) + 20
    coarse = coarse + random.normal(0, 10, (*coarse.shape[:2], channels))
    planes = [Image.fromarray(plane.astype(np.float32)) for plane in np.moveaxis(coarse, 2, 0)]
    fine = np.dstack([plane.resize((width, height), Image.Resampling.BICUBIC) for plane in planes])
    return np.clip(fine + random.normal(0, 2, (height, width, 1)), 0, 255).astype(np.uint8)


def encoded(pixels, format="JPEG", **options):
    image = (
        pixels
        if isinstance(pixels, Image.Image)
        else Image.fromarray(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels)
    )
    buffer = io.BytesIO()
    image.save(buffer, format, **options)
    return buffer.getvalue()


def make_tree(root, names):
    """Write files: a different JPEG for each name in a list, or the given bytes for a dict."""
    contents = names if isinstance(names, dict) else {name: encoded(photo(n)) for n, name in enumerate(names)}
    for name, content in contents.items():
        (Path(root) / name).parent.mkdir(parents=True, exist_ok=True)
        (Path(root) / name).write_bytes(content)
    return Path(root)


def class_tree(root, **counts):
    return make_tree(root, [f"{name}/{n}.jpg" for name, count in counts.items() for n in range(count)])


def tf_feature(value):
    values = list(value) if isinstance(value, list | tuple | np.ndarray) else [value]
    if isinstance(values[0], bytes | str):
        return tf.train.Feature(bytes_list={"value": [v.encode() if isinstance(v, str) else v for v in values]})
    if isinstance(values[0], float | np.floating):
        return tf.train.Feature(float_list={"value": values})
    return tf.train.Feature(int64_list={"value": values})


def _varint(number):
    number %= 1 << 64
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)


def _field(number, content):
    return _varint(number << 3 | 2) + _varint(len(content)) + content


def _feature(value):
    values = list(value) if isinstance(value, list | tuple | np.ndarray) else [value]
    if isinstance(values[0], bytes | str):
        return _field(1, b"".join(_field(1, v.encode() if isinstance(v, str) else v) for v in values))
    if isinstance(values[0], float | np.floating):
        return _field(2, _field(1, np.array(values, "<f4").tobytes()))
    return _field(3, _field(1, b"".join(_varint(int(v)) for v in values)))


def _checked(data):
    crc = google_crc32c.value(data)
    return data + struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32)


def write_records(path, rows, compression=""):
    """Straight from the formats' specifications. A test holds it to TensorFlow's own bytes."""
    frames = []
    for row in rows:
        if not isinstance(row, bytes):
            entries = (_field(1, _field(1, key.encode()) + _field(2, _feature(row[key]))) for key in sorted(row))
            row = _field(1, b"".join(entries))
        frames.append(_checked(struct.pack("<Q", len(row))) + _checked(row))
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes({"": bytes, "GZIP": gzip.compress, "ZLIB": zlib.compress}[compression](b"".join(frames)))
    return Path(path)


def tf_read(*paths):
    """Each record's features, as their first values."""
    examples = (tf.train.Example.FromString(r.numpy()) for r in tf.data.TFRecordDataset(list(map(str, paths))))
    return [{key: getattr(f, f.WhichOneof("kind")).value[0] for key, f in e.features.feature.items()} for e in examples]


def tf_decode(data, channels=0):
    if data.startswith(b"\x89PNG"):
        return tf.io.decode_png(data, channels).numpy()
    return tf.io.decode_jpeg(data, channels, dct_method="INTEGER_ACCURATE").numpy()


def shards(folder):
    return [path for split in ("train", "validation", "test") for path in sorted(Path(folder).glob(f"{split}-*"))]


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


WITHOUT_TENSORFLOW = """
import sys
from importlib.machinery import PathFinder
class Blind(PathFinder):
    def find_spec(name, *where):
        return None if name.startswith("tensorflow") else PathFinder.find_spec(name, *where)
sys.meta_path[sys.meta_path.index(PathFinder)] = Blind
"""


def python(code, check=True, **options):
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=300, **options)
    assert not check or result.returncode == 0, result.stderr
    return result


def distance(first, second):
    return np.abs(np.asarray(first, float) - np.asarray(second, float))


def needs(library):
    """CI has them all."""
    if not find_spec(library) and not os.environ.get("CI"):
        pytest.skip(f"needs {library}: make .venv/has-backends")
