"""Each replacement in a panel is confirmed, for that name."""

import shutil
import threading
from pathlib import Path

import pytest

import workbench as wb
from tests.helpers import contents, make_tree
from tests.panels.driving import control, everything_in, select, text_of, use


def offers_to_replace(panel):
    return any(getattr(widget, "description", "") == "Replace it" for widget in everything_in(panel))


def field_with(panel, text):
    return next(widget for widget in everything_in(panel) if getattr(widget, "value", None) == text)


@pytest.fixture
def other(records):
    """A dataset that nobody asked to replace."""
    shutil.copytree(records.path, "other")
    return contents("other")


def test_the_browsers_tick_does_not_follow_a_new_name(records, other):
    panel = use(wb.BrowserPanel(records), select(0, key="d"), ("Replace an older dataset", True))
    with pytest.raises(wb.WorkbenchError, match="already holds a dataset"):
        use(panel, ("New dataset", "other"), "Apply decisions")
    assert contents("other") == other
    use(panel, ("Replace an older dataset", True), "Apply decisions")
    assert len(wb.open_records("other")) == len(records) - 1


def test_the_converters_tick_does_not_follow_a_new_name(flowers, other):
    panel = use(wb.ConverterPanel(flowers), ("Size in pixels", "8"), ("Replace an older dataset", True))
    with pytest.raises(wb.WorkbenchError, match="already holds a dataset"):
        use(panel, ("Write to", "other"), "Convert")
    assert contents("other") == other


def test_the_trainers_tick_does_not_follow_a_new_name(records):
    panel = use(wb.TrainingPanel(records), ("Replace an older run", True), ("Run folder", "runs/other"))
    assert not control(panel, "Replace an older run").value


def test_a_refused_start_does_not_tick_replace_for_a_name_typed_meanwhile(records, monkeypatch):
    renamed = threading.Event()

    def refuse(request, progress):
        renamed.wait(30)
        raise wb.WorkbenchError("Refused.")

    monkeypatch.setattr("workbench.panels.train.training_state.TrainRequest.perform", refuse)
    panel = use(wb.TrainingPanel(records), ("Replace an older run", True))
    panel.start()
    control(panel, "Run folder").value = "runs/other"
    renamed.set()
    with pytest.raises(wb.WorkbenchError, match="Refused"):
        panel.wait(30)
    assert not control(panel, "Replace an older run").value


@pytest.mark.parametrize(("name", "button"), [("recipe.json", "Save recipe"), ("grid.png", "Save grid")])
def test_the_augmenter_replaces_a_file_only_under_the_name_that_it_asked_about(records, name, button):
    Path(name).write_text("mine")
    panel = use(wb.AugmentPanel(records, wb.Recipe.light(8)), button)
    assert offers_to_replace(panel)
    field = field_with(panel, name)
    assert not offers_to_replace(use(panel, (field, f"new-{name}")))
    assert Path(name).read_text() == "mine"
    use(panel, (field, name), button, "Replace it")
    assert Path(name).read_bytes() != b"mine"


def test_the_script_is_replaced_only_under_the_name_that_was_asked_about():
    Path("workbench_script.py").write_text("mine")
    bench = use(wb.Workbench(), "Save the script")
    assert offers_to_replace(bench)
    assert not offers_to_replace(use(bench, ("Script", "new.py")))
    assert Path("workbench_script.py").read_text() == "mine"


@pytest.fixture
def opened(records, run):
    """A training panel on a copy of a finished run."""
    shutil.copytree(run.path, "runs/old")
    return use(wb.TrainingPanel(records), ("Open an earlier run", "runs/old"))


@pytest.mark.framework
@pytest.mark.parametrize(
    ("label", "name", "file", "button"),
    [
        ("Model file", "served/", "served/saved_model.pb", "Export"),
        ("Model file", "served", "served/saved_model.pb", "Export"),
        ("Model file", "model.tflite", "model.tflite", "Export"),
        ("Labels file", "mine.csv", "mine.csv", "Label the photos"),
    ],
)
def test_a_result_is_replaced_only_under_the_name_that_was_asked_about(opened, flowers, label, name, file, button):
    make_tree(".", {file: b"mine"})
    use(opened, ("New photos", str(flowers)), (label, name), button)
    assert f"{name} exists" in text_of(opened)
    assert not offers_to_replace(use(opened, (label, "new")))
    assert Path(file).read_bytes() == b"mine"


@pytest.mark.framework
def test_a_comparison_asks_before_it_replaces_its_second_run(records, run):
    shutil.copytree(run.path, "runs/a-plain")
    before = contents("runs/a-plain")
    panel = wb.TrainingPanel(records, "runs/a", recipe=wb.Recipe.light(8), epochs=1)
    use(panel, ("Replace an older run", True), "Train with and without augmentation")
    assert "runs/a-plain exists" in text_of(panel)
    assert contents("runs/a-plain") == before
    use(panel, "Replace it")
    assert wb.open_run("runs/a-plain").settings["epochs"] == 1
