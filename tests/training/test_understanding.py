"""Probabilities, test-time augmentation, calibration and heat maps."""

import csv
import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import workbench as wb
from tests.helpers import keras
from workbench.models import head

pytestmark = pytest.mark.framework


def rows_of(predictions):
    return np.array([list(one.probabilities.values()) for one in predictions])


def test_evaluate_gives_each_images_probabilities_for_any_split(records, run):
    result = run.evaluate(records, split="all")
    assert result.indices.tolist() == list(range(60))
    assert result.labels.tolist() == [example.label for example in records]
    images = wb.Augmented(records[:3], run.recipe.for_evaluation())
    np.testing.assert_allclose(result.probabilities[:3], run.model(np.stack([x for x, _ in images])), atol=1e-5)
    assert run.evaluate(records, split="train").count == result.trained == 50
    with pytest.raises(wb.WorkbenchError, match="'train', 'validation', 'all'"):
        run.evaluate(records, split="test")


def test_predict_takes_files_datasets_records_and_arrays_alike(flowers, records, run):
    some = records[:4]
    paths, images = [flowers / example.filename for example in some], [example.image for example in some]
    expected = rows_of(run.predict(paths))
    for given in (some, iter(paths), np.array(paths)):
        np.testing.assert_allclose(rows_of(run.predict(given)), expected, atol=1e-5)
    lossless = [f"{number}.png" for number in range(4)]
    for path, image in zip(lossless, images, strict=True):
        Image.fromarray(image).save(path)
    expected = rows_of(run.predict(lossless))
    for given in (images, wb.Arrays(images), images[0]):
        found = rows_of(run.predict(given))
        np.testing.assert_allclose(found, expected[: len(found)], atol=1e-5)
    everything = run.predict(records.path)
    assert [(one.index, one.filename, one.path) for one in everything] == [(e.index, e.filename, None) for e in records]
    assert everything._repr_html_().count("<img") == 16
    assert run.predict(wb.ImageFolder(flowers)[:1])[0].path == next(iter(sorted(flowers.glob("daisy/*"))))


def test_a_jpeg_that_is_reduced_as_it_is_decoded_differs_from_its_array_only_by_rounding(records, run):
    recipe = run.recipe.for_evaluation()
    from_files = [image for image, _ in wb.Augmented(records[:4], recipe)]
    from_arrays = [recipe(example.image) for example in records[:4]]
    assert np.abs(np.subtract(from_files, from_arrays)).mean() < 1 / 255  # a shift by one pixel gives 10 / 255


def test_a_prediction_is_plain_data(records, run):
    (one,) = run.predict(records[:1])
    probabilities = json.loads(json.dumps(one.probabilities))
    assert list(probabilities) == run.class_names
    assert probabilities[one.class_name] == one.probability
    unpickled = pickle.loads(pickle.dumps(one))
    assert unpickled == one
    assert unpickled.probabilities == probabilities


def test_the_csv_has_a_column_for_each_class(records, run):
    predictions = run.predict(records[5:8])
    rows = list(csv.DictReader(predictions.csv(all_classes=True).splitlines()))
    assert [row["index"] for row in rows] == ["5", "6", "7"]
    written = [[float(row[name]) for name in run.class_names] for row in rows]
    np.testing.assert_allclose(written, rows_of(predictions), atol=1e-6)


def test_tta_is_the_mean_of_the_image_and_its_views_wherever_it_is_listed(records, run):
    images = [example.image for example in records[:3]]
    views = [[run.recipe.for_evaluation()(image) for image in images]]
    views += [[run.recipe(image, epoch=view) for image in images] for view in (1, 2, 3)]
    expected = np.mean([run.model(np.stack(view)) for view in views], axis=0)
    np.testing.assert_allclose(rows_of(run.predict(images, tta=3)), expected, atol=0.01)
    last = wb.Arrays(images[2:], [records[2].class_name])
    np.testing.assert_allclose(run.evaluate(last, split="all", tta=3).probabilities, expected[2:], atol=0.01)
    assert np.abs(expected - rows_of(run.predict(images))).max() > 0.02


