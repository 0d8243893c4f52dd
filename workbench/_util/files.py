"""The file system: paths, walking, reading, locks, and files that appear complete or not at all.

A `Path` from `any_path` may be an address in a bucket, and the functions here work on both. They are the one place
that tells the two apart. A `Path` from `local_path` is always on a disk.
"""

import glob
import os
import re
import shutil
import sys
import time
import unicodedata
import uuid
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import groupby
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, TypeGuard

from workbench._util import buckets
from workbench.errors import WorkbenchError, brief

PathLike = str | os.PathLike[str]
Stamp = tuple[int, int]  # a file's size, and its time of change or its version in a bucket

MISSING_SHARD = "the other shards' names show that this file should exist, but it is missing"

_NUMBERED = re.compile(r"(?P<prefix>.*?)(?P<number>[0-9]{1,6})(?P<of>[-_]of[-_](?P<total>[0-9]{1,5}))(?P<suffix>\D.*|)")
_LITTER = re.compile(
    r"(\.|~\$).*|.*(zone\.identifier|~)|__macosx|__pycache__|(eh)?thumbs\.db|desktop\.ini|@eadir|icon\r|lost\+found"
    r"|\$recycle\.bin|system volume information",
    re.IGNORECASE | re.DOTALL,
)
_HIDDEN = "a hidden or system file"
_OWN_SIBLING = re.compile(r"\..*\.workbench-(partial|previous|lock)")


class Entry(NamedTuple):
    """A file that `walk` met, or a folder that it did not enter."""

    name: str  # from the root, with forward slashes
    ignored: str = ""  # why it is not part of the user's data
    unreadable: str = ""  # why this folder cannot be listed

    @property
    def is_file(self) -> bool:
        return not (self.ignored or self.unreadable)


def is_path(thing: object) -> TypeGuard[PathLike]:
    return isinstance(thing, str | os.PathLike) or hasattr(thing, "storage_options")


def is_remote(path: object) -> bool:
    return not isinstance(path, (str, Path, int))


def any_path(path: PathLike) -> Path:
    text = ""
    if is_path(path):
        text = os.fspath(path) if isinstance(path, os.PathLike) else str(path)
    if not text or "\0" in text:
        raise WorkbenchError(f"{brief(path)} is not a path. Give the name of a file or folder.")
    text = text.removeprefix("file://")
    if _is_address(text):
        with explained(f"reach {text}"):
            return buckets.address(path)
    return Path(os.path.expanduser(text))


def local_path(path: PathLike) -> Path:
    if is_path(path) and _is_address(str(path).removeprefix("file://")):
        raise WorkbenchError(
            f"{path} is an address, and only datasets can be in a bucket. Give a path on this machine."
        )
    return any_path(path)


def absolute(text: str) -> str:
    """Return a path or address that means the same in any working folder."""
    return text if "://" in text else os.path.abspath(os.path.expanduser(text))


def existing_path(name: PathLike) -> Path:
    path = any_path(name)
    with explained(f"read {path!s:.300}"):
        try:
            stamp(path)
        except (FileNotFoundError, NotADirectoryError):
            where = "" if path.is_absolute() else f" in {Path.cwd()}"
            raise WorkbenchError(f"There is no file or folder {path!s:.300}{where}. Check the path.") from None
    return path


def existing_paths(names: PathLike | Iterable[PathLike]) -> list[Path]:
    """Return the paths that one name or several stand for. A name may be a glob."""
    if is_path(names) or not isinstance(names, Iterable):
        names = [names]
    paths = []
    for name in names:
        paths += matches_of(name) or [existing_path(name)]
    if not paths:
        raise WorkbenchError("The list of files is empty. Give a file, several files or a folder.")
    return paths


def matches_of(pattern: PathLike) -> list[Path]:
    """Return what a glob matches, in natural order. A path with no wildcard, or one that exists, gives nothing."""
    path = any_path(pattern)
    if not is_glob(path):
        return []
    root = root_of_glob(path)
    paths = []
    with explained(f"read {root}"), suppress(ValueError):  # as for a misplaced **
        below = "/".join(path.parts[len(root.parts) :])
        matches = buckets.glob(root, below) if is_remote(root) else root.glob(below)
        paths = [match for match in matches if not any(map(is_litter, match.parts[len(root.parts) :]))]
    if not paths:
        raise WorkbenchError(f"No file or folder matches {path!s:.300}. Check the path.")
    return sorted(paths, key=lambda match: natural(str(match)))


def is_glob(path: Path) -> bool:
    return glob.has_magic(str(path)) and not is_file(path) and not is_folder(path)


