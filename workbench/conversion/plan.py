"""What a conversion will write, worked out by pure functions. No file is written, and no dataset is changed.

`plan_task` decides what each example becomes. Once the examples are prepared, `plan_records` decides where each goes.
"""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import groupby
from typing import NamedTuple

import numpy as np
from msgspec import UNSET
from numpy.typing import NDArray

from workbench._util import capacity, files
from workbench._util.progress import Watcher
from workbench.conversion.options import ConvertOptions
from workbench.conversion.task import Prepared, Task, task_for
from workbench.data.catalog import Catalog, Note, Skipped
from workbench.data.class_names import Names, NumberedByUser, as_list, given_names, numbered
from workbench.data.classes import NO_CLASS, ClassMap
from workbench.data.combined import Combined
from workbench.data.dataset import Dataset
from workbench.data.decisions import Decisions, check_one_class, located
from workbench.data.groups import in_several_splits
from workbench.data.planner import check_groups
from workbench.data.schema import GROUP, IMAGENET, IMAGENET_SIZE_KEYS
from workbench.data.splits import SPLITS, TEST, TRAIN, UNSPLIT, VALIDATION, split_number
from workbench.errors import CorruptImage, WorkbenchError, counted, listed
from workbench.formats.convertible import check_convertible
from workbench.formats.detect import DatasetLike, open_parts
from workbench.formats.options import ReadOptions
from workbench.image import deep
from workbench.image.preparation import Preparation, range_in, reading_in, sizings, with_reading, without_reading
from workbench.tfrecord.catalog import RecordCatalog
from workbench.tfrecord.manifest import NO_SPLIT, shard_name
from workbench.tfrecord.records import Records

SHARD_BYTES = 128 << 20  # TensorFlow advises 100 to 200 MB
DROPPED = "dropped by a decision"  # the reason that a manifest stores

Verdicts = dict[int, str | None]  # by index in a catalog: an example's new class, or None to drop it


class ShardPlan(NamedTuple):
    name: str
    split: str | None
    positions: NDArray[np.int64]  # of its examples, in the order in which they are written


class Plan(NamedTuple):
    shards: list[ShardPlan]
    notes: list[str]


def open_sources(source: DatasetLike, progress: Watcher, *, is_copy: bool = False) -> list[Dataset]:
    """Open the sources. A merged one is taken apart, since each part has its own features to account for."""
    parts = [part for data in open_parts(source, ReadOptions(), progress) for part in data._unmerged()]
    check_convertible(parts, is_copy=is_copy)
    return parts


def plan_task(datasets: Sequence[Dataset], options: ConvertOptions) -> Task:
    """Merge the datasets, apply the decisions and the class names, and decide how the images are prepared."""
    capacity.check_examples(sum(map(len, datasets)), "the source")
    verdicts = _verdicts(datasets, options.decisions)
    is_copy = must_copy(datasets, options)
    catalog = _merged(datasets, verdicts, options, is_copy)
    preparation = _preparation(catalog, options, is_copy)
    catalog = _with_history(catalog, preparation, options)
    catalog = _with_checked_groups(catalog, options)
    if is_copy:
        catalog = catalog.changed(classes=catalog.parts[0].classes)
    catalog, relabelled = _relabelled(catalog, verdicts)
    renamed: dict[str, str] = {}
    if options.class_names is not None:
        catalog, renamed = _renumbered(catalog, given_names(options.class_names))
    capacity.check_classes(len(catalog.classes), "the class names")
    groups = groups_to_store(catalog)
    if not is_copy:
        catalog = catalog.changed(classes=ClassMap.of(catalog.classes.names))
        return task_for(catalog, preparation, options.layout, groups=groups, renamed=renamed)
    if relabelled and catalog.schema.label_key is None:
        catalog = catalog.changed(schema=replace(catalog.schema, label_key=IMAGENET.label_key))
    return Task(catalog, preparation, "copied", groups=groups, relabelled=relabelled)


def plan_records(task: Task, prepared: Prepared, options: ConvertOptions, progress: Watcher) -> Plan:
    """Split the valid examples that have no split yet, shuffle them, and distribute them among shards."""
    valid = np.flatnonzero(prepared.rows["length"])
    rows = prepared.rows if len(valid) == len(prepared.rows) else prepared.rows.take(valid)
    splits = task.catalog.splits[valid]
    notes = list(map(str, task.catalog.all_notes))
    if UNSPLIT in splits and not options.keeps_order:
        splits, joined_count = _split(task, rows, splits, options, progress)
        if joined_count:
            notes.append(
                f"Added {counted(joined_count, 'image')} to a ready-made validation or test split, because their "
                "copies or groups are already there."
            )
    return Plan(plan_shards(valid, rows["length"], splits, options), notes)


