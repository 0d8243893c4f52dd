import shutil
import time
from pathlib import Path

import numpy as np
import pytest

import workbench as wb
from tests.helpers import class_tree, contents, make_tree
from tests.panels.driving import control, controls, page, refused, repeat, row, select, text_of, tiles_in, use
from workbench import augment as aug
from workbench.errors import warn

pytestmark = pytest.mark.framework

RECIPE = wb.Recipe.light(8)


def stop_once(panel, path):
    while not Path(path).exists() and panel.error is None:
        time.sleep(0.01)
    panel.stop()


@pytest.fixture
def opened(records, run):
    """A training panel on a copy of a finished run."""
    shutil.copytree(run.path, "runs/old")
    return use(wb.TrainingPanel(records), ("Earlier runs", "runs/old"))


def test_training_stops_and_resumes_and_its_code_repeats_it(records):
    panel = wb.TrainingPanel(records, "runs/a", recipe=RECIPE, epochs=12)
    control(panel, "Train").click()
    panel.start()  # a second start is ignored
    stop_once(panel, "runs/a/epoch-002.keras")
    assert "runs/a stopped after" in text_of(use(panel))
    assert not panel.run.finished
    assert "a finished" in text_of(use(panel, "Resume"))
    again = repeat(panel)
    assert again["run"].history == panel.run.history
    assert again["evaluation"].accuracy == panel.evaluation.accuracy


def test_before_a_run_the_first_tiles_show_several_classes(flowers):
    tiles = tiles_in(use(wb.TrainingPanel(flowers)), 12)
    assert len({tile.title for tile in tiles}) > 2


def test_a_run_is_replaced_only_on_request(opened):
    before = contents("runs/old")
    assert "runs/old already holds a run" in refused(opened, ("Epochs", "1"), "Train")
    assert "Replace it" not in controls(use(opened, ("Run folder", "runs/new"), ("Run folder", "runs/old")))
    refused(opened, "Train")
    assert use(opened, "Train as runs/old-2").run.path.name == "old-2"
    assert contents("runs/old") == before
    refused(opened, ("Run folder", "runs/old"), "Train")
    assert len(use(opened, "Replace it").run.history["loss"]) == 1


def test_a_stopped_comparison_is_offered_after_a_restart_and_finished(records):
    panel = use(wb.TrainingPanel(records, "runs/a", recipe=RECIPE, epochs=12), "Train", page("Compare"))
    control(panel, "Train it without augmentation").click()
    stop_once(panel, "runs/a-plain/epoch-002.keras")
    use(panel)
    before = contents("runs/a")

    again = use(wb.TrainingPanel())
    assert "runs/a-plain stopped after" in text_of(again)
    assert "noise" in text_of(use(again, "Resume"))
    assert wb.open_run("runs/a-plain").finished
    assert wb.open_run("runs/a-plain").recipe == RECIPE.for_evaluation()
    assert contents("runs/a") == before
    assert "Exported runs/a to" in text_of(use(again, "Export the model"))


def test_a_comparison_asks_before_it_replaces_another_run(records, run):
    shutil.copytree(run.path, "runs/a-plain")
    panel = use(wb.TrainingPanel(records, "runs/a", recipe=RECIPE, epochs=1), "Train", page("Compare"))
    assert "noise" in text_of(use(panel, ("Compare with an earlier run", "runs/a-plain")))
    assert "runs/a-plain already holds a run" in refused(panel, "Train it without augmentation")
    assert contents("runs/a-plain") == contents(run.path)
    use(panel, "Replace it")
    assert repeat(panel)["other"].history == wb.open_run("runs/a-plain").history


def test_a_cell_that_is_run_again_finds_its_training(records):
    first = wb.TrainingPanel(records, recipe=RECIPE, epochs=500)
    first.start()
    second = wb.TrainingPanel(records)
    assert control(wb.TrainingPanel(records, epochs=9), "Epochs").value == "9"
    stop_once(second, "runs/run/epoch-002.keras")
    assert "stopped after" in text_of(use(first))
    assert "stopped after" in text_of(use(second))
    assert "epochs=500" in second.code


def test_an_earlier_run_shows_its_mistakes_and_takes_more_epochs(records):
    recipe = wb.Recipe([aug.Resize(8), aug.Apply(np.square)])
    wb.train(records, "runs/old", recipe=recipe, epochs=1, seed=3, progress=False)
    panel = use(wb.TrainingPanel(records, custom=np.square), ("Earlier runs", "runs/old"))
    assert panel.evaluation.accuracy == pytest.approx(panel.run.accuracy)
    assert "wb.open_run('runs/old')" in panel.code
    worst = panel.evaluation.mistakes[0]
    plain = tiles_in(panel)[0]
    assert (plain.title, plain.note.split()[1]) == (worst.class_name, worst.predicted)
    assert f"{worst.predicted} ({worst.probability:.0%})" in plain.tip
    assert f"{panel.evaluation.accuracy:.0%} ± " in text_of(panel)
    assert tiles_in(use(panel, page("Heat maps")), 1)[0].note == f"labelled {worst.class_name}"
    assert "Recall" in text_of(use(panel, page("Confusion")))
    refused(panel, ("Epochs", "2"), "Train")
    assert len(use(panel, "Resume").run.history["loss"]) == 2


