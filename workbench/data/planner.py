"""The split planner. Each family (an image with its copies, near-duplicates and group) goes to one split."""

import io
from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from itertools import accumulate
from tempfile import SpooledTemporaryFile
from typing import NamedTuple, Self

import numpy as np
import xxhash
from numpy.typing import NDArray

from workbench._util import cache, files
from workbench._util.disjoint_sets import DisjointSets, sharing
from workbench._util.progress import PATIENCE, Watcher, stage
from workbench._util.threads import chunks, map_all
from workbench.data.catalog import Catalog
from workbench.data.splits import SPLITS, TEST, TRAIN, UNSPLIT, VALIDATION
from workbench.errors import Choice, CorruptImage, WorkbenchError, counted, listed, warn
from workbench.image import codec
from workbench.image.fingerprint import WIDE_FINGERPRINT, CloseUps, look_alikes, wide_fingerprint
from workbench.image.pixels import Shape
from workbench.image.preparation import Preparation
from workbench.image.stored import StoredImage

UNGROUP = "If the images of a group are unrelated, open the dataset with {group_column=False}."

ImageAt = Callable[[int], StoredImage]

_MOST_MISSES = 4  # closer looks at one image that find another photo. Its copies would have come first
_MOST_COPIES = 8  # that were all saved in the same way. More are frames of a scene, if they hinder splitting
_SCENE_SHARE = 0.1  # of their class, from which on they do
_NEARLY_ALL = 0.75  # of a class
_CLOSE_UPS_IN_MEMORY = 64 << 20  # bytes. More go to a temporary file
_CACHED_FROM = 5_000  # images
_CACHE_VERSION = 2  # raise it when fingerprints change


class Images(NamedTuple):
    """Some of a catalog's images, as a model gets them."""

    catalog: Catalog
    indices: NDArray[np.int64]
    preparations: Sequence[Preparation] = ()  # that make them like the training images

    def load(self, position: int) -> StoredImage:
        return prepared_image(self.catalog, self.preparations, int(self.indices[position]))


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

    def split(
        self, shares: Sequence[float], seed: int, ready: NDArray[np.int8] | None = None, *, continues: bool = False
    ) -> NDArray[np.int8]:
        """Divide each class by `shares`, as closely as possible without dividing a family.

        An example that has a `ready` split keeps it, and the rest of its family joins it. With `continues`, the counts
        are rounded for the old and new examples together. Otherwise, images that are added one by one would all train.
        """
        ready = np.full(len(self.labels), UNSPLIT, np.int8) if ready is None else ready
        classes = np.unique(self.classes, return_inverse=True)[1]
        sizes = np.bincount(classes[ready == UNSPLIT], minlength=classes.max(initial=0) + 1)
        dealt = np.bincount(classes) - sizes if continues else np.zeros_like(sizes)
        pairs = zip(dealt.tolist(), sizes.tolist(), strict=True)
        room = np.array([quotas(before + size, shares) - quotas(before, shares) for before, size in pairs]).clip(0)
        return _Dealer(self.labels, classes, room, seed, favors_first=True).deal(ready)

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
        if families_left <= is_empty.sum():  # every part gets every class, if there are enough families
            choices = np.flatnonzero(is_empty)[: 1 if self._favors_first else None]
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
    """Return the whole numbers nearest to the shares. A part with a share gets at least one, if that is possible."""
    exact = np.round(np.array(shares) * count, 6)
    counts = exact.astype(np.int64)
    counts[np.argsort(counts - exact, kind="stable")[: count - counts.sum()]] += 1
    for part in np.flatnonzero(shares):
        # Training may take a class's only image; the others only one that is spare.
        if counts[part] == 0 and counts.max() > (1 if part > 0 else 0):
            counts[counts.argmax()] -= 1
            counts[part] += 1
    return counts


def find_families(parts: Sequence[Images], progress: Watcher) -> tuple[Families, NDArray[np.void]]:
    """Return the families and fingerprints of some images, one part after another, in the first part's classes."""
    starts = [0, *accumulate(len(part.indices) for part in parts)]

    def image_at(position: int) -> StoredImage:
        number = bisect_right(starts, position) - 1
        return parts[number].load(position - starts[number])

    prints = np.concatenate([fingerprints(part.catalog, part.indices, progress, part.preparations) for part in parts])
    known = parts[0].catalog.classes
    classes = np.concatenate(
        [known.indices_of(catalog.classes)[catalog.class_indices[indices]] for catalog, indices, _ in parts]
    )
    groups = [group for catalog, indices, _ in parts for group in np.array(catalog.groups, object)[indices]]
    return Families.of(find_copies(prints, classes, image_at, progress), classes, groups), prints


def check_groups(catalog: Catalog) -> None:
    """Refuse to plan while it is unclear what the groups are."""
    if catalog.group_choices:
        raise WorkbenchError(
            f"In {catalog.path}, each of {listed(catalog.group_choices)} looks like a group of images that must stay "
            "in one split, such as one patient's.",
            choices=[
                *(Choice(f"Group by {title!r}", {"group_column": title}) for title in catalog.group_choices),
                Choice("No groups", {"group_column": False}),
            ],
        )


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


# Finding copies, exact or near. The audit asks here too.


class _Link(NamedTuple):
    """Two images that look the same from close up."""

    first: int
    second: int
    distance: float


