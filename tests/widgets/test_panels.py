"""The panels, driven through their widgets. tests/end_to_end drives them in a browser."""

import inspect
import io
import os
import shutil
import threading
import time
from dataclasses import dataclass
from pathlib import Path

import ipywidgets as w
import numpy as np
import pytest
from ipywidgets.widgets.widget import _instances
from PIL import Image

import workbench as wb
from tests.helpers import class_tree, contents, make_tree, photo, shards, write_records
from workbench import augment as aug
from workbench import samples
from workbench.conversion.settings import Settings
from workbench.widgets.lane import Lane


def everything_in(widget):
    yield widget
    for child in getattr(widget, "children", ()):
        if child.layout.display != "none":
            yield from everything_in(child)


def control(panel, label):
    return next(
        one
        for one in everything_in(panel)
        if label in (getattr(one, "description", None), getattr(one, "tooltip", None))
    )


def use(panel, *steps):
    """Click a button by its label, or set a (label, value), and wait after each."""
    panel.wait(120)
    for step in steps:
        if isinstance(step, str):
            assert not control(panel, step).disabled, step
            control(panel, step).click()
        else:
            (control(panel, step[0]) if isinstance(step[0], str) else step[0]).value = step[1]
        panel.wait(120)
    return panel


def text_of(panel):
    return " ".join(one.value for one in everything_in(panel) if isinstance(one, w.HTML))


def images_in(panel):
    return [
        np.atleast_3d(Image.open(io.BytesIO(one.value))) for one in everything_in(panel) if isinstance(one, w.Image)
    ]


def repeat(panel):
    """Run a panel's code in a new folder, and give its variables."""
    variables, code, home = {}, panel.code, Path.cwd()
    os.mkdir("again")
    for decisions in home.glob("*.decisions.json"):
        shutil.copy(decisions, "again")
    os.chdir("again")
    exec(code, variables)
    os.chdir(home)
    return variables


def test_a_lane_does_the_newest_job_and_reports_its_last_state():
    done, reports, gate, started = [], [], threading.Event(), threading.Event()
    lane = Lane(lambda action: action(), reports.append)

    def first(progress):
        started.set()
        gate.wait()
        for count in range(5000):
            progress(count)
        return "first"

    lane.submit(first, done.append)
    started.wait()
    for name in ("second", "third"):
        lane.submit(lambda _, name=name: name, done.append)
    gate.set()
    assert lane.wait(30) and done == ["first", "third"]
    assert reports[-1] == 4999 and len(reports) < 1000


def test_panels_display_and_hide_nothing_of_ipywidgets(records):
    for panel in (wb.Workbench(), wb.AugmentPanel(records)):
        assert "application/vnd.jupyter.widget-view+json" in use(panel)._repr_mimebundle_()
    for widget in list(_instances.values()):
        if type(widget).__module__.startswith("workbench"):
            assert not [name for name in vars(widget) if inspect.isfunction(getattr(w.VBox, name, None))], type(widget)


def test_the_converter_converts_and_its_code_repeats_it(flowers):
    panel = use(wb.ConverterPanel(), ("Source", str(flowers)))
    assert "60 images in 5 classes" in text_of(panel) and len(images_in(panel)) == 12
    use(panel, ("Training %", 50), ("Size in pixels", "20 x 30"), ("Encoding", "raw"))
    use(panel, "Convert")
    size = sum(path.stat().st_size for path in shards("records"))
    assert f"Expect about {size / 1000:.1f} kB: 30 train, 30 validation" in text_of(panel)
    assert panel.records[0].image.shape == (20, 30, 3)
    repeat(panel)
    assert contents("again/records") == contents("records")


def test_the_converter_shows_problems_and_errors_as_text():
    make_tree(class_tree("in", **{"<img src=x>": 2}), {"a/<script>.jpg": b""})
    panel = use(wb.ConverterPanel("in"))
    assert "a/&lt;script&gt;.jpg" in text_of(panel)
    with pytest.raises(wb.WorkbenchError, match="corrupt file"):
        use(panel, "Convert")
    assert panel.error and "with the box “Skip corrupt files”" in text_of(panel)
    control(panel, "Skip corrupt files").value = True
    assert len(use(panel, "Convert").records) == 2 and panel.error is None
    assert "<script>" not in text_of(panel) and "<img src=x>" not in text_of(panel)


