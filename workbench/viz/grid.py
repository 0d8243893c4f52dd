"""Captioned tiles: with boxes and masks drawn on them, as HTML, as a PNG, and as a figure for a file."""

import re
import zlib
from collections.abc import Sequence
from dataclasses import replace
from functools import cache, lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageColor, ImageDraw, ImageFont

from workbench.image import warp
from workbench.image.pixels import Pixels, with_channels
from workbench.viz import markup
from workbench.viz.plots import COLORS, INK, SLIDE, Plot, as_png, blank_axes

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Tile = tuple[Pixels, str]

SAVED_SIDE = 300  # pixels of a tile in a file
_MASK_COLORS = np.array([(255, 64, 64), (64, 224, 64), (64, 128, 255), (255, 208, 0), (224, 64, 224), (0, 216, 216)])
_FONT = (cv2.FONT_HERSHEY_SIMPLEX, 0.45)
_PAGE_WIDTH = 840  # pixels below a cell, in a window of 1280
_GAP = 8  # pixels between tiles
_LINE = 15  # pixels from one line of text to the next
_ASCENT = 11  # pixels from the top of a line to its baseline
_MOST_LINES = 16  # of a caption
_MOST_LINES_IN_A_FILE = 6
_CELL = 150  # a tile's side in a file's layout, where the font is 12 high. The layout is then scaled to the file
_FONT_DPI = 108  # at this resolution, the 12 pixels of the font are 8 points
_BEYOND_THE_FONT = re.compile("[^\0-\u052f\u1e00-\u22ff]")  # the font has Latin, Greek, Cyrillic and symbols


