"""Saving from a panel. A file or folder that is there already is replaced only after a second click."""

from collections.abc import Callable
from pathlib import Path

import ipywidgets as w

from workbench._util import files
from workbench.errors import WorkbenchError
from workbench.panels.base import controls
from workbench.panels.base.controller import Controller
from workbench.viz import markup


class Saver(w.VBox):
    """Goes below the buttons that it serves, and shows their errors too."""

    def __init__(self, ui: Controller) -> None:
        self._ui = ui
        self._message, self.error_area, self._waiting = w.HTML(), ui.area(), lambda: None
        self._replace = ui.button("Replace it", lambda: self._waiting(), at=self.error_area, button_style="warning")
        super().__init__([controls.row(self._message, self._replace), self.error_area])
        self.clear()

    def name_field(self, description: str, width: int, name: str) -> w.Text:
        """Make the field for a name to save under. Changing the name withdraws the offer to replace the earlier one."""
        field = controls.text(description, width, name)
        self._ui.on_change(self.clear, field)
        return field

    def save(self, what: str, path: str, write: Callable[[str], object]) -> None:
        def do() -> None:
            write(path)
            self.say(f"Saved {what} to {path}.")

        self.ask(what, path, do)

    def ask(self, what: str, path: str, then: Callable[[], None]) -> None:
        """Call `then` as soon as `path` may be written."""

        def do() -> None:
            self.clear()
            then()

        self.clear()
        if not path.strip():
            raise WorkbenchError(f"Type a file name for {what}.")
        if not _is_taken(files.any_path(path)):
            do()
            return
        self._message.value = markup.notice(f"{path} exists. Replace it, or type another name.")
        self._waiting, self._replace.disabled = do, False
        controls.show(self._replace, True)

    def say(self, message: str, level: str = "success") -> None:
        self._message.value = markup.notice(message, level)

    def clear(self) -> None:
        self._message.value, self._replace.disabled = "", True
        controls.show(self._replace, False)


def _is_taken(path: Path) -> bool:
    if files.is_folder(path):
        return bool(files.children(path))
    return files.is_file(path)
