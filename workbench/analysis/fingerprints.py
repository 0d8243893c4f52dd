"""A few numbers for each image, and a search for look-alikes that does not compare all pairs."""

import cv2
import numpy as np
from numpy.typing import NDArray

from workbench._util.progress import PATIENCE, Watcher, stage
from workbench.image.pixels import with_channels
from workbench.image.stored import StoredImage

_TERMS = 64  # of the cosine transform, the coarsest
PRINT = np.dtype(
    [
        ("digest", "u8"),
        ("terms", "i1", _TERMS),
        ("side", "u4"),  # the shorter one
        ("brightest", "f4"),
        ("deviation", "f4"),
        ("sharpness", "f4"),
    ]
)
_SIDE = 128  # pixels; sharpness is judged at about the size at which models see images
_COARSE = sorted(np.ndindex(16, 16), key=lambda at: (at[0] ** 2 + at[1] ** 2, at))[1 : _TERMS + 1]
_ROWS, _COLUMNS = np.array(_COARSE).T
# Photos have most of their energy in the lowest terms. Evening that out makes unrelated ones unlike.
_WEIGHTS = np.hypot(_ROWS, _COLUMNS)

ALIKE = 0.97  # the cosine between two fingerprints that earns a closer look
_TABLES, _BITS, _NEIGHBOURS = 24, 20, 4


def fingerprint(image: StoredImage) -> tuple[object, ...]:
    """One row of PRINT. Raises CorruptImage."""
    height, width, _ = image.shape
    gray = with_channels(image.thumbnail(_SIDE), 1)[..., 0]
    small = cv2.resize(gray.astype(np.float32), (32, 32), interpolation=cv2.INTER_AREA)
    terms = cv2.dct(small)[_ROWS, _COLUMNS] * _WEIGHTS
    deviation = float(cv2.meanStdDev(gray)[1][0, 0])
    # The strongest edge, not the average: a sharp flower on a soft background is a good photo.
    edge = cv2.norm(cv2.Laplacian(gray, cv2.CV_16S), cv2.NORM_INF)
    return (
        image.digest,
        np.rint(terms * (127 / max(np.abs(terms).max(), 1e-6))),
        min(height, width),
        np.partition(small, -10, axis=None)[-10],
        deviation,
        edge / max(1, int(gray.max()) - int(gray.min())),
    )


def look_alikes(terms: NDArray[np.int8], progress: Watcher) -> NDArray[np.int64]:
    """Pairs of rows that point the same way, the earlier row first.

    Each table sorts the rows by which side of some random planes they lie on, and compares
    neighbours only. Near rows meet in at least one table, at a cost of n log n.
    """
    random, found = np.random.RandomState(0), []
    lengths = np.sqrt(np.einsum("ij,ij->i", terms, terms, dtype=np.float32))
    with stage(progress, "Looking for copies", _TABLES, delay=PATIENCE) as advance:
        for _ in range(_TABLES):
            planes = random.standard_normal((_TERMS, _BITS)).astype(np.float32)
            blocks = np.array_split(terms, len(terms) // 10_000 + 1)
            order = np.argsort(
                np.concatenate([(block @ planes > 0) @ (1 << np.arange(_BITS)) for block in blocks]), kind="stable"
            )
            ordered, norms = terms[order], lengths[order]
            for gap in range(1, _NEIGHBOURS + 1):
                products = np.einsum("ij,ij->i", ordered[gap:], ordered[:-gap], dtype=np.float32)
                at = np.flatnonzero(products > ALIKE * norms[gap:] * norms[:-gap])
                one, other = order[at], order[at + gap]
                found.append(np.minimum(one, other) * len(terms) + np.maximum(one, other))
            found = [np.unique(np.concatenate(found))]
            advance()
    return np.column_stack(np.divmod(found[0], max(1, len(terms))))
