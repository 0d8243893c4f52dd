"""The two heavy steps of a conversion, which run alike in threads and on Beam.

`prepare` turns items into finished records, which wait in a spool file while the splits are
planned. `write_shard` then copies them out in shuffled order. So each picture is read and decoded
once, and the plan knows which are bad or copies.
"""

import os
from collections.abc import Callable, Generator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import xxhash
from numpy.typing import NDArray

from workbench import files
from workbench.conversion.storage import Storage
from workbench.errors import BadPicture
from workbench.parallel import chunks, ordered_map
from workbench.progress import Watcher, stage
from workbench.records import examples, framing
from workbench.sources.binaries import BinReader
from workbench.sources.listing import Listing

# What is remembered of each item: 33 bytes. A length of 0 marks a bad one.
ROW = np.dtype(
    [
        ("digest", "u8"),
        ("offset", "i8"),
        ("length", "u4"),
        ("spool", "u4"),
        ("height", "u4"),
        ("width", "u4"),
        ("channels", "u1"),
    ]
)
_BLOCK = 2 << 20  # bytes that are handled at a time
_OPEN_SPOOLS = 100
_MOST_AROUND = 96  # bytes of framing, keys and label around the pixels of a simple record


class Prepared(NamedTuple):
    rows: NDArray[np.void]
    faults: dict[int, str]  # the reason for each bad item


