"""Task: what to make of each example of a source. Its two steps run alike in threads and on Beam.

`prepare` turns examples into finished records, which wait in a spool file while the splits are
planned. `framed` then fetches them in shuffled order. So each image is read and decoded once, and
the plan knows which are corrupt or copies. A binary whose bytes are kept needs no decoding, and so
serves as its own spool.
"""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import xxhash
from numpy.typing import NDArray

from workbench._util import files
from workbench._util.progress import PATIENCE, Watcher, stage
from workbench._util.threads import chunks, ordered_map
from workbench.conversion import carried
from workbench.conversion.blocks import BLOCK, gathered
from workbench.data import annotations
from workbench.data.catalog import Skipped
from workbench.data.class_map import NO_CLASS
from workbench.data.combined import Combined
from workbench.data.copies import find_copies
from workbench.data.features import Features
from workbench.data.planner import Families
from workbench.data.schema import IMAGENET, IMAGENET_SIZE_KEYS, RAW_SIZE_KEYS, SIMPLE, Schema
from workbench.errors import CorruptImage
from workbench.formats.binary import BinCatalog
from workbench.image.fingerprint import FINGERPRINT, FREQUENCIES, Spectrum, gray_of, spectrum, spectrum_of, terms_of
from workbench.image.look_alikes import ALIKE, look_alikes
from workbench.image.preparation import Encoded, Preparation
from workbench.image.stored import StoredImage
from workbench.tfrecord import framing, proto
from workbench.tfrecord.catalog import RecordCatalog

# What is remembered of each example: 105 bytes. A length of 0 marks a corrupt one.
ROW = np.dtype(
    [
        ("position", "u4"),
        *FINGERPRINT.descr,
        ("offset", "i8"),
        ("length", "u4"),
        ("spool", "u4"),
        ("is_last", "?"),  # whether its spool can go once it is written
        ("height", "u4"),
        ("width", "u4"),
        ("channels", "u1"),
        ("lost_boxes", "u2"),
        ("is_exact", "?"),  # False if the terms are of the pixels that went into a new file
    ]
)

_ENCODING_MARGIN = 0.005  # more than encoding can change the cosine of two fingerprints


class Prepared(NamedTuple):
    rows: NDArray[np.void]
    faults: dict[int, str]  # the reason for each corrupt example


class _Record(NamedTuple):
    serialized: bytes
    digest: int  # of the stored image, or of a record that has none
    spectrum: Spectrum | float = 0
    shape: Sequence[int] = (0, 0, 0)
    lost_boxes: int = 0
    is_exact: bool = True


