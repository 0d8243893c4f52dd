"""Tree: the files under a folder, in a bucket or in an archive, by their paths from its top."""

import fnmatch
import io
import os
import re
import stat
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO, Self

from workbench._util import files
from workbench._util.text import decoded
from workbench.data.catalog import Skipped
from workbench.errors import CorruptImage, WorkbenchError, counted
from workbench.formats import archives
from workbench.formats.archives import Archive
from workbench.formats.names import is_companion
from workbench.image import codec
from workbench.tfrecord import manifest

MAX_FILE = 1 << 30  # bytes, of an image or a file of annotations
UNWANTED = "ignore= names it"
STRAY = "the dataset is in the other files of its folder"
_HEAD_BYTES = 1 << 18  # bytes that are read to tell what a file is about
_MOST_STRAYS = 5
TEXT_SUFFIXES = (".csv", ".tsv", ".txt", ".lst", ".json", ".jsonl", ".xml", ".yaml", ".yml", ".cls", ".names")


def has_suffix(name: str, *suffixes: str) -> bool:
    return name.lower().endswith(suffixes)


def has_image_suffix(name: str) -> bool:
    return name.lower().endswith(codec.SUFFIXES)


def are_strays(images: Sequence[str]) -> bool:
    """Tell whether images are too few to be the dataset, as a preview is beside archives, arrays or records."""
    return len(images) <= _MOST_STRAYS and len({path.rpartition("/")[0] for path in images} - {""}) <= 1


def matcher(patterns: Sequence[str]) -> Callable[[str], bool]:
    """Return a test for the paths that are among these files, folders and globs, or lie under one of them."""
    if not patterns:
        return lambda path: False
    literals = set(patterns)
    globs = [fnmatch.translate(pattern) for pattern in patterns if "*" in pattern or "?" in pattern]
    wildcards = re.compile("|".join(globs) or "(?!)")  # (?!) matches nothing

    def matches(path: str) -> bool:
        return bool(path) and bool(path in literals or wildcards.match(path) or matches(path.rpartition("/")[0]))

    return matches


