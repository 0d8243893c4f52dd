"""Addresses such as `s3://` and `gs://`, through universal-pathlib.

A bucket has no folders, renames or locks, and an object appears only once it is complete.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any, BinaryIO

import xxhash

from workbench.errors import WorkbenchError

BLOCK = 8 << 20  # bytes that are read ahead, or sent as one part
_EXTRAS = {"s3": "s3", "s3a": "s3", "gs": "gcs", "gcs": "gcs"}
_CLIENTS = ("aiobotocore", "aiohttp", "azure", "botocore", "fsspec", "gcsfs", "google", "requests", "s3fs")
_VERSION_FIELDS = ("ETag", "etag", "generation", "mtime", "LastModified", "last_modified", "updated", "created")

Address = Any  # a upath.UPath, which has the methods of a pathlib.Path but is not a subclass

_LISTINGS: ContextVar[dict[str, list[str]] | None] = ContextVar("listings", default=None)  # by folder


def address(name: object) -> Address:
    from upath import UPath

    protocol = str(name).partition("://")[0]
    try:
        path = UPath(name, use_listings_cache=False)  # type: ignore[call-overload]
        _ = path.fs  # which imports the client
    except ImportError as error:
        advice = f'Run pip install ".[{_EXTRAS[protocol]}]" in the workbench folder' if protocol in _EXTRAS else error
        raise WorkbenchError(f"{protocol}:// needs a library that is not installed. {advice}.") from error
    except ValueError as error:
        raise WorkbenchError(f"{name} is not an address that fsspec knows: {error}. Check its spelling.") from error
    return path


def is_failure(error: BaseException) -> bool:
    """Tell whether a storage client raised this, as for a lost connection or missing credentials."""
    return type(error).__module__.partition(".")[0] in _CLIENTS


def kind(path: Address) -> str | None:
    """Return "file", "directory" or None. fsspec's own `exists` would return False after any failure."""
    try:
        return str(path.fs.info(path.path)["type"])
    except FileNotFoundError:
        return None


def stamp(path: Address) -> tuple[int, int]:
    return _stamp_of(path.fs.info(path.path))


@contextmanager
def listed_once() -> Iterator[None]:
    """Cache listings within this block, so that a folder and its subfolders are requested only once."""
    token = _LISTINGS.set(_LISTINGS.get() or {})
    try:
        yield
    finally:
        _LISTINGS.reset(token)


def names_in(folder: Address) -> list[str]:
    known = _listed_under(folder)
    if known is not None:
        return list(dict.fromkeys(name.partition("/")[0] for name in known))
    names = (name.rstrip("/") for name in folder.fs.ls(folder.path, detail=False))
    return [name.rpartition("/")[2] for name in names if name != folder.path.rstrip("/")]


def names_under(folder: Address) -> list[str]:
    """List all objects, at any depth, by their names from the folder."""
    names = _listed_under(folder)
    if names is not None:
        return names
    prefix = folder.path.rstrip("/") + "/"
    try:
        paths = folder.fs.find(folder.path)
    except FileNotFoundError:
        return []
    names = [path.removeprefix(prefix) for path in paths if path.startswith(prefix) and not path.endswith("/")]
    listings = _LISTINGS.get()
    if listings is not None:
        listings[str(folder).rstrip("/") + "/"] = names
    return names


def glob(folder: Address, pattern: str) -> list[Address]:
    """Match a pattern against the folder's one listing. fsspec's own `glob` would list it again."""
    from fsspec.utils import glob_translate

    names = names_under(folder)
    folders = {name[: slash.start()] for name in names for slash in re.finditer("/", name)}
    return [folder / name for name in filter(re.compile(glob_translate(pattern)).match, [*folders, *names])]


def _listed_under(folder: Address) -> list[str] | None:
    """Return the names under a folder from an earlier listing, if `listed_once` has kept one."""
    address = str(folder).rstrip("/") + "/"
    for top, names in (_LISTINGS.get() or {}).items():
        if address.startswith(top):
            prefix = address.removeprefix(top)
            return [name.removeprefix(prefix) for name in names if name.startswith(prefix)]
    return None


def reader(path: Address, *, buffered: bool) -> BinaryIO:
    """Open an object. Each read is a request for that range alone, or with `buffered` for a block from there."""
    file: BinaryIO = path.fs.open(path.path, "rb", block_size=BLOCK, cache_type="readahead" if buffered else "none")
    return file


def stamp_of_open(path: Address, file: BinaryIO) -> tuple[int, int]:
    """Return an object's stamp, with no further request if opening it has fetched its version."""
    details = getattr(file, "details", None)
    return _stamp_of(details) if details and any(map(details.get, _VERSION_FIELDS)) else stamp(path)


def read_ranges(paths: list[Address], offsets: list[int], lengths: list[int]) -> list[bytes]:
    """Request all the ranges at once, since each costs a round trip."""
    ends = [offset + length for offset, length in zip(offsets, lengths, strict=True)]
    parts = paths[0].fs.cat_ranges([path.path for path in paths], offsets, ends)
    for part in parts:
        if isinstance(part, BaseException):
            raise part
    return list(parts)


@contextmanager
def uploading(path: Address) -> Iterator[BinaryIO]:
    """Yield a file to write. The object appears, or replaces an older one, only if the block raises no error."""
    _make_parent(path)
    file = path.fs.open(path.path, "wb", block_size=BLOCK, autocommit=False)
    try:
        yield file
        file.close()
        file.commit()
    except BaseException:
        with suppress(Exception):
            file.close()
        with suppress(Exception):
            file.discard()
        raise


def write(path: Address, data: bytes) -> None:
    """Write an object with one request. An upload takes three."""
    _make_parent(path)
    path.fs.pipe_file(path.path, data)


def copy(source: Address, target: Address) -> None:
    """Copy within the storage, so that nothing is downloaded."""
    _make_parent(target)
    source.fs.cp_file(source.path, target.path)


def remove(path: Address) -> None:
    """Remove an object, or all under a folder. fsspec's own `rm` would read brackets in a name as a pattern."""
    targets = [path] if kind(path) == "file" else [path / name for name in names_under(path)]
    for target in targets:
        with suppress(FileNotFoundError):
            target.fs.rm_file(target.path)


def _make_parent(path: Address) -> None:
    """Make the parent folder on storage that has folders, such as SFTP. On S3 this could create a bucket instead."""
    if not path.drive:
        path.fs.makedirs(path.parent.path, exist_ok=True)


def _stamp_of(info: dict[str, Any]) -> tuple[int, int]:
    version = next((info[name] for name in _VERSION_FIELDS if info.get(name)), "")
    return info["size"] or 0, xxhash.xxh32_intdigest(str(version).encode())
