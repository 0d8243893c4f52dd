"""Evaluation has the fixed part of a random function, or it is refused until `evaluation=` is given."""

import cv2
import numpy as np
import pytest

import workbench as wb
from tests.helpers import distance, photo, tf
from workbench import augment as aug

IMAGE = photo(0, 60, 90)


def resized(image, side=32):
    return cv2.resize(np.asarray(image, np.float32), (side, side))


def flipped(image):
    return image[:, ::-1] if np.random.rand() < 0.5 else image


def cropped(image, side=32):
    top, left = (np.random.randint(length - side + 1) for length in image.shape[:2])
    return image[top : top + side, left : left + side]


def jittered(image):
    gray = image.mean(axis=2, keepdims=True)
    return np.clip(gray + (image - gray) * np.random.uniform(0.6, 1.4) + np.random.uniform(-0.2, 0.2), 0, 1)


def with_a_hole(image):
    top, left = np.random.randint(16, size=2)
    image[top : top + 16, left : left + 16] = 0
    return image


FIXED_PARTS = {
    "signed": (lambda image: flipped(resized(image)) / 127.5 - 1, "values"),
    "gamma": (lambda image: flipped(resized(image) / 255) ** 1.1, "values"),
    "gamma under jitter": (lambda image: jittered((resized(image) / 255) ** 0.7), "values"),
    "channel order": (lambda image: jittered(resized(image) / 255)[..., ::-1], "values"),
    "upside down": (lambda image: flipped(resized(image))[::-1], "position"),
    "top half": (lambda image: flipped(resized(image[: len(image) // 2])), "position"),
    "blur": (lambda image: cv2.GaussianBlur(flipped(resized(image, 64)), (0, 0), 1.2), "sharpness"),
}
PURELY_RANDOM = {
    "jitter": lambda image: jittered(flipped(resized(image)) / 255),
    "only darker": lambda image: resized(image) * np.random.uniform(0.2, 1),
    "noise": lambda image: resized(image) + np.random.normal(0, 25, (32, 32, 3)),
    "cutout": lambda image: with_a_hole(resized(image)),
    "quarter turns": lambda image: np.rot90(resized(image), np.random.randint(4)),
    "pad and crop": lambda image: cropped(np.pad(resized(image), ((4, 4), (4, 4), (0, 0)))),
    "mostly inverted": lambda image: 255 - resized(image) if np.random.rand() < 0.7 else resized(image),
}


@pytest.mark.parametrize("name", FIXED_PARTS)
def test_a_fixed_part_that_evaluation_would_lack_is_refused(name):
    function, word = FIXED_PARTS[name]
    with pytest.raises(wb.WorkbenchError, match=f"{word} .*evaluation="):
        wb.Recipe.of(function).for_evaluation()


@pytest.mark.parametrize("name", PURELY_RANDOM)
@pytest.mark.slow
def test_a_function_with_no_fixed_part_leaves_only_its_size(name):
    assert wb.Recipe.of(PURELY_RANDOM[name]).for_evaluation() == wb.Recipe([aug.Resize(32)])


def shorter_side_at_40(image):
    factor = 40 / min(image.shape[:2])
    return cv2.resize(image, None, fx=factor, fy=factor)


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda image: cropped(resized(image, 40)), [aug.Resize(40), aug.CenterCrop(32)]),
        (lambda image: cropped(resized(image, 256), 224), [aug.Resize(256), aug.CenterCrop(224)]),
        (lambda image: cropped(shorter_side_at_40(image)), [aug.Resize(40, "crop"), aug.CenterCrop(32)]),
        (lambda image: cropped(image), [aug.CenterCrop(32)]),
    ],
    ids=["stretch", "256 to 224", "shorter side", "crop alone"],
)
@pytest.mark.slow
def test_evaluation_crops_the_center_at_the_scale_of_training(function, expected):
    assert wb.Recipe.of(function).for_evaluation() == wb.Recipe(expected)


def test_a_function_that_is_written_for_one_size_is_judged_on_that_size():
    def pad_and_crop(image):
        top, left = np.random.randint(9, size=2)
        return np.pad(image, ((4, 4), (4, 4), (0, 0)))[top : top + 32, left : left + 32]

    image = photo(0, 32, 32)
    assert distance(wb.Recipe.of(pad_and_crop).for_evaluation()(image), image / 255).max() < 1e-6


def test_a_zoom_inside_an_applied_function_is_refused():
    recipe = wb.Recipe([aug.Resize(40), aug.Apply(lambda image: resized(cropped(image), 40))])
    with pytest.raises(wb.WorkbenchError, match="changes the scale"):
        recipe.for_evaluation()


def test_moving_the_fixed_part_into_a_function_of_its_own_settles_it():
    recipe = wb.Recipe.of([lambda image: flipped(resized(image)), lambda image: image / 127.5 - 1], dtype="float32")
    assert distance(recipe.for_evaluation()(IMAGE), 2 * wb.Recipe([aug.Resize(32)])(IMAGE) - 1).max() < 1e-5


@pytest.mark.framework
def test_training_is_refused_until_evaluation_is_given(records):
    def preprocess(image, label):
        return tf.image.resize(image, (16, 16)) / 127.5 - 1, label

    def augment(image, label):
        return preprocess(tf.image.random_flip_left_right(image), label)

    with pytest.raises(wb.WorkbenchError, match="augment is random"):
        wb.train(records, "run", recipe=wb.Recipe.of(augment), epochs=1, progress=False)
    run = wb.train(records, "run", recipe=wb.Recipe.of(augment, evaluation=preprocess), epochs=1, progress=False)
    assert distance(run.recipe.for_evaluation()(IMAGE), preprocess(IMAGE, 0)[0]).max() < 1e-5


@pytest.mark.framework
def test_tensorflows_inception_crop_is_evaluated_on_the_full_image():
    def inception_crop(image):
        no_boxes = tf.zeros((1, 0, 4))
        start, size, _ = tf.image.sample_distorted_bounding_box(
            tf.shape(image), no_boxes, min_object_covered=0.0, use_image_if_no_bounding_boxes=True
        )
        return tf.image.resize(tf.slice(image, start, size), (32, 32))

    assert wb.Recipe.of(inception_crop).for_evaluation() == wb.Recipe([aug.Resize(32)])


@pytest.mark.framework
@pytest.mark.parametrize(
    ("recipe", "message"),
    [
        (wb.Recipe([aug.Resize(8), aug.Normalize()], evaluation=[aug.Resize(8)]), "in training, but from"),
        (wb.Recipe([aug.Resize(8), aug.Normalize(), aug.RandAugment()]), "clips values"),
    ],
)
def test_built_in_steps_that_give_evaluation_another_range_are_refused(records, recipe, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        wb.eval_batches(records, recipe)


def test_a_crop_that_misses_the_few_bright_pixels_is_no_other_range():
    images = np.zeros((12, 64, 64, 3), np.uint8)
    images[:, :8, :8] = 255
    recipe = wb.Recipe([aug.RandomCrop(16)], evaluation=[aug.Resize(16)])
    assert "range-mismatch" not in {finding.kind for finding in wb.lint(wb.Arrays(images), recipe)}


def test_dimming_by_chance_is_no_other_range(records):
    recipe = wb.Recipe([aug.Resize(8), aug.Apply(lambda image: image * np.random.uniform(0, 1) ** 2)])
    assert "range-mismatch" not in {finding.kind for finding in wb.lint(records, recipe)}
