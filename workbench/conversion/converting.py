"""`convert`: labelled images to a folder of sharded TFRecords."""

import shutil
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from workbench import files
from workbench.conversion import spooling, tfds
from workbench.conversion.planning import ShardPlan
from workbench.conversion.publishing import publishing
from workbench.conversion.settings import Settings, bad_items, refuse
from workbench.conversion.spooling import Prepared, Task
from workbench.conversion.surveying import summarize
from workbench.errors import WorkbenchError, counted
from workbench.progress import Watcher, stage
from workbench.records import layouts, naming
from workbench.records.decisions import Decisions
from workbench.records.layouts import Label, Layout
from workbench.records.manifest import Manifest, ShardEntry
from workbench.records.opening import open_records
from workbench.records.reader import Records
from workbench.sources.recognition import SourceLike, as_sources
from workbench.sources.stored import RecordReader


def convert(
    source: SourceLike,
    out: files.PathLike,
    *,
    train_size: float | None = None,
    test_size: float = 0.0,
    seed: int = 0,
    class_names: naming.ClassNames | None = None,
    size: int | Sequence[int] | None = None,
    fit: str = "crop",
    encoding: str = "keep",
    layout: str = "imagenet",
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
        source: An ImageFolder, ImageList, CifarBin, Records, the path of one, or a list to merge.
        train_size: Each class's share for training, 0.8 unless given. What it and `test_size`
            leave is for validation. Records keep their splits unless a share is given; the
            ready-made splits of other sources are always kept.
        class_names: A list, or a file of names. It sets the numbering.
        size: One side or (height, width), reached as `fit` says: "crop", "pad" or "stretch".
        encoding: "keep" (a valid JPEG or PNG stays as it is), "jpeg", "png" or "raw".
        layout: "imagenet" (with file and class names) or "simple" (`image` and `label`).
        shards: Files for the largest split. By default each holds about 128 MB.
        decisions: Records to drop or relabel.
        skip_bad: Leave corrupt files out and list them, rather than stop.
        overwrite: Replace a dataset in `out`, once the new one is whole.
        workers: Threads; by default one for each core. The result does not depend on it.
        beam_options: Apache Beam pipeline options, to do the work there.
    """
    settings = Settings(
        train_size=train_size,
        test_size=test_size,
        seed=seed,
        class_names=class_names,
        size=size,
        fit=fit,
        encoding=encoding,
        layout=layout,
        shards=shards,
        decisions=decisions,
        workers=workers,
    )
    folder, sources = files.local_path(out), as_sources(source, progress)
    for one in sources:
        if isinstance(one, Records) and any(folder.resolve() == s.path.resolve().parent for s in one._store.shards):
            raise WorkbenchError(
                f"{folder} is the source itself, and records are never changed in place. Choose another folder."
            )
    task = settings.task(sources)
    if beam_options is not None:
        from workbench.conversion import beam

    with publishing(folder, overwrite) as partial:
        spools = partial / "spools"
        spools.mkdir()
        if beam_options is None:
            prepared = spooling.prepare_all(task, spools, settings.threads, progress)
        else:
            prepared = beam.prepare_all(task, spools, beam_options, progress)
        bad, plans = bad_items(task, prepared), settings.plan(task, prepared)
        if not plans:
            raise (
                refuse(bad, "No valid image is left.")
                if bad
                else WorkbenchError("The source has no records to convert. Choose another.")
            )
        if bad and not skip_bad:
            raise refuse(bad, "Fix or remove them, or leave them out with skip_bad=True.")
        shard_rows = {partial / plan.name: prepared.rows[plan.items] for plan in plans}
        if beam_options is None:
            with stage(progress, "Writing records", sum(len(plan.items) for plan in plans)) as advance:
                sums = [spooling.write_shard(task, spools, rows, path, advance) for path, rows in shard_rows.items()]
        else:
            sums = beam.write_shards(task, spools, shard_rows, beam_options, progress)
        shutil.rmtree(spools)
        _describe(partial, settings, task, prepared, plans, sums)
    return open_records(folder, progress=progress)


def _describe(
    folder: Path, settings: Settings, task: Task, prepared: Prepared, plans: list[ShardPlan], sums: list[str]
) -> None:
    """Write the indexes, the metadata for TensorFlow Datasets, and last of all the manifest."""
    (folder / "index").mkdir()
    entries = []
    for plan, checksum in zip(plans, sums, strict=True):
        lengths = prepared.rows["length"][plan.items].astype(np.int64)
        entries.append(ShardEntry(plan.name, plan.split, len(lengths), int(lengths.sum()), checksum))
        lines = map("{} {}\n".format, (lengths.cumsum() - lengths).tolist(), lengths.tolist())
        (folder / entries[-1].index_name).write_bytes("".join(lines).encode())

    found, reader = summarize(task, prepared, plans), task.listing.reader
    notes, labels = list(found.notes), list[Label](task.labels)
    if kinds := Counter(finding.kind for finding in found.findings):
        tally = ", ".join(counted(count, kind) for kind, count in kinds.items())
        notes.append(f"Some images are copies of others ({tally}). wb.audit shows them.")
    if task.layout == "copied" and isinstance(reader, RecordReader):
        layout, labels = reader.store.layout, list(reader.store.classes)
    else:
        layout = _layout_of(task, prepared)
    listed = Manifest(
        found.class_names,
        labels,
        {split: list(counts.values()) for split, counts in found.counts.items()},
        layout,
        settings.for_manifest() | {"layout": task.layout},
        entries,
        found.bad,
        found.ignored,
        notes,
    )
    if task.layout != "copied":
        tfds.write_metadata(folder, listed)
    listed.save(folder)


def _layout_of(task: Task, prepared: Prepared) -> Layout:
    rows = prepared.rows[prepared.rows["length"] > 0]
    layout = replace(
        layouts.IMAGENET if task.layout == "imagenet" else layouts.SIMPLE, channels=int(rows["channels"].max())
    )
    if binary := task.kept_binary:
        return replace(layout, dtype="uint8", shape=binary.reading.shape, channels_first=binary.reading.channels_first)
    if task.storage.encoding != "raw":
        return layout
    shapes = rows[["height", "width", "channels"]]
    shape = shapes[0].item() if (shapes == shapes[0]).all() else None
    return replace(layout, dtype="uint8", shape=shape, size_keys=("height", "width"))