@dataclass(frozen=True)
class Task:
    source: Combined
    preparation: Preparation
    layout: str  # imagenet, simple, or copied for records that stay as they are
    edits: Mapping[int, Features] = field(default_factory=dict)  # to copied records, by position
    groups: Sequence[str | None] = ()  # by position, if there are any. "" stores that groups were turned off
    renamed: Mapping[str, str] = field(default_factory=dict)  # classes that were bare numbers

    @cached_property
    def kept_binary(self) -> BinCatalog | None:
        """The source, if it is a whole binary whose pixel bytes are stored as they lie."""
        (part, *others), pick = self.source.parts, self.source.picks[0]
        if self.layout != "simple" or self.preparation.changes_images or others or not isinstance(part, BinCatalog):
            return None
        return part if np.array_equal(pick, np.arange(len(part))) else None

    def chunks(self, workers: int) -> list[range]:
        count = len(self.source)
        if self.kept_binary is not None:
            return chunks(count, self.kept_binary.rows.count_in(BLOCK))
        return chunks(count, max(1, min(32, count // (8 * workers))))

    def prepare(self, positions: range) -> tuple[Prepared, bytes]:
        """What to remember of some examples, and what to spool: their framed records, end to end."""
        if self.kept_binary is not None:
            return Prepared(self._binary_rows(self.kept_binary, positions), {}), b""
        rows = np.zeros(len(positions), ROW)
        spectra = np.zeros((len(positions), FREQUENCIES, FREQUENCIES), np.float32)
        faults = {}
        frames: list[bytes] = []
        for row, position in enumerate(positions):
            try:
                record = self._copy(position) if self.layout == "copied" else self._record(position)
                if len(record.serialized) > framing.MAX_RECORD:
                    raise CorruptImage(f"it takes over {files.byte_size(framing.MAX_RECORD)}; give a size")
            except CorruptImage as error:
                faults[position] = str(error)
                continue
            frames += framing.frame_parts(record.serialized)
            length = framing.HEADER + len(record.serialized) + framing.FOOTER
            lost_boxes = min(record.lost_boxes, 65_535)
            rows[row] = (position, record.digest, 0, 0, length, 0, False, *record.shape, lost_boxes, record.is_exact)
            spectra[row] = record.spectrum
        rows["terms"] = terms_of(spectra)
        rows["offset"] = rows["length"].cumsum() - rows["length"]
        return Prepared(rows, faults), b"".join(frames)

    def families(self, rows: NDArray[np.void], progress: Watcher) -> Families:
        """Return the families of some prepared examples, judged by their images as they are stored."""
        if not rows["is_exact"].all():
            self._refine(rows, progress)
        positions = rows["position"]
        classes = self.source.class_indices[positions]
        copies = find_copies(rows, classes, lambda row: self._stored_image(rows[row]), progress)
        groups = [self.groups[position] or None for position in positions.tolist()] if self.groups else ()
        return Families.of(copies, classes, groups)

    def framed(self, spools: Path, rows: NDArray[np.void]) -> bytes:
        """The records of a block of prepared examples, end to end."""
        if self.kept_binary is None:
            return b"".join(gathered(partial(spool_name, spools), rows["spool"], rows["offset"], rows["length"]))
        binary = self.kept_binary.rows
        pixels = gathered(binary.paths.__getitem__, *binary.locate(rows["position"]))
        return self._templates.filled(self.source.class_indices[rows["position"]], pixels)

    def faults(self, prepared: Prepared) -> list[Skipped]:
        found = [Skipped(self.source.name(position), reason) for position, reason in sorted(prepared.faults.items())]
        return self.source.faults + found

    @cached_property
    def schema(self) -> Schema:
        """Of the records that it writes, as far as that is known before any image is read."""
        own = self.source.schema
        if self.layout == "imagenet" and any(carried.has_any(part.schema) for part in self.source.parts):
            return replace(IMAGENET, box_keys=own.box_keys and annotations.BOX_KEYS, mask_key=own.mask_key)
        return {"imagenet": IMAGENET, "simple": SIMPLE}.get(self.layout, own)

    def _record(self, position: int) -> _Record:
        source, schema, (part, index) = self.source, self.schema, self.source.locate(position)
        features = part.features(index) if carried.has_any(part.schema) else None
        image = part.image(index) if features is None else part.schema.image(features)
        encoded = self.preparation.encode(image)
        data, shape, *_ = encoded
        place = int(source.class_indices[position])
        label, name = (-1, "") if place == NO_CLASS else (source.classes.labels[place], source.classes.names[place])
        values: dict[str | None, bytes | str | int | list]
        values, lost = {schema.image_key: data, schema.label_key: label, schema.text_key: name}, 0
        if self.layout == "imagenet":
            values[schema.filename_key] = part.name(index)
            values.update(zip(IMAGENET_SIZE_KEYS, shape, strict=False))
        elif self.preparation.encoding == "raw":
            values.update(zip(RAW_SIZE_KEYS, shape, strict=False))
        if self.groups and self.groups[position] is not None:
            values[annotations.GROUP] = str(self.groups[position])
        if features is not None:
            # An image has a class only if all its boxes have that one, so they follow a decision on it.
            classes = self._box_classes if place == NO_CLASS else defaultdict(lambda: (place, name))
            more, lost = carried.take(part, features, image.shape, self.preparation.placement(image.shape), classes)
            values.update(more.items())
        if schema.box_keys or schema.mask_key:
            format = "png" if data.startswith(b"\x89PNG") else "jpeg"
            values |= {"image/format": format, "image/channels": shape[2], "image/source_id": str(position)}
        serialized = proto.serialize({key: value for key, value in values.items() if key})
        return _Record(serialized, xxhash.xxh3_64_intdigest(data), _spectrum(encoded), shape, lost, encoded.is_exact)

    def _copy(self, position: int) -> _Record:
        part, index = self.source.locate(position)
        assert isinstance(part, RecordCatalog)
        record = part.record(index)
        if position in self.edits:
            record = proto.changed(record, self.edits[position])
        try:
            image = part.image(index)
            return _Record(record, image.digest, spectrum_of(image))
        except CorruptImage:  # it is copied all the same
            return _Record(record, xxhash.xxh3_64_intdigest(record))

    def _refine(self, rows: NDArray[np.void], progress: Watcher) -> None:
        """Give the very terms that the audit will find to those new files for which they may matter."""
        similar = np.unique(look_alikes(rows["terms"], progress, ALIKE - _ENCODING_MARGIN))
        rough = similar[~rows["is_exact"][similar]].tolist()
        with (
            stage(progress, "Encoding similar images", len(rough), delay=PATIENCE) as advance,
            ordered_map(lambda row: spectrum_of(self._stored_image(rows[row])), rough) as spectra,
        ):
            for row, exact in zip(rough, spectra, strict=True):
                rows["terms"][row] = terms_of(exact)
                advance()

    def _stored_image(self, row: np.void) -> StoredImage:
        image = self.source.image(int(row["position"]))
        if image.digest == row["digest"]:  # it is stored as it is
            return image
        data, shape, *_ = self.preparation.encode(image)
        return StoredImage(np.frombuffer(data, np.uint8).reshape(shape) if self.preparation.encoding == "raw" else data)

    @cached_property
    def _box_classes(self) -> dict[str, tuple[int, str]]:
        own = {name: (place, name) for place, name in enumerate(self.source.classes.names)}
        return own | {old: own[new] for old, new in self.renamed.items() if new in own}

    def _binary_rows(self, binary: BinCatalog, positions: range) -> NDArray[np.void]:
        reading = binary.rows.reading
        pixels = np.ascontiguousarray(reading.arrange(binary.rows.read(positions)[:, reading.label_bytes :]))
        rows = np.zeros(len(positions), ROW)
        rows["position"] = np.arange(positions.start, positions.stop)
        rows["digest"] = np.fromiter(map(xxhash.xxh3_64_intdigest, pixels), np.uint64, len(rows))
        rows["terms"] = terms_of(spectrum(gray_of(pixels), reading.shape))
        rows["is_exact"] = True
        rows["length"] = self._templates.lengths[self.source.class_indices[positions.start : positions.stop]]
        rows["height"], rows["width"], rows["channels"] = reading.shape
        return rows

    @cached_property
    def _templates(self) -> framing.Templates:
        """One for each class, whose records differ only in a binary's pixels."""
        assert self.kept_binary is not None
        size = math.prod(self.kept_binary.rows.reading.shape)
        around = [proto.around({"label": label}, "image", size) for label in self.source.classes.labels]
        return framing.Templates(around, size)


def _spectrum(encoded: Encoded) -> Spectrum:
    gray = encoded.pixels if encoded.pixels.ndim == 2 else gray_of(encoded.pixels)
    return spectrum(gray, encoded.shape)


def spool_name(folder: Path, number: int) -> Path:
    return folder / f"spool-{number}"
