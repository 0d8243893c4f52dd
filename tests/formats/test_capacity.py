"""Input past a stated limit is refused before the work that it would cause."""

import numpy as np
import pytest

import workbench as wb
from tests.helpers import class_tree, make_tree, write_records
from workbench._util import capacity


def test_too_many_examples_are_refused_without_reading_them():
    with open("huge.bin", "wb") as file:
        file.truncate(2 * 100_000_001)
    with pytest.raises(wb.WorkbenchError, match=r"100,000,001 examples in huge\.bin.*limit of 100,000,000"):
        wb.convert(wb.CifarBin("huge.bin", shape=(1, 1, 1), label_bytes=1), "out")
    with pytest.raises(wb.WorkbenchError, match="limit of 100,000,000"):
        wb.Arrays(np.broadcast_to(np.uint8(0), (10**9, 8, 8, 3)))


@pytest.mark.parametrize("end", [b"\n", b"\r\n", b"\r"])
def test_a_table_may_have_just_as_many_rows_as_the_limit(monkeypatch, end):
    monkeypatch.setattr(capacity, "MAX_ROWS", 4)
    class_tree("in", a=5)
    lines = [b"file,label", *(b"a/%d.jpg,%d" % (n, n % 2) for n in range(5))]
    make_tree("in", {"four.csv": end.join([*lines[:5], b""]), "five.csv": end.join([*lines, b""])})
    assert len(wb.ImageList("in/four.csv")) == 4
    for table in ("in/five.csv", {"file": ["in/a/0.jpg"] * 5, "label": ["a"] * 5}):
        with pytest.raises(wb.WorkbenchError, match=r"5 rows.*limit of 4"):
            len(wb.ImageList(table))


@pytest.mark.parametrize(("limit", "what"), [("MAX_CLASSES", "classes"), ("MAX_EXAMPLES", "examples")])
def test_a_conversion_past_a_limit_reads_no_image(monkeypatch, limit, what):
    monkeypatch.setattr(capacity, limit, 2)
    stages = []
    with pytest.raises(wb.WorkbenchError, match=f"3 {what} in the source, which is over the limit of 2"):
        wb.convert(class_tree("in", a=1, b=1, c=1), "out", progress=stages.append)
    assert not stages


def test_too_many_record_files_are_refused(monkeypatch):
    monkeypatch.setattr(capacity, "MAX_RECORD_FILES", 2)
    paths = [write_records(f"in/{n}.tfrecord", [{"label": n}]) for n in range(3)]
    assert len(wb.open_records(paths[:2])) == 2
    for given in ("in", paths):
        with pytest.raises(wb.WorkbenchError, match="3 record files"):
            wb.open_records(given)
