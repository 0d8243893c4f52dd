"""From one table's cells to its items: each column gets a role, or is named as left out."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from workbench.data import groups
from workbench.data.groups import FOLDER, GroupColumn, Groups
from workbench.data.schema import GROUP
from workbench.data.splits import is_split_name, split_names
from workbench.errors import WorkbenchError, brief, counted, listed
from workbench.formats.listing import FRACTIONS, Corners, Item, Listing, Objects, frame_of, from_center, from_top_left
from workbench.formats.names import Finder, base_name
from workbench.formats.tables import labels
from workbench.formats.tables.cells import LABEL_HEADER, Column, Row, Table, are_numbers, is_number, preferred

FORMAT = "a table of labels"
_SPLIT_HEADER = re.compile(r"(.*[ _-])?(split|subset|partition|usage|phase)|(data[ _]?)?set", re.IGNORECASE)
_FLAG_HEADER = re.compile(
    r"(?:is|in|for)[ _-]?(train|training|val|valid|validation|test|testing)([ _-]?(image|img|set|sample|data|split))?",
    re.IGNORECASE,
)
_MASK_HEADER = re.compile(r"(mask|segmentation)([ _-]?(path|file|filename|name))?s?", re.IGNORECASE)
_RESERVED = re.compile(r"image|label|height|width|image/.*")  # the features of converted records
_BOX_PREFIX = re.compile(r"^(bounding|bbox|box|roi|bndbox|b(?=[^a-z]))|[^a-z0-9]")
_CORNER_TITLES = ("xmin ymin xmax ymax", "x1 y1 x2 y2", "x0 y0 x1 y1", "minx miny maxx maxy", "left top right bottom")
_CENTER_TITLES = ("xcenter ycenter", "centerx centery", "cx cy", "xc yc")
_TOP_LEFT_TITLES = ("x y", "xmin ymin", "left top", "x1 y1")
_SIZE_TITLES = ("w h", "width height")
# The titles of four columns, each with how their values become corners. None means that they are corners already.
_BOX_HEADERS: dict[str, Callable[..., Corners] | None] = {
    **dict.fromkeys(_CORNER_TITLES),
    **{f"{point} {size}": from_center for point in _CENTER_TITLES for size in _SIZE_TITLES},
    **{f"{point} {size}": from_top_left for point in _TOP_LEFT_TITLES for size in _SIZE_TITLES},
}


@dataclass(frozen=True)
class ColumnOptions:
    """What the user has said of a table's columns. None leaves a column to be found."""

    path_column: Column = None
    label_column: Column = None
    split_column: Column = None
    group_column: GroupColumn = None
    keep_columns: Sequence[str | int] = ()


