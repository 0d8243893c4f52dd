"""Groups: examples that belong in one split, such as one patient's images or one photo's altered copies."""

import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence

import numpy as np
from numpy.typing import NDArray

from workbench.data.splits import UNSPLIT, assign_splits, split_names

_ROBOFLOW = re.compile(r"(?:.*/)??(?:([^/]+)/)?([^/]+)\.rf\.[0-9A-Za-z]{16,}\.\w+")


def group_of_file(filename: str | None) -> str | None:
    """Roboflow names each altered copy of a photo `PHOTO.rf.HASH.jpg`. Two class folders may each have a PHOTO."""
    if not filename or ".rf." not in filename or not (match := _ROBOFLOW.fullmatch(filename)):
        return None
    folder, photo = match.groups()
    return photo if folder in (None, "images") or split_names([folder])[folder] else f"{folder}/{photo}"


def families(digests: NDArray[np.uint64], groups: Sequence[str | None]) -> list[list[int]]:
    """The positions that must stay together: those that share a group or an image, and so on from there."""
    parents = list(range(len(digests)))

    def root(position: int) -> int:
        while parents[position] != position:
            parents[position] = parents[parents[position]]
            position = parents[position]
        return position

    first: dict[Hashable, int] = {}
    for position, keys in enumerate(zip(digests.tolist(), groups, strict=True)):
        for key in keys:
            if key is not None:
                parents[root(position)] = root(first.setdefault(key, position))
    found = defaultdict(list)
    for position in range(len(parents)):
        found[root(position)].append(position)
    return list(found.values())


def split_groups(
    classes: NDArray[np.int32],
    ready: NDArray[np.int8],
    digests: NDArray[np.uint64],
    groups: Sequence[str | None] | None,
    shares: tuple[float, ...],
    seed: int,
) -> NDArray[np.int8]:
    """As `assign_splits`, and each group stays whole."""
    if not groups or max(Counter(filter(None, groups)).values(), default=0) < 2:
        return assign_splits(classes, ready, digests, shares, seed)
    splits, free = ready.copy(), []
    for family in families(digests, groups):
        if fixed := [split for split in ready[family].tolist() if split != UNSPLIT]:
            splits[[position for position in family if ready[position] == UNSPLIT]] = fixed[0]
        else:
            free.append(family)
    for family, split in zip(free, deal(free, classes, shares, seed), strict=True):
        splits[family] = split
    return splits


def deal(families: list[list[int]], classes: NDArray[np.int32], shares: Sequence[float], seed: int) -> list[int]:
    """A part for each family, so that every class is divided as nearly by `shares` as whole families allow.

    The largest go first, each to the part that is furthest behind in its classes, as seats are shared out by votes.
    """
    order = np.random.RandomState([seed, 3]).permutation(len(families)).tolist()
    order.sort(key=lambda number: -len(families[number]))
    parts, of = [part for part, share in enumerate(shares) if share > 0], classes.tolist()
    held: dict[int, Counter[int]] = {part: Counter() for part in parts}
    sizes, dealt = dict.fromkeys(parts, 0), [0] * len(families)
    for done, number in enumerate(order):
        own = Counter(of[position] for position in families[number])
        empty = [part for part in parts if not sizes[part]]
        costs = [
            (
                sum(count * (2 * held[part][one] + count) for one, count in own.items()) / shares[part],
                sizes[part] / shares[part],
                part,
            )
            for part in (empty if len(empty) >= len(order) - done else parts)  # none goes without while it need not
        ]
        dealt[number] = part = min(costs)[-1]
        held[part].update(own)
        sizes[part] += len(families[number])
    return dealt


def in_several_splits(groups: Sequence[str | None], splits: NDArray[np.int8]) -> dict[str, list[int]]:
    """The positions of each group that does not keep to one split."""
    members = defaultdict(list)
    for position, group in enumerate(groups):
        if group is not None:
            members[group].append(position)
    of = splits.tolist()
    return {group: own for group, own in members.items() if len({of[position] for position in own} - {UNSPLIT}) > 1}
