"""Groups are found with default settings, and `group_column` overrules them for every kind of source."""

from pathlib import Path

import pytest

import workbench as wb
from tests.helpers import class_tree, encoded, make_tree, photo, write_records
from workbench.cli import main

COUNT = 40
LABELS = ["ill" if n < COUNT / 2 else "well" for n in range(COUNT)]
PATIENTS = [f"p{n // 4}" for n in range(COUNT)]
NO_GROUPS = [None] * COUNT


def table(**columns):
    make_tree("scans", [f"{n}.jpg" for n in range(COUNT)])
    columns = {"file": [f"{n}.jpg" for n in range(COUNT)], "label": LABELS, **columns}
    rows = [columns, *zip(*columns.values(), strict=True)]
    Path("scans/labels.csv").write_text("\n".join(",".join(map(str, row)) for row in rows))
    return "scans/labels.csv"


def table_folder(**columns):
    return Path(table(**columns)).parent


def foreign_records(**features):
    rows = [
        {"image": encoded(photo(n)), "label": n // 20, **{key: values[n] for key, values in features.items()}}
        for n in range(COUNT)
    ]
    return write_records("scans.tfrecord", rows)


def parquet(**columns):
    pyarrow = pytest.importorskip("pyarrow")
    images = [encoded(photo(n)) for n in range(COUNT)]
    contents = pyarrow.table({"image": images, "label": LABELS, **columns})
    pytest.importorskip("pyarrow.parquet").write_table(contents, "scans.parquet")
    return "scans.parquet"


def table_beside_class_folders(**columns):
    names = [f"{LABELS[n]}/{n:02}.jpg" for n in range(COUNT)]
    rows = [["file", *columns], *zip(names, *columns.values(), strict=True)]
    make_tree("scans", names).joinpath("metadata.csv").write_text("\n".join(",".join(map(str, row)) for row in rows))
    return "scans"


def subject_folders(form="patient_{:03}"):
    return make_tree("scans", [f"{LABELS[n]}/{form.format(n // 4 + 1)}/{n:02}.jpg" for n in range(COUNT)])


def groups(data):
    return data.table()["group"]


WITH_COLUMNS = [table, table_folder, table_beside_class_folders, foreign_records, parquet]


@pytest.mark.parametrize("make", WITH_COLUMNS)
def test_a_patient_column_is_the_group(make):
    data = wb.open_dataset(make(patient_id=PATIENTS))
    assert groups(data) == PATIENTS
    assert [example.group for example in data] == PATIENTS


@pytest.mark.parametrize("make", WITH_COLUMNS)
def test_conversion_stores_the_groups_and_keeps_each_in_one_split(make):
    splits = wb.convert(make(patient_id=PATIENTS), "out").splits
    assert sorted(groups(splits["train"]) + groups(splits["validation"])) == PATIENTS
    assert set(groups(splits["train"])).isdisjoint(groups(splits["validation"]))


@pytest.mark.parametrize(
    "title", ["PatientID", "Subject", "video", "lesion_id", "case", "plant_id", "StudyInstanceUID"]
)
def test_other_names_of_subjects_are_groups_too(title):
    assert groups(wb.open_dataset(table(**{title: PATIENTS}))) == PATIENTS


@pytest.mark.parametrize(
    "title, values",
    [
        ("age_group", ["0-20", "21-40", "41-60", "61-80"]),
        ("anatom_site", ["head", "arm", "leg", "torso"]),
        ("case", ["upper", "lower"]),
        ("batch_id", [1, 2, 3, 4]),
        ("camera_id", [1, 2]),
        ("patient_id", ["p1"]),
    ],
)
def test_a_property_is_no_group(title, values):
    assert groups(wb.open_dataset(table(**{title: values * (COUNT // len(values))}))) == NO_GROUPS


def test_a_column_that_repeats_the_class_is_no_group():
    assert groups(wb.open_dataset(table(person_id=[n // 20 for n in range(COUNT)]))) == NO_GROUPS


def test_a_missing_patient_is_in_no_group():
    data = wb.open_dataset(table(patient_id=["", "NA", "unknown", "-1", *PATIENTS[4:]]))
    assert groups(data) == [None] * 4 + PATIENTS[4:]


def test_of_nested_columns_the_coarsest_is_the_group():
    lesions = [f"l{n // 2}" for n in range(COUNT)]
    assert groups(wb.open_dataset(table(lesion_id=lesions, patient_id=PATIENTS))) == PATIENTS


def test_patients_come_before_the_site_that_saw_them():
    sites = [n // 4 % 2 for n in range(COUNT)]
    assert groups(wb.open_dataset(table(site_id=sites, patient_id=PATIENTS))) == PATIENTS


@pytest.mark.parametrize("make", WITH_COLUMNS)
def test_columns_that_cross_are_named_and_either_can_be_chosen(make):
    videos = [f"v{n % 5}" for n in range(COUNT)]
    path = make(patient_id=PATIENTS, video_id=videos)
    data = wb.open_dataset(path)
    assert any("'patient_id', 'video_id'" in guess for guess in data.guesses)
    assert groups(wb.open_dataset(path, group_column="video_id")) == videos
    assert groups(wb.open_dataset(data[4:], group_column="patient_id")) == PATIENTS[4:]


@pytest.mark.parametrize("make", WITH_COLUMNS)
@pytest.mark.parametrize("choice, expected", [("ward", PATIENTS[::-1]), (False, NO_GROUPS)])
def test_group_column_overrules_the_default_and_is_in_the_printed_code(make, choice, expected):
    data = wb.open_dataset(make(patient_id=PATIENTS, ward=PATIENTS[::-1]), group_column=choice)
    code = repr(wb.Augmented(data, wb.Recipe.light(16))).removeprefix("wb.Augmented(").partition(")")[0] + ")"
    assert groups(data) == expected
    assert groups(eval(code)) == expected


@pytest.mark.parametrize("make", WITH_COLUMNS)
@pytest.mark.parametrize("choice", ["patient", True])
def test_an_unknown_group_column_is_refused(make, choice):
    with pytest.raises(wb.WorkbenchError, match="group_column is"):
        wb.open_dataset(make(patient_id=PATIENTS), group_column=choice)


@pytest.mark.parametrize("opener", [wb.open_dataset, wb.ImageFolder])
@pytest.mark.parametrize("form", ["patient_{:03}", "Subject {:02}", "sub-{:02}", "S{:02}", "video{:02}"])
def test_folders_named_like_subjects_are_groups(opener, form):
    assert groups(opener(subject_folders(form))) == [form.format(n // 4 + 1) for n in range(COUNT)]


def test_a_patient_under_two_classes_is_one_group():
    names = [
        f"{label}/patient_{n}/study_1/1.jpg" for label, first in (("ill", 1), ("well", 3)) for n in range(first, 6)
    ]
    assert groups(wb.ImageFolder(make_tree("scans", names))).count("patient_3") == 2


def test_patients_under_every_class_bring_no_question():
    names = [f"{label}/sub-{n:02}/1.jpg" for label in ("ill", "well") for n in range(4)]
    assert groups(wb.open_dataset(make_tree("scans", names))) == [name.split("/")[1] for name in names]


@pytest.mark.parametrize("form", ["batch_{:02}", "2024-05-{:02}", "session{:02}", "n020856{:02}", "terrier {:02}"])
def test_other_folders_are_groups_only_on_request(form):
    folder = subject_folders(form)
    assert groups(wb.open_dataset(folder)) == NO_GROUPS
    assert groups(wb.open_dataset(folder, group_column="folder")) == [form.format(n // 4 + 1) for n in range(COUNT)]


def test_classes_that_are_people_are_no_groups():
    assert not any(groups(wb.open_dataset(class_tree("faces", person_1=3, person_2=3, person_3=3))))


def test_folder_is_refused_where_the_classes_hold_no_folders():
    with pytest.raises(wb.WorkbenchError, match="no folders inside its classes"):
        wb.open_dataset(class_tree("pets", cat=2, dog=2), group_column="folder")


def test_false_overrules_stored_groups():
    wb.convert(subject_folders(), "out")
    assert [example.group for example in wb.open_dataset("out", group_column=False)] == NO_GROUPS


def test_false_overrules_roboflow_names():
    folder = make_tree("pets", [f"{label}/a_jpg.rf.{n:032}.jpg" for label in ("cat", "dog") for n in range(2)])
    assert not any(groups(wb.open_dataset(folder, group_column=False)))


def test_in_a_list_group_column_applies_to_the_sources_that_have_it():
    sources = [table(ward=PATIENTS), class_tree("more", ill=1, well=1)]
    assert groups(wb.open_dataset(sources, group_column="ward")) == [*PATIENTS, None, None]


def test_patients_that_are_merged_by_class_name_are_groups():
    make_tree("scans", [f"patient_{n}/{label}/1.jpg" for n in range(3) for label in ("ill", "well")])
    data = wb.open_dataset([f"scans/patient_{n}" for n in range(3)])
    assert groups(data) == [f"patient_{n // 2}" for n in range(6)]


def test_groups_that_were_turned_off_stay_off_in_the_records():
    data = wb.ImageList(table(patient_id=PATIENTS), group_column=False, keep_columns=["patient_id"])
    wb.convert(data, "out")
    assert groups(wb.open_dataset("out")) == NO_GROUPS


def test_a_chosen_feature_is_stored_in_copied_records():
    data = wb.open_dataset(foreign_records(ward=PATIENTS), group_column="ward")
    assert groups(wb.convert(data, "out", layout="keep")) == PATIENTS


def test_a_mistyped_group_column_for_class_folders_is_named():
    with pytest.raises(wb.WorkbenchError, match="group_column is 'patient'.*It has 'folder'"):
        wb.open_dataset(subject_folders(), group_column="patient")


@pytest.mark.parametrize("value, is_grouped", [("folder", True), ("False", False)])
def test_the_shell_takes_group_column_for_a_folder(value, is_grouped):
    main(["convert", str(subject_folders()), "out", "--group-column", value])
    assert any(groups(wb.open_dataset("out"))) == is_grouped


def test_a_subject_in_the_file_names_is_a_group():
    names = [f"{kind}/patient_{patient}_{n}.jpg" for patient, kind in enumerate(["mild", "severe"] * 3) for n in (1, 2)]
    data = wb.open_dataset(make_tree("d", names))
    assert [example.group for example in data] == [example.filename.split("/")[1][:9] for example in data]


@pytest.mark.parametrize(
    "form, group",
    [
        ("BraTS_{:03}_slice_{}", "BraTS_{:03}"),
        ("scan{}_flair_slice{}", "scan{}"),
        ("IMG_{}_crop_{}", "IMG_{}"),
        ("TCGA-{}-tile-{}", "TCGA-{}"),
        ("IMG_{}_rot{}", "IMG_{}"),
        ("take {}.mp4_frame{}", "take {}.mp4"),
        ("walk{}_MOV-000{}_jpg", "walk{}_MOV"),
    ],
)
def test_the_parts_of_one_video_or_scan_are_a_group(form, group):
    folder = make_tree("d", [f"{LABELS[n]}/{form.format(n // 4, n % 4)}.jpg" for n in range(COUNT)])
    assert groups(wb.open_dataset(folder)) == [group.format(n // 4) for n in range(COUNT)]


@pytest.mark.parametrize(
    "form",
    [
        "{label}_patch_{n}",
        "frame_{n}",
        "axial_slice_{n}",
        "{n}_crop_0",
        "7_reptile_{n}",
        "T{kind}_slice_{n}",
        "subject{k}_{n}",
    ],
)
def test_a_class_or_a_plain_word_before_a_frame_is_no_group(form):
    names = [f"type{n % 2}/{form.format(label=f'type{n % 2}', n=n, k=n % 2, kind=n % 3)}.jpg" for n in range(COUNT)]
    assert groups(wb.open_dataset(make_tree("d", names))) == NO_GROUPS


def test_a_photo_is_in_the_group_of_its_flipped_copy():
    names = [f"{LABELS[n]}/IMG_{n // 2:02}{'_flipped' * (n % 2)}.jpg" for n in range(COUNT)]
    assert groups(wb.open_dataset(make_tree("d", names))) == [f"IMG_{n // 2:02}" for n in range(COUNT)]


def test_the_frames_of_videos_that_are_named_in_words_are_groups():
    people = ["ann", "bo", "cy", "di", "ed", "flo", "gus", "hal", "ivy", "jo"]
    names = [f"{LABELS[n]}/{people[n // 4]}_frame_{n % 4}.jpg" for n in range(COUNT)]
    assert groups(wb.open_dataset(make_tree("d", names))) == [people[n // 4] for n in range(COUNT)]


@pytest.mark.parametrize("first_test_frame, shared_count", [(0, 0), (2, 3)], ids=["counted again", "the same videos"])
def test_splits_share_a_video_only_if_their_file_names_differ(first_test_frame, shared_count):
    names = [
        f"{split}/{label}/video{video}_frame{first + frame}.jpg"
        for split, first in (("train", 0), ("test", first_test_frame))
        for label in ("fight", "walk")
        for video in range(3)
        for frame in range(2)
    ]
    splits = wb.open_dataset(make_tree("d", names)).splits
    assert len(set(groups(splits["train"]))) == 3
    assert len(set(groups(splits["train"])) & set(groups(splits["test"]))) == shared_count


def test_the_folders_around_the_classes_can_be_the_groups():
    folder = make_tree("d", [f"{1000 + n // 4}/{n % 2}/{n}.jpg" for n in range(COUNT)])
    data = wb.open_dataset(folder, format="subfolders", group_column="folder")
    assert groups(data) == [str(1000 + n // 4) for n in range(COUNT)]


def test_folders_of_bare_frames_are_groups():
    names = [f"{LABELS[n]}/take {n // 4}/frame_{n % 4}.jpg" for n in range(COUNT)]
    assert groups(wb.open_dataset(make_tree("d", names))) == [name.rpartition("/")[0] for name in names]


def test_bare_frames_in_split_and_class_folders_are_no_groups():
    names = [f"{split}/c{n % 5}/frame_{n}.jpg" for split in ("train", "val", "test") for n in range(10)]
    assert not any(groups(wb.open_dataset(make_tree("d", names))))
