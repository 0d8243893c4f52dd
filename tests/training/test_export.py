"""An exported model prepares an image as training did."""

from pathlib import Path

import numpy as np
import pytest

import workbench as wb
from tests.helpers import distance, keras
from workbench import augment as aug
from workbench.data.class_map import ClassMap
from workbench.image.preparation import Preparation

pytestmark = pytest.mark.framework


def exported(recipe, shape, names=None, preparations=()):
    """A model whose probabilities are the pixels that it is given."""
    from workbench.training.classifier import Classifier
    from workbench.training.export import export

    passing_on = keras.Sequential([keras.Input(shape), keras.layers.Flatten()])
    classes = ClassMap.of(names or list(map(str, range(np.prod(shape)))))
    return keras.saving.load_model(
        export(Classifier(passing_on, recipe, classes, shape[2], preparations), Path("m.keras"))
    )


@pytest.mark.parametrize(
    "steps",
    [
        [aug.Resize((8, 12), "stretch"), aug.Normalize()],
        [aug.Resize(12, "crop"), aug.CenterCrop(8), aug.Greyscale(), aug.Clip()],
        [aug.Resize(10, "pad"), aug.Pad(2)],
        [aug.Resize(9, "tf1"), aug.Standardize()],
        [aug.CenterCrop(16)],
    ],
    ids=lambda steps: "-".join(type(step).__name__ for step in steps),
)
def test_noise_of_any_size_comes_out_as_the_recipe_gives_it(steps):
    recipe = wb.Recipe(steps)
    model = exported(recipe, recipe(np.zeros((20, 20, 3))).shape)
    for size in ((20, 30), (7, 5), (131, 67), (16, 301)):
        noise = np.random.default_rng(0).random((*size, 3), np.float32)
        assert distance(model(255 * noise[None])["probabilities"], recipe(noise).reshape(1, -1)).max() < 1e-3, size


def test_the_conversions_size_and_fit_come_first():
    model = exported(wb.Recipe([aug.Resize(4)]), (4, 4, 1), preparations=[Preparation((8, 8), "pad")])
    rows = model(np.full((1, 20, 40, 1), 255, np.float32))["probabilities"].numpy().reshape(4, 4)
    np.testing.assert_allclose(rows.mean(axis=1), [0, 1, 1, 0], atol=1e-5)


def test_any_text_can_name_a_class():
    names = ["[UNK]", "", "[UNK0]", "猫"]
    model = exported(wb.Recipe([aug.Resize(2)]), (2, 2, 1), names)
    answers = model(255 * np.eye(4, dtype=np.float32).reshape(4, 2, 2, 1))["class_name"]
    assert [name.decode() for name in answers.numpy()] == names
