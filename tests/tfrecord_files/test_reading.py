"""Random access, the cached index, and damage."""

import gzip
import os
import shutil
import struct
import warnings
from pathlib import Path

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import workbench as wb
from tests.helpers import encoded, photo, shards, tf_read, write_records
from workbench.tfrecord import framing

ROWS = [{"image": encoded(photo(n, 8, 8), "PNG"), "label": n % 4, "filename": f"P{n}.png"} for n in range(100)]


def offsets(data):
    found = [0]
    while found[-1] < len(data):
        found.append(found[-1] + 16 + struct.unpack_from("<Q", data, found[-1])[0])
    return found


def flipped(data, at):
    return data[:at] + bytes([data[at] ^ 4]) + data[at + 1 :]


def open_damaged(path):
    with pytest.warns(wb.WorkbenchWarning, match="skip_bad=True"):
        return wb.open_records(path)


def test_views_keep_each_examples_index():
    records = wb.open_records([write_records("val", ROWS[60:]), write_records("train", ROWS[:60])])
    view = records.splits["validation"].filter("1")[1::2]
    assert [(e.index, e.filename) for e in view] == [(n, f"P{n}.png") for n in range(65, 100, 8)]
    assert view.class_counts == {"0": 0, "1": 5, "2": 0, "3": 0}
    assert records.filter(filename="p7").indices.tolist() == [7, *range(70, 80)]
    assert eval(repr(view._origin)).indices.tolist() == view.indices.tolist()
    assert records[-1].index == 99
    with pytest.raises(IndexError, match="no record 100"):
        records[100]
    with pytest.raises(wb.WorkbenchError, match="no split 'test'. It has: 'train', 'validation'"):
        records.splits["test"]


def test_the_index_is_built_once_and_renewed_when_the_file_changes():
    def stages():
        seen = []
        count = len(wb.open_records("set", progress=lambda progress: seen.append(progress.stage)))
        return count, "Checking data" in seen

    write_records("set/data", ROWS)
    assert [stages(), stages()] == [(100, True), (100, False)]
    write_records("set/data", ROWS[:7])
    assert stages() == (7, True)
    assert os.listdir("set") == ["data"]


def test_records_open_without_a_writable_cache(monkeypatch):
    Path("a-file").touch()
    monkeypatch.setenv("WORKBENCH_CACHE", "a-file/cache")
    assert wb.open_records(write_records("data", ROWS, "GZIP"))[99].label == 3


@pytest.mark.framework
@pytest.mark.parametrize(("inside", "reason"), [(40, "record's data"), (1, "record's length")])
def test_one_flipped_bit_costs_one_record(inside, reason):
    data = write_records("data", ROWS).read_bytes()
    Path("data").write_bytes(flipped(data, offsets(data)[11] + inside))
    records = open_damaged("data")
    (damage,) = records.verify()
    assert (damage.path.name, damage.record, damage.offset) == (
        "data",
        11,
        offsets(data)[11],
    ) and reason in damage.reason
    with pytest.raises(wb.WorkbenchError, match="data, record 11"):
        wb.convert(records, "out")
    assert len(wb.convert(records, "out", skip_bad=True).skipped) == 1
    assert {row["image/encoded"] for row in tf_read(*shards("out"))} == {row["image"] for row in ROWS[:11] + ROWS[12:]}


def test_a_damaged_first_header_or_missing_bytes_cost_one_record_each():
    data = write_records("data", ROWS).read_bytes()
    cut = offsets(data)[50] + 30
    Path("data").write_bytes(flipped(data[:cut] + data[cut + 9 :], 0))
    assert [e.filename for e in open_damaged("data")] == [f"P{n}.png" for n in range(100) if n not in (0, 50)]


@pytest.mark.parametrize(
    ("extra", "reason"), [(0, "manifest lists 50 records"), (5, "5 extra bytes"), (30, "bytes short")]
)
def test_a_cut_shard_is_caught(records, extra, reason):
    shard = shards(shutil.copytree(records.path, "copy"))[0]
    end = offsets(shard.read_bytes())[20]
    os.truncate(shard, end + extra)
    damaged = open_damaged("copy")
    first = damaged.verify()[0]
    assert (first.path.name, first.record, first.offset) == (shard.name, 20, end) and reason in first.reason
    assert len(damaged) == sum(damaged.class_counts.values()) == 30


def test_missing_and_exchanged_shards_are_caught(records):
    train, validation = shards(shutil.copytree(records.path, "copy"))
    data, at = train.read_bytes(), offsets(train.read_bytes())[1]
    train.write_bytes(data[at:] + data[:at])
    validation.unlink()
    damage = {fault.path.name: fault.reason for fault in open_damaged("copy").verify()}
    assert "missing" in damage[validation.name] and "differs from the one in the manifest" in damage[train.name]


