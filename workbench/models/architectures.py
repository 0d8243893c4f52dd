"""The built-in models. Each takes values from 0 to 1, and gives float32 probabilities."""

from collections.abc import Callable
from typing import Any

import numpy as np

from workbench.augment.trial import seeded
from workbench.backend import keras
from workbench.errors import WorkbenchError, brief
from workbench.image.pixels import Shape
from workbench.models import backbones
from workbench.models.weights import PRESET

layers = keras.layers
ModelFunction = Callable[[Shape, int], Any]  # (input shape, number of classes) to a Keras model


def build(
    model: str | ModelFunction, shape: Shape, classes: int, *, steps: int, preset: str | None = None, seed: int = 0
) -> keras.Model:
    """A fresh model whose weights follow from the seed. `steps` is the batches in an epoch."""
    # Keras's momentum of 0.99 takes hundreds of batches to settle, and until then evaluation is at chance.
    momentum = float(np.clip(1 - 2 / steps, 0.5, 0.9))
    with seeded(int(seed)):  # initializers take their seeds from Python's generator
        images = keras.Input(shape, name="images")
        if callable(model):
            return _own(model, images, classes)
        if model == "pretrained":
            features = _pretrained(images, preset or PRESET)
        else:
            features = (_small if model == "small" else _resnet)(layers.Rescaling(2, -1)(images), momentum)
            features = layers.Dropout(0.2)(features)
        head = layers.Dense(classes, kernel_initializer="zeros", dtype="float32", name="scores")
        return keras.Model(images, _softmax(head(features)), name=model)


def all_layers(model: keras.Model) -> list[Any]:
    """Nested ones too, even inside a layer that is no model. Keras has no public way to list those."""
    return list(model._flatten_layers())


def extractor(model: keras.Model) -> keras.Model:
    """A pretrained model, up to the features that its head reads."""
    return keras.Model(model.input, model.get_layer("standardized").input)


def freeze(model: keras.Model) -> None:
    """Layer by layer: DINOv2's inner layers load as trainable, inside outer ones that are frozen already."""
    for layer in all_layers(model.get_layer("backbone")):
        layer.trainable = False


def unfreeze(model: keras.Model) -> None:
    """Let pretrained weights learn. Their batch statistics stay: small batches would spoil them."""
    backbone = model.get_layer("backbone")
    backbone.trainable = True
    for layer in all_layers(backbone):
        if isinstance(layer, layers.BatchNormalization):
            layer.trainable = False
    for variable in backbone.trainable_variables:
        if variable.name == "interpolated_position_embeddings":  # DINOv2 does not save what these learn
            variable.trainable = False


def set_precision(model: keras.Model, policy: str) -> None:
    """Of a loaded model. Its weights are float32 in any precision, and its head always is."""
    for layer in all_layers(model):
        if layer.name not in ("scores", "probabilities") and layer.variable_dtype == "float32":
            layer.dtype_policy = policy


def _softmax(logits: Any) -> Any:
    return layers.Activation("softmax", dtype="float32", name="probabilities")(logits)


def _conv(x: Any, filters: int, momentum: float, *, size: int = 3, strides: int = 1, relu: bool = True) -> Any:
    x = layers.Conv2D(filters, size, strides, "same", use_bias=False)(x)
    x = layers.BatchNormalization(momentum=momentum)(x)
    return layers.ReLU()(x) if relu else x


def _small(x: Any, momentum: float) -> Any:
    """Four convolutions, or five on a large image. Halving stops at 4 to 7 pixels, to leave something to look at."""
    side = min(x.shape[1:3])
    widths = (32, 64, 96, 128, 128) if side >= 128 else (32, 64, 96, 128)
    for place, filters in enumerate(widths):
        x = layers.Conv2D(filters, 3, 2 if place == 0 and side > 40 else 1, "same", use_bias=False)(x)
        if place < len(widths) - 1 and min(x.shape[1:3]) >= 8:
            x = layers.MaxPooling2D()(x)  # first, which leaves a quarter as much to normalize
        x = layers.ReLU()(layers.BatchNormalization(momentum=momentum)(x))
    return layers.GlobalAveragePooling2D()(x)


def _resnet(x: Any, momentum: float) -> Any:
    """ResNet-18, whose stem halves an image only while it is larger than CIFAR's."""
    x = _conv(x, 64, momentum, strides=2 if min(x.shape[1:3]) > 48 else 1)
    x = layers.MaxPooling2D(3, 2, "same")(x) if min(x.shape[1:3]) > 48 else x
    for filters in (64, 64, 128, 128, 256, 256, 512, 512):
        strides = 1 if filters == x.shape[-1] else 2
        shortcut = x if strides == 1 else _conv(x, filters, momentum, size=1, strides=2, relu=False)
        x = _conv(_conv(x, filters, momentum, strides=strides), filters, momentum, relu=False)
        x = layers.ReLU()(layers.Add()([x, shortcut]))
    return layers.GlobalAveragePooling2D()(x)


def _pretrained(images: Any, preset: str) -> Any:
    intake = backbones.intake_of(preset)
    backbone = backbones.load(preset, images.shape[1:3], intake)
    x = layers.Concatenate()([images] * 3) if images.shape[-1] == 1 else images
    x = layers.Rescaling(intake.scale, intake.offset, name="scaling")(x)
    pooled = [summary for stage in keras.tree.flatten(backbone(x)) for summary in _pooled(stage)]
    standardized = layers.BatchNormalization(center=False, scale=False, trainable=False, name="standardized")
    return standardized(layers.Concatenate()(pooled))


def _pooled(stage: Any) -> list[Any]:
    if len(stage.shape) == 4:  # how much there is of each feature, and its peak, which is what a small subject leaves
        return [layers.GlobalAveragePooling2D()(stage), layers.GlobalMaxPooling2D()(stage)]
    if len(stage.shape) == 3:  # a transformer's class token, and the mean of its tokens
        first = layers.Cropping1D((0, stage.shape[1] - 1))(stage)
        return [layers.Flatten()(first), layers.GlobalAveragePooling1D()(stage)]
    return [stage]


def _own(function: ModelFunction, images: Any, classes: int) -> keras.Model:
    shape = tuple(images.shape[1:])
    model = function(shape, classes)
    wanted = f"function(input_shape, num_classes) must return a Keras model from {shape} to {classes} logits."
    if not isinstance(model, keras.Model):
        raise WorkbenchError(f"Your model function returned {brief(model)}. {wanted}")
    try:
        logits = model(images)
    except ValueError as error:
        raise WorkbenchError(f"Your model does not take the recipe's images ({error}). {wanted}") from error
    if tuple(getattr(logits, "shape", ()))[1:] != (classes,):
        raise WorkbenchError(f"Your model gives {getattr(logits, 'shape', brief(logits))}. {wanted}")
    noise = np.random.default_rng(0).random((4, *shape), np.float32)
    trial = keras.ops.convert_to_numpy(model(noise)).astype(np.float32)
    if (trial >= 0).all() and np.allclose(trial.sum(axis=1), 1, atol=5e-3):
        return keras.Model(images, layers.Identity(dtype="float32", name="probabilities")(logits))
    return keras.Model(images, _softmax(logits))
