"""The converter's controls for how a table or a binary is read."""

from collections.abc import Callable
from typing import Any

import ipywidgets as w

from workbench._util.progress import Watcher
from workbench.data.dataset import Dataset, origin_of
from workbench.sources.detect import BINARY, TABLE, Format, format_to_convert, open_as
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
            BINARY: row(self.shape, self.label_bytes, self.order, self.label_index),
            TABLE: row(*self.columns.values(), self.root),
        }
        self.inputs = [control for one in self._rows.values() for control in one.children]
        super().__init__(list(self._rows.values()))
        self.show_for(None)

    def reset(self) -> None:
        for control in self.inputs:
            control.value = "" if isinstance(control, w.Text) else control.options[0][1]

    def show_for(self, format: Format | None) -> None:
        for own, one in self._rows.items():
            controls.show(one, own is format)

    def opener(self, typed: str) -> Callable[[Watcher], Dataset]:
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

        def open_source(progress: Watcher) -> Dataset:
            self.show_for(format := format_to_convert(typed))
            return open_as(format, typed, progress, **{BINARY: binary, TABLE: table}.get(format, {}))

        return open_source

    def adopt(self, source: Dataset) -> str:
        """Show how a source made in Python is read. Returns its path, if it has just one."""
        function, path, options = origin_of(source).call
        self.show_for({"CifarBin": BINARY, "ImageList": TABLE}.get(function))
        if function == "CifarBin":
            self.shape.value = " x ".join(map(str, options["shape"] or ()))
            self.label_bytes.value, self.order.value = options["label_bytes"], options["channels_first"]
            self.label_index.value = 0 if options.get("label_index") in (0, -2) else -1
        elif function == "ImageList":
            for name, control in (*self.columns.items(), ("root", self.root)):
                control.value = "" if options[name] is None else str(options[name])
        return path if isinstance(path, str) else ""
