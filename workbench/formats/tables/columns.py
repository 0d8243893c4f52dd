"""From one table's cells to its items: each column gets a role, or is named as left out."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

from workbench.data import groups
from workbench.data.groups import Groups
from workbench.data.schema import GROUP
from workbench.errors import brief, counted
from workbench.formats.inventory import Inventory
from workbench.formats.listing import Item, Listing
from workbench.formats.names import preferred
from workbench.formats.tables import boxes, image_column, labels, split_column
from workbench.formats.tables.table import Table, is_number

_RESERVED = re.compile(r"image|label|height|width|image/.*")  # the features of converted records


class ColumnRoles:
    """The roles of a table's columns. They are judged on the rows that name an image, so a total does no harm."""

    def __init__(self, inventory: Inventory, whole_table: Table) -> None:
        options = inventory.options
        self._inventory = inventory
        table, self.paths, self._path_index, self._mask_index, self.faults = image_column.find(inventory, whole_table)
        self._table = table
        self._kept = [index for index in map(table.find, options.keep_columns) if index is not None]
        self._group_index = table.find(options.group_column)
        self._label_index = None if options.splits_from == table.name else table.find(options.label_column)
        self._split_index = table.find(options.split_column)
        taken = (self._path_index, self._mask_index, self._label_index, self._group_index, table.find(GROUP))
        self._free = [index for index in range(len(table.header)) if index not in taken and any(table.column(index))]
        if self._split_index is None:
            self._split_index = split_column.find(inventory, table, self._free)
        self._take([self._split_index])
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
                error.choices += table.choices("label_column", [] if self._split_index is None else [self._split_index])
                raise
            return
        self._take(self.labels.columns)
        # A few images with several labels are slips, which the audit shows.
        counts = Counter(path for path, _ in set(zip(self.paths, map(str, self.labels.cells), strict=True)))
        several = [path for path in counts if counts[path] > 1]
        if not self.boxes and len(several) > max(1, len(counts) / 20):
            problem = (
                f"gives {counted(len(several), 'image')} several labels, such as {min(several)}, and a classifier "
                "takes one label an image. Keep one row for each, or take each row as an example of its own."
            )
            raise table.question(problem, "label_column", self.labels.columns[:1])

    def listing(self) -> Listing:
        table = self._table
        label_cells = self.labels.cells if self.labels else [None] * len(self.paths)
        mask_cells = table.column(self._mask_index)
        masks = self._inventory.finder.choose(mask_cells, table.name)
        split_cells = table.column(self._split_index)
        splits = split_column.meanings(self._inventory, table, self._split_index)
        stored_groups = table.column(table.find(GROUP))
        kept = {self._feature_key(index): _typed(table.column(index)) for index in self._kept}
        group_columns = self._group_columns(label_cells)
        items: dict[object, Item] = {}
        for number, (row, path, label) in enumerate(zip(table.rows, self.paths, label_cells, strict=True)):
            split = split_cells[number]
            try:
                if any(row[len(table.header) :]):
                    raise ValueError(f"it has more than {len(table.header)} cells; put quotes around text with commas")
                if split and not splits[split]:
                    raise ValueError(f"its split {brief(split)} is not train, validation or test")
                if mask_cells[number] and len(masks[number]) != 1:
                    raise ValueError("its mask is missing")
                corners = self.boxes and self.boxes.corners(row)
                if isinstance(label, ValueError) and (corners or not self.boxes):
                    raise label
                item = Item(path, label if isinstance(label, str) else None, splits.get(split), masks=masks[number])
                item.group = labels.tidy(stored_groups[number]) if stored_groups[number] else None
                item.columns = {key: cells[number] for key, cells in kept.items() if cells[number] is not None} or None
                item.group_cells = {title: cells[number] for title, cells in group_columns.items()} or None
                first = items.setdefault(path if self.boxes else number, item)
                if self.boxes:
                    first.objects = first.objects or self.boxes.new_objects(row)
                    if corners:
                        first.objects.add(item.class_name or "", corners)
            except ValueError as error:
                self.faults.append((image_column.name_of_row(table, number, self._path_index), error))
                self.refused.add(path)
        class_names = table.class_orders.get(self.labels.columns[0], ()) if self.labels else ()
        # With one box refused, an image's others would mislead.
        return Listing(
            "tables", [item for key, item in items.items() if key not in self.refused], [table.name], class_names
        )

    def add_notes(self) -> None:
        titles = self._table.titles(index for index in self._free if index not in self._kept)
        if titles:
            self._inventory.note(
                "info", f"Left out the columns {titles} of {self._table.name}. keep_columns= keeps them."
            )
        self._inventory.note("guess", *(self.labels.guesses if self.labels else ()))

    def _take(self, columns: Sequence[int | None]) -> None:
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
    return [kind(re.sub("^'(?=[=+@-])", "", cell)) if cell else None for cell in cells]
