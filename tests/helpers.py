"""Images and record files made without the workbench, and TensorFlow as the independent reader."""

import io
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
from PIL import Image

from workbench.backend import tf

ROOT = Path(__file__).parent.parent
REAL_DATA = Path(os.environ.get("WORKBENCH_TEST_DATA", ROOT.parent / "shared" / "data")).absolute()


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


def tf_write(path, rows, compression=""):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with tf.io.TFRecordWriter(str(path), compression) as writer:
        for row in rows:
            if not isinstance(row, bytes):
                features = {key: tf_feature(value) for key, value in row.items()}
                row = tf.train.Example(features={"feature": features}).SerializeToString(deterministic=True)
            writer.write(row)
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


def python(code, check=True, **options):
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=300, **options)
    assert not check or result.returncode == 0, result.stderr
    return result


def distance(first, second):
    return np.abs(np.asarray(first, float) - np.asarray(second, float))
