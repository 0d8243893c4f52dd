"""Any image file to 8-bit pixels, and pixels back to JPEG or PNG."""

import io
import math
import re
import struct
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import product
from typing import Any, NamedTuple

import cv2
import numpy as np
import simplejpeg
from numpy.typing import NDArray
from PIL import ExifTags, Image

from workbench._util.threads import chunks
from workbench.errors import CorruptImage
from workbench.image import deep, tiff, transparency
from workbench.image.pixels import Pixels, shown_bands, shown_channels, to_pixels
from workbench.image.transparency import WHITE
from workbench.image.warp import reduce

MAX_PIXELS = 500_000_000  # pixel-shift cameras reach 400 megapixels
JPEG_QUALITY = 95
SUFFIXES = (
    ".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".gif", ".bmp", ".webp", ".tif", ".tiff", ".avif", ".heic",
    ".heif", ".psd", ".ppm", ".pgm", ".pbm", ".pnm", ".jp2",
)  # fmt: skip

_STRIP = 1 << 20  # pixels
_GRAY_SIDE = 20  # pixels that a JPEG's gray copy keeps on its shorter side, which is enough for a fingerprint
_JPEG = b"\xff\xd8\xff"
_JPEG_END = b"\xff\xd9"

# The markers of a JPEG's segments.
_BASELINE = 0xC0
_EXTENDED = 0xC1
_PROGRESSIVE = 0xC2
_START_OF_SCAN = 0xDA
_QUANTIZATION = 0xDB
_EXIF = 0xE1

_PNG = b"\x89PNG\r\n\x1a\n"
_PNG_END = b"IEND\xaeB`\x82"
_PNG_BITS = 24  # the offset of a PNG's bits for each sample. Its color type follows
# Each group has Pillow's name for its format. Other formats are refused, so rarely used readers see no untrusted file.
_SIGNATURES = re.compile(
    rb"(?P<JPEG>\xff\xd8\xff)|(?P<PNG>\x89PNG\r\n)|(?P<GIF>GIF8[79]a)|(?P<BMP>BM.{4}\0{4})|(?P<WEBP>RIFF.{4}WEBP)"
    rb"|(?P<TIFF>II[*+]\0|MM\0[*+])|(?P<PSD>8BPS\0)|(?P<PPM>P[1-6]\s+[#\d])|(?P<JPEG2000>\0{3}\x0cjP  )"
    rb"|(?P<AVIF>.{4}ftyp(?:m[is]f1.{,24})?avi[fs])|(?P<HEIF>.{4}ftyp(?:hei[cxms]|hev[cx]|mif1|msf1))",
    re.DOTALL,
)
_SCAN = re.compile(rb"\xff\xda\0.([\1-\4])", re.DOTALL)  # with the number of its components

_FLIPS = {2: 1, 3: -1, 4: 0, 6: 1, 7: -1, 8: 0}  # by orientation, as OpenCV codes them: 1 across, 0 down, and -1 both
_PNG_EXIF = re.compile(rb"eXIf|Raw profile type|Orientation")
# libjpeg only warns of these, and fills the rest of the image with gray or noise.
_LOST_DATA = re.compile("premature end of data|bad Huffman|bad arithmetic|instead of RST")


class _JpegHeader(NamedTuple):
    height: int
    width: int
    channels: int


class Storable(NamedTuple):
    format: str
    shape: tuple[int, int, int]
    gray: NDArray[np.uint8]  # height × width, decoded to check the file. A JPEG's is up to eight times smaller


def is_image(data: bytes) -> bool:
    """Tell whether the first bytes are those of an image file."""
    return _SIGNATURES.match(data) is not None


def is_lossy(data: bytes) -> bool:
    return data.startswith(_JPEG) or data[8:16] == b"WEBPVP8 " or data[4:8] == b"ftyp"


def encoder_settings(data: bytes) -> bytes:
    """Return what shows how a file was saved: its format, and a JPEG's quantization tables."""
    if not data.startswith(_JPEG):
        return data[:4]
    return b"".join(data[start : start + 65] for marker, start in _jpeg_segments(data) if marker == _QUANTIZATION)


