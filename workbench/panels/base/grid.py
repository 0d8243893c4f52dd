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
from workbench.panels.base.controller import Controller
from workbench.panels.base.panel import STATIC
from workbench.panels.base.still import Sketch
from workbench.viz.grid import Grid
from workbench.viz.plots import Plot

_FIRST = 16  # tiles that are sent before the page has said what it shows


class Tile(NamedTuple):
    png: bytes  # empty for an example with no image
    caption: str
    mark: str = ""  # a decision, in words


def encoded(tiles: Iterable[tuple[Pixels, str]], side: int = 256, *, in_a_hurry: bool = False) -> list[Tile]:
    """PNG, because JPEG would add artefacts to images that are there to be judged."""

    def encode(tile: tuple[Pixels, str]) -> Tile:
        pixels = StoredImage(tile[0]).thumbnail(side)
        return Tile(codec.stored_png(pixels) if in_a_hurry else codec.encode(pixels, "png"), tile[1])

    with ordered_map(encode, tiles) as results:
        return list(results)


class Content(NamedTuple):
    """What a grid shows. Its functions run in the background."""

    count: int  # type: ignore[assignment]
    load: Callable[[list[int]], Sequence[Tile]]  # by position
    enlarge: Callable[[int], str]  # as HTML
    is_ready: bool = False  # loading takes no time

    @classmethod
    def of(cls, tiles: Sequence[Tile], enlarge: Callable[[int], str] = lambda position: "") -> "Content":
        return cls(len(tiles), lambda positions: [tiles[at] for at in positions], enlarge, is_ready=True)


NOTHING = Content.of([])


class TileGrid(anywidget.AnyWidget):
    """With a `height` it scrolls, and a click selects. Without, it shows all its tiles, and a click opens one large."""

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
        on_select: Callable[[], None] = lambda: None,
        actions: Mapping[str, tuple[str, Callable[[], None]]] | None = None,
        errors_at: w.HTML | None = None,
        **traits: Any,
    ) -> None:
        """`actions` has words and a function for each key."""
        self._ui, self._on_select, self._actions = ui, on_select, actions or {}
        self._errors_at = errors_at
        super().__init__(shortcuts={key: words for key, (words, _) in self._actions.items()}, **traits)
        self._loading, self._enlarging = ui.lane(), ui.lane()
        self._content, self._in_view, self._ranges = NOTHING, range(_FIRST), list[list[int]]()
        self.visible: dict[int, Tile] = {}
        self.cursor: int | None = None
        self._is_large = False
        self.on_msg(lambda _, message, buffers: self.receive(message))

    @property
    def selected(self) -> NDArray[np.intp]:
        return np.concatenate([np.arange(0), *(np.arange(start, stop) for start, stop in self._ranges)])

    def show(self, content: Content, *, same_examples: bool = False) -> None:
        """With `same_examples`, the selection and the old tiles stay until the new ones are there."""
        if content is self._content:
            return
        with self.hold_sync():
            if not same_examples or content.count != self.count:
                self.listing += 1
                self._in_view, self._ranges, self.cursor, self._is_large = range(len(self._in_view)), [], None, False
                self.visible, self.delivery, self.large, self.jump = {}, [], {}, []
            self._content, self.count, self.revision = content, content.count, self.revision + 1
            self._load(self._in_view if self.height else range(self.count))
        self._enlarge()

    def go_to(self, position: int) -> None:
        self.jump = [position, self.jump[1] + 1 if self.jump else 0]
        self._select({"ranges": [[position, position + 1]], "cursor": position, "isLarge": False})

    def receive(self, message: Mapping[str, Any]) -> None:
        """A message from the page."""

        def handle() -> None:
            if message["listing"] != self.listing:  # it was sent before the page knew of the new examples
                return
            if message["type"] == "view":
                self._in_view = range(*message["range"])
                self._load(message["missing"])
                return
            self._select(message)
            if message["type"] == "key":
                self._press(message["key"])

        (self._ui.act if message["type"] == "key" else self._ui.guard)(handle, at=self._errors_at)

    def sketch(self) -> Sketch | None:
        return Sketch(self.visible, _sheet) if any(tile.png for tile in self.visible.values()) else None

    def _press(self, key: str) -> None:
        try:
            self._actions[key][1]()
        except WorkbenchError:
            if len(self.selected) == 1:  # the page has moved on already
                self.go_to(int(self.selected[0]))
            raise

    def _select(self, message: Mapping[str, Any]) -> None:
        self._ranges, self.cursor, self._is_large = message["ranges"], message["cursor"], message["isLarge"]
        self._on_select()
        self._enlarge()

    def _load(self, wanted: Iterable[int]) -> None:
        content, positions = self._content, [at for at in wanted if at < self.count]
        deliver = partial(self._deliver, self.revision, positions)
        if content.is_ready:
            deliver(content.load(positions))
        elif positions:
            self._loading.submit(lambda _: content.load(positions), deliver)

    def _deliver(self, revision: int, positions: list[int], tiles: Sequence[Tile]) -> None:
        if revision != self.revision:
            return
        new = dict(zip(positions, tiles, strict=True))
        self.visible = {at: tile for at, tile in self.visible.items() if at in self._in_view} | new
        self.delivery = [{"position": at, "revision": revision, **tile._asdict()} for at, tile in new.items()]

    def _enlarge(self) -> None:
        content, position = self._content, self.cursor

        def show(html: str) -> None:
            self.large = {"position": position, "html": html}

        self._enlarging.cancel()
        if self._is_large and position is not None:
            self._enlarging.submit(lambda _: content.enlarge(position), show)


def _sheet(tiles: dict[int, Tile]) -> Plot:
    first = [tile for _, tile in sorted(tiles.items()) if tile.png][:_FIRST]
    return Grid([(codec.decode(tile.png), f"{tile.caption}\n{tile.mark}") for tile in first], "").plot()
