"""`audit`: one pass over the images, then each kind of finding."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import cv2
import numpy as np
from numpy.typing import NDArray

from workbench._util.disjoint_sets import DisjointSets, repeated_positions
from workbench._util.progress import Watcher
from workbench._util.threads import map_all
from workbench.data.classes import NO_CLASS
from workbench.data.copies import find_copies
from workbench.data.dataset import Dataset
from workbench.data.example import tiles, with_catalog
from workbench.data.groups import in_several_splits
from workbench.data.splits import TEST, VALIDATION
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

_HANDLED_LEAK = "wb.train leaves out the training copy. For other trainers, drop one of them."
_OPEN_LEAK = "That inflates the scores, so keep it in one split only."
_SIDE = 128  # pixels; sharpness is judged at about the size at which models see images
_MEASURES = np.dtype(
    [*FINGERPRINT.descr, ("side", "u4"), ("brightest", "f4"), ("deviation", "f4"), ("sharpness", "f4")]
)


def audit(records: DatasetLike, *, embeddings: Embeddings | None = None, progress: Watcher = None) -> Findings:
    """Check every image of a dataset for faults that would spoil training or inflate its scores.

    The kinds of finding are undecodable, label-conflict, split-leak, duplicate, near-duplicate, group-leak,
    low-quality, imbalance and class-order. Nothing is changed.

    Args:
        records: Any dataset, or its path.
        embeddings: What `wb.embed` gives for this dataset. With it, near-duplicates may also be cropped or
            recolored, and there are two more kinds: suspect-label and outlier.
        progress: A function that gets each `Progress`, None for a bar, or False for silence.

    Returns:
        A list of findings. Each has a `kind`, a `message` that says what to do, and its examples' indices.

    Example:
        >>> twice = wb.Arrays([records[0].image] * 2, ["cat", "dog"])
        >>> [finding.kind for finding in wb.audit(twice)]
        ['duplicate', 'label-conflict']
    """
    data = open_dataset(records, progress=progress)
    embedded = None if embeddings is None else check_embeddings(embeddings, data)
    checks = _Checks(data, progress)
    findings = [
        *checks.undecodable(),
        *checks.copies(embedded.copies(progress=progress) if embedded else []),
        *(_by_embeddings(embedded, progress) if embedded else []),
        *checks.group_leaks(),
        *checks.low_quality(),
        *checks.imbalance(),
        *checks.class_order(),
    ]
    return Findings(replace(finding, records=with_catalog(data._catalog, finding.records)) for finding in findings)


def _by_embeddings(embedded: Embeddings, progress: Watcher) -> Iterator[Finding]:
    def findings(kind: str, examples: Dataset, message: str) -> Iterator[Finding]:
        indices = examples.indices.tolist()
        if indices:
            shown = partial(tiles, examples._catalog, indices[:8], 112, examples._remarks)
            yield Finding(kind, f"{counted(len(indices), 'image')} {message}", indices, shown)

    if len(checkable_classes(embedded.data)) > 1:
        suspects = embedded.suspect_labels(progress=progress)
        yield from findings(
            "suspect-label", suspects, "may be in the wrong class. Look at each, and relabel or keep it."
        )
    outliers = embedded.outliers(progress=progress)
    yield from findings("outlier", outliers, "unlike all others. Drop those that do not belong in the dataset.")


def _measure(image: StoredImage) -> tuple[object, ...]:
    """Return an image's row of _MEASURES."""
    gray = with_channels(image.thumbnail(_SIDE), 1)[..., 0]
    small = cv2.resize(gray.astype(np.float32), (32, 32), interpolation=cv2.INTER_AREA)
    # Take the strongest edge, and not the average, since a sharp flower on a soft background is a good photo.
    edge = cv2.norm(cv2.Laplacian(gray, cv2.CV_16S), cv2.NORM_INF)
    return (
        *fingerprint(image),
        min(image.shape[:2]),
        np.partition(small, -10, axis=None)[-10],  # the tenth brightest of 1,024 pixels
        cv2.meanStdDev(gray)[1][0, 0],
        edge / max(1, int(gray.max()) - int(gray.min())),
    )


