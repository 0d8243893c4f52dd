"""The browser's buttons and keys for deciding on the selected examples, and its list of decisions."""

import os
from collections import defaultdict
from collections.abc import Callable, Mapping
from pathlib import Path

import ipywidgets as w
import numpy as np
import xxhash

from workbench._util import files
from workbench.data.dataset import Dataset
from workbench.data.decisions import Decision, Decisions, check_one_class, in_words, latest_call, located, relabel_each
from workbench.errors import WorkbenchError, counted
from workbench.panels.base.controller import Controller, do_nothing
from workbench.panels.base.controls import as_choices, dropdown, hint, labelled, row, set_choices, show_if
from workbench.tfrecord.catalog import RecordCatalog
from workbench.viz import markup

# The two choices for “Relabel as” that are not classes.
_SUGGESTED = object()
_NEW = object()


def decisions_file(data: Dataset) -> Path:
    """Name a dataset's file of decisions. It is in the working folder, since the dataset's may be read-only.

    Records are known by their content. A folder or table is known by its path, since people edit those.
    """
    catalog = data._catalog
    sizes = [(shard.path.name, shard.size) for shard in catalog.shards] if isinstance(catalog, RecordCatalog) else []
    path = data.path.resolve()
    if sizes or not path.exists():
        identity = [*sizes, *(example.digest for example in data._whole()[:3])]
    else:
        identity = [str(path).removeprefix(f"{Path.cwd()}{os.sep}")]  # relative, so that a project can be moved
    return Path(f"{path.name}-{xxhash.xxh32_hexdigest(ascii(identity).encode())[:6]}.decisions.json")


