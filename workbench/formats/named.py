"""Datasets whose labels the user names: one table or file of annotations, or just the folders or the file names."""

from collections.abc import Iterator, Sequence, Sized
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from workbench._util import capacity, files
from workbench.data.dataset import ListedDataset
from workbench.data.groups import GroupColumn
from workbench.data.origin import Call, Variable
from workbench.errors import Choice, WorkbenchError, brief
from workbench.formats import class_folders
from workbench.formats.image_files import FileCatalog
from workbench.formats.inventory import Inventory
from workbench.formats.leftovers import why_no_table
from workbench.formats.listing import Listing
from workbench.formats.names import IMAGE_WORDS, folder_of, folders_of, has_word
from workbench.formats.options import Column, ReadOptions
from workbench.formats.reading import catalog_of, read_images
from workbench.formats.reconciler import reconcile
from workbench.formats.registry import FORMATS
from workbench.formats.tables.reader import read_tables
from workbench.formats.tables.table import Table
from workbench.formats.tree import Tree, has_suffix, is_tree

IN_MEMORY = Path("the table")  # stands for a DataFrame


class ImageFolder(ListedDataset):
    """A dataset of the images in a folder or an archive, labelled as `labels` says. Other files are ignored.

    Args:
        path: A folder, or a zip or tar file.
        labels: "folders" is for `path/class/…` or `path/split/class/…`, with any folders inside a class. "filenames"
            takes the class from before or after the number in each name, as in `cat.12.jpg`. None is for no labels.
        group_column: Which images must share a split. By default, folders that are named like a subject are groups, as
            in `benign/patient_001`. "folder" makes groups of all folders inside the classes, and False of none.

    Example:
        >>> wb.ImageFolder("photos").class_counts["roses"]
        12
    """

    def __init__(
        self, path: files.PathLike, *, labels: str | None = "folders", group_column: GroupColumn = None
    ) -> None:
        self._path = files.existing_path(path)
        self._labels = labels
        self._group_column = group_column
        if labels not in ("folders", "filenames", None):
            raise WorkbenchError(f"labels is {brief(labels)}, but it must be 'folders', 'filenames' or None.")
        if not is_tree(self._path):
            raise WorkbenchError(f"{self._path} is a file. Give the folder that holds one folder for each class.")
        if labels is None:
            self._call = Call("open_dataset", str(self._path), {"format": "unlabelled", "group_column": group_column})
        else:
            options = {"labels": None if labels == "folders" else labels, "group_column": group_column}
            self._call = Call("ImageFolder", str(self._path), options)

    @property
    def path(self) -> Path:
        """The folder or archive.

        Example:
            >>> wb.ImageFolder("photos").path.name
            'photos'
        """
        return self._path

    def _list(self) -> FileCatalog:
        options = ReadOptions(format=self._labels or "unlabelled", group_column=self._group_column)
        inventory = Inventory(Tree(self._path), options)
        with options.asking_about(str(self._path)):
            listings = class_folders.read(inventory) if self._labels == "folders" else []
            return catalog_of(inventory, listings[0]) if listings else read_images(inventory)


