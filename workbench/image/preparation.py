"""How a conversion sizes and encodes an image. Prediction prepares new photos in the same way.

A history is a sequence of preparations. Its "reading" is the range and the background by which images become 8-bit.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import groupby
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
from msgspec import UNSET, UnsetType

from workbench.errors import CorruptImage, check_choice, check_number, check_size
from workbench.image import codec, deep, transparency, warp
from workbench.image.pixels import Pixels, Shape, with_channels
from workbench.image.stored import StoredImage

FITS = ("crop", "pad", "stretch")
ENCODINGS = ("keep", "jpeg", "png", "raw")
_TENSORFLOW_LIMIT = 1 << 29  # bytes of a decoded image
_ORIGINAL_SIDE = 24  # pixels along the shorter side, which a fingerprint needs at least


class Original(NamedTuple):
    """An image before a crop or padding changed its outline."""

    decode: Callable[[], Pixels]  # perhaps reduced by a power of two. Usually it has been decoded already
    shape: Shape  # at full size


class Encoded(NamedTuple):
    data: bytes
    shape: tuple[int, ...]
    pixels: Pixels  # what `data` decodes to, or its gray copy of height × width
    is_exact: bool = True  # False if `pixels` are from before encoding, so that `data` may decode slightly differently
    original: Original | None = None  # if the image was cropped or padded


@dataclass(frozen=True)
class Preparation:
    size: tuple[int, int] | None = None
    fit: str = "crop"
    encoding: str = "keep"
    antialias: bool = True
    value_range: deep.Range | UnsetType = UNSET  # black and white, for deep pixels
    background: int | UnsetType = UNSET  # the gray behind transparent pixels, if not white

    def __post_init__(self) -> None:
        check_choice("fit", self.fit, FITS)
        check_choice("encoding", self.encoding, ENCODINGS)
        if self.size is not None:
            object.__setattr__(self, "size", check_size(self.size))
        if self.value_range is not UNSET:
            object.__setattr__(self, "value_range", deep.check_range(self.value_range))
        if self.background is not UNSET:
            check_number("background", self.background, 0, 255, whole=True)

    @property
    def changes_images(self) -> bool:
        is_read_as_usual = self.value_range is UNSET and self.background is UNSET
        return self.size is not None or self.encoding != "keep" or not is_read_as_usual

    def placement(self, shape: tuple[int, ...]) -> warp.Placement:
        return warp.fitted(shape, self.size or (shape[0], shape[1]), self.fit)._replace(antialias=self.antialias)

    def encode(self, image: StoredImage) -> Encoded:
        """Return the bytes to store, or raise CorruptImage unless they decode here and in TensorFlow."""
        encoded = self._encode(self.with_range(image))
        if self.encoding != "raw" and 3 * encoded.shape[0] * encoded.shape[1] >= _TENSORFLOW_LIMIT:
            raise CorruptImage(
                f"TensorFlow cannot decode an image of over {_TENSORFLOW_LIMIT // 3:,} pixels; give a size"
            )
        return encoded

    def with_range(self, image: StoredImage) -> StoredImage:
        """Give an image this step's range and background, where it has any."""
        if self.value_range is not UNSET:
            image = image._replace(value_range=self.value_range, mixed_scales="")
        if self.background is not UNSET:
            image = image._replace(background=self.background)
        return image

    def _encode(self, image: StoredImage) -> Encoded:
        content = image.content
        shape = () if self.size is None else image.shape  # reading it takes time
        keeps_size = self.size is None or shape[:2] == self.size
        if isinstance(content, bytes) and self.encoding != "raw" and keeps_size:
            checked = codec.storable(content, upright=image.is_photo)
            if checked and self.encoding in ("keep", checked.format):
                return Encoded(content, checked.shape, checked.gray)
        pixels, original = (image.decode(), None) if self.size is None else self._fitted(image, shape)
        if self.encoding == "raw":
            # Photos come gray and in color in one folder, and raw records do not say which they are.
            pixels = with_channels(pixels, 3) if image.is_photo else pixels
            return Encoded(pixels.tobytes(), pixels.shape, pixels, original=original)
        format = self.encoding
        if format == "keep":
            format = "jpeg" if isinstance(content, bytes) and codec.is_lossy(content) else "png"
        return Encoded(codec.encode(pixels, format), pixels.shape, pixels, is_exact=False, original=original)

    def _fitted(self, image: StoredImage, shape: Shape) -> tuple[Pixels, Original | None]:
        """Resize an image. If that crops or pads it, also return the whole image."""
        placement = self.placement(shape)
        decode = cache(image.decode)
        pixels = warp.warp(decode, shape, [placement], as_bytes=True)
        height, width = placement.size
        if self.fit == "stretch" or height * shape[1] == width * shape[0]:
            return pixels, None
        scale = max(placement.matrix[0], _ORIGINAL_SIDE / min(shape[:2]))
        return pixels, Original(partial(decode, warp.shrink_for(scale)), shape)

    def apply(self, image: StoredImage) -> StoredImage:
        """Return the image as it would be read back from records."""
        if self.size is None and self.encoding == "keep":
            return self.with_range(image)
        return self.read_back(self._encode(self.with_range(image)))

    def read_back(self, encoded: Encoded) -> StoredImage:
        """Return the image that a record with these bytes holds."""
        if self.encoding == "raw":
            return StoredImage(np.frombuffer(encoded.data, np.uint8).reshape(encoded.shape))
        return StoredImage(encoded.data)

    def __str__(self) -> str:
        size = "at their own size" if self.size is None else f"at {self.size[0]} × {self.size[1]} by {self.fit}"
        return size if self.encoding == "keep" else f"{size}, as {self.encoding}"


def sizings(history: Iterable[Preparation]) -> list[tuple[tuple[int, int], str]]:
    """Return the (size, fit) pairs that changed what an image shows. Fitting to its own size changes nothing."""
    steps = [step for step in history if step.size is not None]
    return [(size, next(same_size).fit) for size, same_size in groupby(steps, attrgetter("size"))]


def with_reading(history: Sequence[Preparation], **reading: Any) -> tuple[Preparation, ...]:
    """Set `value_range` or `background` in the first step, where the images become 8-bit."""
    first, *rest = history or [Preparation()]
    return (replace(first, **reading), *rest)


def without_reading(history: Iterable[Preparation]) -> list[Preparation]:
    """Return the steps that size or encode the images, with no range and no background."""
    steps = (replace(step, value_range=UNSET, background=UNSET) for step in history)
    return [step for step in steps if step.changes_images]


def reading_in(history: Sequence[Preparation]) -> Preparation:
    """Return a step that makes images 8-bit as this history did, and does nothing else."""
    background = background_in(history)
    return Preparation(
        value_range=range_in(history) or UNSET, background=UNSET if background == transparency.WHITE else background
    )


def background_in(history: Iterable[Preparation]) -> int:
    """Return the gray on which transparent pixels were placed."""
    return next((step.background for step in history if step.background is not UNSET), transparency.WHITE)


def range_in(history: Iterable[Preparation]) -> deep.Range | None:
    """Return the range by which deep pixels became 8-bit."""
    return next((step.value_range for step in history if step.value_range is not UNSET), None)
