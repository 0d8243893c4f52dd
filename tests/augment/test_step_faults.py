"""Lint names the step at fault and the cause, and passes that step's valid counterpart."""

import random

import numpy as np
import pytest

import workbench as wb
from tests.augment.scenes import scenes
from tests.helpers import keras, photo, tf
from workbench import augment as aug

PHOTOS = np.stack([photo(number, 24, 32) for number in range(12)])
SIZED = aug.Resize((24, 32))


def said(*pipeline, images=PHOTOS, **options):
    return str(wb.lint(images, wb.Recipe.of(list(pipeline), **options)))


def brightened(cast):
    def brighten(image, seed):
        return cast(255 * image * np.random.default_rng(seed).uniform(0.7, 1.5)) / 255

    return aug.Apply(brighten)


def test_bytes_that_wrap_around():
    assert said(SIZED, brightened(lambda values: values.astype(int) % 256)).startswith(
        "wraps-around: brighten (step 2)"
    )
    assert said(SIZED, brightened(lambda values: values.clip(0, 255))) == "Nothing found."


def add_noise(image, generator):
    return 255 * image + generator.normal(0, 20, image.shape)


def brighten_and_flip(image, generator):
    return np.flip(255 * image * generator.uniform(0.7, 1.5), generator.integers(2))


@pytest.mark.parametrize("change", [add_noise, brighten_and_flip])
def test_bytes_that_wrap_around_in_a_function_with_its_own_generator(change):
    generator = np.random.default_rng(0)
    wrapping = aug.Apply(lambda image: change(image, generator).astype(int) % 256 / 255)
    clipping = aug.Apply(lambda image: change(image, generator).clip(0, 255) / 255)
    assert said(aug.Resize(64), aug.AutoContrast(), wrapping).startswith("wraps-around: <lambda> (step 3)")
    assert "wraps-around" not in said(aug.Resize(64), aug.AutoContrast(), clipping)


def noisy_hole(image, generator):
    top, left = generator.integers(12, size=2)
    image[top : top + 12, left : left + 16] = 0
    return image + generator.normal(0, 0.02, image.shape)


@pytest.mark.parametrize(
    "change",
    [
        noisy_hole,
        lambda image, generator: np.where(image > generator.uniform(0.9, 1), 1 - image, image),
        lambda image, generator: np.roll(image, generator.integers(32), 1),
        lambda image, generator: np.where(generator.random(image.shape) < 0.1, image < 0.5, image),
    ],
    ids=["hole", "solarize", "roll", "salt and pepper"],
)
def test_other_leaps_of_a_function_with_its_own_generator_are_no_wrapping(change):
    generator = np.random.default_rng(0)
    assert "wraps-around" not in said(SIZED, aug.AutoContrast(), aug.Apply(lambda image: change(image, generator)))


@pytest.mark.parametrize(
    "function",
    [
        lambda image: np.where(image > 0.95, 1 - image, image),
        lambda image: np.roll(image, 5, 0),
        lambda image: image > 0.5,
        lambda image: np.random.default_rng().permutation(np.round(image) * 0.9 + image / 10),
    ],
    ids=["solarize", "roll", "threshold", "unseeded"],
)
def test_other_leaps_are_no_wrapping(function):
    assert "wraps-around" not in said(SIZED, aug.Exposure(1.2, 1.2), aug.Clip(), aug.Apply(function))