class Tree:
    """The files of a dataset, listed once. In a folder with hardly any images, each archive counts as a subfolder.

    `only` has the files to take, where the rest of a folder does not belong to the dataset. `ignore` has the files,
    folders and globs to leave out.
    """

    def __init__(self, path: Path, only: Iterable[files.Entry] | None = None, ignore: Sequence[str] = ()) -> None:
        self.path = path
        self.title = str(path)  # what a question calls it
        self.images: list[str] = []
        self.others: list[str] = []  # the files that are not images
        self.unwanted_images: set[str] = set()  # those that `ignore` or a glob leaves out
        self.ignored: list[Skipped] = []
        self.faults: list[Skipped] = []  # what cannot be listed or unpacked
        self.guesses: list[str] = []  # about the encodings of the texts that have been read
        self._root = path.absolute()
        self._root_text = str(self._root)  # which is much quicker to join
        self._members: dict[str, tuple[Archive, str]] = {}  # the files that are inside other files
        self._links: dict[str, Path] = {}  # the files that are not under its path
        self._stamps: dict[str, files.Stamp] = {}  # of the images on a disk, from when they were listed
        is_unwanted = matcher(ignore)
        for entry in self._entries(is_unwanted) if only is None else only:
            if entry.ignored:
                self.ignored.append(Skipped(files.printable(entry.name), entry.ignored))
            elif is_unwanted(entry.name):
                self.leave_out(entry.name, UNWANTED)
            elif entry.unreadable:
                self.faults.append(Skipped(files.printable(entry.name), entry.unreadable))
            elif self._is_image(entry.name):
                self.images.append(entry.name)
            else:
                self.others.append(entry.name)

    @classmethod
    def of_file(cls, path: Path) -> Self:
        return cls(path.parent, [files.Entry(path.name)])

    def is_packed(self, name: str) -> bool:
        return name in self._members

    def file(self, name: str) -> Path | None:
        """Return a file's path, or None if it is inside another file."""
        if name in self._links:
            return files.any_path(name)
        return None if name in self._members else self.path / name

    def ignored_with(self, names: list[str], reason: str = "it is not an image") -> list[Skipped]:
        return self.ignored + [Skipped(files.printable(name), reason) for name in names]

    def leave_out(self, name: str, reason: str) -> None:
        """List a file that the user does not want."""
        self.ignored.append(Skipped(files.printable(name), reason))
        if has_image_suffix(name):
            self.unwanted_images.add(name)

    def keep_images(self, is_wanted: Callable[[str], bool], reason: str) -> None:
        """Leave out all images but the wanted ones."""
        wanted = []
        for name in self.images:
            if is_wanted(name):
                wanted.append(name)
            else:
                self.leave_out(name, reason)
        self.images = wanted

    def add(self, name: str, archive: Archive, member: str) -> None:
        """Add an image that is inside one of the files."""
        self._members[name] = archive, member
        self.images.append(name)

    def link(self, name: str, path: Path) -> None:
        """Let a name stand for a file that is elsewhere."""
        self._links[name] = path.absolute()
        if not files.is_remote(path):
            self.remember(name)

    def remember(self, name: str) -> bool:
        """Note a local file's size and time, so that `read` can tell if it changes. False if it is no regular file."""
        try:
            status = os.stat(self._absolute(name))
        except (OSError, ValueError):
            return False
        if not stat.S_ISREG(status.st_mode):
            return False
        self._stamps.setdefault(name, (status.st_size, status.st_mtime_ns))
        return True

    def read(self, name: str, most: int | None = None) -> bytes:
        """Read a file, or its first `most` bytes. Raises CorruptImage, with the reason but not the name."""
        if name not in self._members:
            return read_file(self._absolute(name), most, self._stamps.get(name))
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

    def head(self, name: str, most: int = _HEAD_BYTES) -> bytes:
        """Read the first bytes of a file, or none if it cannot be read."""
        with suppress(CorruptImage):
            # A local file must be a regular one, since reading a pipe would block.
            if self.is_packed(name) or files.is_remote(self._root) or os.path.isfile(self._absolute(name)):
                return self.read(name, most)
        return b""

    def start_of(self, name: str, most: int = _HEAD_BYTES) -> str:
        """Read enough of a file to tell what it is about. The result is empty unless it is text."""
        data = self.head(name, most)
        if len(data) == most and b"\0" not in data:  # do not stop in the middle of a character
            data = data.rstrip(bytes(range(128, 256)))
        with suppress(WorkbenchError):
            return decoded(data, name)
        return ""

    def open(self, name: str) -> BinaryIO:
        if name in self._members:
            return io.BytesIO(self.content(name))
        return files.reader(self._absolute(name), buffered=False)

    def no_images(self, cause: str = "") -> WorkbenchError:
        if self.faults:
            name, reason = self.faults[0]
            return WorkbenchError(f"No images were found in {self.path}. First check {name}: {reason}.")
        return WorkbenchError(
            f"There are no images in {self.path} ({counted(len(self.others) + len(self.ignored), 'other file')}). "
            + (cause or "Put them in one folder for each class, such as roses/1.jpg.")
        )

    def _absolute(self, name: str) -> Any:
        if name in self._links:
            return self._links[name]
        return self._root / name if files.is_remote(self._root) else os.path.join(self._root_text, name)

    def _entries(self, is_unwanted: Callable[[str], bool]) -> list[files.Entry]:
        if archives.fits(self.path):
            return self._archive_entries("", self._root)
        entries = list(files.walk(self._root, unless=manifest.NAME))
        loose = [name for name in _image_names(entries) if not is_unwanted(name)]
        if not are_strays(loose):
            return entries
        unpacked = []
        for entry in entries:
            if entry.is_file and archives.SUFFIX.search(entry.name) and not is_unwanted(entry.name):
                unpacked += self._archive_entries(archives.SUFFIX.sub("/", entry.name), self._root / entry.name)
            else:
                unpacked.append(entry._replace(ignored=STRAY) if entry.name in loose else entry)
        # If the archives hold no more images than lie beside them, the loose images are the dataset after all.
        if loose and sum(map(self.is_packed, _image_names(unpacked))) <= len(loose):
            self._members = {}
            return entries
        return unpacked

    def _archive_entries(self, prefix: str, path: Path) -> list[files.Entry]:
        archive = archives.open_archive(path)
        self.guesses += archive.guesses
        members = {prefix + member: (archive, member) for member in archive.sizes}
        self._members |= members
        faults = [files.Entry(prefix + member, unreadable=reason) for member, reason in archive.faults.items()]
        return files.entries_of(members) + faults

    def _is_image(self, name: str) -> bool:
        """Tell an image by its suffix or its content. With an image's suffix, any other content is a corrupt image."""
        if not has_image_suffix(name) and (_is_never_image(name) or not codec.is_image(self.head(name, 32))):
            return False
        if name in self._members or files.is_remote(self._root):
            return True
        return self.remember(name) or is_image_file(self._absolute(name))


def _image_names(entries: list[files.Entry]) -> list[str]:
    return [entry.name for entry in entries if entry.is_file and has_image_suffix(entry.name)]


def _is_never_image(name: str) -> bool:
    """Tell by the name alone. The content could mislead, since a camera's raw file begins as a TIFF does."""
    return has_suffix(name, *TEXT_SUFFIXES) or is_companion(name)


def is_tree(path: Path) -> bool:
    return files.is_folder(path) or archives.fits(path)


def is_image_file(path: Path | str) -> bool:
    if has_image_suffix(str(path)):
        # A broken link counts, so that it is reported. A pipe does not.
        return files.is_remote(path) or os.path.isfile(path) or not os.path.exists(path)
    with suppress(CorruptImage):
        if not _is_never_image(os.path.basename(str(path))) and files.is_file(path):  # type: ignore[arg-type]
            return codec.is_image(read_file(path, 32))
    return False


def read_file(path: Path | str, most: int | None = None, stamp: files.Stamp | None = None) -> bytes:
    """Read a file, which must still have the `stamp` that it was listed with.

    A lost connection or a stale dataset is not the file's fault, so it stops the job whatever `skip_bad` says.
    """
    if files.is_remote(path):
        with files.explained(f"read {path}"), suppress(FileNotFoundError), files.reader(path, buffered=False) as file:  # type: ignore[arg-type]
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
        raise CorruptImage(f"its {files.byte_size(size)} are over the limit of {files.byte_size(MAX_FILE)}")
