"""Combined: the columns of several datasets joined into one catalog, with their classes matched by name."""

from bisect import bisect_right
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import accumulate

import numpy as np
import xxhash
from msgspec import UNSET
from numpy.typing import NDArray

from workbench.data import depth
from workbench.data.catalog import Catalog
from workbench.data.classes import ClassMap, normalized
from workbench.data.dataset import Dataset
from workbench.data.features import Features
from workbench.data.groups import FILE_NAME, NAME_START, Groups
from workbench.data.model_input import in_words
from workbench.data.origin import Call
from workbench.data.path_groups import path_groups, subject_names
from workbench.data.schema import Schema
from workbench.data.splits import UNSPLIT, is_split_name, split_names, split_number, split_of
from workbench.errors import WorkbenchError, listed
from workbench.image import deep, transparency
from workbench.image.preparation import background_in, range_in, reading_in, sizings, with_reading
from workbench.image.stored import StoredImage

# Ranges that differ by over this factor are different scales. So 0 to 1 and 0 to 255 are, but 12 and 16 bits are not.
_SCALES_APART = 100


def merge(datasets: Sequence[Dataset]) -> Dataset:
    """Join datasets into one, or refuse if their images were prepared in different ways."""
    catalog = Combined(datasets)
    catalog.split_by_names()
    catalog.check_sizes()
    catalog.check_ranges()
    return Dataset(catalog)