class _Checks:
    """Measures every image once, and then has a method for each check. All arrays go by position in `data`."""

    def __init__(self, data: Dataset, progress: Watcher) -> None:
        self.data = data
        self.progress = progress
        self.indices = data.indices
        self.classes = data._class_indices
        self.splits = data._splits
        self.measures = np.zeros(len(data), _MEASURES)
        self.faults: dict[int, str] = {}  # why an example has no image
        if data._has_images:
            map_all(self._add_measures, range(len(data)), progress, "Auditing", at_a_time=32, delay=0)

    def undecodable(self) -> Iterator[Finding]:
        for name, reason in self.data._faults:
            yield Finding("undecodable", f"{name}: {reason}. Save the rest with wb.convert(…, skip_bad=True).")
        for position, reason in sorted(self.faults.items()):
            message = f"Example {self._names([position])} has no image: {reason}. Drop it."
            yield self._finding("undecodable", message, [position])

    def copies(self, embedding_pairs: list[tuple[int, int, str]]) -> Iterator[Finding]:
        """Report the sets of copies. The embeddings may add pairs of indices, each with how its images differ."""
        by_fingerprint = find_copies(self.measures, self.classes, self._image, self.progress)
        sets = DisjointSets(len(self.data))
        sets.join_equal(by_fingerprint)
        position_of = {index: position for position, index in enumerate(self.indices.tolist())}
        difference_of = {}
        for first, second, difference in embedding_pairs:
            sets.join(position_of[first], position_of[second])
            if difference != "unchanged":
                difference_of[position_of[first]] = difference
                difference_of[position_of[second]] = difference
        for copies in repeated_positions(sets.labels()):
            kind = "duplicate"
            same = f"Examples {self._names(copies)} are the same image"
            if len(set(self.measures["digest"][copies])) > 1:
                kind = "near-duplicate"
                differences = [difference_of[position] for position in copies if position in difference_of]
                same += f", {differences[0]}" if differences else ", resized, mirrored or saved again"
            yield self._finding(kind, f"{same}. Keep one, and drop the rest.", copies)
            labels = sorted(set(self.classes[copies]) - {NO_CLASS})
            if len(labels) > 1:
                names = listed(self.data.class_names[label] for label in labels)
                yield self._finding("label-conflict", f"{same}, labelled {names}. Drop the wrong one.", copies)
            splits = set(self.splits[copies])
            if len(splits) > 1:
                # Training compares fingerprints only, and takes no image out of a held-out split.
                is_handled = len(set(by_fingerprint[copies])) == 1 and len(splits & {VALIDATION, TEST}) == 1
                advice = _HANDLED_LEAK if is_handled else _OPEN_LEAK
                yield self._finding("split-leak", f"{same}, in different splits. {advice}", copies)

    def group_leaks(self) -> Iterator[Finding]:
        for group, positions in in_several_splits(self.data._groups, self.splits).items():
            message = (
                f"The group {brief(group)} is in different splits: examples {self._names(positions)}. wb.train leaves "
                "out its training images. wb.convert(records, out, train_size=0.8) splits records again, and keeps "
                "each group in one split."
            )
            yield self._finding("group-leak", message, positions)

    def low_quality(self) -> Iterator[Finding]:
        measures = self.measures
        is_unreported = measures["side"] > 0  # an undecodable image has no size, and has its own finding
        if not is_unreported.any():
            return
        typical = {name: np.median(measures[name][is_unreported]) for name in ("side", "brightest", "sharpness")}
        # A poor image is below a fixed limit, and also far below the typical one: in night-sky photos, dark is normal.
        # Blank is judged against the image's own brightness, so that a dark photo is not blank.
        for word, is_poor in (
            ("blank", measures["deviation"] < np.minimum(BLANK, measures["brightest"] / 10 + 0.1)),
            ("dark", measures["brightest"] < min(DARK, typical["brightest"] / 3)),
            ("tiny", measures["side"] < min(64, TINY * typical["side"])),
            ("blurred", measures["sharpness"] < min(BLURRED, typical["sharpness"] / 3)),
        ):
            positions = np.flatnonzero(is_poor & is_unreported)
            if len(positions):
                images = counted(len(positions), f"{word} image")
                message = f"{images}: {self._names(positions)}. Drop those in which you cannot recognize the class."
                yield self._finding("low-quality", message, positions)
            is_unreported &= ~is_poor

    def imbalance(self) -> Iterator[Finding]:
        counts = {name: count for name, count in self.data.class_counts.items() if count}
        if len(counts) < 2:
            return
        rare = min(counts, key=counts.__getitem__)
        common = max(counts, key=counts.__getitem__)
        if counts[common] >= IMBALANCE * counts[rare]:
            message = (
                f"{common!r} has {counts[common]:,} examples and {rare!r} only {counts[rare]:,}. Add images, or train "
                "with balance_classes=True and judge by the balanced accuracy."
            )
            yield self._finding("imbalance", message, np.flatnonzero(self.classes == self.data.class_names.index(rare)))

    def class_order(self) -> Iterator[Finding]:
        if not isinstance(self.data, Records):  # only records are read in their stored order, by other programs
            return
        for name, part in (self.data.splits or {"unsplit": self.data}).items():
            classes = part._class_indices
            shares = np.unique(classes, return_counts=True)[1] / max(1, len(classes))
            # How often the class changes from one record to the next, against a fair shuffle.
            changes = np.count_nonzero(np.diff(classes))
            expected = (1 - (shares**2).sum()) * (len(classes) - 1)
            deviation = np.sqrt(max(0, expected))
            if changes < expected / 2 and changes < expected - 3 * deviation:
                message = (
                    f"The {name} records are grouped by class, which a shuffle buffer cannot fix. The workbench's "
                    "own batches are not affected; for other readers, wb.convert(records, out) shuffles them."
                )
                first_records = np.flatnonzero(np.isin(self.indices, part.indices[:8]))
                yield self._finding("class-order", message, first_records)

    def _add_measures(self, position: int) -> None:
        try:
            self.measures[position] = _measure(self._image(position))
        except CorruptImage as error:
            self.faults[position] = str(error)

    def _image(self, position: int) -> StoredImage:
        return self.data._catalog.image(int(self.indices[position]))

    def _names(self, positions: Sequence[int] | NDArray) -> str:
        filenames = self.data._catalog.filenames
        names = [
            f"{index} ({filenames[index]})" if filenames[index] else str(index) for index in self.indices[positions[:4]]
        ]
        if len(positions) > 4:
            names.append(f"{len(positions) - 4:,} more")
        *others, last = names
        return f"{', '.join(others)} and {last}" if others else last

    def _finding(self, kind: str, message: str, positions: Sequence[int] | NDArray) -> Finding:
        indices = self.indices[positions].tolist()
        shown = partial(tiles, self.data._catalog, indices[:8], 112) if self.data._has_images else None
        return Finding(kind, message, indices, shown)
