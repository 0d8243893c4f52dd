"""Undo reverses the last action, whatever it was."""

import json
import shutil
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import workbench as wb
from tests.helpers import ROOT, class_tree, encoded, make_tree, photo
from tests.panels.driving import control, select, tiles_in, use

COUNT = 6  # images
ACTIONS = ["drop", "keep", "relabel", "clear", "undo", "reopen"]
KEYS = {"drop": "d", "keep": "k", "relabel": "2", "clear": "u"}
MARKS = {"drop": "dropped", "keep": "kept", "relabel": "relabelled as b"}


def sequences(min_size):
    """Lists of actions, each with the indices of its images: a few, or all."""
    some = st.lists(st.integers(0, COUNT - 1), min_size=min_size, max_size=3, unique=True)
    indices = some | st.just(list(range(COUNT)))
    return st.lists(st.tuples(st.sampled_from(ACTIONS), indices), min_size=3, max_size=12)


class InPython:
    def __init__(self, data, path):
        self.data = data
        self.path = path
        self.reopen()

    def reopen(self):
        self.decisions = wb.Decisions(self.path)

    def do(self, action, indices):
        examples = self.data[indices[0]] if len(indices) == 1 else self.data.select(indices)
        if action == "relabel":
            self.decisions.relabel(examples, "b")
        elif action == "clear":
            self.decisions.undo(examples)
        else:
            getattr(self.decisions, action)(examples)

    def undo(self):
        self.decisions.undo()

    def marks(self):
        changed = {decision.record: str(decision) for decision in self.decisions}
        return changed | dict.fromkeys(self.decisions.kept, "kept")


class InTheBrowser(InPython):
    panel = None

    def reopen(self):
        if self.panel:
            self.panel.close()
        self.panel = use(wb.BrowserPanel(self.data, decisions=self.path))

    def do(self, action, indices):
        use(self.panel, select(*sorted(indices), key=KEYS[action]))

    def undo(self):
        use(self.panel, "Undo")

    def marks(self):
        return {index: tile.tip.split("\n")[-1] for index, tile in enumerate(tiles_in(self.panel)) if tile.note}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return wb.open_dataset(class_tree(tmp_path_factory.mktemp("undo") / "photos", a=3, b=3))


def check_undo(kind, data, sequence):
    """Compare with a stack of states, after each action and then all the way back."""
    user = kind(data, Path(tempfile.mkdtemp(dir=".")) / "decisions.json")
    states = [{}]
    for action, indices in sequence:
        state = states[-1]
        if action == "reopen":
            user.reopen()
        elif action == "undo" and len(states) > 1:
            user.undo()
            states.pop()
        elif action == "clear" and state.keys() & set(indices):
            user.do(action, indices)
            states.append({index: mark for index, mark in state.items() if index not in indices})
        elif action in MARKS and (indices or len(states) > 1):
            user.do(action, indices)
            states.append(state | dict.fromkeys(indices, MARKS[action]))
        assert user.marks() == states[-1]
    for state in reversed(states[:-1]):
        user.undo()
        assert user.marks() == state


@given(sequence=sequences(min_size=0))
def test_undo_restores_the_state_before_any_call(data, sequence):
    check_undo(InPython, data, sequence)


@settings(max_examples=12)
@given(sequence=sequences(min_size=1))
def test_undo_restores_the_state_before_any_action_in_the_browser(data, sequence):
    check_undo(InTheBrowser, data, sequence)


def test_clearing_every_decision_is_undone_in_a_new_panel(data):
    use(wb.BrowserPanel(data), select(0, key="d"), select(1, key="k"), select(*range(COUNT), key="u"))
    panel = use(wb.BrowserPanel(data), "Undo")
    assert [tile.note for tile in tiles_in(panel)[:2]] == ["dropped", "kept"]


def test_undo_is_off_once_everything_is_undone(data):
    panel = use(wb.BrowserPanel(data), select(0, key="d"), select(0, key="u"), "Undo", "Undo")
    assert control(panel, "Undo").disabled


def test_a_cleared_decision_is_not_applied(data):
    decisions = wb.Decisions("d.json")
    decisions.drop(data[:2])
    decisions.undo(data[0])
    assert len(wb.convert(data, "clean", decisions="d.json", progress=False)) == COUNT - 1


def test_clearing_is_undone_for_a_file_that_has_moved_in_its_folder():
    decisions = wb.Decisions("d.json")
    decisions.drop(wb.open_dataset(class_tree("in", b=2, c=2))[0])
    make_tree("in", {"a/0.jpg": encoded(photo(9))})
    decisions.undo(wb.open_dataset("in")[1])
    assert not list(decisions)
    decisions.undo()
    assert [decision.record for decision in decisions] == [1]


def test_the_browser_does_not_undo_a_decision_on_another_dataset(data, records):
    decisions = wb.Decisions("d.json")
    decisions.drop(data[0])
    decisions.drop(records[0])
    panel = use(wb.BrowserPanel(data, decisions=decisions))
    with pytest.raises(wb.WorkbenchError, match="press U"):
        use(panel, "Undo")
    use(panel, select(0, key="u"))
    assert [decision.digest for decision in decisions] == [records[0].digest]


@pytest.mark.parametrize("version", [1, 2])
def test_clearing_is_undone_in_a_file_of_an_earlier_release(version):
    records = wb.open_records(ROOT / "tests/fixtures/version-1/records")
    decisions = wb.Decisions(shutil.copy(ROOT / f"tests/fixtures/version-{version}/decisions.json", "."))
    before = list(decisions)
    decisions.undo(records)
    assert not list(decisions)
    decisions.undo()
    assert list(decisions) == before


def test_a_stored_clearing_of_version_3_is_undone():
    decisions = wb.Decisions(shutil.copy(ROOT / "tests/fixtures/version-3/decisions.json", "."))
    assert [decision.record for decision in decisions] == [2]
    decisions.undo()
    assert [decision.record for decision in decisions] == [0, 2]


def test_an_entry_that_is_both_cleared_and_kept_is_refused():
    document = json.loads((ROOT / "tests/fixtures/version-3/decisions.json").read_text())
    document["decisions"][-1]["is_kept"] = True
    Path("d.json").write_text(json.dumps(document))
    with pytest.raises(wb.WorkbenchError, match="both cleared and decided"):
        wb.Decisions("d.json")
