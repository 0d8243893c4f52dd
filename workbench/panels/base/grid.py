"""TileGrid: the one grid of images. static/grid.js draws it, owns the selection, and asks for the tiles in view."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import anywidget
import ipywidgets as w
import numpy as np
import traitlets as t
from numpy.typing import NDArray

from workbench._util.threads import ordered_map
from workbench.errors import WorkbenchError
from workbench.image import codec
from workbench.image.pixels import Pixels
from workbench.image.stored import StoredImage
from workbench.panels.base.controller import Action, Controller, do_nothing
from workbench.panels.base.panel import STATIC, Snapshot
from workbench.viz.grid import Grid
from workbench.viz.plots import Plot

_FIRST_TILES = 16  # tiles that are sent before the page has said what it shows


class Tile(NamedTuple):
    png: bytes  # empty for an example with no image
    caption: str
    mark: str = ""  # a decision, in words


def encode_tiles(tiles: Iterable[tuple[Pixels, str]], *, fast: bool = False) -> list[Tile]:
    """Encode captioned images as PNG, since JPEG would add artefacts. `fast` leaves out the compression."""

    def encode(tile: tuple[Pixels, str]) -> Tile:
        image, caption = tile
        pixels = StoredImage(image).thumbnail(256)
        return Tile(codec.stored_png(pixels) if fast else codec.encode(pixels, "png"), caption)

    with ordered_map(encode, tiles) as results:
        return list(results)


class GridContent(NamedTuple):
    """What a grid shows. Its functions run in the background."""

    count: int  # type: ignore[assignment]
    load: Callable[[list[int]], Sequence[Tile]]  # by position
    enlarge: Callable[[int], str]  # as HTML
    is_ready: bool = False  # loading takes no time

    @classmethod
    def of(cls, tiles: Sequence[Tile], enlarge: Callable[[int], str]) -> "GridContent":
        return cls(len(tiles), lambda positions: [tiles[position] for position in positions], enlarge, is_ready=True)


NOTHING = GridContent.of([], str)


class TileGrid(anywidget.AnyWidget):
    """A grid of images.

    With a `height` it scrolls, and a click selects. Without, it shows all its tiles, and a click opens the large view.
    """

    _esm = (STATIC / "grid.js").read_text(encoding="utf-8")

    label = t.Unicode().tag(sync=True)
    height = t.Int(0).tag(sync=True)
    columns = t.Int(4).tag(sync=True)
    shortcuts = t.Dict().tag(sync=True)  # what each key does, in words
    count = t.Int(0).tag(sync=True)
    listing = t.Int(0).tag(sync=True)  # goes up when the positions mean other examples
    revision = t.Int(0).tag(sync=True)  # goes up when the tiles look different
    delivery = t.List[Any]().tag(sync=True)  # the tiles that were loaded last
    large = t.Dict().tag(sync=True)
    jump = t.List[int]().tag(sync=True)  # a position to select, and a number that makes each jump a change

    def __init__(
        self,
        ui: Controller,
        *,
        on_select: Action = do_nothing,
        actions: Mapping[str, tuple[str, Action]] | None = None,
        errors: w.HTML | None = None,
        **traits: Any,
    ) -> None:
        """Make an empty grid. `actions` has a label and a function for each key."""
        self._ui = ui
        self._on_select = on_select
        self._actions = actions or {}
        self._errors = errors
        super().__init__(shortcuts={key: label for key, (label, _) in self._actions.items()}, **traits)
        self._loading = ui.runner()
        self._enlarging = ui.runner()
        self._content = NOTHING
        self._in_view = range(_FIRST_TILES)
        self._clear_tiles()
        self.on_msg(lambda _, message, buffers: self.receive(message))

    @property
    def selected(self) -> NDArray[np.intp]:
        return np.concatenate([np.arange(0), *(np.arange(*span) for span in self._ranges)])

    def show(self, content: GridContent, *, same_examples: bool = False) -> None:
        """Show other tiles. With `same_examples`, the selection and the old tiles stay until the new ones are there."""
        if content is self._content:
            return
        with self.hold_sync():
            if not same_examples or content.count != self.count:
                self.listing += 1
                self._in_view = range(len(self._in_view))
                self._clear_tiles()
            self._content = content
            self.count = content.count
            self.revision += 1
            self._load(self._in_view if self.height else range(self.count))
        self._enlarge()

    def go_to(self, position: int) -> None:
        self.jump = [position, self.jump[1] + 1 if self.jump else 0]
        self._select({"ranges": [[position, position + 1]], "cursor": position, "isLarge": False})

    def receive(self, message: Mapping[str, Any]) -> None:
        """Take a message from the page. A key press is an action of the user's, so it clears the earlier error."""
        run = self._ui.act if message["type"] == "key" else self._ui.guard
        run(self._handle, message, errors=self._errors)

    def snapshot(self) -> Snapshot | None:
        return Snapshot(self.visible, _plot_tiles) if any(tile.png for tile in self.visible.values()) else None

    def _clear_tiles(self) -> None:
        self._ranges: list[list[int]] = []  # of the selection, each as start and stop
        self.cursor: int | None = None
        self._is_large = False
        self.visible: dict[int, Tile] = {}
        self.delivery = []
        self.large = {}
        self.jump = []

    def _handle(self, message: Mapping[str, Any]) -> None:
        if message["listing"] != self.listing:  # it was sent before the page knew of the new examples
            return
        if message["type"] == "view":
            self._in_view = range(*message["range"])
            self._load(message["missing"])
            return
        self._select(message)
        if message["type"] == "key":
            self._press(message["key"])

    def _press(self, key: str) -> None:
        try:
            self._actions[key][1]()
        except WorkbenchError:
            if len(self.selected) == 1:  # the page has moved on already
                self.go_to(int(self.selected[0]))
            raise

    def _select(self, message: Mapping[str, Any]) -> None:
        self._ranges = message["ranges"]
        self.cursor = message["cursor"]
        self._is_large = message["isLarge"]
        self._on_select()
        self._enlarge()

    def _load(self, wanted: Iterable[int]) -> None:
        content = self._content
        positions = [position for position in wanted if position < self.count]
        deliver = partial(self._deliver, self.revision, positions)
        if content.is_ready:
            deliver(content.load(positions))
        elif positions:
            self._loading.submit(lambda _: content.load(positions), deliver)

    def _deliver(self, revision: int, positions: list[int], tiles: Sequence[Tile]) -> None:
        if revision != self.revision:
            return
        loaded = dict(zip(positions, tiles, strict=True))
        self.visible = {position: tile for position, tile in self.visible.items() if position in self._in_view} | loaded
        self.delivery = [
            {"position": position, "revision": revision, **tile._asdict()} for position, tile in loaded.items()
        ]

    def _enlarge(self) -> None:
        content = self._content
        position = self.cursor

        def show(html: str) -> None:
            self.large = {"position": position, "html": html}

        self._enlarging.cancel()
        if self._is_large and position is not None:
            self._enlarging.submit(lambda _: content.enlarge(position), show)


def _plot_tiles(tiles: dict[int, Tile]) -> Plot:
    first = [tile for _, tile in sorted(tiles.items()) if tile.png][:_FIRST_TILES]
    return Grid([(codec.decode(tile.png), f"{tile.caption}\n{tile.mark}") for tile in first], "").plot()
