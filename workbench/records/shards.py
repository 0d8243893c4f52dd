"""Random access to one record file, through an index that is stored, cached or built."""

import atexit
import json
import os
import shutil
import tempfile
from array import array
from collections.abc import Callable, Iterator
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray

from workbench import files
from workbench.errors import BadPicture, WorkbenchError
from workbench.progress import Watcher, stage
from workbench.records import containers, framing
from workbench.records.framing import Damage

_CACHE_VERSION = 1
PATIENCE = 0.5  # seconds before work that is usually instant draws a bar


class DamagedRecord(BadPicture):
    """A record whose checksum fails when it is read. The message says where."""


class Shard:
    """The valid records of one file. No file handle is kept, so threads and processes can share it."""

    def __init__(self, path: Path, split: str | None, compression: str | None = None) -> None:
        self.path, self.split, self.compression = path.absolute(), split, compression
        self.damage: list[Damage] = []
        self.count = 0
        self._index_file: Path | None = None
        stat = path.stat()
        self.size = stat.st_size
        # Any change to the file changes its name in the cache. A change time cannot be set back.
        state = (_CACHE_VERSION, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns, stat.st_ino)
        self._names = _digest(str(path.resolve())), _digest(state)

    def trust(self, index_file: Path, count: int) -> None:
        """Take an index that was written with the file. It is read on first use."""
        self._index_file, self.count = index_file, count

    def build_index(self, progress: Watcher) -> None:
        """Check the whole file, unless that was done since it last changed."""
        index, report = self._cached("index.npy"), self._cached("damage.json")
        try:
            self._frames = np.load(index)
            self.damage = [Damage(self.path, *fields) for fields in json.loads(report.read_bytes())]
            if self.compression:
                self._cached("plain").stat()
        except (OSError, ValueError, EOFError):
            for stale in index.parent.glob(f"{self._names[0]}-*"):
                stale.unlink(missing_ok=True)
            self._frames, self.damage = self.check(progress)
            with files.replacing(index) as draft:
                np.save(draft, self._frames)
            files.write_bytes(report, json.dumps([(d.record, d.offset, d.reason) for d in self.damage]).encode())
        self.count = len(self._frames)

    def check(self, progress: Watcher) -> tuple[NDArray[np.int64], list[Damage]]:
        """Offset and length of each valid record, and the faults between them."""
        stopped = None
        if self.compression:
            with (
                stage(progress, f"Unpacking {self.path.name}", self.size, delay=PATIENCE) as advance,
                files.replacing(self._cached("plain")) as draft,
                self.path.open("rb") as source,
                draft.open("w+b") as target,
            ):
                stopped = containers.inflate(source, target, advance)
        frames, damage, size, told = array("q"), [], os.path.getsize(self._plain), 0
        with (
            stage(progress, f"Checking {self.path.name}", size, delay=PATIENCE) as advance,
            open(self._plain, "rb") as file,
        ):
            for number, (offset, length, fault) in enumerate(framing.scan(file)):
                if fault:
                    damage.append(Damage(self.path, number, offset, fault))
                else:
                    frames.extend((offset, length))
                if offset - told > 1 << 20:
                    advance(offset - told)
                    told = offset
            advance(size - told)
        if stopped:
            damage.append(Damage(self.path, len(frames) // 2 + len(damage), size, stopped))
        return np.array(frames, np.int64).reshape(-1, 2), damage

    def read(self, position: int) -> bytes:
        offset, length = self._frames[position].tolist()
        try:
            with open(self._plain, "rb", buffering=0) as file:
                file.seek(offset)
                data = framing.unframe(file.read(length))
        except OSError as error:
            raise WorkbenchError(f"Could not read {self.path}: {error.strerror}. Open the records again.") from error
        if data is None:
            number = position + sum((fault.offset or 0) < offset for fault in self.damage)
            reason = "the record is damaged, or the file has changed since it was opened"
            raise DamagedRecord(str(Damage(self.path, number, offset, reason)))
        return data

    def records(self) -> Iterator[bytes | None]:
        """Every record in order, or None for one that has gone bad."""
        with files.explained(f"read {self.path}"), open(self._plain, "rb") as file:
            for offset, length in self._frames:
                file.seek(offset)
                yield framing.unframe(file.read(length))

    def column(self, name: object, pick: Callable[[bytes | None], Any], advance: Callable[..., None]) -> list[Any]:
        """`pick` of every record, cached under `name`. The values must suit JSON."""
        path = self._cached(f"{_digest((name, self.count))}.json")
        try:
            values: list[Any] = json.loads(path.read_bytes())
            advance(self.count)
        except (OSError, ValueError):
            values = []
            for record in self.records():
                values.append(pick(record))
                if len(values) % 1000 == 0:
                    advance(1000)
            advance(len(values) % 1000)
            files.write_bytes(path, json.dumps(values).encode())
        return values

    @cached_property
    def _frames(self) -> NDArray[np.int64]:
        if self._index_file:
            try:
                frames = np.loadtxt(self._index_file, np.int64, ndmin=2)
                if is_index(frames, self.count, self.size):
                    return frames
            except (OSError, ValueError):
                pass  # an index only saves time
        frames, damage = self.check(False)
        if damage or len(frames) != self.count:
            raise WorkbenchError(f"{self.path} and its index are damaged. Delete the index, and open it again.")
        return frames

    @cached_property
    def _plain(self) -> str:
        return str(self._cached("plain") if self.compression else self.path)

    def _cached(self, suffix: str) -> Path:
        return _index_folder() / f"{'-'.join(self._names)}.{suffix}"


def is_index(frames: NDArray[np.int64], count: int, size: int) -> bool:
    """Whether `count` frames lie end to end over `size` bytes."""
    if frames.shape != (count, 2):
        return False
    ends = frames[:, 1].cumsum()
    return bool((frames[:, 1] > 0).all() and ends[-1] == size and (ends - frames[:, 1] == frames[:, 0]).all())


def _index_folder() -> Path:
    folder = files.cache_folder() / "index"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        if os.access(folder, os.W_OK):
            return folder
    except OSError:
        pass
    return _scratch_folder()


@cache
def _scratch_folder() -> Path:
    """A cache for this process alone, where the user's cannot be written."""
    folder = tempfile.mkdtemp(prefix="workbench-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return Path(folder)


def _digest(value: object) -> str:
    return xxhash.xxh3_64_hexdigest(ascii(value).encode())
