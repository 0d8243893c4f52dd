"""Evaluation, prediction, export and comparison."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import workbench as wb
from tests.helpers import distance, encoded, keras, make_tree, photo, python, write_records
from tests.training.test_training import linear

pytestmark = pytest.mark.framework


def test_evaluation_agrees_with_the_models_own_answers(records, run):
    some = records.splits["train"][:37]
    result = run.evaluate(some)
    ((images, truth),) = wb.eval_batches(some, run.recipe, batch_size=99).as_numpy_iterator()
    probabilities = np.asarray(run.model(images))
    given = probabilities.argmax(axis=1)
    assert result.confusion.tolist() == [[np.sum((truth == t) & (given == g)) for g in range(5)] for t in range(5)]
    assert result.accuracy == np.mean(given == truth)
    assert result.balanced_accuracy == pytest.approx(np.mean([np.mean(given[truth == t] == t) for t in range(5)]))
    assert result.baseline == np.bincount(truth).max() / 37
    worst_first = [n for n in np.argsort(probabilities[range(37), truth]) if given[n] != truth[n]]
    assert [(m.index, m.filename) for m in result.mistakes] == [(n, records[n].filename) for n in worst_first] != []
    assert result.worst.indices.tolist() == worst_first
    assert "inflates" in result._repr_html_()


def test_scoring_many_runs_in_a_row_brings_no_warning(records, run):
    code = f"""
import workbench as wb
for _ in range(6):
    print(len(wb.open_run({str(run.path)!r}).predict({str(make_tree("new", ["a.jpg"]))!r}, progress=False)))
"""
    result = python(code)
    assert (result.stdout.split(), result.stderr) == (["1"] * 6, "")


def test_classes_are_matched_by_name_or_else_by_label(records, run):
    part = records.splits["validation"]
    expected = run.evaluate(records).confusion.tolist()
    assert (
        run.evaluate(wb.convert(part, "reversed", class_names=records.class_names[::-1])).confusion.tolist() == expected
    )
    rows = [{"image": example.features["image/encoded"], "label": example.label} for example in part]
    assert run.evaluate(write_records("nameless", rows)).confusion.tolist() == expected
    with pytest.raises(wb.WorkbenchError, match="The model knows 'daisy'"):
        run.evaluate(wb.open_records("nameless", class_names=list("abcde")))


@pytest.mark.parametrize(
    "options", [{}, {"size": (40, 50), "fit": "pad"}, {"size": 30, "layout": "simple", "encoding": "raw"}]
)
def test_predict_sees_a_photo_as_evaluate_does(flowers, options):
    paths = sorted(flowers.glob("*/*_00[01].jpg"))
    records = wb.convert(
        make_tree("in", {path.relative_to(flowers): path.read_bytes() for path in paths}), "out", **options
    )
    model = keras.Sequential([keras.layers.Flatten(), keras.layers.Dense(5)])
    run = wb.train(records, "run", recipe=wb.Recipe.light(16), model=lambda *_: model, epochs=1)
    everything = wb.open_records("out")
    images = np.concatenate([x for part in everything.splits.values() for x, _ in wb.eval_batches(part, run.recipe)])
    predictions = run.predict(paths)
    assert [prediction.path for prediction in predictions] == paths
    assert (
        distance(
            sorted(list(p.probabilities.values()) for p in predictions), sorted(run.model(images).numpy().tolist())
        ).max()
        < 1e-5
    )


def test_a_folder_is_labelled_into_a_safe_csv(run):
    make_tree(
        ".",
        {
            "=1+1.jpg": encoded(photo()),
            "new/é.png": encoded(photo(1, 9, 9, 1), "PNG"),
            "new/bad.jpg": b"",
            "new/notes.txt": b"hi",
        },
    )
    with pytest.raises(wb.WorkbenchError, match="bad.jpg: the file is empty"):
        run.predict("new")
    run.predict(["=1+1.jpg", "new"], skip_bad=True).save("labels.csv")
    rows = list(csv.DictReader(Path("labels.csv").read_text("utf-8-sig").splitlines()))
    assert [(row["path"], row["class_name"] in run.class_names, row["problem"]) for row in rows] == [
        ("'=1+1.jpg", True, ""),
        ("new/bad.jpg", False, "the file is empty"),
        ("new/é.png", True, ""),
    ]


def test_the_export_works_in_plain_keras(flowers, run):
    paths = [str(path) for path in sorted(flowers.glob("*/*_000.jpg"))]
    run.export("model.keras")
    result = python(f"""
