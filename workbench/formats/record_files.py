"""How to tell that a path holds TFRecord files. `workbench.tfrecord` reads them."""

from pathlib import Path

from workbench._util import files
from workbench.errors import WorkbenchError
from workbench.formats import archives
from workbench.formats.tree import TEXT_SUFFIXES, is_image_file, walk_sources
from workbench.image import codec
from workbench.tfrecord import compression, discovery

_OTHER_SUFFIXES = (*codec.SUFFIXES, *TEXT_SUFFIXES, ".npy", ".npz", ".parquet", ".xlsx", ".mat")


def fits(path: Path) -> bool:
    if not files.is_folder(path):
        return _holds_records(path)
    names = (entry.name for entry in walk_sources(path) if entry.is_file)
    return any(_holds_records(path / name) for name in names if not name.lower().endswith(_OTHER_SUFFIXES))


def _holds_records(path: Path) -> bool:
    """One that is only named so counts too: the reader of records can say what it is instead."""
    if not files.is_file(path) or is_image_file(path) or archives.fits(path):
        return False
    try:
        compression.is_compressed(path)
        return files.stamp(path)[0] > 0
    except WorkbenchError as error:
        return discovery.is_named_like_records(path) or getattr(error, "is_damaged", False)
