"""Any image file to 8-bit pixels, and pixels back to JPEG or PNG."""

import io
import math
import re
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import NamedTuple

import cv2
import numpy as np
import simplejpeg
import xxhash
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from workbench.errors import BadPicture

Pixels = NDArray[np.uint8]  # height × width × 1 or 3
Picture = bytes | Pixels  # an image file's content, or its pixels

MAX_PIXELS = 500_000_000  # pixel-shift cameras reach 400 megapixels
JPEG_QUALITY = 95
SUFFIXES = (
    ".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".gif", ".bmp", ".webp", ".tif", ".tiff", ".avif", ".heic",
    ".heif", ".psd", ".ppm", ".pgm", ".pbm", ".pnm", ".jp2",
)  # fmt: skip

_JPEG, _JPEG_END, _PNG = b"\xff\xd8\xff", b"\xff\xd9", b"\x89PNG\r\n\x1a\n"
_HEIF = re.compile(rb".{4}ftyp(hei[cxms]|hev[cx]|mif1|msf1)", re.DOTALL)
_SIGNATURE = re.compile(
    rb"\xff\xd8\xff|\x89PNG\r\n|GIF8[79]a|BM.{4}\0{4}|RIFF.{4}WEBP|II[*+]\0|MM\0[*+]|8BPS\0"
    rb"|P[1-6]\s+[#\d]|\0{3}\x0cjP  |.{4}ftypavi[fs]|" + _HEIF.pattern,
    re.DOTALL,
)
# libjpeg only warns of these, and fills the rest of the image with gray or noise.
_LOST_DATA = re.compile("premature end of data|bad Huffman|bad arithmetic|instead of RST")

# Pillow's own guard starts at 89 megapixels, below some cameras.
if Image.MAX_IMAGE_PIXELS is not None:
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)


class Header(NamedTuple):
    format: str
    height: int
    width: int
    channels: int


def is_picture(data: bytes) -> bool:
    """Whether the first bytes are those of an image file."""
    return _SIGNATURE.match(data) is not None


def is_lossy(data: bytes) -> bool:
    return data.startswith(_JPEG) or data[8:16] == b"WEBPVP8 " or data[4:8] == b"ftyp"


def digest(picture: Picture) -> int:
    """Equal for exact copies."""
    return xxhash.xxh3_64_intdigest(picture if isinstance(picture, bytes) else picture.tobytes())


def size_of(picture: Picture) -> tuple[int, int]:
    """Height and width as stored, without decoding."""
    if not isinstance(picture, bytes):
        return picture.shape[0], picture.shape[1]
    if header := _jpeg_header(picture):
        return header.height, header.width
    with _opened(picture) as image:
        return image.height, image.width


def decode(picture: Picture, *, shrink: int = 1, upright: bool = False) -> Pixels:
    """The first frame, laid on white, with each `shrink` × `shrink` block as one pixel.

    `shrink` is a power of two. The EXIF orientation is applied only if `upright`, so that by
    default a stored image looks as it does to TensorFlow.
    """
    if not isinstance(picture, bytes):
        return reduce(picture, shrink)
    header = _jpeg_header(picture)
    if header and not (upright and _is_turned(picture)):
        quick = min(shrink, 8)  # as far as libjpeg can shrink while it decodes
        if min(header.height, header.width) < 8 * quick:
            quick = 1  # on a tiny image, several factors give one size
        if (pixels := _decode_jpeg(picture, header, quick)) is not None:
            return reduce(pixels, shrink // quick)
    with _opened(picture) as image:
        if image.format == "PNG":
            _restore_key(image, picture)
        image.load()
        if upright and _orientation(image) != 1:
            ImageOps.exif_transpose(image, in_place=True)
        return reduce(_eight_bit(image), shrink)


def storable(data: bytes, *, upright: bool) -> Header | None:
    """The header of a file that can be stored unchanged, or None if it has to be encoded anew.

    That is a whole 8-bit JPEG or PNG, gray or RGB, which TensorFlow shows as `decode` does.
    """
    if header := _jpeg_header(data):
        if upright and _is_turned(data):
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
    except BadPicture:
        return None
    return header if data.endswith(b"IEND\xaeB`\x82") else None


def encode(pixels: Pixels, format: str, quality: int = JPEG_QUALITY) -> bytes:
    if format == "png":
        return cv2.imencode(".png", cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR) if pixels.shape[2] == 3 else pixels)[
            1
        ].tobytes()
    if max(pixels.shape) > 65_500:
        raise BadPicture("JPEG cannot hold a side over 65,500 pixels")
    space = "RGB" if pixels.shape[2] == 3 else "GRAY"
    return bytes(simplejpeg.encode_jpeg(np.ascontiguousarray(pixels), quality, space, "444", False))


