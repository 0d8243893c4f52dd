"""Which item goes into which shard, and where. Pure: no file is touched."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from workbench.data.splits import SPLITS, split_number
from workbench.tfrecord.manifest import NO_SPLIT, shard_name

SHARD_BYTES = 128 << 20  # TensorFlow advises 100 to 200 MB


class ShardPlan(NamedTuple):
    name: str
    split: str | None
    items: NDArray[np.int64]


def shuffled(count: int, seed: int) -> NDArray[np.int64]:
    # RandomState is the generator whose stream NumPy promises never to change.
    return np.random.RandomState(seed).permutation(count).astype(np.int64)


def plan_shards(
    items: NDArray[np.int64], splits: NDArray[np.int8], sizes: NDArray[np.int64], shards: int | None, seed: int | None
) -> list[ShardPlan]:
    """`shards` is for the largest split, and the others get fewer in proportion. A seed of None keeps the order."""
    order, plans = np.arange(len(items)) if seed is None else shuffled(len(items), seed), []
    for split in (*SPLITS, None):
        members = order[splits[order] == split_number(split)]
        if not len(members):
            continue
        if shards is None:
            count = math.ceil(sizes[members].sum() / SHARD_BYTES)
        else:
            count = round(shards * len(members) / np.bincount(splits + 1).max())
        parts = np.array_split(items[members], min(max(1, count), len(members)))
        plans += [ShardPlan(shard_name(split or NO_SPLIT, n, len(parts)), split, part) for n, part in enumerate(parts)]
    return plans
