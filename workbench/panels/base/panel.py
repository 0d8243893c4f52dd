"""What all panels share. Each has one state, which actions replace, the widgets follow and `.code` is made from."""

import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from importlib.resources import files
from typing import Any, ClassVar, Generic, Protocol, TypeVar

import ipywidgets as w
from IPython.display import display

from workbench.errors import WorkbenchError
from workbench.panels.base import controls
from workbench.panels.base.controller import LOCK, Controller
from workbench.panels.base.python import script
from workbench.panels.base.still import Sketch, Still
from workbench.viz import markup

STATIC = files("workbench.panels") / "static"
_PATIENCE = 3  # seconds that showing a panel waits for something to make a still image of


class State(Protocol):
    """A frozen dataclass."""

    def lines(self) -> list[str]:
        """Python that repeats it."""


Own = TypeVar("Own", bound=State)


class Panel(w.VBox, Generic[Own]):
    children: tuple[w.Widget, ...]
    _NAMES: ClassVar[Mapping[str, str]] = {}  # for the settings that an error may name, beside the bound controls

    def __init__(self, state: Own) -> None:
        super().__init__()
        self.add_class("wb-panel")
        self._state, self._followed = state, state
        self._bound: dict[str, w.Widget] = {}
        self._ui = Controller(self._redraw, self._NAMES)
        self._still, self._code_area = Still(self._ui), w.HTML().add_class("wb-code")
        self._code_fold = controls.fold("Python for this", self._code_area)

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
        return script(self._state.lines())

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
        if hasattr(self, "_ui"):
            self._ui.is_closed = True
            for lane in self._ui.lanes:
                lane.cancel()
        children, self.children = self.children, ()
        for child in children:
            controls.dispose(child)
        super().close()

    def __repr__(self) -> str:
        return f"{type(self).__name__} (run this cell in JupyterLab to use it)"

    def _ipython_display_(self) -> None:
        display(self._repr_mimebundle_(), raw=True)
        end = time.monotonic() + _PATIENCE
        while self._sketch() is None and time.monotonic() < end:
            with suppress(TimeoutError):
                with suppress(WorkbenchError):
                    self.wait(0.05)
                break
        self._still.display(self._sketch())

    def _sketch(self) -> Sketch | None:
        """What the still image shows."""
        raise NotImplementedError

    def _show(self, state: Own) -> None:
        """Make the widgets say what the state says."""
        raise NotImplementedError

    def _set(self, **changes: Any) -> None:
        # A ticked Replace is for one name, so it is unticked whenever the name changes.
        if "out" in changes:
            changes["overwrite"] = False
        self._state = replace(self._state, **changes)  # type: ignore[type-var]

    def _bind(
        self, name: str, control: Any, then: Callable[[], object] = lambda: None, at: w.HTML | None = None
    ) -> Any:
        """Tie a control to a field of the state. `then` follows each change by the user."""

        def changed() -> None:
            self._set(**{name: control.value})
            then()

        control.value, self._bound[name] = getattr(self._state, name), control
        self._ui.names.setdefault(name, f"“{control.description}”")
        self._ui.on_change(changed, control, at=at)
        return control

    def _redraw(self) -> None:
        state, earlier, self._followed = self._state, self._followed, self._state
        self._show(state)
        for name, control in self._bound.items():
            # Only what has changed: the user may be changing another control at this moment.
            if getattr(state, name) != getattr(earlier, name):
                control.value = getattr(state, name)
        try:
            self._code_area.value = markup.code(self.code)
        except WorkbenchError:
            self._code_area.value = markup.code("# Fix the setting first.")
        self._still.follow(self._sketch())

    def _arrange(self, *children: w.Widget) -> None:
        style = f"<style>{(STATIC / 'panel.css').read_text()}</style>"
        self.children = (w.HTML(style, layout={"display": "none"}), *children)
