"""The generated TensorFlow code against the workbench's own steps."""

import ast
import subprocess
import sys
from dataclasses import dataclass, replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import workbench as wb
from tests.helpers import distance, photo, tf
from workbench import augment as aug
from workbench.augment.recipe import PRESETS
from workbench.augment.recipe_file import BUILT_IN

pytestmark = pytest.mark.framework

IMAGES = [photo(0, 30, 44), photo(1, 45, 21, 1), photo(2, 3, 2)]
# A step is tried with its defaults, unless they suit larger images or it has other ways to work.
VARIANTS = {
    "Resize": [aug.Resize((9, 20), fit, fill=0.5) for fit in ("stretch", "crop", "pad", "tf1")],
    "CenterCrop": [aug.CenterCrop((12, 25))],
    "RandomCrop": [aug.RandomCrop((12, 25))],
    "RandomResizedCrop": [aug.RandomResizedCrop((10, 12), 0.2, stretch=1.5)],
    "Pad": [aug.Pad(5, fill="reflect"), aug.Pad()],
    "Flip": [aug.Flip(p=0.3), aug.Flip("vertical")],
    "Rotate": [aug.Rotate(40, fill=fill) for fill in (0, "reflect", "edge")],
    "Zoom": [aug.Zoom(0.3, 1.5, fill=1)],
    "Normalize": [aug.Normalize(), aug.Normalize(0.5, 0.25)],
    "Clahe": [aug.Clahe(3, 4), aug.Clahe(40, 3)],
    "OneOf": [aug.OneOf([aug.Rotate(p=0.5), aug.OneOf([aug.Gamma(), aug.Flip()]), aug.Hue(enabled=False)], p=0.8)],
    "RandAugment": [aug.RandAugment(1, 20)],
}
# Which of the workbench's random numbers the code takes, where it does not take them in order.
ORDERS = {"Shift": [1, 0], "Perspective": [1, 3, 5, 7, 0, 2, 4, 6]}
DRAWS = 400


def functions_of(recipe):
    functions = {}
    exec(recipe.tensorflow_code(), functions)
    return functions


def assert_same_pixels(actual, expected, *, is_jpeg=False):
    """99% of the values agree within 1.5 of 255 gray levels. The rest may round the other way, as at an edge."""
    assert actual.dtype == tf.float32
    assert actual.shape == expected.shape
    levels = 255 * distance(actual, expected)
    if is_jpeg:  # TensorFlow stores color at half the size
        assert levels.mean() < 6
    else:
        assert np.mean(levels > 1.5) <= 0.01


def assert_same_distribution(actual, expected, tolerance):
    """Kolmogorov and Smirnov's test at the level 0.0001, with a tolerance for equal values, on four figures."""
    for first, second in zip(figures_of(actual), figures_of(expected), strict=True):
        for lower, upper in ((first, second), (second, first)):
            excess = np.mean(lower[:, None] <= lower, axis=0) - np.mean(upper[:, None] <= lower + tolerance, axis=0)
            assert excess.max() < 2.23 * np.sqrt(2 / DRAWS)


def figures_of(images):
    def figures(image):
        return image.mean(), image.std(), image[2:6, 2:7, 0].mean(), np.abs(np.diff(image, axis=1)).mean()

    return np.transpose([figures(np.asarray(image)) for image in images])


def use_numbers(monkeypatch, functions, numbers, order=range(8)):
    """Have the workbench and the generated code sample the same parameters, from these numbers between 0 and 1."""

    def digest(text):
        return int(numbers[int(text.split(b"/")[1])] * 2**53) << 11

    def uniform(seed, low=0.0, high=1.0, shape=()):
        first = int(seed[0])
        fractions = numbers[list(order)][first:][: int(np.prod(shape))].reshape(shape)
        return tf.constant(low + np.subtract(high, low) * fractions, tf.float32)

    monkeypatch.setattr("workbench.augment.steps.step.xxhash", SimpleNamespace(xxh3_64_intdigest=digest))
    monkeypatch.setattr("workbench.augment.steps.mixing.Mix._beta", lambda *_: numbers[-1])
    normals = np.random.default_rng(0).standard_normal  # those of the seed 0
    monkeypatch.setattr(tf.random, "stateless_normal", lambda shape, _, mean, std: std * normals(shape.numpy(), "f4"))
    # Every seed is zero, and the code adds 1 or 2 to it for the next numbers.
    monkeypatch.setattr(tf.random, "split", lambda _, count: tf.zeros([count, 2], tf.int32))
    functions.update(uniform=uniform, beta=lambda *_: tf.constant(numbers[-1], tf.float32))


def mixed(step, image, partner, seed):
    params = step.draw(seed, image.shape)
    return step._mix(image, partner, params), params["share"]


