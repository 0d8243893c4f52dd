"""Scatter: a dataset's map. static/scatter.js draws it, and reports the point under the pointer and the lasso."""

from collections.abc import Callable, Mapping
from functools import partial
from itertools import cycle
from typing import Any

import numpy as np
import traitlets as t

from workbench.data.splits import SPLITS
from workbench.panels.base.components import Component, static
from workbench.panels.base.grid import Tile, as_json
from workbench.panels.base.links import Links
from workbench.panels.browse.model import BrowseModel
from workbench.viz.plots import COLORS

_GRAY = "#999999"


class Scatter(Component):
    _esm = static("common.js", "scatter.js")
    _model: BrowseModel

    points = t.Bytes().tag(sync=True)  # x and y of each, as float32
    groups = t.Bytes().tag(sync=True)  # indices into `legend`, as uint32
    is_shown = t.Bytes().tag(sync=True)  # the other points are faint
    legend: Any = t.List().tag(sync=True)  # a name and a color each
    tip = t.Dict().tag(sync=True)

    def __init__(self, links: Links, tile_of: Callable[[int], Tile], color_by: Callable[[], str]) -> None:
        super().__init__(links)
        self._tile_of = tile_of
        self._color_by = color_by
        self._loading = self._model.runner()
        self._tip: dict[str, Any] = {}
        links.traits(self, tip=lambda: self._tip)
        links.follow(self._subject, self._draw)

    def receive(self, message: Mapping[str, Any]) -> None:
        from matplotlib.path import Path

        model = self._model
        if not model.map:
            return
        if message["type"] == "hover":
            position = message["position"]
            index = int(model.map._embeddings.data.indices[position])

            def load(progress: object) -> dict[str, Any]:
                return {"position": position, **as_json(self._tile_of(index))}

            self._loading.submit(load, partial(setattr, self, "_tip"))
        else:
            model.act(model.show_lassoed, Path(message["outline"]).contains_points(model.map.points))

    def _subject(self) -> tuple | None:
        """Return all that the drawing depends on, or None if there is no map."""
        model = self._model
        return (model.map, model.shown, model.review.changes, self._color_by()) if model.map else None

    def _draw(self, subject: tuple | None) -> None:
        if not subject:
            return
        dataset_map, shown, changes, color_by = subject
        review = self._model.review
        indices = dataset_map._embeddings.data.indices
        catalog = review.data._catalog
        if color_by == "split":
            names = list(SPLITS)
            groups = catalog.splits.astype(int)
        else:
            names = review.class_names
            groups = catalog.class_indices.astype(int)
            for index, decision in changes.items():
                if decision.class_name:
                    groups[index] = names.index(decision.class_name)
        with self.hold_sync():
            self.points = dataset_map.points.astype("<f4").tobytes()
            self.groups = (groups[indices] + 1).astype("<u4").tobytes()  # -1 means none, which the legend has first
            self.legend = [[f"no {color_by}", _GRAY], *zip(names, cycle(COLORS))]
            self.is_shown = np.isin(indices, indices if shown is None else shown.indices).tobytes()
