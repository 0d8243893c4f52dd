"""Images that are files: what folders and tables boil down to, and a few photos with no labels."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
import xxhash

from workbench._util import files
from workbench.data.class_map import NO_CLASS, ClassMap
from workbench.data.dataset import ListedDataset
from workbench.data.features import Features
from workbench.data.origin import Call
from workbench.data.schema import Schema
from workbench.data.source import Skipped, Source
from workbench.data.splits import UNSPLIT, split_number
from workbench.errors import CorruptImage, WorkbenchError, counted, listed
from workbench.image import codec
from workbench.image.stored import StoredImage
from workbench.tfrecord import manifest

MAX_FILE = 1 << 30  # bytes

_NOT_AN_IMAGE = "not an image"
_SCHEMA = Schema(image_key="image", label_key="label", filename_key="filename", holds_photos=True)


class Item(NamedTuple):
    path: str  # from the root
    class_name: str | None = None
    split: str | None = None


class Found(NamedTuple):
    """What lies under a folder."""

    images: list[str]  # from the folder, with forward slashes
    ignored: list[Skipped]
    unreadable: list[Skipped]


class FileSource(Source):
    def __init__(self, path: Path, call: Call, root: Path, items: Sequence[Item]) -> None:
        names = sorted({item.class_name for item in items if item.class_name is not None}, key=files.natural)
        super().__init__(path, call, _SCHEMA, ClassMap.of(names))
        self._root, self.paths = str(root.absolute()), [item.path for item in items]
        places: dict[str | None, int] = {name: place for place, name in enumerate(names)}
        self.class_indices = np.array([places.get(item.class_name, NO_CLASS) for item in items], np.int32)
        self.splits = np.array([split_number(item.split) for item in items], np.int8)
        if not self.splits.any():
            self.splits[:] = UNSPLIT  # `train` alone is not yet a split

    def image(self, index: int) -> StoredImage:
        return read_photo(os.path.join(self._root, self.paths[index]))

    def name(self, index: int) -> str:
        return files.printable(self.paths[index])

    def features(self, index: int) -> Features:
        features: Features = {"image": [self.image(index).content], "filename": [self.name(index).encode()]}
        if self.class_indices[index] != NO_CLASS:
            features["label"] = [int(self.class_indices[index])]
        return features

    def checksum(self) -> str:
        digest = xxhash.xxh3_128()
        for index in range(len(self)):
            with suppress(CorruptImage):
                digest.update(self.digest(index).encode())
        return digest.hexdigest()

    @cached_property
    def filenames(self) -> list[str | None]:  # type: ignore[override]
        return [self.name(index) for index in range(len(self))]

    @cached_property
    def channels(self) -> int:
        for index in range(len(self)):
            with suppress(CorruptImage):
                if self.image(index).shape[2] == 3:
                    return 3
        return 1


class ImageFiles(ListedDataset):
    """Image files, and all images under folders, with no labels."""

    def __init__(self, paths: files.PathLike | Iterable[files.PathLike]) -> None:
        self._paths = files.existing_paths(paths)
        given = [str(path) for path in self._paths]
        self._call = Call("open_dataset", given if len(given) > 1 else given[0], {})

    def _list(self) -> FileSource:
        found = {path: find_images(path) for path in self._paths if path.is_dir()}
        items = [
            Item(str(file))
            for path in self._paths
            for file in ([path / name for name in found[path].images] if path in found else [path])
        ]
        source = FileSource(self._paths[0], self._call, Path(), items)
        for folder, (_, ignored, unreadable) in found.items():
            source.ignored += ignored
            source.faults += [Skipped(str(folder / name), reason) for name, reason in unreadable]
        if others := [name for name, reason in source.ignored if reason == _NOT_AN_IMAGE]:
            source.guesses.append(
                f"The images have no labels. If {listed(others, 3)} holds them, give wb.ImageList that."
            )
        if not items:
            raise no_images(self._paths[0], source.ignored, source.faults)
        return source


def fits(path: Path) -> bool:
    return any(map(is_image_file, map(str, files.children(path) if path.is_dir() else [path])))


def read_photo(path: files.PathLike) -> StoredImage:
    try:
        if (size := os.path.getsize(path)) > MAX_FILE:
            raise CorruptImage(f"its {files.byte_size(size)} are past the limit of {files.byte_size(MAX_FILE)}")
        with open(path, "rb", buffering=0) as file:
            return StoredImage(file.read(), is_photo=True)
    except OSError as error:
        raise CorruptImage(f"it cannot be read ({error.strerror})") from error


def is_image_file(path: str) -> bool:
    """By content, unless the name promises an image: then anything else counts as a corrupt one."""
    if os.path.splitext(path)[1].lower() in codec.SUFFIXES:
        return os.path.isfile(path) or not os.path.exists(path)  # a broken link, but no pipe
    with suppress(OSError):
        if os.path.isfile(path):
            with open(path, "rb") as file:
                return codec.is_image(file.read(32))
    return False


def walk_sources(root: Path) -> Iterator[files.Entry]:
    """An earlier output is no part of the source."""
    return files.walk(root, lambda folder: not manifest.is_converted(folder))


def find_images(root: Path) -> Found:
    found = Found([], [], [])
    for entry in walk_sources(root):
        if entry.unreadable:
            found.unreadable.append(Skipped(files.printable(entry.name), entry.unreadable))
        elif entry.is_file and is_image_file(entry.path):
            found.images.append(entry.name)
        else:
            found.ignored.append(Skipped(files.printable(entry.name), entry.ignored or _NOT_AN_IMAGE))
    return found


def no_images(folder: Path, ignored: list[Skipped], unreadable: list[Skipped]) -> WorkbenchError:
    if unreadable:
        name, reason = unreadable[0]
        return WorkbenchError(f"No images were found in {folder}, as {name}: {reason}. Check its permissions.")
    return WorkbenchError(
        f"There are no images in {folder} ({counted(len(ignored), 'other file')}). "
        "Put them in one folder for each class, such as roses/1.jpg."
    )
