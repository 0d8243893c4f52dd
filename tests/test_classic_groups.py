"""The classic folder script splits by groups, though its files store none."""

import pytest

import workbench as wb
from tests.helpers import encoded, make_tree, photo
from workbench import classic


def patients(count):
    names = [f"{label}/patient_{ord(label)}{n}/{shot}.jpg" for label in "ab" for n in range(count) for shot in range(7)]
    make_tree("in", {name: encoded(photo(number)) for number, name in enumerate(names)})


def test_a_patient_stays_in_one_file():
    patients(3)
    assert classic.convert_folders("in", "train", "eval", progress=False) == (28, 14)


def test_too_few_groups_are_refused_with_a_way_out():
    names = [f"{label}/patient_00{n}/{shot}.jpg" for n, label in enumerate("ab") for shot in range(5)]
    make_tree("in", {name: encoded(photo(number)) for number, name in enumerate(names)})
    with pytest.raises(wb.WorkbenchError, match=r"wb.open_dataset\(input, group_column=False\)"):
        classic.convert_folders("in", "train", "eval", progress=False)
    assert len(wb.convert(wb.open_dataset("in", group_column=False), "out").splits["validation"]) == 2
