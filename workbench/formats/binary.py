"""CIFAR-style binaries: records of a few label bytes and a fixed number of pixel bytes."""

import math
from bisect import bisect_right
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray

from workbench._util import capacity, files
from workbench._util.threads import chunks, map_all
from workbench.data.catalog import Catalog
from workbench.data.class_names import names_beside, numbered
from workbench.data.classes import ClassMap
from workbench.data.dataset import ListedDataset
from workbench.data.features import Features
from workbench.data.origin import Call
from workbench.data.schema import Schema
from workbench.data.splits import UNSPLIT, split_names, split_number, without_split
from workbench.errors import WorkbenchError, check_choice, check_flags, check_number
from workbench.formats.image_files import as_argument
from workbench.formats.tree import check_unchanged, has_suffix
from workbench.image import raw
from workbench.image.raw import Reading
from workbench.tfrecord.manifest import checksum

MAX_GUESSED_RECORD = 1024 * 1024 * 3 + 2  # bytes
_USUAL_SIDES = (28, 32, 48, 64, 96, 128, 224, 227, 256)  # tried even if some bytes are left over
_SAMPLE_BYTES = 500_000
_ADVICE = "Give {shape=(height, width, channels)} and {label_bytes=}."


class CifarBin(ListedDataset):
    """A dataset in binaries such as those of CIFAR-10 and CIFAR-100. Whatever is left as None is guessed.

    Args:
        path: A .bin file, a list of them, or a folder of them.
        shape: (height, width, channels) of each image, with 1 or 3 channels. CIFAR has (32, 32, 3).
        label_bytes: How many bytes come before each image's pixels, from 0 to 2. With 0, each file is a class.
        label_index: Which of the label bytes is the class. In CIFAR-100, 0 is the coarse label and -1 the fine one.
        channels_first: True if each color has a plane of its own, as in CIFAR. False if a pixel's colors are together.

    Example:
        >>> np.zeros((5, 1 + 32 * 32 * 3), np.uint8).tofile("data.bin")
        >>> len(wb.CifarBin("data.bin", shape=(32, 32, 3), label_bytes=1, channels_first=True))
        5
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
        paths = files.existing_paths(path)
        self._paths = [file for file_or_folder in paths for file in _bin_files(file_or_folder)]
        if shape is not None:
            shape = raw.check_shape(shape)
            check_choice("The number of channels in shape", shape[2], (1, 3))
        if label_bytes is not None:
            check_number("label_bytes", label_bytes, 0, 2, whole=True)
        if channels_first is not None:
            check_flags(channels_first=channels_first)
        check_number("label_index", label_index, -2, 1, whole=True)
        self._shape = shape
        self._label_bytes = label_bytes
        self._label_index = label_index
        self._channels_first = channels_first
        options = {"shape": shape, "label_bytes": label_bytes, "channels_first": channels_first}
        if label_index != -1:
            options["label_index"] = label_index
        self._call = Call("CifarBin", as_argument(paths), options)

    @property
    def shape(self) -> raw.Shape:
        """The (height, width, channels) of each image, as given or guessed.

        Example:
            >>> np.zeros((5, 1 + 28 * 28), np.uint8).tofile("data.bin")
            >>> wb.CifarBin("data.bin", shape=(28, 28, 1)).shape
            (28, 28, 1)
        """
        return self._readings[0].shape

    @property
    def label_bytes(self) -> int:
        """How many bytes come before each image's pixels, as given or guessed.

        Example:
            >>> np.zeros((5, 1 + 28 * 28), np.uint8).tofile("data.bin")
            >>> wb.CifarBin("data.bin", shape=(28, 28, 1)).label_bytes
            1
        """
        return self._readings[0].label_bytes

    @property
    def channels_first(self) -> bool:
        """Whether each color has a plane of its own, as given or guessed.

        Example:
            >>> np.zeros((5, 1 + 32 * 32 * 3), np.uint8).tofile("data.bin")
            >>> wb.CifarBin("data.bin", shape=(32, 32, 3)).channels_first
            True
        """
        return self._readings[0].channels_first

    @property
    def guesses(self) -> list[str]:
        """How the files are read, and the next best readings, in words. Empty if nothing had to be guessed.

        Example:
            >>> np.zeros((5, 1 + 32 * 32 * 3), np.uint8).tofile("data.bin")
            >>> wb.CifarBin("data.bin", shape=(32, 32, 3)).guesses
            ['The files are read as ...']
        """
        best, *others = self._readings
        if self._shape and not others:
            return []
        runners_up = f" Next best: {'; '.join(map(str, others[:3]))}." if others else ""
        return [f"The files are read as {best}.{runners_up}"]

    def _list(self) -> "BinCatalog":
        reading = self._readings[0]
        rows = BinRows(self._paths, self._stamps(), reading)
        # With the wrong channels_first, color images are mistaken for gray ones of another size.
        is_order_in_doubt = self._channels_first is not None and self._shape is None
        for path, (size, _) in zip(self._paths, rows.stamps, strict=True):
            count, rest = divmod(size, reading.length)
            if rest:
                raise WorkbenchError(
                    f"{path} is {size:,} bytes: {count:,} records of {reading.length:,} and {rest:,} left over. Is "
                    f"the file cut short, or is its layout not {reading}?",
                    advice=_ADVICE + (" Or check {channels_first=}." if is_order_in_doubt else ""),
                )

        first = self._paths[0]
        capacity.check_examples(rows.count, f"{first}, read as {reading}")
        counts = np.diff(rows.starts)
        stems = [files.printable(path.stem) for path in self._paths]
        by_stem = split_names(stems)
        splits = [split_number(by_stem[stem] or "train") for stem in stems]  # CIFAR-10 has data_batch_1.bin
        # With no label bytes, the names are classes. Then they give splits too only if every name has one.
        if len(set(splits)) > 1 and (reading.label_bytes or all(by_stem.values())):
            stems = list(map(without_split, stems))
        else:
            splits = [UNSPLIT] * len(stems)
        if reading.label_bytes:
            labels = self._labels(rows)
            class_names = self._class_names(reading, int(labels.max()))
        else:
            class_names = sorted(set(stems), key=files.natural)
            labels = np.repeat(list(map(class_names.index, stems)), counts)
        catalog = BinCatalog(first.parent if len(stems) > 1 else first, self._call, rows, ClassMap.of(class_names))
        catalog.class_indices = labels.astype(np.int32)
        catalog.splits = np.repeat(splits, counts).astype(np.int8)
        catalog.note("guess", *self.guesses)
        return catalog

    def _stamps(self) -> list[files.Stamp]:
        return [files.stamp(files.existing_path(path)) for path in self._paths]

    def _labels(self, rows: "BinRows") -> NDArray[np.uint8]:
        label_bytes = rows.reading.label_bytes
        check_number(
            f"With {label_bytes} label byte, label_index", self._label_index, -label_bytes, label_bytes - 1, whole=True
        )
        blocks = chunks(rows.count, rows.count_in(4 << 20))
        return np.concatenate(
            map_all(lambda block: rows.read(block)[:, self._label_index % label_bytes].copy(), blocks)
        )

    def _class_names(self, reading: Reading, highest: int) -> list[str]:
        """Name every label up to the highest, so that labels keep their numbers."""
        is_fine = self._label_index in (-1, reading.label_bytes - 1)
        unwanted = "coarse" if is_fine else "fine"  # CIFAR-100 has a file of names for each
        for file_name, names in names_beside(self._paths[0].parent, "", []):
            by_label = numbered(names, ()) or {}
            if unwanted not in file_name.lower() and highest <= max(by_label, default=-1) < 256:
                filled = {label: by_label.get(label, str(label)) for label in range(max(by_label) + 1)}
                return list(ClassMap.by_label(filled, has_names=True).names)
        return list(map(str, range(highest + 1)))

    @cached_property
    def _readings(self) -> list[Reading]:
        """The readings that suit what the user said, likeliest first."""
        stamps = self._stamps()
        size_gcd = math.gcd(*(size for size, _ in stamps))  # the length of a record must divide this
        if not size_gcd:
            raise WorkbenchError(f"{self._paths[0]} is empty. Copy or download it again.")
        readings = [
            Reading(shape, order, label_bytes)
            for shape, label_bytes in dict.fromkeys(self._record_layouts(size_gcd))
            for order in raw.orders_of(shape, self._channels_first)
        ]
        if len(readings) == 1:
            return readings
        cut_short = {reading for reading in readings if size_gcd % reading.length}
        likeness = {}
        for reading in readings:
            rows = BinRows(self._paths, stamps, reading)
            if rows.count >= (4 if reading in cut_short else 1):
                # All readings are judged on the same bytes, or a smooth image would favor the reading that includes it.
                sample = rows.read(range(min(rows.count, max(2, rows.count_in(_SAMPLE_BYTES)))))
                likeness[reading] = raw.likeness(reading, sample[:, reading.label_bytes :])
        ranked = raw.rank(likeness, cut_short)
        if ranked:
            return ranked[:1] + [reading for reading in ranked[1:] if reading not in cut_short]
        if self._shape:
            return sorted(readings, key=lambda reading: not reading.channels_first)  # as in CIFAR
        smoothest = sorted(likeness, key=lambda reading: likeness[reading].roughness)[:5]
        raise WorkbenchError(
            f"{self._paths[0]} does not look like images in any of {len(likeness)} readings, such as: "
            f"{'; '.join(map(str, smoothest)) or 'none'}. Is it compressed, or does it have a header?",
            advice=_ADVICE,
        )

    def _record_layouts(self, size_gcd: int) -> list[tuple[Any, int]]:
        """List the pairs of a shape and a number of label bytes that are worth trying."""
        label_options = (1, 2, 0) if self._label_bytes is None else (self._label_bytes,)
        if self._shape:
            fitting = [
                label_bytes for label_bytes in label_options if size_gcd % (label_bytes + math.prod(self._shape)) == 0
            ]
            return [(self._shape, label_bytes) for label_bytes in fitting or label_options[:1]]
        lengths = [length for length in raw.divisors(size_gcd) if 64 <= length <= MAX_GUESSED_RECORD]
        layouts = [
            (shape, label_bytes)
            for length in lengths
            for label_bytes in label_options
            for shape in raw.shapes_of(length - label_bytes)
        ]
        # A file that is cut short should be reported as such, and not be read in some other shape.
        usual = {(side, side, channels) for side in _USUAL_SIDES for channels in (3, 1)} - dict(layouts).keys()
        return layouts + [
            (shape, label_bytes) for shape in sorted(usual) for label_bytes in label_options if label_bytes
        ]


class BinRows:
    """The records of some files, numbered through all of them."""

    def __init__(self, paths: list[Path], stamps: list[files.Stamp], reading: Reading) -> None:
        self.paths = [path.absolute() for path in paths]
        self.stamps = stamps
        self.reading = reading
        self.starts = [0, *accumulate(size // reading.length for size, _ in stamps)]
        self.count = self.starts[-1]

    def read(self, positions: range) -> NDArray[np.uint8]:
        """Read complete records, one to a row."""
        rows = np.empty((len(positions), self.reading.length), np.uint8)
        for path, stamp, start, stop in zip(self.paths, self.stamps, self.starts, self.starts[1:], strict=False):
            first = max(start, positions.start)
            end = min(stop, positions.stop)
            if first < end:
                part = rows[first - positions.start : end - positions.start]
                with files.unchanged(path, stamp) as file:
                    file.seek((first - start) * self.reading.length)
                    if file.readinto(part.data.cast("B")) != part.size:  # type: ignore[attr-defined]
                        raise WorkbenchError(f"{path} grew shorter while it was read. Try again when it is complete.")
        return rows

    def locate(self, positions: NDArray[np.uint32]) -> tuple[NDArray, NDArray, NDArray]:
        """Return each record's file number, and the offset and length of its pixels."""
        reading = self.reading
        numbers = np.searchsorted(self.starts, positions, "right") - 1
        offsets = (positions - np.take(self.starts, numbers)) * reading.length + reading.label_bytes
        return numbers, offsets, np.broadcast_to(math.prod(reading.shape), len(positions))

    def check_unchanged(self) -> None:
        check_unchanged(dict(zip(self.paths, self.stamps, strict=True)))

    def count_in(self, size: int) -> int:
        """Return how many records fit in `size` bytes, and at least 1."""
        return max(1, size // self.reading.length)


class BinCatalog(Catalog):
    format = "CIFAR-style binaries"

    def __init__(self, path: Path, call: Call, rows: BinRows, classes: ClassMap) -> None:
        shape = rows.reading.shape
        schema = Schema(
            "image",
            "uint8",
            shape=shape,
            channels_first=rows.reading.channels_first,
            channels=shape[2],
            label_key="label",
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


def _bin_files(path: Path) -> list[Path]:
    """Return the file itself, or the .bin files in a folder or in the one folder that an archive unpacked into."""
    if not files.is_folder(path):
        return [path]
    children = files.children(path)
    bin_files = [child for child in children if has_suffix(child.name, ".bin") and files.is_file(child)]
    if bin_files:
        return bin_files
    folders = [child for child in children if files.is_folder(child) and not child.is_symlink()]
    if len(folders) == 1:
        return _bin_files(folders[0])
    raise WorkbenchError(f"There are no .bin files in {path}. Give the folder that holds them, or the files.")
