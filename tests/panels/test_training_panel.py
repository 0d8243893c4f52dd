import shutil
import time
from pathlib import Path

import pytest
from ipywidgets.widgets.widget import _instances

import workbench as wb
from tests.helpers import class_tree
from tests.panels.driving import control, repeat, select, text_of, tiles_in, use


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
    assert len(_instances) == count and list(panel._state.histories) == ["runs/b"]


def stop_once(panel, path):
    while not Path(path).exists() and panel.error is None:
        time.sleep(0.01)
    panel.stop()


@pytest.mark.framework
def test_a_stopped_comparison_goes_on(records):
    panel = wb.TrainingPanel(records, "runs/a", recipe=wb.Recipe.light(8), epochs=8)
    control(panel, "Train with and without augmentation").click()
    stop_once(panel, "runs/a-plain/epoch-001.keras")
    stamps = {path: path.stat().st_mtime_ns for path in Path("runs/a").glob("*.keras")}
    assert "Did the augmentation help?" in text_of(use(panel, "Resume")) and wb.open_run("runs/a-plain").finished
    assert stamps and stamps == {path: path.stat().st_mtime_ns for path in stamps}


@pytest.mark.framework
def test_a_cell_that_is_run_again_finds_its_training_and_later_its_run(records):
    first = wb.TrainingPanel(records, recipe=wb.Recipe.light(8), epochs=500)
    first.start()
    second = wb.TrainingPanel(records)
    assert control(wb.TrainingPanel(records, epochs=9), "Epochs").value == "9"
    stop_once(second, "runs/run/run.json")
    assert "Stopped" in text_of(use(first)) and "Stopped" in text_of(use(second)) and "epochs=500" in second.code

    wb.train(records, "runs/old", recipe=wb.Recipe.light(8), epochs=1, seed=3, progress=False)
    third = use(wb.TrainingPanel(records), ("Open an earlier run", "runs/old"))
    assert third.evaluation.accuracy == pytest.approx(third.run.accuracy) and "wb.open_run('runs/old')" in third.code
    assert f"taken for {third.evaluation.mistakes[0].predicted}" in tiles_in(third)[0].caption
    assert len(use(third, ("Epochs", "2"), "Resume").run.history["loss"]) == 2


@pytest.mark.framework
def test_the_workbench_is_one_flow_and_its_script_runs_twice_anywhere(flowers, capsys):
    shutil.copytree(flowers, "photos")
    bench = use(wb.Workbench(), ("Source", "photos"), ("Size in pixels", "16"), "Convert")
    use(bench, ("Flip", True))
    use(bench.browser, select(0, key="d"), "Apply decisions")
    use(bench, ("Epochs", "1"), "Start")
    assert bench.trainer.run.recipe == bench.augmenter.recipe and bench.augmenter.recipe[1].enabled

    use(bench, "Review the mistakes", "Review the mistakes", ("Run folder", "runs/second"), "Start")
    assert bench.browser.shown.indices.tolist() == [mistake.index for mistake in bench.trainer.evaluation.mistakes]
    assert bench.trainer.run.history == wb.open_run("runs/run").history

    Path("labels.csv").write_text("mine")
    use(bench, "Export", ("New photos", "photos/roses"), "Label the photos", ("Epochs", "7"))
    assert Path("labels.csv").read_text() == "mine"
    use(bench, "Replace it", "Save the script")
    assert Path("workbench_script.py").read_text() == bench.code
    for _ in range(2):
        again = repeat(bench)
        assert len(again["records"]) == 59 and again["run"].history == bench.trainer.run.history
        assert repr(bench.trainer.evaluation) in capsys.readouterr().out
    assert Path("again/labels.csv").read_text().count("\n") == 13 and Path("again/model.keras").exists()


@pytest.mark.framework
def test_results_say_when_they_are_of_other_data_and_an_opened_run_is_never_replaced(records, flowers):
    history = wb.train(records, "runs/old", recipe=wb.Recipe.light(8), epochs=1, progress=False).history
    bench = use(wb.Workbench(records), ("Open an earlier run", "runs/old"))
    assert "another dataset" not in text_of(bench.trainer) and "All below" not in text_of(bench.trainer)
    use(bench, ("Records", str(flowers)))
    assert "All below is of runs/old" in text_of(bench.trainer)
    use(bench, ("Open an earlier run", "runs/old"))
    assert "another dataset" in text_of(bench.trainer) and "wb.train" not in bench.code
    assert repeat(bench)["run"].history == history


@pytest.mark.framework
def test_the_mistakes_get_heat_maps_and_the_way_back_to_the_cpu_is_a_tick(records):
    panel = wb.TrainingPanel(records, "runs/a", recipe=wb.Recipe.light(16), epochs=1)
    use(panel, ("Use only the CPU", True), ("Turn XLA off", True), "Start")
    assert "devices='CPU:0'" in panel.code and "xla=False" in panel.code
    plain, worst = tiles_in(panel)[0], panel.evaluation.mistakes[0]
    heated = tiles_in(use(panel, ("Heat maps", True)))[0]
    assert heated.caption.startswith(worst.predicted) and f"labelled {worst.class_name}" in heated.caption
    assert heated.png != plain.png
    assert repeat(panel)["heat_maps"].indices[0] == worst.index


@pytest.mark.framework
def test_the_code_for_heat_maps_takes_the_held_out_mistakes_of_a_folder(flowers):
    panel = wb.TrainingPanel(flowers, "runs/a", recipe=wb.Recipe.light(16), epochs=1)
    use(panel, "Start", ("Heat maps", True))
    assert repeat(panel)["heat_maps"].indices.tolist() == panel.evaluation.worst.indices.tolist()


@pytest.mark.framework
def test_an_earlier_run_is_scored_on_new_images_and_its_code_repeats_that(run):
    shutil.copytree(run.path, "runs/old")
    fresh = class_tree(Path("fresh").absolute(), daisy=2, roses=2)
    bench = use(wb.Workbench(fresh), ("Open an earlier run", "runs/old"))
    assert bench.trainer.evaluation.count == repeat(bench)["evaluation"].count == 4
