"""DisjointSets: positions that are joined in pairs, and the sets that this makes."""

from collections import defaultdict

import numpy as np
from numpy.typing import NDArray


class DisjointSets:
    """Each of `count` positions starts in a set of its own. Only those that are joined take time or memory."""

    def __init__(self, count: int) -> None:
        self._count = count
        self._parents: dict[int, int] = {}

    def root(self, position: int) -> int:
        """Return the lowest position in the same set."""
        path = []
        while position in self._parents:
            path.append(position)
            position = self._parents[position]
        for member in path:
            self._parents[member] = position
        return position

    def join(self, first: int, second: int) -> None:
        low, high = sorted((self.root(first), self.root(second)))
        if low != high:
            self._parents[high] = low

    def join_equal(self, labels: NDArray) -> None:
        """Join the positions that have the same label."""
        for first, *others in repeated_positions(labels):
            for other in others:
                self.join(first, other)

    def labels(self) -> NDArray[np.int64]:
        """Return each position's root."""
        roots = np.arange(self._count, dtype=np.int64)
        joined = list(self._parents)
        roots[joined] = [self.root(position) for position in joined]
        return roots


def repeated_positions(labels: NDArray) -> list[list[int]]:
    """Return the positions of each label that occurs more than once, in the order of first occurrence."""
    _, kinds, counts = np.unique(labels, return_inverse=True, return_counts=True)
    repeated = np.flatnonzero(counts[kinds] > 1)
    positions = defaultdict(list)
    for position, kind in zip(repeated.tolist(), kinds[repeated].tolist(), strict=True):
        positions[kind].append(position)
    return list(positions.values())
