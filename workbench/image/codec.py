"""Any image file to 8-bit pixels, and pixels back to JPEG or PNG."""

import io
import math
import re
import struct
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import cv2
import numpy as np
import simplejpeg
from numpy.typing import NDArray
from PIL import ExifTags, Image

from workbench.errors import CorruptImage
from workbench.image.pixels import Pixels, on_white
from workbench.image.warp import reduce

MAX_PIXELS = 500_000_000  # pixel-shift cameras reach 400 megapixels
JPEG_QUALITY = 95
SUFFIXES = (
    ".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".gif", ".bmp", ".webp", ".tif", ".tiff", ".avif", ".heic",
    ".heif", ".psd", ".ppm", ".pgm", ".pbm", ".pnm", ".jp2",
)  # fmt: skip

_JPEG, _JPEG_END, _PNG = b"\xff\xd8\xff", b"\xff\xd9", b"\x89PNG\r\n\x1a\n"
# By Pillow's name for each. Knowing no others also keeps its exotic readers away from strangers' files.
_SIGNATURES = re.compile(
    rb"(?P<JPEG>\xff\xd8\xff)|(?P<PNG>\x89PNG\r\n)|(?P<GIF>GIF8[79]a)|(?P<BMP>BM.{4}\0{4})|(?P<WEBP>RIFF.{4}WEBP)"
    rb"|(?P<TIFF>II[*+]\0|MM\0[*+])|(?P<PSD>8BPS\0)|(?P<PPM>P[1-6]\s+[#\d])|(?P<JPEG2000>\0{3}\x0cjP  )"
    rb"|(?P<AVIF>.{4}ftyp(?:m[is]f1.{,24})?avi[fs])|(?P<HEIF>.{4}ftyp(?:hei[cxms]|hev[cx]|mif1|msf1))",
    re.DOTALL,
)
_PNG_MAY_TURN = re.compile(rb"eXIf|Raw profile type|Orientation")
# libjpeg only warns of these, and fills the rest of the image with gray or noise.
_LOST_DATA = re.compile("premature end of data|bad Huffman|bad arithmetic|instead of RST")


class Header(NamedTuple):
    format: str
    height: int
    width: int
    channels: int


def is_image(data: bytes) -> bool:
    """Whether the first bytes are those of an image file."""
    return _SIGNATURES.match(data) is not None


def is_lossy(data: bytes) -> bool:
    return data.startswith(_JPEG) or data[8:16] == b"WEBPVP8 " or data[4:8] == b"ftyp"


def shape_of(data: bytes, *, upright: bool) -> tuple[int, int, int]:
    """Of what `decode` gives, from the header alone."""
    if (header := _jpeg_header(data)) and (not upright or _jpeg_orientation(data) < 5):
        return header.height, header.width, header.channels
    with _opened(data) as image:
        channels = 1 if image.mode.startswith(("1", "L", "I", "F")) and image.mode != "LAB" else 3
        # Pillow gives a TIFF's size upright already, and decodes a PNG to look for its EXIF.
        may_turn = image.format != "TIFF" and (image.format != "PNG" or _PNG_MAY_TURN.search(data))
        if upright and may_turn and _orientation(image) >= 5:
            return image.width, image.height, channels
        return image.height, image.width, channels


