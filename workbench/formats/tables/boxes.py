"""A table with a row for each box."""

import re
from collections.abc import Callable
from typing import NamedTuple

from workbench.formats.listing import FRACTIONS, frame_of
from workbench.formats.tables.cells import Table
from workbench.formats.tables.formats import is_number

Corners = tuple[float, float, float, float]

_AROUND = re.compile(r"^(bounding|bbox|box|roi|bndbox|b(?=[^a-z]))|[^a-z0-9]")
_SIZES = ("w h", "width height")
_SPELLINGS = (
    ("corners", "xmin ymin xmax ymax"),
    ("corners", "x1 y1 x2 y2"),
    ("corners", "x0 y0 x1 y1"),
    ("corners", "minx miny maxx maxy"),
    ("corners", "left top right bottom"),
    *(("center", f"{at} {size}") for at in ("xcenter ycenter", "centerx centery", "cx cy", "xc yc") for size in _SIZES),
    *(("corner", f"{at} {size}") for at in ("x y", "xmin ymin", "left top", "x1 y1") for size in _SIZES),
)
_TO_CORNERS: dict[str, Callable[..., Corners]] = {
    "corners": lambda left, top, right, bottom: (left, top, right, bottom),
    "corner": lambda x, y, width, height: (x, y, x + width, y + height),
    "center": lambda x, y, width, height: (x - width / 2, y - height / 2, x + width / 2, y + height / 2),
}


class Boxes(NamedTuple):
    kind: str
    columns: list[int]  # four, or one that holds a list of four
    size_columns: list[int]  # the image's height and width, if the table has them
    is_fractions: bool
    guesses: list[str]

    def corners(self, row: list[str]) -> Corners | None:
        """None for a row that only says that an image has no boxes. Raises ValueError."""
        if not any(cells := _cells(row, self.columns)):
            return None
        if len(cells) != 4 or not all(map(is_number, cells)):
            raise ValueError("its box is not four numbers")
        return _TO_CORNERS[self.kind](*(float(cell.replace(",", ".")) for cell in cells))

    def frame(self, row: list[str]) -> tuple[float, float] | None:
        if self.is_fractions:
            return FRACTIONS
        return frame_of(*(row[at] for at in self.size_columns)) if self.size_columns else None


def find(table: Table) -> Boxes | None:
    titles = [_AROUND.sub("", title.lower()) for title in table.header]
    places = {title: at for at, title in enumerate(titles)}  # of two that agree, the box's comes after the image's
    found = [(kind, spelling.split()) for kind, spelling in _SPELLINGS if set(spelling.split()) <= places.keys()]
    lists = [at for at, title in enumerate(table.header) if title.lower() in ("bbox", "box", "bounding_box")]
    guesses = []
    if found:
        kind, columns = found[0][0], [places[title] for title in found[0][1]]
        if found[0][1][0] == "x":
            guesses.append(f"x and y in {table.name} are taken for each box's top left corner: check the boxes by eye.")
    elif lists:
        kind, columns = "corner", lists[:1]
        guesses.append(f"The boxes in {table.name} are read as x, y, width, height, as in COCO: check them by eye.")
    elif not any(table.header) and (columns := _unnamed(table)):
        kind = "corners"
        guesses.append(f"Columns {columns} of {table.name} are read as xmin, ymin, xmax, ymax: check the boxes by eye.")
    else:
        return None
    sizes = [
        next(
            (
                at
                for at, title in enumerate(titles)
                if title in (side, f"image{side}", f"img{side}") and at not in columns
            ),
            None,
        )
        for side in ("height", "width")
    ]
    numbers = (cell.replace(",", ".") for _, row in table.rows for cell in _cells(row, columns) if is_number(cell))
    is_fractions = all(float(cell) <= 1.05 for cell in numbers)
    return Boxes(kind, columns, [] if None in sizes else sizes, is_fractions, guesses)  # type: ignore[arg-type]


def _cells(row: list[str], columns: list[int]) -> list[str]:
    return [row[at] for at in columns] if len(columns) == 4 else re.findall(r"[^\s,;\[\]()]+", row[columns[0]])


def passed_over(table: Table, left_out: list[int]) -> list[int]:
    """Four columns side by side, in a table with no header, that could be a box."""
    numeric = set() if any(table.header) else set(_numeric(table)) & set(left_out)
    runs = (list(range(at, at + 4)) for at in sorted(numeric))
    return next((run for run in runs if numeric.issuperset(run)), [])


def _unnamed(table: Table) -> list[int]:
    """As RetinaNet's CSV has them: between the image and its class, or the only numbers where images recur."""
    numeric, after = _numeric(table), table.path_at + 1
    between, last = list(range(after, after + 4)), list(range(after + 1, after + 5))
    fitting = [run for run in (between, last) if set(run) <= set(numeric) and _are_corners(table, run)]
    if len(table.header) == after + 5 and fitting == [between]:
        return between
    if len(set(table.column(table.path_at))) == len(table.rows):
        return []
    return numeric if len(numeric) == 4 and numeric[3] - numeric[0] == 3 else []


def _numeric(table: Table) -> list[int]:
    columns = (at for at in range(len(table.header)) if at != table.path_at)
    return [at for at in columns if all(is_number(cell) or not cell for cell in table.column(at))]


def _are_corners(table: Table, columns: list[int]) -> bool:
    rows = (_cells(row, columns) for _, row in table.rows)
    boxes = [[float(cell.replace(",", ".")) for cell in cells] for cells in rows if all(cells)]
    return bool(boxes) and all(left < right and top < bottom for left, top, right, bottom in boxes)
