"""Augmentation steps and recipes. Steps work on floats from 0 to 1, and only `Clip` clips."""

from workbench.augment.apply import Apply
from workbench.augment.color import (
    Blur,
    Brightness,
    Clip,
    Contrast,
    Cutout,
    Greyscale,
    Hue,
    JpegQuality,
    Noise,
    Normalize,
    Saturation,
    Standardize,
)
from workbench.augment.geometry import (
    CenterCrop,
    Flip,
    Pad,
    QuarterTurns,
    RandomCrop,
    RandomResizedCrop,
    Resize,
    Rotate,
    Shear,
    Shift,
    Zoom,
)
from workbench.augment.recipe import Recipe
from workbench.augment.step import GeometricStep, Step, setting
from workbench.image.warp import Placement

__all__ = [
    "Apply",
    "Blur",
    "Brightness",
    "CenterCrop",
    "Clip",
    "Contrast",
    "Cutout",
    "Flip",
    "GeometricStep",
    "Greyscale",
    "Hue",
    "JpegQuality",
    "Noise",
    "Normalize",
    "Pad",
    "Placement",
    "QuarterTurns",
    "RandomCrop",
    "RandomResizedCrop",
    "Recipe",
    "Resize",
    "Rotate",
    "Saturation",
    "Shear",
    "Shift",
    "Standardize",
    "Step",
    "Zoom",
    "setting",
]
