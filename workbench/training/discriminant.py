"""A head start for a pretrained model: its last layer, solved for instead of learned.

On frozen features a linear discriminant is as good after one look at each image as gradient descent is after many,
and on a CPU each look is dear.
"""

import numpy as np
from numpy.typing import NDArray

from workbench.augment.recipe import Recipe
from workbench.backend import keras
from workbench.batches import Feed
from workbench.progress import Watcher, stage
from workbench.records.reader import Records
from workbench.training.epochs import explained
from workbench.training.options import Options
from workbench.training.prediction import outputs

MAX_PICTURES = 2_000
SOFTENING = 4  # a discriminant takes classes for Gaussians, and so is far too sure of itself


def start_head(model: keras.Model, records: Records, recipe: Recipe, options: Options, progress: Watcher) -> None:
    """Set the layers "standardized" and "scores" from the features of up to `MAX_PICTURES` records."""
    standardized, scores = model.get_layer("standardized"), model.get_layer("scores")
    labels = records._class_indices()
    chosen = _in_turns(labels, options.seed)[:MAX_PICTURES]
    sample = records.select(records.indices[np.sort(chosen)])
    feed = Feed(sample, recipe.for_evaluation(), options.batch_size, None)
    extractor, batches = keras.Model(model.input, standardized.input), []
    with stage(progress, "Fitting the last layer", len(sample)) as advance, explained(options, feed):
        for images, _ in feed.dataset():
            batches.append(outputs(extractor, images).astype(np.float64))
            advance(len(images))
    features = np.concatenate(batches)
    mean, variance = features.mean(axis=0), features.var(axis=0)
    standardized.set_weights([mean, variance])
    kernel, bias = discriminant(
        (features - mean) / np.sqrt(variance + standardized.epsilon), sample._class_indices(), scores.units
    )
    counts = np.bincount(labels, minlength=scores.units)
    prior = np.log(np.maximum(counts > 0 if options.balance_classes else counts, 1e-9))
    scores.set_weights([kernel / SOFTENING, bias / SOFTENING + prior])


def discriminant(features: NDArray[np.float64], labels: NDArray[np.int32], classes: int) -> tuple[NDArray, NDArray]:
    """Kernel and bias for standardized features. Adding the identity keeps it valid with few images."""
    means = np.zeros((classes, features.shape[1]))
    for label in np.unique(labels):
        means[label] = features[labels == label].mean(axis=0)
    spread = features - means[labels]
    kernel = np.linalg.solve(spread.T @ spread / len(spread) + np.eye(features.shape[1]), means.T)
    return kernel, -0.5 * (means.T * kernel).sum(axis=0)


def _in_turns(labels: NDArray[np.int32], seed: int) -> NDArray[np.intp]:
    """Positions in an order in which the classes take turns, so that any beginning holds the rare ones."""
    shuffled = np.random.default_rng(seed).permutation(len(labels))
    grouped = shuffled[np.argsort(labels[shuffled], kind="stable")]
    turn = np.arange(len(labels)) - np.searchsorted(labels[grouped], labels[grouped])
    return grouped[np.argsort(turn, kind="stable")]
