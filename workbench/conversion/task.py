"""Task: how each example of a catalog becomes a record. Its two steps run alike in threads and on Beam.

`prepare` turns examples into finished records, which wait in a spool file while the splits are planned. `framed` then
fetches them in shuffled order. So each image is read and decoded once, and the plan knows which are corrupt or copies.
"""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import cv2
import numpy as np
import xxhash
from numpy.typing import NDArray

from workbench._util import files
from workbench._util.progress import Watcher
from workbench._util.threads import map_all
from workbench.data.catalog import Skipped
from workbench.data.classes import NO_CLASS, normalized
from workbench.data.combined import Combined
from workbench.data.copies import find_copies, with_stretched_copies
from workbench.data.features import Features
from workbench.data.planner import Families
from workbench.data.schema import (
    BOX_KEYS,
    BOX_LABELS,
    BOX_NAMES,
    GROUP,
    IMAGE_CHANNELS,
    IMAGE_FORMAT,
    IMAGENET,
    IMAGENET_SIZE_KEYS,
    MASK,
    MASK_FORMAT,
    OBJECT,
    RAW_SIZE_KEYS,
    SIMPLE,
    SOURCE_ID,
    Schema,
    box_features,
    corners_of,
)
from workbench.errors import CorruptImage, WorkbenchError, listed
from workbench.formats.binary import BinCatalog, BinRows
from workbench.image import masks, warp
from workbench.image.fingerprint import (
    ALIKE,
    FINGERPRINT,
    FREQUENCIES,
    TERMS,
    Spectrum,
    gray_of,
    look_alikes,
    spectrum,
    spectrum_of,
    terms_of,
)
from workbench.image.pixels import Pixels, Shape
from workbench.image.preparation import Encoded, Preparation
from workbench.image.stored import StoredImage
from workbench.tfrecord import framing, proto
from workbench.tfrecord.catalog import RecordCatalog

BLOCK = 2 << 20  # bytes that are handled at a time

