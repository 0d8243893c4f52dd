"""The two heavy steps of a conversion, which run alike in threads and on Beam.

`prepare` turns items into finished records, which wait in a spool file while the splits are
planned. `write_shard` then copies them out in shuffled order. So each image is read and decoded
once, and the plan knows which are bad or copies. A binary whose bytes are kept needs no decoding,
and so serves as its own spool.
"""

import math
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import xxhash
from numpy.typing import NDArray

from workbench import files
from workbench.conversion.gathering import BLOCK, Blocks, gathered
from workbench.conversion.storage import Storage
from workbench.errors import BadPicture
from workbench.parallel import chunks, ordered_map
from workbench.progress import Watcher, stage
from workbench.records import examples, framing
from workbench.sources.binaries import BinReader
from workbench.sources.listing import Listing

# What is remembered of each item: 37 bytes. A length of 0 marks a bad one.
ROW = np.dtype(
    [
        ("position", "u4"),
        ("digest", "u8"),
        ("offset", "i8"),
        ("length", "u4"),
        ("spool", "u4"),
        ("height", "u4"),
        ("width", "u4"),
        ("channels", "u1"),
    ]
)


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
    def kept_binary(self) -> BinReader | None:
        """The source, if it is a binary whose pixel bytes are stored as they lie."""
        reader = self.listing.reader
        is_plain = self.layout == "simple" and self.storage == Storage(fit=self.storage.fit)
        return reader if is_plain and isinstance(reader, BinReader) else None

    def chunks(self, workers: int) -> list[range]:
        count = len(self.listing)
        if binary := self.kept_binary:
            return chunks(count, binary.rows_in(BLOCK))
        return chunks(count, max(1, min(32, count // (8 * workers))))

    def prepare(self, positions: range) -> tuple[Prepared, bytes]:
        """What to remember of some items, and what to spool: their framed records, end to end."""
        if binary := self.kept_binary:
            return Prepared(self._binary_rows(binary, positions), {}), b""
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
            rows[row] = (position, xxhash.xxh3_64_intdigest(content), 0, len(frames[-1]), 0, *shape)
        rows["offset"] = rows["length"].cumsum() - rows["length"]
        return Prepared(rows, faults), b"".join(frames)

    def framed(self, spools: Path, rows: NDArray[np.void]) -> Blocks:
        """The records of prepared items."""
        if (binary := self.kept_binary) is None:
            yield from gathered(partial(spool_name, spools), rows["spool"], rows["offset"], rows["length"])
            return
        around = map(self._around.__getitem__, self.listing.classes[rows["position"]].data)
        for block in gathered(binary.paths.__getitem__, *binary.locate(rows["position"])):
            yield framing.frames(list(map(bytes.join, block, around)))

    def _record(self, position: int) -> tuple[bytes, bytes, Sequence[int]]:
        """A serialized Example, the part of it that makes it a copy of another, and its image's shape."""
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

    def _binary_rows(self, reader: BinReader, positions: range) -> NDArray[np.void]:
        pixels = reader.rows(positions)[:, reader.reading.label_bytes :]
        lengths = [framing.HEADER + sum(map(len, pair)) + pixels.shape[1] + framing.FOOTER for pair in self._around]
        rows = np.zeros(len(positions), ROW)
        rows["position"] = np.arange(positions.start, positions.stop)
        rows["digest"] = np.fromiter(map(xxhash.xxh3_64_intdigest, pixels), np.uint64, len(rows))
        rows["length"] = np.take(lengths, self.listing.classes[positions.start : positions.stop])
        rows["height"], rows["width"], rows["channels"] = reader.reading.shape
        return rows

    @cached_property
    def _around(self) -> list[list[bytes]]:
        """For each class, the bytes before and after a binary's pixels. They are the same in all its records."""
        assert self.kept_binary is not None
        size = math.prod(self.kept_binary.reading.shape)
        return [examples.around({"label": label}, "image", size) for label in self.labels]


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
        advance = stack.enter_context(stage(progress, "Reading images", len(task.listing)))
        for prepared, frames in stack.enter_context(ordered_map(task.prepare, task.chunks(workers), workers)):
            if spool:
                placed(prepared, 0, spool.tell())
                spool.write(frames)
            parts.append(prepared)
            advance(len(prepared.rows))
    return joined(parts)


def write_shard(task: Task, spools: Path, rows: NDArray[np.void], path: Path, advance: Callable[[int], None]) -> str:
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
        closing(task.framed(spools, rows)) as blocks,
        ordered_map(write, blocks, 1) as counts,
    ):
        for count in counts:
            advance(count)
    return digest.hexdigest()
