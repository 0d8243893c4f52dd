"""Guess a Schema from a few records."""

import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from workbench.data.features import Features, as_text, parse_tensor, unpacked
from workbench.data.schema import DTYPES, MAX_FRACTION, Schema, as_image, from_base64, stated_shape
from workbench.errors import CorruptImage, WorkbenchError, check_choice, listed
from workbench.image import codec, deep, raw
from workbench.image.pixels import to_pixels
from workbench.image.raw import Reading, Shape

_IMAGE_WORDS = {"image", "img", "images", "picture", "photo", "pixels", "encoded", "raw", "jpeg", "png", "x"}
_MASK_WORDS = {"mask", "masks", "segmentation", "seg", "annotation", "label", "labels"}
_LABEL_WORDS = {"label": 4, "labels": 4, "class": 2, "classes": 2, "target": 2, "category": 2, "y": 1}
_SIZE_WORDS = ({"height", "rows", "h"}, {"width", "cols", "columns", "w"})
_NO_LABEL_WORDS = {"channels", "depth", "format", "colorspace", "split", "size", "shape", "index", "id", "idx"}
_NAME_KEY = re.compile(r"id|(image|img|photo|picture)[_/-]?(id|name|key)|(image/)?source_id", re.IGNORECASE)
_FILE_WORDS = {"filename", "file", "path", "filepath", "fname"}
_PIXEL_SAMPLES = 16  # records whose pixels are looked at

Column = list[list[Any]]  # one feature's values in each of the sampled records that has it


@dataclass(frozen=True)
class Hints:
    """What the user has said. None means detect."""

    image_key: str | None = None
    label_key: str | None = None
    shape: Shape | None = None
    dtype: str | None = None
    channels_first: bool | None = None


@dataclass
class Guessed:
    schema: Schema
    image_keys: list[str] = field(default_factory=list)  # every feature that holds an image
    guesses: list[str] = field(default_factory=list)
    frame_count: int = 1  # the most images that a record has in its image's feature


def guess(samples: Sequence[Features], hints: Hints) -> Guessed:
    keys = sorted({key for sample in samples for key in sample})
    for name, key in (("image_key", hints.image_key), ("label_key", hints.label_key)):
        if key is not None and samples:
            check_choice(name, key, keys)
    if hints.dtype is not None:
        check_choice("dtype", hints.dtype, DTYPES)
    # The steps of a SequenceExample are only ever shown as a table.
    flat = [{key: row for key, row in sample.items() if row and not isinstance(row[0], list)} for sample in samples]
    columns = {key: [sample[key] for sample in flat if key in sample] for key in sorted(set().union(*flat))}

    sequences = [key for key in keys if key not in columns and any(_is_sequence(sample.get(key)) for sample in samples)]
    about_sequences = (
        f"The records are SequenceExamples, with a sequence of images in {listed(sequences)}. Sequences are only shown "
        "as a table. To use their frames, write each as an image or a record of its own."
    )
    if hints.image_key in sequences:
        raise WorkbenchError(about_sequences)
    guessed = _find_image(flat, columns, hints)
    image_key = guessed.schema.image_key
    if image_key is None and sequences:
        guessed.guesses.append(about_sequences)
    if image_key and isinstance(columns[image_key][0][0], bytes):
        guessed.frame_count = max(map(len, columns[image_key]))
    if guessed.frame_count > 1:
        guessed.guesses.append(f"Only the first of up to {guessed.frame_count} images in {image_key!r} is used.")
    _find_annotations(guessed, keys, columns, hints.label_key)
    return guessed


