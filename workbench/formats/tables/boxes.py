"""Tables with a row for each box: which columns hold it, and what their four numbers mean."""

import re
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from workbench.errors import CorruptImage, WorkbenchError
from workbench.formats.inventory import Inventory
from workbench.formats.listing import BOX_FORMATS, FRACTIONS, Corners, Item, Objects, box_choices, frame_of
from workbench.formats.names import spread
from workbench.formats.tables.table import Row, Table, are_numbers, is_number
from workbench.image import codec

_PREFIX = re.compile(r"^(bounding|bbox|box|roi|bndbox|b(?=[^a-z]))|[^a-z0-9]")
_CORNERS = ("xmin ymin xmax ymax", "x1 y1 x2 y2", "x0 y0 x1 y1", "minx miny maxx maxy", "left top right bottom")
_FORMATS_BY_POINT = {
    **dict.fromkeys(("xcenter ycenter", "centerx centery", "cx cy", "xc yc"), ("cxcywh",)),
    **dict.fromkeys(("xmin ymin", "left top", "x1 y1"), ("xywh",)),
    "x y": ("xywh", "cxcywh"),
}
# The titles of four columns, each with what they may mean.
_FORMATS_BY_HEADER = dict.fromkeys(_CORNERS, ("xyxy",)) | {
    f"{point} {size}": formats for point, formats in _FORMATS_BY_POINT.items() for size in ("w h", "width height")
}
_MOST_MEASURED = 200  # boxes that are compared with the sizes of their images


class BoxColumns(NamedTuple):
    columns: list[int]  # four, or one that holds a list of four
    size_columns: list[int]  # the image's height and width, if the table has them
    is_fractions: bool
    format: str = "xyxy"

    def corners(self, row: Row) -> Corners | None:
        """Return a row's box, or None if the row only says that an image has no boxes. Raises ValueError."""
        cells = _cells(row, self.columns)
        if not any(cells):
            return None
        if len(cells) != 4 or not are_numbers(cells):
            raise ValueError("its box is not four numbers")
        _, to_corners = BOX_FORMATS[self.format]
        return to_corners(*map(_as_float, cells))

    def add_to(self, item: Item, row: Row, name: str) -> None:
        """Add a row's box, if it has one, to its image. Raises ValueError."""
        item.objects = item.objects or self.new_objects(row)
        corners = self.corners(row)
        if corners:
            item.objects.add(name, corners)

    def new_objects(self, row: Row) -> Objects:
        if self.is_fractions:
            return Objects(FRACTIONS)
        return Objects(frame_of(*(row[index] for index in self.size_columns)) if self.size_columns else None)


def find(inventory: Inventory, table: Table, paths: list[str], free: list[int]) -> BoxColumns | None:
    """Find the boxes among the `free` columns, which have no other role."""
    # Of two columns called `width`, the first is the image's. The second is the box's, and replaces it here.
    titles = {_PREFIX.sub("", table.header[index].lower()): index for index in free}
    header = next((header for header in _FORMATS_BY_HEADER if titles.keys() >= set(header.split())), "")
    columns = (
        [titles[title] for title in header.split()] or _in_one_column(table, free) or _untitled(table, paths, free)
    )
    if not columns:
        return None
    numbers = (cell for row in table.rows for cell in _cells(row, columns) if is_number(cell))
    is_fractions = all(_as_float(cell) <= 1.05 for cell in numbers)
    boxes = BoxColumns(columns, _size_columns(table, [index for index in free if index not in columns]), is_fractions)

    stated = inventory.options.box_format
    formats = [stated] if stated else list(_FORMATS_BY_HEADER.get(header, BOX_FORMATS))
    format = formats[0] if len(formats) == 1 else _fitting_format(inventory, table, paths, boxes, formats)
    return boxes._replace(format=format)


def _size_columns(table: Table, free: list[int]) -> list[int]:
    """Find the columns of the images' height and width, if the table has both."""
    sides = [re.compile(f"(image|img)?[ _]?{side}", re.IGNORECASE) for side in ("height", "width")]
    columns = [index for side in sides for index in free if side.fullmatch(table.header[index])]
    return columns if len(columns) == 2 else []


def _in_one_column(table: Table, free: list[int]) -> list[int]:
    """Find a column such as `bbox`, with cells such as `[10, 20, 110, 90]`."""
    for index in free:
        if table.header[index].lower() in ("bbox", "box", "bounding_box"):
            lists = (_cells(row, [index]) for row in table.rows)
            if any(cells and are_numbers(cells) for cells in lists):
                return [index]
    return []


def _fitting_format(inventory: Inventory, table: Table, paths: list[str], boxes: BoxColumns, formats: list[str]) -> str:
    """Return the one of some formats in which the boxes fit their images best, or ask."""
    sample = spread(list(zip(table.rows, paths, strict=True)), _MOST_MEASURED)
    misfit_counts = {
        name: sum(_is_misfit(inventory, boxes._replace(format=name), *pair) for pair in sample) for name in formats
    }
    fewest = min(misfit_counts.values())
    best = [name for name in formats if misfit_counts[name] == fewest and fewest <= len(sample) / 4]
    if best[:1] == ["xyxy"] and not any(table.header):  # as keras-retinanet has them
        best = best[:1]
    if len(best) != 1:
        raise WorkbenchError(
            f"The boxes in {table.titles(boxes.columns)} of {table.name} fit their images in "
            f"{'several ways' if best else 'no way'}, so it is not clear what the numbers mean.",
            choices=box_choices(best or formats),
        )
    inventory.note("guess", f"The boxes in {table.name} fit their images as {BOX_FORMATS[best[0]][0]}.")
    return best[0]


def _untitled(table: Table, paths: list[str], free: list[int]) -> list[int]:
    """Find four adjacent numeric columns in a table with no header. They must follow the path, unless images recur.

    a.jpg,10,20,110,90,cat
    a.jpg,15,40,60,80,dog
    """
    numeric = [index for index in free if not any(table.header) and table.is_numeric(index)]
    starts = [index for index in numeric if set(range(index, index + 4)) <= set(numeric)]
    if not starts:
        return []
    images_recur = len(set(paths)) < len(paths)
    follow_the_path = starts[0] == free[0] and len(starts) <= 2  # a fifth number may be the class
    return list(range(starts[0], starts[0] + 4)) if images_recur or follow_the_path else []


def _is_misfit(inventory: Inventory, boxes: BoxColumns, row: Row, path: str) -> bool:
    """Tell whether a box is backwards, or goes over the edge of its image."""
    with suppress(ValueError, CorruptImage):
        corners = boxes.corners(row)
        if corners:
            height, width = boxes.new_objects(row).frame or codec.shape_of(inventory.tree.read(path), upright=True)[:2]
            left, top, right, bottom = np.divide(corners, (width, height, width, height))
            return not (-0.01 <= left < right <= 1.01 and -0.01 <= top < bottom <= 1.01)
    return False


def _cells(row: Row, columns: list[int]) -> list[str]:
    return [row[index] for index in columns] if len(columns) == 4 else re.findall(r"[^\s,;\[\]()]+", row[columns[0]])


def _as_float(cell: str) -> float:
    return float(cell.replace(",", "."))
