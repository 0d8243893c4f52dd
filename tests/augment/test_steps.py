"""Each step against tf.image, Pillow or NumPy, on non-square, tiny and gray images."""

from dataclasses import fields, replace

import cv2
import numpy as np
import pytest
from PIL import Image, ImageEnhance, ImageOps

import workbench as wb
from tests.helpers import distance, encoded, photo, tf, tf_decode
from workbench import augment as aug
from workbench.augment.recipe_file import BUILT_IN


@pytest.fixture(params=[(30, 44, 3), (44, 30, 1), (2, 3, 3), (1, 1, 1)], ids=str)
def image(request):
    return (photo(0, *request.param) / 255).astype(np.float32)


def close(actual, expected, within=1e-4):
    assert actual.dtype == np.float32 and actual.shape == np.shape(expected)
    assert distance(actual, expected).max() <= within


def with_pillow(image, change):
    return np.dstack(
        [np.asarray(change(Image.fromarray(np.ascontiguousarray(plane)))) for plane in np.moveaxis(image, 2, 0)]
    )


@pytest.mark.framework
def test_resize(image):
    close(aug.Resize((37, 50)).apply(image, {}), tf.image.resize(image, (37, 50)))
    for size in ((7, 9), (50, 61)):
        close(aug.Resize(size, "tf1").apply(image, {}), tf.compat.v1.image.resize(image, size))


def test_resize_crops_pads_and_antialiases():
    image = (photo(0, 20, 40) / 255).astype(np.float32)
    close(aug.Resize(20, "crop").apply(image, {}), image[:, 10:30])
    close(aug.Resize(40, "pad").apply(image, {}), np.pad(image, ((10, 10), (0, 0), (0, 0))))
    stripes = np.tile(np.float32([0, 1])[:, None], (300, 150, 1))
    assert distance(aug.Resize(23).apply(stripes, {}), 0.5)[1:-1, 1:-1].max() < 0.02


@pytest.mark.framework
def test_exact_moves(image):
    height, width, _ = image.shape
    close(aug.Flip().apply(image, {}), image[:, ::-1], 0)
    close(aug.Flip("vertical").apply(image, {}), image[::-1], 0)
    close(aug.Pad(3).apply(image, {}), np.pad(image, ((3, 3), (3, 3), (0, 0))), 0)
    for turns in range(4):
        close(aug.QuarterTurns().apply(image, {"turns": turns}), np.rot90(image, turns), 1e-6)
    close(aug.Shift().apply(image, {"right": 2, "down": -1}), np.pad(image, ((0, 1), (2, 0), (0, 0)))[1:, :width], 0)
    size = (height + 1) // 2, (width + 1) // 2
    close(aug.CenterCrop(size).apply(image, {}), tf.image.resize_with_crop_or_pad(image, *size), 0)


@pytest.mark.framework
def test_random_crop_reaches_every_position_and_enlarges_small_images():
    step, image = aug.RandomCrop(4), (photo(0, 6, 5) / 255).astype(np.float32)
    draws = {tuple(step.draw(seed, image.shape).values()) for seed in range(200)}
    assert draws == {(top, left) for top in range(3) for left in range(2)}
    close(step.apply(image, {"top": 2, "left": 1}), image[2:, 1:], 0)
    close(aug.RandomCrop(10).apply(image, {"top": 0, "left": 0}), tf.image.resize(image, (12, 10))[:10])


def test_random_resized_crop():
    image = (photo(0, 20, 40) / 255).astype(np.float32)
    cut = aug.RandomResizedCrop(16).apply(image, {"area": 0.25, "stretch": 1, "down": 1, "across": 0.5})
    close(cut, with_pillow(image, lambda plane: plane.resize((16, 16), Image.Resampling.BILINEAR, (15, 10, 25, 20))))


@pytest.mark.parametrize(
    ("step", "params", "change"),
    [
        (aug.Rotate(), {"degrees": 25}, lambda plane: plane.rotate(25, Image.Resampling.BILINEAR)),
        (
            aug.Zoom(),
            {"factor": 2},
            lambda plane: plane.transform(
                plane.size, 0, (0.5, 0, plane.width / 4, 0, 0.5, plane.height / 4), Image.Resampling.BILINEAR
            ),
        ),
        (
            aug.Shear(),
            {"degrees": np.degrees(np.arctan(0.3))},
            lambda plane: plane.transform(
                plane.size, 0, (1, -0.3, 0.15 * plane.height, 0, 1, 0), Image.Resampling.BILINEAR
            ),
        ),
    ],
    ids=["rotate", "zoom", "shear"],
)
def test_warps(image, step, params, change):
    tolerance = 1e-2 if cv2.__version__.startswith("4.") else 1e-3  # OpenCV 4 rounds positions to 1/32 of a pixel
    # A pixel whose centre lies on the very edge may fall either way.
    assert np.mean(distance(step.apply(image, params), with_pillow(image, change)) > tolerance) < 0.01


