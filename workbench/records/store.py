"""One opened dataset: its shards, its layout and its classes."""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray

from workbench import files
from workbench.errors import BadPicture, WorkbenchError, listed
from workbench.progress import Watcher, stage
from workbench.records import examples, manifest, naming
from workbench.records.framing import Damage
from workbench.records.layouts import Label, Layout
from workbench.records.shards import PATIENCE, Shard


@dataclass
class Store:
    """What every view of a dataset shares. Indices count through all shards."""

    path: Path
    shards: list[Shard]
    manifest: manifest.Manifest | None
    arguments: dict[str, Any]  # of open_records, to open it again
    layout: Layout = field(default_factory=Layout)
    classes: dict[Label, str] = field(default_factory=dict)  # stored label to name, in class order
    has_names: bool = True  # False if the names are only the labels spelled out
    picture_keys: list[str] = field(default_factory=list)
    guesses: list[str] = field(default_factory=list)
    damage: list[Damage] = field(default_factory=list)  # as known on opening

    @cached_property
    def starts(self) -> list[int]:
        return [0, *accumulate(shard.count for shard in self.shards)]

    def read(self, index: int) -> bytes:
        number = bisect_right(self.starts, index) - 1
        return self.shards[number].read(index - self.starts[number])

    @cached_property
    def class_index(self) -> dict[Label | None, int]:
        return {label: index for index, label in enumerate(self.classes)}

    @cached_property
    def class_indices(self) -> NDArray[np.int32]:
        """Of every record; -1 for one with no label."""
        return np.array([self.class_index.get(label, -1) for label, _ in self._labels(False)], np.int32)

    @cached_property
    def filenames(self) -> list[str | None]:
        return self._column((self.layout.filename_key,), self.layout.filename, None, False)

    def name_classes(self, class_names: naming.ClassNames | None, progress: Watcher) -> None:
        """Find the classes, and name them from the user, the records or a file beside them."""
        texts: dict[Label, Counter[str]] = defaultdict(Counter)
        for label, text in self._labels(progress):
            if label is not None:
                texts[label].update([text] if text else [])
        labels = sorted(texts, key=lambda label: (0, label) if isinstance(label, int) else (1, files.natural(label)))
        is_text = any(isinstance(label, str) for label in labels)
        names: dict[Any, str] | None = None
        if class_names is not None:
            names = self._fitted(naming.given_names(class_names), labels, is_text)
        elif labels and not is_text and not any(texts.values()):
            names = self._names_from_files(labels)
        self.has_names = names is not None or is_text or any(texts.values())
        names = names or {
            label: max(texts[label], key=texts[label].__getitem__, default=str(label)) for label in labels
        }
        self.classes = naming.distinct(names)

    def verify(self, shards: list[Shard], progress: Watcher) -> list[Damage]:
        entries = {entry.name: entry for entry in self.manifest.shards} if self.manifest else {}
        found = [fault for fault in self.damage if fault.path not in {shard.path for shard in self.shards}]
        for shard in shards:
            entry = entries.get(shard.path.name)
            if not shard.path.exists():
                found.append(Damage(shard.path, None, None, "the file is missing"))
                continue
            with files.explained(f"read {shard.path}"):
                frames, faults = shard.check(progress)
                if entry:
                    faults += against_manifest(shard.path, entry, len(frames) + len(faults), bool(faults))
                    if not faults and manifest.checksum(shard.path) != entry.xxh128:
                        faults.append(Damage(shard.path, None, None, "its checksum is not the manifest's"))
            found += faults
        return found

    def checksum(self) -> str:
        """Of the content, wherever it lies."""
        known = {entry.name: entry.xxh128 for entry in self.manifest.shards} if self.manifest else {}
        sums = [(not self.damage and known.get(s.path.name)) or manifest.checksum(s.path) for s in self.shards]
        return xxhash.xxh3_128_hexdigest(" ".join(sums).encode())

    def _fitted(self, names: list[str] | dict[int, str], labels: list[Label], is_text: bool) -> dict[Any, str]:
        in_order = [names[number] for number in sorted(names)] if isinstance(names, dict) else names
        if is_text and set(labels) <= set(in_order):
            return {name: name for name in in_order}
        if fitted := naming.numbered(names, labels):
            return dict(sorted(fitted.items()))
        if len(names) == len(labels) and not is_text:
            return dict(zip(labels, in_order, strict=True))
        raise WorkbenchError(
            f"class_names has {len(names)} names, which do not cover the labels in {self.path}: "
            f"{listed(labels)}. Give a name for each label, in order."
        )

    def _names_from_files(self, labels: list[Label]) -> dict[int, str] | None:
        for folder in dict.fromkeys([self.shards[0].path.parent, *[self.path] * self.path.is_dir()]):
            for source, names in naming.names_beside(folder, self.layout.label_key or ""):
                if fitted := naming.numbered(names, labels):
                    if isinstance(names, list) and 0 not in labels:
                        self.guesses.append(f"The first name in {source} is taken as label {min(fitted)}.")
                    return dict(sorted(fitted.items()))
        return None

    def _labels(self, progress: Watcher) -> list[Any]:
        layout = self.layout
        return self._column((layout.label_key, layout.text_key), layout.class_of, (None, None), progress)

    def _column(
        self, keys: tuple[str | None, ...], take: Callable[[examples.Features], Any], missing: Any, progress: Watcher
    ) -> list[Any]:
        def pick(record: bytes | None) -> Any:
            try:
                return missing if record is None else take(examples.parse(record, keys))
            except BadPicture:
                return missing

        if keys[0] is None:
            return [missing] * self.starts[-1]
        name = (take.__name__, keys, self.layout.is_one_hot)
        with stage(progress, "Reading labels", self.starts[-1], delay=PATIENCE) as advance:
            return [value for shard in self.shards for value in shard.column(name, pick, advance)]


def against_manifest(path: Path, entry: manifest.ShardEntry, seen: int, has_faults: bool) -> list[Damage]:
    """What only the manifest can tell: whole records that are missing or added."""
    size = path.stat().st_size
    if size == entry.size or (has_faults and seen >= entry.count):
        return []
    reason = f"it has {size:,} bytes, but the manifest lists {entry.count:,} records in {entry.size:,} bytes"
    return [Damage(path, min(seen, entry.count), min(size, entry.size), reason)]
