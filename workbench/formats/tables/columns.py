"""From one table's cells to its items: each column gets a role, or is named as left out."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any

from workbench.data import groups
from workbench.data.groups import Groups
from workbench.data.schema import GROUP
from workbench.errors import counted
from workbench.formats.finder import the_one
from workbench.formats.inventory import Inventory
from workbench.formats.listing import Item, Listing
from workbench.formats.masks import look_like_masks
from workbench.formats.names import base_name, preferred
from workbench.formats.tables import boxes, labels, split_columns
from workbench.formats.tables.table import (
    INDEX_HEADER,
    LABEL_HEADER,
    PATH_HEADER,
    PROBE,
    Table,
    image_counts,
    is_number,
)
from workbench.formats.tree import has_image_suffix

_RESERVED = re.compile(r"image|label|height|width|image/.*")  # the features of converted records


class ColumnRoles:
    """The roles of a table's columns. Only rows that name an image count, so a row of totals does no harm."""

    def __init__(self, inventory: Inventory, table: Table) -> None:
        options = inventory.options
        self._inventory = inventory
        rows = [] if table.embedded else table.rows  # a file that holds its images names no others
        counts = image_counts((row[: len(table.header)] for row in rows), inventory.finder)
        self._mask_index = None if table.embedded else _mask_column(inventory, table, counts)
        self._path_index = _path_column(inventory, table, counts, self._mask_index)
        if self._mask_index == self._path_index:
            self._mask_index = None

        self.faults: list[tuple[str, object]] = []  # each faulty row, with the reason
        table, self.paths = self._rows_with_images(table)
        self._table = table

        self._kept = [index for index in map(table.find, options.keep_columns) if index is not None]
        self._group_index = table.find(options.group_column)
        self._label_index = None if options.splits_from == table.name else table.find(options.label_column)
        taken = (self._path_index, self._mask_index, self._label_index, self._group_index, table.find(GROUP))
        self._free = [index for index in range(len(table.header)) if index not in taken and any(table.column(index))]
        split_index = table.find(options.split_column)
        self._split_columns = split_columns.find(inventory, table, self._free) if split_index is None else [split_index]
        self._take(self._split_columns)
        if options.split_column is False:
            self._split_columns = []
        self.refused: set[str] = set()  # the images of faulty rows
        self.boxes: boxes.BoxColumns | None = None
        self.labels: labels.Labels | None = None

    def find_labels(self, class_of: dict[str, str]) -> None:
        """Find the boxes and the classes. Raises NoLabels if the table has neither, and no masks."""
        table = self._table
        self.boxes = boxes.find(self._inventory, table, self.paths, self._free)
        self._take(self.boxes.columns + self.boxes.size_columns if self.boxes else [])
        if self._label_index is not None:
            self.labels = labels.of_column(table, self._label_index)
            return
        try:
            columns = preferred(self._free, lambda index: index not in self._kept)
            self.labels = labels.find(table, columns, list(map(class_of.get, self.paths)), set(class_of.values()))
        except labels.NoLabels as error:
            has_words = isinstance(error, labels.UnclearLabels) and not all(map(table.is_numeric, self._free))
            if has_words or not (self.boxes or self._mask_index is not None):
                error.choices += table.choices("label_column", self._split_columns)
                raise
            return
        self._take(self.labels.columns)
        # A few images with several labels are mistakes, which the audit shows.
        labelled_paths = set(zip(self.paths, map(str, self.labels.cells), strict=True))
        counts = Counter(path for path, _ in labelled_paths)
        several = [path for path in counts if counts[path] > 1]
        if not self.boxes and len(several) > max(1, len(counts) / 20):
            problem = (
                f"gives {counted(len(several), 'image')} several labels, such as {min(several)}, and a classifier "
                "needs one label for each image. Keep one row for each image, or use each row as a separate example."
            )
            raise table.question(problem, "label_column", self.labels.columns[:1])

    def listing(self) -> Listing:
        """Make an item of each row, or of each image if the rows are boxes. A faulty row goes to `faults`."""
        table = self._table
        label_cells = self.labels.cells if self.labels else [None] * len(self.paths)
        mask_cells = table.column(self._mask_index)
        masks = self._inventory.finder.choose(mask_cells, table.name)
        splits = split_columns.of_rows(self._inventory, table, self._split_columns)
        stored_groups = table.column(table.find(GROUP))
        kept = {self._feature_key(index): _typed(table.column(index)) for index in self._kept}
        group_columns = self._group_columns(label_cells)

        def item_of(number: int) -> Item:
            label = label_cells[number]
            split = splits[number]
            if any(table.rows[number][len(table.header) :]):
                raise ValueError(f"it has more than {len(table.header)} cells; put quotes around text with commas")
            if isinstance(split, ValueError):
                raise split
            if mask_cells[number] and len(masks[number]) != 1:
                raise ValueError("its mask is missing")
            needs_label = not self.boxes or self.boxes.corners(table.rows[number])
            if isinstance(label, ValueError) and needs_label:
                raise label
            return Item(
                path=self.paths[number],
                class_name=label if isinstance(label, str) else None,
                split=split,
                masks=masks[number],
                group=labels.tidy(stored_groups[number]) if stored_groups[number] else None,
                columns={key: cells[number] for key, cells in kept.items() if cells[number] is not None} or None,
                group_cells={title: cells[number] for title, cells in group_columns.items()} or None,
            )

        items: dict[str | int, Item] = {}
        for number, (row, path) in enumerate(zip(table.rows, self.paths, strict=True)):
            try:
                item = item_of(number)
                if self.boxes:
                    self.boxes.add_to(items.setdefault(path, item), row, item.class_name or "")
                else:
                    items[number] = item
            except ValueError as error:
                self.faults.append((_name_of_row(table, number, self._path_index), error))
                self.refused.add(path)
        valid = [item for key, item in items.items() if key not in self.refused]  # an image needs all of its boxes
        class_names = table.class_orders.get(self.labels.columns[0], ()) if self.labels else ()
        return Listing("tables", valid, [table.name], class_names)

    def add_notes(self) -> None:
        titles = self._table.titles(index for index in self._free if index not in self._kept)
        if titles:
            self._inventory.note(
                "info", f"Left out the columns {titles} of {self._table.name}. keep_columns= keeps them."
            )
        self._inventory.note("guess", *(self.labels.guesses if self.labels else ()))

    def _rows_with_images(self, table: Table) -> tuple[Table, list[str]]:
        """Return the rows that name one image each, and those images. The other rows go to `faults`."""
        path_of_row = {}
        for number, images in enumerate(_candidates(self._inventory, table, self._path_index)):
            try:
                path_of_row[number] = the_one(images)
            except ValueError as error:
                self.faults.append((_name_of_row(table, number, self._path_index), error))
        rows = [table.rows[number] for number in path_of_row]
        lines = [table.lines[number] for number in path_of_row]
        return replace(table, rows=rows, lines=lines), list(path_of_row.values())

    def _take(self, columns: Sequence[int]) -> None:
        """Mark columns as having a role, so that they are no longer free."""
        self._free = [index for index in self._free if index not in columns]

    def _group_columns(self, classes: Sequence[object]) -> dict[str, Groups]:
        """Return the columns that may hold groups. One of them is chosen once all tables have been read."""
        table = self._table
        columns = {}
        for index in self._free:
            if groups.may_name_groups(table.header[index]):
                column = _groups(table.column(index))
                is_about_boxes = self.boxes and len(set(zip(self.paths, column, strict=True))) > len(set(self.paths))
                if not is_about_boxes and groups.evidence(table.header[index], column, classes):
                    columns[table.header[index]] = column
        if self._group_index is not None:
            columns[str(self._inventory.options.group_column)] = _groups(table.column(self._group_index))
        return columns

    def _feature_key(self, index: int) -> str:
        title = self._table.header[index] or f"column {index}"
        return f"column/{title}" if _RESERVED.fullmatch(title) else title