def test_a_source_can_be_browsed_to():
    class_tree("photos/pets", cats=1)
    panel = use(wb.ConverterPanel(), ("Browse", True))
    for folder in ("photos/", "pets/"):
        panel._picker._entries.label = folder
    assert "wb.open_dataset('photos/pets')" in use(panel, "Use this folder").code


def test_thumbnails_follow_how_a_binary_is_read():
    pictures = [photo(n, 16, 24) for n in range(6)]
    make_tree(".", {"a.bin": b"".join(b"\1" + p.transpose(2, 0, 1).tobytes() for p in pictures)})
    panel = use(wb.ConverterPanel("a.bin"))
    np.testing.assert_array_equal(images_in(panel), pictures)
    use(panel, ("Height × width × channels", "24x16x3"), ("Colours in", False))
    np.testing.assert_array_equal(images_in(panel)[0], pictures[0].transpose(2, 0, 1).reshape(24, 16, 3))


def test_cancel_publishes_nothing(flowers, monkeypatch):
    panel = use(wb.ConverterPanel(flowers))
    monkeypatch.setattr(
        "workbench.conversion.settings.Settings.plan",
        lambda *given, plan=Settings.plan: (panel.stop(), plan(*given))[1],
    )
    assert "Cancelled" in text_of(use(panel, "Convert")) and not Path("records").exists()


def test_the_browser_pages_filters_and_jumps(records):
    panel = use(wb.BrowserPanel(records.path), "Next")
    assert records[16].filename in text_of(panel) and records[0].filename not in text_of(panel)
    use(panel, ("Split", "train"), ("Class", "roses"), ("File name has", "_00"))
    expected = [e.index for e in records[:50] if e.filename.startswith("roses/roses_00")]
    assert len(images_in(panel)) == len(expected) and repeat(panel)["shown"].indices.tolist() == expected
    use(panel, ("Go to record", "59"))
    assert control(panel, "Page").value == 4 and "image/class/label" in text_of(panel)


def test_decisions_survive_a_restart_and_make_a_new_dataset():
    samples.faulty_flowers("faulty")
    panel = use(wb.BrowserPanel("faulty"), "Audit", ("Finding", "label-conflict"))
    first, second = panel.shown
    use(
        panel,
        "Select image 1",
        (panel._review.new_class, "tulips"),
        "Relabel as",
        "Select image 2",
        "Drop",
        "Select image 1",
        "Drop",
        "Undo",
    )
    again = use(wb.BrowserPanel("faulty"), ("Go to record", str(second.index)))
    assert "dropped" in text_of(again) and "2 decisions" in text_of(again)
    use(again, "Apply decisions")
    clean = {example.filename: example.class_name for example in wb.open_records("faulty-clean")}
    assert clean[first.filename] == "tulips" and second.filename not in clean


def test_a_guess_is_overruled_in_the_browser():
    panel = use(wb.BrowserPanel(write_records("raw", [{"image": photo(0, 32, 32).tobytes()}])))
    assert "is a guess" in text_of(panel)
    use(panel, ("Height × width × channels", "16 x 64 x 3"), ("Colours in", False))
    assert images_in(panel)[0].shape == (16, 64, 3) and "is a guess" not in text_of(panel)
    assert "<td" in text_of(use(wb.BrowserPanel(write_records("table", [{"mass": 1.5}]))))


@pytest.mark.framework
def test_the_lab_edits_a_recipe_and_shows_its_tensors(records):
    panel = use(wb.AugmentPanel(records, wb.Recipe.classic(48)))
    assert "Brightness (step 3) has no effect" in text_of(panel) and " ms" in text_of(panel)
    use(panel, (panel._add, "Clip"))
    assert "has no effect" not in text_of(panel) and panel.recipe.evaluation is not None
    use(
        panel,
        "Remove Standardize",
        "Raise Contrast",
        ("Flip", False),
        ("delta (of the range)", 0.5),
        "Re-roll",
        "Save recipe",
        "Save grid",
    )
    expected = wb.Recipe(
        [aug.RandomCrop(48), aug.Flip(enabled=False), aug.Contrast(0.2, 1.8), aug.Brightness(0.5), aug.Clip()]
    )
    assert panel.recipe == expected == wb.Recipe.load("recipe.json") and Path("grid.png").exists()
    images = next(iter(wb.train_batches(records, expected, batch_size=16, seed=1)))[0].numpy()
    np.testing.assert_array_equal(repeat(panel)["shown"].images, images)
    assert np.abs(np.array(images_in(panel)) - 255 * images).max() <= 0.501
    assert use(panel, "Train with this recipe")._trainer.recipe == expected


