"""Schema: which feature holds what, how to take it out, and how the images were prepared."""

import base64
import binascii
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from workbench._util.documents import require
from workbench.data.classes import Label
from workbench.data.features import Features, as_text, parse_tensor, unpacked
from workbench.errors import CorruptImage
from workbench.image import codec, masks
from workbench.image.preparation import Preparation, background_in, range_in
from workbench.image.raw import MAX_BANDS, Reading, Shape
from workbench.image.stored import StoredImage

DTYPES = ("uint8", "uint16", "int16", "int32", "int64", "float16", "float32", "float64")
_BANDS = re.compile("channel|depth|band", re.IGNORECASE)
MAX_FRACTION = 2  # a box with a larger coordinate is in pixels

# Boxes and masks have the names that the Object Detection API and DeepLab read.
OBJECT = "image/object/"  # begins each feature that has a value for every box
BOX_KEYS = tuple(f"{OBJECT}bbox/{corner}" for corner in ("xmin", "ymin", "xmax", "ymax"))
BOX_NAMES = "image/object/class/text"
BOX_LABELS = "image/object/class/label"
IS_CROWD = "image/object/is_crowd"
DIFFICULT = "image/object/difficult"
MASK = "image/segmentation/class/encoded"
MASK_FORMAT = "image/segmentation/class/format"
GROUP = "image/group"
SOURCE_ID = "image/source_id"
IMAGE_FORMAT = "image/format"
IMAGE_CHANNELS = "image/channels"
IMAGENET_SIZE_KEYS = ("image/height", "image/width")
RAW_SIZE_KEYS = ("height", "width")


class Box(NamedTuple):
    """An object's box, in fractions of the image's width and height. `example.boxes` lists them.

    Args:
        xmin: The left edge, from 0 to 1.
        ymin: The top edge, from 0 to 1.
        xmax: The right edge, from 0 to 1.
        ymax: The bottom edge, from 0 to 1.
        name: The object's class, or None if the dataset names none.

    Example:
        >>> box = wb.Box(0.25, 0.0, 0.75, 1.0, "roses")
        >>> (box.xmax - box.xmin) * 200  # its width in an image that is 200 pixels wide
        100.0
    """

    xmin: float
    ymin: float
    xmax: float
    ymax: float
    name: str | None


@dataclass(frozen=True)
class Layout:
    """Which feature holds what. A manifest stores these fields."""

    image_key: str | None = None
    dtype: str | None = None  # of bare pixel values; None for JPEG, PNG and the like
    is_base64: bool = False
    shape: Shape | None = None  # of bare pixels, unless size_keys hold it
    size_keys: tuple[str, ...] = ()  # features that give height and width, in that order
    channels_first: bool = False
    value_range: tuple[float, float] = (0, 255)
    channels: int = 3  # 1 if all images are gray
    label_key: str | None = None
    is_one_hot: bool = False
    text_key: str | None = None
    filename_key: str | None = None
    box_keys: tuple[str, ...] = ()  # xmin, ymin, xmax, ymax
    mask_key: str | None = None

    def __post_init__(self) -> None:
        require(self.dtype in (None, *DTYPES), "its dtype is unknown")
        require(self.channels in (1, 3), "its images do not have 1 or 3 channels")
        require(self.value_range[0] < self.value_range[1], "its range of values is empty")
        require(
            self.shape is None or (min(self.shape) > 0 and self.shape[2] <= MAX_BANDS),
            "its shape is not that of an image",
        )
        require(len(self.box_keys) in (0, 1, 4), "its boxes do not have four corners")


