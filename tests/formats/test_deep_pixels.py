import io
import struct

import numpy as np
import pytest
import tifffile
from PIL import Image, PngImagePlugin

import workbench as wb
from tests.helpers import distance, encoded, make_tree, photo

RAMP = np.linspace(0, 1, 32 * 32).reshape(32, 32)
BRIGHTNESS = {"bright/0": 1, "bright/1": 0.9, "dim/0": 0.5, "dim/1": 0.25}


def tiff(values, **options):
    buffer = io.BytesIO()
    tifffile.imwrite(buffer, values, **options)
    return buffer.getvalue()


def with_hot_pixel(values):
    values[0, 0] = 1.2
    return values


KINDS = {
    "12 bits.png": lambda ramp: encoded((ramp * 4095).astype(np.uint16), "PNG"),
    "16 bits.png": lambda ramp: encoded((ramp * 65535).astype(np.uint16), "PNG"),
    "signed.tif": lambda ramp: tiff((ramp * 4000 - 1000).astype(np.int16)),
    "a hot pixel.tif": lambda ramp: tiff(with_hot_pixel(ramp.astype(np.float32))),
    "float color.tif": lambda ramp: tiff(np.dstack([ramp] * 3).astype(np.float32), photometric="rgb"),
    "four bands.tif": lambda ramp: tiff(
        (np.dstack([ramp] * 4) * 4095).astype(np.uint16), photometric="minisblack", planarconfig="contig"
    ),
}


def scans(kind):
    return make_tree("scans", {f"{name} {kind}": KINDS[kind](RAMP * gain) for name, gain in BRIGHTNESS.items()})


@pytest.mark.parametrize("kind", KINDS)
def test_all_images_share_one_scale_that_fills_the_bytes(kind):
    for data in (wb.open_dataset(scans(kind)), wb.convert("scans", "out"), wb.convert("out", "again", size=32)):
        spans = {one.filename.split()[0]: np.ptp(one.image[1:]) for one in data}
        assert spans["bright/0"] > 150
        for name, gain in BRIGHTNESS.items():
            assert spans[name] == pytest.approx(gain * spans["bright/0"], abs=4)


def test_a_strip_of_no_data_does_not_darken_the_rest():
    values = (RAMP * 4095).astype(np.uint16)
    values[:2] = 65535
    data = wb.open_dataset(make_tree("scans", {f"{name}/0.tif": tiff(values) for name in "ab"}))
    assert distance(data[0].image[2:, :, 0], RAMP[2:] * 255).max() <= 2


def test_a_given_range_is_the_scale():
    records = wb.convert(scans("signed.tif"), "out", value_range=(-1000, 1000))
    assert distance(records.filter(filename="dim/0")[0].image[..., 0], RAMP * 255).max() <= 2


@pytest.mark.framework
def test_a_photo_is_predicted_on_the_scale_of_training():
    records = wb.convert(scans("12 bits.png"), "out", train_size=0.5)
    run = wb.train(records, "run", recipe=wb.Recipe.light(32), epochs=1, progress=False)
    example = records.filter(filename="dim/1")[0]
    make_tree(".", {"as stored.png": encoded(example.image, "PNG")})
    from_file, from_record = run.predict([f"scans/{example.filename}", "as stored.png"])
    assert from_file.probabilities == from_record.probabilities


def test_a_bad_checksum_on_a_text_chunk_does_not_matter():
    text = PngImagePlugin.PngInfo()
    text.add_text("Comment", "hello")
    broken = encoded(photo(), "PNG", pnginfo=text).replace(b"hello", b"jello")
    records = wb.convert(make_tree("data", {"a/0.png": broken, "b/0.png": encoded(photo(1), "PNG")}), "out")
    np.testing.assert_array_equal(records.filter("a")[0].image, photo())


def test_a_progressive_jpeg_that_is_cut_between_scans_is_corrupt():
    whole = encoded(photo(0, 64, 64), progressive=True)
    cut = whole[: whole.rindex(b"\xff\xda")]
    make_tree("data", {"a/cut.jpg": cut, "a/0.jpg": whole, "b/0.jpg": whole})
    assert {one.name for one in wb.convert("data", "out", skip_bad=True).skipped} == {"a/cut.jpg"}


@pytest.mark.slow
def test_a_jpeg_too_large_for_tensorflow_needs_a_size():
    make_tree("data", {"a/vast.jpg": encoded(Image.new("RGB", (13_500, 13_500), "red")), "b/0.jpg": encoded(photo())})
    with pytest.raises(wb.WorkbenchError, match="(?s)vast.jpg.*size"):
        wb.convert("data", "out")
    assert wb.convert("data", "out", size=32).filter("a")[0].image.shape == (32, 32, 3)


def test_planes_that_oppose_each_other_are_still_colors():
    shares = (photo(n, 32, 32)[..., 0] / 255 for n in range(40))
    planes = (np.stack([255 * one, 90 + 60 * one, 255 * (1 - one)]).astype(np.uint8) for one in shares)
    make_tree(".", {"orange.bin": b"".join(struct.pack("B", n % 2) + one.tobytes() for n, one in enumerate(planes))})
    assert wb.open_dataset("orange.bin")[0].image.shape == (32, 32, 3)
