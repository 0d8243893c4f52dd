"""RecordCatalog: the shards of one dataset, read through its schema."""

import re
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from itertools import accumulate
from pathlib import Path
from typing import Any, Self

import numpy as np
import xxhash
from numpy.typing import NDArray

from workbench._util import cache, documents
from workbench._util.progress import PATIENCE, Watcher, stage
from workbench.data import depth
from workbench.data.catalog import Catalog, MissingFile, Skipped
from workbench.data.class_names import ClassNames, Names, as_list, given_names, names_beside, numbered
from workbench.data.classes import NO_CLASS, ClassMap, Label, in_order, normalized
from workbench.data.features import Features, as_text, unpacked
from workbench.data.groups import Groups, as_group, may_name_groups
from workbench.data.origin import Call
from workbench.data.path_groups import group_of_file, may_show_group, path_groups
from workbench.data.schema import GROUP, OBJECT, Schema
from workbench.data.splits import SPLITS, split_number
from workbench.errors import CorruptImage, WorkbenchError, listed
from workbench.image.deep import Extent
from workbench.image.preparation import range_in
from workbench.image.stored import StoredImage
from workbench.tfrecord import proto
from workbench.tfrecord.framing import Damage
from workbench.tfrecord.manifest import NAME, Manifest, checksum
from workbench.tfrecord.shard import Shard

_GROUP_SAMPLES = 8  # records that show which features there are, and whether file names have folders