class ColumnRoles:
    """The roles of a table's columns. With `labelled=False`, none holds labels or boxes."""

    def __init__(self, table: Table, options: ColumnOptions, *, labelled: bool = True) -> None:
        header = table.header
        self._table = table
        label_index = table.find("label_column", options.label_column) if labelled else None
        self._kept = [table.find("keep_columns", column) or 0 for column in options.keep_columns]
        self._group_index = _group_column(table, options.group_column)
        self.boxes = _find_boxes(table) if labelled else None
        taken = [table.path_index, label_index, self._group_index]
        if self.boxes:
            taken += self.boxes.columns + self.boxes.size_columns
        free = [index for index in range(len(header)) if index not in taken]
        self._mask_index = next((index for index in free if _holds_masks(table, index)), None)
        self._split_index = table.find("split_column", options.split_column)
        if self._split_index is None:
            self._split_index = next((index for index in reversed(free) if _holds_splits(table, index)), None)
        free = [index for index in free if index not in (self._split_index, self._mask_index)]
        self.labels = None
        if label_index is not None:
            self.labels = labels.of_column(table, label_index, is_stated=True)
        elif labelled:
            self.labels = self._find_labels(free)
        taken = [*self._kept, *(self.labels.columns if self.labels else ())]
        self._left_out = [index for index in free if index not in taken and any(table.column(index))]

    def listing(self, finder: Finder) -> Listing:
        table = self._table
        listing = Listing(FORMAT, used={table.name}, unlisted="no table lists it")
        paths = table.embedded or finder.choose(table.column(table.path_index), table.name)
        mask_cells = self._cells(self._mask_index)
        masks = finder.choose(mask_cells, table.name)
        split_cells = self._cells(self._split_index)
        splits = self._split_names(set(split_cells))
        group_cells = self._cells(self._group_index)
        kept = {self._feature_key(index): _typed(table.column(index)) for index in self._kept}
        group_columns = self._group_columns()
        boxed: dict[str, Item] = {}
        for number, (row, path) in enumerate(zip(table.rows, paths, strict=True)):
            label = self.labels.cells[number] if self.labels else None
            split = split_cells[number]
            mask = masks[number] if mask_cells[number] else None
            try:
                if any(row[len(table.header) :]):
                    raise ValueError(
                        f"it has more than {len(table.header)} cells; put quotes around text with separators"
                    )
                if split and not splits[split]:
                    raise ValueError(f"its split {brief(split)} is not train, validation or test")
                corners = self.boxes.corners(row) if self.boxes else None
                if label == "" and (corners or not self.boxes):
                    raise ValueError("it has no label")
                if not isinstance(path, str):
                    raise ValueError(path)
                if isinstance(mask, Exception):
                    raise ValueError(f"its mask is missing: {mask}")
                item = Item(path, label or None, splits[split], mask=mask)
                if group_cells[number]:
                    item.group = labels.tidy(group_cells[number]) or None
                item.columns = {key: cells[number] for key, cells in kept.items() if cells[number] is not None} or None
                item.group_cells = {title: cells[number] for title, cells in group_columns.items()} or None
                if not self.boxes:
                    listing.items.append(item)
                    continue
                item = boxed.setdefault(path, item)
                item.objects = item.objects or Objects(self.boxes.frame(row))
                if corners:
                    item.objects.add(label or "object", corners)
            except ValueError as error:
                line = table.lines[number]
                listing.refuse(f"{row[table.path_index]} (line {line} of {base_name(table.name)})", error, path)
        for item in boxed.values():
            if item.objects and item.box_names:
                item.class_name = item.objects.class_name
            if item.path not in listing.used:  # with one box refused, the others would mislead
                listing.items.append(item)
        self._add_notes(listing)
        return listing

    def _cells(self, index: int | None) -> list[str]:
        """Return a column's cells, or empty ones if the table has no such column."""
        return [""] * len(self._table.rows) if index is None else self._table.column(index)

    def _find_labels(self, free: list[int]) -> labels.Labels | None:
        table = self._table
        nested = [index for index in table.nested if index in free]
        if nested:
            raise WorkbenchError(
                f"{table.name} has {table.titles(nested)}, which may hold boxes, masks or several labels, "
                "and those are not read from Parquet.",
                advice="To go on without them, name the column of classes as {label_column=}.",
            )
        columns = preferred(free, lambda index: index not in self._kept)
        try:
            return labels.find(table, columns)
        except labels.NoLabels as error:
            if (self.boxes or self._mask_index is not None) and not any(map(self._holds_words, columns)):
                return None
            if self._split_index is None or any(any(table.column(index)) for index in columns):
                raise
            raise labels.NoLabels(
                *error.args,
                advice=f"Add one beside the paths, or give {{label_column={self._split_index}}} if its splits are the "
                "labels.",
            ) from None

    def _group_columns(self) -> dict[str, Groups]:
        """Return the columns that may hold groups. One of them is chosen once all tables have been read."""
        table = self._table
        images = table.column(table.path_index)
        classes = self.labels.cells if self.labels else [None] * len(images)
        columns = {}
        for index in self._left_out + self._kept:
            title = table.header[index]
            if not groups.may_name_groups(title):
                continue
            cells = table.column(index)
            group_of = {cell: groups.as_group(labels.tidy(cell)) for cell in set(cells)}
            column = [group_of[cell] for cell in cells]
            is_about_boxes = self.boxes and len(set(zip(images, column, strict=True))) > len(set(images))
            if not is_about_boxes and groups.evidence(title, column, classes):
                columns[title] = column
        return columns

    def _holds_words(self, index: int) -> bool:
        return not labels.FILE_HEADER.fullmatch(self._table.header[index]) and not self._table.is_numeric(index)

    def _split_names(self, cells: set[str]) -> dict[str, str | None]:
        """Return the split that each cell stands for. Under a header such as `is_train`, the cells are 1 and 0."""
        flag = self._split_index is not None and _FLAG_HEADER.fullmatch(self._table.header[self._split_index])
        if not flag:
            return split_names(cells)
        split = split_names([flag[1]])[flag[1]]
        opposite = "test" if split == "train" else "train"
        meanings = dict.fromkeys(labels.YES, split) | dict.fromkeys(labels.NO, opposite)
        return {cell: meanings.get(labels.tidy(cell).lower()) for cell in cells}

    def _feature_key(self, index: int) -> str:
        title = self._table.header[index] or f"column {index}"
        return f"column/{title}" if _RESERVED.fullmatch(title) else title

    def _add_notes(self, listing: Listing) -> None:
        table = self._table
        listing.note("guess", *table.guesses)
        if self._left_out:
            titles = table.titles(self._left_out)
            listing.note("info", f"Left out these columns of {table.name}: {titles}. keep_columns= keeps them.")
        if self.labels:
            label_index = self.labels.columns[0]
            listing.class_names = table.class_orders.get(label_index, ())
            listing.note("guess", *self.labels.guesses)
            corners = _possible_box(table, self._left_out)
            if corners:
                # After a class in words they hardly matter, as in Tiny ImageNet.
                is_minor = label_index < corners[0] and self._holds_words(label_index)
                listing.note(
                    "info" if is_minor else "doubt",
                    f"Columns {corners} of {table.name} may be boxes. To read them, add a header with xmin, ymin, xmax "
                    "and ymax.",
                )
        if self.boxes and self.boxes.guess:
            listing.note("guess", self.boxes.guess)


