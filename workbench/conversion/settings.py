"""`convert`'s options, checked, and the task and the plan that follow from them."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
from msgspec import UNSET
from numpy.typing import NDArray

from workbench._util import capacity, files
from workbench._util.limits import cores
from workbench._util.progress import Watcher
from workbench.conversion import edits, plan
from workbench.conversion.history import history_after, with_range
from workbench.conversion.task import Prepared, Task
from workbench.data import annotations, class_files
from workbench.data.catalog import Catalog
from workbench.data.class_map import NO_CLASS, ClassMap
from workbench.data.combined import Combined
from workbench.data.dataset import Dataset
from workbench.data.decisions import Decision, Decisions
from workbench.data.groups import in_several_splits
from workbench.data.planner import check_groups
from workbench.data.schema import IMAGENET, IMAGENET_SIZE_KEYS
from workbench.data.splits import TEST, TRAIN, UNSPLIT, split_number
from workbench.errors import (
    CorruptImage,
    WorkbenchError,
    check_choice,
    check_number,
    check_seed,
    check_size,
    counted,
    listed,
)
from workbench.formats import folder
from workbench.formats.detect import DatasetLike, as_list, format_to_convert, open_as
from workbench.formats.image_files import ImageFiles
from workbench.formats.layouts import Detected
from workbench.image.deep import check_range
from workbench.image.preparation import Preparation, sizings
from workbench.tfrecord.catalog import RecordCatalog
from workbench.tfrecord.manifest import StoredSettings
from workbench.tfrecord.records import Records

LAYOUTS = ("imagenet", "simple", "keep")
TRAIN_SIZE = 0.8


@dataclass(frozen=True, kw_only=True)
class Settings:
    train_size: float | None = None
    test_size: float | None = None
    seed: int = 0
    class_names: class_files.ClassNames | None = None
    size: int | Sequence[int] | None = None
    fit: str | None = None
    encoding: str = "keep"
    layout: str = "imagenet"
    value_range: Sequence[float] | None = None
    shards: int | None = None
    decisions: Decisions | files.PathLike | None = None
    workers: int | None = None

    def __post_init__(self) -> None:
        check_number("train_size", TRAIN_SIZE if self.train_size is None else self.train_size, 0, 1)
        check_number("test_size", 0 if self.test_size is None else self.test_size, 0, 1)
        if sum(self.shares) > 1 + 1e-6:
            raise WorkbenchError(
                f"The shares {self.shares[0]} and {self.test_size} add up to more than 1.",
                advice="Lower {train_size=} or {test_size=}: what they leave is the validation split.",
            )
        check_seed(self.seed)
        check_choice("layout", self.layout, LAYOUTS)
        if self.preparation.encoding == "raw" and self.layout == "imagenet":
            raise WorkbenchError(
                "The imagenet layout holds JPEG or PNG.", advice='{encoding="raw"} needs {layout="simple"}.'
            )
        if self.shards is not None:
            check_number("shards", self.shards, 1, capacity.MAX_SHARDS, whole=True)
        if self.workers is not None:
            check_number("workers", self.workers, 1, 99_999, whole=True)

    @property
    def preparation(self) -> Preparation:
        size = None if self.size is None else check_size(self.size)
        value_range = UNSET if self.value_range is None else check_range(self.value_range)
        return Preparation(size, "crop" if self.fit is None else self.fit, self.encoding, value_range=value_range)

    @property
    def shares(self) -> tuple[float, float, float]:
        train = TRAIN_SIZE if self.train_size is None else float(self.train_size)
        test = float(self.test_size or 0)
        return train, max(0.0, round(1 - train - test, 9)), test

    @property
    def asks_for_split(self) -> bool:
        return self.train_size is not None or bool(self.test_size)

    @property
    def keeps_order(self) -> bool:
        """Whether the records are neither split nor shuffled."""
        return self.layout == "keep" and not self.asks_for_split

    @property
    def threads(self) -> int:
        return self.workers or cores()

    def task(self, datasets: Sequence[Dataset]) -> Task:
        capacity.check_examples(sum(map(len, datasets)), "the source")
        decisions = self._decisions_for(datasets)
        kept, dropped = zip(*map(edits.without_dropped, datasets, decisions), strict=True)
        source, is_copy = Combined(kept), self._is_copy(datasets)
        capacity.check_classes(len(source.classes), "the source")
        source.faults = [fault for data in datasets for fault in data._faults]
        if not self.asks_for_split:
            source.split_by_names()
        # What an earlier conversion had to say of its own source is not said again.
        source.notes, source.ignored = [f"Guess: {guess}" for guess in source.guesses], []
        start = 0
        for data, left_out in zip(kept, dropped, strict=True):
            part, splits = data._catalog, source.splits[start : start + len(data)]
            start += len(data)
            if isinstance(data, Records):
                source.notes += ["The records are copied with all their features."] if is_copy else _changes(data)
                if self.asks_for_split:
                    source.notes += self._dissolve(splits)
            else:
                source.notes += part.notes + self._note_on_splits(splits)
                source.ignored += part.ignored
            source.ignored += left_out
        if source.is_train_guessed and self.layout != "keep" and split_number("validation") not in source.splits:
            source.splits[source.splits == split_number("train")] = UNSPLIT
        preparation = with_range(self._fitted_to(source), source, is_copy)
        source.schema = replace(source.schema, history=history_after(source, preparation))
        if not self.keeps_order:
            check_groups(source)
        groups = _groups_to_store(source)
        if leaks := in_several_splits(source.groups if groups else (), source.splits):
            source.notes.append(
                f"The ready-made splits share {counted(len(leaks), 'group')}: {listed(leaks, 3)}. Training leaves "
                "out the images that share a group with a held-out one."
            )
        if self.layout == "simple" and any(
            part.schema.carried is not None and _has_annotations(part) for part in source.parts
        ):
            raise WorkbenchError(
                "The simple layout has no place for boxes or masks.", advice='Use {layout="imagenet"}.'
            )

        if is_copy:
            source.classes = source.parts[0].classes
        relabelled = edits.relabel(source, decisions)
        renamed = {} if self.class_names is None else edits.renumber(source, class_files.given_names(self.class_names))
        capacity.check_classes(len(source.classes), "the class names")
        if not is_copy:
            source.classes = ClassMap.of(source.classes.names)
            return Task(source, preparation, self.layout, groups=groups, renamed=renamed)
        if relabelled and source.schema.label_key is None:
            source.schema = replace(source.schema, label_key=IMAGENET.label_key)
        changed = {at: edits.label_features(source, at) for at in relabelled}
        if source.parts[0].group_column is not None:  # the user's choice is not among the records' own features
            for position, group in enumerate(groups):
                changed.setdefault(position, {})[annotations.GROUP] = [(group or "").encode()]
        return Task(source, preparation, "copied", changed, groups)

    def plan(self, task: Task, prepared: Prepared, progress: Watcher) -> list[plan.ShardPlan]:
        valid: NDArray[np.int64] = np.flatnonzero(prepared.rows["length"])
        rows = prepared.rows if len(valid) == len(prepared.rows) else prepared.rows.take(valid)
        splits = task.source.splits[valid]
        lengths = rows["length"].astype(np.int64)
        if self.keeps_order:
            return plan.plan_shards(valid, splits, lengths, self.shards, None)
        if UNSPLIT in splits:
            splits = self._split(task, rows, splits, progress)
        return plan.plan_shards(valid, splits, lengths, self.shards, self.seed)

    def stored(self, task: Task, layout: str, unlabelled: int) -> StoredSettings:
        history = task.source.schema.history
        size, fit = sizings(history)[-1] if sizings(history) else (None, self.preparation.fit)
        return StoredSettings(
            train_size=self.shares[0],
            size=size,
            test_size=self.shares[2],
            seed=self.seed,
            fit=fit,
            encoding=self.encoding,
            layout=layout,  # type: ignore[arg-type]
            shards=self.shards,
            history=UNSET if history == (Preparation(size, fit, self.encoding),) else history,
            unlabelled=unlabelled or UNSET,
            columns=tuple(dict.fromkeys(key for part in task.source.parts for key in part.schema.carried or ()))
            or UNSET,
        )

    def _split(self, task: Task, rows: NDArray, ready: NDArray[np.int8], progress: Watcher) -> NDArray[np.int8]:
        if self.shares[0] == 1 and (ready <= TRAIN).all():  # with nothing held out, copies do not matter
            return np.full_like(ready, TRAIN)
        families = task.families(rows, progress)
        splits = families.split(self.shares, self.seed, ready)
        families.check_filled(splits, self.shares, task.source.path)
        joined = int((families.related_to(ready > TRAIN) & (ready == UNSPLIT)).sum())
        if joined:
            task.source.notes.append(
                f"A ready-made held-out split gains {counted(joined, 'image')}, whose copies or groups it already has."
            )
        return splits

    def _dissolve(self, splits: NDArray[np.int8]) -> list[str]:
        """Free records to be split anew, and return the notes on that. An official test split is hard to get back."""
        is_test = splits == TEST
        if self.test_size is not None or is_test.all() or not is_test.any():
            splits[:] = UNSPLIT
            return []
        splits[~is_test] = UNSPLIT
        return ["The test split is kept, and the other records are split anew. Give test_size to split them all."]

    def _fitted_to(self, source: Combined) -> Preparation:
        """Pad by default where a crop would cut off boxes or parts of masks."""
        if self.fit is None and self.size is not None and _has_annotations(source):
            return replace(self.preparation, fit="pad")
        return self.preparation

    def _note_on_splits(self, splits: NDArray[np.int8]) -> list[str]:
        if not len(splits) or (splits == UNSPLIT).any():
            return []
        how = " To split anew, convert the result once more with train_size." if self.asks_for_split else ""
        return [f"The source's own splits are kept.{how}"]

    def _decisions_for(self, datasets: Sequence[Dataset]) -> list[list[Decision]]:
        if self.decisions is None:
            return [[] for _ in datasets]
        if isinstance(self.decisions, Decisions):
            return edits.share_out(self.decisions, datasets)
        return edits.share_out(Decisions(files.existing_path(self.decisions)), datasets)

    def _is_copy(self, datasets: Sequence[Dataset]) -> bool:
        """Whether the records stay as they are: as was asked, or because anything else would lose much."""
        first, *others = datasets
        changes = self.preparation.changes_images or self.layout == "simple" or self.class_names is not None
        can_copy = isinstance(first, Records) and not others and not changes
        reason = "The layout keep takes one set of records, which" if self.layout == "keep" else None
        for data in datasets:
            if not reason and (extra := _beyond_image_and_label(data)):
                reason = f"The records in {data.path} hold {extra}, so they"
        if reason and not can_copy:
            raise WorkbenchError(
                f"{reason} can only be copied whole. Give records as the only source (wb.open_records takes a list of "
                "files).",
                advice='Leave out {size=}, {encoding=}, {class_names=} and {layout="simple"}.',
            )
        return bool(reason) or (can_copy and first._catalog.schema.carried is None and _has_unlabelled(first))


def open_sources(source: DatasetLike, progress: Watcher) -> list[Dataset]:
    datasets = [
        (one if isinstance(one, Dataset) else open_as(format_to_convert(one), one, progress))._listed()
        for one in as_list(source)
    ]
    parts = [part for data in datasets for part in _parts(data)]
    for data in parts:
        is_unasked = isinstance(data, Detected) and data.format is None and data._catalog.format == folder.UNLABELLED
        if is_unasked or isinstance(data, ImageFiles):
            raise folder.no_classes(data.path)
    return parts


def _parts(data: Dataset) -> list[Dataset]:
    """A merged dataset as those that it was made of, since each has its own features to account for."""
    source = data._catalog
    if not isinstance(source, Combined):
        return [data]
    return [inner for part in source.taken_apart(data.indices) for inner in _parts(part)]


def _groups_to_store(source: Combined) -> Sequence[str | None]:
    """Return "" where the user turned groups off, so that reading the records does not find them again."""
    if any(part.group_column is False for part in source.parts):
        return [group or "" for group in source.groups]
    return source.groups if any(source.groups) else ()


def _has_annotations(source: Catalog) -> bool:
    return bool(source.schema.box_keys or source.schema.mask_key)


def _beyond_image_and_label(data: Dataset) -> str | None:
    source = data._catalog
    if not isinstance(source, RecordCatalog) or source.schema.carried is not None:
        return None
    schema = source.schema
    if schema.image_key is None:
        return "no images"
    if schema.mask_key or len(source.image_keys) > 1:
        return "masks" if schema.mask_key else "several images each"
    if schema.box_keys and any(example.features.get(schema.box_keys[0]) for example in data):
        return "boxes"
    return "several labels each" if np.isin(data.indices, list(source.several)).any() else None


def _has_unlabelled(data: Dataset) -> bool:
    """A record that has gone corrupt has no label either, but it is skipped and not copied."""
    for index in data.indices[data._class_indices == NO_CLASS].tolist():
        with suppress(CorruptImage):
            data._catalog.features(index)
            return True
    return False


def _changes(records: Records) -> list[str]:
    """Notes on what writing records in one of our layouts does not carry over."""
    source, notes = records._catalog, []
    schema = source.schema
    if schema.carried is not None:
        return []
    used = {annotations.GROUP, schema.image_key, schema.label_key, schema.text_key, schema.filename_key}
    present: dict[str, None] = {}
    for index in records._spread(64):
        with suppress(CorruptImage):  # the conversion names it
            present |= {key: None for key, values in source.features(index).items() if values}
    if left := [key for key in present if key not in {*used, *schema.size_keys, *IMAGENET_SIZE_KEYS}]:
        notes.append(f"These features of {records.path.name} are not carried over: {listed(left)}.")
    if source.classes.labels != tuple(range(len(source.classes))):
        notes.append(f'The labels of {records.path.name} are numbered anew, from 0. layout="keep" leaves them alone.')
    return notes
