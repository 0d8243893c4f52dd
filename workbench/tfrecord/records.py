"""Records and `open_records`: TFRecord files as a Dataset, whoever wrote them."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np

from workbench._util import cache, files, folders
from workbench._util.progress import Watcher
from workbench.data.class_files import ClassNames, given_names
from workbench.data.dataset import Dataset
from workbench.data.group_finding import GroupColumn
from workbench.data.origin import Call
from workbench.data.schema import Schema
from workbench.errors import CorruptImage, WorkbenchError, check_flags, counted, warn
from workbench.image import raw
from workbench.tfrecord import discovery, manifest, proto, schema_guess
from workbench.tfrecord.catalog import RecordCatalog
from workbench.tfrecord.framing import Damage
from workbench.tfrecord.parser_code import parser_code

SAMPLES = 64  # records that the schema is guessed from, spread over the dataset
SAMPLE_BYTES = 64 << 20


class Records(Dataset):
    """A dataset in TFRecord files. Its splits, slices, filters and selections are Records too."""

    _catalog: RecordCatalog

    def verify(self, *, progress: Watcher = None) -> list[Damage]:
        """Check every checksum, and the manifest, of the files that these records lie in."""
        source = self._catalog
        listing = source.shards[0].path.with_name(manifest.NAME) if source.manifest and source.shards else None
        if listing and files.is_file(listing) and manifest.FORMAT.load(listing) != source.manifest:
            raise WorkbenchError(f"{self.path} has been replaced, so this dataset is stale. Open it again.")
        return source.verify(source.shards_of(self.indices) if self._selections else source.shards, progress)

    def parser_code(self) -> str:
        """Plain TensorFlow that reads these records. It defines `parse(record)`, `dataset` and `splits`."""
        return parser_code(self._catalog, self.indices)

    def __repr__(self) -> str:
        size = files.byte_size(sum(shard.size for shard in self._catalog.shards))
        return super().__repr__() if self._selections else f"{super().__repr__()}, {size}"


def open_records(
    path: files.PathLike | Iterable[files.PathLike],
    *,
    class_names: ClassNames | None = None,
    image_key: str | None = None,
    label_key: str | None = None,
    shape: Sequence[int] | None = None,
    dtype: Any = None,
    channels_first: bool | None = None,
    group_column: GroupColumn = None,
    progress: Watcher = None,
) -> Records:
    """Open a record file, several, or a folder of them, whoever wrote them.

    Whatever is left as None is detected from the content, and `records.guesses` says what was
    uncertain. Damaged files open with a warning, and give their valid records.

    Records that agree in the feature `group_column` stay in one split. By default that is the stored group, or a
    feature such as `patient_id`. "folder" takes the folders in the records' file names, and False turns groups off.
    """
    paths = files.existing_paths(during_swap(path) if files.is_path(path) else path)
    if channels_first is not None:
        check_flags(channels_first=channels_first)
    hints = schema_guess.Hints(
        image_key=image_key,
        label_key=label_key,
        shape=None if shape is None else raw.check_shape(shape),
        dtype=None if dtype is None else getattr(dtype, "name", getattr(dtype, "__name__", str(dtype))),
        channels_first=channels_first,
    )
    if class_names is not None:
        class_names = str(class_names) if files.is_path(class_names) else given_names(class_names)
    given = str(paths[0]) if files.is_path(path) else [str(one) for one in paths]
    call = Call("open_records", given, {**asdict(hints), "class_names": class_names, "group_column": group_column})

    if len(paths) == 1 and manifest.is_converted(paths[0]):
        source = discovery.converted(paths[0], call, progress)
    else:
        source = discovery.foreign(paths, call, progress)
    if source.manifest is None or hints != schema_guess.Hints():
        _guess_schema(source, hints, progress)
    if source.manifest is None or class_names is not None or label_key is not None:
        source.find_classes(class_names, progress)
    if group_column is None:
        source.find_groups(progress)
    else:
        source.choose_groups(group_column)
    return _finished(source)


def open_known(paths: list[str], schema: Schema) -> Records:
    """Open files whose schema is given, so that nothing else in them is taken for a label."""
    source = discovery.foreign(files.existing_paths(paths), Call("open_records", paths, {}), None)
    source.schema = schema
    source.find_classes(None, None)
    return _finished(source)


def during_swap(path: files.PathLike) -> Path:
    folder = files.any_path(path)
    if ".workbench-partial" in folder.name and not manifest.is_converted(folder):
        raise WorkbenchError(f"{folder} is an unfinished conversion or export. Run it again.")
    folders.check_finished(folder)
    return manifest.current_folder(folder)


def _finished(source: RecordCatalog) -> Records:
    if any(shard.was_scanned for shard in source.shards):
        cache.prune({shard.cache.folder for shard in source.shards})
    if source.damage:
        warn(
            f"{source.damage[0]} ({counted(len(source.damage), 'fault')} in all; see records.verify()). "
            "Only valid records are shown, and wb.convert(records, out, skip_bad=True) saves them."
        )
    return Records(source)


def _guess_schema(source: RecordCatalog, hints: schema_guess.Hints, progress: Watcher) -> None:
    count, samples, size, known = len(source), [], 0, source.schema
    # Random places, because even steps can fall in with a repeating pattern of labels.
    places = np.arange(count) if count <= SAMPLES else np.random.default_rng(0).choice(count, SAMPLES, replace=False)
    for index in places.tolist():
        with suppress(CorruptImage):
            record = source.record(index)
            size += len(record)
            samples.append(proto.parse(record))
        if size > SAMPLE_BYTES:
            break
    # Of a converted dataset, what the user leaves open is known, and needs no guess.
    hints = replace(hints, image_key=hints.image_key or known.image_key, label_key=hints.label_key or known.label_key)
    found = schema_guess.guess(samples, hints)
    source.schema, source.image_keys = (
        replace(found.schema, history=known.history),
        found.image_keys,
    )
    source.guesses += found.guesses
    if known.is_converted and known.image_key == found.schema.image_key:
        source.schema = replace(source.schema, is_converted=True)
    elif found.schema.image_key is not None:
        source.find_depth(progress)
    is_fixed = found.schema.shape is not None and not found.schema.size_keys
    if found.schema.channels == 1 and len(samples) < count and not is_fixed:
        source.find_channels(progress)
