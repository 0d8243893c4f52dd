"""What every source boils down to: numbered items, each with a class and perhaps a split."""

import os
from abc import ABC, abstractmethod
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate
from typing import Protocol, Self

import numpy as np
from numpy.typing import NDArray

from workbench import files, markup, pictures
from workbench.errors import BadPicture, WorkbenchError, counted, listed
from workbench.pictures import Picture, Pixels
from workbench.records.manifest import Skipped
from workbench.records.naming import SPLITS

UNSPLIT = -1
MAX_FILE = 1 << 30  # bytes


class Reader(Protocol):
    """Fetches items by position, in any thread or process."""

    def name(self, position: int) -> str: ...

    def read(self, position: int) -> tuple[Picture, bool]:
        """The image, and whether its EXIF orientation has yet to be applied. May raise BadPicture."""
        ...


@dataclass(frozen=True)
class Listing:
    reader: Reader
    class_names: list[str]
    classes: NDArray[np.int32]  # for each item, its place in class_names
    splits: NDArray[np.int8]  # for each item, its place in SPLITS, or UNSPLIT
    ignored: list[Skipped] = field(default_factory=list)
    bad: list[Skipped] = field(default_factory=list)  # known to be bad before any image is read
    notes: list[str] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.classes)

    @property
    def class_counts(self) -> dict[str, int]:
        counts = np.bincount(self.classes[self.classes >= 0], minlength=len(self.class_names))
        return dict(zip(self.class_names, counts.tolist(), strict=True))

    def renumbered(self, class_names: list[str]) -> Self:
        place = {name: number for number, name in enumerate(class_names)}
        if missing := [name for name, count in self.class_counts.items() if count and name not in place]:
            raise WorkbenchError(
                f"class_names lacks {listed(missing)}, which the source has. Add them, or leave class_names out."
            )
        numbers = np.array([*(place.get(name, -1) for name in self.class_names), -1], np.int32)
        return replace(self, class_names=class_names, classes=numbers[self.classes])

    def sample(self, count: int) -> list[int]:
        """Positions spread over the items."""
        return np.unique(np.linspace(0, len(self) - 1, min(count, len(self))).astype(int)).tolist()

    def tiles(self, positions: Sequence[int], side: int) -> list[tuple[Pixels, str]]:
        tiles = []
        for position in positions:
            try:
                picture, upright = self.reader.read(position)
                name = self.class_names[self.classes[position]] if self.classes[position] >= 0 else ""
                tiles.append((pictures.thumbnail(picture, side, upright=upright), name))
            except BadPicture:
                continue  # a survey names it
        return tiles


class Source(ABC):
    """Labelled images that `convert` can take."""

    @abstractmethod
    def _list(self) -> Listing: ...

    @property
    def class_names(self) -> list[str]:
        return self._list().class_names

    def __len__(self) -> int:
        return len(self._list())

    def _repr_html_(self) -> str:
        listing = self._list()
        title = f"{self!r}: {counted(len(listing), 'image')}, {counted(len(listing.class_names), 'class')}"
        return (
            markup.paragraph(title, bold=True)
            + "".join(markup.notice(note, "info") for note in listing.notes)
            + markup.bars(listing.class_counts)
            + markup.tiles(listing.tiles(listing.sample(8), 112))
        )


@dataclass(frozen=True)
class FileReader:
    root: str
    paths: list[str]  # from the root, with forward slashes

    def name(self, position: int) -> str:
        return files.printable(self.paths[position])

    def read(self, position: int) -> tuple[Picture, bool]:
        return read_file(os.path.join(self.root, self.paths[position])), True


def read_file(path: files.PathLike) -> bytes:
    try:
        if (size := os.path.getsize(path)) > MAX_FILE:
            raise BadPicture(f"its {files.byte_size(size)} are past the limit of {files.byte_size(MAX_FILE)}")
        with open(path, "rb", buffering=0) as file:
            return file.read()
    except OSError as error:
        raise BadPicture(f"it cannot be read ({error.strerror})") from error


def is_picture_file(path: str) -> bool:
    """By content, unless the name promises an image: then anything else counts as a bad one."""
    if os.path.splitext(path)[1].lower() in pictures.SUFFIXES:
        return os.path.isfile(path) or not os.path.exists(path)  # a broken link, but no pipe
    try:
        if not os.path.isfile(path):
            return False
        with open(path, "rb") as file:
            return pictures.is_picture(file.read(32))
    except OSError:
        return False


def list_files(
    root: str,
    items: Sequence[tuple[str, str, str | None]],
    ignored: list[Skipped],
    bad: list[Skipped],
    notes: list[str],
) -> Listing:
    """A listing of (path, class name, split) items."""
    class_names = sorted({name for _, name, _ in items}, key=files.natural)
    place = {name: number for number, name in enumerate(class_names)}
    splits = np.array([SPLITS.index(split) if split else UNSPLIT for _, _, split in items], np.int8)
    if not splits.any():
        splits[:] = UNSPLIT  # `train` alone is not yet a split
    classes = np.array([place[name] for _, name, _ in items], np.int32)
    return Listing(FileReader(root, [path for path, _, _ in items]), class_names, classes, splits, ignored, bad, notes)


@dataclass(frozen=True)
class _Chain:
    readers: list[Reader]
    starts: list[int]

    def name(self, position: int) -> str:
        number = bisect_right(self.starts, position) - 1
        return self.readers[number].name(position - self.starts[number])

    def read(self, position: int) -> tuple[Picture, bool]:
        number = bisect_right(self.starts, position) - 1
        return self.readers[number].read(position - self.starts[number])


def merged(parts: Sequence[Listing]) -> Listing:
    """Classes are matched by name. The first part's keep their numbers."""
    if len(parts) == 1:
        return parts[0]
    class_names = list(dict.fromkeys(name for part in parts for name in part.class_names))
    return Listing(
        _Chain([part.reader for part in parts], [0, *accumulate(map(len, parts))]),
        class_names,
        np.concatenate([part.renumbered(class_names).classes for part in parts]),
        np.concatenate([part.splits for part in parts]),
        [entry for part in parts for entry in part.ignored],
        [entry for part in parts for entry in part.bad],
        [note for part in parts for note in part.notes],
    )
