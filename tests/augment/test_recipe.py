from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pytest

import workbench as wb
from tests.helpers import distance, keras, photo, tf
from workbench import augment as aug
from workbench.augment.chain import Chain, Key
from workbench.augment.recipe import PRESETS
from workbench.augment.recipe_file import BUILT_IN

IMAGE = photo(0, 40, 60)


@dataclass(frozen=True)
class Gamma(aug.Step):
    most: float = 2.0

    def draw(self, seed, shape):
        return {"gamma": np.random.default_rng(seed).uniform(1, self.most)}

    def apply(self, image, params):
        return image ** params["gamma"]


def dim(image, seed):
    return image * np.random.default_rng(seed).random()


def test_neighbouring_moves_resample_once():
    there_and_back = wb.Recipe([aug.Resize((17, 23)), aug.Resize((40, 60))])
    assert distance(there_and_back(IMAGE), IMAGE / 255).max() < 1e-4
    apart = wb.Recipe([aug.Resize((17, 23)), aug.Clip(), aug.Resize((40, 60))])
    assert distance(apart(IMAGE), IMAGE / 255).max() > 0.05


@pytest.mark.parametrize("later", [aug.Pad(5), aug.Shift(0.4), aug.Rotate(45), aug.Zoom(0.6, 0.7)], ids=repr)
def test_what_a_crop_cut_away_does_not_come_back(later):
    together, apart = (
        wb.Recipe([aug.RandomCrop(20), *between, later])(IMAGE, seed=0) for between in ([], [aug.Clip()])
    )
    assert (apart == 0).mean() > 0.02
    np.testing.assert_array_equal(together == 0, apart == 0)


def test_steps_draw_independently():
    recipe = wb.Recipe([aug.Flip(), aug.Flip("vertical")])
    outcomes = Counter(recipe(IMAGE, index=index).tobytes() for index in range(200))
    assert len(outcomes) == 4 and min(outcomes.values()) > 30


def test_changing_one_step_leaves_the_others_draws(records):
    steps = [aug.RandomCrop(100), aug.Brightness(), aug.Brightness(0.3, p=0.5), aug.Rotate()]

    def last_two(*first):
        return [params[-2:] for params in wb.preview(records, wb.Recipe([*first, *steps[2:]])).params]

    expected = last_two(*steps[:2])
    assert last_two(aug.RandomCrop(50), aug.Brightness(0.9)) == expected
    assert last_two(steps[0], replace(steps[1], enabled=False)) == expected
    assert last_two(aug.Hue(), aug.Resize(30), steps[1]) == expected


def test_a_seed_gives_the_same_draws_in_every_version(records):
    drawn = Chain(wb.Recipe.classic(20)).on_array(IMAGE, Key(1, 2, 3)).applied
    assert ", ".join(filter(None, map(str, drawn))) == "cropped at (11,18), brightness -0.19, contrast ×0.55"


@pytest.mark.parametrize(
    "recipe",
    [
        *(preset(48) for preset in PRESETS.values()),
        wb.Recipe(kind(enabled=False) for kind in BUILT_IN.values() if kind is not aug.OneOf),
        wb.Recipe([aug.Resize((np.int64(3), 4)), aug.Hue(np.float32(2))]),
    ],
)
def test_recipes_survive_json_and_repr(recipe):
    recipe.save("recipe.json")
    assert wb.Recipe.load("recipe.json") == recipe == eval(repr(recipe))


@pytest.mark.parametrize("preset", PRESETS.values())
def test_the_evaluation_recipe_is_fixed_and_of_the_same_size(preset):
    fixed = preset(24).for_evaluation()
    np.testing.assert_array_equal(fixed(IMAGE, seed=1), fixed(IMAGE, seed=2))
    assert fixed(IMAGE).shape == preset(24)(IMAGE).shape == (24, 24, 3)


def test_the_recipe_is_derived_step_by_step():
    recipe = wb.Recipe(
        [aug.RandomCrop(9), aug.Flip(), Gamma(), aug.Greyscale(), aug.Clip(enabled=False), aug.Standardize()]
    )
    assert recipe.for_evaluation() == wb.Recipe([aug.CenterCrop(9), aug.Greyscale(), aug.Standardize()])


@pytest.mark.framework
def test_the_classic_recipe_is_the_scripts(records):
    shown = wb.preview(records, wb.Recipe.classic(150), count=6)
    for image, index, (crop, flip, brightness, contrast, _) in zip(
        shown.images, shown.indices, shown.params, strict=True
    ):
        expected = tf.image.convert_image_dtype(records[index].image, tf.float32)
        expected = tf.image.crop_to_bounding_box(expected, crop["top"], crop["left"], 150, 150)
        expected = expected if flip is None else tf.image.flip_left_right(expected)
        expected = tf.image.adjust_contrast(
            tf.image.adjust_brightness(expected, brightness["delta"]), contrast["factor"]
        )
        assert distance(image, tf.image.per_image_standardization(expected)).max() < 1e-3


