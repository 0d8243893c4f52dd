import functools
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import workbench as wb
from tests.augment.scenes import assert_follow_the_pixels, scenes
from tests.helpers import distance, keras, photo, tf
from workbench import augment as aug

pytestmark = pytest.mark.framework


@pytest.fixture
def albu():
    import albumentations

    return albumentations


def assert_seeds_repeat(recipe):
    def tile(index):
        return recipe(photo(0, 40, 50), index=index).tobytes()

    alone = list(map(tile, range(12)))
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(tile, list(range(12)) * 2)) == alone * 2
    assert len(set(alone)) > 6


def assert_works_everywhere(recipe, pipeline, records):
    assert_seeds_repeat(recipe)
    shown = wb.preview(records, recipe)
    np.testing.assert_array_equal(shown.images, next(iter(wb.train_batches(records, recipe, batch_size=16)))[0])
    assert next(iter(wb.eval_batches(records, recipe)))[0].shape[1:] == shown.images.shape[1:]
    assert len(wb.preview(records, recipe, view="steps").images) == len(recipe) + 1
    assert len(wb.preview(records, recipe, view="extremes").images) > 2
    recipe.save("recipe.json")
    assert wb.Recipe.load("recipe.json", custom=[pipeline]) == wb.Recipe.load("recipe.json", custom=recipe) == recipe
    panel = wb.AugmentPanel(records, recipe)
    panel.wait()
    assert panel.recipe == recipe
    assert all(panel._model.checkup.costs)
    assert not wb.lint(records, recipe, count=12)
    variables = {getattr(pipeline, "__name__", "pipeline"): pipeline}
    exec(panel.code, variables)
    np.testing.assert_array_equal(variables["shown"].images, shown.images)
    return shown


def test_keras_layers(records):
    layers = keras.layers
    pipeline = keras.Sequential(
        [
            layers.Resizing(36, 36),
            layers.RandomCrop(32, 32),
            keras.Sequential([layers.RandomFlip("horizontal"), layers.RandomRotation(0.1)]),
            layers.RandomBrightness(0.1),
            layers.Rescaling(1 / 255),
        ]
    )
    recipe = wb.Recipe.of(pipeline)
    shown = assert_works_everywhere(recipe, pipeline, records)
    assert len(recipe) == 6 and 0.9 < shown.images.max() <= 1 and "RandomRotation degrees" in shown.captions[0]
    theirs = pipeline(photo()[None].astype("float32"), training=False)[0, 2:-2, 2:-2]  # its own crop then does nothing
    assert distance(recipe.for_evaluation()(photo()), theirs).max() < 1e-4


def test_albumentations(albu, records):
    pipeline = albu.Compose(
        [
            albu.RandomResizedCrop((32, 32), scale=(0.5, 1)),
            albu.HorizontalFlip(),
            albu.OneOf([albu.Rotate(20), albu.RandomBrightnessContrast()], p=0.8),
            albu.Normalize(),
        ]
    )
    recipe = wb.Recipe.of(pipeline)
    shown = assert_works_everywhere(recipe, pipeline, records)
    assert [step.p for step in recipe] == [1, 0.5, 0.8, 1] and "Rotate degrees" in " ".join(shown.captions)
    assert distance(recipe[3:](photo()), albu.Normalize()(image=photo())["image"]).max() < 1e-5
    assert recipe.for_evaluation().steps == (aug.Resize(32, "crop"), recipe[3])


def test_a_told_angle_is_the_one_that_the_image_turned_by(albu):
    for turn in (albu.Rotate(40, p=1), keras.layers.RandomRotation(0.1, fill_mode="constant")):
        shown = wb.preview(photo(0, 80, 120), wb.Recipe.of(turn), view="draws", count=3)
        for image, (params,) in zip(shown.images, shown.params, strict=True):
            assert distance(image, aug.Rotate().apply(photo(0, 80, 120) / np.float32(255), params)).mean() < 0.02


def with_global_state(image):
    image = tf.image.random_crop(tf.image.resize(image, (36, 36)), (32, 32, 3))
    return tf.image.random_flip_left_right(image) / 255


def with_a_label(image, label):
    image = tf.image.resize(tf.image.convert_image_dtype(image, tf.float32), (32, 32))
    return tf.clip_by_value(tf.image.random_brightness(image, 0.1), 0, 1), tf.one_hot(label, 5)


def with_a_seed(image, seed):
    return tf.image.stateless_random_crop(tf.image.resize(image, (36, 36)), (32, 32, 3), seed)


def with_both(image_label, seed):
    return with_a_seed(image_label[0], seed), image_label[1]


@pytest.mark.parametrize("function", [with_global_state, with_a_label, with_a_seed, with_both])
def test_map_functions(function, records):
    shown = assert_works_everywhere(wb.Recipe.of(function), function, records)
    assert shown.images.min() >= 0 and 0.9 < shown.images.max() <= 1


def test_a_compiled_function_and_one_that_calls_layers_repeat_too():
    layers = keras.Sequential([keras.layers.RandomRotation(0.2)])
    for function in (tf.function(with_global_state), lambda x, y: (layers(x, training=True), y)):
        assert_seeds_repeat(wb.Recipe.of(function))
    assert not layers.built and float(tf.random.uniform([])) != float(tf.random.uniform([]))


def test_a_map_function_gets_the_true_label(records):
    recipe = wb.Recipe.of(lambda image, label: (tf.image.resize(image, (8, 8)) * float(label != 2), label))
    shown = wb.preview(records, recipe, count=40)
    assert list(shown.images.max(axis=(1, 2, 3)) == 0) == list(shown.labels == 2)