def _groups(cells: list[str]) -> Groups:
    group_of = {cell: groups.as_group(labels.tidy(cell)) for cell in set(cells)}
    return [group_of[cell] for cell in cells]


def _typed(cells: list[str]) -> list[Any]:
    """Convert a column to integers or floats, if all its cells are such. `007` stays text."""
    filled = set(cells) - {""}
    kind: type = str
    if all(re.fullmatch(r"0|-?[1-9]\d{0,17}", cell) for cell in filled):
        kind = int
    elif all(is_number(cell) and "," not in cell and not re.match(r"0\d|\d{8}", cell) for cell in filled):
        kind = float
    unguarded = (re.sub("^'(?=[=+@-])", "", cell) for cell in cells)  # a quote keeps a spreadsheet from running a cell
    return [kind(cell) if cell else None for cell in unguarded]


# Which column names the images, and which image each row means


def _name_of_row(table: Table, number: int, path_index: int) -> str:
    return f"{table.rows[number][path_index]} (line {table.lines[number]} of {base_name(table.name)})"


def _mask_column(inventory: Inventory, table: Table, counts: dict[int, int]) -> int | None:
    """Find the column of masks: by its title, or else by how its images look beside a column of photos.

    `counts` has the number of images that each column names.
    """

    def holds_masks(index: int) -> bool:
        images = chain(*inventory.finder.choose(table.column(index)[:8], table.name))
        return look_like_masks(inventory.tree, list(images))

    file_columns = [index for index in range(len(table.header)) if _has_suffixes(table, index)]
    masks = [index for index in file_columns if re.match("(?i)mask|segmentation", table.header[index])]
    if not masks and len(counts) > 1 and not all(map(holds_masks, counts)):
        masks = list(filter(holds_masks, file_columns))
    has_other_images = masks != list(counts)
    return masks[0] if masks and has_other_images else None


