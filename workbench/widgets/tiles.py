"""The one grid of images. Its widgets are built once and given new values, so it never flickers."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import ipywidgets as w

from workbench._util.threads import ordered_map
from workbench.image import codec
from workbench.image.pixels import Pixels
from workbench.image.stored import StoredImage
from workbench.viz import markup
from workbench.widgets.controls import show


class Tile(NamedTuple):
    png: bytes
    caption: str
    styles: tuple[str, ...] = ()  # of tiny, chosen and dropped


def encoded(tiles: Iterable[tuple[Pixels, str]], side: int = 256, *, in_a_hurry: bool = False) -> list[Tile]:
    """PNG, because JPEG would add artefacts to images that are there to be judged."""

    def encode(tile: tuple[Pixels, str]) -> Tile:
        pixels = StoredImage(tile[0]).thumbnail(side)
        png = codec.stored_png(pixels) if in_a_hurry else codec.encode(pixels, "png")
        return Tile(png, tile[1], ("tiny",) if max(pixels.shape) < 100 else ())

    with ordered_map(encode, tiles) as results:
        return list(results)


class TileGrid(w.GridBox):
    """`detail` opens across the grid, right below the tile that is chosen."""

    def __init__(
        self, columns: int, on_click: Callable[[int], object] | None = None, detail: w.Box | None = None
    ) -> None:
        super().__init__(layout={"grid_template_columns": f"repeat({columns}, minmax(0, 1fr))", "grid_gap": "4px 6px"})
        self._on_click, self._columns, self._details = on_click, columns, [detail] if detail else []
        self._cells: list[w.VBox] = []
        self.children = tuple(self._details)

    def show(self, tiles: Sequence[Tile]) -> None:
        self._cells += map(self._cell, range(len(self._cells), len(tiles)))
        self.children = (*self._cells, *self._details)
        for position, cell in enumerate(self._cells):
            show(cell, position < len(tiles))
            if position < len(tiles):
                png, caption, styles = tiles[position]
                if png != bytes(cell.children[0].value):  # traitlets would compare equal ones byte by byte
                    cell.children[0].value = png
                cell.children[1].value = markup.caption(caption)
                for style in ("tiny", "chosen", "dropped"):
                    (cell.add_class if style in styles else cell.remove_class)(f"wb-{style}")

    def choose(self, chosen: int | None) -> None:
        for position, cell in enumerate(self._cells):
            (cell.add_class if position == chosen else cell.remove_class)("wb-chosen")
        for detail in self._details:
            detail.layout.grid_area = f"{(chosen or 0) // self._columns + 2} / 1 / auto / -1"
            show(detail, chosen is not None)

    def _cell(self, position: int) -> w.VBox:
        parts = [w.Image(format="png"), w.HTML()]
        if on_click := self._on_click:
            parts.append(w.Button(description=f"Select image {position + 1}"))  # lies over the tile, unseen
            parts[-1].on_click(lambda _: on_click(position))
        return w.VBox(parts).add_class("wb-tile")
