"""Tree: the files under a folder, in a bucket or in an archive, by their paths from its top."""

import io
import os
import stat
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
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


def has_suffix(name: str, *suffixes: str) -> bool:
    return name.lower().endswith(suffixes)


def has_image_suffix(name: str) -> bool:
    return name.lower().endswith(codec.SUFFIXES)


class Tree:
    """The files of a dataset, listed once. In a folder with no images, each archive counts as a subfolder.

    `only` names the files to take, where the rest of a folder does not belong to the dataset.
    """

    def __init__(self, path: Path, only: Sequence[str] | None = None) -> None:
        self.path = path
        self.images: list[str] = []
        self.others: list[str] = []  # the files that are not images
        self.ignored: list[Skipped] = []  # hidden and system files
        self.faults: list[Skipped] = []  # what cannot be listed or unpacked
        self.guesses: list[str] = []  # about the encodings of the texts that have been read
        self._root = path.absolute()
        self._members: dict[str, tuple[Archive, str]] = {}  # the files that lie inside other files
        self._stamps: dict[str, files.Stamp] = {}  # of the images on a disk, from when they were listed
        for entry in self._entries() if only is None else map(files.Entry, only):
            if entry.unreadable:
                self.faults.append(Skipped(files.printable(entry.name), entry.unreadable))
            elif entry.ignored:
                self.ignored.append(Skipped(files.printable(entry.name), entry.ignored))
            elif self._is_image(entry.name):
                self.images.append(entry.name)
            else:
                self.others.append(entry.name)

    def is_packed(self, name: str) -> bool:
        return name in self._members

    def file(self, name: str) -> Path | None:
        """Return a file's path, or None if it lies inside another file."""
        return None if name in self._members else self.path / name

    def ignored_with(self, others: list[str]) -> list[Skipped]:
        """Return the hidden files, and these files that are not images, each with why it is ignored."""
        return self.ignored + [Skipped(files.printable(name), "not an image") for name in others]

    def with_suffix(self, *suffixes: str) -> list[str]:
        return [name for name in self.others if name.lower().endswith(suffixes)]

    def add(self, name: str, archive: Archive, member: str) -> None:
        """Add an image that lies inside one of the files."""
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
        """Read a file, or its first `most` bytes. Raises CorruptImage, with the reason but not the name."""
        if name not in self._members:
            path = self._root / name if files.is_remote(self._root) else os.path.join(self._root, name)
            return read_file(path, most, self._stamps.get(name))
        archive, member = self._members[name]
        if most is None:
            _check_size(archive.sizes[member])
        return archive.read(member, most or MAX_FILE)

    def content(self, name: str) -> bytes:
        """Read a file that the dataset cannot do without."""
        try:
            return self.read(name)
        except CorruptImage as error:
            raise WorkbenchError(f"{self.path / name} cannot be used: {error}. Fix it, or split it up.") from error

    def text(self, name: str) -> str:
        return decoded(self.content(name), self.path / name, self.guesses)

    def start_of(self, name: str, most: int = 1 << 18) -> str:
        """Read enough of a file to tell what it is about. The result is empty unless it is text."""
        with suppress(WorkbenchError):
            data = self.read(name, most)
            if len(data) == most and b"\0" not in data:  # do not stop in the middle of a character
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

    def _entries(self) -> list[files.Entry]:
        if archives.fits(self.path):
            return self._archive_entries("", self._root)
        entries = list(walk_sources(self._root))
        if any(entry.is_file and has_image_suffix(entry.name) for entry in entries):
            return entries
        unpacked = []
        for entry in entries:
            if entry.is_file and archives.SUFFIX.search(entry.name):
                unpacked += self._archive_entries(archives.SUFFIX.sub("/", entry.name), self._root / entry.name)
            else:
                unpacked.append(entry)
        return unpacked

    def _archive_entries(self, prefix: str, path: Path) -> list[files.Entry]:
        archive = archives.open_archive(path)
        self.guesses += archive.guesses
        members = {prefix + member: (archive, member) for member in archive.sizes}
        self._members |= members
        faults = [files.Entry(prefix + member, unreadable=reason) for member, reason in archive.faults.items()]
        return files.entries_of(members) + faults

    def _is_image(self, name: str) -> bool:
        """Judge by content, unless the name promises an image: then any other content counts as a corrupt image."""
        if name not in self._members and not files.is_remote(self._root):
            if has_image_suffix(name) and self.remember(name):
                return True
            is_image = is_image_file(os.path.join(self._root, name))
            if is_image:
                self.remember(name)
            return is_image
        if has_image_suffix(name):
            return True
        with suppress(CorruptImage):
            return not has_suffix(name, *TEXT_SUFFIXES) and codec.is_image(self.read(name, 32))
        return False


def is_tree(path: Path) -> bool:
    return files.is_folder(path) or archives.fits(path)


def walk_sources(root: Path) -> Iterator[files.Entry]:
    """Walk a folder, but not the converted datasets inside it."""
    return files.walk(root, unless=manifest.NAME)


def is_image_file(path: Path | str) -> bool:
    if has_image_suffix(str(path)):
        return files.is_remote(path) or os.path.isfile(path) or not os.path.exists(path)  # a broken link, but no pipe
    with suppress(CorruptImage):
        if not has_suffix(str(path), *TEXT_SUFFIXES) and files.is_file(path):  # type: ignore[arg-type]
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


def check_unchanged(stamps: Mapping[Path, files.Stamp]) -> None:
    for path, stamp in stamps.items():
        if not files.is_file(path) or files.stamp(path) != stamp:
            raise files.stale(path)


def _check_size(size: int) -> None:
    if size > MAX_FILE:
        raise CorruptImage(f"its {files.byte_size(size)} are past the limit of {files.byte_size(MAX_FILE)}")
