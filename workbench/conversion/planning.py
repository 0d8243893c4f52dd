"""Which item goes into which shard, and where. Pure: no file is touched."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from workbench.records.naming import SPLITS
from workbench.sources.listing import UNSPLIT

SHARD_BYTES = 128 << 20  # TensorFlow advises 100 to 200 MB


class ShardPlan(NamedTuple):
    name: str
    split: str
    items: NDArray[np.int64]


def shuffled(count: int, seed: int) -> NDArray[np.int64]:
    # RandomState is the generator whose stream NumPy promises never to change.
    return np.random.RandomState(seed).permutation(count).astype(np.int64)


def copies(digests: NDArray[np.uint64]) -> list[NDArray[np.int64]]:
    """The groups of positions that share a digest."""
    order = np.argsort(digests, kind="stable")
    edges = np.flatnonzero(np.r_[True, digests[order][1:] != digests[order][:-1], True])
    several = np.flatnonzero(np.diff(edges) > 1)
    return sorted((order[edges[n] : edges[n + 1]] for n in several), key=lambda group: group[0])


def quotas(count: int, shares: tuple[float, ...]) -> NDArray[np.int64]:
    """Whole numbers nearest to the shares. No split that has a share goes empty while another can spare one."""
    exact = np.round(np.array(shares) * count, 6)
    whole = exact.astype(np.int64)
    whole[np.argsort(whole - exact, kind="stable")[: count - whole.sum()]] += 1
    for split in np.flatnonzero(shares):
        # Training may take a class's only image; the others only one that is spare.
        if whole[split] == 0 and whole.max() > (split > 0):
            whole[whole.argmax()] -= 1
            whole[split] += 1
    return whole


def assign_splits(
    classes: NDArray[np.int32],
    ready: NDArray[np.int8],
    digests: NDArray[np.uint64],
    shares: tuple[float, ...],
    seed: int,
) -> NDArray[np.int8]:
    """Give each UNSPLIT item a split, class by class. Copies of one image stay together."""
    splits, random = ready.copy(), np.random.RandomState([seed, 1])
    classes = np.unique(classes, return_inverse=True)[1].astype(np.int32)
    sizes = np.bincount(classes[ready == UNSPLIT], minlength=classes.max(initial=0) + 1)
    room = np.array([quotas(int(size), shares) for size in sizes])

    for group in sorted(copies(digests), key=len, reverse=True):
        free, fixed = group[ready[group] == UNSPLIT], ready[group][ready[group] != UNSPLIT]
        own = room[classes[group[0]]]
        fits = np.where(own >= len(free), own, 0)
        split = fixed[0] if len(fixed) else random.choice(len(own), p=fits / fits.sum()) if fits.any() else own.argmax()
        splits[free] = split
        np.subtract.at(room, (classes[free], split), 1)

    rest = random.permutation(np.flatnonzero(splits == UNSPLIT))
    rest = rest[np.argsort(classes[rest], kind="stable")]
    ends = np.bincount(classes[rest], minlength=len(room)).cumsum()
    for members, own in zip(np.split(rest, ends[:-1]), room, strict=True):
        splits[members] = np.repeat(np.arange(len(own)), np.maximum(own, 0))[: len(members)]
    return splits


def plan_shards(
    items: NDArray[np.int64], splits: NDArray[np.int8], sizes: NDArray[np.int64], shards: int | None, seed: int
) -> list[ShardPlan]:
    """Shuffle the items into shards. `shards` is for the largest split; the others get fewer in proportion."""
    order, plans = shuffled(len(items), seed), []
    for number, split in enumerate(SPLITS):
        members = order[splits[order] == number]
        if not len(members):
            continue
        if shards is None:
            count = math.ceil(sizes[members].sum() / SHARD_BYTES)
        else:
            count = round(shards * len(members) / np.bincount(splits).max())
        parts = np.array_split(items[members], min(max(1, count), len(members)))
        plans += [ShardPlan(f"{split}-{n:05d}-of-{len(parts):05d}", split, part) for n, part in enumerate(parts)]
    return plans