def plan_shards(
    valid: NDArray[np.intp], lengths: NDArray, splits: NDArray[np.int8], options: ConvertOptions
) -> list[ShardPlan]:
    """Shuffle the examples at the positions `valid`, and distribute each split among shards."""
    order = np.arange(len(valid)) if options.keeps_order else shuffled(len(valid), options.seed)
    shards = []
    for split in (*SPLITS, None):
        members = order[splits[order] == split_number(split)]
        if not len(members):
            continue
        if options.shards is None:
            count = math.ceil(lengths[members].sum(dtype=np.int64) / SHARD_BYTES)
        else:  # the largest split gets `options.shards`, and the others fewer in proportion
            count = round(options.shards * len(members) / np.bincount(splits + 1).max())
        count = min(max(1, count), len(members))
        for number, positions in enumerate(np.array_split(valid[members], count)):
            shards.append(ShardPlan(shard_name(split or NO_SPLIT, number, count), split, positions))
    return shards


def shuffled(count: int, seed: int) -> NDArray[np.int64]:
    # RandomState is the generator whose stream NumPy promises never to change.
    return np.random.RandomState(seed).permutation(count).astype(np.int64)


def _split(
    task: Task, rows: NDArray[np.void], ready: NDArray[np.int8], options: ConvertOptions, progress: Watcher
) -> tuple[NDArray[np.int8], int]:
    """Return each example's split, and how many join a ready-made validation or test split with their family."""
    if options.shares[0] == 1 and (ready <= TRAIN).all():  # with nothing held out, copies do not matter
        return np.full_like(ready, TRAIN), 0
    families = task.families(rows, progress)
    splits = families.split(options.shares, options.seed, ready)
    # Beside a ready-made train split the new examples may be few. Training can then hold out some of the others.
    if options.asks_for_split or TRAIN not in ready:
        families.check_filled(splits, options.shares, task.catalog.path)
    follows_family = families.related_to(ready > TRAIN) & (ready == UNSPLIT)
    return splits, int(follows_family.sum())


def _verdicts(datasets: Sequence[Dataset], decisions: Decisions | files.PathLike | None) -> list[Verdicts]:
    """Find, for each dataset, the decisions that were made on it."""
    if decisions is None:
        return [{} for _ in datasets]
    if not isinstance(decisions, Decisions):
        decisions = Decisions(files.existing_path(decisions))
    made = list(decisions)
    strays = set(made)
    verdicts = []
    start = 0
    for data in datasets:
        # A decision that was made on the merged datasets has an index into all of them together.
        merged_indices = dict(enumerate(data.indices.tolist(), start)) if start else {}
        indices = located(made, data._catalog, merged_indices)
        verdicts.append({index: decision.class_name for decision, index in indices.items()})
        strays -= indices.keys()
        start += len(data)
    if strays:
        raise WorkbenchError(
            f"{decisions.path} has decisions on examples that are not in this source, such as number "
            f"{min(stray.record for stray in strays)}. Convert the dataset on which they were made."
        )
    return verdicts


def must_copy(datasets: Sequence[Dataset], options: ConvertOptions) -> bool:
    """Tell whether the records are copied as they are: on request, or because our layouts cannot hold them."""
    first, *others = datasets
    asks_for_changes = (
        options.preparation.changes_images or options.layout == "simple" or options.class_names is not None
    )
    can_copy = isinstance(first, Records) and not others and not asks_for_changes
    reason = _reason_to_copy(datasets, options)
    if reason and not can_copy:
        raise WorkbenchError(
            f"{reason} can only be copied unchanged. Give records as the only source (wb.open_records takes a list of "
            "files).",
            advice='Leave out {size=}, {encoding=}, {class_names=} and {layout="simple"}.',
        )
    if reason:
        return True
    is_foreign = first._catalog.schema.carried is None
    return can_copy and is_foreign and _has_unlabelled(first)


def _reason_to_copy(datasets: Sequence[Dataset], options: ConvertOptions) -> str | None:
    """Say why the records can only be copied, as the start of a sentence. Return None if they can be converted."""
    if options.layout == "keep":
        return "The layout keep needs one set of records, which"
    for data in datasets:
        extra = _beyond_image_and_label(data)
        if extra:
            return f"The records in {data.path} hold {extra}, so they"
    return None