def sampled_labels(temperature):
    rng = np.random.default_rng(0)
    logits = rng.normal(0, 2, (20_000, 4))
    labels = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)  # a draw from their softmax
    return np.asarray(keras.ops.softmax(logits * temperature), np.float32), labels


@pytest.mark.parametrize("temperature", [0.5, 1, 3])
def test_the_temperature_of_a_known_model_is_found(temperature):
    probabilities, labels = sampled_labels(temperature)
    assert head.helpful_temperature(probabilities, labels) == pytest.approx(temperature, rel=0.03)
    error = head.calibration_error(head.reliability(probabilities, labels))
    assert (error < 0.015) == (temperature == 1)


def test_a_run_answers_with_its_stored_temperature(records, run):
    state = json.loads((shutil.copytree(run.path, Path("copy")) / "run.json").read_text())
    state["temperatures"] = [2 * temperature for temperature in state["temperatures"]]
    Path("copy/run.json").write_text(json.dumps(state))
    result = wb.open_run("copy").evaluate(records)
    flattened = np.sqrt(run.evaluate(records).probabilities)
    np.testing.assert_allclose(result.probabilities, flattened / flattened.sum(axis=1, keepdims=True), atol=1e-4)
    assert result.reliability()._repr_html_() in result._repr_html_()


def patched(count, side, seed):
    """Gray noise, in which a patch in one corner is red or blue. Returns the images, the classes and the corners."""
    rng = np.random.default_rng(seed)
    images = rng.integers(90, 166, (count, side, side, 3), np.uint8)
    corners, labels, patch = rng.integers(0, 2, (count, 2)), np.arange(count) % 2, side // 4
    for image, (y, x), label in zip(images, side // 8 + corners * side // 2, labels, strict=True):
        image[y : y + patch, x : x + patch] = (255, 0, 0) if label else (0, 0, 255)
    return images, labels, corners


@pytest.mark.parametrize(("model", "side", "epochs"), [("small", 32, 6), ("pretrained", 128, 1)])
def test_heat_maps_find_the_patch_that_decides_the_class(model, side, epochs, request):
    preset = request.getfixturevalue("weights") if model == "pretrained" else None
    data = wb.Arrays(*patched(80, side, 0)[:2], ["blue", "red"])
    run = wb.train(data, "run", model=model, preset=preset, recipe=wb.Recipe.resize_only(side), epochs=epochs)
    images, labels, corners = patched(20, side, 1)
    shown = run.explain(images, count=12)
    assert shown.heatmaps.shape == (12, side, side) and shown.indices.tolist() == list(range(12))
    assert shown.class_names == [["blue", "red"][label] for label in labels[:12]]
    peaks = np.array([np.unravel_index(heat.argmax(), heat.shape) for heat in shown.heatmaps])
    assert (peaks // (side // 2)).tolist() == corners[:12].tolist()
    assert shown._repr_html_().count("<img") == 12 and "first 12 of 20" in shown.notes[0]
    other = run.explain(images[:1], class_name="red").heatmaps[0]
    assert other[tuple(peaks[0])] == 0


def test_a_dim_image_gets_one_answer_in_every_usual_form(records, run):
    dim = 20 + records[0].image // 5
    expected = rows_of(run.predict(dim))
    for given in (dim / 255, dim.astype(np.float32), dim.astype(np.int64), dim.transpose(2, 0, 1)):
        np.testing.assert_allclose(rows_of(run.predict(given)), expected, atol=1e-5)
    assert run.predict(records[0]) == run.predict(records[0].image)
    assert "three gray images" in wb.Arrays(dim.transpose(2, 0, 1)).guesses[0]


def test_one_mistake_among_a_few_images_does_not_flatten_the_answers():
    assert head.helpful_temperature(np.float32([[0.99, 0.01]]), np.int32([1])) == 1
