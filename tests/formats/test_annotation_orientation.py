"""Boxes and masks lie on their objects, whatever EXIF orientation a photo has, or the dataset asks."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageOps

import workbench as wb
from tests.helpers import encoded, make_tree

WIDE = (24, 40)
SQUARE = (32, 32)


def tagged(pixels, orientation):
    exif = Image.Exif()
    exif[274] = orientation
    return encoded(pixels, "PNG", exif=exif)


def dataset(kind, photos):
    """Each photo is a size, an orientation, and whether it is annotated as stored. Its object is a bright patch."""
    for number, (size, orientation, as_stored) in enumerate(photos):
        pixels = np.random.default_rng(number).integers(0, 100, (*size, 3), np.uint8)
        pixels[2:10, 4:16] = 255
        image = make_tree("d", {f"images/{number}.png": tagged(pixels, orientation)}) / f"images/{number}.png"
        seen = pixels if as_stored else np.asarray(ImageOps.exif_transpose(Image.open(image)))
        mask = (seen[..., 0] == 255).astype(np.uint8)
        height, width = mask.shape
        left, top, right, bottom = Image.fromarray(mask).getbbox()
        if kind == "masks":
            make_tree("d", {f"masks/{number}.png": encoded(mask, "PNG")})
        elif kind == "yolo":
            box = np.divide([(left + right) / 2, (top + bottom) / 2, right - left, bottom - top], [width, height] * 2)
            make_tree("d", {f"labels/{number}.txt": "0 {} {} {} {}".format(*box).encode()})
        else:
            xml = (
                f"<annotation><size><width>{width}</width><height>{height}</height></size><object><name>a</name>"
                f"<bndbox><xmin>{left + 1}</xmin><ymin>{top + 1}</ymin><xmax>{right}</xmax><ymax>{bottom}</ymax>"
                "</bndbox></object></annotation>"
            )
            make_tree("d", {f"images/{number}.xml": xml.encode()})
    return "d"


def assert_on_objects(data):
    for example in data:
        patch = example.image[..., 0] == 255
        if example.mask is not None:
            np.testing.assert_array_equal(example.mask, patch)
        else:
            corners = np.multiply(example.boxes[0][:4], patch.shape[::-1] * 2)
            np.testing.assert_allclose(corners, Image.fromarray(patch).getbbox(), atol=0.01)


@pytest.mark.parametrize("kind", ["voc", "masks"])
@pytest.mark.parametrize("as_stored", [True, False])
def test_photos_in_doubt_follow_the_rest_of_the_dataset(kind, as_stored):
    photos = [(size, orientation, as_stored) for size in (WIDE, SQUARE) for orientation in range(1, 9)]
    assert_on_objects(wb.convert(dataset(kind, photos), "out"))


@pytest.mark.parametrize("kind", ["voc", "masks"])
@pytest.mark.parametrize("others", [[(WIDE, 1, True)], [(WIDE, 6, True), (WIDE, 8, False)]], ids=["none", "both"])
def test_a_dataset_that_shows_no_one_convention_asks(kind, others):
    with pytest.raises(wb.WorkbenchError, match="0.png has an EXIF orientation"):
        wb.convert(dataset(kind, [(WIDE, 3, True), *others]), "out", skip_bad=True)


@pytest.mark.parametrize("as_stored", [True, False])
def test_saving_the_photos_again_settles_it(as_stored):
    dataset("voc", [(WIDE, 3, as_stored), (SQUARE, 6, as_stored)])
    for path in Path("d/images").glob("*.png"):
        with Image.open(path) as image:
            (image.copy() if as_stored else ImageOps.exif_transpose(image)).save(path)
    assert_on_objects(wb.open_dataset("d"))


def test_yolo_boxes_are_for_the_upright_photo():
    assert_on_objects(wb.open_dataset(dataset("yolo", [(WIDE, 3, False), (SQUARE, 6, False), (WIDE, 8, False)])))


@pytest.mark.parametrize("orientation", [3, 6])
def test_a_mask_is_rotated_by_its_own_tag(orientation):
    dataset("masks", [(SQUARE, orientation, True), (WIDE, orientation, True)])
    for path in Path("d/masks").iterdir():
        with Image.open(path) as mask:
            path.write_bytes(tagged(np.asarray(mask), orientation))
    assert_on_objects(wb.open_dataset("d"))
