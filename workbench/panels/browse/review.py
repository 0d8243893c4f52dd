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
from workbench.panels.base import controls
from workbench.panels.base.controller import Controller
from workbench.panels.base.controls import field, row
from workbench.tfrecord.catalog import RecordCatalog
from workbench.viz import markup

_SUGGESTED, _NEW = object(), object()  # choices beside the classes


def decisions_file(data: Dataset) -> Path:
    """In the working folder, since the dataset's own may be read-only. The same data finds it again.

    Records are known by their content, and a folder or table by its place, since people edit those.
    """
    source = data._catalog
    sizes = [(shard.path.name, shard.size) for shard in source.shards] if isinstance(source, RecordCatalog) else []
    place = data.path.resolve()
    if sizes or not place.exists():
        identity = [*sizes, *(example.digest for example in data._whole()[:3])]
    else:
        identity = [str(place).removeprefix(f"{Path.cwd()}{os.sep}")]  # so that a project can be moved whole
    return Path(f"{place.name}-{xxhash.xxh32_hexdigest(ascii(identity).encode())[:6]}.decisions.json")


class Review(w.VBox):
    """Its state is the file of decisions. `made` has them in words, by index, and is a new object after each change."""

    def __init__(
        self,
        ui: Controller,
        selected: Callable[[], Dataset],
        suggestion: Callable[[int], str | None],
        on_decision: Callable[[], None],
    ) -> None:
        self.decisions: Decisions | None = None
        self.made: Mapping[int, str] = {}
        self._words: Mapping[Decision, str] = {}  # the whole file, as it was last read
        self._latest_call: list[Decision] = []  # what Undo takes back
        self._here: list[Decision] = []  # the changes to this dataset
        self._selected, self._suggestion, self._on_decision = selected, suggestion, on_decision
        self._places: dict[Decision, int | None] = {}  # finding a decision's example reads it, so that is done once
        self.list, self.error_area = w.HTML(), ui.area()
        self.actions = {
            "k": ("Keep", self._keep),
            "d": ("Drop", self._drop),
            "r": ("Relabel as", self._relabel),
            "u": ("Undecide", self._undecide),
        }
        self._buttons = [
            ui.button(words, action, at=self.error_area, tooltip=f"{words} ({key.upper()})")
            for key, (words, action) in self.actions.items()
        ]
        self._class = field(w.Dropdown, "class", 200)
        self._new_class = field(w.Text, "named", 170)
        self._undo = ui.button("Undo", self._undo_latest, at=self.error_area, tooltip="Take back the latest action")
        ui.on_change(lambda: None, self._class, self._new_class)
        *deciding, undecide = self._buttons
        super().__init__([row(*deciding, self._class, self._new_class, undecide, self._undo), self.error_area])

    def use(self, data: Dataset, decisions: Decisions | files.PathLike | None) -> None:
        self.decisions = decisions if isinstance(decisions, Decisions) else Decisions(decisions or decisions_file(data))
        self._source, self._places = data._catalog, {}
        self._read()
        self._class.index = 0

    def on_click(self, then: Callable[[], None]) -> None:
        for button in (*self._buttons, self._undo):
            button.on_click(lambda _: then())

    @property
    def has_changes(self) -> bool:
        return bool(self._here)

    def to_apply(self) -> Decisions:
        """Just those that are shown."""
        self._check_current()
        return Decisions.of(self._here)

    def refresh(self, *, has_selection: bool) -> None:
        for button in self._buttons:
            button.disabled = not has_selection
        self._undo.disabled = not self._latest_call
        controls.show(self._new_class, self._class.value is _NEW)

    def _keep(self) -> None:
        self._decide(Decisions.keep, self._selected())

    def _drop(self) -> None:
        self._decide(Decisions.drop, self._selected())

    def _undecide(self) -> None:
        selected = self._selected()
        decided = selected.select(np.isin(selected.indices, list(self.made)))
        if not len(decided):
            raise WorkbenchError("Nothing has been decided on the selected images.")
        self._decide(Decisions.undo, decided)

    def _undo_latest(self) -> None:
        self._check_current()
        if all(self._places[decision] is None for decision in self._latest_call):
            raise WorkbenchError(
                "The latest action was on examples that are not in this dataset, so it is not undone from here. "
                "To clear a decision, select its image and press Undecide."
            )
        self._decide(Decisions.undo)

    def _relabel(self) -> None:
        selected, chosen = self._selected(), self._typed_class() if self._class.value is _NEW else self._class.value
        by_class = defaultdict(list)
        for index in selected.indices.tolist():
            check_one_class(*self._source.locate(index))
            if (name := self._suggestion(index) if chosen is _SUGGESTED else chosen) is None:
                raise WorkbenchError(f"No class is suggested for example {index}. Choose one beside “Relabel as”.")
            by_class[name].append(index)
        self._decide(relabel_each, {name: selected.select(indices) for name, indices in by_class.items()})
        if self._class.value is _NEW:
            self._class.value, self._new_class.value = chosen, ""

    def _typed_class(self) -> str:
        if not (name := files.printable(self._new_class.value.strip())):
            raise WorkbenchError("Type the new class's name beside “named”.")
        if same := [other for other in self._names if other.casefold() == name.casefold()]:
            raise WorkbenchError(f"There is a class {same[0]!r} already. Choose it from the list.")
        return name

    def _decide(self, method: Callable[..., None], *arguments: object) -> None:
        method(self.decisions, *arguments)
        self._read()
        self._on_decision()

    def _check_current(self) -> None:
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
        new = [decision for decision in (*words, *self._latest_call) if decision not in self._places]
        self._places |= dict.fromkeys(new) | located(new, self._source, {})
        here = {one: index for one in words if (index := self._places[one]) is not None}
        self.made = {index: words[one] for one, index in here.items()}
        self._here = [one for one in here if words[one] != "kept"]

        self._names = list(
            dict.fromkeys([*self._source.classes.names, *filter(None, (one.class_name for one in here))])
        )
        choices = [("as suggested", _SUGGESTED), *((name, name) for name in self._names), ("a new one…", _NEW)]
        controls.set_options(self._class, choices)
        rows = [(index, words[one], one.filename or "") for one, index in reversed(here.items())]
        title = f"{counted(len(rows), 'decision')}, saved in {self.decisions.path}. Show has them as “decided”."
        self.list.value = markup.paragraph(title if rows else "No decisions yet.", muted=True)
        if strays := len(words) - len(here):
            others = f"{counted(strays, 'decision')} on examples that are not in this dataset"
            self.list.value += markup.notice(f"The file also has {others}. Apply passes over those.", "info")
        self.list.value += markup.table(("Record", "Decision", "File"), rows) if rows else ""
