"""Keras's layers, on one image at a time."""

import math
import sys
import threading
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import Any
from unittest import mock

import cv2
import numpy as np
from numpy.typing import NDArray

from workbench.augment.annotations import Annotations
from workbench.augment.steps.step import Params
from workbench.image.pixels import Image, Shape
from workbench.image.warp import UNLABELLED

_GEOMETRIC = (
    "CenterCrop", "Cropping2D", "RandomCrop", "RandomElasticTransform", "RandomFlip", "RandomPerspective",
    "RandomRotation", "RandomShear", "RandomTranslation", "RandomZoom", "Resizing", "ZeroPadding2D",
)  # fmt: skip
_CONTAINERS = ("Functional", "Lambda", "Normalization")  # of code or of weights
_SETTINGS = ("input_shape", "image_height", "image_width", "batch_size")
_LOCK = threading.RLock()  # a layer's random state is shared between threads


def is_layer(code: object) -> bool:
    return isinstance(code, getattr(sys.modules.get("keras"), "Layer", ()))


def layers_of(layer: Any) -> list[Any]:
    """A Sequential's layers one by one, since as a whole it insists on the first image size that it meets."""
    keras = sys.modules["keras"]
    if type(layer) not in (keras.Sequential, keras.layers.Pipeline):
        return [layer]
    return [inner for part in layer.layers for inner in layers_of(part)]


def is_built_in(layer: Any) -> bool:
    """Tell whether Keras's own code and the layer's settings decide all that it does."""
    kinds = [type(part) for part in layers_of(layer)]
    return all(kind.__module__.startswith("keras.") and kind.__name__ not in _CONTAINERS for kind in kinds)


def random_states(layer: Any) -> list[Any]:
    return [one for one in layer.variables if "seed_generator" in one.path]


def run(layer: Any, image: Image, seed: int | None, *, training: bool = True) -> Image:
    batch = image[None]
    with _LOCK, _on_the_cpu():
        _seed(layer, seed)
        for one in layers_of(layer):
            batch = one(batch, training=training)
        return np.asarray(sys.modules["keras"].ops.convert_to_numpy(batch), np.float32)[0]


def drawn(layer: Any, image: Image, seed: int) -> Params:
    """The numbers that one of Keras's own layers draws with this seed."""
    if not hasattr(layer, "get_random_transformation") or not type(layer).__module__.startswith("keras."):
        return {}
    ops = sys.modules["keras"].ops
    with _LOCK, _on_the_cpu():
        _seed(layer, seed)
        told = layer.get_random_transformation(ops.convert_to_tensor(image[None]), training=True)
        if type(layer).__name__ == "RandomCrop":
            told = dict(zip(("top", "left"), told, strict=False))
        items = told.items() if isinstance(told, dict) else ()
        arrays = {
            name: ops.convert_to_numpy(one) for name, one in items if ops.is_tensor(one) and name not in _SETTINGS
        }
    found = {name: array.squeeze().tolist() for name, array in arrays.items() if array.size <= 2}
    if "angle" in found and "rotation_matrix" in arrays:
        return {"degrees": math.degrees(math.atan2(*arrays["rotation_matrix"][0, [3, 0]]))}
    return found


def is_geometric(layer: Any) -> bool:
    return is_layer(layer) and isinstance(layer, tuple(getattr(sys.modules["keras"].layers, one) for one in _GEOMETRIC))


def moved(layer: Any, annotations: Annotations, seed: int | None, shape: Shape, *, training: bool) -> Annotations:
    """By where the layer takes an image of coordinates.

    Keras has code of its own for this, but that misplaces boxes under RandomCrop and RandomShear, and blends masks.
    """
    coordinates = np.dstack([*_centers(shape), np.ones(shape[:2])]).astype(np.float32)
    if (mask := annotations.mask_for(shape)) is not None:
        x, y, weight = np.moveaxis(run(layer, coordinates, seed, training=training), 2, 0)
        is_inside = np.abs(weight - 1) < 0.5
        rows, columns = (
            np.clip(along / np.where(is_inside, weight, 1), 0, side - 1).astype(int)
            for along, side in ((y, shape[0]), (x, shape[1]))
        )
        annotations = replace(annotations, mask=np.where(is_inside, mask[rows, columns], np.uint8(UNLABELLED)))
    if not annotations.names:
        return annotations
    with _LOCK, mock.patch.dict(vars(layer), fill_mode="constant", fill_value=0.0):  # no mirrored copies
        sources = run(layer, coordinates, seed, training=training)
    inside = np.flatnonzero(np.abs(sources[..., 2] - 1) < 1e-4)
    some = np.random.default_rng(0).permutation(inside)[:500]
    pairs = sources.reshape(-1, 3)[some, :2], np.dstack(_centers(sources.shape)).reshape(-1, 2)[some]
    if len(some) < 4 or (matrix := cv2.findHomography(*pairs, cv2.LMEDS)[0]) is None:
        return replace(annotations, visible=0 * annotations.visible)
    return annotations.moved_to(
        cv2.perspectiveTransform(annotations.outlines * shape[1::-1], matrix) / sources.shape[1::-1]
    )


def _centers(shape: Shape) -> tuple[NDArray, ...]:
    return tuple(np.meshgrid(np.arange(shape[1]) + 0.5, np.arange(shape[0]) + 0.5))


def _seed(layer: Any, seed: int | None) -> None:
    for number, state in enumerate(random_states(layer) if seed is not None else ()):
        state.assign([seed, number << 16])


def _on_the_cpu() -> AbstractContextManager[Any]:
    """PyTorch would find the layer's variables on one device and the image on another."""
    keras = sys.modules["keras"]
    return nullcontext() if keras.backend.backend() == "torch" else keras.device("cpu:0")
