"""`audit`: one pass over the images, then each kind of finding."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import cv2
import numpy as np
from numpy.typing import NDArray

from workbench._util.disjoint_sets import DisjointSets, sharing
from workbench._util.progress import Watcher, stage
from workbench._util.threads import chunks, ordered_map
from workbench.data.class_map import NO_CLASS
from workbench.data.copies import find_copies
from workbench.data.dataset import Dataset, words_of
from workbench.data.example import tiles
from workbench.data.groups import in_several_splits
from workbench.errors import CorruptImage, brief, counted, listed
from workbench.explore.embedding import Embeddings, check_embeddings, checkable_classes
from workbench.formats.detect import DatasetLike, open_dataset
from workbench.image.fingerprint import FINGERPRINT, fingerprint
from workbench.image.pixels import with_channels
from workbench.image.stored import StoredImage
from workbench.tfrecord.records import Records
from workbench.viz.findings import Finding, Findings

IMBALANCE = 3  # the largest class over the smallest
BLANK = 2  # standard deviation, in 8-bit levels
DARK = 32  # the level of the brightest hundredth
BLURRED = 0.35  # the strongest edge, as a share of the range of levels; sharp photos have about 1.5
TINY = 0.25  # of the typical image's shorter side

_SIDE = 128  # pixels; sharpness is judged at about the size at which models see images
_MEASURES = np.dtype(
    [*FINGERPRINT.descr, ("side", "u4"), ("brightest", "f4"), ("deviation", "f4"), ("sharpness", "f4")]
)


def audit(records: DatasetLike, *, embeddings: Embeddings | None = None, progress: Watcher = None) -> Findings:
    """Findings of the kinds undecodable, label-conflict, split-leak, duplicate, near-duplicate,
    group-leak, low-quality, imbalance and class-order. Each lists its examples by `index`.

    With `embeddings` from `wb.embed`, near-duplicates may be mirrored, cropped or recoloured, and there are two more
    kinds: suspect-label and outlier.
    """
    data = open_dataset(records, progress=progress)
    space = None if embeddings is None else check_embeddings(embeddings, data)
    prints, faults = _measures(data, progress)
    checks = _Checks(data, data.indices, data._class_indices, prints, progress)
    damage = [
        Finding("undecodable", f"{name}: {reason}. Save the rest with wb.convert(…, skip_bad=True).")
        for name, reason in data._faults
    ]
    return Findings(
        [
            *damage,
            *checks.undecodable(faults),
            *checks.copies(space.copies(progress=progress) if space else []),
            *(_by_embeddings(space, progress) if space else []),
            *checks.group_leaks(),
            *checks.low_quality(),
            *checks.imbalance(),
            *checks.class_order(),
        ]
    )


def _by_embeddings(space: Embeddings, progress: Watcher) -> Iterator[Finding]:
    def finding(kind: str, found: Dataset, message: str) -> Finding:
        indices = found.indices.tolist()
        return Finding(
            kind, message, indices, partial(tiles, found._catalog, indices[:8], 112, words_of(found._remarks))
        )

    if len(checkable_classes(space.data)) > 1 and len(suspects := space.suspect_labels(progress=progress)):
        message = f"{counted(len(suspects), 'image')} may be in the wrong class. Look at each, and relabel or keep it."
        yield finding("suspect-label", suspects, message)
    if len(outliers := space.outliers(progress=progress)):
        message = f"{counted(len(outliers), 'image')} unlike all others. Drop what does not belong in the dataset."
        yield finding("outlier", outliers, message)


def _measures(data: Dataset, progress: Watcher) -> tuple[NDArray[np.void], dict[int, str]]:
    """Return a row of _MEASURES for each example, and the reason for each one that has no image."""
    source = data._catalog
    indices = data.indices
    measures = np.zeros(len(data), _MEASURES)
    faults: dict[int, str] = {}
    if not data._has_images:
        return measures, faults

    def take(positions: range) -> int:
        for position in positions:
            try:
                measures[position] = _measure(source.image(int(indices[position])))
            except CorruptImage as error:
                faults[position] = str(error)
        return len(positions)

    with stage(progress, "Auditing", len(data)) as advance, ordered_map(take, chunks(len(data), 32)) as counts:
        for count in counts:
            advance(count)
    return measures, dict(sorted(faults.items()))


def _measure(image: StoredImage) -> tuple[object, ...]:
    gray = with_channels(image.thumbnail(_SIDE), 1)[..., 0]
    small = cv2.resize(gray.astype(np.float32), (32, 32), interpolation=cv2.INTER_AREA)
    # The strongest edge, not the average: a sharp flower on a soft background is a good photo.
    edge = cv2.norm(cv2.Laplacian(gray, cv2.CV_16S), cv2.NORM_INF)
    return (
        *fingerprint(image),
        min(image.shape[:2]),
        np.partition(small, -10, axis=None)[-10],
        cv2.meanStdDev(gray)[1][0, 0],
        edge / max(1, int(gray.max()) - int(gray.min())),
    )


@dataclass
class _Checks:
    """All arrays go by position in `data`."""

    data: Dataset
    indices: NDArray[np.int64]
    classes: NDArray[np.int32]
    prints: NDArray[np.void]
    progress: Watcher

    def undecodable(self, faults: dict[int, str]) -> Iterator[Finding]:
        for position, reason in faults.items():
            yield self._finding(
                "undecodable", f"Example {self._names([position])} has no image: {reason}. Drop it.", [position]
            )

    def copies(self, altered: list[tuple[int, int, str]]) -> Iterator[Finding]:
        """`altered` are pairs of indices that are known to be copies, and how they differ."""
        split_of = self.data._catalog.splits[self.indices]
        position_of = {index: position for position, index in enumerate(self.indices.tolist())} if altered else {}
        pairs = [(position_of[first], position_of[second]) for first, second, _ in altered]
        changes = {
            position: words
            for pair, (*_, words) in zip(pairs, altered, strict=True)
            for position in pair
            if words != "unchanged"
        }
        for group in self._groups(pairs):
            is_exact = len(set(self.prints["digest"][group])) == 1
            how = next((changes[position] for position in group if position in changes), "resized or saved again")
            same = f"Examples {self._names(group)} are the same image" + ("" if is_exact else f", {how}")
            yield self._finding(
                "duplicate" if is_exact else "near-duplicate", f"{same}. Keep one, and drop the rest.", group
            )
            if len(labels := sorted(set(self.classes[group]) - {NO_CLASS})) > 1:
                names = listed(self.data.class_names[label] for label in labels)
                yield self._finding("label-conflict", f"{same}, labelled {names}. Drop the wrong one.", group)
            if len(set(split_of[group])) > 1:
                advice = "wb.train leaves out the training copy. For other trainers, drop one of them."
                yield self._finding("split-leak", f"{same}, in different splits. {advice}", group)

    def group_leaks(self) -> Iterator[Finding]:
        source = self.data._catalog
        groups = np.array(source.groups, object)[self.indices].tolist()
        for group, positions in in_several_splits(groups, source.splits[self.indices]).items():
            message = (
                f"The group {brief(group)} lies in different splits: examples {self._names(positions)}. wb.train "
                "leaves out its training images. wb.convert(records, out, train_size=0.8) splits records anew, and "
                "keeps each group whole."
            )
            yield self._finding("group-leak", message, positions)

    def low_quality(self) -> Iterator[Finding]:
        prints = self.prints
        left = prints["side"] > 0
        if not left.any():
            return
        typical = {name: np.median(prints[name][left]) for name in ("side", "brightest", "sharpness")}
        # Beside the fixed limits, an image must stand out: in night-sky photos, dark is normal.
        for word, is_poor in (
            ("blank", prints["deviation"] < np.minimum(BLANK, prints["brightest"] / 10 + 0.1)),
            ("dark", prints["brightest"] < min(DARK, typical["brightest"] / 3)),
            ("tiny", prints["side"] < min(64, TINY * typical["side"])),
            ("blurred", prints["sharpness"] < min(BLURRED, typical["sharpness"] / 3)),
        ):
            if len(found := np.flatnonzero(is_poor & left)):
                which = f"{counted(len(found), f'{word} image')}: {self._names(found)}"
                message = f"{which}. Drop what shows nothing of its class."
                yield self._finding("low-quality", message, found)
            left &= ~is_poor

    def imbalance(self) -> Iterator[Finding]:
        counts = {name: count for name, count in self.data.class_counts.items() if count}
        if len(counts) < 2:
            return
        rare, common = min(counts, key=counts.__getitem__), max(counts, key=counts.__getitem__)
        if counts[common] >= IMBALANCE * counts[rare]:
            message = (
                f"{common!r} has {counts[common]:,} examples and {rare!r} only {counts[rare]:,}. Add images, "
                "or train with balance_classes=True and go by balanced accuracy."
            )
            yield self._finding("imbalance", message, np.flatnonzero(self.classes == self.data.class_names.index(rare)))

    def class_order(self) -> Iterator[Finding]:
        if not isinstance(self.data, Records):  # other readers take only records in their stored order
            return
        for name, part in (self.data.splits or {"unsplit": self.data}).items():
            classes = part._class_indices
            shares = np.unique(classes, return_counts=True)[1] / max(1, len(classes))
            # How often the class changes from one record to the next, against a fair shuffle.
            expected, changes = (1 - (shares**2).sum()) * (len(classes) - 1), np.count_nonzero(np.diff(classes))
            if changes < min(expected / 2, expected - 3 * np.sqrt(max(0, expected))):
                message = (
                    f"The {name} records are grouped by class, which a shuffle buffer cannot fix. The workbench's "
                    "own batches are not affected; for other readers, wb.convert(records, out) shuffles them."
                )
                yield self._finding("class-order", message, np.flatnonzero(np.isin(self.indices, part.indices[:8])))

    def _groups(self, known: list[tuple[int, int]]) -> list[list[int]]:
        """Return the sets of copies, exact or near. The `known` pairs are copies too."""
        sets = DisjointSets(len(self.prints))
        sets.join_equal(find_copies(self.prints, self.classes, self._image, self.progress))
        for first, second in known:
            sets.join(first, second)
        return sharing(sets.labels())

    def _image(self, position: int) -> StoredImage:
        return self.data._catalog.image(int(self.indices[position]))

    def _names(self, positions: Sequence[int] | NDArray) -> str:
        filenames = self.data._catalog.filenames
        names = [
            f"{index} ({filenames[index]})" if filenames[index] else str(index) for index in self.indices[positions[:4]]
        ]
        rest = f" and {len(positions) - 4:,} more" if len(positions) > 4 else ""
        return ", ".join(names) + rest

    def _finding(self, kind: str, message: str, positions: Sequence[int] | NDArray) -> Finding:
        indices = self.indices[positions].tolist()
        shown = partial(tiles, self.data._catalog, indices[:8], 112) if self.data._has_images else None
        return Finding(kind, message, indices, shown)
