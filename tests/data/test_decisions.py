import json
import os
from pathlib import Path

import pytest

import workbench as wb
from tests.helpers import class_tree, encoded, make_tree, photo, python
from workbench._util.documents import DocumentFormat


def test_a_call_is_undone_whole_and_an_example_by_itself(records):
    decisions = wb.Decisions("d.json")
    decisions.drop(records[:3])
    decisions.keep(records[1:3])
    assert ([one.record for one in decisions], decisions.kept) == ([0], [1, 2])
    decisions.undo()
    decisions.undo(records[1])
    assert [one.record for one in wb.Decisions("d.json")] == [0, 2]
    with pytest.raises(wb.WorkbenchError, match="no decision to undo"):
        decisions.undo(records[1])


def test_decisions_in_a_script_land_only_on_their_own_data(records, flowers):
    wb.Decisions("d.json").relabel(records[4], "it's\nnew")
    carried = eval(f"wb.{wb.Decisions.of(wb.Decisions('d.json'))!r}")
    assert wb.convert(records, "clean", decisions=carried).class_counts["it's\nnew"] == 1
    with pytest.raises(wb.WorkbenchError, match="not in this source"):
        wb.convert(flowers, "other", decisions=carried)
    with pytest.raises(wb.WorkbenchError, match="are not decisions"):
        wb.Decisions.of([(1, "no digest", None, None)])


def test_further_decisions_neither_read_nor_rewrite_the_file(records, monkeypatch):
    for example in records[:5]:
        wb.Decisions("whole.json").relabel(example, "café\n")
    decisions = wb.Decisions("appended.json")
    decisions.relabel(records[0], "café\n")
    monkeypatch.delattr(DocumentFormat, "load")
    monkeypatch.delattr(DocumentFormat, "save")
    for example in records[1:5]:
        decisions.relabel(example, "café\n")
    assert Path("appended.json").read_bytes() == Path("whole.json").read_bytes()
    assert sorted(os.listdir()) == ["appended.json", "whole.json"]


def test_two_objects_on_one_file_keep_each_others_decisions(records):
    first, second = wb.Decisions("d.json"), wb.Decisions("d.json")
    for index, decisions in enumerate([first, first, second, second, first, first]):
        decisions.drop(records[index])
    second.undo()
    first.drop(records[9])
    assert [one.record for one in second] == [0, 1, 2, 3, 4, 9]


def test_a_file_that_has_moved_in_its_folder_keeps_one_decision():
    decisions = wb.Decisions("d.json")
    decisions.drop(wb.open_dataset(class_tree("in", b=2, c=2))[0])
    make_tree("in", {"a/0.jpg": encoded(photo(9))})
    decisions.keep(wb.open_dataset("in")[1])
    assert (list(decisions), decisions.kept) == ([], [1])


@pytest.mark.skipif(os.name != "posix", reason="uses POSIX signals and limits")
@pytest.mark.parametrize("on_signal", ["SIG_DFL", "SIG_IGN"])  # the process is killed, or its write fails
def test_a_call_that_is_cut_off_loses_no_earlier_decision(records, on_signal):
    result = python(
        f"""
import resource, signal, workbench as wb
records, decisions = wb.open_records({str(records.path)!r}), wb.Decisions("d.json")
decisions.drop(records[0])
decisions.drop(records[1])
signal.signal(signal.SIGXFSZ, signal.{on_signal})
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))
decisions.drop(records[2:])""",
        check=False,
    )
    assert result.returncode < 0 if on_signal == "SIG_DFL" else "Could not write" in result.stderr
    assert [one.record for one in wb.Decisions("d.json")] == [0, 1]
    assert len(json.loads(Path("d.json").read_text())["decisions"]) == 2


def test_a_file_that_is_cut_later_is_refused_and_left_alone(records):
    decisions = wb.Decisions("d.json")
    for example in records[:3]:
        decisions.drop(example)
    Path("d.json").write_bytes(cut := Path("d.json").read_bytes()[:-40])
    with pytest.raises(wb.WorkbenchError, match="not a valid file"):
        decisions.drop(records[4])
    assert Path("d.json").read_bytes() == cut


def test_one_call_gives_each_example_its_own_class(records):
    decisions = wb.Decisions("d.json")
    decisions.relabel(records[3:6], ["x", "y", "x"])
    assert [(one.record, one.class_name) for one in decisions] == [(3, "x"), (4, "y"), (5, "x")]
    for names, message in ((["x"], "1 class name for 2 examples"), (["x", None], "class_name is None")):
        with pytest.raises(wb.WorkbenchError, match=message):
            decisions.relabel(records[:2], names)
    decisions.undo()
    assert not len(decisions)


def test_sorting_is_natural_stable_and_repeatable():
    data = wb.Arrays([photo(n) for n in range(4)], ["c10", "c2", None, "c2"])
    assert data.sorted_by("class_name").indices.tolist() == [1, 3, 0, 2]
    assert data.sorted_by("class_name", descending=True).indices.tolist() == [0, 1, 3, 2]
    with pytest.raises(wb.WorkbenchError, match="'filename'"):
        data.sorted_by("colour")
