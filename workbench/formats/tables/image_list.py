"""Datasets that tables label: one table that the user names, or all those in a folder, as Kaggle and Roboflow have."""

import re
from collections import Counter
from collections.abc import Callable, Sequence, Sized
from contextlib import suppress
from dataclasses import asdict, fields
from functools import cache
from pathlib import Path
from typing import Any

from workbench._util import capacity, files
from workbench._util.files import MISSING_SHARD, missing_shards
from workbench.data.catalog import MissingFile
from workbench.data.dataset import ListedDataset
from workbench.data.groups import FOLDER, GroupColumn
from workbench.data.origin import Call, Variable
from workbench.errors import WorkbenchError, counted, listed
from workbench.formats import accounting, split_lists
from workbench.formats.class_folders import folder_classes
from workbench.formats.image_files import FileCatalog, open_listing
from workbench.formats.listing import Item, Listing
from workbench.formats.names import Finder, folder_of, folders_of, is_prose, splits_by_path, without_sidecars
from workbench.formats.tables import cells, labels, parquet
from workbench.formats.tables.cells import LABEL_HEADER, TABLE_SUFFIXES, Column, Table
from workbench.formats.tables.columns import FORMAT, ColumnOptions, ColumnRoles, check_one_label_each
from workbench.formats.tables.labels import NoLabels
from workbench.formats.tree import Tree, has_suffix, is_tree

MAX_TABLES = 2000
_MOST_NOTES = 6  # of each kind, from all the tables in a folder


class ImageList(ListedDataset):
    """A dataset of the images that a table lists, with their labels.

    A column is given by its header's text or by its number from 0. Those left as None are found by their content.

    Args:
        table: A CSV or other text file, .xlsx, JSON, Parquet, a DataFrame, or a folder with such files.
        root: The folder that the images lie in or under. By default it is the table's folder.
        path_column: The column of images. A cell may lack the file's suffix or its leading zeros.
        label_column: The column of classes. One-hot columns are found by themselves.
        split_column: The column that says train, validation or test.
        group_column: The column whose values each stay in one split. By default a column such as `patient_id` is
            found. "folder" takes the images' folders, and False turns groups off.
        keep_columns: Further columns, which become features.

    Example:
        >>> folder = wb.open_dataset("photos").export("exported", progress=False)
        >>> wb.ImageList(folder / "labels.csv", label_column="class_name").class_counts["roses"]
        12
    """

    def __init__(
        self,
        table: Any,
        *,
        root: files.PathLike | None = None,
        path_column: Column = None,
        label_column: Column = None,
        split_column: Column = None,
        group_column: GroupColumn = None,
        keep_columns: Sequence[str | int] = (),
    ) -> None:
        self._columns = _columns_of(table) if is_frame(table) else None
        self._path = files.existing_path(table) if self._columns is None else Path("the table")
        self._root = None if root is None else files.existing_path(root)
        kept = [keep_columns] if isinstance(keep_columns, str | int) else list(keep_columns)
        self._options = ColumnOptions(path_column, label_column, split_column, group_column, kept)
        options = {"root": self._root and str(self._root), **asdict(self._options), "keep_columns": kept or None}
        self._call = Call("ImageList", str(self._path) if self._columns is None else Variable("table"), options)

    def _list(self) -> FileCatalog:
        if is_tree(self._path):
            tree = Tree(self._path)
            listing = read_tables(tree, self._options)
            if listing is None:
                raise WorkbenchError(f"No table in {self._path} labels its images. Give the table itself.")
        else:
            table, finder = self._read_table()
            tree = finder.tree
            listing = self._listing(table, finder)
        group_column = self._options.group_column
        wants_folders = group_column == FOLDER and not any(item.group for item in listing.items)
        if group_column is not False and not wants_folders:
            group_column = None  # the listing has that column's groups already
        catalog = open_listing(tree, listing, group_column)
        catalog.path = self._path
        problem = accounting.unshared_classes(catalog)
        if problem:
            catalog.note("guess", f"As it is read, {problem}.")
        return catalog

    def _read_table(self) -> tuple[Table, Finder]:
        """Read the one table, and list the images that it may name."""
        root = self._root or self._path.parent
        make_finder = cache(lambda: Finder(Tree(root), may_leave=True))
        beside = Tree(self._path.parent, only=())
        if self._columns is None:
            table = _read_file(beside, self._path.name, make_finder, self._options)
        else:
            table = cells.from_columns(self._path.name, self._columns, make_finder(), self._options.path_column)
        if table is None:
            raise WorkbenchError(
                f"No row of {self._path} labels an image that lies in or under {root.absolute()}.",
                advice="Write a path and a label on each line, or give the images' folder as {root=}.",
            )
        if self._columns is None:
            labels.read_exported_classes(beside, table)
        return table, Finder(beside, may_leave=True) if table.embedded else make_finder()

    def _listing(self, table: Table, finder: Finder) -> Listing:
        try:
            roles = ColumnRoles(table, self._options)
        except NoLabels:
            if len(table.header) > 1:
                raise
            roles = ColumnRoles(table, self._options, labelled=False)
        listing = roles.listing(finder)
        if self._options.label_column is None:
            check_one_label_each(listing, table.name)
        listing.unlisted = None
        folders = folders_of(listing.paths())
        rest = [path for path in listing.unused(finder.tree.images) if folder_of(path) in folders]
        if rest and not table.embedded:
            listing.note(
                "info", f"The table does not list {counted(len(rest), 'image')} beside its own, such as {rest[0]}."
            )
        return listing


