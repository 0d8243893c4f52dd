"""Open one dataset: a folder, an archive, a file, some shards, or the images that globs match."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from workbench._util.progress import Watcher
from workbench.data.catalog import Catalog, Skipped
from workbench.data.class_names import is_names_file
from workbench.data.dataset import Dataset
from workbench.data.origin import Call, Variable
from workbench.errors import Choice, WorkbenchError, listed
from workbench.formats.glob_tree import UNMATCHED, tree_of_globs
from workbench.formats.globs import Glob
from workbench.formats.image_files import as_argument, tree_of_files
from workbench.formats.inventory import Inventory
from workbench.formats.listing import Item, Listing
from workbench.formats.named import IN_MEMORY, columns_of, read_named
from workbench.formats.names import base_name
from workbench.formats.options import ReadOptions
from workbench.formats.reading import catalog_of, read_images
from workbench.formats.registry import FORMATS, not_read
from workbench.formats.tree import STRAY, UNWANTED, Tree, are_strays, is_tree
from workbench.tfrecord import manifest

_TREE_OPTIONS = ("format", "ignore", *FORMATS["tables"].options)


def open_path(path: Path, options: ReadOptions, progress: Watcher) -> Dataset:
    with options.asking_about(str(path)):
        if manifest.is_converted(path):
            return _open_container("records", path, None, options, progress)
        return _open_tree(path, options, progress) if is_tree(path) else _open_file(path, options, progress)


def open_shards(format_name: str, paths: list[Path], options: ReadOptions, progress: Watcher) -> Dataset:
    with options.asking_about(as_argument(paths)):
        return _open_container(format_name, paths, None, options, progress)


def open_globs(globs: list[Glob], options: ReadOptions) -> Dataset:
    """Read the images that some globs match as one tree."""
    argument = as_argument([glob.pattern for glob in globs])
    with options.asking_about(argument):
        tree = tree_of_globs(globs, options)
        _check_ignore(tree, options)
        check_options(options, tree.title, _TREE_OPTIONS)
        catalog = read_images(Inventory(tree, options))
    unmatched = [name for name, reason in tree.ignored if reason == UNMATCHED]
    if unmatched:
        catalog.note("info", f"Left out the images that were not chosen: {listed(unmatched, 3)}.")
    return _dataset(catalog, argument, options)


def open_image_files(paths: list[Path], options: ReadOptions) -> Dataset:
    """Open photos that the user lists. They have no labels."""
    with options.asking_about(as_argument(paths)):
        check_options(options, paths[0], ("format",))
    tree = tree_of_files(paths)
    tree.title = listed(map(str, paths), 2)
    catalog = catalog_of(Inventory(tree, options), Listing("unlabelled", list(map(Item, tree.images))))
    return _dataset(catalog.changed(path=paths[0]), as_argument(paths), options)


def open_frame(frame: Any, options: ReadOptions) -> Dataset:
    with options.asking_about(Variable("table")):
        return _dataset(read_named(IN_MEMORY, "tables", options, columns_of(frame)), Variable("table"), options)


def format_of_file(path: Path) -> str:
    """Name the format of a file. An unknown file counts as records, whose reader explains what is wrong with it."""
    tree = Tree.of_file(path)
    if tree.images:
        return "unlabelled"
    unread = not_read(tree, tree.others)
    if unread:
        raise WorkbenchError(unread)
    return next((name for name, format in FORMATS.items() if format.files(tree)), "records")


def check_options(options: ReadOptions, path: object, accepted: Sequence[str]) -> None:
    refused = options.stated().keys() - {"group_column", *accepted}
    if refused:
        name = min(refused)
        choice = Choice("Leave it out", {name: None})
        problem = f"An option does not apply to this kind of source: {path!s:.300}."
        raise WorkbenchError(problem, advice=f"Leave out {{{name}=}}.", setting=name, choices=[choice])


def _open_file(path: Path, options: ReadOptions, progress: Watcher) -> Dataset:
    format_name = format_of_file(path)
    if format_name == "unlabelled":
        return open_image_files([path], options)
    if FORMATS[format_name].open:
        return _open_container(format_name, path, Tree.of_file(path), options, progress)
    check_options(options, path, ("format", "ignore", *FORMATS[format_name].options))
    return _dataset(read_named(path, format_name, options), str(path), options)


def _open_tree(path: Path, options: ReadOptions, progress: Watcher) -> Dataset:
    tree = Tree(path, ignore=options.ignore)
    _check_ignore(tree, options)
    inventory = Inventory(tree, options)
    container = _container_in(inventory)
    if container:
        try:
            return _open_container(container, path, tree, options, progress)
        except WorkbenchError as error:
            # Arrays or binaries may hold something else, such as embeddings. Then read the image files beside them.
            if error.choices or not tree.images or container == "records":
                raise
    check_options(options, path, _TREE_OPTIONS)
    return _dataset(read_images(inventory), str(path), options)


def _container_in(inventory: Inventory) -> str | None:
    """Return "records", "binaries" or "arrays" if the dataset is in such files, or None if it is in image files."""
    tree = inventory.tree
    chosen = inventory.options.format
    if chosen:
        return chosen if FORMATS[chosen].open else None
    has_images = not are_strays(tree.images)
    records = FORMATS["records"].files(tree)
    if records and has_images and any("/" in path for path in tree.images):
        raise inventory.question(
            f"there are both record files, such as {records[0]}, and folders of images.",
            Choice("The records", {"format": "records"}),
            inventory.without(records, "The images"),
        )
    if records:
        return "records"
    if has_images:
        return None
    return next((name for name in ("binaries", "arrays") if FORMATS[name].files(tree)), None)


def _open_container(format_name: str, path: Any, tree: Tree | None, options: ReadOptions, progress: Watcher) -> Dataset:
    format = FORMATS[format_name]
    assert format.open
    accepted = ["ignore", *format.options] if tree else [*format.options]
    if options.format == format_name:
        accepted.append("format")
    check_options(options, path[0] if isinstance(path, list) else path, accepted)
    if format_name == "arrays":
        return _dataset(format.open(path, tree, options), str(path), options)
    arguments = {key: value for key, value in options.stated().items() if key in format.options}
    data_files = format.files(tree) if tree else []
    if tree and any(map(tree.is_packed, data_files)):
        raise WorkbenchError(f"{path} holds {format.title}, which are not read inside an archive. Unpack it first.")
    if tree and options.ignore:
        path = list(map(tree.file, data_files))
    if format_name == "records":  # binaries have no groups, and open too fast to need a progress bar
        arguments |= {"group_column": options.group_column, "progress": progress}
    data: Dataset = format.open(path, **arguments)._listed()
    unused = _unused_in(tree, data_files, data._catalog) if tree else []
    return data._changed(ignored=unused) if unused else data


def _unused_in(tree: Tree, data_files: list[str], catalog: Catalog) -> list[Skipped]:
    """List the files beside records or binaries, other than those that may have named their classes."""
    unused = sorted({*tree.images, *tree.others}.difference(data_files))
    if catalog.classes.has_names:
        unused = [name for name in unused if not is_names_file(base_name(name)) and base_name(name) != "features.json"]
    return tree.ignored_with(unused, STRAY)


def _dataset(catalog: Catalog, argument: object, options: ReadOptions) -> Dataset:
    return Dataset(catalog.changed(call=Call("open_dataset", argument, options.stated())))


def _check_ignore(tree: Tree, options: ReadOptions) -> None:
    if options.ignore and all(reason != UNWANTED for _, reason in tree.ignored):
        raise WorkbenchError(
            f"ignore is {list(options.ignore)}, but nothing in {tree.title} matches. Give paths from inside that "
            "folder.",
            setting="ignore",
        )
