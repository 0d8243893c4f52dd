"""Masks: a class number for each pixel."""

import cv2
import numpy as np
from numpy.typing import NDArray

from workbench.errors import CorruptImage
from workbench.image import codec, tiff
from workbench.image.pixels import brightest

MAX_CLASSES = 256  # DeepLab reads 8-bit gray
_BLUR = 64  # how far from black or white JPEG's noise takes a mask of the two


def decode(data: bytes) -> NDArray[np.int32]:
    """Return the numbers in a gray or palette image. A color becomes the number 0xRRGGBB."""
    indices = codec.decode_indices(data)
    if indices is not None:
        return indices
    colors = codec.decode(data).astype(np.int32)
    return colors[..., 0] if (colors == colors[..., :1]).all() else colors @ np.array([1 << 16, 1 << 8, 1], np.int32)


def of_file(data: bytes) -> NDArray[np.int32]:
    """Decode a mask without the noise of a mask that was saved as JPEG."""
    if not codec.is_lossy(data):
        return decode(data)
    gray = brightest(codec.decode(data))
    if np.mean((gray > _BLUR) & (gray < 255 - _BLUR)) > 0.05 or 0 < gray.max() < 128:
        raise CorruptImage("it is a JPEG in more than black and white, which blurs the classes; save masks as PNG")
    return np.where(gray > 127, 255, 0).astype(np.int32)


def upright(mask: NDArray[np.int32], data: bytes) -> NDArray[np.int32]:
    """Rotate the mask in a file as that file's own EXIF says. A TIFF is rotated as it is decoded."""
    return mask if tiff.is_tiff(data) else codec.turned(mask, codec.orientation_of(data))


def encode(mask: NDArray) -> bytes:
    """Encode as gray PNG. TensorFlow would turn a palette's numbers into their colors."""
    if mask.min() < 0 or mask.max() >= MAX_CLASSES:
        raise CorruptImage(f"its mask has values outside 0 to {MAX_CLASSES - 1}")
    return cv2.imencode(".png", mask.astype(np.uint8))[1].tobytes()
