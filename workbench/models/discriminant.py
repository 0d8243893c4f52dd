"""A head start for a pretrained model: its last layer, solved for instead of learned.

On frozen features a linear discriminant is as good after one look at each image as gradient descent is after many,
and on a CPU each look is dear.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

MAX_IMAGES = 2_000
SOFTENING = 4  # a discriminant takes classes for Gaussians, and so is far too sure of itself


def sample(labels: NDArray[np.int32], seed: int, count: int = MAX_IMAGES) -> NDArray[np.intp]:
    """The positions of the images to solve on."""
    return np.sort(_in_turns(labels, seed)[:count])


def set_head(model: Any, features: NDArray, labels: NDArray[np.int32], prior: NDArray) -> None:
    """`prior` is how common each class is, in any unit."""
    standardized, head, features = model.get_layer("standardized"), model.get_layer("scores"), features.astype(float)
    mean, variance = features.mean(axis=0), features.var(axis=0)
    standardized.set_weights([mean, variance])
    shrinkage = min(1, features.shape[1] / (2 * len(features)))  # the more images to a feature, the less is needed
    scaled = (features - mean) / np.sqrt(variance + standardized.epsilon)
    kernel, bias = discriminant(scaled, labels, head.units, shrinkage)
    head.set_weights([kernel / SOFTENING, bias / SOFTENING + np.log(np.maximum(prior, 1e-9))])


def discriminant(
    features: NDArray[np.float64], labels: NDArray[np.int32], classes: int, shrinkage: float = 1
) -> tuple[NDArray, NDArray]:
    """Kernel and bias for standardized features. With few images, adding `shrinkage` to each variance steadies it."""
    means = np.zeros((classes, features.shape[1]))
    for label in np.unique(labels):
        means[label] = features[labels == label].mean(axis=0)
    spread = features - means[labels]
    kernel = np.linalg.solve(spread.T @ spread / len(spread) + shrinkage * np.eye(features.shape[1]), means.T)
    return kernel, -0.5 * (means.T * kernel).sum(axis=0)


def _in_turns(labels: NDArray[np.int32], seed: int) -> NDArray[np.intp]:
    """Positions in an order in which the classes take turns, so that any beginning holds the rare ones."""
    shuffled = np.random.default_rng(seed).permutation(len(labels))
    grouped = shuffled[np.argsort(labels[shuffled], kind="stable")]
    turn = np.arange(len(labels)) - np.searchsorted(labels[grouped], labels[grouped])
    return grouped[np.argsort(turn, kind="stable")]
