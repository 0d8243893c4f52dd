"""The file system: paths, walking, reading, locks, and files that appear whole or not at all.

A `Path` that `any_path` gives may be an address in a bucket. What takes a `local_path` works on a disk only.
"""

import os
import re
import shutil
import sys
import time
import unicodedata
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple, TypeGuard

from workbench._util import buckets
from workbench.errors import WorkbenchError, brief

PathLike = str | os.PathLike[str]
Stamp = tuple[int, int]  # a file's size, and its time of change or its version in a bucket

_LITTER = {"__macosx", "thumbs.db", "desktop.ini", "@eadir", "__pycache__"}
_HIDDEN = "a hidden or system file"
_OWN_SIBLING = re.compile(r"\..*\.workbench-(partial|previous|lock)")


class Entry(NamedTuple):
    """Something that `walk` met."""

    name: str  # from the root, with forward slashes
    ignored: str = ""  # why it is none of the user's data
    unreadable: str = ""  # why this folder cannot be listed

    @property
    def is_file(self) -> bool:
        return not (self.ignored or self.unreadable)


def is_path(thing: object) -> TypeGuard[PathLike]:
    return isinstance(thing, str | os.PathLike) or hasattr(thing, "storage_options")


def is_remote(path: object) -> bool:
    return not isinstance(path, (str, Path, int))


def any_path(path: PathLike) -> Path:
    text = os.fspath(path) if isinstance(path, os.PathLike) else str(path) if is_path(path) else ""
    if not text or "\0" in text:
        raise WorkbenchError(f"{brief(path)} is not a path. Give the name of a file or folder.")
    if _is_address(text := text.removeprefix("file://")):
        with explained(f"reach {text}"):
            return buckets.address(path)
    return Path(os.path.expanduser(text))


def local_path(path: PathLike) -> Path:
    if is_path(path) and _is_address(str(path).removeprefix("file://")):
        raise WorkbenchError(
            f"{path} is an address, and only datasets can lie in a bucket. Give a path on this machine."
        )
    return any_path(path)


def absolute(text: str) -> str:
    """A path or address that means the same in any working folder."""
    return text if "://" in text else os.path.abspath(os.path.expanduser(text))


def existing_path(path: PathLike) -> Path:
    found = any_path(path)
    with explained(f"read {found!s:.300}"):
        try:
            stamp(found)
        except (FileNotFoundError, NotADirectoryError):
            where = "" if found.is_absolute() else f" in {Path.cwd()}"
            raise WorkbenchError(f"There is no file or folder {found!s:.300}{where}. Check the path.") from None
    return found


def existing_paths(paths: PathLike | Iterable[PathLike]) -> list[Path]:
    is_one = is_path(paths) or not isinstance(paths, Iterable)
    found = [existing_path(path) for path in ([paths] if is_one else paths)]  # type: ignore[arg-type, union-attr]
    if not found:
        raise WorkbenchError("The list of files is empty. Give a file, several files or a folder.")
    return found


def is_file(path: Path) -> bool:
    return _kind(path) == "file" if is_remote(path) else os.path.isfile(path)


def is_folder(path: Path) -> bool:
    return _kind(path) == "directory" if is_remote(path) else os.path.isdir(path)


def sibling(path: Path, role: str) -> Path:
    """The hidden `partial`, `previous` or `lock` beside something that is being written."""
    return path.parent / f".{path.name}.workbench-{role}"


def is_litter(name: str) -> bool:
    """Whether an operating system or a tool, and not a person, put this file or folder there."""
    return name.startswith(".") or name.lower() in _LITTER


def natural(name: str) -> tuple[list[str | int], str]:
    """A sort key that puts `2` before `10`."""
    parts = re.split(r"([0-9]{1,18})", name)
    return [int(part) if i % 2 else part for i, part in enumerate(parts)], name


def printable(name: str) -> str:
    """A file name as valid text, with accents spelled alike on macOS and elsewhere."""
    if name.isascii():
        return name
    stored = name.encode("utf-8", sys.getfilesystemencodeerrors())  # os.fsencode would fail in an ASCII locale
    return unicodedata.normalize("NFC", stored.decode("utf-8", "backslashreplace"))


def byte_size(size: float) -> str:
    for unit, scale in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if size >= scale:
            return f"{size / scale:,.1f} {unit}"
    return f"{size:.0f} bytes"


@contextmanager
def explained(action: str) -> Iterator[None]:
    """Turn the system's refusals into a WorkbenchError. Wrap only the calls that do `action`, or it takes the blame."""
    try:
        yield
    except Exception as error:
        if not isinstance(error, OSError) and not buckets.is_failure(error):
            raise
        checks = "the path, its permissions" + (" and the free disk space" if action.startswith("write") else "")
        if "://" in action:
            checks = "the address, the connection and your credentials"
        cause = getattr(error, "strerror", None) or str(error) or type(error).__name__
        raise WorkbenchError(f"Could not {action}: {cause}. Check {checks}, then try again.") from error


def names_in(folder: Path) -> list[str]:
    with explained(f"read {folder}"):
        return buckets.names_in(folder) if is_remote(folder) else os.listdir(folder)


