"""How a result shows itself: as one piece of HTML inside a panel, as outputs of its own below a cell, and in a file.

JupyterLab's HTML export escapes every `img`, `details` and `th` in an output, so there images are image outputs.
"""

import base64
from collections.abc import Iterable, Iterator, Sequence
from html import escape
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from workbench._util import files
from workbench.errors import WorkbenchError, brief, check_number
from workbench.viz import markup, plots
from workbench.viz.grid import Grid, Tiles, sheet
from workbench.viz.plots import Plot, Size

# A page has room for what a notebook puts into a scrolling box, and a printer cannot scroll.
_STYLE = """
:root { --jp-warn-color1: #f57c00; --jp-info-color1: #0097a7; --jp-success-color1: #388e3c; --jp-error-color1: #d32f2f }
body { font: 15px system-ui, sans-serif; color: #222; max-width: 62em; margin: 2em auto; padding: 0 1em }
section { border-top: 1px solid #ddd; margin-top: 1.5em; padding-top: 1em }
h2 { font-size: 1.2em; margin: 0 0 .5em }
div { max-height: none !important }
table { border-collapse: collapse; margin: .5em 0 !important }
tr { border-bottom: 1px solid #eee }
"""


class Fold(NamedTuple):
    """Blocks that are folded in a panel, and open below a cell."""

    title: str
    blocks: Sequence["Block"]


class Row(NamedTuple):
    """Blocks that stand side by side, where there is room."""

    blocks: Sequence["Block"]


Block: TypeAlias = str | Plot | Tiles | Fold | Row  # a string is HTML from `markup`, with no image in it


class Displayed:
    """A result that describes itself in `_blocks`, and so can be displayed, saved and reported."""

    def save(
        self, path: files.PathLike, *, title: str | None = None, size: Size | None = None, columns: int | None = None
    ) -> None:
        """Save this result's figure for a slide or a paper: its plot, or else its images with their captions.

        Args:
            path: A name that ends in .png, .svg, .pdf, .jpg or .webp, which sets the format.
            title: A heading above the figure. By default the result's own headline, and "" for none.
            size: The width in pixels, or (width, height). By default it fills as much of 1920 × 1080 as it can.
            columns: Images in a row, from 1 to 100. By default as many as make them largest.

        Example:
            >>> records.save("flowers.svg", title="One of each", size=(1280, 720), columns=3)
        """
        if columns is not None:
            check_number("columns", columns, 1, 100, whole=True)
        figure = self._figure()
        headline = self._headline()
        if not isinstance(figure, Plot):
            if figure[0].legend.startswith(headline):  # it would be shown twice
                headline = ""
            width, height = plots.file_size(size, *plots.SLIDE)
            figure = sheet(figure, columns or figure[0].columns, width / height)
        figure.save(path, title=headline if title is None else title, size=size)

    def _blocks(self) -> Sequence[Block]:
        raise NotImplementedError

    def _headline(self) -> str:
        return str(self).partition("\n")[0]

    def _figure(self) -> Plot | list[Grid]:
        """Return the first plot, or the only grid, or else all grids with the text between them."""
        blocks = list(_flattened(self._blocks()))
        images = [block for block in blocks if not isinstance(block, str)]
        for image in images:
            if isinstance(image, Plot):
                return image
        if len(images) == 1 and isinstance(images[0], Tiles):
            return [Grid(images[0].captioned, images[0].legend, images[0].columns)]
        return grids_of(blocks)

    def _repr_html_(self) -> str:
        return html(self._blocks())

    def _ipython_display_(self) -> None:
        from IPython.display import display

        for number, output in enumerate(_outputs(self._blocks())):
            display({"text/plain": repr(self) if number == 0 else ""} | output, raw=True)


def grids_of(blocks: Iterable[Block]) -> list[Grid]:
    """Turn tiles into grids, and text into the legends of empty ones."""
    grids = []
    for block in _flattened(blocks):
        if isinstance(block, Tiles):
            grids.append(Grid(block.captioned, "", block.columns))
        elif isinstance(block, str):
            grids.append(Grid((), markup.plain(block)))
    return grids


