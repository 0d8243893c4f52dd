"""The browser's views of a dataset: its tiles, one example in full, its map, and how its records are read."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import anywidget
import ipywidgets as w
import numpy as np
import traitlets as t
from numpy.typing import NDArray

from workbench._util.threads import ordered_map
from workbench.data import example
from workbench.data.dataset import Dataset
from workbench.data.example import Example
from workbench.data.features import describe
from workbench.data.schema import DTYPES
from workbench.data.splits import SPLITS
from workbench.errors import CorruptImage
from workbench.image import codec
from workbench.image.pixels import Pixels
from workbench.panels.base.controller import Controller
from workbench.panels.base.controls import as_choices, dropdown, fill_form, row, set_choices, text_box
from workbench.panels.base.grid import GridContent, Tile
from workbench.panels.base.panel import STATIC
from workbench.panels.browse.browser_state import BrowserState
from workbench.viz import markup
from workbench.viz.plots import COLORS

_GRID_WIDTH = 768  # pixels that a row of tiles is made for
_LARGE_SIDE = 768  # pixels
_GRAY = "#999999"
_DETECT = ("detect", None)


def grid_content(state: BrowserState, marks: Mapping[int, str]) -> GridContent:
    """Describe the tiles of what passes the filters. `marks` has the decisions in words, by index."""
    assert state.shown is not None
    data = state.shown.data
    side = max(96, _GRID_WIDTH // state.columns)

    def load(positions: list[int]) -> list[Tile]:
        indices = data.indices[positions].tolist()
        with ordered_map(lambda index: make_tile(state, index, side, marks.get(index, "")), indices) as tiles:
            return list(tiles)

    def enlarge(position: int) -> str:
        if not data._has_images:
            return details_html(state, position)
        index = int(data.indices[position])
        pixels, caption = _captioned_image(state, index, _LARGE_SIDE)
        return markup.large_image(pixels, ", ".join(filter(None, (caption, marks.get(index)))), 370)

    return GridContent(len(data), load, enlarge)


def make_tile(state: BrowserState, index: int, side: int, mark: str = "") -> Tile:
    assert state.records is not None
    if not state.records._has_images:
        return Tile(b"", _features_text(state.records, index), mark)
    pixels, caption = _captioned_image(state, index, side)
    return Tile(codec.encode(pixels, "png"), caption, mark)


def details_html(state: BrowserState, position: int) -> str:
    """Show one example with its findings and all its features."""
    assert state.shown is not None
    data = state.shown.data
    index = int(data.indices[position])
    html = markup.large_image(*_captioned_image(state, index, 320), 220) if data._has_images else ""
    html += markup.notices(finding for finding in state.findings or () if index in finding.records)
    with suppress(CorruptImage):  # its tile says why
        features = Example(data._catalog, index).features
        html += markup.table(("Feature", "Value"), ((key, describe(values)) for key, values in features.items()))
    return html


def _captioned_image(state: BrowserState, index: int, side: int) -> tuple[Pixels, str]:
    assert state.records is not None
    remark = state.shown.remarks.get(index) if state.shown else None
    remarks = {index: remark.words} if remark else {}
    return example.tiles(
        state.records._catalog, [index], side, remarks, draw_boxes=state.draw_boxes, draw_masks=state.draw_masks
    )[0]


def _features_text(data: Dataset, index: int) -> str:
    try:
        features = Example(data._catalog, index).features
    except CorruptImage as error:
        return f"{index}:\n{error}"
    return "\n".join([f"{index}:", *(f"{key}: {describe(values, 3)}" for key, values in features.items())])


class Scatter(anywidget.AnyWidget):
    """A dataset's map. static/scatter.js draws it, and reports the point under the pointer and the lasso."""

    _esm = (STATIC / "scatter.js").read_text(encoding="utf-8")

    points = t.Bytes().tag(sync=True)  # x and y of each, as float32
    groups = t.Bytes().tag(sync=True)  # indices into `legend`, as uint32
    is_shown = t.Bytes().tag(sync=True)  # the other points are faint
    legend = t.List[Any]().tag(sync=True)  # a name, a color and a count each
    tip = t.Dict().tag(sync=True)

    def __init__(self, ui: Controller, on_lasso: Callable[[NDArray[np.intp]], None]) -> None:
        """Make an empty map. `on_lasso` gets the dataset's indices of the points inside the lasso."""
        super().__init__()
        self._ui = ui
        self._on_lasso = on_lasso
        self._loading = ui.runner()
        self.state = BrowserState()  # the browser's latest, which a hovered tile is drawn from
        self.on_msg(lambda _, message, buffers: self.receive(message))

    def draw(self) -> None:
        state = self.state
        if not state.map or not state.space:
            return
        groups, names, rest_name = _coloring(state, state.space.data)
        groups = groups.astype(int) + 1  # the rest is drawn first, below the others
        colors = [_GRAY, *np.resize(COLORS, len(names)).tolist()]
        counts = np.bincount(groups, minlength=len(colors)).tolist()
        with self.hold_sync():
            self.points = state.map.points.astype("<f4").tobytes()
            self.groups = groups.astype("<u4").tobytes()
            self.legend = list(map(list, zip([rest_name, *names], colors, counts, strict=True)))
            self.is_shown = np.isin(state.space.data.indices, state.shown.data.indices if state.shown else ()).tobytes()

    def receive(self, message: Mapping[str, Any]) -> None:
        """Take a message from the page."""
        from matplotlib.path import Path

        def show_tip(tile: Tile) -> None:
            self.tip = {"position": message["position"], **tile._asdict()}

        state = self.state
        if not state.map or not state.space:
            return
        indices = state.space.data.indices
        if message["type"] == "hover":
            self._loading.submit(lambda _: make_tile(state, int(indices[message["position"]]), 128), show_tip)
        elif len(message["outline"]) > 2:
            self._ui.act(self._on_lasso, indices[Path(message["outline"]).contains_points(state.map.points)])
        else:
            self._ui.act(self._on_lasso, [])


