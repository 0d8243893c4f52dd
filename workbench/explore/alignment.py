"""Whether one image is another, mirrored, cropped or recolored: lay one over the other, and compare their detail."""

from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from workbench.image import warp
from workbench.image.pixels import Pixels, brightest, with_channels
from workbench.image.stored import StoredImage

_SIDE = 256  # pixels, at which corners are matched
_CELLS = 6  # along each side of the overlap
_CELL_SIDE = 16  # pixels
_AGREEMENT = 0.75  # the correlation that nearly every cell with detail must reach
_TOLERANCE = 0.06  # how far the typical cell's correlation may fall short of 1
_LEAST_MATCHES = 8


class Corners(NamedTuple):
    """An image, with the corners by which it can be laid over another."""

    pixels: Pixels
    points: NDArray[np.float32]
    descriptors: cv2.typing.MatLike | None

    @classmethod
    def of(cls, pixels: Pixels) -> "Corners":
        detector = cv2.ORB.create(300, edgeThreshold=15, fastThreshold=8)
        # The brightest channel is the same whatever the hue.
        corners, descriptors = detector.detectAndCompute(cv2.equalizeHist(brightest(pixels)), None)
        return cls(pixels, np.array([corner.pt for corner in corners], np.float32), descriptors)


class _Overlap(NamedTuple):
    """The part that two images both show, cropped from each."""

    first: NDArray  # float32, from 0 to 255
    second: NDArray
    share: float  # how much of the wider view the overlap covers, from 0 to 1


def both_ways(image: StoredImage) -> tuple[Corners, Corners]:
    """Find the corners of an image as it is, and mirrored."""
    pixels = with_channels(image.thumbnail(_SIDE), 3)
    height, width = (max(32, round(side * _SIDE / max(pixels.shape[:2]))) for side in pixels.shape[:2])
    pixels = warp.resize(pixels, (height, width))
    return Corners.of(pixels), Corners.of(np.ascontiguousarray(pixels[:, ::-1]))


def change_between(first: Corners, second: tuple[Corners, Corners]) -> str | None:
    """Say in words how one image was made from the other, or return None if they are different images."""
    for other, is_mirrored in zip(second, (False, True), strict=True):
        for transform in _transforms(first, other):
            overlap = _overlap(first.pixels, other.pixels, transform)
            if overlap and _details_agree(overlap):
                return _in_words(overlap, transform, is_mirrored)
    return None


def _in_words(overlap: _Overlap, transform: NDArray, is_mirrored: bool) -> str:
    changes = []
    if is_mirrored:
        changes.append("mirrored")
    elif abs(np.arctan2(transform[1, 0], transform[0, 0])) > 0.05:
        changes.append("rotated")
    if overlap.share < 0.93:
        changes.append("cropped")
    if np.abs(overlap.first - overlap.second).mean() > 8:
        changes.append("recolored")
    return " and ".join(changes) or "nearly unchanged"


def _transforms(first: Corners, second: Corners) -> list[NDArray]:
    """Propose affine maps from the first image to the second: a plain resize, and one that matches their corners."""
    scales = np.divide(second.pixels.shape[1::-1], first.pixels.shape[1::-1])
    transforms = [np.column_stack([np.diag(scales), (scales - 1) / 2])]
    if first.descriptors is None or second.descriptors is None:
        return transforms
    matches = cv2.BFMatcher(cv2.NORM_HAMMING, crossCheck=True).match(first.descriptors, second.descriptors)
    pairs = np.array([(match.queryIdx, match.trainIdx) for match in matches if match.distance < 48])
    if len(pairs) >= _LEAST_MATCHES:
        transform, inliers = cv2.estimateAffine2D(first.points[pairs[:, 0]], second.points[pairs[:, 1]], maxIters=500)
        if (
            transform is not None
            and inliers.sum() >= _LEAST_MATCHES
            and 0.1 < abs(np.linalg.det(transform[:, :2])) < 10
        ):
            transforms.append(_refined(first.pixels, second.pixels, transform))
    return transforms


def _refined(first: Pixels, second: Pixels, transform: NDArray) -> NDArray:
    """Refine a map that came from corners. It is off by a pixel or two, which is too much for comparing detail."""
    try:
        return cv2.findTransformECC(
            brightest(first),
            brightest(second),
            transform.astype(np.float32),
            cv2.MOTION_AFFINE,
            (cv2.TERM_CRITERIA_COUNT, 4, 0),
        )[1]
    except cv2.error:  # it does not converge
        return transform


def _overlap(first: Pixels, second: Pixels, transform: NDArray) -> _Overlap | None:
    """Crop the part that both images show. Return None unless it covers most of one, and some of the other."""
    size = first.shape[1::-1]
    flags = cv2.WARP_INVERSE_MAP | cv2.INTER_LINEAR
    is_covered = cv2.warpAffine(np.ones(second.shape[:2], np.uint8), transform, size, flags=flags)
    area_in_second = is_covered.sum() * abs(np.linalg.det(transform[:, :2]))
    shares = is_covered.mean(), area_in_second / second[..., 0].size
    if max(shares) < 0.6 or min(shares) < 0.15:
        return None
    left, top, width, height = cv2.boundingRect(is_covered)
    aligned = np.where(is_covered[..., None], cv2.warpAffine(second, transform, size, flags=flags), first)
    side = _CELL_SIDE * _CELLS
    first_part, second_part = (
        cv2.resize(image[top : top + height, left : left + width], (side, side), interpolation=cv2.INTER_AREA)
        for image in (first, aligned)
    )
    return _Overlap(first_part.astype(np.float32), second_part.astype(np.float32), float(min(shares)))


def _details_agree(overlap: _Overlap) -> bool:
    """Compare cell by cell, so that another subject before the same background does not pass."""
    best = np.zeros(_CELLS**2)
    has_detail = np.zeros(_CELLS**2, bool)
    # A change of hue leaves the brightest channel alone, and one of saturation leaves the luma.
    for gray in (brightest, lambda image: cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)):
        first = _detail(gray(overlap.first))
        second = _detail(gray(overlap.second))
        strengths = np.linalg.norm(first, axis=1), np.linalg.norm(second, axis=1)
        best = np.maximum(best, (first * second).sum(axis=1) / (strengths[0] * strengths[1] + 1e-6))
        has_detail |= np.maximum(*strengths) > 2 * _CELL_SIDE  # which is two gray levels in each pixel
    if has_detail.sum() < _CELLS:
        return False
    # The less there is to see, the more easily two images agree by chance, as any two handwritten 1s nearly do.
    tolerance = _TOLERANCE * has_detail.mean() ** 3
    return bool(np.quantile(best[has_detail], 0.1) > _AGREEMENT and np.median(best[has_detail]) > 1 - tolerance)


def _detail(gray: NDArray) -> NDArray:
    """Return the fine detail of an image, with a row for each cell."""
    fine = cv2.GaussianBlur(gray, (0, 0), 0.7) - cv2.GaussianBlur(gray, (0, 0), 2.5)
    return fine.reshape(_CELLS, _CELL_SIDE, _CELLS, _CELL_SIDE).swapaxes(1, 2).reshape(_CELLS**2, -1)
