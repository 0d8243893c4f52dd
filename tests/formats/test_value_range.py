"""All of a dataset's images decide what black and white are, and what lies behind transparency."""

import io
import json
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image

import workbench as wb
from tests.helpers import distance, encoded, make_tree, photo, write_records

RAMP = np.linspace(0, 1, 16 * 16).reshape(16, 16)


def tiff(*pages, **options):
    buffer = io.BytesIO()
    with tifffile.TiffWriter(buffer) as writer:
        writer.write(pages[0])
        for page in pages[1:]:
            writer.write(page, **options)
    return buffer.getvalue()


def as_folder(images):
    return make_tree("data", {f"{'ab'[n % 2]}/{n:03}.tif": tiff(image) for n, image in enumerate(images)})


def as_arrays(images):
    return wb.Arrays(np.stack(images), np.arange(len(images)) % 2)


def as_records(images):
    rows = [{"image": encoded(image, "PNG"), "label": n % 2} for n, image in enumerate(images)]
    return write_records("theirs/all.tfrecord", rows)


def ramps(*peaks, dtype=np.uint16):
    return [(RAMP * peak).astype(dtype) for peak in peaks]


def peaks_of(data):
    return sorted(int(example.image.max()) for example in data)


@pytest.mark.parametrize("source_of", [as_folder, as_arrays, as_records])
@pytest.mark.parametrize("position", [0, 311, 599])
@pytest.mark.slow
def test_one_bright_image_among_many_is_not_clipped(source_of, position):
    images = ramps(*[1000] * 600)
    images[position] = ramps(16_383)[0]
    brightest = max(wb.open_dataset(source_of(images)), key=lambda example: example.image.max())
    assert distance(brightest.image[..., 0], RAMP * 255).max() <= 1


@pytest.mark.parametrize(("dtype", "scale"), [(np.uint16, 1), (np.float32, 1e-4)])
def test_small_bright_spots_keep_their_brightness(dtype, scale):
    images = np.random.default_rng(0).integers(0, 200, (4, 100, 100))
    images[0, 5, 5] = 60_000
    images[1, 5, 5] = 30_000
    records = wb.convert(as_folder((images * scale).astype(dtype)), "out")
    *_, half, full = peaks_of(records)
    assert half == pytest.approx(full / 2, abs=1)


def test_a_small_overshoot_is_clipped():
    assert peaks_of(as_arrays(ramps(0.4, 1, 1.02, dtype=np.float32))) == [102, 255, 255]


MIXED = {
    "floats": ramps(1, 1, 255, 200, dtype=np.float32),
    "8 bits among 16": ramps(255, 240, 65_000, 60_000),
    "one outlier": ramps(*[20] * 19, 1e6, dtype=np.float32),
}


@pytest.mark.parametrize("kind", MIXED)
@pytest.mark.parametrize("source_of", [as_folder, as_arrays])
def test_mixed_scales_ask(source_of, kind):
    with pytest.raises(wb.WorkbenchError, match="different scales.*value_range"):
        wb.convert(source_of(MIXED[kind]), "out", skip_bad=True)


def test_images_on_mixed_scales_are_not_shown_blank():
    with pytest.raises(wb.WorkbenchError, match="different scales"):
        peaks_of(wb.open_dataset(as_folder(MIXED["floats"])))


def test_a_given_range_settles_mixed_scales():
    assert peaks_of(wb.convert(as_folder(MIXED["floats"]), "out", value_range=(0, 255))) == [1, 1, 200, 255]


def test_an_image_of_nan_is_corrupt():
    images = [*ramps(1, 1, dtype=np.float32), np.full((16, 16), np.nan, np.float32)]
    (skipped,) = wb.convert(as_folder(images), "out", skip_bad=True).skipped
    assert "NaN" in skipped.reason


def shape(gray, side=8):
    pixels = np.zeros((16, 16, 4), np.uint8)
    pixels[..., :3] = gray
    pixels[2 : 2 + side, 2 : 2 + side, 3] = 255
    return pixels


def shape_files(grays, format="PNG"):
    files = {f"{'ab'[n % 2]}/{n}.{format}": encoded(shape(gray), format, lossless=True) for n, gray in enumerate(grays)}
    return make_tree("shapes", files)


SHAPES = {
    "png": shape_files,
    "webp": lambda grays: shape_files(grays, "WEBP"),
    "arrays": lambda grays: as_arrays([shape(gray) for gray in grays]),
    "pil": lambda grays: wb.Arrays([Image.fromarray(shape(gray)) for gray in grays], [0, 1]),
    "records": lambda grays: as_records([shape(gray) for gray in grays]),
}


@pytest.mark.parametrize("kind", SHAPES)
@pytest.mark.parametrize(("grays", "background"), [((255, 128), 0), ((255, 0), 128), ((0, 128), 255)])
def test_transparent_images_share_a_background_that_shows_them_all(kind, grays, background):
    source = SHAPES[kind](grays)
    for data in (wb.open_dataset(source), wb.convert(source, "out")):
        colors = {(int(example.image[0, 0, 0]), int(example.image[4, 4, 0])) for example in data}
        assert colors == {(background, gray) for gray in grays}


@pytest.mark.parametrize(("gray", "version"), [(0, 1), (255, 2)])
def test_only_a_stored_background_needs_the_newer_dataset_format(gray, version):
    wb.convert(shape_files([gray, gray]), "out")
    assert json.loads(Path("out/workbench.json").read_text())["version"] == version


def test_a_dataset_of_format_2_opens_with_its_background():
    records = wb.open_records(Path(__file__).parents[1] / "fixtures/dataset-version-2")
    assert records.layout.history[0].background == 0


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_a_tiff_of_several_pages_is_refused(dtype):
    make_tree("data", {"a/stack.tif": tiff(*ramps(50, 150, 250, dtype=dtype)), "b/0.png": encoded(photo(), "PNG")})
    with pytest.raises(wb.WorkbenchError, match="stack.tif.*several pages"):
        wb.convert("data", "out")


def test_a_tiff_with_an_overview_is_one_image():
    (image,) = ramps(255, dtype=np.uint8)
    make_tree(".", {"map.tif": tiff(image, image[::2, ::2], subfiletype=1)})
    np.testing.assert_array_equal(wb.open_dataset("map.tif")[0].image[..., 0], image)


def binary_masks(last):
    masks = [np.kron([[0, 255], [0, 0]], np.ones((12, 16))).astype(np.uint8)] * 79 + [last]
    files = {f"masks/{n:02}.png": encoded(mask, "PNG") for n, mask in enumerate(masks)}
    return make_tree("d", files | {f"images/{n:02}.png": encoded(photo(n), "PNG") for n in range(80)})


def test_the_foreground_of_binary_masks_is_1():
    records = wb.convert(binary_masks(np.zeros((24, 32), np.uint8)), "out")
    assert set(np.unique([example.mask for example in records])) == {0, 1}


def test_one_mask_with_a_class_keeps_255_for_unlabelled_pixels():
    data = wb.open_dataset(binary_masks(np.ones((24, 32), np.uint8)))
    assert set(np.unique(data[0].mask)) == {0, 255}
