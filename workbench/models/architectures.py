"""The built-in models, and checkpoints. Each model takes values from 0 to 1, and gives float32 probabilities."""

import json
import re
import zipfile
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from workbench.augment.traits import seeded
from workbench.backend import keras
from workbench.errors import WorkbenchError
from workbench.image import warp
from workbench.image.pixels import Pixels, Shape, with_channels
from workbench.models.anatomy import all_layers, keep_head_in_float32
from workbench.models.device import Device, Runner
from workbench.models.weights import PRESET, backbone_input, load_backbone

layers = keras.layers


def build(
    model: str, shape: Shape, classes: int, *, steps: int, preset: str | None = None, seed: int = 0
) -> keras.Model:
    """Build a model whose first weights follow from the seed. `steps` is the number of batches in an epoch."""
    # Keras's momentum of 0.99 takes hundreds of batches to settle, and until then evaluation is at chance.
    momentum = float(np.clip(1 - 2 / steps, 0.5, 0.9))
    with seeded(int(seed)):  # initializers take their seeds from Python's generator
        images = keras.Input(shape, name="images")
        if model == "pretrained":
            features = _pretrained(images, preset or PRESET)
        else:
            body = _small if model == "small" else _resnet
            features = body(layers.Rescaling(2, -1)(images), momentum)
            features = layers.Dropout(0.2)(features)
        head = layers.Dense(classes, kernel_initializer="zeros", dtype="float32", name="scores")
        return keras.Model(images, softmax(head(features)), name=model)


def save(model: keras.Model, path: Path) -> None:
    """Save a model. Inner models are saved as not compiled, or loading would need their losses too."""
    inner = [layer for layer in all_layers(model)[1:] if isinstance(layer, keras.Model) and layer.compiled]
    try:
        for layer in inner:
            layer.compiled = False
        model.save(path)
    finally:
        for layer in inner:
            layer.compiled = True


def load(path: Path, custom: Iterable[Any]) -> keras.Model:
    """Load a model without its optimizer. `custom` has the user's own classes and functions."""
    if "keras_hub" in _config_text(path):
        with suppress(ImportError):
            import keras_hub  # noqa: F401  (registers its layers)
    custom_objects = {getattr(kind, "__name__", ""): kind for kind in custom}
    return keras.saving.load_model(path, custom_objects=custom_objects, compile=False)


def load_checkpoint(path: Path, policy: str, custom: Iterable[Any]) -> keras.Model:
    """Load a run's model in the precision of `policy`."""
    try:
        model = load(path, custom)
    except (TypeError, ValueError, OSError, KeyError) as error:
        raise WorkbenchError(
            f"Could not load {path} ({root_cause(error)}). If the model has classes or functions of your own, pass "
            "them as in wb.open_run(path, custom=[MyLayer])."
        ) from error
    set_policy(model, policy)
    return model


def root_cause(error: Exception) -> str:
    """Pick the sentence that matters from a Keras error, which has pages of configuration around it."""
    innermost = re.split(r"Exception encountered:|\x1b\[1m", str(error))[-1]  # Keras prints the cause in bold
    return re.split(r"\. |[\n\x1b]", innermost.strip())[0][:300]


def set_policy(model: keras.Model, policy: str) -> None:
    """Set a model's precision. The weights are float32 in any precision, and the head always computes in float32."""
    for layer in all_layers(model):
        if layer.variable_dtype == "float32":
            layer.dtype_policy = policy
    if policy != "float32":
        keep_head_in_float32(model)


def compile_config(checkpoint: Path) -> str:
    """Return the JSON text that describes a checkpoint's optimizer and loss."""
    return json.dumps(json.loads(_config_text(checkpoint))["compile_config"])


def extractor(model: keras.Model) -> keras.Model:
    """Cut off a pretrained model's head, so that it gives the features that the head reads."""
    return keras.Model(model.input, model.get_layer("standardized").input)


def freeze(model: keras.Model) -> None:
    """Freeze a backbone layer by layer, since DINOv2's inner layers load as trainable inside frozen ones."""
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


def softmax(logits: Any) -> Any:
    return layers.Activation("softmax", dtype="float32", name="probabilities")(logits)


def _config_text(checkpoint: Path) -> str:
    with zipfile.ZipFile(checkpoint) as archive:
        return archive.read("config.json").decode() if "config.json" in archive.namelist() else ""