def html(blocks: Iterable[Block]) -> str:
    return "".join(map(_html, blocks))


def _html(block: Block) -> str:
    if isinstance(block, Plot):
        return markup.image(block.png)
    if isinstance(block, Tiles):
        return markup.tiles(block.captioned, block.side, block.columns)
    if isinstance(block, Fold):
        return markup.folded(block.title, html(block.blocks))
    if isinstance(block, Row):
        return markup.row(html(block.blocks))
    return block


def _outputs(blocks: Iterable[Block]) -> Iterator[dict[str, str]]:
    """Join neighboring texts into one output, and likewise neighboring plots."""
    parts = (part for block in _flattened(blocks) for part in _text_and_pngs(block) if part)
    for kind, group in groupby(parts, type):
        neighbors: list[Any] = list(group)
        if kind is bytes:
            yield {"image/png": base64.b64encode(plots.side_by_side(neighbors)).decode()}
        else:
            yield {"text/html": "".join(neighbors)}


def _text_and_pngs(block: str | Plot | Tiles) -> Iterator[str | bytes]:
    if isinstance(block, Plot):
        yield block.png
    elif isinstance(block, Tiles):
        yield block.png()
        if not block.can_be_lettered:
            rows = enumerate((caption for _, caption in block.captioned), 1)
            yield markup.table(("Image", "Caption"), rows)
    else:
        yield block


def _flattened(blocks: Iterable[Block]) -> Iterator[str | Plot | Tiles]:
    for block in blocks:
        if isinstance(block, Fold):
            yield markup.paragraph(block.title, bold=True)
            yield from _flattened(block.blocks)
        elif isinstance(block, Row):
            yield from _flattened(block.blocks)
        elif not isinstance(block, Tiles) or block.captioned:  # tiles with no images are left out
            yield block


# A report: any results as one HTML page


def report(path: files.PathLike, *results: object, title: str | None = None) -> Path:
    """Write results into one HTML page, which holds its images and needs no other file.

    Args:
        path: The file to write, such as "report.html".
        *results: Datasets, findings, recipes, previews, runs, scores, predictions, comparisons, plots or lists of them,
            in the order in which they are to appear. Text becomes a paragraph.
        title: The page's heading. By default the file's name.

    Returns:
        The path of the page.

    Example:
        >>> wb.report("report.html", records, "It is checked.", wb.audit(records), title="Flowers").name
        'report.html'
    """
    if not files.is_path(path) or files.any_path(path).suffix.lower() not in (".html", ".htm"):
        raise WorkbenchError(
            f'{brief(path)} is not a valid name for a report. Give a name such as "report.html", and then the results.'
        )
    if not results:
        raise WorkbenchError("There is nothing to report. Give some results after the path.")
    heading = files.any_path(path).stem if title is None else title
    page = (
        f'<!doctype html>\n<html><head><meta charset="utf-8"><meta name="viewport" content="width=device-width">'
        f"<title>{escape(str(heading))}</title><style>{_STYLE}</style></head>\n"
        f"<body><h1>{markup.text(heading)}</h1>\n{''.join(_sections(results))}</body></html>\n"
    )
    return files.write_bytes(path, page.encode(errors="replace"))


def _sections(result: object) -> Iterator[str]:
    if isinstance(result, str):
        yield markup.paragraph(result)
    elif hasattr(result, "_repr_html_"):
        # The heading is the most general kind of result, so records and image folders are all called Dataset.
        kind = next((kind for kind in type(result).__mro__ if Displayed in kind.__bases__), type(result))
        yield f"<section><h2>{markup.text(kind.__name__)}</h2>{result._repr_html_()}</section>\n"
    elif type(result).__module__.startswith("workbench."):  # such as a recipe, which prints as code
        yield f"<section><h2>{markup.text(type(result).__name__)}</h2>{markup.code(repr(result))}</section>\n"
    elif isinstance(result, list | tuple):
        for item in result:
            yield from _sections(item)
    else:
        raise WorkbenchError(
            f"{brief(result)} cannot be shown in a report. Give what the workbench's calls return, or text."
        )
