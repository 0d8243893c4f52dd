"""A map function gets the type that it gets in the user's own pipeline."""

import numpy as np
import pytest

import workbench as wb
from tests.helpers import distance, photo, tf
from workbench import augment as aug

IMAGE = photo()


def brighten(image):
    return tf.image.random_brightness(image, 0.2)


def largest_change(recipe):
    return max(distance(recipe(IMAGE, index=index), recipe[:1](IMAGE)).mean() for index in range(8))


@pytest.mark.framework
def test_a_function_whose_result_depends_on_the_type_is_asked_about():
    with pytest.raises(wb.WorkbenchError, match=r'brighten gives different images.*dtype="float32"'):
        wb.Recipe.of([aug.Resize(16), brighten])


@pytest.mark.framework
def test_the_question_is_asked_behind_a_function_that_takes_either_type():
    with pytest.raises(wb.WorkbenchError, match="brighten gives different images"):
        wb.Recipe.of([aug.Resize(16), lambda image: tf.image.random_flip_left_right(image), brighten])


@pytest.mark.framework
def test_the_question_is_asked_of_a_function_with_its_own_generator():
    generator = tf.random.Generator.from_seed(0)

    def jitter(image):
        return tf.image.stateless_random_brightness(image, 0.2, generator.make_seeds(1)[:, 0])

    with pytest.raises(wb.WorkbenchError, match="jitter gives different images"):
        wb.Recipe.of([aug.Resize(16), jitter])


@pytest.mark.framework
def test_floats_up_to_255_get_no_visible_jitter():
    assert largest_change(wb.Recipe.of([aug.Resize(16), brighten], dtype=tf.float32)) <= 0.2 / 255


@pytest.mark.framework
def test_bytes_get_the_jitter():
    assert largest_change(wb.Recipe.of([aug.Resize(16), brighten], dtype="uint8")) > 0.05


@pytest.mark.parametrize(
    "function", [lambda image: image[::-1], lambda image: image / 255, lambda image: image / 127.5 - 1]
)
def test_a_function_that_treats_both_types_alike_needs_no_answer(function):
    unasked = wb.Recipe.of([aug.Resize(16), function])
    assert distance(unasked(IMAGE), wb.Recipe.of([aug.Resize(16), function], dtype=np.float32)(IMAGE)).max() < 0.01


def test_a_first_function_gets_floats_if_told():
    recipe = wb.Recipe.of(lambda image: image + 100, dtype="float32")
    assert distance(recipe(IMAGE), (IMAGE + 100.0) / 255).max() < 1e-5


@pytest.mark.parametrize("options", [{"dtype": "int32"}, {"dtype": "uint8", "value_range": (0, 1)}])
def test_a_type_that_cannot_be_given_is_refused(options):
    with pytest.raises(wb.WorkbenchError, match="dtype"):
        wb.Recipe.of(np.flipud, **options)
