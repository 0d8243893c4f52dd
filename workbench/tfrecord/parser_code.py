"""Plain TensorFlow that reads a dataset's records as the workbench does. Users' text enters it only as literals."""

from collections.abc import Iterator
from contextlib import suppress
from pprint import pformat
from typing import Any

import numpy as np
from numpy.typing import NDArray

from workbench._util import files
from workbench.data.features import Features, parse_tensor
from workbench.data.schema import MAX_FRACTION, Schema, as_image
from workbench.data.splits import split_number
from workbench.errors import CorruptImage, WorkbenchError
from workbench.image import codec
from workbench.image.preparation import range_in
from workbench.tfrecord import proto
from workbench.tfrecord.catalog import RecordCatalog
from workbench.tfrecord.shard import Shard

_TYPES = {bytes: "tf.string", float: "tf.float32", int: "tf.int64"}
_SAMPLES = 32
_DECODED_BY_TENSORFLOW = (b"\xff\xd8", b"\x89PNG", b"GIF8", b"BM", b"RIFF")  # how such image files begin


def parser_code(catalog: RecordCatalog, indices: NDArray[np.int64]) -> str:
    samples = _samples(catalog, indices)
    schema = catalog.schema
    keys = [schema.image_key, *schema.size_keys, schema.label_key, *schema.box_keys, schema.mask_key]
    # Each feature's values in the first sample that has any. The samples are reversed, so that the first one wins.
    first_values = {key: values for sample in samples[::-1] for key, values in sample.items() if values and key in keys}
    is_bare = schema.image_key == proto.BARE
    spec = [
        f"    {key!r}: tf.io.VarLenFeature({_TYPES[type(first_values[key][0])]}),"
        for key in keys
        if key in first_values
    ]
    unpacking = [
        "values = tf.io.parse_single_example(record, FEATURES)",
        "values = {key: value.values for key, value in values.items()}",
    ]
    body = [
        *([] if is_bare else unpacking),
        *_image(schema, samples[0]),
        *_label(catalog, first_values),
        *_annotations(schema, samples, first_values),
    ]
    return "\n".join(
        [
            "import tensorflow as tf",
            "",
            *_files(catalog.shards_of(indices), len(indices)),
            f"CLASS_NAMES = {pformat(list(catalog.classes.names), width=110, compact=True)}",
            *([] if is_bare else ["FEATURES = {", *dict.fromkeys(spec), "}"]),
            "",
            "",
            "def parse(record):",
            '    """Return the image as uint8, and its index in CLASS_NAMES, or -1 if it has no class."""',
            *(f"    {line}" for line in body),
            "",
            "",
            "def load(files):",
            "    paths, compressions = zip(*files)",
            "    shards = tf.data.Dataset.from_tensor_slices((list(paths), list(compressions)))",
            "    records = shards.flat_map(lambda path, compression: tf.data.TFRecordDataset(path, compression))",
            "    return records.map(parse, num_parallel_calls=tf.data.AUTOTUNE)",
            "",
            "",
            "splits = {name: load(files) for name, files in FILES.items()}",
            "dataset = load([file for files in FILES.values() for file in files])",
            "",
        ]
    )