def root_of_glob(pattern: PathLike) -> Path:
    """Return the folder above a glob's first wildcard. A folder's real name may look like a pattern too."""
    return next(folder for folder in any_path(pattern).parents if not glob.has_magic(str(folder)) or is_folder(folder))


def is_file(path: Path) -> bool:
    return _kind(path) == "file" if is_remote(path) else os.path.isfile(path)


def is_folder(path: Path) -> bool:
    return _kind(path) == "directory" if is_remote(path) else os.path.isdir(path)


def sibling(path: Path, role: str) -> Path:
    """Return the hidden `partial`, `previous` or `lock` beside something that is being written."""
    return path.parent / f".{path.name}.workbench-{role}"


def is_litter(name: str) -> bool:
    """Tell whether an operating system or a tool, and not a person, put this file or folder there."""
    return _LITTER.fullmatch(name) is not None


def natural(name: str) -> tuple[list[str | int], str]:
    """Return a sort key that puts `2` before `10`."""
    parts: list[Any] = re.split(r"([0-9]{1,18})", name)
    parts[1::2] = map(int, parts[1::2])  # every second part is a number
    return parts, name


def printable(name: str) -> str:
    """Return a file name as valid text, with accents spelled alike on macOS and elsewhere."""
    if name.isascii():
        return name
    stored = name.encode("utf-8", sys.getfilesystemencodeerrors())  # os.fsencode would fail in an ASCII locale
    return unicodedata.normalize("NFC", stored.decode("utf-8", "backslashreplace"))


def missing_shards(paths: Iterable[Path], beside: Iterable[Path] = ()) -> dict[Path, Path]:
    """Find the gaps among files named like `train-00001-of-00004`. Map each missing file to a sibling that exists.

    `beside` lists other files that exist. A shard among them was not selected, but is not missing.
    """
    paths = list(paths)
    # For each series, such as ("train-", "-of-00004"), the numbers that each folder has.
    numbers_by_series: dict[Any, dict[Path, set[int]]] = defaultdict(lambda: defaultdict(set))
    for path in [*paths, *beside]:
        match = _NUMBERED.fullmatch(path.name)
        if match:
            numbers_by_series[match.group("prefix", "of")][path.parent].add(int(match["number"]))
    missing = {}
    checked = set()
    for path in paths:
        match = _NUMBERED.fullmatch(path.name)
        series = match and match.group("prefix", "of")
        if not match or (path.parent, series) in checked:
            continue
        checked.add((path.parent, series))
        by_folder = numbers_by_series[series]
        present = set().union(*by_folder.values())
        if len(present) < sum(map(len, by_folder.values())):  # a number repeats, so each folder has its own series
            present = by_folder[path.parent]
        total = int(match["total"])
        first = 1 if total in present and 0 not in present else 0  # some programs count shards from 1
        for number in sorted(set(range(first, first + total)) - present):
            digits = str(number).zfill(len(match["number"]))
            missing[path.with_name(match["prefix"] + digits + match["of"] + match["suffix"])] = path
    return missing


def byte_size(size: float) -> str:
    for unit, scale in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if size >= scale:
            return f"{size / scale:,.1f} {unit}"
    return f"{size:.0f} bytes"


@contextmanager
def explained(action: str) -> Iterator[None]:
    """Turn the system's errors into a WorkbenchError that says that `action` failed. Wrap only the calls that do it."""
    try:
        yield
    except Exception as error:
        if not isinstance(error, OSError) and not buckets.is_failure(error):
            raise
        if "://" in action:
            checks = "the address, the connection and your credentials"
        elif action.startswith("write"):
            checks = "the path, its permissions and the free disk space"
        else:
            checks = "the path and its permissions"
        cause = getattr(error, "strerror", None) or str(error) or type(error).__name__
        raise WorkbenchError(f"Could not {action}: {cause}. Check {checks}, then try again.") from error


def names_in(folder: Path) -> list[str]:
    with explained(f"read {folder}"):
        return buckets.names_in(folder) if is_remote(folder) else os.listdir(folder)


def children(folder: Path) -> list[Path]:
    """List what a person has put directly in a folder, in natural order."""
    return [folder / name for name in sorted(names_in(folder), key=natural) if not is_litter(name)]


