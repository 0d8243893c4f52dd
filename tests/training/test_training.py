import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import workbench as wb
from tests.helpers import class_tree, contents, encoded, keras, photo, tf, write_records
from workbench import augment as aug
from workbench.course import doctor

pytestmark = pytest.mark.framework
RECIPE = wb.Recipe.light(16)


def linear(input_shape, num_classes):
    layers = [keras.layers.Flatten(), keras.layers.Dropout(0.3), keras.layers.Dense(num_classes)]
    return keras.Sequential([keras.Input(input_shape), *layers])


def train(records, out="run", **options):
    return wb.train(records, out, **{"recipe": RECIPE, "model": linear, "epochs": 2, "progress": False} | options)


class Stop(Exception):
    pass


def stop_at(done):
    def watch(progress):
        if progress.stage == "Training" and progress.done >= done:
            raise Stop

    return watch


def test_the_defaults_learn_tiny_gray_images_that_a_flip_would_confuse(capsys):
    def bar(n):
        pixels = photo(n, 12, 12, 1) // 4
        pixels[np.arange(12), np.arange(12)[:: 1 if n % 4 else -1]] = 255
        return encoded(pixels, "PNG")

    run = wb.train(
        write_records("bars", [{"image": bar(n), "label": 7 if n % 4 else 3} for n in range(80)]), "run", epochs=8
    )
    said = capsys.readouterr().err
    assert (
        "RandomResizedCrop(size=12" in said and "Training on the" in said and "16 of the 80 images are held out" in said
    )
    assert run.accuracy == 1 and run.model.input_shape == (None, 12, 12, 1)


def test_a_small_set_evaluates_as_well_as_it_trains(records, run):
    assert run.history["accuracy"][-1] > 0.5
    assert run.evaluate(records.splits["train"]).accuracy > max(0.6, run.history["accuracy"][-1] - 0.15)


def test_a_run_is_a_folder_that_can_be_moved(records, run):
    moved = wb.open_run(shutil.copytree(run.path, "moved"))
    names = {path.name for path in moved.path.iterdir()}
    assert names >= {"run.json", "recipe.json", "images.npy", "epoch-012.keras", f"epoch-{run.best_epoch:03d}.keras"}
    assert len(names) <= 7  # with the two checkpoints that score the validation images
    assert (moved.history, moved.recipe, moved.class_names, moved.finished) == (
        run.history,
        wb.Recipe.light(32),
        records.class_names,
        True,
    )
    assert moved.evaluate(records).accuracy == pytest.approx(run.accuracy)


def test_the_model_gets_each_epochs_own_batches(records):
    seen = []

    class Spy(keras.layers.Layer):
        def call(self, images, training=False):
            if training:
                tf.numpy_function(lambda batch: seen.append(batch.copy()), [images], [])
            return images

    train(
        records,
        model=lambda shape, classes: keras.Sequential([keras.Input(shape), Spy(), linear(shape, classes)]),
        batch_size=50,
        seed=4,
        xla=False,
    )
    np.testing.assert_array_equal(
        seen, [wb.preview(records, RECIPE, count=50, seed=4, epoch=epoch).images for epoch in (0, 1)]
    )


def test_a_killed_run_resumes_to_the_history_of_an_unbroken_one(records):
    code = f"""
import os, workbench as wb
def die(progress):
    if progress.detail.get("epoch") == 3 and progress.done % 9 == 4:
        os.kill(os.getpid(), 9)
wb.train({str(records.path)!r}, "killed", recipe=wb.Recipe.light(16), epochs=4, seed=3, progress=die)"""
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode != 0
    assert len(wb.open_run("killed").history["loss"]) == 2
    resumed = wb.train(records, "killed", resume=True, progress=False)
    assert resumed.history == train(records, model="small", epochs=4, seed=3).history


@pytest.mark.parametrize(("done", "epochs_kept"), [(11, 1), (8, 0)], ids=["in training", "in validation"])
def test_a_stopped_run_resumes(records, done, epochs_kept):
    with pytest.raises(Stop):
        train(records, progress=stop_at(done))  # an epoch is 7 batches, and 2 of validation
    assert len(wb.open_run("run").history["loss"]) == epochs_kept
    resumed = train(records, resume=True).history
    assert resumed == train(records, "unbroken").history != train(records, "other", seed=1).history


