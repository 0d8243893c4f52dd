"""A dataset's examples as the browser shows them: as tiles, one in full, and in charts."""

from collections import Counter
from collections.abc import Mapping
from contextlib import suppress

import numpy as np

from workbench._util.threads import ordered_map
from workbench.data import example as of_examples
from workbench.data.dataset import Dataset
from workbench.data.example import Example
from workbench.data.features import describe
from workbench.errors import CorruptImage, counted
from workbench.image import codec
from workbench.panels.base.grid import Content, Tile
from workbench.panels.browse.browser_state import BrowserState
from workbench.viz import markup
from workbench.viz.grid import Tile as Captioned

HINT = markup.paragraph(
    "Click an image to see all of it. Shift-click, Ctrl-click and Ctrl+A select several.\n\n"
    "Arrow keys move, and Enter opens the large view. K keeps, D drops, R relabels and U undecides.",
    muted=True,
)
_WIDTH = 768  # pixels of the grid that tiles are made for
_LARGE = 768


def content(state: BrowserState, marks: Mapping[int, str]) -> Content:
    assert state.shown is not None
    indices = state.shown.data.indices

    def enlarge(position: int) -> str:
        index = int(indices[position])
        if not state.shown.data._has_images:  # type: ignore[union-attr]
            return details(state, position)
        pixels, caption = _captioned(state, index, _LARGE)
        return markup.large_image(pixels, ", ".join(filter(None, (caption, marks.get(index)))), 370)

    side = max(96, _WIDTH // state.columns)
    return Content(len(indices), lambda positions: tiles(state, indices[positions].tolist(), marks, side), enlarge)


def tiles(state: BrowserState, indices: list[int], marks: Mapping[int, str], side: int) -> list[Tile]:
    def tile(index: int) -> Tile:
        assert state.records is not None
        if not state.records._has_images:
            return Tile(b"", _features_in_words(state.records, index), marks.get(index, ""))
        pixels, caption = _captioned(state, index, side)
        return Tile(codec.encode(pixels, "png"), caption, marks.get(index, ""))

    with ordered_map(tile, indices) as each:
        return list(each)


def details(state: BrowserState, position: int) -> str:
    """Every feature, and what was found about it."""
    assert state.shown is not None
    data = state.shown.data
    index = int(data.indices[position])
    found = markup.notices(finding for finding in state.findings or () if index in finding.records)
    image = markup.large_image(*_captioned(state, index, 320), 220) if data._has_images else ""
    with suppress(CorruptImage):  # its tile says why
        features = Example(data._catalog, index).features
        return (
            image + found + markup.table(("Feature", "Value"), ((key, describe(one)) for key, one in features.items()))
        )
    return image + found


def _captioned(state: BrowserState, index: int, side: int) -> Captioned:
    assert state.records is not None
    remark = state.shown.remarks.get(index) if state.shown else None
    remarks, switches = (
        {index: remark.words} if remark else {},
        {"draw_boxes": state.draw_boxes, "draw_masks": state.draw_masks},
    )
    return of_examples.tiles(state.records._catalog, [index], side, remarks, **switches)[0]


def _features_in_words(data: Dataset, index: int) -> str:
    try:
        features = Example(data._catalog, index).features
    except CorruptImage as error:
        return f"{index}:\n{error}"
    return "\n".join([f"{index}:", *(f"{key}: {describe(values, 3)}" for key, values in features.items())])


def charts(records: Dataset) -> str:
    sides: Counter[int] = Counter()
    for index in records._spread(200) if records._has_images else ():
        with suppress(CorruptImage):
            sides[min(records._catalog.image(index).shape[:2])] += 1
    if len(sides) <= 8:
        sizes = {f"{side} pixels": sides[side] for side in sorted(sides)}
    else:
        counts, edges = np.histogram(list(sides.elements()), 8)
        sizes = {
            f"{low:.0f} to {high:.0f} pixels": int(count)
            for low, high, count in zip(edges, edges[1:], counts, strict=False)
        }
    counts_of = {
        "Examples by class": records.class_counts,
        f"Shorter side, of {counted(sides.total(), 'image')}": sizes,
    }
    columns = "".join(
        f"<div>{markup.paragraph(title, bold=True)}{markup.bars(counts)}</div>"
        for title, counts in counts_of.items()
        if counts
    )
    return f'<div style="display:flex;flex-wrap:wrap;gap:2em">{columns}</div>'