def _merged(datasets: Sequence[Dataset], verdicts: list[Verdicts], options: ConvertOptions, is_copy: bool) -> Combined:
    """Join the datasets without their dropped examples, and clear the splits of those that will be split again."""
    kept = []
    ignored = []
    for data, verdict in zip(datasets, verdicts, strict=True):
        is_dropped = np.isin(data.indices, [index for index, name in verdict.items() if name is None])
        kept.append(data.select(~is_dropped) if is_dropped.any() else data)
        if not isinstance(data, Records):  # what an earlier conversion left out is not listed again
            ignored += data._catalog.ignored
        ignored += [Skipped(data._catalog.name(index), DROPPED) for index in data.indices[is_dropped]]
    catalog = Combined(kept)
    capacity.check_classes(len(catalog.classes), "the source")
    if not options.asks_for_split:
        catalog.split_by_names()

    notes = [note for note in catalog.all_notes if note.is_guess]
    pieces = []
    ends = np.cumsum(list(map(len, kept)))
    for data, splits in zip(kept, np.split(catalog.splits, ends[:-1]), strict=True):
        if isinstance(data, Records):
            texts = ["The records are copied with all their features."] if is_copy else _losses(data)
            splits, split_texts = _cleared_splits(splits, options)
        else:
            texts = data._catalog.notes_of("info", "doubt")
            split_texts = _notes_on_kept_splits(splits, options)
        notes += [Note("info", text) for text in texts + split_texts]
        pieces.append(splits)
    splits = np.concatenate(pieces)
    if catalog.is_train_guessed and options.layout != "keep" and VALIDATION not in splits:
        splits[splits == TRAIN] = UNSPLIT
    faults = [fault for data in datasets for fault in data._faults]
    return catalog.changed(splits=splits, all_notes=list(dict.fromkeys(notes)), ignored=ignored, faults=faults)


def _cleared_splits(splits: NDArray[np.int8], options: ConvertOptions) -> tuple[NDArray[np.int8], list[str]]:
    """Take records out of their splits if a share is given, and return the notes on that."""
    if not options.asks_for_split:
        return splits, []
    is_test = splits == TEST
    if options.test_size is not None or is_test.all() or not is_test.any():
        return np.full_like(splits, UNSPLIT), []
    # An official test split is hard to get back.
    note = "The test split is kept, and the other records are split again. Give test_size to split them all."
    return np.where(is_test, splits, UNSPLIT), [note]


def _notes_on_kept_splits(splits: NDArray[np.int8], options: ConvertOptions) -> list[str]:
    if not len(splits) or UNSPLIT in splits:
        return []
    how = " To split again, convert the result once more with train_size." if options.asks_for_split else ""
    return [f"The source's own splits are kept.{how}"]


def _preparation(catalog: Combined, options: ConvertOptions, is_copy: bool) -> Preparation:
    """Decide what is done to the pixels, with the one range and background by which all images become 8-bit."""
    asked = options.preparation
    schema = catalog.schema
    if options.fit is None and options.size is not None and _has_annotations(catalog):
        asked = replace(asked, fit="pad")  # a crop would cut off boxes or parts of masks
    if asked.value_range is not UNSET and schema.is_converted:
        raise WorkbenchError(
            f"The records in {catalog.path} have 8 bits already. Convert the original images.",
            advice="Or leave out {value_range=}.",
        )
    catalog.check_ranges(range_in([asked]))
    if schema.mixed_scales and asked.value_range is UNSET:
        raise deep.scale_question(schema.mixed_scales)
    if is_copy or schema.is_converted:
        return asked
    reading = reading_in(schema.history)
    return replace(asked, value_range=asked.value_range or reading.value_range, background=reading.background)


def _with_history(catalog: Combined, preparation: Preparation, options: ConvertOptions) -> Combined:
    """Record what has been done to the images since they were photos, this conversion included."""
    notes = list(catalog.all_notes)
    value_range = range_in([options.preparation])
    if value_range:
        notes = [*catalog.notes_without("range"), Note("info", deep.in_words(value_range))]
    histories = [without_reading([*part.schema.history, preparation]) for part in catalog.parts]
    steps = [step for step, _ in groupby(histories[0])]  # Drop consecutive repeats.
    if len({tuple(sizings(history)) for history in histories}) > 1:
        if preparation.size is None:
            catalog.check_sizes()
        steps = without_reading([preparation])
        notes.append(
            Note("info", f"The sources had been resized in different ways. New images are prepared {steps[0]}.")
        )
    reading = reading_in([preparation, *catalog.schema.history])
    history = with_reading(steps or [preparation], value_range=reading.value_range, background=reading.background)
    return catalog.changed(schema=replace(catalog.schema, history=history), all_notes=notes)


def _with_checked_groups(catalog: Combined, options: ConvertOptions) -> Combined:
    """Refuse groups that are in doubt, and note those that are in several ready-made splits."""
    if not options.keeps_order:
        check_groups(catalog)
    leaks = in_several_splits(catalog.groups if any(catalog.groups) else (), catalog.splits)
    if not leaks:
        return catalog
    text = (
        f"The ready-made splits share {counted(len(leaks), 'group')}: {listed(leaks, 3)}. Training leaves "
        "out the images that share a group with a held-out one."
    )
    return catalog.changed(all_notes=[*catalog.all_notes, Note("info", text)])


