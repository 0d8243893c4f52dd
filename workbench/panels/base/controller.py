"""Controller: what runs a panel's actions and background jobs, shows what they raise, and then redraws the panel."""

import threading
import traceback
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import ipywidgets as w

from workbench._util.progress import Progress
from workbench.errors import WorkbenchError, in_a_panel
from workbench.panels.base.lane import Lane
from workbench.viz import markup

LOCK = threading.RLock()  # one for all panels: they call each other, and separate locks could deadlock


class Controller:
    """`names` says what the panel calls each setting that an error may name.

    An error appears `at` the area that its button or lane was given, or else in `error_area`.
    """

    def __init__(self, redraw: Callable[[], None], names: Mapping[str, str]) -> None:
        self.error: Exception | None = None
        self.lanes: list[Lane] = []
        self.listeners: list[Callable[[], None]] = []  # called after each redraw
        self.names, self.is_closed = dict(names), False
        self._redraw, self._areas, self._is_quiet = redraw, list[w.HTML](), False
        self.error_area = self.area()

    def area(self) -> w.HTML:
        self._areas.append(w.HTML())
        return self._areas[-1]

    def lane(self, on_progress: Callable[[Progress], None] | None = None, *, at: w.HTML | None = None) -> Lane:
        self.lanes.append(Lane(partial(self.guard, at=at), on_progress))
        return self.lanes[-1]

    def button(self, text: str, action: Callable[[], object], *, at: w.HTML | None = None, **options: Any) -> w.Button:
        button = w.Button(description=text, layout={"width": "auto", "flex": "none"}, **options)
        # `click()` from Python fires even when a button is disabled.
        button.on_click(lambda _: None if button.disabled else self.act(action, at=at))
        return button

    def on_change(self, action: Callable[[], object], *widgets: w.Widget, at: w.HTML | None = None) -> None:
        def changed(_: object) -> None:
            with LOCK:
                if not self._is_quiet:
                    self.act(action, at=at)

        for widget in widgets:
            widget.observe(changed, "value")

    def act(self, action: Callable[[], object], *, at: w.HTML | None = None) -> None:
        """Do what the user asked for. That puts an end to the earlier error."""
        with LOCK:
            self.error = None
            for area in self._areas:
                area.value = ""
            self.guard(action, at=at)

    def guard(self, action: Callable[[], object], *, at: w.HTML | None = None) -> None:
        """Errors in handlers and threads would vanish, so they are kept and shown."""
        with LOCK:
            # Controls that the panel sets itself do not count as the user's changes.
            was_quiet, self._is_quiet = self._is_quiet, True
            try:
                try:
                    action()
                finally:
                    for redraw in () if self.is_closed else (self._redraw, *self.listeners):
                        redraw()
            except Exception as error:
                self.error, (at or self.error_area).value = error, self._error_html(error)
            finally:
                self._is_quiet = was_quiet

    def _error_html(self, error: Exception) -> str:
        if isinstance(error, WorkbenchError):
            return markup.notice(in_a_panel(error, self.names), "error")
        details = markup.folded("Details", markup.code("".join(traceback.format_exception(error))))
        return markup.notice(f"{type(error).__name__}: {error}", "error") + details
