"""Other programs' shards count each other in their names, so a missing one can be named."""

from pathlib import Path

import pytest

import workbench as wb
from tests.helpers import encoded, photo, write_records


def write_shards(form, numbers):
    rows = [[{"image": encoded(photo(2 * number + n)), "label": n} for n in range(2)] for number in numbers]
    return [write_records(Path("d", form.format(number)), some) for number, some in zip(numbers, rows, strict=True)]


def open_incomplete(path):
    with pytest.warns(wb.WorkbenchWarning, match="is missing"):
        return wb.open_records(path)


@pytest.mark.parametrize(
    "form, numbers, missing",
    [
        ("train-{:05}-of-00004", [0, 1, 3], 2),
        ("train-{:05}-of-00004", [0, 1, 2], 3),
        ("pets_train.tfrecord-{:05}-of-00004", [1, 2, 3], 0),
        ("train_{}_of_4.tfrec", [1, 2, 4], 3),
    ],
)
def test_verify_names_the_missing_shard(form, numbers, missing):
    write_shards(form, numbers)
    assert [fault.path.name for fault in open_incomplete("d").verify()] == [form.format(missing)]


def test_a_list_of_all_the_shards_that_are_there_is_incomplete_too():
    assert len(open_incomplete(write_shards("train-{:05}-of-00004", [0, 1, 3])).verify()) == 1


def test_a_shard_of_the_same_name_in_another_split_fills_no_gap():
    write_shards("train/data-{:05}-of-00003", [0, 2])
    write_shards("test/data-{:05}-of-00003", [0, 1, 2])
    assert [fault.path.parent.name for fault in open_incomplete("d").verify()] == ["train"]


def test_conversion_is_refused_until_skip_bad_is_given():
    write_shards("train-{:05}-of-00004", [0, 1, 3])
    records = open_incomplete("d")
    with pytest.raises(wb.WorkbenchError, match="(?s)train-00002-of-00004.*skip_bad=True"):
        wb.convert(records, "out")
    assert [skipped.name for skipped in wb.convert(records, "out", skip_bad=True).skipped] == ["train-00002-of-00004"]


def test_only_the_split_that_lacks_a_shard_is_refused():
    write_shards("train-{:05}-of-00003", [0, 2])
    write_shards("test-{:05}-of-00002", [0, 1])
    splits = open_incomplete("d").splits
    assert len(wb.convert(splits["test"], "test")) == 4
    with pytest.raises(wb.WorkbenchError, match="train-00001-of-00003"):
        wb.convert(splits["train"], "train")


@pytest.mark.parametrize("numbers", [[0, 1, 2], [1, 2, 3]])
def test_complete_shards_count_from_0_or_from_1(numbers):
    write_shards("train-{:05}-of-00003", numbers)
    assert wb.open_records("d").verify() == []


def test_shards_that_are_picked_on_purpose_are_not_incomplete():
    assert wb.open_records(write_shards("train-{:05}-of-00004", [0, 1, 2, 3])[:2]).verify() == []


def test_one_series_may_be_spread_over_folders():
    write_shards("first/train-{:05}-of-00003", [0, 1])
    write_shards("second/train-{:05}-of-00003", [2])
    assert wb.open_records("d").verify() == []


def test_a_missing_parquet_shard_is_named():
    pyarrow = pytest.importorskip("pyarrow")
    table = pyarrow.table({"image": [encoded(photo(0)), encoded(photo(1))], "label": ["cat", "dog"]})
    Path("d").mkdir()
    pytest.importorskip("pyarrow.parquet").write_table(table, "d/train-00000-of-00002.parquet")
    assert [skipped.name for skipped in wb.open_dataset("d").skipped] == ["train-00001-of-00002.parquet"]