def decode(data: bytes, *, shrink: int = 1, upright: bool = False) -> Pixels:
    """The first frame, laid on white, with each `shrink` × `shrink` block as one pixel."""
    if header := _jpeg_header(data):
        orientation = _jpeg_orientation(data) if upright else 1
        quick = min(shrink, 8)  # as far as libjpeg can shrink while it decodes
        if min(header.height, header.width) < 8 * quick:
            quick = 1  # on a tiny image, several factors give one size
        if orientation != 1:
            quick = math.gcd(quick, header.height, header.width)  # or a part block would end up on the wrong side
        if (pixels := _decode_jpeg(data, header, quick)) is not None:
            return reduce(_turned(pixels, orientation), shrink // quick)
    with _opened(data) as image:
        if image.format == "PNG":
            _restore_key(image, data)
        image.load()
        return reduce(_turned(_eight_bit(image), _orientation(image) if upright else 1), shrink)


def decode_indices(data: bytes) -> NDArray[np.int32] | None:
    """The numbers in a gray or palette image, as a mask holds its classes. None for one in color."""
    with _opened(data) as image:
        return np.array(image, np.int32) if len(image.getbands()) == 1 else None


def storable(data: bytes, *, upright: bool) -> Header | None:
    """The header of a file that can be stored unchanged, or None if it has to be encoded anew.

    That is a whole 8-bit JPEG or PNG, gray or RGB, which TensorFlow shows as `decode` does.
    """
    if header := _jpeg_header(data):
        if upright and _jpeg_orientation(data) != 1:
            return None
        # The smallest gray decoding still reads every coefficient, so it meets every fault.
        return header if _decode_jpeg(data, header._replace(channels=1), 8) is not None else None
    if not data.startswith(_PNG):
        return None
    with _opened(data) as image:
        image.load()
        plain = image.mode in ("L", "RGB", "P") and data[24] == 8 and not image.has_transparency_data
        if not plain or getattr(image, "is_animated", False) or (upright and _orientation(image) != 1):
            return None
        header = Header("png", image.height, image.width, 1 if image.mode == "L" else 3)
    try:
        with _opened(data) as image:
            image.verify()  # chunk checksums, which loading skips and TensorFlow does not
    except CorruptImage:
        return None
    return header if data.endswith(b"IEND\xaeB`\x82") else None


def encode(pixels: Pixels, format: str, quality: int = JPEG_QUALITY) -> bytes:
    if format == "png":
        bgr = cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR) if pixels.shape[2] == 3 else pixels
        return cv2.imencode(".png", bgr)[1].tobytes()
    if max(pixels.shape) > 65_500:
        raise CorruptImage("JPEG cannot hold a side over 65,500 pixels")
    space = "RGB" if pixels.shape[2] == 3 else "GRAY"
    return bytes(simplejpeg.encode_jpeg(np.ascontiguousarray(pixels), quality, space, "444", False))


def _check_size(height: int, width: int) -> None:
    if height * width > MAX_PIXELS:
        raise CorruptImage(f"{width:,} × {height:,} pixels is past the limit of {MAX_PIXELS:,}")


def _jpeg_segments(data: bytes) -> Iterator[tuple[int, int]]:
    """Marker and start of each segment ahead of the pixel data."""
    at = 2
    while at + 4 <= len(data) and data[at] == 0xFF and data[at + 1] != 0xDA:
        yield data[at + 1], at + 4
        at += 2 + (data[at + 2] << 8 | data[at + 3])


def _jpeg_header(data: bytes) -> Header | None:
    """The header of an ordinary JPEG: Huffman-coded, 8-bit, gray or colour."""
    if data.startswith(_JPEG):
        for marker, start in _jpeg_segments(data):
            if marker in (0xC0, 0xC1, 0xC2) and start + 6 <= len(data):
                bits, height, width, channels = struct.unpack_from(">BHHB", data, start)
                _check_size(height, width)
                if bits == 8 and channels in (1, 3) and height and width:
                    return Header("jpeg", height, width, channels)
    return None


