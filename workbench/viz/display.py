"""How a result shows itself: as one piece of HTML inside a panel, and as outputs of its own below a cell.

JupyterLab's HTML export escapes every `img`, `details` and `th` in an output, so there images are image outputs.
"""

import base64
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from typing import NamedTuple, TypeAlias

from workbench.viz import markup, plots
from workbench.viz.grid import Tiles
from workbench.viz.plots import Plot


class Fold(NamedTuple):
    """Blocks that are folded in a panel, and open below a cell."""

    title: str
    blocks: Sequence["Block"]


class Row(NamedTuple):
    """Blocks that stand side by side, where there is room."""

    blocks: Sequence["Block"]


Block: TypeAlias = str | Plot | Tiles | Fold | Row  # a string is HTML from `markup`, with no image in it


class Displayed:
    """A result that gives `_blocks`."""

    def _blocks(self) -> Sequence[Block]:
        raise NotImplementedError

    def _repr_html_(self) -> str:
        return html(self._blocks())

    def _ipython_display_(self) -> None:
        from IPython.display import display

        for number, output in enumerate(_outputs(self._blocks())):
            display({"text/plain": repr(self) if number == 0 else ""} | output, raw=True)


def html(blocks: Iterable[Block]) -> str:
    return "".join(map(_html, blocks))


def _html(block: Block) -> str:
    if isinstance(block, Plot):
        return markup.image(block.png)
    if isinstance(block, Tiles):
        return markup.tiles(block.captioned, block.side)
    if isinstance(block, Fold):
        return markup.folded(block.title, html(block.blocks))
    if isinstance(block, Row):
        return markup.row(html(block.blocks))
    return block


def _outputs(blocks: Iterable[Block]) -> Iterator[dict[str, str]]:
    """Join neighboring texts into one output, and likewise neighboring plots."""
    for is_text, group in groupby(filter(None, _flattened(blocks)), lambda block: isinstance(block, str)):
        parts = list(group)
        if is_text:
            yield {"text/html": html(parts)}
        else:
            png = plots.side_by_side([part for part in parts if isinstance(part, Plot)]).png
            yield {"image/png": base64.b64encode(png).decode()}


def _flattened(blocks: Iterable[Block]) -> Iterator[str | Plot]:
    for block in blocks:
        if isinstance(block, Fold):
            yield markup.paragraph(block.title, bold=True)
            yield from _flattened(block.blocks)
        elif isinstance(block, Row):
            yield from _flattened(block.blocks)
        elif not isinstance(block, Tiles):
            yield block
        elif block.captioned:
            yield block.plot()
            if not block.can_be_lettered:
                rows = enumerate((caption for _, caption in block.captioned), 1)
                yield markup.table(("Image", "Caption"), rows)
