"""Panel: a state, the widgets that follow it, the Python that repeats it, and a still image of it."""

import base64
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from importlib.resources import files
from typing import Any, ClassVar, Generic, NamedTuple, Protocol, TypeVar

import ipywidgets as w
from IPython.display import DisplayHandle, display

from workbench.augment.libraries.source import imports_for
from workbench.errors import WorkbenchError
from workbench.panels.base.controller import LOCK, Action, Controller, do_nothing
from workbench.panels.base.controls import dispose, fold
from workbench.viz import markup
from workbench.viz.plots import Plot

STATIC = files("workbench.panels") / "static"
_FIRST_STILL_WAIT = 3  # seconds that displaying a panel waits for something to make a still image of
_STILL_DELAY = 1  # seconds that a panel must rest before its still image is drawn again


class PanelState(Protocol):
    """A frozen dataclass, which each action replaces."""

    def lines(self) -> list[str]:
        """Return Python that repeats this state."""


class Snapshot(NamedTuple):
    """What a panel's still image shows. JupyterLab hides that image while the panel lives, and saves it."""

    subject: object  # the image is drawn again only when this is another object
    draw: Callable[..., Plot]  # takes the subject


StateT = TypeVar("StateT", bound=PanelState)


class Panel(w.VBox, Generic[StateT]):
    """What all panels share. Make a panel the last line of a cell to show it.

    A panel works in the background, so the notebook stays free. It shows its errors instead of raising them.

    Example:
        >>> panel = wb.BrowserPanel(records)
        >>> panel.wait()
        >>> len(panel.shown), panel.error
        (60, None)
    """

    children: tuple[w.Widget, ...]
    _LABELS: ClassVar[Mapping[str, str]] = {}  # for settings that an error may name, beside those of bound controls

    def __init__(self, state: StateT) -> None:
        super().__init__()
        self.add_class("wb-panel")
        self._state = self._drawn_state = state
        self._bound: dict[str, w.Widget] = {}  # by the field of the state that each one shows
        self._ui = Controller(self._redraw, self._LABELS)
        self._code_area = w.HTML().add_class("wb-code")
        self._code_fold = fold("Python for this", self._code_area)
        self._still: DisplayHandle | None = None  # None until the panel is displayed
        self._still_subject: object = None
        self._still_drawing = self._ui.runner()

    @property
    def error(self) -> Exception | None:
        """The exception that the panel is showing, or None. The user's next action clears it.

        Example:
            >>> wb.AugmentPanel("nowhere").error
            WorkbenchError(...)
        """
        return self._ui.error

    @property
    def code(self) -> str:
        """A Python script that repeats what the panel did.

        If the controls have changed since, the call that they would make follows as a comment.

        Example:
            >>> panel = wb.ConverterPanel("photos", "my_records")
            >>> panel.wait()
            >>> print(panel.code)
            import workbench as wb
            <BLANKLINE>
            source = wb.open_dataset('photos')
            records = wb.convert(source, 'my_records')
        """
        body = "\n".join(self._state.lines())
        aug_import = ["from workbench import augment as aug"] if "aug." in body else []
        return "\n".join([*imports_for(body), "import workbench as wb", *aug_import, "", body, ""])

    def wait(self, timeout: float | None = None) -> None:
        """Block until the background work is done, and raise its error if it failed.

        Args:
            timeout: How many seconds to wait, such as 60, before raising TimeoutError. By default there is no limit.

        Example:
            >>> panel = wb.BrowserPanel("photos")
            >>> panel.wait(60)
            >>> len(panel.records)
            60
        """
        end = None if timeout is None else time.monotonic() + timeout
        while True:
            with LOCK:  # a finishing job may start another, but only while it holds this
                busy = [runner for runner in self._ui.runners if runner.is_busy]
            if not busy:
                break
            if not busy[0].wait(None if end is None else max(0, end - time.monotonic())):
                raise TimeoutError(f"The panel is still working after {timeout} seconds.")
        if self.error:
            raise self.error

    def close(self) -> None:
        """Stop the background work, remove the panel from the page and free its widgets.

        Example:
            >>> wb.BrowserPanel(records).close()
        """
        if hasattr(self, "_ui"):  # ipywidgets also closes a panel whose constructor failed
            self._ui.redraws = []
            for runner in self._ui.runners:
                runner.cancel()
        children = self.children
        self.children = ()
        for child in children:
            dispose(child)
        super().close()

    def __repr__(self) -> str:
        return f"{type(self).__name__} (run this cell in JupyterLab to use it)"

    def _ipython_display_(self) -> None:
        display(self._repr_mimebundle_(), raw=True)
        end = time.monotonic() + _FIRST_STILL_WAIT
        while self._snapshot() is None and time.monotonic() < end:
            with suppress(TimeoutError):
                with suppress(WorkbenchError):
                    self.wait(0.05)
                break
        snapshot = self._snapshot()
        self._still_subject = snapshot and snapshot.subject
        self._still = self._still or DisplayHandle()
        self._still.display(_still_bundle(snapshot), raw=True)

    def _snapshot(self) -> Snapshot | None:
        """Return what the still image should show."""
        raise NotImplementedError

    def _show(self, state: StateT) -> None:
        """Update the widgets that are not bound to a field of the state."""

    def _set(self, **changes: Any) -> None:
        # A ticked Replace is for one name, so it is unticked whenever the name changes.
        if "out" in changes:
            changes["overwrite"] = False
        self._state = replace(self._state, **changes)  # type: ignore[type-var]

    def _html(self, name: str) -> w.HTML:
        """Make a widget that shows the HTML in a field of the state."""
        self._bound[name] = w.HTML(getattr(self._state, name))
        return self._bound[name]

    def _bind(self, on_change: Action = do_nothing, /, **controls: Any) -> list[Any]:
        """Tie controls to the state's fields of the same names. `on_change` follows each change by the user."""
        for name, control in controls.items():

            def changed(name: str = name) -> None:
                self._set(**{name: controls[name].value})
                on_change()

            control.value = getattr(self._state, name)
            self._ui.on_change(changed, control)
        self._bound |= controls
        self._label_errors(controls)
        return list(controls.values())

    def _label_errors(self, controls: Mapping[str, Any]) -> None:
        """Have errors speak of these controls by their labels, in place of the options' names."""
        for name, control in controls.items():
            self._ui.labels.setdefault(name, f"“{control.description}”")

    def _redraw(self) -> None:
        state = self._state
        self._show(state)
        earlier = self._drawn_state
        self._drawn_state = state
        for name, widget in self._bound.items():
            # Set only what has changed, since the user may be changing another control at this moment.
            if getattr(state, name) != getattr(earlier, name):
                widget.value = getattr(state, name)
        try:
            self._code_area.value = markup.code(self.code)
        except WorkbenchError:
            self._code_area.value = markup.code("# Fix the setting first.")
        self._redraw_still()

    def _redraw_still(self) -> None:
        still = self._still
        snapshot = self._snapshot()
        subject = snapshot and snapshot.subject
        if still and subject is not self._still_subject:
            self._still_subject = subject
            self._still_drawing.submit(
                lambda _: _still_bundle(snapshot),
                lambda bundle: still.update(bundle, raw=True),
                interrupt=True,
                delay=_STILL_DELAY,
            )

    def _arrange(self, *children: w.Widget) -> None:
        style = f"<style>{(STATIC / 'panel.css').read_text()}</style>"
        self.children = (w.HTML(style, layout={"display": "none"}), *children)


def call(function: str, /, *arguments: str, **options: object) -> str:
    """Write a call as Python. `arguments` are source text already, and `options` are values."""
    keywords = [f"{name}={value!r}" for name, value in options.items()]
    return f"{function}({', '.join([*arguments, *keywords])})"


def changed_from(defaults: object, **options: Any) -> dict[str, Any]:
    """Leave out the options that are None, or equal to the attributes of `defaults`."""
    return {name: value for name, value in options.items() if value not in (None, getattr(defaults, name))}


def not_yet_run(*lines: str) -> list[str]:
    """Turn what the controls ask for now into a comment, to stand below the code that ran."""
    return ["", "# With the settings as they are now:", *(f"# {line}" for line in "\n".join(lines).splitlines())]


def _still_bundle(snapshot: Snapshot | None) -> dict[str, str]:
    if snapshot is None:
        return {"text/plain": ""}
    png = snapshot.draw(snapshot.subject).png
    return {"text/plain": "A still image of the panel", "image/png": base64.b64encode(png).decode()}