def _find_annotations(guessed: Guessed, keys: list[str], columns: dict[str, Column], label_key: str | None) -> None:
    """Add the features of the boxes, the mask, the file name and the label to the schema."""
    masks = [key for key in guessed.image_keys if key != guessed.schema.image_key and _words(key) & _MASK_WORDS]
    others = {key: list(map(unpacked, column)) for key, column in columns.items() if key not in guessed.image_keys}
    others = {key: column for key, column in others.items() if all(column)}
    dtypes = {}  # of labels that are stored as a number's bytes
    for key, column in others.items():
        dtype = number_dtype(column) if key == label_key or _words(key) & _LABEL_WORDS.keys() else None
        if dtype:
            dtypes[key] = dtype
            others[key] = [np.frombuffer(values[0], dtype).tolist() for values in column]
    schema = replace(
        guessed.schema, box_keys=_box_keys(keys), mask_key=next(iter(masks), None), filename_key=_filename_key(others)
    )
    others.pop(schema.filename_key or "", None)
    schema = _with_label(schema, others, label_key, guessed.guesses)
    guessed.schema = replace(schema, label_dtype=dtypes.get(schema.label_key or ""))
    guessed.guesses += _box_guesses(schema.box_keys, columns)


def number_dtype(column: Column) -> str | None:
    """Find the type under which each record's bytes are one small whole number, or a one-hot row."""
    stored = [values[0] for values in column if len(values) == 1 and isinstance(values[0], bytes)]
    if len(stored) < len(column) or len(set(map(len, stored))) != 1 or all(map(as_text, stored)):
        return None
    for dtype in ("int64", "int32", "float32", "float64", "uint8"):
        with suppress(ValueError):
            rows = np.frombuffer(b"".join(stored), dtype).reshape(len(stored), -1)
            is_number = rows.shape[1] == 1 and np.isin(rows, np.arange(-1, 1 << 16)).all()
            if is_number or (np.isin(rows, (0, 1)).all() and (rows.sum(axis=1) == 1).all()):
                return dtype
    return None


def _is_sequence(steps: list | None) -> bool:
    """Tell whether a feature is a SequenceExample's list with an image in each step."""
    first = steps[0][:1] if steps and isinstance(steps[0], list) else []
    return any(isinstance(value, bytes) and codec.is_image(value) for value in first)


def _words(key: str) -> set[str]:
    return set(re.findall("[a-z]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", key).lower()))


def _find_image(samples: list[Features], columns: dict[str, Column], hints: Hints) -> Guessed:
    def preference(key: str) -> tuple[bool, bool, bool]:
        """Sort masks last, then features that are not named as images, then raw pixels."""
        words = _words(key)
        return bool(words & _MASK_WORDS), not words & _IMAGE_WORDS, readings[key].schema.dtype is not None

    readings: dict[str, Guessed] = {}
    for key in columns:
        with_key = [sample for sample in samples if key in sample]
        its_hints = hints if hints.image_key in (key, None) else Hints()
        reading = _as_encoded(key, with_key) or _as_tensor(key, with_key) or _as_bare(key, with_key, its_hints)
        if reading:
            readings[key] = reading
    ranked = sorted(readings, key=preference)
    chosen = hints.image_key or next(iter(ranked), None)
    if chosen not in readings:
        if columns and (hints.image_key or hints.shape or hints.dtype):
            where = repr(hints.image_key) if hints.image_key else f"any of {listed(columns)}"
            raise WorkbenchError(
                f"There is no image in {where} with shape={hints.shape} and dtype={hints.dtype}.",
                advice="Correct {image_key=}, {shape=(height, width, channels)} and {dtype=}, or leave them out.",
            )
        return Guessed(Schema())
    guessed = readings[chosen]
    guessed.image_keys = ranked
    rivals = [key for key in ranked if key != chosen and not _words(key) & _MASK_WORDS]
    if rivals and not hints.image_key:
        guessed.guesses.append(f"The image is {chosen!r}. image_key= picks another: {listed(rivals)}.")
    _find_channels(guessed, samples)
    return guessed


