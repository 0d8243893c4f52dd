"""Flowers of five species, drawn from a seed. Colors overlap between species, so shape matters too."""

import math
from functools import cache

import cv2
import numpy as np
from numpy.typing import ArrayLike, NDArray

from workbench.image.pixels import Pixels

VERSION = 1  # raise it when the drawings change, so that caches are drawn again
SPECIES = ("daisy", "dandelion", "roses", "sunflowers", "tulips")

_SIZES = ((240, 320), (320, 240), (213, 320), (256, 256), (333, 500), (180, 240), (375, 500), (300, 400))
_RED = (205, 25, 45)
_PINK = (245, 125, 165)
_YELLOW = (250, 205, 30)
_WHITE = (248, 246, 240)
_ORANGE = (248, 135, 35)
_PURPLE = (145, 65, 175)
_GREEN = (60, 120, 45)
_SKIES = ((120, 170, 235), (200, 215, 230), (55, 95, 45), (25, 40, 25), (235, 200, 160), (110, 150, 80))
_GROUNDS = ((70, 125, 50), (40, 80, 35), (115, 90, 60), (140, 160, 70), (120, 120, 115))
_SHADES = np.array([[0.72], [1], [0.93]])  # of a petal's edge, face and throat
_SHIFT = 4  # the bits of a coordinate that OpenCV takes as its fraction, so a pixel has 16 steps
_GOLDEN_ANGLE = math.pi * (3 - math.sqrt(5))


def flower(species: str, seed: int, number: int) -> Pixels:
    random = np.random.RandomState([seed, SPECIES.index(species), number])
    height, width = _SIZES[random.randint(len(_SIZES))]
    brush = _Brush(_background(random, height, width), random)
    look = random.rand()  # picks the color and the form, which the flowers of one image share
    side = min(height, width)
    for _ in range(random.choice((0, 0, 1, 2, 4))):  # further back, and so out of focus
        brush.plant(species, look, random.uniform(0.05, 0.95, 2) * (width, height), side * random.uniform(0.1, 0.2))
    brush.canvas = cv2.GaussianBlur(brush.canvas, (7, 7), random.uniform(0.8, 2.5))
    brush.plant(species, look, random.uniform(0.33, 0.67, 2) * (width, height), side * random.uniform(0.2, 0.44))
    return _lit(brush.canvas, random)


def pair(seed: int, number: int) -> tuple[Pixels, list[tuple[str, NDArray]]]:
    """Draw two flowers, and return each one's species and the box of its head: xmin, ymin, xmax, ymax in pixels."""
    random = np.random.RandomState([seed, len(SPECIES), number])
    height, width = _SIZES[0]
    brush = _Brush(_background(random, height, width), random)
    boxes = []
    for species, center_x in zip(random.choice(SPECIES, 2, replace=False).tolist(), (0.27, 0.73), strict=True):
        center = np.array([center_x + random.uniform(-0.04, 0.04), random.uniform(0.3, 0.65)]) * (width, height)
        brush.plant(species, random.rand(), center, height * random.uniform(0.13, 0.24))
        points = np.concatenate(brush.head) / 16
        boxes.append((species, np.r_[points.min(axis=0), points.max(axis=0)]))
    return _lit(brush.canvas, random), boxes


def _background(random: np.random.RandomState, height: int, width: int) -> NDArray:
    """Draw a sky that blends into a patchy ground, with blades of grass."""
    sky, ground = (np.array(colors[random.randint(len(colors))]) for colors in (_SKIES, _GROUNDS))
    blend = np.clip((np.linspace(0, 1, 8) - random.uniform(0, 0.7)) * 4, 0, 1)[:, None, None]
    patches = (sky + (ground - sky) * blend) * (1 + random.normal(0, 0.05 + 0.15 * blend, (8, 8, 1)))
    canvas = cv2.resize(np.clip(patches, 0, 255).astype(np.uint8), (width, height), interpolation=cv2.INTER_CUBIC)
    for _ in range(random.randint(10, 60)):  # grass
        x = random.randint(width)
        top = int(height * random.uniform(0.45, 0.95))
        lean = random.randint(-40, 40)
        color = (np.array(_GREEN) * random.uniform(0.5, 1.6)).tolist()
        cv2.line(canvas, (x, height), (x + lean, top), color, random.randint(1, 4), cv2.LINE_AA)
    return canvas


