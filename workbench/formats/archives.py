"""Zip and tar files, read in place. Nothing is ever written under a member's name, so no name can escape."""

import bz2
import gzip
import lzma
import os
import re
import tarfile
import threading
import zipfile
import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO

from workbench._util import cache, files
from workbench._util.text import decoded
from workbench.errors import CorruptImage, WorkbenchError

MAX_MEMBERS = 5_000_000
MAX_GROWTH = 200  # an archive may unpack to this many times its size. Images hardly compress, so that is ample
_FREE_GROWTH = 64 << 20  # bytes that any archive may unpack to, however small it is
_UTF8_FLAG = 1 << 11  # of a zip's member
_FIRST_MEMBERS = 100  # how many members of a tar are listed to tell what it holds

SUFFIX = re.compile(r"\.(zip|tar|tgz|tbz2?|txz|tar\.(gz|bz2|xz))$", re.IGNORECASE)
_DECOMPRESSORS: dict[bytes, Callable[..., Any]] = {b"\x1f\x8b": gzip.open, b"BZh": bz2.open, b"\xfd7zXZ": lzma.open}
_CORRUPTION_ERRORS = (
    zipfile.BadZipFile,
    tarfile.TarError,
    zlib.error,
    lzma.LZMAError,
    gzip.BadGzipFile,
    EOFError,
    NotImplementedError,
    UnicodeDecodeError,
)
_LOCK = threading.Lock()


class Archive(ABC):
    """A file that holds files. Threads and processes can share it."""

    def __init__(self, path: Path) -> None:
        self.path = path.absolute()
        self.sizes: dict[str, int] = {}  # of its members, by name
        self.faults: dict[str, str] = {}  # the members that cannot be used, with the reason
        self.guesses: list[str] = []  # about the encoding of their names
        self._locations: dict[str, Any] = {}  # what `read` needs to find each member
        with files.explained(f"read {path}"):
            self.stamp = files.stamp(path)

    @abstractmethod
    def read(self, member: str, most: int) -> bytes:
        """Read up to `most` bytes of a member."""

    def _index(self, members: list[tuple[str, int, Any]]) -> None:
        """Record each member's name, size and location. A member with an unsafe name becomes a fault."""
        if len(members) > MAX_MEMBERS:
            raise WorkbenchError(f"{self.path} has over {MAX_MEMBERS:,} files, the limit for an archive. Unpack it.")
        self._check_growth(sum(size for _, size, _ in members))
        for stored_name, size, location in members:
            parts = [part for part in re.split(r"[\\/]", stored_name) if part not in ("", ".")]
            name = "/".join(parts)
            if ".." in parts:
                self.faults[stored_name] = "its path leads out of the archive"
            elif name in self.sizes:
                self.faults[stored_name] = "the archive has two files of this name"
            else:
                self.sizes[name] = size
                self._locations[name] = location

    def _check_growth(self, size: int) -> None:
        if size > _FREE_GROWTH + MAX_GROWTH * self.stamp[0]:
            raise WorkbenchError(
                f"{self.path} unpacks to over {MAX_GROWTH} times its size, the limit for an archive. "
                "If you trust it, unpack it yourself."
            )

    @contextmanager
    def _explaining_errors(self) -> Iterator[None]:
        with files.explained(f"read {self.path}"):
            try:
                yield
            except _CORRUPTION_ERRORS as error:
                raise WorkbenchError(
                    f"{self.path} is cut short, or is not an archive ({error!s:.200}). Copy or download it again."
                ) from error


