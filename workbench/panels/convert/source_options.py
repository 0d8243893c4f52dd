"""The converter's controls for how a folder, a table or a binary is read."""

from collections.abc import Callable
from typing import Any, Literal

import ipywidgets as w

from workbench._util.progress import Watcher
from workbench.data.dataset import Dataset
from workbench.formats.detect import BINARY, FOLDER, TABLE, Format, format_to_convert, open_as, suited
from workbench.formats.layouts import LAYOUTS
from workbench.panels.base import controls
from workbench.panels.base.controls import field, row

NO_GROUPS = "none"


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
        self.kept = controls.text("Keep columns", 300, placeholder="none, or names with commas")
        self.format = field(w.Dropdown, "Read as", 220, options=[("detect", None), *((name, name) for name in LAYOUTS)])
        self.format.index = 0  # ipywidgets takes a value of None for no choice
        self.group = controls.text("Group by", 400, placeholder=f"find it; or a column, folder or {NO_GROUPS}")
        self._rows = {
            FOLDER: row(self.format),
            BINARY: row(self.shape, self.label_bytes, self.order, self.label_index),
            TABLE: row(*self.columns.values(), self.kept, self.root),
        }
        self.inputs = [control for one in self._rows.values() for control in one.children]
        super().__init__([*self._rows.values(), row(self.group)])
        self.show_for(None)

    @property
    def group_column(self) -> str | int | Literal[False] | None:
        """What “Group by” says, as `open_dataset` takes it. A number counts a table's columns."""
        typed = self.group.value.strip()
        if typed.casefold() in (NO_GROUPS, "false"):
            return False
        if typed.isdecimal():
            return int(typed)
        return typed or None

    def reset(self) -> None:
        self.group.value = ""
        for control in self.inputs:
            control.value = "" if isinstance(control, w.Text) else control.options[0][1]

    def show_for(self, format: Format | None) -> None:
        for own, one in self._rows.items():
            controls.show(one, own is format or (own is TABLE and format is FOLDER and self.format.value == "tables"))

    def opener(self, typed: str) -> Callable[[Watcher], Dataset]:
        """Reads the controls now, and opens the source when it is called."""
        binary: dict[str, Any] = {
            "shape": controls.sides_in(self.shape.value, "shape"),
            "label_bytes": self.label_bytes.value,
            "label_index": self.label_index.value,
            "channels_first": self.order.value,
        }
        texts = {name: control.value.strip() for name, control in (*self.columns.items(), ("root", self.root))}
        table: dict[str, Any] = {
            name: int(text) if text.isdecimal() and name != "root" else text or None for name, text in texts.items()
        }
        table["keep_columns"] = [name.strip() for name in self.kept.value.split(",") if name.strip()]
        layout = self.format.value
        group_column = self.group_column

        def open_source(progress: Watcher) -> Dataset:
            self.show_for(format := format_to_convert(typed))
            if layout == "tables":
                format = suited(format, [name for name, value in table.items() if value not in (None, [])])
            options = {BINARY: binary, TABLE: table, FOLDER: {"format": layout}}
            return open_as(format, typed, progress, group_column=group_column, **options.get(format, {}))

        return open_source

    def adopt(self, source: Dataset) -> str:
        """Show how a source made in Python is read. Returns its path, if it has just one."""
        function, path, options = source._origin.call
        group_column = options.get("group_column")
        if group_column is not None:
            self.group.value = NO_GROUPS if group_column is False else str(group_column)
        by_labels = options.get("labels", "folders") if function == "ImageFolder" else None
        self.format.value = options.get("format", by_labels)
        self.show_for({"CifarBin": BINARY, "ImageList": TABLE}.get(function, FOLDER if self.format.value else None))
        if function == "CifarBin":
            self.shape.value = " x ".join(map(str, options["shape"] or ()))
            self.label_bytes.value, self.order.value = options["label_bytes"], options["channels_first"]
            self.label_index.value = 0 if options.get("label_index") in (0, -2) else -1
        elif function == "ImageList":
            for name, control in (*self.columns.items(), ("root", self.root)):
                control.value = "" if options[name] is None else str(options[name])
            self.kept.value = ", ".join(map(str, options["keep_columns"] or ()))
        return path if type(path) is str else ""