def _find_channels(guessed: Guessed, samples: list[Features]) -> None:
    """Tell gray from color, and note if raw 8-bit images have a second or fourth band that is no alpha."""
    channels = 1
    bands = 0
    for number, sample in enumerate(samples):
        with suppress(CorruptImage):
            image = guessed.schema.image(sample)
            channels = max(channels, image.shape[2])
            if number >= _PIXEL_SAMPLES or isinstance(image.content, bytes):
                continue
            if image.deep_values() is None and image.with_alpha() is None:
                bands = max(bands, image.content.shape[2])
    guessed.schema = replace(guessed.schema, channels=channels)
    guessed.guesses += deep.bands_in_words(bands)


def _as_encoded(key: str, samples: list[Features]) -> Guessed | None:
    """Read a feature as image files, perhaps in base64, if a quarter of the samples begin like one."""
    stored = [sample[key][0] for sample in samples if isinstance(sample[key][0], bytes)]
    heads = [_unwrapped(data)[:64] for data in stored]
    for is_base64 in (False, True):
        starts = [(from_base64(head) or b"") if is_base64 else head for head in heads]
        if sum(map(codec.is_image, starts)) >= len(samples) / 4:
            return Guessed(Schema(key, is_base64=is_base64))
    return None


def _unwrapped(data: bytes) -> bytes:
    """Return the first string of a serialized tensor of strings, and any other bytes as they are."""
    tensor = parse_tensor(data)
    return tensor.flat[0] if tensor is not None and tensor.dtype == object and tensor.size else data


def _as_tensor(key: str, samples: list[Features]) -> Guessed | None:
    """Read a feature that `tf.io.serialize_tensor` wrote, which states its own type and shape."""
    parsed = (parse_tensor(sample[key][0]) for sample in samples[:_PIXEL_SAMPLES])
    images = [as_image(tensor) for tensor in parsed if tensor is not None and tensor.dtype != object]
    images = [image for image in images if image.ndim == 3 and min(image.shape[:2]) >= raw.MIN_SIDE]
    if images and images[0].dtype.name in DTYPES:
        return Guessed(Schema(key, images[0].dtype.name))
    return None


def _as_bare(key: str, samples: list[Features], hints: Hints) -> Guessed | None:
    """Read a feature as bare pixel values, if some reading looks like an image."""
    is_chosen = key == hints.image_key
    try:
        schema = _bare_schema(key, samples, hints)
        if schema is None:
            return None
        rows = [np.asarray(schema.values(sample)).ravel() for sample in samples[:_PIXEL_SAMPLES]]
    except CorruptImage:
        return None
    count = Counter(map(len, rows)).most_common(1)[0][0]
    # Judge only the samples that have the commonest length and the same stated size.
    usual = [(sample, row) for sample, row in zip(samples, rows, strict=False) if len(row) == count]
    size_keys = () if hints.shape else _size_keys(usual[0][0], key, count)
    stated_size = stated_shape(usual[0][0], size_keys, count)
    alike = [row for sample, row in usual if stated_shape(sample, size_keys, count) == stated_size]
    value_range = deep.BYTES
    if schema.dtype != "uint8":
        extent = deep.joined(map(deep.extent_of, rows))
        if extent is None:
            return None
        value_range = deep.find_range(extent, keep_dim=True)
    pixel_rows = to_pixels(np.stack(alike)[..., None], *value_range)[..., 0]

    if hints.shape:
        shapes = [hints.shape] if np.prod(hints.shape) == count else []
    elif stated_size:
        swapped = stated_size[1], stated_size[0], stated_size[2]
        shapes = [stated_size, swapped] if len(size_keys) == 2 else [stated_size]
    else:
        shapes = _likely_shapes(key, samples[0], count, is_chosen=is_chosen)
    readings = [Reading(shape, order) for shape in shapes for order in raw.orders_of(shape, hints.channels_first)]
    ranked = _ranked(readings, pixel_rows, stated_size)
    if not ranked and (hints.shape or stated_size or is_chosen):
        ranked = readings[:1]
    if not ranked:
        return None
    schema = replace(schema, shape=ranked[0].shape, size_keys=size_keys, channels_first=ranked[0].channels_first)
    return _explained(schema, ranked, stated_size, hints)


