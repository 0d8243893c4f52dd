"""Several devices, on two logical CPUs, and the ways out when a GPU fails."""

from importlib import import_module

import numpy as np
import pytest

import workbench as wb
from tests.helpers import keras, tf
from tests.training.test_training import Stop, linear, stop_at, train

pytestmark = pytest.mark.framework
BOTH = ["CPU:0", "CPU:1"]


def steady(shape, classes):
    return keras.Sequential([keras.Input(shape), keras.layers.Flatten(), keras.layers.Dense(classes)])


def test_two_devices_learn_what_one_does_model_after_model_with_no_collective_operation(records, monkeypatch):
    # Those of two strategies in one process clash, and the user may have a strategy too.
    monkeypatch.delattr(import_module("tensorflow.python.ops.collective_ops"), "all_reduce_v2")
    one = train(records, "one", model=steady, batch_size=10)
    for name in ("first", "second"):
        two = train(records, name, model=steady, batch_size=10, devices=BOTH)
        np.testing.assert_allclose(two.history["val_loss"], one.history["val_loss"], rtol=1e-4)
        assert two.evaluate(records).accuracy == two.accuracy


@pytest.mark.parametrize("batch_size", [7, 1], ids=["uneven, with a last batch of one", "fewer than the devices"])
def test_batches_that_do_not_divide_among_the_devices(records, batch_size):
    run = train(
        records[:15], validation=records.splits["validation"][:8], model="small", batch_size=batch_size, devices=BOTH
    )
    assert all(np.isfinite(weights).all() for weights in run.model.get_weights()) and run.finished


def test_a_pretrained_model_trains_on_two_devices(records, weights):
    options = {"model": "pretrained", "preset": weights, "recipe": wb.Recipe.resize_only(48), "epochs": 1}
    one, two = train(records, "one", **options), train(records, "two", devices=BOTH, batch_size=8, **options)
    assert two.history["val_loss"] == pytest.approx(one.history["val_loss"], abs=0.02)


def test_an_overflow_on_the_second_device_skips_the_step_on_both(records):
    @tf.custom_gradient
    def overflowing(x):
        is_second = tf.distribute.get_replica_context().replica_id_in_sync_group == 1
        return x, lambda gradient: tf.where(is_second, gradient * np.inf, gradient)

    class Overflow(keras.layers.Layer):
        def call(self, x, training=False):
            return overflowing(x) if training else x

    models = []

    def model(shape, classes):
        models.append(keras.Sequential([steady(shape, classes), Overflow()]))
        models.append(models[0].get_weights())
        return models[0]

    train(records, model=model, devices=BOTH, mixed_precision=True, epochs=1)
    np.testing.assert_array_equal(models[0].get_weights()[0], models[1][0])


@pytest.mark.parametrize("began_mixed", [True, False])
def test_resuming_at_another_precision_keeps_the_optimizers_state(records, began_mixed):
    options = {"model": "small", "recipe": wb.Recipe.light(8), "batch_size": 30}
    with pytest.raises(Stop):
        train(records, progress=stop_at(4), mixed_precision=began_mixed, **options)
    train(records, resume=True, mixed_precision=not began_mixed, **options)
    saved = keras.saving.load_model("run/epoch-002.keras")
    assert saved.layers[2].compute_dtype == ("float32" if began_mixed else "float16")
    assert int(getattr(saved.optimizer, "inner_optimizer", saved.optimizer).iterations) == 4


def test_evaluate_and_predict_can_turn_xla_on_and_off(records, run):
    class NoXla(keras.layers.Layer):
        def call(self, x):
            return tf.ensure_shape(tf.numpy_function(lambda values: values, [x], x.dtype), x.shape)

    own = train(
        records,
        model=lambda *given: keras.Sequential([keras.Input(given[0]), NoXla(), linear(*given)]),
        epochs=1,
        xla=False,
    )
    with pytest.raises(tf.errors.InvalidArgumentError, match="XLA"):
        own.evaluate(records, xla=True)
    assert own.evaluate(records, xla=False).accuracy == own.accuracy and len(own.predict(records[:3], xla=False)) == 3
    elsewhere = run.evaluate(records, xla=True, devices="cpu:1").probabilities
    np.testing.assert_allclose(elsewhere, run.evaluate(records).probabilities, atol=1e-4)


def test_a_gpu_that_fails_names_the_way_back_to_the_cpu():
    from workbench.models.device import Device

    device = Device(xla=True)
    device.is_gpu = True
    with pytest.raises(wb.WorkbenchError, match=r'DNN library.*\n.*xla=False.*devices="CPU:0"'), device.explained():
        raise RuntimeError("Graph execution error:\n\nDetected at node x\nDNN library initialization failed.")
    with pytest.raises(KeyError), device.explained():
        raise KeyError("the user's own")


@pytest.mark.parametrize(("card", "is_ready"), [((6, 1), True), ((8, 6), True), ((9, 0), True), ((12, 0), False)])
def test_a_card_that_tensorflow_has_no_code_for_is_warned_of(card, is_ready, monkeypatch):
    from workbench.models.device import Device

    if not tf.test.is_built_with_cuda():
        pytest.skip("needs a TensorFlow that is built for CUDA")
    device = Device()
    device.is_gpu = True
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda kind: ["card"])
    monkeypatch.setattr(tf.config.experimental, "get_device_details", lambda _: {"compute_capability": card})
    assert (device.warning is None) == is_ready