def walk(root: Path, enters: Callable[[Path], bool] = lambda folder: True, *, unless: str = "") -> Iterator[Entry]:
    """List every file under a folder, in a fixed order. Links are followed unless they form a loop.

    A subfolder is skipped if `enters` says no to it, or if it holds a file with the name `unless`.
    """
    if is_remote(root):
        with explained(f"read {root}"):
            names = buckets.names_under(root)
        entries = entries_of(names, unless)
        return (entry for entry in entries if "/" not in entry.name or enters((root / entry.name).parent))

    def inside(folder: str, prefix: str, above: tuple[Path, ...], is_hidden: bool) -> Iterator[Entry]:
        """Walk one folder. `prefix` is its name from the root, and `above` the real folders that lead to it."""
        try:
            with os.scandir(folder) as listing:
                entries = sorted(listing, key=lambda entry: entry.name)
        except OSError as error:
            reason = f"the folder cannot be read ({error.strerror})"
            yield Entry(prefix or ".", ignored=reason) if is_hidden else Entry(prefix or ".", unreadable=reason)
            return
        if prefix and any(entry.name == unless for entry in entries):
            return
        for entry in entries:
            name = prefix + entry.name
            is_entry_hidden = is_hidden or is_litter(entry.name)
            if is_entry_hidden and _OWN_SIBLING.fullmatch(entry.name):
                continue
            if not _is_folder(entry):
                yield Entry(name, _HIDDEN if is_entry_hidden else "")
                continue
            real = Path(os.path.realpath(entry))
            if entry.is_symlink() and (is_entry_hidden or any(parent.is_relative_to(real) for parent in above)):
                yield Entry(name, "a link that is hidden or forms a loop")
            elif enters(real):
                yield from inside(entry.path, f"{name}/", (*above, real), is_entry_hidden)

    return inside(str(root), "", (root.resolve(),), False)


def entries_of(names: Iterable[str], unless: str = "") -> list[Entry]:
    """List the files of a bucket or an archive as `walk` would."""
    ordered = sorted(names, key=lambda name: name.split("/"))
    skipped = tuple(name.removesuffix(unless) for name in ordered if unless and name.endswith(f"/{unless}"))
    return [
        Entry(name, _HIDDEN if any(map(is_litter, name.split("/"))) else "")
        for name in ordered
        if not name.startswith(skipped)
    ]


def stamp(file: PathLike | int) -> Stamp:
    if is_remote(file):
        return buckets.stamp(file)
    status = os.stat(file)
    return status.st_size, status.st_mtime_ns


def reader(path: Path, *, buffered: bool = True) -> BinaryIO:
    """Open a file. `buffered` suits reading from start to end, but not here and there."""
    if is_remote(path):
        return buckets.reader(path, buffered=buffered)
    return open(path, "rb", buffering=-1 if buffered else 0)


@contextmanager
def unchanged(path: Path, since: Stamp, *, buffered: bool = False) -> Iterator[BinaryIO]:
    """Open a file that was listed earlier. Refuse it if it has changed since."""
    with explained(f"read {path}"), suppress(FileNotFoundError), reader(path, buffered=buffered) as file:
        now = buckets.stamp_of_open(path, file) if is_remote(path) else stamp(file.fileno())
        if now == since:
            yield file
            return
    raise stale(path)


def stale(path: Path) -> WorkbenchError:
    return WorkbenchError(
        f"{path} was changed or removed after it was opened, so this dataset is stale. Open it again."
    )


def read_bytes(path: Path) -> bytes:
    with explained(f"read {path}"):
        return path.read_bytes()


def read_ranges(
    path_of: Callable[[int], Path], numbers: list[int], offsets: list[int], lengths: list[int]
) -> list[bytes]:
    """Read many byte ranges from several files. For each range, `numbers` says which file it is in."""
    first = path_of(numbers[0])
    pieces = [b""] * len(numbers)
    if is_remote(first):
        with explained(f"read {first}"):
            pieces = buckets.read_ranges(list(map(path_of, numbers)), offsets, lengths)
    else:
        # A memory map is quicker, but it counts the whole file as the process's memory, and a file that is truncated
        # meanwhile kills the process.
        by_file = sorted(range(len(numbers)), key=numbers.__getitem__)
        for number, indices in groupby(by_file, numbers.__getitem__):
            with explained(f"read {path_of(number)}"), reader(path_of(number), buffered=False) as file:
                descriptor = file.fileno()
                for index in indices:
                    pieces[index] = _read_at(descriptor, lengths[index], offsets[index])
    for number, piece, length in zip(numbers, pieces, lengths, strict=True):
        if len(piece) != length:
            raise WorkbenchError(f"{path_of(number)} became shorter while it was read. Try again when it is complete.")
    return pieces


