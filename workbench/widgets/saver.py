"""Saving from a panel. A file that is there already is replaced only after a second click."""

from collections.abc import Callable

import ipywidgets as w

from workbench._util import files
from workbench.errors import WorkbenchError
from workbench.viz import markup
from workbench.widgets import controls
from workbench.widgets.controller import Controller


class Saver(w.HBox):
    def __init__(self, ui: Controller) -> None:
        self._message, self._waiting = w.HTML(), lambda: None
        self._replace = ui.button("Replace it", lambda: self._waiting(), button_style="warning")
        super().__init__([self._message, self._replace], layout={"align_items": "center", "grid_gap": "8px"})
        self.clear()

    def save(self, what: str, path: str, write: Callable[[str], None]) -> None:
        def do() -> None:
            self.clear()
            write(path)
            self.say(f"Saved {what} to {path}.")

        self.clear()
        if not path.strip():
            raise WorkbenchError(f"Type a file name for {what}.")
        if not files.is_file(files.any_path(path)):
            do()
            return
        self._message.value = markup.notice(f"{path} exists. Replace it, or type another name.")
        self._waiting, self._replace.disabled = do, False
        controls.show(self._replace, True)

    def say(self, message: str) -> None:
        self._message.value = markup.notice(message, "success")

    def clear(self) -> None:
        self._message.value, self._replace.disabled = "", True
        controls.show(self._replace, False)
