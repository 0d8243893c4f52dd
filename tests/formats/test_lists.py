"""Several globs or paths as one source, also as a shell hands them over."""

import json
from contextlib import chdir
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import workbench as wb
from tests.formats.layouts import FLAT, KIND_ARRAY, KINDS, OPEN, STACK, coco, images, table
from tests.formats.test_sources import shards
from tests.helpers import class_tree, encoded, make_tree, photo, write_records


def chosen(source, label):
    """Convert, and take the choice with these words in its label."""
    with pytest.raises(wb.WorkbenchError) as question:
        wb.convert(source, "out")
    [options] = (choice.options for choice in question.value.choices if label in choice.label)
    return wb.open_dataset(source, **options)


@pytest.fixture
def two_datasets():
    class_tree("pets", cat=2, dog=2)
    class_tree("more", dog=1, owl=3)


def test_globs_over_two_datasets_are_merged_by_class(two_datasets):
    assert wb.convert(["pets/*/*.jpg", "more/*/*.jpg"], "out").class_counts == {"cat": 2, "dog": 3, "owl": 3}


def test_one_class_from_each_of_two_datasets_is_a_question(two_datasets):
    assert chosen(["pets/cat/*.jpg", "more/owl/*.jpg"], "is a class").class_counts == {"cat": 2, "owl": 3}


def test_a_dataset_between_two_globs_does_not_part_them(two_datasets):
    data = wb.open_dataset(["pets/cat/*", wb.open_dataset("more"), "pets/dog/*"])
    assert data.class_counts == {"cat": 2, "dog": 3, "owl": 3}


def test_a_glob_may_go_up(two_datasets):
    with chdir("pets/cat"):
        assert wb.open_dataset(["*.jpg", "../dog/*.jpg"]).class_counts == {"cat": 2, "dog": 2}


@pytest.mark.parametrize("name", ["Kaggle", "split lists", "a table of patients", "masks beside class folders", "VOC"])
def test_all_that_is_in_a_folder_is_that_folder(name):
    folder = make_tree("d", OPEN[name].files)
    assert wb.open_dataset(sorted(folder.iterdir())).table() == wb.open_dataset(folder).table()


def test_all_files_of_converted_records_are_those_records(two_datasets):
    wb.convert("pets", "out")
    assert wb.open_dataset(sorted(Path("out").iterdir())).class_counts == {"cat": 2, "dog": 2}


@pytest.mark.parametrize("source", [["d/ill", "d/well"], ["d/ill/*/*.jpg", "d/well/*/*.jpg"], "d/[iw]*"])
def test_the_patients_in_listed_class_folders_are_no_classes(source):
    make_tree("d", [f"{('ill', 'well')[n % 2]}/patient_{n}/{copy}.jpg" for n in range(6) for copy in range(2)])
    data = wb.open_dataset(source)
    assert data.class_counts == {"ill": 6, "well": 6}
    assert len({example.group for example in data}) == 6


def test_listed_class_folders_keep_the_splits_inside_them():
    folder = make_tree("d", OPEN["splits inside classes"].files)
    assert chosen(sorted(folder.iterdir()), "is a class").table() == wb.open_dataset(folder).table()


@pytest.mark.parametrize("pattern", ["test*", "records/test-00000-of-00001"])
def test_ignore_drops_some_of_the_shards_that_a_glob_matches(pattern):
    assert len(wb.open_dataset(shards("records") / "t*", ignore=pattern)) == 8


def test_an_ignore_that_drops_no_shard_is_refused():
    with pytest.raises(wb.WorkbenchError, match="Leave out ignore"):
        wb.open_dataset(shards("records") / "t*", ignore="val*")


def test_images_beside_their_own_table_are_not_read_twice():
    make_tree("d", OPEN["JSON Lines"].files)
    with pytest.raises(wb.WorkbenchError, match="read twice. Give only d/metadata.jsonl"):
        wb.open_dataset(["d/images/*", "d/metadata.jsonl"])


