"""A model with its preprocessing ahead of it, made of stock Keras layers and operations."""

from itertools import groupby
from typing import Any

import numpy as np

from workbench import augment as aug
from workbench.augment.libraries.imported import Imported
from workbench.augment.libraries.keras_layers import is_layer, layers_of
from workbench.augment.steps.apply import Inference
from workbench.backend import keras
from workbench.errors import WorkbenchError
from workbench.image import deep
from workbench.image.deep import UNIT
from workbench.image.pixels import LUMA
from workbench.image.preparation import range_in
from workbench.models.resizer import resampled
from workbench.training.classifier import Classifier

layers = keras.layers


def with_preprocessing(classifier: Classifier, size: tuple[int, int] | None) -> Any:
    """A Keras model from images of that size, or of any, with their values as stored, to their probabilities."""
    images = keras.Input((*(size or (None, None)), classifier.channels), name="images")
    x = _from_0_to_1(images, range_in(classifier.preparations))
    for preparation in classifier.preparations:
        if preparation.size is not None and preparation.size != tuple(x.shape[1:3]):
            x = resampled(x, [aug.Resize(preparation.size, preparation.fit)], antialias=preparation.antialias)
    steps = [step for step in classifier.recipe if step.enabled]
    for moves, neighbours in groupby(steps, lambda step: type(step) in (aug.Resize, aug.CenterCrop, aug.Pad)):
        if moves:
            x = resampled(x, list(neighbours))
        else:
            for step in neighbours:
                x = _applied(step, x)
    # Keras's image layers default to training=True, and that would spread to BatchNormalization and Dropout.
    return keras.Model(images, classifier.model(x, training=False), name="classifier")


def _from_0_to_1(images: Any, value_range: deep.Range | None) -> Any:
    """Deep values become 256 gray levels first, as they did for training."""
    if value_range is not None:
        levels = _rescaled(images, value_range, deep.BYTES)
        levels = keras.ops.where(keras.ops.greater(levels, 0.0), levels, 0.0)  # which makes NaN black too
        images = keras.ops.round(keras.ops.minimum(levels, 255.0))
    return layers.Rescaling(1 / 255)(images)


def _applied(step: aug.Step, x: Any) -> Any:
    kind = type(step)  # a subclass may do anything
    if kind is aug.Clip:
        return layers.ReLU(max_value=1)(x)
    if kind is aug.Standardize:
        centered = x - keras.ops.mean(x, axis=(1, 2, 3), keepdims=True)
        size = keras.ops.sum(keras.ops.ones_like(x), axis=(1, 2, 3), keepdims=True)
        norm = keras.ops.sqrt(keras.ops.sum(keras.ops.square(centered), axis=(1, 2, 3), keepdims=True))
        return centered * keras.ops.sqrt(size) / keras.ops.maximum(norm, 1.0)
    if kind is aug.Normalize and isinstance(step, aug.Normalize):
        mean, std = map(np.array, step.for_channels(x.shape[-1]))
        return layers.Rescaling((1 / std).tolist(), (-mean / std).tolist())(x)
    if kind is aug.Greyscale:
        return _gray(x)
    if isinstance(step, aug.Apply):
        code = step.function.function if isinstance(step.function, Inference) else step.function
        if is_layer(code):
            takes, gives = (step.takes, step.gives or UNIT) if isinstance(step, Imported) else (UNIT, UNIT)
            x = _rescaled(x, UNIT, takes)
            for layer in layers_of(code):
                x = layer(x, training=False)
            return _rescaled(x, gives, UNIT)
    raise WorkbenchError(
        f"Stock Keras has no layer for {step!r:.200}, which is in the evaluation recipe. "
        "Save run.model instead, and apply run.recipe.for_evaluation() yourself."
    )


def _rescaled(x: Any, old: tuple[float, float], new: tuple[float, float]) -> Any:
    scale = (new[1] - new[0]) / (old[1] - old[0])
    return x if old == new else layers.Rescaling(scale, new[0] - old[0] * scale)(x)


def _gray(x: Any) -> Any:
    if x.shape[-1] == 1:
        return x
    mixer = layers.Dense(3, use_bias=False)
    gray = mixer(x)
    mixer.set_weights([np.outer(LUMA, np.ones(3))])
    return gray
