"""Captioned tiles: with boxes and masks drawn on them, as HTML, as a PNG, and as a figure for a file."""

import re
import zlib
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageColor, ImageDraw, ImageFont

from workbench.image import warp
from workbench.image.pixels import Pixels, with_channels
from workbench.viz import markup
from workbench.viz.plots import COLORS, INK, SLIDE, Plot, as_png

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Tile = tuple[Pixels, str]

SAVED_SIDE = 300  # pixels of a tile in a file
_MARKS = np.array([(255, 64, 64), (64, 224, 64), (64, 128, 255), (255, 208, 0), (224, 64, 224), (0, 216, 216)])
_FONT = (cv2.FONT_HERSHEY_SIMPLEX, 0.45)
_PAGE_WIDTH = 840  # pixels below a cell, in a window of 1280
_GAP = 8  # pixels between tiles
_LINE = 15  # pixels from one line of text to the next
_MOST_LINES = 16  # of a caption
_CELL = 150  # pixels of the font, along a tile in a file
_FONT_DPI = 108  # at which the 12 pixels of the font are 8 points
_MOST_LINES_IN_A_FILE = 6
_BEYOND_THE_FONT = re.compile("[^\0-\u052f\u1e00-\u22ff]")  # which has Latin, Greek, Cyrillic and symbols


