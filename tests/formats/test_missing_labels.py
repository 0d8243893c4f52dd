"""A spreadsheet's marks for a missing value are no classes."""

import pytest

import workbench as wb
from tests.helpers import make_tree


def dataset(header, cells):
    make_tree("d", [f"a{n}.jpg" for n in range(len(cells))])
    rows = [f"file,{header}", *(f"a{n}.jpg,{cell}" for n, cell in enumerate(cells))]
    return make_tree("d", {"labels.csv": "\n".join(rows).encode(), "classes.txt": b"cat\ndog"})


@pytest.mark.parametrize("mark", ["#N/A", "#DIV/0!", "#NAME?", "#WERT!", "Err:502", "NA", "nan", "NULL"])
def test_a_mark_among_numbers_is_no_label_and_the_names_are_kept(mark):
    data = wb.open_dataset(dataset("label", [0, 1, mark, 0, 1]))
    assert data.class_counts == {"cat": 2, "dog": 2}
    assert any(mark in guess for guess in data.guesses)


def test_a_failed_formula_among_words_is_no_label():
    data = wb.ImageList(dataset("label", ["cat", "#REF!", "dog"]) / "labels.csv")
    assert data.table()["class_name"] == ["cat", None, "dog"]


@pytest.mark.parametrize("name", ["NA", "#1", "#ff0000", "#happy"])
def test_a_class_among_words_may_look_like_a_mark(name):
    assert name in wb.open_dataset(dataset("label", ["EU", name, "AS"])).class_names


def test_a_mark_in_one_of_two_columns_of_the_same_classes_brings_no_question():
    data = wb.open_dataset(dataset("class_id,class", ["0,ant", "#N/A,bee", "1,bee", "0,ant"]))
    assert data.class_counts == {"ant": 2, "bee": 2}
