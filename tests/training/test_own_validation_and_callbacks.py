"""`train`'s `validation=` and `callbacks=`."""

import csv
from pathlib import Path

import numpy as np
import pytest

import workbench as wb
from tests.helpers import keras
from tests.training.test_training import train

pytestmark = pytest.mark.framework


def test_another_dataset_validates_with_its_classes_matched_by_name(records):
    other = wb.convert(records.splits["validation"], "other", class_names=records.class_names[::-1])
    run = train(records, validation=other)
    for name, values in train(records, "plain").history.items():  # another order adds up with other rounding
        assert run.history[name] == pytest.approx(values, abs=1e-6)
    assert any("validation split" in note and "is not used" in note for note in run.notes)
    with pytest.raises(wb.WorkbenchError, match="another validation="):
        train(records, resume=True, epochs=3)
    assert len(train(records, validation="other", resume=True, epochs=3).history["loss"]) == 3


def test_validation_photos_are_sized_as_the_training_images_were(flowers, records):
    small = wb.convert(records, "small", size=(20, 30), fit="pad")
    held_out = wb.open_dataset(flowers).select(
        example.index
        for example in wb.open_dataset(flowers)
        if example.filename in small.splits["validation"].table()["filename"]
    )
    given, own = train(small, validation=held_out), train(small, "own")
    assert given.history["val_loss"] == pytest.approx(own.history["val_loss"], abs=1e-5)


def test_validation_that_has_all_training_images_is_refused_and_a_test_split_is_warned_of(flowers, records):
    with pytest.raises(wb.WorkbenchError, match="50 of its 50 training images are copies"):
        train(records, validation=flowers, epochs=1)
    three = wb.convert(flowers, "three", train_size=0.6, test_size=0.2)
    with pytest.warns(wb.WorkbenchWarning, match="A test split chooses the best epoch"):
        train(three, "other", validation=three.splits["test"], epochs=1)
    with pytest.raises(wb.WorkbenchError, match="The model knows 'daisy'"):
        train(records, "third", validation=wb.Arrays(np.zeros((2, 8, 8, 3), np.uint8), ["cat", "dog"]))


def test_callbacks_see_one_fit_with_true_epochs_and_validation_scores(records):
    calls = []
    spy = keras.callbacks.LambdaCallback(
        on_train_begin=lambda logs: calls.append("begin"),
        on_epoch_begin=lambda epoch, logs: calls.append(epoch),
        on_train_batch_end=lambda batch, logs: calls.append("batch"),
        on_train_end=lambda logs: calls.append("end"),
    )
    run = train(records, batch_size=25, callbacks=[spy, keras.callbacks.CSVLogger("log.csv")])
    assert calls == ["begin", 0, "batch", "batch", 1, "batch", "batch", "end"]
    rows = list(csv.DictReader(Path("log.csv").read_text().splitlines()))
    assert [float(row["val_loss"]) for row in rows] == run.history["val_loss"]
    assert run.history == train(records, "plain", batch_size=25).history


def test_a_callback_stops_training(records):
    run = train(records, epochs=9, callbacks=keras.callbacks.EarlyStopping(min_delta=100, patience=2))
    assert len(run.history["loss"]) == 3 and run.notes == ["A callback stopped training in epoch 3."]


def test_a_callback_sets_the_learning_rate(records):
    once = keras.callbacks.LearningRateScheduler(lambda epoch: 0.0 if epoch else 1e-3)
    first, second = train(records, callbacks=[once]).history["val_loss"]
    assert first == second
    with pytest.raises(wb.WorkbenchError, match="with a callback that sets the learning rate"):
        train(records, resume=True, epochs=3)
    assert train(records, resume=True, epochs=3, callbacks=[once]).history["val_loss"] == [first] * 3


def test_what_is_no_callback_is_refused(records):
    with pytest.raises(wb.WorkbenchError, match="is not a Keras callback"):
        train(records, callbacks=[keras.callbacks.EarlyStopping])
    with pytest.raises(wb.WorkbenchError, match="every epoch is saved"):
        train(records, callbacks=[keras.callbacks.BackupAndRestore("backup")])


@pytest.mark.parametrize("fit", ["crop", "pad"])
def test_reframed_validation_images_are_refused_beside_originals(flowers, fit):
    with pytest.raises(wb.WorkbenchError, match="copies among them cannot be recognized"):
        train(flowers, validation=wb.convert(flowers, "small", size=24, fit=fit))


def test_a_class_that_training_lacks_shifts_no_other():
    labels = np.arange(30) % 3
    images = np.random.default_rng(0).integers(0, 256, (30, 16, 16, 3), np.uint8)
    run = train(wb.Arrays(images[labels != 1], labels[labels != 1]), epochs=1)
    scores = run.evaluate(wb.Arrays(images, labels), split="all")
    assert [scores.class_names[place] for place in scores.labels] == list(map(str, labels[scores.indices]))
    assert scores.count == 20
    with pytest.raises(wb.WorkbenchError, match="The model knows '0', '2'"):
        run.evaluate(wb.Arrays(images, labels % 2))


def test_an_epoch_that_a_callback_cuts_short_is_not_kept(records):
    class Stop(keras.callbacks.Callback):
        def __init__(self, batches):
            self.batches = batches

        def on_train_batch_end(self, batch, logs=None):
            self.batches -= 1
            self.model.stop_training = self.batches <= 0

    with pytest.raises(wb.WorkbenchError, match="within the first epoch"):
        train(records, batch_size=10, callbacks=[Stop(1)])
    saving = keras.callbacks.ModelCheckpoint("stopped/epoch-{epoch:02d}.keras")
    run = train(records, "stopped", batch_size=10, callbacks=[Stop(7), saving])
    assert len(run.history["loss"]) == 1 and "within epoch 2, which is not kept" in run.notes[0]
    resumed = train(records, "stopped", batch_size=10, resume=True)
    assert resumed.history == train(records, "plain", batch_size=10).history
    assert Path("stopped/epoch-01.keras").exists()


@pytest.mark.slow
def test_a_callbacks_rate_lasts_past_unfreezing(records, weights):
    seen = []
    tenth = keras.callbacks.LearningRateScheduler(lambda epoch, rate: seen.append(rate) or rate / 10)
    options = {"model": "pretrained", "fine_tune": True, "learning_rate": 1e-3, "callbacks": [tenth]}
    train(records[:24], **options)
    assert seen == pytest.approx([1e-3, 1e-4])
