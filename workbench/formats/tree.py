"""Tree: the files under a folder, in a bucket or in an archive, by their names from the top."""

import io
import os
import stat
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import BinaryIO

from workbench._util import files
from workbench._util.text import decoded
from workbench.data.catalog import Skipped
from workbench.errors import CorruptImage, WorkbenchError, counted
from workbench.formats import archives
from workbench.formats.archives import Archive
from workbench.image import codec
from workbench.tfrecord import manifest

MAX_FILE = 1 << 30  # bytes, of an image or a file of annotations
TEXT_SUFFIXES = (".csv", ".tsv", ".txt", ".lst", ".json", ".jsonl", ".xml", ".yaml", ".yml", ".cls", ".names")


class Tree:
    """It is listed on first use. The archives in a folder that has no images of its own count as its subfolders.

    `only` names the files to take, where the rest of a folder is none of the dataset's business.
    """

    def __init__(self, path: Path, only: Sequence[str] | None = None) -> None:
        self.path, self._root, self._only = path, path.absolute(), only
        self._members: dict[str, tuple[Archive, str]] = {}
        self.guesses: list[str] = []  # at the encodings of the texts that have been read
        self._stamps: dict[str, files.Stamp] = {}  # of the images on a disk, from when they were listed

    @property
    def images(self) -> list[str]:
        return self._sorted[0]

    @property
    def others(self) -> list[str]:
        return self._sorted[1]

    @property
    def ignored(self) -> list[Skipped]:
        return self._sorted[2]

    @property
    def faults(self) -> list[Skipped]:
        return self._sorted[3]

    def is_packed(self, name: str) -> bool:
        return name in self._members

    def with_suffix(self, *suffixes: str) -> list[str]:
        return [name for name in self.others if name.lower().endswith(suffixes)]

    def add(self, name: str, archive: Archive, member: str) -> None:
        """Take in an image that lies inside one of the files."""
        self._members[name] = archive, member
        self.images.append(name)

    def remember(self, name: str) -> bool:
        """Note a local file's size and time, so that `read` can tell if it changes. False if it is no regular file."""
        try:
            status = os.stat(os.path.join(self._root, name))
        except (OSError, ValueError):
            return False
        if not stat.S_ISREG(status.st_mode):
            return False
        self._stamps.setdefault(name, (status.st_size, status.st_mtime_ns))
        return True

    def read(self, name: str, most: int | None = None) -> bytes:
        """A whole file, or its first `most` bytes. CorruptImage gives the bare reason why not."""
        if name not in self._members:
            path = self._root / name if files.is_remote(self._root) else os.path.join(self._root, name)
            return read_file(path, most, self._stamps.get(name))
        archive, member = self._members[name]
        if most is None:
            _check_size(archive.sizes[member])
        return archive.read(member, most or MAX_FILE)

    def content(self, name: str) -> bytes:
        """As `read`, for a file that the dataset cannot do without."""
        try:
            return self.read(name)
        except CorruptImage as error:
            raise WorkbenchError(f"{self.path / name} cannot be used: {error}. Fix it, or split it up.") from error

    def text(self, name: str) -> str:
        return decoded(self.content(name), self.path / name, self.guesses)

    def start_of(self, name: str, most: int = 1 << 18) -> str:
        """Enough of a file to tell what it is about. Empty unless it is text."""
        with suppress(WorkbenchError):
            data = self.read(name, most)
            if len(data) == most and b"\0" not in data:  # not in the middle of a character
                data = data.rstrip(bytes(range(128, 256)))
            return decoded(data, name)
        return ""

    def open(self, name: str) -> BinaryIO:
        return io.BytesIO(self.content(name)) if name in self._members else files.reader(self._root / name, ahead=False)

    def no_images(self) -> WorkbenchError:
        if self.faults:
            name, reason = self.faults[0]
            return WorkbenchError(f"No images were found in {self.path}, as {name}: {reason}. Check that first.")
        return WorkbenchError(
            f"There are no images in {self.path} ({counted(len(self.others) + len(self.ignored), 'other file')}). "
            "Put them in one folder for each class, such as roses/1.jpg."
        )

    @cached_property
    def _sorted(self) -> tuple[list[str], list[str], list[Skipped], list[Skipped]]:
        images, others, ignored, faults = list[str](), list[str](), list[Skipped](), list[Skipped]()
        for entry in self._entries():
            if entry.is_file:
                (images if self._is_image(entry.name) else others).append(entry.name)
            else:
                reason = entry.unreadable or entry.ignored
                (faults if entry.unreadable else ignored).append(Skipped(files.printable(entry.name), reason))
        return images, others, ignored, faults

    def _entries(self) -> list[files.Entry]:
        if self._only is not None:
            return [files.Entry(name) for name in self._only]
        if archives.fits(self.path):
            return self._unpacked("", self._root)
        entries = list(walk_sources(self._root))
        if any(entry.is_file and entry.name.lower().endswith(codec.SUFFIXES) for entry in entries):
            return entries
        found = []
        for entry in entries:
            folder = archives.SUFFIX.sub("/", entry.name) if entry.is_file else entry.name
            found += [entry] if folder == entry.name else self._unpacked(folder, self._root / entry.name)
        return found

    def _unpacked(self, prefix: str, path: Path) -> list[files.Entry]:
        archive = archives.open_archive(path)
        self.guesses += archive.guesses
        self._members |= {prefix + member: (archive, member) for member in archive.sizes}
        faults = [files.Entry(prefix + member, unreadable=reason) for member, reason in archive.faults.items()]
        return files.entries_of(prefix + member for member in archive.sizes) + faults

    def _is_image(self, name: str) -> bool:
        """By content, unless the name promises an image: then anything else counts as a corrupt one."""
        if name not in self._members and not files.is_remote(self._root):
            if name.lower().endswith(codec.SUFFIXES) and self.remember(name):
                return True
            is_image = is_image_file(os.path.join(self._root, name))
            if is_image:
                self.remember(name)
            return is_image
        if name.lower().endswith((*codec.SUFFIXES, *TEXT_SUFFIXES)):
            return name.lower().endswith(codec.SUFFIXES)
        with suppress(CorruptImage):
            return codec.is_image(self.read(name, 32))
        return False