class ImageList(ListedDataset):
    """A dataset of the images that a table lists, with their labels.

    A column is given by its header's text or by its number from 0. Those left as None are found by their content.

    Args:
        table: A CSV or other text file, .xlsx, JSON, Parquet, a DataFrame, or a folder with such files.
        root: The folder that the images are in, at any depth. By default it is the table's folder.
        path_column: The column of images. A cell may lack the file's suffix or its leading zeros.
        label_column: The column of classes. One-hot columns are found by themselves.
        split_column: The column that says train, validation or test. False uses none.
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
        self._columns = columns_of(table) if is_frame(table) else None
        self._path = files.existing_path(table) if self._columns is None else IN_MEMORY
        self._options = ReadOptions.of(
            root=root,
            path_column=path_column,
            label_column=label_column,
            split_column=split_column,
            group_column=group_column,
            keep_columns=keep_columns,
        )
        argument = str(self._path) if self._columns is None else Variable("table")
        self._call = Call("ImageList", argument, self._options.stated())

    def _list(self) -> FileCatalog:
        is_folder = self._columns is None and is_tree(self._path)
        options = replace(self._options, format="tables") if is_folder else self._options
        with options.asking_about(self._call.argument):
            if is_folder:
                return read_images(Inventory(Tree(self._path), options))
            return read_named(self._path, "tables", options, self._columns)


def read_named(path: Path, format: str, options: ReadOptions, columns: dict[Any, list] | None = None) -> FileCatalog:
    """Read one table or file of annotations, or a table's `columns` in memory. No other such file is read."""
    for tree, name in _trees_around(path, format, options):
        if tree.path != path.parent and columns is None:
            tree.link(name, path)
        label_files = [other for other in tree.others if format == "yolo" and not has_suffix(other, ".yaml", ".yml")]
        tree.others = [name, *label_files]
        inventory = Inventory(tree, options, named=name)
        if columns is None:
            listings = FORMATS[format].read(inventory)
        else:
            listings = read_tables(inventory, [Table.of_columns(name, columns)])
        listings = inventory.without_unwanted(listings)
        for doubt in inventory.doubts.values():
            raise doubt
        if any(listing.items for listing in listings) or (listings and tree.images):
            catalog = _catalog(inventory, listings)
            catalog.path = path
            return catalog

    root = files.any_path(options.root or path.parent).absolute()
    problem = f"No row of {path} labels an image in or under {root}{why_no_table(inventory, name)}."
    if format != "tables":
        raise WorkbenchError(problem)
    choices = []
    if not tree.images and not options.root and _has_folder_of_images(root.parent):
        choices.append(Choice("Look in the folder above", {"root": str(root.parent)}))
    advice = "Write a path and a label on each line, or give the images' folder as {root=}."
    raise WorkbenchError(problem, advice=advice, choices=choices)


def _trees_around(path: Path, format: str, options: ReadOptions) -> Iterator[tuple[Tree, str]]:
    """Yield the trees in which a file's images may be, the smallest first, each with the file's name in it."""
    folder = path.parent
    if has_suffix(path.name, ".parquet"):  # which may hold its images, and then no folder has to be listed
        yield Tree(folder, only=()), path.name
    yield Tree(files.any_path(options.root or folder), ignore=options.ignore), path.name
    if format != "tables" and not options.root:  # annotations often have a folder of their own
        yield Tree(folder.absolute().parent, ignore=options.ignore), f"{folder.absolute().name}/{path.name}"


def _has_folder_of_images(folder: Path) -> bool:
    """Look for a name such as `images` or `train_img`, without listing all that is below the folder."""
    with suppress(WorkbenchError):
        return any(has_word(path.name, IMAGE_WORDS) and files.is_folder(path) for path in files.children(folder))
    return False


def _catalog(inventory: Inventory, listings: list[Listing]) -> FileCatalog:
    """Make the catalog. Of the other files, only unlisted images in the same folders are reported as left out."""
    tree = inventory.tree
    # A table with no labels still says which images to take, as the folders do in other datasets.
    unlabelled = None if listings[0].is_labelled() else listings[0]
    listing = reconcile(inventory, listings, unlabelled)
    folders = folders_of(item.path for item in listing.items)
    tree.images = [path for path in tree.images if folder_of(path) in folders]
    tree.others = []
    tree.ignored = []
    return catalog_of(inventory, listing)


def is_frame(thing: object) -> bool:
    """Tell whether this is a table of pandas, Polars or PyArrow, or columns in a dict."""
    return isinstance(thing, dict) or hasattr(thing, "columns")


def columns_of(frame: Any) -> dict[Any, list]:
    if isinstance(frame, Sized) and not isinstance(frame, dict):
        capacity.check_rows(len(frame), "the table")
    if hasattr(frame, "to_pydict"):
        return dict(frame.to_pydict())
    if hasattr(frame, "iloc"):
        if frame.columns.has_duplicates:
            raise WorkbenchError("The table has two columns of one name. Rename one of them.")
        may_name_images = frame.index.dtype.kind not in "iu" or frame.index.name is not None
        title = frame.index.name or "file"
        if may_name_images and title not in frame.columns:
            frame = frame.reset_index(names=title)
    columns = {title: list(frame[title]) for title in (frame if isinstance(frame, dict) else frame.columns)}
    if len(set(map(len, columns.values()))) > 1:
        raise WorkbenchError("The table's columns differ in length. Give each a value for every image.")
    return columns
