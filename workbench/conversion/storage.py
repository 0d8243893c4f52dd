"""How one image is sized and encoded for storing. Prediction takes new photos the same way."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from workbench import pictures
from workbench.errors import check_choice
from workbench.pictures import Picture, Pixels

FITS = ("crop", "pad", "stretch")
ENCODINGS = ("keep", "jpeg", "png", "raw")


class Stored(NamedTuple):
    data: bytes
    height: int
    width: int
    channels: int


@dataclass(frozen=True)
class Storage:
    size: tuple[int, int] | None = None
    fit: str = "crop"
    encoding: str = "keep"
    antialias: bool = True

    def __post_init__(self) -> None:
        check_choice("fit", self.fit, FITS)
        check_choice("encoding", self.encoding, ENCODINGS)

    def store(self, picture: Picture, upright: bool) -> Stored:
        """Raises BadPicture unless the image decodes to its end."""
        fits = self.size is None or self.size == pictures.size_of(picture)
        if isinstance(picture, bytes) and fits and self.encoding != "raw":
            header = pictures.storable(picture, upright=upright)
            if header and self.encoding in ("keep", header.format):
                return Stored(picture, *header[1:])
        pixels = self._sized(picture, upright)
        if self.encoding == "raw":
            # Files come gray and coloured in one folder, and raw records do not say which they are.
            pixels = pictures.with_channels(pixels, 3) if upright else pixels
            return Stored(pixels.tobytes(), *pixels.shape)
        is_photo = isinstance(picture, bytes) and pictures.is_lossy(picture)
        format = self.encoding if self.encoding != "keep" else "jpeg" if is_photo else "png"
        return Stored(pictures.encode(pixels, format), *pixels.shape)

    def _sized(self, picture: Picture, upright: bool) -> Pixels:
        if self.size is None:
            return pictures.decode(picture, upright=upright)
        # Which way up the image is shows only on decoding, so allow for both.
        scale = max(self.size) / min(pictures.size_of(picture))
        pixels = pictures.decode(picture, shrink=pictures.shrink_for(scale) if self.antialias else 1, upright=upright)
        (height, width), have = self.size, pixels.shape[:2]
        if self.fit == "crop":
            scale = max(height / have[0], width / have[1])
            rows, columns = max(1, round(height / scale)), max(1, round(width / scale))
            top, left = (have[0] - rows) // 2, (have[1] - columns) // 2
            pixels = pixels[top : top + rows, left : left + columns]
        if self.fit != "pad":
            return pictures.resize(pixels, height, width, antialias=self.antialias)
        scale = min(height / have[0], width / have[1])
        rows, columns = max(1, round(have[0] * scale)), max(1, round(have[1] * scale))
        top, left = (height - rows) // 2, (width - columns) // 2
        padded = np.zeros((height, width, pixels.shape[2]), np.uint8)
        padded[top : top + rows, left : left + columns] = pictures.resize(pixels, rows, columns)
        return padded
