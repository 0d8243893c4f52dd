"""Combined: examples of several sources as one, with their classes matched by name."""

import copy
from bisect import bisect_right
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import accumulate
from typing import Self

import numpy as np
import xxhash
from msgspec import UNSET

from workbench.data import depth
from workbench.data.catalog import Catalog
from workbench.data.class_map import ClassMap, normalized
from workbench.data.dataset import Dataset
from workbench.data.features import Features
from workbench.data.group_finding import subject_names
from workbench.data.origin import Call
from workbench.data.schema import Schema
from workbench.data.splits import UNSPLIT, split_names, split_number
from workbench.errors import WorkbenchError, listed
from workbench.image import deep, transparency
from workbench.image.preparation import background_in, range_in, reading_in, sizings, with_reading
from workbench.image.stored import StoredImage

_SCALES_APART = 100  # times. 12 bits beside 16 may be one scale, but not 0 to 1 beside 0 to 255


class Combined(Catalog):
    """The first dataset's classes keep their places. `schema` is the first one's, but for what the others deny."""

    def __init__(self, datasets: Sequence[Dataset]) -> None:
        self._datasets = datasets
        self.parts = [data._catalog for data in datasets]
        self.picks = [data.indices for data in datasets]
        self._starts = [0, *accumulate(map(len, self.picks))]
        first = self.parts[0]
        super().__init__(
            first.path,
            Call("open_dataset", [data._origin for data in datasets], {}),
            replace(
                first.schema,
                is_converted=all(part.schema.is_converted for part in self.parts),
                box_keys=next(filter(None, (part.schema.box_keys for part in self.parts)), ()),
                mask_key=next(filter(None, (part.schema.mask_key for part in self.parts)), None),
            ),
            ClassMap.of(list(dict.fromkeys(normalized(name) for part in self.parts for name in part.classes.names))),
        )
        self.class_indices = np.concatenate(
            [self.classes.places_of(part.classes)[part.class_indices[pick]] for part, pick in self._pairs()]
        )
        self.splits = np.concatenate([part.splits[pick] for part, pick in self._pairs()])
        self.format = " and ".join(dict.fromkeys(part.format for part in self.parts))
        self.is_train_guessed = any(part.is_train_guessed for part in self.parts)
        self.group_choices = list(dict.fromkeys(choice for part in self.parts for choice in part.group_choices))
        # Folders such as `patient_001` and `patient_002` may each be given as a dataset of their own.
        self._subjects = subject_names(part.path.name for part in self.parts if part.group_column is None)
        for data, part in zip(datasets, self.parts, strict=True):
            self.guesses += part.guesses
            self.notes += part.notes
            self.doubts += part.doubts
            self.faults += data._faults
            self.skipped += part.skipped
            self.ignored += part.ignored
        if len(self.parts) > 1:
            self._read_alike()

    def check_sizes(self) -> None:
        """Refuse parts that were sized in different ways, since a new image could be prepared like only one of them."""
        ways = [tuple(sizings(part.schema.history)) for part in self.parts]
        if len(set(ways)) == 1:
            return
        in_words = (", then ".join(map(str, part.schema.history)) or "at their own size" for part in self.parts)
        (height, width), fit = min(way[-1] for way in ways if way)
        raise WorkbenchError(
            f"The sources' images were sized in different ways ({listed(in_words)}), so new images could not be "
            "prepared as all of them were. Merge the original images instead.",
            advice=f"Or convert the list of sources with one size, such as {{size=({height}, {width})}} and "
            f'{{fit="{fit}"}}.',
        )

    def check_ranges(self, asked: deep.Range | None = None) -> None:
        """Refuse a converted part whose deep values became 8-bit by another range than the rest."""
        value_range = asked or range_in(self.schema.history)
        for part in self.parts:
            stored = range_in(part.schema.history)
            if part.schema.is_converted and stored and value_range and not deep.are_alike(value_range, stored):
                raise WorkbenchError(
                    f"{part.path} was converted with {deep.as_text(stored)} as black to white, and the other sources "
                    f"need {deep.as_text(value_range)}. Merge the original images instead.",
                    advice="Or convert each with the same {value_range=(low, high)}.",
                )

    def split_by_names(self) -> None:
        """Datasets with no splits that are named like `d/train` and `d/test` are those splits."""
        by_name = split_names(part.path.name for part in self.parts)
        named = [by_name[part.path.name] or "train" for part in self.parts]
        if len(set(named)) > 1 and (self.splits == UNSPLIT).all():
            self.splits[:] = np.repeat(list(map(split_number, named)), np.diff(self._starts))
            self.is_train_guessed = True
            self.guesses.append(f"By their names, {listed(by_name, 3)} are taken for splits.")

    def locate(self, index: int) -> tuple[Catalog, int]:
        number = bisect_right(self._starts, index) - 1
        return self.parts[number].locate(int(self.picks[number][index - self._starts[number]]))

    def taken_apart(self, indices: np.ndarray) -> list[Dataset]:
        """Some of these examples, as selections from the datasets that they came from."""
        numbers, found = np.searchsorted(self._starts, indices, "right") - 1, []
        for number, (data, pick) in enumerate(zip(self._datasets, self.picks, strict=True)):
            wanted = pick[indices[numbers == number] - self._starts[number]]
            found.append(data if np.array_equal(wanted, pick) else data.select(wanted))
        return found

    def features(self, index: int) -> Features:
        part, at = self.locate(index)
        return part.features(at)

    def details(self, index: int) -> Features:
        part, at = self.locate(index)
        return part.details(at)

    def image(self, index: int) -> StoredImage:
        part, at = self.locate(index)
        return part.image(at)

    def name(self, index: int) -> str:
        part, at = self.locate(index)
        return part.name(at)

    def digest(self, index: int) -> str:
        part, at = self.locate(index)
        return part.digest(at)

    def checksum(self) -> str:
        sums = (part.checksum().encode() + pick.astype("<i8").tobytes() for part, pick in self._pairs())
        return xxhash.xxh3_128_hexdigest(b"".join(sums))

    @cached_property
    def filenames(self) -> list[str | None]:  # type: ignore[override]
        return [part.filenames[index] for part, pick in self._pairs() for index in pick.tolist()]

    @cached_property
    def groups(self) -> list[str | None]:
        groups = []
        for part, pick in self._pairs():
            subject = part.path.name if part.path.name in self._subjects else None
            groups += [part.groups[index] or subject for index in pick.tolist()]
        return groups

    def with_splits(self, splits: np.ndarray) -> Self:
        other = super().with_splits(splits)
        pieces = np.split(splits, self._starts[1:-1])
        other._datasets = [data._resplit(piece) for data, piece in zip(self._datasets, pieces, strict=True)]
        return other

    @cached_property
    def several(self) -> Mapping[int, list[int]]:
        found = {}
        for (part, pick), start in zip(self._pairs(), self._starts, strict=False):
            places = self.classes.places_of(part.classes)
            for position in np.flatnonzero(np.isin(pick, list(part.several))).tolist():
                found[start + position] = places[part.several[int(pick[position])]].tolist()
        return found

    @property
    def channels(self) -> int:
        return max(part.channels for part in self.parts)

    def _read_alike(self) -> None:
        """Give the parts one range and one background, where no conversion has fixed these."""
        schemas = [part.schema for part in self.parts]
        ranges = list(filter(None, (range_in(schema.history) for schema in schemas)))
        backgrounds = {background_in(schema.history) for schema in schemas} - {transparency.WHITE}
        if not ranges and not backgrounds:
            return
        self.guesses = depth.other_guesses(self.guesses)
        history = with_reading(self.schema.history, background=min(backgrounds, default=UNSET))
        mixed_scales = next(filter(None, (schema.mixed_scales for schema in schemas)), "")
        if ranges:
            value_range = min(low for low, _ in ranges), max(high for _, high in ranges)
            history = with_reading(history, value_range=value_range)
            self.guesses.append(deep.in_words(value_range))
            narrowest = min(ranges, key=np.ptp)
            if np.ptp(value_range) > _SCALES_APART * np.ptp(narrowest):
                mixed_scales = (
                    f"The sources are on different scales: one runs from {deep.as_text(narrowest)}, and all "
                    f"together from {deep.as_text(value_range)}."
                )
        self.schema = replace(self.schema, history=history, mixed_scales=mixed_scales)
        if backgrounds and not any(schema.is_converted for schema in schemas):
            depth.set_background(self, range(len(self)))
        self.parts = [_read_as(part, self.schema) for part in self.parts]

    def _pairs(self) -> list[tuple[Catalog, np.ndarray]]:
        return list(zip(self.parts, self.picks, strict=True))


def _read_as(part: Catalog, schema: Schema) -> Catalog:
    """Return a copy of a source that decodes its images with this schema's range and background."""
    if part.schema.is_converted:
        return part
    reading = reading_in(schema.history)
    history = with_reading(part.schema.history, value_range=reading.value_range, background=reading.background)
    other = copy.copy(part)
    other.schema = replace(part.schema, history=history, mixed_scales=schema.mixed_scales)
    if isinstance(other, Combined):
        other.parts = [_read_as(inner, schema) for inner in other.parts]
    return other
