import struct
import zlib

import numpy as np
import pytest
from PIL import Image

import workbench as wb
from tests.helpers import distance, encoded, make_tree, photo, shards, tf, tf_decode, tf_read
from workbench.image import codec

PHOTO = photo(1, 40, 64)
JPEG = encoded(PHOTO, quality=95)


def stored(data, name="a.jpg", **options):
    """Convert one file. Returns the stored bytes, once TensorFlow has agreed with `.image` on them."""
    records = wb.convert(make_tree("in", {f"class/{name}": data}), "out", overwrite=True, **options)
    (row,) = tf_read(*shards("out"))
    np.testing.assert_array_equal(tf_decode(row["image/encoded"]), records[0].image)
    assert records[0].image.shape[:2] == (row["image/height"], row["image/width"])
    return row["image/encoded"]


def png(width, height, bits, colour, rows, **chunks):
    parts = {"IHDR": struct.pack(">IIBBBBB", width, height, bits, colour, 0, 0, 0), **chunks}
    parts |= {"IDAT": zlib.compress(b"".join(b"\0" + row for row in rows)), "IEND": b""}
    framed = (
        struct.pack(">I", len(v)) + k.encode() + v + struct.pack(">I", zlib.crc32(k.encode() + v))
        for k, v in parts.items()
    )
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)


@pytest.mark.framework
@pytest.mark.parametrize(
    "data",
    [JPEG, encoded(PHOTO, progressive=True), encoded(PHOTO[..., :1]), encoded(PHOTO, "PNG")],
    ids=["baseline", "progressive", "gray", "png"],
)
def test_a_valid_file_is_stored_byte_for_byte(data):
    assert stored(data) == data


@pytest.mark.framework
@pytest.mark.parametrize("format", ["BMP", "TIFF", "WEBP", "PPM"])
@pytest.mark.parametrize("name", ["a.jpg", "a.Bmp", "no_suffix"])
def test_images_are_known_by_content(format, name):
    np.testing.assert_array_equal(tf_decode(stored(encoded(PHOTO, format, lossless=True), name)), PHOTO)


@pytest.mark.framework
@pytest.mark.parametrize("format", ["BMP", "GIF", "PNG"])
def test_a_palette_gives_its_colours(format):
    image = Image.fromarray(PHOTO).quantize(200)
    np.testing.assert_array_equal(tf_decode(stored(encoded(image, format))), image.convert("RGB"))


