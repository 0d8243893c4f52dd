"""Deal a spool into piles, so that shuffling it needs little more disk than it takes itself.

Each shard draws on all of a spool, which could therefore go only once the last shard is whole. A pile holds the
records of one stretch of the output, and goes as soon as that stretch is written. The spool is dealt from its end,
and is cut short as the piles grow.
"""

from collections.abc import Generator
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from workbench._util import files
from workbench._util.progress import PATIENCE, Watcher, stage
from workbench._util.threads import ordered_map
from workbench.conversion.blocks import BLOCK, blocks_of
from workbench.conversion.task import spool_name

PILES = 32  # all are open at once, and one at a time lies on the disk twice


def deal(spools: Path, rows: NDArray[np.void], order: NDArray[np.int64], progress: Watcher) -> None:
    """Move the records of spool 0, and note their new places in `rows`. They must then be written in this `order`."""
    pile_size = int(rows["length"].sum()) // PILES + 1
    for number, pile in enumerate(blocks_of(rows["length"][order], pile_size), 1):
        rows["spool"][order[pile]] = number
        rows["is_last"][order[pile][-1]] = True
    items = np.sort(order)
    blocks = [items[block] for block in blocks_of(rows["length"][items], min(pile_size, BLOCK))]
    with (
        stage(progress, "Shuffling records", len(items), delay=PATIENCE) as advance,
        closing(_moved(spools, rows, blocks[::-1])) as counts,
    ):
        for count in counts:
            advance(count)


def _moved(spools: Path, rows: NDArray[np.void], blocks: list[NDArray[np.int64]]) -> Generator[int, None, None]:
    """Yields after each block, so that what a progress callback raises is not put down to the disk."""
    with files.explained(f"write {spools.parent}"), ExitStack() as stack:
        numbers = range(1, int(rows["spool"].max()) + 1)
        piles = {number: stack.enter_context(spool_name(spools, number).open("wb")) for number in numbers}
        sizes = dict.fromkeys(numbers, 0)
        starts = [int(rows["offset"][items[0]]) for items in blocks]
        contents = stack.enter_context(ordered_map(partial(_cut_off, spool_name(spools, 0)), starts, 1))
        for items, start, content in zip(blocks, starts, contents, strict=True):
            offsets = []
            for number, offset, length in rows.take(items)[["spool", "offset", "length"]].tolist():
                offsets.append(sizes[number])
                sizes[number] += piles[number].write(content[offset - start : offset - start + length])
            rows["offset"][items] = offsets
            yield len(items)


def _cut_off(spool: Path, start: int) -> memoryview:
    with spool.open("r+b", buffering=0) as file:
        file.seek(start)
        end = file.readall()
        file.truncate(start)
    return memoryview(end)