def reduce(image: NDArray, factor: int) -> NDArray:
    """Average blocks of `factor` × `factor` pixels. Sizes round up, as libjpeg's do."""
    while factor > 1:
        height, width, channels = image.shape
        if height % 2 or width % 2:
            image = cv2.copyMakeBorder(image, 0, height % 2, 0, width % 2, cv2.BORDER_REPLICATE)
        image = cv2.resize(image, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
        image, factor = image.reshape(*image.shape[:2], channels), factor // 2
    return image


def shrink_for(scale: float) -> int:
    """The power of two to reduce by before scaling by `scale`, so that bilinear skips no pixel."""
    return 1 << max(0, math.floor(1e-6 - math.log2(scale)))


def resize(pixels: Pixels, height: int, width: int, *, antialias: bool = True) -> Pixels:
    """Bilinear, after halving each side on which that would skip pixels. INTER_AREA is several times slower."""
    while antialias and (pixels.shape[0] > 2 * height or pixels.shape[1] > 2 * width):
        rows, columns = (
            -(-have // 2) if have > 2 * want else have
            for have, want in zip(pixels.shape, (height, width), strict=False)
        )
        pixels = resize(pixels, rows, columns, antialias=False)
    return np.asarray(cv2.resize(pixels, (width, height)), np.uint8).reshape(height, width, -1)


def thumbnail(picture: Picture, side: int, *, upright: bool = False) -> Pixels:
    """The image with no side over `side`."""
    pixels = decode(picture, shrink=shrink_for(side / max(size_of(picture))), upright=upright)
    height, width = pixels.shape[:2]
    scale = side / max(height, width)
    if scale >= 1:
        return pixels
    return resize(pixels, max(1, round(height * scale)), max(1, round(width * scale)))


def with_channels(pixels: NDArray, channels: int) -> NDArray:
    if pixels.shape[2] == channels:
        return pixels
    code = cv2.COLOR_GRAY2RGB if channels == 3 else cv2.COLOR_RGB2GRAY
    return cv2.cvtColor(pixels, code).reshape(*pixels.shape[:2], channels)


def on_white(pixels: Pixels) -> Pixels:
    """Flatten pixels whose last channel is alpha."""
    colour, alpha = pixels[..., :-1].astype(np.uint16), pixels[..., -1:].astype(np.uint16)
    return ((colour * alpha + 255 * (255 - alpha) + 127) // 255).astype(np.uint8)


def _check_size(height: int, width: int) -> None:
    if height * width > MAX_PIXELS:
        raise BadPicture(f"{width:,} × {height:,} pixels is past the limit of {MAX_PIXELS:,}")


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
            raise BadPicture(f"it is cut short or damaged ({error})") from error
        if "Premature end of JPEG file" in str(error) and not data.endswith(_JPEG_END):
            _decode_jpeg(data + _JPEG_END, header, 8)  # raises if more than the end mark is missing
        return None


def _is_turned(jpeg: bytes) -> bool:
    for marker, start in _jpeg_segments(jpeg):
        if marker == 0xE1 and jpeg.startswith(b"Exif\0\0", start):
            with _opened(jpeg) as image:
                return _orientation(image) != 1
    return False


def _orientation(image: Image.Image) -> int:
    try:
        found = image.getexif().get(ExifTags.Base.Orientation, 1)
    except (SyntaxError, ValueError, OSError, struct.error):
        return 1  # broken EXIF does not spoil the pixels
    return found if found in range(2, 9) else 1


@cache
def _has_heif() -> bool:
    try:
        import pillow_heif
    except ImportError:
        return False
    pillow_heif.register_heif_opener()
    return True


@contextmanager
def _opened(data: bytes) -> Iterator[Image.Image]:
    if not is_picture(data):  # which also keeps Pillow's exotic readers away from strangers' files
        raise BadPicture("its content is not an image" if data else "the file is empty")
    if _HEIF.match(data) and b"avif" not in data[:40] and not _has_heif():
        raise BadPicture('HEIC needs the heif extra: run pip install ".[heif]" in the workbench folder')
    if data.startswith(_JPEG) and not data.endswith(_JPEG_END) and _jpeg_header(data):
        data += _JPEG_END
    try:
        with Image.open(io.BytesIO(data)) as image:
            _check_size(image.height, image.width)
            yield image
    except BadPicture:
        raise
    except Image.DecompressionBombError as error:
        raise BadPicture(f"it is past the limit of {MAX_PIXELS:,} pixels") from error
    except UnidentifiedImageError as error:
        raise BadPicture("its header is damaged, or it has no pixel data") from error
    except Exception as error:  # Pillow's readers raise all kinds on damaged files
        raise BadPicture(f"it does not decode ({error})") from error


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
        grey = np.minimum((deep - low) * (256 / (high - low or 1)), 255).astype(np.uint8)
        if "transparency" in image.info:
            grey[deep == image.info["transparency"]] = 255
        return grey[..., None]
    mode = "L" if image.mode in ("1", "L", "LA", "La") else "RGB"
    if image.has_transparency_data:
        return on_white(np.asarray(image.convert(mode + "A")))
    return np.atleast_3d(np.array(image.convert(mode)))