def _likely_shapes(key: str, sample: Features, count: int, *, is_chosen: bool) -> list[Shape]:
    """List the shapes to try for `count` values whose image size is not stored.

    Tables are full of short or smooth lists, so a guess needs a name such as `image`, or many values.
    """
    is_named = is_chosen or _words(key) & (_IMAGE_WORDS - {"x"} | {"mask"})
    if count < (64 if is_named else 256):
        return []
    if is_named or isinstance(sample[key][0], bytes):
        return list(raw.shapes_of(count))
    return [shape for shape in raw.shapes_of(count) if shape[0] == shape[1]]


def _explained(schema: Schema, ranked: list[Reading], stated_size: Shape | None, hints: Hints) -> Guessed:
    """Say what is a guess in the best reading of bare pixels. If it swaps height and width, swap their keys too."""
    best = ranked[0]
    guesses = []
    if stated_size and best.shape != stated_size:
        schema = replace(schema, size_keys=schema.size_keys[::-1])
        guesses.append(f"The features {listed(schema.size_keys)} seem swapped, so they are read in the opposite order.")
    if not (hints.shape or stated_size):
        others = f" Next best: {'; '.join(map(str, ranked[1:4]))}." if ranked[1:] else ""
        guesses.append(f"The image size is not stored, so {best} of {schema.dtype} is a guess.{others}")
    elif best.shape[2] > 1 and hints.channels_first is None:
        order = "planes" if best.channels_first else "rows"
        guesses.append(f"The colors are read as {order}, because the images look right that way.")
    return Guessed(schema, guesses=guesses)


def _bare_schema(key: str, samples: list[Features], hints: Hints) -> Schema | None:
    """Find the type of a feature's bare values, and whether they are in base64. Return None for text."""
    stored = [sample[key][0] for sample in samples if isinstance(sample[key][0], bytes)]
    if not stored:
        return Schema(key, hints.dtype or "float32")
    is_base64 = all(len(set(data[:4096])) > 1 and from_base64(data) for data in stored[:4])
    if not is_base64 and key != hints.image_key and as_text(stored[0]) and len(set(stored[0])) > 1:
        return None
    as_bytes = Schema(key, "uint8", is_base64)
    tensor = parse_tensor(stored[0])
    if tensor is not None:
        is_flat = tensor.dtype.name in DTYPES and as_image(tensor).ndim == 1
        return replace(as_bytes, dtype=tensor.dtype.name) if is_flat else None
    dtype = hints.dtype or _dtype_of([as_bytes.values(sample) for sample in samples[:8]])
    if not hints.dtype and not hints.shape and dtype == "uint8" and _has_two_byte_values(samples[0], key, as_bytes):
        dtype = "uint16"
    return replace(as_bytes, dtype=dtype)


def _ranked(readings: list[Reading], block: NDArray, stated: Shape | None) -> list[Reading]:
    """Return the readings of some rows of values that look like images, the likeliest first."""
    judged = {reading: raw.likeness(reading, block) for reading in readings}
    ranked = raw.rank(judged)
    if stated and ranked:
        # Height and width are often swapped, but only a plainly smoother image overrules them.
        as_stated = min(like.roughness for reading, like in judged.items() if reading.shape == stated)
        if judged[ranked[0]].roughness > 0.6 * as_stated:
            return [reading for reading in ranked if reading.shape == stated]
    return ranked


