"""Captioned tiles: with boxes and masks drawn on them, as HTML, and as a PNG."""

import math
import re
from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

from workbench.image import warp
from workbench.image.pixels import Pixels, with_channels
from workbench.viz import markup
from workbench.viz.plots import INK, Plot, as_plot

Tile = tuple[Pixels, str]

_MARKS = np.array([(255, 64, 64), (64, 224, 64), (64, 128, 255), (255, 208, 0), (224, 64, 224), (0, 216, 216)])
_FONT = (cv2.FONT_HERSHEY_SIMPLEX, 0.45)
_PAGE_WIDTH = 840  # pixels below a cell, in a window of 1280
_GAP = 8  # pixels between tiles
_LINE = 15  # pixels from one line of text to the next
_MOST_LINES = 16  # of a caption
_BEYOND_THE_FONT = re.compile("[^\0-\u052f\u1e00-\u22ff]")  # which has Latin, Greek, Cyrillic and symbols


class Tiles(NamedTuple):
    """Captioned images, for a page whose color is unknown."""

    captioned: Sequence[Tile]
    side: int = 112

    @property
    def can_be_lettered(self) -> bool:
        return not any(_BEYOND_THE_FONT.search(caption) for _, caption in self.captioned)

    def plot(self) -> Plot:
        """Draw with no background, in gray ink. Numbers stand for captions that the font cannot spell."""
        side = self.side
        columns = min(len(self.captioned), _PAGE_WIDTH // (self.side + _GAP))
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
        return as_plot(sheet)


class Grid(NamedTuple):
    tiles: Sequence[Tile]
    legend: str

    def blocks(self) -> tuple[Tiles, str]:
        return Tiles(self.tiles, 160), markup.paragraph(self.legend, muted=True)

    def plot(self) -> Plot:
        """Draw for a file: on white, and about square."""
        side = 200
        font = _font("DejaVuSans")
        columns = max(1, math.ceil(math.sqrt(len(self.tiles))))
        width = columns * (side + _GAP) + _GAP
        heading = _wrapped(self.legend, font, width - 2 * _GAP)
        captions = [_wrapped(caption, font, side)[:6] for _, caption in self.tiles]
        top = _GAP + (_LINE * len(heading) + _GAP if heading else 0)
        row = side + _GAP + _LINE * max(map(len, captions), default=0)
        sheet = Image.new("RGB", (width, top + row * math.ceil(len(self.tiles) / columns)), "white")
        pen = ImageDraw.Draw(sheet)
        pen.text((_GAP, _GAP), "\n".join(heading), "black", font, spacing=3)
        for i, ((pixels, _), caption) in enumerate(zip(self.tiles, captions, strict=True)):
            x = _GAP + i % columns * (side + _GAP)
            y = top + i // columns * row
            tile = Image.fromarray(with_channels(scaled(pixels, side), 3))
            sheet.paste(tile, (x + (side - tile.width) // 2, y + (side - tile.height) // 2))
            pen.text((x, y + side + 2), "\n".join(caption), "black", font, spacing=3)
        return as_plot(sheet)


def overlaid(pixels: Pixels, boxes: Sequence[Any], mask: NDArray | None, *, with_names: bool) -> Pixels:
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
    for number, box in enumerate(boxes):
        left, top, right, bottom = (np.clip(box[:4], 0, 1) * ((width - 1, height - 1) * 2)).astype(int).tolist()
        color = _MARKS[number % len(_MARKS)].tolist()
        cv2.rectangle(pixels, (left, top), (right, bottom), color, 2 if width > 100 else 1)
        if box.name and with_names:
            length = cv2.getTextSize(box.name, *_FONT, 1)[0][0]
            cv2.rectangle(pixels, (left, top), (left + length + 8, top + 18), color, cv2.FILLED)
            cv2.putText(pixels, box.name, (left + 4, top + 14), *_FONT, (0, 0, 0))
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
