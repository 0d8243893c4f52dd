"""`open_dataset`: tell from a path what kind of dataset it is."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from numpy.typing import NDArray

from workbench._util import files
from workbench._util.progress import Watcher
from workbench.data.combined import Combined
from workbench.data.dataset import Dataset
from workbench.data.group_finding import GroupColumn
from workbench.errors import WorkbenchError, brief
from workbench.formats import arrays, binary, folder, image_files, layouts, record_files
from workbench.formats.tables import image_list
from workbench.tfrecord import manifest
from workbench.tfrecord.records import during_swap, open_records

DatasetLike = Dataset | files.PathLike | Sequence[Any] | NDArray


class Format(NamedTuple):
    open: Callable[..., Dataset]
    options: tuple[str, ...] = ()  # of `open`, that say how to read it
    takes_lists: bool = False


RECORDS = Format(open_records, ("image_key", "label_key", "shape", "dtype", "channels_first"), takes_lists=True)
FOLDER = Format(layouts.Detected, ("format",))
TABLE = Format(image_list.ImageList, ("root", "path_column", "label_column", "split_column", "keep_columns"))
BINARY = Format(binary.CifarBin, ("shape", "label_bytes", "label_index", "channels_first"), takes_lists=True)
IMAGES = Format(image_files.ImageFiles, takes_lists=True)

# The surest signs come first. The last two readers take whatever is left, to say what is wrong with it.
_SIGNS: list[tuple[Callable[[Path], bool], Format]] = [
    (manifest.is_converted, RECORDS),
    (layouts.fits, FOLDER),
    (image_list.fits, TABLE),
    (record_files.fits, RECORDS),
    (folder.fits, FOLDER),
    (binary.fits, BINARY),
    (image_files.fits, IMAGES),
    (files.is_folder, FOLDER),
    (lambda path: True, RECORDS),
]


def open_dataset(
    source: DatasetLike, *, format: str | None = None, group_column: GroupColumn = None, progress: Watcher = None
) -> Dataset:
    """Open whatever holds images: a folder or archive of any known layout, a table, records, arrays, or one photo.

    Nothing is written. A list is merged, with classes matched by name. `ImageList`, `CifarBin` and `open_records`
    take more options.

    Args:
        format: Where a folder leaves a doubt, the error names it, and this settles it: "folders", "filenames",
            "tables", "coco", "voc", "yolo", "masks", "webdataset" or "unlabelled".
        group_column: What says which examples must share a split, such as one patient's. It is the name of a
            table's column or of a feature of records, "folder" for the folders inside the classes, or False for no
            groups. By default a column such as `patient_id` or folders such as `patient_001` are found.
    """
    if format is not None:
        return open_as(FOLDER, source, progress, format=format, group_column=group_column)._listed()
    if isinstance(source, Dataset):
        return source._listed() if group_column is None else _with_groups(source, group_column)
    if files.is_path(source):
        kind = format_of(source)
        data = open_as(kind, source, progress, group_column=group_column)._listed()
        if kind is RECORDS and format_to_convert(source) is FOLDER:
            data._catalog.guesses.append("The record files are read. wb.ImageFolder reads the images beside them.")
        return data
    if image_list.is_frame(source):
        return image_list.ImageList(source, group_column=group_column)._listed()
    given = as_list(source)
    if not any(isinstance(one, Dataset) or files.is_folder(files.any_path(one)) for one in given):
        formats = {format_of(one) for one in given}  # type: ignore[arg-type]
        if len(formats) == 1 and (kind := formats.pop()).takes_lists:
            return open_as(kind, given, progress, group_column=group_column)._listed()
    parts = _open_each(given, group_column, progress)
    if len(parts) == 1:
        return parts[0]
    merged = Combined(parts)
    merged.split_by_names()
    merged.check_sizes()
    merged.check_ranges()
    return Dataset(merged)


def format_of(path: files.PathLike) -> Format:
    found = files.existing_path(during_swap(path))
    return next(format for fits, format in _SIGNS if fits(found))


def format_to_convert(path: files.PathLike) -> Format:
    """Of class folders with record files among them, it is the images that are yet to be converted."""
    found = files.existing_path(during_swap(path))
    return FOLDER if not manifest.is_converted(found) and folder.fits(found) else format_of(found)


def suited(format: Format, options: Iterable[str]) -> Format:
    """A folder is read by its tables once something is said about their columns."""
    return TABLE if format is FOLDER and set(options) & set(TABLE.options) else format


def open_as(
    format: Format, path: Any, progress: Watcher, /, *, group_column: GroupColumn = None, **options: Any
) -> Dataset:
    """Open a path with the options of its format. Every format takes `group_column`."""
    if format is RECORDS:  # only records do slow work on opening
        return format.open(path, **options, group_column=group_column, progress=progress)
    if format is TABLE:
        return format.open(path, **options, group_column=group_column)
    data = format.open(path, **options)
    if group_column is None:
        return data
    try:
        return data._regrouped(group_column)
    except WorkbenchError as error:
        if format is not FOLDER or options.get("format") not in (None, "tables") or group_column is False:
            raise
        # A folder that is read as usual keeps only those of its tables' columns that look like groups.
        with suppress(WorkbenchError):
            return image_list.ImageList(path, group_column=group_column)._listed()
        raise error from None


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


def _with_groups(data: Dataset, group_column: GroupColumn) -> Dataset:
    source = data._catalog
    if isinstance(source, Combined):
        return open_dataset(source.taken_apart(data.indices), group_column=group_column)
    return data._regrouped(group_column)


def as_list(source: DatasetLike) -> list[Dataset | files.PathLike]:
    """Datasets and paths. What is in memory becomes a dataset."""
    if image_list.is_frame(source):
        return [image_list.ImageList(source)]
    if isinstance(source, tuple) and len(source) == 2 and _are_arrays(source[0]) and _are_labels(source[1]):
        return [arrays.Arrays(*source)]
    if _are_arrays(source):
        return [arrays.Arrays(source)]
    given = list(source) if isinstance(source, list | tuple) else [source]
    if not given:
        raise WorkbenchError("The list of datasets is empty. Give a folder, a table, a .bin file, records or an image.")
    for one in given:
        if not isinstance(one, Dataset) and not files.is_path(one):
            raise WorkbenchError(
                f"{brief(one)} is not a dataset. Give the path of a folder, a table, records or an image, or arrays."
            )
    return given  # type: ignore[return-value]


def _are_arrays(thing: Any) -> bool:
    is_list = isinstance(thing, list | tuple) and len(thing) > 0
    return arrays.is_image(thing[0]) if is_list else hasattr(thing, "__array__") or arrays.is_image(thing)


def _are_labels(thing: Any) -> bool:
    """A tuple may be images with their labels, or two images."""
    return len(getattr(thing, "shape", ())) in (1, 2) or (isinstance(thing, list) and not _are_arrays(thing))
