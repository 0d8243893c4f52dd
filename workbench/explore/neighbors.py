"""The geometry of embeddings: nearest neighbors, outliers, a map, and wrong labels. Memory is linear in the count."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from workbench._util.progress import PATIENCE, Watcher, stage
from workbench._util.threads import chunks
from workbench.errors import import_extra

Rows = NDArray[np.float32]

DIMENSIONS = 256
NEIGHBORS = 10
LANDMARKS = 2_500  # that a model is fitted on, where there are more rows
OUTLYING = 3  # deviations past the typical distance
_NEAR_COPY = 0.8  # of the distance to the last neighbor
_BLOCK = 2_000  # rows


class Neighbors(NamedTuple):
    """A row for each point, with the nearest first."""

    positions: NDArray[np.intp]
    similarities: Rows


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
    blocks = chunks(len(vectors), _BLOCK)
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
    distances = _distances(near)[:, -1]
    typical = np.median(distances)
    return (distances - typical) / max(1.48 * float(np.median(np.abs(distances - typical))), 0.01)


def layout(points: Rows, progress: Watcher) -> Rows:
    """Give each point an x and a y from 0 to 1: by t-SNE for the landmarks, and else among its nearest landmarks."""
    manifold = import_extra("sklearn.manifold", "explore", "The map")
    chosen = landmarks(len(points))
    known = _unit_length(points[chosen, :64])
    with stage(progress, "Drawing the map", len(points), delay=PATIENCE) as advance:
        if len(np.unique(known, axis=0)) < 5:
            fixed = np.pad(known, ((0, 0), (0, 2)))[:, :2]
        else:
            tsne = manifold.TSNE(perplexity=min(30, len(known) / 4), max_iter=500, angle=0.8, random_state=0)
            fixed = tsne.fit_transform(known)
        coordinates = np.zeros((len(points), 2), np.float32)
        for block in chunks(len(points), _BLOCK):
            around = fixed[_best(points[block, :64] @ known.T, min(5, len(known)))[0]]
            # Those of the five that lie in another cluster must not pull the point into the gap.
            gaps = np.linalg.norm(around - np.median(around, axis=1, keepdims=True), axis=2, keepdims=True)
            weights = np.random.RandomState(block.start).exponential(size=gaps.shape) / (1 + gaps**2)
            coordinates[block] = (around * weights).sum(axis=1) / weights.sum(axis=1)
            advance(len(block))
    coordinates[chosen] = fixed
    return (coordinates - coordinates.min(axis=0)) / np.maximum(np.ptp(coordinates, axis=0), 1e-6)


def _principal_axes(rows: Rows) -> Rows:
    if len(rows) > rows.shape[1]:  # then the covariance is the smaller matrix, and three times as quick
        return np.linalg.svd(rows.T @ rows, hermitian=True)[2]
    return np.linalg.svd(rows, full_matrices=False)[2]


def _unit_length(rows: Rows) -> Rows:
    return rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-6)


def _distances(near: Neighbors) -> Rows:
    return np.sqrt(np.maximum(0, 2 - 2 * near.similarities))


def _best(similarities: Rows, count: int) -> tuple[NDArray[np.intp], Rows]:
    """Return the columns and the values of each row's `count` highest similarities, the highest first."""
    top = np.argpartition(similarities, -count, axis=1)[:, similarities.shape[1] - count :]
    top = np.take_along_axis(top, np.argsort(-np.take_along_axis(similarities, top, 1), axis=1, kind="stable"), 1)
    return top, np.take_along_axis(similarities, top, 1)


# Wrong labels

_ROUNDS = 4  # each fits the classifier again, on the labels as they are then believed to be
_SHARPNESS = 2.0  # of the kernel
_RIDGE = 0.15
_STEPS = 8  # of expectation maximization, in each round
_LEAST_NOISE = 0.01
_PRIOR = 100  # images in each class that are taken to err evenly, so that a few do not make a pattern
_INDEPENDENT = 0.05  # if more near copies than this differ in label, each was labelled by itself
_SCALES = np.geomspace(1, 60, 24)


def true_class_beliefs(points: Rows, labels: NDArray[np.intp], progress: Watcher) -> Rows:
    """Return the probability of each class being each image's true one. `labels` count from 0, with none missing.

    A kernel ridge classifier scores each image without having seen it or its copies. Expectation maximization then
    finds how sure those scores are, and how often each class is labelled as each other. So a clean dataset needs
    more evidence than a noisy one.
    """
    near = nearest(points, progress)
    with stage(progress, "Checking the labels", _ROUNDS, delay=PATIENCE) as advance:
        classifier = _LeaveOutRidge(points, near.positions, _dependent_neighbors(near, labels))
        beliefs = one_hot = np.eye(labels.max() + 1, dtype=np.float32)[labels]
        errors = _even_errors(one_hot.shape[1], 0.1)
        sample = landmarks(len(labels))
        for _ in range(_ROUNDS):
            scores = classifier.scores(beliefs)
            scale, errors = _fit_noise(scores[sample], one_hot[sample], errors)
            beliefs = _posterior(scores * scale, errors.T[labels])
            advance()
    return beliefs


