"""The one resizer. Placements say where pixels go, and a run of them is resampled once.

An image is halved for as long as bilinear sampling would skip pixels, and then sampled bilinearly.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from workbench.image.pixels import Pixels, Shape, as_floats

# (a, b, c, d, e, f) takes the point (x, y) to (a x + b y + c, d x + e y + f). The image's corner
# is (0, 0), and the first pixel's center (0.5, 0.5). Plain floats multiply faster than small arrays.
# A perspective has a third row, and so nine numbers.
Matrix = tuple[float, ...]
IDENTITY: Matrix = (1, 0, 0, 0, 1, 0)

# A function that returns an image reduced n times. Reducing is the antialiasing, and it also lets a large photo be
# decoded and cached at a small size.
Reducer = Callable[[int], NDArray]

# One axis may shrink this many times more than usual before it is halved without the other. So the slight stretch of
# a random crop does not cost a second pass over the image.
SLACK = 1.25
_UNREDUCED = 0.6  # the scale above which bilinear sampling is smooth enough
UNLABELLED = 255  # in a mask, where no class is known. Segmentation trainers leave it out of the loss
EDGE = 1e-3  # pixels. A center this near to an edge counts as on it, so that rounding does not decide


class Placement(NamedTuple):
    """Where a geometric step moves its input's pixels. `GeometricStep.place` returns one.

    Args:
        matrix: A 2 × 3 matrix [[a, b, c], [d, e, f]] that takes the input's point (x, y) to the output's
            (a x + b y + c, d x + e y + f), or a 3 × 3 matrix for a perspective. Points are in pixels from the top left
            corner, with y downward. It may be an array, rows, or the numbers in one row.
        size: The output's (height, width), in pixels.
        uncovers: Whether the output may reach past the input. There it gets the `fill`, and a mask gets 255.
        antialias: Whether an image that shrinks is smoothed first.
        fill: "reflect", "edge", or a gray from 0 to 1.

    Example:
        >>> aug.Pad(2).place({}, (10, 20, 3))
        Placement(matrix=(1, 0, 2, 0, 1, 2), size=(14, 24), uncovers=True, antialias=True, fill=0)
    """

    matrix: Any
    size: tuple[int, int]
    uncovers: bool = True
    antialias: bool = True
    fill: float | str = 0


def about_center(a: float, b: float, d: float, e: float, shape: Shape, size: Sequence[int] | None = None) -> Matrix:
    """Complete a linear map with the shift that takes the input's center to the output's."""
    x = shape[1] / 2
    y = shape[0] / 2
    height, width = size or shape[:2]
    return a, b, width / 2 - a * x - b * y, d, e, height / 2 - d * x - e * y


def combined(placements: Sequence[Placement]) -> Matrix:
    """Return the one matrix that does what these placements do in turn. With a perspective, it fits the middle only."""
    matrix = _affine(placements[0]) if placements else IDENTITY
    for placement in placements[1:]:  # the product of the two matrices, written out
        a, b, c, d, e, f = _affine(placement)
        g, h, i, j, k, m = matrix
        matrix = a * g + b * j, a * h + b * k, a * i + b * m + c, d * g + e * j, d * h + e * k, d * i + e * m + f
    return matrix


def fitted(shape: Shape, size: tuple[int, int], fit: str, fill: float | str = 0) -> Placement:
    """Scale a whole image to `size`: "stretch" it, "crop" what does not fit, or "pad" it with the fill."""
    down = size[0] / shape[0]
    across = size[1] / shape[1]
    if fit != "stretch":
        down = across = max(down, across) if fit == "crop" else min(down, across)
    matrix = about_center(across, 0, 0, down, shape, size)
    return Placement(matrix, size, fill=fill) if fit == "pad" else Placement(matrix, size, uncovers=False)


def shrink_for(scale: float) -> int:
    """Return the power of two to reduce by before scaling by `scale`, so that bilinear sampling skips no pixel."""
    return 1 if scale > _UNREDUCED else 1 << math.floor(1e-6 - math.log2(scale))


def reduce(image: NDArray, down: int, across: int | None = None) -> NDArray:
    """Average blocks of pixels, whose sides are powers of two. Sizes round up, as libjpeg's do."""
    across = across or down
    while down > 1 or across > 1:
        height, width, channels = image.shape
        rows = min(down, 2)
        columns = min(across, 2)
        if height % rows or width % columns:
            image = cv2.copyMakeBorder(image, 0, height % rows, 0, width % columns, cv2.BORDER_REPLICATE)
        image = cv2.resize(image, None, fx=1 / columns, fy=1 / rows, interpolation=cv2.INTER_AREA)
        image = image.reshape(*image.shape[:2], channels)
        down //= rows
        across //= columns
    return image