class Tiles(NamedTuple):
    """Captioned images, for a page whose color is unknown."""

    captioned: Sequence[Tile]
    side: int = 112
    columns: int | None = None  # by default as many as fit
    legend: str = ""  # for a file. A page has it as a block of its own

    @property
    def can_be_lettered(self) -> bool:
        return not any(_BEYOND_THE_FONT.search(caption) for _, caption in self.captioned)

    def png(self) -> bytes:
        """Draw with no background, in gray ink. Numbers stand for captions that the font cannot spell."""
        side = self.side
        columns = min(len(self.captioned), self.columns or _PAGE_WIDTH // (side + _GAP))
        images = [Image.fromarray(with_channels(scaled(pixels, side), 3)) for pixels, _ in self.captioned]
        words = [caption for _, caption in self.captioned]
        if not self.can_be_lettered:
            words = [f"Image {number}" for number in range(1, len(words) + 1)]
        captions = [_caption_lines(caption, side) for caption in words]
        rows = [slice(start, start + columns) for start in range(0, len(images), columns)]
        heights = [max(image.height for image in images[row]) for row in rows]
        texts = [_LINE * max(map(len, captions[row])) + _GAP for row in rows]
        sheet = Image.new("RGBA", (columns * (side + _GAP), sum(heights) + sum(texts) + 1), f"{INK}00")
        pen = ImageDraw.Draw(sheet)
        top = 1
        for row, height, text in zip(rows, heights, texts, strict=True):
            for column, (image, lines) in enumerate(zip(images[row], captions[row], strict=True)):
                left = 1 + column * (side + _GAP)
                x = left + (side - image.width) // 2
                y = top + (height - image.height) // 2
                pen.rectangle((x - 1, y - 1, x + image.width, y + image.height), INK)  # or a blank one would not show
                sheet.paste(image, (x, y))
                for number, (line, font) in enumerate(lines):
                    pen.text((left, top + height + 3 + number * _LINE), line, INK, font)
            top += height + text
        return as_png(sheet)


class Grid(NamedTuple):
    tiles: Sequence[Tile]
    legend: str
    columns: int | None = None

    def blocks(self) -> tuple[Tiles, str]:
        return Tiles(self.tiles, 160, self.columns, self.legend), markup.paragraph(self.legend, muted=True)

    def plot(self) -> Plot:
        return replace(sheet([self], self.columns), quick_png=self.blocks()[0].png)


class _Row(NamedTuple):
    """A line of text, or some tiles with the lines of their captions."""

    text: str = ""
    tiles: Sequence[tuple[Pixels, list[str]]] = ()

    @property
    def image_height(self) -> float:
        return max((_CELL * pixels.shape[0] / max(pixels.shape[:2]) for pixels, _ in self.tiles), default=0)

    @property
    def height(self) -> float:
        return max((self.image_height + _LINE * len(lines) + 2 * _GAP for _, lines in self.tiles), default=_LINE + 3)


def sheet(grids: Sequence[Grid], columns: int | None = None, aspect: float = SLIDE[0] / SLIDE[1]) -> Plot:
    """Draw grids for a file, each below its legend. The default columns make the tiles largest on a slide."""
    font = _font("DejaVuSans")
    captioned = [
        [(pixels, _wrapped(caption, font, _CELL)[:_MOST_LINES_IN_A_FILE]) for pixels, caption in grid.tiles]
        for grid in grids
    ]

    def width_of(columns: int) -> int:
        return max(columns, 3 if any(grid.legend for grid in grids) else 1) * (_CELL + _GAP) + _GAP

    def rows_of(columns: int) -> list[_Row]:
        rows = []
        for grid, tiles in zip(grids, captioned, strict=True):
            rows += [_Row(line) for line in _wrapped(grid.legend, font, width_of(columns) - 2 * _GAP)]
            rows += [_Row(tiles=tiles[start : start + columns]) for start in range(0, len(tiles), columns)]
        return rows

    def extent(columns: int) -> float:
        return max(width_of(columns), aspect * sum(row.height for row in rows_of(columns)))

    columns = columns or min(range(1, min(60, max(6, *map(len, captioned))) + 1), key=extent)
    rows = rows_of(columns)
    width = width_of(columns)
    height = sum(row.height for row in rows) + 2 * _GAP

    def draw(figure: "Figure") -> None:
        figure.set_layout_engine("none")
        axes = figure.add_axes((0, 0, 1, 1))
        top: float = _GAP
        for row in rows:
            axes.text(_GAP, top, row.text, va="top", size=8)
            for column, (pixels, lines) in enumerate(row.tiles):
                left = _GAP + column * (_CELL + _GAP)
                down, across = np.multiply(pixels.shape[:2], _CELL / max(pixels.shape[:2]))
                bottom = top + row.image_height
                box = (left, left + across, bottom, bottom - down)
                axes.imshow(with_channels(scaled(pixels, SAVED_SIDE), 3), extent=box, aspect="auto")
                axes.fill_between(box[:2], *box[2:], fc="none", ec=INK, lw=0.4)  # or a blank one would not show
                axes.text(left, bottom + 3, "\n".join(lines), va="top", size=8)
            top += row.height
        axes.set(xlim=(0, width), ylim=(height, 0))
        axes.set_axis_off()

    return Plot(draw, width / _FONT_DPI, height / _FONT_DPI)


def class_color(name: str, class_names: Sequence[str]) -> str:
    """Return the one color that a class has in tiles, boxes and maps."""
    number = class_names.index(name) if name in class_names else zlib.crc32(ascii(name).encode())
    return COLORS[number % len(COLORS)]


def overlaid(
    pixels: Pixels, boxes: Sequence[Any], mask: NDArray | None, class_names: Sequence[str] = (), *, with_names: bool
) -> Pixels:
    """Draw boxes and a mask on an image. `boxes` are in fractions of the image, and `mask` may have another size."""
    if mask is None and not boxes:
        return pixels
    pixels = with_channels(pixels, 3).copy()
    height, width = pixels.shape[:2]
    if mask is not None:
        small = warp.nearest(mask, (height, width)).astype(int)
        tints = _MARKS[small % len(_MARKS)]
        # Unlabelled area is hatched in gray, so that it looks like no class.
        is_light = np.add.outer(np.arange(height), np.arange(width)) % 8 < 4
        is_unlabelled = small == warp.UNLABELLED
        tints[is_unlabelled] = np.where(is_light[is_unlabelled, None], 224, 64)
        pixels[small > 0] = ((pixels + tints) // 2)[small > 0]
    for box in boxes:
        left, top, right, bottom = (np.clip(box[:4], 0, 1) * ((width - 1, height - 1) * 2)).astype(int).tolist()
        color = ImageColor.getrgb(class_color(box.name, class_names))
        cv2.rectangle(pixels, (left, top), (right, bottom), color, 2 if width > 100 else 1)
        if box.name and with_names:
            length = cv2.getTextSize(box.name, *_FONT, 1)[0][0]
            cv2.rectangle(pixels, (left, top), (left + length + 8, top + 18), color, cv2.FILLED)
            cv2.putText(pixels, box.name, (left + 4, top + 14), *_FONT, (255, 255, 255))
    return pixels


def heated(pixels: Pixels, heat: NDArray[np.float32]) -> Pixels:
    """Lay a heat map on the image in gray, so that all color is the heat map's."""
    colors = cv2.applyColorMap((255 * heat).astype(np.uint8), cv2.COLORMAP_INFERNO)[..., ::-1]
    return (0.55 * colors + 0.45 * with_channels(pixels, 1)).astype(np.uint8)


def scaled(pixels: Pixels, side: int) -> Pixels:
    """Resize to a longer side of `side`. A small image shows its pixels as blocks."""
    scale = side / max(pixels.shape[:2])
    size = max(1, round(pixels.shape[0] * scale)), max(1, round(pixels.shape[1] * scale))
    return warp.nearest(pixels, size) if scale > 1.5 else warp.resize(pixels, size)


@cache
def _font(name: str) -> ImageFont.FreeTypeFont:
    import matplotlib

    return ImageFont.truetype(f"{matplotlib.get_data_path()}/fonts/ttf/{name}.ttf", 12)


def _caption_lines(caption: str, width: int) -> list[tuple[str, ImageFont.FreeTypeFont]]:
    """Wrap a caption, and give each line its font. The title is bold."""
    title, _, rest = caption.partition("\n")
    parts = (title, _font("DejaVuSans-Bold")), (rest, _font("DejaVuSans"))
    return [(line, font) for text, font in parts for line in _wrapped(text, font, width)][:_MOST_LINES]


def _wrapped(text: str, font: Any, width: int) -> list[str]:
    lines = []
    for rest in text.splitlines():
        while rest:
            fits = min(len(rest), width // 3)
            while fits > 1 and font.getlength(rest[:fits]) > width:
                fits -= 1
            if fits < len(rest) and " " in rest[1 : fits + 1]:
                fits = rest.rindex(" ", 0, fits + 1)
            lines.append(rest[:fits])
            rest = rest[fits:].lstrip()
    return lines
