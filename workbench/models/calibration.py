"""Probabilities that mean what they say: of the answers given at 80%, four in five are right."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

BINS = 10
TINY = 1e-37  # about the least probability that float32 holds
_TEMPERATURES = (0.25, 50.0)
_FEWEST = 10  # images. With fewer, one mistake would flatten every answer
_FOLDS = 5
_LEAST_GAIN = np.log(20)  # the held-out labels must become twenty times as likely, which chance seldom brings about
_MOST_VALUES = 1_000_000  # one number is fitted, and more probabilities would not move it


class Bin(NamedTuple):
    """The answers that were about equally confident."""

    images: int
    confidence: float
    accuracy: float


def reliability(probabilities: NDArray[np.float32], labels: NDArray[np.int32]) -> list[Bin]:
    """Those of ten equally wide bins that hold an answer."""
    confidence, is_right = probabilities.max(axis=1), probabilities.argmax(axis=1) == labels
    places = np.minimum((confidence * BINS).astype(int), BINS - 1)
    members = (places == place for place in np.unique(places))
    return [Bin(int(one.sum()), float(confidence[one].mean()), float(is_right[one].mean())) for one in members]


def calibration_error(bins: list[Bin]) -> float:
    return sum(one.images * abs(one.confidence - one.accuracy) for one in bins) / sum(one.images for one in bins)


def stride(images: int, classes: int) -> int:
    """Every so many images are enough to fit a temperature."""
    return -(-images * classes // _MOST_VALUES)


def helpful_temperature(probabilities: NDArray[np.float32], labels: NDArray[np.int32]) -> float:
    """Return the divisor of the logits that calibrates a model, or 1 unless cross-validation shows a clear gain."""
    if len(labels) < _FEWEST:
        return 1.0
    logits = np.log(np.maximum(probabilities, TINY))
    folds = np.arange(len(labels)) % _FOLDS
    gain = 0.0
    for fold in range(_FOLDS):
        is_held = folds == fold
        temperature = _fit_temperature(logits[~is_held], labels[~is_held])
        held = logits[is_held]
        gain += _log_likelihood(held / temperature, labels[is_held]) - _log_likelihood(held, labels[is_held])
    return _fit_temperature(logits, labels) if gain > _LEAST_GAIN else 1.0


def _log_likelihood(logits: NDArray, labels: NDArray[np.int32]) -> float:
    shifted = logits - logits.max(axis=1, keepdims=True)
    return float((shifted[np.arange(len(labels)), labels] - np.log(np.exp(shifted).sum(axis=1))).sum())


def _fit_temperature(logits: NDArray, labels: NDArray[np.int32]) -> float:
    """Return the divisor of the logits that gives the least cross-entropy."""
    # As if one more image had been taken for the runner-up. A few right answers do not prove certainty.
    doubt, runner_up = 1 / (len(labels) + 2), np.partition(logits, -2, axis=1)[:, -2]
    wanted = (1 - doubt) * logits[np.arange(len(labels)), labels].mean() + doubt * runner_up.mean()
    # At the least cross-entropy, the expected logit equals the true class's. It falls as the temperature rises.
    low, high = _TEMPERATURES
    for _ in range(16):
        middle = (low * high) ** 0.5
        weights = np.exp((logits - logits.max(axis=1, keepdims=True)) / middle)
        expected = ((weights * logits).sum(axis=1) / weights.sum(axis=1)).mean()
        low, high = (middle, high) if expected > wanted else (low, middle)
    return round(middle, 3)


def set_temperature(model: Any, temperature: float) -> None:
    """In a built-in model's last layer, so that whatever runs or exports it is calibrated."""
    if temperature != 1:
        head = model.get_layer("scores")
        head.set_weights([weights / temperature for weights in head.get_weights()])