class Zip(Archive):
    def __init__(self, path: Path) -> None:
        self._opened: dict[int, zipfile.ZipFile] = {}  # by process, since a fork would share the file's position
        super().__init__(path)
        with self._explaining_errors():
            members = [info for info in self._zip().infolist() if not info.filename.endswith(("/", "\\"))]
        if any(info.flag_bits & 1 for info in members):
            raise WorkbenchError(f"{self.path} has a password. Unpack it first.")
        names = self._decoded_names(members)
        self._index([(names.get(info, info.filename), info.file_size, info) for info in members])

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_opened": {}}

    def __del__(self) -> None:
        for opened in self._opened.values():
            opened.fp.close()  # type: ignore[union-attr]

    def read(self, member: str, most: int) -> bytes:
        try:
            # zipfile counts its open members without a lock.
            with files.explained(f"read {self.path}"), _LOCK, self._zip().open(self._locations[member]) as file:
                return file.read(min(most, self.sizes[member] + 1))
        except _CORRUPTION_ERRORS as error:
            if files.stamp(self.path) != self.stamp:
                raise files.stale(self.path) from error
            raise CorruptImage(f"it cannot be unpacked ({error})") from error

    def _decoded_names(self, members: list[zipfile.ZipInfo]) -> dict[zipfile.ZipInfo, str]:
        """Decode the names that are not marked as UTF-8. zipfile takes them for cp437, which they rarely are."""
        unmarked = list(filter(_has_unknown_encoding, members))
        stored = "\n".join(info.orig_filename for info in unmarked).encode("cp437")
        if stored.isascii():
            return {}
        names = decoded(stored, f"{self.path}'s list of files", self.guesses, is_from_dos=True).split("\n")
        return dict(zip(unmarked, names, strict=True))

    def _zip(self) -> zipfile.ZipFile:
        process = os.getpid()
        if process not in self._opened:
            self._opened[process] = zipfile.ZipFile(files.reader(self.path, buffered=False))
        return self._opened[process]


class Tar(Archive):
    """A compressed tar has no random access, so it is read from a plain copy in the cache."""

    _copy: Path | None = None

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        with self._explaining_errors():
            with files.reader(path, buffered=False) as file:
                head = file.read(8)
            self._signature = next(filter(head.startswith, _DECOMPRESSORS), b"")  # empty if it is not compressed
            with files.reader(self._plain()) as file, tarfile.open(fileobj=file, mode="r:") as tar:
                members = [info for info in islice(tar, MAX_MEMBERS + 1) if not info.isdir()]
                file.seek(tar.offset)
                # A complete tar ends in a block of zeros. tarfile does not check that.
                if len(members) <= MAX_MEMBERS and file.read(512) != bytes(512):
                    raise tarfile.ReadError("its end is missing")
        regular = {info.name: info for info in members if info.isreg() and not info.issparse()}
        usable = []
        for info in members:
            target = regular.get(info.linkname if info.islnk() else info.name)
            if target:
                usable.append((info.name, target.size, target.offset_data))
            else:
                self.faults[info.name] = "it is a link, not a file"
        self._index(usable)

    def read(self, member: str, most: int) -> bytes:
        opened = (
            files.reader(self._plain(), buffered=False) if self._signature else files.unchanged(self.path, self.stamp)
        )
        with opened as file:
            file.seek(self._locations[member])
            return file.read(min(most, self.sizes[member]))

    def _plain(self) -> Path:
        if not self._signature:
            return self.path
        with _LOCK:
            if not (self._copy and self._copy.exists()):  # the cache may be emptied at any time
                self._copy = self._decompress()
        return self._copy

    def _decompress(self) -> Path:
        entry = cache.CacheEntry(self.path)
        copy = entry.path("tar")
        if not copy.exists():
            entry.renew()
            with (
                files.unchanged(self.path, self.stamp, buffered=True) as file,
                files.writing(copy, f"an unpacked copy of {self.path} to {entry.folder}") as write,
            ):
                stream = _DECOMPRESSORS[self._signature](file)
                for block in iter(lambda: stream.read(1 << 20), b""):
                    write(block)
                    self._check_growth(stream.tell())
            cache.prune({entry.folder})
        return copy


def _has_unknown_encoding(info: zipfile.ZipInfo) -> bool:
    """Tell whether a name's encoding must be guessed. Names with control characters are left as they are.

    The encoding is known if the name is marked as UTF-8, or if zipfile has replaced it from the zip's extra fields.
    """
    is_replaced = info.filename.replace("\\", "/") != info.orig_filename.replace("\\", "/")
    return not (info.flag_bits & _UTF8_FLAG or is_replaced or re.search("[\0-\x1f]", info.filename))


def fits(path: Path) -> bool:
    return SUFFIX.search(path.name) is not None and files.is_file(path)


def first_names(name: str, file: BinaryIO) -> list[str]:
    """List all files of a zip, but only the first of a tar, which is slow to list. A corrupt archive gives none."""
    with suppress(*_CORRUPTION_ERRORS, OSError):
        if name.lower().endswith(".zip"):
            return zipfile.ZipFile(file).namelist()
        with tarfile.open(fileobj=file, mode="r|*") as tar:
            return [member.name.removeprefix("./") for member in islice(tar, _FIRST_MEMBERS)]
    return []


def open_archive(path: Path) -> Archive:
    return Zip(path) if path.suffix.lower() == ".zip" else Tar(path)
