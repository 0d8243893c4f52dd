"""The Workbench's script repeats what ran, and never replaces a run with another model."""

import shutil

import pytest

import workbench as wb
from tests.helpers import class_tree, contents
from tests.panels.driving import refused, repeat, text_of, use

pytestmark = pytest.mark.framework

RECIPE = wb.Recipe.light(8)


@pytest.fixture(scope="module")
def stopped_run(records, tmp_path_factory):
    """A run with settings of its own, stopped after the first of two epochs."""

    def stop(progress):
        if progress.detail.get("history", {}).get("loss"):
            raise KeyboardInterrupt

    out = tmp_path_factory.mktemp("stopped") / "run"
    with pytest.raises(KeyboardInterrupt):
        wb.train(records, out, recipe=RECIPE, epochs=2, batch_size=25, learning_rate=0.01, seed=3, progress=stop)
    return out


@pytest.fixture
def restarted(records, stopped_run):
    """A new Workbench beside the stopped run."""
    shutil.copytree(stopped_run, "runs/old")
    return use(wb.Workbench(records))


def test_resume_opens_the_runs_own_data(stopped_run, records):
    panel = use(wb.TrainingPanel(class_tree("other", a=5, b=5), stopped_run.with_name("copy")))
    shutil.copytree(stopped_run, stopped_run.with_name("copy"))
    use(panel, ("Run folder", "runs/other"), ("Run folder", str(stopped_run.with_name("copy"))), "Resume")
    assert panel.run.finished
    assert f"wb.open_records({str(records.path)!r})" in panel.code


def test_the_script_of_a_resumed_run_trains_the_same_model_elsewhere(restarted):
    assert "runs/old stopped after 1 of 2 epochs" in text_of(restarted)
    use(restarted, ("Seed", "7"), "Resume")
    run = restarted.trainer.run
    again = repeat(restarted)["run"]
    assert again.settings == run.settings
    assert again.recipe == RECIPE
    assert again.history == run.history


def test_the_script_keeps_a_run_that_was_resumed_with_more_epochs(restarted):
    use(restarted, ("Run folder", "runs/old"), ("Recipe", "recipe: mild"), ("Epochs", "3"), "Resume")
    history = restarted.trainer.run.history
    exec(restarted.code, {})
    assert wb.open_run("runs/old").history == history


def test_the_script_does_not_replace_a_run_that_was_never_confirmed(restarted):
    before = contents("runs/old")
    assert "already holds a run" in refused(restarted.trainer, ("Run folder", "runs/old"), ("Epochs", "1"), "Train")
    with pytest.raises(wb.WorkbenchError, match="train into another folder"):
        exec(restarted.code, {})
    assert contents("runs/old") == before


def test_the_script_converts_as_the_run_was_trained_though_the_name_was_written_again(flowers):
    bench = use(wb.Workbench(flowers), ("Size (pixels)", "8"), "Convert", ("Epochs", "1"), "Train")
    refused(bench.converter, ("Size (pixels)", "12"), "Convert")
    use(bench.converter, "Replace it")
    assert repeat(use(bench))["run"].history == bench.trainer.run.history


def test_the_script_keeps_a_run_whose_dataset_is_gone(flowers):
    wb.convert(flowers, "small", size=8, progress=False)
    bench = use(wb.Workbench("small"), ("Epochs", "1"), "Train")
    before = contents("runs/run")
    refused(bench.converter, ("From", str(flowers)), ("To", "small"), "Convert")
    use(bench.converter, "Replace it")
    with pytest.raises(wb.WorkbenchError, match="other data"):
        exec(use(bench).code, {})
    assert contents("runs/run") == before
