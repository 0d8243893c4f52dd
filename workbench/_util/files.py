"""The file system: paths, walking, reading, locks, and files that appear whole or not at all."""

import os
import re
import unicodedata
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from io import FileIO
from pathlib import Path
from typing import NamedTuple

from workbench.errors import WorkbenchError, brief

PathLike = str | os.PathLike[str]
Stamp = tuple[int, int]  # a file's size and time of change

_LITTER = {"__macosx", "thumbs.db", "desktop.ini", "@eadir", "__pycache__"}
_OWN_SIBLING = re.compile(r"\..*\.workbench-(partial|previous|lock)")


class Entry(NamedTuple):
    """Something that `walk` met."""

    name: str  # from the root, with forward slashes
    path: str
    ignored: str = ""  # why it is none of the user's data
    unreadable: str = ""  # why this folder cannot be listed

    @property
    def is_file(self) -> bool:
        return not (self.ignored or self.unreadable)


def local_path(path: PathLike) -> Path:
    if not isinstance(path, str | os.PathLike) or not os.fspath(path) or "\0" in os.fspath(path):
        raise WorkbenchError(f"{brief(path)} is not a path. Give the name of a file or folder.")
    if re.match(r"[A-Za-z][\w+.-]+://", os.fspath(path)):
        raise WorkbenchError(
            f"{path} is an address, and the workbench works on local paths only. "
            "Copy the files to this machine, or mount the bucket as a folder."
        )
    return Path(os.path.expanduser(path))


def existing_path(path: PathLike) -> Path:
    found = local_path(path)
    with explained(f"read {found!s:.300}"):
        try:
            found.stat()
        except (FileNotFoundError, NotADirectoryError):
            where = "" if found.is_absolute() else f" in {Path.cwd()}"
            raise WorkbenchError(f"There is no file or folder {found!s:.300}{where}. Check the path.") from None
    return found


def existing_paths(paths: PathLike | Iterable[PathLike]) -> list[Path]:
    is_one = isinstance(paths, str | os.PathLike) or not isinstance(paths, Iterable)
    found = [existing_path(path) for path in ([paths] if is_one else paths)]  # type: ignore[arg-type, union-attr]
    if not found:
        raise WorkbenchError("The list of files is empty. Give a file, several files or a folder.")
    return found


def sibling(path: Path, role: str) -> Path:
    """The hidden `partial`, `previous` or `lock` beside something that is being written."""
    return path.with_name(f".{path.name}.workbench-{role}")


def is_litter(name: str) -> bool:
    """Whether an operating system or a tool, and not a person, put this file or folder there."""
    return name.startswith(".") or name.lower() in _LITTER


def natural(name: str) -> tuple[list[str | int], str]:
    """A sort key that puts `2` before `10`."""
    parts = re.split(r"([0-9]{1,18})", name)
    return [int(part) if i % 2 else part for i, part in enumerate(parts)], name


def printable(name: str) -> str:
    """A file name as valid text, with accents spelled alike on macOS and elsewhere."""
    return unicodedata.normalize("NFC", os.fsencode(name).decode("utf-8", "backslashreplace"))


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
    except OSError as error:
        space = " and the free disk space" if action.startswith("write") else ""
        raise WorkbenchError(
            f"Could not {action}: {error.strerror or error}. Check the path, its permissions{space}, then try again."
        ) from error


def children(folder: Path) -> list[Path]:
    """What a person has put directly in a folder, in natural order."""
    with explained(f"read {folder}"):
        names = os.listdir(folder)
    return [folder / name for name in sorted(names, key=natural) if not is_litter(name)]


