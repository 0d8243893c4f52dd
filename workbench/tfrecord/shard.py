"""Random access to one record file, through an index that is stored, cached or built."""

import io
import json
import threading
from array import array
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from workbench._util import cache, files
from workbench._util.progress import PATIENCE, Watcher, stage
from workbench.errors import CorruptImage, WorkbenchError
from workbench.tfrecord import framing
from workbench.tfrecord.framing import Damage
from workbench.tfrecord.manifest import ShardEntry, checksum

_UNPACKING = threading.Lock()


class Shard:
    """The valid records of one file, as it was on opening. No handle is kept, so threads and processes can share it."""

    def __init__(self, path: Path, split: str | None, *, is_compressed: bool = False) -> None:
        self.path = path.absolute()
        self.split = split
        self.is_compressed = is_compressed
        self.damage: list[Damage] = []
        self.count = 0
        self.was_scanned = False
        self._index_file: Path | None = None
        with files.explained(f"read {path}"):
            self._stamp = files.stamp(path)
            self.cache = cache.CacheEntry(path)
        self.size = self._stamp[0]
        self._unpacked = self.cache.path("plain")

    @property
    def is_unchanged(self) -> bool:
        return files.is_file(self.path) and files.stamp(self.path) == self._stamp

    def trust(self, index_file: Path, count: int) -> None:
        """Take an index that was written with the file. It is read on first use."""
        self._index_file = index_file.absolute()
        self.count = count

    def build_index(self, progress: Watcher) -> None:
        """Check the whole file, unless that was done since it last changed."""
        try:
            count, faults = json.loads(self.cache.read("report"))
            self.frames = np.frombuffer(self.cache.read("frames"), np.int64).reshape(count, 2)
            self.damage = [Damage(self.path, *fields) for fields in faults]
        except ValueError:  # the cache has no valid entry
            self.cache.renew()
            self.frames, self.damage = self._scan(progress)
            self.was_scanned = True
            report = len(self.frames), [(fault.record, fault.offset, fault.reason) for fault in self.damage]
            self.cache.write("frames", self.frames.tobytes())
            self.cache.write("report", json.dumps(report).encode())
        self.count = len(self.frames)

    def verify(self, entry: ShardEntry | None, progress: Watcher) -> list[Damage]:
        """Find the faults of the file as it is now."""
        if not files.is_file(self.path):
            return [Damage(self.path, None, None, "the file is missing")]
        frames, faults = self._scan(progress)
        if entry:
            faults += against_manifest(self.path, entry, len(frames), faults)
            if not faults and checksum(self.path) != entry.xxh128:
                faults.append(Damage(self.path, None, None, "its checksum differs from the one in the manifest"))
        return faults

    def read(self, position: int) -> bytes:
        offset, length = self.frames[position].tolist()
        with self._opened() as file:
            file.seek(offset)
            data = framing.unframe(file.read(length))
        if data is None:
            # The position counts valid records only, so add the corrupt ones before it.
            number = position + sum((fault.offset or 0) < offset for fault in self.damage)
            raise CorruptImage(str(Damage(self.path, number, offset, "the record's checksum is wrong")))
        return data

    def column(self, key: object, pick: Callable[[bytes], Any], advance: Callable[..., None]) -> list[Any]:
        """Apply `pick` to every record, with None for a corrupt one. The result is cached as JSON, under `key`."""
        name = cache.digest((key, self.count))
        with suppress(ValueError):  # the cache has no valid entry
            values: list[Any] = json.loads(self.cache.read(name))
            advance(self.count)
            return values
        values = []
        for start in range(0, self.count, 1000):
            frames = self.frames[start : start + 1000].tolist()
            with self._opened(buffered=True) as file:
                for offset, length in frames:
                    file.seek(offset)
                    record = framing.unframe(file.read(length))
                    values.append(None if record is None else pick(record))
            advance(len(frames))
        self.cache.renew()
        self.cache.write(name, json.dumps(values).encode())
        return values

    @cached_property
    def frames(self) -> NDArray[np.int64]:
        """The offset and length of each valid record."""
        if self._index_file:
            with suppress(WorkbenchError, ValueError):  # an index only saves time
                frames = np.loadtxt(io.BytesIO(files.read_bytes(self._index_file)), np.int64, ndmin=2)
                if _lie_end_to_end(frames, self.count, self.size):
                    return frames
        with self._opened():  # which refuses a stale dataset
            frames, damage = self._scan(progress=False)
        if damage or len(frames) != self.count:
            raise WorkbenchError(
                f"{self.path} has {len(frames):,} valid records, and its manifest lists {self.count:,}. "
                f"Restore both from a copy, or delete {self._index_file} and open the dataset again."
            )
        return frames

    @contextmanager
    def _opened(self, *, buffered: bool = False) -> Iterator[BinaryIO]:
        with files.unchanged(self.path, self._stamp, buffered=buffered) as file:
            if not self.is_compressed:
                yield file
                return
            with _UNPACKING:
                if not self._unpacked.exists():  # the cache may be emptied at any time
                    self._unpack(progress=False)
            with self._unpacked.open("rb", buffering=0) as unpacked:
                yield unpacked

    def _unpack(self, progress: Watcher) -> str | None:
        """Write an unpacked copy into the cache. Return why it stopped early, if it did."""
        try:
            with (
                stage(progress, f"Unpacking {self.path.name}", self.size, delay=PATIENCE) as advance,
                files.replacing(self._unpacked) as draft,
                files.explained(f"write an unpacked copy of {self.path} to {draft.parent}"),
                files.reader(self.path) as packed,
                draft.open("w+b") as target,
            ):
                return framing.inflate(packed, target, advance)
        except WorkbenchError:
            if self._unpacked.parent == cache.scratch_folder():
                raise
        # The cache may be full or read-only, so try once more in the scratch folder.
        self._unpacked = cache.scratch_folder() / self._unpacked.name
        return self._unpack(progress)

    def _scan(self, progress: Watcher) -> tuple[NDArray[np.int64], list[Damage]]:
        """Return the offset and length of each valid record, and the faults between them."""
        unpacking_fault = self._unpack(progress) if self.is_compressed else None
        frames = array("q")
        damage = []
        reported = 0  # bytes
        with (
            files.explained(f"read {self.path}"),
            files.reader(self._unpacked if self.is_compressed else self.path) as file,
        ):
            size = file.seek(0, io.SEEK_END)
            with stage(progress, f"Checking {self.path.name}", size, delay=PATIENCE) as advance:
                for number, (offset, length, fault) in enumerate(framing.scan(file)):
                    if fault:
                        damage.append(Damage(self.path, number, offset, fault))
                    else:
                        frames.extend((offset, length))
                    if offset - reported > 1 << 20:
                        advance(offset - reported)
                        reported = offset
                advance(size - reported)
        if unpacking_fault:
            damage.append(Damage(self.path, len(frames) // 2 + len(damage), size, unpacking_fault))
        return np.array(frames, np.int64).reshape(-1, 2), damage


def against_manifest(path: Path, entry: ShardEntry, valid: int, faults: list[Damage]) -> list[Damage]:
    """Find what only the manifest can tell: complete records that are missing or added."""
    size = files.stamp(path)[0]
    seen = valid + len(faults)
    is_as_listed = size == entry.size and seen == entry.count
    # The faults account for a difference, unless whole records are missing too.
    is_explained = faults and (size == entry.size or seen >= entry.count)
    if is_as_listed or is_explained:
        return []
    reason = f"it has {size:,} bytes, but the manifest lists {entry.count:,} records in {entry.size:,} bytes"
    return [Damage(path, min(seen, entry.count), min(size, entry.size), reason)]


def _lie_end_to_end(frames: NDArray[np.int64], count: int, size: int) -> bool:
    if frames.shape != (count, 2):
        return False
    ends = frames[:, 1].cumsum()
    return bool((frames[:, 1] > 0).all() and ends[-1] == size and (ends - frames[:, 1] == frames[:, 0]).all())
