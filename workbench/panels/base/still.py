"""The still image below a panel. It is hidden while the panel lives, and stays in a saved or exported notebook."""

import base64
from collections.abc import Callable
from typing import NamedTuple

from IPython.display import DisplayHandle

from workbench.panels.base.controller import Controller
from workbench.viz.plots import Plot

_SETTLE = 1  # seconds that the panel must rest before the image is drawn again


class Sketch(NamedTuple):
    """`draw(subject)` gives the image. It is drawn again only when the subject is another object."""

    subject: object
    draw: Callable[..., Plot]


class Still:
    def __init__(self, ui: Controller) -> None:
        self._lane, self._handle = ui.lane(), DisplayHandle()
        self._subject: object = None
        self._is_displayed = False

    def display(self, sketch: Sketch | None) -> None:
        self._is_displayed, self._subject = True, sketch and sketch.subject
        self._handle.display(_bundle(sketch), raw=True)

    def follow(self, sketch: Sketch | None) -> None:
        if self._is_displayed and (subject := sketch and sketch.subject) is not self._subject:
            self._subject = subject
            self._lane.submit(lambda _: _bundle(sketch), self._update, interrupt=True, delay=_SETTLE)

    def _update(self, bundle: dict[str, str]) -> None:
        self._handle.update(bundle, raw=True)


def _bundle(sketch: Sketch | None) -> dict[str, str]:
    if sketch is None:
        return {"text/plain": ""}
    return {
        "text/plain": "A still image of the panel",
        "image/png": base64.b64encode(sketch.draw(sketch.subject).png).decode(),
    }
