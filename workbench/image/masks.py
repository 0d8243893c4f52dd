"""Masks: a class number for each pixel."""

import zlib

import cv2
import numpy as np
from numpy.typing import NDArray

from workbench.errors import CorruptImage
from workbench.image import codec, tiff
from workbench.image.pixels import brightest

MAX_CLASSES = 256  # DeepLab reads 8-bit gray
_BLUR = 64  # gray levels that JPEG's noise may add to, or take from, a black and white mask
# A PNG text chunk. Without it, a mask of 0 and 255 could also be a black and white one.
_NUMBERED = b"tEXtComment\0Class numbers, with 255 for unlabelled pixels"
_AFTER_HEADER = 33  # the offset at which a PNG's header chunk ends


def decode(data: bytes) -> NDArray[np.int32]:
    """Return the numbers in a gray or palette image. A color becomes the number 0xRRGGBB."""
    indices = codec.decode_indices(data)
    if indices is not None:
        return indices
    colors = codec.decode(data).astype(np.int32)
    is_gray = (colors == colors[..., :1]).all()
    return colors[..., 0] if is_gray else colors @ np.array([1 << 16, 1 << 8, 1], np.int32)


def of_file(data: bytes) -> NDArray[np.int32]:
    """Decode a mask without the noise of a mask that was saved as JPEG."""
    if not codec.is_lossy(data):
        return decode(data)
    gray = brightest(codec.decode(data))
    has_grays = np.mean((gray > _BLUR) & (gray < 255 - _BLUR)) > 0.05
    has_dark_classes = 0 < gray.max() < 128
    if has_grays or has_dark_classes:
        raise CorruptImage(
            "it is a JPEG with more colors than black and white, and JPEG blurs the classes; save masks as PNG"
        )
    return np.where(gray > 127, 255, 0).astype(np.int32)


def upright(mask: NDArray[np.int32], data: bytes) -> NDArray[np.int32]:
    """Rotate the mask in a file as that file's own EXIF says. A TIFF is rotated as it is decoded."""
    return mask if tiff.is_tiff(data) else codec.made_upright(mask, codec.orientation_of(data))


def encode(mask: NDArray, *, is_numbered: bool = True) -> bytes:
    """Encode as gray PNG. TensorFlow would turn a palette's numbers into their colors.

    The file says that it holds class numbers, unless `is_numbered` is False because 255 is its foreground.
    """
    if mask.min() < 0 or mask.max() >= MAX_CLASSES:
        raise CorruptImage(f"its mask has values outside 0 to {MAX_CLASSES - 1}")
    png = cv2.imencode(".png", mask.astype(np.uint8))[1].tobytes()
    if not is_numbered:
        return png
    # A chunk is the length of its text, its type and its text, and their checksum.
    chunk = (len(_NUMBERED) - 4).to_bytes(4) + _NUMBERED + zlib.crc32(_NUMBERED).to_bytes(4)
    return png[:_AFTER_HEADER] + chunk + png[_AFTER_HEADER:]


def is_numbered(data: object) -> bool:
    """Tell whether a mask's file says that its values are class numbers."""
    return isinstance(data, bytes) and data.startswith(_NUMBERED, _AFTER_HEADER + 4)
