"""A model with its preprocessing and class names, made of stock Keras layers."""

from pathlib import Path
from typing import Any

import numpy as np

from workbench import augment as aug
from workbench import files
from workbench.augment.colour import LUMA
from workbench.backend import keras
from workbench.errors import WorkbenchError
from workbench.training.prediction import Classifier

layers = keras.layers


def export(classifier: Classifier, path: Path) -> Path:
    """The model takes RGB or gray images from 0 to 255, and gives `probabilities` and `class_name`."""
    if path.suffix != ".keras":
        raise WorkbenchError(f"Keras loads only files that end in .keras. Export to {path.name}.keras instead.")
    storage, steps = classifier.storage, [step for step in classifier.recipe if step.enabled]
    if storage.size:
        steps.insert(0, aug.Resize(storage.size, storage.fit))
    images = keras.Input((None, None, classifier.channels), name="images")
    x = layers.Rescaling(1 / 255)(images)
    for step in steps:
        x = _applied(step, x)
    # Keras's image layers default to training=True, and that would spread to BatchNormalization and Dropout.
    probabilities = classifier.model(x, training=False)
    names = layers.StringLookup(
        vocabulary=list(classifier.classes.values()), num_oov_indices=0, invert=True, name="class_name"
    )
    outputs = {"probabilities": probabilities, "class_name": names(keras.ops.argmax(probabilities, axis=-1))}
    with files.replacing(path) as draft:
        keras.Model(images, outputs, name="classifier").save(draft)
    return path


def _applied(step: aug.Step, x: Any) -> Any:
    match step:
        case aug.Resize(fit="tf1"):
            # Keras always resizes about pixel centres, which is up to half a source pixel away.
            return layers.Resizing(*step.sides)(x)
        case aug.Resize(fit=fit):
            options = {"crop_to_aspect_ratio": fit == "crop", "pad_to_aspect_ratio": fit == "pad"}
            return layers.Resizing(*step.sides, antialias=True, **options)(x)
        case aug.CenterCrop():
            return layers.CenterCrop(*step.sides)(x)
        case aug.Pad():
            return layers.ZeroPadding2D(step.pixels)(x)
        case aug.Clip():
            return layers.ReLU(max_value=1)(x)
        case aug.Standardize():
            return layers.LayerNormalization((1, 2, 3), epsilon=1e-7, center=False, scale=False)(x)
        case aug.Normalize():
            mean, std = map(np.array, step.for_channels(x.shape[-1]))
            return layers.Rescaling((1 / std).tolist(), (-mean / std).tolist())(x)
        case aug.Greyscale():
            return _grey(x)
        case aug.Apply(function=keras.Layer() as layer):
            return layer(x)
    raise WorkbenchError(
        f"Stock Keras has no layer for {step!r}, which is in the evaluation recipe. "
        "Save run.model instead, and apply run.recipe.for_evaluation() yourself."
    )


def _grey(x: Any) -> Any:
    if x.shape[-1] == 1:
        return x
    mixer = layers.Dense(3, use_bias=False)
    grey = mixer(x)
    mixer.set_weights([np.outer(LUMA, np.ones(3))])
    return grey
