"""Dataset: a sequence of examples, whatever they come from."""

import copy
import operator
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Self, SupportsIndex, TypeVar, overload

import numpy as np
from numpy.typing import NDArray

from workbench._util import files
from workbench._util.progress import Watcher
from workbench.data import planner, tabular
from workbench.data.example import Example, tiles
from workbench.data.features import describe
from workbench.data.group_finding import GroupColumn
from workbench.data.origin import Call, Origin, Selection
from workbench.data.schema import Schema
from workbench.data.source import MissingFile, Skipped, Source
from workbench.data.splits import SPLITS, UNSPLIT
from workbench.errors import (
    CorruptImage,
    WorkbenchError,
    brief,
    check_choice,
    check_number,
    check_seed,
    counted,
    listed,
    warn,
)
from workbench.viz import markup
from workbench.viz.display import Block, Displayed, Fold
from workbench.viz.grid import Tiles

Some = TypeVar("Some", bound="Dataset")


class _NoSuchExample(WorkbenchError, IndexError):
    pass


class _NoPosition(WorkbenchError, TypeError):
    pass


class _NoSuchSplit(WorkbenchError, KeyError):
    pass


class _Splits(dict[str, Any]):
    def __missing__(self, name: str) -> Any:
        raise _NoSuchSplit(f"This dataset has no split {brief(name)}. It has: {listed(self) or 'none'}.")


class Remark(NamedTuple):
    """Why an example is in a selection."""

    words: str
    suggestion: str | None = None  # the class that it should have


