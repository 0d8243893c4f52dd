"""Read many small stretches from several files, in any order."""

import os
from collections.abc import Callable, Generator
from pathlib import Path

from numpy.typing import NDArray

from workbench._util import buckets, files
from workbench._util.threads import chunks
from workbench.errors import WorkbenchError

Blocks = Generator[list[bytes], None, None]

BLOCK = 2 << 20  # bytes that are handled at a time
_MOST_OPEN = 100


def gathered(path_of: Callable[[int], Path], numbers: NDArray, offsets: NDArray, lengths: NDArray) -> Blocks:
    """For each stretch, `numbers` says which file it is in."""
    opened: dict[int, int] = {}

    def descriptor(number: int) -> int:
        if number not in opened:
            if len(opened) == _MOST_OPEN:
                os.close(opened.popitem()[1])
            opened[number] = os.open(path_of(number), os.O_RDONLY | getattr(os, "O_BINARY", 0))
        return opened[number]

    try:
        for part in chunks(len(lengths), max(1, BLOCK // int(lengths.mean())) if len(lengths) else 1):
            which, where, wanted = (column[part.start : part.stop].tolist() for column in (numbers, offsets, lengths))
            with files.explained(f"read {path_of(which[0])}"):
                if files.is_remote(path_of(which[0])):
                    block = buckets.read_ranges(list(map(path_of, which)), where, wanted)
                else:
                    block = list(map(_read_at, map(descriptor, which), wanted, where))
            if (got := list(map(len, block))) != wanted:
                short = next(number for number, a, b in zip(which, got, wanted, strict=True) if a != b)
                raise WorkbenchError(f"{path_of(short)} grew shorter while it was read. Try again when it is complete.")
            yield block
    finally:
        for one in opened.values():
            os.close(one)


def _seek_and_read(descriptor: int, length: int, offset: int) -> bytes:
    os.lseek(descriptor, offset, os.SEEK_SET)
    return os.read(descriptor, length)


_read_at = getattr(os, "pread", _seek_and_read)  # Windows has no pread
