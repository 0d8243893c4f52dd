"""Steps that move pixels."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import ClassVar

import cv2
import numpy as np

from workbench._util.options import setting
from workbench.augment.steps.step import (
    CHANCE,
    Certain,
    GeometricStep,
    Params,
    Ranged,
    Step,
    check_fill,
    fraction,
    fractions,
)
from workbench.errors import MAX_SIDE, check_size
from workbench.image.pixels import Shape
from workbench.image.warp import Placement, about_center, fitted


@dataclass(frozen=True, repr=False)
class Filled(GeometricStep):
    """A step that may uncover area that its input does not have."""

    fill: float | str = field(default=0, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        check_fill(type(self).__name__, self.fill)


@dataclass(frozen=True, repr=False)
class Sized(Certain, GeometricStep):
    """A step whose output has one size, whatever comes in."""

    size: int | tuple[int, int] = setting(224, 1, MAX_SIDE, unit="pixels", slider=(8, 512))

    def __post_init__(self) -> None:
        super().__post_init__()
        check_size(self.size)

    @cached_property
    def sides(self) -> tuple[int, int]:
        return check_size(self.size)

    def _window(self, top: float, left: float, height: float, width: float) -> Placement:
        """Fill the output with this part of the input."""
        down = self.sides[0] / height
        across = self.sides[1] / width
        return Placement((across, 0, -left * across, 0, down, -top * down), self.sides, uncovers=False)


@dataclass(frozen=True, repr=False)
class Resize(Sized, Filled):
    """Scale the whole image to one size.

    Args:
        size: The output's size in pixels: one side, or (height, width). 224 suits most pretrained models.
        fit: For an image of other proportions: "stretch" it, "crop" what does not fit, or "pad" with the fill.
            "tf1" stretches as `tf.compat.v1.image.resize` does, with no half-pixel centers and no antialiasing.
        fill: What the uncovered area gets: "reflect" mirrors the image, "edge" repeats its outermost pixels, and a
            number from 0 to 1 is a gray. By default it is black.
        p: Leave it at 1, since this step must be applied to every image.
        enabled: False switches the step off.

    Example:
        >>> wb.Recipe([aug.Resize((32, 48), fit="pad")])(records[0].image).shape
        (32, 48, 3)
    """

    fit: str = setting("stretch", choices=("stretch", "crop", "pad", "tf1"))

    def place(self, params: Params, shape: Shape) -> Placement:
        if self.fit != "tf1":
            return fitted(shape, self.sides, self.fit, self.fill)
        down = self.sides[0] / shape[0]
        across = self.sides[1] / shape[1]
        matrix = (across, 0, (1 - across) / 2, 0, down, (1 - down) / 2)
        return Placement(matrix, self.sides, uncovers=False, antialias=False)


@dataclass(frozen=True, repr=False)
class CenterCrop(Sized):
    """Crop the middle of the image. An image that is too small is enlarged first.

    Args:
        size: The output's size in pixels: one side, or (height, width). 224 suits most pretrained models.
        p: Leave it at 1, since this step must be applied to every image.
        enabled: False switches the step off.

    Example:
        >>> wb.Recipe([aug.CenterCrop(64)])(records[0].image).shape
        (64, 64, 3)
    """

    def place(self, params: Params, shape: Shape) -> Placement:
        height, width = self._crop_size(shape)
        return self._window((shape[0] - height) // 2, (shape[1] - width) // 2, height, width)

    def _fits(self, shape: Shape) -> bool:
        return self.sides[0] <= shape[0] and self.sides[1] <= shape[1]

    def _crop_size(self, shape: Shape) -> tuple[float, float]:
        """Return the crop's height and width in the input's pixels."""
        if self._fits(shape):
            return self.sides
        enlargement = max(self.sides[0] / shape[0], self.sides[1] / shape[1])
        return min(shape[0], self.sides[0] / enlargement), min(shape[1], self.sides[1] / enlargement)


@dataclass(frozen=True, repr=False)
class RandomCrop(CenterCrop):
    """Crop the image at a random position. An image that is too small is enlarged first.

    Evaluation crops the middle.

    Args:
        size: The output's size in pixels: one side, or (height, width). 224 suits most pretrained models.
        p: Leave it at 1, since this step must be applied to every image.
        enabled: False switches the step off.

    Example:
        >>> wb.Recipe([aug.Resize(72), aug.RandomCrop(64)])(records[0].image).shape
        (64, 64, 3)
    """

    is_random: ClassVar = True
    _caption = "cropped at ({left},{top})"

    def draw(self, seed: int, shape: Shape) -> Params:
        height, width = self._crop_size(shape)
        top = int(fraction(seed, 0) * (int(shape[0] - height) + 1))
        left = int(fraction(seed, 1) * (int(shape[1] - width) + 1))
        return {"top": top, "left": left}

    def place(self, params: Params, shape: Shape) -> Placement:
        return self._window(params["top"], params["left"], *self._crop_size(shape))

    def extremes(self, shape: Shape) -> list[Params]:
        height, width = self._crop_size(shape)
        return [{"top": 0, "left": 0}, {"top": int(shape[0] - height), "left": int(shape[1] - width)}]

    def for_evaluation(self) -> tuple[Step, ...]:
        return (CenterCrop(self.size),)


@dataclass(frozen=True, repr=False)
class RandomResizedCrop(Sized):
    """Crop a part of random size and position, and scale it to one size.

    Evaluation crops the middle, at the scale of an average crop, so that objects look as large as in training.

    Args:
        size: The output's size in pixels: one side, or (height, width). 224 suits most pretrained models.
        low: The smallest part, as a share of the largest crop that has the output's proportions. From 0.01 to 1.
        high: The largest part, as such a share. From `low` to 1.
        stretch: The part is up to this many times wider or taller than the output's proportions. From 1 to 2.
        p: Leave it at 1, since this step must be applied to every image.
        enabled: False switches the step off.

    Example:
        >>> wb.Recipe([aug.RandomResizedCrop(64, low=0.25)])(records[0].image).shape
        (64, 64, 3)
    """

    low: float = setting(0.5, 0.01, 1, unit="of the area")
    high: float = setting(1.0, 0.01, 1, unit="of the area")
    stretch: float = setting(1.2, 1, 2, unit="times")
    is_random: ClassVar = True
    _caption = "cropped to {area:.0%}"

    def draw(self, seed: int, shape: Shape) -> Params:
        area = self.low + (self.high - self.low) * fraction(seed, 0)
        stretch = self.stretch ** (2 * fraction(seed, 1) - 1)
        return {"area": area, "stretch": stretch, "down": fraction(seed, 2), "across": fraction(seed, 3)}

    def place(self, params: Params, shape: Shape) -> Placement:
        factor = min(shape[0] / self.sides[0], shape[1] / self.sides[1]) * math.sqrt(params["area"])
        stretch = math.sqrt(params["stretch"])
        height = min(shape[0], self.sides[0] * factor / stretch)
        width = min(shape[1], self.sides[1] * factor * stretch)
        return self._window(params["down"] * (shape[0] - height), params["across"] * (shape[1] - width), height, width)

    def extremes(self, shape: Shape) -> list[Params]:
        return [
            {"area": self.low, "stretch": 1 / self.stretch, "down": 0, "across": 0},
            {"area": self.high, "stretch": self.stretch, "down": 1, "across": 1},
        ]

    def for_evaluation(self) -> tuple[Step, ...]:
        share_of_side = math.sqrt((self.low + self.high) / 2)
        larger = as_size(min(MAX_SIDE, side / share_of_side) for side in self.sides)
        return Resize(larger, "crop"), CenterCrop(self.size)


@dataclass(frozen=True, repr=False)
class Pad(Certain, Filled):
    """Add a border, usually before a RandomCrop.

    Args:
        pixels: The border's width on each side, from 0 to 1,024. 4 is usual for images of 32 pixels.
        fill: What the uncovered area gets: "reflect" mirrors the image, "edge" repeats its outermost pixels, and a
            number from 0 to 1 is a gray. By default it is black.
        p: Leave it at 1, since this step must be applied to every image.
        enabled: False switches the step off.

    Example:
        >>> wb.Recipe([aug.Resize(32), aug.Pad(4)])(records[0].image).shape
        (40, 40, 3)
    """

    pixels: int = setting(4, 0, 1024, slider=(0, 64))

    def place(self, params: Params, shape: Shape) -> Placement:
        size = (shape[0] + 2 * self.pixels, shape[1] + 2 * self.pixels)
        return Placement((1, 0, self.pixels, 0, 1, self.pixels), size, fill=self.fill)


@dataclass(frozen=True, repr=False)
class Flip(GeometricStep):
    """Mirror the image. By default half of the images are mirrored.

    Args:
        direction: "horizontal" swaps left and right, and "vertical" top and bottom.
        p: The chance that it is applied to an image, from 0 to 1.
        enabled: False switches the step off.

    Example:
        >>> wb.Recipe([aug.Flip(p=1)])([[0.0, 1.0]]).ravel().tolist()
        [1.0, 0.0]
    """

    direction: str = setting("horizontal", choices=("horizontal", "vertical"))
    p: float = field(default=0.5, kw_only=True, metadata=CHANCE)
    is_random: ClassVar = False

    def place(self, params: Params, shape: Shape) -> Placement:
        across = -1 if self.direction == "horizontal" else 1
        return Placement(about_center(across, 0, 0, -across, shape), (shape[0], shape[1]), uncovers=False)

    def describe(self, params: Params) -> str:
        return "flipped" if self.direction == "horizontal" else "upside down"


@dataclass(frozen=True, repr=False)
class QuarterTurns(GeometricStep):
    """Rotate by 0, 90, 180 or 270 degrees, for images that have no up and down, such as aerial photos.

    Args:
        p: The chance that it is applied to an image, from 0 to 1.
        enabled: False switches the step off.

    Example:
        >>> wb.Recipe([aug.QuarterTurns(), aug.Resize(64)])(records[0].image).shape
        (64, 64, 3)
    """

    is_random: ClassVar = True

    def draw(self, seed: int, shape: Shape) -> Params:
        return {"turns": int(4 * fraction(seed))}

    def place(self, params: Params, shape: Shape) -> Placement:
        cos, sin = ((1, 0), (0, 1), (-1, 0), (0, -1))[params["turns"]]
        size = (shape[1], shape[0]) if sin else (shape[0], shape[1])
        return Placement(about_center(cos, sin, -sin, cos, shape, size), size, uncovers=False)

    def describe(self, params: Params) -> str:
        return f"rotated {90 * params['turns']}°" if params["turns"] else ""

    def extremes(self, shape: Shape) -> list[Params]:
        return [{"turns": 1}, {"turns": 2}]


@dataclass(frozen=True, repr=False)
class Rotate(Ranged, Filled):
    """Rotate about the center by a random angle.

    Args:
        degrees: The largest angle either way, from 0 to 180. 10 to 20 suits photos. A positive one is counterclockwise.
        fill: What the uncovered area gets: "reflect" mirrors the image, "edge" repeats its outermost pixels, and a
            number from 0 to 1 is a gray. By default it is black.
        p: The chance that it is applied to an image, from 0 to 1.
        enabled: False switches the step off.

    Example:
        >>> wb.Recipe([aug.Rotate(20), aug.CenterCrop(64)])(records[0].image).shape
        (64, 64, 3)
    """

    degrees: float = setting(15.0, 0, 180)
    _parameter = "degrees"
    _caption = "rotated {degrees:z.0f}°"

    def place(self, params: Params, shape: Shape) -> Placement:
        return rotation(params["degrees"], shape, self.fill)


@dataclass(frozen=True, repr=False)
class Zoom(Ranged, Filled):
    """Magnify about the center by a random factor. Below 1, the image shrinks inside a border.

    Args:
        low: The smallest factor, from 0.1 to 10. 0.9 is usual.
        high: The largest factor, from `low` to 10. 1.1 is usual.
        fill: What the uncovered area gets: "reflect" mirrors the image, "edge" repeats its outermost pixels, and a
            number from 0 to 1 is a gray. By default it is black.
        p: The chance that it is applied to an image, from 0 to 1.
        enabled: False switches the step off.

    Example:
        >>> wb.Recipe([aug.Resize(64), aug.Zoom(0.8, 1.2)])(records[0].image).shape
        (64, 64, 3)
    """

    low: float = setting(0.9, 0.1, 10, unit="times", slider=(0.25, 3))
    high: float = setting(1.1, 0.1, 10, unit="times", slider=(0.25, 3))
    _parameter = "factor"
    _caption = "zoom ×{factor:.2f}"

    def place(self, params: Params, shape: Shape) -> Placement:
        return linear_map(params["factor"], 0, 0, params["factor"], shape, self.fill)


@dataclass(frozen=True, repr=False)
class Shear(Ranged, Filled):
    """Slant sideways by a random angle. A positive one moves the bottom to the right.

    Args:
        degrees: The largest angle either way, from 0 to 60. 10 suits handwriting.
        fill: What the uncovered area gets: "reflect" mirrors the image, "edge" repeats its outermost pixels, and a
            number from 0 to 1 is a gray. By default it is black.
        p: The chance that it is applied to an image, from 0 to 1.
        enabled: False switches the step off.

    Example:
        >>> wb.Recipe([aug.Resize(28), aug.Shear(10)])(records[0].image).shape
        (28, 28, 3)
    """

    degrees: float = setting(10.0, 0, 60)
    _parameter = "degrees"
    _caption = "sheared {degrees:z.0f}°"

    def place(self, params: Params, shape: Shape) -> Placement:
        return linear_map(1, math.tan(math.radians(params["degrees"])), 0, 1, shape, self.fill)


@dataclass(frozen=True, repr=False)
class Shift(Filled):
    """Move the image by a random number of whole pixels.

    Args:
        fraction: The longest move either way, as a share of the width and of the height. From 0 to 1; 0.1 is usual.
        fill: What the uncovered area gets: "reflect" mirrors the image, "edge" repeats its outermost pixels, and a
            number from 0 to 1 is a gray. By default it is black.
        p: The chance that it is applied to an image, from 0 to 1.
        enabled: False switches the step off.

    Example:
        >>> aug.Shift(0.1).extremes((50, 100, 3))
        [{'right': -10, 'down': -5}, {'right': 10, 'down': 5}]
    """

    fraction: float = setting(0.1, 0, 1, unit="of the side")
    is_random: ClassVar = True
    _caption = "moved ({right:+},{down:+})"

    def draw(self, seed: int, shape: Shape) -> Params:
        right, down = fractions(seed, 2)
        return self._in_pixels(2 * right - 1, 2 * down - 1, shape)

    def place(self, params: Params, shape: Shape) -> Placement:
        return translation(params["right"], params["down"], shape, self.fill)

    def extremes(self, shape: Shape) -> list[Params]:
        return [self._in_pixels(-1, -1, shape), self._in_pixels(1, 1, shape)]

    def _in_pixels(self, right: float, down: float, shape: Shape) -> Params:
        return {"right": round(right * self.fraction * shape[1]), "down": round(down * self.fraction * shape[0])}


@dataclass(frozen=True, repr=False)
class Perspective(Filled):
    """Show the image as if from another viewpoint, by moving each of its corners at random.

    Args:
        fraction: The longest move of a corner either way, as a share of the width and of the height.
            From 0 to 0.2; 0.1 is usual.
        fill: What the uncovered area gets: "reflect" mirrors the image, "edge" repeats its outermost pixels, and a
            number from 0 to 1 is a gray. By default it is black.
        p: The chance that it is applied to an image, from 0 to 1.
        enabled: False switches the step off.

    Example:
        >>> wb.Recipe([aug.Resize(64), aug.Perspective(0.1, fill="edge")])(records[0].image).shape
        (64, 64, 3)
    """

    fraction: float = setting(0.1, 0, 0.2, unit="of the side")  # at 0.25, three corners could fall in one line
    is_random: ClassVar = True

    def draw(self, seed: int, shape: Shape) -> Params:
        """Sample how far right and down each corner moves: the top left, top right, bottom left and bottom right."""
        return {"moves": [self.fraction * (2 * number - 1) for number in fractions(seed, 8)]}

    def place(self, params: Params, shape: Shape) -> Placement:
        corners = np.array([[0, 0], [1, 0], [0, 1], [1, 1]])
        moved = corners + np.reshape(params["moves"], (4, 2))
        sides = shape[1], shape[0]
        matrix = cv2.getPerspectiveTransform((corners * sides).astype(np.float32), (moved * sides).astype(np.float32))
        return Placement(tuple(matrix.flat), (shape[0], shape[1]), fill=self.fill)

    def describe(self, params: Params) -> str:
        return f"perspective {np.abs(params['moves']).max():.0%}"

    def extremes(self, shape: Shape) -> list[Params]:
        narrow_top = 1, 0, -1, 0, -1, 0, 1, 0
        short_left = 0, 1, 0, -1, 0, -1, 0, 1
        return [{"moves": [self.fraction * sign for sign in signs]} for signs in (narrow_top, short_left)]


def linear_map(a: float, b: float, d: float, e: float, shape: Shape, fill: float | str = 0) -> Placement:
    """Apply a 2 × 2 matrix about the image's center, and keep its size."""
    return Placement(about_center(a, b, d, e, shape), (shape[0], shape[1]), fill=fill)


def rotation(degrees: float, shape: Shape, fill: float | str = 0) -> Placement:
    angle = math.radians(degrees)
    return linear_map(math.cos(angle), math.sin(angle), -math.sin(angle), math.cos(angle), shape, fill)


def translation(right: int, down: int, shape: Shape, fill: float | str = 0) -> Placement:
    return Placement((1, 0, right, 0, 1, down), (shape[0], shape[1]), fill=fill)


def as_size(sides: Iterable[float]) -> int | tuple[int, int]:
    """Round a height and a width into a step's `size`, which is one number for a square."""
    height, width = (max(1, round(side)) for side in sides)
    return height if height == width else (height, width)