import json, sys
sys.modules["workbench"] = None
import keras, numpy as np
from PIL import Image
model = keras.saving.load_model("model.keras")
answers = [model(np.asarray(Image.open(path), "float32")[None]) for path in {paths}]
print(json.dumps([(a["class_name"][0].numpy().decode(), a["probabilities"][0].numpy().tolist()) for a in answers]))""")
    for (name, probabilities), prediction in zip(json.loads(result.stdout), run.predict(paths), strict=True):
        assert name == run.class_names[np.argmax(probabilities)]
        assert distance(probabilities, list(prediction.probabilities.values())).max() < 0.03


def scoring(run, name, accuracy, seed=0):
    """Copy a run, as if it had scored that on 400 images."""
    state = json.loads((shutil.copytree(run.path, Path(name)) / "run.json").read_text())
    state["history"]["val_accuracy"], state["validation_count"] = [accuracy] * 12, 400
    state["halves"] = [[{"count": 200, "right": round(200 * accuracy), "loss": 1.0}] * 2] * 12
    state["options"]["seed"] = seed
    Path(name, "run.json").write_text(json.dumps(state))
    return name


def test_groups_are_paired_by_seed(run):
    from scipy import stats

    accuracies = {"a": [0.9, 0.7, 0.8, 0.6], "b": [0.8, 0.65, 0.7, 0.52]}
    groups = {
        name: [scoring(run, f"{name}{seed}", accuracy, seed) for seed, accuracy in enumerate(values)]
        for name, values in accuracies.items()
    }
    comparison = wb.compare({"b": groups["b"][::-1], "a": groups["a"]})
    assert comparison.interval == pytest.approx(stats.ttest_rel(*accuracies.values()).confidence_interval(), abs=1e-4)
    assert comparison.spreads["a"] == pytest.approx(np.std(accuracies["a"], ddof=1))
    assert comparison.verdict.startswith("a leads b by 8.") and "more than the noise of 4 paired" in comparison.verdict
    with pytest.raises(wb.WorkbenchError, match="a run twice"):
        wb.compare({"a": ["a0", "a0"], "b": groups["b"]})


def test_runs_are_ranked_only_on_the_same_images_at_whichever_size(records, run):
    options = {"model": linear, "recipe": wb.Recipe.light(8), "epochs": 0, "progress": False}
    smaller = wb.train(wb.convert(records, "smaller", size=48), "same", **options)
    assert "different data" in wb.compare([run, smaller]).verdict
    other = wb.train(records.folds(6)[0], "other", **options)
    with pytest.raises(wb.WorkbenchError, match="scored on different images"):
        wb.compare([run, other])
    assert "2 paired folds" in wb.compare({"a": [run, other], "b": [other, smaller]}).verdict


def test_a_slice_of_predictions_saves_as_a_table_or_a_figure(records, run):
    some = run.predict(records[:6])[2:4]
    some.save("some.csv")
    some.save("some.svg")
    assert len(Path("some.csv").read_text().splitlines()) == 3
    assert Path("some.svg").read_text().count("<image") == 2


@pytest.mark.parametrize(
    ("other", "verdict"), [(0.78, "2.0 points, which is within"), (0.7, "10.0 points, which is more than")]
)
def test_a_gap_is_weighed_against_the_noise(run, other, verdict):
    comparison = wb.compare([scoring(run, "b", other), scoring(run, "a", 0.8)])
    assert f"a leads b by {verdict}" in comparison._repr_html_()
    assert comparison.noise == pytest.approx(1.96 * np.sqrt((0.16 + other * (1 - other)) / 400), rel=0.01)
