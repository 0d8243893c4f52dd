"""CIFAR-style binaries: records of a few label bytes and a fixed number of pixel bytes."""

import math
import os
from bisect import bisect_right
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from workbench import files, rawpixels
from workbench.errors import BadPicture, WorkbenchError, check_choice, check_number
from workbench.parallel import chunks
from workbench.pictures import Picture
from workbench.rawpixels import Reading
from workbench.records import naming
from workbench.sources.listing import UNSPLIT, Listing, Source

MAX_GUESSED_RECORD = 1024 * 1024 * 3 + 2  # bytes
_USUAL_SIDES = (28, 32, 48, 64, 96, 128, 224, 227, 256)  # tried even if they leave bytes over
_SAMPLE_BYTES = 500_000


class CifarBin(Source):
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
        self._given = files.existing_paths(path)
        self.paths = [file for one in self._given for file in (_bins_in(one) if one.is_dir() else [one])]
        self._shape = None if shape is None else rawpixels.check_shape(shape)
        if self._shape:
            check_choice("The number of channels in shape", self._shape[2], (1, 3))
        if label_bytes is not None:
            check_number("label_bytes", label_bytes, 0, 2, whole=True)
        check_number("label_index", label_index, -2, 1, whole=True)
        self._label_bytes, self.label_index, self._channels_first = label_bytes, label_index, channels_first

    @property
    def shape(self) -> rawpixels.Shape:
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
        return [f"As a guess, the files are read as {best}.{runners_up}"]

    def __repr__(self) -> str:
        given = [str(path) for path in self._given]
        options = {"shape": self._shape, "label_bytes": self._label_bytes, "channels_first": self._channels_first}
        stated = "".join(f", {key}={value!r}" for key, value in options.items() if value is not None)
        index = f", label_index={self.label_index}" * (self.label_index != -1)
        return f"CifarBin({given if len(given) > 1 else given[0]!r}{stated}{index})"

    def _list(self) -> Listing:
        reading = self._readings[0]
        if stray := self._stray_bytes(reading):
            raise WorkbenchError(stray)
        reader = self._reader(reading)
        counts = np.diff(reader.starts)
        found = naming.split_names(path.stem for path in self.paths)
        # CIFAR-10's training files do not say so in their names.
        by_file = [found[path.stem] or "train" for path in self.paths]
        is_split = len(set(by_file)) > 1 and (reading.label_bytes > 0 or all(found.values()))
        splits = [naming.SPLITS.index(split) if is_split else UNSPLIT for split in by_file]
        if reading.label_bytes:
            labels = self._labels(reader)
            class_names = self._names(reading, int(labels.max()))
        else:
            stems = [naming.without_split(path.stem) if is_split else path.stem for path in self.paths]
            class_names = sorted({files.printable(stem) for stem in stems}, key=files.natural)
            labels = np.repeat([class_names.index(files.printable(stem)) for stem in stems], counts)
        return Listing(
            reader, class_names, labels.astype(np.int32), np.repeat(splits, counts).astype(np.int8), notes=self.guesses
        )

    def _reader(self, reading: Reading) -> "BinReader":
        starts = [0, *accumulate(size // reading.length for size in self._sizes)]
        return BinReader([path.absolute() for path in self.paths], starts, reading)

    def _labels(self, reader: "BinReader") -> NDArray[np.uint8]:
        count = reader.reading.label_bytes
        check_number(f"With {count} label byte, label_index", self.label_index, -count, count - 1, whole=True)
        parts = chunks(reader.starts[-1], reader.rows_in(4 << 20))
        with files.explained(f"read {self.paths[0]}"):
            return np.concatenate([reader.rows(part)[:, self.label_index % count].copy() for part in parts])

    def _names(self, reading: Reading, highest: int) -> list[str]:
        """A name for every label up to the highest, so that labels keep their numbers."""
        unwanted = "coarse" if self.label_index % reading.label_bytes == reading.label_bytes - 1 else "fine"
        for source, names in naming.names_beside(self.paths[0].parent, ""):
            by_label = names if isinstance(names, dict) else dict(enumerate(names))
            if unwanted not in source.lower() and highest <= max(by_label, default=-1) < 256:
                filled = {label: by_label.get(label, str(label)) for label in range(max(by_label) + 1)}
                return list(naming.distinct(filled).values())
        return [str(label) for label in range(highest + 1)]

    @cached_property
    def _sizes(self) -> list[int]:
        sizes = [os.path.getsize(path) for path in self.paths]
        if not any(sizes):
            raise WorkbenchError(f"{self.paths[0]} is empty. Copy or download it again.")
        return sizes

    @cached_property
    def _readings(self) -> list[Reading]:
        """The readings that suit what the user said, likeliest first."""
        label_options = (1, 2, 0) if self._label_bytes is None else (self._label_bytes,)
        common = math.gcd(*self._sizes)
        if self._shape:
            sized = [(self._shape, labels) for labels in label_options]
            sized = [(s, labels) for s, labels in sized if common % (labels + math.prod(s)) == 0] or sized[:1]
        else:
            lengths = [length for length in rawpixels.divisors(common) if 64 <= length <= MAX_GUESSED_RECORD]
            sized = [(s, labels) for n in lengths for labels in label_options for s in rawpixels.shapes_of(n - labels)]
            # A cut file is better named as cut than read in some other shape.
            usual = {(side, side, c) for side in _USUAL_SIDES for c in (3, 1)} - {shape for shape, _ in sized}
            sized += [(shape, labels) for shape in sorted(usual) for labels in label_options if labels]
        readings = [
            Reading(shape, order, labels)
            for shape, labels in dict.fromkeys(sized)
            for order in rawpixels.orders_of(shape, self._channels_first)
        ]
        if len(readings) == 1:
            return readings
        with files.explained(f"read {self.paths[0]}"):
            judged = {reading: like for reading in readings if (like := self._judge(reading))}
        if ranked := rawpixels.rank(judged):
            whole = [reading for reading in ranked if not self._stray_bytes(reading)]
            return [ranked[0], *(reading for reading in whole if reading != ranked[0])]
        if self._shape:
            return sorted(readings, key=lambda reading: not reading.channels_first)  # as in CIFAR
        tried = "; ".join(map(str, sorted(judged, key=lambda reading: judged[reading].roughness)[:5]))
        raise WorkbenchError(
            f"{self.paths[0]} does not look like images in any of {len(judged)} readings, "
            f"such as: {tried or 'none'}. "
            "Is it compressed, or has it a header? Give shape=(height, width, channels) and label_bytes=."
        )

    def _judge(self, reading: Reading) -> rawpixels.Likeness | None:
        reader = self._reader(reading)
        count = reader.starts[-1]
        if count < (4 if self._stray_bytes(reading) else 1):
            return None
        # Every reading is judged on the same stretch, or a smooth image would favour the one that met it.
        rows = reader.rows(range(min(count, max(2, _SAMPLE_BYTES // reading.length))))
        return rawpixels.likeness(reading, rows[:, reading.label_bytes :])

    def _stray_bytes(self, reading: Reading) -> str | None:
        for path, size in zip(self.paths, self._sizes, strict=True):
            count, rest = divmod(size, reading.length)
            if rest:
                return (
                    f"{path} is {size:,} bytes: {count:,} records of {reading.length:,} and {rest:,} left over. "
                    f"Is the file cut short, or is it not {reading}? "
                    "Give shape=(height, width, channels) and label_bytes=."
                )
        return None


@dataclass(frozen=True)
class BinReader:
    paths: list[Path]
    starts: list[int]
    reading: Reading

    def name(self, position: int) -> str:
        number = bisect_right(self.starts, position) - 1
        return f"{files.printable(self.paths[number].name)}#{position - self.starts[number]}"

    def read(self, position: int) -> tuple[Picture, bool]:
        try:
            row = self.rows(range(position, position + 1))[0]
        except OSError as error:
            raise BadPicture(f"it cannot be read ({error.strerror})") from error
        return np.ascontiguousarray(self.reading.arrange(row[self.reading.label_bytes :])), False

    def rows(self, positions: range) -> NDArray[np.uint8]:
        """Whole records, one to a row."""
        rows = np.empty((len(positions), self.reading.length), np.uint8)
        for path, start, stop in zip(self.paths, self.starts, self.starts[1:], strict=False):
            first, last = max(start, positions.start), min(stop, positions.stop)
            if first < last:
                part = rows[first - positions.start : last - positions.start]
                with path.open("rb") as file:
                    file.seek((first - start) * self.reading.length)
                    if file.readinto(part.data) != part.size:
                        raise WorkbenchError(f"{path} grew shorter while it was read. Try again when it is complete.")
        return rows

    def locate(self, positions: NDArray[np.uint32]) -> tuple[NDArray, NDArray, NDArray]:
        """For each of these records: its file's number, and the offset and length of its pixels."""
        length, label_bytes = self.reading.length, self.reading.label_bytes
        numbers = np.searchsorted(self.starts, positions, "right") - 1
        offsets = (positions - np.take(self.starts, numbers)) * length + label_bytes
        return numbers, offsets, np.broadcast_to(length - label_bytes, len(positions))

    def rows_in(self, size: int) -> int:
        return max(1, size // self.reading.length)


def _bins_in(folder: Path) -> list[Path]:
    """The .bin files in a folder, or in the one folder that an archive unpacked into."""
    with files.explained(f"read {folder}"):
        entries = sorted(
            (p for p in folder.iterdir() if not files.is_litter(p.name)), key=lambda p: files.natural(p.name)
        )
    if bins := [path for path in entries if path.suffix.lower() == ".bin" and path.is_file()]:
        return bins
    if len(inner := [path for path in entries if path.is_dir() and not path.is_symlink()]) == 1:
        return _bins_in(inner[0])
    raise WorkbenchError(f"There are no .bin files in {folder}. Give the folder that holds them, or the files.")
