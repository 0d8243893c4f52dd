"""Whether the images of a batch share one random draw, judged with no originals.

Each image is found again in a second pass, and the change between its two versions is measured. Images that shared a
batch in both passes then all changed alike, and images of other batches did not.
"""

from collections import defaultdict
from contextlib import suppress
from itertools import pairwise

import cv2
import numpy as np
from numpy.typing import NDArray

from workbench.image import warp

Pass = tuple[list[NDArray], list[int]]  # thumbnails, and the number of each one's batch

SIDE = 40
_BORDER = 7
_MOST_PAIRS = 200
_FEWEST_PAIRS = 12
# The parts of a change, each with the difference up to which two changes agree in it.
_PARTS = (
    ("flip", 1), ("flip", 1), ("brightness", 0.03), ("contrast", 0.02),
    ("rotation", 0.02), ("zoom", 0.02), ("shift", 0.4), ("shift", 0.4),
)  # fmt: skip


def thumbnail(image: NDArray) -> NDArray:
    values = np.nan_to_num(np.ascontiguousarray(image[..., :3], np.float32), posinf=0, neginf=0)
    placement = warp.fitted(values.shape, (SIDE, SIDE), "stretch")
    return warp.warp(lambda shrink: warp.reduce(values, shrink), values.shape, [placement]).copy()


def find(first: Pass, second: Pass) -> str | None:
    """What is shared, in words."""
    cells = defaultdict(list)
    for one, other in _matches(first[0], second[0]):
        cells[first[1][one], second[1][other]].append((one, other))
    shared = [cell[:6] for cell in cells.values() if len(cell) > 1][:_MOST_PAIRS]
    if len(shared) < 3 or sum(len(cell) - 1 for cell in shared) < _FEWEST_PAIRS:
        return None
    spread = float(np.mean([image.std() for image in first[0]])) or 1.0
    changes = [[_change(first[0][one], second[0][other], spread) for one, other in cell] for cell in shared]
    within = [_agreement(*pair) for cell in changes for pair in pairwise(cell)]
    across = [_agreement(a[0], b[-1]) for step in (1, 2, 3) for a, b in zip(changes, changes[step:], strict=False)]
    near, far = np.mean(within, axis=0), np.mean(across, axis=0)
    # Some matches are wrong and some fits fail, so the agreement is never whole.
    is_shared = near - far > np.maximum(0.3, 4 * np.sqrt(far * (1 - far) / len(within)))
    return ", ".join(dict.fromkeys(name for (name, _), is_so in zip(_PARTS, is_shared, strict=True) if is_so)) or None


def _agreement(one: NDArray, other: NDArray) -> NDArray[np.bool_]:
    return np.asarray(np.abs(one - other) < [least for _, least in _PARTS])


def count_versions(images: list[NDArray]) -> int:
    """How many of these are far more like one other than like the rest, as two versions of one image are."""
    if len(images) < 3:
        return 0
    distances = _distances(images, images)
    np.fill_diagonal(distances, np.inf)
    nearest, following = np.partition(distances, 1, axis=1)[:, :2].T
    return int((nearest < following / 20).sum())


def _distances(first: list[NDArray], second: list[NDArray]) -> NDArray:
    ones, others = (np.array([_colors(image) for image in images], float) for images in (first, second))
    return np.asarray((ones**2).sum(axis=1)[:, None] + (others**2).sum(axis=1) - 2 * ones @ others.T)


def _matches(first: list[NDArray], second: list[NDArray]) -> list[tuple[int, int]]:
    """Mutual nearest neighbours, by the spread of their colours, which moves and brightness change little."""
    if not first or not second:
        return []
    distances = _distances(first, second)
    back = distances.argmin(axis=0)
    return [(one, other) for one, other in enumerate(distances.argmin(axis=1).tolist()) if back[other] == one]


def _colors(image: NDArray) -> NDArray:
    """In the middle and in a ring around it, but not in the corners, which a turn empties."""
    radius = np.hypot(*(np.indices((SIDE, SIDE)) - (SIDE - 1) / 2)) / SIDE
    disc = image[radius < 0.48]
    rings = (image[(low <= radius) & (radius < high)] for low, high in ((0, 0.3), (0.3, 0.48)))
    levels = np.stack([np.sort(ring, axis=0)[np.linspace(20, len(ring) - 20, 8, dtype=int)] for ring in rings])
    return np.asarray(((levels - disc.mean()) / (disc.std() + 1e-9)).ravel())


def _change(before: NDArray, after: NDArray, spread: float) -> NDArray:
    """A number for each of `_PARTS`."""
    one, other = before.mean(axis=2), after.mean(axis=2)
    flips = [(across, down) for across in (1, -1) for down in (1, -1)]
    fits = [_aligned(one, np.ascontiguousarray(other[::down, ::across])) for across, down in flips]
    best = max(range(4), key=lambda number: fits[number][0])
    (a, b, _), (d, e, _) = matrix = fits[best][1]
    shift = matrix @ (SIDE / 2 - _BORDER, SIDE / 2 - _BORDER, 1) - SIDE / 2
    tone = (other.mean() - one.mean()) / spread, np.log((other.std() + 1e-9) / (one.std() + 1e-9))
    return np.array([*flips[best], *tone, np.arctan2(d - b, a + e), np.hypot(d - b, a + e) / 2, *shift])


def _aligned(one: NDArray, other: NDArray) -> tuple[float, NDArray]:
    """Their correlation under the best affine map, and that map. Only the middle counts, as borders come and go."""
    start = np.array([[1, 0, _BORDER], [0, 1, _BORDER]], np.float32)
    middle = np.ascontiguousarray(one[_BORDER:-_BORDER, _BORDER:-_BORDER])
    with suppress(cv2.error):  # it finds none
        criteria = cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 40, 1e-4
        return cv2.findTransformECC(middle, other, start.copy(), cv2.MOTION_AFFINE, criteria)
    return -1.0, start
