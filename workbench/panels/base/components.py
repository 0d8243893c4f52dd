"""The panels' own widgets: the base of those that a module in static/ draws, the list of rows, and the path picker."""

import os
from collections.abc import Callable, Mapping, Sequence
from importlib.resources import files as package_files
from pathlib import Path
from typing import Any, NamedTuple

import anywidget
import ipywidgets as w
import traitlets as t

from workbench._util import files
from workbench.image.codec import SUFFIXES
from workbench.panels.base.jobs import Action, do_nothing
from workbench.panels.base.links import Links, group

_MAX_ENTRIES = 500  # the path picker lists no more than this


def static(*names: str) -> str:
    return "\n".join((package_files("workbench.panels") / "static" / name).read_text("utf-8") for name in names)


class Component(anywidget.AnyWidget):
    def __init__(self, links: Links, **traits: Any) -> None:
        super().__init__(**traits)
        self._model = links.model
        self.on_msg(lambda _, message, buffers: self.receive(message))

    def receive(self, message: Mapping[str, Any]) -> None:
        """Take a message from the page."""
        raise NotImplementedError


class ListRow(NamedTuple):
    """A row of a RowList. Without an `action`, it is a heading."""

    label: str
    action: Action | None = None
    note: str = ""  # at the right
    is_chosen: bool = False
    color: str = ""  # of a dot
    key: str = ""
    tip: str = ""
    depth: int = 0
    is_on: bool | None = None  # of a switch, whose action is the button "switch"
    buttons: Mapping[str, Action] = {}  # by their labels


class RowList(Component):
    """A list of rows to click, which static/list.js draws. With a `prompt`, it ends in a box for adding a row."""

    _esm = static("common.js", "list.js")

    label = t.Unicode().tag(sync=True)
    prompt = t.Unicode().tag(sync=True)
    rows: Any = t.List().tag(sync=True)

    def __init__(
        self,
        links: Links,
        label: str,
        read: Callable[[], Sequence[ListRow]],
        prompt: str = "",
        add: Action = do_nothing,
    ) -> None:
        super().__init__(links, label=label, prompt=prompt)
        self._add = add
        self._read = read
        links.traits(self, rows=lambda: list(map(_as_json, read())))

    def receive(self, message: Mapping[str, Any]) -> None:
        if "typed" in message:
            self._model.act(self._add, message["typed"])
            return
        row = dict(enumerate(self._read())).get(message["row"])
        if row is None or row.label != message["label"]:  # the page showed an earlier list
            return
        action = row.buttons.get(message["button"]) if message["button"] else row.action
        if action:
            self._model.act(action)


def _as_json(row: ListRow) -> dict[str, Any]:
    return row._asdict() | {"action": row.action is not None, "buttons": list(row.buttons)}


def path_box(links: Links, label: str, placeholder: str) -> w.Text:
    """Make a box for the path of a model's source. Enter reads the source again, even if the path is the same."""
    model: Any = links.model
    box = links.text_box(label, lambda: model.path, model.choose_path, "wb-grow", placeholder)
    box.on_msg(lambda *_: model.act(model.choose_path, box.value))
    return box


def folder_list(links: Links, menu: str) -> w.Box:
    """Browse the kernel's machine for a model's source, in a menu. An upload would drop the connection at 10 MB."""
    model: Any = links.model
    folder = Path.cwd()
    rows: list[ListRow] = []

    def start(is_open: bool) -> None:
        if is_open:
            typed = Path(os.path.abspath(model.path))
            enter(next(filter(os.path.isdir, (typed, *typed.parents))))

    def enter(path: Path) -> None:
        nonlocal folder, rows
        with files.explained(f"read {path}"):
            entries = [entry for entry in path.iterdir() if not files.is_litter(entry.name)]
        entries = [entry for entry in entries if entry.suffix.lower() not in SUFFIXES or entry.is_dir()]  # no images
        entries.sort(key=lambda entry: files.natural(entry.name.casefold()))
        entries.sort(key=Path.is_dir, reverse=True)
        folder = path
        rows = [ListRow("../", lambda: enter(path.parent)), *map(row_of, entries[:_MAX_ENTRIES])]
        if len(entries) > _MAX_ENTRIES:
            rows.append(ListRow("Type the path of any other entry.", do_nothing))

    def row_of(path: Path) -> ListRow:
        name = files.printable(path.name)
        return ListRow(f"{name}/", lambda: enter(path)) if path.is_dir() else ListRow(name, lambda: pick(path))

    def pick(path: Path) -> None:
        model.choose_path(str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path))

    links.follow(lambda: model.open_menu == menu, start)
    title = links.text(lambda: files.printable(str(folder)), "wb-grow")
    header = group("wb-row", title, links.button("Use this folder", lambda: pick(folder)))
    return group("wb-column wb-folders", header, RowList(links, "Files", lambda: rows))
