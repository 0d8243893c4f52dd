"""From one table's cells to its items: each column gets a role, or is named as left out."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from workbench.data import annotations, group_finding
from workbench.data.group_finding import FOLDER, GroupColumn, Groups
from workbench.data.splits import is_split_name, split_names
from workbench.errors import WorkbenchError, brief, counted, listed
from workbench.formats.finder import Finder
from workbench.formats.listing import Item, Listing, Objects
from workbench.formats.tables import boxes, labels
from workbench.formats.tables.cells import Column, Table
from workbench.formats.tables.formats import LABEL_HEADER, is_number

FORMAT = "a table of labels"
_SPLIT_HEADER = re.compile(r"(.*[ _-])?(split|subset|partition|usage|phase)|(data[ _]?)?set", re.IGNORECASE)
_SWITCH_HEADER = re.compile(
    r"(?:is|in|for)[ _-]?(train|training|val|valid|validation|test|testing)([ _-]?(image|img|set|sample|data|split))?",
    re.IGNORECASE,
)
_MASK_HEADER = re.compile(r"(mask|segmentation)([ _-]?(path|file|filename|name))?s?", re.IGNORECASE)
_RESERVED = re.compile(r"image|label|height|width|image/.*")  # the features of converted records


@dataclass(frozen=True)
class Choices:
    """What the user has said of a table's columns. None leaves it to be found."""

    path_column: Column = None
    label_column: Column = None
    split_column: Column = None
    group_column: GroupColumn = None
    keep_columns: Sequence[str | int] = ()


class Reading:
    """The roles of a table's columns. With `labelled=False` none is the label."""

    def __init__(self, table: Table, choices: Choices, *, labelled: bool = True) -> None:
        self.table, header = table, table.header
        label_at = table.find("label_column", choices.label_column) if labelled else None
        self.kept = [int(table.find("keep_columns", column) or 0) for column in choices.keep_columns]
        self.group_at = _group_column(table, choices.group_column)
        self.boxes = boxes.find(table) if labelled else None
        free = [at for at in range(len(header)) if at not in (table.path_at, label_at, self.group_at)]
        if self.boxes:
            free = [at for at in free if at not in self.boxes.columns + self.boxes.size_columns]
        self.mask_at = next((at for at in free if _MASK_HEADER.fullmatch(header[at]) and self._has_files(at)), None)
        self.split_at = table.find("split_column", choices.split_column)
        if self.split_at is None:
            self.split_at = next((at for at in reversed(free) if _holds_splits(header[at], table.column(at))), None)
        free = [at for at in free if at not in (self.split_at, self.mask_at)]
        if labelled and label_at is None and (nested := [at for at in table.nested if at in free]):
            raise WorkbenchError(
                f"{table.name} has {listed(map(table.title, nested))}, which may hold boxes, masks or several labels, "
                "and those are not read from Parquet.",
                advice="To go on without them, name the column of classes as {label_column=}.",
            )
        self.labels = self._labels([at for at in free if at not in self.kept] or free, label_at) if labelled else None
        taken = [*self.kept, *(self.labels.columns if self.labels else ())]
        self.left_out = [at for at in free if at not in taken and any(table.column(at))]

    def listing(self, finder: Finder) -> Listing:
        table = self.table
        listing = Listing(FORMAT, [], used={table.name}, unlisted="no table lists it", guesses=list(table.guesses))
        splits, kept = self._splits(), {self._key(at): _typed(table.column(at)) for at in self.kept}
        paths = table.exact or finder.choose(table.column(table.path_at), table.name)
        masks = finder.choose(table.column(self.mask_at), table.name) if self.mask_at is not None else None
        by_image: dict[str, Item] = {}
        group_columns = self._group_columns()
        for number, ((line, row), path) in enumerate(zip(table.rows, paths, strict=True)):
            label = self.labels.cells[number] if self.labels else None
            try:
                if any(row[len(table.header) :]):
                    raise ValueError(
                        f"it has more than {len(table.header)} cells; put quotes around text with separators"
                    )
                split, mask = self._split_of(row, splits), masks[number] if masks and row[self.mask_at or 0] else None
                corners = self.boxes.corners(row) if self.boxes else None
                if label == "" and (corners or not self.boxes):
                    raise ValueError("it has no label")
                if not isinstance(path, str) or not isinstance(mask, str | None):
                    raise ValueError(f"its mask is missing: {mask}" if isinstance(path, str) else path)
                group = None if self.group_at is None else labels.tidy(row[self.group_at]) or None
                columns = {key: values[number] for key, values in kept.items() if values[number] is not None}
                group_cells = {title: groups[number] for title, groups in group_columns.items()} or None
                item = Item(path, label or None, split, None, mask, group, columns or None, group_cells)
                if not self.boxes:
                    listing.items.append(item)
                    continue
                if path not in by_image:
                    by_image[path] = item._replace(objects=Objects(self.boxes.frame(row)))
                if corners and (objects := by_image[path].objects):
                    objects.add(label or "object", *corners)
            except ValueError as error:
                where = f"{row[table.path_at]} (line {line} of {table.name.rpartition('/')[2]})"
                listing.refuse(where, error, path if isinstance(path, str) else None)
        for path, item in by_image.items():
            if item.objects and path not in listing.used:  # with a box missing, the others would mislead
                listing.items.append(
                    item._replace(class_name=item.objects.class_name if item.objects.names else item.class_name)
                )
        self._describe(listing)
        return listing

    def _labels(self, options: list[int], given: int | None) -> labels.Labels | None:
        try:
            return labels.read(self.table, options, given)
        except labels.NoLabels as error:
            if (self.boxes or self.mask_at is not None) and not any(self._is_worded(at) for at in options):
                return None
            if self.split_at is None or any(any(self.table.column(at)) for at in options):
                raise
            advice = f"Add one beside the paths, or give {{label_column={self.split_at}}} if its splits are the labels."
            raise labels.NoLabels(*error.args, advice=advice) from None

    def _group_columns(self) -> dict[str, Groups]:
        """Return the columns that may hold groups. One of them is chosen once all tables have been read."""
        table = self.table
        images = table.column(table.path_at)
        classes = self.labels.cells if self.labels else [None] * len(images)
        columns = {}
        for index in self.left_out + self.kept:
            title = table.header[index]
            if not group_finding.may_name_groups(title):
                continue
            cells = table.column(index)
            group_of = {cell: group_finding.as_group(labels.tidy(cell)) for cell in set(cells)}
            groups = [group_of[cell] for cell in cells]
            is_about_boxes = self.boxes and len(set(zip(images, groups, strict=True))) > len(set(images))
            if not is_about_boxes and group_finding.evidence(title, groups, classes):
                columns[title] = groups
        return columns

    def _is_worded(self, at: int) -> bool:
        is_about_files = labels.FILE_HEADER.fullmatch(self.table.header[at])
        return not is_about_files and not all(is_number(cell) or not cell for cell in self.table.column(at))

    def _has_files(self, at: int) -> bool:
        return any(re.search(r"\.[A-Za-z]{3,4}$", cell) for cell in self.table.column(at)[:100])

    def _splits(self) -> dict[str, str | None]:
        if self.split_at is None:
            return {}
        cells, title = set(self.table.column(self.split_at)), self.table.header[self.split_at]
        if switch := _SWITCH_HEADER.fullmatch(title):
            named = split_names([switch[1]])[switch[1]]
            sides = {"1": named, "true": named, "yes": named}
            sides |= dict.fromkeys(("0", "false", "no"), "test" if named == "train" else "train")
            return {cell: sides.get(labels.tidy(cell).lower()) for cell in cells}
        return split_names(cells)

    def _split_of(self, row: list[str], splits: dict[str, str | None]) -> str | None:
        cell = "" if self.split_at is None else row[self.split_at]
        if cell and not splits[cell]:
            raise ValueError(f"its split {brief(cell)} is not train, validation or test")
        return splits.get(cell)

    def _key(self, at: int) -> str:
        title = self.table.header[at] or f"column {at}"
        return f"column/{title}" if _RESERVED.fullmatch(title) else title

    def _describe(self, listing: Listing) -> None:
        table = self.table
        listing.guesses += (self.labels.guesses if self.labels else []) + (self.boxes.guesses if self.boxes else [])
        if self.labels:
            listing.class_names = table.orders.get(self.labels.columns[0], ())
        if self.left_out:
            titles = listed(map(table.title, self.left_out))
            listing.notes.append(f"Left out these columns of {table.name}: {titles}. keep_columns= keeps them.")
        if self.labels and (corners := boxes.passed_over(table, self.left_out)):
            # After a class in words they are an aside, as in Tiny ImageNet.
            is_aside = self.labels.columns[0] < corners[0] and self._is_worded(self.labels.columns[0])
            (listing.notes if is_aside else listing.doubts).append(
                f"Columns {corners} of {table.name} may be boxes. To read them, add a header with xmin, ymin, xmax "
                "and ymax."
            )


