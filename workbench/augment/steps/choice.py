"""Steps that choose among other steps, and the 14 operations that RandAugment and TrivialAugment choose from."""

from abc import abstractmethod
from bisect import bisect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import ClassVar, NamedTuple

import numpy as np

from workbench._util.options import setting
from workbench.augment.steps.color import AutoContrast, Equalize, Posterize, Sharpen, Solarize, enhanced
from workbench.augment.steps.geometry import linear_map, rotation, translation
from workbench.augment.steps.step import GeometricStep, Params, Step, checked_steps, enabled_steps, fraction, fractions
from workbench.augment.traits import (
    seeded_if_needed,
)
from workbench.errors import WorkbenchError
from workbench.image.pixels import Image, Shape, check_channels, with_channels
from workbench.image.warp import Placement


class Composite(Step):
    """A step made of parts. A chain runs those instead, so they move boxes and resample with their neighbors."""

    is_random: ClassVar = True

    @abstractmethod
    def _parts(self, params: Params) -> list[tuple[Step, Params]]: ...

    def apply(self, image: Image, params: Params) -> Image:
        for part, part_params in self._parts(params):
            image = part.apply(image, part_params)
        return image

    def describe(self, params: Params) -> str:
        return ", ".join(part.describe(part_params) or type(part).__name__ for part, part_params in self._parts(params))


@dataclass(frozen=True, repr=False)
class OneOf(Composite):
    """Apply exactly one of several steps, chosen at random for each image.

    Args:
        steps: A list of steps. Each one's `p` is its weight in the choice, as in Albumentations.
        p: The chance that it is applied to an image, from 0 to 1.
        enabled: False switches the step off.

    Example:
        >>> blur_or_noise = aug.OneOf([aug.Blur(), aug.Noise()], p=0.5)
        >>> wb.Recipe([aug.Resize(64), blur_or_noise])(records[0].image).shape
        (64, 64, 3)
    """

    steps: tuple[Step, ...]

    def __post_init__(self) -> None:
        object.__setattr__(self, "steps", checked_steps(self.steps, "OneOf"))
        super().__post_init__()
        if not self._options:
            raise WorkbenchError("OneOf has nothing to choose from. Give it a step that is enabled, with a p above 0.")
        for step in self._options:
            if step.rescales:
                raise WorkbenchError(f"{step!r} must be applied to every image. Put it after the OneOf.")

    def draw(self, seed: int, shape: Shape) -> Params:
        bounds = list(accumulate(step.p if step.enabled else 0 for step in self.steps))
        choice = bisect(bounds, bounds[-1] * fraction(seed))
        inner_seed = _inner_seed(seed, 1)
        with seeded_if_needed(self.steps[choice], shape, inner_seed):
            return {"choice": choice, "params": self.steps[choice].draw(inner_seed, shape)}

    def extremes(self, shape: Shape) -> list[Params]:
        options = [(choice, step) for choice, step in enumerate(self.steps) if step in self._options]
        return [{"choice": choice, "params": params} for choice, step in options for params in step.extremes(shape)]

    def for_evaluation(self) -> tuple[Step, ...]:
        """Return the first option's stand-in, if it is the only option or if each one sets the size."""
        options = [step for step in enabled_steps(self._options) if step.p and not isinstance(step, OneOf)]
        is_any_as_good = len(options) == 1 or all(step.is_certain for step in options)
        return options[0].for_evaluation() if self.p == 1 and is_any_as_good else ()

    @property
    def _inner_steps(self) -> Sequence[Step]:
        return self.steps

    @property
    def _options(self) -> list[Step]:
        return [step for step in self.steps if step.enabled and step.p]

    def _parts(self, params: Params) -> list[tuple[Step, Params]]:
        return self.steps[params["choice"]]._parts(params["params"])


class Policy(Composite):
    """A step whose parameters are a list of operations, each a name and an amount."""

    _is_wide: ClassVar[bool]  # whether it has TrivialAugment's ranges

    def _parts(self, params: Params) -> list[tuple[Step, Params]]:
        return [(_OPERATIONS[name].step, _OPERATIONS[name].params(amount)) for name, amount in params["operations"]]

    def _sample(self, seed: int, level: float) -> tuple[str, float]:
        """Pick an operation and its sign. `level` is its strength, from 0 to 1."""
        which, sign = fractions(seed, 2)
        name = list(_OPERATIONS)[int(which * len(_OPERATIONS))]
        if _OPERATIONS[name].is_signed and sign < 0.5:
            level = -level
        return name, self._amount(name, level)

    def _amount(self, name: str, level: float) -> float:
        operation = _OPERATIONS[name]
        return level * (operation.wide if self._is_wide else operation.usual)

    def _each_operation(self, level: float) -> list[Params]:
        return [{"operations": [(name, self._amount(name, level))]} for name in _OPERATIONS if name != "identity"]