# What is remembered of each example: 169 bytes. A length of 0 marks a corrupt one.
ROW = np.dtype(
    [
        ("position", "u4"),
        *FINGERPRINT.descr,
        ("offset", "i8"),
        ("length", "u4"),
        ("spool", "u4"),
        ("is_last", "?"),  # it is the last record of its spool, which can be deleted after it
        ("height", "u4"),
        ("width", "u4"),
        ("channels", "u1"),
        ("lost_boxes", "u2"),
        ("is_exact", "?"),  # False if the fingerprint was taken before encoding, and so is approximate
        ("original_terms", "i1", TERMS),  # from before a crop or padding, or else zeros, and then `terms` serve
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
    lost_boxes: int = 0  # how many a crop has cut off
    is_exact: bool = True
    original_spectrum: Spectrum | float = 0  # from before a crop or padding


@dataclass(frozen=True)
class Task:
    catalog: Combined
    preparation: Preparation
    layout: str  # imagenet, simple, or copied for records that stay as they are
    groups: Sequence[str | None] = ()  # by position, if there are any. "" stores that groups were turned off
    renamed: Mapping[str, str] = field(default_factory=dict)  # the new names of classes that were bare numbers
    relabelled: frozenset[int] = frozenset()  # the positions of copied records that get a new class
    earlier: Sequence[Sequence[Preparation]] = ()  # for each of the catalog's parts, what comes before `preparation`

    needs_spool: ClassVar[bool] = True

    def chunk_size(self, workers: int) -> int:
        """Return how many examples a thread prepares at a time."""
        return max(1, min(32, len(self.catalog) // (8 * workers)))

    def prepare(self, positions: range) -> tuple[Prepared, bytes]:
        """Return what to remember of some examples, and what to spool: their framed records, end to end."""
        rows = np.zeros(len(positions), ROW)
        # A view, so that assigning to it fills in the rows.
        columns = rows[["position", "digest", "length", "height", "width", "channels", "lost_boxes", "is_exact"]]
        spectra = np.zeros((len(positions), FREQUENCIES, FREQUENCIES), np.float32)
        original_spectra = np.zeros_like(spectra)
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
            columns[row] = (position, record.digest, length, *record.shape, lost_boxes, record.is_exact)
            spectra[row] = record.spectrum
            original_spectra[row] = record.original_spectrum
        rows["terms"] = terms_of(spectra)
        rows["original_terms"] = terms_of(original_spectra)
        rows["offset"] = rows["length"].cumsum() - rows["length"]
        return Prepared(rows, faults), b"".join(frames)

    def framed(self, spools: Path, rows: NDArray[np.void]) -> bytes:
        """Fetch the records of some prepared examples, end to end."""
        columns = [rows[name].tolist() for name in ("spool", "offset", "length")]
        return b"".join(files.read_ranges(partial(spool_name, spools), *columns))

    def families(self, rows: NDArray[np.void], progress: Watcher) -> Families:
        """Return the families of some prepared examples, judged by their images as stored and as they came."""
        if not rows["is_exact"].all():
            self._refine(rows, progress)
        positions = rows["position"]
        classes = self.catalog.class_indices[positions]

        def original_at(row: int) -> StoredImage:
            position = int(positions[row])
            return self._preparations(position)[0].with_range(self.catalog.image(position))

        copies = find_copies(rows, classes, lambda row: self._stored_image(rows[row]), progress, original_at)
        if rows["original_terms"].any():  # a photo and its stretched copy look different once they are cropped
            copies = with_stretched_copies(copies, _original_prints(rows), classes, original_at, progress)
        groups = [self.groups[position] or None for position in positions.tolist()] if self.groups else ()
        return Families.of(copies, classes, groups)

    def faults(self, prepared: Prepared) -> list[Skipped]:
        known = set(self.catalog.faults)
        corrupt = [Skipped(self.catalog.name(position), reason) for position, reason in sorted(prepared.faults.items())]
        return [*self.catalog.faults, *(fault for fault in corrupt if fault not in known)]

    def written_schema(self, prepared: Prepared) -> Schema:
        """Return the schema of the records, with what preparing them has shown of the images."""
        if self.layout == "copied":
            return self.catalog.schema
        rows = prepared.rows[prepared.rows["length"] > 0]
        schema = replace(self._schema, channels=int(rows["channels"].max()))
        if self.preparation.encoding != "raw":
            return schema
        shapes = rows[["height", "width", "channels"]]
        shape = shapes[0].item() if (shapes == shapes[0]).all() else None
        return replace(schema, dtype="uint8", shape=shape, size_keys=RAW_SIZE_KEYS)

    def further_features(self) -> dict[str, type]:
        """Return the type of each feature that is optional, or whose number of values varies."""
        types: dict[str, type] = {GROUP: bytes} if self.groups else {}
        if self._schema.mask_key:
            types |= {MASK: bytes, MASK_FORMAT: bytes}
        for part in self.catalog.parts:
            if not _carries_features(part.schema):
                continue
            columns = set(part.schema.carried or ())
            for index in range(len(part)):
                with suppress(CorruptImage):
                    # Boxes come only from `features`, which is slow because it reads the image.
                    needs_boxes = not types.keys() >= set(part.schema.box_keys)
                    features = part.features(index) if needs_boxes else part.details(index)
                    for key, values in features.items():
                        if key in columns or key.startswith(OBJECT):
                            types[key] = proto.type_of(key, values)
                    if columns <= types.keys():
                        break
        return types

    @cached_property
    def _schema(self) -> Schema:
        if self.layout == "simple":
            return SIMPLE
        if not any(_carries_features(part.schema) for part in self.catalog.parts):
            return IMAGENET
        schema = self.catalog.schema
        return replace(IMAGENET, box_keys=schema.box_keys and BOX_KEYS, mask_key=schema.mask_key)

    def _record(self, position: int) -> _Record:
        """Make an example's record in one of our layouts."""
        schema = self._schema
        part, index = self.catalog.locate(position)
        features = part.features(index) if _carries_features(part.schema) else None
        image = part.image(index) if features is None else part.schema.image(features)
        encoded = self._encoded(position, image)
        data, shape, *_ = encoded
        label = int(self.catalog.class_indices[position])
        values: dict[str | None, Any] = {schema.image_key: data, schema.label_key: -1, schema.text_key: ""}
        if label != NO_CLASS:
            values[schema.label_key] = self.catalog.classes.labels[label]
            values[schema.text_key] = self.catalog.classes.names[label]
        if self.layout == "imagenet":
            values[schema.filename_key] = part.name(index)
            values.update(zip(IMAGENET_SIZE_KEYS, shape, strict=False))
        elif self.preparation.encoding == "raw":
            values.update(zip(RAW_SIZE_KEYS, shape, strict=False))
        if self.groups and self.groups[position] is not None:
            values[GROUP] = str(self.groups[position])
        lost_boxes = 0
        if features is not None:
            carried = self._carried(position, features, image.shape)
            values.update(carried.items())
            lost_boxes = len(features.get(BOX_NAMES, ())) - len(carried.get(BOX_NAMES, ()))
        if schema.box_keys or schema.mask_key:
            format = "png" if data.startswith(b"\x89PNG") else "jpeg"
            values = {SOURCE_ID: str(position), **values, IMAGE_FORMAT: format, IMAGE_CHANNELS: shape[2]}
        if schema.box_keys:  # an image with no boxes has the same features, as empty lists
            values = {**{key: [] for key in (*BOX_KEYS, BOX_NAMES, BOX_LABELS)}, **values}
        serialized = proto.serialize({key: value for key, value in values.items() if key})
        digest = xxhash.xxh3_64_intdigest(data)
        stored_spectrum = _spectrum(encoded.pixels, shape)
        original = encoded.original
        original_spectrum = _spectrum(original.decode(), original.shape) if original else 0
        return _Record(serialized, digest, stored_spectrum, shape, lost_boxes, encoded.is_exact, original_spectrum)

    def _preparations(self, position: int) -> list[Preparation]:
        earlier = self.earlier[self.catalog.part_number(position)] if self.earlier else ()
        return [*earlier, self.preparation]

    def _encoded(self, position: int, image: StoredImage) -> Encoded:
        *earlier, last = self._preparations(position)
        original = None
        for preparation in earlier:
            if preparation.size is None:
                image = preparation.apply(image)
            else:
                sized = preparation.encode(image)
                original = original or sized.original
                image = preparation.read_back(sized)
        encoded = last.encode(image)
        return encoded._replace(original=original) if original else encoded

    def _carried(self, position: int, features: Features, shape: Shape) -> Features:
        """Return a table's kept columns, and the boxes and mask moved to match the prepared image."""
        part = self.catalog.locate(position)[0]
        class_index = int(self.catalog.class_indices[position])
        corners = corners_of(features)
        placements: list[warp.Placement] = []
        for preparation in self._preparations(position):
            size = placements[-1].size if placements else shape
            placements.append(preparation.placement(size))
            corners = warp.moved_boxes(corners, size, placements[-1])
        carried = {key: features[key] for key in part.schema.carried or () if key in features}
        if BOX_NAMES in features:
            visible = np.flatnonzero((corners[:, 2:] - corners[:, :2] > 1e-6).all(axis=1)).tolist()
            for key in features:
                if key.startswith(OBJECT):
                    carried[key] = [features[key][box] for box in visible]
            # If an image has a class, all its boxes have that class. So relabelling the image relabels the boxes.
            indices = [class_index] * len(visible)
            if class_index == NO_CLASS:
                indices = [self._box_class(name) for name in carried[BOX_NAMES]]
            names = [self.catalog.classes.names[index] for index in indices]
            carried |= box_features(corners[visible], names)
            carried[BOX_LABELS] = [index + 1 for index in indices]  # 0 is the background
        mask = part.schema.mask(features)
        if mask is not None:
            if part.is_surely_black_and_white:
                mask = np.minimum(mask, 1)  # so that 255 is free for padding
            carried[MASK] = [masks.encode(warp.moved_mask(mask, shape, placements))]
            carried[MASK_FORMAT] = [b"png"]
        return carried

    def _box_class(self, name: bytes) -> int:
        try:
            return self._class_indices[normalized(name.decode())]
        except KeyError as error:
            raise WorkbenchError(
                f"The class names lack {error}, which some boxes have.", advice="Add it to {class_names=}."
            ) from None

    @cached_property
    def _class_indices(self) -> dict[str, int]:
        """Each class's index, by its new name and by its old one."""
        indices = {name: index for index, name in enumerate(self.catalog.classes.names)}
        return indices | {old: indices[new] for old, new in self.renamed.items() if new in indices}

    def _copy(self, position: int) -> _Record:
        """Copy a record as it is, except for a new class or group."""
        part, index = self.catalog.locate(position)
        assert isinstance(part, RecordCatalog)
        record = part.record(index)
        edits = _label_features(self.catalog, position) if position in self.relabelled else {}
        if self.groups and part.group_column is not None:  # the user's choice is not among the records' features
            edits[GROUP] = [(self.groups[position] or "").encode()]
        if edits:
            record = proto.changed(record, edits)
        try:
            image = part.image(index)
            return _Record(record, image.digest, spectrum_of(image))
        except CorruptImage:  # it is copied anyway
            return _Record(record, xxhash.xxh3_64_intdigest(record))

    def _refine(self, rows: NDArray[np.void], progress: Watcher) -> None:
        """Recompute the fingerprints of similar images from their new files, so that they equal the audit's."""
        similar = np.unique(look_alikes(rows["terms"], progress, ALIKE - _ENCODING_MARGIN)[:, :2])
        approximate = similar[~rows["is_exact"][similar]].tolist()

        def refine(row: int) -> None:
            rows["terms"][row] = terms_of(spectrum_of(self._stored_image(rows[row])))

        map_all(refine, approximate, progress, "Encoding similar images")

    def _stored_image(self, row: np.void) -> StoredImage:
        image = self.catalog.image(int(row["position"]))
        if image.digest == row["digest"]:  # it is stored as it is
            return image
        return self.preparation.read_back(self._encoded(int(row["position"]), image))


class BinaryTask(Task):
    """Stores the pixel bytes of CIFAR-style binaries unchanged, a block of records at a time.

    They need no decoding, so the binaries serve as the spool. A real spool would take 1.5 times as long.
    """

    needs_spool = False

    def chunk_size(self, workers: int) -> int:
        return self._binary.count_in(BLOCK)

    def prepare(self, positions: range) -> tuple[Prepared, bytes]:
        reading = self._binary.reading
        values = self._binary.read(positions)[:, reading.label_bytes :]
        if reading.channels_first:  # OpenCV interleaves planes over ten times as fast as NumPy
            values = cv2.merge(np.split(values, reading.shape[2], axis=1))  # type: ignore[assignment]
        pixels = np.ascontiguousarray(values).reshape(-1, *reading.shape)
        rows = np.zeros(len(positions), ROW)
        rows["position"] = np.arange(positions.start, positions.stop)
        rows["digest"] = np.fromiter(map(xxhash.xxh3_64_intdigest, pixels), np.uint64)  # type: ignore[arg-type]
        rows["terms"] = terms_of(spectrum(gray_of(pixels), reading.shape))
        rows["is_exact"] = True
        rows["length"] = self._templates.lengths[self.catalog.class_indices[rows["position"]]]
        rows["height"], rows["width"], rows["channels"] = reading.shape
        return Prepared(rows, {}), b""

    def framed(self, spools: Path, rows: NDArray[np.void]) -> bytes:
        columns = [column.tolist() for column in self._binary.locate(rows["position"])]
        pixels = files.read_ranges(self._binary.paths.__getitem__, *columns)
        self._binary.check_unchanged()  # the labels were read earlier
        return self._templates.filled(self.catalog.class_indices[rows["position"]], pixels)

    def written_schema(self, prepared: Prepared) -> Schema:
        return self.catalog.parts[0].schema

    @property
    def _binary(self) -> BinRows:
        return self.catalog.parts[0].rows  # type: ignore[attr-defined]

    @cached_property
    def _templates(self) -> framing.Templates:
        """One for each class, whose records differ only in their pixels."""
        size = math.prod(self._binary.reading.shape)
        around = [proto.around({"label": label}, "image", size) for label in self.catalog.classes.labels]
        return framing.Templates(around, size)


def task_for(catalog: Combined, preparation: Preparation, layout: str, **details: Any) -> Task:
    """Return the task that writes a catalog in one of our layouts."""
    first, *others = catalog.parts
    if layout != "simple":
        return Task(catalog, preparation, layout, **details)
    schemas = [part.schema for part in catalog.parts]
    if any(schema.carried is not None and (schema.box_keys or schema.mask_key) for schema in schemas):
        raise WorkbenchError("The simple layout cannot store boxes or masks.", advice='Use {layout="imagenet"}.')
    is_binary = isinstance(first, BinCatalog) and not others and np.array_equal(catalog.picks[0], np.arange(len(first)))
    task_class = BinaryTask if is_binary and not preparation.changes_images else Task
    return task_class(catalog, preparation, layout, **details)


def spool_name(folder: Path, number: int) -> Path:
    return folder / f"spool-{number}"


def _carries_features(schema: Schema) -> bool:
    """Tell whether examples have boxes, a mask or a table's columns, which go into their records."""
    return schema.carried is not None and bool(schema.carried or schema.box_keys or schema.mask_key)


def _spectrum(pixels: Pixels, shape: Shape) -> Spectrum:
    gray = pixels if pixels.ndim == 2 else gray_of(pixels)
    return spectrum(gray, shape)


def _original_prints(rows: NDArray[np.void]) -> NDArray[np.void]:
    """Return the fingerprints from before any crop or padding. Merely resizing an image keeps its fingerprint."""
    prints = rows[["digest", "terms"]].astype(FINGERPRINT)
    is_changed = rows["original_terms"].any(axis=1)
    prints["terms"][is_changed] = rows["original_terms"][is_changed]
    return prints


def _label_features(catalog: Combined, position: int) -> Features:
    """Return the features that give a copied record its new class, in the form that the other records have."""
    part, index = catalog.locate(position)
    schema = catalog.schema
    key = str(schema.label_key)
    class_index = int(catalog.class_indices[position])
    label = catalog.classes.labels[class_index]
    name = catalog.classes.names[class_index]
    stored = part.features(index)
    # Any stored label shows the form that the new one must have.
    model_label = schema.label_values(stored) if schema.label_dtype else stored.get(key)
    if not model_label:
        labelled = np.flatnonzero(part.class_indices != NO_CLASS)
        model_label = part.features(int(labelled[0]))[key] if len(labelled) else [0]
    has_boxes = any(stored.get(box_key) for box_key in schema.box_keys)
    count = len(stored.get(key) or [0]) if has_boxes else 1  # all its boxes take the new class
    values: list[Any] = [label] * count
    if schema.is_one_hot:
        if not isinstance(label, int) or label >= len(model_label):
            raise WorkbenchError(
                f"The labels in {part.path} are rows of {len(model_label)}, which have no room for the new class "
                f"{name!r}. Relabel to one of {listed(part.classes.names)}."
            )
        values = [column == label for column in range(len(model_label))]
    kind = type(model_label[0])
    try:
        features = {key: [str(value).encode() if kind is bytes else kind(value) for value in values]}
    except ValueError:
        raise WorkbenchError(
            f"The labels in {part.path} are floats, so {name!r} cannot be a label. Relabel to a number."
        ) from None
    if schema.label_dtype:
        features[key] = [np.array(values, schema.label_dtype).tobytes()]
    if has_boxes and schema.carried is not None:  # our own layout, which has one name for the image
        box_count = len(stored[BOX_NAMES])
        features[str(schema.text_key)] = [name.encode()]
        features[BOX_NAMES] = [name.encode()] * box_count
        features[BOX_LABELS] = [class_index + 1] * box_count
    elif schema.text_key:
        features[schema.text_key] = [name.encode()] * count
    return features