def shape_of(data: bytes, *, upright: bool) -> tuple[int, int, int]:
    """Return the shape that `decode` gives, from the header alone."""
    header = _jpeg_header(data)
    if header:
        return _rotated_shape(*header, _jpeg_orientation(data) if upright else 1)
    bands = _tiff_bands(data)
    if bands:
        return _rotated_shape(bands.height, bands.width, shown_channels(bands.number), bands.orientation)
    with _opened(data) as image:
        is_gray = image.mode.startswith(("1", "L", "I", "F")) and image.mode != "LAB"
        # Pillow gives a TIFF's size upright already.
        may_rotate = upright and image.format != "TIFF" and _may_have_exif(data)
        return _rotated_shape(image.height, image.width, 1 if is_gray else 3, _orientation(image) if may_rotate else 1)


def _rotated_shape(height: int, width: int, channels: int, orientation: int) -> tuple[int, int, int]:
    return (width, height, channels) if orientation >= 5 else (height, width, channels)


def _may_have_exif(data: bytes) -> bool:
    """Rule out most PNGs, since Pillow decodes one to look for its EXIF."""
    return not data.startswith(_PNG) or _PNG_EXIF.search(data) is not None


def decode(
    data: bytes,
    *,
    shrink: int = 1,
    upright: bool = False,
    value_range: deep.Range | None = None,
    background: int = WHITE,
) -> Pixels:
    """Decode the first frame, laid on the gray `background`, with each `shrink` × `shrink` block as one pixel.

    `value_range` is what becomes black and white, if the pixels are deep.
    """
    header = _jpeg_header(data)
    if header:
        orientation = _jpeg_orientation(data) if upright else 1
        shrink_on_decode = min(shrink, 8)  # as far as libjpeg can shrink while it decodes
        if min(header.height, header.width) < 8 * shrink_on_decode:
            shrink_on_decode = 1  # on a tiny image, several factors give one size
        if orientation != 1:  # a partial block at the end of a row or a column would be rotated to its start
            shrink_on_decode = math.gcd(shrink_on_decode, header.height, header.width)
        pixels = _decode_jpeg(data, header, shrink_on_decode)
        if pixels is not None:
            return reduce(made_upright(pixels, orientation), shrink // shrink_on_decode)
    tiff.check_one_image(data)
    bands = _tiff_bands(data)
    if bands:
        pixels = scaled(tiff.values(data), value_range)
        return reduce(made_upright(pixels, bands.orientation), shrink)
    with _opened(data) as image:
        image.load()
        orientation = _orientation(image) if upright else 1
        shrink_on_decode = shrink if orientation == 1 else math.gcd(shrink, image.height, image.width)
        pixels = _eight_bit(image, data, value_range, background, shrink_on_decode)
        if image.has_transparency_data and transparency.is_blank(pixels, background):
            transparency.check_visible(pixels, np.asarray(image.convert("RGBA"))[..., 3], background)
        image.close()
    return reduce(made_upright(pixels, orientation), shrink // shrink_on_decode)


def deep_values(data: bytes) -> NDArray | None:
    """Return height × width × bands values as they are stored, or None for an ordinary 8-bit image."""
    if data.startswith(_JPEG) or (data.startswith(_PNG) and data[_PNG_BITS : _PNG_BITS + 1] != b"\x10"):
        return None
    if tiff.bands(data):
        return tiff.values(data)
    with _opened(data) as image:
        return _deep_values(image, data)


def with_alpha(data: bytes) -> Pixels | None:
    """Decode to RGBA, or return None if the header shows that the image has no transparency."""
    has_no_alpha = data[_PNG_BITS + 1 : _PNG_BITS + 2] in b"\0\2\3"  # a PNG's color type is gray, RGB or palette
    is_opaque_png = data.startswith(_PNG) and has_no_alpha and b"tRNS" not in data[: data.find(b"IDAT")]
    if data.startswith(_JPEG) or is_opaque_png or tiff.bands(data):
        return None
    with _opened(data) as image:
        return np.asarray(image.convert("RGBA")) if image.has_transparency_data else None


def of_pillow(image: Image.Image) -> bytes | NDArray:
    """Return a PIL image's values, upright as its file would be read. One with transparency becomes a PNG."""
    try:
        image.load()  # which rotates a TIFF, and drops its tag
    except (OSError, ValueError) as error:
        raise CorruptImage(f"it does not decode ({error})") from error
    orientation = _orientation(image)
    if image.mode.startswith(("I", "F")):
        values = np.asarray(image)
        return made_upright(values.astype(values.dtype.newbyteorder("=")), orientation)
    mode = _opaque_mode(image)
    if not image.has_transparency_data:
        return made_upright(np.asarray(image if image.mode == mode else image.convert(mode)), orientation)
    transparent = made_upright(np.asarray(image.convert(mode + "A")), orientation)
    png = io.BytesIO()
    Image.fromarray(transparent).save(png, "PNG", compress_level=0)
    return png.getvalue()


def decode_indices(data: bytes) -> NDArray[np.int32] | None:
    """Return the numbers in a gray or palette image, as a mask holds its classes, or None for one in color."""
    tiff.check_one_image(data)
    bands = tiff.bands(data)
    if bands:
        if bands.number > 1:
            return None
        numbers = np.nan_to_num(tiff.values(data)[..., 0]).astype(np.int32)
        return made_upright(numbers, bands.orientation)  # as Pillow does with any other TIFF
    with _opened(data) as image:
        return np.array(image, np.int32) if len(image.getbands()) == 1 else None


def orientation_of(data: bytes) -> int:
    """Return EXIF's number, from 1 to 8, for how `decode` rotates a photo."""
    if _jpeg_header(data):
        return _jpeg_orientation(data)
    if not _may_have_exif(data):
        return 1
    bands = tiff.bands(data)
    if bands:
        return bands.orientation
    with _opened(data) as image:
        return _orientation(image)


def storable(data: bytes, *, upright: bool) -> Storable | None:
    """Check a file that can be stored unchanged, or return None if it has to be encoded again.

    That is a complete 8-bit JPEG or PNG, gray or RGB, which TensorFlow shows as `decode` does.
    """
    header = _jpeg_header(data)
    if header:
        if upright and _jpeg_orientation(data) != 1:
            return None
        # A small gray decoding still reads every coefficient, so it finds every fault.
        shrink = next((factor for factor in (8, 4, 2) if min(header.height, header.width) >= factor * _GRAY_SIDE), 1)
        gray = _decode_jpeg(data, header._replace(channels=1), shrink)
        return None if gray is None else Storable("jpeg", (header.height, header.width, header.channels), gray[..., 0])
    if not data.startswith(_PNG):
        return None
    with _opened(data) as image:
        image.load()
        is_plain = image.mode in ("L", "RGB", "P") and data[_PNG_BITS] == 8 and not image.has_transparency_data
        if not is_plain or getattr(image, "is_animated", False) or (upright and _orientation(image) != 1):
            return None
        shape = image.height, image.width, 1 if image.mode == "L" else 3
        checked = Storable("png", shape, np.asarray(image.convert("L")))
    # Pillow overlooks a wrong checksum and a missing end, and TensorFlow does not.
    is_complete = data.endswith(_PNG_END) and all(is_valid for _, is_valid in _png_chunks(data))
    return checked if is_complete else None


def encode(pixels: Pixels, format: str, quality: int = JPEG_QUALITY) -> bytes:
    if format == "png":
        return _encode_png(pixels)
    if max(pixels.shape) > 65_500:
        raise CorruptImage("JPEG cannot hold a side over 65,500 pixels")
    space = "RGB" if pixels.shape[2] == 3 else "GRAY"
    return bytes(simplejpeg.encode_jpeg(np.ascontiguousarray(pixels), quality, space, "444", fastdct=False))


def stored_png(pixels: Pixels) -> bytes:
    """Encode with no compression, which is ten times as quick, for an image that is shown once."""
    return _encode_png(pixels, cv2.IMWRITE_PNG_COMPRESSION, 0, cv2.IMWRITE_PNG_FILTER, cv2.IMWRITE_PNG_FILTER_NONE)


def _encode_png(pixels: Pixels, *options: int) -> bytes:
    bgr = cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR) if pixels.shape[2] == 3 else pixels
    return cv2.imencode(".png", bgr, options)[1].tobytes()


def _tiff_bands(data: bytes) -> tiff.Bands | None:
    bands = tiff.bands(data)
    if bands:
        _check_size(bands.height, bands.width)
    return bands


def _check_size(height: int, width: int) -> None:
    if height * width > MAX_PIXELS:
        raise CorruptImage(f"{width:,} × {height:,} pixels is over the limit of {MAX_PIXELS:,}")


def _jpeg_segments(data: bytes) -> Iterator[tuple[int, int]]:
    """Yield the marker and the start of each segment ahead of the pixel data."""
    offset = 2
    while offset + 4 <= len(data) and data[offset] == 0xFF and data[offset + 1] != _START_OF_SCAN:
        yield data[offset + 1], offset + 4
        offset += 2 + (data[offset + 2] << 8 | data[offset + 3])


def _jpeg_header(data: bytes) -> _JpegHeader | None:
    """Return the header of an ordinary JPEG: Huffman-coded, 8-bit, and gray or color."""
    if data.startswith(_JPEG):
        for marker, start in _jpeg_segments(data):
            if marker in (_BASELINE, _EXTENDED, _PROGRESSIVE) and start + 6 <= len(data):
                bits, height, width, channels = struct.unpack_from(">BHHB", data, start)
                _check_size(height, width)
                if bits == 8 and channels in (1, 3) and height and width:
                    return _JpegHeader(height, width, channels)
    return None


def _decode_jpeg(data: bytes, header: _JpegHeader, shrink: int) -> Pixels | None:
    """Decode with libjpeg's warnings as errors. None leaves an odd file to Pillow."""
    height = math.ceil(header.height / shrink)
    width = math.ceil(header.width / shrink)
    space = "RGB" if header.channels == 3 else "GRAY"
    smaller = {"min_height": height, "min_width": width} if shrink > 1 else {}
    try:
        return np.asarray(simplejpeg.decode_jpeg(data, space, **smaller))
    except ValueError as error:
        if _LOST_DATA.search(str(error)):
            raise CorruptImage(f"it is cut short or corrupt ({error})") from error
        if "Premature end of JPEG file" in str(error) and not data.endswith(_JPEG_END):
            _decode_jpeg(data + _JPEG_END, header, 8)  # raises if more than the end mark is missing
            if _lacks_scans(data, header):
                raise CorruptImage("it is cut short, between two passes of a progressive JPEG") from error
        return None


def _lacks_scans(jpeg: bytes, header: _JpegHeader) -> bool:
    """Tell whether a progressive JPEG is cut between two scans. libjpeg shows such a file blurred, and says nothing."""
    segments = list(_jpeg_segments(jpeg))
    if all(marker != _PROGRESSIVE for marker, _ in segments):
        return False
    finished: set[tuple[int, int]] = set()  # each component's coefficients that have their last bit
    for scan in _SCAN.finditer(jpeg, segments[-1][1]):
        # A scan's header has two bytes for each component, and then three more.
        length = 2 * ord(scan[1]) + 3
        fields = jpeg[scan.end() : scan.end() + length]
        if len(fields) < length:
            continue
        *components, first_coefficient, last_coefficient, bits = fields
        lowest_bit = bits & 15
        if lowest_bit == 0:
            finished.update(product(components[::2], range(first_coefficient, last_coefficient + 1)))
    return len(finished) < 64 * header.channels


def _png_chunks(png: bytes) -> Iterator[tuple[memoryview, bool]]:
    """Yield each chunk, and whether its checksum is right."""
    rest = memoryview(png)[len(_PNG) :]
    while len(rest) >= 12:
        chunk = rest[: 12 + int.from_bytes(rest[:4])]
        yield chunk, zlib.crc32(chunk[4:-4]) == int.from_bytes(chunk[-4:])
        rest = rest[len(chunk) :]


def _without_corrupt_extras(png: bytes) -> bytes:
    """Drop optional chunks, such as texts, whose checksum is wrong. libpng does, where Pillow would refuse the file."""
    kept = []
    end = len(_PNG)
    for chunk, is_valid in _png_chunks(png[: png.find(b"IDAT") + 4]):
        end += len(chunk)
        is_required = not chunk[4] & 32  # its name begins with a capital letter
        if is_valid or is_required:
            kept.append(chunk)
    are_all_kept = len(_PNG) + sum(map(len, kept)) == end
    return png if are_all_kept else b"".join([_PNG, *kept, png[end:]])


def _jpeg_orientation(jpeg: bytes) -> int:
    for marker, start in _jpeg_segments(jpeg):
        if marker == _EXIF and jpeg.startswith(b"Exif\0\0", start):
            with _opened(jpeg) as image:
                return _orientation(image)
    return 1


def made_upright(pixels: NDArray, orientation: int) -> NDArray:
    """Make pixels upright, from any of EXIF's eight orientations."""
    if orientation not in range(2, 9):
        return pixels
    upright = cv2.transpose(pixels) if orientation >= 5 else pixels
    if orientation != 5:
        upright = cv2.flip(upright, _FLIPS[orientation])
    return np.asarray(upright).reshape(*upright.shape[:2], *pixels.shape[2:])


def _orientation(image: Image.Image) -> int:
    try:
        orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
    except (SyntaxError, ValueError, OSError, struct.error):
        return 1  # broken EXIF does not spoil the pixels
    return orientation if orientation in range(2, 9) else 1


@contextmanager
def _opened(data: bytes) -> Iterator[Image.Image]:
    """Open with the format's own reader, since `Image.open` has a process-wide limit of 89 megapixels."""
    signature = _SIGNATURES.match(data)
    if not signature:
        raise CorruptImage("its content is not an image" if data else "the file is empty")
    if data.startswith(_JPEG) and not data.endswith(_JPEG_END) and _jpeg_header(data):
        data += _JPEG_END
    elif data.startswith(_PNG):
        data = _without_corrupt_extras(data)
    try:
        with _reader(str(signature.lastgroup))(io.BytesIO(data), "") as image:
            _check_size(image.height, image.width)
            if image.format == "TIFF":  # its reader applies that limit too, unless it is given the memory
                size = image.tag_v2[ExifTags.Base.ImageWidth], image.tag_v2[ExifTags.Base.ImageLength]
                image.im = Image.new(image.mode, size, None).im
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


def _deep_values(image: Image.Image, data: bytes) -> NDArray | None:
    if image.mode.startswith(("I", "F")):  # Pillow would clip these at 255
        values = np.atleast_3d(np.asarray(image))
        return values if image.mode == "F" else values.astype(np.uint16)
    if image.format != "PNG" or data[_PNG_BITS] != 16:
        return None
    image.load()  # only for its clear error on a corrupt file, since Pillow drops the low bytes
    flags = cv2.IMREAD_ANYDEPTH | cv2.IMREAD_COLOR_RGB | cv2.IMREAD_IGNORE_ORIENTATION
    decoded = cv2.imdecode(np.frombuffer(data, np.uint8), flags)
    if decoded is None:
        raise CorruptImage("it does not decode")
    return np.asarray(decoded)


def _eight_bit(image: Image.Image, data: bytes, value_range: deep.Range | None, background: int, shrink: int) -> Pixels:
    """Convert a Pillow image to opaque 8-bit pixels, and reduce it by `shrink`."""
    transparent_value = image.info.get("transparency")  # the one value that is transparent, if there is any
    values = _deep_values(image, data)
    if values is not None:
        pixels = scaled(values, value_range)
        if transparent_value is not None:
            pixels[(values == transparent_value).all(axis=2)] = background
        if "A" in image.mode:
            pixels = transparency.flattened(np.dstack([pixels, np.asarray(image.getchannel("A"))]), background)
        return reduce(pixels, shrink)
    if (
        transparent_value is not None
        and image.format == "PNG"
        and image.mode == "L"
        and transparent_value < 2 ** data[_PNG_BITS]
    ):
        # Pillow scales grays of fewer bits to 255, but not the transparent value.
        image.info["transparency"] = transparent_value * 255 // (2 ** data[_PNG_BITS] - 1)
    return _in_strips(partial(_flattened, image, background), image.height, image.width, shrink)


def _opaque_mode(image: Image.Image) -> str:
    return "L" if image.mode in ("1", "L", "LA", "La") else "RGB"


def _flattened(image: Image.Image, background: int, rows: slice) -> Pixels:
    """Return some rows of an image, laid on the background."""
    height = rows.stop - rows.start
    if height < image.height:  # this does what `crop` does, but with no limit on the size
        image = image.transform((image.width, height), Image.Transform.AFFINE, (1, 0, 0, 0, 1, rows.start))
    mode = _opaque_mode(image)
    if image.has_transparency_data:
        return transparency.flattened(np.asarray(image.convert(mode + "A")), background)
    return np.atleast_3d(np.array(image.convert(mode)))


def scaled(values: NDArray, value_range: deep.Range | None) -> Pixels:
    """Make deep values 8-bit. With no range, the image's own values decide."""
    if values.dtype == np.uint8:
        return to_pixels(values)
    deep.check_finite(values)
    low, high = value_range or deep.find_range(deep.extent_of(shown_bands(values)), keep_dim=True)
    return _in_strips(lambda rows: to_pixels(values[rows], low, high), len(values), values.shape[1], 1)


def _in_strips(strip: Callable[[slice], Pixels], height: int, width: int, shrink: int) -> Pixels:
    """Make a large image 8-bit a few rows at a time, since each step on the way copies the pixels."""
    step = shrink * max(1, _STRIP // (shrink * width))
    strips = [reduce(strip(slice(rows.start, rows.stop)), shrink) for rows in chunks(height, step)]
    return strips[0] if len(strips) == 1 else np.concatenate(strips)
