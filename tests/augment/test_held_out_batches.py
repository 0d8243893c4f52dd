"""`train_batches` and `eval_batches` never share an image, unless they are told to."""

import numpy as np
import pytest

import workbench as wb
from tests.data.test_families import versions
from tests.helpers import class_tree, make_tree, photo

pytestmark = pytest.mark.framework

RECIPE = wb.Recipe([wb.augment.Resize(8)])


def names(batches_of, data, **options):
    batches = batches_of(data, RECIPE, with_filenames=True, **options)
    return {name.decode() for *_, filenames in batches.as_numpy_iterator() for name in filenames}


def test_a_folder_with_no_splits_is_divided_the_same_way_for_any_seed():
    folder = class_tree("photos", a=10, b=10)
    held = names(wb.eval_batches, folder)
    everything = names(wb.eval_batches, folder, split="all")
    assert (len(held), len(everything)) == (4, 20)
    assert names(wb.train_batches, folder, seed=7) == everything - held
    assert names(wb.train_batches, folder, split="all") == everything


def test_a_folder_named_for_its_split_is_taken_whole():
    class_tree("photos/train", a=5, b=5)
    class_tree("other/test", a=5, b=5)
    assert len(names(wb.train_batches, "photos/train")) == len(names(wb.eval_batches, "other/test")) == 10
    with pytest.raises(wb.WorkbenchError, match='split="all"'):
        wb.eval_batches("photos/train", RECIPE)
    with pytest.raises(wb.WorkbenchError, match='split="all"'):
        wb.train_batches("other/test", RECIPE)


def test_a_selection_never_trains_on_what_its_dataset_holds_out():
    data = wb.open_dataset(class_tree("photos", a=10, b=10))
    selected = names(wb.train_batches, data[:16], split="all")
    assert len(selected) == 16
    assert names(wb.train_batches, data[:16]) == selected - names(wb.eval_batches, data) != selected


def test_a_selection_is_evaluated_only_on_request():
    data = wb.open_dataset(class_tree("photos", a=10, b=10))
    assert len(names(wb.eval_batches, data[1::2], split="all")) == 10
    with pytest.raises(wb.WorkbenchError, match='split="all"'):
        wb.eval_batches(data[::2], RECIPE)


def test_copies_of_held_out_images_are_not_in_the_training_batches():
    files = {f"train/{'ab'[n % 2]}/{n}.jpg": versions(n)["fine.jpg"] for n in range(6)}
    files |= {f"val/{'ab'[n % 2]}/{n}.jpg": versions(n)["coarse.jpg"] for n in range(4, 8)}
    data = wb.open_dataset(make_tree("photos", files))
    for part in (data, data.splits["train"]):
        with pytest.warns(wb.WorkbenchWarning, match="Left out 2 of the 6 training images"):
            assert names(wb.train_batches, part) == {f"train/{'ab'[n % 2]}/{n}.jpg" for n in range(4)}
    assert len(names(wb.eval_batches, data)) == 4


def test_an_example_with_no_label_is_left_out():
    data = wb.Arrays([photo(n) for n in range(5)], [0, 1, -1, 1, 0])
    with pytest.warns(wb.WorkbenchWarning, match="Left out 1 example without a label"):
        ((_, labels),) = wb.train_batches(data, RECIPE, split="all")
    assert sorted(np.asarray(labels)) == [0, 0, 1, 1]