def test_a_run_is_never_overwritten_by_accident(records, flowers):
    train(records)
    before = contents("run")
    for data, options, message in (
        (records, {}, "already holds a run"),
        (wb.convert(flowers, "other", seed=1), {"resume": True}, "on other data"),
        (records, {"resume": True, "batch_size": 3}, "with batch_size=8, not 3"),
        (records, {"resume": True, "recipe": wb.Recipe.light(20)}, "with another recipe"),
        (records, {"overwrite": True, "model": lambda *_: None}, "Give a Keras model"),
    ):
        with pytest.raises(wb.WorkbenchError, match=message):
            train(data, **options)
    assert contents("run") == before
    with pytest.raises(wb.WorkbenchError, match="holds other files"):
        train(records, "other", overwrite=True)
    assert len(train(records, resume=True, epochs=3).history["loss"]) == 3
    assert len(train(records, overwrite=True, epochs=1).history["loss"]) == 1


def test_the_test_split_never_chooses_a_model(flowers):
    records = wb.convert(flowers, "out", train_size=0.5, test_size=0.5)
    seen = set()
    spy = aug.Apply(lambda image: seen.add(image.tobytes()) or image)
    run = train(records, recipe=wb.Recipe([aug.Resize(8), spy]))
    assert "5 of the 30 images are held out" in run.notes[0]
    shown = {
        name: wb.preview(part, wb.Recipe([aug.Resize(8)]), count=30).images for name, part in records.splits.items()
    }
    assert {name: sum(image.tobytes() in seen for image in images) for name, images in shown.items()} == {
        "train": 30,
        "test": 0,
    }


def test_patience_stops_early(records):
    run = train(records, epochs=50, patience=2, learning_rate=1e-12)
    assert run.finished and len(run.history["loss"]) == run.best_epoch + 2 < 50


def test_balancing_weighs_each_class_equally():
    def bias_only(shape, classes):
        return keras.Sequential(
            [keras.Input(shape), keras.layers.Rescaling(0), keras.layers.Flatten(), keras.layers.Dense(classes)]
        )

    records = wb.convert(class_tree("in", common=45, rare=5), "out")
    for is_balanced, expected in ((False, 0.9), (True, 0.5)):
        run = train(
            records,
            model=bias_only,
            epochs=4,
            batch_size=4,
            learning_rate=0.3,
            balance_classes=is_balanced,
            overwrite=True,
        )
        last = keras.saving.load_model("run/epoch-004.keras")
        assert float(last(np.zeros((1, 16, 16, 3)))[0, 0]) == pytest.approx(expected, abs=0.1), run


def test_a_loss_that_is_not_finite_stops_with_a_reason(records):
    with pytest.raises(wb.WorkbenchError, match=r"loss became (nan|inf) in epoch 1.*learning_rate"):
        train(records, recipe=wb.Recipe([aug.Resize(8), aug.Apply(lambda image: image * np.nan)]))


def test_out_of_memory_gives_advice(records):
    class Greedy(keras.layers.Layer):
        def call(self, x, training=False):
            return x + tf.reduce_sum(tf.ones([tf.shape(x)[0], 2**22, 2**22])) if training else x

    with pytest.raises(wb.WorkbenchError, match="out of memory with 8 images a batch. Try batch_size=4"):
        train(
            records, model=lambda shape, classes: keras.Sequential([linear(shape, classes), Greedy()]), devices="CPU:0"
        )