@pytest.mark.framework
def test_colours(image):
    close(aug.Brightness().apply(image, {"delta": 0.7}), image + 0.7)
    close(aug.Contrast().apply(image, {"factor": 1.8}), tf.image.adjust_contrast(image, 1.8))
    close(aug.Standardize().apply(image, {}), tf.image.per_image_standardization(image))
    close(aug.Clip().apply(3 * image - 1, {}), tf.clip_by_value(3 * image - 1, 0, 1))
    close(aug.Normalize(0.5, 0.25).apply(image, {}), 4 * image - 2)
    is_colour = image.shape[2] == 3
    grey = np.broadcast_to(tf.image.rgb_to_grayscale(image) if is_colour else image, image.shape)
    close(aug.Greyscale().apply(image, {}), grey, 1e-3)
    close(aug.Saturation().apply(image, {"factor": 1.5}), grey + 1.5 * (image - grey), 1e-3)
    for shifted in (image, image - 0.6):
        close(aug.Hue().apply(shifted, {"degrees": -72}), tf.image.adjust_hue(shifted, -0.2) if is_colour else shifted)
    if is_colour:
        close(aug.Normalize().apply(image, {}), (image - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225])


@pytest.mark.framework
def test_blur_noise_jpeg_and_cutout():
    dot = np.zeros((21, 31, 1), np.float32)
    dot[10, 15] = 1
    y, x = np.mgrid[-10:11, -15:16]
    close(aug.Blur().apply(dot, {"sigma": 2})[..., 0], np.exp(-(x**2 + y**2) / 8) / (8 * np.pi))
    assert aug.Noise().apply(np.zeros((99, 99, 3), np.float32), {"sigma": 0.1, "seed": 1}).std() == pytest.approx(
        0.1, rel=0.02
    )
    pixels = photo(0, 24, 40)
    saved = aug.JpegQuality().apply((pixels / 255).astype(np.float32), {"quality": 30})
    expected = tf_decode(encoded(pixels, quality=30, subsampling=0)) / 255
    assert distance(saved, expected).mean() < distance(pixels / 255, expected).mean() / 4
    holed = aug.Cutout(0.5).apply(np.ones((20, 40, 3), np.float32), aug.Cutout(0.5).draw(3, (20, 40, 3)))
    assert holed.mean() == 0.75


def test_exposure_and_gamma(image):
    close(aug.Exposure().apply(image, {"factor": 1.5}), 1.5 * image)
    close(
        wb.Recipe([aug.Brightness(0.2), aug.Exposure(2, 2)])(image, seed=1),
        2 * wb.Recipe([aug.Brightness(0.2)])(image, seed=1),
    )
    close(aug.Gamma().apply(image, {"power": 0.5}), np.sqrt(image))
    close(aug.Gamma().apply(-image, {"power": 0.5}), -np.sqrt(image))


@pytest.mark.parametrize(
    ("step", "change"),
    [
        (aug.Sharpen(2.5, 2.5), lambda image: ImageEnhance.Sharpness(image).enhance(2.5)),
        (aug.Posterize(3, 3), lambda image: ImageOps.posterize(image, 3)),
        (aug.Solarize(0.5, 0.5), ImageOps.solarize),
        (aug.AutoContrast(), ImageOps.autocontrast),
        (aug.Equalize(), ImageOps.equalize),
    ],
    ids=lambda value: type(value).__name__,
)
def test_rand_augments_operations_as_steps(step, change):
    pixels = photo(0, 200, 260)
    expected = np.asarray(change(Image.fromarray(pixels))) / 255
    close(wb.Recipe([step])(pixels)[1:-1, 1:-1], expected[1:-1, 1:-1], 3 / 255)


def test_clahe_equalizes_the_gray_and_keeps_the_color():
    gray = photo(0, 50, 70, 1)
    close(wb.Recipe([aug.Clahe(3, 4)])(gray)[..., 0], cv2.createCLAHE(3, (4, 4)).apply(gray) / 255)
    tinted = wb.Recipe([aug.Clahe(1, 4)])(gray / 1000 + [0.4, 0.35, 0.3])
    assert np.median(tinted[..., 0] - tinted[..., 2]) == pytest.approx(0.1, abs=1e-4)


