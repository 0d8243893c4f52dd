import re
import shutil
from pathlib import Path

import numpy as np
import pytest

import workbench as wb
from tests.formats.layouts import ASK
from tests.helpers import class_tree, contents, encoded, make_tree, photo, shards
from tests.panels.driving import (
    control,
    controls,
    html_of,
    images_in,
    refused,
    repeat,
    row,
    rows_in,
    select,
    text_of,
    tiles_in,
    use,
)
from workbench.conversion.plan import plan_records


def test_it_converts_as_forecast_and_its_code_repeats_it(flowers):
    panel = use(wb.ConverterPanel(), ("From", str(flowers)))
    use(panel, ("Training share", "0.5"), ("Size (pixels)", "20 x 30"), ("Encoding", "raw"), "Convert")
    size = sum(path.stat().st_size for path in shards("records"))
    assert f"30 train, 30 validation · {size / 1000:.1f} kB" in text_of(panel)
    assert panel.records[0].image.shape == (20, 30, 3)
    repeat(panel)
    assert contents("again/records") == contents("records")


def test_the_first_images_show_every_class():
    panel = use(wb.ConverterPanel(class_tree("in", a=20, b=1, c=2)))
    assert [tile.title for tile in tiles_in(panel)[:6]] == list("abcaca")
    assert rows_in(panel)["a"] == "20"
    assert [tile.title for tile in tiles_in(use(panel, row("c")))] == ["c", "c"]


def test_corrupt_files_are_named_as_text_and_skipped_on_request():
    make_tree(class_tree("in", **{"<img src=x>": 2}), {"a/<script>.jpg": b""})
    panel = use(wb.ConverterPanel("in"), "Details")
    assert "1 file cannot be read, such as a/<script>.jpg" in text_of(panel)
    assert "corrupt file" in refused(panel, "Convert")
    assert "<script>" not in html_of(panel)
    assert "<img src=x>" not in html_of(panel)
    assert len(use(panel, "Skip the corrupt files").records) == 2
    assert "leaves out 1 corrupt file" in text_of(panel)


def test_the_forecast_does_not_count_corrupt_files_and_a_folder_is_read_again():
    make_tree(class_tree("in", a=5, b=5), {"a/bad.jpg": b"", "b/bad.jpg": b""})
    panel = use(wb.ConverterPanel("in"))
    assert "8 train, 2 validation" in text_of(panel)
    for path in Path("in").glob("*/bad.jpg"):
        path.unlink()
    assert rows_in(use(panel, "Look again"))["All"] == "10"
    assert "cannot be read" not in text_of(panel)


def test_thumbnails_follow_how_a_binary_is_read():
    images = [photo(n, 16, 24) for n in range(6)]
    make_tree(".", {"a.bin": b"".join(b"\1" + image.transpose(2, 0, 1).tobytes() for image in images)})
    panel = use(wb.ConverterPanel("a.bin"))
    np.testing.assert_array_equal(images_in(panel), images)
    use(panel, ("Height × width × channels", "24x16x3"), ("Colors are in", "rows"))
    np.testing.assert_array_equal(images_in(panel)[0], images[0].transpose(2, 0, 1).reshape(24, 16, 3))


def test_cancel_publishes_nothing(flowers, monkeypatch):
    panel = use(wb.ConverterPanel(flowers))
    monkeypatch.setattr(
        "workbench.conversion.convert.plan_records", lambda *arguments: (panel.stop(), plan_records(*arguments))[1]
    )
    assert "Cancelled" in text_of(use(panel, "Convert"))
    assert not Path("records").exists()


def test_a_new_source_forgets_the_old_one(flowers):
    text = refused(use(wb.ConverterPanel(flowers), "Convert"), ("From", "nowhere"))
    assert not re.search("Wrote|train", text)