def test_an_undecodable_record_is_named():
    rows = [{"image": encoded(photo(n))[: 500 if n == 3 else None], "label": n % 2} for n in range(10)]
    with pytest.raises(wb.WorkbenchError, match=r"Example 3 .* of data is corrupt.* skip_bad=True"):
        train(write_records("data", rows))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": "huge"}, "'small', 'resnet', 'pretrained'"),
        ({"epochs": 0, "model": "small"}, "epochs is 0"),
        ({"fine_tune": True}, 'model="pretrained"'),
        ({"model": "pretrained", "recipe": wb.Recipe.classic(32)}, "Remove Standardize"),
        ({"model": "pretrained", "preset": "no/such/folder"}, "give a folder of weights as preset="),
        ({"model": lambda shape, classes: linear(shape, 2)}, r"to 5 logits"),
        ({"devices": ["TPU:3"]}, "'CPU:0'"),
    ],
)
def test_mistakes_are_explained(records, options, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        train(records, **options)


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"xla": True, "mixed_precision": True}, "mixed precision, XLA"),
        ({"devices": ["CPU:0", "CPU:1"]}, "mirrored over 2"),
    ],
)
def test_the_gpus_code_paths_run_on_the_cpu(records, options, said):
    options = {"model": "small", "epochs": 3, "devices": ["CPU:0"]} | options
    with pytest.raises(Stop):
        train(records, progress=stop_at(12), batch_size=8, **options)  # each epoch ends in a batch of two
    run = train(records, resume=True, **options)
    assert said in run.device and run.history["loss"][2] < run.history["loss"][0]
    trained = keras.saving.load_model("run/epoch-003.keras", compile=False)
    assert trained.layers[2].compute_dtype == ("float16" if "mixed_precision" in options else "float32")
    assert trained.output.dtype == keras.config.dtype_policy().name == "float32"
    assert {layer.compute_dtype for layer in run.model.layers} == {"float32"}


def test_a_gpu_is_used_when_there_is_one(records):
    if not tf.config.list_physical_devices("GPU"):
        pytest.skip("needs a GPU")
    run = train(records, model="resnet")
    assert "the GPU" in run.device and "mixed precision" in run.device
    assert tf.config.experimental.get_memory_info("GPU:0")["peak"] > 40e6
    assert tf.config.experimental.get_memory_growth(tf.config.list_physical_devices("GPU")[0])


def test_the_resnet_is_resnet_18_and_learns(records):
    run = train(records.splits["train"][:24], model="resnet", recipe=wb.Recipe.resize_only(8), epochs=3)
    # torchvision's has 11,176,512 weights below its head, with a 7 × 7 stem where this has 3 × 3.
    learned = sum(np.prod(variable.shape) for variable in run.model.trainable_variables)
    assert learned == 11_176_512 - 64 * 3 * (49 - 9) + 513 * 5
    assert sum(isinstance(layer, keras.layers.Add) for layer in run.model.layers) == 8
    assert run.history["loss"][-1] < 0.8 * run.history["loss"][0]


def test_tensorboard_logs_hold_the_curves_and_twenty_images(records):
    run = train(records, epochs=1, tensorboard=True)
    (log,) = Path("run/tensorboard").iterdir()
    values = {
        v.tag: tf.make_ndarray(v.tensor)
        for event in tf.compat.v1.train.summary_iterator(str(log))
        for v in event.summary.value
    }
    assert values["val_loss"] == pytest.approx(run.history["val_loss"][0])
    assert len(values["distorted"][2:]) == 20  # after the width and the height


def test_pretrained_weights_learn_quickly_get_their_scaling_and_fine_tune(
    records, weights, tmp_path_factory, monkeypatch
):
    monkeypatch.setenv("WORKBENCH_DATA", str(tmp_path_factory.getbasetemp() / "stick"))
    assert f"is in {weights}" in doctor._weights().detail
    options = {"model": "pretrained", "recipe": wb.Recipe.resize_only(64), "epochs": 4, "fine_tune": True}
    with pytest.raises(Stop):
        train(records, progress=stop_at(19), **options)
    frozen = wb.open_run("run").model
    scaled = frozen.get_layer("scaling")(np.float32([[[[0.485, 0.456, 0.406], [0.714, 0.680, 0.631]]]]))
    np.testing.assert_allclose(
        np.ravel(scaled), [0, 0, 0, 1, 1, 1], atol=1e-3
    )  # ImageNet's mean, and one deviation more
    run = train(records, resume=True, **options)
    kernels = [
        model.get_layer("backbone").weights[0].numpy()
        for model in (frozen, keras.saving.load_model("run/epoch-004.keras"))
    ]
    assert 0 < np.abs(kernels[0] - kernels[1]).max() < 0.01
    assert run.accuracy >= 0.6
