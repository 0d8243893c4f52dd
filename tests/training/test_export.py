"""An exported model prepares an image as training did, and is put in place whole or not at all."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import workbench as wb
from tests.helpers import contents, distance, keras, make_tree, photo, tf
from workbench import augment as aug
from workbench.data.classes import ClassMap
from workbench.image.preparation import Preparation

pytestmark = pytest.mark.framework


def export(path, steps=(aug.Resize(2),), shape=(2, 2, 1), *, names=None, preparations=(), size=None, layers=()):  # noqa: B008
    """A model whose probabilities are the pixels that it is given."""
    from workbench.models.device import Device, Runner
    from workbench.training.export.exporter import export
    from workbench.training.prediction import Classifier

    flatten = keras.layers.Flatten(dtype="float32")
    passing_on = keras.Sequential([keras.Input(shape), *layers, flatten])
    classes = ClassMap.of(names or list(map(str, range(np.prod(shape)))))
    classifier = Classifier(
        Runner(passing_on, Device()), wb.Recipe(steps), wb.Recipe(), classes, shape[2], preparations
    )
    return export(classifier, path, size)


def exported(*arguments, **options):
    return keras.saving.load_model(export("m.keras", *arguments, **options))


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
    model = exported(steps, recipe(np.zeros((20, 20, 3))).shape)
    for size in ((20, 30), (7, 5), (131, 67), (16, 301), (32, 48)):
        noise = np.random.default_rng(0).random((*size, 3), np.float32)
        assert distance(model(255 * noise[None])["probabilities"], recipe(noise).reshape(1, -1)).max() < 1e-3, size


def test_the_conversions_size_and_fit_come_first():
    model = exported([aug.Resize(4)], (4, 4, 1), preparations=[Preparation((8, 8), "pad")])
    rows = model(np.full((1, 20, 40, 1), 255, np.float32))["probabilities"].numpy().reshape(4, 4)
    np.testing.assert_allclose(rows.mean(axis=1), [0, 1, 1, 0], atol=1e-5)


def test_a_conversion_without_antialiasing_is_repeated_without():
    model = exported([aug.Resize(4)], (4, 4, 1), preparations=[Preparation((4, 4), "stretch", antialias=False)])
    noise = np.random.default_rng(0).random((1, 37, 50, 1), np.float32)
    expected = tf.image.resize(noise, (4, 4)).numpy().reshape(1, -1)
    assert distance(model(255 * noise)["probabilities"], expected).max() < 1e-4


def test_a_mixed_precision_policy_does_not_reach_the_preprocessing():
    keras.config.set_dtype_policy("mixed_float16")
    try:
        path = export("m.keras", [aug.Resize(2), aug.Normalize()])
    finally:
        keras.config.set_dtype_policy("float32")
    image = photo(channels=1)
    found = keras.saving.load_model(path)(image[None].astype("float32"))["probabilities"]
    assert distance(found, wb.Recipe([aug.Resize(2), aug.Normalize()])(image / 255).reshape(1, -1)).max() < 1e-5


def test_any_text_can_name_a_class():
    names, images = ["[UNK]", "", "[UNK0]", "猫"], 255 * np.eye(4, dtype=np.float32).reshape(4, 2, 2, 1)
    saved = tf.saved_model.load(export("saved/", names=names))
    for answers in (exported(names=names)(images), saved.signatures["serving_default"](images=images)):
        assert [name.decode() for name in answers["class_name"].numpy()] == names


def test_the_range_of_deep_pixels_is_in_the_graph():
    model = exported([aug.Resize((2, 3))], (2, 3, 1), preparations=[Preparation(value_range=(-1000, 4100))])
    values = np.float32([-1000, 20, 4100, -3000, 9000, np.nan]).reshape(1, 2, 3, 1)
    np.testing.assert_allclose(model(values)["probabilities"][0], [0, 0.2, 1, 0, 1, 0], atol=1e-5)


def test_a_step_that_keras_lacks_is_named():
    with pytest.raises(wb.WorkbenchError, match=r"no built-in layer for .*Blur"):
        export("saved/", [aug.Resize(2), aug.Blur()])
    assert not list(Path().iterdir())


@pytest.mark.parametrize(
    ("path", "cause"),
    [
        ("m.h5", "End it in .keras, .tflite or .onnx, or in a slash"),
        ("m.KERAS", "Export to m.keras"),
        (".onnx", "no name"),
        ("m.onnx/", "is one file"),
        ("notes", "is a file"),
        ("photos", "holds a.jpg"),
        ("loose", "holds variables"),
        ("served/", "holds assets.extra"),
        (".", "working folder"),
        ("notes/m.keras", "Could not write"),
    ],
)
def test_a_wrong_destination_is_refused_and_left_alone(path, cause):
    names = ["notes", "photos/a.jpg", "loose/variables/variables.index", "served/saved_model.pb", "served/assets.extra"]
    before = contents(make_tree(".", names))
    with pytest.raises(wb.WorkbenchError, match=cause):
        export(path)
    assert contents(".") == before


@pytest.mark.parametrize(
    ("path", "module", "way_out"), [("m.onnx", "tf2onnx", r"\.\[onnx\]"), ("m.tflite", "tensorflow", "pip install")]
)
def test_what_is_missing_is_named(path, module, way_out, monkeypatch):
    monkeypatch.setattr("workbench.training.export.exporter.find_spec", lambda name: name != module)
    with pytest.raises(wb.WorkbenchError, match=f"(?i){module}.* missing.*{way_out}"):
        export(path)


@pytest.mark.parametrize("path", ["m.keras", "saved"])
def test_an_older_export_stays_until_a_new_one_is_whole(path, monkeypatch):
    export(path)
    before = contents(".")

    def fill_the_disk(source, target, **_):
        Path(target).write_bytes(b"half")
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(wb.WorkbenchError, match="No space left"):
        patch.setattr(shutil, "copyfile", fill_the_disk)
        export(path, names=list("abcd"))
    assert contents(".") == before
    export(path, names=list("abcd"))
    assert contents(".") != before and contents(".").keys() == before.keys()


def test_an_export_that_answers_differently_is_not_written():
    class OtherWhenSaved(keras.layers.Layer):
        def call(self, x):
            return x if x.shape[0] else 1 - x

    with pytest.raises(wb.WorkbenchError, match=r"is wrong.*Nothing was written"):
        export("saved/", layers=[OtherWhenSaved()])
    assert not list(Path().iterdir())


def test_keras_layers_that_need_a_size_get_one_and_say_so():
    class Corner(keras.layers.Layer):
        def call(self, x):
            return x[:, x.shape[1] - 2 :, x.shape[2] - 2 :]

        def compute_output_shape(self, shape):
            return shape[0], 2, 2, shape[3]

    with pytest.warns(wb.WorkbenchWarning, match="takes images of 2 × 2 only"):
        saved = tf.saved_model.load(export("saved/", [aug.Apply(Corner())]))
    assert saved.signatures["serving_default"].inputs[0].shape == (None, 2, 2, 1)