@dataclass(frozen=True)
class Schema(Layout):
    """How to read one dataset's features."""

    history: tuple[Preparation, ...] = ()  # what each conversion did to the images, and so must be done to new ones
    holds_photos: bool = False  # files as a camera wrote them, yet to be rotated upright
    # The further features that a conversion keeps, such as a table's columns. None for another program's records.
    carried: tuple[str, ...] | None = None
    is_converted: bool = False  # whether the stored pixels have gone through `history` already
    label_dtype: str | None = None  # of labels that are stored as an array's bytes
    mixed_scales: str = ""  # if the deep images have different scales, the error that decoding raises

    @property
    def stored(self) -> Layout:
        return Layout(**{field.name: getattr(self, field.name) for field in fields(Layout)})

    def image(self, features: Features) -> StoredImage:
        values = self.values(features)
        if not isinstance(values, bytes) and values.ndim == 1:
            values = Reading(self._shape_of(features, values), self.channels_first).arrange(values)
        image = self.image_of(values)
        if image.value_range is None and self.dtype is not None:
            return image._replace(value_range=self.value_range)
        return image

    def image_of(self, content: bytes | NDArray) -> StoredImage:
        """Wrap a file's content or bare values, to be decoded as all of the dataset's images are."""
        is_photo = self.holds_photos and isinstance(content, bytes)
        if not self.history:
            return StoredImage(content, is_photo)
        return StoredImage(content, is_photo, range_in(self.history), background_in(self.history), self.mixed_scales)

    def values(self, features: Features) -> bytes | NDArray:
        """Return the image's file content, or its raw values. These are a flat array, unless they are a tensor."""
        stored = features.get(self.image_key or "")
        if not stored or isinstance(stored[0], list):
            raise CorruptImage(f"the record has no image in {self.image_key!r}")
        if not isinstance(stored[0], bytes):
            return np.array(stored, np.float32)
        data = from_base64(stored[0]) if self.is_base64 else stored[0]
        if data is None:
            raise CorruptImage(f"{self.image_key!r} is not base64")
        tensor = parse_tensor(data)
        if tensor is not None and tensor.size:
            return bytes(tensor.flat[0]) if tensor.dtype == object else as_image(tensor)
        if self.dtype is None:
            return data
        if len(data) % np.dtype(self.dtype).itemsize:
            raise CorruptImage(f"its {len(data):,} bytes are not {self.dtype} values")
        return np.frombuffer(data, self.dtype)

    def _shape_of(self, features: Features, values: NDArray) -> Shape:
        count = len(values)
        shape = stated_shape(features, self.size_keys, count)
        if shape:
            return shape
        if self.shape and math.prod(self.shape) == count:
            return self.shape
        # Among color images, some may have come from files with transparency. An alpha channel is mostly 0 or 255.
        height, width, channels = self.shape or (0, 0, 0)
        if channels == 3 and count == height * width * 4 and np.isin(values[3::4], (0, 255)).mean() > 0.8:
            return height, width, 4
        raise CorruptImage(f"its {count:,} values do not fit the image size. Give shape= or dtype=")

    def label_values(self, features: Features) -> list:
        stored = features.get(self.label_key or "", [])
        if self.label_dtype and stored:
            count = len(stored[0]) // np.dtype(self.label_dtype).itemsize
            return np.frombuffer(stored[0], self.label_dtype, count).tolist()
        return unpacked(stored)

    def label(self, features: Features) -> Any:
        """Return the label as stored: a number, a text, or a list for objects, one-hot and several labels."""
        stored = self.label_values(features)
        values = [value.decode(errors="replace") if isinstance(value, bytes) else value for value in stored]
        if not values:
            return None
        return values if len(values) > 1 or self._labels_objects else values[0]

    def labels(self, features: Features) -> dict[Label, str | None]:
        """Return each distinct label of an example, with the name that the example gives it."""
        values = self.label_values(features)
        texts = unpacked(features.get(self.text_key or "", []))
        if self.is_one_hot:
            values = [position for position, value in enumerate(values) if isinstance(value, int | float) and value > 0]
        labels: dict[Label, str | None] = {}
        for position, value in enumerate(values):
            if isinstance(value, bytes):
                value = value.decode(errors="replace")
            elif isinstance(value, float) and not math.isnan(value):
                value = int(value) if value.is_integer() else str(value)
            if isinstance(value, int | str) and value not in (-1, ""):  # the usual marks of no label
                text = as_text(texts[position]) if position < len(texts) else None
                labels.setdefault(value, text or None)
        return labels

    def filename(self, features: Features) -> str | None:
        stored = unpacked(features.get(self.filename_key or "", []))
        return stored[0].decode(errors="replace") if stored and isinstance(stored[0], bytes) else None

    def boxes(self, features: Features, names: Sequence[str | None]) -> list[Box]:
        columns = [features.get(key, []) for key in self.box_keys]
        if not columns or not all(isinstance(value, int | float) for column in columns for value in column):
            return []
        if len(columns) == 1:  # TensorFlow Datasets: ymin, xmin, ymax, xmax, box after box
            columns = [columns[0][start::4] for start in (1, 0, 3, 2)]
        corners = np.nan_to_num(np.array(list(zip(*columns, strict=False)), float).reshape(-1, 4))
        if corners.size and corners.max() > MAX_FRACTION:
            height, width, _ = self.image(features).shape
            corners /= (width, height, width, height)
        if self.box_keys == BOX_KEYS and not self._labels_objects and BOX_NAMES in features:
            names = list(map(as_text, features[BOX_NAMES]))
        if len(names) != len(corners):
            names = [None] * len(corners)
        return [Box._make([*box, name]) for box, name in zip(corners.tolist(), names, strict=True)]

    def mask(self, features: Features) -> NDArray | None:
        """Return height × width class numbers. Several masks, one for each object, count from 1."""
        stored = [data for data in features.get(self.mask_key or "", []) if isinstance(data, bytes) and data]
        layers = [self._decode_mask(data, features) for data in stored]
        if len(layers) > 1 and len({layer.shape for layer in layers}) == 1:
            return np.max([np.where(layer > 0, number, 0) for number, layer in enumerate(layers, 1)], axis=0)
        return layers[0] if layers else None

    def _decode_mask(self, data: bytes, features: Features) -> NDArray:
        tensor = parse_tensor(data)
        if tensor is not None and tensor.dtype != object:
            tensor = as_image(tensor)
            if tensor.ndim > 1:
                return tensor[..., 0].astype(np.int32) if tensor.shape[2] == 1 else tensor.argmax(axis=2)
        if not codec.is_image(data):
            height, width, _ = self.image(features).shape
            if len(data) != height * width:
                raise CorruptImage(f"the mask in {self.mask_key!r} does not fit the image")
            return np.frombuffer(data, np.uint8).reshape(height, width)
        return masks.decode(data)

    @property
    def _labels_objects(self) -> bool:
        """Whether the label feature has a value for each box, and not one for the image."""
        return bool(self.box_keys) and "object" in (self.label_key or "")


