"""What the panels share."""

import gc
import inspect
import os
import subprocess
import sys
import threading
import weakref
from pathlib import Path

import ipywidgets as w
import numpy as np
import pytest

import workbench as wb
from tests.helpers import class_tree
from tests.panels.driving import WIDGETS, control, controls, grid_of, refused, row, text_of, use
from workbench import augment as aug
from workbench.errors import warn
from workbench.panels.base.jobs import LOCK, Cancelled, JobRunner
from workbench.panels.base.model import Model
from workbench.panels.base.settings import cleaned, parsed
from workbench.panels.train.charts import margin


def plain_runner(on_progress=None):
    return JobRunner(lambda action, *arguments: action(*arguments), print, on_progress)


def test_a_runner_does_only_the_newest_waiting_job_and_reports_seldom():
    done, reports, gate, started = [], [], threading.Event(), threading.Event()
    runner = plain_runner(reports.append)

    def first(progress):
        started.set()
        gate.wait()
        for count in range(5000):
            progress(count)
        return "first"

    runner.submit(first, done.append)
    started.wait()
    for name in ("second", "third"):
        runner.submit(lambda progress, name=name: name, done.append)
    gate.set()
    assert runner.wait(30)
    assert done == ["first", "third"]
    assert 0 < len(reports) < 1000


def test_a_cancelled_job_shows_no_result_unless_it_wrote_one():
    seen, runner = [], plain_runner()
    for writes in (False, True):
        runner.submit(lambda progress: runner.cancel() or "result", seen.append, on_failure=seen.append, writes=writes)
        assert runner.wait(30)
    assert isinstance(seen[0], Cancelled)
    assert seen[1:] == ["result"]


def test_the_models_need_no_widgets():
    imports = "; ".join(f"import workbench.panels.{name}.model" for name in ("convert", "browse", "augment", "train"))
    subprocess.run([sys.executable, "-c", f"import sys; sys.modules['ipywidgets'] = None; {imports}"], check=True)


def test_panels_hide_nothing_of_ipywidgets(records):
    use(wb.Workbench(records))
    for widget in list(WIDGETS.values()):
        if type(widget).__module__.startswith("workbench"):
            assert not [name for name in vars(widget) if inspect.isfunction(getattr(w.VBox, name, None))], type(widget)


def test_a_warning_is_shown_each_time_from_a_job_and_from_an_action():
    model = Model()
    for _ in range(2):
        model.act(warn, "From an action.")
        model.runner().submit(lambda progress: warn("From a job."), str)
        model.wait(30)
        assert [notice.text for notice in model.banners()] == ["From an action.", "From a job."]


@pytest.mark.parametrize(
    ("message", "shown"),
    [
        ("It is a guess. label_column= picks another.", "It is a guess. “Label column” picks another."),
        ("They are groups. group_column=False turns this off.", "They are groups. “Group by: none” turns this off."),
        ("It was read with label_column=1. Look.", "It was read with “Label column: 1”. Look."),
        (
            "It is bad. wb.convert(data, out, skip_bad=True) saves it.",
            "It is bad. “Convert” with “Skip corrupt files” saves it.",
        ),
        ("It moved. wb.extend keeps it. Look.", "It moved. Look."),
        ("Left out a.jpg. keep_columns= keeps them.", "Left out a.jpg."),
    ],
)
def test_messages_speak_of_controls_and_not_of_python(message, shown):
    model = Model()
    model.labels = {"label_column": "Label column", "group_column": "Group by"}
    assert model.without_python(message) == shown


@pytest.mark.parametrize("pasted", ['"{}"', "'{}'", " {} ", "\u202a{}\u202c", '\ufeff"{}" ', "“{}”", "{}\xa0", "~/{}"])
def test_a_pasted_path_is_cleaned(pasted, monkeypatch):
    monkeypatch.setenv("HOME", os.getcwd())
    class_tree("my photos", a=1)
    assert Path(cleaned(pasted.format("my photos"))).samefile("my photos")


def test_a_name_that_really_has_quotes_is_left_alone():
    os.mkdir("'a'")
    assert cleaned("'a'") == "'a'"


