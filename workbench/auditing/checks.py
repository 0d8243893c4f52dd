"""`audit`: one pass over the images, then each kind of finding."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray

from workbench.auditing import fingerprints
from workbench.conversion.planning import copies
from workbench.errors import BadPicture, counted, listed
from workbench.findings import Finding, Findings
from workbench.parallel import chunks, ordered_map
from workbench.progress import Watcher, stage
from workbench.records.opening import RecordsLike, as_records
from workbench.records.reader import Records

IMBALANCE = 3  # the largest class over the smallest
BLANK = 2  # standard deviation, in 8-bit levels
DARK = 32  # the level of the brightest hundredth
BLURRED = 0.35  # the strongest edge, as a share of the range of levels; sharp photos have about 1.5
TINY = 0.25  # of the typical image's shorter side


def audit(records: RecordsLike, *, progress: Watcher = None) -> Findings:
    """Findings of the kinds undecodable, label-conflict, split-leak, duplicate, near-duplicate,
    low-quality, imbalance and class-order. Each lists its examples by `index`."""
    records = as_records(records, progress)
    has_pictures = records.layout.image_key is not None
    prints, faults = (
        _fingerprints(records, progress) if has_pictures else (np.zeros(len(records), fingerprints.PRINT), {})
    )
    checks = _Checks(records, records.indices, records._class_indices(), prints)
    damage = [
        Finding("undecodable", f"{fault}. Save the rest with wb.convert(…, skip_bad=True).")
        for fault in records._store.damage
    ]
    return Findings(
        [
            *damage,
            *checks.undecodable(faults),
            *checks.copies(),
            *checks.low_quality(),
            *checks.imbalance(),
            *checks.class_order(),
        ]
    )


def _fingerprints(records: Records, progress: Watcher) -> tuple[NDArray[np.void], dict[int, str]]:
    prints, faults = np.zeros(len(records), fingerprints.PRINT), {}

    def take(positions: range) -> int:
        for position in positions:
            try:
                prints[position] = fingerprints.fingerprint(records[position]._picture())
            except BadPicture as error:
                faults[position] = str(error)
        return len(positions)

    with stage(progress, "Auditing", len(records)) as advance, ordered_map(take, chunks(len(records), 32)) as counts:
        for count in counts:
            advance(count)
    return prints, dict(sorted(faults.items()))


@dataclass
class _Checks:
    """All arrays go by position in `records`."""

    records: Records
    indices: NDArray[np.int64]
    classes: NDArray[np.int32]
    prints: NDArray[np.void]

    def undecodable(self, faults: dict[int, str]) -> Iterator[Finding]:
        for position, reason in faults.items():
            yield self._finding(
                "undecodable", f"Record {self._names([position])} has no image: {reason}. Drop it.", [position]
            )

    def copies(self) -> Iterator[Finding]:
        split_of = np.zeros(len(self.indices), np.int8)
        for number, part in enumerate(self.records.splits.values(), 1):
            split_of[np.isin(self.indices, part.indices)] = number
        for group in self._groups():
            is_exact = len(set(self.prints["digest"][group])) == 1
            same = f"Records {self._names(group)} are the same image" + ("" if is_exact else ", resized or saved again")
            yield self._finding(
                "duplicate" if is_exact else "near-duplicate", f"{same}. Keep one, and drop the rest.", group
            )
            if len(labels := sorted(set(self.classes[group]) - {-1})) > 1:
                names = listed(self.records.class_names[label] for label in labels)
                yield self._finding("label-conflict", f"{same}, labelled {names}. Drop the wrong one.", group)
            if len(set(split_of[group])) > 1:
                advice = "That inflates accuracy. Drop the copy that is not for training."
                yield self._finding("split-leak", f"{same}, in different splits. {advice}", group)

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
        counts = {name: count for name, count in self.records.class_counts.items() if count}
        if len(counts) < 2:
            return
        rare, common = min(counts, key=counts.__getitem__), max(counts, key=counts.__getitem__)
        if counts[common] >= IMBALANCE * counts[rare]:
            message = (
                f"{common!r} has {counts[common]:,} records and {rare!r} only {counts[rare]:,}. Add images, "
                "or train with balance_classes=True and go by balanced accuracy."
            )
            yield self._finding(
                "imbalance", message, np.flatnonzero(self.classes == self.records.class_names.index(rare))
            )

    def class_order(self) -> Iterator[Finding]:
        for name, part in (self.records.splits or {"data set": self.records}).items():
            classes = part._class_indices()
            shares = np.unique(classes, return_counts=True)[1] / max(1, len(classes))
            # How often the class changes from one record to the next, against a fair shuffle.
            expected, changes = (1 - (shares**2).sum()) * (len(classes) - 1), np.count_nonzero(np.diff(classes))
            if changes < min(expected / 2, expected - 3 * np.sqrt(max(0, expected))):
                message = (
                    f"The {name} records are grouped by class, which a shuffle buffer cannot fix. The workbench's "
                    "own batches are not affected; for other readers, wb.convert(records, out) shuffles them."
                )
                yield self._finding("class-order", message, np.flatnonzero(np.isin(self.indices, part.indices[:8])))

    def _groups(self) -> list[list[int]]:
        """Copies, exact or near."""
        sound = np.flatnonzero(self.prints["side"] > 0)
        parent: dict[int, int] = {}

        def root(position: int) -> int:
            while parent.setdefault(position, position) != position:
                parent[position] = parent[parent[position]]
                position = parent[position]
            return position

        for group in copies(self.prints["digest"][sound]):
            parent.update(dict.fromkeys(sound[group].tolist(), int(sound[group[0]])))
        distinct = sound[np.unique(self.prints["digest"][sound], return_index=True)[1]]
        distinct = distinct[self.prints["deviation"][distinct] >= BLANK]
        for pair in fingerprints.look_alikes(self.prints["terms"][distinct]):
            first, second = distinct[list(pair)].tolist()
            both = (self.records[position]._picture() for position in (first, second))
            if root(first) != root(second) and fingerprints.is_same_photo(*both):
                parent[root(second)] = root(first)
        groups = defaultdict(list)
        for position in sorted(parent):
            groups[root(position)].append(position)
        return [group for group in groups.values() if len(group) > 1]

    def _names(self, positions: Sequence[int] | NDArray) -> str:
        filenames = self.records._store.filenames
        names = [
            f"{index} ({filenames[index]})" if filenames[index] else str(index) for index in self.indices[positions[:4]]
        ]
        return ", ".join(names) + f" and {len(positions) - 4:,} more" * (len(positions) > 4)

    def _finding(self, kind: str, message: str, positions: Sequence[int] | NDArray) -> Finding:
        indices = self.indices[positions].tolist()
        pictures = partial(self.records._tiles, indices[:8], 112) if self.records.layout.image_key else None
        return Finding(kind, message, indices, pictures)
