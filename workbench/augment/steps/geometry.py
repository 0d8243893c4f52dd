"""Steps that move pixels. Sizes are in pixels: one side, or (height, width)."""

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import ClassVar

from workbench.augment.steps.step import CHANCE, GeometricStep, Params, Ranged, Step, fractions, setting, uniform
from workbench.errors import MAX_SIDE, check_size
from workbench.image.pixels import Shape
from workbench.image.warp import Placement, about_center, fitted


@dataclass(frozen=True, repr=False)
class Sized(GeometricStep):
    """A step whose output has one size, whatever comes in."""

    size: int | tuple[int, int] = setting(224, 1, MAX_SIDE, unit="pixels", slider=(8, 512))
    is_certain: ClassVar = True
    is_random: ClassVar[bool | None] = False

    def __post_init__(self) -> None:
        super().__post_init__()
        check_size(self.size)

    @cached_property
    def sides(self) -> tuple[int, int]:
        return self.size if isinstance(self.size, tuple) else (self.size, self.size)

    def _window(self, top: float, left: float, height: float, width: float) -> Placement:
        """Fill the output with this part of the input."""
        down, across = self.sides[0] / height, self.sides[1] / width
        return Placement((across, 0, -left * across, 0, down, -top * down), self.sides, uncovers=False)


@dataclass(frozen=True, repr=False)
class Resize(Sized):
    """Scale the whole image: "stretch" it, "crop" what is over, or "pad" with black.

    "tf1" stretches as `tf.compat.v1.image.resize` does: no half-pixel centres, no antialiasing.
    """

    fit: str = setting("stretch", choices=("stretch", "crop", "pad", "tf1"))

    def place(self, params: Params, shape: Shape) -> Placement:
        if self.fit != "tf1":
            return fitted(shape, self.sides, self.fit)
        down, across = self.sides[0] / shape[0], self.sides[1] / shape[1]
        return Placement(
            (across, 0, (1 - across) / 2, 0, down, (1 - down) / 2), self.sides, uncovers=False, antialias=False
        )

    def describe(self, params: Params) -> str:
        return ""


