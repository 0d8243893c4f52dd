"""An image as a dataset holds it, decoded only as far as it is needed."""

from typing import NamedTuple

import xxhash

from workbench.image import codec, warp
from workbench.image.pixels import Pixels


class StoredImage(NamedTuple):
    """An image file's content, or bare pixels. Whatever looks inside may raise CorruptImage."""

    content: bytes | Pixels
    # A photo is turned as its EXIF says. An image in a record is not, so that it looks as it does to TensorFlow.
    is_photo: bool = False

    @property
    def shape(self) -> tuple[int, int, int]:
        """Of `decode()`, from the header alone."""
        if isinstance(self.content, bytes):
            return codec.shape_of(self.content, upright=self.is_photo)
        height, width, channels = self.content.shape
        return height, width, channels

    @property
    def digest(self) -> int:
        """Equal for exact copies."""
        return xxhash.xxh3_64_intdigest(self.content if isinstance(self.content, bytes) else self.content.tobytes())

    def decode(self, shrink: int = 1) -> Pixels:
        """With each `shrink` × `shrink` block as one pixel. `shrink` is a power of two."""
        if isinstance(self.content, bytes):
            return codec.decode(self.content, shrink=shrink, upright=self.is_photo)
        return warp.reduce(self.content, shrink)

    def thumbnail(self, side: int) -> Pixels:
        """With no side over `side`."""
        pixels = self.decode(warp.shrink_for(side / max(self.shape[:2])))
        height, width = pixels.shape[:2]
        scale = side / max(height, width)
        if scale >= 1:
            return pixels
        return warp.resize(pixels, (max(1, round(height * scale)), max(1, round(width * scale))))
