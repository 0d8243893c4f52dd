"""Augmentation steps and recipes. Steps work on floats from 0 to 1, and few but `Clip` clip."""

from workbench._util.options import setting
from workbench.augment.libraries.adapters import Inference as Inference
from workbench.augment.libraries.imported import Imported as Imported
from workbench.augment.steps.apply import Apply
from workbench.augment.steps.choice import OneOf, RandAugment, TrivialAugment
from workbench.augment.steps.color import (
    Blur,
    Brightness,
    Clip,
    Contrast,
    Cutout,
    Exposure,
    Gamma,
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
    Perspective,
    QuarterTurns,
    RandomCrop,
    RandomResizedCrop,
    Resize,
    Rotate,
    Shear,
    Shift,
    Zoom,
)
from workbench.augment.steps.levels import AutoContrast, Clahe, Equalize, Posterize, Sharpen, Solarize
from workbench.augment.steps.mixing import CutMix, MixUp
from workbench.augment.steps.step import GeometricStep, Step
from workbench.image.warp import Placement

__all__ = [
    "Apply",
    "AutoContrast",
    "Blur",
    "Brightness",
    "CenterCrop",
    "Clahe",
    "Clip",
    "Contrast",
    "CutMix",
    "Cutout",
    "Equalize",
    "Exposure",
    "Flip",
    "Gamma",
    "GeometricStep",
    "Greyscale",
    "Hue",
    "JpegQuality",
    "MixUp",
    "Noise",
    "Normalize",
    "OneOf",
    "Pad",
    "Perspective",
    "Placement",
    "Posterize",
    "QuarterTurns",
    "RandAugment",
    "RandomCrop",
    "RandomResizedCrop",
    "Resize",
    "Rotate",
    "Saturation",
    "Sharpen",
    "Shear",
    "Shift",
    "Solarize",
    "Standardize",
    "Step",
    "TrivialAugment",
    "Zoom",
    "setting",
]