@pytest.mark.parametrize(
    ("fill", "mode"), [("reflect", {"mode": "symmetric"}), ("edge", {"mode": "edge"}), (0.5, {"constant_values": 0.5})]
)
def test_a_fill_continues_the_image_that_the_step_gets(fill, mode):
    image = (photo(0, 20, 30) / 255).astype(np.float32)
    padded = np.pad(image[6:14, 11:19], ((10, 10), (10, 10), (0, 0)), **mode)
    close(wb.Recipe([aug.CenterCrop(8), aug.Pad(10, fill=fill)])(image), padded)
    close(
        wb.Recipe([aug.CenterCrop(8), aug.Pad(10, fill=fill), aug.Pad(1)])(image),
        np.pad(padded, ((1, 1), (1, 1), (0, 0))),
    )
    shifted = aug.Shift(fill=fill).apply(image, {"right": 3, "down": 0})
    close(shifted, np.pad(image, ((0, 0), (3, 0), (0, 0)), **mode)[:, :30])
    for step in (aug.Rotate(45), aug.Zoom(0.5, 0.6), aug.Shear(40), aug.Perspective(0.2), aug.Resize(9, "pad")):
        assert wb.Recipe([replace(step, fill=fill)])(np.full((20, 30), 0.5), seed=1).min() == pytest.approx(0.5)


def test_perspective_is_opencvs():
    image = (photo(0, 40, 60) / 255).astype(np.float32)
    step = aug.Perspective(0.2, fill="edge")
    params = step.draw(3, image.shape)
    corners = np.float32([[0, 0], [60, 0], [0, 40], [60, 40]])
    moved = corners + np.float32(params["moves"]).reshape(4, 2) * np.float32([60, 40])
    matrix = cv2.getPerspectiveTransform(corners - 0.5, moved - 0.5)
    close(
        step.apply(image, params), cv2.warpPerspective(image, matrix, (60, 40), borderMode=cv2.BORDER_REPLICATE), 0.01
    )


def test_normalize_takes_its_figures_from_the_training_split(records):
    recipe = wb.Recipe([aug.Normalize.of(records)])
    images = [recipe(example.image) for example in records.splits["train"]]
    assert distance(np.mean([image.mean((0, 1), float) for image in images], axis=0), 0).max() < 1e-3
    assert distance(np.mean([(image**2).mean((0, 1), float) for image in images], axis=0), 1).max() < 2e-3
    assert aug.Normalize.of(np.repeat(np.uint8([0, 102]), 64).reshape(2, 8, 8, 1)) == aug.Normalize(0.2, 0.2)


@pytest.mark.parametrize("kind", [kind for kind in BUILT_IN.values() if kind not in (aug.OneOf, aug.MixUp, aug.CutMix)])
def test_every_slider_position_works_and_leaves_the_input_alone(kind, image):
    variants, before = [kind()], image.copy()
    for field in fields(kind):
        for end in field.metadata.get("slider") or () if field.name != "p" else ():
            variants.append(
                replace(
                    kind(), **dict.fromkeys(("low", "high") if field.name in ("low", "high") else [field.name], end)
                )
            )
    for step in variants:
        for params in [step.draw(5, image.shape), *step.extremes(image.shape)]:
            result = step.apply(image, params)
            assert result.dtype == np.float32 and result.shape[2] == image.shape[2] and np.isfinite(result).all()
            assert isinstance(step.describe(params), str)
    np.testing.assert_array_equal(image, before)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: aug.Rotate(400), "Rotate's degrees is 400, but it must be a number from 0 to 180"),
        (lambda: aug.Contrast(2, 1), r"low \(2\) is above its high \(1\)"),
        (lambda: aug.RandomCrop(22.5), "whole number"),
        (lambda: aug.Resize((1, 2, 3)), "one number or"),
        (lambda: aug.Rotate(fill=255), 'Rotate takes "reflect", "edge" or a gray from 0 to 1 as fill, not 255'),
        (lambda: aug.Flip(p=2), "Flip's p is 2"),
        (lambda: aug.Flip("diagonal"), "'horizontal', 'vertical'"),
        (lambda: aug.Resize(8, p=0.5), "every image"),
        (lambda: wb.Recipe([aug.Flip]), r"Call it: Flip\(\)"),
        (lambda: wb.Recipe([abs]), "aug.Apply"),
        (lambda: wb.Recipe([], evaluation=[aug.Flip()]), "evaluation must be fixed"),
    ],
)
def test_steps_are_checked_when_built(build, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        build()
