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
MAX_GROWTH = 200  # times its own size that an archive may unpack to. Images hardly shrink
_FREE_GROWTH = 64 << 20  # bytes that it may unpack to in any case
_UTF8_FLAG = 1 << 11  # of a zip's member
_FIRST_MEMBERS = 100  # of a tar, that tell what it is about

SUFFIX = re.compile(r"\.(zip|tar|tgz|tbz2?|txz|tar\.(gz|bz2|xz))$", re.IGNORECASE)
_PACKERS: dict[bytes, Callable[..., Any]] = {b"\x1f\x8b": gzip.open, b"BZh": bz2.open, b"\xfd7zXZ": lzma.open}
_BROKEN = (zipfile.BadZipFile, tarfile.TarError, zlib.error, lzma.LZMAError, EOFError, gzip.BadGzipFile)
_LOCK = threading.Lock()


class Archive(ABC):
    """A file that holds files. Threads and processes can share it."""

    sizes: dict[str, int]  # of its members, by name

    def __init__(self, path: Path) -> None:
        self.path = path.absolute()
        self.faults: dict[str, str] = {}  # the members that cannot be used, with the reason
        self.guesses: list[str] = []  # at the encoding of their names
        with files.explained(f"read {path}"):
            self.stamp = files.stamp(path)

    @abstractmethod
    def read(self, member: str, most: int) -> bytes:
        """Up to `most` bytes of it."""

    def _accept(self, found: list[tuple[str, int, Any]]) -> dict[str, Any]:
        """From each member's name, size and place: the places, by the names that are safe to show."""
        if len(found) > MAX_MEMBERS:
            raise WorkbenchError(f"{self.path} has over {MAX_MEMBERS:,} files, the limit for an archive. Unpack it.")
        self._check_growth(sum(size for _, size, _ in found))
        places, self.sizes = {}, {}
        for given, size, place in found:
            parts = [part for part in given.replace("\\", "/").split("/") if part not in ("", ".")]
            if ".." in parts:
                self.faults[given] = "its path leads out of the archive"
            elif (name := "/".join(parts)) in places:
                self.faults[given] = "the archive has two files of this name"
            else:
                places[name], self.sizes[name] = place, size
        return places

    def _check_growth(self, size: int) -> None:
        if size > _FREE_GROWTH + MAX_GROWTH * self.stamp[0]:
            raise WorkbenchError(
                f"{self.path} unpacks to over {MAX_GROWTH} times its size, the limit for an archive. "
                "If you trust it, unpack it yourself."
            )

    @contextmanager
    def _opening(self) -> Iterator[None]:
        with files.explained(f"read {self.path}"):
            try:
                yield
            except (*_BROKEN, NotImplementedError, UnicodeDecodeError) as error:
                raise WorkbenchError(
                    f"{self.path} is cut short, or is no archive ({error!s:.200}). Copy or download it again."
                ) from error


class Zip(Archive):
    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._opened: dict[int, zipfile.ZipFile] = {}  # by process, since a fork would share the file's position
        with self._opening():
            members = [info for info in self._zip().infolist() if not info.filename.endswith(("/", "\\"))]
        if any(info.flag_bits & 1 for info in members):
            raise WorkbenchError(f"{self.path} has a password. Unpack it first.")
        names = self._decoded_names(members)
        self._members = self._accept([(names.get(info, info.filename), info.file_size, info) for info in members])

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_opened": {}}

    def __del__(self) -> None:
        for opened in getattr(self, "_opened", {}).values():
            opened.fp.close()

    def read(self, member: str, most: int) -> bytes:
        try:
            # zipfile counts its open members without a lock.
            with files.explained(f"read {self.path}"), _LOCK, self._zip().open(self._members[member]) as file:
                return file.read(min(most, self.sizes[member] + 1))
        except (*_BROKEN, NotImplementedError) as error:
            if files.stamp(self.path) != self.stamp:
                raise files.stale(self.path) from error
            raise CorruptImage(f"it cannot be unpacked ({error})") from error

    def _decoded_names(self, members: list[zipfile.ZipInfo]) -> dict[zipfile.ZipInfo, str]:
        """Decode the names that are not marked as UTF-8. zipfile takes them for cp437, which they rarely are."""
        unmarked = [info for info in members if not info.flag_bits & _UTF8_FLAG and _is_as_stored(info)]
        if all(info.filename.isascii() for info in unmarked):
            return {}
        stored = "\n".join(info.orig_filename for info in unmarked).encode("cp437")
        names = decoded(stored, f"{self.path}'s list of files", self.guesses, is_from_dos=True).split("\n")
        return dict(zip(unmarked, names, strict=True))

    def _zip(self) -> zipfile.ZipFile:
        if os.getpid() not in self._opened:
            self._opened[os.getpid()] = zipfile.ZipFile(files.reader(self.path, ahead=False))
        return self._opened[os.getpid()]


