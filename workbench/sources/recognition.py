"""Tell from a path what kind of source it is."""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from workbench import files
from workbench.errors import WorkbenchError
from workbench.progress import Watcher
from workbench.records import containers, manifest
from workbench.records.opening import open_records
from workbench.records.reader import Records
from workbench.sources import tables
from workbench.sources.binaries import CifarBin
from workbench.sources.folders import ImageFolder
from workbench.sources.listing import Source, is_picture_file
from workbench.sources.tables import ImageList

OneSource = Source | Records | files.PathLike
SourceLike = OneSource | Sequence[OneSource]


def as_sources(source: SourceLike, progress: Watcher) -> list[Source | Records]:
    given = list(source) if isinstance(source, list | tuple) else [source]
    if not given:
        raise WorkbenchError("The list of sources is empty. Give a folder, a table, a .bin file or records.")
    return [one if isinstance(one, Source | Records) else source_at(one, progress) for one in given]  # type: ignore[arg-type]


def source_at(path: files.PathLike, progress: Watcher) -> Source | Records:
    kind = kind_of(files.existing_path(path))
    return open_records(path, progress=progress) if kind is Records else kind(path)


def kind_of(path: Path) -> type:
    """ImageFolder, ImageList, CifarBin or Records."""
    if path.is_file():
        if path.suffix.lower() in tables.SUFFIXES:
            return ImageList
        return CifarBin if path.suffix.lower() == ".bin" and not _holds_records(path) else Records
    if (path / manifest.NAME).is_file():
        return Records
    kind: type = ImageFolder
    for parent, folders, names in os.walk(path):
        folders[:] = [f for f in folders if not files.is_litter(f) and not Path(parent, f, manifest.NAME).exists()]
        for file in (Path(parent, name) for name in names if not files.is_litter(name)):
            if parent != str(path) and is_picture_file(str(file)):
                return ImageFolder
            if kind is ImageFolder and file.is_file():
                kind = Records if _holds_records(file) else CifarBin if file.suffix.lower() == ".bin" else kind
    return kind


def _holds_records(path: Path) -> bool:
    with suppress(containers.NotRecords, OSError):
        containers.compression_of(path)
        return path.stat().st_size > 0
    return False