def test_a_question_does_not_print_a_long_list():
    with pytest.raises(wb.WorkbenchError, match=r"open_dataset\(sources, format='folders'\)"):
        wb.convert(sorted(make_tree("d", images("{kind}/x{n}.jpg")).glob("*/*")), "out")


@pytest.mark.parametrize("code", ["patient_{}", "K4{:02}"])
def test_a_source_with_one_image_of_each_patient_joins_their_groups(code):
    starts = [f"{('ill', 'well')[n % 2]}/{code.format(n)}" for n in range(20)]
    make_tree("first", [f"{start}_{copy}.jpg" for start in starts for copy in range(2)])
    make_tree("second", {f"{start}_9.jpg": encoded(photo(100 + n)) for n, start in enumerate(starts)})
    splits = wb.convert(["first", "second"], "out").splits
    train, validation = ({example.filename[:-6] for example in part} for part in splits.values())
    assert train.isdisjoint(validation)


@pytest.mark.parametrize("word", ["person", "subject"])
def test_two_sets_of_faces_keep_their_people_as_classes(word):
    make_tree(".", [f"{('old', 'new')[n % 2]}/{word}_{n}/{copy}.jpg" for n in range(6) for copy in range(2)])
    assert len(wb.open_dataset(["old", "new"]).class_names) == 6


def examples(count, start=0, label="label"):
    return [{"image": encoded(photo(start + n)), label: n % 2} for n in range(count)]


def test_records_that_differ_in_a_year_may_differ_in_their_features():
    write_records("d/data2023.tfrecord", examples(4))
    write_records("d/data2024.tfrecord", examples(6, 4, "target"))
    assert wb.convert(sorted(Path("d").iterdir()), "out").class_counts == {"0": 5, "1": 5}


@pytest.mark.parametrize("source", ["d/*/*.tfrecord", ["d/train/a.tfrecord", "d/test/a.tfrecord"]])
def test_records_in_folders_of_splits_keep_their_test_split(source):
    write_records("d/train/a.tfrecord", examples(10))
    write_records("d/test/a.tfrecord", examples(4, 10))
    assert len(wb.convert(source, "out").splits["test"]) == 4


def test_all_files_of_a_folder_of_annotations_are_opened_one_by_one():
    make_tree(
        "d", FLAT | coco("notes/train.json", "x{n}.jpg", range(9)) | coco("notes/val.json", "x{n}.jpg", range(9, 12))
    )
    splits = wb.open_dataset(sorted(Path("d/notes").iterdir())).splits
    assert {name: len(part) for name, part in splits.items()} == {"train": 9, "validation": 3}


@pytest.mark.parametrize("source", ["*.npy", ["x_train.npy", "y_train.npy"]])
def test_an_array_and_its_labels_are_read_once(source):
    np.save("x_train.npy", STACK)
    np.save("y_train.npy", KIND_ARRAY)
    assert wb.open_dataset(source).class_counts == dict.fromkeys(KINDS, 4)


def test_a_list_of_frames_is_merged():
    frame = pd.DataFrame({"file": list(FLAT), "label": KINDS * 4})
    data = wb.open_dataset([frame[:6], frame[6:]], root=make_tree("d", FLAT))
    assert data.class_counts == dict.fromkeys(KINDS, 4)


def test_a_folder_of_splits_beside_a_dataset_is_not_offered_as_a_class(two_datasets):
    make_tree("fox", ["train/1.jpg", "val/2.jpg"])
    with pytest.raises(wb.WorkbenchError) as question:
        wb.convert(["pets", "fox"], "out")
    assert "is a class" not in str(question.value)


def test_record_files_of_one_name_are_each_compared():
    for start, (folder, key) in enumerate((("a", "target"), ("b", "label"), ("c", "label"))):
        write_records(f"d/{folder}/x.tfrecord", examples(4, 4 * start, key))
    with pytest.raises(wb.WorkbenchError, match="where other files have"):
        wb.convert("d/*/x.tfrecord", "out")


