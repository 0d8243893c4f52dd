"""Where in an image a model finds its evidence for a class. Neither method needs gradients, so any backend serves."""

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from workbench.backend import keras
from workbench.image.pixels import Image
from workbench.models.device import Runner
from workbench.models.head import TINY

_CELLS = 8  # along each side. A window covers two by two of them
_BATCHES = 5  # that the image and its 49 covered copies are split into


class Occlusion:
    """Covers 49 windows of the image in turn. It suits any model, but takes 50 passes."""

    legend = "Bright is where covering the image makes the class less likely (occlusion)."

    def __init__(self, model: Runner) -> None:
        self._model = model

    def __call__(self, image: Image, class_index: int) -> NDArray[np.float32]:
        rows, columns = (np.linspace(0, side, _CELLS + 1).round().astype(int) for side in image.shape[:2])
        windows = list(np.ndindex(_CELLS - 1, _CELLS - 1))
        copies = np.repeat(image[None], 1 + len(windows), axis=0)
        for copy, (y, x) in zip(copies[1:], windows, strict=True):
            copy[rows[y] : rows[y + 2], columns[x] : columns[x + 2]] = image.mean(axis=(0, 1))
        answers = np.concatenate([self._model(batch) for batch in np.split(copies, _BATCHES)])
        # Log odds still move where a probability stays at 1.
        others = np.delete(answers, class_index, axis=1).sum(axis=1)
        odds = np.log(answers[:, class_index] + TINY) - np.log(others + TINY)
        total, covered = np.zeros((2, _CELLS, _CELLS), np.float32)
        for drop, (y, x) in zip(odds[0] - odds[1:], windows, strict=True):
            total[y : y + 2, x : x + 2] += drop
            covered[y : y + 2, x : x + 2] += 1
        return _scaled(_enlarged(total / covered, image))


class ClassActivation:
    """Weighs a pretrained convolutional network's feature maps by its head, which is linear. That is Grad-CAM."""

    legend = "Bright is where the backbone's features speak for the class (Grad-CAM)."

    def __init__(self, model: Runner, pools: list[Any]) -> None:
        network = model.network
        standardized = network.get_layer("standardized")
        kernel = network.get_layer("scores").get_weights()[0]
        kernel = kernel / np.sqrt(standardized.get_weights()[1] + standardized.epsilon)[:, None]
        kernel -= kernel.mean(axis=1, keepdims=True)  # what speaks for all classes speaks for none
        self._kernels = np.split(kernel, np.cumsum([pool.output.shape[-1] for pool in pools])[:-1])
        self._stages = model._replace(network=keras.Model(network.input, [pool.input for pool in pools]))

    def __call__(self, image: Image, class_index: int) -> NDArray[np.float32]:
        pairs = zip(self._stages(image[None]), self._kernels, strict=True)
        heat = sum(_enlarged(stage[0] @ kernel[:, class_index], image) for stage, kernel in pairs)
        # The head compares features with their means, so it is the differences across an image that count.
        return _scaled(heat - np.mean(heat))


def method_for(model: Runner, *, is_pretrained: bool) -> Occlusion | ClassActivation:
    """Choose Grad-CAM for a pretrained convolutional network, and occlusion for any other model."""
    layers = model.network.layers
    kinds = keras.layers.GlobalAveragePooling2D | keras.layers.GlobalMaxPooling2D
    pools = {id(layer.output): layer for layer in layers if isinstance(layer, kinds)} if is_pretrained else {}
    if not pools:
        return Occlusion(model)
    joined = [layer for layer in layers if isinstance(layer, keras.layers.Concatenate)][-1]
    return ClassActivation(model, [pools[id(features)] for features in joined.input])


def _enlarged(heat: NDArray, image: Image) -> NDArray[np.float32]:
    return np.asarray(cv2.resize(heat.astype(np.float32), image.shape[1::-1], interpolation=cv2.INTER_LINEAR))


def _scaled(heat: NDArray) -> NDArray[np.float32]:
    heat = np.maximum(heat, 0).astype(np.float32)
    return heat / heat.max() if heat.max() > 1e-5 else np.zeros_like(heat)  # less is rounding
