"""`convert`: labelled images to a folder of sharded TFRecords."""

from collections import Counter
from collections.abc import Callable, Collection, Sequence
from functools import partial
from pathlib import Path

import numpy as np
from msgspec import UNSET

from workbench._util import files
from workbench._util.folders import atomic_folder
from workbench._util.options import from_arguments
from workbench._util.progress import Watcher
from workbench.conversion.options import ConvertOptions
from workbench.conversion.plan import Plan, open_sources, plan_records, plan_task
from workbench.conversion.survey import summarize
from workbench.conversion.task import Prepared, Task
from workbench.conversion.writer import Executor, refusal
from workbench.data.catalog import Catalog
from workbench.data.class_names import ClassNames, label_map_text
from workbench.data.decisions import Decisions
from workbench.errors import WorkbenchError, counted, import_extra, listed, warn
from workbench.formats.class_folders import CLASS_FOLDERS
from workbench.formats.detect import DatasetLike
from workbench.formats.image_files import FileCatalog
from workbench.image.preparation import Preparation, sizings
from workbench.tfrecord import manifest
from workbench.tfrecord.catalog import RecordCatalog
from workbench.tfrecord.manifest import Manifest, ShardEntry, StoredSettings
from workbench.tfrecord.records import Records, open_records


def convert(
    source: DatasetLike,
    out: files.PathLike,
    *,
    train_size: float | None = None,
    test_size: float | None = None,
    seed: int = 0,
    class_names: ClassNames | None = None,
    size: int | Sequence[int] | None = None,
    fit: str | None = None,
    encoding: str = "keep",
    layout: str = "imagenet",
    value_range: Sequence[float] | None = None,
    shards: int | None = None,
    decisions: Decisions | files.PathLike | None = None,
    skip_bad: bool = False,
    overwrite: bool = False,
    workers: int | None = None,
    beam_options: Sequence[str] | None = None,
    progress: Watcher = None,
) -> Records:
    """Check every image, split each class, shuffle, and write the folder `out`.

    Args:
        source: Whatever `open_dataset` takes, or a list of them to merge.
        out: The folder to write, on a disk or in a bucket. It appears complete or not at all.
        train_size: The share of each class for training, from 0 to 1. By default 0.8. What is left after `train_size`
            and `test_size` is for validation. Records keep their splits unless you give a share, and other ready-made
            splits are always kept. An image stays in one split with its copies, its near-duplicates and its group.
        test_size: The share of each class for testing. By default 0, and records keep their test split.
        seed: The same seed gives the same split and order. From 0 to 2**32 - 1.
        class_names: A list, a mapping such as {"cat": 0, "dog": 1}, or a file of names. It sets the numbering.
        size: Resize to one side or to (height, width), in pixels, such as 224. By default images keep their size.
        fit: "crop", "pad" or "stretch". By default images with boxes or masks are padded, and others are cropped.
        encoding: "keep" (a valid JPEG or PNG stays as it is), "jpeg", "png" or "raw".
        layout: "imagenet" (with file and class names), "simple" (`image` and `label`), or "keep", which copies records
            with their features, labels, splits and order. Only decisions change them.
        value_range: The values (low, high) that become black and white in 16-bit or float images. By default they are
            found from the whole dataset.
        shards: The number of files for the largest split. By default each holds about 128 MB.
        decisions: Examples to drop or relabel.
        skip_bad: Leave corrupt files out and list them, instead of stopping.
        overwrite: Replace a dataset in `out`, once the new one is complete.
        workers: The number of threads, by default one for each core. The result does not depend on it.
        beam_options: Apache Beam's pipeline options, to do the work there. [] runs it on this machine.
        progress: False for no bar, or a function that gets a `Progress` and cancels the job by raising.

    Returns:
        The new records, opened.

    Example:
        >>> small = wb.convert("photos", "small", size=32, train_size=0.75)
        >>> len(small.splits["train"]), len(small.splits["validation"])
        (45, 15)
    """
    options = from_arguments(ConvertOptions, locals())
    folder = files.any_path(out)
    datasets = open_sources(source, progress, is_copy=layout == "keep")
    for data in datasets:
        check_apart(data._catalog, folder)
    task = plan_task(datasets, options)
    for data in datasets:
        for doubt in data._catalog.notes_of("doubt"):
            warn(doubt)
    executor = Executor(progress, options.workers)
    if beam_options is not None:
        beam = import_extra("workbench.conversion.beam", "beam", "Converting on Beam")
        executor = beam.BeamExecutor(progress, options=beam_options)
    return write_records(task, options, folder, executor, plan_records)


def write_records(
    task: Task,
    options: ConvertOptions,
    folder: Path,
    executor: Executor,
    planner: Callable[[Task, Prepared, ConvertOptions, Watcher], Plan],
    known_faults: Collection[str] = (),
) -> Records:
    """Prepare a task's examples, plan where each goes, and write them. Corrupt files in `known_faults` are skipped."""
    progress = executor.progress
    with atomic_folder(folder, partial(_check_replaceable, overwrite=options.overwrite)) as draft:
        with executor.spool_folder(draft) as spools:
            prepared = executor.prepare(task, spools)
            plan = planner(task, prepared, options, progress)
            faults = task.faults(prepared)
            if not plan.shards and not faults:
                raise WorkbenchError("The source has no examples to convert. Choose another.")
            if not plan.shards:
                raise refusal(faults, "No valid image is left.")
            new_faults = [fault for fault in faults if fault.name not in known_faults]
            if new_faults and not options.skip_bad:
                raise refusal(new_faults, "Fix or remove them, or leave them out with {skip_bad=True}.")
            outputs = {draft / shard.name: shard.positions for shard in plan.shards}
            checksums = executor.write(task, spools, prepared.rows, outputs)
        entries = _write_indexes(draft, prepared, plan, checksums)
        _write_metadata(draft, task, _manifest(task, prepared, plan, entries, options))
    return open_records(folder, progress=progress)