@dataclass(frozen=True, repr=False)
class CenterCrop(Sized):
    """Cut out the middle. An image that is too small is enlarged first."""

    def place(self, params: Params, shape: Shape) -> Placement:
        height, width = self._cut(shape)
        return self._window((shape[0] - height) // 2, (shape[1] - width) // 2, height, width)

    def describe(self, params: Params) -> str:
        return ""

    def enlargement(self, shape: Shape) -> float:
        return max(1, self.sides[0] / shape[0], self.sides[1] / shape[1])

    def _cut(self, shape: Shape) -> tuple[float, float]:
        if shape[0] >= self.sides[0] and shape[1] >= self.sides[1]:
            return self.sides
        factor = self.enlargement(shape)
        return min(shape[0], self.sides[0] / factor), min(shape[1], self.sides[1] / factor)


@dataclass(frozen=True, repr=False)
class RandomCrop(CenterCrop):
    """Cut out a part anywhere. An image that is too small is enlarged first."""

    is_random: ClassVar = True

    def draw(self, seed: int, shape: Shape) -> Params:
        (height, width), (down, across) = self._cut(shape), fractions(seed, 2)
        return {"top": int(down * (int(shape[0] - height) + 1)), "left": int(across * (int(shape[1] - width) + 1))}

    def place(self, params: Params, shape: Shape) -> Placement:
        return self._window(params["top"], params["left"], *self._cut(shape))

    def describe(self, params: Params) -> str:
        return f"cut at ({params['left']},{params['top']})"

    def extremes(self, shape: Shape) -> list[Params]:
        height, width = self._cut(shape)
        return [{"top": 0, "left": 0}, {"top": int(shape[0] - height), "left": int(shape[1] - width)}]

    def for_evaluation(self) -> tuple[Step, ...]:
        return (CenterCrop(self.size),)


@dataclass(frozen=True, repr=False)
class RandomResizedCrop(Sized):
    """Cut out a part of any size, and scale it.

    The part covers `low` to `high` of the largest crop of the output's proportions, and is up to
    `stretch` times wider or taller.
    """

    low: float = setting(0.5, 0.01, 1, unit="of the area")
    high: float = setting(1.0, 0.01, 1, unit="of the area")
    stretch: float = setting(1.2, 1, 2, unit="times")
    is_random: ClassVar = True

    def draw(self, seed: int, shape: Shape) -> Params:
        area, stretch, down, across = fractions(seed, 4)
        area = self.low + (self.high - self.low) * area
        return {"area": area, "stretch": self.stretch ** (2 * stretch - 1), "down": down, "across": across}

    def place(self, params: Params, shape: Shape) -> Placement:
        factor = min(shape[0] / self.sides[0], shape[1] / self.sides[1]) * math.sqrt(params["area"])
        height = min(shape[0], self.sides[0] * factor / math.sqrt(params["stretch"]))
        width = min(shape[1], self.sides[1] * factor * math.sqrt(params["stretch"]))
        return self._window(params["down"] * (shape[0] - height), params["across"] * (shape[1] - width), height, width)

    def describe(self, params: Params) -> str:
        return f"cut to {params['area']:.0%}"

    def extremes(self, shape: Shape) -> list[Params]:
        return [
            {"area": self.low, "stretch": 1 / self.stretch, "down": 0, "across": 0},
            {"area": self.high, "stretch": self.stretch, "down": 1, "across": 1},
        ]

    def for_evaluation(self) -> tuple[Step, ...]:
        # The middle, at the scale of an average crop: things look as large as in training.
        height, width = (min(MAX_SIDE, round(side / math.sqrt((self.low + self.high) / 2))) for side in self.sides)
        return Resize(height if height == width else (height, width), "crop"), CenterCrop(self.size)


@dataclass(frozen=True, repr=False)
class Pad(GeometricStep):
    """Add a black border."""

    pixels: int = setting(4, 0, 1024, slider=(0, 64))
    is_certain: ClassVar = True
    is_random: ClassVar[bool | None] = False

    def place(self, params: Params, shape: Shape) -> Placement:
        return Placement(
            (1, 0, self.pixels, 0, 1, self.pixels), (shape[0] + 2 * self.pixels, shape[1] + 2 * self.pixels)
        )

    def describe(self, params: Params) -> str:
        return ""


@dataclass(frozen=True, repr=False)
class Flip(GeometricStep):
    """Mirror half of the images: "horizontal" swaps left and right, "vertical" top and bottom."""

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
    """Turn anticlockwise by 0, 90, 180 or 270 degrees."""

    is_random: ClassVar = True
    may_turn: ClassVar = True

    def draw(self, seed: int, shape: Shape) -> Params:
        return {"turns": int(uniform(seed, 0, 4))}

    def place(self, params: Params, shape: Shape) -> Placement:
        cos, sin = ((1, 0), (0, 1), (-1, 0), (0, -1))[params["turns"]]
        size = (shape[1], shape[0]) if sin else (shape[0], shape[1])
        return Placement(about_center(cos, sin, -sin, cos, shape, size), size, uncovers=False)

    def describe(self, params: Params) -> str:
        return f"turned {90 * params['turns']}°" if params["turns"] else ""

    def extremes(self, shape: Shape) -> list[Params]:
        return [{"turns": 1}, {"turns": 2}]


@dataclass(frozen=True, repr=False)
class Rotate(Ranged, GeometricStep):
    """Turn by up to `degrees` either way. A positive angle is anticlockwise."""

    degrees: float = setting(15.0, 0, 180)
    _parameter: ClassVar = ("degrees", "turned {:z.0f}°")

    def place(self, params: Params, shape: Shape) -> Placement:
        cos, sin = math.cos(math.radians(params["degrees"])), math.sin(math.radians(params["degrees"]))
        return Placement(about_center(cos, sin, -sin, cos, shape), (shape[0], shape[1]))


@dataclass(frozen=True, repr=False)
class Zoom(Ranged, GeometricStep):
    """Magnify about the centre by a factor from `low` to `high`. Below 1, the image shrinks."""

    low: float = setting(0.9, 0.1, 10, unit="times", slider=(0.25, 3))
    high: float = setting(1.1, 0.1, 10, unit="times", slider=(0.25, 3))
    _parameter: ClassVar = ("factor", "zoom ×{:.2f}")

    def place(self, params: Params, shape: Shape) -> Placement:
        return Placement(about_center(params["factor"], 0, 0, params["factor"], shape), (shape[0], shape[1]))


@dataclass(frozen=True, repr=False)
class Shear(Ranged, GeometricStep):
    """Slant sideways by up to `degrees` either way. A positive angle moves the bottom to the right."""

    degrees: float = setting(10.0, 0, 60)
    _parameter: ClassVar = ("degrees", "sheared {:z.0f}°")

    def place(self, params: Params, shape: Shape) -> Placement:
        return Placement(about_center(1, math.tan(math.radians(params["degrees"])), 0, 1, shape), (shape[0], shape[1]))


@dataclass(frozen=True, repr=False)
class Shift(GeometricStep):
    """Move by whole pixels, up to `fraction` of the width and of the height."""

    fraction: float = setting(0.1, 0, 1, unit="of the side")
    is_random: ClassVar = True

    def draw(self, seed: int, shape: Shape) -> Params:
        right, down = fractions(seed, 2)
        return self._by(2 * right - 1, 2 * down - 1, shape)

    def place(self, params: Params, shape: Shape) -> Placement:
        return Placement((1, 0, params["right"], 0, 1, params["down"]), (shape[0], shape[1]))

    def describe(self, params: Params) -> str:
        return f"moved ({params['right']:+},{params['down']:+})"

    def extremes(self, shape: Shape) -> list[Params]:
        return [self._by(-1, -1, shape), self._by(1, 1, shape)]

    def _by(self, right: float, down: float, shape: Shape) -> Params:
        return {"right": round(right * self.fraction * shape[1]), "down": round(down * self.fraction * shape[0])}
