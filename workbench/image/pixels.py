"""The two forms of an image in memory, and changes of range and channels."""

from functools import reduce

import cv2
import numpy as np
from numpy.typing import NDArray

Pixels = NDArray[np.uint8]  # height × width × 1 or 3
Image = NDArray[np.float32]  # the same, as steps and models take it: from 0 to 1
Shape = tuple[int, ...]

LUMA = np.array([0.299, 0.587, 0.114])


def as_floats(image: NDArray) -> Image:
    """A float copy. The one place where bytes become values from 0 to 1."""
    return np.multiply(image, 1 / 255 if image.dtype == np.uint8 else 1, dtype=np.float32)


def to_pixels(values: NDArray, low: float = 0, high: float = 255) -> Pixels:
    """Height × width × channels values from `low` to `high`, as 8-bit pixels. Of many bands, the first three."""
    if values.shape[2] in (2, 4) and values.dtype == np.uint8 and is_alpha(values[..., -1]):
        return on_white(values)
    values = values[..., : 3 if values.shape[2] > 2 else 1]
    if values.dtype != np.uint8 or (low, high) != (0, 255):
        finite = np.clip(np.nan_to_num(values.astype(np.float64)), low, high)
        values = np.rint((finite - low) * (255 / (high - low))).astype(np.uint8)
    return np.ascontiguousarray(values)


def is_alpha(band: Pixels) -> bool:
    """Transparency is mostly all or nothing. A measured band, such as infrared, is not."""
    return bool(np.mean((band == 0) | (band == 255)) > 0.5)


def usual_range(low: float, high: float) -> tuple[float, float]:
    """The customary pixel range that holds these values, or else their own."""
    for bottom, top in ((0, 1), (-0.5, 0.5), (-1, 1), (0, 255)):
        if bottom - 1e-4 <= low and high <= top + 1e-4 and (top < 255 or high > 8):
            return bottom, top
    return low, high if high > low else low + max(1, abs(low))


def with_channels(pixels: NDArray, channels: int) -> NDArray:
    if pixels.shape[2] == channels:
        return pixels
    code = cv2.COLOR_GRAY2RGB if channels == 3 else cv2.COLOR_RGB2GRAY
    return cv2.cvtColor(pixels, code).reshape(*pixels.shape[:2], channels)


def brightest(pixels: Pixels) -> Pixels:
    """Height × width: each pixel's largest channel. `max` is many times slower over a last axis of three."""
    return np.asarray(reduce(np.maximum, pixels.transpose(2, 0, 1)))


def on_white(pixels: Pixels) -> Pixels:
    """Flatten pixels whose last channel is alpha."""
    color, alpha = pixels[..., :-1].astype(np.uint16), pixels[..., -1:].astype(np.uint16)
    return ((color * alpha + 255 * (255 - alpha) + 127) // 255).astype(np.uint8)
