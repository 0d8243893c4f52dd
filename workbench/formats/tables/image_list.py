"""ImageList: a table that the user names, or all those in a folder."""

from collections.abc import Callable, Sequence, Sized
from dataclasses import asdict
from pathlib import Path
from typing import Any

from workbench._util import capacity, files
from workbench.data.dataset import ListedDataset
from workbench.data.group_finding import FOLDER, GroupColumn
from workbench.data.origin import Call, Variable
from workbench.errors import WorkbenchError, counted
from workbench.formats import accounting, archives, names
from workbench.formats.finder import Finder
from workbench.formats.image_files import FileCatalog
from workbench.formats.listing import Listing
from workbench.formats.opening import open_listing
from workbench.formats.tables import cells, class_names, in_folder, parquet, reading
from workbench.formats.tables.cells import Column, Table
from workbench.formats.tables.labels import NoLabels
from workbench.formats.tables.reading import Choices, Reading
from workbench.formats.tree import Tree


class _PathAndMethod(type(Path())):  # type: ignore[misc]
    """`ImageList.table` is the table's path, and also the method that every dataset has."""

    method: Callable[[], dict[str, list[Any]]]

    def __call__(self) -> dict[str, list[Any]]:
        return self.method()


class ImageList(ListedDataset):
    """A table of images and labels: CSV and other text, .xlsx, JSON, Parquet, a DataFrame, or a folder with such.

    Images lie in or under `root`, by default the table's folder. A column is a header's text or a number from 0,
    and those left as None are found by their content. Examples that agree in `group_column` stay in one split:
    by default a column such as `patient_id`, with "folder" the images' folders, and with False none.
    `keep_columns` become features.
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
        self._path = Path("the table") if self._columns is not None else files.existing_path(table)
        self.root = None if root is None else files.existing_path(root)
        kept = [keep_columns] if isinstance(keep_columns, str | int) else list(keep_columns)
        self._choices = Choices(path_column, label_column, split_column, group_column, kept)
        options = {"root": self.root and str(self.root), **asdict(self._choices), "keep_columns": kept or None}
        self._call = Call("ImageList", str(self._path) if self._columns is None else Variable("table"), options)

    @property
    def table(self) -> _PathAndMethod:
        both = _PathAndMethod(str(self._path))
        both.method = super().table
        return both

    def _list(self) -> FileCatalog:
        if files.is_folder(self._path) or archives.fits(self._path):
            if (listing := in_folder.read(tree := Tree(self._path), self._choices)) is None:
                raise WorkbenchError(f"No table in {self._path} labels its images. Give the table itself.")
        else:
            tree, listing = self._one_table()
        group_column = self._choices.group_column
        if group_column is not False and (group_column != FOLDER or any(item.group for item in listing.items)):
            group_column = None  # the listing has that column's groups already
        source = open_listing(tree, listing, group_column)
        source.path = self._path
        if seen := accounting.unshared_classes(source):
            source.guesses.append(f"As it is read, {seen}.")
        return source

    def _one_table(self) -> tuple[Tree, Listing]:
        finder = Finder(Tree(self.root or self._path.parent), may_leave=True)
        table = self._read(finder)
        if table is None:
            raise WorkbenchError(
                f"No row of {self._path} labels an image that lies in or under {finder.tree.path.absolute()}.",
                advice="Write a path and a label on each line, or give the images' folder as {root=}.",
            )
        if self._columns is None:
            class_names.take_exported(Tree(self._path.parent, ()), table)
        try:
            listing = Reading(table, self._choices).listing(finder)
        except NoLabels:
            if len(table.header) > 1:
                raise
            listing = Reading(table, self._choices, labelled=False).listing(finder)
        if self._choices.label_column is None:
            reading.check_one_label_each(listing, table.name)
        listing.unlisted = None
        own = {path for item in listing.items for path in (item.path, item.mask)} | listing.used
        folders = {names.folder_of(item.path) for item in listing.items}
        if not table.exact and (
            rest := [one for one in finder.tree.images if names.folder_of(one) in folders and one not in own]
        ):
            listing.notes.append(
                f"The table does not list {counted(len(rest), 'image')} beside its own, such as {rest[0]}."
            )
        return finder.tree, listing

    def _read(self, finder: Finder) -> Table | None:
        name, path_column = self._path.name, self._choices.path_column
        if self._columns is not None:
            return cells.from_columns(name, self._columns, finder, path_column)
        own = Tree(self._path.parent, [name])
        if not name.lower().endswith(".parquet"):
            return cells.from_file(name, own.content(name), finder, path_column)
        table = parquet.read(own, name, finder, path_column)
        if table and table.exact:
            finder.tree = own
        return table


def is_frame(thing: object) -> bool:
    """Of pandas, Polars or PyArrow, or columns in a dict."""
    return isinstance(thing, dict) or hasattr(thing, "columns")


def fits(path: Path) -> bool:
    return path.suffix.lower() in (*cells.SUFFIXES, ".json") and files.is_file(path)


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
