"""The split planner. Each family (an image with its copies, near-duplicates and group) goes to one split."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Self

import numpy as np
from numpy.typing import NDArray

from workbench._util.disjoint_sets import DisjointSets, repeated_positions
from workbench._util.progress import Watcher
from workbench.data.catalog import Catalog, Images
from workbench.data.copies import find_copies, fingerprints
from workbench.data.groups import NAME_START
from workbench.data.origin import Origin, Variable
from workbench.data.splits import SPLITS, TEST, TRAIN, UNSPLIT, VALIDATION
from workbench.errors import Choice, WorkbenchError, counted, listed, warn
from workbench.image.stored import StoredImage

UNGROUP = "If the images of a group are unrelated, open the dataset with {group_column=False}."


@dataclass(frozen=True)
class Families:
    """Each example's family, class and group."""

    labels: NDArray[np.int64]  # equal within a family
    classes: NDArray[np.int32]
    groups: NDArray[np.object_]  # None for an example in no group

    @classmethod
    def of(cls, copies: NDArray, classes: NDArray[np.int32], groups: Sequence[str | None] = ()) -> Self:
        """Make families of the examples that have the same label in `copies`, or the same group."""
        sets = DisjointSets(len(copies))
        sets.join_equal(copies)
        first_members: dict[str, int] = {}
        for position, group in enumerate(groups):
            if group is not None:
                sets.join(position, first_members.setdefault(group, position))
        column = np.array(groups, object) if len(groups) else np.full(len(copies), None)
        return cls(sets.labels(), classes, column)

    def take(self, which: NDArray) -> Self:
        """Return some of the examples, by mask or by position."""
        return type(self)(self.labels[which], self.classes[which], self.groups[which])

    def related_to(self, which: NDArray) -> NDArray[np.bool_]:
        """Tell for each example whether its family has one of some examples, which are given by mask or by position."""
        return np.isin(self.labels, self.labels[which])

    def split(
        self, shares: Sequence[float], seed: int, ready: NDArray[np.int8] | None = None, *, continues: bool = False
    ) -> NDArray[np.int8]:
        """Divide each class by `shares`, as closely as possible without dividing a family.

        An example that has a `ready` split keeps it, and the rest of its family joins it. With `continues`, the counts
        are rounded for the old and new examples together. Without that, images that are added one at a time would
        always be rounded into the train split.
        """
        if ready is None:
            ready = np.full(len(self.labels), UNSPLIT, np.int8)
        classes = np.unique(self.classes, return_inverse=True)[1]
        totals = np.bincount(classes, minlength=1)
        new_counts = np.bincount(classes[ready == UNSPLIT], minlength=len(totals))
        room = []
        for total, new in zip(totals.tolist(), new_counts.tolist(), strict=True):
            old = total - new if continues else 0
            room.append(quotas(old + new, shares) - quotas(old, shares))
        return _Dealer(self.labels, classes, np.maximum(room, 0), seed, favors_first=True).deal(ready)

    def folds(self, count: int, seed: int) -> NDArray[np.int8 | np.int16]:
        """Return each example's fold."""
        classes = np.unique(self.classes, return_inverse=True)[1]
        room = np.zeros((classes.max(initial=0) + 1, count), np.int64)
        # Each class starts where the last one ended, so that small classes do not all fill the first folds.
        np.add.at(room, (np.sort(classes), np.arange(len(classes)) % count), 1)
        unassigned = np.full(len(classes), UNSPLIT, np.int16)
        return _Dealer(self.labels, classes, room, seed, favors_first=False).deal(unassigned)

    def check_filled(self, splits: NDArray[np.int8], shares: Sequence[float], name: object) -> None:
        """Refuse a plan in which large groups have left a split empty."""
        empty = [SPLITS[split] for split in np.flatnonzero(shares) if split not in splits]
        groups = [group for group in self.groups.tolist() if group is not None]
        distinct = dict.fromkeys(groups)
        if empty and len(distinct) < len(groups):
            raise WorkbenchError(
                f"{name} has only {counted(len(distinct), 'group')} ({listed(distinct, 4)}). Each group stays in one "
                f"split, and training needs every class. So no group is left for the {empty[0]} split. Add more "
                "groups.",
                advice=UNGROUP,
            )


