"""Tones: changes of color that wait, so that a run of them and the conversion to floats are made together."""

from collections.abc import Sequence

import cv2
import numpy as np
from numpy.typing import NDArray

from workbench.errors import WorkbenchError
from workbench.image.pixels import LUMA, Image

_RED, _GREEN, _BLUE = LUMA.tolist()
_BYTES, _FLOATS = np.dtype(np.uint8), np.dtype(np.float32)


class Tones:
    """It stands for `factor` times its saturated pixels, plus an offset for each channel. The pixels are only read."""

    def __init__(self, pixels: NDArray) -> None:
        self._pixels, self._channels = pixels, range(pixels.shape[2])
        self._factor = 1 / 255 if pixels.dtype == _BYTES else 1.0
        self._saturation, self._offsets = 1.0, [0.0] * pixels.shape[2]
        self._means: Sequence[float] = ()  # of the pixels, once they are known
        self.clips = False  # to 0 to 1, last of all

    def add(self, offset: float) -> None:
        for channel in self._channels:
            self._offsets[channel] += offset

    def saturate(self, factor: float) -> None:
        if len(self._channels) == 3:
            self._saturation *= factor
            self._offsets = _saturated(self._offsets, factor)
        elif len(self._channels) != 1:
            raise WorkbenchError(f"Saturation takes 1 or 3 channels, and not {len(self._channels)}. Pick some.")

    def set_contrast(self, factor: float) -> None:
        """Scale each channel's distance from its mean."""
        means, change = self._saturated_means(), (1 - factor) * self._factor
        for channel in self._channels:
            self._offsets[channel] += change * means[channel]
        self._factor *= factor

    def standardize(self) -> None:
        if self._saturation != 1:  # the deviation would then depend on how the channels vary together
            Tones.__init__(self, self.floats())
        means, offsets, factor, size = self._saturated_means(), self._offsets, self._factor, self._pixels.size
        mean, square, count = 0.0, cv2.norm(self._pixels, cv2.NORM_L2SQR) * factor * factor / size, len(offsets)
        for channel in self._channels:
            linear, offset = factor * means[channel], offsets[channel]
            mean += (linear + offset) / count
            square += offset * (2 * linear + offset) / count
        scale = max(square - mean * mean, 1 / size) ** -0.5
        self._factor *= scale
        for channel in self._channels:
            offsets[channel] = scale * (offsets[channel] - mean)

    def floats(self, out: Image | None = None) -> Image:
        """In `out` if that has their shape, and else in a new array."""
        image, offsets = self._pixels, self._offsets
        if out is None or out.shape != image.shape:
            out = np.empty(image.shape, np.float32)
        if len(offsets) == 3 and (self._saturation != 1 or any(offsets)):
            if image.dtype != _FLOATS:
                out[:] = image
                image = out
            cv2.transform(image, self._matrix(), out)  # NumPy is many times slower over a last axis of three
        else:
            np.multiply(image, self._factor, out, dtype=np.float32)
            if any(offsets):
                out += np.array(offsets, np.float32)
        return out.clip(0, 1, out) if self.clips else out

    def _matrix(self) -> NDArray[np.float32]:
        own, gray = self._factor * self._saturation, self._factor * (1 - self._saturation)
        red, green, blue, offsets = gray * _RED, gray * _GREEN, gray * _BLUE, self._offsets
        rows = (
            (own + red, green, blue, offsets[0]),
            (red, own + green, blue, offsets[1]),
            (red, green, own + blue, offsets[2]),
        )
        return np.array(rows, np.float32)

    def _saturated_means(self) -> Sequence[float]:
        """Of each channel, before the factor and the offsets."""
        if not self._means:
            pixels = self._pixels
            self._means = cv2.mean(pixels) if len(self._channels) <= 4 else pixels.mean((0, 1), float).tolist()
        return self._means if self._saturation == 1 else _saturated(self._means, self._saturation)


def _saturated(color: Sequence[float], factor: float) -> list[float]:
    gray = (1 - factor) * (_RED * color[0] + _GREEN * color[1] + _BLUE * color[2])
    return [factor * value + gray for value in color]