def test_records_keep_their_splits_until_a_share_is_typed(flowers):
    three = wb.convert(flowers, Path("three").absolute(), train_size=0.5, test_size=0.25, progress=False)
    panel = use(wb.ConverterPanel(three, "kept"), "Convert")
    assert len(panel.records.splits["train"]) == 30
    use(panel, ("Training share", "0.8"), ("To", "anew"), "Convert")
    assert len(panel.records.splits["train"]) == len(repeat(panel)["records"].splits["train"]) == 35
    assert len(panel.records.splits["test"]) == 15


def test_the_code_is_what_ran(flowers):
    panel = use(wb.ConverterPanel(flowers), "Convert", ("Size (pixels)", "8"), ("Fit", "pad"))
    assert "# records = wb.convert(source, 'records', size=8, fit='pad')" in panel.code
    assert repeat(panel)["records"][0].image.shape == panel.records[0].image.shape


def test_a_dataset_is_replaced_only_under_the_name_that_was_asked_about(flowers, records):
    shutil.copytree(records.path, "records")
    panel = use(wb.ConverterPanel(flowers, "records"), ("Size (pixels)", "8"))
    assert "already holds a dataset" in refused(panel, "Convert")
    assert "Replace it" not in controls(use(panel, ("To", "other"), ("To", "records")))
    refused(panel, "Convert")
    assert contents("records") == contents(records.path)
    assert use(panel, "Replace it").records[0].image.shape == (8, 8, 3)
    refused(panel, "Convert")


@pytest.mark.parametrize(("label", "typed"), [("Shards", "0"), ("Seed", "x"), ("Size (pixels)", "0")])
def test_a_wrong_value_is_named_by_its_control_and_stops_the_conversion(flowers, label, typed):
    panel = wb.ConverterPanel(flowers)
    assert f"“{label}” is " in refused(panel, (label, typed))
    assert f"“{label}” is " in refused(panel, "Convert")


@pytest.fixture
def visits():
    """Class folders with a folder for each person, whose names do not look like groups."""
    people = {"a": ["ann", "bob", "cy", "di"], "b": ["ed", "flo", "gus", "hal"]}
    names = [f"{label}/{person}/{shot}.jpg" for label in people for person in people[label] for shot in range(3)]
    make_tree("in", {name: encoded(photo(number)) for number, name in enumerate(names)})
    return "in"


def people_in(data):
    return {example.filename.split("/")[1] for example in data}


def test_a_folder_is_split_by_the_groups_that_are_chosen(visits, tmp_path):
    panel = use(wb.ConverterPanel(tmp_path / visits), ("Group by", "folder"), ("Training share", ".5"), "Convert")
    splits = panel.records.splits
    assert not people_in(splits["train"]) & people_in(splits["validation"])
    repeat(panel)
    assert contents("again/records") == contents("records")


def test_apply_in_the_browser_writes_with_the_settings_of_the_converter(visits):
    bench = use(wb.Workbench(visits))
    use(bench.converter, ("Group by", "folder"), ("Training share", ".5"), ("Size (pixels)", "8"))
    use(use(bench).browser, select(0, key="d"), "Write the dataset")
    clean = wb.open_records("in-clean")
    assert len(clean) == 23
    assert clean[0].image.shape == (8, 8, 3)
    assert len(people_in(clean.splits["validation"])) == 4
    assert not people_in(clean.splits["train"]) & people_in(clean.splits["validation"])


def test_a_selection_stays_when_its_groups_are_chosen(visits):
    panel = use(wb.ConverterPanel(wb.open_dataset(visits)[:18]), ("Group by", "folder"), "Convert")
    assert len(panel.records) == 18


def test_a_refusal_to_split_names_the_control_that_settles_it():
    names = [f"{label}/patient_001/{shot}.jpg" for label in "ab" for shot in range(5)]
    make_tree("in", {name: encoded(photo(number)) for number, name in enumerate(names)})
    panel = wb.ConverterPanel("in")
    assert "“Group by: none”" in refused(panel, ("Group by", "folder"))
    assert len(use(panel, ("Group by", "none"), "Convert").records.splits["validation"]) == 2