def check_one_label_each(listing: Listing, name: str) -> None:
    """Refuse a table that lists several labels as several rows. A few such images are slips, which the audit shows."""
    label_counts = Counter(path for path, _ in {(item.path, item.class_name) for item in listing.items})
    several = [path for path, count in label_counts.items() if count > 1]
    if len(several) > max(1, len(label_counts) / 20):
        example = min(several)
        classes = listed(dict.fromkeys(item.class_name for item in listing.items if item.path == example))
        raise WorkbenchError(
            f"{name} gives {counted(len(several), 'image')} several labels, such as {example} ({classes}), and a "
            "classifier takes one label an image. Keep one row for each.",
            advice="To take each row as an example of its own, give {label_column=}.",
        )


def _group_column(table: Table, group_column: GroupColumn) -> int | None:
    """Return the index of the column that the user names, or else of the one that `export` writes."""
    if group_column is False or (group_column == FOLDER and FOLDER not in table.header):
        return None
    if group_column is None and GROUP in table.header:
        return table.header.index(GROUP)
    return table.find("group_column", group_column)


def _holds_masks(table: Table, index: int) -> bool:
    if not _MASK_HEADER.fullmatch(table.header[index]):
        return False
    return any(re.search(r"\.[A-Za-z]{3,4}$", cell) for cell in table.column(index)[:100])


def _holds_splits(table: Table, index: int) -> bool:
    title = table.header[index]
    if _FLAG_HEADER.fullmatch(title):
        return True
    counts = Counter(cell.lower() for cell in table.column(index) if cell)
    if _SPLIT_HEADER.fullmatch(title):
        return any(split_names(counts).values())
    # A misspelled split is that row's fault. But `train` beside `bus` and `car` is a class.
    splits = {cell: split for cell, split in split_names(counts).items() if is_split_name(cell)}
    share = sum(counts[cell] for cell in splits) / max(1, counts.total())
    is_varied = len(set(splits.values())) > 1
    return not LABEL_HEADER.fullmatch(title) and (share == 1 or (is_varied and share > 0.5))


def _typed(cells: list[str]) -> list[Any]:
    """Convert a column to integers or floats, if all its cells are such. `007` stays text."""
    filled = set(cells) - {""}
    kind: type = str
    if all(re.fullmatch(r"0|-?[1-9]\d{0,17}", cell) for cell in filled):
        kind = int
    elif all(is_number(cell) and "," not in cell and not re.match(r"0\d|\d{8}", cell) for cell in filled):
        kind = float
    return [kind(re.sub("^'(?=[=+@-])", "", cell)) if cell else None for cell in cells]


# Tables with a row for each box


