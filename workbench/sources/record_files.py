"""How to tell that a path holds TFRecord files. `workbench.tfrecord` reads them."""

import os
from pathlib import Path

from workbench.errors import WorkbenchError
from workbench.sources.image_files import is_image_file, walk_sources
from workbench.tfrecord import compression, discovery


def fits(path: Path) -> bool:
    paths = (Path(entry.path) for entry in walk_sources(path) if entry.is_file) if path.is_dir() else [path]
    return any(_holds_records(one) for one in paths if os.path.isfile(one) and not is_image_file(str(one)))


def _holds_records(path: Path) -> bool:
    """One that is only named so counts too: the reader of records can say what it is instead."""
    try:
        compression.is_compressed(path)
        return os.path.getsize(path) > 0
    except WorkbenchError as error:
        return discovery.is_named_like_records(path) or getattr(error, "is_damaged", False)