def _dtype_of(rows: list[Any]) -> str:
    """Guess the type of raw values. Read as the wrong type, they are absurdly large or small."""
    for dtype in ("int64", "int32", "float32", "float64"):
        with suppress(ValueError), np.errstate(invalid="ignore"):
            values = np.concatenate([np.frombuffer(row, dtype) for row in rows])
            magnitudes = np.abs(values[values != 0].astype(np.float64))
            if dtype == "float32" and not values[::2].any():
                continue  # whole numbers in float64 look like this, since their low halves are zero
            is_varied = len(np.unique(magnitudes[:100_000])) > 2 or (magnitudes.size and (magnitudes == 1).all())
            if is_varied and magnitudes.max() < 65_536 and np.median(magnitudes) > 1e-4 and magnitudes.min() > 1e-20:
                return dtype
    with suppress(ValueError):
        low, high = np.frombuffer(rows[0], np.uint8).reshape(-1, 2)[:50_000].T.astype(np.int16)
        if _least_step(low) > max(40, 3 * _least_step(high)):  # the low bytes of 16-bit numbers are like noise
            # In signed values, the high byte jumps between 0 and 255 wherever they cross zero.
            return "int16" if np.mean(np.abs(np.diff(high)) > 200) > 0.002 else "uint16"
    return "uint8"


