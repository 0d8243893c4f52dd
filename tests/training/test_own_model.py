"""The user's own model, built or compiled, and `start_from`."""

import numpy as np
import pytest

import workbench as wb
from tests.helpers import keras, photo
from tests.training.test_training import linear, train
from workbench import augment as aug

pytestmark = pytest.mark.framework
SHAPE = (16, 16, 3)


def stack(*layers):
    return keras.Sequential([keras.Input(SHAPE), *layers])


def with_head(*front, units=5, activation=None):
    return stack(*front, keras.layers.Flatten(), keras.layers.Dense(units, activation=activation))


def behind(function):
    images = keras.Input(SHAPE)
    return keras.Model(images, with_head()(function(images)))


def probabilities(run, data):
    return np.array([list(prediction.probabilities.values()) for prediction in run.predict(data)])


def halved(images):
    return images / 2


@pytest.mark.parametrize(
    ("make", "white"),
    [
        (lambda: with_head(), 1),
        (lambda: with_head(keras.layers.Rescaling(2, -1)), 1),
        (lambda: with_head(keras.layers.Rescaling(255), stack(keras.layers.Rescaling(1 / 255))), 1),
        (lambda: with_head(keras.layers.Normalization(mean=0.45, variance=0.05, axis=None)), 1),
        (lambda: with_head(keras.layers.RandomFlip(), stack(stack(keras.layers.Rescaling(1 / 127.5, -1)))), 255),
        (lambda: with_head(keras.layers.Normalization(mean=120.0, variance=58.0**2, axis=None)), 255),
        (lambda: behind(keras.applications.mobilenet_v2.preprocess_input), 255),
        (lambda: behind(keras.applications.resnet50.preprocess_input), 255),
    ],
)
def test_the_range_that_a_model_expects_is_found(make, white):
    from workbench.models import anatomy

    assert anatomy.white_of(make(), SHAPE) == white


def test_a_trained_application_with_no_preprocess_input_is_refused(records):
    from workbench.models.user_model import check_preprocessing

    first_layer = keras.applications.VGG16(include_top=False, weights=None).layers[1]
    images = np.random.default_rng(0).random((2, *SHAPE), np.float32)

    def model(preprocess):
        inputs = keras.Input(SHAPE)
        features = keras.layers.Flatten()(first_layer(preprocess(inputs)))
        return keras.Model(inputs, keras.layers.Dense(5)(features))

    check_preprocessing(model(keras.layers.RandomFlip()), images)  # its weights are still random
    first_layer.bias.assign(np.linspace(0, 1, 64))
    with pytest.raises(wb.WorkbenchError, match="preprocess_input"):
        train(records, model=model(keras.layers.RandomFlip()))
    check_preprocessing(model(keras.applications.vgg16.preprocess_input), images)
    check_preprocessing(model(keras.layers.Rescaling(2, -1)), images)
    check_preprocessing(model(keras.layers.Rescaling(1 / 255)), images)
    check_preprocessing(model(keras.layers.RandomFlip()), 2 * images - 1)  # the recipe has scaled them


@pytest.mark.parametrize("units", [1, 2, 5])
def test_a_models_head_is_told_whatever_its_weights_are(units):
    from workbench.models import anatomy

    for activation, kind in ((None, "logits"), ("sigmoid", "sigmoid"), ("softmax", "softmax"), ("tanh", "logits")):
        if (units, kind) != (1, "softmax"):
            model = with_head(units=units, activation=activation)
            model.set_weights([np.zeros_like(weights) for weights in model.get_weights()])
            assert anatomy.output_kind(model, SHAPE) == kind


@pytest.mark.parametrize(
    ("units", "activation", "expected"),
    [(3, "sigmoid", [0, 0, 1]), (1, "sigmoid", [0, 1]), (1, None, [0, 1])],
)
def test_a_sure_sigmoid_gives_a_probability_near_1(units, activation, expected):
    from workbench.models import user_model

    model = with_head(units=units, activation=activation)
    model.set_weights([np.zeros((768, units)), np.float32([-9, -9, 9][-units:])])
    answer = user_model.classifier(model, SHAPE, 1)(np.zeros((1, *SHAPE), np.float32))
    np.testing.assert_allclose(answer[0], expected, atol=1e-3)