def find_copies(
    prints: NDArray,
    classes: NDArray[np.int32],
    image_at: ImageAt,
    progress: Watcher,
    original_at: ImageAt | None = None,
) -> NDArray[np.int64]:
    """Return a label for each image, which it shares with its copies. The images' order makes no difference.

    A conversion also gives the original images, since it may save them all in the same way.
    """
    digests = prints["digest"]
    sets = DisjointSets(len(prints))
    sets.join_equal(np.where(digests == 0, np.arange(len(prints), dtype=np.uint64), digests))
    distinct = np.unique(digests, return_index=True)[1]
    distinct = distinct[prints["terms"][distinct].any(axis=1)]
    pairs = distinct[look_alikes(prints["terms"][distinct], progress)]
    if len(pairs):
        links = _confirmed(pairs, len(prints), image_at, progress)
        _, kinds, counts = np.unique(classes, return_inverse=True, return_counts=True)
        for link in _without_scenes(links, counts[kinds], original_at or image_at):
            sets.join(link.first, link.second)
    return sets.labels()


def fingerprints(
    catalog: Catalog, indices: NDArray[np.int64], progress: Watcher, preparations: Sequence[Preparation] = ()
) -> NDArray[np.void]:
    """Return a row of WIDE_FINGERPRINT for each example. Those of a large dataset are kept in the cache."""
    images = Images(catalog, indices, preparations)
    if len(indices) < _CACHED_FROM:
        return _fingerprints(images, progress)
    key = _CACHE_VERSION, catalog.checksum(), catalog.schema, preparations, xxhash.xxh3_64_hexdigest(indices.tobytes())
    path = cache.entries() / f"fingerprints-{cache.digest(key)}" / "rows.npy"
    with suppress(OSError, ValueError, EOFError):
        return np.load(path)
    prints = _fingerprints(images, progress)
    content = io.BytesIO()
    np.save(content, prints)
    with suppress(WorkbenchError):  # the cache only saves time
        files.write_bytes(path, content.getvalue())
    cache.prune({path.parent})
    return prints


def prepared_image(catalog: Catalog, preparations: Sequence[Preparation], index: int) -> StoredImage:
    image = catalog.image(index)
    for preparation in preparations:
        image = preparation.apply(image)
    return image


def _fingerprints(images: Images, progress: Watcher) -> NDArray[np.void]:
    prints = np.zeros(len(images.indices), WIDE_FINGERPRINT)

    def take(position: int) -> None:
        with suppress(CorruptImage):  # the job that needs the image names it
            prints[position] = wide_fingerprint(images.load(position))

    map_all(take, range(len(prints)), progress, "Fingerprinting images", at_a_time=32)
    return prints


def _confirmed(pairs: NDArray[np.int64], count: int, image_at: ImageAt, progress: Watcher) -> list[_Link]:
    """Look closer at pairs, the most similar first. The work grows with the images, and not with the pairs."""
    links = []
    linked = DisjointSets(count)
    misses = Counter[int]()
    with ExitStack() as stack:
        file = stack.enter_context(SpooledTemporaryFile(_CLOSE_UPS_IN_MEMORY))
        closer = CloseUps(image_at, np.unique(pairs).tolist(), file, progress)
        advance = stack.enter_context(stage(progress, "Comparing similar images", len(pairs), delay=PATIENCE))
        for block in chunks(len(pairs), 1000):
            for first, second in pairs[block].tolist():
                if max(misses[first], misses[second]) >= _MOST_MISSES or linked.root(first) == linked.root(second):
                    continue
                distance = closer.distance(first, second)
                if distance is None:
                    misses.update((first, second))
                else:
                    linked.join(first, second)
                    links.append(_Link(first, second, distance))
            advance(len(block))
    return links


def _without_scenes(links: list[_Link], class_sizes: NDArray[np.int64], image_at: ImageAt) -> list[_Link]:
    """Drop the links among frames of a fixed camera, except those that are far closer than the scene's others.

    `class_sizes` has the size of each image's class.
    """
    kept = []
    while links:
        sets = DisjointSets(len(class_sizes))
        for link in links:
            sets.join(link.first, link.second)
        roots = sets.labels()[[link.first for link in links]]
        kept += [links[position] for position in np.flatnonzero(np.bincount(roots)[roots] == 1)]
        closest = []
        for positions in sharing(roots):
            members = [links[position] for position in positions]
            usual_distance = np.percentile([link.distance for link in members], 75)
            images = np.unique([link[:2] for link in members])
            if usual_distance > 0 and _is_scene(images, class_sizes[images].mean(), image_at):
                closest += [link for link in members if link.distance < usual_distance / 2]
            else:
                kept += members
        links = closest
    return kept


def _is_scene(images: NDArray[np.int64], class_size: float, image_at: ImageAt) -> bool:
    """Tell whether some look-alikes are frames of a scene, and not versions of one photo.

    Versions differ in size, format or quality, where a camera saves all its frames alike. A few frames, such as a
    burst or one clip of many, stay together anyway. A class that is nearly all one look could not be split.
    """
    if len(images) > 2 and len(images) >= _NEARLY_ALL * class_size:
        return True
    most = max(_MOST_COPIES, _SCENE_SHARE * class_size)
    if len(images) <= most:
        return False
    ways_of_saving = Counter(_way_of_saving(image_at(position)) for position in images.tolist())
    return max(ways_of_saving.values()) > most


def _way_of_saving(image: StoredImage) -> tuple[Shape, bytes]:
    return image.shape, codec.encoder_settings(image.content) if isinstance(image.content, bytes) else b""
