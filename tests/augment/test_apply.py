"""Other people's code as steps: what is random is found by trying it."""

import random
from dataclasses import dataclass

import numpy as np
import pytest

import workbench as wb
from tests.helpers import keras, photo, tf
from workbench import augment as aug
from workbench.augment.loader import Batches

IMAGE = photo()


def epoch(records, recipe, threads):
    batches = Batches(records, recipe, batch_size=2, seed=0, threads=threads)
    return np.concatenate([batch.images for batch in batches.epoch()])


@pytest.mark.parametrize(
    "function",
    [
        lambda image: image[::-1] if random.random() < 0.5 else image,
        lambda image: image + np.random.rand(),
        lambda image, own=np.random.default_rng(0): image * own.random(),  # noqa: B008
        lambda image, seed: image + seed % 7,
        lambda image, *, seed=0: image + seed % 7,
        lambda image: np.where(image == 0, np.random.default_rng().random(), image),
    ],
    ids=["random", "numpy", "its own generator", "a seed", "a seed by name", "on black only"],
)
def test_a_random_function_is_left_out_of_evaluation(function):
    assert wb.Recipe([aug.Resize(8), aug.Apply(function)]).for_evaluation() == wb.Recipe([aug.Resize(8)])


@pytest.mark.parametrize("function", [lambda image: 1 - image, lambda image, seed: 1 - image])
def test_a_fixed_function_stays_in_evaluation_whatever_its_signature(function):
    fixed = wb.Recipe([aug.Apply(function)]).for_evaluation()
    np.testing.assert_allclose(fixed(IMAGE), 1 - IMAGE / 255, atol=1e-6)


def test_a_step_of_ones_own_that_tosses_its_own_coin_is_random():
    @dataclass(frozen=True)
    class Coin(aug.Step):
        def apply(self, image, params):
            return 1 - image if random.random() < 0.5 else image

    assert wb.Recipe([Coin()]).for_evaluation() == wb.Recipe()


@pytest.mark.framework
def test_tensorflows_stateful_flip_is_left_out_of_evaluation():
    flip = aug.Apply(lambda image: tf.image.random_flip_up_down(image))
    assert wb.Recipe([flip]).for_evaluation() == wb.Recipe()


@pytest.mark.framework
def test_a_sequential_keeps_its_fixed_layers_in_evaluation():
    recipe = wb.Recipe([aug.Apply(keras.Sequential([keras.layers.Rescaling(255.0), keras.layers.RandomFlip()]))])
    assert len({recipe(IMAGE, index=n).tobytes() for n in range(20)}) > 1
    np.testing.assert_allclose(recipe.for_evaluation()(IMAGE), IMAGE, atol=1e-3)


def test_ranges_that_differ_between_training_and_evaluation_are_reported(records):
    recipe = wb.Recipe([aug.Resize(8), aug.Apply(lambda image, seed: 255 * image + seed % 3)])
    assert "range-mismatch" in [finding.kind for finding in wb.lint(records, recipe)]
    assert "evaluation leaves it out" in wb.preview(records, recipe, view="evaluation").notes[0]


@pytest.mark.parametrize(
    ("function", "is_reported"),
    [
        (lambda image: image[..., ::-1] * np.random.uniform(0.9, 1.1), True),
        (lambda image: image - 0.4 + np.random.normal(0, 0.01), True),
        (lambda image: image + np.random.uniform(-0.3, 0.3), False),
    ],
)
def test_a_fixed_change_inside_a_random_function_is_reported(records, function, is_reported):
    notes = wb.preview(records, wb.Recipe([aug.Resize(8), aug.Apply(function)]), view="evaluation").notes
    assert bool(notes) == is_reported


def test_a_function_that_returns_no_image_is_named():
    with pytest.raises(wb.WorkbenchError, match="<lambda> returned None"):
        wb.Recipe([aug.Apply(lambda image: None)])(IMAGE)


@pytest.mark.parametrize("step", [aug.Apply(lambda image: image / 255), aug.Normalize(0, 255)])
def test_a_recipe_that_scales_for_itself_gets_floats_as_they_are(step):
    np.testing.assert_allclose(wb.Recipe([aug.Pad(0), step])(IMAGE.astype(float)), IMAGE / 255, atol=1e-6)


def test_global_generators_give_the_same_batches_in_any_threads_and_are_left_as_they_were(records):
    recipe = wb.Recipe([aug.Resize(8), aug.Apply(lambda image: image + np.random.rand() + random.random())])
    states = random.getstate(), np.random.get_state()[1].copy()
    alone = epoch(records, recipe, 1)
    np.testing.assert_array_equal(alone, epoch(records, recipe, 4))
    assert len(np.unique((alone - epoch(records, recipe[:1], 1))[:, 0, 0, 0].round(4))) > 55
    assert random.getstate() == states[0] and (np.random.get_state()[1] == states[1]).all()


def test_a_generator_that_no_seed_reaches_gets_one_thread_and_a_warning(records):
    own = np.random.default_rng(0)
    recipe = wb.Recipe([aug.Resize(8), aug.Apply(lambda image: image * own.random())])
    with pytest.warns(wb.WorkbenchWarning, match="keeps its own random state"):
        assert Batches(records, recipe, batch_size=2, seed=0, threads=4).threads == 1


def test_two_lambdas_are_told_apart_on_loading_in_either_order():
    invert, halve = (lambda image: 1 - image), (lambda image: image / 2)
    recipe = wb.Recipe([aug.Apply(invert), aug.Apply(halve), aug.Apply(invert)])
    recipe.save("recipe.json")
    assert wb.Recipe.load("recipe.json", custom=[invert, halve]) == recipe
    assert wb.Recipe.load("recipe.json", custom=[halve, invert]) == recipe
    with pytest.raises(wb.WorkbenchError, match="uses 2 things named <lambda>, and custom= has 1"):
        wb.Recipe.load("recipe.json", custom=[invert])


@pytest.mark.framework
def test_two_layers_of_one_class_are_told_apart_on_loading():
    wb.Recipe([aug.Apply(keras.layers.Rescaling(2.0)), aug.Apply(keras.layers.Rescaling(1.0, 3.0))]).save("recipe.json")
    loaded = wb.Recipe.load("recipe.json", custom=[keras.layers.Rescaling(1.0, 3.0), keras.layers.Rescaling(2.0)])
    np.testing.assert_allclose(loaded(IMAGE), 2 * (IMAGE / 255) + 3, atol=1e-5)


def test_floats_up_to_255_are_scaled():
    recipe = wb.Recipe.light(16)
    np.testing.assert_allclose(recipe(IMAGE.astype(float), seed=0), recipe(IMAGE, seed=0), atol=0.01)
    with pytest.raises(wb.WorkbenchError, match="runs from .* Scale it first"):
        recipe(IMAGE * 1000.0, seed=0)


@pytest.mark.parametrize("axis", [0, 1])
def test_shrinking_one_axis_does_not_alias(axis):
    stripes = np.moveaxis(np.tile(np.uint8([0, 255]), (32, 500)), 1, axis)
    assert np.abs(wb.Recipe([aug.Resize(32, "stretch")])(stripes) - 0.5).max() < 0.01