def _write_indexes(folder: Path, prepared: Prepared, plan: Plan, checksums: list[str]) -> list[ShardEntry]:
    entries = []
    for shard, checksum in zip(plan.shards, checksums, strict=True):
        lengths = prepared.rows["length"][shard.positions].astype(np.int64)
        entry = ShardEntry(shard.name, shard.split, len(lengths), int(lengths.sum()), checksum)  # type: ignore[arg-type]
        offsets = lengths.cumsum() - lengths
        template = b"%d %d\n" * len(lengths)  # which is far quicker to fill than one line at a time
        numbers = np.column_stack([offsets, lengths]).ravel().tolist()
        files.write_bytes(folder / entry.index_name, template % tuple(numbers))
        entries.append(entry)
    return entries


def _write_metadata(folder: Path, task: Task, contents: Manifest) -> None:
    """Write the files that other libraries read, and last of all the manifest."""
    if not contents.is_copy:
        for name, content in manifest.tfds_metadata(contents, task.further_features()).items():
            files.write_bytes(folder / name, content)
        if contents.layout.box_keys:
            files.write_bytes(folder / manifest.LABEL_MAP, label_map_text(contents.class_names).encode())
    manifest.save(folder / manifest.NAME, contents)


def _manifest(
    task: Task, prepared: Prepared, plan: Plan, shards: list[ShardEntry], options: ConvertOptions
) -> Manifest:
    survey = summarize(task, prepared, plan)
    notes = list(survey.notes)
    kinds = Counter(finding.kind for finding in survey.findings)
    if kinds:
        tally = ", ".join(counted(count, kind) for kind, count in kinds.items())
        notes.append(f"Some images are copies of others ({tally}). wb.audit shows them.")
    if any(isinstance(part, FileCatalog) and part.format != CLASS_FOLDERS for part in task.catalog.parts):
        notes.insert(0, f"Read as {survey.layout}.")
    counts = {split: list(by_class.values()) for split, by_class in survey.counts.items()}
    unlabelled = survey.written - sum(map(sum, counts.values()))
    return Manifest(
        class_names=survey.class_names,
        labels=list(task.catalog.classes.labels),
        class_counts=counts,
        layout=task.written_schema(prepared).stored,
        settings=_stored_settings(task, options, unlabelled),
        shards=shards,
        skipped=survey.bad,
        ignored=survey.ignored,
        notes=notes,
    )


def _stored_settings(task: Task, options: ConvertOptions, unlabelled: int) -> StoredSettings:
    first = task.catalog.parts[0]
    layout = task.layout
    if layout == "copied" and isinstance(first, RecordCatalog) and first.is_as_converted and first.manifest:
        layout = first.manifest.settings.layout  # a copy of our own records is ours too
    history = task.catalog.schema.history
    size, fit = sizings(history)[-1] if sizings(history) else (None, options.preparation.fit)
    columns = tuple(dict.fromkeys(key for part in task.catalog.parts for key in part.schema.carried or ()))
    return StoredSettings(
        train_size=options.shares[0],
        size=size,
        test_size=options.shares[2],
        seed=options.seed,
        fit=fit,
        encoding=options.encoding,
        layout=layout,  # type: ignore[arg-type]
        shards=options.shards,
        history=UNSET if history == (Preparation(size, fit, options.encoding),) else history,
        unlabelled=unlabelled or UNSET,
        columns=columns or UNSET,
    )


def check_apart(catalog: Catalog, folder: Path) -> None:
    """Refuse to write into the folder of the source's own records."""
    shards = catalog.shards if isinstance(catalog, RecordCatalog) else []
    if any(shard.path.resolve().parent == folder.resolve() for shard in shards):
        raise WorkbenchError(
            f"{folder} is the source itself, and records are never changed in place. Choose another folder."
        )


def _check_replaceable(folder: Path, overwrite: bool) -> None:
    """Refuse a folder that holds anything but a converted dataset and hidden files."""
    if files.is_file(folder):
        raise WorkbenchError(f"{folder} is a file. Choose a new folder for the records.")
    if not files.is_folder(folder):
        return
    if not files.is_remote(folder) and Path.cwd().is_relative_to(folder):
        raise WorkbenchError(f"{folder} is or holds the working folder. Choose a new folder for the records.")
    names = {child.name for child in files.children(folder)}
    if files.is_folder(folder / "index"):
        names.remove("index")
        names.update(f"index/{child.name}" for child in files.children(folder / "index"))
    foreign = sorted(names - _written_by_us(folder, names))
    if foreign:
        raise WorkbenchError(
            f"{folder} holds files that the workbench did not write: {listed(foreign, 3)}. "
            "Choose another folder, or move them out."
        )
    if names and not overwrite:
        raise WorkbenchError(
            f"{folder} already holds a dataset.", advice="Choose another folder, or replace it with {overwrite=True}."
        )


def _written_by_us(folder: Path, names: set[str]) -> set[str]:
    """Return the files that the folder's manifest lists. If that is broken, go by their names."""
    if manifest.NAME not in names:
        return set()
    try:
        return manifest.FORMAT.load(folder / manifest.NAME).file_names()
    except WorkbenchError:
        shards = {
            name for name in names if manifest.SHARD_NAME.fullmatch(name.removeprefix("index/").removesuffix(".idx"))
        }
        return {manifest.NAME, *manifest.METADATA, *shards}