def _decode_jpeg(data: bytes, header: Header, shrink: int) -> Pixels | None:
    """Decode with libjpeg's warnings as errors. None leaves an odd file to Pillow."""
    height, width = -(-header.height // shrink), -(-header.width // shrink)
    space = "RGB" if header.channels == 3 else "GRAY"
    smaller = {"min_height": height, "min_width": width} if shrink > 1 else {}
    try:
        return np.asarray(simplejpeg.decode_jpeg(data, space, **smaller))
    except ValueError as error:
        if _LOST_DATA.search(str(error)):
            raise CorruptImage(f"it is cut short or corrupt ({error})") from error
        if "Premature end of JPEG file" in str(error) and not data.endswith(_JPEG_END):
            _decode_jpeg(data + _JPEG_END, header, 8)  # raises if more than the end mark is missing
        return None


def _jpeg_orientation(jpeg: bytes) -> int:
    for marker, start in _jpeg_segments(jpeg):
        if marker == 0xE1 and jpeg.startswith(b"Exif\0\0", start):
            with _opened(jpeg) as image:
                return _orientation(image)
    return 1


def _turned(pixels: Pixels, orientation: int) -> Pixels:
    """Upright, from each of EXIF's eight orientations."""
    if orientation == 1:
        return pixels
    turned = cv2.transpose(pixels) if orientation >= 5 else pixels
    if orientation != 5:
        turned = cv2.flip(turned, {2: 1, 3: -1, 4: 0, 6: 1, 7: -1, 8: 0}[orientation])
    return np.asarray(turned, np.uint8).reshape(*turned.shape[:2], -1)


def _orientation(image: Image.Image) -> int:
    try:
        found = image.getexif().get(ExifTags.Base.Orientation, 1)
    except (SyntaxError, ValueError, OSError, struct.error):
        return 1  # broken EXIF does not spoil the pixels
    return found if found in range(2, 9) else 1


@contextmanager
def _opened(data: bytes) -> Iterator[Image.Image]:
    """Open with the format's own reader. `Image.open` has a guard for the whole process, at 89 megapixels."""
    if not (signature := _SIGNATURES.match(data)):
        raise CorruptImage("its content is not an image" if data else "the file is empty")
    if data.startswith(_JPEG) and not data.endswith(_JPEG_END) and _jpeg_header(data):
        data += _JPEG_END
    try:
        with _reader(str(signature.lastgroup))(io.BytesIO(data), "") as image:
            _check_size(image.height, image.width)
            if image.format == "TIFF":  # whose reader asks the guard again, unless it is given the memory
                image.im = Image.new(image.mode, (image.tag_v2[256], image.tag_v2[257]), None).im
            yield image
    except CorruptImage:
        raise
    except Exception as error:  # Pillow's readers raise all kinds on corrupt files
        raise CorruptImage(f"it does not decode ({error})") from error


def _reader(format: str) -> Callable[..., Any]:
    if format == "HEIF":
        try:
            from pillow_heif import HeifImageFile
        except ImportError:
            raise CorruptImage('HEIC needs the heif extra: run pip install ".[heif]" in the workbench folder') from None
        return HeifImageFile
    Image.preinit()  # the common formats
    if format not in Image.OPEN:
        Image.init()
    return Image.OPEN[format][0]


def _restore_key(png: Image.Image, data: bytes) -> None:
    """Turn a transparency key into alpha where Pillow would compare it at the wrong bit depth."""
    key, bits = png.info.get("transparency"), data[24]
    if key is not None and png.mode == "L" and bits < 8 and key < 2**bits:
        png.info["transparency"] = key * 255 // (2**bits - 1)
    elif key is not None and png.mode == "RGB" and bits == 16:
        flags = cv2.IMREAD_ANYDEPTH | cv2.IMREAD_COLOR_RGB | cv2.IMREAD_IGNORE_ORIENTATION
        deep = np.asarray(cv2.imdecode(np.frombuffer(data, np.uint8), flags))
        png.putalpha(Image.fromarray((deep != key).any(axis=2)))
        del png.info["transparency"]


def _eight_bit(image: Image.Image) -> Pixels:
    if image.mode.startswith(("I", "F")):  # Pillow would clip these at 255
        deep = np.nan_to_num(np.asarray(image))
        low, high = float(deep.min()), float(deep.max())
        top = 65_536 if image.mode != "F" else 1 if high <= 1 else 256
        if low >= 0 and high <= top:
            low, high = 0, top
        gray = np.minimum((deep - low) * (256 / (high - low or 1)), 255).astype(np.uint8)
        if "transparency" in image.info:
            gray[deep == image.info["transparency"]] = 255
        return gray[..., None]
    mode = "L" if image.mode in ("1", "L", "LA", "La") else "RGB"
    if image.has_transparency_data:
        return on_white(np.asarray(image.convert(mode + "A")))
    return np.atleast_3d(np.array(image.convert(mode)))