def test_a_fill_is_saved_only_if_it_is_not_black():
    recipe = wb.Recipe([aug.Rotate(), aug.Pad(fill="reflect"), aug.Gamma(), Gamma()])
    recipe.save("recipe.json")
    assert Path("recipe.json").read_text().count("fill") == 1
    assert wb.Recipe.load("recipe.json", custom=[Gamma]) == recipe == eval(repr(recipe))


def test_a_step_that_is_no_dataclass_is_refused():
    class Dim(aug.Step):
        factor: float = 0.5

        def apply(self, image, params):
            return image * self.factor

    for arguments in ((), (0.3,)):
        with pytest.raises(wb.WorkbenchError, match=r"Dim has settings.*@dataclass\(frozen=True\)"):
            Dim(*arguments)


def test_own_steps_are_saved_by_name_and_supplied_on_loading():
    recipe = wb.Recipe([Gamma(3, p=0.5), aug.Apply(dim)])
    recipe.save("recipe.json")
    assert wb.Recipe.load("recipe.json", custom=[Gamma, dim]) == recipe == eval(repr(recipe))
    with pytest.raises(wb.WorkbenchError, match=r"custom=\[Gamma\]"):
        wb.Recipe.load("recipe.json")


@pytest.mark.framework
@pytest.mark.parametrize("function", [dim, lambda: keras.layers.RandomRotation(0.2)], ids=["function", "layer"])
def test_wrapped_code_draws_from_the_seed(records, function):
    recipe = wb.Recipe([aug.Resize(16), aug.Apply(function if function is dim else function())])
    images, _ = next(iter(wb.train_batches(records, recipe, batch_size=4)))
    np.testing.assert_array_equal(wb.preview(records, recipe, count=4).images, images)
    assert distance(recipe(IMAGE, seed=1), recipe(IMAGE, seed=2)).max() > 0.05
    assert len(recipe.for_evaluation()) == 1


def in_numpy(step, image, params):
    """Each step that folds with its neighbours, by its definition."""
    gray = image @ np.array([0.299, 0.587, 0.114])[:, None] if image.shape[2] == 3 else image
    if isinstance(step, aug.Brightness):
        return image + params["delta"]
    if isinstance(step, aug.Contrast):
        return (image - image.mean(axis=(0, 1))) * params["factor"] + image.mean(axis=(0, 1))
    if isinstance(step, aug.Saturation | aug.Greyscale):
        return gray + (image - gray) * params.get("factor", 0)
    if isinstance(step, aug.Standardize):
        return (image - image.mean()) / max(image.std(), image.size**-0.5)
    return np.clip(image, 0, 1) if isinstance(step, aug.Clip) else image[:, ::-1]


@pytest.mark.parametrize("channels", [1, 3])
def test_changes_of_color_that_are_made_in_one_pass_give_what_they_give_in_turn(channels):
    kinds = [aug.Brightness(0.5), aug.Contrast(0.2, 1.8), aug.Saturation(0, 2), aug.Greyscale(), aug.Clip()]
    kinds, rng = [*kinds, aug.Standardize(), aug.Flip(p=1)], np.random.default_rng(0)
    flat = np.full((200, 300, channels), 200, np.uint8)
    flat[::9] = 201
    for number in range(150):
        pixels = flat if number % 10 == 0 else photo(number, 9, 14, channels)
        given = pixels if number % 4 < 2 else np.float32(pixels / 255)
        before, steps = given.copy(), [kinds[at] for at in rng.integers(len(kinds), size=5)]
        result, expected = Chain(steps).on_array(given, Key(number)), pixels / 255
        for step, params, _, _ in result.applied:
            expected = in_numpy(step, expected, params)
        np.testing.assert_allclose(result.image, expected, atol=2e-3, err_msg=str(steps))
        np.testing.assert_array_equal(given, before)


def test_a_subclass_with_its_own_apply_is_not_folded_away():
    @dataclass(frozen=True)
    class Inverted(aug.Brightness):
        is_random = True

        def apply(self, image, params):
            return 1 - super().apply(image, params)

    np.testing.assert_allclose(wb.Recipe([Inverted(0), aug.Clip()])(IMAGE), 1 - IMAGE / 255, atol=1e-6)
