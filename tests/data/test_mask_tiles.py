"""How the masks of other programs' records are drawn."""

import numpy as np

import workbench as wb
from tests.helpers import encoded, photo, write_records
from workbench.data.example import tiles


def tile_with_foreground(value):
    mask = np.zeros((24, 32), np.uint8)
    mask[4:20, 4:20] = value
    row = {"image/encoded": encoded(photo()), "image/segmentation/class/encoded": encoded(mask, "PNG")}
    records = wb.open_records(write_records(f"{value}.tfrecord", [row]))
    pixels, _ = tiles(records._catalog, [0], 32)[0]
    return pixels


def test_a_white_foreground_is_drawn_as_class_1_and_not_as_unlabelled():
    np.testing.assert_array_equal(tile_with_foreground(255), tile_with_foreground(1))