class _Dealer:
    """Assigns examples to parts. `room` has a row for each class, with the number that each part should get."""

    def __init__(self, labels: NDArray, classes: NDArray, room: NDArray, seed: int, *, favors_first: bool) -> None:
        self._labels = labels
        self._classes = classes
        self._quotas = room
        self._room = room.copy()
        self._total_room = room.sum(axis=0)
        self._favors_first = favors_first  # whether a class's only family goes to the first part
        # RandomState is the generator whose stream NumPy promises never to change.
        self._random = np.random.RandomState([seed, 1])

    def deal(self, ready: NDArray) -> NDArray:
        """Assign the largest families first, and then fill up with single examples."""
        parts = ready.copy()
        # A family counts under the class of its first member, unless a member's ready split decides where it goes.
        first_members = np.unique(self._labels, return_index=True)[1]
        is_decided = np.isin(self._labels[first_members], self._labels[ready != UNSPLIT])
        families_left = np.bincount(self._classes[first_members[~is_decided]], minlength=len(self._room))
        for members in map(np.array, sorted(repeated_positions(self._labels), key=len, reverse=True)):
            free = members[ready[members] == UNSPLIT]
            if len(free) < len(members):
                part = ready[members].max()  # test rather than validation, and validation rather than train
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
        """Choose at random among the parts that have room for a family. If none has, take the one with the most."""
        classes, counts = np.unique(self._classes[members], return_counts=True)
        room = self._room[classes]
        quota = self._quotas[main_class]
        lacks_class = (quota > 0) & (self._room[main_class] == quota)
        if families_left <= lacks_class.sum():  # every part gets every class, if there are enough families
            choices = np.flatnonzero(lacks_class)
            if self._favors_first:
                return int(choices[0])
        else:
            has_room = (room >= counts[:, None]).all(axis=0)
            weights = np.where(has_room, room.sum(axis=0), 0)
            if weights.any():
                return int(self._random.choice(len(weights), p=weights / weights.sum()))
            choices = np.flatnonzero(self._quotas.any(axis=0))
        room_for_family = counts @ room
        best = choices[room_for_family[choices] == room_for_family[choices].max()]
        return int(best[self._total_room[best].argmax()])

    def _fill(self, parts: NDArray) -> None:
        """Shuffle each class's single examples into the room that the families have left."""
        singles = self._random.permutation(np.flatnonzero(parts == UNSPLIT))
        singles = singles[np.argsort(self._classes[singles], kind="stable")]
        ends = np.bincount(self._classes[singles], minlength=len(self._room)).cumsum()
        for members, room in zip(np.split(singles, ends[:-1]), np.maximum(self._room, 0), strict=True):
            if room.sum() > len(members):  # a family has overfilled one part, so the others share what is left
                room = quotas(len(members), room / room.sum())
            parts[members] = np.repeat(np.arange(len(room)), room)


def quotas(count: int, shares: Sequence[float] | NDArray) -> NDArray[np.int64]:
    """Return the whole numbers nearest to the shares. A part with a share gets at least one, if that is possible."""
    exact = np.round(np.array(shares) * count, 6)
    counts = exact.astype(np.int64)
    by_largest_remainder = np.argsort(counts - exact, kind="stable")
    counts[by_largest_remainder[: count - counts.sum()]] += 1
    for part in np.flatnonzero(shares):
        must_stay = 0 if part == TRAIN else 1  # only training may take another part's last image
        if counts[part] == 0 and counts.max() > must_stay:
            counts[counts.argmax()] -= 1
            counts[part] += 1
    return counts


def find_families(parts: Sequence[Images], progress: Watcher) -> tuple[Families, NDArray[np.void]]:
    """Return the families and fingerprints of some images, one part after another, in the first part's classes."""
    starts = [0, *accumulate(len(part.indices) for part in parts)]

    def image_at(position: int) -> StoredImage:
        number = bisect_right(starts, position) - 1
        return parts[number].load(position - starts[number])

    prints = np.concatenate([fingerprints(part, progress) for part in parts])
    classes = np.concatenate([part.classes_among(parts[0].catalog.classes) for part in parts])
    groups = [part.catalog.groups[index] for part in parts for index in part.indices.tolist()]
    return Families.of(find_copies(prints, classes, image_at, progress), classes, groups), prints


def check_groups(catalog: Catalog) -> None:
    """Refuse to plan while it is unclear what the groups are."""
    titles = catalog.group_choices
    if not titles:
        return
    unsure = next(part for part in catalog.parts if part.group_choices)
    source, options = Origin(unsure.call, ()).path_and_options() or (Variable("source"), {})
    answers = {f"Group by {title!r}": title for title in titles} | {"No groups": False}
    problem = f"each of {listed(titles)} looks like a group of images that must stay in one split"
    if titles == [NAME_START]:
        problem = "the ready-made splits share codes that the file names start with. A code may mark related images"
    error = WorkbenchError(
        f"In {unsure.path}, {problem}, such as one patient's.",
        choices=[Choice(label, options | {"group_column": answer}) for label, answer in answers.items()],
    )
    error._source = repr(source)
    raise error


def folds(catalog: Catalog, indices: NDArray[np.int64], count: int, seed: int, progress: Watcher) -> list[NDArray]:
    """Return the split of each example in each fold. A test split stays, and its relatives get no split."""
    check_groups(catalog)
    for doubt in catalog.notes_of("doubt"):
        warn(doubt)
    families, _ = find_families([Images(catalog, indices)], progress)
    is_test = catalog.splits[indices] == TEST
    is_free = ~families.related_to(is_test)
    free = families.take(is_free)
    fold_of = free.folds(count, seed)
    if len(np.unique(fold_of)) < count:
        raise WorkbenchError(
            f"{catalog.path} has {counted(len(np.unique(free.labels)), 'group')} or distinct images outside its test "
            f"split, which are too few for {count} folds. Ask for fewer."
        )
    plans = [np.where(is_test, TEST, UNSPLIT).astype(np.int8) for _ in range(count)]
    for number, splits in enumerate(plans):
        splits[is_free] = np.where(fold_of == number, VALIDATION, TRAIN)
    return plans