class Dataset(Displayed):
    """Examples by position, with one list of classes. `wb.open_dataset` gives one.

    Splits, slices, filters and selections are datasets too, and copy nothing.
    """

    _call: Call
    _picked: NDArray[np.int64] | None = None  # None for all of the source
    _selections: tuple[Selection, ...] = ()
    _remarks: Mapping[int, Remark] = {}

    def __init__(self, source: Source) -> None:
        self._source, self._call = source, source.call

    def __len__(self) -> int:
        return len(self._source if self._picked is None else self._picked)

    @overload
    def __getitem__(self, position: int) -> Example: ...
    @overload
    def __getitem__(self, position: slice) -> Self: ...
    def __getitem__(self, position: int | slice) -> Example | Self:
        if isinstance(position, slice):
            return self._narrowed(self.indices[position], Selection("slice", position))
        if not isinstance(position, SupportsIndex) or np.ndim(position):
            raise _NoPosition(f"{brief(position)} is not a position. Use .select for several, or .splits for a split.")
        indices = range(len(self._source)) if self._picked is None else self._picked
        if not -len(indices) <= operator.index(position) < len(indices):
            noun = self._source.NOUN
            raise _NoSuchExample(f"There is no {noun} {position}: these are {len(indices):,}, counted from 0.")
        return Example(self._source, int(indices[position]))

    def __iter__(self) -> Iterator[Example]:
        source = self._source
        for index in self.indices:
            try:
                yield Example(source, int(index))
            except CorruptImage as error:
                warn(f"Example {index} of {source.path} is left out: {error}.")

    @property
    def path(self) -> Path:
        return self._source.path

    @property
    def layout(self) -> Schema:
        """How the features are read: `image_key`, `label_key`, `shape`, `dtype` and `channels_first`."""
        return replace(self._source.schema, channels=self._source.channels)

    @property
    def guesses(self) -> list[str]:
        """What was guessed on opening, in words."""
        return list(self._source.guesses)

    @property
    def notes(self) -> list[str]:
        """All there is to say about how the dataset was read or made, the guesses included."""
        source = self._source
        notes = [*(f"Guess: {guess}" for guess in source.guesses), *source.notes]
        notes += [f"Left out {name}: {reason}" for name, reason in source.faults[:5]]
        if len(source.faults) > 5:
            notes.append(f"Left out {len(source.faults) - 5:,} more. `.skipped` lists them all.")
        if source.skipped:
            notes.append(f"Conversion skipped {counted(len(source.skipped), 'corrupt file')}.")
        return notes

    @property
    def skipped(self) -> list[Skipped]:
        """The corrupt files, rows and records that were left out, each with `.name` and `.reason`."""
        return self._source.skipped + self._source.faults

    @property
    def ignored(self) -> list[Skipped]:
        """The files that were not taken for labelled images."""
        return list(self._source.ignored)

    @property
    def class_names(self) -> list[str]:
        return list(self._source.classes.names)

    @property
    def class_counts(self) -> dict[str, int]:
        """An example with several labels counts under each."""
        return dict(zip(self._source.classes.names, self._source.class_counts(self.indices).tolist(), strict=True))

    @property
    def splits(self) -> dict[str, Self]:
        """Those of train, validation and test that have examples here."""
        found, indices = _Splits(), self.indices
        splits = self._source.splits[indices]
        for number, name in enumerate(SPLITS):
            if len(members := indices[splits == number]):
                found[name] = self._narrowed(members, Selection("split", name))
        return found

    @property
    def indices(self) -> NDArray[np.int64]:
        """Each example's `index`."""
        return np.arange(len(self._source), dtype=np.int64) if self._picked is None else self._picked.copy()

    @property
    def suggestions(self) -> list[str | None]:
        """The class that each example should have, for suspect labels and a model's mistakes. Otherwise None."""
        return [self._remarks[index].suggestion if index in self._remarks else None for index in self.indices.tolist()]

    def filter(self, class_name: str | None = None, *, filename: str | None = None) -> Self:
        """The examples of one class, or whose file name contains some text in any letter case."""
        source = self._source
        if class_name is not None:
            if isinstance(class_name, str):
                class_name = source.classes.spelling_of(class_name)
            check_choice("class_name", class_name, source.classes.names)
            wanted, indices = source.classes.names.index(class_name), self.indices
            among_others = [index for index, classes in source.several.items() if wanted in classes]
            has_it = (source.class_indices[indices] == wanted) | np.isin(indices, among_others)
            return self._narrowed(indices[has_it], Selection("class", class_name)).filter(filename=filename)
        if filename is None:
            return self
        text = str(filename).casefold()
        matches = [index for index in self.indices.tolist() if text in (source.filenames[index] or "").casefold()]
        return self._narrowed(np.array(matches, np.int64), Selection("filename", str(filename)))

    def select(self, indices: Iterable[int] | Iterable[bool]) -> Self:
        """Pick those of these examples whose `index` is listed, in the list's order. Or give True or False for each.

        An index is an example's position in the whole dataset, counted from 0. One that is outside it is an error.
        """
        own, given = self.indices, _as_array(indices)
        if given.dtype == bool and given.shape == own.shape:
            wanted = own[given]
        elif given.ndim == 1 and given.dtype.kind in "iuf" and np.isfinite(given).all() and not (given % 1).any():
            self._check_indices(given)
            wanted = given.astype(np.int64)
        else:
            raise WorkbenchError(
                f"select takes a list of indices, or True or False for each of the {len(own):,} examples, "
                f"and not {brief(given)} of {given.dtype}."
            )
        return self._narrowed(wanted[np.isin(wanted, own)], Selection("indices", wanted))

    def sorted_by(self, column: str, *, descending: bool = False) -> Self:
        """In the order of a column of `table()`. Examples with no value come last."""
        order = tabular.order(self._source, self.indices, column, descending)
        return self._narrowed(self.indices[order], Selection("sorted", (column, descending)))

    def folds(self, count: int = 5, *, seed: int = 0, progress: Watcher = None) -> list[Self]:
        """For cross-validation: datasets with a train and a validation split, in which each example validates once.

        Each class is shared out evenly, and an image stays with its copies, near-duplicates and group. A test split
        stays as it is, and its copies and groups are left out.
        """
        check_number("count", count, 2, 1000, whole=True)
        check_seed(seed)
        indices = self.indices
        plans = planner.folds(self._source, indices, count, seed, progress)
        is_kept = plans[0] != UNSPLIT
        return [
            resplit(self._narrowed(indices[is_kept], Selection("fold", (count, seed, number))), splits[is_kept])
            for number, splits in enumerate(plans)
        ]

    def table(self) -> dict[str, list[Any]]:
        """Columns for `pandas.DataFrame`: index, filename, class_name, class_index, split, group and other features."""
        return tabular.columns(self._source, self.indices)

    def export(self, folder: files.PathLike, *, progress: Watcher = None) -> Path:
        """Write the images, any masks, the class names and a labels.csv, which `convert` reads back."""
        if not len(self) or not has_images(self):
            raise WorkbenchError(f"There are no images to export from {self.path}. .table() gives its other features.")
        tabular.export(self._source, self.indices, target := files.any_path(folder), progress)
        return target

    def __repr__(self) -> str:
        return summary(self)

    def _blocks(self) -> list[Block]:
        parts: list[Block] = [markup.paragraph(summary(self), bold=True), markup.notices(self.notes)]
        if self._source.classes.names and not self._remarks:
            parts.append(markup.table(*count_table(self)))
        if self._remarks:  # their order means something
            parts.append(Tiles(tiles(self._source, self.indices[:12], 120, words_of(self._remarks)), 120))
        elif has_images(self):
            parts.append(Tiles(tiles(self._source, spread(self, 6), 120), 120))
        else:
            parts.append(feature_table(self[:8]))
        if self.skipped:
            parts.append(Fold("Skipped files", [markup.table(("File", "Reason"), self.skipped)]))
        return parts

    def _check_indices(self, indices: NDArray) -> None:
        count = len(self._source)
        outside = indices[(indices < 0) | (indices >= count)]
        if len(outside):
            raise _NoSuchExample(
                f"select got the index {int(outside[0])}, but the whole dataset's indices go from 0 to {count - 1:,}. "
                "To count from the end, use a slice such as data[-1:]."
            )
        if len(indices) == len(self) > 2 and indices.max() <= 1:
            raise WorkbenchError(
                "select got a 0 or a 1 for each example, which may be indices or a mask. Give a mask as True and "
                "False, for example numpy.array(mask, bool)."
            )

    def _narrowed(self, indices: NDArray[np.int64], selection: Selection) -> Self:
        part = copy.copy(self)
        part._picked, part._selections = indices, (*self._selections, selection)  # noqa: SLF001
        return part


