"""The geometry of embeddings: who is near whom, who is near nobody, and a map. Memory is linear in the count."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from workbench._util.progress import PATIENCE, Watcher, stage
from workbench._util.threads import chunks

Rows = NDArray[np.float32]

DIMENSIONS = 256
NEIGHBORS = 10
LANDMARKS = 2_500  # that a model is fitted on, where there are more rows
OUTLYING = 3  # deviations past the typical distance
_NEAR_COPY = 0.8  # of the distance to the last neighbour
_BLOCK = 2_000  # rows


class Neighbors(NamedTuple):
    """A row for each point, with the nearest first."""

    positions: NDArray[np.intp]
    similarities: Rows


def landmarks(count: int) -> NDArray[np.intp]:
    return np.sort(np.random.RandomState(0).permutation(count)[:LANDMARKS])


def directions(vectors: Rows, *, centered: bool) -> Rows:
    """Rows whose dot products are the cosines between standardized vectors, the widest dimensions first.

    Centering sets the classes further apart, but it also hides an image in which the model sees little.
    """
    sample = vectors[landmarks(len(vectors))]
    mean, spread = sample.mean(axis=0) if centered else 0, np.sqrt(sample.var(axis=0) + 1e-3)

    def unit(rows: Rows) -> Rows:
        rows = (rows - mean) / spread
        return rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-6)

    axes = np.linalg.svd(unit(sample), full_matrices=False)[2][:DIMENSIONS]
    return np.concatenate([unit(vectors[at : at + _BLOCK]) @ axes.T for at in range(0, len(vectors), _BLOCK)])


def nearest(points: Rows, progress: Watcher) -> Neighbors:
    count = min(NEIGHBORS, len(points) - 1)
    found = Neighbors(np.zeros((len(points), count), np.intp), np.zeros((len(points), count), np.float32))
    with stage(progress, "Finding neighbours", len(points), delay=PATIENCE) as advance:
        for block in chunks(len(points), 256):
            similarities = points[block] @ points.T
            similarities[range(len(block)), block] = -np.inf
            found.positions[block], found.similarities[block] = _best(similarities, count)
            advance(len(block))
    return found


def near_copies(near: Neighbors) -> NDArray[np.bool_]:
    """Which neighbours are far closer than the last one, as a copy or another shot of the same subject is."""
    distances = _distances(near)
    return distances < _NEAR_COPY * distances[:, -1:]


def isolation(near: Neighbors) -> Rows:
    """How far each point is from its farthest neighbour, in deviations past the typical point's distance."""
    distances = _distances(near)[:, -1]
    typical = np.median(distances)
    return (distances - typical) / max(1.48 * float(np.median(np.abs(distances - typical))), 0.01)


def layout(points: Rows, progress: Watcher) -> Rows:
    """Two coordinates from 0 to 1: t-SNE of the landmarks, and each other point among the landmarks nearest to it."""
    from sklearn.manifold import TSNE

    chosen = landmarks(len(points))
    known = points[chosen, :64]
    known = known / np.maximum(np.linalg.norm(known, axis=1, keepdims=True), 1e-6)
    with stage(progress, "Drawing the map", len(points), delay=PATIENCE) as advance:
        if len(np.unique(known, axis=0)) < 5:
            fixed = np.pad(known, ((0, 0), (0, 2)))[:, :2]
        else:
            fixed = TSNE(perplexity=min(30, len(known) / 4), max_iter=500, random_state=0).fit_transform(known)
        places = np.zeros((len(points), 2), np.float32)
        for block in chunks(len(points), _BLOCK):
            around = fixed[_best(points[block, :64] @ known.T, min(5, len(known)))[0]]
            # Those of the five that lie in another cluster must not pull the point into the gap.
            gaps = np.linalg.norm(around - np.median(around, axis=1, keepdims=True), axis=2, keepdims=True)
            weights = np.random.RandomState(block.start).exponential(size=gaps.shape) / (1 + gaps**2)
            places[block] = (around * weights).sum(axis=1) / weights.sum(axis=1)
            advance(len(block))
    places[chosen] = fixed
    return (places - places.min(axis=0)) / np.maximum(np.ptp(places, axis=0), 1e-6)


def _distances(near: Neighbors) -> Rows:
    return np.sqrt(np.maximum(0, 2 - 2 * near.similarities))


def _best(similarities: Rows, count: int) -> tuple[NDArray[np.intp], Rows]:
    top = np.argpartition(similarities, -count, axis=1)[:, similarities.shape[1] - count :]
    top = np.take_along_axis(top, np.argsort(-np.take_along_axis(similarities, top, 1), axis=1, kind="stable"), 1)
    return top, np.take_along_axis(similarities, top, 1)
