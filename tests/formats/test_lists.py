"""Several globs or paths as one source, also as a shell hands them over."""

from contextlib import chdir
from pathlib import Path

import pytest

import workbench as wb
from tests.formats.layouts import OPEN, images
from tests.formats.test_sources import shards
from tests.helpers import class_tree, encoded, make_tree, photo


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


def test_two_sets_of_faces_keep_their_people_as_classes():
    make_tree(".", [f"{('old', 'new')[n % 2]}/person_{n}/{copy}.jpg" for n in range(6) for copy in range(2)])
    assert len(wb.open_dataset(["old", "new"]).class_names) == 6