def _has_two_byte_values(sample: Features, key: str, schema: Schema) -> bool:
    """Tell whether the stated image size fits only if each value takes two bytes."""
    count = len(schema.values(sample))
    return not _size_keys(sample, key, count) and not count % 2 and bool(_size_keys(sample, key, count // 2))


def _least_step(values: NDArray) -> float:
    """Measure the mean step between neighbors in one band, however many bands there are."""
    return min((np.abs(values[lag:] - values[:-lag]).mean() for lag in range(1, min(17, len(values)))), default=0)


def _size_keys(sample: Features, image_key: str, count: int) -> tuple[str, ...]:
    """Find the features that state this image's size. Names that resemble its own are tried first."""
    keys = sorted(sample, key=lambda key: -len(_words(key) & _words(image_key)))
    heights, widths = ([key for key in keys if _words(key) & words] for words in _SIZE_WORDS)
    options: list[tuple[str, ...]] = [(height, width) for height in heights for width in widths]
    options += [(key,) for key in keys if _words(key) & {"shape", "size", "dims"}]
    return next((option for option in options if stated_shape(sample, option, count)), ())


def _box_keys(keys: list[str]) -> tuple[str, ...]:
    for key in keys:
        for corners in (("xmin", "ymin", "xmax", "ymax"), ("x_min", "y_min", "x_max", "y_max")):
            corner_keys = tuple(key.replace(corners[0], corner) for corner in corners)
            if corners[0] in key and set(corner_keys) <= set(keys):
                return corner_keys
    return tuple(key for key in keys if re.search(r"(^|/)(bbox|bboxes)$", key))[:1]


def _box_guesses(keys: tuple[str, ...], columns: dict[str, Column]) -> list[str]:
    values = [value for key in keys for row in columns.get(key, []) for value in row if isinstance(value, int | float)]
    guesses = []
    if values and len(keys) == 1:
        guesses.append(
            f"The order of the coordinates in {keys[0]!r} is not stored. They are read as ymin, xmin, ymax, xmax, as "
            "TensorFlow Datasets stores them. Look at some boxes to check that."
        )
    if values and max(values) > MAX_FRACTION:
        guesses.append("The boxes' coordinates are read as pixels, since they are too large for fractions.")
    return guesses


def _is_text(column: Column) -> bool:
    return all(as_text(value) is not None for values in column for value in values)


def _filename_key(columns: dict[str, Column]) -> str | None:
    def score(key: str) -> int:
        has_suffix = all(re.search(rb"\.[A-Za-z]{3,4}$", values[0]) for values in columns[key])
        has_file_word = bool(_words(key) & _FILE_WORDS)
        return 2 * has_file_word + 2 * has_suffix + bool(_NAME_KEY.fullmatch(key))

    texts = [
        key
        for key, column in columns.items()
        if isinstance(column[0][0], bytes)
        and all(isinstance(values[0], bytes) and len(values[0]) <= 4096 for values in column)
    ]
    return max(filter(score, texts), key=score, default=None)


def _is_one_hot(column: Column) -> bool:
    """Tell whether each row has a 0 or a 1 for every class, as one-hot and multi-hot labels do."""
    same_length = len({len(values) for values in column}) == 1 and len(column[0]) > 1
    return same_length and all(set(values) <= {0, 1} for values in column)


def _label_weight(key: str) -> int:
    """Score how much a feature is named like a label. It is 0 if no word of the name suggests one."""
    return sum(_LABEL_WORDS.get(word, 0) for word in _words(key))


def _has_several_labels(column: Column, schema: Schema) -> bool:
    """Tell whether an image has several values here. A label for each box, or a one-hot row, counts as one."""
    is_list = any(len(values) > 1 for values in column) and not schema.box_keys
    return is_list and not (_is_one_hot(column) and all(sum(values) == 1 for values in column))


def _can_be_label(key: str, column: Column, schema: Schema) -> bool:
    if _has_several_labels(column, schema) and schema.image_key is None:
        return False  # without an image, a list of numbers is more likely tokens or a series
    if _label_weight(key):
        numbers = [value for values in column for value in values]
        is_whole = all(isinstance(value, int | float) and float(value).is_integer() for value in numbers)
        return (is_whole or _is_text(column)) and not _words(key) & {"format", "count", "num"}
    if any(len(values) > 1 for values in column):
        return False
    firsts = [values[0] for values in column]
    # If the name says nothing, a label is a number or text that repeats.
    is_plain = all(isinstance(value, int) for value in firsts) or _is_text(column)
    is_other = _words(key) & _NO_LABEL_WORDS.union(*_SIZE_WORDS) or key in schema.box_keys
    return is_plain and not is_other and 1 < len(set(firsts)) <= len(firsts) / 2


def _label_candidates(schema: Schema, columns: dict[str, Column]) -> list[str]:
    """List the features that can be the label, the likeliest first."""

    def preference(key: str) -> tuple[int, ...]:
        """Prefer a name like a label's, then one value to several, a number to a text, and the image's to a box's."""
        weight = _label_weight(key)
        has_several = _has_several_labels(columns[key], schema)
        return not weight, has_several, _is_text(columns[key]), -weight, "object" in key, "coarse" in key

    return sorted((key for key, column in columns.items() if _can_be_label(key, column, schema)), key=preference)


def _with_label(schema: Schema, columns: dict[str, Column], label_key: str | None, guesses: list[str]) -> Schema:
    """Choose the features of the label and its name, by their keys and a few values of each.

    image/class/label   [3]         [0]         [3]
    image/class/text    [b"roses"]  [b"daisy"]  [b"roses"]
    """
    ranked = _label_candidates(schema, columns)
    key = label_key or next(iter(ranked), None)
    named_like_labels = list(filter(_label_weight, columns))
    if key is None and named_like_labels:
        guesses.append(
            f"There is no label: {listed(named_like_labels)} holds no whole numbers or text. To use it anyway, give "
            "label_key=."
        )
    if key is None or key not in columns:
        return replace(schema, label_key=key)
    texts = [other for other in ranked if other != key and _label_weight(other) and _is_text(columns[other])]
    texts = [other for other in texts if ("object" in other) == ("object" in key)]
    text_key = min(texts, key=lambda other: not _words(other) & {"text", "name"}, default=None)
    rivals = [other for other in ranked if other != key and other not in texts]
    has_equal_rival = any(_label_weight(other) >= _label_weight(key) for other in rivals)
    if not label_key and (not _label_weight(key) or has_equal_rival):
        others = f": {listed(rivals)}" if rivals else ""
        guesses.append(f"The label is {key!r}, a guess. label_key= picks another{others}.")
    if _is_text(columns[key]) or has_equal_rival:
        text_key = None  # it might name another label's classes
    if _has_several_labels(columns[key], schema) and _is_one_hot(columns[key]):
        guesses.append(f"{key!r} is read as a 0 or a 1 for each class, and not as a list of labels.")
    return replace(schema, label_key=key, text_key=text_key, is_one_hot=_is_one_hot(columns[key]))
