"""Which names of columns, folders and files are taken for subjects, whose images must stay in one split."""

import pytest

import workbench as wb
from tests.formats.test_default_groups import COUNT, LABELS, NO_GROUPS, PATIENTS, foreign_records, groups, table
from tests.helpers import make_tree


def tree(form, numbers=range(1, 11)):
    names = [f"{LABELS[n]}/{form.format(numbers[n // 4 % len(numbers)])}{n:02}.jpg" for n in range(COUNT)]
    return wb.ImageFolder(make_tree("scans", names))


@pytest.mark.parametrize(
    "title",
    [
        *(f"patient_{word}" for word in ("key", "hash", "idx", "index", "barcode", "token")),
        *("subject_index", "subj", "ptid", "video_file", "video_path"),
    ],
)
def test_a_subject_with_any_further_word_is_a_group(title):
    assert groups(wb.open_dataset(table(**{title: PATIENTS}))) == PATIENTS


@pytest.mark.parametrize(
    ("title", "values"),
    [
        ("patient_age", [31, 47, 58, 60]),
        ("patient_sex", ["f", "m"]),
        ("patient_smoker", ["yes", "no", "formerly", "no"]),
        ("patient_glucose", [4.5, 5.25, 6.1, 7.3]),
        ("video_frame", [1, 2, 3, 4]),
    ],
)
def test_an_attribute_of_a_subject_is_no_group(title, values):
    assert groups(wb.open_dataset(table(**{title: values * (COUNT // len(values))}))) == NO_GROUPS


@pytest.mark.parametrize("form", ["P{}", "P1{:02}", "s{}", "{:03}_patient", "ID_{:03}", "mouse_{}"])
def test_numbered_folders_of_subjects_are_groups(form):
    assert set(groups(tree(f"{form}/"))) == {form.format(number) for number in range(1, 11)}


def test_lettered_folders_of_subjects_are_groups():
    assert set(groups(tree("participant_{}/", "ABCDE"))) == {f"participant_{letter}" for letter in "ABCDE"}


def test_two_folders_with_a_bare_letter_are_no_groups():
    assert groups(tree("s{}/", [1, 2])) == NO_GROUPS


def test_file_names_that_begin_with_a_subject_are_groups():
    data = tree("patient_{}_")
    assert sorted(groups(data)) == sorted(f"patient_{n // 4 + 1}" for n in range(COUNT))
    assert any("file names" in guess for guess in data.guesses)


@pytest.mark.parametrize("group_column", [None, "file name"])
def test_file_names_in_records_are_groups_too(group_column):
    path = foreign_records(filename=[f"patient{n // 4}_{n}.jpg" for n in range(COUNT)])
    records = wb.open_records(path, group_column=group_column)
    assert [example.group for example in records] == [f"patient{n // 4}" for n in range(COUNT)]


@pytest.mark.parametrize("form", ["p{}_", "s_{}_", "patient_{}"])
def test_a_bare_letter_or_a_running_number_in_a_file_name_is_no_group(form):
    assert groups(tree(form)) == NO_GROUPS


def test_a_file_name_that_begins_with_its_class_is_no_group():
    names = [f"{label}/{label}_{n // 2}_{n}.jpg" for label in ("mouse", "person") for n in range(6)]
    assert not any(groups(wb.open_dataset(make_tree("things", names))))