@pytest.mark.parametrize("name", BUILT_IN)
def test_the_code_agrees_with_each_step(name, monkeypatch):
    variants = VARIANTS.get(name) or [BUILT_IN[name]()]
    mixes = name in ("MixUp", "CutMix")
    random = np.random.default_rng(0)
    for step in variants:
        step = replace(step, p=1)
        functions = functions_of(wb.Recipe([step]))
        for number in range(28 if name.endswith("Augment") else 6 if step.is_random else 3):
            pixels = IMAGES[number % 3]
            image = pixels / np.float32(255)
            numbers = random.random(8)
            if name.endswith("Augment"):  # each operation in turn, on the two larger images
                numbers[0] = (number // 2 + 0.5) / 14
                pixels = IMAGES[number % 2]
                image = pixels / np.float32(255)
            with monkeypatch.context() as patch:
                use_numbers(patch, functions, numbers, ORDERS.get(name, range(8)))
                actual = functions["augment"](tf.constant(pixels), (0, 0))
                if mixes:
                    expected, share = mixed(step, image, 1 - image, 0)
                    (actual, _), labels = functions["mix"](tf.stack([actual, 1 - actual]), tf.eye(2), (0, 0))
                    assert distance(labels[0], [1 - share, share]).max() < 1e-5
                else:
                    expected = step.apply(image, step.draw(0, image.shape))
            if name != "JpegQuality" or pixels.size > 100:
                assert_same_pixels(actual, expected, is_jpeg=name == "JpegQuality")

    recipe = wb.Recipe(variants[:1])
    functions = functions_of(recipe)
    image = IMAGES[0] / np.float32(255)
    if mixes:
        pairs = np.stack([image, image / 4] * DRAWS)
        actual = tf.function(functions["mix"])(pairs, np.eye(2)[[0, 1] * DRAWS], (0, 1))[0][::2]
        expected = [mixed(recipe[0], image, image / 4, seed)[0] for seed in range(DRAWS)]
    else:
        count = DRAWS if recipe != recipe.for_evaluation() else 1
        of_any_size = tf.data.Dataset.from_generator(
            lambda: [IMAGES[0]], output_signature=tf.TensorSpec((None, None, 3), tf.uint8)
        )
        seeded = tf.data.Dataset.zip(of_any_size.cache().repeat(count), tf.data.Dataset.random(0).batch(2))
        actual = seeded.map(functions["augment"]).as_numpy_iterator()
        expected = [recipe(IMAGES[0], seed=seed) for seed in range(count)]
    assert_same_distribution(actual, expected, 0.004 if name == "JpegQuality" else 0.001)


RUNS = [
    [aug.Resize(24), aug.Rotate(30, fill="reflect"), aug.Zoom(0.5, 0.9, fill=0.5), aug.RandomCrop(20), aug.Flip(p=1)],
    [aug.CenterCrop(20), aug.Pad(6, fill="edge"), aug.Shear(20), aug.QuarterTurns(), aug.Resize((7, 15))],
    [aug.RandomResizedCrop(9), aug.Flip("vertical", p=1), aug.Exposure(), aug.Rotate(), aug.Clip()],
]


@pytest.mark.parametrize("steps", RUNS)
def test_a_run_of_geometric_steps_is_resampled_once(steps, monkeypatch):
    recipe = wb.Recipe(steps)
    functions = functions_of(recipe)
    for seed, pixels in enumerate([*IMAGES[:2], photo(3, 101, 77)]):
        use_numbers(monkeypatch, functions, np.random.default_rng(seed).random(8))
        assert_same_pixels(functions["augment"](tf.constant(pixels), (0, 0)), recipe(pixels))


@pytest.mark.parametrize("preset", PRESETS)
def test_preprocess_is_the_evaluation_recipe_and_fixes_the_size(preset):
    recipe = PRESETS[preset](16)
    signature = [tf.TensorSpec((None, None, 3), tf.uint8)]
    preprocess = tf.function(functions_of(recipe)["preprocess"], input_signature=signature)
    assert preprocess.get_concrete_function().output_shapes == (16, 16, 3)
    for pixels in (photo(0, 75, 131), photo(1, 9, 12)):
        expected = recipe.for_evaluation()(pixels)
        assert distance(preprocess(pixels), expected).max() < 0.005 * max(1, np.ptp(expected))


def test_steps_after_a_mix_follow_it():
    recipe = wb.Recipe([aug.Resize(8), aug.OneOf([aug.MixUp(9), aug.CutMix(9)]), aug.Resize(4), aug.Normalize(0, 0.5)])
    functions = functions_of(recipe)
    images = tf.stack([functions["augment"](np.full((9, 9, 3), gray, np.uint8), (0, 0)) for gray in (0, 255) * 4])
    images, labels = functions["mix"](images, tf.one_hot([0, 1] * 4, 2), (1, 2))
    assert images.shape == (8, 4, 4, 3)
    assert distance(np.mean(images, axis=(1, 2, 3)), 2 * labels[:, 1]).max() < 1e-4
    assert np.min(labels) > 0


def test_the_code_holds_only_what_the_recipe_needs():
    code = wb.Recipe([aug.Brightness(0.3), aug.Hue(enabled=False)]).tensorflow_code()
    statements = ast.parse(code).body
    assert [getattr(statement, "name", "") for statement in statements[1:]] == [
        "augment", "preprocess", "uniform", "as_floats", "brightness",
    ]  # fmt: skip
    assert "delta=0.3" in code


@pytest.mark.parametrize("call", ["augment(image, (0, 0))", "preprocess(image)"])
def test_floats_are_refused_since_their_range_is_unknown(call):
    with pytest.raises(TypeError, match="as it was decoded"):
        eval(call, functions_of(wb.Recipe([aug.Clip()])), {"image": tf.image.resize(IMAGES[0], (4, 4))})


COLOR_STEPS = aug.Saturation, aug.Hue, aug.Greyscale, aug.JpegQuality, aug.Normalize, aug.Clahe


@pytest.mark.parametrize("kind", [kind for kind in BUILT_IN.values() if kind not in (aug.OneOf, aug.MixUp, aug.CutMix)])
def test_four_channels_are_kept_or_clearly_refused(kind):
    recipe = wb.Recipe([kind(p=1)])
    augment = functions_of(recipe)["augment"]
    rgba = np.dstack([IMAGES[0], IMAGES[0][..., 0]])
    if kind in (*COLOR_STEPS, aug.RandAugment, aug.TrivialAugment):
        with pytest.raises(tf.errors.InvalidArgumentError, match="takes 1 or 3 channels"):
            augment(tf.constant(rgba), (0, 0))
        with pytest.raises(wb.WorkbenchError, match="takes 1 or 3 channels"):
            [recipe(rgba, seed=seed) for seed in range(20)]  # only some of RandAugment's operations work on colors
    else:
        assert augment(tf.constant(rgba), (0, 0)).shape[2] == recipe(rgba).shape[2] == 4


def test_four_channels_are_refused_in_a_map_whether_their_count_is_known_or_not():
    augment = functions_of(wb.Recipe.strong(8))["augment"]
    with pytest.raises(tf.errors.InvalidArgumentError, match="takes 1 or 3 channels"):
        tf.data.Dataset.from_tensors(np.zeros((9, 9, 4), np.uint8)).map(lambda image: augment(image, (0, 0)))
    files = tf.data.Dataset.from_tensors(tf.io.encode_png(np.zeros((9, 9, 4), np.uint8)))
    with pytest.raises(tf.errors.InvalidArgumentError, match="takes 1 or 3 channels"):
        next(iter(files.map(lambda png: augment(tf.io.decode_png(png), (0, 0)))))


@dataclass(frozen=True)
class Gamma(aug.Gamma):
    def apply(self, image, params):
        return image


@pytest.mark.parametrize(
    ("recipe", "name"),
    [
        (lambda: wb.Recipe([aug.OneOf([aug.Blur(), aug.Apply(np.sqrt)])]), "sqrt"),
        (lambda: wb.Recipe([aug.Flip()], evaluation=[aug.Apply(np.sqrt)]), "sqrt"),
        (lambda: wb.Recipe.of(np.flipud), "flipud"),
        (lambda: wb.Recipe([Gamma()]), "Gamma"),
    ],
)
def test_other_code_is_refused_by_name(recipe, name):
    with pytest.raises(wb.WorkbenchError, match=f"^{name} is not one of the workbench's own steps"):
        recipe().tensorflow_code()


@pytest.mark.parametrize("element", [IMAGES[0], (IMAGES[0], 1), {"image": IMAGES[0]}], ids=["image", "pair", "dict"])
def test_mapping_a_recipe_points_to_the_code(element):
    with pytest.raises(wb.WorkbenchError, match=r"recipe\.tensorflow_code\(\)"):
        tf.data.Dataset.from_tensors(element).map(wb.Recipe.light(8))


ON_THE_SERVICE = """
service = tf.data.experimental.service
dispatcher = service.DispatchServer(service.DispatcherConfig(protocol="grpc"))
address = dispatcher.target.removeprefix("grpc://")
workers = [service.WorkerServer(service.WorkerConfig(address)) for _ in range(2)]

examples = splits["train"].enumerate().map(lambda index, pair: (augment(pair[0], (index, 0)), tf.one_hot(pair[1], 5)))
batches = examples.batch(5).enumerate().map(lambda index, batch: mix(*batch, (index, 1)))
served = list(batches.apply(service.distribute("distributed_epoch", dispatcher.target)))
images, labels = (tf.concat(column, 0) for column in zip(*served))
print(images.shape, tf.reduce_sum(labels).numpy().round())
"""


def test_the_code_runs_on_the_data_service_without_the_workbench(records):
    recipe = wb.Recipe([*wb.Recipe.strong(16), aug.CutMix()])
    blocker = "import sys\nsys.modules['workbench'] = None\n"
    Path("job.py").write_text(blocker + records.parser_code() + recipe.tensorflow_code() + ON_THE_SERVICE, "utf-8")
    job = subprocess.run([sys.executable, "job.py"], capture_output=True, text=True, timeout=120, check=False)
    assert job.stdout == "(50, 16, 16, 3) 50.0\n", job.stderr
    assert "AutoGraph" not in job.stderr
