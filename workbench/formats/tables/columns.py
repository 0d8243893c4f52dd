"""From one table's cells to its items: each column gets a role, or is named as left out."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection
from dataclasses import replace
from typing import Any

from workbench.data import groups
from workbench.data.groups import Groups
from workbench.data.schema import GROUP
from workbench.data.splits import SPLITS, is_split_name, split_names
from workbench.errors import brief, counted, listed
from workbench.formats.finder import the_one
from workbench.formats.inventory import Inventory
from workbench.formats.listing import Item, Listing
from workbench.formats.masks import look_like_masks
from workbench.formats.names import SPLIT_WORDS, base_name, folder_of, preferred, stem_of
from workbench.formats.tables import boxes, labels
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

_SPLIT_HEADER = re.compile(r"(.*[ _-])?(split|subset|partition|usage|phase)|(data[ _]?)?set", re.IGNORECASE)
_FLAG_HEADER = re.compile(
    r"(?:is|in|for)[ _-]?(train|training|val|valid|validation|test|testing)([ _-]?(image|img|set|sample|data|split))?",
    re.IGNORECASE,
)
_MASK_HEADER = re.compile(r"(mask|segmentation)([ _-]?(path|file|filename|name))?s?", re.IGNORECASE)
_RESERVED = re.compile(r"image|label|height|width|image/.*")  # the features of converted records


class ColumnRoles:
    """The roles of a table's columns. They are judged on the rows that name an image, so a total does no harm."""

    def __init__(self, inventory: Inventory, table: Table) -> None:
        options = inventory.options
        self._inventory = inventory
        self.path_index, self._mask_index = _image_columns(inventory, table)
        self.paths: list[str] = []
        self.faults: list[tuple[str, object, list[str]]] = []  # of rows: a name, the reason, and the image
        self.table = table = self._rows_with_images(table)
        self._kept = [index for index in map(table.find, options.keep_columns) if index is not None]
        self._group_index = table.find(options.group_column)
        self._label_index = table.find(options.label_column)
        taken = (self.path_index, self._mask_index, self._label_index, self._group_index, table.find(GROUP))
        free = [index for index in range(len(table.header)) if index not in taken and any(table.column(index))]
        self._split_index = table.find(options.split_column)
        if self._split_index is None:
            self._split_index = next((index for index in reversed(free) if self._holds_splits(index, free)), None)
        self._free = [index for index in free if index != self._split_index]
        self.boxes: boxes.BoxColumns | None = None
        self.labels: labels.Labels | None = None

    def find_labels(self, class_of: dict[str, str]) -> None:
        """Find the boxes and the classes. Raises NoLabels if the table has neither, and no masks."""
        table = self.table
        self.boxes = boxes.find(self._inventory, table, self.paths, self._free)
        if self.boxes:
            self._free = [index for index in self._free if index not in self.boxes.columns + self.boxes.size_columns]
        if self._label_index is not None:
            self.labels = labels.of_column(table, self._label_index)
            return
        try:
            columns = preferred(self._free, lambda index: index not in self._kept)
            self.labels = labels.find(table, columns, list(map(class_of.get, self.paths)), set(class_of.values()))
        except labels.NoLabels as error:
            has_words = isinstance(error, labels.UnclearLabels) and not all(map(table.is_numeric, self._free))
            if has_words or not (self.boxes or self._mask_index is not None):
                error.choices += table.choices("label_column", {self._split_index or 0} - {self.path_index})
                raise
        if self.labels and not self.boxes:
            self._check_one_label_each(self.labels)

    def listing(self) -> Listing:
        table = self.table
        label_cells = self.labels.cells if self.labels else [None] * len(self.paths)
        mask_cells = table.column(self._mask_index)
        masks = self._inventory.finder.choose(mask_cells, table.name)
        split_cells = table.column(self._split_index)
        splits = self._split_names(Counter(split_cells))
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
                corners = self.boxes and self.boxes.corners(row)
                if isinstance(label, ValueError) and (corners or not self.boxes):
                    raise label
                item = Item(path, label if isinstance(label, str) else None, splits[split])
                if mask_cells[number]:
                    item.masks = [_mask(masks[number])]
                item.group = (stored_groups[number] and labels.tidy(stored_groups[number])) or None
                item.columns = {key: cells[number] for key, cells in kept.items() if cells[number] is not None} or None
                item.group_cells = {title: cells[number] for title, cells in group_columns.items()} or None
                first = items.setdefault(path if self.boxes else number, item)
                if self.boxes:
                    first.objects = first.objects or self.boxes.new_objects(row)
                    if corners:
                        first.objects.add(item.class_name or "", corners)
            except ValueError as error:
                self._refuse(table, number, error, [path])
        # With one box refused, an image's others would mislead.
        for *_, images in self.faults if self.boxes else ():
            items.pop(images and images[0], None)
        class_names = table.class_orders.get(self.labels.columns[0], ()) if self.labels else ()
        return Listing("tables", list(items.values()), [table.name], class_names)

    def add_notes(self) -> None:
        titles = self.table.titles(index for index in self._other_columns() if index not in self._kept)
        if titles:
            self._inventory.note("info", f"Left out {titles} of {self.table.name}. keep_columns= keeps columns.")
        self._inventory.note("guess", *(self.labels.guesses if self.labels else ()))

    def _rows_with_images(self, table: Table) -> Table:
        """Find each row's image. Among namesakes, the row's other cells may name its folders."""
        if table.embedded:
            self.paths = list(table.embedded)
            return table
        finder = self._inventory.finder
        cells = table.column(self.path_index)
        matches = finder.choose(cells, table.name)
        for number, images in enumerate(matches):
            for folder in table.rows[number] * 2 if len(images) > 1 else ():
                if folder.casefold() in finder.folder_names and finder.candidates(f"{folder}/{cells[number]}"):
                    cells[number] = f"{folder}/{cells[number]}"
        if cells != table.column(self.path_index):
            matches = finder.choose(cells, table.name)
        namesakes = [images for images in matches if len(images) > 1]
        if len(namesakes) > len(matches) / 2:
            folders = defaultdict(list)
            for images in {id(images): images for images in namesakes}.values():
                for path in images:
                    folders[f"The images in {folder_of(path)!r}"].append(path)
            problem = f"the rows of {table.name} fit images in several folders, such as {listed(namesakes[0], 3)}."
            raise self._inventory.question(problem, *self._inventory.one_of(folders))
        numbers = []
        for number, images in enumerate(matches):
            try:
                self.paths.append(the_one(images))
                numbers.append(number)
            except ValueError as error:
                self._refuse(table, number, error, [])
        return replace(table, rows=[table.rows[n] for n in numbers], lines=[table.lines[n] for n in numbers])

    def _refuse(self, table: Table, number: int, reason: object, images: list[str]) -> None:
        name = f"{table.rows[number][self.path_index]} (line {table.lines[number]} of {base_name(table.name)})"
        self.faults.append((name, reason, images))

    def _other_columns(self) -> list[int]:
        return [index for index in self._free if not self.labels or index not in self.labels.columns]

    def _check_one_label_each(self, row_labels: labels.Labels) -> None:
        """Refuse several labels that are listed as several rows. A few such images are slips, which the audit shows."""
        pairs = {pair for pair in zip(self.paths, row_labels.cells, strict=True) if isinstance(pair[1], str)}
        counts = Counter(path for path, _ in pairs)
        several = [path for path, count in counts.items() if count > 1]
        if len(several) > max(1, len(counts) / 20):
            problem = (
                f"gives {counted(len(several), 'image')} several labels, such as {min(several)}, and a classifier "
                "takes one label an image. Keep one row for each, or take each row as an example of its own."
            )
            raise self.table.question(problem, "label_column", row_labels.columns[:1])

    def _group_columns(self, classes: Any) -> dict[str, Groups]:
        """Return the columns that may hold groups. One of them is chosen once all tables have been read."""
        table = self.table
        columns = {}
        for index in self._other_columns():
            if groups.may_name_groups(table.header[index]):
                column = _groups(table.column(index))
                is_about_boxes = self.boxes and len(set(zip(self.paths, column, strict=True))) > len(set(self.paths))
                if not is_about_boxes and groups.evidence(table.header[index], column, classes):
                    columns[table.header[index]] = column
        if self._group_index is not None:
            columns[str(self._inventory.options.group_column)] = _groups(table.column(self._group_index))
        return columns

    def _holds_splits(self, index: int, free: list[int]) -> bool:
        title = self.table.header[index]
        counts = Counter(cell.lower() for cell in self.table.column(index) if cell)
        if _FLAG_HEADER.fullmatch(title):
            return True
        if _are_codes(counts):
            is_asked = self._inventory.options.splits_from == self.table.name
            stem = stem_of(self.table.name)  # train_split.txt has labels, and train_val_split.txt has splits
            is_split_file = (
                not title and SPLIT_WORDS.search(stem) and len(re.findall(r"train|test|(?<!e)val", stem)) != 1
            )
            return bool(SPLIT_WORDS.search(title) or (len(free) == 1 and (is_asked or is_split_file)))
        if _SPLIT_HEADER.fullmatch(title):
            return any(split_names(counts).values())
        # A misspelled split is that row's fault. But `train` beside `bus` and `car` is a class.
        splits = {cell: split for cell, split in split_names(counts).items() if is_split_name(cell)}
        share = sum(counts[cell] for cell in splits) / counts.total()
        is_varied = len(set(splits.values())) > 1
        return not LABEL_HEADER.fullmatch(title) and (share == 1 or (is_varied and share > 0.5))

    def _split_names(self, counts: Counter[str]) -> dict[str, str | None]:
        """Return the split that each cell stands for: a word, a yes or a no under `is_train`, or a number."""
        flag = self._split_index is not None and _FLAG_HEADER.fullmatch(self.table.header[self._split_index])
        if flag:
            split = split_names([flag[1]])[flag[1]]
            meanings = {True: split, False: "test" if split == "train" else "train", None: None}
            return {cell: meanings[labels.yes_or_no([cell])[0]] if cell else None for cell in counts}
        if not _are_codes(counts):
            return split_names(counts)
        commonest = max(counts, key=counts.__getitem__)
        codes = [commonest, *sorted(counts.keys() - {commonest})]
        splits: dict[str, str | None] = dict(zip(codes, SPLITS if len(codes) == 3 else ("train", "test"), strict=True))
        self._inventory.note("guess", f"The numbers in {self.table.name} are taken for these splits: {splits}.")
        return splits

    def _feature_key(self, index: int) -> str:
        title = self.table.header[index] or f"column {index}"
        return f"column/{title}" if _RESERVED.fullmatch(title) else title


