"""The layouts that a folder or an archive may have, and the datasets that open one."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

from workbench._util import files
from workbench.data.catalog import Catalog
from workbench.data.dataset import ListedDataset
from workbench.data.groups import GroupColumn
from workbench.data.origin import Call
from workbench.errors import WorkbenchError, brief, check_choice, listed
from workbench.formats import accounting, archives, arrays, class_folders, coco, filenames, masks, voc, webdataset, yolo
from workbench.formats.image_files import FileCatalog, open_listing
from workbench.formats.listing import Listing
from workbench.formats.tables import image_list
from workbench.formats.tables.columns import ColumnOptions
from workbench.formats.tables.labels import NoLabels
from workbench.formats.tree import Tree, is_tree
from workbench.tfrecord.discovery import is_named_like_records


class FolderLayout(NamedTuple):
    """Two ways to read a tree. Each returns None if the tree does not have this layout."""

    detect: Callable[[Tree], Listing | None]
    require: Callable[[Tree], Listing | None]  # for when the user names the layout


def _tables_or_masks(tree: Tree) -> Listing | None:
    """Read the tables. If they give no classes, read any masks beside them instead."""
    try:
        return image_list.read_tables(tree)
    except NoLabels as error:
        listing = masks.read(tree)
        if listing is None:
            raise
        listing.used.update(error.tables)
        listing.note("doubt", f"The masks are read, and not {listed(error.tables, 3)}. {error.args[0]}")
        return listing


# In the order in which they are tried: those that say the most about the images come first.
LAYOUTS = {
    "coco": FolderLayout(coco.read, coco.read),
    "voc": FolderLayout(voc.read, voc.read),
    "yolo": FolderLayout(yolo.read, yolo.read),
    "webdataset": FolderLayout(webdataset.read, webdataset.read),
    "tables": FolderLayout(_tables_or_masks, partial(image_list.read_tables, options=ColumnOptions())),
    "masks": FolderLayout(masks.read, masks.require),
    "folders": FolderLayout(class_folders.read, class_folders.require),
    "filenames": FolderLayout(filenames.read, filenames.require),
    "unlabelled": FolderLayout(class_folders.last_resort, class_folders.unlabelled),
}
_ANNOTATION_READERS = {".json": coco.read, ".yaml": yolo.read, ".yml": yolo.read}
_BY_LABELS = {"folders": class_folders.folders_only, "filenames": filenames.require, None: class_folders.unlabelled}


class ImageFolder(ListedDataset):
    """A dataset of the images in a folder or an archive, labelled just as `labels` says, whatever else lies there.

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
        if labels not in tuple(_BY_LABELS):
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
        tree = Tree(self._path)
        if not tree.images:
            raise tree.no_images()
        return open_listing(tree, _BY_LABELS[self._labels](tree), self._group_column)


class Detected(ListedDataset):
    """A folder, an archive, or a file of arrays or annotations. A given `format` is taken with no questions."""

    def __init__(self, path: files.PathLike, *, format: str | None = None) -> None:
        if format is not None:
            check_choice("format", format, LAYOUTS)
        self._path = files.existing_path(path)
        self.format = format
        self._call = Call("open_dataset", str(self._path), {"format": format})

    def _list(self) -> Catalog:
        path = self._path
        if is_tree(path):
            catalog = _open_tree(Tree(path), self.format)
        elif path.suffix.lower() in _ANNOTATION_READERS:
            catalog = _open_annotations(path)
        else:
            catalog = _open_arrays(arrays.tree_of(path))
        catalog.path = path
        return catalog


def fits(path: Path) -> bool:
    """Tell whether a file is one of those that `Detected` takes."""
    if not files.is_file(path):
        return False
    if archives.fits(path) or path.suffix.lower() in (".yaml", ".yml"):
        return True
    tree = Tree(path.parent, only=())
    if path.suffix.lower() == ".json":
        return coco.is_coco(tree, path.name)
    return arrays.is_array_file(path.name) or arrays.is_pickle(tree, path.name)


def _open_tree(tree: Tree, format: str | None) -> Catalog:
    if not tree.images and not tree.with_suffix(".parquet"):
        return _open_arrays(tree)
    if format is None:
        return _detect_layout(tree)
    listing = LAYOUTS[format].require(tree)
    if listing is None:
        raise WorkbenchError(
            f"{tree.path} does not have the layout {format!r}: none of its files pairs with an image so.",
            advice="Choose another {format=}, or leave it out.",
        )
    return open_listing(tree, listing)


def _detect_layout(tree: Tree) -> FileCatalog:
    listings = ((format, layout.detect(tree)) for format, layout in LAYOUTS.items())
    format, listing = next((format, listing) for format, listing in listings if listing)
    if not tree.images:
        raise tree.no_images()
    if format in ("voc", "yolo"):
        class_folders.reconcile_with_boxes(tree, listing, format)
    catalog = open_listing(tree, listing)
    accounting.check(catalog, format)
    return catalog


def _open_arrays(tree: Tree) -> Catalog:
    catalog = arrays.read(tree)
    if catalog is not None:
        return catalog
    binaries = [name for name in tree.others if name.endswith(".bin") or is_named_like_records(Path(name))]
    if binaries:
        raise WorkbenchError(
            f"{tree.path} holds {listed(binaries, 3)}, which are not read inside an archive. Unpack it first."
        )
    raise tree.no_images()


def _open_annotations(path: Path) -> Catalog:
    """Read one file of annotations. Its images lie in its folder, or else in the one above."""
    tree = Tree(path.parent)
    name = path.name
    if not tree.images:
        folder = path.absolute().parent
        tree = Tree(folder.parent)
        name = f"{folder.name}/{name}"
    listing = _ANNOTATION_READERS[path.suffix.lower()](tree, name)
    if listing is None:
        raise WorkbenchError(
            f"{path} describes none of the images under {tree.path}. Give COCO's JSON or YOLO's data.yaml."
        )
    listing.unlisted = None
    return open_listing(tree, listing)