class Review(w.VBox):
    """The buttons that keep, drop and relabel the selection. Their state is the file of decisions."""

    def __init__(
        self,
        ui: Controller,
        selected: Callable[[], Dataset],
        suggestion: Callable[[int], str | None],
        on_decision: Callable[[], None],
    ) -> None:
        self.decisions: Decisions | None = None
        self.marks: Mapping[int, str] = {}  # each example's decision in words; a new object after each change
        self._words: Mapping[Decision, str] = {}  # the whole file, as it was last read
        self._latest_call: list[Decision] = []  # what Undo takes back
        self.changes: list[Decision] = []  # the decisions that drop or relabel an example of this dataset
        self._selected = selected
        self._suggestion = suggestion
        self._on_decision = on_decision
        self._indices: dict[Decision, int | None] = {}  # finding a decision's example reads it, so that is done once
        self.table = w.HTML()
        self.errors = ui.error_area()
        self.actions = {
            "k": ("Keep", self._keep),
            "d": ("Drop", self._drop),
            "r": ("Relabel as", self._relabel),
            "u": ("Undecide", self._undecide),
        }
        self._buttons = [
            ui.button(label, action, errors=self.errors, tooltip=f"{label} ({key.upper()})")
            for key, (label, action) in self.actions.items()
        ]
        self._class = dropdown("class", 200)
        self._new_class = labelled(w.Text, "named", 170)
        self._undo = ui.button("Undo", self._undo_latest, errors=self.errors, tooltip="Take back the latest action")
        ui.on_change(do_nothing, self._class, self._new_class)
        *deciding, undecide = self._buttons
        super().__init__([row(*deciding, self._class, self._new_class, undecide, self._undo), self.errors])

    def use(self, data: Dataset, decisions: Decisions | files.PathLike | None) -> None:
        self.decisions = decisions if isinstance(decisions, Decisions) else Decisions(decisions or decisions_file(data))
        self._catalog = data._catalog
        self._indices = {}
        self._read()
        self._class.index = 0

    def on_click(self, action: Callable[[], None]) -> None:
        for button in (*self._buttons, self._undo):
            button.on_click(lambda _: action())

    def to_apply(self) -> Decisions:
        """Return just the decisions that the panel lists."""
        self._check_current()
        return Decisions.of(self.changes)

    def refresh(self, *, has_selection: bool) -> None:
        for button in self._buttons:
            button.disabled = not has_selection
        self._undo.disabled = not self._latest_call
        show_if(self._class.value is _NEW, self._new_class)

    def _keep(self) -> None:
        self._decide(Decisions.keep, self._selected())

    def _drop(self) -> None:
        self._decide(Decisions.drop, self._selected())

    def _undecide(self) -> None:
        selected = self._selected()
        decided = selected.select(np.isin(selected.indices, list(self.marks)))
        if not len(decided):
            raise WorkbenchError("Nothing has been decided on the selected images.")
        self._decide(Decisions.undo, decided)

    def _undo_latest(self) -> None:
        self._check_current()
        if all(self._indices[decision] is None for decision in self._latest_call):
            raise WorkbenchError(
                "The latest action was on examples that are not in this dataset, so it is not undone from here. "
                "To clear a decision, select its image and press Undecide."
            )
        self._decide(Decisions.undo)

    def _relabel(self) -> None:
        selected = self._selected()
        is_new = self._class.value is _NEW
        chosen = self._typed_class() if is_new else self._class.value
        by_class = defaultdict(list)
        for index in selected.indices.tolist():
            check_one_class(*self._catalog.locate(index))
            name = self._suggestion(index) if chosen is _SUGGESTED else chosen
            if name is None:
                raise WorkbenchError(f"No class is suggested for example {index}. Choose one beside “Relabel as”.")
            by_class[name].append(index)
        self._decide(relabel_each, {name: selected.select(indices) for name, indices in by_class.items()})
        if is_new:
            self._class.value = chosen
            self._new_class.value = ""

    def _typed_class(self) -> str:
        name = files.printable(self._new_class.value.strip())
        if not name:
            raise WorkbenchError("Type the new class's name beside “named”.")
        for other in self._class_names:
            if other.casefold() == name.casefold():
                raise WorkbenchError(f"There is a class {other!r} already. Choose it from the list.")
        return name

    def _decide(self, method: Callable[..., None], *arguments: object) -> None:
        method(self.decisions, *arguments)
        self._read()
        self._on_decision()

    def _check_current(self) -> None:
        """Refuse to act on a file that has changed since it was shown, and show it as it is now."""
        assert self.decisions is not None
        if in_words(self.decisions) != self._words or latest_call(self.decisions) != self._latest_call:
            self._read()
            self._on_decision()
            raise WorkbenchError(
                f"{self.decisions.path} was changed outside this panel. Look under Decisions, and press again."
            )

    def _read(self) -> None:
        assert self.decisions is not None
        words = self._words = in_words(self.decisions)
        self._latest_call = latest_call(self.decisions)
        unseen = [decision for decision in (*words, *self._latest_call) if decision not in self._indices]
        self._indices |= dict.fromkeys(unseen) | located(unseen, self._catalog, {})
        here = {decision: index for decision, index in self._indices.items() if index is not None}
        listed = [decision for decision in words if decision in here]
        self.marks = {here[decision]: words[decision] for decision in listed}
        self.changes = [decision for decision in listed if words[decision] != "kept"]
        new_classes = [decision.class_name for decision in listed if decision.class_name]
        self._class_names = dict.fromkeys([*self._catalog.classes.names, *new_classes])
        set_choices(self._class, ("as suggested", _SUGGESTED), *as_choices(self._class_names), ("a new one…", _NEW))

        title = f"{counted(len(listed), 'decision')}, saved in {self.decisions.path}. Show has them as “decided”."
        html = hint(title if listed else "No decisions yet.")
        if len(words) > len(listed):
            others = f"{counted(len(words) - len(listed), 'decision')} on examples that are not in this dataset"
            html += markup.notice(f"The file also has {others}. Apply passes over those.", "info")
        if listed:
            rows = [(here[decision], words[decision], decision.filename or "") for decision in reversed(listed)]
            html += markup.table(("Record", "Decision", "File"), rows)
        self.table.value = html
