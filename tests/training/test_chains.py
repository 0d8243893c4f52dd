"""Several jobs in a row, and jobs that are cut off."""

import csv
import io
from pathlib import Path

import numpy as np
import pytest

import workbench as wb
from tests.helpers import contents, distance, encoded, keras, make_tree, photo, write_records
from tests.training.test_training import Stop, stop_at, train

pytestmark = pytest.mark.framework


def test_convert_clean_merge_train_predict_and_export_all_see_one_image(flowers):
    first = wb.convert(flowers, "first", size=(24, 40), fit="pad", encoding="png")
    decisions = wb.Decisions("decisions.json")
    decisions.drop(first[0])
    decisions.relabel(first[1], "weeds")
    cleaned = wb.convert(first, "cleaned", decisions=decisions)
    merged = wb.convert([cleaned[:30], cleaned[30:]], "merged")
    train(merged)
    run, examples = wb.open_run("run"), list(merged.splits["validation"])
    stored = run.model(np.stack([run.recipe.for_evaluation()(example.image) for example in examples]))
    paths = [flowers / example.filename for example in examples]
    assert distance([list(one.probabilities.values()) for one in run.predict(paths)], stored).max() < 1e-5
    model = keras.saving.load_model(run.export("model.keras"))
    served = [model(wb.open_dataset(path)[0].image[None].astype("float32"))["probabilities"][0] for path in paths]
    assert distance(served, stored).max() < 0.02  # the records were rounded to bytes


def test_a_folder_trains_with_no_conversion_and_knows_what_it_trained_on(flowers):
    run = train(flowers)
    assert "10 of the 60 images are held out" in run.notes[0]
    assert run.evaluate(flowers).count == 10
    assert run.evaluate(wb.convert(flowers, "split-anew", train_size=0.1, seed=5)).count <= 10
    assert len(train(flowers, resume=True, epochs=3).history["loss"]) == 3


def test_a_test_file_is_scored_and_never_trained_on():
    for name, numbers in (("data", range(20)), ("test", range(20, 26))):
        write_records(f"set/{name}.tfrecord", [{"image": encoded(photo(n)), "label": n % 2} for n in numbers])
    run = train("set")
    assert "4 of the 20 images are held out" in run.notes[0]
    result = run.evaluate("set")
    assert result.count == 6 and not result.trained


def test_a_selection_says_what_is_left_out_and_what_was_trained_on(records, run):
    examples = list(records.select([4, 5, 6, 55]))
    images = [example.image for example in examples]
    names = [example.class_name for example in examples]
    assert "Left out 10 of the 12 selected" in run.evaluate(records.filter("roses")).notes[0]
    assert "Left out 3 of the 4 images" in run.evaluate(wb.Arrays(images, names)).notes[0]


def test_an_interrupted_overwrite_keeps_the_older_run(records):
    older = train(records)
    before = contents("run")
    with pytest.raises(Stop):
        train(records, overwrite=True, seed=1, progress=stop_at(5))
    assert contents("run") == before
    with pytest.raises(Stop):
        train(records, overwrite=True, seed=1, progress=stop_at(11))
    assert wb.open_run("run").settings["seed"] == 1 and wb.open_run("run").evaluate(records).count == 10
    with pytest.raises(wb.WorkbenchError, match="stale"):
        older.evaluate(records)


def test_a_cut_checkpoint_falls_back_to_the_one_before(records):
    with pytest.raises(Stop):
        train(records, epochs=3, progress=stop_at(20))
    Path("run/epoch-002.keras").write_bytes(Path("run/epoch-002.keras").read_bytes()[:999])
    with pytest.warns(wb.WorkbenchWarning, match="continues from epoch 1"):
        resumed = train(records, epochs=3, resume=True)
    assert resumed.history == train(records, "unbroken", epochs=3).history


def test_predictions_follow_the_order_given_across_batches(flowers, run):
    paths = np.random.default_rng(0).permutation(sorted(flowers.glob("*/*.jpg"))).tolist()
    images = np.stack([run.recipe.for_evaluation()(wb.open_dataset(path)[0].image) for path in paths])
    predictions = run.predict(paths)
    assert [one.path for one in predictions] == paths
    # A photo that is decoded small differs a little from one that is decoded whole.
    assert distance([list(one.probabilities.values()) for one in predictions], run.model(images)).max() < 0.03


def test_a_line_break_in_a_file_name_starts_no_row(run):
    names = ["a\r=1+1.jpg", "b\n@c.jpg"]
    rows = list(csv.reader(io.StringIO(run.predict(make_tree("new", names)).csv(), newline="")))
    assert [row[0] for row in rows[1:]] == [f"new/{name}" for name in names]
