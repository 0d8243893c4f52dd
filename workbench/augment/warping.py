"""Geometric steps say where pixels go; a run of them is then resampled once."""

import math
from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from workbench import pictures
from workbench.augment.step import Image, Params, Shape, Step

# (a, b, c, d, e, f) takes the point (x, y) to (a x + b y + c, d x + e y + f). The image's corner
# is (0, 0), and the first pixel's centre (0.5, 0.5). Plain floats multiply faster than small arrays.
Matrix = tuple[float, float, float, float, float, float]
IDENTITY: Matrix = (1, 0, 0, 0, 1, 0)


class Placement(NamedTuple):
    """Where a step puts its input, and the (height, width) of its output."""

    matrix: Matrix
    size: tuple[int, int]
    uncovers: bool = True  # whether the output may reach past the input; there it is black
    antialias: bool = True


@dataclass(frozen=True, repr=False)
class GeometricStep(Step):
    """A step that moves pixels. Subclasses give `place` instead of `apply`."""

    @abstractmethod
    def place(self, params: Params, shape: Shape) -> Placement: ...

    def apply(self, image: Image, params: Params) -> Image:
        return warp(lambda shrink: pictures.reduce(image, shrink), image.shape, [self.place(params, image.shape)])


def about_centre(a: float, b: float, d: float, e: float, shape: Shape, size: Sequence[int] | None = None) -> Matrix:
    """A linear map that takes the input's centre to the output's."""
    x, y = shape[1] / 2, shape[0] / 2
    height, width = size or shape[:2]
    return a, b, width / 2 - a * x - b * y, d, e, height / 2 - d * x - e * y


def combined(placements: Sequence[Placement]) -> Matrix:
    matrix = IDENTITY
    for placement in placements:
        matrix = _product(placement.matrix, matrix)
    return matrix


def scale_of(matrix: Matrix) -> float:
    return math.sqrt(abs(matrix[0] * matrix[4] - matrix[1] * matrix[3]))


def warp(source: Callable[[int], NDArray], shape: Shape, placements: Sequence[Placement]) -> Image:
    """Resample an image of `shape` through all placements at once.

    `source(n)` gives the image reduced n times, as bytes or floats. Asking for no more than is
    needed is both the antialiasing and what lets large photos decode and cache small.
    """
    matrix, size = combined(placements), placements[-1].size if placements else shape[:2]
    a, b, c, d, e, f = matrix
    shrink = 1
    if all(placement.antialias for placement in placements):
        shrink = pictures.shrink_for(max(math.hypot(a, d), math.hypot(b, e)))
    image = source(shrink)
    matrix = (a * shrink, b * shrink, c, d * shrink, e * shrink, f)
    result = _sliced(image, matrix, size)
    if result is None:
        result = _resampled(image, matrix, size)

    for number, placement in enumerate(placements):
        if placement.uncovers:  # what an earlier step cut away must not come back
            frame = placements[number - 1].size if number else shape[:2]
            if (inside := _inside(frame, combined(placements[number:]), size)) is not None:
                result = np.asarray(cv2.copyTo(result, inside), np.float32)
    return result.reshape(*size, -1)


def _as_floats(image: NDArray) -> Image:
    """A float copy. The one place where bytes become values from 0 to 1."""
    return np.multiply(image, 1 / 255 if image.dtype == np.uint8 else 1, dtype=np.float32)


def _sliced(image: NDArray, matrix: Matrix, size: Sequence[int]) -> Image | None:
    """Crops and flips need no resampling."""
    a, b, c, d, e, f = matrix
    if b or d or abs(a) != 1 or abs(e) != 1 or c % 1 or f % 1:
        return None
    left, top = int(-c if a > 0 else c - size[1]), int(-f if e > 0 else f - size[0])
    if min(left, top) < 0 or top + size[0] > image.shape[0] or left + size[1] > image.shape[1]:
        return None
    window = image[top : top + size[0], left : left + size[1]]
    return _as_floats((cv2.flip(window, 1) if a < 0 else window)[:: int(e)])


def _resampled(image: NDArray, matrix: Matrix, size: Sequence[int]) -> Image:
    a, b, c, d, e, f = back = _inverse(matrix)
    # Only the window that is sampled is turned into floats.
    xs, ys = zip(*_corners(back, size), strict=True)
    left, top = (min(max(0, int(min(v)) - 1), side - 1) for v, side in ((xs, image.shape[1]), (ys, image.shape[0])))
    window = _as_floats(image[top : max(top + 1, int(max(ys)) + 2), left : max(left + 1, int(max(xs)) + 2)])
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    centred = _for_opencv((a, b, c - left, d, e, f - top))
    return np.asarray(cv2.warpAffine(window, centred, size[::-1], flags=flags, borderMode=cv2.BORDER_REPLICATE))


def _inside(frame: Sequence[int], matrix: Matrix, size: Sequence[int]) -> NDArray[np.uint8] | None:
    """Which output pixels come from within a frame, or None if all do."""
    back = _inverse(matrix)
    if all(-1e-6 <= x <= frame[1] + 1e-6 and -1e-6 <= y <= frame[0] + 1e-6 for x, y in _corners(back, size)):
        return None
    flags = cv2.INTER_NEAREST | cv2.WARP_INVERSE_MAP
    return np.asarray(cv2.warpAffine(np.ones(frame, np.uint8), _for_opencv(back), size[::-1], flags=flags))


def _for_opencv(matrix: Matrix) -> NDArray[np.float64]:
    """OpenCV puts the first pixel's centre at (0, 0)."""
    a, b, c, d, e, f = matrix
    return np.array(((a, b, c + (a + b - 1) / 2), (d, e, f + (d + e - 1) / 2)))


def _corners(matrix: Matrix, size: Sequence[int]) -> list[tuple[float, float]]:
    a, b, c, d, e, f = matrix
    return [(a * x + b * y + c, d * x + e * y + f) for x in (0, size[1]) for y in (0, size[0])]


def _product(second: Matrix, first: Matrix) -> Matrix:
    (a, b, c, d, e, f), (g, h, i, j, k, m) = second, first
    return a * g + b * j, a * h + b * k, a * i + b * m + c, d * g + e * j, d * h + e * k, d * i + e * m + f


def _inverse(matrix: Matrix) -> Matrix:
    a, b, c, d, e, f = matrix
    det = a * e - b * d
    return e / det, -b / det, (b * f - c * e) / det, -d / det, a / det, (c * d - a * f) / det
