"""A task's two steps in threads: records into a spool, and from there into shards."""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path

import numpy as np
import xxhash
from numpy.typing import NDArray

from workbench._util import files
from workbench._util.progress import Watcher, stage
from workbench._util.threads import ordered_map
from workbench.conversion.blocks import BLOCK, runs_of
from workbench.conversion.task import ROW, Prepared, Task, spool_name
from workbench.data.catalog import Skipped
from workbench.errors import WorkbenchError, counted, itemized


@contextmanager
def spool_folder(beside: Path) -> Iterator[Path]:
    """On the disk that the output goes to, or for a bucket in the system's folder for temporary files."""
    with files.explained(f"write {beside}"):
        files.make_folder(beside)
        folder = tempfile.TemporaryDirectory(prefix=".spools-", dir=None if files.is_remote(beside) else beside)
    with folder as name:
        yield Path(name)


def prepare_all(task: Task, spools: Path | None, workers: int, progress: Watcher) -> Prepared:
    """Without a folder of spools, the records are thrown away."""
    parts, size = [], 0
    with ExitStack() as stack:
        spool = stack.enter_context(files.writing(spool_name(spools, 0), spools.parent)) if spools else len
        advance = stack.enter_context(stage(progress, "Reading images", len(task.source)))
        for prepared, frames in stack.enter_context(ordered_map(task.prepare, task.chunks(workers), workers)):
            parts.append(placed(prepared, 0, size))
            size += spool(frames)
            advance(len(prepared.rows))
    return joined(parts)


def write_shard(task: Task, spools: Path, rows: NDArray[np.void], path: Path, advance: Callable[[int], None]) -> str:
    """Copy these rows' records into one file, which appears whole or not at all. Returns its checksum."""
    with files.writing(path, path) as append:
        return copy_records(task, spools, rows, append, advance)


def copy_records(
    task: Task, spools: Path, rows: NDArray[np.void], append: Callable[[bytes], int], advance: Callable[[int], None]
) -> str:
    digest, blocks = xxhash.xxh3_128(), [rows[block] for block in _blocks(rows)]
    # One thread gathers the next block while this one writes. A second would take the GIL from it at every read.
    with ordered_map(partial(task.framed, spools), blocks, 1) as contents:
        for block, content in zip(blocks, contents, strict=True):
            digest.update(content)
            append(content)
            if block[-1]["is_last"]:
                with suppress(OSError):  # it goes with its folder at the latest
                    spool_name(spools, int(block[-1]["spool"])).unlink()
            advance(len(block))
    return digest.hexdigest()


def _blocks(rows: NDArray[np.void]) -> list[slice]:
    """A block ends where a pile does, so that the pile can go at once."""
    lengths, is_last = rows["length"].astype(np.int64), rows["is_last"]
    return runs_of((lengths.cumsum() - lengths) // BLOCK + is_last.cumsum() - is_last)


def placed(prepared: Prepared, spool: int, start: int) -> Prepared:
    """Note where the records were written."""
    prepared.rows["offset"] += start
    prepared.rows["spool"] = spool
    return prepared


def joined(parts: Sequence[Prepared]) -> Prepared:
    faults = {position: reason for part in parts for position, reason in part.faults.items()}
    # As bytes, since NumPy would copy them field by field.
    return Prepared(np.frombuffer(bytearray().join(part.rows.data for part in parts), ROW), faults)


def refusal(faults: list[Skipped], advice: str) -> WorkbenchError:
    message = f"Nothing was written, because of {counted(len(faults), 'corrupt file')}:{itemized(faults)}"
    return WorkbenchError(message, advice=advice)