@pytest.mark.framework
def test_a_jpeg_without_its_end_mark_is_fixed():
    assert distance(tf_decode(stored(JPEG[:-2])), PHOTO).mean() < 3


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (JPEG[: len(JPEG) * 2 // 3], "cut short"),
        (JPEG[: len(JPEG) * 2 // 3] + b"\xff\xd9", "cut short"),
        (JPEG[: JPEG.index(b"\xff\xda")] + b"\xff\xd9", "does not decode"),
        (encoded(PHOTO, "PNG")[:300], "does not decode"),
        (b"", "empty"),
        (b"<html>404</html>", "not an image"),
        (png(30_000, 30_000, 8, 0, [b"\0"]), "over the limit of 500,000,000"),
        (png(90_000, 90_000, 8, 0, [b"\0"]), "over the limit of 500,000,000"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
@pytest.mark.parametrize("options", [{}, {"size": 16}])
@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
def test_a_bad_file_is_named_with_its_reason(data, reason, options):
    with pytest.raises(wb.WorkbenchError, match=f"class/a.jpg: .*{reason}"):
        stored(data, **options)


@pytest.mark.framework
@pytest.mark.parametrize("format", ["JPEG", "PNG", "TIFF", "WEBP"])
@pytest.mark.parametrize(
    ("orientation", "as_shot"),
    [
        (2, np.fliplr(PHOTO)),
        (3, np.rot90(PHOTO, 2)),
        (4, np.flipud(PHOTO)),
        (5, PHOTO.swapaxes(0, 1)),
        (6, np.rot90(PHOTO)),
        (7, np.rot90(PHOTO, 2).swapaxes(0, 1)),
        (8, np.rot90(PHOTO, -1)),
    ],
    ids=range(2, 9),
)
def test_exif_orientation_is_applied(format, orientation, as_shot):
    exif = Image.Exif()
    exif[274] = orientation
    options = {} if format == "TIFF" else {"quality": 95}
    assert distance(tf_decode(stored(encoded(as_shot, format, exif=exif, **options))), PHOTO).mean() < 4


@pytest.mark.framework
@pytest.mark.parametrize("format", ["PNG", "TIFF"])
def test_sixteen_bit_gray_is_scaled_and_not_clipped(format):
    image = Image.fromarray(np.array([[0, 32768, 65535]], np.uint16))
    assert tf_decode(stored(encoded(image, format))).ravel().tolist() == [0, 128, 255]


@pytest.mark.framework
@pytest.mark.parametrize(
    ("data", "expected"),
    [
        (png(3, 1, 8, 6, [bytes([255, 0, 0, 0, 0, 0, 0, 128, 9, 8, 7, 255])]), [255] * 3 + [127] * 3 + [9, 8, 7]),
        (png(2, 1, 16, 0, [b"\x10\x00\x10\x01"], tRNS=b"\x10\x00"), [255, 16]),
        (png(2, 1, 16, 2, [b"\x10\x00" * 3 + b"\x10\x01" * 3], tRNS=b"\x10\x00" * 3), [255] * 3 + [16] * 3),
        (png(2, 1, 4, 0, [b"\x23"], tRNS=b"\0\2"), [255, 51]),
    ],
    ids=["alpha", "16-bit gray key", "16-bit colour key", "4-bit key"],
)
def test_transparent_pixels_are_laid_on_white(data, expected):
    assert tf_decode(stored(data)).ravel().tolist() == expected


@pytest.mark.framework
@pytest.mark.parametrize("shrink", [1, 4])
@pytest.mark.parametrize("mode", ["RGB", "RGBA", "P", "L", "1", "I;16"])
def test_strips_give_the_pixels_that_the_whole_image_does(monkeypatch, mode, shrink):
    pixels = photo(2, 37, 30, 4)
    image = (
        Image.fromarray(pixels[..., 0] * np.uint16(257)) if mode == "I;16" else Image.fromarray(pixels).convert(mode)
    )
    whole = codec.decode(encoded(image, "PNG"), shrink=shrink)
    monkeypatch.setattr(codec, "_STRIP", 100)
    np.testing.assert_array_equal(codec.decode(encoded(image, "PNG"), shrink=shrink), whole)


@pytest.mark.framework
def test_cmyk_and_animations_become_one_rgb_image():
    assert distance(tf_decode(stored(encoded(Image.fromarray(PHOTO).convert("CMYK"), quality=95))), PHOTO).mean() < 3
    for format in ("GIF", "PNG", "MPO"):
        data = encoded(PHOTO, format, save_all=True, append_images=[Image.fromarray(255 - PHOTO)])
        assert distance(tf_decode(stored(data)), PHOTO).mean() < 6


def test_a_gray_image_among_colour_ones_is_rgb():
    records = wb.convert(make_tree("in", {"a/1.jpg": JPEG, "a/2.jpg": encoded(PHOTO[..., :1])}), "out")
    assert [example.image.shape for example in records] == [(40, 64, 3)] * 2


@pytest.mark.framework
def test_all_real_images_but_two_convert_and_decode_in_tensorflow(real_data):
    records = wb.convert(real_data / "images", "out", skip_bad=True)
    assert [name for name, _ in records.skipped] == ["formats/multipage.tiff", "formats/ultrahdr.jpg"]
    assert len(records) + 2 + len(records.ignored) == sum(path.is_file() for path in (real_data / "images").rglob("*"))
    shown = {example.filename: example.image for example in records}
    for row in tf_read(*shards("out")):
        np.testing.assert_array_equal(tf_decode(row["image/encoded"], 3), shown[row["image/filename"].decode()])

    for name, image in shown.items():
        if name.startswith("exif/"):  # they differ only in a printed digit
            assert distance(image, shown["exif/Landscape_1.jpg"]).mean() < 5, name
        elif name.startswith("pngsuite/"):
            rgba = tf.io.decode_png((real_data / "images" / name).read_bytes(), 4).numpy().astype(float)
            alpha = rgba[..., 3:] / (255 if rgba[..., 3].max() > 15 else rgba[..., 3].max())  # opaque is 15 in 4 bits
            assert distance(image, rgba[..., :3] * alpha + 255 * (1 - alpha)).max() <= 1.5, name
        elif name.startswith("formats/hopper") and not any(word in name for word in ("gray", "g4", "qtables")):
            assert distance(image, shown["formats/hopper.ppm"]).mean() < 12, name