def test_the_workbench_is_one_flow_and_its_script_runs_twice_anywhere(flowers, capsys):
    shutil.copytree(flowers, "photos")
    bench = use(wb.Workbench(), ("From", "photos"), ("Size (pixels)", "16"), "Convert", row("Flip", "switch"))
    use(bench.browser, select(0, key="d"), "Write the dataset")
    use(bench, ("Epochs", "1"), "Train")
    assert bench.trainer.run.recipe == bench.augmenter.recipe
    assert aug.Flip() in bench.augmenter.recipe

    use(bench, "Review in Browse", "Review in Browse")
    assert bench.browser.shown.indices.tolist() == [mistake.index for mistake in bench.trainer.evaluation.mistakes]
    assert "later score too high" in refused(bench.browser, select(0, key="d"))
    use(bench.browser, row("All"))

    Path("labels.csv").write_text("mine")
    use(
        bench, "Export the model", page("Label photos"), ("Photos", "photos/roses"), ("Epochs", "7"), "Label the photos"
    )
    assert Path("labels.csv").read_text() == "mine"
    use(bench, "Replace it", "Save the script")
    assert Path("workbench_script.py").read_text() == bench.code
    for _ in range(2):
        again = repeat(bench)
        assert len(again["records"]) == 59
        assert again["run"].history == bench.trainer.run.history
        assert repr(bench.trainer.evaluation) in capsys.readouterr().out
    assert Path("again/labels.csv").read_text().count("\n") == 13
    assert Path("again/model.keras").exists()


def test_results_say_when_they_are_of_other_data(run, records):
    shutil.copytree(run.path, "runs/old")
    bench = use(wb.Workbench(records), ("Earlier runs", "runs/old"))
    assert "another dataset" not in text_of(bench.trainer)
    use(bench, ("Path", str(class_tree(Path("fresh").absolute(), daisy=2, roses=2))))
    assert "The results below are of runs/old" in text_of(bench.trainer)
    use(bench, ("Earlier runs", "runs/old"))
    assert "another dataset" in text_of(bench.trainer)
    assert "wb.train" not in bench.code
    assert bench.trainer.evaluation.count == repeat(bench)["evaluation"].count == 4


def test_the_code_has_the_device_and_the_held_out_mistakes_of_a_folder(flowers):
    panel = wb.TrainingPanel(flowers, "runs/a", recipe=wb.Recipe.light(16), epochs=1)
    use(panel, ("Device", "only the CPU"), ("XLA", "off"), "Train", page("Heat maps"))
    assert "devices='CPU:0', xla=False" in panel.code
    assert repeat(panel)["heat_maps"].indices.tolist() == panel.evaluation.worst.indices.tolist()


def test_the_warnings_and_notes_of_training_are_shown(monkeypatch):
    monkeypatch.setattr("workbench.training.train.say", lambda *_: warn("A warning."))
    class_tree("in/train", a=6, b=6)
    class_tree("in/val", a=2, b=2)  # the same images again
    text = text_of(use(wb.TrainingPanel("in", recipe=RECIPE, epochs=1), "Train"))
    assert "A warning." in text
    assert "Left out" in text


@pytest.mark.parametrize("name", ["served/", "served", "model.tflite"])
def test_an_export_asks_before_it_replaces(opened, name):
    make_tree(".", {"served/saved_model.pb": b"mine", "model.tflite": b"mine"})
    assert f"{name} exists" in text_of(use(opened, ("Model file", name), "Export the model"))
    assert "Replace it" not in controls(use(opened, ("Model file", "new")))


def test_an_opened_run_leaves_the_edited_recipe_and_lends_its_settings_to_no_other_model(records, run):
    shutil.copytree(run.path, "runs/old")
    bench = use(wb.Workbench(records), ("Add a step", "Hue"))
    edited = bench.augmenter.recipe
    trainer = use(bench, ("Earlier runs", "runs/old")).trainer
    assert bench.augmenter.recipe == edited
    assert trainer.recipe == run.recipe
    assert control(trainer, "Learning rate").value
    use(trainer, ("Epochs", "7"), ("Model", "pretrained model"))
    assert trainer._model.form.options == {"model": "pretrained", "epochs": 7}
    assert trainer.recipe == bench.augmenter.recipe
    assert aug.Hue() in trainer.recipe


def test_a_stopped_run_whose_records_were_written_again_is_not_offered(records, flowers):
    shutil.copytree(records.path, "mine")
    panel = wb.TrainingPanel("mine", "runs/a", recipe=RECIPE, epochs=99)
    panel.start()
    stop_once(panel, "runs/a/epoch-002.keras")
    use(panel)
    wb.convert(flowers, "mine", seed=5, overwrite=True, progress=False)
    assert "Resume" not in controls(use(wb.TrainingPanel("mine")))
    assert "mine has changed since runs/a began" in refused(wb.TrainingPanel(), "Resume")


def test_decisions_that_are_not_applied_stop_the_training(records):
    bench = use(wb.Workbench(records))
    use(bench.browser, select(0, 1, key="d"))
    assert "The Browse tab has 2 decisions" in refused(bench, "Train")
    use(bench, "Apply them first")
    assert len(bench.trainer._model.form.request().records) == 58
    use(bench.browser, select(2, key="d"))
    assert "The Browse tab has 1 decision" in refused(bench, ("Epochs", "1"), "Train")
    assert use(bench, "Train without them").trainer.run.finished


def test_an_earlier_run_with_imported_steps_opens_once_the_panel_has_them(records):
    import albumentations

    pipeline = albumentations.Compose([albumentations.Resize(8, 8), albumentations.HorizontalFlip()])
    use(wb.TrainingPanel(records, "runs/a", recipe=pipeline, epochs=1), "Train")
    assert "give it that code as “custom”" in refused(wb.TrainingPanel(records), ("Earlier runs", "runs/a"))
    assert use(wb.TrainingPanel(records, custom=pipeline), ("Earlier runs", "runs/a")).evaluation.count == 10
