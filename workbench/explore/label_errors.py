"""Which labels are probably wrong, judged from the embeddings of all the images."""

import numpy as np
from numpy.typing import NDArray

from workbench._util.progress import PATIENCE, Watcher, stage
from workbench._util.threads import chunks
from workbench.explore.neighbors import BLOCK, Neighbors, Rows, landmarks, nearest
from workbench.models import head

_ROUNDS = 4  # each fits the classifier again, on the labels as they are then believed to be
_SHARPNESS = 2.0  # of the kernel
_RIDGE = 0.15
_STEPS = 8  # of expectation maximization, in each round
_LEAST_NOISE = 0.01
_PRIOR = 100  # pseudo-counts added to each class, spread evenly, so that a few mistakes do not look like a pattern
_NEAR_COPY = 0.8  # a neighbor is a near copy within this share of the distance to the farthest neighbor
_INDEPENDENT = 0.05  # if more than this share of near copies differ in label, they were labelled independently
_SCALES = np.geomspace(1, 60, 24)  # the factors that are tried for turning scores into logits


def true_class_beliefs(points: Rows, labels: NDArray[np.intp], progress: Watcher) -> Rows:
    """Return the probability of each class being each image's true one. `labels` count from 0, with none missing.

    A kernel ridge classifier scores each image without having seen it or its copies. Expectation maximization then
    finds how sure those scores are, and how often each class is labelled as each other. So a clean dataset needs
    more evidence than a noisy one.
    """
    near = nearest(points, progress)
    with stage(progress, "Checking the labels", _ROUNDS, delay=PATIENCE) as advance:
        classifier = _LeaveOutRidge(points, near.positions, _dependent_neighbors(near, labels))
        one_hot = np.eye(labels.max() + 1, dtype=np.float32)[labels]
        beliefs = one_hot
        label_given_class = _even_errors(one_hot.shape[1], 0.1)
        sample = landmarks(len(labels))
        for _ in range(_ROUNDS):
            scores = classifier.scores(beliefs)
            scale, label_given_class = _fit_noise(scores[sample], one_hot[sample], label_given_class)
            beliefs = _posterior(scores * scale, label_given_class.T[labels])
            advance()
    return beliefs


def _dependent_neighbors(near: Neighbors, labels: NDArray[np.intp]) -> NDArray[np.bool_]:
    """Tell which neighbors only repeat an image's label, as its copies do, and so cannot confirm it."""
    is_copy = near.distances < _NEAR_COPY * near.distances[:, -1:]
    agrees = labels[near.positions] == labels[:, None]
    if (is_copy & ~agrees).sum() > _INDEPENDENT * is_copy.sum():
        return np.zeros_like(is_copy)
    # If look-alikes make up half of their class, nothing else could confirm them.
    is_minority = 2 * (is_copy & agrees).sum(axis=1) < np.bincount(labels)[labels]
    return is_copy & is_minority[:, None]


def _fit_noise(scores: Rows, one_hot: Rows, label_given_class: Rows) -> tuple[float, Rows]:
    """Fit the factor that turns scores into logits, and the chance of each label for each true class."""
    for _ in range(_STEPS):
        chances = one_hot @ label_given_class.T
        likelihoods = [_likelihood(scores * scale, chances) for scale in _SCALES]
        scale = float(_SCALES[np.argmax(likelihoods)])
        counts = _posterior(scores * scale, chances).T @ one_hot
        error_rate = max(_LEAST_NOISE, 1 - counts.trace() / len(one_hot))
        counts += _PRIOR * _even_errors(len(counts), error_rate)
        label_given_class = counts / counts.sum(axis=1, keepdims=True)
    return scale, label_given_class


def _posterior(logits: Rows, chances: Rows) -> Rows:
    """Weigh the classifier's probabilities by `chances`: how likely each true class makes an image's label."""
    joint = head.softmax(logits) * chances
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
        blocks = chunks(len(points), BLOCK)
        for block in blocks:
            self._features[block] = kernel(points[block]) @ whitening
        # Rotate and scale the features so that `features @ features.T` is the fit's hat matrix.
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
        """Predict each row's targets as a fit would that had seen neither the row nor its copies."""
        centered = targets - targets.mean(axis=0)
        residuals = centered - self._features @ (self._features.T @ centered)
        return targets - sum(
            weights[:, None] * residuals[rows] for rows, weights in zip(self._sets.T, self._weights.T, strict=True)
        )


def _even_errors(classes: int, rate: float) -> Rows:
    """Return the chance of each label for each true class, if all mistakes are equally likely."""
    return np.where(np.eye(classes), 1 - rate, rate / (classes - 1)).astype(np.float32)


def _likelihood(logits: Rows, chances: Rows) -> float:
    return float(np.log((head.softmax(logits) * chances).sum(axis=1)).sum())
