"""`open_dataset`: find out from a path or an object what kind of dataset it is, and open it."""

from collections.abc import Iterable, Iterator, Sequence, Set
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from workbench._util import buckets, files
from workbench._util.progress import Watcher
from workbench.data.catalog import Catalog, Skipped
from workbench.data.class_names import is_names_file
from workbench.data.combined import merge
from workbench.data.dataset import Dataset
from workbench.data.example import Example
from workbench.data.origin import Call, Variable
from workbench.errors import Choice, WorkbenchError, brief, check_choice, listed
from workbench.formats import arrays, folder_doubts
from workbench.formats.globs import UNMATCHED, Glob, globs_of, tree_of_globs
from workbench.formats.image_files import FileCatalog, as_argument, tree_of_files
from workbench.formats.inventory import Inventory
from workbench.formats.listing import BOX_FORMATS, Item, Listing
from workbench.formats.named import IN_MEMORY, ImageList, columns_of, is_frame, read_named
from workbench.formats.names import base_name
from workbench.formats.options import ReadOptions
from workbench.formats.reading import catalog_of, read_images
from workbench.formats.registry import FORMATS, not_read
from workbench.formats.tree import STRAY, UNWANTED, Tree, are_strays, is_tree
from workbench.tfrecord import manifest
from workbench.tfrecord.catalog import RecordCatalog
from workbench.tfrecord.records import during_swap

DatasetLike = Dataset | files.PathLike | Sequence[Any] | NDArray


def open_dataset(source: DatasetLike, *, progress: Watcher = None, **options: Any) -> Dataset:
    """Open any dataset of images, and find out how they are labelled. Nothing is written.

    If it can be read in several ways, the error is a question. Each of its `.choices` has the options that answer it.

    Args:
        source: A folder or archive of any known layout, a table, records, binaries, arrays, one photo, or a glob such
            as "records/train-*". A list of these is merged, with classes matched by name.
        progress: False hides the progress bar, and a function gets the progress instead.
        **options: Those below, and those of `ImageList`, `CifarBin` and `open_records`. In a list, each source takes
            those that apply to it.
        format: Where the classes come from. Other files then raise no question. One of "folders", "subfolders",
            "filenames", "tables", "coco", "voc", "yolo", "masks", "webdataset", "unlabelled", "records", "binaries" or
            "arrays".
        ignore: Files, folders or globs inside the source to leave out, such as ["old", "*.json"].
        group_column: Which examples must stay in one split, such as one patient's images. It is the name of a
            table's column or of a feature of records, "folder" for the folders inside the classes, or False for no
            groups. By default a column such as `patient_id` or folders such as `patient_001` are found.
        sheet: The sheet of an Excel workbook to read.
        box_format: What a box's four numbers are, in a table or COCO: "xyxy" for two corners, "xywh" for the top left
            corner and the size, or "cxcywh" for the center and the size.
        splits_from: A table whose numbers 0, 1 and 2 are the splits, and not the labels.
        first_label: The label of the first name in a file of class names, 0 or 1.

    Returns:
        A `Dataset`. Its `.notes` tell what was guessed and what was left out.

    Example:
        >>> data = wb.open_dataset("photos")
        >>> len(data), data[0].class_name
        (60, 'daisy')
        >>> wb.open_dataset("photos", ignore=["daisy", "dandelion"]).class_names
        ['roses', 'sunflowers', 'tulips']
    """
    stated = ReadOptions.of(**options)
    if stated.format is not None:
        check_choice("format", stated.format, FORMATS)
    if stated.box_format is not None:
        check_choice("box_format", stated.box_format, BOX_FORMATS)
    with buckets.listed_once():
        if files.is_path(source) or isinstance(source, Dataset) or is_frame(source):
            return _open_one(source, stated, progress)
        return _open_several(source_list(source), stated, progress)


def open_images(images: Any, channels: int, progress: Watcher) -> Dataset:
    """Open what a model is asked about. A folder stands for all images under it, since labels do not matter.

    The model's `channels` tell one color image with its channels first from three gray ones.
    """
    if isinstance(images, Example):
        images = [images.image]
    elif channels == 3 and arrays.may_be_planes(images):
        images = [images]
    elif isinstance(images, Iterator | Set) or _is_column_of_paths(images):
        images = list(images)
    names = images if isinstance(images, list | tuple) else [images]
    with buckets.listed_once():
        if names and all(map(files.is_path, names)):
            paths = files.existing_paths(names)
            if any(map(_holds_loose_images, paths)):
                return _open_image_files(paths, ReadOptions())
        return open_dataset(images, progress=progress)


