"""What all panels share: an error area, background lanes, and the Python for their present state."""

import time
from collections.abc import Mapping
from typing import Any, ClassVar

import ipywidgets as w

from workbench.widgets import controls
from workbench.widgets.controller import LOCK, Controller

_STYLE = """<style>
.wb-panel { gap: 6px; color: var(--jp-ui-font-color1); background: var(--jp-layout-color1); padding: 4px }
.wb-panel .widget-html-content { line-height: 1.4; min-width: 0 }
.wb-panel .widget-box, .wb-panel .widget-html { flex-shrink: 0; max-width: 100%; margin: 0 }
.wb-panel .widget-html:has(> .widget-html-content:empty) { display: none }
.wb-panel .jupyter-widget-Collapse-contents, .wb-panel .widget-tab > .widget-tab-contents { padding: 6px }
.wb-panel .jupyter-widget-Collapse-header { padding: 3px 8px; font-weight: normal }
.wb-panel input:disabled, .wb-panel select:disabled { opacity: .5 }
.wb-tile { position: relative; overflow: hidden; font-size: 11px; outline-offset: -3px }
.wb-tile .widget-html-content { font-size: 11px }
.wb-tile img { object-fit: contain; margin: 0; width: 100%; aspect-ratio: 1; background: var(--jp-layout-color2) }
.wb-tile.wb-tiny img { image-rendering: pixelated }
.wb-tile.wb-chosen img { outline: 3px solid var(--jp-brand-color1); outline-offset: -3px }
.wb-tile.wb-dropped img { opacity: .25 }
.wb-tile button { position: absolute; inset: 0; width: 100%; height: 100%; margin: 0; opacity: 0 }
.wb-step { border-top: 1px solid var(--jp-border-color2); padding: 2px 0 }
.wb-panel .wb-options { margin-left: 14px; max-width: calc(100% - 14px) }
.wb-step .widget-readout { min-width: 76px; font-size: 12px }
</style>"""


class Panel(w.VBox):
    children: tuple[w.Widget, ...]
    _CONTROLS: ClassVar[Mapping[str, str]] = {}  # what this panel calls the settings that an error may name

    def __init__(self) -> None:
        super().__init__()
        self.add_class("wb-panel")
        self._ui = Controller(lambda: self.code, self._CONTROLS)
        self._code_fold = controls.fold("Python for this", self._ui.code_area)

    @property
    def error(self) -> Exception | None:
        """The latest failure, until the next action."""
        return self._ui.error

    @error.setter
    def error(self, error: Exception | None) -> None:
        self._ui.error = error

    @property
    def code(self) -> str:
        """A script that repeats the panel's present state."""
        with LOCK:
            return script(self._lines())

    def wait(self, timeout: float | None = None) -> None:
        """Block until the background work is done, and raise its error if it failed."""
        end = None if timeout is None else time.monotonic() + timeout
        while True:
            with LOCK:  # a finishing job may start another, but only while it holds this
                busy = [lane for lane in self._ui.lanes if lane.is_busy]
            if not busy:
                break
            if not busy[0].wait(None if end is None else max(0, end - time.monotonic())):
                raise TimeoutError(f"The panel is still working after {timeout} seconds.")
        if self.error:
            raise self.error

    def close(self) -> None:
        """Stop the background work, and release every widget."""
        for lane in self._ui.lanes if hasattr(self, "_ui") else ():
            lane.cancel()
        children, self.children = self.children, ()
        for child in children:
            controls.dispose(child)
        super().close()

    def __repr__(self) -> str:
        return f"{type(self).__name__} (run this cell in JupyterLab to use it)"

    def _lines(self) -> list[str]:
        raise NotImplementedError

    def _arrange(self, *children: w.Widget) -> None:
        self.children = (w.HTML(_STYLE, layout={"display": "none"}), *children)


def script(lines: list[str]) -> str:
    imports = ["import workbench as wb"]
    if any("aug." in line for line in lines):
        imports.append("from workbench import augment as aug")
    return "\n".join([*imports, "", *lines, ""])


def call(function: str, *arguments: str, **options: object) -> str:
    """Python for a call. `arguments` are source already; `options` are values."""
    return f"{function}({', '.join([*arguments, *(f'{name}={value!r}' for name, value in options.items())])})"


def changed_from(defaults: Mapping[str, object], options: Mapping[str, Any]) -> dict[str, Any]:
    """The options that are worth spelling out."""
    return {name: value for name, value in options.items() if value != defaults.get(name)}
