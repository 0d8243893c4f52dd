"""Rare content survives a conversion, and a second one."""

from pathlib import Path

import numpy as np
import pytest

import workbench as wb
from tests.helpers import encoded, make_tree, photo


@pytest.fixture
def padded():
    """Wide images whose masks are empty, but for one with the classes 2 and 3. Padding adds 255 to each."""
    files = {}
    for number in range(70):
        mask = np.zeros((8, 16), np.uint8)
        if number == 1:
            mask[:4, :8] = 2
            mask[4:, 8:] = 3
        files[f"images/{number}.png"] = encoded(photo(number, 8, 16), "PNG")
        files[f"masks/{number}.png"] = encoded(mask, "PNG")
    return wb.convert(wb.open_dataset(make_tree("in", files), format="masks"), "padded", size=16)


def mask_values(data):
    return {tuple(np.unique(example.mask).tolist()) for example in data}


def test_padding_and_rare_classes_survive_another_conversion(padded):
    assert mask_values(wb.convert(padded, "again", train_size=0.7)) == {(0, 255), (0, 2, 3, 255)}


@pytest.mark.parametrize("way", ["convert", "export"])
def test_padding_around_empty_masks_does_not_become_foreground(padded, way):
    empty = padded.select([2 not in example.mask for example in padded])
    again = wb.convert(empty, "again") if way == "convert" else wb.open_dataset(empty.export("again"))
    again = wb.convert(again, "once more")
    assert mask_values(again) == {(0, 255)}


def test_a_saturated_spot_stays_brighter_than_a_bright_one():
    files = {}
    for number, peak in enumerate([9_000, 65_535] * 2):
        values = np.random.default_rng(number).integers(900, 3_000, (16, 16)).astype(np.uint16)
        values[6:8, 6:8] = peak
        files[f"{peak}/{number}.png"] = encoded(values, "PNG")
    records = wb.convert(make_tree("in", files), "out")
    assert {example.class_name: example.image.max() for example in records} == {"9000": 35, "65535": 255}


def test_a_nearly_white_shape_outside_the_sample_is_not_stored_blank(monkeypatch):
    monkeypatch.setattr("workbench.image.transparency.choose_background", lambda images: 255)
    pixels = np.zeros((8, 8, 4), np.uint8)
    pixels[2:6, 2:6] = (253, 253, 253, 255)
    make_tree("in", {"a/pale.png": encoded(pixels, "PNG"), "b/photo.png": encoded(photo(), "PNG")})
    with pytest.raises(wb.WorkbenchError, match="pale.png: it is white with a transparent background"):
        wb.convert("in", "out")


def test_none_among_numeric_labels_is_no_class():
    make_tree(".", [f"{number}.jpg" for number in range(20)])
    rows = [f"{number}.jpg,{number % 2 if number else None}" for number in range(20)]
    Path("labels.csv").write_text("\n".join(["file,label", *rows]))
    assert wb.open_dataset("labels.csv").class_names == ["0", "1"]
