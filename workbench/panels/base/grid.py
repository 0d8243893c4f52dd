"""TileGrid: the one grid of images. static/grid.js draws it, owns the selection, and asks for the tiles in view."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import traitlets as t

from workbench._util.threads import ordered_map
from workbench.data import example
from workbench.data.dataset import Dataset
from workbench.data.example import Example
from workbench.data.features import describe
from workbench.errors import CorruptImage
from workbench.image import codec
from workbench.image.pixels import Pixels
from workbench.image.stored import StoredImage
from workbench.panels.base.components import Component, static
from workbench.panels.base.jobs import Action, do_nothing
from workbench.panels.base.links import Links
from workbench.viz import markup
from workbench.viz.grid import Grid, class_color
from workbench.viz.plots import Plot

TILE_SIDE = 118  # pixels, at least
_FIRST_TILES = 16  # how many tiles are sent before the page reports which ones are in view
_STILL_TILES = 15  # three rows of five


class Tile(NamedTuple):
    pixels: Pixels | None  # None for a record with no image, whose tile shows its tip
    title: str
    note: str = ""
    tip: str = ""
    color: str = ""  # of a dot before the title
    is_faded: bool = False


class GridContent(NamedTuple):
    """What a grid shows. Its functions take positions, and run in the background."""

    subject: object  # while this stays the same, so do the selection and the scrolling
    count: int  # type: ignore[assignment]
    load: Callable[[list[int]], Sequence[Tile]]
    enlarge: Callable[[int], str]  # as HTML


NOTHING = GridContent(None, 0, lambda _: [], str)


class TileGrid(Component):
    """A grid that scrolls. With `on_select`, a click selects. Without, it opens the large view."""

    _esm = static("common.js", "grid.js")

    label = t.Unicode().tag(sync=True)
    side = t.Int(TILE_SIDE).tag(sync=True)
    pairs = t.Bool(False).tag(sync=True)  # an even number of columns
    selects = t.Bool(False).tag(sync=True)
    shortcuts: Any = t.List().tag(sync=True)
    count = t.Int(0).tag(sync=True)
    listing = t.Int(0).tag(sync=True)  # goes up when the positions mean other examples
    revision = t.Int(0).tag(sync=True)  # goes up when the tiles look different
    delivery: Any = t.List().tag(sync=True)  # the tiles that were loaded last
    large = t.Dict().tag(sync=True)
    jump: Any = t.List().tag(sync=True)  # a position to select, and a number that makes each jump a change

    def __init__(
        self, links: Links, label: str, *, on_select: Action | None = None, on_key: Action = do_nothing, **traits: Any
    ) -> None:
        """Make an empty grid. `on_select` gets the selected positions, and `on_key` a key of `shortcuts`."""
        super().__init__(links, label=label, selects=on_select is not None, **traits)
        self.add_class("wb-grid-area")
        self._on_select = on_select or do_nothing
        self._on_key = on_key
        self._loading = self._model.runner()
        self._enlarging = self._model.runner()
        self.content = NOTHING
        self._in_view = range(_FIRST_TILES)
        self._enlarged: int | None = None
        self._tiles: list[dict[str, Any]] = []
        self._large: dict[str, Any] = {}
        self._links = links
        links.traits(self, delivery=lambda: self._tiles, large=lambda: self._large)
        self._model.on_release.append(self._release)

    def show(self, content: GridContent) -> None:
        with self.hold_sync():
            if content.subject is not self.content.subject or content.count != self.count:
                self.listing += 1
                self.jump = []
                self._in_view = range(len(self._in_view))
                self._enlarged = None
                self._tiles = []
            self.content = content
            self.count = content.count
            self.revision += 1
        self._load(self._in_view)
        self._enlarge()

    def go_to(self, position: int) -> None:
        self.jump = [position, self.jump[1] + 1 if self.jump else 0]
        self._on_select(np.array([position]))

    def receive(self, message: Mapping[str, Any]) -> None:
        """Take a message from the page. A key press is an action of the user's, so it clears the earlier error."""
        run = self._model.act if message["type"] == "key" else self._model.guard
        run(self._handle, message)

    def still(self) -> Plot | None:
        """Draw the first tiles as one image."""
        tiles = self.content.load(list(range(min(self.count, _STILL_TILES))))
        images = [(tile.pixels, f"{tile.title}\n{tile.note}") for tile in tiles if tile.pixels is not None]
        return Grid(images, "").plot() if images else None

    def _release(self) -> None:
        self._tiles = []  # the page has its own copies
        self._large = {}
        self._links.update()

    def _handle(self, message: Mapping[str, Any]) -> None:
        # A poll needs only the redraw that follows. If the page showed an earlier listing, it will ask again.
        if message["type"] == "poll" or message["listing"] != self.listing:
            return
        if message["type"] == "view":
            self._in_view = range(*message["range"])
            self._load(message["missing"])
            return
        selected = np.concatenate([np.arange(*span) for span in message["ranges"] or [(0, 0)]])
        self._enlarged = message["cursor"] if message["isLarge"] else None
        self._enlarge()
        self._on_select(selected)
        if message["type"] == "key":
            try:
                self._on_key(message["key"])
            except Exception:
                if len(selected) == 1:  # the page has moved on already
                    self.go_to(int(selected[0]))
                raise

    def _load(self, wanted: Sequence[int]) -> None:
        content = self.content
        version = {"revision": self.revision, "listing": self.listing}
        positions = [position for position in wanted if position < self.count]

        def load(progress: object) -> list[dict[str, Any]]:
            with ordered_map(as_json, content.load(positions)) as tiles:
                return [tile | version | {"position": number} for number, tile in zip(positions, tiles, strict=True)]

        if positions:
            self._model.claim_memory()
            self._loading.submit(load, lambda tiles: setattr(self, "_tiles", tiles))

    def _enlarge(self) -> None:
        content = self.content
        position = self._enlarged
        self._enlarging.cancel()
        if position is not None:
            self._enlarging.submit(
                lambda progress: {"position": position, "html": content.enlarge(position)},
                lambda large: setattr(self, "_large", large),
            )


