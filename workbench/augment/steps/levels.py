"""Steps that are defined on gray levels from black to white, as in Pillow and OpenCV. Each clips to 0 to 1."""

from dataclasses import dataclass
from typing import ClassVar

import cv2
import numpy as np
from numpy.typing import NDArray

from workbench._util.options import setting
from workbench.augment.steps.step import Params, Ranged, Step, fraction
from workbench.image.pixels import Image, Pixels, Shape, as_floats, with_channels

_SMOOTHING = np.array([[1, 1, 1], [1, 5, 1], [1, 1, 1]], np.float32) / 13


@dataclass(frozen=True, repr=False)
class Sharpen(Ranged):
    """Sharpen by a random factor, as Pillow's `ImageEnhance.Sharpness` does. Values are clipped to 0 to 1.

    Args:
        low: The smallest factor, from 0 to 10. 1 changes nothing, and less than 1 smooths.
        high: The largest factor, from `low` to 10. 2 is usual.
        p: The chance that it acts on an image, from 0 to 1.
        enabled: False switches the step off.

    Example:
        >>> wb.Recipe([aug.Resize(64), aug.Sharpen(1, 3)])(records[0].image).shape
        (64, 64, 3)
    """

    low: float = setting(1.0, 0, 10, unit="times", slider=(0, 5))
    high: float = setting(2.0, 0, 10, unit="times", slider=(0, 5))
    _parameter = "factor"
    _caption = "sharpness ×{:.2f}"

    def apply(self, image: Image, params: Params) -> Image:
        image = np.clip(image, 0, 1)
        return enhanced(image, cv2.filter2D(image, -1, _SMOOTHING).reshape(image.shape), params["factor"] - 1)


@dataclass(frozen=True, repr=False)
class Posterize(Ranged):
    """Keep a random number of each value's 8 bits, which leaves bands of flat color. Values are clipped to 0 to 1.

    Args:
        low: The fewest bits, from 1 to 8. 4 is usual.
        high: The most bits, from `low` to 8. 8 changes nothing.
        p: The chance that it acts on an image, from 0 to 1.
        enabled: False switches the step off.

    Example:
        >>> (255 * wb.Recipe([aug.Posterize(1, 1)])([[0.4, 0.9]])).round().ravel().tolist()
        [0.0, 128.0]
    """

    low: int = setting(4, 1, 8, unit="bits")
    high: int = setting(8, 1, 8, unit="bits")
    _parameter = "bits"
    _caption = "{} bits"

    def draw(self, seed: int, shape: Shape) -> Params:
        return {"bits": self.low + int((self.high - self.low + 1) * fraction(seed))}

    def apply(self, image: Image, params: Params) -> Image:
        dropped = 8 - params["bits"]
        return (_levels(image) >> dropped << dropped) / np.float32(255)


@dataclass(frozen=True, repr=False)
class Solarize(Ranged):
    """Invert the values above a random threshold. Values are clipped to 0 to 1.

    Args:
        low: The lowest threshold, from 0 to 1. 0 inverts all but black, and 0.5 is usual.
        high: The highest threshold, from `low` to 1. 1 changes nothing.
        p: The chance that it acts on an image, from 0 to 1.
        enabled: False switches the step off.

    Example:
        >>> wb.Recipe([aug.Solarize(0.5, 0.5)])([[0.25, 0.875]]).ravel().tolist()
        [0.25, 0.125]
    """

    low: float = setting(0.5, 0, 1, unit="of the range")
    high: float = setting(1.0, 0, 1, unit="of the range")
    _parameter = "threshold"
    _caption = "solarized from {:.2f}"

    def apply(self, image: Image, params: Params) -> Image:
        image = np.clip(image, 0, 1)
        return np.where(image > params["threshold"], 1 - image, image)


@dataclass(frozen=True, repr=False)
class AutoContrast(Step):
    """Stretch each channel until it runs from 0 to 1. With `p=1`, evaluation does so too.

    Args:
        p: The chance that it acts on an image, from 0 to 1.
        enabled: False switches the step off.

    Example:
        >>> wb.Recipe([aug.AutoContrast()])([[0.25, 0.5, 0.75]]).ravel().tolist()
        [0.0, 0.5, 1.0]
    """

    is_random: ClassVar = False

    def apply(self, image: Image, params: Params) -> Image:
        image = np.clip(image, 0, 1)
        low = image.min(axis=0).min(axis=0)
        high = image.max(axis=0).max(axis=0)
        return np.where(high > low, (image - low) / np.maximum(high - low, 1e-9), image)

    def describe(self, params: Params) -> str:
        return "autocontrast"


@dataclass(frozen=True, repr=False)
class Equalize(Step):
    """Spread each channel's values evenly from 0 to 1, by their histogram. With `p=1`, evaluation does so too.

    Args:
        p: The chance that it acts on an image, from 0 to 1.
        enabled: False switches the step off.

    Example:
        >>> wb.Recipe([aug.Equalize()])([[0.4, 0.5]]).ravel().tolist()
        [0.0, 1.0]
    """

    is_random: ClassVar = False

    def apply(self, image: Image, params: Params) -> Image:
        return np.dstack([cv2.equalizeHist(plane) for plane in cv2.split(_levels(image))]) / np.float32(255)

    def describe(self, params: Params) -> str:
        return "equalized"


@dataclass(frozen=True, repr=False)
class Clahe(Step):
    """Bring out local contrast, by contrast-limited adaptive histogram equalization, as for X-rays and dim photos.

    It changes each pixel's gray and keeps its color. Values are clipped to 0 to 1. With `p=1`, evaluation does so too.

    Args:
        limit: OpenCV's clip limit: about how many times the contrast may grow. From 1 to 40; 2 to 4 is usual.
        tiles: How many tiles along each side get a histogram of their own. From 1 to 32; 8 is usual.
        p: The chance that it acts on an image, from 0 to 1.
        enabled: False switches the step off.

    Example:
        >>> wb.Recipe([aug.Resize(64), aug.Clahe(2), aug.Flip()]).for_evaluation()[1]
        Clahe(limit=2, tiles=8)
    """

    limit: float = setting(2.0, 1, 40, unit="times", slider=(1, 10))
    tiles: int = setting(8, 1, 32, unit="a side", slider=(1, 16))
    is_random: ClassVar = False

    def apply(self, image: Image, params: Params) -> Image:
        gray = with_channels(image, 1)
        equalized = cv2.createCLAHE(self.limit, (self.tiles, self.tiles)).apply(_levels(gray))
        return np.clip(image + (as_floats(equalized).reshape(gray.shape) - gray), 0, 1)


def enhanced(image: Image, dull: NDArray | float, amount: float) -> Image:
    """Move an image away from a version of it that has none of some quality, or toward that for a negative amount."""
    return np.clip(image + np.float32(amount) * (image - dull), 0, 1)


def _levels(image: Image) -> Pixels:
    return np.rint(np.clip(image, 0, 1) * 255).astype(np.uint8)