def check_convertible(data: Dataset, *, is_copy: bool = False) -> None:
    """Ask before a conversion drops images, or stores them with no labels. Opening such a dataset asks nothing."""
    catalog = data._catalog
    function, argument, options = data._call
    if isinstance(catalog, RecordCatalog) and catalog.frame_count > 1 and not options.get("image_key") and not is_copy:
        key = catalog.schema.image_key
        with ReadOptions.of(**options).asking_about(argument):
            raise WorkbenchError(
                f"A record in {data.path} has up to {catalog.frame_count} images in {key!r}, but an example has only "
                "one.",
                advice='To copy the records as they are, give {layout="keep"}.',
                choices=[Choice("Take the first image of each", {"image_key": key})],
            )
    is_format_detected = function == "open_dataset" and not options.get("format")
    if is_format_detected and isinstance(catalog, FileCatalog) and catalog.format == FORMATS["unlabelled"].title:
        inventory = Inventory(catalog.tree, ReadOptions.of(**options))
        with inventory.options.asking_about(argument):
            raise folder_doubts.question(
                inventory,
                "the images are not in class folders, and nothing else labels them. Try the folder above this one, or "
                "put a table of labels beside the images.",
            )


def source_list(source: DatasetLike) -> list[Any]:
    """Return a list of datasets and paths. What is in memory becomes a dataset."""
    if is_frame(source):
        return [ImageList(source)]
    if isinstance(source, tuple) and len(source) == 2 and _are_images(source[0]) and _are_labels(source[1]):
        return [arrays.Arrays(*source)]
    if _are_images(source):
        return [arrays.Arrays(source)]
    sources = list(source) if isinstance(source, list | tuple) else [source]
    if not sources:
        raise WorkbenchError("The list of datasets is empty. Give a folder, a table, a .bin file, records or an image.")
    for part in sources:
        if not isinstance(part, Dataset) and not files.is_path(part):
            raise WorkbenchError(
                f"{brief(part)} is not a dataset. Give the path of a folder, a table, records or an image, or arrays."
            )
    return sources


def _open_one(source: Any, options: ReadOptions, progress: Watcher) -> Dataset:
    if isinstance(source, Dataset):
        _check_options(options, source.path, ())
        if options.group_column is None:
            return source._listed()
        parts = source._catalog.taken_apart(source.indices)
        return _open_several(parts, options, progress) if parts else source._regrouped(options.group_column)
    if is_frame(source):
        with options.asking_about(Variable("table")):
            return _dataset(read_named(IN_MEMORY, "tables", options, columns_of(source)), Variable("table"), options)
    path = during_swap(source)
    glob = Glob(path)
    with options.asking_about(str(source)):
        if glob.images:
            return _open_globs([glob], options)
        if glob.datasets:
            return _open_several(glob.datasets, options, progress)
        return _open_path(files.existing_path(path), options, progress)


def _open_globs(globs: list[Glob], options: ReadOptions) -> Dataset:
    """Read the images that some globs match as one tree."""
    tree = tree_of_globs(globs, options.ignore)
    _check_ignore(tree, options)
    catalog = read_images(Inventory(tree, options))
    unmatched = [name for name, reason in tree.ignored if reason == UNMATCHED]
    if unmatched:
        catalog.note("info", f"Left out the images that the glob does not match: {listed(unmatched, 3)}.")
    patterns = [glob.pattern for glob in globs]
    argument = patterns if len(patterns) > 1 else patterns[0]
    return _dataset(catalog.changed(path=globs[0].root), argument, options)


def _open_several(sources: list[Any], options: ReadOptions, progress: Watcher) -> Dataset:
    """Open files of one format together, and merge anything else. A source need not take every option."""
    if not any(isinstance(source, Dataset) for source in sources):
        globs = globs_of(sources)
        if all(glob.images for glob in globs):
            with options.asking_about(list(map(str, sources))):
                return _open_globs(globs, options)
        sources = [path for source, glob in zip(sources, globs, strict=True) for path in _paths_of(source, glob)]
        formats = {"a tree" if is_tree(path) or files.is_glob(path) else _format_of_file(path) for path in sources}
        if formats == {"unlabelled"}:
            return _open_image_files(sources, options)
        if formats in ({"records"}, {"binaries"}):
            with options.asking_about(as_argument(sources)):
                return _open_container(formats.pop(), sources, None, options, progress)
    refusals: list[WorkbenchError] = []
    parts = [_open_part(source, options, refusals, progress) for source in sources]
    for error in refusals:
        if sum(other._setting == error._setting for other in refusals) == len(sources):  # no source takes that option
            raise error
    return merge(parts) if len(parts) > 1 else parts[0]


