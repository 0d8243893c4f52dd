"""Which names of columns, folders and files are taken for subjects, whose images must stay in one split."""

import numpy as np
import pytest

import workbench as wb
from tests.formats.test_default_groups import COUNT, LABELS, NO_GROUPS, PATIENTS, foreign_records, groups, table
from tests.helpers import encoded, make_tree, photo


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


def test_a_running_number_in_a_file_name_is_no_group():
    assert groups(tree("patient_{}")) == NO_GROUPS


def test_a_file_name_that_begins_with_its_class_is_no_group():
    names = [f"{label}/{label}_{n // 3}_{n}.jpg" for label in ("mouse", "person") for n in range(6)]
    assert not any(groups(wb.open_dataset(make_tree("things", names))))


def coded(form, codes=24):
    """Name three files for each code, and put each code into one of two classes."""
    return [form.format(label=("ill", "well")[code % 2], code=code, n=n) for code in range(codes) for n in range(3)]


@pytest.mark.parametrize(
    ("form", "start"),
    [
        ("{label}/OAS1_{code:04}_MR1_mpr-1_10{n}.jpg", "OAS1_{code:04}"),
        ("{label}/SOB_B_A-14-225{code}AB-40-00{n}.png", "SOB_B_A-14-225{code}AB"),
        ("{label}/C{code}P61ThinF_IMG_20150918_144104_cell_{n}.png", "C{code}P61ThinF"),
        ("{label}/P2001{code:02}_{n}.png", "P2001{code:02}"),
        ("{label}/{code:05}_{n:05}.png", "{code:05}"),
        ("{label}/{label} {code} ({n}).jpg", "{label} {code}"),
    ],
)
def test_a_code_that_many_names_start_with_is_a_group(form, start):
    data = wb.open_dataset(make_tree("scans", coded(form)))
    assert {example.filename: example.group for example in data} == dict(zip(coded(form), coded(start), strict=True))
    records = wb.convert(data, "out")
    training, validation = (set(groups(part)) for part in records.splits.values())
    assert training.isdisjoint(validation)


@pytest.mark.parametrize(
    "names",
    [
        coded("{label}/K{code}_{n}.jpg", 4),
        coded("{label}/IMG_201905{code:02}_12000{n}.jpg"),
        coded("{label}/2019-05-{code:02} 10.0{n}.jpg"),
        coded("{label}/{code}{n}_f52e8_n.jpg"),
        coded("class{code}/n0144{code}_{n}.jpg"),
        [f"{label}/{n}_100.jpg" for label in ("cat", "dog") for n in range(24)],
        [f"{n}_{label}.jpg" for label in ("cat", "dog") for n in range(24)],
        coded("cat/{code}{n}_f52e8_n.jpg", 8) + [f"dog/dog1 ({n}).jpg" for n in range(60)],
    ],
    ids=["few", "days", "dates", "unique", "classes", "counter", "counter and class", "one"],
)
def test_other_starts_of_names_are_no_groups(names):
    assert not any(groups(wb.open_dataset(make_tree("scans", names))))


def test_a_counter_is_not_taken_for_a_numbered_class():
    names = [f"{code % 2}/K{code}_{n}.jpg" for code in range(20) for n in range(2)]
    assert len(set(groups(wb.open_dataset(make_tree("scans", names))))) == 20


def test_the_one_start_of_a_whole_class_is_no_group():
    names = coded("{label}/K{code}_{n}.jpg") + [f"rare/rare1 ({n}).jpg" for n in range(10)]
    records = wb.convert(make_tree("scans", names), "out")
    assert records.splits["validation"].class_counts["rare"] == 2


def test_file_names_as_bytes_are_no_labels():
    names = [f"patient{n // 4}_café{n}.jpg".encode() for n in range(COUNT)]
    np.savez("scans.npz", images=[photo(n) for n in range(COUNT)], filenames=names)
    data = wb.open_dataset("scans.npz")
    assert data.class_names == []
    assert groups(data) == [f"patient{n // 4}" for n in range(COUNT)]


def test_a_column_of_ids_comes_before_the_starts_of_names():
    names = coded("{label}/K{code}_{n}.jpg")
    rows = [f"{name},{index // 12}" for index, name in enumerate(names)]
    make_tree("scans", names).joinpath("sites.csv").write_text("\n".join(["file,site_id", *rows]))
    assert set(groups(wb.open_dataset("scans"))) == set("012345")


def test_a_new_image_with_a_known_code_joins_its_split():
    old = wb.convert(make_tree("scans", coded("{label}/K{code}_{n}.jpg")), "old")
    held_out = old.splits["validation"][0]
    name = f"{held_out.class_name}/{held_out.group}_9.jpg"
    new = make_tree("new", {name: encoded(photo(999))})
    extended = wb.extend(old, new, "extended")
    assert name in [example.filename for example in extended.splits["validation"]]


@pytest.mark.parametrize("key", ["filenames", "image_names", "names", "paths"])
def test_file_names_beside_arrays_give_groups_and_no_classes(key):
    names = [f"patient{n // 4}_{n}.jpg" for n in range(COUNT)]
    np.savez("scans.npz", x=[photo(n) for n in range(COUNT)], y=np.arange(COUNT) // 20, **{key: names})
    data = wb.open_dataset("scans.npz")
    assert data.class_names == ["0", "1"]
    assert groups(data) == [f"patient{n // 4}" for n in range(COUNT)]
