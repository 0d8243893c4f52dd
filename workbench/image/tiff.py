"""TIFFs that hold measurements: deep, signed, float, or with bands beyond red, green and blue."""

import io
import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from workbench.errors import CorruptImage, import_extra

MAX_BYTES = 4 << 30  # of the decoded values
_SIGNATURES = (b"II*\0", b"II+\0", b"MM\0*", b"MM\0+")
_MOST_PAGES = 16  # the search for a second image stops after this many pages
_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB = range(3)  # the tag PhotometricInterpretation


class Bands(NamedTuple):
    height: int
    width: int
    number: int
    orientation: int


def is_tiff(data: bytes) -> bool:
    return data.startswith(_SIGNATURES)


def bands(data: bytes) -> Bands | None:
    """Read the header, or return None for any other file, ordinary TIFFs included."""
    if not is_tiff(data):
        return None
    try:
        with _first_page(data) as page:
            is_gray_or_rgb = page.photometric in (_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB)
            colors = 3 if page.photometric == _RGB else 1
            has_alpha = page.samplesperpixel == colors + 1 and any(page.extrasamples)
            is_shallow = page.dtype.char in "B?"  # bytes or single bits
            is_ordinary = is_shallow and (page.samplesperpixel == colors or has_alpha)
            if is_ordinary or not is_gray_or_rgb:
                return None
            orientation = int(page.tags.valueof("Orientation", 1))
            return Bands(page.imagelength, page.imagewidth, page.samplesperpixel, orientation)
    except CorruptImage:
        return None  # Pillow says what is wrong with it


def check_one_image(data: bytes) -> None:
    """Refuse a TIFF with several pages. Thumbnails, overviews and transparency masks do not count."""
    if not is_tiff(data):
        return
    has_more = False
    with suppress(CorruptImage), _first_page(data) as first:  # decoding says what is wrong with a corrupt file
        has_more = first.imagedepth > 1
        for page in islice(first.parent.pages, 1, _MOST_PAGES):
            is_overview = page.is_reduced or page.imagewidth <= (first.imagewidth + 1) // 2
            has_more |= not is_overview and not page.is_mask
    if has_more:
        raise CorruptImage(
            "it is a TIFF of several pages, and an example is one image; save the page that you want as a file of "
            "its own, or three pages as the channels of one RGB image"
        )


def values(data: bytes) -> NDArray:
    """Decode to height × width × bands."""
    with _first_page(data) as page:
        if math.prod(page.shaped) * page.dtype.itemsize > MAX_BYTES:
            raise CorruptImage(f"its values need more than the limit of {MAX_BYTES:,} bytes")
        if max(np.add(page.dataoffsets, page.databytecounts), default=0) > len(data):
            raise CorruptImage("it is cut short")
        planes = page.asarray(squeeze=False, maxworkers=1)[:, 0]  # planes × height × width × samples
        samples = np.moveaxis(planes, 0, 2).reshape(page.imagelength, page.imagewidth, -1)
        if page.photometric == _WHITE_IS_ZERO and samples.dtype.kind == "u":
            return np.asarray(2**page.bitspersample - 1 - samples)
        return np.asarray(samples)


@contextmanager
def _first_page(data: bytes) -> Iterator[Any]:
    import_extra("imagecodecs", "tiff", "Reading a TIFF")
    tifffile = import_extra("tifffile", "tiff", "Reading a TIFF")

    try:
        with tifffile.TiffFile(io.BytesIO(data)) as file:
            yield file.pages.first
    except CorruptImage:
        raise
    except Exception as error:  # the reader and its codecs raise all kinds on corrupt files
        raise CorruptImage(f"it does not decode ({error})") from error