def test_a_test_split_that_the_new_groups_cannot_fill_is_refused():
    make_tree(".", videos("d/train", range(12)) + videos("d/val", range(12, 16)) + videos("new", range(16, 18)))
    with pytest.raises(wb.WorkbenchError, match="no group is left for the test split"):
        wb.convert(["d", "new"], "out", train_size=0.6, test_size=0.2)


def test_a_class_folder_beside_a_dataset_can_be_a_class(two_datasets):
    Path("more/owl/LICENSE").write_text("MIT")
    with pytest.raises(wb.WorkbenchError, match=r"open_dataset\('more/owl', format='folders'\)"):
        wb.convert(["pets", "more/owl"], "out")
    data = wb.open_dataset(["pets", wb.open_dataset("more/owl", format="folders")])
    assert data.class_counts == {"cat": 2, "dog": 2, "owl": 3}


def test_ignore_holds_for_later_sources_too():
    for name in ("site_a", "site_old", "more"):
        class_tree(name, cat=1, dog=1, cat_old=1)
    assert wb.open_dataset(["site_*", "more"], ignore="*_old").class_counts == {"cat": 2, "dog": 2}


def videos(folder, numbers):
    return [f"{folder}/{('ill', 'well')[n % 2]}/video{n}_frame{frame}.jpg" for n in numbers for frame in range(2)]


def test_listed_splits_that_each_count_from_the_start_share_no_video():
    make_tree("d", videos("train", range(12)) + videos("test", range(4)))
    assert len(wb.convert(["d/train", "d/test"], "out").splits["test"]) == 8


def test_a_few_new_groups_can_be_merged_with_ready_made_splits():
    make_tree(".", videos("d/train", range(12)) + videos("d/test", range(12, 16)) + videos("new", range(16, 18)))
    splits = wb.convert(["d", "new"], "out").splits
    assert {name: len(part) for name, part in splits.items()} == {"train": 28, "test": 8}


def test_codes_that_only_two_sources_together_repeat_are_groups():
    make_tree(".", [f"{part}/{('ill', 'well')[n % 2]}/K{n:04}_{part}.jpg" for part in "ab" for n in range(20)])
    assert len(set(wb.convert(["a", "b"], "out").table()["group"])) == 20


def test_listed_sites_with_patients_and_their_own_tables_are_merged():
    for site, numbers in (("north", range(6)), ("south", range(6, 12))):
        labels = table("labels.csv", "file,label", "x{n}.jpg,{kind}", numbers)
        make_tree(site, images("patient_{n}/x{n}.jpg", numbers) | labels)
    assert wb.open_dataset(["north", "south"]).class_counts == dict.fromkeys(KINDS, 4)


def test_a_file_that_two_globs_match_is_read_once():
    write_records("first.tfrecord", examples(4))
    write_records("second.tfrecord", examples(6, 4))
    assert len(wb.open_dataset(["f*", "*.tfrecord"])) == 10


@pytest.mark.parametrize("source", ["d", "d/*.tfrecord"])
def test_a_folder_of_records_with_different_features_is_not_converted_as_one(source):
    write_records("d/a.tfrecord", examples(8))
    write_records("d/b.tfrecord", examples(4, 8, "target"))
    with pytest.raises(wb.WorkbenchError, match="where other files have .*separate sources"):
        wb.convert(source, "out")
    assert len(wb.convert(source, "out", layout="keep")) == 12


def test_a_test_split_may_have_ids_in_place_of_labels():
    write_records("d/train.tfrecord", examples(8))
    write_records("d/test.tfrecord", examples(4, 8, "id"))
    assert len(wb.convert("d", "out").splits["test"]) == 4


def two_tables(first_header, second_header, line):
    for folder, header, numbers in (("a", first_header, range(6)), ("b", second_header, range(6, 12))):
        make_tree(folder, images("x{n}.jpg", numbers) | table("labels.csv", header, line, numbers))
    return ["a/labels.csv", "b/labels.csv"]


