"""An image as a dataset holds it, decoded only as far as it is needed."""

from typing import NamedTuple

import numpy as np
import xxhash
from numpy.typing import NDArray

from workbench.image import codec, deep, transparency, warp
from workbench.image.pixels import Pixels, shown_bands, shown_channels


class StoredImage(NamedTuple):
    """An image file's content, or bare pixels. Any method may raise CorruptImage."""

    content: bytes | NDArray  # an array is height × width × bands
    # A photo is rotated as its EXIF says. An image in a record is not, so that it looks as it does to TensorFlow.
    is_photo: bool = False
    value_range: deep.Range | None = None  # the values of black and white, for pixels of more than 8 bits
    background: int = transparency.WHITE  # the gray behind transparent pixels
    mixed_scales: str = ""  # the error that decoding raises, if the dataset's images have different ranges of values

    @property
    def shape(self) -> tuple[int, int, int]:
        """The shape that `decode()` gives, from the header alone."""
        if isinstance(self.content, bytes):
            return codec.shape_of(self.content, upright=self.is_photo)
        height, width, bands = self.content.shape
        return height, width, shown_channels(bands)

    @property
    def digest(self) -> int:
        """A checksum, which is equal for exact copies."""
        return xxhash.xxh3_64_intdigest(self.content if isinstance(self.content, bytes) else self.content.tobytes())

    def decode(self, shrink: int = 1) -> Pixels:
        """Decode with each `shrink` × `shrink` block as one pixel. `shrink` is a power of two."""
        if self.mixed_scales:
            raise deep.scale_question(self.mixed_scales)
        if isinstance(self.content, bytes):
            return codec.decode(
                self.content,
                shrink=shrink,
                upright=self.is_photo,
                value_range=self.value_range,
                background=self.background,
            )
        with_alpha = self.with_alpha()
        if with_alpha is None:
            return warp.reduce(codec.scaled(self.content, self.value_range), shrink)
        pixels = transparency.flattened(with_alpha, self.background)
        transparency.check_visible(pixels, with_alpha[..., -1], self.background)
        return warp.reduce(pixels, shrink)

    def with_alpha(self) -> Pixels | None:
        """Return the pixels with alpha as their last channel, or None if the image has no transparency."""
        if isinstance(self.content, bytes):
            return codec.with_alpha(self.content)
        may_have_alpha = self.content.dtype == np.uint8 and self.content.shape[2] in (2, 4)
        return self.content if may_have_alpha and transparency.is_alpha(self.content[..., -1]) else None

    def extent(self) -> deep.Extent | None:
        """Measure the values of a deep image. Return None for an 8-bit one."""
        values = self.deep_values()
        if values is None or values.dtype == np.uint8:  # 8 bits, in five or more bands
            return None
        return deep.extent_of(shown_bands(values))

    def deep_values(self) -> NDArray | None:
        """Return the values as they are stored, or None for ordinary 8-bit pixels."""
        if isinstance(self.content, bytes):
            return codec.deep_values(self.content)
        is_ordinary = self.content.dtype == np.uint8 and self.content.shape[2] < 5  # RGBA has four bands
        return None if is_ordinary else self.content

    def thumbnail(self, side: int) -> Pixels:
        """Decode with no side over `side`."""
        pixels = self.decode(warp.shrink_for(side / max(self.shape[:2])))
        height, width = pixels.shape[:2]
        scale = side / max(height, width)
        if scale >= 1:
            return pixels
        return warp.resize(pixels, (max(1, round(height * scale)), max(1, round(width * scale))))