SIMPLE = Schema(image_key="image", label_key="label")
IMAGENET = Schema(
    image_key="image/encoded", label_key="image/class/label", text_key="image/class/text", filename_key="image/filename"
)


def box_features(corners: NDArray, names: Sequence[str]) -> Features:
    """Make the features of some boxes. `corners` has a row of fractions for each: xmin, ymin, xmax, ymax."""
    columns = dict(zip(BOX_KEYS, corners.reshape(-1, 4).T.tolist(), strict=True))
    return {**columns, BOX_NAMES: [name.encode() for name in names]}


def corners_of(features: Features) -> NDArray[np.float64]:
    return np.array([features.get(key, []) for key in BOX_KEYS], float).T


def stated_shape(features: Features, keys: Sequence[str], count: int) -> Shape | None:
    """Return the shape that size features state, if the image's `count` values confirm it."""
    sizes = [size for key in keys for size in features.get(key, [])]
    if len(sizes) == 3 and sizes[0] in (1, 3) and sizes[2] not in (1, 3, 4):
        sizes = sizes[1:]  # channels, height, width
    if len(sizes) < 2 or not all(isinstance(size, int) and size > 0 for size in sizes):
        return None
    channels, rest = divmod(count, sizes[0] * sizes[1])
    if rest or not 0 < channels <= MAX_BANDS:
        return None
    # An unusual number of channels must agree with any feature that states it.
    stated = sizes[2:] or [size for key, values in features.items() if _BANDS.search(key) for size in values]
    if channels not in (1, 3, 4) and stated and channels not in stated:
        return None
    return sizes[0], sizes[1], channels


def as_image(array: NDArray) -> NDArray:
    """Arrange an array as height × width × bands, if it has such sides in a usual order. Otherwise flatten it."""
    while array.ndim > 3 and len(array) == 1:
        array = array[0]
    if array.dtype == bool:
        array = array * np.uint8(255)
    if array.ndim == 2 and min(array.shape) > 1:
        return array[..., None]
    if array.ndim != 3:
        return array.ravel()
    first, middle, last = array.shape
    has_bands_first = last not in (1, 3, 4) and first < min(middle, last) and first <= 16
    return np.moveaxis(array, 0, 2) if has_bands_first else array


def from_base64(text: bytes) -> bytes | None:
    """Decode either alphabet, with or without padding and line breaks."""
    bare = text.translate(None, b"\r\n").rstrip(b"=")
    try:
        return base64.b64decode(bare + b"=" * (-len(bare) % 4), altchars=b"-_", validate=True)
    except binascii.Error:
        return None