@pytest.mark.slow
def test_an_own_step_gets_its_controls(records):
    @dataclass(frozen=True)
    class Levels(aug.Step):
        count: int = 4
        upwards: bool = False

        def apply(self, image, params):
            return (np.ceil if self.upwards else np.floor)(image * self.count) / self.count

    panel = wb.AugmentPanel(records, wb.Recipe.resize_only(16), custom=[Levels])
    use(panel, (panel._add, "Levels"), ("count", 2), ("upwards", True))
    assert set(np.unique(panel.shown.images)) <= {0, 0.5, 1} and panel.recipe[1] == Levels(2, True)


@pytest.mark.slow
def test_every_preset_view_and_step_draws_and_leaves_no_widgets_behind(records):
    panel = use(wb.AugmentPanel(records, wb.Recipe.light(16)))

    def tour():
        for options, menu in ((panel._preset.options[1:], panel._preset), (panel._add.options[1:], panel._add)):
            for option in options:
                menu.value = option
                assert panel.error is None, option
        for _, view in panel._view.options:
            use(panel, ("View", view))
        return len(_instances)

    assert tour() == tour()
    before = len(_instances)
    use(wb.Workbench()).close()
    assert len(_instances) - before < 10


@pytest.mark.framework
def test_training_stops_resumes_and_its_code_repeats_it(records):
    panel = wb.TrainingPanel(records, "runs/a", recipe=wb.Recipe.light(16), epochs=8)
    control(panel, "Start").click()
    panel.start()  # a second start is ignored
    while not Path("runs/a/epoch-001.keras").exists() and panel.error is None:
        time.sleep(0.01)
    control(panel, "Stop").click()
    assert "Stopped after" in text_of(use(panel)) and not panel.run.finished
    use(panel, "Resume")
    assert "images a second on the" in text_of(panel) and "The bottleneck is" in text_of(panel)
    again = repeat(panel)
    assert again["run"].history == panel.run.history and again["evaluation"].accuracy == panel.evaluation.accuracy
    with pytest.raises(wb.WorkbenchError, match="already holds a run"):
        use(panel, "Start")


@pytest.mark.framework
def test_one_click_compares_with_and_without_augmentation(records):
    panel = use(
        wb.TrainingPanel(records, "runs/a", recipe=wb.Recipe.light(8), epochs=1), "Train with and without augmentation"
    )
    assert "Did the augmentation help?" in text_of(panel) and "noise" in text_of(panel)
    assert wb.open_run("runs/a-plain").recipe == wb.Recipe.light(8).for_evaluation()
    count = len(_instances)
    use(panel, ("Run folder", "runs/b"), "Start")
    assert len(_instances) == count and len(panel._overlay.options) == 3


@pytest.mark.framework
def test_the_workbench_goes_from_a_folder_to_a_model_and_leaves_a_script(flowers):
    bench = use(wb.Workbench(), ("Source", str(flowers)), ("Size in pixels", "16"), "Convert")
    use(
        bench,
        "Select image 1",
        "Drop",
        "Apply decisions",
        ("Flip", False),
        "Train with this recipe",
        ("Epochs", "1"),
        "Start",
    )
    assert bench._tabs.selected_index == 3 and not bench.trainer.run.recipe[1].enabled
    use(
        bench,
        "Export",
        ("New photos", str(flowers / "roses")),
        "Label the photos",
        "Review the mistakes",
        "Save the script",
    )
    assert bench.browser.shown.indices.tolist() == [mistake.index for mistake in bench.trainer.evaluation.mistakes]
    assert Path("workbench_script.py").read_text() == bench.code

    again = repeat(bench)
    assert len(again["records"]) == 59 and again["run"].history == bench.trainer.run.history
    assert (
        Path("again/labels.csv").read_bytes() == Path("labels.csv").read_bytes() and Path("again/model.keras").exists()
    )