def walk(root: Path, enters: Callable[[Path], bool] = lambda folder: True) -> Iterator[Entry]:
    """Every file under a folder, in a fixed order. Links are followed unless they lead in a circle."""

    def inside(folder: str, prefix: str, above: tuple[Path, ...], is_hidden: bool) -> Iterator[Entry]:
        try:
            with os.scandir(folder) as found:
                entries = sorted(found, key=lambda entry: entry.name)
        except OSError as error:
            reason = f"the folder cannot be read ({error.strerror})"
            yield (
                Entry(prefix or ".", folder, ignored=reason) if is_hidden else Entry(prefix or ".", folder, "", reason)
            )
            return
        for entry in entries:
            name, hides = prefix + entry.name, is_hidden or is_litter(entry.name)
            if hides and _OWN_SIBLING.fullmatch(entry.name):
                continue
            if not _is_folder(entry):
                yield Entry(name, entry.path, "a hidden or system file" if hides else "")
                continue
            real = Path(os.path.realpath(entry))
            if entry.is_symlink() and (hides or any(one.is_relative_to(real) for one in above)):
                yield Entry(name, entry.path, "a link that is hidden or leads in a circle")
            elif enters(real):
                yield from inside(entry.path, f"{name}/", (*above, real), hides)

    return inside(str(root), "", (root.resolve(),), False)


def stamp(file: PathLike | int) -> Stamp:
    status = os.stat(file)
    return status.st_size, status.st_mtime_ns


@contextmanager
def unchanged(path: PathLike, since: Stamp) -> Iterator[FileIO]:
    """Open a file that was listed earlier. What was learned about it then does not hold for another."""
    with explained(f"read {path}"), suppress(FileNotFoundError), open(path, "rb", buffering=0) as file:
        if stamp(file.fileno()) == since:
            yield file
            return
    raise WorkbenchError(f"{path} has changed or gone since it was opened, so this dataset is stale. Open it again.")


def read_text(path: Path) -> str:
    """Read UTF-8, UTF-16 or Windows' cp1252, with any line ends."""
    from charset_normalizer import from_bytes

    with explained(f"read {path}"):
        data = path.read_bytes()
    # UTF-16 has a zero byte in every line end. The library counts file names as noise, so any amount is allowed.
    encodings = ["utf_16", "utf_16_le", "utf_16_be"] if b"\0" in data else ["utf_8", "utf_16", "cp1252"]
    text = from_bytes(data, cp_isolation=encodings, threshold=100, preemptive_behaviour=False).best()
    if text is None or re.search("[\0-\x08]", str(text)):
        raise WorkbenchError(f"{path} is not a text file. Save it as plain text or CSV, in UTF-8.")
    return re.sub("\r+\n|\r", "\n", str(text)).rstrip("\x1a")


@contextmanager
def replacing(path: Path, *, durable: bool = False) -> Iterator[Path]:
    """Yield a hidden name to write to. It takes the place of `path` once the block has ended well.

    `durable` waits for the disk, so that a power cut leaves the older file or the whole new one.
    """
    draft = path.with_name(f".{uuid.uuid4().hex[:12]}.draft{path.suffix}")
    with explained(f"write {path}"):
        path.parent.mkdir(parents=True, exist_ok=True)
    try:
        yield draft
        with explained(f"write {path}"):
            if durable:
                flush(draft)
            os.replace(draft, path)
            if durable:
                flush(path.parent)
    finally:
        with suppress(OSError):
            draft.unlink()


@contextmanager
def writing(path: Path, name: object) -> Iterator[Callable[[bytes], int]]:
    """Yield a function that appends to a new file. Failures of that alone are put down to `name`."""

    def write(data: bytes) -> int:
        with explained(f"write {name}"):
            file.write(data)
            file.flush()
        return len(data)

    with explained(f"write {name}"):
        file = path.open("wb")
    try:
        yield write
    except BaseException:
        with suppress(OSError):  # closing would only try the failed write again
            file.close()
        raise
    with explained(f"write {name}"):
        file.close()


def write_bytes(path: PathLike, data: bytes, *, durable: bool = False) -> Path:
    target = local_path(path)
    with replacing(target, durable=durable) as draft, explained(f"write {target}"):
        draft.write_bytes(data)
    return target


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


def _is_folder(entry: os.DirEntry[str]) -> bool:
    try:
        return entry.is_dir()
    except OSError:
        return False