def _group_column(table: Table, group_column: GroupColumn) -> int | None:
    """Return the index of the column that the user names, or else of the one that `export` writes."""
    if group_column is False or (group_column == FOLDER and FOLDER not in table.header):
        return None
    if group_column is None and annotations.GROUP in table.header:
        return table.header.index(annotations.GROUP)
    return table.find("group_column", group_column)


def check_one_label_each(listing: Listing, name: str) -> None:
    """A row for each label is a way to list several. A few images with two are slips, which the audit shows."""
    pairs = Counter(path for path, _ in {(item.path, item.class_name) for item in listing.items})
    several = sorted(path for path, count in pairs.items() if count > 1)
    if len(several) > max(1, len(pairs) / 20):
        own = listed(dict.fromkeys(item.class_name for item in listing.items if item.path == several[0]))
        raise WorkbenchError(
            f"{name} gives {counted(len(several), 'image')} several labels, such as {several[0]} ({own}), and a "
            "classifier takes one label an image. Keep one row for each.",
            advice="To take each row as an example of its own, give {label_column=}.",
        )


def _holds_splits(title: str, column: list[str]) -> bool:
    counts = Counter(cell.lower() for cell in column if cell)
    if _SWITCH_HEADER.fullmatch(title):
        return True
    if _SPLIT_HEADER.fullmatch(title):
        return any(split_names(counts).values())
    # One that is misspelt is that row's fault. But `train` beside `bus` and `car` is a class.
    named = {cell: split for cell, split in split_names(counts).items() if is_split_name(cell)}
    share = sum(counts[cell] for cell in named) / max(1, counts.total())
    is_varied = len(set(named.values())) > 1
    return not LABEL_HEADER.fullmatch(title) and (share == 1 or (is_varied and share > 0.5))


def _typed(cells: list[str]) -> list[Any]:
    """Whole numbers, numbers or texts, as all of a column are. `007` is text."""
    filled = set(cells) - {""}
    kind: type = str
    if all(re.fullmatch(r"0|-?[1-9]\d{0,17}", cell) for cell in filled):
        kind = int
    elif all(is_number(cell) and "," not in cell and not re.match(r"0\d|\d{8}", cell) for cell in filled):
        kind = float
    return [kind(re.sub("^'(?=[=+@-])", "", cell)) if cell else None for cell in cells]
