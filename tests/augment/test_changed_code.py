"""A saved recipe takes the user's code only if it still does what it did."""

import json
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

import workbench as wb
from tests.helpers import keras, photo
from workbench import augment as aug

PATH = Path("recipe.json")


def defined(source):
    """Return `change`, as a notebook cell with this source defines it."""
    names = {"np": np}
    exec(source, names)
    return names["change"]


def save(code):
    wb.Recipe([aug.Resize(8), aug.Apply(code)]).save(PATH)


def edit_fingerprint(edit):
    document = json.loads(PATH.read_text())
    step = document["steps"][1]
    step["fingerprint"] = " ".join(edit(step["fingerprint"].split()))
    PATH.write_text(json.dumps(document))


def assert_refused(code):
    with pytest.raises(wb.WorkbenchError, match="does not do what it did"):
        wb.Recipe.load(PATH, custom=[code])


@pytest.mark.parametrize(
    "source",
    [
        "def change(image): return image * {}",
        "FACTOR = {}\ndef change(image): return image * FACTOR",
        "def helper(image): return image * {}\ndef change(image): return helper(image)",
        "def change(image, *, factor={}): return image * factor",
        "def change(image, seed): return image + np.random.default_rng(seed).uniform(0, {})",
        "def change(image): return image + np.random.uniform(0, {})",
        "def change(image): return image + np.random.default_rng().uniform(0, {})",
        "def change(image): return np.minimum(image, 255 * {})",
    ],
    ids=["constant", "global", "helper", "default", "seeded", "global generator", "unrepeatable", "for bytes"],
)
def test_a_changed_function_is_refused_and_an_unchanged_one_is_not(source):
    save(defined(source.format(0.5)))
    wb.Recipe.load(PATH, custom=[defined(source.format(0.5))])
    assert_refused(defined(source.format(0.55)))


def dimming(factor):
    @dataclass(frozen=True)
    class Dim(aug.Step):
        def apply(self, image, params):
            return image * factor

    return Dim


@pytest.mark.parametrize(
    "recipe_with",
    [
        lambda step: wb.Recipe([step]),
        lambda step: wb.Recipe([aug.OneOf([step])]),
        lambda step: wb.Recipe(evaluation=[step]),
    ],
    ids=["steps", "OneOf", "evaluation"],
)
def test_a_changed_step_class_is_refused_wherever_it_is(recipe_with):
    recipe_with(dimming(0.5)()).save(PATH)
    assert_refused(dimming(0.6))


@pytest.mark.framework
def test_a_layer_with_other_settings_is_refused():
    save(keras.layers.RandomRotation(0.1))
    wb.Recipe.load(PATH, custom=[keras.layers.RandomRotation(0.1)])
    assert_refused(keras.layers.RandomRotation(0.2))


def test_an_edit_that_changes_no_result_is_accepted():
    save(defined("def change(image): return image * 0.5"))
    wb.Recipe.load(PATH, custom=[defined("def change(pixels):\n 'Halve it.'\n return pixels / 2")])


def test_unchanged_code_loads_under_another_python(monkeypatch):
    save(defined("def change(image): return 1 - image"))
    edit_fingerprint(lambda parts: ["0" * 16, *parts[1:]])  # its bytecode was different there
    monkeypatch.setattr(sys, "version_info", (3, 99, 0))
    wb.Recipe.load(PATH, custom=[defined("def change(image): return 1 - image")])


def test_an_early_file_with_a_digest_alone_loads_its_own_code():
    save(np.sqrt)
    edit_fingerprint(lambda parts: parts[:1])
    wb.Recipe.load(PATH, custom=[np.sqrt])


def test_an_early_file_from_another_python_loads_with_a_warning():
    save(np.sqrt)
    edit_fingerprint(lambda parts: ["0" * 16])
    with pytest.warns(wb.WorkbenchWarning, match="cannot show whether sqrt is unchanged"):
        wb.Recipe.load(PATH, custom=[np.sqrt])


def test_a_change_that_is_meant_can_be_recorded_in_the_file():
    save(defined("def change(image): return image"))
    changed = defined("def change(image): return 0 * image")
    wb.Recipe.load(PATH, custom=[changed], allow_changed_code=True).save(PATH)
    assert not wb.Recipe.load(PATH, custom=[changed])(photo()).any()


@pytest.mark.framework
def test_a_run_resumes_with_changed_code_only_once_that_is_recorded(records):
    def train(factor, **options):
        recipe = wb.Recipe([aug.Resize(8), aug.OneOf([dimming(factor)(), aug.Flip()])])
        return wb.train(records, "run", recipe=recipe, progress=False, **options)

    train(0.5, epochs=1)
    with pytest.raises(wb.WorkbenchError, match="Dim does not do what it did"):
        train(0.9, epochs=2, resume=True)
    wb.Recipe.load("run/recipe.json", custom=[dimming(0.9)], allow_changed_code=True).save("run/recipe.json")
    assert len(train(0.9, epochs=2, resume=True).history["loss"]) == 2
