"""`open_dataset`: tell from a path what kind of dataset it is."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from workbench._util import files
from workbench._util.progress import Watcher
from workbench.data.combined import Combined, sized_differently
from workbench.data.dataset import Dataset, snapshot, source_of
from workbench.errors import WorkbenchError, brief, warn
from workbench.sources import binary, folder, image_files, record_files, table
from workbench.tfrecord import manifest
from workbench.tfrecord.records import during_swap, open_records

DatasetLike = Dataset | files.PathLike | Sequence[Dataset | files.PathLike]


class Format(NamedTuple):
    open: Callable[..., Dataset]
    options: tuple[str, ...] = ()  # of `open`, that say how to read it
    takes_lists: bool = False


RECORDS = Format(open_records, ("image_key", "label_key", "shape", "dtype", "channels_first"), takes_lists=True)
FOLDER = Format(folder.ImageFolder)
TABLE = Format(table.ImageList, ("root", "path_column", "label_column", "split_column"))
BINARY = Format(binary.CifarBin, ("shape", "label_bytes", "label_index", "channels_first"), takes_lists=True)
IMAGES = Format(image_files.ImageFiles, takes_lists=True)

# The surest signs come first. The last two readers take whatever is left, to say what is wrong with it.
_SIGNS: list[tuple[Callable[[Path], bool], Format]] = [
    (manifest.is_converted, RECORDS),
    (table.fits, TABLE),
    (record_files.fits, RECORDS),
    (folder.fits, FOLDER),
    (binary.fits, BINARY),
    (image_files.fits, IMAGES),
    (Path.is_dir, FOLDER),
    (Path.exists, RECORDS),
]


def open_dataset(source: DatasetLike, *, progress: Watcher = None) -> Dataset:
    """Open class folders, a table of labels, .bin files, TFRecords, or images with no labels. Nothing is written.

    A list is merged, with classes matched by name. To say how something is read, use
    `ImageList`, `CifarBin` or `open_records` instead.
    """
    if isinstance(source, Dataset):
        return snapshot(source)
    if isinstance(source, str | os.PathLike):
        format = format_of(source)
        data = snapshot(open_as(format, source, progress))
        if format is RECORDS and format_to_convert(source) is FOLDER:
            source_of(data).guesses.append("The record files are read. wb.ImageFolder reads the images beside them.")
        return data
    given = as_list(source)
    if not any(isinstance(one, Dataset) or os.path.isdir(one) for one in given):
        formats = {format_of(one) for one in given}  # type: ignore[arg-type]
        if len(formats) == 1 and (format := formats.pop()).takes_lists:
            return snapshot(open_as(format, given, progress))
    parts = [open_dataset(one, progress=progress) for one in given]
    if len(parts) == 1:
        return parts[0]
    merged = Combined(parts)
    merged.split_by_names()
    if (note := sized_differently(merged.parts)) in merged.notes:
        warn(note)
    return Dataset(merged)


def format_of(path: files.PathLike) -> Format:
    found = files.existing_path(during_swap(path))
    return next(format for fits, format in _SIGNS if fits(found))


def format_to_convert(path: files.PathLike) -> Format:
    """Of class folders with record files among them, it is the images that are yet to be converted."""
    found = files.existing_path(during_swap(path))
    return FOLDER if not manifest.is_converted(found) and folder.fits(found) else format_of(found)


def open_as(format: Format, path: Any, progress: Watcher, **options: Any) -> Dataset:
    """Only records do slow work on opening."""
    return format.open(path, **options, progress=progress) if format is RECORDS else format.open(path, **options)


def as_list(source: DatasetLike) -> list[Dataset | files.PathLike]:
    given = list(source) if isinstance(source, list | tuple) else [source]
    if not given:
        raise WorkbenchError("The list of datasets is empty. Give a folder, a table, a .bin file, records or an image.")
    for one in given:
        if not isinstance(one, Dataset | str | os.PathLike):
            raise WorkbenchError(
                f"{brief(one)} is not a dataset. Give the path of a folder, a table, a .bin file, records or an image."
            )
    return given  # type: ignore[return-value]