class ListedDataset(Dataset, ABC):
    """A dataset of files. They are listed once, on first use, so an index always means the same example."""

    @abstractmethod
    def _list(self) -> Source: ...

    @cached_property
    def _source(self) -> Source:  # type: ignore[override]
        return self._list()

    def __repr__(self) -> str:
        return f"{self._call}{''.join(map(str, self._selections))}"


# The rest of the package reaches behind a Dataset through these alone.


def source_of(data: Dataset) -> Source:
    return data._source  # noqa: SLF001


def origin_of(data: Dataset) -> Origin:
    return Origin(data._call, data._selections)  # noqa: SLF001


def remarks_of(data: Dataset) -> Mapping[int, Remark]:
    return data._remarks  # noqa: SLF001


def remarked(data: Some, remarks: Mapping[int, Remark]) -> Some:
    """The examples that there are remarks on, in the order of those."""
    chosen = data.select(list(remarks))
    chosen._remarks = remarks  # noqa: SLF001
    return chosen


def words_of(remarks: Mapping[int, Remark]) -> dict[int, str]:
    return {index: remark.words for index, remark in remarks.items()}


def snapshot(data: Dataset) -> Dataset:
    """List the dataset's files now, unless that has been done, so that any error is raised here."""
    source_of(data)
    return data