def is_frame(thing: object) -> bool:
    """Tell whether this is a table of pandas, Polars or PyArrow, or columns in a dict."""
    return isinstance(thing, dict) or hasattr(thing, "columns")


def fits(path: Path) -> bool:
    return path.suffix.lower() in (*TABLE_SUFFIXES, ".json") and files.is_file(path)


def _columns_of(frame: Any) -> dict[Any, list]:
    if isinstance(frame, Sized) and not isinstance(frame, dict):
        capacity.check_rows(len(frame), "the table")
    if hasattr(frame, "to_pydict"):
        return dict(frame.to_pydict())
    if hasattr(frame, "iloc"):
        if frame.columns.has_duplicates:
            raise WorkbenchError("The table has two columns of one name. Rename one of them.")
        if frame.index.dtype.kind not in "iu" or frame.index.name not in (None, *frame.columns):
            frame = frame.reset_index(names=frame.index.name or "file")  # such an index may name the images
    columns = {title: list(frame[title]) for title in (frame if isinstance(frame, dict) else frame.columns)}
    if len(set(map(len, columns.values()))) > 1:
        raise WorkbenchError("The table's columns differ in length. Give each a value for every image.")
    return columns


def _read_file(tree: Tree, name: str, make_finder: Callable[[], Finder], options: ColumnOptions) -> Table | None:
    if has_suffix(name, ".parquet"):
        return parquet.read(tree, name, make_finder, options.path_column)
    return cells.from_file(name, tree.content(name), make_finder(), options.path_column)


# All the tables in a folder


