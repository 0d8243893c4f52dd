"""Controller: what runs a panel's actions and background jobs, and shows what they raise."""

import threading
import traceback
from collections.abc import Callable, Mapping
from typing import Any

import ipywidgets as w

from workbench._util.progress import Progress
from workbench.errors import WorkbenchError, worded
from workbench.viz import markup
from workbench.widgets.lane import Lane

LOCK = threading.RLock()  # one for all panels: they call each other, and separate locks could deadlock


class Controller:
    """`code` gives the panel's Python. `controls` says what the panel calls each setting that an error may name."""

    def __init__(self, code: Callable[[], str], controls: Mapping[str, str]) -> None:
        self.error: Exception | None = None
        self.lanes: list[Lane] = []
        self.error_area, self.code_area = w.HTML(), w.HTML()
        self._code, self._controls, self._is_quiet = code, controls, False

    def lane(
        self, on_progress: Callable[[Progress], None] = lambda _: None, on_idle: Callable[[], None] = lambda: None
    ) -> Lane:
        self.lanes.append(Lane(self._guard, on_progress, on_idle))
        return self.lanes[-1]

    def button(self, text: str, action: Callable[[], object], **options: Any) -> w.Button:
        button = w.Button(description=text, layout={"width": "auto", "flex": "none"}, **options)
        # `click()` from Python fires even when a button is disabled.
        button.on_click(lambda _: None if button.disabled else self.act(action))
        return button

    def on_change(self, action: Callable[[], object], *widgets: w.Widget) -> None:
        def changed(_: object) -> None:
            with LOCK:
                if not self._is_quiet:
                    self.act(action)

        for widget in widgets:
            widget.observe(changed, "value")

    def act(self, action: Callable[[], object]) -> None:
        """Do what the user asked for."""
        with LOCK:
            self.error, self.error_area.value = None, ""
            self._guard(action)

    def _guard(self, action: Callable[[], object]) -> None:
        """Errors in handlers and threads would vanish, so they are kept and shown."""
        with LOCK:
            # Controls that the panel sets itself do not count as the user's changes.
            was_quiet, self._is_quiet = self._is_quiet, True
            try:
                action()
                self.code_area.value = markup.code(self._code())
            except Exception as error:
                self.error, self.error_area.value = error, self._error_html(error)
            finally:
                self._is_quiet = was_quiet

    def _error_html(self, error: Exception) -> str:
        if isinstance(error, WorkbenchError):
            return markup.notice(
                worded(error, lambda name, value: self._controls.get(name, f"{name}={value}")), "error"
            )
        details = markup.folded("Details", markup.code("".join(traceback.format_exception(error))))
        return markup.notice(f"{type(error).__name__}: {error}", "error") + details
