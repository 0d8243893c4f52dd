"""What the panels share, and the converter."""

import inspect
import threading
from pathlib import Path

import ipywidgets as w
import numpy as np
import pytest
from ipywidgets.widgets.widget import _instances

import workbench as wb
from tests.helpers import class_tree, contents, make_tree, photo, shards
from tests.panels.driving import control, images_in, repeat, text_of, use
from workbench.conversion.plan import plan_records
from workbench.panels.base.controller import Cancelled, JobRunner


def test_a_runner_does_the_newest_job_and_reports_its_last_state():
    done, reports, gate, started = [], [], threading.Event(), threading.Event()
    runner = JobRunner(lambda action: action(), reports.append)

    def first(progress):
        started.set()
        gate.wait()
        for count in range(5000):
            progress(count)
        return "first"

    runner.submit(first, done.append)
    started.wait()
    for name in ("second", "third"):
        runner.submit(lambda _, name=name: name, done.append)
    gate.set()
    assert runner.wait(30) and done == ["first", "third"]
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
        "workbench.conversion.convert.plan_records",
        lambda *arguments: (panel.stop(), plan_records(*arguments))[1],
    )
    assert "Cancelled" in text_of(use(panel, "Convert")) and not Path("records").exists()


def test_a_cancelled_job_shows_no_result_unless_it_wrote_one():
    seen, runner = [], JobRunner(lambda action: action())
    for writes in (False, True):
        runner.submit(lambda _: runner.cancel() or "result", seen.append, on_failure=seen.append, writes=writes)
        assert runner.wait(30)
    assert isinstance(seen[0], Cancelled) and seen[1:] == ["result"]


def test_a_new_source_forgets_the_old_scan_and_result(flowers):
    panel = use(wb.ConverterPanel(flowers), "Convert")
    with pytest.raises(wb.WorkbenchError):
        use(panel, ("Source", "nowhere"))
    assert not images_in(panel) and not any(words in text_of(panel) for words in ("decodes", "Written", "Expect"))


def test_records_are_split_as_the_sliders_say_even_at_their_first_values(flowers):
    halves = wb.convert(flowers, Path("halves").absolute(), train_size=0.5, progress=False)
    panel = use(wb.ConverterPanel(halves, "kept"), "Convert")
    assert control(panel, "Training %").disabled and len(panel.records.splits["train"]) == 30
    use(panel, ("Split anew", True), ("Write to", "anew"), "Convert")
    assert len(panel.records.splits["train"]) == len(repeat(panel)["records"].splits["train"]) == 50


def test_the_code_is_what_ran_and_replace_holds_once(flowers):
    panel = use(wb.ConverterPanel(flowers), "Convert", ("Replace an older dataset", True), "Convert")
    use(panel, ("Size in pixels", "8"))
    assert "# records = wb.convert(source, 'records', size=8)" in panel.code
    assert repeat(panel)["records"][0].image.shape == panel.records[0].image.shape != (8, 8, 3)
    with pytest.raises(wb.WorkbenchError):
        use(panel, "Convert")
    assert "Written" not in text_of(panel)


@pytest.mark.parametrize(("label", "typed"), [("Shards", "0"), ("Seed", "x"), ("Size in pixels", "0")])
def test_errors_name_the_control(flowers, label, typed):
    panel = wb.ConverterPanel(flowers)
    with pytest.raises(wb.WorkbenchError):
        use(panel, (label, typed))
    assert f"“{label}” is " in text_of(panel)
