"""`open_dataset`: find out from a path, an object or a list of them which datasets there are, and open them."""

from collections.abc import Callable, Iterable, Iterator, Sequence, Set
from functools import partial
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from workbench._util import buckets, files
from workbench._util.progress import Watcher
from workbench.data.combined import merge
from workbench.data.dataset import Dataset
from workbench.data.example import Example
from workbench.data.name_codes import without_digits
from workbench.errors import WorkbenchError, brief, check_choice
from workbench.formats import arrays
from workbench.formats.by_path import (
    check_options,
    format_of_file,
    open_frame,
    open_globs,
    open_image_files,
    open_path,
    open_shards,
)
from workbench.formats.globs import Glob, are_on_one_drive, holds_images
from workbench.formats.listing import BOX_FORMATS
from workbench.formats.named import is_frame
from workbench.formats.names import series_of
from workbench.formats.options import ReadOptions
from workbench.formats.registry import FORMATS
from workbench.formats.tree import Tree, is_tree
from workbench.tfrecord import manifest
from workbench.tfrecord.records import during_swap

DatasetLike = Dataset | files.PathLike | Sequence[Any] | NDArray
Opener = Callable[[ReadOptions], Dataset]  # opens one of the datasets that a source stands for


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
    parts = open_parts(source, stated, progress)
    return merge(parts) if len(parts) > 1 else parts[0]


def open_parts(source: DatasetLike, options: ReadOptions, progress: Watcher) -> list[Dataset]:
    """Open the datasets that a source stands for, without merging them. One of several need not take every option."""
    with buckets.listed_once():
        openers = _openers(_as_list(source), options, progress)
        if len(openers) == 1:
            return [openers[0](options)]
        refusals: list[WorkbenchError] = []
        parts = [_open_leniently(opener, options, refusals) for opener in openers]
    for error in refusals:
        if sum(other._setting == error._setting for other in refusals) == len(parts):  # no source takes that option
            raise error
    return parts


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
                return open_image_files(paths, ReadOptions())
        return open_dataset(images, progress=progress)


def _as_list(source: DatasetLike) -> list[Any]:
    """Return a list of datasets and paths, or one DataFrame. Arrays become a dataset."""
    if is_frame(source):
        return [source]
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


def _openers(sources: list[Any], options: ReadOptions, progress: Watcher) -> list[Opener]:
    if all(map(files.is_path, sources)):
        globs = [Glob.of(during_swap(source)) for source in sources]
        together = _opener_of_all(globs, options, progress)
        return [together] if together else [opener for glob in globs for opener in _openers_of(glob, progress)]
    if len(sources) > 1:
        return [opener for source in sources for opener in _openers([source], options, progress)]
    [source] = sources
    return [partial(open_frame, source) if is_frame(source) else partial(_reopen, source)]


def _opener_of_all(globs: list[Glob], options: ReadOptions, progress: Watcher) -> Opener | None:
    """Return the way to read several paths as one dataset, if they are images of one tree or shards of one set."""
    of_images = [glob for glob in globs if glob.images]
    paths = [path for glob in globs for path in glob.datasets]
    formats = {"a tree" if is_tree(path) else format_of_file(path) for path in paths}
    if not paths or _are_in_class_folders(paths, formats, options):
        of_images += map(Glob.of_listed, paths)
        return partial(open_globs, of_images) if are_on_one_drive(of_images) else None
    if of_images or len(paths) == 1 or len(formats) > 1:
        return None
    [format_name] = formats
    if format_name == "unlabelled":
        return partial(open_image_files, paths)
    if format_name in ("records", "binaries") and (len(globs) == 1 or _are_shards(paths, format_name)):
        return partial(open_shards, format_name, paths, progress=progress)
    return None


def _openers_of(glob: Glob, progress: Watcher) -> list[Opener]:
    if glob.images:
        return [partial(open_globs, [glob])]
    return [partial(open_path, path, progress=progress) for path in glob.datasets]


def _are_in_class_folders(paths: list[Path], formats: set[str], options: ReadOptions) -> bool:
    """Tell whether the user asks for the classes of listed images, or lists folders and says that they are classes."""
    if formats == {"unlabelled"}:
        return options.format not in (None, "unlabelled")
    are_folders = len(paths) > 1 and all(map(files.is_folder, paths))
    return options.format == "folders" and are_folders and all(map(holds_images, paths))


def _are_shards(paths: list[Path], format_name: str) -> bool:
    """Tell whether listed files are parts of one dataset. Others may differ in their features or their class names."""
    names = {series_of(without_digits(path.name)) for path in paths}
    return len({path.parent for path in paths}) == 1 and (len(names) == 1 or format_name == "binaries")


def _reopen(data: Dataset, options: ReadOptions) -> Dataset:
    """Return an open dataset as it is, or with other groups."""
    check_options(options, data.path, ())
    if options.group_column is None:
        return data._listed()
    parts = data._catalog.taken_apart(data.indices)
    return open_dataset(parts, **options.stated()) if parts else data._regrouped(options.group_column)


def _open_leniently(opener: Opener, options: ReadOptions, refusals: list[WorkbenchError]) -> Dataset:
    """Open one of several sources. If it refuses an option, add the error to `refusals` and try again without it."""
    try:
        return opener(options)
    except WorkbenchError as error:
        if error._setting not in options.stated():
            raise
        refusals.append(error)
        return _open_leniently(opener, ReadOptions.of(**options.stated() | {error._setting: None}), refusals)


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
    tree = Tree.of_file(path)
    return not is_tree(path) and not any(format.files(tree) for format in FORMATS.values())