def _image_columns(inventory: Inventory, table: Table) -> tuple[int, int | None]:
    """Return the column of images, and that of their masks if there is one."""
    if table.embedded:
        return 0, None
    finder = inventory.finder
    header = table.header
    rows = table.rows[:PROBE]
    counts = image_counts((row[: len(header)] for row in table.rows), finder)
    named = [index for index, title in enumerate(header) if title and PATH_HEADER.fullmatch(title)]

    def is_unique(index: int) -> bool:
        return len({row[index] for row in rows}) == len(rows)

    def is_row_number(index: int) -> bool:
        is_named_so = any(header) and INDEX_HEADER.fullmatch(header[index]) is not None
        return is_named_so and is_unique(index) and all(row[index].isdecimal() for row in rows)

    def has_suffixes(index: int) -> bool:
        return any(has_image_suffix(row[index]) for row in rows)

    def holds_masks(index: int) -> bool:
        images = [image for row in rows for image in finder.candidates(row[index])[:1]]
        return bool(_MASK_HEADER.fullmatch(header[index])) or look_like_masks(inventory.tree, images)

    with_suffixes = list(filter(has_suffixes, range(len(header))))
    mask_columns = list(filter(holds_masks, with_suffixes)) if len({*counts, *with_suffixes}) > 1 else []
    if mask_columns == list(counts):  # flat drawings all look like masks
        mask_columns = [index for index in mask_columns if _MASK_HEADER.fullmatch(header[index])]
    mask_index = next(iter(mask_columns), None)
    stated = table.find(inventory.options.path_column)
    if stated is not None:
        return stated, None if mask_index == stated else mask_index
    # Labels and row numbers may be the names of images too, by chance.
    columns = preferred(
        list(counts), lambda index: not (index in mask_columns or LABEL_HEADER.fullmatch(header[index]))
    )
    if named and all(map(is_row_number, columns)):
        return named[0], mask_index
    columns = preferred(columns, lambda index: not is_row_number(index))
    most = max(counts[index] for index in columns)
    columns = preferred(columns, lambda index: 2 * counts[index] >= most, has_suffixes, named.__contains__, is_unique)
    if any(len({tuple(finder.candidates(row[index])[:2]) for index in columns}) > 1 for row in rows):
        raise table.question(f"is ambiguous: its path column could be {table.titles(columns)}.", "path_column", columns)
    return columns[0], mask_index


def _are_codes(cells: Collection[str]) -> bool:
    """Tell whether two or three digits may stand for the splits, as 0, 1 and 2 do in CelebA."""
    return len(cells) > 1 and (set(cells) <= set("012") or set(cells) <= set("123"))


def _mask(candidates: list[str]) -> str:
    if len(candidates) != 1:
        raise ValueError("its mask is missing")
    return candidates[0]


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