class RecordCatalog(Catalog):
    """Indices count through all shards. The manifest, if there is one, gives the schema and the classes.

    Otherwise `open_records` finds them with the `find_` methods, before it hands the catalog over.
    """

    NOUN = "record"
    _has_stored_classes = True  # False once `class_indices` is replaced, so that it may differ from the records
    _has_stored_groups = True
    frame_count = 1  # the most images that a sampled record has in its image's feature

    def __init__(
        self,
        path: Path,
        call: Call,
        shards: list[Shard],
        damage: list[Damage],
        missing: Mapping[Path, str | None],
        manifest: Manifest | None = None,
    ) -> None:
        super().__init__(path, call, manifest.schema if manifest else Schema(), ClassMap.of([]))
        self.shards = shards
        self.damage = damage
        self.manifest = manifest
        self.image_keys: list[str] = []  # every feature that holds an image
        self.missing = missing  # the split of each shard that should be there and is not
        self.faults = list(map(self._as_skipped, damage))
        self._starts = [0, *accumulate(shard.count for shard in shards)]
        self.splits = np.repeat([split_number(shard.split) for shard in shards], np.diff(self._starts)).astype(np.int8)
        self._listed_counts: dict[str, list[int]] = {}
        if manifest:
            self.classes = manifest.classes
            self.note("info", *manifest.notes)
            self.skipped = manifest.skipped
            self.ignored = manifest.ignored
            if not damage and not manifest.is_copy:
                self._listed_counts = manifest.class_counts

    @property
    def is_as_converted(self) -> bool:
        """Whether it is read as its manifest says, and no argument overrules that."""
        options = (value for name, value in self.call.options.items() if name != "group_column")
        return self.manifest is not None and all(value is None for value in options)

    def record(self, index: int) -> bytes:
        number = bisect_right(self._starts, index) - 1
        return self.shards[number].read(index - self._starts[number])

    def shards_of(self, indices: NDArray[np.int64]) -> list[Shard]:
        return [self.shards[number] for number in np.unique(np.searchsorted(self._starts, indices, "right") - 1)]

    def faults_near(self, indices: NDArray[np.int64]) -> list[Skipped]:
        """Return the faults of a selection's shards. If it covers a split, that split's missing shards count too."""
        paths = {shard.path for shard in self.shards_of(indices)}
        if self.missing:
            complete_splits = set(self.splits[indices].tolist()) - set(np.delete(self.splits, indices).tolist())
            paths |= {path for path, split in self.missing.items() if split_number(split) in complete_splits}
        return [self._as_skipped(fault) for fault in self.damage if fault.path in paths]

    def features(self, index: int) -> Features:
        record = self.record(index)
        try:
            return proto.parse(record)
        except CorruptImage:
            return {"(not an Example)": [record]}

    def digest(self, index: int) -> str:
        return xxhash.xxh3_64_hexdigest(self.record(index))

    def checksum(self) -> str:
        if self.manifest and not self.damage:
            sums = [entry.xxh128 for entry in self.manifest.shards]
        else:
            sums = [checksum(shard.path) for shard in self.shards]
        return xxhash.xxh3_128_hexdigest(" ".join(sums).encode())

    def class_index(self, index: int, features: Features) -> int:
        if self._has_stored_classes:  # then no pass over all the records is needed
            return self._only_class(list(self.schema.labels(features)))
        return super().class_index(index, features)

    @cached_property
    def class_indices(self) -> NDArray[np.int32]:  # type: ignore[override]
        return np.array([self._only_class([label for label, _ in labels]) for labels in self._labels(False)], np.int32)

    @cached_property
    def multi_labels(self) -> Mapping[int, list[int]]:
        if not (self.class_indices == NO_CLASS).any():
            return {}
        return {
            index: [self.classes.index_of[label] for label, _ in labels if label in self.classes.index_of]
            for index, labels in enumerate(self._labels(False))
            if len(labels) > 1
        }

    @cached_property
    def filenames(self) -> list[str | None]:
        return self._column("file names", [self.schema.filename_key], self.schema.filename, False)

    @cached_property
    def groups(self) -> Groups:
        return self._column("groups", [GROUP, self.schema.filename_key], self._stored_group, False)

    def group(self, index: int, features: Features) -> str | None:
        return self._stored_group(features) if self._has_stored_groups else self.groups[index]

    def _column_of_groups(self, group_column: str | int) -> Groups:
        if isinstance(group_column, str) and group_column not in self.group_columns:
            groups = self._feature_groups(group_column, False)
            if any(groups):
                return groups
        return super()._column_of_groups(group_column)

    def find_group_columns(self, progress: Watcher) -> None:
        """List the features, such as `patient_id`, and the folders that may hold groups, if the records store none."""
        is_foreign = self.manifest is None or self.manifest.is_copy
        if not is_foreign and not any(map(may_name_groups, self.schema.carried or ())):
            return
        samples = []
        for index in np.linspace(0, len(self) - 1, min(_GROUP_SAMPLES, len(self))).astype(int).tolist():
            with suppress(CorruptImage):
                samples.append(self.features(index))
        keys = dict.fromkeys(key for features in samples for key in features)
        if GROUP in keys:
            return
        schema = self.schema
        for key in keys:
            is_free = key not in (schema.image_key, schema.label_key, schema.text_key)
            if is_free and may_name_groups(key) and not key.startswith(OBJECT):
                self.group_columns[key] = self._feature_groups(key, progress)
        if is_foreign and any(may_show_group(schema.filename(features) or "") for features in samples):
            self.group_columns |= path_groups(self.filenames, self.example_classes)

    def changed(self, **attributes: Any) -> Self:
        other = super().changed(**attributes)
        other._has_stored_classes &= "class_indices" not in attributes
        other._has_stored_groups &= "groups" not in attributes
        if "splits" in attributes or "class_indices" in attributes:
            other._listed_counts = {}
        return other

    def class_counts(self, indices: NDArray[np.int64]) -> NDArray[np.int64]:
        """Count by class. The manifest has the counts of complete splits, so those need no record to be read."""
        numbers = np.flatnonzero(np.bincount(self.splits[indices] + 1)) - 1  # of the splits that occur
        are_complete_splits = len(indices) and np.array_equal(indices, np.flatnonzero(np.isin(self.splits, numbers)))
        if self._listed_counts and are_complete_splits:
            return np.sum([self._listed_counts[SPLITS[number]] for number in numbers], axis=0)
        return super().class_counts(indices)

    def find_channels(self, progress: Watcher) -> None:
        """Look at every image's header: one color image among thousands of gray ones must stay in color."""
        channels = self._image_column("image headers", lambda image: image.shape[2], progress)
        self.schema = replace(self.schema, channels=3 if 3 in channels else 1)

    def find_depth(self, progress: Watcher) -> None:
        """Decide the one range for all deep images, and the background for transparent ones."""
        # Most datasets have neither. The cache remembers that, as looking takes hundreds of reads.
        before = self.schema, self.all_notes
        entry = self.shards[0].cache
        states = [str(shard.cache.path("")) for shard in self.shards]  # a cache path changes when its file does
        name = cache.digest(("plain images", self.schema, states))
        if entry.read(name):
            return
        if range_in(self.schema.history) is None and depth.has_deep_images(self, range(len(self))):
            column = self._image_column("value ranges", StoredImage.extent, progress)
            depth.set_range(self, {index: Extent(*extent) for index, extent in enumerate(column) if extent})
        depth.set_background(self, range(len(self)))
        if (self.schema, self.all_notes) == before:
            entry.write(name, b"yes")

    def find_classes(self, class_names: ClassNames | None, progress: Watcher) -> None:
        """Name the labels that occur: as the user says, else as the records do, else from a file beside them."""
        name_counts: dict[Label, Counter[str]] = defaultdict(Counter)
        spellings: dict[Label, Label] = {}
        for named_labels in self._labels(progress):
            for label, text in named_labels:
                spelling = spellings.setdefault(normalized(label), label)
                name_counts[spelling].update([normalized(text)] if text else [])
        labels = in_order(name_counts)
        ambiguous = [label for label in labels if len(name_counts[label]) > 1]
        if ambiguous and class_names is None and self.call.options.get("label_key") is None:
            self.note(
                "guess",
                f"The records give the label {ambiguous[0]!r} the names {listed(name_counts[ambiguous[0]], 3)}, so "
                f"the classes are taken from {self.schema.text_key!r}. To use the labels instead, give "
                f"label_key={self.schema.label_key!r}.",
            )
            self.schema = replace(self.schema, label_key=self.schema.text_key, text_key=None, is_one_hot=False)
            self.find_classes(None, progress)
            return
        # Numbers that are stored as text are named as other numbers are.
        has_words = any(isinstance(label, str) and not re.fullmatch("0|[1-9][0-9]{0,8}", label) for label in labels)
        numbers: list[Label] = labels if has_words else list(map(int, labels))
        is_named = has_words or any(name_counts.values())
        names: Mapping[Any, str] | None = None
        guesses: list[str] = []
        if class_names is not None:
            wanted = given_names(class_names, guesses)
            names = self._fitted(wanted, labels if set(labels) <= set(as_list(wanted)) else numbers)
        elif labels and not is_named:
            names = self._names_from_files(numbers, guesses)
        if names and labels and isinstance(labels[0], str):
            names = {str(label): name for label, name in names.items()}
        self.note("guess", *guesses)
        stored = {
            label: name_counts[label].most_common(1)[0][0] if name_counts[label] else str(label) for label in labels
        }
        self.classes = ClassMap.by_label(names or stored, has_names=is_named or bool(names))
        self._listed_counts = {}

    def verify(self, shards: list[Shard], progress: Watcher) -> list[Damage]:
        entries = {entry.name: entry for entry in self.manifest.shards} if self.manifest else {}
        paths = {shard.path for shard in self.shards}
        faults = [fault for fault in self.damage if fault.path not in paths]
        for shard in shards:
            faults += shard.verify(entries.get(shard.path.name), progress)
        if faults or len(shards) < len(self.shards) or not all(shard.is_unchanged for shard in shards):
            return faults
        for split, counts in self._listed_counts.items():
            if super().class_counts(np.flatnonzero(self.splits == split_number(split))).tolist() != counts:
                faults.append(Damage(self.path / NAME, None, None, f"its class counts are not the {split} records'"))
        return faults

    def _as_skipped(self, fault: Damage) -> Skipped:
        if fault.path in self.missing:
            return MissingFile(fault.path.name, fault.reason)
        name = fault.path.name if fault.record is None else f"{fault.path.name}, record {fault.record}"
        return Skipped(name, fault.reason)

    def _stored_group(self, features: Features) -> str | None:
        """Read a record's group. An empty one says that groups were turned off, so the file name does not count."""
        if features.get(GROUP):
            return _single_text(features[GROUP]) or None
        return group_of_file(self.schema.filename(features))

    def _feature_groups(self, key: str, progress: Watcher) -> Groups:
        texts = self._column(
            f"the feature {key}", [key], lambda features: _single_text(features.get(key, [])), progress
        )
        return list(map(as_group, texts))

    def _only_class(self, labels: list[Label]) -> int:
        if len(labels) != 1:
            return NO_CLASS
        if labels[0] not in self.classes.index_of:  # possible only if the classes come from a manifest
            raise documents.invalid(self.path / NAME, f"it has no class for the label {listed(labels)}")
        return self.classes.index_of[labels[0]]

    def _fitted(self, names: Names, labels: list[Label]) -> Mapping[Any, str]:
        """Give the user's names to the labels that occur, or refuse if they do not cover them."""
        name_list = as_list(names)
        is_text = any(isinstance(label, str) for label in labels)
        as_stored = {normalized(label): label for label in labels}
        if is_text and as_stored.keys() <= set(name_list):
            return {as_stored.get(name, name): name for name in name_list}
        fitted = numbered(names, labels)
        if fitted:
            return fitted
        if isinstance(names, list) and len(names) == len(labels) and not is_text:
            return dict(zip(labels, name_list, strict=True))
        raise WorkbenchError(
            f"The {len(names):,} class names do not cover the labels in {self.path}: {listed(labels)}.",
            advice="Give a name for each label, in order, as {class_names=}.",
        )

    def _names_from_files(self, labels: list[Label], guesses: list[str]) -> dict[int, str] | None:
        """Read the class names from the files beside the shards, or else from those in the folder that was opened."""
        by_file: dict[Path, Names] = {}
        problems: list[str] = []
        top = self.path.absolute()
        for folder in dict.fromkeys([*(shard.path.parent for shard in self.shards), top]):
            if folder == top and by_file:
                continue
            for filename, names in names_beside(folder, self.schema.label_key or "", problems, guesses):
                if numbered(names, labels):
                    by_file[folder / filename] = names
                    break
                problems.append(f"The names in {filename} do not cover the labels {listed(labels)}.")
        if not by_file:
            guesses += problems[:1]
            return None
        (path, names), *others = by_file.items()
        fitted = numbered(names, labels) or {}
        for other_path, other_names in others:
            if numbered(other_names, labels) != fitted:
                raise WorkbenchError(
                    f"{path} and {other_path} name the labels differently. Merge their folders by class name with "
                    "wb.open_dataset([first, second]).",
                    advice="Or give one list for all as {class_names=}.",
                )
        if isinstance(names, list) and 0 not in labels:
            guesses.append(f"The first name in {path.name} is used for the label {min(fitted)}.")
        elif isinstance(names, list) and len(names) == len(labels) + 1 and self.manifest is None:
            guesses.append(f"{path.name} has one name more than there are labels. Is {names[0]!r} a heading?")
        return fitted

    def _labels(self, progress: Watcher) -> list[list[tuple[Label, str | None]]]:
        """Return each record's labels, with the names that it gives them."""
        schema = self.schema
        keys = [schema.label_key, schema.text_key]
        column = self._column("labels", keys, lambda features: tuple(schema.labels(features).items()), progress)
        return [labels or [] for labels in column]

    def _image_column(self, what: str, take: Callable[[StoredImage], Any], progress: Watcher) -> list:
        keys = [self.schema.image_key, *self.schema.size_keys]
        return self._column(what, keys, lambda features: take(self.schema.image(features)), progress)

    def _column(self, what: str, keys: list[str | None], take: Callable[[Features], Any], progress: Watcher) -> list:
        """Apply `take` to some features of each record. The result is cached on disk, and so must suit JSON."""

        def pick(record: bytes) -> Any:
            with suppress(CorruptImage):
                return take(proto.parse(record, keys))

        if keys[0] is None:
            return [None] * len(self)
        key = what, replace(self.schema, channels=3)
        with stage(progress, f"Reading {what}", len(self), delay=PATIENCE) as advance:
            return [value for shard in self.shards for value in shard.column(key, pick, advance)]


def _single_text(values: list[Any]) -> str | None:
    """Return a feature that is one number or one short text as text."""
    values = unpacked(values)
    if len(values) != 1 or isinstance(values[0], list):
        return None
    return as_text(values[0]) if isinstance(values[0], bytes) else str(values[0]).removesuffix(".0")
