"""Run a task's two steps: records into a spool, and from there into shards. An executor says where they run."""

import tempfile
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import xxhash
from numpy.typing import NDArray

from workbench._util import files
from workbench._util.capacity import cores
from workbench._util.progress import PATIENCE, Watcher, stage
from workbench._util.threads import ordered_map
from workbench.conversion.task import BLOCK, ROW, Prepared, Task, spool_name
from workbench.data.catalog import Skipped
from workbench.errors import WorkbenchError, counted, itemized

PILES = 32  # files that the spool is divided into for shuffling. More need more open files, and fewer need more disk

Advance = Callable[[int], object]
Shards = Mapping[Path, NDArray[np.int64]]  # the positions of each file's examples


@dataclass(frozen=True)
class Executor:
    """Does a task's work in threads. beam.py has the subclass that does it on other machines."""

    progress: Watcher
    workers: int | None = None

    @contextmanager
    def spool_folder(self, out: Path) -> Iterator[Path]:
        """Yield a folder on the output's disk, or for a bucket in the system's folder for temporary files."""
        with files.explained(f"write {out}"):
            files.make_folder(out)
            folder = tempfile.TemporaryDirectory(prefix=".spools-", dir=None if files.is_remote(out) else out)
        with folder as name:
            yield Path(name)

    def prepare(self, task: Task, spools: Path | None) -> Prepared:
        """Prepare all examples. Without a folder of spools, the records are thrown away."""
        with stage(self.progress, "Reading images", len(task.catalog)) as advance:
            return write_spool(task, range(len(task.catalog)), spools, 0, self.workers or cores(), advance)

    def write(self, task: Task, spools: Path, rows: NDArray[np.void], shards: Shards) -> list[str]:
        """Write the shards, and return their checksums."""
        order = np.concatenate(list(shards.values()))
        if task.needs_spool:
            _deal_into_piles(spools, rows, order, self.progress)
        with stage(self.progress, "Writing records", len(order)) as advance:
            return [write_shard(task, spools, rows.take(items), path, advance) for path, items in shards.items()]


def write_spool(
    task: Task, positions: range, spools: Path | None, number: int, workers: int, advance: Advance
) -> Prepared:
    """Prepare some examples, and put their records into the spool of this number."""
    step = task.chunk_size(workers)
    chunks = [positions[start : start + step] for start in range(0, len(positions), step)]
    parts = []
    size = 0
    with ExitStack() as stack:
        append: Callable[[bytes], int] = len  # with no spool, the records are only measured
        if spools:
            append = stack.enter_context(files.writing(spool_name(spools, number), spools.parent))
        for prepared, frames in stack.enter_context(ordered_map(task.prepare, chunks, workers)):
            prepared.rows["spool"] = number
            prepared.rows["offset"] += size
            parts.append(prepared)
            size += append(frames)
            advance(len(prepared.rows))
    return joined(parts)


def write_shard(task: Task, spools: Path, rows: NDArray[np.void], path: Path, advance: Advance) -> str:
    """Copy these rows' records into one file, which appears complete or not at all. Return its checksum."""
    with files.writing(path, path) as append:
        return copy_records(task, spools, rows, append, advance)


def copy_records(
    task: Task, spools: Path, rows: NDArray[np.void], append: Callable[[bytes], int], advance: Advance
) -> str:
    """Pass these rows' records to `append` in blocks, and return their checksum."""
    digest = xxhash.xxh3_128()
    # A block ends where a pile does, so that the pile can be removed at once.
    piles_before = rows["is_last"].cumsum() - rows["is_last"]
    blocks = _cut(rows, _starts(rows["length"]) // BLOCK + piles_before)
    # One thread gathers the next block while this one writes. A second would take the GIL from it at every read.
    with ordered_map(partial(task.framed, spools), blocks, 1) as contents:
        for block, content in zip(blocks, contents, strict=True):
            digest.update(content)
            append(content)
            if block[-1]["is_last"]:
                with suppress(OSError):  # if this fails, it is deleted later with its folder
                    spool_name(spools, int(block[-1]["spool"])).unlink()
            advance(len(block))
    return digest.hexdigest()


def joined(parts: Sequence[Prepared]) -> Prepared:
    faults = {position: reason for part in parts for position, reason in part.faults.items()}
    # As bytes, since NumPy would copy them field by field.
    return Prepared(np.frombuffer(bytearray().join(part.rows.data for part in parts), ROW), faults)


def refusal(faults: list[Skipped], advice: str) -> WorkbenchError:
    message = f"Nothing was written, because of {counted(len(faults), 'corrupt file')}:{itemized(faults)}"
    return WorkbenchError(message, advice=advice)


def _deal_into_piles(spools: Path, rows: NDArray[np.void], order: NDArray[np.int64], progress: Watcher) -> None:
    """Move the records of spool 0 into piles, and note that in `rows`. They must then be written in this `order`.

    This keeps the shuffle from doubling the disk space. Each shard reads from all parts of the spool, so the spool
    could be removed only after the last shard. A pile holds one part of the output, and is removed as soon as that part
    is written.
    """
    lengths = rows["length"]
    pile_size = int(lengths.sum()) // PILES + 1
    for number, pile in enumerate(_cut(order, _starts(lengths[order]) // pile_size), 1):
        rows["spool"][pile] = number
        rows["is_last"][pile[-1]] = True
    positions = np.sort(order)
    blocks = _cut(positions, _starts(lengths[positions]) // min(pile_size, BLOCK))
    with (
        stage(progress, "Shuffling records", len(positions), delay=PATIENCE) as advance,
        closing(_move_blocks(spools, rows, blocks[::-1])) as counts,  # from the end, so that the spool can shrink
    ):
        for count in counts:
            advance(count)


def _move_blocks(spools: Path, rows: NDArray[np.void], blocks: list[NDArray[np.int64]]) -> Generator[int, None, None]:
    """Move each block into its piles, and yield its count.

    The caller reports the progress, so that an error in a progress callback is not explained as a disk error.
    """
    with files.explained(f"write {spools.parent}"), ExitStack() as stack:
        numbers = range(1, int(rows["spool"].max()) + 1)
        piles = {number: stack.enter_context(spool_name(spools, number).open("wb")) for number in numbers}
        sizes = dict.fromkeys(numbers, 0)
        starts = [int(rows["offset"][block[0]]) for block in blocks]
        contents = stack.enter_context(ordered_map(partial(_cut_off, spool_name(spools, 0)), starts, 1))
        for block, start, content in zip(blocks, starts, contents, strict=True):
            offsets = []
            for number, offset, length in rows.take(block)[["spool", "offset", "length"]].tolist():
                offsets.append(sizes[number])
                sizes[number] += piles[number].write(content[offset - start : offset - start + length])
            rows["offset"][block] = offsets
            yield len(block)


def _cut_off(spool: Path, start: int) -> memoryview:
    """Remove the end of a file, and return it."""
    with spool.open("r+b", buffering=0) as file:
        file.seek(start)
        end = file.readall()
        file.truncate(start)
    return memoryview(end)


def _starts(lengths: NDArray) -> NDArray[np.int64]:
    return lengths.cumsum(dtype=np.int64) - lengths


def _cut(items: NDArray, keys: NDArray) -> list[NDArray]:
    """Cut an array wherever its items' keys change."""
    return np.split(items, np.flatnonzero(np.diff(keys)) + 1) if len(items) else []