def _conv(x: Any, filters: int, momentum: float, *, size: int = 3, strides: int = 1, relu: bool = True) -> Any:
    x = layers.Conv2D(filters, size, strides, "same", use_bias=False)(x)
    x = layers.BatchNormalization(momentum=momentum)(x)
    return layers.ReLU()(x) if relu else x


def _small(x: Any, momentum: float) -> Any:
    """Apply four convolutions, or five to a large image. Feature maps are pooled until they are under 8 pixels."""
    side = min(x.shape[1:3])
    widths = (32, 64, 96, 128, 128) if side >= 128 else (32, 64, 96, 128)
    for depth, filters in enumerate(widths):
        strides = 2 if depth == 0 and side > 40 else 1
        x = layers.Conv2D(filters, 3, strides, "same", use_bias=False)(x)
        if depth < len(widths) - 1 and min(x.shape[1:3]) >= 8:
            x = layers.MaxPooling2D()(x)  # before the normalization, which then has a quarter of the work
        x = layers.BatchNormalization(momentum=momentum)(x)
        x = layers.ReLU()(x)
    return layers.GlobalAveragePooling2D()(x)


def _resnet(x: Any, momentum: float) -> Any:
    """Apply ResNet-18. Its stem halves an image only while that is larger than 48 pixels."""
    x = _conv(x, 64, momentum, strides=2 if min(x.shape[1:3]) > 48 else 1)
    if min(x.shape[1:3]) > 48:
        x = layers.MaxPooling2D(3, 2, "same")(x)
    for filters in (64, 64, 128, 128, 256, 256, 512, 512):
        strides = 1 if filters == x.shape[-1] else 2
        shortcut = x if strides == 1 else _conv(x, filters, momentum, size=1, strides=2, relu=False)
        x = _conv(x, filters, momentum, strides=strides)
        x = _conv(x, filters, momentum, relu=False)
        x = layers.ReLU()(layers.Add()([x, shortcut]))
    return layers.GlobalAveragePooling2D()(x)


def _pretrained(images: Any, preset: str) -> Any:
    """Apply a frozen backbone, and pool a transformer's tokens or a convolutional network's last three stages."""
    expected = backbone_input(preset)
    loaded = load_backbone(preset, images.shape[1:3], expected)
    # The last stage knows ImageNet's classes, and the earlier ones the colors and textures that tell others apart.
    stages = [stage for stage in getattr(loaded, "pyramid_outputs", {}).values() if len(stage.shape) == 4]
    # Wrapped in a plain Keras model, it loads without keras-hub, unless it has layers from there.
    backbone = keras.Model(loaded.inputs[0], stages[-3:] or loaded.outputs[:1], name="backbone")
    backbone.trainable = False
    x = layers.Concatenate()([images] * 3) if images.shape[-1] == 1 else images
    x = layers.Rescaling(expected.scale, expected.offset, name="scaling")(x)
    pooled = [summary for stage in keras.tree.flatten(backbone(x)) for summary in _pooled(stage)]
    standardized = layers.BatchNormalization(center=False, scale=False, trainable=False, name="standardized")
    return standardized(layers.Concatenate()(pooled))


def _pooled(stage: Any) -> list[Any]:
    if len(stage.shape) == 4:  # each feature's mean, and its peak, since a small subject hardly moves the mean
        return [layers.GlobalAveragePooling2D()(stage), layers.GlobalMaxPooling2D()(stage)]
    if len(stage.shape) == 3:  # a transformer's class token, and the mean of its tokens
        first = layers.Cropping1D((0, stage.shape[1] - 1))(stage)
        return [layers.Flatten()(first), layers.GlobalAveragePooling1D()(stage)]
    return [stage]


class Extractor:
    """A pretrained model without its head, which gives the features of images for exploring a dataset."""

    BATCH_SIZE = 32

    def __init__(self, preset: str | None, side: int) -> None:
        expected = backbone_input(preset or PRESET)
        if expected.patch and expected.side:  # a transformer is bound to its own size
            side = expected.side
        self._size = (side, side)
        model = build("pretrained", (side, side, 3), classes=2, steps=1, preset=preset)  # its head is cut off
        self._model = Runner(extractor(model), Device())

    def __call__(self, images: Sequence[Pixels]) -> NDArray[np.float32]:
        """Return a row for each of up to BATCH_SIZE images. The batch is padded, so that the model compiles once."""
        batch = np.zeros((self.BATCH_SIZE, *self._size, 3), np.float32)
        for row, image in enumerate(images):
            batch[row] = warp.resize(with_channels(image, 3), self._size) / np.float32(255)
        return self._model(batch)[: len(images)]
