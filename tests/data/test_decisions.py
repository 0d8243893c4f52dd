import pytest

import workbench as wb
from tests.helpers import photo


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


def test_sorting_is_natural_stable_and_repeatable():
    data = wb.Arrays([photo(n) for n in range(4)], ["c10", "c2", None, "c2"])
    assert data.sorted_by("class_name").indices.tolist() == [1, 3, 0, 2]
    assert data.sorted_by("class_name", descending=True).indices.tolist() == [0, 1, 3, 2]
    with pytest.raises(wb.WorkbenchError, match="'filename'"):
        data.sorted_by("colour")