def _samples(catalog: RecordCatalog, indices: NDArray[np.int64]) -> list[Features]:
    samples = []
    for index in indices[:: len(indices) // _SAMPLES + 1].tolist():
        with suppress(CorruptImage):
            features = catalog.features(index)
            content = catalog.schema.image(features).content
            if isinstance(content, bytes) and not content.startswith(_DECODED_BY_TENSORFLOW):
                raise WorkbenchError(f"TensorFlow cannot decode the images in {catalog.path}. Convert them first.")
            samples.append(features)
    if not samples:
        raise WorkbenchError(f"No images were found in {catalog.path}, so there is nothing to parse. See .features.")
    return samples


def _files(shards: list[Shard], count: int) -> Iterator[str]:
    if sum(shard.count for shard in shards) != count:
        yield "# All records of these files are read, and not only the selected ones."
    if any(shard.damage for shard in shards):
        yield "# TensorFlow stops at a corrupt record, and these files have some."
    yield "FILES = {  # for each split: a path and its compression"
    for split in sorted({shard.split for shard in shards}, key=split_number):
        yield f"    {split or 'all'!r}: ["
        yield from (
            f"        ({str(shard.path)!r}, {_compression(shard)!r})," for shard in shards if shard.split == split
        )
        yield "    ],"
    yield "}"


def _compression(shard: Shard) -> str:
    if not shard.is_compressed:
        return ""
    with files.explained(f"read {shard.path}"), files.reader(shard.path, buffered=False) as file:
        return "GZIP" if file.read(2) == b"\x1f\x8b" else "ZLIB"


def _image(schema: Schema, sample: Features) -> Iterator[str]:
    stored = sample[str(schema.image_key)][0]
    data = f"values[{schema.image_key!r}]"
    if isinstance(stored, bytes):
        data = "record" if schema.image_key == proto.BARE else f"{data}[0]"
    if schema.is_base64:
        yield f"text = tf.strings.regex_replace({data}, r'\\s|=', '')"
        yield "text = tf.strings.regex_replace(tf.strings.regex_replace(text, r'\\+', '-'), '/', '_')"
        data = "tf.io.decode_base64(text)"
    image = schema.image(sample)
    tensor = parse_tensor(stored)
    if tensor is not None:
        data = _parsed(data, tensor)
        data = f"tf.reshape({data}, [-1])[0]" if tensor.dtype == object else data
    if isinstance(image.content, bytes):
        is_deep = range_in(schema.history) is not None and codec.deep_values(image.content) is not None
        depth = ", dtype=tf.uint16" if is_deep else ""
        yield f"image = tf.io.decode_image({data}, channels={schema.channels}{depth}, expand_animations=False)"
        if is_deep:
            yield from _scaling(image.value_range)
        return
    if tensor is not None and as_image(tensor).ndim == 3:
        yield from _arranged_tensor(data, tensor)
    else:
        is_raw = tensor is None and isinstance(stored, bytes)
        yield f"pixels = tf.io.decode_raw({data}, tf.{schema.dtype})" if is_raw else f"pixels = {data}"
        yield f"height, width = {_sides(schema, sample, image.shape)}"
        if schema.channels_first:
            yield "image = tf.transpose(tf.reshape(pixels, [-1, height, width]), [1, 2, 0])"
        else:
            yield "image = tf.reshape(pixels, [height, width, -1])"
    bands = image.content.shape[2]
    if bands == 4 and image.with_alpha() is not None:
        yield "color, alpha = tf.cast(image[..., :3], tf.float32), tf.cast(image[..., 3:], tf.float32) / 255"
        yield f"image = tf.cast(tf.round(color * alpha + {image.background} * (1 - alpha)), tf.uint8)  # flattened"
    elif bands not in (1, 3):
        yield f"image = image[..., :{3 if bands > 2 else 1}]  # of {bands} bands"
    if image.content.dtype != np.uint8:
        yield from _scaling(image.value_range)
    yield f"image = tf.broadcast_to(image, [tf.shape(image)[0], tf.shape(image)[1], {schema.channels}])"


def _parsed(data: str, tensor: NDArray) -> str:
    return f"tf.io.parse_tensor({data}, tf.{'string' if tensor.dtype == object else tensor.dtype.name})"


def _arranged_tensor(data: str, tensor: NDArray) -> Iterator[str]:
    yield f"image = tf.ensure_shape({data}, {[None] * tensor.ndim}){'[0]' * max(0, tensor.ndim - 3)}"
    if tensor.ndim == 2:
        yield "image = image[..., None]"
    elif as_image(tensor).shape != tensor.shape[-3:]:
        yield "image = tf.transpose(image, [1, 2, 0])"


def _sides(schema: Schema, sample: Features, shape: tuple[int, ...]) -> str:
    if len(schema.size_keys) == 2:
        return ", ".join(f"values[{key!r}][0]" for key in schema.size_keys)
    if schema.size_keys:
        key = schema.size_keys[0]
        start = 0 if tuple(sample[key][:2]) == shape[:2] else 1  # the channels may come first
        return f"values[{key!r}][{start}], values[{key!r}][{start + 1}]"
    return f"{shape[0]}, {shape[1]}"


def _scaling(value_range: Any) -> Iterator[str]:
    yield "low, high = {!r}, {!r}  # black and white".format(*map(float, value_range))
    yield "image = tf.saturate_cast(tf.round((tf.cast(image, tf.float32) - low) * (255 / (high - low))), tf.uint8)"


def _label(catalog: RecordCatalog, first_values: Features) -> Iterator[str]:
    schema = catalog.schema
    labels = catalog.classes.labels
    if schema.label_key not in first_values or not labels:
        yield "label = tf.constant(-1, tf.int64)"
        return
    values = f"values[{schema.label_key!r}]"
    stored = first_values[schema.label_key][0]
    tensor = parse_tensor(stored)
    if tensor is not None:
        values = f"tf.reshape({_parsed(values + '[0]', tensor)}, [-1])"
        stored = tensor.flat[0]
    if schema.label_dtype:
        values = f"tf.io.decode_raw({values}[0], tf.{schema.label_dtype})"
        stored = 0
    if schema.is_one_hot:
        values = f"tf.where({values} > 0)[:, 0]"
    if isinstance(stored, bytes):
        yield f"stored, known = {values}, tf.constant({list(map(str, labels))!r})"
    else:
        numbers = [label if isinstance(label, int) else float(label) for label in labels]
        yield f"stored, known = tf.cast({values}, tf.float64), tf.constant({numbers!r}, tf.float64)"
    yield "has_class = tf.reduce_any(stored[:, None] == known, axis=0)"
    if catalog.multi_labels and not schema.box_keys:
        yield "label = tf.cast(has_class, tf.int64)  # as some records have several labels: a 0 or a 1 for each class"
    else:
        yield "label = tf.where(tf.math.count_nonzero(has_class) == 1, tf.argmax(has_class), -1)"


def _annotations(schema: Schema, samples: list[Features], first_values: Features) -> Iterator[str]:
    parts = []
    if schema.box_keys and all(key in first_values for key in schema.box_keys):
        columns = ", ".join(f"values[{key!r}]" for key in schema.box_keys)
        if len(schema.box_keys) == 4:
            yield f"boxes = tf.cast(tf.stack([{columns}], axis=1), tf.float32)"
        else:
            yield f"boxes = tf.cast(tf.gather(tf.reshape({columns}, [-1, 4]), [1, 0, 3, 2], axis=1), tf.float32)"
        if any(max(sample.get(key) or [0]) > MAX_FRACTION for sample in samples for key in schema.box_keys):
            yield "boxes /= tf.cast(tf.gather(tf.shape(image), [1, 0, 1, 0]), tf.float32)"
        yield "# Boxes are xmin, ymin, xmax, ymax, in fractions."
        parts.append("'boxes': boxes")
    if schema.mask_key in first_values:
        data = f"values[{schema.mask_key!r}][0]"
        stored = first_values[schema.mask_key][0]
        tensor = parse_tensor(stored)
        if tensor is not None:
            yield f"mask = {_parsed(data, tensor)}"
        elif codec.is_image(stored):
            yield f"mask = tf.io.decode_image({data}, channels=1, expand_animations=False)[..., 0]"
        else:
            yield f"mask = tf.reshape(tf.io.decode_raw({data}, tf.uint8), tf.shape(image)[:2])"
        yield "# A mask has a number for each pixel."
        parts.append("'mask': mask")
    if parts:
        yield f"return image, {{'label': label, {', '.join(parts)}}}"
    else:
        yield "return image, label"
