"""Scatter: a dataset's map. static/scatter.js draws it, and tells where the pointer rests and what was lassoed."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import anywidget
import numpy as np
import traitlets as t
from numpy.typing import NDArray

from workbench.panels.base.controller import Controller
from workbench.panels.base.grid import Tile
from workbench.panels.base.panel import STATIC
from workbench.viz.plots import COLORS

GRAY = "#999999"


class Coloring(NamedTuple):
    groups: NDArray  # for each point, a place in `names`, or -1 for `rest`
    names: Sequence[str]
    rest: str


class Scatter(anywidget.AnyWidget):
    _esm = (STATIC / "scatter.js").read_text(encoding="utf-8")

    points = t.Bytes().tag(sync=True)  # x and y of each, as float32
    groups = t.Bytes().tag(sync=True)  # places in `legend`, as uint32
    is_shown = t.Bytes().tag(sync=True)  # the other points are faint
    legend = t.List[Any]().tag(sync=True)  # a name, a colour and a count each
    tip = t.Dict().tag(sync=True)

    def __init__(
        self, ui: Controller, tile: Callable[[int], Tile], on_lasso: Callable[[NDArray[np.intp]], None]
    ) -> None:
        """Both functions speak of the points' positions."""
        super().__init__()
        self._ui, self._tile, self._on_lasso, self._loading = ui, tile, on_lasso, ui.lane()
        self.on_msg(lambda _, message, buffers: self.receive(message))

    def show(self, points: NDArray, coloring: Coloring, is_shown: NDArray[np.bool_]) -> None:
        groups = coloring.groups.astype(int) + 1  # the rest is drawn first, below the others
        names = [coloring.rest, *coloring.names]
        colors = [GRAY, *np.resize(COLORS, len(coloring.names)).tolist()]
        with self.hold_sync():
            self.points, self.groups = points.astype("<f4").tobytes(), groups.astype("<u4").tobytes()
            self.legend = list(
                map(list, zip(names, colors, np.bincount(groups, minlength=len(names)).tolist(), strict=True))
            )
            self.is_shown = is_shown.tobytes()

    def receive(self, message: Mapping[str, Any]) -> None:
        """A message from the page."""
        from matplotlib.path import Path

        def show(tile: Tile) -> None:
            self.tip = {"position": message["position"], **tile._asdict()}

        if message["type"] == "hover":
            self._loading.submit(lambda _: self._tile(message["position"]), show)
        else:
            points = np.frombuffer(self.points, "<f4").reshape(-1, 2)
            inside = Path(message["outline"]).contains_points(points) if len(message["outline"]) > 2 else np.zeros(0)
            self._ui.act(lambda: self._on_lasso(np.flatnonzero(inside)))