@dataclass(frozen=True)
class Task:
    """What to make of each item of a listing."""

    listing: Listing
    storage: Storage
    layout: str  # imagenet, simple, or copied for records that stay as they are
    labels: Sequence[int]  # to store, for each class

    @property
    def keeps_bytes(self) -> bool:
        """Whether a binary's pixel bytes are stored as they lie."""
        is_plain = self.layout == "simple" and self.storage == Storage(fit=self.storage.fit)
        return is_plain and isinstance(self.listing.reader, BinReader)

    def chunks(self, workers: int) -> list[range]:
        reader, count = self.listing.reader, len(self.listing)
        if isinstance(reader, BinReader) and self.keeps_bytes:
            return chunks(count, reader.rows_in(_BLOCK))
        return chunks(count, max(1, min(32, count // (8 * workers))))

    def prepare(self, positions: range) -> tuple[Prepared, bytes | memoryview]:
        """The framed records of some items, end to end."""
        reader = self.listing.reader
        if isinstance(reader, BinReader) and self.keeps_bytes:
            return self._prepare_bytes(reader, positions)
        rows, faults, frames = np.zeros(len(positions), ROW), {}, []
        for row, position in enumerate(positions):
            try:
                record, content, shape = self._record(position)
                if len(record) > framing.MAX_RECORD:
                    raise BadPicture(f"it takes over {files.byte_size(framing.MAX_RECORD)}; give a size")
            except BadPicture as error:
                faults[position] = str(error)
                continue
            frames.append(framing.frame(record))
            rows[row] = (xxhash.xxh3_64_intdigest(content), 0, len(frames[-1]), 0, *shape)
        rows["offset"] = rows["length"].cumsum() - rows["length"]
        return Prepared(rows, faults), b"".join(frames)

    def _record(self, position: int) -> tuple[bytes, bytes, Sequence[int]]:
        """A serialized Example, the part of it that makes it a copy of another, and its picture's shape."""
        reader = self.listing.reader
        if self.layout == "copied":
            record = reader.record(position)  # type: ignore[attr-defined]
            return record, record, (0, 0, 0)
        stored, number = self.storage.store(*reader.read(position)), self.listing.classes[position]
        features: dict[str, bytes | str | int]
        if self.layout == "imagenet":
            features = {
                "image/encoded": stored.data,
                "image/class/label": self.labels[number],
                "image/class/text": self.listing.class_names[number],
                "image/filename": reader.name(position),
                "image/height": stored.height,
                "image/width": stored.width,
            }
        else:
            features = {"image": stored.data, "label": self.labels[number]}
            if self.storage.encoding == "raw":
                features |= {"height": stored.height, "width": stored.width}
        return examples.serialize(features), stored.data, stored[1:]

    def _prepare_bytes(self, reader: BinReader, positions: range) -> tuple[Prepared, bytes | memoryview]:
        """Records of one class differ only in pixels and checksum, so NumPy can fill them in."""
        pixels = reader.rows(positions)[:, reader.reading.label_bytes :]
        classes, size = self.listing.classes[positions.start : positions.stop], pixels.shape[1]
        rows = np.zeros(len(positions), ROW)
        rows["digest"] = np.fromiter(map(xxhash.xxh3_64_intdigest, pixels), np.uint64, len(rows))
        rows["height"], rows["width"], rows["channels"] = reader.reading.shape
        spooled, end = np.empty(len(rows) * (size + _MOST_AROUND), np.uint8), 0
        for number in np.unique(classes).tolist():
            black, white = (
                np.frombuffer(
                    framing.frame(examples.serialize({"image": shade * size, "label": self.labels[number]})), np.uint8
                )
                for shade in (b"\0", b"\xff")
            )
            members, start = np.flatnonzero(classes == number), int(np.argmax(black != white))
            frames = spooled[end : end + len(members) * len(black)].reshape(len(members), -1)
            frames[:, :start], frames[:, start + size :] = black[:start], black[start + size :]
            frames[:, start : start + size] = pixels[members]
            framing.seal(frames)
            rows["offset"][members] = end + len(black) * np.arange(len(members))
            rows["length"][members] = len(black)
            end += frames.size
        return Prepared(rows, {}), spooled[:end].data


def spool_name(folder: Path, number: int) -> Path:
    return folder / f"spool-{number}"


def placed(prepared: Prepared, spool: int, start: int) -> Prepared:
    """Note where the records were written."""
    prepared.rows["offset"] += start
    prepared.rows["spool"] = spool
    return prepared


def joined(parts: Sequence[Prepared]) -> Prepared:
    faults = {position: reason for part in parts for position, reason in part.faults.items()}
    return Prepared(np.concatenate([np.zeros(0, ROW), *(part.rows for part in parts)]), faults)


def prepare_all(task: Task, spools: Path | None, workers: int, progress: Watcher) -> Prepared:
    """Prepare every item in threads. Without a folder of spools, the records are thrown away."""
    parts = []
    with ExitStack() as stack:
        spool = stack.enter_context(spool_name(spools, 0).open("wb")) if spools else None
        advance = stack.enter_context(stage(progress, "Reading pictures", len(task.listing)))
        for prepared, frames in stack.enter_context(ordered_map(task.prepare, task.chunks(workers), workers)):
            if spool:
                placed(prepared, 0, spool.tell())
                spool.write(frames)
            parts.append(prepared)
            advance(len(prepared.rows))
    return joined(parts)


def write_shard(spools: Path, rows: NDArray[np.void], path: Path, advance: Callable[[int], None]) -> str:
    """Copy these rows' records into one file, which appears whole or not at all. Returns its checksum."""
    digest = xxhash.xxh3_128()

    def write(frames: list[bytes]) -> int:
        digest.update(block := b"".join(frames))
        shard.write(block)
        return len(frames)

    # One thread writes a block while this one gathers the next.
    with (
        files.replacing(path) as draft,
        draft.open("wb") as shard,
        closing(_gathered(spools, rows)) as blocks,
        ordered_map(write, blocks, 1) as counts,
    ):
        for count in counts:
            advance(count)
    return digest.hexdigest()


def _gathered(spools: Path, rows: NDArray[np.void]) -> Generator[list[bytes], None, None]:
    opened: dict[int, int] = {}

    def spool(number: int) -> int:
        if number not in opened:
            if len(opened) == _OPEN_SPOOLS:
                os.close(opened.popitem()[1])
            opened[number] = os.open(spool_name(spools, number), os.O_RDONLY | getattr(os, "O_BINARY", 0))
        return opened[number]

    try:
        for part in chunks(len(rows), max(1, _BLOCK // int(rows["length"].mean())) if len(rows) else 1):
            block = rows[part.start : part.stop]
            numbers, lengths, offsets = (block[name].tolist() for name in ("spool", "length", "offset"))
            frames = list(map(_read_at, map(spool, numbers), lengths, offsets))
            if list(map(len, frames)) != lengths:
                raise OSError(f"a file in {spools} is cut short")
            yield frames
    finally:
        for descriptor in opened.values():
            os.close(descriptor)


def _seek_and_read(descriptor: int, length: int, offset: int) -> bytes:
    os.lseek(descriptor, offset, os.SEEK_SET)
    return os.read(descriptor, length)


_read_at = getattr(os, "pread", _seek_and_read)  # Windows has no pread
