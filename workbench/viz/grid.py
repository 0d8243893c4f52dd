"""Captioned tiles: with boxes and masks drawn on them, as HTML, and as a PNG."""

import io
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

from workbench.image import warp
from workbench.image.pixels import Pixels, with_channels
from workbench.viz import markup
from workbench.viz.plots import Plot

Tile = tuple[Pixels, str]

_MARKS = np.array([(255, 64, 64), (64, 224, 64), (64, 128, 255), (255, 208, 0), (224, 64, 224), (0, 216, 216)])
_FONT = (cv2.FONT_HERSHEY_SIMPLEX, 0.45)


class Grid(NamedTuple):
    tiles: Sequence[Tile]
    legend: str

    def html(self) -> str:
        return markup.tiles(self.tiles, 160) + markup.paragraph(self.legend, muted=True)

    def plot(self) -> Plot:
        import matplotlib

        side, gap, line = 200, 8, 15
        font = ImageFont.truetype(f"{matplotlib.get_data_path()}/fonts/ttf/DejaVuSans.ttf", 12)
        columns = max(1, math.ceil(math.sqrt(len(self.tiles))))
        width = columns * (side + gap) + gap
        heading = _wrapped(self.legend, font, width - 2 * gap)
        captions = [_wrapped(caption, font, side)[:6] for _, caption in self.tiles]
        top = gap + (line * len(heading) + gap if heading else 0)
        row = side + gap + line * max(map(len, captions), default=0)
        sheet = Image.new("RGB", (width, top + row * math.ceil(len(self.tiles) / columns)), "white")
        pen = ImageDraw.Draw(sheet)
        pen.text((gap, gap), "\n".join(heading), "black", font, spacing=3)
        for i, ((pixels, _), caption) in enumerate(zip(self.tiles, captions, strict=True)):
            x, y = gap + i % columns * (side + gap), top + i // columns * row
            tile = Image.fromarray(with_channels(scaled(pixels, side), 3))
            sheet.paste(tile, (x + (side - tile.width) // 2, y + (side - tile.height) // 2))
            pen.text((x, y + side + 2), "\n".join(caption), "black", font, spacing=3)
        png = io.BytesIO()
        sheet.save(png, "PNG", compress_level=3)
        return Plot(png.getvalue())


def overlaid(pixels: Pixels, boxes: Sequence[Any], mask: NDArray | None, *, with_names: bool) -> Pixels:
    """`boxes` are in fractions of the image, and `mask` may have another size."""
    if mask is None and not boxes:
        return pixels
    pixels = with_channels(pixels, 3).copy()
    height, width = pixels.shape[:2]
    if mask is not None:
        small = warp.nearest(mask, (height, width)).astype(int)
        pixels[small > 0] = ((pixels + _MARKS[small % len(_MARKS)]) // 2)[small > 0]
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
    """The image in gray, so that all color is the heat map's."""
    colors = cv2.applyColorMap((255 * heat).astype(np.uint8), cv2.COLORMAP_INFERNO)[..., ::-1]
    return (0.55 * colors + 0.45 * with_channels(pixels, 1)).astype(np.uint8)


def scaled(pixels: Pixels, side: int) -> Pixels:
    """A small image shows its pixels as blocks."""
    scale = side / max(pixels.shape[:2])
    size = max(1, round(pixels.shape[0] * scale)), max(1, round(pixels.shape[1] * scale))
    return warp.nearest(pixels, size) if scale > 1.5 else warp.resize(pixels, size)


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