def regrouped(data: Some, group_column: GroupColumn) -> Some:
    """Return the same examples with the groups that the user asks for."""
    source = copy.copy(source_of(data))
    source.choose_groups(group_column)
    call = data._call  # noqa: SLF001
    if call.function in ("Arrays", "CifarBin"):  # they have no groups to turn off
        return data
    other = copy.copy(data)
    other._source = source  # noqa: SLF001
    other._call = call._replace(options={**call.options, "group_column": group_column})  # noqa: SLF001
    return other


def resplit(data: Some, splits: NDArray[np.int8]) -> Some:
    """The same examples in these splits, one for each."""
    everything, other = source_of(data).splits.copy(), copy.copy(data)
    everything[data.indices] = splits
    other._source, other._picked = source_of(data).with_splits(everything), data.indices  # noqa: SLF001
    return other


def whole(data: Dataset) -> Dataset:
    """The dataset that a selection was made from."""
    everything = copy.copy(data)
    everything._picked, everything._selections = np.arange(len(source_of(data))), ()  # noqa: SLF001
    everything._remarks = {}  # noqa: SLF001
    return everything


def summary(data: Dataset) -> str:
    source, indices = source_of(data), data.indices
    splits = ", ".join(f"{name} {len(part):,}" for name, part in data.splits.items())
    count = counted(len(indices), source.NOUN) + (f" ({splits})" if splits else "")
    return f"{data.path.name or data.path}: {count}, {counted(len(source.classes), 'class')}"


def class_indices(data: Dataset) -> NDArray[np.int32]:
    return source_of(data).class_indices[data.indices]


def faults_of(data: Dataset) -> list[Skipped]:
    source = source_of(data)
    return source.faults_near(data.indices) if origin_of(data).selections else source.faults


def check_complete(data: Dataset) -> None:
    """Refuse a dataset that lacks whole shards, since a model would silently learn from only a part."""
    missing = [fault.name for fault in faults_of(data) if isinstance(fault, MissingFile)]
    if missing:
        raise WorkbenchError(
            f"{data.path} lacks {counted(len(missing), 'shard')}: {listed(missing, 3)}. Copy or download the "
            "dataset again.",
            advice="To continue with the examples that are there, first convert them with {skip_bad=True}.",
        )


def unsplit(data: Dataset) -> Dataset:
    return data.select(source_of(data).splits[data.indices] == UNSPLIT)


def has_images(data: Dataset) -> bool:
    return source_of(data).schema.image_key is not None


def spread(data: Dataset, count: int) -> list[int]:
    """The indices of up to `count` examples, from the first to the last."""
    indices = data.indices
    return indices[np.linspace(0, len(indices) - 1, min(count, len(indices))).astype(int)].tolist()


def typical_side(data: Dataset) -> int:
    """The median shorter side of some of the images."""
    sides = []
    for index in data.indices[:: max(1, len(data) // 32)].tolist():
        with suppress(CorruptImage):
            sides.append(min(source_of(data).image(index).shape[:2]))
    return int(np.median(sides)) if sides else 32


def count_table(data: Dataset) -> tuple[list[str], list[list[object]]]:
    """A header, and a row for each class."""
    parts = dict(data.splits)
    if not parts or sum(map(len, parts.values())) < len(data):
        parts["no split" if parts else "all"] = unsplit(data) if parts else data
    counts = [part.class_counts for part in parts.values()]
    return ["Class", *parts], [[name, *(column[name] for column in counts)] for name in data.class_names]


def feature_table(data: Dataset) -> str:
    rows = {example.index: example.features for example in data}
    keys = sorted({key for features in rows.values() for key in features})
    cells = ([index, *(describe(features.get(key, []), 3) for key in keys)] for index, features in rows.items())
    return markup.table(["Record", *keys], cells)


def _as_array(values: Any) -> NDArray:
    if not (isinstance(values, np.ndarray) and values.dtype != object) and isinstance(values, Iterable):
        values = list(values)
    with suppress(ValueError):  # rows of different lengths
        return np.asarray(values)
    return np.asarray(values, object)