def test_a_table_that_lacks_the_group_column_is_not_left_without_groups():
    tables = two_tables("file,label,who", "file,label,whose", "x{n}.jpg,{kind},{other}")
    with pytest.raises(wb.WorkbenchError, match="b/labels.csv.*'who'.*each source by itself"):
        wb.open_dataset(tables, group_column="who")
    parts = [wb.open_dataset(tables[0], group_column="who"), wb.open_dataset(tables[1], group_column="whose")]
    assert all(wb.open_dataset(parts).table()["group"])


def test_a_source_with_no_column_to_spare_needs_no_group_column():
    two_tables("file,label,who", "file,label,whose", "x{n}.jpg,{kind},{other}")
    make_tree("b", table("labels.csv", "file,label", "x{n}.jpg,{kind}", range(6, 12)))
    class_tree("c", red=1, blue=1)
    assert len(wb.open_dataset(["a", "b", "c"], group_column="who")) == 14


def test_tables_that_need_different_label_columns_lead_in_no_circle():
    tables = two_tables("file,shade,tint", "file,tone,hue", "x{n}.jpg,{kind},{other}")
    with pytest.raises(wb.WorkbenchError, match="b/labels.csv.*each source by itself") as refusal:
        wb.open_dataset(tables, label_column="shade")
    assert refusal.value.choices == []


@pytest.mark.parametrize("other", ["b/labels.csv", "b"])
def test_numbers_that_stand_for_other_classes_are_not_merged(other):
    two_tables("file,label", "file,label", "x{n}.jpg,{k}")
    make_tree(".", {"a/classes.txt": "\n".join(KINDS).encode(), "b/classes.txt": "\n".join(KINDS[::-1]).encode()})
    with pytest.raises(wb.WorkbenchError, match="labels.csv are numbers.*class_names="):
        wb.open_dataset(["a/labels.csv", other])
    records = [wb.convert(f"{name}/labels.csv", f"out-{name}", class_names=f"{name}/classes.txt") for name in "ab"]
    assert wb.open_dataset(records).class_counts == dict.fromkeys(KINDS, 4)
    assert wb.open_dataset([wb.open_dataset(f"{name}/labels.csv") for name in "ab"]).class_names == ["0", "1", "2"]


@pytest.mark.parametrize("name, spell", [("classes.json", json.dumps), ("categories.txt", "\n".join)])
def test_any_file_that_names_a_folders_classes_keeps_its_table_from_a_wrong_merge(name, spell):
    tables = two_tables("file,label", "file,label", "x{n}.jpg,{k}")
    make_tree(".", {f"a/{name}": spell(KINDS).encode(), f"b/{name}": spell(KINDS[::-1]).encode()})
    with pytest.raises(wb.WorkbenchError, match="b/labels.csv are numbers"):
        wb.open_dataset(tables)


def test_tables_that_count_from_zero_and_from_one_are_not_merged():
    tables = two_tables("file,label", "file,label", "x{n}.jpg,{k}")
    rows = [f"x{n}.jpg,{n % 3 + 1}" for n in range(6, 12)]
    make_tree(".", {f"{folder}/classes.txt": "\n".join(KINDS).encode() for folder in "ab"})
    make_tree("b", {"labels.csv": "\n".join(["file,label", *rows]).encode()})
    with pytest.raises(wb.WorkbenchError, match="b/labels.csv are numbers"):
        wb.open_dataset(tables)


@pytest.mark.parametrize("names", [[], KINDS, [name.title() for name in KINDS], [*KINDS, "one more"]])
def test_numbers_that_stand_for_the_same_classes_are_merged(names):
    tables = two_tables("file,label", "file,label", "x{n}.jpg,{k}")
    make_tree(".", {"a/classes.txt": "\n".join(KINDS).encode(), "b/classes.txt": "\n".join(names).encode()})
    assert wb.open_dataset(tables).class_counts == {"0": 4, "1": 4, "2": 4}