def _relabelled(catalog: Combined, verdicts: list[Verdicts]) -> tuple[Combined, frozenset[int]]:
    """Give examples the classes that were decided on, and return their positions too."""
    classes = catalog.classes
    class_indices = catalog.class_indices.copy()
    positions = []
    start = 0
    for pick, verdict in zip(catalog.picks, verdicts, strict=True):
        for offset in np.flatnonzero(np.isin(pick, list(verdict))).tolist():
            position = start + offset
            check_one_class(*catalog.locate(position))
            name = classes.spelling_of(str(verdict[pick[offset]]))
            classes = classes.including(name)
            class_indices[position] = classes.names.index(name)
            positions.append(position)
        start += len(pick)
    return catalog.changed(classes=classes, class_indices=class_indices), frozenset(positions)


def _renumbered(catalog: Combined, names: Names) -> tuple[Combined, dict[str, str]]:
    """Number the classes as the user did, and return each class's new name too.

    Classes that are bare numbers take the names at those numbers.
    """
    classes = catalog.classes
    wanted = ClassMap.of(as_list(names))
    if classes.are_numbers and set(classes.names).isdisjoint(wanted.names):
        numbers = [int(name) for name in classes.names]
        by_number = numbered(names, numbers)
        if by_number and len(set(numbers)) == len(numbers):
            classes = ClassMap.of([by_number[number] for number in numbers])
    are_numbers_labels = isinstance(names, NumberedByUser) and classes is catalog.classes
    if are_numbers_labels and sorted(names) != list(range(len(names))):
        raise WorkbenchError(
            f"class_names gives the labels {listed(sorted(names))}, but a converted dataset's labels count from 0 with "
            "no gaps. Number the classes that way, or add a name for each unused number.",
            setting="class_names",
        )
    new_indices = wanted.indices_of(classes)
    present = np.unique(catalog.class_indices[catalog.class_indices != NO_CLASS])
    missing = [classes.names[index] for index in present if new_indices[index] == NO_CLASS]
    if missing:
        raise WorkbenchError(
            f"The class names lack {listed(missing)}, which the source has.",
            advice="Add them to {class_names=}, or leave it out.",
        )
    renamed = dict(zip(catalog.classes.names, map(wanted.spelling_of, classes.names), strict=True))
    return catalog.changed(classes=wanted, class_indices=new_indices[catalog.class_indices]), renamed


def groups_to_store(catalog: Combined) -> Sequence[str | None]:
    """Return each example's group. Where the user turned groups off it is "", so that none are guessed later."""
    if any(part.group_column is False for part in catalog.parts):
        return [group or "" for group in catalog.groups]
    return catalog.groups if any(catalog.groups) else ()


def _has_annotations(catalog: Catalog) -> bool:
    return bool(catalog.schema.box_keys or catalog.schema.mask_key)


def _beyond_image_and_label(data: Dataset) -> str | None:
    """Name what foreign records hold that our layouts have no room for."""
    catalog = data._catalog
    schema = catalog.schema
    if not isinstance(catalog, RecordCatalog) or schema.carried is not None:
        return None
    if schema.image_key is None:
        return "no images"
    if schema.mask_key:
        return "masks"
    if len(catalog.image_keys) > 1:
        return "several images each"
    if schema.box_keys and any(example.features.get(schema.box_keys[0]) for example in data):
        return "boxes"
    return "several labels each" if np.isin(data.indices, list(catalog.multi_labels)).any() else None


def _has_unlabelled(data: Dataset) -> bool:
    """Look for a valid record with no label. A corrupt one has none either, but it is skipped and not copied."""
    for index in data.indices[data._class_indices == NO_CLASS].tolist():
        with suppress(CorruptImage):
            data._catalog.features(index)
            return True
    return False


def _losses(records: Records) -> list[str]:
    """Return notes on what foreign records lose in one of our layouts."""
    catalog = records._catalog
    schema = catalog.schema
    if schema.carried is not None:
        return []
    present: dict[str, None] = {}
    for index in records._spread(64):
        with suppress(CorruptImage):  # the conversion names it
            present |= {key: None for key, values in catalog.features(index).items() if values}
    used = {GROUP, schema.image_key, schema.label_key, schema.text_key, schema.filename_key}
    notes = []
    lost = [key for key in present if key not in {*used, *schema.size_keys, *IMAGENET_SIZE_KEYS}]
    if lost:
        notes.append(f"These features of {records.path.name} are not copied: {listed(lost)}.")
    if catalog.classes.labels != tuple(range(len(catalog.classes))):
        notes.append(f'The labels of {records.path.name} are renumbered from 0. To keep them, give layout="keep".')
    return notes