@dataclass(frozen=True, repr=False)
class RandAugment(Policy):
    """Apply a few random operations out of 14, all at one strength (Cubuk and others, 2020).

    They shear, shift, rotate, and change brightness, color, contrast and sharpness. Values are clipped to 0 to 1.

    Args:
        count: How many operations each image gets, from 1 to 16. 2 is usual.
        magnitude: Their strength, from 0 to 30. 9 is usual.
        p: The chance that it is applied to an image, from 0 to 1.
        enabled: False switches the step off.

    Example:
        >>> wb.Recipe([aug.RandomResizedCrop(64), aug.RandAugment(2, 9)])(records[0].image).shape
        (64, 64, 3)
    """

    count: int = setting(2, 1, 16, slider=(1, 6))
    magnitude: int = setting(9, 0, 30)
    _is_wide = False

    def draw(self, seed: int, shape: Shape) -> Params:
        level = self.magnitude / 30
        return {"operations": [self._sample(_inner_seed(seed, number), level) for number in range(self.count)]}

    def extremes(self, shape: Shape) -> list[Params]:
        return self._each_operation(self.magnitude / 30)


@dataclass(frozen=True, repr=False)
class TrivialAugment(Policy):
    """Apply one of RandAugment's 14 operations, at a random strength in a wide range (Müller and Hutter, 2021).

    It has nothing to tune. Values are clipped to 0 to 1.

    Args:
        p: The chance that it is applied to an image, from 0 to 1.
        enabled: False switches the step off.

    Example:
        >>> wb.Recipe([aug.RandomResizedCrop(64), aug.TrivialAugment()])(records[0].image).shape
        (64, 64, 3)
    """

    _is_wide = True

    def draw(self, seed: int, shape: Shape) -> Params:
        magnitude = int(31 * fraction(seed, 2))
        return {"operations": [self._sample(seed, magnitude / 30)]}

    def extremes(self, shape: Shape) -> list[Params]:
        return self._each_operation(1)


def _inner_seed(seed: int, number: int) -> int:
    return int(fraction(seed, number) * 2**53)


@dataclass(frozen=True, repr=False)
class _Enhance(Step):
    """Change the brightness, the saturation or the contrast by an amount, as Pillow does."""

    quality: str

    is_random: ClassVar = False

    def apply(self, image: Image, params: Params) -> Image:
        check_channels(image.shape[2])
        image = np.clip(image, 0, 1)
        gray = with_channels(image, 1)
        dull = {"brightness": 0.0, "saturation": gray, "contrast": gray.mean()}
        return enhanced(image, dull[self.quality], params["amount"])

    def describe(self, params: Params) -> str:
        return f"{self.quality} ×{1 + params['amount']:.2f}"


@dataclass(frozen=True, repr=False)
class _Move(GeometricStep):
    """Move the pixels by an amount."""

    caption: str  # a format for the amount
    placement: Callable[[float, Shape], Placement]

    is_random: ClassVar = False

    def describe(self, params: Params) -> str:
        return self.caption.format(params["amount"])

    def place(self, params: Params, shape: Shape) -> Placement:
        return self.placement(params["amount"], shape)


class _Operation(NamedTuple):
    step: Step
    usual: float = 0  # its amount at full strength in RandAugment
    wide: float = 0  # its amount at full strength in TrivialAugment
    is_signed: bool = True
    params: Callable[[float], Params] = lambda amount: {"amount": amount}  # the step's parameters for an amount


_SHEAR_X = _Move("sheared across {:+z.2f}", lambda slope, shape: linear_map(1, slope, 0, 1, shape))
_SHEAR_Y = _Move("sheared down {:+z.2f}", lambda slope, shape: linear_map(1, 0, slope, 1, shape))
_SHIFT_X = _Move("moved across {:+z.0%}", lambda share, shape: translation(round(share * shape[1]), 0, shape))
_SHIFT_Y = _Move("moved down {:+z.0%}", lambda share, shape: translation(0, round(share * shape[0]), shape))
# A seed picks an operation by its position, so the order must stay.
_OPERATIONS = {
    "identity": _Operation(_Move("unchanged", rotation)),  # by 0 degrees
    "shear_x": _Operation(_SHEAR_X, 0.3, 0.99),
    "shear_y": _Operation(_SHEAR_Y, 0.3, 0.99),
    "shift_x": _Operation(_SHIFT_X, 0.45, 0.45),
    "shift_y": _Operation(_SHIFT_Y, 0.45, 0.45),
    "rotate": _Operation(_Move("rotated {:z.0f}°", rotation), 30, 135),
    "brightness": _Operation(_Enhance("brightness"), 0.9, 0.99),
    "saturation": _Operation(_Enhance("saturation"), 0.9, 0.99),
    "contrast": _Operation(_Enhance("contrast"), 0.9, 0.99),
    "sharpness": _Operation(Sharpen(), 0.9, 0.99, params=lambda amount: {"factor": 1 + amount}),
    "posterize": _Operation(Posterize(), 4, 6, is_signed=False, params=lambda amount: {"bits": 8 - round(amount)}),
    "solarize": _Operation(Solarize(), 1, 1, is_signed=False, params=lambda amount: {"threshold": 1 - amount}),
    "autocontrast": _Operation(AutoContrast(), is_signed=False),
    "equalize": _Operation(Equalize(), is_signed=False),
}