@pytest.mark.parametrize(
    ("typed", "value"), [("", None), (" 8 ", 8), ("20 x 30", (20, 30)), ("1e-3", 0.001), ("-1, 1", (-1, 1)), ("x", "x")]
)
def test_typed_text_becomes_a_value(typed, value):
    assert parsed(typed) == value


@pytest.mark.parametrize(("right", "count", "wilson"), [(8, 10, 0.227), (80, 100, 0.078), (50, 50, 0.036)])
def test_the_accuracys_margin_is_half_of_wilsons_interval(right, count, wilson):
    assert margin(right / count, count) == pytest.approx(wilson, abs=0.001)


def test_an_edited_recipe_gets_the_size_of_the_model_unless_its_size_was_edited(records, monkeypatch):
    monkeypatch.setattr("workbench.panels.augment.model.AugmentModel._draw", lambda self: None)

    def size_of(recipe):
        return recipe(np.zeros((64, 64, 3), np.float32), index=0).shape[:2]

    bench = use(wb.Workbench(records), ("Add a step", "Hue"), ("Recipe", "recipe: mild"), ("Model", "pretrained model"))
    assert bench.trainer.recipe is None
    assert size_of(use(bench, ("Recipe", "recipe: from Augment")).trainer.recipe) == (288, 288)
    assert aug.Hue() in bench.trainer.recipe
    use(bench.augmenter, row("RandomResizedCrop"), ("Size (pixels)", 32))
    assert size_of(use(bench, ("Model", "small model")).trainer.recipe) == (32, 32)


def test_a_source_can_be_browsed_to():
    class_tree("photos/pets", cats=1)
    panel = use(wb.ConverterPanel(), "Browse…", row("photos/"), row("pets/"), "Use this folder")
    assert "wb.open_dataset('photos/pets')" in panel.code


@pytest.mark.parametrize(
    ("label", "name", "button"),
    [("Recipe file", "recipe.json", "Save recipe"), ("Script", "mine.py", "Save the script")],
)
def test_a_file_is_replaced_only_under_the_name_that_was_asked_about(records, label, name, button):
    Path(name).write_text("mine")
    bench = use(wb.Workbench(records), (label, name), button)
    assert f"{name} exists" in text_of(bench)
    assert "Replace it" not in controls(use(bench, (label, "other")))
    assert Path(name).read_text() == "mine"
    use(bench, (label, name), button, "Replace it")
    assert Path(name).read_text() != "mine"


def test_only_the_latest_panel_of_a_kind_keeps_its_images(records):
    first = use(wb.AugmentPanel(records, wb.Recipe.light(16)))
    images = first.shown.images.copy()
    preview = weakref.ref(first.shown)
    use(wb.AugmentPanel(records, wb.Recipe.light(16)))
    gc.collect()
    assert preview() is None
    assert not grid_of(first).delivery
    assert (first.shown.images == images).all()


def test_a_closed_panel_leaves_no_widgets(records):
    before = len(WIDGETS)
    use(wb.Workbench(records)).close()
    assert len(WIDGETS) == before


def test_a_closed_panel_is_collected_without_waiting_for_the_other_panels(records):
    panel = use(wb.BrowserPanel(records))
    panel.close()
    collector = threading.Thread(target=panel.__del__)
    with LOCK:
        collector.start()
        collector.join(30)
        assert not collector.is_alive()


def test_on_colab_a_job_is_drawn_when_the_page_polls(flowers, monkeypatch):
    monkeypatch.setattr("workbench.panels.base.panel._IS_COLAB", True)
    panel = use(wb.ConverterPanel(flowers))
    assert control(panel, "Convert").disabled
    panel._grid.receive({"type": "poll"})
    assert not control(panel, "Convert").disabled


def test_an_error_is_raised_by_wait_and_cleared_by_the_next_action(flowers):
    panel = wb.ConverterPanel("nowhere")
    assert "There is no file or folder nowhere" in refused(panel)
    assert use(panel, ("From", f' "{flowers}" ')).error is None