def read_tables(tree: Tree, options: ColumnOptions | None = None) -> Listing | None:
    """Return None if no table gives labels, splits or groups. With `options`, the tables overrule class folders."""
    is_asked = options is not None
    options = options or ColumnOptions()
    class_of = folder_classes(tree.images)
    finder = Finder(tree)
    tables = _find_tables(finder, options, bool(class_of))
    if not tables:
        return None
    names_files = [name for table in tables for name in labels.read_exported_classes(tree, table)]
    try:
        listings, doubts = _listings(tables, finder, options, class_of)
    except WorkbenchError as error:
        if is_asked or not class_of:
            raise
        raise WorkbenchError(f"{error} Or take the folders for classes: wb.ImageFolder({str(tree.path)!r}).") from error
    merged = _merged(tree, listings)
    if not any(map(_is_labelled, merged.items)):
        if doubts and not class_of and not all(name.endswith(".parquet") for name in listings):
            doubts[0].tables = [table.name for table in tables]
            raise doubts[0]
        says_more = any(item.split or item.group or item.group_cells or item.columns for item in merged.items)
        has_doubt = any(note.kind == "doubt" for note in merged.notes)
        if not says_more and not has_doubt and not tree.with_suffix(".parquet"):
            return None
    _join_folders(tree, merged, class_of, is_asked=is_asked)
    merged.used.update(names_files)
    for path in missing_shards(map(Path, listings), map(Path, tree.with_suffix(*TABLE_SUFFIXES))):
        merged.faults.append(MissingFile(path.as_posix(), MISSING_SHARD))
    if merged.item_classes().isdisjoint(class_of.values()):
        labels.name_the_numbers(tree, merged)
    splits: dict[str, Any] = {}
    for name, split in splits_by_path(listings).items():
        for image in listings[name].paths():
            splits[image] = split_lists.held_out(splits.get(image), split)
    merged.assign_splits(splits)
    split_lists.apply(merged, finder)
    return merged


def _is_labelled(item: Item) -> bool:
    return bool(item.class_name or item.objects or item.mask)


def _find_tables(finder: Finder, options: ColumnOptions, has_class_folders: bool) -> list[Table]:
    tree = finder.tree
    candidates = [name for name in tree.with_suffix(*TABLE_SUFFIXES, ".json") if not is_prose(name)]
    tables = []
    for name in without_sidecars(tree, candidates)[:MAX_TABLES]:
        try:
            if has_suffix(name, ".parquet", ".xlsx") or cells.mentions_images(tree.start_of(name), finder):
                tables.append(_read_file(tree, name, lambda: finder, options))
        except WorkbenchError:
            if not has_class_folders or "label" in name.lower():  # beside class folders, it is a stray file
                raise
    return [table for table in tables if table and not labels.is_list_of_classes(table, len(tree.images))]


def _listings(
    tables: list[Table], finder: Finder, options: ColumnOptions, class_of: dict[str, str]
) -> tuple[dict[str, Listing], list[NoLabels]]:
    """Return each table's listing, with labels if it has them, and the reasons why the others have none."""
    listings = {}
    doubts = []
    labelled_headers: list[set[str]] = []
    for table in sorted(tables, key=lambda table: (-len(table.header), -len(table.rows))):
        titles = set(map(str.casefold, table.header))
        has_label = str(options.label_column).casefold() in titles or any(map(LABEL_HEADER.fullmatch, table.header))
        # Kaggle's test.csv is its train.csv without the labels.
        is_test_table = any(titles) and not has_label and any(titles < header for header in labelled_headers)
        try:
            listing = None if is_test_table else _labelled_listing(table, finder, options, class_of)
        except NoLabels as error:
            doubts.append(error)
            listing = None
        if listing:
            listings[table.name] = listing
            labelled_headers.append(titles)
            continue
        with suppress(WorkbenchError):
            listing = ColumnRoles(table, options, labelled=False).listing(finder)
            listing.faults = []  # a row that gives no label loses none
            listing.used = {table.name}
            listings[table.name] = listing
    return listings, doubts


def _labelled_listing(table: Table, finder: Finder, options: ColumnOptions, class_of: dict[str, str]) -> Listing | None:
    """Read a table's labels. Beside class folders, a column that is not called a label must bear on their classes."""
    roles = ColumnRoles(table, options)
    listing = roles.listing(finder)
    pairs = {(class_of[item.path], str(item.class_name)) for item in listing.items if item.path in class_of}
    is_stated = roles.boxes or (roles.labels and roles.labels.is_stated)
    is_about_other_images = listing.items and not pairs
    if class_of and not is_stated and not is_about_other_images:
        shares_a_class = {label for _, label in pairs}.intersection(class_of.values())
        if not shares_a_class or _only_adds_labels(pairs):
            return None
    if options.label_column is None:
        check_one_label_each(listing, table.name)
    return listing


