"""`open_dataset`: find out from a path, an object or a list of them which datasets there are, and open them."""

from collections.abc import Iterable, Iterator, Sequence, Set
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from workbench._util import buckets, files
from workbench._util.progress import Watcher
from workbench.data.combined import merge
from workbench.data.dataset import Dataset
from workbench.data.example import Example
from workbench.errors import WorkbenchError, brief, check_choice
from workbench.formats import arrays
from workbench.formats.by_path import open_image_files
from workbench.formats.listing import BOX_FORMATS
from workbench.formats.named import is_frame
from workbench.formats.options import ReadOptions
from workbench.formats.registry import FORMATS
from workbench.formats.source_lists import open_list
from workbench.formats.tree import Tree, is_tree
from workbench.tfrecord import manifest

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
    parts = open_parts(source, stated, progress)
    return merge(parts) if len(parts) > 1 else parts[0]


def open_parts(source: DatasetLike, options: ReadOptions, progress: Watcher) -> list[Dataset]:
    """Open the datasets that a source stands for, without merging them."""
    with buckets.listed_once():
        return open_list(_as_list(source), options, progress)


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
    """Return a list of datasets, paths and DataFrames. Arrays become a dataset."""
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
        if not (isinstance(part, Dataset) or files.is_path(part) or is_frame(part)):
            raise WorkbenchError(
                f"{brief(part)} is not a dataset. Give the path of a folder, a table, records or an image, or arrays."
            )
    return sources


def _are_images(thing: Any) -> bool:
    if isinstance(thing, list | tuple) and thing:
        return arrays.is_image(thing[0]) and not is_frame(thing[0])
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
