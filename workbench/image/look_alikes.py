"""A search for similar fingerprints that does not compare all pairs."""

import numpy as np
from numpy.typing import NDArray

from workbench._util.progress import PATIENCE, Watcher, stage
from workbench._util.threads import chunks
from workbench.image.fingerprint import TERMS, directions

ALIKE = 0.99  # the cosine that earns a closer look. A resized or recompressed copy has about 0.999
_TABLES = 12
_NEIGHBORS = 3  # that follow a row in each table, and are compared with it
_MOST_UNLIKE_BITS = 11  # of 64 random ones. At a cosine of 0.99, three differ on average
_MOST_PRODUCTS = 200_000  # of two numbers, in one matrix product
_BLOCK = 1 << 16  # pairs


def look_alikes(terms: NDArray[np.int8], progress: Watcher, least_cosine: float = ALIKE) -> NDArray[np.int64]:
    """Return pairs of rows that point the same way, the most similar pair first.

    Each table sorts the rows by which side of some random planes they lie on, and compares neighbors only. Similar
    rows meet in at least one table, at a cost of n log n.
    """
    count = len(terms)
    if count < 2:
        return np.zeros((0, 2), np.int64)
    random = np.random.RandomState(0)
    vectors = directions(terms)
    signatures = np.packbits(_heights(vectors, 64, random) > 0, axis=1).view(np.uint64)[:, 0]
    pairs = np.zeros(0, np.int64)  # each as first × count + second
    with stage(progress, "Looking for copies", _TABLES, delay=PATIENCE) as advance:
        for _ in range(_TABLES):
            order = _sorted_by_planes(vectors, random)
            pairs = np.union1d(pairs, _neighbors(order, signatures[order]))
            advance()
    rows = np.column_stack(np.divmod(pairs, count))
    cosines = np.zeros(len(rows), np.float32)
    for block in chunks(len(rows), _BLOCK):
        cosines[block] = np.einsum("ij,ij->i", vectors[rows[block, 0]], vectors[rows[block, 1]])
    ranking = np.argsort(-cosines, kind="stable")
    return rows[ranking[cosines[ranking] > least_cosine]]


def _heights(vectors: NDArray[np.float32], count: int, random: np.random.RandomState) -> NDArray[np.float32]:
    """Return each row's height above some random planes."""
    planes = random.standard_normal((TERMS, count)).astype(np.float32)
    # Larger products would wake the BLAS library's threads, which then spin and slow down whatever comes next.
    rows = _MOST_PRODUCTS // planes.size
    return np.concatenate([vectors[start : start + rows] @ planes for start in range(0, len(vectors), rows)])


def _sorted_by_planes(vectors: NDArray[np.float32], random: np.random.RandomState) -> NDArray[np.int64]:
    """Sort rows into about as many buckets as there are rows, and within a bucket along one more direction."""
    heights = _heights(vectors, len(vectors).bit_length(), random).T.copy()
    # Planes through the mean also divide a dataset whose images are all much alike.
    is_above = heights[1:] > heights[1:].mean(axis=1, keepdims=True)
    keys = np.zeros(len(vectors), np.uint32)
    for bits in is_above:
        keys <<= 1
        keys |= bits
    return np.argsort(keys + heights[0].astype(np.float64) / 100)


def _neighbors(order: NDArray[np.int64], signatures: NDArray[np.uint64]) -> NDArray[np.int64]:
    """Return the pairs of nearby rows whose signatures mostly agree, each as one number."""
    pairs = []
    for gap in range(1, _NEIGHBORS + 1):
        positions = np.flatnonzero(np.bitwise_count(signatures[gap:] ^ signatures[:-gap]) <= _MOST_UNLIKE_BITS)
        first = order[positions]
        second = order[positions + gap]
        pairs.append(np.minimum(first, second) * len(order) + np.maximum(first, second))
    return np.concatenate(pairs)