def as_json(tile: Tile) -> dict[str, Any]:
    """Prepare a tile for the page, as PNG: JPEG would add artefacts to what the user is judging."""
    parts = tile._asdict()
    pixels = parts.pop("pixels")
    return parts | {"png": b"" if pixels is None else codec.stored_png(StoredImage(pixels).thumbnail(320))}


def captioned_tile(pixels: Pixels, caption: str, class_names: Sequence[str] = ()) -> Tile:
    """Make a tile whose title and note are the first two lines of a caption."""
    title, note, *_ = f"{caption}\n".split("\n")
    return Tile(pixels, title, note, caption, class_color(title, class_names) if title in class_names else "")


def example_tile(data: Dataset, index: int, side: int, **overlays: Any) -> Tile:
    """Make an example's tile, with its class as the title, and its index and file name as the tip."""
    if not data._has_images:
        lines = "".join(f"\n{key}: {value}" for key, value in features_of(data, index))
        return Tile(None, f"record {index}", tip=f"{index}:{lines}")
    [(pixels, caption)] = example.tiles(data._catalog, [index], side, **overlays)
    title = caption.splitlines()[0].partition(": ")[2]  # the caption begins as in "12: roses"
    color = class_color(title, data.class_names) if data._catalog.class_indices[index] >= 0 else ""
    return Tile(pixels, title or "corrupt", tip=caption, color=color)


def features_of(data: Dataset, index: int) -> list[tuple[str, str]]:
    try:
        return [(key, describe(values)) for key, values in Example(data._catalog, index).features.items()]
    except CorruptImage as error:
        return [("corrupt", str(error))]


def dataset_content(
    data: Dataset | None, tile_of: Callable[..., Tile] = example_tile, side: int = TILE_SIDE
) -> GridContent:
    """Describe a dataset's tiles. `tile_of` takes the same as `example_tile`."""
    if data is None:
        return NOTHING
    indices = data.indices

    def load(positions: list[int]) -> list[Tile]:
        with ordered_map(lambda index: tile_of(data, index, side * 3 // 2), indices[positions].tolist()) as tiles:
            return list(tiles)

    def enlarge(position: int) -> str:
        index = int(indices[position])
        tile = tile_of(data, index, 768)
        details = markup.paragraph(tile.tip) + markup.table(("Feature", "Value"), features_of(data, index))
        return large_view([tile.pixels], details)

    return GridContent(data, len(data), load, enlarge)


def large_view(images: Sequence[Pixels | None], details: str) -> str:
    """Lay out images beside their details, which are HTML."""
    html = ""
    for pixels in images:
        if pixels is not None:
            html += markup.image(
                codec.encode(pixels, "png"), "image-rendering:pixelated" if max(pixels.shape) < 200 else ""
            )
    return f"{html}<div>{details}</div>"