def test_dark_detail_that_is_crushed():
    steps = SIZED, aug.Saturation(), aug.Brightness(), aug.Clip()
    assert said(*steps, images=PHOTOS // 4).startswith("crushed: Brightness (step 3)")
    assert "crushed" not in said(*steps)
    assert "crushed" not in said(*steps[:-1], aug.Normalize(), images=PHOTOS // 4)
    holes = aug.Rotate(45), aug.Exposure(), aug.Clip(), aug.Cutout(0.6)
    assert said(SIZED, *holes, images=PHOTOS // 4) == "Nothing found."


@pytest.mark.parametrize("step", [aug.Normalize(), aug.Normalize(120, 60), aug.Apply(lambda image: image / 255)])
def test_scaling_twice(step):
    assert "scaled twice" in said(SIZED, aug.Normalize(), step, images=PHOTOS + np.uint8(15))


@pytest.mark.parametrize("step", [aug.Posterize(), aug.Clahe(), aug.Apply(np.sqrt)])
def test_a_step_that_takes_normalized_values_for_pixels(step):
    assert "(step 3) gets values from about -" in said(SIZED, aug.Normalize(), step)
    assert said(SIZED, step, aug.Normalize()) == "Nothing found."


def test_a_clip_to_the_normalized_range_is_meant():
    clip = aug.Apply(lambda image: image.clip(-1, 1))
    assert "gets values" not in said(SIZED, aug.Normalize(0.5, 0.5), aug.Brightness(0.6), clip, images=PHOTOS // 4)


def test_preprocessing_that_evaluation_lacks():
    steps = SIZED, aug.Clahe(), aug.Flip()
    assert said(*steps, evaluation=[SIZED]).startswith("missing-in-evaluation: Clahe (step 2)")
    assert said(*steps, evaluation=[SIZED, aug.Clahe(2.1)]) == said(*steps) == "Nothing found."
    assert said(SIZED, aug.Gamma(1.5, 2)).startswith("missing-in-evaluation: Gamma")


@pytest.mark.parametrize("step", [aug.Solarize(), aug.Blur(10), aug.Posterize(1, 8), aug.Gamma(1, 10)])
def test_a_step_whose_mildest_setting_changes_nothing_is_not_missing_in_evaluation(step):
    speckled = np.where(PHOTOS > 128, 255, PHOTOS)
    assert "missing-in-evaluation" not in said(SIZED, step, images=speckled)


def test_a_change_of_values_does_not_seem_to_move_pixels():
    shift = aug.Apply(lambda image, seed: np.clip(image + np.random.default_rng(seed).uniform(-0.9, 0.9), 0, 1))
    assert "boxes-not-moved" not in said(SIZED, shift, images=scenes())


@pytest.mark.framework
def test_faults_of_albumentations():
    import albumentations as albu

    brightness = albu.RandomBrightnessContrast()
    assert "RandomBrightnessContrast (step 3) gets" in said(SIZED, albu.Normalize(), brightness)
    assert "scaled twice" in said(SIZED, albu.ToFloat(), albu.Normalize())
    assert said(SIZED, albu.CLAHE(p=1)).startswith("missing-in-evaluation: CLAHE")
    assert said(aug.Resize(20), albu.NoOp(p=1)).startswith("no-effect: NoOp")
    valid = albu.Resize(24, 32), albu.CLAHE(), albu.Rotate(p=1), albu.GaussNoise((0.1, 0.2), p=1), brightness
    assert said(*valid, albu.Normalize(), albu.CoarseDropout(p=1)) == "Nothing found."


@pytest.mark.framework
def test_faults_of_keras_layers():
    layers = keras.layers
    rescaling = layers.Rescaling(1 / 255)
    message = said(rescaling, layers.RandomBrightness(0.2))
    assert message.startswith("washed-out: RandomBrightness (step 2)")
    assert "its value_range is (0, 255)" in message
    assert "Clip" not in message
    assert said(layers.RandomCrop(20, 32)).startswith("crop-cannot-move: RandomCrop")
    assert said(SIZED, rescaling, layers.RandomBrightness(0.2, (0, 1)), images=scenes()) == "Nothing found."


@pytest.mark.framework
def test_pythons_random_numbers_in_a_map_function():
    def flip(image):
        return image[::-1] if random.random() < 0.5 else image

    def flip_when_run(image):
        return tf.ensure_shape(tf.numpy_function(flip, [image], image.dtype), image.shape)

    assert said(flip).startswith("frozen-random: flip (step 1)")
    assert said(keras.layers.Lambda(lambda images: images * random.uniform(0.9, 1))).startswith("frozen-random: Lambda")
    assert said(flip_when_run) == said(lambda image: flip(np.asarray(image))) == "Nothing found."


@pytest.mark.framework
def test_a_function_that_does_nothing_is_told_from_a_safeguard():
    def forgetful(image):
        tf.image.random_flip_left_right(image)
        return image

    assert "crop-cannot-move" in said(lambda image: tf.image.random_crop(tf.image.resize(image, (9, 9)), (9, 9, 3)))
    assert said(forgetful).startswith("no-effect: forgetful")
    assert (
        said(lambda image: tf.cast(image, tf.float32), lambda image: tf.clip_by_value(image, 0, 255))
        == "Nothing found."
    )
