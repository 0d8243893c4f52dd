"""CIFAR-style binaries: records of a few label bytes and a fixed number of pixel bytes."""

import math
from bisect import bisect_right
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from pathlib import Path

import numpy as np
import xxhash
from numpy.typing import NDArray

from workbench._util import capacity, files
from workbench._util.threads import chunks, ordered_map
from workbench.data import class_files
from workbench.data.catalog import Catalog
from workbench.data.class_map import ClassMap
from workbench.data.dataset import ListedDataset
from workbench.data.features import Features
from workbench.data.origin import Call
from workbench.data.schema import Schema
from workbench.data.splits import UNSPLIT, split_names, split_number, without_split
from workbench.errors import WorkbenchError, check_choice, check_flags, check_number
from workbench.formats.tree import walk_sources
from workbench.image import raw
from workbench.image.raw import Reading
from workbench.tfrecord.manifest import checksum

MAX_GUESSED_RECORD = 1024 * 1024 * 3 + 2  # bytes
_USUAL_SIDES = (28, 32, 48, 64, 96, 128, 224, 227, 256)  # tried even if they leave bytes over
_SAMPLE_BYTES = 500_000
_SAY_HOW = "Give {shape=(height, width, channels)} and {label_bytes=}."


class CifarBin(ListedDataset):
    """A .bin file, several, or a folder of them such as CIFAR-10 and CIFAR-100 come in.

    `shape` is (height, width, channels). `label_index` picks among the `label_bytes`: in CIFAR-100,
    0 is the coarse label and -1 the fine one. With no label bytes, each file is a class.
    `channels_first` means a plane for each colour. Whatever is left as None is guessed.
    """

    def __init__(
        self,
        path: files.PathLike | Iterable[files.PathLike],
        *,
        shape: Sequence[int] | None = None,
        label_bytes: int | None = None,
        label_index: int = -1,
        channels_first: bool | None = None,
    ) -> None:
        given = files.existing_paths(path)
        self.paths = [file for one in given for file in (_bins_in(one) if files.is_folder(one) else [one])]
        self._shape = None if shape is None else raw.check_shape(shape)
        if self._shape:
            check_choice("The number of channels in shape", self._shape[2], (1, 3))
        if label_bytes is not None:
            check_number("label_bytes", label_bytes, 0, 2, whole=True)
        if channels_first is not None:
            check_flags(channels_first=channels_first)
        check_number("label_index", label_index, -2, 1, whole=True)
        self._label_bytes, self.label_index, self._channels_first = label_bytes, label_index, channels_first
        options = {"shape": self._shape, "label_bytes": label_bytes, "channels_first": channels_first}
        options |= {} if label_index == -1 else {"label_index": label_index}
        self._call = Call("CifarBin", list(map(str, given)) if len(given) > 1 else str(given[0]), options)

    @property
    def shape(self) -> raw.Shape:
        return self._readings[0].shape

    @property
    def label_bytes(self) -> int:
        return self._readings[0].label_bytes

    @property
    def channels_first(self) -> bool:
        return self._readings[0].channels_first

    @property
    def guesses(self) -> list[str]:
        """What was guessed, with the runners-up, in words."""
        best, *others = self._readings
        if self._shape and not others:
            return []
        runners_up = f" Runners-up: {'; '.join(map(str, others[:3]))}." if others else ""
        return [f"The files are read as {best}.{runners_up}"]

    def _list(self) -> "BinCatalog":
        reading = self._readings[0]
        self._stamps = [files.stamp(files.existing_path(path)) for path in self.paths]
        if stray := self._stray_bytes(reading):
            raise WorkbenchError(stray, advice=_SAY_HOW)
        rows = self._rows(reading)
        capacity.check_examples(rows.starts[-1], f"{self.paths[0]}, read as {reading}")
        counts = np.diff(rows.starts)
        found = split_names(path.stem for path in self.paths)
        # CIFAR-10's training files do not say so in their names.
        by_file = [found[path.stem] or "train" for path in self.paths]
        is_split = len(set(by_file)) > 1 and (reading.label_bytes > 0 or all(found.values()))
        splits = [split_number(split) if is_split else UNSPLIT for split in by_file]
        if reading.label_bytes:
            labels = self._labels(rows)
            class_names = self._names(reading, int(labels.max()))
        else:
            stems = [without_split(path.stem) if is_split else path.stem for path in self.paths]
            class_names = sorted({files.printable(stem) for stem in stems}, key=files.natural)
            labels = np.repeat([class_names.index(files.printable(stem)) for stem in stems], counts)
        path = self.paths[0] if len(self.paths) == 1 else self.paths[0].parent
        source = BinCatalog(path, self._call, rows, ClassMap.of(class_names))
        source.class_indices, source.splits = labels.astype(np.int32), np.repeat(splits, counts).astype(np.int8)
        source.guesses = self.guesses
        return source

    def _rows(self, reading: Reading) -> "BinRows":
        starts = [0, *accumulate(size // reading.length for size, _ in self._stamps)]
        return BinRows([path.absolute() for path in self.paths], self._stamps, starts, reading)

    def _labels(self, rows: "BinRows") -> NDArray[np.uint8]:
        count = rows.reading.label_bytes
        check_number(f"With {count} label byte, label_index", self.label_index, -count, count - 1, whole=True)
        parts = chunks(rows.starts[-1], rows.count_in(4 << 20))
        with ordered_map(lambda part: rows.read(part)[:, self.label_index % count].copy(), parts) as labels:
            return np.concatenate(list(labels))

    def _names(self, reading: Reading, highest: int) -> list[str]:
        """A name for every label up to the highest, so that labels keep their numbers."""
        unwanted = "coarse" if self.label_index % reading.label_bytes == reading.label_bytes - 1 else "fine"
        for source, names in class_files.names_beside(self.paths[0].parent, "", []):
            by_label = names if isinstance(names, dict) else dict(enumerate(names))
            if unwanted not in source.lower() and highest <= max(by_label, default=-1) < 256:
                filled = {label: by_label.get(label, str(label)) for label in range(max(by_label) + 1)}
                return list(ClassMap.by_label(filled, has_names=True).names)
        return [str(label) for label in range(highest + 1)]

    @cached_property
    def _readings(self) -> list[Reading]:
        """The readings that suit what the user said, likeliest first."""
        label_options = (1, 2, 0) if self._label_bytes is None else (self._label_bytes,)
        self._stamps = [files.stamp(files.existing_path(path)) for path in self.paths]
        if not (common := math.gcd(*(size for size, _ in self._stamps))):
            raise WorkbenchError(f"{self.paths[0]} is empty. Copy or download it again.")
        if self._shape:
            sized = [(self._shape, labels) for labels in label_options]
            sized = [(s, labels) for s, labels in sized if common % (labels + math.prod(s)) == 0] or sized[:1]
        else:
            lengths = [length for length in raw.divisors(common) if 64 <= length <= MAX_GUESSED_RECORD]
            sized = [(s, labels) for n in lengths for labels in label_options for s in raw.shapes_of(n - labels)]
            # A cut file is better named as cut than read in some other shape.
            usual = {(side, side, c) for side in _USUAL_SIDES for c in (3, 1)} - {shape for shape, _ in sized}
            sized += [(shape, labels) for shape in sorted(usual) for labels in label_options if labels]
        readings = [
            Reading(shape, order, labels)
            for shape, labels in dict.fromkeys(sized)
            for order in raw.orders_of(shape, self._channels_first)
        ]
        if len(readings) == 1:
            return readings
        judged = {reading: like for reading in readings if (like := self._judge(reading))}
        cut_short = {reading for reading in judged if self._stray_bytes(reading)}
        if ranked := raw.rank(judged, cut_short):
            whole = [reading for reading in ranked if reading not in cut_short]
            return [ranked[0], *(reading for reading in whole if reading != ranked[0])]
        if self._shape:
            return sorted(readings, key=lambda reading: not reading.channels_first)  # as in CIFAR
        tried = "; ".join(map(str, sorted(judged, key=lambda reading: judged[reading].roughness)[:5]))
        raise WorkbenchError(
            f"{self.paths[0]} does not look like images in any of {len(judged)} readings, "
            f"such as: {tried or 'none'}. Is it compressed, or has it a header?",
            advice=_SAY_HOW,
        )

    def _judge(self, reading: Reading) -> raw.Likeness | None:
        rows = self._rows(reading)
        count = rows.starts[-1]
        if count < (4 if self._stray_bytes(reading) else 1):
            return None
        # Every reading is judged on the same stretch, or a smooth image would favour the one that met it.
        sample = rows.read(range(min(count, max(2, _SAMPLE_BYTES // reading.length))))
        return raw.likeness(reading, sample[:, reading.label_bytes :])

    def _stray_bytes(self, reading: Reading) -> str | None:
        for path, (size, _) in zip(self.paths, self._stamps, strict=True):
            count, rest = divmod(size, reading.length)
            if rest:
                return (
                    f"{path} is {size:,} bytes: {count:,} records of {reading.length:,} and {rest:,} left over. "
                    f"Is the file cut short, or is it not {reading}?"
                )
        return None


@dataclass(frozen=True)
class BinRows:
    """The records of some files, counted through all of them."""

    paths: list[Path]
    stamps: list[files.Stamp]
    starts: list[int]
    reading: Reading

    def read(self, positions: range) -> NDArray[np.uint8]:
        """Whole records, one to a row."""
        rows = np.empty((len(positions), self.reading.length), np.uint8)
        for path, stamp, start, stop in zip(self.paths, self.stamps, self.starts, self.starts[1:], strict=False):
            first, last = max(start, positions.start), min(stop, positions.stop)
            if first < last:
                part = rows[first - positions.start : last - positions.start]
                with files.unchanged(path, stamp) as file:
                    file.seek((first - start) * self.reading.length)
                    if file.readinto(part.data.cast("B")) != part.size:  # type: ignore[attr-defined]
                        raise WorkbenchError(f"{path} grew shorter while it was read. Try again when it is complete.")
        return rows

    def locate(self, positions: NDArray[np.uint32]) -> tuple[NDArray, NDArray, NDArray]:
        """For each of these records: its file's number, and the offset and length of its pixels."""
        length, label_bytes = self.reading.length, self.reading.label_bytes
        numbers = np.searchsorted(self.starts, positions, "right") - 1
        offsets = (positions - np.take(self.starts, numbers)) * length + label_bytes
        return numbers, offsets, np.broadcast_to(length - label_bytes, len(positions))

    def check_unchanged(self) -> None:
        for path, stamp in zip(self.paths, self.stamps, strict=True):
            if not files.is_file(path) or files.stamp(path) != stamp:
                raise files.stale(path)

    def count_in(self, size: int) -> int:
        return max(1, size // self.reading.length)


class BinCatalog(Catalog):
    format = "CIFAR-style binaries"

    def __init__(self, path: Path, call: Call, rows: BinRows, classes: ClassMap) -> None:
        shape, channels_first = rows.reading.shape, rows.reading.channels_first
        schema = Schema(
            "image", "uint8", shape=shape, channels_first=channels_first, channels=shape[2], label_key="label"
        )
        super().__init__(path, call, schema, classes)
        self.rows = rows

    def features(self, index: int) -> Features:
        pixels = self.rows.read(range(index, index + 1))[0, self.rows.reading.label_bytes :]
        return {"image": [pixels.tobytes()], "label": [int(self.class_indices[index])]}

    def name(self, index: int) -> str:
        number = bisect_right(self.rows.starts, index) - 1
        return f"{files.printable(self.rows.paths[number].name)}#{index - self.rows.starts[number]}"

    def checksum(self) -> str:
        return xxhash.xxh3_128_hexdigest(" ".join(map(checksum, self.rows.paths)).encode())

    @cached_property
    def filenames(self) -> list[str | None]:  # type: ignore[override]
        return [None] * len(self)


def fits(path: Path) -> bool:
    names = (entry.name for entry in walk_sources(path) if entry.is_file) if files.is_folder(path) else [path.name]
    return any(name.lower().endswith(".bin") for name in names)


def _bins_in(folder: Path) -> list[Path]:
    """The .bin files in a folder, or in the one folder that an archive unpacked into."""
    entries = files.children(folder)
    if bins := [path for path in entries if path.suffix.lower() == ".bin" and files.is_file(path)]:
        return bins
    if len(inner := [path for path in entries if files.is_folder(path) and not path.is_symlink()]) == 1:
        return _bins_in(inner[0])
    raise WorkbenchError(f"There are no .bin files in {folder}. Give the folder that holds them, or the files.")