def test_a_column_is_picked_from_a_list():
    table = "file,label,size\n" + "".join(f"{n}.png,{'ab'[n % 2]},{'SML'[n % 3]}\n" for n in range(6))
    make_tree("in", {"labels.csv": table.encode(), **{f"{n}.png": encoded(photo(n)) for n in range(6)}})
    panel = use(wb.ConverterPanel("in"))
    assert control(panel, "Label column").options == ("auto", "file", "label", "size")
    assert use(panel, ("Label column", "size"), "Convert").records.class_names == ["L", "M", "S"]


def test_a_question_shows_what_each_choice_gives():
    panel = wb.ConverterPanel(make_tree("d", ASK["two tables"].files))
    assert "3 classes: blue (4), green (4), red (4)" in refused(panel)
    use(panel, "The labels in 'labels.csv'", "Convert")
    assert panel.records.class_counts == {"blue": 4, "green": 4, "red": 4}
    assert "ignore=['old.csv']" in panel.code


def test_the_choices_of_a_question_show_the_same_images():
    panel = wb.ConverterPanel(make_tree("d", ASK["a table against the folders"].files))
    refused(panel)
    by_folders, by_table = ([example.filename for example in data] for data in panel._model.previews.values())
    assert by_folders == by_table


@pytest.mark.slow
def test_every_question_has_its_buttons_and_speaks_no_python():
    for number, case in enumerate(ASK.values()):
        panel = wb.ConverterPanel(make_tree(str(number), case.files) / case.path)
        text = refused(panel)
        assert {choice.label for choice in panel.error.choices} <= controls(panel).keys()
        assert not re.search(r"wb\.| [a-z_]+=", text)
        panel.close()


def test_the_forecast_counts_images_that_have_no_class():
    make_tree("loose", [f"{number}.jpg" for number in range(5)])
    panel = wb.ConverterPanel("loose")
    assert "open their folder in the browser" in refused(panel)
    assert "4 train, 1 validation" in text_of(use(panel, "Read as images with no labels"))


def test_the_workbench_converts_with_what_was_decided_on_the_source_and_on_its_resized_records(flowers):
    bench = use(wb.Workbench(flowers))
    first = bench.browser.shown[0].filename
    use(bench.browser, select(0, key="d"))
    assert "also applies 1 decision" in text_of(bench.converter)
    use(bench, ("Size (pixels)", "24"), "Convert")
    second = bench.browser.shown[0].filename
    use(bench.browser, select(0, key="d"))
    refused(bench, ("Size (pixels)", "16"), "Convert")
    names = {example.filename for example in use(bench, "Replace it").converter.records}
    assert {example.filename for example in wb.open_dataset(flowers)} - names == {first, second}
    assert len(repeat(bench.converter)["records"]) == 58
    assert len(use(bench, "Do not apply them", ("To", "all"), "Convert").converter.records) == 60


def test_decisions_on_another_dataset_with_the_same_file_names_are_not_applied():
    bench = use(wb.Workbench(class_tree("first", a=3, b=3)))
    use(bench.browser, select(0, key="d"))
    assert len(use(bench, ("From", str(class_tree("second", a=3, b=3))), "Convert").converter.records) == 6


def test_decisions_that_have_no_match_in_the_source_stop_the_conversion():
    nameless = wb.Arrays([photo(number) for number in range(10)], ["a", "b"] * 5)
    bench = use(wb.Workbench(nameless), ("Size (pixels)", "8"), "Convert")
    use(bench.browser, select(0, key="d"))
    assert "no match for 1 decision" in refused(bench, ("To", "second"), "Convert")
    assert not Path("second").exists()
    assert len(use(bench, "Convert without those").converter.records) == 10
