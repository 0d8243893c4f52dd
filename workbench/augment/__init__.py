"""Augmentation steps and recipes. Steps work on floats from 0 to 1, and few but `Clip` clip."""

from workbench._util.options import setting
from workbench.augment.libraries.imported import Imported as Imported
from workbench.augment.steps.apply import Apply
from workbench.augment.steps.choice import OneOf, RandAugment, TrivialAugment
from workbench.augment.steps.color import (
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
from workbench.augment.steps.geometry import (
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
from workbench.augment.steps.mixing import CutMix, MixUp
from workbench.augment.steps.step import GeometricStep, Step
from workbench.image.warp import Placement

__all__ = [
    "Apply",
    "Blur",
    "Brightness",
    "CenterCrop",
    "Clip",
    "Contrast",
    "CutMix",
    "Cutout",
    "Flip",
    "GeometricStep",
    "Greyscale",
    "Hue",
    "JpegQuality",
    "MixUp",
    "Noise",
    "Normalize",
    "OneOf",
    "Pad",
    "Placement",
    "QuarterTurns",
    "RandAugment",
    "RandomCrop",
    "RandomResizedCrop",
    "Resize",
    "Rotate",
    "Saturation",
    "Shear",
    "Shift",
    "Standardize",
    "Step",
    "TrivialAugment",
    "Zoom",
    "setting",
]
