"""Records and `open_records`: any program's TFRecord files as a Dataset."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np

from workbench._util import cache, files, folders
from workbench._util.progress import Watcher
from workbench.data.class_names import ClassNames, given_names
from workbench.data.dataset import Dataset
from workbench.data.features import Features
from workbench.data.groups import GroupColumn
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
    """A `Dataset` in TFRecord files. `wb.open_records` and `wb.convert` return one.

    Its splits, slices, filters and selections are Records too.

    Example:
        >>> records = wb.open_records("flower_records")
        >>> len(records), len(records.splits["train"])
        (60, 50)
    """

    _catalog: RecordCatalog

    def verify(self, *, progress: Watcher = None) -> list[Damage]:
        """Read the files that hold these records, and check every checksum and the manifest.

        Args:
            progress: False hides the progress bar, and a function gets the progress instead.

        Returns:
            A `wb.Damage` for each fault, with its `.path`, `.record`, `.offset` and `.reason`. Valid files give none.

        Example:
            >>> records.verify()
            []
        """
        catalog = self._catalog
        manifest_path = catalog.shards[0].path.with_name(manifest.NAME) if catalog.manifest and catalog.shards else None
        if manifest_path and files.is_file(manifest_path) and manifest.FORMAT.load(manifest_path) != catalog.manifest:
            raise WorkbenchError(f"{self.path} has been replaced, so this dataset is stale. Open it again.")
        return catalog.verify(catalog.shards_of(self.indices) if self._selections else catalog.shards, progress)

    def parser_code(self) -> str:
        """Write plain TensorFlow code that reads these records, with no need for the workbench.

        Returns:
            Python source that defines `parse(record)`, `dataset`, `splits` and `CLASS_NAMES`.

        Example:
            >>> "def parse(record):" in records.parser_code()
            True
        """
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
    """Open TFRecord files from any program. TensorFlow is not needed.

    Whatever you leave as None is detected from the content, and `records.guesses` says what was uncertain. Corrupt
    files open with a warning, and give their valid records.

    Args:
        path: A record file, a list of them, a folder, or a glob such as "records/train-*". Files may be compressed
            with gzip or zlib.
        class_names: A list in the order of the labels, a mapping such as {"cat": 0, "dog": 1}, or a file of names. By
            default they come from the records, or from a labels file beside them.
        image_key: The feature that holds the image, such as "image/encoded".
        label_key: The feature that holds the label, such as "image/class/label".
        shape: The size of raw pixels as (height, width, channels), such as (32, 32, 3). JPEG and PNG need none.
        dtype: The type of raw pixels, such as "uint8", "uint16" or "float32".
        channels_first: True if raw pixels are stored as one plane for each color, as in CIFAR.
        group_column: A feature such as "patient_id". Records with the same value stay in one split. "folder" takes the
            folders in the records' file names, and False turns groups off. By default the stored groups are used, or
            such a feature is found.
        progress: False hides the progress bars, and a function gets the progress instead.

    Returns:
        The records, as a dataset. Each is read only when you ask for it.

    Example:
        >>> records = wb.open_records("flower_records")
        >>> len(records), records.class_names[0]
        (60, 'daisy')
    """
    paths = discovery.without_sidecars(files.existing_paths(during_swap(path) if files.is_path(path) else path))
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
    argument = str(during_swap(path)) if files.is_path(path) else list(map(str, paths))
    call = Call("open_records", argument, {**asdict(hints), "class_names": class_names, "group_column": group_column})

    if len(paths) == 1 and manifest.is_converted(paths[0]):
        catalog = discovery.converted(paths[0], call, progress)
    else:
        catalog = discovery.foreign(paths, call, progress)
    if catalog.manifest is None or hints != schema_guess.Hints():
        _guess_schema(catalog, hints, progress)
    elif catalog.manifest.is_copy and all(isinstance(label, int) for label in catalog.classes.labels):
        column = [sample.get(catalog.schema.label_key or "") for sample in _samples(catalog)]
        catalog.schema = replace(catalog.schema, label_dtype=schema_guess.number_dtype(list(filter(None, column))))
    if catalog.manifest is None or class_names is not None or label_key is not None:
        catalog.find_classes(class_names, progress)
    if group_column is None:
        catalog.find_group_columns(progress)
    return _finished(catalog.grouped_by(group_column))


def open_known(paths: list[str], schema: Schema) -> Records:
    """Open files whose schema is given, so that nothing else in them is mistaken for a label."""
    catalog = discovery.foreign(files.existing_paths(paths), Call("open_records", paths, {}), None)
    catalog.schema = schema
    catalog.find_classes(None, None)
    return _finished(catalog)


def during_swap(path: files.PathLike) -> Path:
    """Return where a dataset's files are, even while it is being replaced. Refuse an unfinished one."""
    folder = folders.current(files.any_path(path))
    if ".workbench-partial" in folder.name and not manifest.is_converted(folder):
        raise WorkbenchError(f"{path} is an unfinished export or conversion. Run it again.")
    return folder


def _finished(catalog: RecordCatalog) -> Records:
    if any(shard.was_scanned for shard in catalog.shards):
        cache.prune({shard.cache.folder for shard in catalog.shards})
    if catalog.damage:
        warn(
            f"{catalog.damage[0]} ({counted(len(catalog.damage), 'fault')} in all; see records.verify()). "
            "Only valid records are shown, and wb.convert(records, out, skip_bad=True) saves them."
        )
    return Records(catalog)


def _samples(catalog: RecordCatalog) -> list[Features]:
    count = len(catalog)
    samples = []
    size = 0
    # Sample at random, because even steps can match a repeating pattern of labels.
    indices = np.arange(count) if count <= SAMPLES else np.random.default_rng(0).choice(count, SAMPLES, replace=False)
    for index in indices.tolist():
        with suppress(CorruptImage):
            record = catalog.record(index)
            size += len(record)
            samples.append(proto.parse(record))
        if size > SAMPLE_BYTES:
            break
    return samples


def _guess_schema(catalog: RecordCatalog, hints: schema_guess.Hints, progress: Watcher) -> None:
    known = catalog.schema
    samples = _samples(catalog)
    # In a converted dataset, whatever the user leaves out is known, and needs no guess.
    hints = replace(hints, image_key=hints.image_key or known.image_key, label_key=hints.label_key or known.label_key)
    guessed = schema_guess.guess(samples, hints)
    catalog.schema = replace(guessed.schema, history=known.history)
    catalog.image_keys = guessed.image_keys
    catalog.note("guess", *guessed.guesses)
    catalog.frame_count = guessed.frame_count
    if known.is_converted and known.image_key == guessed.schema.image_key:
        catalog.schema = replace(catalog.schema, is_converted=True)
    elif guessed.schema.image_key is not None:
        catalog.find_depth(progress)
    has_fixed_shape = guessed.schema.shape is not None and not guessed.schema.size_keys
    if guessed.schema.channels == 1 and len(samples) < len(catalog) and not has_fixed_shape:
        catalog.find_channels(progress)
