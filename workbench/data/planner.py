"""The split planner. It deals out families: an image with its copies, its near-duplicates and its group."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from workbench._util.disjoint_sets import DisjointSets, sharing
from workbench._util.progress import Watcher
from workbench.data.catalog import Catalog
from workbench.data.copies import find_copies, fingerprints
from workbench.data.splits import SPLITS, TEST, TRAIN, UNSPLIT, VALIDATION
from workbench.errors import WorkbenchError, counted, listed, warn

UNGROUP = "If the images of a group are unrelated, open the dataset with {group_column=False}."


@dataclass(frozen=True)
class Families:
    """Each example's family, class and group."""

    labels: NDArray[np.int64]  # equal within a family
    classes: NDArray[np.int32]
    groups: NDArray[np.object_]  # None for an example in no group

    @classmethod
    def of(cls, copies: NDArray, classes: NDArray[np.int32], groups: Sequence[str | None] = ()) -> Self:
        """Join the sets of `copies`, which are labels, wherever they share a group."""
        sets = DisjointSets(len(copies))
        sets.join_equal(copies)
        first_members: dict[str, int] = {}
        for position, group in enumerate(groups):
            if group is not None:
                sets.join(position, first_members.setdefault(group, position))
        return cls(sets.labels(), classes, np.array(groups, object) if len(groups) else np.full(len(copies), None))

    def take(self, which: NDArray) -> Self:
        """Return some of the examples, by mask or by position."""
        return type(self)(self.labels[which], self.classes[which], self.groups[which])

    def related_to(self, which: NDArray) -> NDArray[np.bool_]:
        """Tell for each example whether its family has one of some examples, which are given by mask or by position."""
        return np.isin(self.labels, self.labels[which])

    def split(self, shares: Sequence[float], seed: int, ready: NDArray[np.int8] | None = None) -> NDArray[np.int8]:
        """Divide each class by `shares`, as nearly as whole families allow.

        An example that has a `ready` split keeps it, and the rest of its family joins it.
        """
        ready = np.full(len(self.labels), UNSPLIT, np.int8) if ready is None else ready
        classes = np.unique(self.classes, return_inverse=True)[1]
        sizes = np.bincount(classes[ready == UNSPLIT], minlength=classes.max(initial=0) + 1)
        room = np.array([quotas(size, shares) for size in sizes.tolist()])
        return _Dealer(self.labels, classes, room, seed, first_comes_first=True).deal(ready)

    def folds(self, count: int, seed: int) -> NDArray[np.int8 | np.int16]:
        """Return each example's fold."""
        classes = np.unique(self.classes, return_inverse=True)[1]
        room = np.zeros((classes.max(initial=0) + 1, count), np.int64)
        # Each class starts where the last one ended, so that small classes do not all fill the first folds.
        np.add.at(room, (np.sort(classes), np.arange(len(classes)) % count), 1)
        nowhere = np.full(len(classes), UNSPLIT, np.int16)
        return _Dealer(self.labels, classes, room, seed, first_comes_first=False).deal(nowhere)

    def check_filled(self, splits: NDArray[np.int8], shares: Sequence[float], name: object) -> None:
        """Refuse a plan in which large groups have left a split empty."""
        empty = [SPLITS[split] for split in np.flatnonzero(shares) if split not in splits]
        groups = [group for group in self.groups.tolist() if group is not None]
        distinct = dict.fromkeys(groups)
        if empty and len(distinct) < len(groups):
            raise WorkbenchError(
                f"{name} has only {counted(len(distinct), 'group')} ({listed(distinct, 4)}). Each group stays in one "
                f"split and each class is trained on, so none is left for the {empty[0]} split. Add more groups.",
                advice=UNGROUP,
            )