def test_a_model_from_elsewhere_answers_as_it_did_there_in_prediction_and_export(records):
    model = with_head(stack(keras.layers.Rescaling(1 / 127.5, -1)), activation="softmax")
    run = wb.train(records, "run", model=model, epochs=0, progress=False)
    images = np.stack([photo(number, 16, 16) for number in range(3)])
    expected = model(images.astype(np.float32))
    np.testing.assert_allclose(probabilities(run, list(images)), expected, atol=1e-4)
    exported = keras.saving.load_model(run.export("model.keras"))
    np.testing.assert_allclose(exported(images.astype(np.float32))["probabilities"], expected, atol=1e-4)
    assert wb.open_run("run").evaluate(records).accuracy == pytest.approx(run.accuracy)
    assert run.finished


def test_a_model_that_learned_on_plain_bytes_gets_them():
    levels = np.arange(40) * 6
    data = wb.Arrays([photo(level, 16, 16) // 16 + np.uint8(level) for level in levels], (levels >= 120).astype(int))
    model = with_head(units=1)
    model.set_weights([np.full((768, 1), 1 / 768), np.float32([-124])])
    model.compile(keras.optimizers.SGD(1e-9))
    run = wb.train(data, "run", model=model, epochs=0, progress=False)
    assert (run.accuracy, run.settings["learning_rate"]) == (1, 1e-9)
    with pytest.raises(wb.WorkbenchError, match="was compiled"):
        wb.train(data, "refused", start_from=run, epochs=1, progress=False)
    assert wb.train(data, "later", model=with_head(units=1), start_from=run, epochs=0, progress=False).accuracy == 1


def test_a_pretrained_model_learns_with_no_epochs_and_takes_a_new_class(records, weights):
    options = {"model": "pretrained", "preset": weights, "recipe": wb.Recipe.resize_only(32), "progress": False}
    first = wb.train(
        wb.convert(records.filter(["daisy", "roses"]), "two", class_names=["roses", "daisy"]), "first", **options
    )
    run = wb.train(records, "run", start_from=first, progress=False)
    assert (run.settings["epochs"], run.finished) == (0, True)
    assert run.accuracy > 0.4


@pytest.mark.parametrize("loss", ["SparseCategoricalCrossentropy", "CategoricalCrossentropy"])
def test_a_compiled_model_trains_as_keras_would_fit_it(records, loss):
    model = with_head()
    metric = (
        keras.metrics.MeanAbsoluteError(name="error") if loss.startswith("Cat") else "sparse_top_k_categorical_accuracy"
    )
    options = {"label_smoothing": 0.2} if loss.startswith("Cat") else {}
    model.compile(
        keras.optimizers.SGD(0.003, 0.5), getattr(keras.losses, loss)(from_logits=True, **options), metrics=[metric]
    )
    recipe = wb.Recipe([aug.Resize(16)])
    train(records, model=model, recipe=recipe, epochs=1, batch_size=50)
    run = train(records, model=model, recipe=recipe, epochs=2, resume=True)

    def arrays(split):
        labels = np.array([example.class_index for example in records.splits[split]])
        images = np.stack([recipe(example.image) for example in records.splits[split]])
        return images, np.eye(5)[labels] if options else labels

    expected = model.fit(*arrays("train"), 50, epochs=2, validation_data=arrays("validation"), verbose=0).history
    assert len(expected) == 4
    for name, values in expected.items():
        assert run.history[name] == pytest.approx(values, rel=0.02), name
    assert run.settings["learning_rate"] == 0.003


def test_a_softmax_of_ones_own_stays_float32_under_mixed_precision(records):
    train(records, model=lambda *_: with_head(activation="softmax"), mixed_precision=True, epochs=1)
    inner = keras.saving.load_model("run/epoch-001.keras", compile=False).layers[1]
    assert [layer.compute_dtype for layer in inner.layers] == ["float16", "float32"]


def test_a_lambda_layer_with_a_named_function_works(records):
    run = train(records, model=with_head(keras.layers.Lambda(halved)), epochs=1)
    assert wb.open_run("run", custom=[halved]).evaluate(records).accuracy == pytest.approx(run.accuracy)


def test_what_would_fail_later_is_refused_before_the_first_epoch(records):
    class Net(keras.Model):
        def __init__(self, count):
            super().__init__()
            self.body = with_head(units=count)

        def call(self, images):
            return self.body(images)

    class Forgetful(keras.layers.Layer):
        def __init__(self, factor=1, **options):
            super().__init__(**options)
            self.factor = factor

        def call(self, images):
            return images * self.factor

        def get_config(self):
            return {}

    sparse = with_head()
    sparse.compile("sgd", "sparse_categorical_crossentropy")
    precise = with_head()
    precise.compile("sgd", "sparse_categorical_crossentropy", metrics=[keras.metrics.Precision()])
    standardizing = wb.Recipe([aug.Resize(16), aug.Standardize()])
    for options, message in (
        ({"model": with_head(keras.layers.Lambda(lambda x: x))}, "Lambda layer"),
        ({"model": lambda shape, classes: Net(classes)}, "get_config"),
        ({"model": lambda: with_head()}, "input_shape, num_classes"),
        ({"model": precise}, "the same labels"),
        ({"model": with_head(Forgetful(5))}, "different answers"),
        ({"model": with_head(keras.layers.Rescaling(1 / 255)), "recipe": standardizing}, "scales its input by itself"),
        ({"model": sparse, "recipe": wb.Recipe([aug.Resize(16), aug.MixUp()])}, "one-hot"),
        ({"callbacks": [keras.callbacks.EarlyStopping("val_acc")]}, "'val_acc'.*'val_accuracy'"),
        ({"callbacks": [keras.callbacks.ModelCheckpoint("{val_acc:.2f}.keras")]}, "'val_acc'"),
    ):
        with pytest.raises(wb.WorkbenchError, match=message):
            train(records, **options)
        with pytest.raises(wb.WorkbenchError):
            wb.open_run("run")


@pytest.mark.parametrize("is_own", [False, True])
def test_start_from_keeps_each_old_class_under_its_name_beside_a_new_one(records, run, is_own):
    earlier = train(records, "earlier", epochs=1) if is_own else run
    weeds = wb.Arrays([photo(number) for number in range(10)], ["weeds"] * 10)
    names = ["weeds", *records.class_names[::-1]]
    grown = wb.convert([records, weeds], "grown", class_names=names)
    later = wb.train(grown, "later", start_from=earlier.path if not is_own else earlier, epochs=0, progress=False)
    answers = probabilities(later, records[:8])[:, :0:-1]
    assert answers.argmax(axis=1).tolist() == probabilities(earlier, records[:8]).argmax(axis=1).tolist()
    assert later.recipe == earlier.recipe
    assert "'weeds'" in later.notes[-1]


def test_what_the_first_weights_trained_on_is_never_scored(flowers, records):
    earlier = train(records, "earlier", epochs=1, learning_rate=0.002)
    trained = set(records.splits["train"].table()["filename"])
    reshuffled = wb.convert(flowers, "reshuffled", seed=3, train_size=0.5)
    later = wb.train(reshuffled, "later", start_from=earlier, epochs=1, progress=False)
    assert later.settings["learning_rate"] == 0.002
    later = wb.train(reshuffled, "later", model=linear, epochs=2, resume=True, progress=False)
    for data in (reshuffled, records):
        scored = data.select(later.evaluate(data).indices).table()["filename"]
        assert len(scored) == later._state.validation_count
        assert not trained & set(scored)
    with pytest.raises(wb.WorkbenchError, match="trained on all the validation images"):
        wb.train(records.splits["validation"], "third", validation=records.splits["train"], start_from=earlier)


def test_a_run_that_was_cut_off_before_its_first_checkpoint_does_not_resume_from_random_weights(records, run):
    def interrupt(logs):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        wb.train(records, "later", start_from=run, callbacks=[keras.callbacks.LambdaCallback(on_train_begin=interrupt)])
    with pytest.raises(wb.WorkbenchError, match="start_from"):
        wb.train(records, "later", resume=True)


def test_predict_notes_images_that_are_unlike_the_training_images(records, run):
    images = [example.image for example in records.splits["validation"]]
    assert run.predict(images).notes == []
    assert "far darker" in run.predict([image // 4 for image in images]).notes[0]
    assert "1 of 11" in run.predict([*images, images[0] // 20]).notes[0]