def _coloring(state: BrowserState, mapped: Dataset) -> tuple[NDArray, Sequence[str], str]:
    """Return each point's group, the groups' names, and the name of the group -1."""
    assert state.records is not None
    catalog = state.records._catalog
    if state.color == "split":
        return catalog.splits[mapped.indices], SPLITS, "no split"
    if state.color == "class":
        return mapped._class_indices, catalog.classes.names, "no label"
    is_listed = np.isin(mapped.indices, state.subsets[state.color].data.indices)
    return np.where(is_listed, mapped._class_indices, -1), catalog.classes.names, "all others"


class RecordOptions(w.VBox):
    """The controls that overrule what was detected in records."""

    def __init__(self) -> None:
        self.form = {
            "image_key": dropdown("Image feature", 340, _DETECT),
            "label_key": dropdown("Label feature", 340, _DETECT),
            "shape": text_box("Height × width × channels", 300, "detect"),
            "dtype": dropdown("Values", 150, _DETECT, *as_choices(DTYPES)),
            "channels_first": dropdown("Colours in", 170, _DETECT, ("planes", True), ("rows", False)),
        }
        image_key, label_key, *raw_pixel_controls = self.form.values()
        super().__init__([row(image_key, label_key), row(*raw_pixel_controls)])

    def show_options_of(self, records: Dataset | None) -> None:
        """Offer the records' features, and show the options that they were opened with."""
        options = {} if records is None else records._origin.call.options
        keys = [key for record in records[:16] for key in record.features] if records else []
        for name in ("image_key", "label_key"):
            offered = filter(None, {*keys, options.get(name)})
            set_choices(self.form[name], _DETECT, *as_choices(sorted(offered)))
        fill_form(self.form, options)
