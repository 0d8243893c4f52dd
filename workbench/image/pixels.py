"""The two forms of an image in memory, and changes of range and channels."""

from functools import reduce

import cv2
import numpy as np
from numpy.typing import NDArray

from workbench.errors import WorkbenchError

Pixels = NDArray[np.uint8]  # height × width × 1 or 3
Image = NDArray[np.float32]  # the same, as steps and models take it: from 0 to 1
Shape = tuple[int, ...]

LUMA = np.array([0.299, 0.587, 0.114])


def as_floats(image: NDArray) -> Image:
    """Return a float copy. This is the one place where bytes become values from 0 to 1."""
    return np.multiply(image, 1 / 255 if image.dtype == np.uint8 else 1, dtype=np.float32)


def shown_channels(bands: int) -> int:
    """Return how many of an image's bands are shown: three, or one if it has fewer."""
    return 3 if bands > 2 else 1


def shown_bands(values: NDArray) -> NDArray:
    return values[..., : shown_channels(values.shape[2])]


def to_pixels(values: NDArray, low: float = 0, high: float = 255) -> Pixels:
    """Scale height × width × bands values from `low` to `high` to 8-bit pixels. Of many bands, keep three."""
    values = shown_bands(values)
    if values.dtype == np.uint8 and (low, high) == (0, 255):
        return np.ascontiguousarray(values)
    floats: NDArray = values.astype(np.float64 if values.itemsize > 2 else np.float32, order="C")
    with np.errstate(over="ignore", invalid="ignore"):
        levels = (floats - low) * (255 / (high - low))
    return np.rint(np.fmin(np.fmax(levels, 0), 255)).astype(np.uint8)  # fmax makes NaN black


def check_channels(count: int) -> None:
    """Refuse an image that is neither gray nor RGB, for a step that works on colors."""
    if count not in (1, 3):
        raise WorkbenchError(f"A step that works on colors takes 1 or 3 channels, and not {count}. Pick some.")


def with_channels(pixels: NDArray, channels: int) -> NDArray:
    if pixels.shape[2] == channels:
        return pixels
    code = cv2.COLOR_GRAY2RGB if channels == 3 else cv2.COLOR_RGB2GRAY
    return cv2.cvtColor(pixels, code).reshape(*pixels.shape[:2], channels)


def brightest(pixels: NDArray) -> NDArray:
    """Return each pixel's largest channel. `max` is many times slower over a last axis of three."""
    return np.asarray(reduce(np.maximum, pixels.transpose(2, 0, 1)))
