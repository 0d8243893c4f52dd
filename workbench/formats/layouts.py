"""The layouts that a folder or an archive may have, and which of them it has."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from workbench._util import files
from workbench.data.catalog import Catalog
from workbench.data.dataset import ListedDataset
from workbench.data.origin import Call
from workbench.errors import WorkbenchError, check_choice, listed
from workbench.formats import (
    accounting,
    archives,
    array_files,
    boxed_folders,
    coco,
    filenames,
    folder,
    masks,
    voc,
    webdataset,
    yolo,
)
from workbench.formats.listing import Listing
from workbench.formats.opening import open_listing
from workbench.formats.tables import in_folder
from workbench.formats.tables.labels import NoLabels
from workbench.formats.tables.reading import Choices
from workbench.formats.tree import Tree
from workbench.tfrecord.discovery import is_named_like_records

Reader = Callable[[Tree], Listing | None]


def _beside_folders(format: str, read: Reader, tree: Tree) -> Listing | None:
    if (listing := read(tree)) is not None:
        boxed_folders.reconcile(tree, listing, format)
    return listing


def _tables_or_masks(tree: Tree) -> Listing | None:
    """A table that gives no classes does not stand in the way of masks."""
    try:
        return in_folder.read(tree)
    except NoLabels as error:
        if (listing := masks.read(tree)) is None:
            raise
        listing.used.update(error.tables)
        listing.doubts.append(f"The masks are read, and not {listed(error.tables, 3)}. {error.args[0]}")
        return listing


# Each with how it is tried, and how it is read when it is asked for. What says the most of the images comes first.
LAYOUTS: dict[str, tuple[Reader, Reader]] = {
    "coco": (coco.read, coco.read),
    "voc": (partial(_beside_folders, "voc", voc.read), voc.read),
    "yolo": (partial(_beside_folders, "yolo", yolo.read), yolo.read),
    "webdataset": (webdataset.read, webdataset.read),
    "tables": (_tables_or_masks, partial(in_folder.read, choices=Choices())),
    "masks": (masks.read, partial(masks.read, insists=True)),
    "folders": (folder.read, folder.insist),
    "filenames": (filenames.read, filenames.insist),
    "unlabelled": (folder.last_resort, folder.unlabelled),
}
_BY_SUFFIX = {".json": coco.read, ".yaml": yolo.read, ".yml": yolo.read}


class Detected(ListedDataset):
    """A folder, an archive, or a file of arrays or annotations. A given `format` is taken with no questions."""

    def __init__(self, path: files.PathLike, *, format: str | None = None) -> None:
        if format is not None:
            check_choice("format", format, LAYOUTS)
        self._path, self.format = files.existing_path(path), format
        self._call = Call("open_dataset", str(self._path), {"format": format})

    def _list(self) -> Catalog:
        path = self._path
        if files.is_folder(path) or archives.fits(path):
            source = self._of_tree(Tree(path))
        elif path.suffix.lower() in _BY_SUFFIX:
            source = _of_annotations(path)
        else:
            source = _of_arrays(array_files.tree_of(path))
        source.path = path
        return source

    def _of_tree(self, tree: Tree) -> Catalog:
        if not tree.images and not tree.with_suffix(".parquet"):
            return _of_arrays(tree)
        if self.format is not None:
            if (listing := LAYOUTS[self.format][1](tree)) is None:
                raise WorkbenchError(
                    f"{tree.path} does not have the layout {self.format!r}: none of its files pairs with an image so.",
                    advice="Choose another {format=}, or leave it out.",
                )
            return open_listing(tree, listing)
        listings = ((format, read(tree)) for format, (read, _) in LAYOUTS.items())
        format, listing = next((format, listing) for format, listing in listings if listing is not None)
        source = open_listing(tree, listing)
        if not tree.images:
            raise tree.no_images()
        accounting.check(source, format)
        return source


def fits(path: Path) -> bool:
    """Whether a file is one of those that `Detected` takes."""
    if not files.is_file(path):
        return False
    if path.suffix.lower() == ".json":
        return coco.is_coco(Tree(path.parent, [path.name]), path.name)
    is_arrays = array_files.is_array_file(path.name) or array_files.is_pickle(Tree(path.parent, [path.name]), path.name)
    return archives.fits(path) or path.suffix.lower() in _BY_SUFFIX or is_arrays


def _of_arrays(tree: Tree) -> Catalog:
    if (source := array_files.read(tree)) is not None:
        return source
    if packed := [name for name in tree.others if name.endswith(".bin") or is_named_like_records(Path(name))]:
        raise WorkbenchError(
            f"{tree.path} holds {listed(packed, 3)}, which are not read inside an archive. Unpack it first."
        )
    raise tree.no_images()


def _of_annotations(path: Path) -> Catalog:
    """The images lie in its folder, or else in the one above, as with `annotations/` beside `images/`."""
    tree, name = Tree(path.parent), path.name
    if not tree.images:
        tree, name = Tree(path.absolute().parent.parent), f"{path.absolute().parent.name}/{name}"
    if (listing := _BY_SUFFIX[path.suffix.lower()](tree, name)) is None:
        raise WorkbenchError(
            f"{path} describes none of the images under {tree.path}. Give COCO's JSON or YOLO's data.yaml."
        )
    listing.unlisted = None
    return open_listing(tree, listing)