def _paths_of(source: files.PathLike, glob: Glob) -> list[Path]:
    """Return the datasets that one source in a list stands for. A glob of images is one dataset, and stays a glob."""
    if glob.images:
        return [files.any_path(source)]
    return glob.datasets or [files.existing_path(source)]


def _open_part(source: Any, options: ReadOptions, refusals: list[WorkbenchError], progress: Watcher) -> Dataset:
    """Open one of several sources. If it refuses an option, add the error to `refusals` and try again without it."""
    try:
        return _open_one(source, options, progress)
    except WorkbenchError as error:
        if error._setting not in options.stated():
            raise
        refusals.append(error)
        remaining = ReadOptions.of(**options.stated() | {error._setting: None})
        return _open_part(source, remaining, refusals, progress)


def _open_path(path: Path, options: ReadOptions, progress: Watcher) -> Dataset:
    if manifest.is_converted(path):
        return _open_container("records", path, None, options, progress)
    if not is_tree(path):
        format_name = _format_of_file(path)
        if format_name == "unlabelled":
            return _open_image_files([path], options)
        if FORMATS[format_name].open:
            return _open_container(format_name, path, Tree(path.parent, [path.name]), options, progress)
        _check_options(options, path, ("format", "ignore", *FORMATS[format_name].options))
        return _dataset(read_named(path, format_name, options), str(path), options)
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
    _check_options(options, path, ("format", "ignore", *FORMATS["tables"].options))
    return _dataset(read_images(inventory), str(path), options)


def _open_image_files(paths: list[Path], options: ReadOptions) -> Dataset:
    """Open photos that the user lists. They have no labels, unless a `format` says where to find them."""
    _check_options(options, paths[0], ("format",))
    tree = tree_of_files(paths)
    inventory = Inventory(tree, options)
    if options.format:
        catalog = read_images(inventory)
    else:
        catalog = catalog_of(inventory, Listing("unlabelled", list(map(Item, tree.images))))
    return _dataset(catalog.changed(path=paths[0]), as_argument(paths), options)


def _format_of_file(path: Path) -> str:
    """Name the format of a file. An unknown file counts as records, whose reader explains what is wrong with it."""
    tree = Tree(path.parent, [path.name])
    if tree.images:
        return "unlabelled"
    unread = not_read(tree, tree.others)
    if unread:
        raise WorkbenchError(unread)
    return next((name for name, format in FORMATS.items() if format.files(tree)), "records")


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
    accepted = ["ignore", *format.options]
    if options.format == format_name:
        accepted.append("format")
    _check_options(options, path, accepted)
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


def _check_options(options: ReadOptions, path: object, accepted: Sequence[str]) -> None:
    for name in options.stated().keys() - {"group_column", *accepted}:
        choice = Choice("Leave it out", {name: None})
        problem = f"An option does not apply to this kind of source: {path!s:.300}."
        raise WorkbenchError(problem, advice=f"Leave out {{{name}=}}.", setting=name, choices=[choice])


def _are_images(thing: Any) -> bool:
    if isinstance(thing, list | tuple) and thing:
        return arrays.is_image(thing[0])
    return hasattr(thing, "__array__") or arrays.is_image(thing)


def _are_labels(thing: Any) -> bool:
    """Tell whether the second half of a tuple is labels, and not a second image."""
    return len(getattr(thing, "shape", ())) in (1, 2) or (isinstance(thing, list) and not _are_images(thing))


def _is_column_of_paths(thing: Any) -> bool:
    if isinstance(thing, str | Dataset) or not isinstance(thing, Iterable) or is_frame(thing):
        return False
    return files.is_path(next(iter(thing), None))


def _holds_loose_images(path: Path) -> bool:
    """Tell whether a path is a folder with image files, or a file that is no dataset by itself."""
    if files.is_folder(path):
        return not manifest.is_converted(path) and bool(Tree(path).images)
    tree = Tree(path.parent, [path.name])
    return not is_tree(path) and not any(format.files(tree) for format in FORMATS.values())
