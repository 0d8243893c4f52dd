"""`open_records`: find the record files at a path, and work out how to read them."""

import os
import warnings
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np

from workbench import files, rawpixels
from workbench.errors import BadPicture, WorkbenchError, WorkbenchWarning, counted
from workbench.progress import Watcher
from workbench.records import containers, detection, examples, manifest, naming
from workbench.records.framing import Damage
from workbench.records.layouts import Layout
from workbench.records.manifest import Manifest
from workbench.records.reader import Records
from workbench.records.shards import Shard
from workbench.records.store import Store, against_manifest

SAMPLES = 64  # records that detection looks at, spread over the dataset
SAMPLE_BYTES = 64 << 20

RecordsLike = Records | files.PathLike | Iterable[files.PathLike]


def open_records(
    path: files.PathLike | Iterable[files.PathLike],
    *,
    class_names: naming.ClassNames | None = None,
    image_key: str | None = None,
    label_key: str | None = None,
    shape: Sequence[int] | None = None,
    dtype: Any = None,
    channels_first: bool | None = None,
    progress: Watcher = None,
) -> Records:
    """Open a record file, several, or a folder of them, whoever wrote them.

    Whatever is left as None is detected from the content, and `records.guesses` says what was
    uncertain. Damaged files open with a warning, and give their valid records.
    """
    is_one = isinstance(path, str | os.PathLike)
    paths = files.existing_paths(_during_swap(path) if isinstance(path, str | os.PathLike) else path)
    hints = detection.Hints(
        image_key,
        label_key,
        None if shape is None else rawpixels.check_shape(shape),
        None if dtype is None else getattr(dtype, "name", getattr(dtype, "__name__", str(dtype))),
        channels_first,
    )
    arguments = {"path": str(paths[0]) if is_one else list(map(str, paths)), **asdict(hints)}
    if class_names is not None:
        is_file = isinstance(class_names, str | os.PathLike)
        arguments["class_names"] = str(class_names) if is_file else list(map(str, class_names))  # type: ignore[arg-type]
    arguments = {key: value for key, value in arguments.items() if value is not None}

    with files.explained(f"open {paths[0]}"):
        if len(paths) == 1 and (paths[0] / manifest.NAME).is_file():
            store = _open_converted(paths[0], arguments, progress)
        else:
            store = _open_foreign(paths, arguments, progress)
        if store.manifest is None or hints != detection.Hints():
            _detect(store, hints)
        if store.manifest is None or class_names is not None or label_key is not None:
            store.name_classes(class_names, progress)
    return _with_warning(store)


def open_known(paths: list[str], layout: Layout) -> Records:
    """Open files whose layout is given, so that nothing else in them is taken for a label."""
    with files.explained(f"open {paths[0]}"):
        store = _open_foreign(files.existing_paths(paths), {"path": paths}, None)
        store.layout = layout
        store.name_classes(None, None)
    return _with_warning(store)


def as_records(records: RecordsLike, progress: Watcher = None) -> Records:
    """Let a path stand wherever Records do."""
    if isinstance(records, Records):
        return records
    if not isinstance(records, str | os.PathLike | list | tuple):
        raise WorkbenchError(
            f"{records!r} is not records. Make some with wb.convert, or open some with wb.open_records."
        )
    return open_records(records, progress=progress)


def _with_warning(store: Store) -> Records:
    if store.damage:
        warnings.warn(
            f"{store.damage[0]} ({counted(len(store.damage), 'fault')} in all; see records.verify()). "
            "Only valid records are shown, and wb.convert(records, out, skip_bad=True) saves them.",
            WorkbenchWarning,
            stacklevel=3,
        )
    return Records(store)


def _during_swap(path: files.PathLike) -> Path:
    """The older dataset, if a conversion was killed between moving it aside and replacing it."""
    folder = files.local_path(path)
    if folder.name.endswith(".workbench-partial"):
        raise WorkbenchError(f"{folder} is an unfinished conversion. Run the conversion again.")
    if not os.path.exists(folder) and os.path.exists(previous := manifest.sibling(folder.resolve(), "previous")):
        return previous
    return folder


