"""Paths, text as people save it, and files that appear whole or not at all."""

import codecs
import csv
import io
import json
import os
import re
import unicodedata
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import platformdirs

from workbench.errors import WorkbenchError

PathLike = str | os.PathLike[str]

_LITTER = {"__macosx", "thumbs.db", "desktop.ini", "@eadir", "__pycache__"}


def local_path(path: PathLike) -> Path:
    if not isinstance(path, str | os.PathLike) or not os.fspath(path) or "\0" in os.fspath(path):
        raise WorkbenchError(f"{path!r} is not a path. Give the name of a file or folder.")
    if re.match(r"[A-Za-z][\w+.-]+://", os.fspath(path)):
        raise WorkbenchError(
            f"{path} is an address, and the workbench works on local paths only. "
            "Copy the files to this machine, or mount the bucket as a folder."
        )
    return Path(os.path.expanduser(path))


def existing_path(path: PathLike) -> Path:
    found = local_path(path)
    if not os.path.exists(found):
        where = "" if found.is_absolute() else f" in {Path.cwd()}"
        raise WorkbenchError(f"There is no file or folder {found}{where}. Check the path.")
    return found


def existing_paths(paths: PathLike | Iterable[PathLike]) -> list[Path]:
    one = isinstance(paths, str | os.PathLike) or not isinstance(paths, Iterable)
    found = [existing_path(path) for path in ([paths] if one else paths)]  # type: ignore[arg-type, union-attr]
    if not found:
        raise WorkbenchError("The list of files is empty. Give a file, several files or a folder.")
    return found


def cache_folder() -> Path:
    return Path(os.environ.get("WORKBENCH_CACHE") or platformdirs.user_cache_dir("tfrecord-workbench"))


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
    """Turn the system's refusals (a full disk, no permission) into a WorkbenchError."""
    try:
        yield
    except OSError as error:
        where = f" ({error.filename})" if error.filename else ""
        raise WorkbenchError(
            f"Could not {action}: {error.strerror or error}{where}. "
            "Check the path, its permissions and the free disk space, then try again."
        ) from error


def read_text(path: Path) -> str:
    """Read UTF-8, UTF-16 or Windows' cp1252, with any line ends."""
    with explained(f"read {path}"):
        data = path.read_bytes()
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        encodings = ["utf-16"]
    elif b"\0" in data[:200]:
        encodings = ["utf-16-le" if data[1::2].count(0) > data[::2].count(0) else "utf-16-be"]
    else:
        encodings = ["utf-8-sig", "cp1252"]
    for encoding in encodings:
        try:
            text = data.decode(encoding)
        except UnicodeDecodeError:
            continue
        if not re.search("[\0-\x08]", text) and not data.startswith((b"PK\3\4", b"\xd0\xcf\x11")):
            return re.sub("\r+\n|\r", "\n", text).rstrip("\x1a")
    raise WorkbenchError(f"{path} is not a text file. Save it as plain text or CSV, in UTF-8.")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a hidden name to write to. It takes the place of `path` once the block has ended well."""
    draft = path.with_name(f".{uuid.uuid4().hex[:12]}.draft{path.suffix}")
    with explained(f"write {path}"):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield draft
            os.replace(draft, path)
        finally:
            draft.unlink(missing_ok=True)


@contextmanager
def sole_writer(lock_file: Path, target: Path) -> Iterator[None]:
    """Refuse a second writer. The system frees the lock even if its holder is killed."""
    from filelock import FileLock, Timeout

    lock = FileLock(lock_file, timeout=0)
    try:
        lock.acquire()
    except Timeout:
        raise WorkbenchError(
            f"Another job is writing {target}. Wait for it, stop it, or choose another folder."
        ) from None
    try:
        yield
    finally:
        lock.release()


def write_bytes(path: PathLike, data: bytes) -> Path:
    target = local_path(path)
    with replacing(target) as draft:
        draft.write_bytes(data)
    return target


def csv_text(rows: Iterable[Sequence[object]]) -> str:
    """CSV in which no cell turns into a spreadsheet formula."""
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(
        [f"'{cell}" if isinstance(cell, str) and re.match(r"\s*[=+@-]|[\t\r]", cell) else cell for cell in row]
        for row in rows
    )
    return text.getvalue()


def write_document(path: PathLike, kind: str, version: int, body: dict[str, Any]) -> Path:
    """Store versioned JSON."""
    document = {"format": f"tfrecord-workbench {kind}", "version": version, **body}
    text = json.dumps(document, indent=1, ensure_ascii=False, default=lambda number: number.item())
    return write_bytes(path, f"{text}\n".encode())


@contextmanager
def read_document(path: Path, kind: str, version: int) -> Iterator[dict[str, Any]]:
    """Yield the body of versioned JSON. A field that the block finds missing or wrong is explained."""
    try:
        body = json.loads(read_text(path))
        if (name := body.pop("format")) != f"tfrecord-workbench {kind}":
            raise ValueError(f"its format is {name!r}")
        if (found := body.pop("version")) > version:
            raise WorkbenchError(
                f"{path} has format version {found}, and this workbench reads up to version {version}. "
                "Upgrade TFRecord Workbench to open it."
            )
        yield body
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise WorkbenchError(
            f"{path} is not a valid {kind} file: {cause}. Restore it from a copy, or make it again."
        ) from error