def _only_adds_labels(pairs: set[tuple[str, str]]) -> bool:
    """Tell whether each label holds its folder's name, and some hold more: `oak` and `oak,moss` in the folder `oak`."""
    exact = {folder for folder, label in pairs if folder == label}
    return len(exact) < len(pairs) and all(
        folder in exact and folder in re.split(r"[\s,;|]+", label) for folder, label in pairs
    )


def _merged(tree: Tree, listings: dict[str, Listing]) -> Listing:
    """Join the tables' listings. Each image takes from a later table what the earlier ones did not give it."""
    merged = Listing(FORMAT, unlisted="no table gives it a label")
    items: dict[str, Item] = {}
    origins: dict[str, str] = {}  # the table that first labelled each image
    note_counts: Counter[str] = Counter()
    for name, listing in listings.items():
        for item in listing.items:
            if item.class_name:
                origins.setdefault(item.path, name)
            earlier = items.setdefault(item.path, item)
            if earlier is item:
                continue
            if item.class_name and earlier.class_name not in (None, item.class_name):
                raise WorkbenchError(
                    f"In {tree.path}, {item.path} is {earlier.class_name!r} in {origins[item.path]} and "
                    f"{item.class_name!r} in {name}. Fix that, or give the right table in the place of the folder."
                )
            earlier.split = split_lists.held_out(earlier.split, item.split)
            for field in fields(item):
                setattr(earlier, field.name, getattr(earlier, field.name) or getattr(item, field.name))
        merged.used |= listing.used
        merged.class_names = [*merged.class_names, *listing.class_names]
        merged.faults += listing.faults
        for kind, text in listing.notes:
            note_counts[kind] += 1
            if note_counts[kind] <= _MOST_NOTES:
                merged.note(kind, text)
    merged.items = list(items.values())
    return merged


def _join_folders(tree: Tree, merged: Listing, class_of: dict[str, str], *, is_asked: bool) -> None:
    """Let class folders label the images that the tables do not. Where both label an image, they must agree."""
    examples = {
        (class_of[item.path], item.class_name): item.path
        for item in merged.items
        if item.class_name and item.path in class_of
    }
    if examples and (is_asked or any(item.objects for item in merged.items)):
        class_of = {}
    elif examples:
        _take_folder_names(tree, merged, class_of, examples)
    classes = merged.item_classes()
    if classes and classes.isdisjoint(class_of.values()):
        class_of = {}
    for item in merged.items:
        item.class_name = item.class_name or class_of.get(item.path)
    listed_paths = merged.used.union(merged.paths())
    merged.items += [Item(path, name) for path, name in class_of.items() if path not in listed_paths]
    if merged.item_classes():
        merged.items = list(filter(_is_labelled, merged.items))


def _take_folder_names(
    tree: Tree, merged: Listing, class_of: dict[str, str], examples: dict[tuple[str, str], str]
) -> None:
    """Rename the labels as their folders, or ask if they do not match. `examples` has an image for each pair."""
    folders, table_labels = map(set, zip(*examples, strict=True))
    different = [(folder, label) for folder, label in examples if folder != label]
    is_one_to_one = len(examples) == len(folders) == len(table_labels)
    if not is_one_to_one or not set(class_of.values()).isdisjoint(label for _, label in different):
        folder, label = different[0]
        raise WorkbenchError(
            f"In {tree.path}, the folders and {listed(sorted(merged.used), 2)} give different classes: "
            f"{examples[folder, label]} lies in {folder!r} and is labelled {label!r}. Say which is meant: "
            f"wb.ImageFolder({str(tree.path)!r}) takes the folders, and wb.ImageList({str(tree.path)!r}) the labels.",
            advice='Or open it with {format="folders"} or {format="tables"}.',
        )
    for item in merged.items:
        item.class_name = class_of.get(item.path, item.class_name)
    if different:
        folder, label = min(different)
        merged.note(
            "guess",
            f"The classes are named as their folders are, such as {folder!r} where the table has {label!r}. "
            "wb.ImageList takes the table's labels.",
        )
