"""What all panels share: an error area, background lanes, and the Python for their present state."""

import threading
import time
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, ClassVar

import ipywidgets as w

from workbench import markup
from workbench.errors import WorkbenchError
from workbench.progress import Progress
from workbench.widgets import controls
from workbench.widgets.jobs import Lane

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
.wb-step .widget-readout { min-width: 76px; font-size: 12px }
</style>"""


class Panel(w.VBox):
    children: tuple[w.Widget, ...]
    # How the options that an error names are called in this panel.
    _WORDING: ClassVar[Mapping[str, str]] = {}

    def __init__(self) -> None:
        super().__init__()
        self.add_class("wb-panel")
        self.error: Exception | None = None  # the latest failure, until the next action
        self._lock, self._is_quiet = threading.RLock(), False
        self._lanes: list[Lane] = []
        self._error_area, self._code_area = w.HTML(), w.HTML()
        self._code_fold = controls.fold("Python for this", self._code_area)

    @property
    def code(self) -> str:
        """A script that repeats the panel's present state."""
        with self._lock:
            return script(self._lines())

    def wait(self, timeout: float | None = None) -> None:
        """Block until the background work is done, and raise its error if it failed."""
        end = None if timeout is None else time.monotonic() + timeout
        while True:
            with self._lock:  # a finishing job may start another, but only while it holds this
                busy = [lane for lane in self._lanes if lane.is_busy]
            if not busy:
                break
            if not busy[0].wait(None if end is None else max(0, end - time.monotonic())):
                raise TimeoutError(f"The panel is still working after {timeout} seconds.")
        if self.error:
            raise self.error

    def close(self) -> None:
        """Stop the background work, and release every widget."""
        for lane in getattr(self, "_lanes", ()):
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

    def _lane(
        self, on_progress: Callable[[Progress], None] = lambda _: None, on_idle: Callable[[], None] = lambda: None
    ) -> Lane:
        self._lanes.append(Lane(self._guard, on_progress, on_idle))
        return self._lanes[-1]

    def _button(self, text: str, action: Callable[[], object], **options: Any) -> w.Button:
        button = w.Button(description=text, layout={"width": "auto", "flex": "none"}, **options)
        # `click()` from Python fires even when a button is disabled.
        button.on_click(lambda _: None if button.disabled else self._act(action))
        return button

    def _on_change(self, action: Callable[[], object], *widgets: w.Widget) -> None:
        def changed(_: object) -> None:
            with self._lock:
                if not self._is_quiet:
                    self._act(action)

        for widget in widgets:
            widget.observe(changed, "value")

    def _act(self, action: Callable[[], object]) -> None:
        """Do what the user asked for."""
        with self._lock:
            self.error, self._error_area.value = None, ""
            self._guard(action)

    def _guard(self, action: Callable[[], object]) -> None:
        """Errors in handlers and threads would vanish, so they are kept and shown."""
        with self._lock, self._quietly():
            try:
                action()
                self._code_area.value = markup.code(self.code)
            except Exception as error:
                self.error = error
                self._error_area.value = self._error_html(error)

    @contextmanager
    def _quietly(self) -> Iterator[None]:
        """Controls that the panel sets itself do not count as the user's changes."""
        before, self._is_quiet = self._is_quiet, True
        try:
            yield
        finally:
            self._is_quiet = before

    def _error_html(self, error: Exception) -> str:
        if not isinstance(error, WorkbenchError):
            details = markup.folded("Details", markup.code("".join(traceback.format_exception(error))))
            return markup.notice(f"{type(error).__name__}: {error}", "error") + details
        message = str(error)
        for option, control in self._WORDING.items():
            message = message.replace(option, control)
        return markup.notice(message, "error")


def script(lines: list[str]) -> str:
    imports = ["import workbench as wb"] + ["from workbench import augment as aug"] * any(
        "aug." in line for line in lines
    )
    return "\n".join([*imports, "", *lines, ""])


def call(function: str, *arguments: str, **options: object) -> str:
    """Python for a call. `arguments` are source already; `options` are values."""
    return f"{function}({', '.join([*arguments, *(f'{name}={value!r}' for name, value in options.items())])})"


def changed_from(defaults: Mapping[str, object], options: Mapping[str, Any]) -> dict[str, Any]:
    """The options that are worth spelling out."""
    return {name: value for name, value in options.items() if value != defaults.get(name)}