class BoxColumns(NamedTuple):
    columns: list[int]  # four, or one that holds a list of four
    to_corners: Callable[..., Corners] | None
    size_columns: list[int]  # the image's height and width, if the table has them
    is_fractions: bool
    guess: str

    def corners(self, row: Row) -> Any:
        """Return a row's box, or None if the row only says that an image has no boxes. Raises ValueError."""
        cells = _box_cells(row, self.columns)
        if not any(cells):
            return None
        if len(cells) != 4 or not are_numbers(cells):
            raise ValueError("its box is not four numbers")
        values = tuple(map(_as_float, cells))
        return self.to_corners(*values) if self.to_corners else values

    def frame(self, row: Row) -> tuple[float, float] | None:
        if self.is_fractions:
            return FRACTIONS
        return frame_of(*(row[index] for index in self.size_columns)) if self.size_columns else None


def _find_boxes(table: Table) -> BoxColumns | None:
    titles = [_BOX_PREFIX.sub("", title.lower()) for title in table.header]
    indices = {title: index for index, title in enumerate(titles)}  # of two `width`s, the box's is the second
    box_header = next((header for header in _BOX_HEADERS if indices.keys() >= set(header.split())), "")
    lists = [index for index, title in enumerate(table.header) if title.lower() in ("bbox", "box", "bounding_box")]
    to_corners = _BOX_HEADERS.get(box_header)
    guess = ""
    if box_header:
        columns = [indices[title] for title in box_header.split()]
        if box_header.startswith("x "):
            guess = f"x and y in {table.name} are taken for each box's top left corner: check the boxes by eye."
    elif lists:
        columns = lists[:1]
        to_corners = from_top_left
        guess = f"The boxes in {table.name} are read as x, y, width, height, as in COCO: check them by eye."
    else:
        columns = _untitled_box_columns(table)
        guess = f"Columns {columns} of {table.name} are read as xmin, ymin, xmax, ymax: check the boxes by eye."
    if not columns:
        return None
    sizes = []
    for side in ("height", "width"):
        names = side, f"image{side}", f"img{side}"
        sizes += [index for index, title in enumerate(titles) if title in names and index not in columns][:1]
    cells = (cell for row in table.rows for cell in _box_cells(row, columns) if is_number(cell))
    is_fractions = all(_as_float(cell) <= 1.05 for cell in cells)
    return BoxColumns(columns, to_corners, sizes if len(sizes) == 2 else [], is_fractions, guess)


def _untitled_box_columns(table: Table) -> list[int]:
    """Find boxes with no header: between the image and its class, or as the only numbers where images recur.

    a.jpg,10,20,110,90,cat
    a.jpg,15,40,60,80,dog
    """
    numeric = _untitled_numeric_columns(table)
    start = table.path_index + 1
    between = list(range(start, start + 4))
    last = list(range(start + 1, start + 5))
    fitting = [run for run in (between, last) if set(run) <= set(numeric) and _are_corners(table, run)]
    if len(table.header) == start + 5 and fitting == [between]:
        return between
    images_recur = len(set(table.column(table.path_index))) < len(table.rows)
    return numeric if images_recur and len(numeric) == 4 and numeric[3] - numeric[0] == 3 else []


def _possible_box(table: Table, left_out: list[int]) -> list[int]:
    """Return four of the columns that were left out, if they have no header and could be a box."""
    numeric = set(_untitled_numeric_columns(table)) & set(left_out)
    runs = (list(range(start, start + 4)) for start in sorted(numeric))
    return next(filter(numeric.issuperset, runs), [])


def _untitled_numeric_columns(table: Table) -> list[int]:
    if any(table.header):
        return []
    return [index for index in range(len(table.header)) if index != table.path_index and table.is_numeric(index)]


def _are_corners(table: Table, columns: list[int]) -> bool:
    rows = (_box_cells(row, columns) for row in table.rows)
    boxes = [list(map(_as_float, cells)) for cells in rows if all(cells)]
    return bool(boxes) and all(left < right and top < bottom for left, top, right, bottom in boxes)


def _box_cells(row: Row, columns: list[int]) -> list[str]:
    return [row[index] for index in columns] if len(columns) == 4 else re.findall(r"[^\s,;\[\]()]+", row[columns[0]])


def _as_float(cell: str) -> float:
    return float(cell.replace(",", "."))
