"""Records are moved a block at a time, each block gathered from many places in several files."""

import os
from collections.abc import Callable
from itertools import pairwise, repeat
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from workbench._util import buckets, files
from workbench.errors import WorkbenchError

BLOCK = 2 << 20  # bytes that are handled at a time


def blocks_of(lengths: NDArray, size: int = BLOCK) -> list[slice]:
    """Runs of records, each of about `size` bytes or else of one longer record."""
    starts = lengths.cumsum(dtype=np.int64) - lengths
    return runs_of(starts // size)


def runs_of(values: NDArray) -> list[slice]:
    """The stretches over which the value stays the same."""
    edges = [0, *(np.flatnonzero(values[1:] != values[:-1]) + 1).tolist(), len(values)]
    return [slice(start, stop) for start, stop in pairwise(edges) if start < stop]


def gathered(path_of: Callable[[int], Path], numbers: NDArray, offsets: NDArray, lengths: NDArray) -> list[bytes]:
    """For each stretch, `numbers` says which file it is in."""
    if files.is_remote(first := path_of(int(numbers[0]))):
        with files.explained(f"read {first}"):
            found = buckets.read_ranges(list(map(path_of, numbers.tolist())), offsets.tolist(), lengths.tolist())
    else:
        by_file, pieces = np.argsort(numbers, kind="stable"), np.empty(len(numbers), object)
        for run in runs_of(numbers[by_file]):
            own = by_file[run]
            pieces[own] = _read(path_of(int(numbers[own[0]])), offsets[own].tolist(), lengths[own].tolist())
        found = pieces.tolist()
    if sum(map(len, found)) != lengths.sum():
        short = path_of(int(numbers[np.argmax(lengths != list(map(len, found)))]))
        raise WorkbenchError(f"{short} grew shorter while it was read. Try again when it is complete.")
    return found


def _read(path: Path, offsets: list[int], lengths: list[int]) -> NDArray[np.object_]:
    # A memory map is quicker, but it counts the whole file as the process's memory, and a file that is cut
    # meanwhile kills the process.
    with files.explained(f"read {path}"), files.reader(path, ahead=False) as file:
        return np.fromiter(map(_read_at, repeat(file.fileno()), lengths, offsets), object, len(offsets))


def _seek_and_read(descriptor: int, length: int, offset: int) -> bytes:
    os.lseek(descriptor, offset, os.SEEK_SET)
    return os.read(descriptor, length)


_read_at = getattr(os, "pread", _seek_and_read)  # Windows has no pread
