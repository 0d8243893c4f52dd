"""Bare bytes with no stated shape: color is told from gray, whatever the images show."""

from pathlib import Path

import cv2
import numpy as np
import pytest

import workbench as wb
from tests.helpers import write_records

SATURATED = [(230, 20, 20), (20, 230, 20), (20, 20, 230)]


def discs(height, width, *, colors=SATURATED, noise=3, seed=0):
    """Return 20 images of a disc on a dark ground."""
    rng = np.random.default_rng(seed)
    images = np.full((20, height, width, 3), 20, np.uint8)
    for number, image in enumerate(images):
        center = (rng.uniform(0.3, 0.7, 2) * (width, height)).astype(int).tolist()
        radius = int(min(height, width) * rng.uniform(0.15, 0.35))
        cv2.circle(image, center, radius, colors[number % len(colors)], cv2.FILLED)
    return np.clip(images + rng.normal(0, noise, images.shape), 0, 255).astype(np.uint8)


def as_bin(rows):
    Path("data.bin").write_bytes(b"".join(bytes([number % 3]) + row.tobytes() for number, row in enumerate(rows)))
    return wb.open_dataset("data.bin")


def as_records(rows):
    features = ({"image_raw": row.tobytes(), "label": number % 3} for number, row in enumerate(rows))
    return wb.open_records(write_records("data.tfrecord", features))


@pytest.mark.parametrize("store", [as_bin, as_records])
@pytest.mark.parametrize("axes", [(0, 3, 1, 2), (0, 1, 2, 3)], ids=["planes", "interleaved"])
@pytest.mark.parametrize(
    "images",
    [
        discs(32, 32),
        discs(32, 32, noise=0),
        discs(32, 32, noise=10),
        discs(28, 28, colors=SATURATED[:1]),
        discs(48, 48),
    ],
    ids=["some noise", "no noise", "much noise", "all red", "larger"],
)
def test_saturated_objects_on_a_dark_ground_are_read_in_color(store, axes, images):
    np.testing.assert_array_equal(store(images.transpose(axes))[4].image, images[4])


@pytest.mark.parametrize("size", [(96, 32), (32, 96), (48, 64), (30, 30)], ids=str)
def test_gray_images_that_could_be_cut_into_three_channels_stay_gray(size):
    images = discs(*size).max(axis=3, keepdims=True)
    np.testing.assert_array_equal(as_records(images)[4].image, images[4])


def test_saturated_planes_that_are_not_square_are_read_in_color():
    images = discs(48, 64)
    np.testing.assert_array_equal(as_bin(images.transpose(0, 3, 1, 2))[4].image, images[4])


@pytest.mark.parametrize("label", [b"", b"\1"], ids=["no labels", "labels"])
def test_three_gray_images_in_a_row_are_not_taken_for_planes(label):
    images = discs(28, 28).max(axis=3)[:18]
    Path("data.bin").write_bytes(b"".join(label + image.tobytes() for image in images))
    assert wb.CifarBin("data.bin").shape == (28, 28, 1)