def children(folder: Path) -> list[Path]:
    """What a person has put directly in a folder, in natural order."""
    return [folder / name for name in sorted(names_in(folder), key=natural) if not is_litter(name)]


def walk(root: Path, enters: Callable[[Path], bool] = lambda folder: True, *, unless: str = "") -> Iterator[Entry]:
    """Every file under a folder, in a fixed order. Links are followed unless they lead in a circle.

    `unless` is the name of a file that makes a subfolder none of this walk's business.
    """
    if is_remote(root):
        with explained(f"read {root}"):
            names = list(buckets.sizes_under(root))
        return (one for one in entries_of(names, unless) if "/" not in one.name or enters((root / one.name).parent))

    def inside(folder: str, prefix: str, above: tuple[Path, ...], is_hidden: bool) -> Iterator[Entry]:
        try:
            with os.scandir(folder) as found:
                entries = sorted(found, key=lambda entry: entry.name)
        except OSError as error:
            reason = f"the folder cannot be read ({error.strerror})"
            yield Entry(prefix or ".", ignored=reason) if is_hidden else Entry(prefix or ".", unreadable=reason)
            return
        if prefix and any(entry.name == unless for entry in entries):
            return
        for entry in entries:
            name, hides = prefix + entry.name, is_hidden or is_litter(entry.name)
            if hides and _OWN_SIBLING.fullmatch(entry.name):
                continue
            if not _is_folder(entry):
                yield Entry(name, _HIDDEN if hides else "")
                continue
            real = Path(os.path.realpath(entry))
            if entry.is_symlink() and (hides or any(one.is_relative_to(real) for one in above)):
                yield Entry(name, "a link that is hidden or leads in a circle")
            elif enters(real):
                yield from inside(entry.path, f"{name}/", (*above, real), hides)

    return inside(str(root), "", (root.resolve(),), False)


def entries_of(names: Iterable[str], unless: str = "") -> list[Entry]:
    """As `walk` gives them, for the files of a bucket or an archive."""
    ordered = sorted(names, key=lambda name: name.split("/"))
    passed = tuple(name.removesuffix(unless) for name in ordered if unless and name.endswith(f"/{unless}"))
    return [
        Entry(name, _HIDDEN if any(map(is_litter, name.split("/"))) else "")
        for name in ordered
        if not name.startswith(passed)
    ]


def stamp(file: PathLike | int) -> Stamp:
    if is_remote(file):
        return buckets.stamp(file)
    status = os.stat(file)
    return status.st_size, status.st_mtime_ns


def reader(path: Path, *, ahead: bool = True) -> BinaryIO:
    """`ahead` suits reading from start to end, and its absence reading here and there."""
    return buckets.reader(path, ahead=ahead) if is_remote(path) else open(path, "rb", buffering=-1 if ahead else 0)


@contextmanager
def unchanged(path: Path, since: Stamp, *, ahead: bool = False) -> Iterator[BinaryIO]:
    """Open a file that was listed earlier. What was learned about it then does not hold for another."""
    with explained(f"read {path}"), suppress(FileNotFoundError), reader(path, ahead=ahead) as file:
        if (buckets.stamp_of_open(path, file) if is_remote(path) else stamp(file.fileno())) == since:
            yield file
            return
    raise stale(path)


def stale(path: Path) -> WorkbenchError:
    return WorkbenchError(f"{path} has changed or gone since it was opened, so this dataset is stale. Open it again.")


def read_bytes(path: Path) -> bytes:
    with explained(f"read {path}"):
        return path.read_bytes()


@contextmanager
def replacing(path: Path, *, durable: bool = False) -> Iterator[Path]:
    """Yield a hidden name to write to. It takes the place of `path` once the block has ended well.

    `durable` waits for the disk, so that a power cut leaves the older file or the whole new one.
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
    """Yield a function that appends to a file, which appears whole or not at all.

    Failures of that alone are put down to `name`.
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
    """Within one disk or bucket, and with no rename."""
    make_folder(target.parent)
    (buckets.copy if is_remote(source) else shutil.copyfile)(source, target)


def remove(path: Path) -> None:
    """A file or a whole folder, if it is there."""
    if is_remote(path):
        buckets.remove(path)
    elif path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def patiently(rename: Callable[..., object], *paths: Path) -> None:
    """A virus scanner, an indexer or a sync client holds a new file for a moment, and Windows then refuses."""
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
    if not os.access(path, os.W_OK):
        with suppress(OSError):  # another user's, which an earlier release left behind
            path.unlink()
    opened: list[int] = []
    lock = FileLock(path, timeout=wait, mode=0o666, on_acquired=opened.append)
    with explained(f"write {path}"):
        try:
            lock.acquire()
            while not os.fstat(opened[-1]).st_nlink:  # the last holder removed this one as it left
                lock.release()
                lock.acquire()
        except Timeout:
            raise WorkbenchError(
                f"Another job is writing {target}. Wait for it, stop it, or write elsewhere."
            ) from None
    try:
        yield
    finally:
        with suppress(OSError):  # Windows refuses, and there the library removes it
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
