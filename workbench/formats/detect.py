"""`open_dataset`: tell from a path or an object what kind of dataset it is, and open it."""

from collections.abc import Callable, Iterable, Iterator, Sequence, Set
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from numpy.typing import NDArray

from workbench._util import files
from workbench._util.progress import Watcher
from workbench.data.combined import merge
from workbench.data.dataset import Dataset
from workbench.data.example import Example
from workbench.data.groups import GroupColumn
from workbench.errors import WorkbenchError, brief
from workbench.formats import archives, arrays, binary, class_folders, image_files, layouts
from workbench.formats.tables import image_list
from workbench.formats.tables.image_list import ImageList, is_frame
from workbench.formats.tree import TEXT_SUFFIXES, Tree, has_suffix, is_image_file, walk_sources
from workbench.image import codec
from workbench.tfrecord import discovery, manifest
from workbench.tfrecord.framing import is_compressed
from workbench.tfrecord.records import during_swap, open_records

DatasetLike = Dataset | files.PathLike | Sequence[Any] | NDArray

_NOT_RECORDS = (*codec.SUFFIXES, *TEXT_SUFFIXES, ".npy", ".npz", ".parquet", ".xlsx", ".mat")
_RECORDS_BESIDE_IMAGES = "The record files are read. wb.ImageFolder reads the images beside them."


class SourceKind(NamedTuple):
    open: Callable[..., Dataset]
    options: tuple[str, ...] = ()  # of `open`, that say how to read it
    takes_lists: bool = False


RECORDS = SourceKind(open_records, ("image_key", "label_key", "shape", "dtype", "channels_first"), takes_lists=True)
FOLDER = SourceKind(layouts.Detected, ("format",))
TABLE = SourceKind(ImageList, ("root", "path_column", "label_column", "split_column", "keep_columns"))
BINARY = SourceKind(binary.CifarBin, ("shape", "label_bytes", "label_index", "channels_first"), takes_lists=True)
IMAGES = SourceKind(image_files.ImageFiles, takes_lists=True)


def open_dataset(
    source: DatasetLike, *, format: str | None = None, group_column: GroupColumn = None, progress: Watcher = None
) -> Dataset:
    """Open whatever holds images, and find out how they are labelled. Nothing is written.

    `ImageList`, `CifarBin` and `open_records` take more options.

    Args:
        source: A folder or archive of any known layout, a table, records, binaries, arrays, or one photo. A list of
            these is merged, with classes matched by name.
        format: The layout of a folder or archive: "folders", "filenames", "tables", "coco", "voc", "yolo", "masks",
            "webdataset" or "unlabelled". By default it is detected, and an error asks for it if there is a doubt.
        group_column: What says which examples must share a split, such as one patient's. It is the name of a
            table's column or of a feature of records, "folder" for the folders inside the classes, or False for no
            groups. By default a column such as `patient_id` or folders such as `patient_001` are found.
        progress: False hides the progress bar, and a function gets the progress instead.

    Returns:
        A `Dataset`. Its `.notes` tell what was guessed and what was left out.

    Example:
        >>> data = wb.open_dataset("photos")
        >>> len(data), data[0].class_name
        (60, 'daisy')
    """
    if format is not None:
        return open_as(FOLDER, source, progress, format=format, group_column=group_column)._listed()
    if isinstance(source, Dataset):
        if group_column is None:
            return source._listed()
        parts = source._catalog.taken_apart(source.indices)
        return open_dataset(parts, group_column=group_column) if parts else source._regrouped(group_column)
    if files.is_path(source):
        return open_as(format_of(source), source, progress, group_column=group_column)._listed()
    if is_frame(source):
        return ImageList(source, group_column=group_column)._listed()
    sources = source_list(source)
    if not any(isinstance(part, Dataset) or files.is_folder(files.any_path(part)) for part in sources):
        kind, *other_kinds = set(map(format_of, sources))
        if kind.takes_lists and not other_kinds:
            return open_as(kind, sources, progress, group_column=group_column)._listed()
    parts = _open_each(sources, group_column, progress)
    return merge(parts) if len(parts) > 1 else parts[0]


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
    paths = images if isinstance(images, list | tuple) else [images]
    if paths and all(map(files.is_path, paths)) and any(map(_holds_loose_images, files.existing_paths(paths))):
        return image_files.ImageFiles(paths)._listed()
    return open_dataset(images, progress=progress)