class _Dealer:
    """Deals examples to parts. `room` has a row for each class, with the number that each part should get."""

    def __init__(self, labels: NDArray, classes: NDArray, room: NDArray, seed: int, *, first_comes_first: bool) -> None:
        self._labels = labels
        self._classes = classes
        self._quotas = room
        self._room = room.copy()
        self._total_room = room.sum(axis=0)
        self._first_comes_first = first_comes_first  # whether a class's only family goes to the first part
        # RandomState is the generator whose stream NumPy promises never to change.
        self._random = np.random.RandomState([seed, 1])

    def deal(self, ready: NDArray) -> NDArray:
        """Deal the largest families first, and then fill up with single examples."""
        parts = ready.copy()
        firsts = np.unique(self._labels, return_index=True)[1]
        firsts = firsts[~np.isin(self._labels[firsts], self._labels[ready != UNSPLIT])]
        families_left = np.bincount(self._classes[firsts], minlength=len(self._room))
        for members in map(np.array, sorted(sharing(self._labels), key=len, reverse=True)):
            free = members[ready[members] == UNSPLIT]
            if len(free) < len(members):
                part = ready[members].max()  # the one that is held out furthest
            else:
                main_class = self._classes[members[0]]
                part = self._part_for(members, main_class, families_left[main_class])
                families_left[main_class] -= 1
            parts[free] = part
            np.subtract.at(self._room, (self._classes[free], part), 1)
            self._total_room[part] -= len(free)
        self._fill(parts)
        return parts

    def _part_for(self, members: NDArray, main_class: int, families_left: int) -> int:
        classes, counts = np.unique(self._classes[members], return_counts=True)
        room = self._room[classes]
        quota = self._quotas[main_class]
        is_empty = (quota > 0) & (self._room[main_class] == quota)
        if families_left <= is_empty.sum():  # no part goes without a class while it need not
            choices = np.flatnonzero(is_empty)[: 1 if self._first_comes_first else None]
        else:
            weights = room.sum(axis=0) * (room >= counts[:, None]).all(axis=0)
            if weights.any():
                return int(self._random.choice(len(weights), p=weights / weights.sum()))
            choices = np.flatnonzero(self._quotas.any(axis=0))
        class_room = counts @ room
        return int(max(choices, key=lambda part: (class_room[part], self._total_room[part])))

    def _fill(self, parts: NDArray) -> None:
        singles = self._random.permutation(np.flatnonzero(parts == UNSPLIT))
        singles = singles[np.argsort(self._classes[singles], kind="stable")]
        ends = np.bincount(self._classes[singles], minlength=len(self._room)).cumsum()
        for members, room in zip(np.split(singles, ends[:-1]), np.maximum(self._room, 0), strict=True):
            if room.sum() > len(members):  # a family has overfilled one part, so the others share what is left
                room = quotas(len(members), room / room.sum())
            parts[members] = np.repeat(np.arange(len(room)), room)


def quotas(count: int, shares: Sequence[float] | NDArray) -> NDArray[np.int64]:
    """Return the whole numbers nearest to the shares. No part that has a share is empty while another can spare one."""
    exact = np.round(np.array(shares) * count, 6)
    whole = exact.astype(np.int64)
    whole[np.argsort(whole - exact, kind="stable")[: count - whole.sum()]] += 1
    for part in np.flatnonzero(shares):
        # Training may take a class's only image; the others only one that is spare.
        if whole[part] == 0 and whole.max() > (1 if part > 0 else 0):
            whole[whole.argmax()] -= 1
            whole[part] += 1
    return whole


def check_groups(source: Catalog) -> None:
    """Refuse to plan while it is unclear what the groups are."""
    if source.group_choices:
        raise WorkbenchError(
            f"In {source.path}, each of {listed(source.group_choices)} looks like a group of images that must stay in "
            "one split, such as one patient's.",
            advice="Open the dataset with one of them as {group_column=}, or with {group_column=False} for no groups.",
        )


def folds(source: Catalog, indices: NDArray[np.int64], count: int, seed: int, progress: Watcher) -> list[NDArray]:
    """Return the split of each example in each fold. A test split stays, and its relatives get no split."""
    check_groups(source)
    for doubt in source.doubts:
        warn(doubt)
    classes = source.class_indices[indices]
    prints = fingerprints(source, indices, progress)
    copies = find_copies(prints, classes, lambda position: source.image(int(indices[position])), progress)
    families = Families.of(copies, classes, np.array(source.groups, object)[indices].tolist())
    is_test = source.splits[indices] == TEST
    is_free = ~families.related_to(is_test)
    free = families.take(is_free)
    fold_of = free.folds(count, seed)
    if len(np.unique(fold_of)) < count:
        raise WorkbenchError(
            f"{source.path} has {counted(len(np.unique(free.labels)), 'group')} or distinct images outside its test "
            f"split, which are too few for {count} folds. Ask for fewer."
        )
    plans = [np.where(is_test, TEST, UNSPLIT).astype(np.int8) for _ in range(count)]
    for number, splits in enumerate(plans):
        splits[is_free] = np.where(fold_of == number, VALIDATION, TRAIN)
    return plans