def test_silent_rot_is_caught_on_reading(records):
    shard = shards(shutil.copytree(records.path, "copy"))[0]
    before = shard.stat()
    shard.write_bytes(flipped(shard.read_bytes(), 500))
    os.utime(shard, ns=(before.st_atime_ns, before.st_mtime_ns))
    rotten = wb.open_records("copy")
    with pytest.raises(wb.WorkbenchError, match=f"{shard.name}, record 0, byte 0"):
        rotten[0]
    with pytest.warns(wb.WorkbenchWarning):
        assert len(list(rotten)) == 59
    assert [fault.record for fault in rotten.verify()] == [0]
    saved = wb.convert(rotten, "out", skip_bad=True)
    assert (len(saved), len(saved.skipped), saved.layout.label_key, saved.layout.text_key) == (
        59,
        1,
        "image/class/label",
        "image/class/text",
    )
    assert (saved.path / "features.json").exists()


def test_a_spoilt_index_is_not_believed(records):
    shutil.copytree(records.path, "copy")
    Path("copy/index/train-00000-of-00001.idx").write_text("0 99999999999\n" * 50)
    assert wb.open_records("copy")[49].filename == records[49].filename


@pytest.mark.parametrize("compress", [bytes, gzip.compress])
def test_a_huge_length_is_refused_before_it_is_read(compress, monkeypatch):
    monkeypatch.setattr(framing, "_SEARCHED", 1 << 20)
    length = struct.pack("<Q", 1 << 40)
    Path("data").write_bytes(
        compress(write_records("data", ROWS[:2]).read_bytes() + length + framing._checksum(length) + bytes(3 << 20))
    )
    records = open_damaged("data")
    assert len(records) == 2 and "over the limit of 1,073,741,824" in records.verify()[0].reason
    if compress is not bytes:
        assert "the rest was not unpacked" in records.verify()[1].reason


def test_a_cut_gzip_gives_what_it_holds():
    data = write_records("data", ROWS, "GZIP").read_bytes()
    Path("data").write_bytes(data[: len(data) // 2])
    records = open_damaged("data")
    assert 35 < len(records) < 55 and "cut short" in records.verify()[-1].reason


EDITS = st.lists(st.tuples(st.floats(0, 1), st.integers(0, 30), st.binary(max_size=20)), min_size=1, max_size=4)


def edited(data, edits):
    for place, removed, added in edits:
        at = int(place * len(data))
        data = data[:at] + added + data[at + removed :]
    return data


def use_everything(path):
    """The file name, label and pixels of each example, or None after a clear error."""
    with warnings.catch_warnings(action="ignore"):
        try:
            records = wb.open_records(path, progress=False)
            records.verify(progress=False), records._repr_html_(), wb.audit(records, progress=False)
            _ = [(e.class_name, e.boxes, e.mask) for e in records]
            return [(e.filename, e.label, None if e.image is None else e.image.tobytes()) for e in records]
        except wb.WorkbenchError:
            return None


@settings(max_examples=120)
@given(EDITS, st.sampled_from(["", "GZIP", "ZLIB"]))
@example([(0.0, 0, b"")], "GZIP")
@example([(0.5, 3, b"x")], "")
@pytest.mark.slow
def test_fuzzed_files_give_true_records_or_a_clear_error(edits, compression):
    path = write_records("data", ROWS[:6], compression)
    original = path.read_bytes()
    changed = edited(original, edits)
    path.write_bytes(changed)
    true = [(row["filename"], row["label"], photo(n, 8, 8).tobytes()) for n, row in enumerate(ROWS[:6])]
    read = use_everything(path) or []
    assert set(read) <= set(true)
    if changed == original:
        assert read == true
    elif not compression:  # the records ahead of the first edit are kept
        intact = sum(changed[:end] == original[:end] for end in offsets(original)[1:])
        assert read[:intact] == true[:intact]


KEYS = st.sampled_from(["image", "label", "height", "width", "shape", "mask", "filename", "bbox", "class/text"])
VALUES = st.one_of(
    st.lists(st.integers(-(2**63), 2**63 - 1) | st.integers(0, 12), min_size=1, max_size=70),
    st.lists(st.floats(width=32), min_size=1, max_size=70),
    st.lists(st.binary(max_size=200), min_size=1, max_size=3),
    EDITS.map(lambda edits: edited(ROWS[0]["image"], edits)),
    EDITS.map(lambda edits: edited(encoded(photo()), edits)),
    st.just(photo().tobytes()),
)


@settings(max_examples=200)
@given(st.lists(st.dictionaries(KEYS, VALUES), min_size=1, max_size=4))
@example(ROWS[:3])
@pytest.mark.slow
def test_fuzzed_features_raise_nothing_but_a_clear_error(rows):
    read = use_everything(write_records("data", rows))
    if read is not None or rows == ROWS[:3]:
        assert len(read) == len(rows)
