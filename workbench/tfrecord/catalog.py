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

from workbench._util import documents
from workbench._util.progress import PATIENCE, Watcher, stage
from workbench.data import annotations, class_files, depth, group_finding, tensors
from workbench.data.catalog import Catalog, MissingFile, Skipped
from workbench.data.class_map import NO_CLASS, ClassMap, Label, in_order, normalized, numbered
from workbench.data.features import Features, as_text
from workbench.data.group_finding import FOLDER, Groups
from workbench.data.groups import group_of_file
from workbench.data.origin import Call
from workbench.data.schema import Schema
from workbench.data.splits import SPLITS, split_number
from workbench.errors import CorruptImage, WorkbenchError, listed
from workbench.image.deep import Extent
from workbench.image.preparation import range_in
from workbench.tfrecord import proto
from workbench.tfrecord.framing import Damage
from workbench.tfrecord.manifest import NAME, Manifest, checksum
from workbench.tfrecord.shard import Shard

_GROUP_SAMPLES = 8  # records that show which features there are, and whether file names have folders


class RecordCatalog(Catalog):
    """Indices count through all shards. The manifest, if there is one, speaks for the schema and the classes."""

    NOUN = "record"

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
        self.shards, self.damage, self.manifest = shards, damage, manifest
        self.image_keys: list[str] = []  # every feature that holds an image
        self.missing = missing  # the split of each shard that should be there and is not
        self.faults = list(map(self._as_skipped, damage))
        self._starts = [0, *accumulate(shard.count for shard in shards)]
        self.splits = np.repeat([split_number(shard.split) for shard in shards], np.diff(self._starts)).astype(np.int8)
        self._listed_counts: dict[str, list[int]] = {}
        if manifest:
            self.classes = manifest.classes
            self.notes, self.skipped, self.ignored = manifest.notes, manifest.skipped, manifest.ignored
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
        """A missing shard belongs to a selection that has all the rest of its split."""
        paths = {shard.path for shard in self.shards_of(indices)}
        faults = [fault for fault in self.damage if fault.path in paths]
        if not self.missing:
            return list(map(self._as_skipped, faults))
        is_left_out = np.ones(len(self), bool)
        is_left_out[indices] = False
        complete_splits = set(self.splits[indices].tolist()) - set(self.splits[is_left_out].tolist())
        for fault in self.damage:
            if fault.path in self.missing and split_number(self.missing[fault.path]) in complete_splits:
                faults.append(fault)
        return list(map(self._as_skipped, faults))

    def features(self, index: int) -> Features:
        record = self.record(index)
        try:
            return proto.parse(record)
        except CorruptImage:
            return {"(not an Example)": [record]}

    def digest(self, index: int) -> str:
        return xxhash.xxh3_64_hexdigest(self.record(index))

    def checksum(self) -> str:
        known = (
            {entry.name: entry.xxh128 for entry in self.manifest.shards} if self.manifest and not self.damage else {}
        )
        sums = [known.get(shard.path.name) or checksum(shard.path) for shard in self.shards]
        return xxhash.xxh3_128_hexdigest(" ".join(sums).encode())

    def class_index(self, index: int, features: Features) -> int:
        return self._only_class(list(self.schema.labels(features)))

    @cached_property
    def class_indices(self) -> NDArray[np.int32]:  # type: ignore[override]
        found = [self._only_class([label for label, _ in labels]) for labels in self._labels(False)]
        return np.array(found, np.int32)

    @cached_property
    def several(self) -> Mapping[int, list[int]]:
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
        return self._column("groups", [annotations.GROUP, self.schema.filename_key], self._stored_group, False)

    def group(self, index: int, features: Features) -> str | None:
        if self.group_columns or self.group_column is not None:
            return self.groups[index]
        return self._stored_group(features)  # which needs no pass over all the records

    def _column_of_groups(self, group_column: str | int) -> Groups:
        if isinstance(group_column, str) and group_column not in self.group_columns:
            groups = self._feature_groups(group_column, False)
            if any(groups):
                return groups
        return super()._column_of_groups(group_column)

    def find_groups(self, progress: Watcher) -> None:
        """Guess the groups of records that store none, from a feature such as `patient_id` or from their folders."""
        is_foreign = self.manifest is None or self.manifest.is_copy
        if not is_foreign and not any(map(group_finding.may_name_groups, self.schema.carried or ())):
            return
        samples = []
        for index in np.unique(np.linspace(0, len(self) - 1, min(_GROUP_SAMPLES, len(self))).astype(int)).tolist():
            with suppress(CorruptImage):
                samples.append(self.features(index))
        keys = dict.fromkeys(key for features in samples for key in features)
        if annotations.GROUP in keys:
            return
        schema = self.schema
        for key in keys:
            is_free = key not in (schema.image_key, schema.label_key, schema.text_key)
            if is_free and group_finding.may_name_groups(key) and not key.startswith(annotations.OBJECT):
                self.group_columns[key] = self._feature_groups(key, progress)
        if is_foreign and any(re.search(r"[/\\]", schema.filename(features) or "") for features in samples):
            by_folder = group_finding.folder_groups(self.filenames, self.classes.names)
            if any(by_folder):
                self.group_columns[FOLDER] = by_folder
        self.guess_groups()

    def changed(self, **attributes: Any) -> Self:
        if attributes.keys() & {"splits", "classes", "class_indices"}:
            attributes["_listed_counts"] = {}
        return super().changed(**attributes)

    def class_counts(self, indices: NDArray[np.int64]) -> NDArray[np.int64]:
        """Whole splits of a converted dataset are counted without reading a record."""
        numbers = np.flatnonzero(np.bincount(self.splits[indices] + 1)) - 1
        if self._listed_counts and len(indices) and np.array_equal(indices, np.isin(self.splits, numbers).nonzero()[0]):
            return np.sum([self._listed_counts[SPLITS[number]] for number in numbers], axis=0)
        return super().class_counts(indices)

    def find_channels(self, progress: Watcher) -> None:
        """Look at every image's header: one color image among thousands of gray ones must stay in color."""
        schema = self.schema
        found = self._column("image headers", [schema.image_key, *schema.size_keys], self._channels_of, progress)
        self.schema = replace(schema, channels=3 if 3 in found else 1)

    def find_depth(self, progress: Watcher) -> None:
        """Decide the one range for all deep images, and the background for transparent ones."""
        schema = self.schema
        if range_in(schema.history) is None and depth.has_deep_images(self, range(len(self))):
            keys = [schema.image_key, *schema.size_keys]
            column = self._column("value ranges", keys, lambda features: schema.image(features).extent(), progress)
            depth.set_range(self, {index: Extent(*extent) for index, extent in enumerate(column) if extent})
        depth.set_background(self, range(len(self)))

    def find_classes(self, class_names: class_files.ClassNames | None, progress: Watcher) -> None:
        """Name the labels that occur: as the user says, else as the records do, else from a file beside them."""
        texts: dict[Label, Counter[str]] = defaultdict(Counter)
        spellings: dict[Label, Label] = {}
        for named_labels in self._labels(progress):
            for label, text in named_labels:
                spelling = spellings.setdefault(normalized(label), label)
                texts[spelling].update([normalized(text)] if text else [])
        labels = in_order(texts)
        unsure = [label for label in labels if len(texts[label]) > 1]
        if unsure and class_names is None and self.call.options.get("label_key") is None:
            self.guesses.append(
                f"The records call label {unsure[0]!r} {listed(texts[unsure[0]], 3)}, so the classes go by "
                f"{self.schema.text_key!r}. label_key={self.schema.label_key!r} takes the labels instead."
            )
            self.schema = replace(self.schema, label_key=self.schema.text_key, text_key=None, is_one_hot=False)
            self.find_classes(None, progress)
            return
        is_named = any(isinstance(label, str) for label in labels) or any(texts.values())
        names: Mapping[Any, str] | None = None
        if class_names is not None:
            names = self._fitted(class_files.given_names(class_names, self.guesses), labels)
        elif labels and not is_named:
            names = self._names_from_files(labels)
        own = {label: max(texts[label], key=texts[label].__getitem__, default=str(label)) for label in labels}
        self.classes, self._listed_counts = ClassMap.by_label(names or own, has_names=is_named or bool(names)), {}

    def verify(self, shards: list[Shard], progress: Watcher) -> list[Damage]:
        entries = {entry.name: entry for entry in self.manifest.shards} if self.manifest else {}
        paths = {shard.path for shard in self.shards}
        found = [fault for fault in self.damage if fault.path not in paths]
        for shard in shards:
            found += shard.verify(entries.get(shard.path.name), progress)
        if found or len(shards) < len(self.shards) or not all(shard.is_unchanged for shard in shards):
            return found
        for split, counts in self._listed_counts.items():
            if super().class_counts(np.flatnonzero(self.splits == split_number(split))).tolist() != counts:
                found.append(Damage(self.path / NAME, None, None, f"its class counts are not the {split} records'"))
        return found

    def _as_skipped(self, fault: Damage) -> Skipped:
        if fault.path in self.missing:
            return MissingFile(fault.path.name, fault.reason)
        name = fault.path.name if fault.record is None else f"{fault.path.name}, record {fault.record}"
        return Skipped(name, fault.reason)

    def _stored_group(self, features: Features) -> str | None:
        """An empty group says that groups were turned off, so the file name is not consulted."""
        if features.get(annotations.GROUP):
            return _single_text(features[annotations.GROUP]) or None
        return group_of_file(self.schema.filename(features))

    def _feature_groups(self, key: str, progress: Watcher) -> Groups:
        texts = self._column(
            f"the feature {key}", [key], lambda features: _single_text(features.get(key, [])), progress
        )
        return list(map(group_finding.as_group, texts))

    def _only_class(self, labels: list[Label]) -> int:
        if len(labels) != 1:
            return NO_CLASS
        if labels[0] not in self.classes.index_of:  # which only a manifest can bring about
            raise documents.invalid(self.path / NAME, f"it has no class for the label {listed(labels)}")
        return self.classes.index_of[labels[0]]

    def _channels_of(self, features: Features) -> int:
        return self.schema.image(features).shape[2]

    def _fitted(self, names: class_files.Names, labels: list[Label]) -> Mapping[Any, str]:
        listing, is_text = class_files.as_list(names), any(isinstance(label, str) for label in labels)
        as_stored = {normalized(label): label for label in labels}
        if is_text and as_stored.keys() <= set(listing):
            return {as_stored.get(name, name): name for name in listing}
        if fitted := numbered(names, labels):
            return fitted
        if isinstance(names, list) and len(names) == len(labels) and not is_text:
            return dict(zip(labels, listing, strict=True))
        raise WorkbenchError(
            f"The {len(names):,} class names do not cover the labels in {self.path}: {listed(labels)}.",
            advice="Give a name for each label, in order, as {class_names=}.",
        )

    def _names_from_files(self, labels: list[Label]) -> dict[int, str] | None:
        """The names in the files beside the shards, or else above them."""
        key, found = self.schema.label_key or "", dict[Path, class_files.Names]()
        problems: list[str] = []
        top = self.path.absolute()
        for folder in dict.fromkeys([*(shard.path.parent for shard in self.shards), top]):
            beside = class_files.names_beside(folder, key, problems, self.guesses)
            fitting = (pair for pair in beside if numbered(pair[1], labels))
            if (folder != top or not found) and (first := next(fitting, None)):
                found[folder / first[0]] = first[1]
            problems += [f"The names in {name} do not cover the labels {listed(labels)}." for name, _ in beside]
        if not found:
            self.guesses += problems[:1]
            return None
        (path, names), *others = found.items()
        fitted = numbered(names, labels) or {}
        if different := [other for other, theirs in others if numbered(theirs, labels) != fitted]:
            raise WorkbenchError(
                f"{path} and {different[0]} name the labels differently. Merge their folders by class name with "
                "wb.open_dataset([first, second]).",
                advice="Or give one list for all as {class_names=}.",
            )
        if isinstance(names, list) and 0 not in labels:
            self.guesses.append(f"The first name in {path.name} is taken as label {min(fitted)}.")
        elif isinstance(names, list) and len(names) == len(labels) + 1 and self.manifest is None:
            self.guesses.append(f"{path.name} has one name more than there are labels. Is {names[0]!r} a heading?")
        return fitted

    def _labels(self, progress: Watcher) -> list[list[tuple[Label, str | None]]]:
        """For each record, its labels with the names that it gives them."""
        schema = self.schema
        keys = [schema.label_key, schema.text_key]
        column = self._column("labels", keys, lambda features: tuple(schema.labels(features).items()), progress)
        return [labels or [] for labels in column]

    def _column(self, what: str, keys: list[str | None], take: Callable[[Features], Any], progress: Watcher) -> list:
        """`take` of each record's features, or None. It is cached on disk, and must suit JSON."""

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
    values = tensors.unpacked(values)
    if len(values) != 1 or isinstance(values[0], list):
        return None
    return as_text(values[0]) if isinstance(values[0], bytes) else str(values[0]).removesuffix(".0")
