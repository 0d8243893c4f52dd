"""`extend`: converted records and new images to one folder, in which every old example keeps its split and label."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from workbench._util import files
from workbench._util.progress import Watcher
from workbench.conversion.convert import check_apart, write_records
from workbench.conversion.options import ConvertOptions
from workbench.conversion.plan import DROPPED, Plan, groups_to_store, must_copy, open_sources, plan_shards
from workbench.conversion.task import Prepared, Task, task_for
from workbench.conversion.writer import Executor
from workbench.data.catalog import Note
from workbench.data.classes import NO_CLASS
from workbench.data.combined import Combined, read_as
from workbench.data.dataset import Dataset
from workbench.data.groups import Groups
from workbench.data.model_input import class_indices_among, pending
from workbench.data.path_groups import folder_groups, path_groups
from workbench.data.planner import check_groups, quotas
from workbench.data.schema import GROUP
from workbench.data.splits import SPLITS, TEST, TRAIN, UNSPLIT, VALIDATION
from workbench.errors import WorkbenchError, counted, listed, warn
from workbench.formats.detect import DatasetLike, open_dataset
from workbench.image.preparation import Preparation, sizings
from workbench.tfrecord.manifest import Manifest, StoredSettings
from workbench.tfrecord.records import Records

_SHARE_SLACK = 0.05  # how far the records' real shares may be from the requested ones, because of large families


def extend(
    records: DatasetLike,
    new_images: DatasetLike,
    out: files.PathLike,
    *,
    skip_bad: bool = False,
    overwrite: bool = False,
    workers: int | None = None,
    progress: Watcher = None,
) -> Records:
    """Add images to converted records. Every old example keeps its split and its label number.

    Images that the records already have are skipped, so `new_images` may be the whole grown folder. The others get the
    records' size and shares. One that is a near-duplicate of an old image, or shares its group, joins its split.

    Args:
        records: What `wb.convert` or `wb.extend` wrote, or its folder. It is not changed.
        new_images: Whatever `open_dataset` takes. Classes are matched by name, and new ones get the next numbers.
        out: The folder to write. It appears complete or not at all.
        skip_bad: Leave corrupt files out and list them, instead of stopping.
        overwrite: Replace a dataset in `out`, once the new one is complete.
        workers: The number of threads, by default one for each core. The result does not depend on it.
        progress: False for no bar, or a function that gets a `Progress` and cancels the job by raising.

    Returns:
        The new records, opened. Their `.notes` say how many images were added and skipped.

    Example:
        >>> earlier = wb.convert(wb.open_dataset("photos")[:40], "earlier", size=32)
        >>> len(wb.extend(earlier, "photos", "grown"))
        60
    """
    old = open_dataset(records, progress=progress)
    manifest = _manifest_of(old)
    settings = manifest.settings
    shares = _shares(old, settings)
    options = ConvertOptions(
        train_size=shares[TRAIN],
        test_size=shares[TEST],
        seed=settings.seed,
        encoding="raw" if manifest.layout.dtype else settings.encoding,
        layout=settings.layout,
        shards=settings.shards,
        skip_bad=skip_bad,
        overwrite=overwrite,
        workers=workers,
    )
    folder = files.any_path(out)
    sources = open_sources(new_images, progress)
    for data in (old, *sources):
        check_apart(data._catalog, folder)
        for doubt in data._catalog.notes_of("doubt"):
            warn(doubt)
    task = _plan_task(old, sources, options)
    known_faults = {name for name, _ in old.skipped}
    return write_records(task, options, folder, Executor(progress, workers), _plan_records, known_faults)


def _manifest_of(old: Dataset) -> Manifest:
    manifest = getattr(old._catalog, "manifest", None)
    if manifest is None or manifest.is_copy or not old._catalog.is_as_converted:  # type: ignore[attr-defined]
        raise WorkbenchError(
            f"{old.path} is not in a layout that wb.convert writes, so new images cannot be stored like its own. "
            "Convert it, and extend the result. Records that can only be copied unchanged cannot be extended."
        )
    old._check_complete()
    return manifest


def _shares(old: Dataset, settings: StoredSettings) -> tuple[float, ...]:
    """Return the shares that the records were converted with, or else those that their ready-made splits have."""
    asked = ConvertOptions(train_size=settings.train_size, test_size=settings.test_size).shares
    counts = np.bincount(old._splits[old._splits != UNSPLIT], minlength=len(SPLITS))
    expected = sum(quotas(count, asked) for count in np.bincount(old._class_indices + 1).tolist())
    has_same_splits = np.array_equal(counts > 0, expected > 0)
    is_as_asked = has_same_splits and abs(counts - expected).max() <= _SHARE_SLACK * len(old)
    return asked if is_as_asked or not counts.any() else tuple((counts / counts.sum()).tolist())


def _plan_task(old: Dataset, sources: Sequence[Dataset], options: ConvertOptions) -> Task:
    """Put the new examples after the old ones. The new images are resized and encoded as the old ones were."""
    must_copy([old, *sources], options)  # called for its check: it refuses records that would lose features
    schema = old._catalog.schema
    history = schema.history
    if schema.shape and not sizings(history):  # raw pixels of one size, as from a binary
        history = (*history, Preparation(schema.shape[:2], encoding="raw"))
    plans = [pending(data, history, channels=3) for data in sources]
    notes = [Note("info", text) for plan in plans for text in plan.notes]
    new = [_read_like(old, _without_dropped(old, data, notes)) for data in sources]
    catalog = Combined([old, *new])
    check_groups(catalog)
    if "" not in groups_to_store(catalog):  # "" means that groups are turned off
        catalog = catalog.changed(groups=_with_later_groups(catalog))
    splits = catalog.splits.copy()
    added = splits[len(old) :]
    if any(data._catalog.is_train_guessed for data in new) and VALIDATION not in added:
        added[added == TRAIN] = UNSPLIT
    for data in new:
        if not data._catalog.schema.is_converted:  # do not repeat the notes of an earlier conversion
            notes += data._catalog.notes_without("range", "background")
    catalog = catalog.changed(
        splits=splits,
        schema=replace(catalog.schema, history=history),
        all_notes=notes,
        ignored=list(dict.fromkeys(catalog.ignored)),
        faults=[*old.skipped, *(fault for data in new for fault in data._faults)],
    )
    # The old images are stored again as they are, byte for byte.
    as_stored = Preparation(encoding="raw" if schema.dtype else "keep")
    earlier = [(), *(plan.preparations for plan in plans)]
    return task_for(catalog, as_stored, options.layout, groups=groups_to_store(catalog), earlier=earlier)


def _without_dropped(old: Dataset, data: Dataset, notes: list[Note]) -> Dataset:
    """Leave out the files that a decision has dropped. Only their names are known, so add a note that lists them."""
    dropped = {name for name, reason in old.ignored if reason == DROPPED}
    names = list(map(data._catalog.name, data.indices.tolist()))
    returning = sorted(dropped.intersection(names))
    if not returning:
        return data
    text = f"Left out files that a decision dropped: {listed(returning, 3)}. If one of them is a new image, rename it."
    notes.append(Note("info", text))
    return data.select([name not in dropped for name in names])


def _read_like(old: Dataset, data: Dataset) -> Dataset:
    """Read new examples as the old ones were read."""
    data = data._with(_catalog=read_as(data._catalog, old._catalog.schema))
    if not set(data.class_names) & set(old.class_names):
        data = _with_classes_of(old, data)
    return data if data._catalog.group_column is not None else _with_groups_of(old, data)


def _with_classes_of(old: Dataset, data: Dataset) -> Dataset:
    """Give new examples the old classes, if each has an old label or lies under a folder with an old class's name.

    A few new files may be too few to show their layout: `benign/patient_7/1.png` alone seems to be of `patient_7`.
    """
    classes = old._catalog.classes
    indices = class_indices_among(classes, data._whole())
    if NO_CLASS in indices:
        paths = ((name or "").split("/")[:-1] for name in data._catalog.filenames)
        named = [set(map(classes.spelling_of, folders)).intersection(classes.names) for folders in paths]
        if any(len(names) != 1 for names in named):
            return data
        indices = np.array([classes.names.index(name) for (name,) in named], np.int32)
    return data._changed(classes=classes, class_indices=indices)


def _with_groups_of(old: Dataset, data: Dataset) -> Dataset:
    """Find groups as they were found for the old examples. A few new files may be too few to show them."""
    if old[0].features.get(GROUP) == [b""]:  # they were turned off
        return data._regrouped(False)
    groups = old._groups
    if not any(groups):
        return data
    names = [*old._filenames, *data._catalog.filenames]
    class_names = [*old.class_names, *data.class_names]
    classes = [*old._catalog.example_classes, *data._catalog.example_classes]
    for column in (*path_groups(names, classes).values(), folder_groups(names, class_names, any_name=True)):
        if column[: len(old)] == groups and any(column[len(old) :]):
            return data._changed(groups=column[len(old) :], group_choices=[])
    known = set(filter(None, groups))
    titles = [title for title, column in data._catalog.group_columns.items() if known.intersection(column)]
    return data._regrouped(titles[0]) if len(titles) == 1 else data


def _with_later_groups(catalog: Combined) -> Groups:
    """Add the groups that a newer table states for old files."""
    examples = list(zip(catalog.filenames, catalog.groups, strict=True))
    group_of = {name: group for name, group in examples if name and group}
    return [group or group_of.get(name or "") for name, group in examples]


def _plan_records(task: Task, prepared: Prepared, options: ConvertOptions, progress: Watcher) -> Plan:
    """Skip the images that the records have, and assign the others to splits."""
    catalog = task.catalog
    rows = prepared.rows
    old_count = len(catalog.picks[0])
    is_new = np.arange(len(rows)) >= old_count
    is_known = is_new & (rows["length"] > 0) & np.isin(rows["digest"], rows["digest"][:old_count])
    rows["length"][is_known] = 0
    valid = np.flatnonzero(rows["length"])
    families = task.families(rows.take(valid), progress)
    ready = catalog.splits[valid]
    # A new image that is related to an old one joins that one's split, whichever folder it came in.
    ready[is_new[valid] & families.related_to(~is_new[valid])] = UNSPLIT
    shares = np.array(options.shares)
    if TEST in catalog.splits[old_count:] and shares[TEST] < 1:  # the new images bring their own test split
        shares = np.append(shares[:TEST] / shares[:TEST].sum(), 0)
    splits = families.split(shares.tolist(), options.seed, ready, continues=True)
    notes = [_summary(catalog, rows, is_known), *map(str, catalog.all_notes)]
    return Plan(plan_shards(valid, rows["length"][valid], splits, options), notes)


def _summary(catalog: Combined, rows: NDArray[np.void], is_known: NDArray[np.bool_]) -> str:
    old = catalog.parts[0]
    old_count = len(catalog.picks[0])
    added = catalog.class_indices[old_count:][rows["length"][old_count:] > 0].tolist()
    summary = f"Added {counted(len(added), 'image')} to the {old_count:,} of {old.path.name}"
    summary += f", and skipped {is_known.sum():,} that it has already." if is_known.any() else "."
    pairs = list(zip(rows["digest"].tolist(), catalog.class_indices.tolist(), strict=True))
    old_pairs = set(pairs[:old_count])
    conflicts = [
        catalog.name(position) for position in np.flatnonzero(is_known).tolist() if pairs[position] not in old_pairs
    ]
    if conflicts:
        summary += (
            f" Of those, {len(conflicts):,} came with another class, and keep their old one: {listed(conflicts, 3)}."
        )
    if NO_CLASS in added and not catalog.schema.box_keys:
        summary += f" Of the added images, {added.count(NO_CLASS):,} have no class."
    new_classes = catalog.classes.names[len(old.classes) :]
    return f"{summary} New classes: {listed(new_classes)}." if new_classes else summary
