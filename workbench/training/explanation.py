"""Heat maps of where a model finds its evidence for a class, laid over the images as the model sees them."""

from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from workbench._util.progress import PATIENCE, Watcher, stage
from workbench.augment.chain import Chain, Key
from workbench.augment.preview import as_pixels
from workbench.backend import keras
from workbench.data.classes import NO_CLASS
from workbench.data.dataset import Dataset
from workbench.data.model_input import check_images, class_indices_among
from workbench.errors import check_choice, check_number, counted
from workbench.image.pixels import Image
from workbench.models.device import Runner
from workbench.models.head import as_logits
from workbench.training.prediction import Classifier
from workbench.viz import markup
from workbench.viz.display import Block, Displayed
from workbench.viz.grid import Grid, heated

MAX_COUNT = 1000

_CELLS = 8  # along each side. A window covers two by two of them
_BATCHES = 5  # the image and its 49 covered copies are split into this many batches


@dataclass(frozen=True, repr=False, eq=False)
class Explanation(Displayed):
    """Heat maps of where a model finds its evidence, as `run.explain` returns them. A notebook shows them as a grid.

    Attributes:
        heatmaps: One for each image, as high and as wide as it, with values from 0 to 1.
        images: The images as the model got them.
        indices: Each image's index in its dataset, as in `Example.index`.
        class_names: The class that each map is of.
        notes: Sentences on what was left out.

    Example:
        >>> run.explain(records, count=2).heatmaps.shape
        (2, 32, 32)
    """

    heatmaps: NDArray[np.float32]
    images: NDArray[np.float32]
    indices: NDArray[np.int64]
    class_names: list[str]
    notes: list[str]
    _grid: Grid

    def __repr__(self) -> str:
        return f"Heat maps of {counted(len(self.indices), 'image')}"

    def _blocks(self) -> list[Block]:
        return [markup.notices(self.notes, "info"), *self._grid.blocks()]


def explain(
    classifier: Classifier, data: Dataset, count: int, class_name: str | None, progress: Watcher, *, is_pretrained: bool
) -> Explanation:
    """Make a heat map for each of the first `count` images, as `Run.explain` does."""
    names = classifier.classes.names
    check_images(data)
    check_number("count", count, 1, MAX_COUNT, whole=True)
    if class_name is not None:
        check_choice("class_name", class_name, names)
    loader, plan = classifier.loader(data)
    notes = plan.notes
    if len(data) > count:
        notes.append(f"These are the first {count:,} of {len(data):,} images.")
        data = data[:count]
    chain = Chain(classifier.recipe)
    method = method_for(classifier.runner, is_pretrained=is_pretrained)
    maps = []
    images = []
    explained = []
    tiles = []
    with stage(progress, "Explaining", len(data), delay=PATIENCE) as advance:
        for index, label in zip(data.indices.tolist(), class_indices_among(classifier.classes, data), strict=True):
            result = loader.run(chain, Key(example=index))
            probabilities = classifier.runner(result.image[None])[0]
            class_index = int(probabilities.argmax()) if class_name is None else names.index(class_name)
            maps.append(method(result.image, class_index))
            images.append(result.image)
            explained.append(names[class_index])
            caption = f"{names[class_index]} {probabilities[class_index]:.0%}"
            if label not in (class_index, NO_CLASS):
                caption += f"\nlabelled {names[label]}"
            tiles.append((heated(as_pixels(result), maps[-1]), f"{caption}\n{data._catalog.name(index)}"))
            advance()
    return Explanation(np.stack(maps), np.stack(images), data.indices, explained, notes, Grid(tiles, method.legend))


# Two ways to make a map. Neither needs gradients, so any backend works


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
        odds = as_logits(answers[:, class_index]) - as_logits(others)
        total = np.zeros((_CELLS, _CELLS), np.float32)
        covered = np.zeros_like(total)
        for drop, (y, x) in zip(odds[0] - odds[1:], windows, strict=True):
            total[y : y + 2, x : x + 2] += drop
            covered[y : y + 2, x : x + 2] += 1
        return _scaled(_enlarged(total / covered, image))


class ClassActivation:
    """Weighs a pretrained convolutional network's feature maps by its head, which is linear. That is Grad-CAM."""

    legend = "Bright is where the backbone's features support the class (Grad-CAM)."

    def __init__(self, model: Runner, pools: list[Any]) -> None:
        network = model.network
        standardized = network.get_layer("standardized")
        _, variance = standardized.get_weights()
        kernel, _ = network.get_layer("scores").get_weights()
        kernel = kernel / np.sqrt(variance + standardized.epsilon)[:, None]
        kernel -= kernel.mean(axis=1, keepdims=True)  # a feature that supports all classes equally tells nothing
        widths = [pool.output.shape[-1] for pool in pools]
        self._kernels = np.split(kernel, np.cumsum(widths)[:-1])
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
    pools = {id(layer.output): layer for layer in layers if isinstance(layer, kinds)}
    if not (is_pretrained and pools):
        return Occlusion(model)
    # The pools must be in the order in which the head reads them.
    joined = [layer for layer in layers if isinstance(layer, keras.layers.Concatenate)][-1]
    return ClassActivation(model, [pools[id(features)] for features in joined.input])


def _enlarged(heat: NDArray, image: Image) -> NDArray[np.float32]:
    return np.asarray(cv2.resize(heat.astype(np.float32), image.shape[1::-1], interpolation=cv2.INTER_LINEAR))


def _scaled(heat: NDArray) -> NDArray[np.float32]:
    heat = np.maximum(heat, 0).astype(np.float32)
    return heat / heat.max() if heat.max() > 1e-5 else np.zeros_like(heat)  # smaller values are only rounding errors
