"""The geometry of embeddings: nearest neighbors, outliers and a map. Memory grows linearly with the count."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from workbench._util.progress import PATIENCE, Watcher, stage
from workbench._util.threads import chunks
from workbench.errors import import_extra

Rows = NDArray[np.float32]

DIMENSIONS = 256
NEIGHBORS = 10
LANDMARKS = 2_500  # the most rows that a model is fitted on
OUTLYING = 3  # deviations past the typical distance
BLOCK = 2_000  # rows


class Neighbors(NamedTuple):
    """A row for each point, with the nearest first."""

    positions: NDArray[np.intp]
    similarities: Rows

    @property
    def distances(self) -> Rows:
        return np.sqrt(np.maximum(0, 2 - 2 * self.similarities))


def landmarks(count: int) -> NDArray[np.intp]:
    """Pick up to LANDMARKS of that many rows, always the same ones."""
    return np.sort(np.random.RandomState(0).permutation(count)[:LANDMARKS])


def directions(vectors: Rows, *, centered: bool) -> Rows:
    """Return rows whose dot products are the cosines between standardized vectors, the widest dimensions first.

    Centering sets the classes further apart, but it also hides an image in which the model sees little.
    """
    sample = vectors[landmarks(len(vectors))]
    mean = sample.mean(axis=0) if centered else 0
    spread = np.sqrt(sample.var(axis=0) + 1e-3)

    axes = _principal_axes(_unit_length((sample - mean) / spread))[:DIMENSIONS]
    blocks = chunks(len(vectors), BLOCK)
    return np.concatenate([_unit_length((vectors[block] - mean) / spread) @ axes.T for block in blocks])


def nearest(points: Rows, progress: Watcher) -> Neighbors:
    count = min(NEIGHBORS, len(points) - 1)
    near = Neighbors(np.zeros((len(points), count), np.intp), np.zeros((len(points), count), np.float32))
    with stage(progress, "Finding neighbors", len(points), delay=PATIENCE) as advance:
        for block in chunks(len(points), 256):
            similarities = points[block] @ points.T
            similarities[range(len(block)), block] = -np.inf
            near.positions[block], near.similarities[block] = _best(similarities, count)
            advance(len(block))
    return near


def isolation(near: Neighbors) -> Rows:
    """Measure how far each point is from its farthest neighbor, in deviations past the typical distance."""
    distances = near.distances[:, -1]
    excess = distances - np.median(distances)
    deviation = 1.48 * float(np.median(np.abs(excess)))  # an estimate that outliers do not move
    return excess / max(deviation, 0.01)


def layout(points: Rows, progress: Watcher) -> Rows:
    """Give each point an x and a y from 0 to 1. t-SNE arranges the landmarks, and the rest go among their nearest."""
    manifold = import_extra("sklearn.manifold", "explore", "The map")
    chosen = landmarks(len(points))
    landmark_points = _unit_length(points[chosen, :64])
    with stage(progress, "Drawing the map", len(points), delay=PATIENCE) as advance:
        if len(np.unique(landmark_points, axis=0)) < 5:  # too few for t-SNE, so take the first two dimensions
            landmark_positions = np.pad(landmark_points, ((0, 0), (0, 2)))[:, :2]
        else:
            tsne = manifold.TSNE(perplexity=min(30, len(landmark_points) / 4), max_iter=500, angle=0.8, random_state=0)
            landmark_positions = tsne.fit_transform(landmark_points)
        coordinates = np.zeros((len(points), 2), np.float32)
        for block in chunks(len(points), BLOCK):
            nearby = landmark_positions[
                _best(points[block, :64] @ landmark_points.T, min(5, len(landmark_points))).positions
            ]
            # Those of the five that lie in another cluster must not pull the point into the gap.
            gaps = np.linalg.norm(nearby - np.median(nearby, axis=1, keepdims=True), axis=2, keepdims=True)
            weights = np.random.RandomState(block.start).exponential(size=gaps.shape) / (1 + gaps**2)
            coordinates[block] = (nearby * weights).sum(axis=1) / weights.sum(axis=1)
            advance(len(block))
    coordinates[chosen] = landmark_positions
    return (coordinates - coordinates.min(axis=0)) / np.maximum(np.ptp(coordinates, axis=0), 1e-6)


def _principal_axes(rows: Rows) -> Rows:
    if len(rows) > rows.shape[1]:  # then the covariance is the smaller matrix, and three times as quick
        return np.linalg.svd(rows.T @ rows, hermitian=True)[2]
    return np.linalg.svd(rows, full_matrices=False)[2]


def _unit_length(rows: Rows) -> Rows:
    return rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-6)


def _best(similarities: Rows, count: int) -> Neighbors:
    """Find each row's `count` highest similarities."""
    columns = np.argpartition(similarities, -count, axis=1)[:, similarities.shape[1] - count :]
    values = np.take_along_axis(similarities, columns, 1)
    order = np.argsort(-values, axis=1, kind="stable")
    return Neighbors(np.take_along_axis(columns, order, 1), np.take_along_axis(values, order, 1))