def resize(pixels: Pixels, size: tuple[int, int]) -> Pixels:
    return warp(partial(reduce, pixels), pixels.shape, [fitted(pixels.shape, size, "stretch")], as_bytes=True)


def nearest(values: NDArray, size: tuple[int, int]) -> NDArray:
    """Resize without mixing values, as a mask needs."""
    rows = (2 * np.arange(size[0]) + 1) * values.shape[0] // (2 * size[0])  # the one under each new row's center
    columns = (2 * np.arange(size[1]) + 1) * values.shape[1] // (2 * size[1])
    return values[rows][:, columns]


def warp(reduced: Reducer, shape: Shape, placements: Sequence[Placement], *, as_bytes: bool = False) -> NDArray:
    """Resample an image of `shape` through all placements at once, into floats or else `as_bytes`."""
    result = placed(reduced, shape, placements, as_bytes=as_bytes)
    if as_bytes:
        return np.ascontiguousarray(result)
    return result if result.dtype == np.float32 and result.flags.c_contiguous else as_floats(result)


def placed(reduced: Reducer, shape: Shape, placements: Sequence[Placement], *, as_bytes: bool = False) -> NDArray:
    """Resample as `warp` does. If bytes are only cropped and flipped, they stay bytes, and the result may be a view."""
    size = placements[-1].size if placements else shape[:2]
    a, b, c, d, e, f = combined(placements)
    down = across = 1  # how many times the image is reduced before it is sampled
    scale_across = math.hypot(a, d)
    scale_down = math.hypot(b, e)
    if min(scale_across, scale_down) <= _UNREDUCED and all(placement.antialias for placement in placements):
        shrink = shrink_for(max(scale_across, scale_down))
        down = max(shrink, shrink_for(SLACK * scale_down))
        across = max(shrink, shrink_for(SLACK * scale_across))
        image = reduce(reduced(shrink), down // shrink, across // shrink)
    else:
        image = reduced(1)
    if any(placement.fill or len(placement.matrix) > 6 for placement in placements):  # a fill or a perspective
        return _remapped(as_floats(image), shape, placements, down, across)

    matrix = (a * across, b * down, c, d * across, e * down, f)  # from the reduced image
    window = _sliced(image, matrix, size)
    if window is not None:
        result = window if window.dtype == np.uint8 else as_floats(window)
    elif as_bytes and _fills(image.shape, matrix, size):
        result = cv2.resize(image, size[::-1])  # the same sampling, only quicker
    else:
        result = _resampled(image, matrix, size, np.ascontiguousarray if as_bytes else as_floats)

    covered = _covered(shape, placements)
    if covered is not None:
        result = np.asarray(cv2.copyTo(result, covered))
    return result if result.ndim == 3 else result[..., None]


def moved_boxes(corners: NDArray, shape: Shape, placement: Placement) -> NDArray[np.float64]:
    """Move rows of xmin, ymin, xmax, ymax from fractions of the input to fractions of the output, and clip them."""
    points = moved_points(corners[:, [[0, 1], [2, 1], [0, 3], [2, 3]]], shape, placement)
    return np.clip(np.hstack([points.min(axis=1), points.max(axis=1)]), 0, 1)


def moved_points(points: NDArray, shape: Shape, placement: Placement) -> NDArray[np.float64]:
    """Move (x, y) pairs from fractions of the input to fractions of the output."""
    xs, ys = np.moveaxis(points * shape[1::-1], -1, 0)
    return np.stack(_projected(as_square(placement.matrix), xs, ys), axis=-1) / placement.size[::-1]


def moved_mask(mask: NDArray, shape: Shape, placements: Sequence[Placement]) -> NDArray:
    """Move a mask by nearest neighbor, and mark new area as unlabelled. `shape` is that of its image."""
    xs, ys, new_areas = _traced_back(shape, [placement._replace(fill=0) for placement in placements], float)
    rows = (ys * (mask.shape[0] / shape[0])).clip(0, mask.shape[0] - 1).astype(int)
    columns = (xs * (mask.shape[1] / shape[1])).clip(0, mask.shape[1] - 1).astype(int)
    moved = mask[rows, columns]
    for is_new, _ in new_areas:
        moved = np.where(is_new, np.uint8(UNLABELLED), moved)
    return moved


def as_square(matrix: Matrix) -> NDArray[np.float64]:
    """Return a matrix as 3 × 3. An affine one gets the last row that it leaves out."""
    return np.reshape((*matrix, 0.0, 0.0, 1.0) if len(matrix) == 6 else matrix, (3, 3))


def _remapped(image: NDArray, shape: Shape, placements: Sequence[Placement], down: int, across: int) -> NDArray:
    """Resample by tracing each pixel back through the steps, which any perspective or fill needs.

    The image has been reduced from `shape` by `down` and `across`.
    """
    xs, ys, new_areas = _traced_back(shape, placements, np.float32)
    result = cv2.remap(image, xs / across - 0.5, ys / down - 0.5, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
    for is_new, gray in new_areas:
        result[is_new] = gray
    return np.atleast_3d(result)


def _traced_back(shape: Shape, placements: Sequence[Placement], dtype: Any) -> tuple[NDArray, NDArray, list[Any]]:
    """Return the x and the y that each pixel of the output comes from, and each step's new area with its gray."""
    height, width = placements[-1].size
    xs = np.arange(0.5, width, dtype=dtype)
    ys = np.arange(0.5, height, dtype=dtype)[:, None]
    new_areas: list[Any] = []
    for number, placement in reversed(list(enumerate(placements))):
        height, width = placements[number - 1].size if number else shape[:2]  # of this step's input
        xs, ys = _projected(np.linalg.inv(as_square(placement.matrix)), xs, ys)
        if placement.fill == "reflect":
            xs = _mirrored(xs, width)
            ys = _mirrored(ys, height)
        elif placement.fill == "edge":
            xs = xs.clip(0.5, width - 0.5)
            ys = ys.clip(0.5, height - 0.5)
        elif placement.uncovers:
            is_new = (xs < -EDGE) | (xs >= width - EDGE) | (ys < -EDGE) | (ys >= height - EDGE)
            new_areas.insert(0, (is_new, placement.fill))
    return xs, ys, new_areas


def _projected(matrix: NDArray, xs: NDArray, ys: NDArray) -> tuple[NDArray, NDArray]:
    (a, b, c), (d, e, f), (g, h, i) = matrix.tolist()
    depths = np.maximum(g * xs + h * ys + i, 1e-9) if g or h else i  # past the horizon is far outside
    return (a * xs + (b * ys + c)) / depths, (d * xs + (e * ys + f)) / depths


def _mirrored(coordinates: NDArray, side: int) -> NDArray:
    return np.abs(coordinates - 2 * side * np.rint(coordinates / (2 * side)))


def _affine(placement: Placement) -> Matrix:
    """Return a placement's matrix, or for a perspective the affine one that does the same in the output's middle."""
    if len(placement.matrix) == 6:
        return placement.matrix
    after = np.array([[0, 0], [1, 0], [0, 1]]) + np.divide(placement.size[::-1], 2)
    before = np.column_stack(_projected(np.linalg.inv(as_square(placement.matrix)), *after.T))
    return tuple(cv2.getAffineTransform(before.astype(np.float32), after.astype(np.float32)).ravel().tolist())


def _covered(shape: Shape, placements: Sequence[Placement]) -> NDArray[np.uint8] | None:
    """Mark the output's pixels that show the input, or return None if all do.

    Each step's frame counts, so that what a crop removed does not come back with a later rotation.
    """
    covered = None
    frame = shape[:2]
    for number, placement in enumerate(placements):
        inside = _inside(frame, combined(placements[number:]), placements[-1].size) if placement.uncovers else None
        if inside is not None:
            covered = inside if covered is None else covered & inside
        frame = placement.size
    return covered


def _sliced(image: NDArray, matrix: Matrix, size: Sequence[int]) -> NDArray | None:
    """Crop and flip with no resampling, or return None if the matrix does more than that."""
    a, b, c, d, e, f = matrix
    if b or d or abs(a) != 1 or abs(e) != 1 or c % 1 or f % 1:  # it rotates, scales, or moves by part of a pixel
        return None
    height, width = size
    left = int(-c if a > 0 else c - width)
    top = int(-f if e > 0 else f - height)
    window = image[top : top + height, left : left + width]
    if left < 0 or top < 0 or window.shape[:2] != (height, width):
        return None
    if a < 0:
        window = cv2.flip(window, 1)
    return window[::-1] if e < 0 else window


def _fills(shape: Shape, matrix: Matrix, size: Sequence[int]) -> bool:
    """Tell whether the image's corners land on the output's."""
    return math.dist(matrix, (size[1] / shape[1], 0, 0, 0, size[0] / shape[0], 0)) < 1e-9


def _resampled(image: NDArray, matrix: Matrix, size: Sequence[int], convert: Callable[[NDArray], NDArray]) -> NDArray:
    inverse = _inverse(matrix)
    # Only the window that is sampled is converted.
    xs, ys = zip(*_corners(inverse, size), strict=True)
    columns = _span(xs, image.shape[1])
    rows = _span(ys, image.shape[0])
    window = convert(image[rows, columns])
    a, b, c, d, e, f = inverse
    into_window = _for_opencv((a, b, c - columns.start, d, e, f - rows.start))
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return np.asarray(cv2.warpAffine(window, into_window, size[::-1], flags=flags, borderMode=cv2.BORDER_REPLICATE))


def _span(coordinates: Sequence[float], side: int) -> slice:
    """Return the pixels that sampling at these coordinates reads: at least one."""
    start = min(max(0, int(min(coordinates)) - 1), side - 1)
    return slice(start, max(start + 1, int(max(coordinates)) + 2))


def _inside(frame: Sequence[int], matrix: Matrix, size: Sequence[int]) -> NDArray[np.uint8] | None:
    """Mark the output's pixels that come from within a frame, or return None if all do."""
    inverse = _inverse(matrix)
    if all(-1e-6 <= x <= frame[1] + 1e-6 and -1e-6 <= y <= frame[0] + 1e-6 for x, y in _corners(inverse, size)):
        return None
    a, b, c, d, e, f = matrix
    is_upright = b == 0 and d == 0 and a > 0 and e > 0
    if is_upright:  # padding often puts an edge right on a row of centers, where OpenCV's rounding would decide
        rows = np.arange(size[0]) + 0.5 - f + EDGE
        columns = np.arange(size[1]) + 0.5 - c + EDGE
        return np.outer((rows >= 0) & (rows < e * frame[0]), (columns >= 0) & (columns < a * frame[1])).view(np.uint8)
    flags = cv2.INTER_NEAREST | cv2.WARP_INVERSE_MAP
    return np.asarray(cv2.warpAffine(np.ones(frame, np.uint8), _for_opencv(inverse), size[::-1], flags=flags))


def _for_opencv(matrix: Matrix) -> NDArray[np.float64]:
    """Shift a matrix by half a pixel, since OpenCV puts the first pixel's center at (0, 0)."""
    a, b, c, d, e, f = matrix
    return np.array(((a, b, c + (a + b - 1) / 2), (d, e, f + (d + e - 1) / 2)))


def _corners(matrix: Matrix, size: Sequence[int]) -> list[tuple[float, float]]:
    a, b, c, d, e, f = matrix
    return [(a * x + b * y + c, d * x + e * y + f) for x in (0, size[1]) for y in (0, size[0])]


def _inverse(matrix: Matrix) -> Matrix:
    a, b, c, d, e, f = matrix
    det = a * e - b * d
    return e / det, -b / det, (b * f - c * e) / det, -d / det, a / det, (c * d - a * f) / det
