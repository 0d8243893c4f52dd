"""`convert`: labelled images to a folder of sharded TFRecords."""

from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import numpy as np

from workbench._util import files
from workbench._util.progress import Watcher, stage
from workbench.conversion import piles, writer
from workbench.conversion.plan import ShardPlan
from workbench.conversion.publish import publishing
from workbench.conversion.settings import Settings, open_sources
from workbench.conversion.survey import summarize
from workbench.conversion.task import Prepared, Task
from workbench.data import label_map
from workbench.data.class_files import ClassNames
from workbench.data.decisions import Decisions
from workbench.data.schema import RAW_SIZE_KEYS, Schema
from workbench.errors import WorkbenchError, check_flags, counted, warn
from workbench.formats.detect import DatasetLike
from workbench.formats.folder import CLASS_FOLDERS
from workbench.formats.image_files import FileCatalog
from workbench.tfrecord import manifest, tfds
from workbench.tfrecord.catalog import RecordCatalog
from workbench.tfrecord.manifest import Manifest, ShardEntry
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
        train_size: Each class's share for training, 0.8 unless given. What it and `test_size`
            leave is for validation. Records keep their splits unless a share is given; the
            ready-made splits of other sources are always kept. An image shares its split with its
            copies, its near-duplicates and its group.
        test_size: Each class's share for testing, 0 unless given. Records keep their test split unless it is given.
        class_names: A list, a mapping such as {"cat": 0, "dog": 1}, or a file of names. It sets the numbering.
        size: One side or (height, width), reached as `fit` says.
        fit: "crop", "pad" or "stretch". By default images with boxes or masks are padded, and others are cropped.
        encoding: "keep" (a valid JPEG or PNG stays as it is), "jpeg", "png" or "raw".
        layout: "imagenet" (with file and class names), "simple" (`image` and `label`), or "keep":
            records as they are, with their features, labels, splits and order, but for the decisions.
        value_range: (low, high): what becomes black and white in deep pixels. By default found for the whole set.
        shards: Files for the largest split. By default each holds about 128 MB.
        decisions: Examples to drop or relabel.
        skip_bad: Leave corrupt files out and list them, rather than stop.
        overwrite: Replace a dataset in `out`, once the new one is whole.
        workers: Threads; by default one for each core. The result does not depend on it.
        beam_options: Apache Beam pipeline options, to do the work there.
    """
    check_flags(skip_bad=skip_bad, overwrite=overwrite)
    settings = Settings(
        train_size=train_size,
        test_size=test_size,
        seed=seed,
        class_names=class_names,
        size=size,
        fit=fit,
        encoding=encoding,
        layout=layout,
        value_range=value_range,
        shards=shards,
        decisions=decisions,
        workers=workers,
    )
    folder, datasets = files.any_path(out), open_sources(source, progress)
    for part in [data._catalog for data in datasets]:
        if isinstance(part, RecordCatalog) and any(folder.resolve() == s.path.resolve().parent for s in part.shards):
            raise WorkbenchError(
                f"{folder} is the source itself, and records are never changed in place. Choose another folder."
            )
    task = settings.task(datasets)
    for doubt in task.source.doubts:
        warn(doubt)
    if beam_options is not None:
        from workbench.conversion import beam

    with publishing(folder, overwrite) as partial, ExitStack() as stack:
        spools = stack.enter_context(writer.spool_folder(partial)) if beam_options is None else partial / "spools"
        if beam_options is None:
            prepared = writer.prepare_all(task, spools, settings.threads, progress)
        else:
            prepared = beam.prepare_all(task, spools, beam_options, progress)
        faults, plans = task.faults(prepared), settings.plan(task, prepared, progress)
        if not plans and not faults:
            raise WorkbenchError("The source has no examples to convert. Choose another.")
        if not plans:
            raise writer.refusal(faults, "No valid image is left.")
        if faults and not skip_bad:
            raise writer.refusal(faults, "Fix or remove them, or leave them out with {skip_bad=True}.")
        if beam_options is None and task.kept_binary is None and not files.is_remote(folder):
            piles.deal(spools, prepared.rows, np.concatenate([plan.items for plan in plans]), progress)
        shard_rows = {partial / plan.name: prepared.rows.take(plan.items) for plan in plans}
        if beam_options is None:
            with stage(progress, "Writing records", sum(len(plan.items) for plan in plans)) as advance:
                sums = [writer.write_shard(task, spools, rows, path, advance) for path, rows in shard_rows.items()]
        else:
            sums = beam.write_shards(task, spools, shard_rows, beam_options, progress)
        if task.kept_binary is not None:  # its labels and its pixels were read at different times
            task.kept_binary.rows.check_unchanged()
        with files.explained(f"write {folder}"):
            stack.close()
            files.remove(spools)
        _describe(partial, settings, task, prepared, plans, sums)
    return open_records(folder, progress=progress)


def _describe(
    folder: Path, settings: Settings, task: Task, prepared: Prepared, plans: list[ShardPlan], sums: list[str]
) -> None:
    """Write the indexes, the metadata for TensorFlow Datasets, and last of all the manifest."""
    entries = []
    for plan, checksum in zip(plans, sums, strict=True):
        lengths = prepared.rows["length"][plan.items].astype(np.int64)
        entries.append(ShardEntry(plan.name, plan.split, len(lengths), int(lengths.sum()), checksum))  # type: ignore[arg-type]
        numbers = np.column_stack([lengths.cumsum() - lengths, lengths]).ravel().tolist()
        files.write_bytes(folder / entries[-1].index_name, b"%d %d\n" * len(lengths) % tuple(numbers))

    found = summarize(task, prepared, plans)
    notes, layout = list(found.notes), task.layout
    if kinds := Counter(finding.kind for finding in found.findings):
        tally = ", ".join(counted(count, kind) for kind, count in kinds.items())
        notes.append(f"Some images are copies of others ({tally}). wb.audit shows them.")
    if any(isinstance(one, FileCatalog) and one.format != CLASS_FOLDERS for one in task.source.parts):
        notes.insert(0, f"Read as {found.layout}.")
    part = task.source.parts[0]
    if layout == "copied" and isinstance(part, RecordCatalog) and part.is_as_converted and part.manifest:
        layout = part.manifest.settings.layout  # a copy of our own records is ours too
    counts = {split: list(by_class.values()) for split, by_class in found.counts.items()}
    listed = Manifest(
        class_names=found.class_names,
        labels=list(task.source.classes.labels),
        class_counts=counts,
        layout=_schema_of(task, prepared).stored,
        settings=settings.stored(task, layout, found.written - sum(map(sum, counts.values()))),
        shards=entries,
        skipped=found.bad,
        ignored=found.ignored,
        notes=notes,
    )
    if not listed.is_copy:
        for name, content in tfds.metadata(listed).items():
            files.write_bytes(folder / name, content)
        if listed.layout.box_keys:
            files.write_bytes(folder / manifest.LABEL_MAP, label_map.text_of(listed.class_names).encode())
    manifest.save(folder / manifest.NAME, listed)


def _schema_of(task: Task, prepared: Prepared) -> Schema:
    if task.layout == "copied":
        return task.schema
    if task.kept_binary is not None:
        return task.kept_binary.schema
    rows = prepared.rows[prepared.rows["length"] > 0]
    schema = replace(task.schema, channels=int(rows["channels"].max()))
    if task.preparation.encoding != "raw":
        return schema
    shapes = rows[["height", "width", "channels"]]
    shape = shapes[0].item() if (shapes == shapes[0]).all() else None
    return replace(schema, dtype="uint8", shape=shape, size_keys=RAW_SIZE_KEYS)