class Combined(Catalog):
    """The examples of several datasets, one after another. The first dataset's classes keep their indices."""

    def __init__(self, datasets: Sequence[Dataset]) -> None:
        parts = [data._catalog for data in datasets]
        self._datasets = datasets
        self._parts = parts
        self.picks = [data.indices for data in datasets]  # the examples that are taken from each part
        self._starts = [0, *accumulate(map(len, datasets))]
        schema = replace(
            parts[0].schema,
            is_converted=all(part.schema.is_converted for part in parts),
            box_keys=next(filter(None, (part.schema.box_keys for part in parts)), ()),
            mask_key=next(filter(None, (part.schema.mask_key for part in parts)), None),
        )
        names = dict.fromkeys(normalized(name) for part in parts for name in part.classes.names)
        call = Call("open_dataset", [data._origin for data in datasets], {})
        super().__init__(parts[0].path, call, schema, ClassMap.of(list(names)))
        self.class_indices = np.concatenate([data._images().classes_among(self.classes) for data in datasets])
        self.splits = np.concatenate([data._splits for data in datasets])
        self._merged_splits = self.splits
        self.format = " and ".join(dict.fromkeys(part.format for part in parts))
        self.is_train_guessed = any(part.is_train_guessed for part in parts)
        self.group_choices = list(dict.fromkeys(choice for part in parts for choice in part.group_choices))
        for data, part in zip(datasets, parts, strict=True):
            self.all_notes += part.all_notes
            self.faults += data._faults
            self.skipped += part.skipped
            self.ignored += part.ignored
        if len(parts) > 1:
            self._read_alike()

    @property
    def parts(self) -> Sequence[Catalog]:
        return self._parts

    def part_number(self, index: int) -> int:
        return bisect_right(self._starts, index) - 1

    def locate(self, index: int) -> tuple[Catalog, int]:
        number = self.part_number(index)
        return self._parts[number].locate(int(self.picks[number][index - self._starts[number]]))

    def features(self, index: int) -> Features:
        part, index = self.locate(index)
        return part.features(index)

    def details(self, index: int) -> Features:
        part, index = self.locate(index)
        return part.details(index)

    def image(self, index: int) -> StoredImage:
        part, index = self.locate(index)
        return part.image(index)

    def name(self, index: int) -> str:
        part, index = self.locate(index)
        return part.name(index)

    def digest(self, index: int) -> str:
        part, index = self.locate(index)
        return part.digest(index)

    def checksum(self) -> str:
        sums = (data._catalog.checksum().encode() + data.indices.astype("<i8").tobytes() for data in self._datasets)
        return xxhash.xxh3_128_hexdigest(b"".join(sums))

    @cached_property
    def filenames(self) -> list[str | None]:
        return [name for data in self._datasets for name in data._filenames]

    @cached_property
    def groups(self) -> Groups:
        # Folders such as `patient_001` and `patient_002` may each be given as a dataset of their own.
        subjects = subject_names(part.path.name for part in self._parts if part.group_column is None)
        groups = []
        for data in self._datasets:
            subject = data.path.name if data.path.name in subjects else None
            groups += [group or subject for group in data._groups]
        is_guessed = all(part.group_column is None for part in self._parts)
        return self._with_joint_groups(groups) if is_guessed and len(self._parts) > 1 else groups

    def _with_joint_groups(self, groups: Groups) -> Groups:
        """Look for groups in all parts' file names together, since each part may have only one image of a patient."""
        paths = [name and f"{data.path.name}/{name}" for data in self._datasets for name in data._filenames]
        columns = path_groups(paths, self.example_classes)
        joint = columns.get(FILE_NAME) or columns.get(NAME_START, groups)
        if FILE_NAME not in columns and (self.splits != UNSPLIT).any():
            # A bare code may be a running number. That must not tie a new image to a held-out one.
            known = set(groups)
            joint = [code if group or code in known else None for group, code in zip(groups, joint, strict=True)]
        return list(map(_joined, groups, joint))

    @cached_property
    def multi_labels(self) -> Mapping[int, list[int]]:
        several = {}
        for part, pick, start in zip(self._parts, self.picks, self._starts, strict=False):
            new_indices = self.classes.indices_of(part.classes)
            for position in np.flatnonzero(np.isin(pick, list(part.multi_labels))).tolist():
                several[start + position] = new_indices[part.multi_labels[pick[position]]].tolist()
        return several

    @property
    def channels(self) -> int:
        return max(part.channels for part in self._parts)

    def taken_apart(self, indices: NDArray[np.int64]) -> list[Dataset]:
        selections = []
        for data, start in zip(self._datasets, self._starts, strict=False):
            end = start + len(data)
            if self.splits is not self._merged_splits:  # it has been split again since, as a fold is
                data = data._resplit(self.splits[start:end])
            wanted = data.indices[indices[(start <= indices) & (indices < end)] - start]
            selections.append(data if np.array_equal(wanted, data.indices) else data.select(wanted))
        return selections

    def split_by_names(self) -> None:
        """Take the splits from the parts' names, such as `photos/train` and `photos/test`, if no part has any."""
        names = [part.path.name for part in self._parts]
        folders = [part.path.parent.name for part in self._parts]
        if len(set(folders)) > 1 and all(map(is_split_name, folders)):  # as in train/a.csv and test/a.csv
            names = folders
        by_name = split_names(names)
        splits = [split_number(by_name[name] or "train") for name in names]
        if len(set(splits)) > 1 and (self.splits == UNSPLIT).all():
            self.splits[:] = np.repeat(splits, np.diff(self._starts))
            self.is_train_guessed = True
            self.note("guess", f"By their names, {listed(by_name, 3)} are used as splits.")

    def check_sizes(self) -> None:
        """Refuse parts that were sized in different ways, since a new image could be prepared like only one of them."""
        size_histories = {tuple(sizings(part.schema.history)) for part in self._parts}
        if len(size_histories) == 1:
            return
        described = listed(in_words(part.schema.history) for part in self._parts)
        (height, width), fit = min(history[-1] for history in size_histories if history)
        raise WorkbenchError(
            f"The sources' images were resized in different ways ({described}), so there is no single way to "
            "prepare new images. Merge the original images instead.",
            advice=f"Or convert the list of sources with one size, such as {{size=({height}, {width})}} and "
            f'{{fit="{fit}"}}.',
        )

    def check_ranges(self, asked: deep.Range | None = None) -> None:
        """Refuse a converted part whose deep values became 8-bit by another range than the rest."""
        value_range = asked or range_in(self.schema.history)
        for part in self._parts:
            stored = range_in(part.schema.history)
            if part.schema.is_converted and stored and value_range and not deep.are_alike(value_range, stored):
                raise WorkbenchError(
                    f"{part.path} was converted with {deep.as_text(stored)} as black to white, and the other sources "
                    f"need {deep.as_text(value_range)}. Merge the original images instead.",
                    advice="Or convert each with the same {value_range=(low, high)}.",
                )

    def _read_alike(self) -> None:
        """Give the parts one range and one background, where no conversion has fixed these."""
        schemas = [part.schema for part in self._parts]
        ranges = list(filter(None, (range_in(schema.history) for schema in schemas)))
        backgrounds = {background_in(schema.history) for schema in schemas} - {transparency.WHITE}
        if not ranges and not backgrounds:
            return
        self.all_notes = self.notes_without("range", "background")
        history = with_reading(self.schema.history, background=min(backgrounds, default=UNSET))
        mixed_scales = next(filter(None, (schema.mixed_scales for schema in schemas)), "")
        if ranges:
            value_range = min(low for low, _ in ranges), max(high for _, high in ranges)
            history = with_reading(history, value_range=value_range)
            self.note("range", deep.in_words(value_range))
            narrowest = min(ranges, key=np.ptp)
            if np.ptp(value_range) > _SCALES_APART * np.ptp(narrowest):
                mixed_scales = (
                    f"The sources are on different scales: one runs from {deep.as_text(narrowest)}, and all "
                    f"together from {deep.as_text(value_range)}."
                )
        self.schema = replace(self.schema, history=history, mixed_scales=mixed_scales)
        if backgrounds and not any(schema.is_converted for schema in schemas):
            depth.set_background(self, range(len(self)))
        self._parts = [read_as(part, self.schema) for part in self._parts]


def _joined(part_group: str | None, joint_group: str | None) -> str | None:
    """Keep the group that a part has, unless the parts are splits that each count from the start: `test/video1`."""
    if not part_group or not joint_group:
        return part_group or joint_group
    is_renumbered = joint_group.endswith(f"/{part_group}") and split_of(joint_group.partition("/")[0])
    return joint_group if is_renumbered else part_group


def read_as(catalog: Catalog, schema: Schema) -> Catalog:
    """Return a copy of a catalog that decodes its images with this schema's range and background."""
    if catalog.schema.is_converted:
        return catalog
    reading = reading_in(schema.history)
    history = with_reading(catalog.schema.history, value_range=reading.value_range, background=reading.background)
    other = catalog.changed(schema=replace(catalog.schema, history=history, mixed_scales=schema.mixed_scales))
    if isinstance(other, Combined):
        return other.changed(_parts=[read_as(part, schema) for part in other.parts])
    return other
