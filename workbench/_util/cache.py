"""The disk cache: results about a file, kept until the file changes or the space is needed."""

import atexit
import os
import shutil
import tempfile
import time
from collections.abc import Collection
from contextlib import suppress
from functools import cache
from pathlib import Path

import platformdirs
import xxhash

from workbench._util import files
from workbench.errors import WorkbenchError

MAX_BYTES = 2 << 30  # not counting the entries of the dataset that is being opened
MAX_IDLE = 30 * 24 * 3600  # seconds
_FEW = 16  # a cache of up to this many entries is pruned after every addition
_VERSION = 2
_ORIGIN = "origin"  # the file in each entry that holds the path of the cached file

_next_pruning = 0.0


class CacheEntry:
    """The cache's folder for one file, as it is now. Writing to it only saves time, so it may fail."""

    def __init__(self, path: Path) -> None:
        self._origin = str(path.resolve())
        self.folder = entries() / digest(self._origin)
        # Each name in the folder begins with this digest, so a file that has changed finds no old results.
        state: tuple[int, ...] = (_VERSION, *files.stamp(path))
        if not files.is_remote(path):
            status = path.stat()
            state += status.st_ctime_ns, status.st_ino  # unlike the modification time, these cannot be set back
        self._state = digest(state)

    def path(self, name: str) -> Path:
        return self.folder / f"{self._state}.{name}"

    def read(self, name: str) -> bytes:
        """Return what was written under this name, or no bytes if nothing was."""
        try:
            os.utime(self.folder)  # which marks it as recently used
            return self.path(name).read_bytes()
        except OSError:
            return b""

    def write(self, name: str, data: bytes) -> None:
        with suppress(WorkbenchError):
            files.write_bytes(self.path(name), data)

    def renew(self) -> None:
        """Drop what is known of the file's earlier states."""
        with suppress(OSError):
            self.folder.mkdir(parents=True, exist_ok=True)
            (self.folder / _ORIGIN).write_bytes(os.fsencode(self._origin))
            for path in self.folder.iterdir():
                if not path.name.startswith((".", _ORIGIN, self._state)):
                    path.unlink()


def folder() -> Path:
    return Path(os.environ.get("WORKBENCH_CACHE") or platformdirs.user_cache_dir("tfrecord-workbench"))


def data_folder() -> Path:
    """Return the folder of the real flowers and the pretrained weights."""
    return Path(os.environ.get("WORKBENCH_DATA") or folder()).expanduser().absolute()


def entries() -> Path:
    """Return the folder that has a subfolder for each thing that is remembered. `prune` removes entire subfolders."""
    return folder().absolute() / "index"


@cache
def scratch_folder() -> Path:
    """Return a temporary folder of this process, for when the cache cannot be written."""
    path = tempfile.mkdtemp(prefix="workbench-")
    atexit.register(shutil.rmtree, path, ignore_errors=True)
    return Path(path)


def prune(needed: Collection[Path]) -> None:
    """Remove entries whose file is gone or long unused, and then the least recently used past `MAX_BYTES`."""
    global _next_pruning
    began = time.monotonic()
    if began < _next_pruning:
        return
    kept_bytes = 0
    newest_first = []
    with suppress(OSError):
        newest_first = sorted(filter(Path.is_dir, entries().iterdir()), key=os.path.getmtime, reverse=True)
        for entry in newest_first:
            if entry in needed:
                continue
            size = sum(path.stat().st_size for path in entry.iterdir())
            if kept_bytes + size > MAX_BYTES or _is_abandoned(entry):
                shutil.rmtree(entry, ignore_errors=True)
            else:
                kept_bytes += size
    # A large cache is looked through less often, or opening many files in a row would take quadratic time.
    seconds = time.monotonic() - began
    _next_pruning = began + 20 * seconds if len(newest_first) > _FEW else 0


def digest(value: object) -> str:
    return xxhash.xxh3_64_hexdigest(ascii(value).encode())


def _is_abandoned(entry: Path) -> bool:
    if (entry / _ORIGIN).exists():
        origin = (entry / _ORIGIN).read_bytes()
        if b"://" not in origin and not os.path.exists(origin):
            return True
    return time.time() - entry.stat().st_mtime > MAX_IDLE