def _path_column(inventory: Inventory, table: Table, counts: dict[int, int], mask_index: int | None) -> int:
    """Choose among the columns that name images. Labels and row numbers may do so by chance."""
    stated = 0 if table.embedded else table.find(inventory.options.path_column)
    if stated is not None:
        return stated
    header = table.header
    named = [index for index, title in enumerate(header) if title and PATH_HEADER.fullmatch(title)]
    numbering = [index for index in counts if any(header) and INDEX_HEADER.fullmatch(header[index])]
    others = {mask_index, *filter(table.is_numeric, numbering)}
    columns = [index for index in counts if index not in others and not LABEL_HEADER.fullmatch(header[index])]
    columns = columns or named[:1] or list(counts)
    columns = preferred(
        columns,
        lambda index: 2 * counts.get(index, 0) >= max(counts.values()),  # it names many images
        partial(_has_suffixes, table),
        lambda index: index in named,
        lambda index: len(set(table.column(index))) == len(table.rows),  # it never repeats
    )
    images = [list(map(inventory.finder.candidates, table.column(index)[:PROBE])) for index in columns]
    if any(other != images[0] for other in images):
        raise table.question(f"is ambiguous: its path column could be {table.titles(columns)}.", "path_column", columns)
    return columns[0]


def _candidates(inventory: Inventory, table: Table, path_index: int) -> list[list[str]]:
    """Return the images that each row may mean. Among namesakes, the row's other cells may name its folders."""
    if table.embedded:
        return [[path] for path in table.embedded]
    finder = inventory.finder
    cells = table.column(path_index)
    matches = finder.choose(cells, table.name)
    for number in (number for number, images in enumerate(matches) if len(images) > 1):
        for folder in table.rows[number] * 2:  # twice, since an outer folder may come before an inner one
            if folder.casefold() in finder.folder_names and finder.candidates(f"{folder}/{cells[number]}"):
                cells[number] = f"{folder}/{cells[number]}"
    if cells != table.column(path_index):
        matches = finder.choose(cells, table.name)
    inventory.check_one_image_each(f"the rows of {table.name}", matches)
    return matches


def _has_suffixes(table: Table, index: int) -> bool:
    return any(has_image_suffix(row[index]) for row in table.rows[:PROBE])