def format_of(path: files.PathLike) -> SourceKind:
    """Tell a path's kind, by the surest signs first. The last two readers say what is wrong with anything else."""
    path = files.existing_path(during_swap(path))
    signs = [
        (manifest.is_converted, RECORDS),
        (layouts.fits, FOLDER),
        (image_list.fits, TABLE),
        (_holds_records, RECORDS),
        (class_folders.fits, FOLDER),
        (binary.fits, BINARY),
        (image_files.fits, IMAGES),
        (files.is_folder, FOLDER),
    ]
    return next((kind for fits, kind in signs if fits(path)), RECORDS)


def suited(kind: SourceKind, options: Iterable[str]) -> SourceKind:
    """Return the kind that a folder's options ask for: a layout's name wins over records, and columns mean tables."""
    if kind is RECORDS and "format" in options:
        return FOLDER
    return TABLE if kind is FOLDER and set(options) & set(TABLE.options) else kind


def open_as(
    kind: SourceKind, path: Any, progress: Watcher, /, *, group_column: GroupColumn = None, **options: Any
) -> Dataset:
    """Open a path with the options of its kind. Every kind takes `group_column`."""
    if kind is RECORDS:  # only records do slow work on opening
        data = open_records(path, **options, group_column=group_column, progress=progress)
        if files.is_path(path) and not manifest.is_converted(data.path) and class_folders.fits(files.any_path(path)):
            data._catalog.note("guess", _RECORDS_BESIDE_IMAGES)
        return data
    if kind is TABLE:
        return ImageList(path, **options, group_column=group_column)
    dataset = kind.open(path, **options)
    if group_column is None:
        return dataset
    try:
        return dataset._regrouped(group_column)
    except WorkbenchError:
        if kind is FOLDER and options.get("format") in (None, "tables") and group_column is not False:
            # A folder that is read as usual keeps only those of its tables' columns that look like groups.
            with suppress(WorkbenchError):
                return ImageList(path, group_column=group_column)._listed()
        raise


def check_convertible(data: Dataset) -> None:
    """Ask before converting images that nothing labels, or record files that lie among class folders."""
    catalog = data._catalog
    is_unasked = isinstance(data, layouts.Detected) and data.format is None
    if (is_unasked and catalog.format == class_folders.UNLABELLED) or isinstance(data, image_files.ImageFiles):
        raise class_folders.no_classes(data.path)
    if ("guess", _RECORDS_BESIDE_IMAGES) in catalog.all_notes:
        raise WorkbenchError(
            f"{data.path} holds both record files and folders of images. Say which to convert: "
            "wb.ImageFolder(path) takes the images, and wb.open_records(path) the records.",
            advice='Or open the images with {format="folders"}.',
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


def _open_each(sources: Sequence[DatasetLike], group_column: GroupColumn, progress: Watcher) -> list[Dataset]:
    """Open the parts of a merged dataset. Those that lack `group_column` keep their own groups, unless all lack it."""
    parts = []
    errors = []
    for source in sources:
        try:
            parts.append(open_dataset(source, group_column=group_column, progress=progress))
        except WorkbenchError as error:
            errors.append(error)
            if group_column is None or len(errors) == len(sources):
                raise errors[0] from None
            parts.append(open_dataset(source, progress=progress))
    return parts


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
    signs = (manifest.is_converted, layouts.fits, image_list.fits, _holds_records, binary.fits)
    return image_files.fits(path) or not any(fits(path) for fits in signs)


def _holds_records(path: Path) -> bool:
    if not files.is_folder(path):
        return _is_record_file(path)
    names = (entry.name for entry in walk_sources(path) if entry.is_file)
    return any(_is_record_file(path / name) for name in names if not has_suffix(name, *_NOT_RECORDS))


def _is_record_file(path: Path) -> bool:
    """Accept also a file that is only named like records, since their reader can say what it is instead."""
    if not files.is_file(path) or is_image_file(path) or archives.fits(path):
        return False
    try:
        is_compressed(path)
        return files.stamp(path)[0] > 0
    except WorkbenchError as error:
        return discovery.is_named_like_records(path) or getattr(error, "is_damaged", False)
