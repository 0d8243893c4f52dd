"""The converter's controls for how a table or a binary is read."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import ipywidgets as w

from workbench import files
from workbench.progress import Watcher
from workbench.records.reader import Records
from workbench.sources.binaries import CifarBin
from workbench.sources.listing import Source
from workbench.sources.recognition import kind_of, source_at
from workbench.sources.tables import ImageList
from workbench.widgets import controls
from workbench.widgets.controls import field, row


class SourceOptions(w.VBox):
    """Empty fields and "guess" leave the choice to the source."""

    def __init__(self) -> None:
        guess = ("guess", None)
        self.shape = controls.text("Height × width × channels", 300, placeholder="guess")
        self.label_bytes = field(w.Dropdown, "Label bytes", 160, options=[guess, ("0", 0), ("1", 1), ("2", 2)])
        self.label_index = field(w.Dropdown, "Label", 170, options=[("last (fine)", -1), ("first (coarse)", 0)])
        self.order = field(w.Dropdown, "Colours in", 160, options=[guess, ("planes", True), ("rows", False)])
        self.root = controls.text("Images are under", 400, placeholder="the table's folder")
        self.columns = {
            f"{kind}_column": controls.text(f"{kind.capitalize()} column", 220, placeholder="find it")
            for kind in ("path", "label", "split")
        }
        self._rows = {
            CifarBin: row(self.shape, self.label_bytes, self.order, self.label_index),
            ImageList: row(*self.columns.values(), self.root),
        }
        self.inputs = [control for one in self._rows.values() for control in one.children]
        super().__init__(list(self._rows.values()))
        self.show_for(None)

    def reset(self) -> None:
        for control in self.inputs:
            control.value = "" if isinstance(control, w.Text) else control.options[0][1]

    def show_for(self, kind: type | None) -> None:
        for own_kind, one in self._rows.items():
            controls.show(one, own_kind is kind)

    def opener(self, typed: str) -> Callable[[Watcher], Source | Records]:
        """Reads the controls now, and opens the source when it is called."""
        binary: dict[str, Any] = {
            "shape": controls.sides_in(self.shape),
            "label_bytes": self.label_bytes.value,
            "label_index": self.label_index.value,
            "channels_first": self.order.value,
        }
        texts = {name: control.value.strip() for name, control in (*self.columns.items(), ("root", self.root))}
        table: dict[str, Any] = {
            name: int(text) if text.isdecimal() and name != "root" else text or None for name, text in texts.items()
        }

        def open_source(progress: Watcher) -> Source | Records:
            path = files.existing_path(typed)
            self.show_for(kind := kind_of(path))
            if kind in self._rows:
                return CifarBin(path, **binary) if kind is CifarBin else ImageList(path, **table)
            return source_at(path, progress)

        return open_source

    def adopt(self, source: Source | Records) -> Path | None:
        """Show how a source made in Python is read. Returns its path, if it has just one."""
        self.show_for(type(source))
        if isinstance(source, CifarBin):
            self.shape.value = " x ".join(map(str, source._shape or ()))
            self.label_bytes.value, self.order.value = source._label_bytes, source._channels_first
            self.label_index.value = 0 if source.label_index in (0, -2) else -1
            return source._given[0] if len(source._given) == 1 else None
        if isinstance(source, ImageList):
            self.root.value = str(source.root or "")
            for name, column in source._columns.items():
                self.columns[name].value = "" if column is None else str(column)
            return source.table
        return getattr(source, "path", None)