def walk_sources(root: Path) -> Iterator[files.Entry]:
    """An earlier output is no part of the source."""
    return files.walk(root, unless=manifest.NAME)


def is_image_file(path: Path | str) -> bool:
    if str(path).lower().endswith(codec.SUFFIXES):
        return files.is_remote(path) or os.path.isfile(path) or not os.path.exists(path)  # a broken link, but no pipe
    with suppress(CorruptImage):
        if not str(path).lower().endswith(TEXT_SUFFIXES) and files.is_file(path):  # type: ignore[arg-type]
            return codec.is_image(read_file(path, 32))
    return False


def read_file(path: Path | str, most: int | None = None, stamp: files.Stamp | None = None) -> bytes:
    """Read a file, which must still have the `stamp` that it was listed with.

    A lost connection or a stale dataset is not the file's fault, so it stops the job whatever `skip_bad` says.
    """
    if files.is_remote(path):
        with files.explained(f"read {path}"), suppress(FileNotFoundError), files.reader(path, ahead=False) as file:  # type: ignore[arg-type]
            if most is None:
                _check_size(getattr(file, "size", None) or 0)
            return file.read(most or -1)
        raise CorruptImage("it is gone")
    try:
        current = files.stamp(path)
        if stamp not in (None, current):
            raise files.stale(Path(path))
        if most is None:
            _check_size(current[0])
        with open(path, "rb", buffering=0) as file:
            return file.read(most or -1)
    except OSError as error:
        if stamp is not None and isinstance(error, FileNotFoundError):
            raise files.stale(Path(path)) from error
        raise CorruptImage(f"it cannot be read ({error.strerror})") from error


def _check_size(size: int) -> None:
    if size > MAX_FILE:
        raise CorruptImage(f"its {files.byte_size(size)} are past the limit of {files.byte_size(MAX_FILE)}")
