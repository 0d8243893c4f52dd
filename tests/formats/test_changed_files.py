"""A dataset is listed once, and says so when a file has changed since."""

import os
from pathlib import Path

import numpy as np
import pytest

import workbench as wb
from tests.helpers import class_tree, encoded, make_tree, photo


def table(folder):
    Path("labels.csv").write_text("file,label\npets/cat/0.jpg,cat\npets/dog/0.jpg,dog\n")
    return wb.ImageList("labels.csv")


def table_of_images_elsewhere(folder):
    make_tree("tables", {"labels.csv": b"file,label\n../pets/cat/0.jpg,cat\n../pets/dog/0.jpg,dog\n"})
    return wb.ImageList("tables/labels.csv")


def photos(folder):
    return wb.open_dataset([folder / "cat/0.jpg", folder / "dog/0.jpg"])


OPENERS = [wb.ImageFolder, wb.open_dataset, table, table_of_images_elsewhere, photos]


@pytest.fixture
def folder():
    return class_tree("pets", cat=3, dog=3)


@pytest.mark.parametrize("opener", [wb.ImageFolder, wb.open_dataset])
def test_a_file_that_is_added_changes_no_index(folder, opener):
    data = opener(folder)
    before = [example.filename for example in data]
    make_tree(folder, ["ant/0.jpg"])
    assert data.class_names == ["cat", "dog"]
    assert [data[index].filename for index in range(len(data))] == before


def test_a_job_takes_the_files_that_were_listed(folder):
    data = wb.ImageFolder(folder)
    count = len(data)
    make_tree(folder, {"cat/new.jpg": encoded(photo(99))})
    assert len(wb.convert(data, "out")) == count


@pytest.mark.parametrize("opener", OPENERS)
@pytest.mark.parametrize("change", [lambda path: path.write_bytes(encoded(photo(99, 40, 40))), os.remove])
def test_an_image_that_is_rewritten_or_removed_makes_the_dataset_stale(folder, opener, change):
    data = opener(folder)
    len(data)
    change(folder / "cat/0.jpg")
    with pytest.raises(wb.WorkbenchError, match="0.jpg was changed or removed.*stale"):
        data[0]


def test_skip_bad_does_not_pass_over_a_changed_image(folder):
    data = wb.open_dataset(folder)
    make_tree(folder, {"cat/0.jpg": encoded(photo(99, 40, 40))})
    with pytest.raises(wb.WorkbenchError, match="stale"):
        wb.convert(data, "out", skip_bad=True)


def open_arrays():
    np.save("x.npy", np.stack([photo(n, 64, 64) for n in range(6)]))
    np.save("y.npy", np.arange(6) % 2)
    os.utime("x.npy", (0, 0))  # a rewrite within one tick of the clock would keep its time
    return wb.open_dataset("x.npy")


@pytest.mark.parametrize("count", [1, 6])
def test_a_rewritten_npy_file_makes_the_dataset_stale(count):
    data = open_arrays()
    np.save("x.npy", np.zeros((count, 64, 64, 3), np.uint8))
    with pytest.raises(wb.WorkbenchError, match="x.npy was changed.*stale"):
        data[5]


def test_an_image_from_an_npy_file_does_not_change_with_the_file():
    image = open_arrays()[0].image
    np.save("x.npy", np.zeros((6, 64, 64, 3), np.uint8))
    np.testing.assert_array_equal(image, photo(0, 64, 64))
