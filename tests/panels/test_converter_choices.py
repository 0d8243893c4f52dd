"""The converter's controls for groups and for the fit."""

import pytest

import workbench as wb
from tests.formats.layouts import ASK
from tests.helpers import contents, encoded, make_tree, photo
from tests.panels.driving import control, repeat, text_of, use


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
    panel = use(wb.ConverterPanel(tmp_path / visits), ("Group by", "folder"), ("Training %", 50), "Convert")
    splits = panel.records.splits
    assert not people_in(splits["train"]) & people_in(splits["validation"])
    repeat(panel)
    assert contents("again/records") == contents("records")


def test_groups_of_records_are_turned_off(visits):
    wb.convert(wb.open_dataset(visits, group_column="folder"), "grouped", progress=False)
    panel = use(wb.ConverterPanel("grouped"), ("Split anew", True), ("Group by", "none"))
    assert "group_column=False" in panel.code
    assert control(panel, "Split anew").value


def test_a_selection_stays_when_its_groups_are_chosen(visits):
    panel = use(wb.ConverterPanel(wb.open_dataset(visits)[:18]), ("Group by", "folder"), "Convert")
    assert len(panel.records) == 18


def test_the_code_has_a_fit_only_if_one_was_chosen(flowers):
    panel = use(wb.ConverterPanel(flowers), ("Size in pixels", "8"))
    assert "fit=" not in panel.code
    assert "fit='pad'" in use(panel, ("Fit", "pad")).code


def test_a_refusal_to_split_names_the_control_that_settles_it():
    names = [f"{label}/patient_001/{shot}.jpg" for label in "ab" for shot in range(5)]
    make_tree("in", {name: encoded(photo(number)) for number, name in enumerate(names)})
    panel = wb.ConverterPanel("in")
    with pytest.raises(wb.WorkbenchError, match="1 group"):
        use(panel, ("Group by", "folder"))
    assert "“none” beside “Group by”" in text_of(panel)
    assert len(use(panel, ("Group by", "none"), "Convert").records.splits["validation"]) == 2


def test_images_with_boxes_are_padded_unless_a_crop_is_chosen():
    table = "file,class,xmin,ymin,xmax,ymax\n0.png,bee,0,0,4,4\n1.png,ant,0,0,4,4\n"
    make_tree("in", {"boxes.csv": table.encode(), **{f"{n}.png": encoded(photo(n, 16, 64)) for n in range(2)}})
    panel = use(wb.ConverterPanel("in"), ("Size in pixels", "16"), "Convert")
    assert all(example.boxes for example in panel.records)
    assert "fit='crop'" in use(panel, ("Fit", "crop")).code


def test_splitting_records_anew_keeps_their_test_split(flowers):
    records = wb.convert(flowers, "three", train_size=0.5, test_size=0.25, progress=False)
    panel = use(wb.ConverterPanel(records), ("Split anew", True), ("Seed", "1"), "Convert")
    before, after = ({example.filename for example in data.splits["test"]} for data in (records, panel.records))
    assert after == before


def test_a_question_shows_its_choices_as_buttons():
    panel = wb.ConverterPanel(make_tree("d", ASK["two tables"].files))
    with pytest.raises(wb.WorkbenchError, match="disagree"):
        panel.wait()
    assert "wb.open_dataset" not in text_of(panel)
    use(panel, "The labels in 'labels.csv'", "Convert")
    assert panel.records.class_counts == {"blue": 4, "green": 4, "red": 4}
    assert "ignore=['old.csv']" in panel.code
