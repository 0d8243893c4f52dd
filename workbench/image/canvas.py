"""An image on its way through steps. Geometric steps are collected into one resampling, and color steps into one pass.

With a pass for each change of color, a cached epoch of the classic recipe takes 2.5 times as long.
"""

from collections.abc import Sequence
from functools import partial

import cv2
import numpy as np
from numpy.typing import NDArray

from workbench.image.pixels import LUMA, Image, Shape, check_channels
from workbench.image.warp import Placement, Reducer, placed, reduce, warp

_RED, _GREEN, _BLUE = LUMA.tolist()
_BYTES = np.dtype(np.uint8)  # quicker to compare with than the type itself


class Tones:
    """Changes of color that are yet to be made. The image is `factor * saturated pixels + offsets`.

    The pixels are only read. Plain floats and lists are quicker here than arrays of three numbers.
    """

    def __init__(self, pixels: NDArray) -> None:
        self._start_from(pixels)

    def _start_from(self, pixels: NDArray) -> None:
        self._pixels = pixels
        self._factor = 1 / 255 if pixels.dtype == _BYTES else 1.0
        self._saturation = 1.0
        self._offsets = [0.0] * pixels.shape[2]
        self._pixel_means: Sequence[float] = ()  # worked out when first needed
        self.clips = False  # to 0 to 1, after all other changes

    def add(self, delta: float) -> None:
        self._offsets = [offset + delta for offset in self._offsets]

    def multiply(self, factor: float) -> None:
        self._factor *= factor
        self._offsets = [factor * offset for offset in self._offsets]

    def saturate(self, factor: float) -> None:
        channels = len(self._offsets)
        check_channels(channels)
        if channels == 3:
            self._saturation *= factor
            self._offsets = _saturated(self._offsets, factor)

    def set_contrast(self, factor: float) -> None:
        """Scale each channel's distance from its mean."""
        for channel, mean in enumerate(self._means()):
            self._offsets[channel] += (1 - factor) * self._factor * mean
        self._factor *= factor

    def standardize(self) -> None:
        """Give the image mean 0 and deviation 1. Both follow from the pixels' means and their sum of squares."""
        if self._saturation != 1:  # the deviation would then depend on how the channels vary together
            self._start_from(self.floats())
        size = self._pixels.size
        channels = len(self._offsets)
        mean = 0.0
        mean_square = cv2.norm(self._pixels, cv2.NORM_L2SQR) * self._factor**2 / size
        for pixel_mean, offset in zip(self._means(), self._offsets, strict=True):
            scaled_mean = self._factor * pixel_mean
            mean += (scaled_mean + offset) / channels
            mean_square += offset * (2 * scaled_mean + offset) / channels
        scale = max(mean_square - mean**2, 1 / size) ** -0.5
        self.add(-mean)
        self.multiply(scale)

    def floats(self, out: Image | None = None) -> Image:
        """Make the changes, into `out` if that has the image's shape, and else into a new array."""
        image = self._pixels
        if out is None or out.shape != image.shape:
            out = np.empty(image.shape, np.float32)
        has_offsets = any(self._offsets)
        if image.shape[2] == 3 and (self._saturation != 1 or has_offsets):
            if image.dtype != out.dtype:
                out[:] = image
                image = out
            cv2.transform(image, self._matrix(), out)  # NumPy is many times slower over a last axis of three
        else:
            np.multiply(image, self._factor, out, dtype=np.float32)
            if has_offsets:
                out += np.array(self._offsets, np.float32)
        return out.clip(0, 1, out) if self.clips else out

    def _matrix(self) -> NDArray[np.float32]:
        gray = self._factor * (1 - self._saturation)
        rows = [[gray * _RED, gray * _GREEN, gray * _BLUE, offset] for offset in self._offsets]
        for channel, row in enumerate(rows):
            row[channel] += self._factor - gray
        return np.array(rows, np.float32)

    def _means(self) -> Sequence[float]:
        """Return each channel's mean after the saturation, and before the factor and the offsets."""
        if not self._pixel_means:
            channels = len(self._offsets)
            means = cv2.mean(self._pixels) if channels <= 4 else self._pixels.mean((0, 1), float).tolist()
            self._pixel_means = means[:channels]
        return self._pixel_means if self._saturation == 1 else _saturated(self._pixel_means, self._saturation)


def _saturated(color: Sequence[float], factor: float) -> list[float]:
    gray = _RED * color[0] + _GREEN * color[1] + _BLUE * color[2]
    return [gray + factor * (value - gray) for value in color]


class Canvas:
    """An image with its pending moves, followed by its pending changes of color. `shape` is that after the moves."""

    def __init__(self, reduced: Reducer, shape: Shape) -> None:
        self._start_from(reduced, shape, None)

    def _start_from(self, reduced: Reducer, shape: Shape, floats: Image | None) -> None:
        self.shape = self._start_shape = shape
        self._reduced = reduced
        self._floats = floats  # the image as it is now, if no move is pending
        self._moves: list[Placement] = []
        self._tones: Tones | None = None

    def replace(self, image: Image) -> None:
        self._start_from(partial(reduce, image), image.shape, image)

    def move(self, placement: Placement) -> None:
        if self._tones is not None:
            self.replace(self._tones.floats())
        self._moves.append(placement)
        self.shape = (*placement.size, self.shape[2])
        self._floats = None

    def tones(self) -> Tones:
        """Return the pending changes of color, so that a step can add to them."""
        if self._tones is not None and self._tones.clips:
            self.replace(self._tones.floats())
        if self._tones is None:
            pixels = placed(self._reduced, self._start_shape, self._moves) if self._floats is None else self._floats
            self._tones = Tones(pixels)
        return self._tones

    def floats(self, out: Image | None = None) -> Image:
        """Return the finished image, in `out` if that has its shape."""
        if self._tones is not None:
            return self._tones.floats(out)
        if out is not None:  # with no change of color, this only converts the pixels
            return self.tones().floats(out)
        return warp(self._reduced, self._start_shape, self._moves) if self._floats is None else self._floats
