"""Parameters are sampled anew on every call, unless a seed, an index or an epoch fixes them."""

import pickle

import numpy as np
import pytest

import workbench as wb
from tests.helpers import needs, photo

RECIPE = wb.Recipe.light(16)
IMAGE = photo()


@pytest.fixture
def data():
    return wb.Arrays([photo(seed) for seed in range(4)], [0, 1, 0, 1])


def test_each_call_of_a_recipe_samples_new_parameters():
    assert len({RECIPE(IMAGE).tobytes() for _ in range(5)}) == 5


@pytest.mark.parametrize("name", ["seed", "epoch", "index"])
def test_any_part_of_the_key_makes_a_call_repeatable(name):
    np.testing.assert_array_equal(RECIPE(IMAGE, **{name: 0}), RECIPE(IMAGE, seed=0, epoch=0, index=0))


def test_each_read_of_augmented_samples_new_parameters(data):
    augmented = wb.Augmented(data, RECIPE)
    assert len({augmented[0][0].tobytes() for _ in range(5)}) == 5


def test_the_copies_that_workers_get_sample_different_parameters(data):
    pickled = pickle.dumps(wb.Augmented(data, RECIPE))
    assert len({pickle.loads(pickled)[0][0].tobytes() for _ in range(3)}) == 3


def test_set_epoch_with_no_seed_gives_the_parameters_of_seed_0(data):
    unseeded = wb.Augmented(data, RECIPE)
    unseeded.set_epoch(0)
    np.testing.assert_array_equal(unseeded[0][0], wb.Augmented(data, RECIPE, seed=0)[0][0])


def test_lint_leaves_the_parameters_fresh(data):
    augmented = wb.Augmented(data, RECIPE)
    wb.lint(augmented)
    assert not np.array_equal(augmented[0][0], augmented[0][0])


@pytest.mark.slow
def test_grains_repeat_samples_new_parameters(data):
    needs("grain")
    import grain

    augmented = wb.Augmented(data, RECIPE)
    repeated = grain.MapDataset.source(augmented).repeat(2)
    assert not np.array_equal(repeated[0][0], repeated[len(augmented)][0])
