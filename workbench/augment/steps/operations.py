"""The 14 operations of RandAugment and TrivialAugment, defined as in Pillow. Those on values clip to 0 to 1."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

import cv2
import numpy as np
from numpy.typing import NDArray

from workbench.augment.steps.step import GeometricStep, Params, Step
from workbench.image.pixels import Image, Shape, with_channels
from workbench.image.warp import Placement, about_center

# Each one's amount at full strength, in RandAugment and in TrivialAugment, and the words for an amount.
_TABLE: dict[str, tuple[float, float, Callable[[float], str]]] = {
    "identity": (0, 0, lambda _: "unchanged"),
    "shear_x": (0.3, 0.99, "sheared across {:+z.2f}".format),
    "shear_y": (0.3, 0.99, "sheared down {:+z.2f}".format),
    "shift_x": (0.45, 0.45, "moved across {:+z.0%}".format),
    "shift_y": (0.45, 0.45, "moved down {:+z.0%}".format),
    "rotate": (30, 135, "turned {:z.0f}°".format),
    "brightness": (0.9, 0.99, lambda amount: f"brightness ×{1 + amount:.2f}"),
    "saturation": (0.9, 0.99, lambda amount: f"saturation ×{1 + amount:.2f}"),
    "contrast": (0.9, 0.99, lambda amount: f"contrast ×{1 + amount:.2f}"),
    "sharpness": (0.9, 0.99, lambda amount: f"sharpness ×{1 + amount:.2f}"),
    "posterize": (4, 6, lambda amount: f"{8 - round(amount)} bits"),
    "solarize": (1, 1, lambda amount: f"solarized from {1 - amount:.2f}"),
    "autocontrast": (0, 0, lambda _: "autocontrast"),
    "equalize": (0, 0, lambda _: "equalized"),
}
USUAL = {name: usual for name, (usual, _, _) in _TABLE.items()}
WIDE = {name: wide for name, (_, wide, _) in _TABLE.items()}
_MOVES = ("identity", "shear_x", "shear_y", "shift_x", "shift_y", "rotate")
_SMOOTH = np.array([[1, 1, 1], [1, 5, 1], [1, 1, 1]], np.float32) / 13

# An enhancement scales the distance from one of these.
_DULLED: dict[str, Callable[[Image], NDArray | float]] = {
    "brightness": lambda image: 0.0,
    "saturation": lambda image: with_channels(image, 1),
    "contrast": lambda image: float(with_channels(image, 1).mean()),
    "sharpness": lambda image: cv2.filter2D(image, -1, _SMOOTH).reshape(image.shape),
}
SIGNED = {*_MOVES, *_DULLED}


@dataclass(frozen=True, repr=False)
class _Operation(Step):
    is_random: ClassVar = False

    def describe(self, params: Params) -> str:
        return _TABLE[params["name"]][2](params["amount"])


@dataclass(frozen=True, repr=False)
class _Move(_Operation, GeometricStep):
    def place(self, params: Params, shape: Shape) -> Placement:
        amounts = dict.fromkeys(_MOVES, 0.0) | {params["name"]: params["amount"]}
        cos, sin = math.cos(math.radians(amounts["rotate"])), math.sin(math.radians(amounts["rotate"]))
        a, b, c, d, e, f = about_center(cos, sin + amounts["shear_x"], amounts["shear_y"] - sin, cos, shape)
        right, down = round(amounts["shift_x"] * shape[1]), round(amounts["shift_y"] * shape[0])
        return Placement((a, b, c + right, d, e, f + down), (shape[0], shape[1]))


@dataclass(frozen=True, repr=False)
class _Tone(_Operation):
    def apply(self, image: Image, params: Params) -> Image:
        name, amount, image = params["name"], params["amount"], np.clip(image, 0, 1)
        if name in _DULLED:
            return np.clip(image + np.float32(amount) * (image - _DULLED[name](image)), 0, 1)
        if name == "solarize":
            return np.where(image > 1 - amount, 1 - image, image)
        if name == "autocontrast":
            low, high = image.min(axis=0).min(axis=0), image.max(axis=0).max(axis=0)
            return np.where(high > low, (image - low) / np.maximum(high - low, 1e-9), image)
        levels = np.rint(image * 255).astype(np.uint8)
        if name == "posterize":
            return (levels >> round(amount) << round(amount)) / np.float32(255)
        return np.dstack([cv2.equalizeHist(plane) for plane in cv2.split(levels)]) / np.float32(255)


_MOVE, _TONE = _Move(), _Tone()


def step_for(name: str) -> Step:
    return _MOVE if name in _MOVES else _TONE
