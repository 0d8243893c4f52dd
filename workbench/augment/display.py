"""A recipe's output as pixels for a screen. Tiles share one scale, or that would hide what the steps did."""

from collections.abc import Sequence
from contextlib import suppress

import cv2
import numpy as np
from numpy.typing import NDArray

from workbench import augment as aug
from workbench.augment.chain import Applied, Result
from workbench.augment.libraries.imported import Imported
from workbench.errors import WorkbenchError
from workbench.image.pixels import Image, Pixels, Shape, with_channels

Bounds = tuple[NDArray, NDArray]  # black and white, in each channel

_ABOVE, _BELOW = (255, 0, 255), (0, 255, 255)  # marks for values out of range
_DEVIATIONS = 2.5


def legend(results: Sequence[Result], ends: Sequence[tuple[float, float]], marks: bool) -> str:
    """`ends` has each image's lowest and highest value."""
    low, high = np.min(ends), np.max(ends)
    words = f"Values run from {low:.2f} to {high:.2f}."
    if any(one.params is not None and one.step.rescales for result in results for one in result.applied):
        words += " Rescaled images share one scale: Normalize is undone, and Standardize is shown from -2.5 to 2.5."
    return f"{words} Magenta marks values above 1, and cyan those below 0." if marks else words


def as_pixels(result: Result, marks: bool = False) -> Pixels:
    image, bounds = result.image, _bounds(result.applied, result.image.shape[2])
    black, white = bounds or (np.zeros(1), np.ones(1))
    if np.ptp(black) or np.ptp(white):
        image, black, white = _stretched(image, black, white), np.zeros(1), np.ones(1)
    # One pass scales, rounds and clips.
    rows, scale = image.reshape(len(image), -1), 255 / (white[0] - black[0])
    pixels = np.asarray(cv2.addWeighted(rows, scale, rows, 0, -scale * black[0], dtype=cv2.CV_8U), np.uint8)
    pixels = pixels.reshape(image.shape)
    if marks and not bounds:
        pixels = with_channels(pixels, 3)
        pixels[(image > 1 + 1e-4).any(axis=2)], pixels[(image < -1e-4).any(axis=2)] = _ABOVE, _BELOW
    return pixels


def _stretched(image: Image, black: NDArray, white: NDArray) -> Image:
    matrix = np.column_stack([np.diag(1 / (white - black)), -black / (white - black)])
    return np.asarray(cv2.transform(image, matrix), np.float32).reshape(image.shape)


def _bounds(applied: Sequence[Applied], channels: int) -> Bounds | None:
    bounds = None
    standardized = np.full(channels, -_DEVIATIONS), np.full(channels, _DEVIATIONS)
    for step, _, shape, _ in (one for one in applied if one.params is not None):
        if isinstance(step, aug.Standardize):
            bounds = standardized
        elif isinstance(step, aug.Normalize):
            (mean, std), (black, white) = map(np.array, step.for_channels(channels)), bounds or (0, 1)
            bounds = (black - mean) / std, (white - mean) / std
        elif isinstance(step, Imported) and step.rescales:
            bounds = _tried_bounds(step, shape, channels) or standardized
        elif isinstance(step, aug.Clip):
            bounds = None
    return bounds


def _tried_bounds(step: Imported, shape: Shape, channels: int) -> Bounds | None:
    """What it makes of a black image and of a white one, with one seed."""
    with suppress(WorkbenchError):
        black, white = (
            np.median(step.apply(np.full(shape, value, np.float32), step.draw(0, shape))[::8, ::8], axis=(0, 1))
            for value in (0, 1)
        )
        if len(black) == channels and (white - black > 0.5).all():
            return black, white
    return None
