"""A model's last layer, fitted without gradient descent: a linear discriminant first, and a temperature at the end.

On frozen features, a discriminant is as good after one pass over the images as gradient descent is after many.
The temperature calibrates the probabilities: of the answers given at 80%, four in five are then right.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

MAX_IMAGES = 2_000  # the discriminant is fitted on up to this many, if epochs follow
MAX_IMAGES_ALONE = 10_000  # if no epochs follow; all their features are in memory
SOFTENING = 4  # a discriminant assumes Gaussian classes, and so is far too confident
BINS = 10
_TINY = 1e-37  # about the least probability that float32 holds
_TEMPERATURES = (0.25, 50.0)
_FEWEST = 10  # images needed to fit a temperature. With fewer, one mistake would flatten every answer
_FOLDS = 5
_LEAST_GAIN = np.log(20)  # the held-out labels must become twenty times as likely, which chance seldom brings about
_MOST_VALUES = 1_000_000  # probabilities that a temperature is fitted to, since more would not change it


class Bin(NamedTuple):
    """The answers that were about equally confident."""

    images: int
    confidence: float
    accuracy: float


def set_head(model: Any, features: NDArray, labels: NDArray[np.int32], prior: NDArray) -> NDArray[np.float64]:
    """Fit a pretrained model's last layer, and return its logits. `prior` is how common each class is, in any unit."""
    standardized = model.get_layer("standardized")
    head = model.get_layer("scores")
    features = features.astype(float)
    mean = features.mean(axis=0)
    variance = features.var(axis=0)
    standardized.set_weights([mean, variance])
    shrinkage = min(1, features.shape[1] / (2 * len(features)))  # more images need less of it
    scaled = (features - mean) / np.sqrt(variance + standardized.epsilon)
    kernel, bias = discriminant(scaled, labels, head.units, shrinkage)
    kernel /= SOFTENING
    bias = bias / SOFTENING + np.log(np.maximum(prior, 1e-9))
    head.set_weights([kernel, bias])
    return scaled @ kernel + bias


def scores(logits: NDArray, labels: NDArray[np.int32]) -> dict[str, float]:
    """Return the cross-entropy and the accuracy, as Keras names them."""
    loss = -_log_likelihood(logits, labels) / len(labels)
    return {"loss": loss, "accuracy": float(np.mean(logits.argmax(axis=1) == labels))}


def discriminant(
    features: NDArray[np.float64], labels: NDArray[np.int32], classes: int, shrinkage: float = 1
) -> tuple[NDArray, NDArray]:
    """Return a kernel and a bias for standardized features. `shrinkage` is added to each variance, to steady it."""
    means = np.zeros((classes, features.shape[1]))
    for label in np.unique(labels):
        means[label] = features[labels == label].mean(axis=0)
    residuals = features - means[labels]
    kernel = np.linalg.solve(residuals.T @ residuals / len(residuals) + shrinkage * np.eye(features.shape[1]), means.T)
    return kernel, -0.5 * (means.T * kernel).sum(axis=0)


def reliability(probabilities: NDArray[np.float32], labels: NDArray[np.int32]) -> list[Bin]:
    """Sort the answers into ten equally wide bins of confidence, and return the bins that are not empty."""
    confidence = probabilities.max(axis=1)
    is_right = probabilities.argmax(axis=1) == labels
    bin_indices = np.minimum((confidence * BINS).astype(int), BINS - 1)
    masks = (bin_indices == index for index in np.unique(bin_indices))
    return [Bin(int(mask.sum()), float(confidence[mask].mean()), float(is_right[mask].mean())) for mask in masks]


def calibration_error(bins: list[Bin]) -> float:
    """Return the gap between confidence and accuracy, as a mean that is weighted by each bin's images."""
    images, confidence, accuracy = np.transpose(bins)
    return float(np.average(abs(confidence - accuracy), weights=images))


def temperature_stride(images: int, classes: int) -> int:
    """Return n, such that every nth image is enough to fit a temperature."""
    return math.ceil(images * classes / _MOST_VALUES)


def helpful_temperature(probabilities: NDArray[np.float32], labels: NDArray[np.int32]) -> float:
    """Return the divisor of the logits that calibrates a model, or 1 unless cross-validation shows a clear gain."""
    if len(labels) < _FEWEST:
        return 1.0
    logits = as_logits(probabilities)
    folds = np.arange(len(labels)) % _FOLDS
    gain = 0.0
    for fold in range(_FOLDS):
        is_held = folds == fold
        temperature = _fit_temperature(logits[~is_held], labels[~is_held])
        held = logits[is_held]
        gain += _log_likelihood(held / temperature, labels[is_held]) - _log_likelihood(held, labels[is_held])
    return _fit_temperature(logits, labels) if gain > _LEAST_GAIN else 1.0


def as_logits(probabilities: NDArray) -> NDArray:
    return np.log(np.maximum(probabilities, _TINY))


def softmax(logits: NDArray) -> NDArray:
    powers = np.exp(logits - logits.max(axis=1, keepdims=True))
    return powers / powers.sum(axis=1, keepdims=True)


def _log_likelihood(logits: NDArray, labels: NDArray[np.int32]) -> float:
    return float((logits[np.arange(len(labels)), labels] - np.logaddexp.reduce(logits, axis=1)).sum())


def _fit_temperature(logits: NDArray, labels: NDArray[np.int32]) -> float:
    """Return the divisor of the logits that gives the least cross-entropy."""
    # A few right answers do not prove certainty. So count as if one more image were of its second likeliest class.
    doubt = 1 / (len(labels) + 2)
    runner_up = np.partition(logits, -2, axis=1)[:, -2]
    wanted = (1 - doubt) * logits[np.arange(len(labels)), labels].mean() + doubt * runner_up.mean()
    # The cross-entropy is least where the expected logit equals the true class's logit. The expected logit falls as
    # the temperature rises, so a binary search finds that point.
    low, high = _TEMPERATURES
    for _ in range(16):
        middle = (low * high) ** 0.5
        expected = (softmax(logits / middle) * logits).sum(axis=1).mean()
        if expected > wanted:
            low = middle
        else:
            high = middle
    return round(middle, 3)


def set_temperature(model: Any, temperature: float) -> None:
    """Divide a built-in model's last layer by the temperature, so that its exports are calibrated too."""
    if temperature != 1:
        head = model.get_layer("scores")
        head.set_weights([weights / temperature for weights in head.get_weights()])