def test_boxes_and_masks_follow_each_librarys_moves(albu):
    layers, black, records = keras.layers, {"fill_mode": "constant"}, scenes()
    for pipeline in (
        [layers.RandomFlip(), layers.RandomRotation(0.1, **black), layers.RandomCrop(80, 130)],
        [layers.RandomShear(0.3, 0.3, **black), layers.RandomZoom(0.2, **black), layers.Resizing(100, 100)],
        [albu.HorizontalFlip(), albu.Rotate(40, p=1), albu.RandomCrop(80, 120), albu.Blur(3)],
        [albu.RandomSizedBBoxSafeCrop(70, 70), aug.Flip(), albu.Transpose()],
    ):
        for view in ("batch", "evaluation"):
            shown = wb.preview(records, wb.Recipe.of(pipeline), view=view)
            assert_follow_the_pixels(shown)
            assert not any("are not moved" in note for note in shown.notes)
    assert all(shown.boxes[::2])


def test_lint_finds_the_slips_of_each_library(albu, records):
    def kinds(pipeline):
        return {finding.kind for finding in wb.lint(records, wb.Recipe.of(pipeline), count=12)}

    assert "crop-cannot-move" in kinds([albu.Resize(16, 16), albu.RandomCrop(16, 16)])
    assert "no-effect" in kinds([albu.Resize(16, 16), albu.Rotate(0)])
    sizes = wb.Arrays([photo(0), photo(1, 40, 20)])
    assert [finding.kind for finding in wb.lint(sizes, wb.Recipe.of(albu.HorizontalFlip()))] == ["no-fixed-size"]


def test_settings_that_a_config_hides_are_shown(albu):
    layers = keras.layers
    pipelines = [
        [layers.RandomShear(0.2), layers.Lambda(lambda images: images / 2), layers.Normalization(mean=9, variance=99)],
        [albu.Lambda(image=lambda image, **_: 255 - image), albu.SomeOf([albu.ToGray(), albu.Blur(5)], n=2)],
        [functools.partial(np.roll, shift=3, axis=0), aug.Apply(np.sqrt)],
    ]
    for recipe in map(wb.Recipe.of, pipelines):
        again = eval(repr(recipe), {**globals(), "A": albu})
        np.testing.assert_array_equal(again(photo(), seed=1), recipe(photo(), seed=1))


def test_a_bare_pipeline_is_taken_for_a_recipe(albu, records):
    for pipeline in (albu.Compose([albu.Resize(8, 8)]), keras.Sequential([keras.layers.Resizing(8, 8)])):
        assert wb.preview(records, pipeline, count=1).images.shape == (1, 8, 8, 3)
        assert wb.preview(records, {"theirs": pipeline}, count=1).images.shape == (1, 8, 8, 3)
        assert wb.Augmented(records, pipeline)[0][0].shape == (8, 8, 3)
        for batches in (wb.train_batches, wb.eval_batches):
            assert batches(records, pipeline).element_spec[0].shape[1:] == (8, 8, 3)
        assert not wb.lint(records, pipeline, count=2)


def test_what_cannot_run_is_explained(albu):
    for pipeline, cause in ((3, "takes Keras layers"), (lambda path: path.read(), "one decoded image")):
        with pytest.raises(wb.WorkbenchError, match=cause):
            wb.Recipe.of(pipeline)
    with pytest.raises(wb.WorkbenchError, match="RandomCrop failed on an image of 24 × 32"):
        wb.Recipe.of(albu.RandomCrop(100, 100))(photo())


def test_from_keras_layers_to_an_exported_model(records):
    layers = [keras.layers.Resizing(16, 16), keras.layers.RandomFlip(), keras.layers.Rescaling(1 / 127.5, -1)]
    wb.train(records, "run", recipe=keras.Sequential([*layers, keras.layers.MixUp()]), epochs=2, progress=False)
    run = wb.open_run("run", custom=layers)
    exported = keras.saving.load_model(run.export("model.keras"))(records[0].image[None].astype("float32"))
    expected = run.model(run.recipe.for_evaluation()(records[0].image)[None])
    assert distance(exported["probabilities"], expected).max() < 1e-4


def test_a_fill_that_would_show_is_not_exported_as_black(run):
    def exported(*steps):
        shutil.copytree(run.path, "run", dirs_exist_ok=True)
        wb.Recipe(steps).save("run/recipe.json")
        return wb.open_run("run").export(f"{len(steps)}.keras")

    assert exported(aug.Resize(32), aug.Pad(4, fill="reflect"), aug.RandomCrop(32)).exists()
    with pytest.raises(wb.WorkbenchError, match="pads with black only"):
        exported(aug.Resize(32, "pad", fill="edge"))


def test_functions_pass_on_the_values_and_the_type_that_they_give():
    def resize(data):
        return tf.image.resize(data["image"], (24, 32))

    recipe = wb.Recipe.of([resize, lambda image: tf.image.adjust_brightness(image, 20.0), lambda image: image - 128])
    assert distance(recipe(photo()), photo() + 20.0 - 128).max() < 1e-3


@pytest.mark.parametrize("fixed", [lambda image: 255 - image, lambda image: tf.image.rgb_to_grayscale(image)])
def test_lint_finds_what_evaluation_would_lack(records, fixed):
    recipe = wb.Recipe.of(lambda image: fixed(tf.image.random_flip_left_right(tf.image.resize(image, (16, 16)))))
    assert "range-mismatch" in {finding.kind for finding in wb.lint(records, recipe, count=12)}


def test_a_lambda_that_moves_only_the_image_is_found(albu):
    recipe = wb.Recipe.of(albu.Lambda(image=lambda image, **_: image[::-1].copy()))
    assert "boxes-not-moved" in {finding.kind for finding in wb.lint(scenes(), recipe)}