def _lit(canvas: NDArray, random: np.random.RandomState) -> Pixels:
    """Light a drawing at random: as a whole, from corner to corner, and with a tint."""
    light = random.uniform(0.75, 1.15) * random.uniform(0.82, 1.12, (2, 2, 1)) * random.uniform(0.93, 1.07, 3)
    spread = cv2.resize(light.astype(np.float32), (canvas.shape[1], canvas.shape[0]))
    return np.asarray(cv2.multiply(canvas, spread, dtype=cv2.CV_8U), np.uint8)


class _Brush:
    """Draws in a flower's own plane, where its center is (0, 0) and its radius 1."""

    def __init__(self, canvas: NDArray, random: np.random.RandomState) -> None:
        self.canvas = canvas
        self.random = random
        self.center = np.zeros(2)
        self.pose = np.eye(2)
        self.head: list[NDArray] = []  # the points that the latest flower's head was drawn through

    def plant(self, species: str, look: float, center: NDArray, radius: float) -> None:
        """Draw a stem, its leaves and a flower's head. The method named after the species draws the head."""
        random = self.random
        self.center = center
        lean = random.normal(0, 0.3)
        rotation = radius * np.array([[math.cos(lean), math.sin(lean)], [-math.sin(lean), math.cos(lean)]])
        self.pose = rotation
        along_stem = np.linspace(0, 1, 14)
        bend = random.normal(0, 1.5)
        self.strokes([np.column_stack([bend * along_stem**2, 9 * along_stem])], np.multiply(_GREEN, 0.9), 0.07 * radius)
        for side in random.choice((-1, 1), random.randint(1, 4)):
            node = random.uniform(0.14, 0.3)
            has_slim_leaves = species in ("tulips", "dandelion")
            angle = -math.pi / 2 + side * random.uniform(0.3, 0.6 if has_slim_leaves else 1.5)
            self.petal(
                angle,
                1.3 if has_slim_leaves else 0.9,
                0.13 if has_slim_leaves else 0.26,
                _GREEN,
                origin=(bend * node**2, 9 * node),
            )
        self.pose = np.diag([1, 1 if species == "tulips" else random.uniform(0.6, 1)]) @ rotation  # seen at a slant
        self.head = []
        getattr(self, species)(look)

    def daisy(self, look: float) -> None:
        color = _pick(look, _WHITE, _WHITE, _WHITE, (250, 200, 220), (215, 190, 240))
        self.ring(self.random.randint(13, 22), 1, 0.12, color, tip=0.4)
        self.disc(self.random.uniform(0.22, 0.3), (240, 185, 25), (200, 135, 15), 40)

    def sunflowers(self, look: float) -> None:
        color = _pick(look, _YELLOW, _YELLOW, (250, 170, 20))
        count = self.random.randint(16, 24)
        self.ring(count, 1.05, 0.14, np.multiply(color, 0.85), tip=0.9)
        self.ring(count, 0.98, 0.14, color, tip=0.9)
        self.disc(self.random.uniform(0.38, 0.52), (65, 38, 18), (135, 90, 35), 110)

    def dandelion(self, look: float) -> None:
        if look < 0.55:
            for length, shade in ((0.9, 0.9), (0.72, 1), (0.5, 1.03), (0.27, 0.92)):
                self.ring(int(44 * length) + 6, length, 0.04, np.multiply(_YELLOW, shade), tip=0.2)
            return
        self.disc(0.13, (125, 105, 70), (80, 65, 40), 10)  # gone to seed
        seeds = np.arange(90)
        tips = (0.9 * ((seeds + 20) / 110) ** 0.4 * _direction(seeds * _GOLDEN_ANGLE)).T
        self.strokes(np.stack([0.15 * tips, tips], axis=1), (205, 205, 195), 1)
        for angle in range(3):
            hairs = 0.09 * _direction(angle + seeds).T
            self.strokes(np.stack([tips - hairs, tips + hairs], axis=1), _WHITE, 1)

    def roses(self, look: float) -> None:
        color = _pick(look, _RED, _RED, _PINK, _PINK, _WHITE, _YELLOW, _ORANGE)
        for petal in range(24):  # a spiral, from the outside in
            reach = 1 - petal / 26
            shade = 0.65 + 0.35 * reach
            origin = -0.1 * reach * _direction(petal * _GOLDEN_ANGLE)
            self.petal(petal * _GOLDEN_ANGLE, reach, 0.5 * reach, np.multiply(color, shade), tip=0.3, origin=origin)

    def tulips(self, look: float) -> None:
        color = _pick(look, _RED, _RED, _PINK, _YELLOW, _ORANGE, _PURPLE, _WHITE)
        spread = self.random.uniform(0.15, 0.42)
        for lean, shade in ((-0.5, 0.65), (0.5, 0.65), (-1, 0.88), (1, 0.88), (0, 1)):
            origin = (0.08 * lean, 0.75)
            self.petal(
                lean * spread - math.pi / 2, 1.5, 0.36, np.multiply(color, shade), tip=0.6, origin=origin, belly=0.8
            )

    def ring(self, count: int, length: float, width: float, color: ArrayLike, tip: float) -> None:
        start = self.random.uniform(0, math.tau)
        for petal in self.random.permutation(count):
            angle = start + math.tau * (petal + self.random.normal(0, 0.12)) / count
            self.petal(angle, length * self.random.uniform(0.9, 1.05), width, color, tip=tip)

    def petal(
        self,
        angle: float,
        length: float,
        width: float,
        color: ArrayLike,
        *,
        tip: float = 0.9,
        origin: ArrayLike = (0, 0),
        belly: float = 1.4,
    ) -> None:
        """Draw a petal. A small `tip` is round and a large one pointed. `belly` moves the widest part outwards."""
        cos = math.cos(angle)
        sin = math.sin(angle)
        axes = ((length * cos, length * sin), (-width * sin, width * cos))
        colors = _SHADES * color * self.random.uniform(0.92, 1.04)
        for points, shade in zip(self._points(_outlines(tip, belly) @ axes + origin), colors.tolist(), strict=True):
            cv2.fillPoly(self.canvas, [points], shade, cv2.LINE_AA, _SHIFT)

    def disc(self, radius: float, color: ArrayLike, seed_color: ArrayLike, seeds: int) -> None:
        rim = radius * _direction(np.linspace(0, math.tau, 24)).T
        cv2.fillPoly(self.canvas, [self._points(rim)], np.array(color).tolist(), cv2.LINE_AA, _SHIFT)
        spiral = 0.92 * radius * np.sqrt(np.arange(seeds) / seeds) * _direction(np.arange(seeds) * _GOLDEN_ANGLE)
        size = int(0.3 * np.abs(self.pose).max())
        for point in self._points(spiral.T).tolist():
            cv2.circle(self.canvas, point, size, np.array(seed_color).tolist(), -1, cv2.LINE_AA, _SHIFT)

    def strokes(self, lines: ArrayLike, color: ArrayLike, pixels: float) -> None:
        points = list(self._points(lines))
        cv2.polylines(self.canvas, points, False, np.array(color).tolist(), max(1, int(pixels)), cv2.LINE_AA, _SHIFT)

    def _points(self, points: ArrayLike) -> NDArray[np.int32]:
        """Move points onto the canvas, in sixteenths of a pixel."""
        placed = (16 * (np.asarray(points) @ self.pose + self.center)).astype(np.int32)
        self.head.append(placed.reshape(-1, 2))
        return placed


@cache
def _outlines(tip: float, belly: float) -> NDArray:
    """Return the edge, face and throat of a petal of length and half-width 1."""
    along = (1 - np.cos(np.linspace(0, math.pi, 10))) / 2
    across = np.abs(np.sin(math.pi * along**belly)) ** max(tip, 0.45)
    outline = np.column_stack([np.r_[along, along[::-1]], np.r_[across, -across[::-1]]])
    return np.array([outline * scale for scale in ((1, 1), (0.98, 0.88), (0.62, 0.5))])


def _direction(angle: ArrayLike) -> NDArray:
    return np.array([np.cos(angle), np.sin(angle)])


def _pick(look: float, *colors: tuple[int, int, int]) -> tuple[int, int, int]:
    return colors[int(look * len(colors))]