class Tar(Archive):
    """A compressed one has no random access, so the cache gets a plain copy of it."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        with self._opening():
            with files.reader(path, ahead=False) as file:
                head = file.read(8)
            self._packer = next((packer for mark, packer in _PACKERS.items() if head.startswith(mark)), None)
            with files.reader(self._plain()) as file, tarfile.open(fileobj=file, mode="r:") as tar:
                members = [info for info in islice(tar, MAX_MEMBERS + 1) if not info.isdir()]
                file.seek(tar.offset)
                if len(members) <= MAX_MEMBERS and file.read(512) != bytes(512):  # the library just stops there
                    raise tarfile.ReadError("its end is missing")
        regular = {info.name: info for info in members if info.isreg() and not info.issparse()}
        targets = {info: regular.get(info.linkname) if info.islnk() else regular.get(info.name) for info in members}
        self.faults |= {info.name: "it is a link, and no file" for info, target in targets.items() if target is None}
        self._offsets = self._accept([(info.name, to.size, to.offset_data) for info, to in targets.items() if to])

    def read(self, member: str, most: int) -> bytes:
        opened = files.reader(self._plain(), ahead=False) if self._packer else files.unchanged(self.path, self.stamp)
        with opened as file:
            file.seek(self._offsets[member])
            return file.read(min(most, self.sizes[member]))

    def _plain(self) -> Path:
        if self._packer is None:
            return self.path
        with _LOCK:
            if not (hasattr(self, "_copy") and self._copy.exists()):  # the cache may be emptied at any time
                self._copy: Path = self._unpack(self._packer)
        return self._copy

    def _unpack(self, packer: Callable[..., Any]) -> Path:
        entry, size = cache.Entry(self.path), 0
        if not entry.path("tar").exists():
            entry.renew()
            with (
                files.unchanged(self.path, self.stamp, ahead=True) as file,
                files.writing(entry.path("tar"), f"an unpacked copy of {self.path} to {entry.folder}") as write,
            ):
                stream = packer(file)
                while block := stream.read(1 << 20):
                    self._check_growth(size := size + write(block))
            cache.prune({entry.folder})
        return entry.path("tar")


def _is_as_stored(info: zipfile.ZipInfo) -> bool:
    """Tell whether a name is one line, and has not been replaced by a Unicode name from the zip's extra fields."""
    is_replaced = info.filename.replace("\\", "/") != info.orig_filename.replace("\\", "/")
    return not is_replaced and re.search("[\0-\x1f]", info.filename) is None


def fits(path: Path) -> bool:
    return SUFFIX.search(path.name) is not None and files.is_file(path)


def first_names(name: str, file: BinaryIO) -> list[str]:
    """List a zip's files, or the first ones of a tar, which would have to be unpacked for more. Empty if corrupt."""
    with suppress(*_BROKEN, OSError, NotImplementedError, UnicodeDecodeError):
        if name.lower().endswith(".zip"):
            return zipfile.ZipFile(file).namelist()
        with tarfile.open(fileobj=file, mode="r|*") as tar:
            return [member.name.removeprefix("./") for member in islice(tar, _FIRST_MEMBERS)]
    return []


def open_archive(path: Path) -> Archive:
    return Zip(path) if path.suffix.lower() == ".zip" else Tar(path)