def _dependent_neighbors(near: Neighbors, labels: NDArray[np.intp]) -> NDArray[np.bool_]:
    """Tell which neighbors only repeat an image's label, as its copies do, and so cannot confirm it."""
    distances = _distances(near)
    is_copy = distances < _NEAR_COPY * distances[:, -1:]
    agrees = labels[near.positions] == labels[:, None]
    if (is_copy & ~agrees).sum() > _INDEPENDENT * is_copy.sum():
        return np.zeros_like(is_copy)
    # If look-alikes make up half of their class, nothing else could confirm them.
    is_minority = 2 * (is_copy & agrees).sum(axis=1) < np.bincount(labels)[labels]
    return is_copy & is_minority[:, None]


def _fit_noise(scores: Rows, one_hot: Rows, errors: Rows) -> tuple[float, Rows]:
    """Fit the factor that turns scores into logits, and the chance of each label for each true class."""
    for _ in range(_STEPS):
        chances = one_hot @ errors.T
        likelihoods = [_likelihood(scores * scale, chances) for scale in _SCALES]
        scale = float(_SCALES[np.argmax(likelihoods)])
        counts = _posterior(scores * scale, chances).T @ one_hot
        counts += _PRIOR * _even_errors(len(counts), max(_LEAST_NOISE, 1 - counts.trace() / len(one_hot)))
        errors = counts / counts.sum(axis=1, keepdims=True)
    return scale, errors


def _posterior(logits: Rows, chances: Rows) -> Rows:
    joint = _softmax(logits) * chances
    return joint / joint.sum(axis=1, keepdims=True)


class _LeaveOutRidge:
    """Ridge regression on a Gaussian kernel's features (Nyström's), which leaves out each row and its copies."""

    def __init__(self, points: Rows, neighbors: NDArray[np.intp], is_dependent: NDArray[np.bool_]) -> None:
        chosen = points[landmarks(len(points))]

        def kernel(rows: Rows) -> Rows:
            return np.exp(_SHARPNESS * (rows @ chosen.T - 1))

        values, axes = np.linalg.eigh(kernel(chosen).astype(float))
        is_real = values > 1e-5 * values.max()
        whitening = (axes[:, is_real] / np.sqrt(values[is_real])).astype(np.float32)
        self._features = np.zeros((len(points), whitening.shape[1]), np.float32)
        blocks = chunks(len(points), _BLOCK)
        for block in blocks:
            self._features[block] = kernel(points[block]) @ whitening
        # Rotated and scaled so that `features @ features.T` is the fit's hat matrix.
        values, axes = np.linalg.eigh((self._features.T @ self._features).astype(float))
        rotation = (axes / np.sqrt(np.maximum(values, 0) + _RIDGE)).astype(np.float32)
        for block in blocks:
            self._features[block] = self._features[block] @ rotation
        # Leaving a set of rows out turns their residuals r into (I - H)⁻¹ r, where H is their block of the hat matrix.
        self._sets = np.column_stack([np.arange(len(points)), neighbors])
        self._weights = np.zeros(self._sets.shape, np.float32)
        is_out = np.column_stack([np.ones(len(points), bool), is_dependent])
        for rows in chunks(len(points), 256):
            left_out = self._features[self._sets[rows]] * is_out[rows, :, None]
            self._weights[rows] = np.linalg.inv(np.eye(left_out.shape[1]) - left_out @ left_out.swapaxes(1, 2))[:, 0]

    def scores(self, targets: Rows) -> Rows:
        centered = targets - targets.mean(axis=0)
        residuals = centered - self._features @ (self._features.T @ centered)
        return targets - sum(
            weights[:, None] * residuals[rows] for rows, weights in zip(self._sets.T, self._weights.T, strict=True)
        )


def _even_errors(classes: int, rate: float) -> Rows:
    """Return the chance of each label for each true class, if all mistakes are equally likely."""
    return np.where(np.eye(classes), 1 - rate, rate / (classes - 1)).astype(np.float32)


def _likelihood(logits: Rows, chances: Rows) -> float:
    return float(np.log((_softmax(logits) * chances).sum(axis=1)).sum())


def _softmax(logits: Rows) -> Rows:
    powers = np.exp(logits - logits.max(axis=1, keepdims=True))
    return powers / powers.sum(axis=1, keepdims=True)