class Tiles(NamedTuple):
    """Captioned images, for a page that may be light or dark."""

    captioned: Sequence[Tile]
    side: int = 112
    columns: int | None = None  # by default as many as fit
    legend: str = ""  # only for a file. On a page, the legend is a block of its own

    @property
    def can_be_lettered(self) -> bool:
        """Whether the font has every character of the captions."""
        return not any(_BEYOND_THE_FONT.search(caption) for _, caption in self.captioned)

    def png(self) -> bytes:
        """Draw with no background, in gray ink. Numbers stand for captions that the font cannot spell."""
        tiles = self.captioned
        if not self.can_be_lettered:
            tiles = [(pixels, f"Image {number}") for number, (pixels, _) in enumerate(tiles, 1)]
        columns = min(len(tiles), self.columns or _PAGE_WIDTH // (self.side + _GAP))
        layout = _Layout([Grid(tiles, "")], columns, self.side, _MOST_LINES)
        sheet = Image.new("RGBA", (layout.width, layout.height), f"{INK}00")
        pen = ImageDraw.Draw(sheet)
        for pixels, left, top, right, bottom in layout.images:
            pen.rectangle((left - 1, top - 1, right, bottom), INK)  # without a frame, a blank image would not show
            sheet.paste(Image.fromarray(with_channels(scaled(pixels, self.side), 3)), (left, top))
        for text, weight, left, top in layout.lines:
            pen.text((left, top), text, INK, _font(weight))
        return as_png(sheet)


class Grid(NamedTuple):
    tiles: Sequence[Tile]
    legend: str
    columns: int | None = None

    def blocks(self) -> tuple[Tiles, str]:
        return Tiles(self.tiles, 160, self.columns, self.legend), markup.paragraph(self.legend, muted=True)

    def plot(self) -> Plot:
        return replace(sheet([self], self.columns), quick_png=self.blocks()[0].png)


class _Layout:
    """The positions of some grids' images and lines of text, in pixels. Each grid stands below its legend."""

    def __init__(self, grids: Sequence[Grid], columns: int, side: int, most_lines: int) -> None:
        least_columns = 3 if any(grid.legend for grid in grids) else 1
        self.width = max(columns, least_columns) * (side + _GAP)
        self.height = 1  # room for the frames
        self.images: list[tuple[Pixels, int, int, int, int]] = []  # with left, top, right and bottom
        self.lines: list[tuple[str, str, int, int]] = []  # each a text, its weight, left and top
        for grid in grids:
            for line in _wrapped(grid.legend, "normal", self.width - _GAP):
                self.lines.append((line, "normal", 1, self.height))
                self.height += _LINE + 3
            for start in range(0, len(grid.tiles), columns):
                self._add_row(grid.tiles[start : start + columns], side, most_lines)

    def _add_row(self, tiles: Sequence[Tile], side: int, most_lines: int) -> None:
        bottom = self.height + max(_fitted(pixels, side)[0] for pixels, _ in tiles)
        for column, (pixels, caption) in enumerate(tiles):
            height, width = _fitted(pixels, side)
            left = 1 + column * (side + _GAP)
            self.images.append((pixels, left, bottom - height, left + width, bottom))
            title, _, rest = caption.partition("\n")
            lines = [(line, "bold") for line in _wrapped(title, "bold", side)]
            lines += [(line, "normal") for line in _wrapped(rest, "normal", side)]
            top = bottom + 3
            for line, weight in lines[:most_lines]:
                self.lines.append((line, weight, left, top))
                top += _LINE
            self.height = max(self.height, top + _GAP)


def sheet(grids: Sequence[Grid], columns: int | None = None, aspect: float = SLIDE[0] / SLIDE[1]) -> Plot:
    """Draw grids for a file, each below its legend. The default columns make the tiles largest on a slide."""
    most_columns = min(60, max(6, *(len(grid.tiles) for grid in grids)))
    counts = [columns] if columns else range(1, most_columns + 1)
    layouts = (_Layout(grids, count, _CELL, _MOST_LINES_IN_A_FILE) for count in counts)
    # The best layout fits into the narrowest frame with this aspect ratio.
    layout = min(layouts, key=lambda layout: max(layout.width, aspect * layout.height))

    def draw(figure: "Figure") -> None:
        axes = blank_axes(figure)
        for pixels, left, top, right, bottom in layout.images:
            axes.imshow(with_channels(scaled(pixels, SAVED_SIDE), 3), extent=(left, right, bottom, top), aspect="auto")
            axes.fill_between((left, right), bottom, top, fc="none", ec=INK, lw=0.4)  # the frame
        for text, weight, left, top in layout.lines:
            axes.text(left, top + _ASCENT, text, size=8, weight=weight)
        axes.set(xlim=(-_GAP, layout.width), ylim=(layout.height, -_GAP))

    return Plot(draw, (layout.width + _GAP) / _FONT_DPI, (layout.height + _GAP) / _FONT_DPI)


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
        mask_labels = warp.nearest(mask, (height, width)).astype(int)
        tints = _MASK_COLORS[mask_labels % len(_MASK_COLORS)]
        # Unlabelled area is hatched in gray, so that it looks like no class.
        is_light = np.add.outer(np.arange(height), np.arange(width)) % 8 < 4
        is_unlabelled = mask_labels == warp.UNLABELLED
        tints[is_unlabelled] = np.where(is_light[is_unlabelled, None], 224, 64)
        pixels[mask_labels > 0] = ((pixels + tints) // 2)[mask_labels > 0]
    for box in boxes:
        corners = np.clip(box[:4], 0, 1) * (width - 1, height - 1, width - 1, height - 1)
        left, top, right, bottom = corners.astype(int).tolist()
        color = ImageColor.getrgb(class_color(box.name, class_names))
        cv2.rectangle(pixels, (left, top), (right, bottom), color, 2 if width > 100 else 1)
        if box.name and with_names:
            text_width = cv2.getTextSize(box.name, *_FONT, 1)[0][0]
            cv2.rectangle(pixels, (left, top), (left + text_width + 8, top + 18), color, cv2.FILLED)
            cv2.putText(pixels, box.name, (left + 4, top + 14), *_FONT, (255, 255, 255))
    return pixels


def heated(pixels: Pixels, heat: NDArray[np.float32]) -> Pixels:
    """Lay a heat map on the image in gray, so that all color is the heat map's."""
    colors = cv2.applyColorMap((255 * heat).astype(np.uint8), cv2.COLORMAP_INFERNO)[..., ::-1]
    return (0.55 * colors + 0.45 * with_channels(pixels, 1)).astype(np.uint8)


def scaled(pixels: Pixels, side: int) -> Pixels:
    """Resize to a longer side of `side`. A small image shows its pixels as blocks."""
    resize = warp.nearest if side > 1.5 * max(pixels.shape[:2]) else warp.resize
    return resize(pixels, _fitted(pixels, side))


def _fitted(pixels: Pixels, side: int) -> tuple[int, int]:
    """Return an image's height and width once its longer side is `side`."""
    scale = side / max(pixels.shape[:2])
    return max(1, round(pixels.shape[0] * scale)), max(1, round(pixels.shape[1] * scale))


@cache
def _font(weight: str) -> ImageFont.FreeTypeFont:
    import matplotlib

    name = "DejaVuSans-Bold" if weight == "bold" else "DejaVuSans"
    return ImageFont.truetype(f"{matplotlib.get_data_path()}/fonts/ttf/{name}.ttf", 12)


@lru_cache(4096)  # `sheet` lays the same captions out many times
def _wrapped(text: str, weight: str, width: int) -> list[str]:
    """Break text into lines of at most `width` pixels, at spaces where it has any."""
    lines = []
    for rest in text.splitlines():
        while rest:
            length = min(len(rest), width // 3)  # no letter is narrower than 3 pixels
            while length > 1 and _font(weight).getlength(rest[:length]) > width:
                length -= 1
            if length < len(rest) and " " in rest[1 : length + 1]:
                length = rest.rindex(" ", 0, length + 1)
            lines.append(rest[:length])
            rest = rest[length:].lstrip()
    return lines
