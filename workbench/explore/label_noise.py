"""Which labels are wrong: what the other images say of each one, weighed against how often labels err.

A kernel ridge classifier scores each image without having seen it or its copies. Expectation maximization then finds
how sure those scores are, and how often each class is given for each other. So a clean dataset needs more evidence than
a noisy one.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from workbench._util.threads import chunks
from workbench.explore.neighbors import Neighbors, Rows, landmarks, near_copies

ROUNDS = 4  # each fits the classifier again, on the labels as they are then believed to be
_SHARPNESS, _RIDGE = 2.0, 0.15  # of the kernel and of the fit
_STEPS = 8  # of expectation maximization, in each round
_LEAST_NOISE = 0.01
_PRIOR = 100  # images in each class that are taken to err evenly, so that a few do not make a pattern
_INDEPENDENT = 0.05  # if more near copies than this differ in label, each was labelled by itself
_TEMPERATURES = np.geomspace(1, 60, 24)


def beliefs(points: Rows, labels: NDArray[np.intp], near: Neighbors, advance: Callable[[], None]) -> Rows:
    """The probability of each class being an image's true one. `labels` count from 0, with none missing."""
    held_out = _HeldOut(points, near.positions, _echoes(near, labels))
    given = np.eye(labels.max() + 1, dtype=np.float32)[labels]
    believed, errors = given, _even_errors(given.shape[1], 0.1)
    sample = landmarks(len(labels))
    for _ in range(ROUNDS):
        scores = held_out.scores(believed)
        temperature, errors = _fitted(scores[sample], given[sample], errors)
        believed = _posterior(scores * temperature, errors.T[labels])
        advance()
    return believed


def _echoes(near: Neighbors, labels: NDArray[np.intp]) -> NDArray[np.bool_]:
    """Which neighbours only repeat an image's label, as its copies do, and so cannot confirm it."""
    is_copy, agrees = near_copies(near), labels[near.positions] == labels[:, None]
    if (is_copy & ~agrees).sum() > _INDEPENDENT * is_copy.sum():
        return np.zeros_like(is_copy)
    # A small class of look-alikes has nobody else to speak for it.
    return is_copy & (2 * (is_copy & agrees).sum(axis=1) < np.bincount(labels)[labels])[:, None]


def _fitted(scores: Rows, given: Rows, errors: Rows) -> tuple[float, Rows]:
    """What the scores must be multiplied by to be logits, and the chance of each label for each true class."""
    for _ in range(_STEPS):
        chances = given @ errors.T
        temperature = float(_TEMPERATURES[np.argmax([_likelihood(scores * one, chances) for one in _TEMPERATURES])])
        counts = _posterior(scores * temperature, chances).T @ given
        counts += _PRIOR * _even_errors(len(counts), max(_LEAST_NOISE, 1 - counts.trace() / len(given)))
        errors = counts / counts.sum(axis=1, keepdims=True)
    return temperature, errors


def _posterior(logits: Rows, chances: Rows) -> Rows:
    joint = _softmax(logits) * chances
    return joint / joint.sum(axis=1, keepdims=True)


class _HeldOut:
    """Ridge regression on a Gaussian kernel's features (Nyström's), with each row and its echoes held out."""

    def __init__(self, points: Rows, neighbors: NDArray[np.intp], is_echo: NDArray[np.bool_]) -> None:
        chosen = points[landmarks(len(points))]

        def kernel(rows: Rows) -> Rows:
            return np.exp(_SHARPNESS * (rows @ chosen.T - 1))

        values, axes = np.linalg.eigh(kernel(chosen).astype(float))
        is_real = values > 1e-5 * values.max()
        whitening = (axes[:, is_real] / np.sqrt(values[is_real])).astype(np.float32)
        self._features = np.zeros((len(points), whitening.shape[1]), np.float32)
        blocks = [slice(at, at + 2_000) for at in range(0, len(points), 2_000)]
        for block in blocks:
            self._features[block] = kernel(points[block]) @ whitening
        # Turned and scaled so that `features @ features.T` is the fit's hat matrix.
        values, axes = np.linalg.eigh((self._features.T @ self._features).astype(float))
        turn = (axes / np.sqrt(np.maximum(values, 0) + _RIDGE)).astype(np.float32)
        for block in blocks:
            self._features[block] = self._features[block] @ turn
        # Leaving a set of rows out turns their residuals r into (I - H)⁻¹ r, where H is their block of the hat matrix.
        self._sets = np.column_stack([np.arange(len(points)), neighbors])
        self._weights = np.zeros(self._sets.shape, np.float32)
        is_out = np.column_stack([np.ones(len(points), bool), is_echo])
        for rows in chunks(len(points), 256):
            own = self._features[self._sets[rows]] * is_out[rows, :, None]
            self._weights[rows] = np.linalg.inv(np.eye(own.shape[1]) - own @ own.swapaxes(1, 2))[:, 0]

    def scores(self, targets: Rows) -> Rows:
        centered = targets - targets.mean(axis=0)
        residuals = centered - self._features @ (self._features.T @ centered)
        return targets - sum(
            weights[:, None] * residuals[rows] for rows, weights in zip(self._sets.T, self._weights.T, strict=True)
        )


def _even_errors(classes: int, rate: float) -> Rows:
    """For each true class, the chance of each label."""
    return np.where(np.eye(classes), 1 - rate, rate / (classes - 1)).astype(np.float32)


def _likelihood(logits: Rows, chances: Rows) -> float:
    return float(np.log((_softmax(logits) * chances).sum(axis=1)).sum())


def _softmax(logits: Rows) -> Rows:
    powers = np.exp(logits - logits.max(axis=1, keepdims=True))
    return powers / powers.sum(axis=1, keepdims=True)