def _open_converted(folder: Path, arguments: dict[str, Any], progress: Watcher) -> Store:
    listed = Manifest.load(folder)
    written = (folder / manifest.NAME).stat().st_mtime_ns
    store = Store(folder, [], listed, arguments, listed.layout)
    store.classes = dict(zip(listed.labels, listed.class_names, strict=False))
    store.has_names = listed.class_names != list(map(str, listed.labels))
    for entry in listed.shards:
        path, index = folder / entry.name, folder / entry.index_name
        if not path.is_file():
            store.damage.append(Damage(path.absolute(), None, None, "the manifest lists this file, but it is missing"))
            continue
        shard = Shard(path, entry.split)
        # A shard that nothing has touched since the manifest was written need not be read to open it.
        if shard.size == entry.size and path.stat().st_mtime_ns <= written and index.is_file():
            shard.trust(index, entry.count)
        else:
            shard.build_index(progress)
            seen = shard.count + len(shard.damage)
            store.damage += shard.damage + against_manifest(shard.path, entry, seen, bool(shard.damage))
        store.shards.append(shard)
    return store


def _open_foreign(paths: list[Path], arguments: dict[str, Any], progress: Watcher) -> Store:
    found: dict[Path, str | None] = {}
    damage = []
    for path in paths:
        if path.is_dir():
            inside, faults = _record_files(path)
            found |= inside
            damage += faults
        else:
            found[path] = containers.compression_of(path)
    by_file = naming.split_names(path.name for path in found)
    by_folder = naming.split_names(path.parent.name for path in found if path.parent not in paths and path not in paths)
    shards = [
        Shard(path, by_file[path.name] or by_folder.get(path.parent.name), compression)
        for path, compression in found.items()
    ]
    shards.sort(key=lambda shard: (*naming.SPLITS, None).index(shard.split))
    for shard in shards:
        shard.build_index(progress)
        damage += shard.damage
    store = Store(paths[0] if len(paths) == 1 else paths[0].parent, shards, None, arguments, damage=damage)
    loose = [shard.path.name for shard in shards if shard.split is None]
    if loose and len(loose) < len(shards):
        store.guesses.append(f"{counted(len(loose), 'file')} such as {loose[0]} belong to no split, by their names.")
    return store


def _record_files(folder: Path) -> tuple[dict[Path, str | None], list[Damage]]:
    """The record files in a folder, or else under it, with their compression."""
    found: dict[Path, str | None] = {}
    others: dict[Path, str] = {}
    for parent, folders, names in os.walk(folder):
        folders[:] = sorted(name for name in folders if not files.is_litter(name))
        if manifest.NAME in names:
            raise WorkbenchError(f"{folder} holds a dataset of its own in {parent}. Open that folder by itself.")
        for path in (Path(parent, name) for name in sorted(names, key=files.natural) if not files.is_litter(name)):
            try:
                if path.is_file() and (path.stat().st_size or _is_named_like_records(path)):
                    found[path] = containers.compression_of(path)
            except containers.NotRecords as error:
                others[path] = str(error)
        if found and parent == str(folder):
            break
    misnamed = [path for path in others if _is_named_like_records(path)]
    if not found:
        hint = others[(misnamed or list(others))[0]] if others else "Choose a folder that holds some."
        raise WorkbenchError(f"There are no TFRecord files in {folder}. {hint}")
    reasons = {path: others[path].replace(str(path), "it", 1).rstrip(".") for path in misnamed}
    return found, [Damage(path.absolute(), None, None, reason) for path, reason in reasons.items()]


def _is_named_like_records(path: Path) -> bool:
    is_sidecar = path.suffix in (".idx", ".index", ".tfindex", ".json", ".txt", ".crc", ".md5", ".py")
    return not is_sidecar and any(mark in path.name.lower() for mark in (".tfrec", ".record", "-of-0"))


def _detect(store: Store, hints: detection.Hints) -> None:
    count, samples, size = store.starts[-1], [], 0
    # Random places, because even steps can fall in with a repeating pattern of labels.
    places = np.arange(count) if count <= SAMPLES else np.random.default_rng(0).choice(count, SAMPLES, replace=False)
    for index in places.tolist():
        with suppress(BadPicture):
            record = store.read(index)
            size += len(record)
            samples.append(examples.parse(record))
        if size > SAMPLE_BYTES:
            break
    if store.manifest:  # what the user leaves open is known, and needs no guess
        known = store.layout
        hints = replace(
            hints, image_key=hints.image_key or known.image_key, label_key=hints.label_key or known.label_key
        )
    found = detection.detect(samples, hints)
    store.layout, store.picture_keys = found.layout, found.picture_keys
    store.guesses += found.guesses
