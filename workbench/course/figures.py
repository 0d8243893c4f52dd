"""The lessons' diagrams. With no background, gray ink and white on color, each suits a light and a dark page."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from workbench.errors import check_choice
from workbench.image.pixels import Pixels
from workbench.samples import drawn
from workbench.viz.plots import INK, Plot, blank_axes

_WIDTH = 840  # pixels
# White text on each has a contrast of 4.5 or more.
_BLUE = "#1f6fb5"
_ORANGE = "#b85a00"
_GREEN = "#2b7d32"
_PURPLE = "#7e57b8"
_RED = "#c62f2f"
_GRAY = "#686868"


class _Pen:
    """Draws in pixels, from the top left corner."""

    def __init__(self, axes: Any) -> None:
        self.axes = axes

    def box(self, x: float, y: float, width: float, height: float, words: str = "", color: str = _BLUE) -> None:
        self.rectangle(x, y, width, height, color=color, linewidth=0)
        self.axes.text(x + width / 2, y + height / 2, words, ha="center", va="center", color="white", size=10)

    def frame(self, x: float, y: float, width: float, height: float, color: str = INK, weight: float = 1) -> None:
        self.rectangle(x, y, width, height, fill=False, edgecolor=color, linewidth=weight, zorder=3)

    def rectangle(self, x: float, y: float, width: float, height: float, **style: Any) -> None:
        self.axes.fill([x, x + width, x + width, x], [y, y, y + height, y + height], **style)

    def strip(self, y: float, parts: list[tuple[int, int, str, str, str]]) -> None:
        """Draw boxes in a row, each with a note below it."""
        for x, width, name, note, color in parts:
            self.box(x, y, width, 40, name, color)
            self.note(x + width / 2, y + 48, note)

    def note(self, x: float, y: float, words: str, align: str = "center") -> None:
        self.axes.text(x, y, words, ha=align, va="top", size=10)

    def title(self, x: float, y: float, words: str) -> None:
        self.axes.text(x, y, words, va="top", size=10, weight="bold")

    def arrow(self, start: tuple[float, float], end: tuple[float, float]) -> None:
        self.axes.annotate("", end, start, arrowprops={"arrowstyle": "->", "color": INK, "linewidth": 1.5})

    def image(self, x: float, y: float, width: float, height: float, pixels: Pixels) -> None:
        self.axes.imshow(pixels, extent=(x, x + width, y + height, y))

    def chain(self, y: float, stages: Sequence[tuple[str, str, str]]) -> None:
        """Draw boxes with arrows between them. Each stage has a name, a note and a color."""
        gap = 24
        width = (_WIDTH - 20 + gap) / len(stages) - gap
        lefts = [10 + number * (width + gap) for number in range(len(stages))]
        for x, (name, note, color) in zip(lefts, stages, strict=True):
            self.box(x, y, width, 44, name, color)
            self.note(x + width / 2, y + 52, note)
        for left, right in pairwise(lefts):
            self.arrow((left + width, y + 22), (right, y + 22))


def _path(pen: _Pen) -> None:
    stages = [
        ("Images", "a folder for\neach class", _GRAY),
        ("Records", "packed, shuffled\nand split\n(lessons 1 to 3)", _BLUE),
        ("Batches", "one size, changed\na little each time\n(lesson 4)", _GREEN),
        ("Model", "learns from\nthe batches\n(lessons 5 and 6)", _PURPLE),
        ("Answer", "a probability\nfor each class", _ORANGE),
    ]
    pen.chain(10, stages)


def _record(pen: _Pen) -> None:
    pen.title(10, 4, "A TFRecord file")
    for number, (x, width) in enumerate([(10, 170), (183, 250), (436, 130), (569, 200)]):
        pen.box(x, 26, width, 34, f"record {number}", _BLUE if number == 1 else _GRAY)
    pen.note(795, 34, "…")
    pen.arrow((183, 60), (12, 108))
    pen.arrow((433, 60), (828, 108))
    parts = [
        (10, 150, "length", "8 bytes, lowest\nbyte first", _ORANGE),
        (163, 120, "checksum", "4 bytes, of\nthe length", _PURPLE),
        (286, 421, "data", "as many bytes as the length says,\nusually a serialized Example", _BLUE),
        (710, 120, "checksum", "4 bytes, of\nthe data", _PURPLE),
    ]
    pen.strip(110, parts)


def _example(pen: _Pen) -> None:
    pen.frame(10, 6, 620, 208)
    pen.title(20, 13, "tf.train.Example")
    pen.frame(22, 36, 596, 168)
    pen.title(32, 43, "tf.train.Features: a name for each tf.train.Feature")
    rows = [
        ('"image"', "BytesList", "[the bytes of a JPEG file]", _BLUE),
        ('"label"', "Int64List", "[2]", _GREEN),
        ('"stem_cm"', "FloatList", "[31.5, 28.0]", _PURPLE),
    ]
    for number, (name, kind, values, color) in enumerate(rows):
        y = 70 + 43 * number
        pen.box(34, y, 130, 36, name, _GRAY)
        pen.arrow((164, y + 18), (200, y + 18))
        pen.box(200, y, 120, 36, kind, color)
        pen.box(323, y, 283, 36, values, color)
    pen.arrow((632, 120), (712, 120))
    pen.note(672, 94, "serialize")
    pen.box(714, 98, 116, 44, "bytes", _ORANGE)
    pen.note(772, 150, "a record's data")


def _shards(pen: _Pen) -> None:
    def strip(x: float, y: float, classes: Any) -> None:
        for number, label in enumerate(classes):
            pen.box(x + 20 * number, y, 18, 26, "ABC"[label], (_BLUE, _ORANGE, _GREEN)[label])

    random = np.random.RandomState(3)
    train = random.permutation(np.repeat(range(3), 8))
    validation = random.permutation(np.repeat(range(3), 2))
    for y, words in ((14, "Class folders"), (90, "Split and shuffle"), (182, "Write shards")):
        pen.title(10, y, words)
    for label in range(3):
        strip(180 + 220 * label, 8, [label] * 10)
    pen.arrow((500, 40), (500, 78))
    strip(180, 84, train)
    pen.note(420, 116, "train: 80% of each class")
    strip(700, 84, validation)
    pen.note(760, 116, "validation: 20%")
    pen.arrow((500, 136), (500, 168))
    files = [(180, train[:12], "train-00000-of-00002"), (440, train[12:], "train-00001-of-00002")]
    for x, classes, name in [*files, (700, validation, "validation-…")]:
        strip(x, 176, classes)
        pen.frame(x - 4, 172, 20 * len(classes) + 6, 34)
        pen.note(x + 10 * len(classes), 212, name)


def _planes(pen: _Pen) -> None:
    def value(position: int, y: float, pixel: int, channel: int) -> None:
        pen.box(230 + 50 * position, y, 47, 34, f"{'RGB'[channel]}{pixel + 1}", (_RED, _GREEN, _BLUE)[channel])

    pen.title(10, 20, "Four pixels")
    for pixel in range(4):
        pen.box(10 + 53 * (pixel % 2), 46 + 53 * (pixel // 2), 50, 50, str(pixel + 1), _GRAY)
        for channel in range(3):
            value(3 * pixel + channel, 30, pixel, channel)
            value(4 * channel + pixel, 124, pixel, channel)
    pen.title(230, 6, "Rows, or channels last: (height, width, 3)")
    pen.title(230, 100, "Planes, or channels first: (3, height, width)")
    pen.arrow((122, 86), (222, 48))
    pen.arrow((122, 108), (222, 140))


def _pipeline(pen: _Pen) -> None:
    stages = [
        ("read", "records from\nthe shards", _BLUE),
        ("decode", "bytes to pixels,\nof one size", _BLUE),
        ("cache", "keep them\nin memory", _GRAY),
        ("shuffle", "a new order", _GREEN),
        ("augment", "new random\nchanges", _GREEN),
        ("batch", "stack several\nfor the model", _GREEN),
    ]
    pen.box(10, 6, 398, 24, "the same in every epoch, so done only once", _BLUE)
    pen.box(432, 6, 398, 24, "done again in every epoch", _GREEN)
    pen.chain(44, stages)


def _evaluation(pen: _Pen) -> None:
    photo = drawn.flower("sunflowers", 1, 0)
    side = min(photo.shape[:2])
    top = (photo.shape[0] - side) // 2
    left = (photo.shape[1] - side) // 2
    photo = photo[top : top + side, left : left + side]

    def row(y: int, name: str, note: str, corners: Sequence[tuple[float, float]], is_random: bool) -> None:
        pen.title(10, y + 16, name)
        pen.note(10, y + 40, note, "left")
        pen.image(200, y, 120, 120, photo)
        pen.arrow((328, y + 60), (392, y + 60))
        for epoch, (across, down) in enumerate(corners):
            color = (_ORANGE, _BLUE, _RED)[epoch] if is_random else _PURPLE
            crop = photo[int(down * side) :, int(across * side) :][: int(0.7 * side), : int(0.7 * side)]
            pen.frame(200 + 120 * across, y + 120 * down, 84, 84, color, 2)
            pen.image(400 + 145 * epoch, y, 120, 120, crop[:, ::-1] if is_random and epoch == 1 else crop)
            pen.frame(400 + 145 * epoch, y, 120, 120, color, 3)

    for epoch in range(3):
        pen.note(460 + 145 * epoch, 2, f"epoch {epoch + 1}")
    row(26, "Training", "random: another\ncrop or flip\nin each epoch", [(0.02, 0.02), (0.28, 0.1), (0.1, 0.28)], True)
    row(166, "Evaluation", "fixed: always the\ncenter, and at\nthe same scale", [(0.15, 0.15)] * 3, False)


def _splits(pen: _Pen) -> None:
    parts = [
        (10, 400, "train", "The model learns from these.\nIts score here is too high.", _BLUE),
        (413, 207, "validation", "Use these to choose the\nepoch, model and recipe.", _GREEN),
        (623, 207, "test", "Use these only once,\nfor the final score.", _ORANGE),
    ]
    pen.strip(8, parts)


def _model(pen: _Pen) -> None:
    pen.image(20, 20, 110, 110, drawn.flower("sunflowers", 1, 0))
    pen.note(75, 150, "image\n3 channels")
    for x, side, channels in ((180, 84, 4), (320, 52, 8), (450, 26, 14)):
        for channel in range(channels):
            left = x + 4 * channel
            top = 75 - side / 2 + 4 * (channel - channels / 2)
            pen.rectangle(left, top, side, side, facecolor=_BLUE, edgecolor="white", linewidth=0.5)
    pen.note(355, 150, "convolutions and pooling\nfewer pixels, but more channels")
    pen.box(590, 20, 16, 110, color=_PURPLE)
    pen.note(598, 150, "one number for\neach channel")
    for number, (name, share) in enumerate(zip(drawn.SPECIES, (0.08, 0.2, 0.03, 0.65, 0.04), strict=True)):
        pen.note(756, 22 + 22 * number, name, "right")
        pen.box(762, 22 + 22 * number, 100 * share, 16, color=_ORANGE)
    pen.note(755, 150, "dense and softmax:\nprobabilities")
    for start, end in ((136, 174), (280, 316), (406, 446), (538, 582), (614, 664)):
        pen.arrow((start, 75), (end, 75))


_FIGURES: dict[str, tuple[Callable[[_Pen], None], int]] = {  # each with its height in pixels
    "path": (_path, 120),
    "record": (_record, 200),
    "example": (_example, 220),
    "shards": (_shards, 236),
    "planes": (_planes, 170),
    "pipeline": (_pipeline, 138),
    "evaluation": (_evaluation, 294),
    "splits": (_splits, 98),
    "model": (_model, 192),
}


def figure(name: str) -> Plot:
    """Draw one of the lessons' diagrams.

    Args:
        name: "path", "record", "example", "shards", "planes", "pipeline", "evaluation", "splits" or "model".

    Returns:
        An image that shows itself in a notebook, and has `.save(path)`.

    Example:
        >>> course.figure("splits").save("splits.png")
    """
    check_choice("name", name, _FIGURES)
    draw, height = _FIGURES[name]

    def draw_on(sheet: Any) -> None:
        axes = blank_axes(sheet)
        draw(_Pen(axes))
        axes.set(xlim=(0, _WIDTH), ylim=(height, 0))

    return Plot(draw_on, _WIDTH / 100, height / 100)