@contextmanager
def replacing(path: Path, *, durable: bool = False) -> Iterator[Path]:
    """Yield a hidden name to write to. It replaces `path` if the block raises no error.

    `durable` waits for the disk, so that a power cut leaves the older file or the complete new one.
    """
    if os.path.exists(path) and not os.access(path, os.W_OK):
        raise WorkbenchError(f"{path} is read-only, so it is not replaced. Make it writable, or choose another name.")
    draft = path.with_name(f".{uuid.uuid4().hex[:12]}.draft{path.suffix}")
    with explained(f"write {path}"):
        path.parent.mkdir(parents=True, exist_ok=True)
    try:
        yield draft
        with explained(f"write {path}"):
            if durable:
                flush(draft)
            patiently(os.replace, draft, path)
            if durable:
                flush(path.parent)
    finally:
        with suppress(OSError):
            draft.unlink()


@contextmanager
def writing(path: Path, name: object) -> Iterator[Callable[[bytes], int]]:
    """Yield a function that appends to a file, which appears complete or not at all.

    If writing fails, the message speaks of `name`. The block's other errors pass through as they are.
    """

    def write(data: bytes) -> int:
        with explained(f"write {name}"):
            file.write(data)
            file.flush()
        return len(data)

    with ExitStack() as stack:
        with explained(f"write {name}"):
            if is_remote(path):
                file = stack.enter_context(buckets.uploading(path))
            else:
                file = stack.enter_context(replacing(path)).open("wb")
                stack.callback(_close_quietly, file)
        yield write
        with explained(f"write {name}"):
            file.close()
            stack.close()


def write_bytes(path: PathLike, data: bytes, *, durable: bool = False) -> Path:
    target = any_path(path)
    with explained(f"write {target}"):
        if is_remote(target):
            buckets.write(target, data)
        else:
            with replacing(target, durable=durable) as draft:
                draft.write_bytes(data)
    return target


def make_folder(path: Path) -> None:
    if not is_remote(path):
        path.mkdir(parents=True, exist_ok=True)


def copy(source: Path, target: Path) -> None:
    """Copy a file within one disk or bucket. On a disk that has hard links, this takes no space."""
    if is_remote(source):
        buckets.copy(source, target)
        return
    make_folder(target.parent)
    remove(target)
    try:
        os.link(source, target)
    except OSError:
        shutil.copyfile(source, target)


def remove(path: Path) -> None:
    """Remove a file, or a folder with its contents, if it is there."""
    if is_remote(path):
        buckets.remove(path)
    elif path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def patiently(rename: Callable[..., object], *paths: Path) -> None:
    """Try a rename several times. Windows refuses it while a virus scanner or a sync client has the file open."""
    for seconds in (0.05, 0.2, 0.8):
        with suppress(OSError):
            rename(*paths)
            return
        time.sleep(seconds)
    rename(*paths)


def flush(path: Path) -> None:
    """Wait until a file's content, or a folder's list of names, is on the disk."""
    if not path.is_dir():
        with path.open("r+b") as file:
            os.fsync(file.fileno())
        return
    with suppress(OSError):  # Windows and some network drives cannot do this for a folder
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


@contextmanager
def sole_writer(target: Path, *, wait: float = 0) -> Iterator[None]:
    """Refuse a second writer, after `wait` seconds. The system frees the lock even if its holder is killed."""
    from filelock import FileLock, Timeout

    path = sibling(target.resolve(), "lock")
    opened: list[int] = []  # the lock file's descriptor, each time it is acquired
    lock = FileLock(path, timeout=wait, mode=0o666, on_acquired=opened.append)
    with explained(f"write {path}"):
        try:
            lock.acquire()
            while not os.fstat(opened[-1]).st_nlink:  # the last holder removed that file, so lock a new one
                lock.release()
                lock.acquire()
        except Timeout:
            raise WorkbenchError(
                f"Another job is writing {target}. Wait for it, stop it, or write elsewhere."
            ) from None
    try:
        yield
    finally:
        with suppress(OSError):  # Windows refuses this, and there the library removes the file
            path.unlink()
        lock.release()


def _is_address(text: str) -> bool:
    return re.match(r"([A-Za-z][\w+.-]+::)*[A-Za-z][\w+.-]+://", text) is not None


def _kind(path: Path) -> str | None:
    with explained(f"read {path}"):
        return buckets.kind(path)


def _close_quietly(file: BinaryIO) -> None:
    with suppress(OSError):  # closing would only try a failed write again
        file.close()


def _is_folder(entry: os.DirEntry[str]) -> bool:
    try:
        return entry.is_dir()
    except OSError:
        return False


def _seek_and_read(descriptor: int, length: int, offset: int) -> bytes:
    os.lseek(descriptor, offset, os.SEEK_SET)
    return os.read(descriptor, length)


_read_at = getattr(os, "pread", _seek_and_read)  # Windows has no pread
