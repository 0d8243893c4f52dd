"""Panel: the frame that all panels share, with a toolbar, problems, a body, a footer and menus."""

import base64
import os
import sys
import threading
from collections.abc import Sequence
from functools import partial
from typing import Generic, Self, TypeVar

import ipywidgets as w
from IPython.display import DisplayHandle, display

from workbench.augment.libraries.source import imports_for
from workbench.errors import WorkbenchError
from workbench.panels.base.components import static
from workbench.panels.base.grid import TileGrid
from workbench.panels.base.jobs import LOCK, do_nothing
from workbench.panels.base.links import Links, Read, dispose, group, span, styled
from workbench.panels.base.model import Model, Notice
from workbench.viz import markup
from workbench.viz.plots import Plot

_IS_COLAB = "google.colab" in sys.modules
_STYLE = f"<style>{static('panel.css')}</style>"
# Seconds that displaying a panel waits for something to make a still image of. A handout has only that image.
_FIRST_STILL_WAIT = None if os.environ.get("WORKBENCH_HANDOUT") else 3
_STILL_DELAY = 1  # seconds that a panel must rest before its still image is drawn again

ModelT = TypeVar("ModelT", bound=Model)


class Panel(w.VBox, Generic[ModelT]):
    """What all panels share. Make a panel the last line of a cell to show it.

    A panel works in the background, so the notebook stays free. It shows its errors instead of raising them.

    Example:
        >>> panel = wb.BrowserPanel(records)
        >>> panel.wait()
        >>> len(panel.shown), panel.error
        (60, None)
    """

    children: tuple[w.Widget, ...]
    _grid: TileGrid

    def __init__(self, model: ModelT) -> None:
        super().__init__()
        styled(self, "wb-panel tex2jax_ignore mathjax_ignore")  # dollar signs in names are no formulas
        self._model = model
        self._links = Links(model)
        self._banner_links = Links(model)
        self._menus: list[w.Widget] = []
        self._still: DisplayHandle | None = None  # None until the panel is displayed
        self._still_drawing = model.runner()
        self.children = (styled(w.HTML(_STYLE), "wb-style"), *self._build())
        self._links.follow(self._still_subject, self._redraw_still)
        model.listeners.append(self._redraw)
        model.guard(do_nothing)

    @classmethod
    def _on(cls, model: ModelT) -> Self:
        """Make the panel for a model that exists, as a tab of the Workbench does."""
        panel = cls.__new__(cls)
        Panel.__init__(panel, model)
        return panel

    @property
    def error(self) -> Exception | None:
        """The exception that the panel or one of its tabs is showing, or None. The user's next action clears it.

        Example:
            >>> wb.AugmentPanel("nowhere").error
            WorkbenchError(...)
        """
        return self._model.first_error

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
        body = "\n".join(self._model.lines())
        aug_import = ["from workbench import augment as aug"] if "aug." in body else []
        return "\n".join([*imports_for(body), "import workbench as wb", *aug_import, "", body, ""])

    def wait(self, timeout: float | None = None) -> None:
        """Block until the background work of the panel and its tabs is done, and raise its error if it failed.

        Args:
            timeout: How many seconds to wait, such as 60, before raising TimeoutError. By default there is no limit.

        Example:
            >>> panel = wb.BrowserPanel("photos")
            >>> panel.wait(60)
            >>> len(panel.records)
            60
        """
        self._model.wait(timeout)

    def close(self) -> None:
        """Stop the background work, remove the panel from the page and free its widgets.

        Example:
            >>> wb.BrowserPanel(records).close()
        """
        # The garbage collector calls this again, in any thread. Waiting for the lock there could deadlock.
        if getattr(self, "comm", None) is None or not hasattr(self, "_model"):
            return
        with LOCK:
            self._model.close()
            children = self.children
            self.children = ()
        for part in (*children, self.layout):
            dispose(part)
        super().close()

    def __repr__(self) -> str:
        return f"{type(self).__name__} (run this cell in JupyterLab to use it)"

    def _build(self) -> list[w.Widget]:
        """Make the panel's parts, from top to bottom."""
        raise NotImplementedError

    def _frame(
        self, toolbar: Sequence[w.Widget], body: Sequence[w.Widget], status: Sequence[w.Widget], *footer: w.Widget
    ) -> list[w.Widget]:
        """Put widgets into the usual parts. While a long job runs, its progress stands in place of `status`."""
        model = self._model
        links = self._links
        meter = group(
            "wb-row wb-grow",
            links.traits(w.FloatProgress(max=1), value=lambda: model.share_done),
            links.text(lambda: model.activity, "wb-muted"),
            links.button("Cancel", model.stop, "wb-quiet wb-cancel"),
        )
        links.shown_if(self._shows_progress, meter)
        resting = links.shown_if(lambda: not self._shows_progress(), group("wb-row wb-grow", *status))
        return [
            group("wb-row wb-toolbar", *toolbar),
            self._banners(),
            group("wb-body", *body, *self._menus),
            group("wb-row wb-footer", resting, meter, *footer),
        ]

    def _shows_progress(self) -> bool:
        return self._model.is_busy

    def _banners(self) -> w.Box:
        return self._banner_links.box(self._model.banners, _banner_rows, "wb-column wb-banners")

    def _menu(self, title: str, box_css: str, *children: w.Widget, css: str = "wb-quiet wb-arrow") -> w.Button:
        """Make a button that opens a box over the body, by default at the bottom right. One is open at a time."""
        model = self._model

        def is_open() -> bool:
            return model.open_menu == title

        def toggle() -> None:
            model.open_menu = "" if is_open() else title

        def mark(is_marked: bool) -> None:
            if is_marked:
                button.add_class("wb-open")
            else:
                button.remove_class("wb-open")

        button = styled(w.Button(description=title), css)
        button.on_click(lambda _: model.guard(toggle))  # looking into a menu clears no message
        self._links.follow(is_open, mark)
        self._menus.append(self._links.shown_if(is_open, group(f"wb-column wb-menu {box_css}", *children)))
        return button

    def _code_menu(self, title: str = "Python", read: Read | None = None) -> w.Button:
        return self._menu(title, "", self._code_box(title, read), css="wb-quiet")

    def _code_box(self, menu: str, read: Read | None = None) -> w.HTML:
        """Show the code that `read` returns, by default the panel's own, while a menu is open."""

        def html() -> str:
            if self._model.open_menu != menu:
                return ""
            try:
                return markup.code(read() if read else self.code)
            except WorkbenchError as error:
                return markup.paragraph(self._model.without_python(str(error)))

        return self._links.html(html, "wb-code")

    def _redraw(self) -> None:
        # Colab passes on only the main thread's changes. There the page polls, which redraws.
        if _IS_COLAB and threading.current_thread() is not threading.main_thread():
            return
        try:
            self._links.update()
        except Exception as error:
            self._model.error = error
        self._banner_links.update()

    # The still image, which a saved notebook keeps. JupyterLab hides it while the panel lives.

    def _still_subject(self) -> object:
        """Return what the still image is of, or None. It is drawn again only when this changes."""
        return self._grid.content if self._grid.count else None

    def _draw_still(self) -> Plot | None:
        return self._grid.still()

    def _ipython_display_(self) -> None:
        view = {"model_id": self.model_id, "version_major": 2, "version_minor": 0}
        display({"text/plain": repr(self), "application/vnd.jupyter.widget-view+json": view}, raw=True)
        with LOCK:
            LOCK.wait_for(lambda: self._still_subject() is not None or self._model.is_idle, _FIRST_STILL_WAIT)
        self._still = self._still or DisplayHandle()
        self._still.display(self._still_bundle(), raw=True)
        self._redraw_still(None)  # in case the panel has changed meanwhile

    def _redraw_still(self, _: object) -> None:
        if self._still:
            self._still_drawing.cancel()
            show = partial(self._still.update, raw=True)
            self._still_drawing.submit(lambda progress: self._still_bundle(), show, delay=_STILL_DELAY)

    def _still_bundle(self) -> dict[str, str]:
        plot = None if self._still_subject() is None else self._draw_still()
        if plot is None:
            return {"text/plain": ""}
        return {"text/plain": "A still image of the panel", "image/png": base64.b64encode(plot.png).decode()}


def _banner_rows(links: Links, notices: Sequence[Notice]) -> list[w.Widget]:
    def row(notice: Notice) -> w.Box:
        buttons = [links.button(fix.label, fix.apply, tooltip=fix.label) for fix in notice.fixes]
        return group(f"wb-row wb-banner wb-{notice.level}", styled(w.HTML(span(notice.text)), "wb-grow"), *buttons)

    return list(map(row, notices))
